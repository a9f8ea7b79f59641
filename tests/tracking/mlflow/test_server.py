"""Logging to MLflow over HTTP."""

import sqlite3
from contextlib import closing


def test_503_under_async_logging_warns_and_log_repairs_the_record(server, run_cli, monkeypatch):
    monkeypatch.setenv("MLFLOW_ENABLE_ASYNC_LOGGING", "true")
    server.failing_paths = ("/log-batch",)
    flags = ["--learners", "decision_tree", "--seeds", 0, "--folds", 2, "--budgets", "5%"]
    printed = run_cli("run", "--datasets", "toy_fraud", *flags, "--serial", "--out", "run")
    assert "did not record the run" in " ".join(printed.split())
    assert "503" in printed
    experiment_ids = [server.client.get_experiment_by_name("distbench-rules").experiment_id]
    assert [run.info.status for run in server.client.search_runs(experiment_ids)] == ["KILLED"]

    server.failing_paths = ()
    run_cli("log", "run")
    runs = server.client.search_runs(experiment_ids)
    assert [run.info.status for run in runs] == ["FINISHED"] * 2
    assert all(run.data.metrics for run in runs)


def test_ui_links_an_experiment_that_follows_1000_others(server, run_cli):
    with closing(sqlite3.connect("server.db")) as database, database:
        database.executemany(
            "INSERT INTO experiments (name, lifecycle_stage, artifact_location) "
            "VALUES (?, 'active', '')",
            [(f"another {index}",) for index in range(1000)],
        )
    server.client.create_experiment("distbench-rules")
    assert "distbench-rules: all runs" in run_cli("ui")
