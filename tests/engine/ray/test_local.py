"""A private Ray's network addresses, output, child processes and termination."""

import json
import os
import re
import signal
import time
from contextlib import suppress

import numpy as np
import psutil
import pytest

from distbench.engine.graph import Task
from distbench.engine.runner import Engine

LOOPBACK = {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


def read_result(process):
    stdout, stderr = process.communicate(timeout=300)
    assert (process.returncode, stderr) == (0, "")
    return json.loads(stdout)


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def test_local_run_is_silent_on_loopback_and_starts_no_extra_processes(start_driver, tmp_path):
    result = read_result(start_driver("run_noisy_tasks", RAY_ADDRESS="127.0.0.1:0"))
    assert result["statuses"] == ["failed", "ok"]
    assert set() < set(result["addresses"]) <= LOOPBACK
    service_names = {
        name for name in result["programs"] if not re.match("ray::(IDLE|distbench)", name)
    }
    assert {"gcs_server", "raylet"} <= service_names <= {"gcs_server", "raylet", "sh", "cat"}
    assert not (tmp_path / ".ray").exists()


def test_local_ray_requires_token_even_if_auth_mode_is_disabled(start_driver):
    result = read_result(start_driver("connect_without_token", RAY_AUTH_MODE="disabled"))
    assert result["code"] != 0
    assert "Authentication" in result["error"]
    assert result["mode"] == "disabled"


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_no_process_outlives_the_driver(start_driver, tmp_path, wait_until, signal_number):
    process = start_driver("run_blocked_task")
    wait_until((tmp_path / "started").exists)
    descendants = psutil.Process(process.pid).children(recursive=True)
    assert len(descendants) >= 3
    # A terminal sends Ctrl-C to the whole group.
    (os.killpg if signal_number == signal.SIGINT else os.kill)(process.pid, signal_number)
    assert process.wait(timeout=120) != 0
    wait_until(lambda: not any(map(is_running, descendants)))
    assert "raylet" not in process.communicate(timeout=120)[0]


def test_a_cached_plan_does_not_import_ray(start_driver):
    first = read_result(start_driver("run_task_chain"))
    assert (
        read_result(start_driver("run_task_chain")) == first | {"cached": 20, "ray": False} != first
    )


def test_out_of_memory_fails_only_the_allocating_task(run_tasks, monkeypatch):
    """Ray's threshold is 5 GB above current use, leaving a margin for concurrent tests.

    The task allocates at most 9 GB.
    """
    from ray._common.utils import get_system_memory
    from ray._private.utils import get_used_memory

    def allocate_memory():
        arrays = []
        while len(arrays) < 45:
            arrays.append(np.ones(2 * 10**8, np.uint8))
            time.sleep(0.05)
        time.sleep(30)

    used, total = get_used_memory(), get_system_memory()
    if total - used < 12 * 10**9:
        pytest.skip("needs 12 GB of free memory")
    monkeypatch.setenv("RAY_memory_usage_threshold", str((used + 5 * 10**9) / total))
    before = dict(os.environ)
    with Engine(workers=2) as engine:
        allocating, concurrent = run_tasks(
            engine, Task("eats", allocate_memory), Task("neighbour", time.sleep, (2,))
        )
    assert (allocating.status, concurrent.status) == ("failed", "ok"), concurrent.error
    assert "lack of memory" in allocating.error
    assert "raylet" not in [child.name() for child in psutil.Process().children()]
    assert dict(os.environ) == before
