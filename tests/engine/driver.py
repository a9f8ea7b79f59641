"""Runs the scenario function named in argv, for tests that inspect or kill a driver process."""

import ctypes
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil

from distbench.engine.graph import Graph, Shared, Task
from distbench.engine.runner import Engine


def compute_step(number, dependency_values):
    return (number * 7919 + sum(dependency_values)) % 1000


def hold_gil():
    Path("started").touch()
    ctypes.PyDLL(None).sleep(600)


def flood_output(data):
    os.write(2, b"flood\n" * 100_000)
    print("flood")
    return len(data)


def raise_segfault():
    ctypes.string_at(0)


def run_tasks(engine, tasks, **options):
    (outcomes,) = engine.run([Graph(tasks, lambda outcomes: list(outcomes.values()))], **options)
    return outcomes


def run_task_chain():
    tasks = []
    for number in range(20):
        tasks.append(Task("step", compute_step, (number, tasks[-4:-2])))
    with Engine(workers=2, cache_dir="cache") as engine:
        outcomes = run_tasks(engine, tasks)
    cached = sum(outcome.cached for outcome in outcomes)
    return {
        "values": [outcome.value for outcome in outcomes],
        "cached": cached,
        "ray": "ray" in sys.modules,
    }


def run_blocked_task():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # ignored in a background job
    with Engine(workers=1) as engine:
        run_tasks(engine, [Task("stuck", hold_gil)])


def run_noisy_tasks():
    with Engine(workers=1) as engine:
        tasks = [
            Task("crash", raise_segfault),
            Task("flood", flood_output, (Shared(bytes(10**6)),)),
        ]
        outcomes = run_tasks(engine, tasks)
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        sockets = [socket for process in processes for socket in process.net_connections()]
        return {
            "statuses": [outcome.status for outcome in outcomes],
            "addresses": sorted(
                {
                    endpoint.ip
                    for connection in sockets
                    for endpoint in (connection.laddr, connection.raddr)
                    if endpoint
                }
            ),
            "programs": sorted({process.name() for process in processes[1:]}),
        }


def connect_without_token():
    """Connect to this run's Ray from a process without its token, and return the result."""
    with Engine(workers=1) as engine:
        run_tasks(engine, [Task("started", int)])
        address = sys.modules["ray"].get_runtime_context().gcs_address
        client_code = (
            f"from ray._raylet import GcsClient; GcsClient({address!r}).get_all_node_info()"
        )
        client = subprocess.run(
            [sys.executable, "-c", client_code], capture_output=True, text=True, timeout=240
        )
        return {
            "code": client.returncode,
            "error": client.stderr,
            "mode": os.environ["RAY_AUTH_MODE"],
        }


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]]()))
