"""Commands preserve user files, redact secrets and report system errors in one line."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import distbench
from distbench.cli import listings

MODEL = next((Path(__file__).parents[1] / "stored/v1/rules/models").glob("*frontier*"))
QUICK_FLAGS = ["--budgets", "5%", "--seeds", 0, "--folds", 2, "--serial", "--out", "run"]
PLUGIN = """
class Unreachable:
    def __init__(self, **settings):
        self.settings = settings

    def generate(self, rows, seed):
        raise ConnectionError(f"{self.settings['pwd']} was refused: {self.settings}")

    def select(self, *given): ...
"""
CONFIG = """
datasets: [toy_faults]
learners:
  - decision_tree
  - name: unreachable.py
    accessToken: FAKE_camel
    pwd: FAKE_pwd
    passphrase: FAKE_phrase
    dsn: host=db user=me password=FAKE_dsn
    headers: {Authorization: Bearer FAKE_bearer}
    uri: postgresql://me:FAKE_sl/ash@db/x
"""


@pytest.fixture
def cases(working_directory):
    frame = distbench.smoke_table("toy_fraud")
    frame.to_csv("cases.csv", index=False)
    return frame


def test_secrets_are_redacted_in_run_directory_and_mlflow(run_cli, working_directory):
    Path("unreachable.py").write_text(PLUGIN)
    Path("config.yaml").write_text(CONFIG)
    run_cli("run", "config.yaml", *QUICK_FLAGS, code=1)
    assert "<redacted> was refused" in Path("run/results.csv").read_text()
    written = [
        path
        for path in working_directory.rglob("*")
        if path.is_file() and path.name != "config.yaml"
    ]
    assert sum(path.name in ("mlflow.db", "report.html") for path in written) == 3
    assert [path for path in written if b"FAKE_" in path.read_bytes()] == []
    assert "FAKE_" not in distbench.RunFolder("run").results.to_csv()


@pytest.mark.parametrize(
    ("command", "output_path"),
    [
        (["score", MODEL, "cases.csv"], "out.csv"),
        (["score", MODEL, "cases.csv"], "out.parquet"),
        (["export", MODEL], "out.sql"),
    ],
)
def test_command_replaces_its_output_and_needs_force_for_other_files(
    run_cli, cases, command, output_path
):
    shutil.copy("cases.csv", output_path)
    assert "--force" in run_cli(*command, "--out", output_path, code=2)
    assert Path(output_path).read_bytes() == Path("cases.csv").read_bytes()
    run_cli(*command, "--out", output_path, "--force")
    assert Path(output_path).read_bytes() != Path("cases.csv").read_bytes()
    run_cli(*command, "--out", output_path)
    assert "is a directory" in run_cli(*command, "--out", ".", code=2)


def test_score_writes_to_a_pipe_and_never_overwrites_its_input(run_cli, cases):
    cases[:3].to_csv("few.csv", index=False)
    score = ["score", MODEL, "few.csv", "--out"]
    assert "is an input" in run_cli(*score, "nowhere/../few.csv", "--force", code=2)
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)) as reader:
        run_cli(*score, "pipe")
        assert len(reader.readlines()) == 4


def test_ship_preserves_inputs_and_output_has_no_escape_codes(run_cli, cases):
    cases.rename(columns={"amount": "amount\x1b[31m"}).to_csv("cases.csv", index=False)
    data = ["--datasets", "cases.csv", "--target", "fraud", "--learners", "decision_tree"]
    ship = ["ship", "run", "--learner", "decision_tree", "--budget", "5%", "--force", "--out"]
    Path("model.json").write_text("mine")
    for output in [
        run_cli("run", *data, *QUICK_FLAGS, "--no-mlflow"),
        run_cli(*ship, "model.json"),
        run_cli("export", "amount\x1b[31m", code=2),
    ]:
        assert "amount [31m" in output and "\x1b" not in output
    assert "is an input" in run_cli(*ship, "cases.csv", code=2)


def test_out_of_memory_gives_one_line_error(run_cli, monkeypatch):
    monkeypatch.setattr(listings, "handle_datasets", lambda arguments: np.empty(2**60, np.uint8))
    assert run_cli("datasets", code=1).startswith("distbench: out of memory.")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_full_disk_on_stdout_gives_one_line_error(start_cli):
    process = start_cli("export", MODEL, prefix=["sh", "-c", '"$@" >/dev/full', "sh"])
    assert process.communicate(timeout=240)[0] == "distbench: No space left on device.\n"
    assert process.returncode == 1


def test_missing_openmp_gives_install_advice(start_cli, working_directory):
    Path("lightgbm.py").write_text("raise OSError('libgomp.so.1: cannot open shared object file')")
    study = ["--study", "whitebox", "--datasets", "toy_credit", "--serial", "--no-mlflow"]
    process = start_cli("run", *study, PYTHONPATH=str(working_directory))
    output = " ".join(process.communicate(timeout=240)[0].split())
    assert "install libgomp1" in output and "Traceback" not in output
    assert process.returncode == 1
