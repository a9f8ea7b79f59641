"""Replaces several files of a directory in one atomic step, and leaves its other files alone.

Each file first becomes a symbolic link through one shared link, which points at a copy of the old
files. One rename points that link at the new files, which then replace the links. A process that
is killed at any point leaves all old files or all new ones.
"""

import errno
import fcntl
import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_TRANSACTION = ".distbench-transaction"


@contextmanager
def stage_files(directory: Path) -> Iterator[Path]:
    """Lock `directory`, and yield an empty staging directory for `commit_files`."""
    directory.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        with suppress(OSError):  # NFS cannot lock a directory
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        _finish_transaction(directory)  # of a killed process
        try:
            (staging_directory := directory / _TRANSACTION / "new").mkdir(parents=True)
            yield staging_directory
        finally:
            _finish_transaction(directory)
    finally:
        os.close(descriptor)


def commit_files(directory: Path, obsolete_names: Collection[str]) -> None:
    """Inside `stage_files`: publish the staged files and remove `obsolete_names`, atomically."""
    transaction = directory / _TRANSACTION
    old_directory, new_directory = transaction / "old", transaction / "new"
    names = sorted({*obsolete_names, *os.listdir(new_directory)})
    try:
        (transaction / "current").symlink_to("old")
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.ENOSYS, errno.EOPNOTSUPP):
            raise
        # The file system has no symbolic links, so only each single file is replaced atomically.
        for name in names:
            _move_or_remove(new_directory / name, directory / name)
        return
    old_directory.mkdir()
    for name in names:
        if (directory / name).exists():
            shutil.copy2(directory / name, old_directory / name)
            with suppress(FileNotFoundError):
                shutil.copymode(directory / name, new_directory / name)
    for name in names:
        _replace_with_link(directory / name, _get_link_target(name), transaction)
    _replace_with_link(transaction / "current", Path("new"), transaction)


def is_foreign_link(path: Path) -> bool:
    """Return whether `path` is a symbolic link that `commit_files` did not create."""
    return path.is_symlink() and path.readlink() != _get_link_target(path.name)


def _get_link_target(name: str) -> Path:
    return Path(_TRANSACTION, "current", name)


def _replace_with_link(path: Path, target: Path, transaction: Path) -> None:
    (transaction / "link").symlink_to(target)
    os.replace(transaction / "link", path)


def _move_or_remove(source: Path, destination: Path) -> None:
    if source.exists():
        os.replace(source, destination)
    else:
        destination.unlink(missing_ok=True)


def _finish_transaction(directory: Path) -> None:
    """Replace each link with the file that it points at, whether that is the old or the new one."""
    if not (directory / _TRANSACTION).exists():
        return
    for path in list(directory.iterdir()):
        if path.is_symlink() and not is_foreign_link(path):
            _move_or_remove(directory / _get_link_target(path.name), path)
    shutil.rmtree(directory / _TRANSACTION)
