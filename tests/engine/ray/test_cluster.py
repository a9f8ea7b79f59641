"""Real Ray nodes on this machine, each with its own copy of the package."""

import os
import shutil
import socket
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
import ray
from ray._raylet import GcsClient
from ray.autoscaler.v2.sdk import get_cluster_resource_state
from ray.cluster_utils import Cluster

import distbench
from distbench.core.errors import InputError, RunError
from distbench.engine.environment import compute_code_digest
from distbench.engine.graph import Graph, Shared, Task
from distbench.engine.ray import local, patches
from distbench.engine.ray.pool import open_ray_connection
from distbench.engine.runner import Engine

FAST_HEALTH_CHECKS = {
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 500,
    "health_check_failure_threshold": 3,
}


def kill_node_processes(node):
    """Kill the processes of `node` and their descendants."""
    roots = [info.process for infos in node.all_processes.values() for info in infos]
    node.all_processes.clear()
    processes = []
    for root in roots:
        if root.poll() is None:
            processes += [
                process := psutil.Process(root.pid),
                *process.children(recursive=True),
            ]
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    for root in roots:
        root.wait(timeout=240)


class LocalCluster:
    """A head without CPUs, to which tests add nodes."""

    def __init__(self, directory):
        self.directory, self.nodes, self.cluster = directory, [], Cluster(shutdown_at_exit=False)
        self.copy_package("same")
        compute_code_digest.cache_clear()
        self.add_node(0, _system_config=local.SYSTEM_CONFIG | FAST_HEALTH_CHECKS)
        self.address = self.cluster.address

    def copy_package(self, name):
        source, ignore = Path(distbench.__file__).parent, shutil.ignore_patterns("*.pyc")
        return shutil.copytree(source, self.directory / name / "distbench", ignore=ignore)

    def add_node(self, cpus, package="same", **options):
        with pytest.MonkeyPatch.context() as patch:
            patch.syspath_prepend(self.directory / package)
            with patches.apply_startup_patches():
                node = self.cluster.add_node(num_cpus=cpus, wait=False, **options)
        self.nodes.append(node)
        return psutil.Process(node.all_processes["raylet"][0].process.pid)

    def kill_node(self, raylet):
        for node in self.nodes:
            if any(info.process.pid == raylet.pid for info in node.all_processes.get("raylet", ())):
                kill_node_processes(node)

    def count_pending_requests(self):
        state = get_cluster_resource_state(GcsClient(address=self.address))
        return sum(request.count for request in state.pending_resource_requests)


@pytest.fixture
def local_cluster(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # Ray adds the working directory to the workers' path
    with local.use_private_token():
        cluster = LocalCluster(tmp_path)
        yield cluster
        ray.shutdown()
        for node in cluster.nodes:
            kill_node_processes(node)
    local.reload_token()


def get_node_id():
    return ray.get_runtime_context().get_node_id()


def test_a_node_killed_mid_run_changes_no_result(local_cluster, run_tasks, tmp_path, wait_until):
    def wait_and_multiply(data, seed):
        (tmp_path / f"busy {os.getppid()}").touch()
        deadline = time.monotonic() + 240
        while not (tmp_path / "go").exists():
            assert time.monotonic() < deadline
            time.sleep(0.01)
        return data * np.random.default_rng(seed).random(len(data))

    data = Shared(np.arange(50_000.0))
    first_stage = [Task("first", np.add, (data, number), cost=9) for number in range(6)]
    second_stage = [
        Task("second", wait_and_multiply, (first, seed)) for seed, first in enumerate(first_stage)
    ]
    tasks = [*first_stage, *second_stage, Task("sum", sum, (second_stage,))]
    _, killed_raylet, _ = (local_cluster.add_node(1) for _ in range(3))

    def kill_once_busy(task, outcome):
        if task in waiting:
            waiting.remove(task)
            if len(waiting) == 0:
                wait_until((tmp_path / f"busy {killed_raylet.pid}").exists)
                local_cluster.kill_node(killed_raylet)
                (tmp_path / "go").touch()

    waiting = set(first_stage)
    with Engine(address=local_cluster.address) as engine:
        outcomes = run_tasks(engine, *tasks, on_outcome=kill_once_busy)
        assert sorted(node["slots"] for node in engine.get_nodes()) == [0, 1, 1, 1]
        assert all(node["memory_gb"] > 0 for node in engine.get_nodes())
    assert not killed_raylet.is_running()
    with open_ray_connection(local_cluster.address) as cluster:
        wait_until(
            lambda: sorted(member.cores for member in cluster.list_live_nodes()) == [0, 1, 1]
        )
    for distributed, serial in zip(outcomes, run_tasks(Engine(serial=True), *tasks), strict=True):
        assert distributed.status == "ok"
        assert np.array_equal(distributed.value, serial.value)


def test_batch_survives_a_crash_and_the_loss_of_its_node(local_cluster, tmp_path, wait_until):
    def run_step(index):
        if index == 102:
            os.abort()
        if index == 202 and not (tmp_path / "raylet").exists():
            (tmp_path / "raylet").write_text(str(os.getppid()))
            time.sleep(600)
        return index

    def build_graph(indices):
        tasks = [Task("step", run_step, (index,)) for index in indices]
        return Graph(tasks, lambda outcomes: [o.error or o.value for o in outcomes.values()])

    for _ in range(2):
        local_cluster.add_node(1)
    with Engine(address=local_cluster.address) as engine:
        assert list(engine.run([build_graph(range(100))])) == [list(range(100))]
        assert list(engine.run([build_graph(range(100, 200))])) == [
            [100, 101, "The worker crashed: Aborted", *range(103, 200)]
        ]
        run = engine.run([build_graph(range(200, 300)), Graph([], len)])
        # Graphs are read lazily, so the empty one finishes while task 202 is still blocked.
        assert next(run) == 0
        wait_until(lambda: (tmp_path / "raylet").exists() and (tmp_path / "raylet").read_text())
        local_cluster.kill_node(psutil.Process(int((tmp_path / "raylet").read_text())))
        assert list(run) == [list(range(200, 300))]


def test_node_with_different_software_is_rejected_before_any_task(
    local_cluster, run_tasks, tmp_path
):
    package = local_cluster.copy_package("other")
    (package / "patch.py").touch()
    (package.parent / "scipy-0.1.dist-info").mkdir()
    (package.parent / "scipy-0.1.dist-info" / "METADATA").write_text("Name: scipy\nVersion: 0.1")
    local_cluster.add_node(1)
    local_cluster.add_node(1, "other", node_name="odd-one")
    with (
        Engine(address=local_cluster.address) as engine,
        pytest.raises(RunError, match=r"odd-one.*its distbench code is.*its scipy is 0\.1"),
    ):
        run_tasks(engine, Task("work", (tmp_path / "worked").touch))
    assert not (tmp_path / "worked").exists()


def test_empty_cluster_reports_demand_and_new_nodes_are_verified(
    local_cluster, tmp_path, wait_until
):
    def run_with_callback(tasks, callback):
        for outcomes in engine.run([Graph(tasks, dict), Graph([], dict)]):
            if outcomes:
                return {outcome.value for outcome in outcomes.values()}
            callback()

    def add_node_on_demand(package):
        wait_until(lambda: local_cluster.count_pending_requests() > 0)
        added.append(local_cluster.add_node(1, package, node_name=package))

    added = []
    (local_cluster.copy_package("broken") / "__init__.py").write_text(
        "raise ImportError('not installed')"
    )
    with Engine(address=local_cluster.address) as engine:
        used = run_with_callback([Task("where", get_node_id)], lambda: add_node_on_demand("same"))
        assert used == {node["node_id"] for node in engine.get_nodes() if node["slots"]}
        local_cluster.kill_node(*added)
        with pytest.raises(RunError, match=r"broken.*cannot load distbench"):
            run_with_callback(
                [Task("work", (tmp_path / "worked").touch)], lambda: add_node_on_demand("broken")
            )
    assert not (tmp_path / "worked").exists()


def test_a_local_run_ignores_a_cluster_and_a_later_run_can_join_it(
    local_cluster, run_tasks, monkeypatch
):
    raylet = local_cluster.add_node(1)
    monkeypatch.setenv("RAY_ADDRESS", local_cluster.address)
    task = Task("parent", os.getppid)
    with Engine(workers=1) as engine:
        assert run_tasks(engine, task)[0].value != raylet.pid
    with Engine(address="auto") as engine:
        assert run_tasks(engine, task)[0].value == raylet.pid
    assert not ray.is_initialized()
    assert raylet.status() != psutil.STATUS_ZOMBIE


def test_existing_ray_connection_is_reused_and_left_open(local_cluster, run_tasks):
    local_cluster.add_node(1)
    local.init_ray(local_cluster.address)
    with Engine() as engine:
        outcomes = run_tasks(
            engine, Task("hangs", time.sleep, (600,), timeout=0.1), Task("aborts", os.abort)
        )
    assert [outcome.status for outcome in outcomes] == ["timeout", "failed"]
    assert outcomes[1].error == "The worker crashed: Aborted"
    with Engine(address="127.0.0.1:0") as engine, pytest.raises(InputError, match="connected to"):
        run_tasks(engine, Task("t", int))
    assert ray.is_initialized()


def test_invalid_address_is_rejected_with_reason(run_tasks):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        closed_address = f"127.0.0.1:{unused.getsockname()[1]}"
        for address, reason in (
            (closed_address, "No Ray cluster"),
            (f"ray://{closed_address}", "Ray Client"),
            (f"http://{closed_address}", "host:port"),
        ):
            with Engine(address=address) as engine, pytest.raises(InputError, match=reason):
                run_tasks(engine, Task("t", int))
