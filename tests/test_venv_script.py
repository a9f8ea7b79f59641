"""The Python interpreter that `scripts/demo` and `scripts/test` select, given a stub PATH."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
NEWER_PYTHON_SCRIPT = "[ $1 = -c ] && echo 3.15"


@pytest.fixture
def run_shell(tmp_path):
    (tmp_path / "scripts").mkdir()
    for name in ("scripts/venv.sh", ".python-version", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path / name)
    (bin_directory := tmp_path / "bin").mkdir()
    for tool in ("dirname", "cmp", "cp"):
        (bin_directory / tool).symlink_to(shutil.which(tool))

    def run(command, programs):
        for name, text in programs.items():
            (bin_directory / name).parent.mkdir(parents=True, exist_ok=True)
            (bin_directory / name).write_text(f"#!/bin/sh\n{text}\n")
            (bin_directory / name).chmod(0o755)
        arguments = [shutil.which("bash"), "-euc", f"source scripts/venv.sh; {command}"]
        env = {"PATH": str(bin_directory)}
        return subprocess.run(
            arguments, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=240
        )

    return run


def test_required_python_is_preferred_to_newer_default(run_shell):
    process = run_shell(
        "find_python", {"python3": NEWER_PYTHON_SCRIPT, "python3.14": f'exec {sys.executable} "$@"'}
    )
    assert process.stdout == "python3.14\n"


def test_uv_installs_missing_python(run_shell):
    uv = "case $2 in install) : >got;; find) [ -e got ] && echo /from/uv;; esac"
    assert (
        run_shell("find_python", {"python3": NEWER_PYTHON_SCRIPT, "uv": uv}).stdout == "/from/uv\n"
    )


def test_missing_python_error_names_required_version(run_shell):
    process = run_shell("use_venv ''", {"python3": NEWER_PYTHON_SCRIPT})
    assert process.returncode == 1
    assert process.stderr.splitlines()[-1].startswith("distbench needs Python 3.14")


def test_venv_of_other_version_is_recreated(run_shell):
    programs = {"../.venv/bin/python": NEWER_PYTHON_SCRIPT, "../.venv/bin/pip": ""}
    programs["python3.14"] = '[ $1 = -c ] && echo 3.14 || echo "$@"'
    assert "-m venv --clear" in run_shell("use_venv ''", programs).stdout
