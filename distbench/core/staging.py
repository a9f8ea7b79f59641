"""Moves files between an object store and a local directory, for code that needs local files."""

import shutil
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any
from uuid import uuid4

from distbench.core.errors import InputError
from distbench.core.storage import (
    StorageError,
    call_backend,
    is_remote,
    read_bytes,
    translate_storage_errors,
)

_CLAIM_FILE_NAME = ".claim"
_RECOVERY_DIRECTORY = Path("runs")
_TRANSFER_THREAD_COUNT = 8


@contextmanager
def open_local_copy(path: Path, names: Collection[str] | None = None) -> Iterator[Path]:
    """Yield `path` itself if it is local, or else a temporary download with the same name.

    `names` restricts the download of a directory to those relative paths. An InputError in the
    block names `path`, not the copy. Raises InputError if the URI does not exist.
    """
    if not is_remote(path):
        yield path
        return
    with create_staging_path(path) as local_path:
        download_files(path, local_path, names)
        try:
            yield local_path
        except InputError as error:
            error.args = (str(error).replace(str(local_path), str(path)),)
            raise


def download_files(uri: Path, destination: Path, names: Collection[str] | None = None) -> None:
    """Copy the object or prefix `uri` to the local `destination`. See `open_local_copy`."""
    with translate_storage_errors(uri, "read"):
        try:
            is_file = call_backend("info", uri)["type"] == "file"
        except FileNotFoundError:
            raise InputError(f"{uri} does not exist.") from None
        if is_file:
            call_backend("get_file", uri, str(destination))
            return

        def download_file(name: str) -> None:
            (destination / name).parent.mkdir(parents=True, exist_ok=True)
            call_backend("get_file", uri / name, str(destination / name))

        destination.mkdir(parents=True, exist_ok=True)
        _run_transfers(
            download_file, (name for name in _list_objects(uri) if names is None or name in names)
        )


def _list_objects(directory: Any) -> list[str]:
    """Return the relative keys under the URI `directory` that are valid relative file paths."""
    prefix = directory.path.rstrip("/") + "/"
    names = (key.removeprefix(prefix) for key in call_backend("find", directory))
    # This omits directory markers, and keys that would be written outside the destination.
    return [name for name in names if not {"", ".", ".."} & {*name.split("/")}]


def _run_transfers(transfer: Callable[[str], object], names: Iterable[str]) -> None:
    """Call `transfer` for each name, concurrently. No call is still running when this exits."""
    with ThreadPoolExecutor(_TRANSFER_THREAD_COUNT) as executor:
        list(executor.map(transfer, names))


def upload_file(local_path: Path, uri: Any) -> None:
    """Replace the object `uri` atomically with the file `local_path`. Raises StorageError."""
    with translate_storage_errors(uri):
        uri.fs.put_file(str(local_path), uri.path)


def probe_directory(uri: Path) -> None:
    """Raise StorageError unless an object can be written under the prefix `uri`."""
    probe_path = uri / f".probe-{uuid4().hex}"
    with translate_storage_errors(uri):
        call_backend("pipe_file", probe_path, b"probe")
    with suppress(StorageError):  # a policy may allow writes and forbid deletes
        _delete_object(probe_path)


def upload_directory(local_directory: Path, uri: Path, marker_name: str) -> bool:
    """Upload `local_directory` to the prefix `uri`, with the file `marker_name` last.

    Returns False, without uploading, if one of the files exists there or another upload has claimed
    the prefix. A prefix is written once, so a reader that finds the marker finds all files of one
    upload. Raises StorageError after a best-effort rollback.
    """
    names = {
        path.relative_to(local_directory).as_posix()
        for path in local_directory.rglob("*")
        if path.is_file()
    }
    with translate_storage_errors(uri):
        if names.intersection(_list_objects(uri)) or not _claim_directory(uri):
            return False
    names.remove(marker_name)
    try:
        _run_transfers(lambda name: upload_file(local_directory / name, uri / name), names)
    except BaseException:
        with suppress(StorageError):
            _run_transfers(lambda name: _delete_object(uri / name), names)
            _delete_object(uri / _CLAIM_FILE_NAME)
        raise
    # There is no rollback from here on: a write that reports a failure may have succeeded.
    upload_file(local_directory / marker_name, uri / marker_name)
    return True


def is_claimed(uri: Path) -> bool:
    """Return whether `upload_directory` has started or finished an upload to the prefix `uri`."""
    return is_remote(uri) and read_bytes(uri / _CLAIM_FILE_NAME) is not None


def _claim_directory(uri: Path) -> bool:
    """Create the claim object of `uri` with a conditional write, which one writer alone wins."""
    token = uuid4().hex.encode()
    try:
        call_backend("pipe_file", uri / _CLAIM_FILE_NAME, token, mode="create")
    except Exception:
        # Servers report a failed precondition with different errors, and a retry can fail against
        # this writer's own first attempt.
        if (owner_token := read_bytes(uri / _CLAIM_FILE_NAME)) is None:
            raise
        return owner_token == token
    return True


def _delete_object(uri: Path) -> None:
    with translate_storage_errors(uri, "delete"), suppress(FileNotFoundError):
        call_backend("rm_file", uri)


@contextmanager
def create_staging_path(uri: Path) -> Iterator[Path]:
    """Yield a local path that does not exist yet and has the name of `uri`, and delete it after."""
    with TemporaryDirectory(prefix="distbench-") as directory:
        yield Path(directory, uri.name or "bucket")


@contextmanager
def keep_on_failure(staging_path: Path) -> Iterator[None]:
    """If the block raises StorageError, keep `staging_path` under `runs/` and say where it is."""
    try:
        yield
    except StorageError as error:
        try:
            _RECOVERY_DIRECTORY.mkdir(exist_ok=True)
            directory = mkdtemp(prefix="not-uploaded-", dir=_RECOVERY_DIRECTORY)
        except OSError:  # a read-only working directory, as in many containers
            directory = mkdtemp(prefix="distbench-not-uploaded-")
        kept_path = shutil.move(staging_path, directory)
        raise StorageError(f"{error} The output is kept in {kept_path}.") from error
