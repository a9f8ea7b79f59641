"""Stores that are created concurrently, or by another version of MLflow."""

import sqlite3
from contextlib import closing
from importlib import resources
from pathlib import Path

import pytest
from alembic.script import ScriptDirectory

OPEN_CLIENT_CODE = (
    "from distbench.tracking.mlflow.client import *; c = open_client('sqlite:///new/mlflow.db')"
)


def test_store_creation_survives_sigkill_and_concurrent_creation(start_python):
    kill_during_migration = (
        "import os, sqlalchemy as s; s.event.listen(s.Engine, 'after_cursor_execute', "
        "lambda _, __, sql, *rest: 'ALTER TABLE' in sql and os.kill(os.getpid(), 9)); "
    )
    assert start_python("-c", kill_during_migration + OPEN_CLIENT_CODE).wait(timeout=240) == -9
    processes = [
        start_python("-c", f"{OPEN_CLIENT_CODE}; print(resolve_experiment_id(c, 'any'))")
        for _ in range(2)
    ]
    assert [process.communicate(timeout=240)[0].splitlines()[-1] for process in processes] == [
        "1",
        "1",
    ]


@pytest.mark.parametrize("store_version", ["older", "newer"])
def test_store_with_another_schema_version_is_not_migrated(run_cli, store_version):
    migrations = ScriptDirectory(str(resources.files("mlflow.store.db_migrations")))
    revision = (
        list(migrations.walk_revisions())[5].revision if store_version == "older" else "e" * 12
    )
    with closing(sqlite3.connect("mlflow.db")) as store:
        store.executescript(
            "CREATE TABLE experiments (name); CREATE TABLE alembic_version (version_num);"
            f"INSERT INTO alembic_version VALUES ('{revision}');"
        )
    before = Path("mlflow.db").read_bytes()
    outputs = [run_cli("ui", "--port", 0, code=1)]
    if store_version == "older":
        run = ["--datasets", "toy_faults", "--learners", "decision_tree", "--seeds", 0, "--serial"]
        outputs.append(" ".join(run_cli("run", *run).split()))
    for text in outputs:
        assert f"{store_version} MLflow" in text and "MLFLOW_TRACKING_URI" in text
        assert ("mlflow db upgrade sqlite:///mlflow.db" in text) == (store_version == "older")
    assert Path("mlflow.db").read_bytes() == before
