"""`evaluate` replaces its output atomically, and never overwrites an edited file."""

import errno
import json
import os
import shutil
from pathlib import Path

import pytest

from distbench.tracking.outputs import compute_sha256

COMMAND = ("evaluate", "rule.sql", "new.csv", "--no-mlflow", "--out")
OLD_FLAGS, NEW_FLAGS = ("--budget", "50%", "--protected", "sex"), ("--budget", "1%")


@pytest.fixture(autouse=True)
def write_old_evaluation(run_cli, working_directory, payments):
    (working_directory / "rule.sql").write_text("amount > 200")
    payments(600, 1).to_csv("new.csv", index=False)
    run_cli(*COMMAND, "out", *OLD_FLAGS)
    (working_directory / "out/notes.txt").write_text("mine")


def read_consistent_verdict(directory):
    document = json.loads((directory / "evaluation.json").read_text())
    actual = {path.name: compute_sha256(path) for path in directory.iterdir() if path.is_file()}
    assert actual.pop("notes.txt") and actual.pop("evaluation.json")
    assert actual == document["file_sha256"]
    return document["passed"]


def test_kill_at_any_step_leaves_old_or_new_evaluation(run_cli, working_directory, monkeypatch):
    snapshots, replace = [], os.replace

    def copy_and_replace(source, destination):
        snapshots.append(
            shutil.copytree("out", working_directory / f"killed{len(snapshots)}", symlinks=True)
        )
        replace(source, destination)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", copy_and_replace)
        run_cli(*COMMAND, "out", *NEW_FLAGS, code=1)
    verdicts = [
        read_consistent_verdict(directory) for directory in [*snapshots, working_directory / "out"]
    ]
    switch_index = verdicts.index(False)
    assert switch_index > 0 and not any(verdicts[switch_index:])
    for directory in snapshots[switch_index - 2 : switch_index + 2]:
        run_cli(*COMMAND, directory, *NEW_FLAGS, code=1)
        assert sorted(os.listdir(directory)) == sorted(os.listdir("out"))
        assert not any(path.is_symlink() for path in directory.iterdir())


@pytest.mark.parametrize(
    ("owner", "function", "call_count"),
    [(Path, "write_bytes", 2), (shutil, "copy2", 3), (Path, "symlink_to", 4)],
)
def test_full_disk_keeps_old_evaluation(
    run_cli, working_directory, monkeypatch, owner, function, call_count
):
    names, original, calls = sorted(os.listdir("out")), getattr(owner, function), []

    def fail_after_some_calls(*arguments):
        calls.append(arguments)
        if len(calls) >= call_count:
            raise OSError(errno.ENOSPC, "No space left on device")
        return original(*arguments)

    monkeypatch.setattr(owner, function, fail_after_some_calls)
    assert "No space left" in run_cli(*COMMAND, "out", *NEW_FLAGS, code=3)
    assert read_consistent_verdict(working_directory / "out") and sorted(os.listdir("out")) == names


def test_file_system_without_symbolic_links(run_cli, working_directory, monkeypatch):
    def reject_link(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(Path, "symlink_to", reject_link)
    run_cli(*COMMAND, "out", *NEW_FLAGS, code=1)
    assert not read_consistent_verdict(working_directory / "out")


@pytest.mark.parametrize("name", ["report.html", "groups.csv", "evaluation.json"])
def test_edited_file_is_not_replaced_or_removed(run_cli, working_directory, name):
    path = working_directory / "out" / name
    path.write_text(edited := path.read_text().replace("group", "Group", 1))
    assert f"{name} was edited" in run_cli(*COMMAND, "out", *NEW_FLAGS, code=2)
    assert path.read_text() == edited


def test_evaluation_without_hashes_is_backed_up(run_cli, working_directory):
    document = json.loads((working_directory / "out/evaluation.json").read_text())
    del document["file_sha256"], document["hash"]
    (working_directory / "out/evaluation.json").write_text(json.dumps(document))
    (working_directory / "out/groups.csv").write_text("edited")
    run_cli(*COMMAND, "out", *NEW_FLAGS, code=1)
    assert not read_consistent_verdict(working_directory / "out")
    assert [path.read_text() for path in working_directory.glob("out/backup-*/groups.csv")] == [
        "edited"
    ]
