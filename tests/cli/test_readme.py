"""Runs every code block of the README."""

import re
import shutil
import subprocess
import tomllib

import pytest

from distbench.cli.arguments import build_parser
from tests.documentation import ROOT, assert_output_matches, read_code_blocks, run_code_blocks

SCRIPTS_BLOCK, INSTALL_BLOCK, *EXAMPLE_BLOCKS = read_code_blocks(ROOT / "README.md")
# Logs its own call. As `python -m venv DIRECTORY`, it copies itself to the programs of a venv.
STUB_PROGRAM = """#!/bin/bash
[ "$1" = -c ] && echo 3.14 && exit
echo "${0#"$PWD"/} $*" >> "$CALL_LOG"
if [ "$1 $2" = "-m venv" ]; then
  bin_directory=$(realpath -m "${@: -1}/bin")
  mkdir -p "$bin_directory"
  for name in python pip pytest distbench; do cp "$0" "$bin_directory/$name"; done
  echo "PATH='$bin_directory':\\$PATH" > "$bin_directory/activate"
fi
"""


@pytest.fixture
def run_with_stubs(tmp_path):
    """Return a function that runs a block in a copy of the scripts, and returns the logged calls.

    Python and the programs of its venv are stubs, so nothing is downloaded or tested recursively.
    """
    for directory in ("scripts", "bin"):
        (tmp_path / directory).mkdir()
    scripts = ("scripts/demo", "scripts/test", "scripts/venv.sh")
    for name in (*scripts, ".python-version", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path / name)
    for tool in ("bash", "cmp", "cp", "dirname", "mkdir", "realpath"):
        (tmp_path / "bin" / tool).symlink_to(shutil.which(tool))
    (tmp_path / "bin/python3.14").write_text(STUB_PROGRAM)
    (tmp_path / "bin/python3.14").chmod(0o755)
    call_log = tmp_path / "calls.log"
    environment = {"PATH": str(tmp_path / "bin"), "CALL_LOG": str(call_log)}

    def run_block(block):
        command = ["bash", "-ec", block.text]
        subprocess.run(command, cwd=tmp_path, env=environment, check=True, timeout=60)
        return call_log.read_text().splitlines()

    return run_block


def test_scripts_install_then_start_smoke_study_and_tests(run_with_stubs):
    create_venv, install, demo, install_test_extra, test = run_with_stubs(SCRIPTS_BLOCK)
    assert create_venv.startswith("bin/python3.14 -m venv")
    assert install == ".venv/bin/python -m pip install --quiet --editable ."
    assert demo.startswith(".venv/bin/distbench ")
    assert build_parser().parse_args(demo.split()[1:]).smoke
    assert install_test_extra == f"{install}[test]"
    assert test.startswith(".venv/bin/pytest ")


def test_manual_install_uses_new_venv_and_names_existing_extras(run_with_stubs):
    assert run_with_stubs(INSTALL_BLOCK) == [
        "bin/python3.14 -m venv .venv",
        ".venv/bin/pip install .",
    ]
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    documented_extras = set(re.findall(r"\[(\w+)\]", INSTALL_BLOCK.text))
    assert documented_extras and documented_extras <= set(project["optional-dependencies"])


def test_example_prints_documented_output(working_directory, run_cli):
    # The tutorial's test covers Ray and MLflow, which are slow to start.
    run_code_blocks(EXAMPLE_BLOCKS, run_cli, run_flags=["--serial", "--no-mlflow"])
    assert (working_directory / "runs/payments/report.html").is_file()


@pytest.mark.parametrize("documented_output", ["recall 49%", "recall 4", "done\n...\nrecall"])
def test_output_comparison_rejects_changed_or_reordered_text(documented_output):
    actual_output = "recall   48%\nprecision 70%\ndone\n"
    assert_output_matches("recall 48%\n...\ndone\n", actual_output)
    with pytest.raises(AssertionError):
        assert_output_matches(documented_output, actual_output)
