"""The engine's guarantees for tasks that share one Ray call, and cache writes by workers."""

import ctypes
import os
import signal
import time
from collections import Counter
from itertools import count

import numpy as np
import pytest
import ray

from distbench.engine.cache.store import TaskCache
from distbench.engine.graph import Task
from distbench.engine.runner import Engine

TASK_COUNT = 12
SPECIAL_INDEX = 2


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    with Engine(workers=2, cache_dir=tmp_path_factory.mktemp("cache")) as engine:
        yield engine


def run_step(directory, index, action):
    """Log `index` and the Ray call, run `action` if there is one, and return `index`."""
    with (directory / "calls").open("a") as file:
        file.write(f"{index} {ray.get_runtime_context().get_task_id()}\n")
    return index if action is None else action()


@pytest.fixture
def run_batch(engine, run_tasks, tmp_path):
    """Return a function that runs short tasks, of which one in mid-batch calls `action`.

    It returns the outcomes, and how often each task was started.
    """
    warm_up_directory, warm_up_indices = tmp_path / "warm-up", count()
    warm_up_directory.mkdir()

    def run_with_action(action, timeout=None, **options):
        def build_task(directory, index, task_action=None):
            return Task(str(index), run_step, (directory, index, task_action), timeout=timeout)

        run_tasks(
            engine, *(build_task(warm_up_directory, next(warm_up_indices)) for _ in range(80))
        )
        tasks = [
            build_task(tmp_path, index, action if index == SPECIAL_INDEX else None)
            for index in range(TASK_COUNT)
        ]
        outcomes = run_tasks(engine, *tasks, **options)
        calls = [line.split() for line in (tmp_path / "calls").read_text().splitlines()]
        first_call_ids = {int(index): call_id for index, call_id in reversed(calls)}
        assert first_call_ids[SPECIAL_INDEX] == first_call_ids[SPECIAL_INDEX - 1]
        for index, outcome in enumerate(outcomes):
            assert index == SPECIAL_INDEX or (outcome.status, outcome.value) == ("ok", index)
        return outcomes, Counter(int(index) for index, _ in calls)

    return run_with_action


@pytest.mark.parametrize(
    ("action", "timeout", "status", "error"),
    [
        (lambda: 1 // 0, None, "failed", "ZeroDivisionError"),
        (lambda: ctypes.string_at(0), None, "failed", "The worker crashed: Segmentation fault"),
        (lambda: ctypes.PyDLL(None).sleep(600), 2, "timeout", "Stopped at its time limit of 2 s"),
    ],
    ids=["exception", "segfault", "timeout"],
)
def test_failure_affects_only_its_task_and_nothing_runs_twice(
    run_batch, action, timeout, status, error
):
    outcomes, start_counts = run_batch(action, timeout)
    assert outcomes[SPECIAL_INDEX].status == status
    assert outcomes[SPECIAL_INDEX].error.startswith(error)
    assert start_counts == Counter(range(TASK_COUNT))


def test_only_the_killed_task_is_retried(run_batch, tmp_path):
    def kill_once():
        if not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return "retried"

    outcomes, start_counts = run_batch(kill_once)
    assert outcomes[SPECIAL_INDEX].value == "retried"
    assert start_counts == Counter([*range(TASK_COUNT), SPECIAL_INDEX])


def test_unexpectedly_long_task_does_not_hold_back_the_rest_of_its_batch(run_batch, tmp_path):
    flag, finished_names = tmp_path / "flag", []

    def wait_for_flag():
        deadline = time.monotonic() + 120
        while not flag.exists():
            assert time.monotonic() < deadline
            time.sleep(0.02)
        return "last"

    def release_after_the_others(task, _):
        finished_names.append(task.name)
        if len(finished_names) == TASK_COUNT - 1:
            flag.touch()

    outcomes, start_counts = run_batch(wait_for_flag, on_outcome=release_after_the_others)
    assert outcomes[SPECIAL_INDEX].value == "last"
    assert start_counts == Counter(range(TASK_COUNT))


def test_results_of_a_batch_are_cached_one_by_one(run_batch):
    run_batch(None)
    outcomes, start_counts = run_batch(None)
    assert all(outcome.cached for outcome in outcomes)
    assert start_counts == Counter(range(TASK_COUNT))


def test_result_is_not_changed_by_a_later_task_of_its_batch(engine, run_tasks):
    def fill_scratch(value):
        scratch = vars(np).setdefault("test_scratch", np.zeros(1))
        scratch[0] = value
        return scratch

    tasks = [Task("fill", fill_scratch, (value,), cache=False) for value in range(60)]
    assert [outcome.value[0] for outcome in run_tasks(engine, *tasks)] == list(range(60))


def test_worker_writes_a_large_result_and_the_driver_a_small_one(engine, run_tasks, monkeypatch):
    driver_sizes, put = [], TaskCache.put

    def record_put(cache, key, result, *args):
        driver_sizes.append(result.size)
        put(cache, key, result, *args)

    monkeypatch.setattr(TaskCache, "put", record_put)
    tasks = Task("large", np.arange, (100_000,)), Task("small", np.arange, (10,))
    run_tasks(engine, *tasks)
    large, small = run_tasks(engine, *tasks)
    assert (large.cached, small.cached) == (True, True)
    assert np.array_equal(large.value, np.arange(100_000))
    assert len(driver_sizes) == 1
    assert driver_sizes[0] < 1000


def test_driver_writes_a_result_that_its_worker_cannot(engine, run_tasks, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    unwritable_cache = TaskCache(tmp_path / "file")
    monkeypatch.setattr(engine._state.cache, "make_writer", unwritable_cache.make_writer)

    task = Task("large", np.ones, (100_000,))
    outcomes = run_tasks(engine, task) + run_tasks(engine, task)
    assert [(outcome.status, outcome.cached) for outcome in outcomes] == [
        ("ok", False),
        ("ok", True),
    ]
