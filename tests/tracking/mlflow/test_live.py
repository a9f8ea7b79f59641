"""The parent run while a study runs, and its status after each way in which a study can end."""

import os
import signal
import socket
import time
from pathlib import Path

import pytest

import distbench
from distbench.engine.runner import Engine
from distbench.tracking.mlflow import record, tracker, writes
from distbench.tracking.mlflow.runs import RunSpec

# Its fit on toy_faults waits until the file `release` exists.
BLOCKING_PLUGIN = """
import time
from pathlib import Path

from distbench.learners.baselines import decision_tree


class Blocking:
    def generate(self, rows, seed):
        while "merchant" not in rows.X and not Path("release").exists():
            time.sleep(0.05)
        return decision_tree.DecisionTree().generate(rows, seed)

    def select(self, generated, rows, budget):
        return decision_tree.DecisionTree().select(generated, rows, budget)
"""
FLAGS = ["--seeds", 0, "--folds", 2, "--budgets", "5%", "--serial", "--out", "out"]
CONFIG = {"datasets": ["toy_faults"], "learners": ["decision_tree"], "seeds": [0], "folds": 2}


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.2)
    return value


def get_runs(client, kind):
    if (experiment := client.get_experiment_by_name("distbench-rules")) is None:
        return []
    return client.search_runs([experiment.experiment_id], f"tags.`distbench.kind` = '{kind}'")


def start_blocked_study(server, start_cli):
    Path("blocking.py").write_text(BLOCKING_PLUGIN)
    return start_cli(
        "run",
        *("--datasets", "toy_fraud", "toy_faults", "--learners", "blocking.py", *FLAGS),
        MLFLOW_TRACKING_URI=os.environ["MLFLOW_TRACKING_URI"],
        MLFLOW_HTTP_REQUEST_MAX_RETRIES="0",
    )


def wait_for_first_dataset(client):
    def find_parent():
        metrics = {"datasets_done": 1, "progress_pct": 50}
        return next((run for run in get_runs(client, "run") if run.data.metrics == metrics), None)

    return wait_until(find_parent)


def test_study_is_visible_while_it_runs_and_recovers_from_an_outage(server, start_cli):
    server.failing_paths = ("/log-batch",)
    driver = start_blocked_study(server, start_cli)
    wait_until(lambda: server.failure_count)
    server.failing_paths = ()
    parent = wait_for_first_dataset(server.client)
    assert parent.info.status == "RUNNING"
    assert parent.data.params["datasets"] == "toy_fraud, toy_faults"
    (first_child,) = get_runs(server.client, "learner")
    assert (first_child.data.params["dataset"], first_child.info.status) == (
        "toy_fraud",
        "FINISHED",
    )

    Path("release").touch()
    output = driver.communicate(timeout=120)[0]
    assert driver.returncode == 0 and f"runs:/{parent.info.run_id}" in output
    (finished,) = get_runs(server.client, "run")
    assert (finished.info.run_id, finished.info.status) == (parent.info.run_id, "FINISHED")
    assert (finished.data.metrics["datasets_done"], finished.data.metrics["progress_pct"]) == (
        2,
        100,
    )
    same_child, second_child = get_runs(server.client, "learner")
    assert same_child.to_dictionary() == first_child.to_dictionary()
    assert second_child.data.params["dataset"] == "toy_faults"


def test_killed_driver_leaves_a_killed_run_with_its_finished_datasets(server, start_cli):
    driver = start_blocked_study(server, start_cli)
    parent_id = wait_for_first_dataset(server.client).info.run_id
    os.killpg(driver.pid, signal.SIGKILL)
    wait_until(lambda: server.client.get_run(parent_id).info.status == "KILLED")
    assert [run.info.status for run in get_runs(server.client, "learner")] == ["FINISHED"]
    with pytest.raises(distbench.InputError, match="is KILLED and has no manifest"):
        distbench.make_report(f"runs:/{parent_id}")


def test_exception_in_the_driver_fails_the_run(server, monkeypatch):
    def raise_run_error(self):
        raise distbench.RunError("The cluster is gone.")

    monkeypatch.setattr(Engine, "get_nodes", raise_run_error)
    with pytest.raises(distbench.RunError, match="The cluster is gone"):
        distbench.run(CONFIG, serial=True)
    wait_until(lambda: [run.info.status for run in get_runs(server.client, "run")] == ["FAILED"])


def test_server_that_never_responds_does_not_stall_the_study(run_cli, monkeypatch):
    monkeypatch.setattr(tracker, "RESPONSE_TIMEOUT_SECONDS", 1)
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "3600")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{listener.getsockname()[1]}")
        output = run_cli("run", "--datasets", "toy_faults", "--learners", "decision_tree", *FLAGS)
    assert "has not responded" in output and "distbench log" in output
    assert set(distbench.RunFolder("out").results["status"]) == {"ok"}


def test_only_the_users_runs_without_a_heartbeat_are_marked_killed(server):
    client, experiment_id = server.client, server.client.create_experiment("abandoned")
    an_hour_ago = writes.get_time_ms() - 3_600_000

    def start_run(name, user):
        tags = {"distbench.run_id": name, "distbench.kind": "run", "mlflow.user": user}
        spec = RunSpec(name, {}, {}, tags, start_time=an_hour_ago)
        return record.StudyRecord(client, experiment_id, spec)

    def get_statuses():
        return {run.info.run_name: run.info.status for run in client.search_runs([experiment_id])}

    start_run("lost", writes.get_user_name())
    start_run("colleague", "ann")
    start_run("alive", writes.get_user_name()).log_progress(10, 0)
    record.terminate_abandoned_runs(client, experiment_id)
    assert get_statuses() == {"lost": "KILLED", "colleague": "RUNNING", "alive": "RUNNING"}
    start_run("lost", writes.get_user_name()).set_running()
    assert get_statuses()["lost"] == "RUNNING"
