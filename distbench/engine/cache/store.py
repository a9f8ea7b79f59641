"""Stores task results as signed entries, one for each cache key."""

import hmac
import pickle
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from distbench.core import storage
from distbench.core.errors import RunError
from distbench.engine.cache import backends
from distbench.engine.cache.backends import BucketBackend, DirectoryBackend
from distbench.engine.cache.signing import load_signing_key
from distbench.engine.job import JobResult, SerializedValue
from distbench.user_code.scope import are_files_unchanged

HEADER = b"distbench cache 2\n"
_BODY_OFFSET = len(HEADER) + 32  # The signature is between the header and the body.


@dataclass(frozen=True)
class EntryWriter:
    """Writes the entry at `path` from a worker. `entry_key` can sign no other task's entry."""

    path: str
    entry_key: bytes = field(repr=False)

    def __call__(self, job_result: JobResult) -> None:
        """Store the successful `job_result` synchronously. Raises RunError."""
        assert job_result.result is not None
        content = _encode_entry(
            self.entry_key, job_result.result, job_result.seconds, job_result.untracked_file_hashes
        )
        if storage.is_remote(self.path):
            storage.write_bytes(storage.to_path(self.path), content)
            return
        try:
            backends.write_entry_file(self.path, content)
        except OSError as error:
            raise _make_write_error(self.path, error) from error


class TaskCache:
    """A cache in `directory`, a path or a URI, that concurrent runs can share.

    An entry is unpickled only if it was signed for its cache key with `signing_key`, by default
    the result of `load_signing_key`. Each signing key has its own subdirectory, so users with
    different keys do not overwrite each other's entries.
    """

    def __init__(self, directory: Path | str, signing_key: bytes | None = None) -> None:
        self._root = str(storage.join_path(Path.cwd(), storage.to_path(directory, "cache_dir")))
        self._signing_key = signing_key or load_signing_key()
        key_id = hmac.digest(self._signing_key, b"key id", "sha256")[:8].hex()
        self._directory = f"{self._root.rstrip('/')}/{key_id}"
        self.is_remote = storage.is_remote(self._root)  # whether every node can reach it
        self._backend = (BucketBackend if self.is_remote else DirectoryBackend)(self._directory)

    def __contains__(self, key: str) -> bool:
        return self.get(key) is not None

    def is_empty(self) -> bool:
        return not any(self._backend.iter_keys())

    def get(self, key: str) -> JobResult | None:
        """Return the result for `key`, or None if it is absent, not authentic or stale.

        It is stale if an untracked file that the task used has changed. Raises RunError if a
        bucket cannot be listed at its first use.
        """
        return self.get_many([key])[0]

    def get_many(self, keys: Sequence[str]) -> list[JobResult | None]:
        """Return the result of `get` for each of `keys`. A bucket is read concurrently."""
        return [
            _decode_entry(self._derive_entry_key(key), content) if content else None
            for key, content in zip(keys, self._backend.read_entries(keys), strict=True)
        ]

    def put(
        self,
        key: str,
        result: SerializedValue,
        seconds: float,
        untracked_file_hashes: Mapping[str, str] | None = None,
    ) -> None:
        """Store `result` and its duration `seconds` under `key`, from the driver.

        `untracked_file_hashes` are checked again by `get`. An upload to a bucket runs in the
        background: see `flush`. Raises RunError if a directory cannot be written.
        """
        entry_key = self._derive_entry_key(key)
        content = _encode_entry(entry_key, result, seconds, untracked_file_hashes or {})
        try:
            self._backend.write_entry(key, content)
        except OSError as error:
            raise _make_write_error(self._root, error) from error

    def make_writer(self, key: str) -> EntryWriter:
        """Return a picklable function with which a worker stores the result for `key`."""
        path = backends.get_entry_path(self._directory, key)
        return EntryWriter(path, self._derive_entry_key(key))

    def mark_stored(self, key: str) -> None:
        """Record that a worker has stored `key`, so that `get` finds it before the next listing."""
        if isinstance(self._backend, BucketBackend):
            self._backend.mark_stored(key)

    def flush(self) -> None:
        """Wait for the background uploads. Those that fail stay on local disk for a later run."""
        if isinstance(self._backend, BucketBackend):
            self._backend.flush_uploads()

    def clear_entries(self) -> int:
        """Delete the entries of this signing key and those of format 1, and return their count."""
        unsigned_count = 0 if self.is_remote else DirectoryBackend(self._root).clear_entries()
        return unsigned_count + self._backend.clear_entries()

    def _derive_entry_key(self, key: str) -> bytes:
        # A valid entry therefore cannot be substituted for another task's.
        return hmac.digest(self._signing_key, HEADER + key.encode(), "sha256")


def clear_cache_directory(directory: Path | str) -> int:
    """Delete the caller's entries in `directory`, a path or a URI, and return their count."""
    return TaskCache(directory).clear_entries()


def _encode_entry(
    entry_key: bytes,
    result: SerializedValue,
    seconds: float,
    untracked_file_hashes: Mapping[str, str],
) -> bytes:
    body = pickle.dumps((seconds, result.to_wire_format(), untracked_file_hashes), protocol=5)
    return b"".join((HEADER, hmac.new(entry_key, body, "sha256").digest(), body))


def _decode_entry(entry_key: bytes, content: bytes) -> JobResult | None:
    """Return the result in `content`, or None if its signature is invalid or it is stale."""
    body = memoryview(content)[_BODY_OFFSET:]
    signature = hmac.new(entry_key, body, "sha256").digest()
    if not hmac.compare_digest(content[:_BODY_OFFSET], HEADER + signature):
        return None
    seconds, wire_format, untracked_file_hashes = pickle.loads(body)
    if not are_files_unchanged(untracked_file_hashes):
        return None
    return JobResult("ok", SerializedValue(*wire_format), "", seconds, untracked_file_hashes)


def _make_write_error(path: str, error: OSError) -> RunError:
    return RunError(
        f"Cannot write to the task cache in {path}: {error.strerror}. Free disk space or fix the "
        "permissions, then run the command again; finished tasks are kept."
    )
