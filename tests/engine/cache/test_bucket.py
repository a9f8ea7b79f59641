"""The task cache in a real S3 server."""

import errno

import pytest

from distbench.core import storage
from distbench.core.errors import RunError
from distbench.engine.cache import backends
from distbench.engine.cache.store import TaskCache, clear_cache_directory
from distbench.engine.job import JobResult, SerializedValue
from tests.object_store import READ_ONLY_KEY, find_free_ports

KEYS = [f"{index:032x}" for index in range(3)]


@pytest.fixture(autouse=True)
def spool_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(directory := tmp_path / "spool"))
    return directory


def store_entries(cache):
    for index, key in enumerate(KEYS):
        cache.put(key, SerializedValue.from_value(index), 0.0)
    cache.flush()


def read_values(cache):
    return [entry and entry.result.deserialize() for entry in cache.get_many(KEYS)]


def test_entries_are_shared_by_signing_key(bucket, spool_directory):
    assert TaskCache(bucket).is_empty()
    store_entries(TaskCache(bucket))
    assert not list(spool_directory.rglob("*.entry"))
    assert read_values(TaskCache(bucket)) == [0, 1, 2]
    assert read_values(TaskCache(bucket, b"another key")) == [None] * 3
    store_entries(TaskCache(bucket, b"another key"))
    assert clear_cache_directory(bucket) == 3
    assert read_values(TaskCache(bucket)) == [None] * 3
    assert read_values(TaskCache(bucket, b"another key")) == [0, 1, 2]


def test_miss_sends_no_request_and_worker_entry_is_found(bucket, monkeypatch):
    cache = TaskCache(bucket)
    with monkeypatch.context() as patch:
        patch.setattr(storage, "read_bytes", lambda _: pytest.fail("A request was sent."))
        assert read_values(cache) == [None] * 3
    cache.make_writer(KEYS[1])(JobResult("ok", SerializedValue.from_value(5)))
    cache.mark_stored(KEYS[1])
    assert read_values(cache) == read_values(TaskCache(bucket)) == [None, 5, None]


def test_forbidden_upload_warns_once_and_is_completed_later(
    bucket, object_store, set_s3_environment, spool_directory, caplog
):
    set_s3_environment(AWS_ACCESS_KEY_ID=READ_ONLY_KEY)
    store_entries(TaskCache(bucket))
    (message,) = caplog.messages
    assert "Access Denied" in message and str(spool_directory) in message and "\n" not in message
    cache = TaskCache(bucket)
    assert read_values(cache) == [0, 1, 2]
    cache.flush()
    set_s3_environment(**object_store.environment)
    cache = TaskCache(bucket)
    assert read_values(cache) == [0, 1, 2]
    cache.flush()
    assert not list(spool_directory.rglob("*.entry"))
    assert read_values(TaskCache(bucket)) == [0, 1, 2]


def test_bucket_that_fills_up_pauses_uploads_and_flush_retries(
    bucket, spool_directory, monkeypatch, caplog
):
    def raise_bucket_full(path, content):
        failed_paths.append(path)
        with storage.translate_storage_errors(path):
            raise OSError(errno.ENOSPC, "Quota exceeded")

    failed_paths = []
    monkeypatch.setattr(backends, "_TRANSFER_THREADS", 1)
    cache = TaskCache(bucket)
    with monkeypatch.context() as patch:
        patch.setattr(storage, "write_bytes", raise_bucket_full)
        store_entries(cache)
    assert len(failed_paths) == 2  # the first upload, and the retry in `flush`
    (message,) = caplog.messages
    assert "Quota exceeded. The run continues." in message
    assert len(list(spool_directory.rglob("*.entry"))) == 3
    cache.flush()
    assert not list(spool_directory.rglob("*.entry"))
    assert read_values(TaskCache(bucket)) == [0, 1, 2]


def test_unwritable_spool_uploads_directly(bucket, spool_directory):
    spool_directory.touch()
    store_entries(TaskCache(bucket))
    assert read_values(TaskCache(bucket)) == [0, 1, 2]


def test_failed_download_is_a_miss_with_one_warning(
    bucket, set_s3_environment, caplog, monkeypatch
):
    store_entries(cache := TaskCache(bucket))
    assert read_values(cache) == [0, 1, 2]
    with monkeypatch.context() as patch:
        patch.setenv("AWS_SECRET_ACCESS_KEY", "revoked")
        patch.setattr(backends, "RETRY_SECONDS", 0.0)
        set_s3_environment()
        assert read_values(cache) == [None] * 3
    assert len(caplog.messages) == 1
    set_s3_environment()
    assert read_values(cache) == [0, 1, 2]


@pytest.mark.parametrize("failure", ["absent", "forbidden", "unreachable"])
def test_unusable_bucket_raises_one_line_at_first_use(bucket, set_s3_environment, failure):
    if failure == "forbidden":
        set_s3_environment(AWS_SECRET_ACCESS_KEY="wrong")
    if failure == "unreachable":
        endpoint = f"http://127.0.0.1:{find_free_ports(1)[0]}"
        set_s3_environment(AWS_ENDPOINT_URL_S3=endpoint, AWS_MAX_ATTEMPTS="1")
    with pytest.raises(RunError, match=r"\ACannot list the task cache s3://.+\Z"):
        TaskCache("s3://absent/cache" if failure == "absent" else bucket).is_empty()


def test_study_resumes_from_the_bucket(bucket, run_cli, working_directory):
    arguments = ["run", "--datasets", "toy_fraud", "--learners", "decision_tree", "--serial"]
    arguments += ["--seeds", "0", "--no-mlflow", "--cache-dir", bucket]
    run_cli(*arguments)
    assert not (working_directory / "runs/.cache").exists()
    assert "3 tasks, 3 cached" in run_cli(*arguments, "--dry-run")
    run_cli("clear-cache", "--cache-dir", bucket)
    assert "3 tasks, 0 cached" in run_cli(*arguments, "--dry-run")
