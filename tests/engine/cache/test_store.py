import errno
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from distbench.core.errors import RunError
from distbench.engine.cache import keys
from distbench.engine.cache.store import TaskCache, clear_cache_directory
from distbench.engine.graph import Graph, Maybe, Shared, Task
from distbench.engine.job import SerializedValue
from distbench.engine.runner import Engine
from distbench.user_code.code import UserCode

KEY = "0123456789abcdef" * 2


def return_argument(value):
    return value


def fail_if_configured():
    if os.environ.get("BROKEN"):
        raise OSError("broken")
    return 5


@pytest.fixture
def run_cached(tmp_path, run_tasks):
    return lambda *tasks: run_tasks(Engine(serial=True, cache_dir=tmp_path), *tasks)


def make_pipeline(data=1, name="first"):
    first = Task(name, return_argument, (Shared(np.full(3, data)),), cost=len(name))
    return first, Task("second", return_argument, ([first],)), Task("other", return_argument, (0,))


def get_cached_flags(outcomes):
    return [outcome.cached for outcome in outcomes]


def test_cache_hit_ignores_task_names_and_preserves_duration(run_cached):
    first, second = run_cached(*make_pipeline()), run_cached(*make_pipeline(name="renamed"))
    assert (get_cached_flags(first), get_cached_flags(second)) == ([False] * 3, [True] * 3)
    assert [outcome.seconds for outcome in first] == [outcome.seconds for outcome in second]
    assert second[1].value[0].tolist() == [1, 1, 1]


def test_changed_data_invalidates_only_dependent_tasks(run_cached):
    run_cached(*make_pipeline())
    assert get_cached_flags(run_cached(*make_pipeline(data=2))) == [False, False, True]


@pytest.mark.parametrize(
    ("software", "expected_hits"),
    [
        ("xgboost", [True, True, True]),
        ("numpy", [False, False, True]),
        ("python", [False, False, False]),
        ("distbench code", [False, False, False]),
    ],
)
def test_changed_version_invalidates_the_tasks_that_use_it(
    run_cached, monkeypatch, software, expected_hits
):
    first = Task("first", len, (Shared(np.zeros(3)),))
    tasks = first, Task("second", abs, (first,)), Task("other", abs, (0,))
    run_cached(*tasks)
    newer = keys.get_task_software() | {software: "99"}
    monkeypatch.setattr(keys, "get_task_software", lambda: newer)
    assert get_cached_flags(run_cached(*tasks)) == expected_hits


def test_failure_is_not_cached_and_dependents_rerun(run_cached, monkeypatch):
    flaky = Task("flaky", fail_if_configured)
    tolerant = Task("tolerant", return_argument, (Maybe(flaky),))
    tasks = flaky, tolerant, Task("last", return_argument, (tolerant,))
    monkeypatch.setenv("BROKEN", "1")
    assert [outcome.value for outcome in run_cached(*tasks)] == [None] * 3
    monkeypatch.delenv("BROKEN")
    assert [outcome.value for outcome in run_cached(*tasks)] == [5] * 3


def test_unhashable_task_and_dependents_run_uncached_with_warning(run_cached, caplog):
    def import_user_module():
        import a_module_of_the_users  # noqa: F401

    first = Task("opaque", callable, (import_user_module,))
    tasks = (
        first,
        Task("after", return_argument, (first,)),
        Task("never", return_argument, (1,), cache=False),
    )
    run_cached(*tasks)
    assert [(outcome.value, outcome.cached) for outcome in run_cached(*tasks)] == [
        (True, False)
    ] * 3
    assert len(caplog.messages) == 2
    assert "'opaque' runs without the cache" in caplog.messages[0]
    assert "imports a_module_of_the_users only when it runs" in caplog.messages[0]


def call_user_code(code):
    with code.activate():
        return code.load().get()


def test_editing_late_module_invalidates_task_and_dependents(run_cached, tmp_path):
    (lib := tmp_path / "lib").mkdir()
    text = f"import sys\ndef get():\n sys.path.append({str(lib)!r}); import late; return late.X"
    (file := tmp_path / "mine.py").write_text(text)
    first = Task("first", call_user_code, (UserCode.from_file(file, len),))
    tasks = first, Task("after", return_argument, (first,))
    for value, hit in ((1, False), (1, True), (5, False), (5, True)):
        (lib / "late.py").write_text(f"X = {value}")
        assert [(outcome.value, outcome.cached) for outcome in run_cached(*tasks)] == [
            (value, hit)
        ] * 2


def test_a_shared_value_is_hashed_once(run_cached, monkeypatch):
    hashed_values, digest, shared = [], keys.compute_digest, Shared("big")
    monkeypatch.setattr(
        keys,
        "compute_digest",
        lambda value, *rest: hashed_values.append(value) or digest(value, *rest),
    )
    run_cached(*(Task("t", max, (shared, letter)) for letter in "abc"))
    assert hashed_values.count("big") == 1


def test_preview_agrees_with_the_run_and_runs_nothing(run_cached, tmp_path):
    run_cached(*make_pipeline())
    tasks, before = make_pipeline(data=2), sorted(tmp_path.rglob("*"))
    preview = list(Engine(cache_dir=tmp_path).preview([Graph(tasks, dict)]))
    assert sorted(tmp_path.rglob("*")) == before
    assert preview == list(zip(tasks, get_cached_flags(run_cached(*tasks)), strict=True))
    assert not any(hit for _, hit in Engine().preview([Graph(tasks, dict)]))


def test_corrupt_entry_is_detected_and_rewritten(run_cached, tmp_path):
    task = Task("t", return_argument, (np.arange(3),))
    run_cached(task)
    (path,) = tmp_path.rglob("*.entry")
    original, cache, key = path.read_bytes(), TaskCache(tmp_path), path.parent.name + path.stem
    assert key in cache
    for index in range(len(original)):
        for damaged in (
            original[:index],
            original[:index] + bytes([original[index] ^ 1]) + original[index + 1 :],
        ):
            path.write_bytes(damaged)
            assert cache.get(key) is None
    assert get_cached_flags(run_cached(task)) + get_cached_flags(run_cached(task)) == [False, True]


def test_an_entry_under_another_name_is_not_used(tmp_path):
    cache = TaskCache(tmp_path)
    cache.put(KEY, SerializedValue.from_value(1), 0.0)
    (path,) = tmp_path.rglob("*.entry")
    path.rename(path.with_stem("f" * 30))
    assert cache.get(KEY[:2] + "f" * 30) is None


def test_concurrent_writes_are_atomic(tmp_path):
    TaskCache(tmp_path).put(KEY, SerializedValue.from_value(np.zeros(100_000)), 0.0)
    barrier = threading.Barrier(4)

    def write_and_read(number):
        cache = TaskCache(tmp_path)
        barrier.wait(timeout=240)
        for _ in range(20):
            cache.put(KEY, SerializedValue.from_value(np.full(100_000, number)), 0.0)
            assert np.ptp(cache.get(KEY).result.deserialize()) == 0

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(write_and_read, range(4)))
    assert len(list(tmp_path.glob("*/*/*"))) == 1


def test_full_disk_raises_and_leaves_no_temporary_file(run_cached, tmp_path, monkeypatch):
    def raise_disk_full(source, target):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "replace", raise_disk_full)
    with pytest.raises(RunError, match=r"task cache.*No space left"):
        run_cached(*make_pipeline())
    assert not list(tmp_path.glob("*/*/*"))


def test_clear_removes_entries_and_nothing_else(run_cached, tmp_path):
    run_cached(*make_pipeline())
    (tmp_path / "ab").mkdir()
    (tmp_path / "ab" / f"{KEY[2:]}.entry").write_bytes(b"distbench cache 1\n")
    TaskCache(tmp_path, b"another user's key").put(KEY, SerializedValue.from_value(1), 0.0)
    (tmp_path / "ab" / "notes.entry").touch()
    assert (clear_cache_directory(tmp_path), clear_cache_directory(tmp_path / "absent")) == (4, 0)
    assert [path.name for path in tmp_path.glob("ab/*")] == ["notes.entry"]
    assert KEY in TaskCache(tmp_path, b"another user's key")
