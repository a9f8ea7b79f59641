"""Stores the bytes of cache entries by key, in a directory or in an object store."""

import hashlib
import logging
import os
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import Any

from distbench.core import storage
from distbench.core.storage import StorageError

# Specific enough that clearing the wrong directory deletes no other file.
_ENTRY_PATTERN = f"{'[0-9a-f]' * 2}/{'[0-9a-f]' * 30}.entry"
_CREATE_FLAGS = os.O_WRONLY | os.O_CREAT | os.O_EXCL
_TRANSFER_THREADS = 16
# The pause after a failed request, so that an outage does not cost a timeout for each task.
RETRY_SECONDS = 30.0
# The minimum interval between listings, which find the entries of concurrent runs.
REFRESH_SECONDS = 60.0

_logger = logging.getLogger(__name__)


def get_entry_path(directory: str, key: str) -> str:
    """Return the path or URI of the entry `key` in `directory`."""
    return f"{directory}/{key[:2]}/{key[2:]}.entry"


def write_entry_file(path: str, content: bytes) -> None:
    """Replace the local file `path` atomically with `content`. Raises OSError.

    It runs once per task, so it avoids pathlib and every system call that it can. There is no
    fsync: an entry truncated by a power failure fails its signature check.
    """
    temporary_path = f"{path}.{os.urandom(8).hex()}"
    try:
        try:
            descriptor = os.open(temporary_path, _CREATE_FLAGS, 0o666)
        except FileNotFoundError:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            descriptor = os.open(temporary_path, _CREATE_FLAGS, 0o666)
        with open(descriptor, "wb") as file:
            file.write(content)
        with suppress(FileNotFoundError):  # Another process may have just cleared the cache.
            os.replace(temporary_path, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(temporary_path)
        raise


class DirectoryBackend:
    """Entries in the local or mounted `directory`. Every operation is synchronous."""

    def __init__(self, directory: str) -> None:
        self._directory = directory

    def iter_keys(self) -> Iterator[str]:
        paths = Path(self._directory).glob(_ENTRY_PATTERN)
        return (path.parent.name + path.stem for path in paths)

    def read_entry(self, key: str) -> bytes | None:
        try:
            with open(get_entry_path(self._directory, key), "rb", buffering=0) as file:
                return file.read()
        except OSError:
            return None

    def read_entries(self, keys: Iterable[str]) -> Iterator[bytes | None]:
        return map(self.read_entry, keys)

    def write_entry(self, key: str, content: bytes) -> None:
        """Store `content` atomically. Raises OSError."""
        write_entry_file(get_entry_path(self._directory, key), content)

    def delete_entry(self, key: str) -> None:
        with suppress(OSError):
            os.unlink(get_entry_path(self._directory, key))

    def clear_entries(self) -> int:
        """Delete the entries, including partial ones, and return their count."""
        with storage.translate_storage_errors(directory := Path(self._directory), "clear"):
            paths = list(directory.glob(f"{_ENTRY_PATTERN}*"))
            for path in paths:
                path.unlink(missing_ok=True)
        return len(paths)


class BucketBackend:
    """Entries under the URI `directory`, with the latency and outages of the bucket hidden.

    A listing answers misses without a request. An entry is first written to a local spool
    directory, and deleted there once a background thread has uploaded it, in this run or a later
    one. Only the first listing raises StorageError; a later failure is one warning.
    """

    def __init__(self, directory: str) -> None:
        self._directory = storage.to_path(directory)
        self._spool_directory = _get_spool_directory(directory)
        self._spool = DirectoryBackend(self._spool_directory)
        self._executor = ThreadPoolExecutor(_TRANSFER_THREADS, "distbench-cache")
        self._stored_keys: set[str] = set()
        self._next_refresh_time: float | None = None  # None before the first listing
        self._uploads: dict[str, Future[None]] = {}  # queued or running
        self._retry_times: dict[str, float] = {}  # by the warning of each operation that failed
        self._lock = threading.RLock()

    def iter_keys(self) -> Iterator[str]:
        self._refresh_if_due()
        return iter(self._stored_keys.copy())

    def read_entries(self, keys: Iterable[str]) -> Iterator[bytes | None]:
        """Yield the content of each of `keys`, or None. The downloads are concurrent."""
        self._refresh_if_due()
        # The spool is read first: an upload records its key before it deletes the spooled file.
        contents = [self._spool.read_entry(key) or self._start_download(key) for key in keys]
        return (item.result() if isinstance(item, Future) else item for item in contents)

    def write_entry(self, key: str, content: bytes) -> None:
        """Spool `content` and queue its upload. Without a writable spool, upload it now."""
        try:
            self._spool.write_entry(key, content)
        except OSError:
            self._upload_entry(key, content, "Results are not cached until it is available again.")
        else:
            self._submit_upload(key)

    def mark_stored(self, key: str) -> None:
        self._stored_keys.add(key)

    def flush_uploads(self) -> None:
        """Wait for the queued uploads, and then retry the failed ones once."""
        wait(self._uploads.copy().values())
        if self._retry_times:
            self._retry_times = dict.fromkeys(self._retry_times, 0.0)
            self._submit_spooled_uploads()
            wait(self._uploads.copy().values())

    def clear_entries(self) -> int:
        """Delete the entries, including spooled ones, and return their count."""
        paths = [self._get_entry_uri(key) for key in self._list_keys()]
        with storage.translate_storage_errors(self._directory, "clear"):
            # A bulk delete would not report the objects that it may not delete.
            list(self._executor.map(lambda path: storage.call_backend("rm_file", path), paths))
        return len(paths) + self._spool.clear_entries()

    def _list_keys(self) -> list[str]:
        with storage.translate_storage_errors(self._directory, "list the task cache"):
            names = storage.call_backend("find", self._directory)
            if not names:  # `find` also returns nothing for a bucket that is absent or forbidden.
                with suppress(FileNotFoundError):
                    storage.call_backend("ls", self._directory)
                storage.call_backend("info", self._directory.parents[-1])
        matches = (re.search(r"/([0-9a-f]{2})/([0-9a-f]{30})\.entry$", name) for name in names)
        return [match[1] + match[2] for match in matches if match]

    def _refresh_if_due(self) -> None:
        if self._next_refresh_time is None:
            self._refresh_keys()
        elif time.monotonic() >= self._next_refresh_time:
            self._next_refresh_time = time.monotonic() + REFRESH_SECONDS
            warning = "The results of concurrent runs are not used."
            self._executor.submit(self._try_request, self._refresh_keys, warning)

    def _refresh_keys(self) -> None:
        start_time = time.monotonic()
        self._stored_keys.update(self._list_keys())
        # A large cache is listed less often, so that listing takes at most 5% of the time.
        seconds = time.monotonic() - start_time
        self._next_refresh_time = time.monotonic() + max(REFRESH_SECONDS, 20 * seconds)
        self._submit_spooled_uploads()

    def _start_download(self, key: str) -> Future[bytes | None] | None:
        if key not in self._stored_keys:
            return None
        return self._executor.submit(
            self._try_request,
            lambda: storage.read_bytes(self._get_entry_uri(key)),
            "Cached tasks are computed again until the task cache can be read.",
        )

    def _get_entry_uri(self, key: str) -> Path:
        return storage.to_path(get_entry_path(str(self._directory), key))

    def _submit_spooled_uploads(self) -> None:
        for key in self._spool.iter_keys():
            self._submit_upload(key)

    def _submit_upload(self, key: str) -> None:
        with self._lock:
            if key not in self._uploads:
                self._uploads[key] = self._executor.submit(self._upload_spooled_entry, key)

    def _upload_spooled_entry(self, key: str) -> None:
        warning = (
            f"The run continues. Its results are kept in {self._spool_directory}, and are uploaded "
            "when the task cache can be written."
        )
        try:
            if (content := self._spool.read_entry(key)) and self._upload_entry(
                key, content, warning
            ):
                self._spool.delete_entry(key)
        finally:
            with self._lock:
                del self._uploads[key]

    def _upload_entry(self, key: str, content: bytes, warning: str) -> bool:
        def send_request() -> bool:
            storage.write_bytes(self._get_entry_uri(key), content)
            self.mark_stored(key)
            return True

        return bool(self._try_request(send_request, warning))

    def _try_request(self, send_request: Callable[[], Any], warning: str) -> Any:
        """Return `send_request()`, or None if it fails or failed in the last `RETRY_SECONDS`.

        The first failure is logged with `warning`, which also identifies the operation.
        """
        if time.monotonic() < self._retry_times.get(warning, 0.0):
            return None
        try:
            return send_request()
        except StorageError as error:
            with self._lock:
                if warning not in self._retry_times:
                    _logger.warning(f"{error} {warning}")
                self._retry_times[warning] = time.monotonic() + RETRY_SECONDS
            return None


def _get_spool_directory(directory: str) -> str:
    """Return the local directory for the entries that wait for their upload to `directory`."""
    cache_home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    uri_digest = hashlib.sha256(directory.encode()).hexdigest()[:16]
    return os.path.abspath(f"{cache_home}/distbench/uploads/{uri_digest}")
