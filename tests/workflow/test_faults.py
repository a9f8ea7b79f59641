"""Fault tolerance of the CLI on real Ray workers, with crashing learners and killed drivers."""

import os
import random
import re
import signal
import sqlite3
import time

import psutil
import yaml

from distbench import RunFolder
from tests.requirements import require_program

BASE_CONFIG = {
    "datasets": ["toy_faults"],
    "seeds": [0],
    "folds": 2,
    "budgets": [0.05],
    "workers": 2,
}


def write_config(here, **keys):
    (here / "config.yaml").write_text(yaml.safe_dump(BASE_CONFIG | keys))
    return "config.yaml"


def wait_for_exit(process, code=0):
    output = process.communicate(timeout=240)[0]
    assert process.returncode == code, output
    return output


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def count_cache_entries(here):
    return sum(
        not path.name.startswith(".") and path.is_file() for path in here.glob("runs/.cache/**/*")
    )


def list_processes_in(here):
    """Return the other live processes that have this working directory."""
    processes = psutil.process_iter(["cwd"])
    return [
        process
        for process in processes
        if process.info["cwd"] == str(here) and process.pid != os.getpid()
    ]


def test_task_failure_does_not_affect_other_results(working_directory, start_cli):
    expected = {
        "raise": ("failed", "asked to fail"),
        "sleep": ("timeout", "limit"),
        "spin": ("timeout", "limit"),
        "segfault": ("failed", "(?i)segm|SEGV|crash"),
        "memory": ("failed", "(?i)memory"),
        "none": ("ok", "^$"),
    }
    learners = [
        {
            "name": "debug",
            "label": action,
            "action": action,
            "seconds": 0 if action == "memory" else 300,
        }
        for action in expected
    ]
    process = start_cli(
        "run",
        write_config(working_directory, learners=learners, timeout=8, mlflow=False, out="out"),
    )
    assert "--serial" in wait_for_exit(process, code=1)
    results = RunFolder("out").results
    assert len(results) == 12
    for fold_result in results.itertuples():
        assert fold_result.status == expected[fold_result.learner][0]
        assert re.search(expected[fold_result.learner][1], fold_result.error), fold_result.error
    assert "12 tasks, 2 cached" in wait_for_exit(start_cli("run", "config.yaml", "--dry-run"))


def test_killed_driver_resumes_with_identical_tables(working_directory, start_cli, run_cli):
    learners = [{"name": "debug", "action": "sleep", "seconds": 0.15}]
    path = write_config(working_directory, learners=learners, seeds=list(range(20)), mlflow=False)
    rng = random.Random(0)
    for _ in range(5):
        entry_count, driver = (
            count_cache_entries(working_directory),
            start_cli("run", path, "--out", "resumed"),
        )
        wait_until(lambda: count_cache_entries(working_directory) > entry_count)  # noqa: B023
        time.sleep(rng.uniform(0, 0.2))
        assert driver.poll() is None
        driver.kill()
        driver.wait(timeout=240)
    assert re.search(
        r"40 tasks: \d+ cached, \d+ ok", wait_for_exit(start_cli("run", path, "--out", "resumed"))
    )
    wait_until(lambda: not list_processes_in(working_directory))
    run_cli("run", path, "--serial", "--no-cache", "--out", "whole")
    assert RunFolder("resumed").manifest()["tables"] == RunFolder("whole").manifest()["tables"]


def test_sigint_leaves_no_process_or_active_mlflow_run(working_directory, start_cli):
    learners = ["decision_tree", {"name": "debug", "action": "sleep", "seconds": 300}]
    driver = start_cli("run", write_config(working_directory, learners=learners, workers=4))
    wait_until(
        lambda: (
            count_cache_entries(working_directory) and (working_directory / "mlflow.db").exists()
        )
    )
    assert len(list_processes_in(working_directory)) > 3
    os.killpg(driver.pid, signal.SIGINT)
    assert "Traceback" not in wait_for_exit(driver, code=130)
    wait_until(lambda: not list_processes_in(working_directory))
    assert read_mlflow_statuses(working_directory) == ["KILLED"]


def test_summary_prints_on_ascii_terminal(start_cli):
    arguments = ["--study", "whitebox", "--datasets", "toy_faults", "--serial", "--no-mlflow"]
    assert "Retention" in wait_for_exit(start_cli("run", *arguments, PYTHONIOENCODING="ascii"))


def test_concurrent_runs_with_same_output_directory_finish(working_directory, start_cli):
    path = write_config(working_directory, learners=["decision_tree"], workers=1)
    for process in [start_cli("run", path, "--out", "out"), start_cli("run", path, "--out", "out")]:
        assert "warning: MLflow" not in wait_for_exit(process)
    assert set(RunFolder("out").results["status"]) == {"ok"}
    assert set(read_mlflow_statuses(working_directory)) == {"FINISHED"}


def read_mlflow_statuses(here):
    with sqlite3.connect(here / "mlflow.db") as store:
        return [status for (status,) in store.execute("SELECT status FROM runs")]


def test_local_run_uses_only_loopback_addresses(working_directory, start_cli):
    calls = "trace=connect,bind,sendto,sendmsg,sendmmsg"
    strace = require_program("strace")
    trace = [strace, "-f", "--seccomp-bpf", "-qq", "-s", "0", "-e", calls, "-o", "trace"]
    # An empty home has no cluster file, which would make Ray skip its look-ups by itself.
    wait_for_exit(
        start_cli(
            "run",
            write_config(working_directory, learners=["gbm_ceiling"]),
            prefix=trace,
            HOME=str(working_directory),
        )
    )
    pattern = r'inet_addr\("([^"]+)"|inet_pton\(AF_INET6, "([^"]+)"'
    addresses = {
        v4 or v6 for v4, v6 in re.findall(pattern, (working_directory / "trace").read_text())
    }
    assert addresses
    assert addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert set(read_mlflow_statuses(working_directory)) == {"FINISHED"}
