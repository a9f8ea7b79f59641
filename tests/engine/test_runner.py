"""Behaviour common to serial mode and Ray, and the timeouts and crashes that only Ray handles."""

import ctypes
import os
import re
import signal
import sys
import threading
import time
import weakref

import numpy as np
import pandas as pd
import psutil
import pytest
from threadpoolctl import threadpool_info

from distbench.core.errors import InputError
from distbench.engine.graph import Graph, Maybe, Shared, Task
from distbench.engine.runner import Engine


@pytest.fixture(scope="module")
def ray_engine():
    with Engine(workers=2) as engine:
        yield engine


@pytest.fixture(params=["serial", "ray"])
def engine(request):
    return (
        Engine(serial=True) if request.param == "serial" else request.getfixturevalue("ray_engine")
    )


def return_argument(value):
    return value


def raise_error():
    raise ValueError(f"two\n  lines about {object()}")


def wait_for_file(path):
    deadline = time.monotonic() + 240
    while not path.exists():
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return "survived"


def test_references_are_replaced_by_values(engine, run_tasks):
    table = pd.DataFrame({"x": np.arange(50_000.0), "c": pd.Categorical(["a", "b"] * 25_000)})
    big = Task("big", lambda table: table["x"].to_numpy() * 2, (Shared(table),))
    empty, broken = Task("empty", np.zeros, (0,)), Task("broken", raise_error)
    last = Task("last", lambda *args: args, ([big, Maybe(empty), Maybe(broken)], Shared(table), 7))
    (doubled, nothing, failed), copy, seven = run_tasks(engine, big, empty, broken, last)[-1].value
    assert np.array_equal(doubled, np.arange(50_000) * 2)
    assert (nothing.shape, failed, seven) == ((0,), None, 7)
    pd.testing.assert_frame_equal(copy, table)


def test_errors_are_equal_in_both_modes_and_propagate_to_dependents(engine, run_tasks):
    broken = Task("raises", raise_error)
    outcomes = run_tasks(
        engine,
        broken,
        Task("follows", return_argument, ([broken],)),
        Task("exits", sys.exit, (3,)),
        Task("bad result", lambda: threading.Lock()),
        Task("bad argument", return_argument, (Shared(threading.Lock()),)),
        Task("no memory", bytes, (2**60,)),
        Task("fine", return_argument, (1,)),
    )
    assert [(outcome.status, outcome.error) for outcome in outcomes] == [
        *[("failed", "ValueError: two lines about <object object>")] * 2,
        ("failed", "SystemExit: 3"),
        *[("failed", "TypeError: cannot pickle '_thread.lock' object")] * 2,
        ("failed", "MemoryError"),
        ("ok", ""),
    ]
    error_types = [outcome.error_type for outcome in outcomes]
    assert error_types == [*["ValueError"] * 2, "SystemExit", *["TypeError"] * 2, "MemoryError", ""]
    assert outcomes[1].error_message == "two lines about <object object>"


def test_task_cannot_mutate_shared_arguments(engine, run_tasks):
    array, items = Shared(np.zeros(3)), Shared([])
    writes = Task("writes", lambda array: array.fill(1), (array,))
    appends = Task("appends", lambda items: items.append(1), (items,))
    reads = Task("reads", lambda *args: args[:2], (array, items, Maybe(writes), appends))
    outcomes = run_tasks(engine, writes, appends, reads)
    assert "read-only" in outcomes[0].error
    assert (outcomes[2].value[0].sum(), outcomes[2].value[1]) == (0, [])


def test_a_task_has_one_thread_even_in_a_library_that_it_imports(engine, run_tasks, monkeypatch):
    def get_thread_counts():
        import scipy.linalg  # noqa: F401

        return [pool["num_threads"] for pool in threadpool_info()]

    monkeypatch.setenv("OMP_NUM_THREADS", "7")
    (outcomes,) = run_tasks(engine, Task("threads", get_thread_counts))
    assert len(outcomes.value) >= 2
    assert set(outcomes.value) == {1}
    assert os.environ["OMP_NUM_THREADS"] == "7"


def test_the_critical_path_and_long_tasks_start_first(run_tasks):
    head = Task("head", return_argument, (1,), cost=0.1)
    tail = Task("tail", return_argument, (head,), cost=9)
    tasks, order = [Task("short", int, cost=2), Task("long", int, cost=5), head, tail], []
    run_tasks(Engine(serial=True), *tasks, on_outcome=lambda task, _: order.append(task.name))
    assert order == ["head", "tail", "long", "short"]


def test_longest_tasks_are_submitted_to_ray_first(ray_engine, run_tasks, tmp_path):
    flag = tmp_path / "flag"
    fills_one_slot = Task("fills", wait_for_file, (flag,), cost=99)
    timed = [Task("timed", time.monotonic, cost=cost) for cost in (1, 4, 2, 3)]
    outcomes = run_tasks(ray_engine, *timed, fills_one_slot, Task("frees", flag.touch, cost=0))
    assert np.argsort([outcome.value for outcome in outcomes[:4]]).tolist() == [1, 3, 2, 0]


def test_graphs_are_consumed_lazily_and_released(engine):
    alive, max_alive = weakref.WeakSet(), 0

    def make_graph(number):
        data = Shared(np.full(20_000, number))
        alive.add(data)
        task = Task("t", np.max, (data,))
        return Graph([task], lambda outcomes: outcomes[task].value)

    results = []
    for result in engine.run(map(make_graph, range(40))):
        results.append(result)
        max_alive = max(max_alive, len(alive))
    assert sorted(results) == list(range(40))
    assert max_alive <= 4


def test_given_away_value_is_released_by_the_driver(ray_engine, run_tasks):
    transferred, retained = Shared(np.ones(20_000), given_away=True), Shared(np.ones(20_000))
    array, is_alive_flags = weakref.ref(transferred.value), []
    first = Task("first", np.dot, (transferred, retained))
    second = Task("second", np.dot, (transferred, first))
    outcomes = run_tasks(
        ray_engine, first, second, on_outcome=lambda *_: is_alive_flags.append(array() is not None)
    )
    assert is_alive_flags == [False, False]
    assert (outcomes[1].value.sum(), retained.value.sum()) == (20_000**2, 20_000)


def test_on_outcome_is_called_per_task_and_empty_graph_finishes(engine):
    tasks, seen = [Task("a", return_argument, (1,)), Task("b", raise_error)], {}
    results = list(engine.run([Graph([], dict), Graph(tasks, dict)], seen.__setitem__))
    assert results == [{}, seen]
    assert list(results[1]) == tasks


def test_serial_mode_shows_the_traceback_and_stays_in_this_process(run_tasks, capsys):
    outcomes = run_tasks(Engine(serial=True), Task("raises", raise_error), Task("pid", os.getpid))
    assert "in raise_error" in capsys.readouterr().err
    assert outcomes[1].value == os.getpid()


@pytest.mark.parametrize("options", [{"workers": 0}, {"serial": True, "address": "auto"}])
def test_invalid_options_are_rejected(options):
    with pytest.raises(InputError):
        Engine(**options)


def test_workers_are_reused_across_graphs_that_overlap(ray_engine, tmp_path):
    flag = tmp_path / "flag"
    tasks = [Task("waits", wait_for_file, (flag,)), Task("frees", flag.touch)]
    tasks += [Task("pid", os.getpid) for _ in range(30)]
    graphs = (Graph([task], lambda outcomes: next(iter(outcomes.values())).value) for task in tasks)
    assert len(set(ray_engine.run(graphs)) - {"survived", None}) <= 2


def test_tasks_run_while_the_caller_is_blocked(ray_engine, tmp_path, wait_until):
    touches = [Task("touch", (tmp_path / str(number)).touch) for number in range(3)]
    for _ in ray_engine.run([Graph(touches, len), Graph([], len)]):
        wait_until(lambda: len(list(tmp_path.iterdir())) == 3)


def test_timeout_excludes_queue_time(ray_engine, run_tasks):
    queued_first = [Task("ahead", time.sleep, (1.2,), cost=9) for _ in range(2)]
    assert (
        run_tasks(ray_engine, *queued_first, Task("quick", return_argument, (1,), timeout=1))[
            -1
        ].status
        == "ok"
    )


def test_timeout_or_crash_fails_only_its_task_with_the_cause(ray_engine, run_tasks, tmp_path):
    def raise_segfault():
        with (tmp_path / "runs").open("a") as file:
            file.write("x")
        ctypes.string_at(0)

    sleeps = Task("sleeps", time.sleep, (600,), timeout=0.3)
    failing_tasks = [
        sleeps,
        Task("follows", return_argument, (sleeps,)),
        Task("spins with the GIL", re.match, ("(a*)*b", "a" * 99), timeout=0.3),
        Task("segfaults", raise_segfault),
    ]
    flag = tmp_path / "flag"
    concurrent = Task("neighbour", wait_for_file, (flag,), cost=9)
    frees = Task("frees", lambda _: flag.touch(), ([Maybe(task) for task in failing_tasks],))
    outcomes = run_tasks(ray_engine, *failing_tasks, concurrent, frees)
    assert [(outcome.status, outcome.error) for outcome in outcomes] == [
        *[("timeout", "Stopped at its time limit of 0.3 s")] * 3,
        ("failed", "The worker crashed: Segmentation fault"),
        *[("ok", "")] * 2,
    ]
    assert (tmp_path / "runs").read_text() == "x"


def test_killed_task_fails_only_if_killed_again_in_isolation(ray_engine, run_tasks, tmp_path):
    flag = tmp_path / "killed once"

    def kill_always():
        os.kill(os.getpid(), signal.SIGKILL)

    def kill_once():
        if not flag.exists():
            flag.touch()
            kill_always()

    outcomes = run_tasks(ray_engine, Task("guilty", kill_always), Task("innocent", kill_once))
    assert [outcome.status for outcome in outcomes] == ["failed", "ok"]
    assert "killed" in outcomes[0].error


def test_closing_a_run_cancels_its_tasks_and_engine_is_reusable(
    ray_engine, run_tasks, tmp_path, wait_until
):
    pid_path = tmp_path / "pid"

    def sleep_in_worker():
        pid_path.write_text(str(os.getpid()))
        time.sleep(600)

    run = ray_engine.run([Graph([Task("stuck", sleep_in_worker)], len), Graph([], len)])
    next(run)
    with pytest.raises(RuntimeError, match="previous run"):
        next(ray_engine.run([]))
    wait_until(lambda: pid_path.exists() and pid_path.read_text())
    run.close()
    wait_until(lambda: not psutil.pid_exists(int(pid_path.read_text())))
    assert run_tasks(ray_engine, Task("next", return_argument, (1,)))[0].value == 1
