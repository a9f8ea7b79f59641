"""Restricts what `--out` may replace to unedited output of the same command, never an input.

A command records the SHA-256 of each file that it writes in a hidden file in the same directory.
"""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from distbench.core.errors import InputError
from distbench.core.staging import open_local_copy, probe_directory
from distbench.core.storage import is_remote, read_bytes, translate_storage_errors, write_bytes
from distbench.tracking.files import is_stream, replace_atomically

_MAX_NAME_LENGTH = 50


def check_output_path(
    output_path: Path | None,
    inputs: Iterable[Path | None],
    is_replaceable: Callable[[Path], bool],
    force: bool,
) -> None:
    """Raise InputError if writing `output_path` would alter one of `inputs` or lose content.

    `is_replaceable` says whether an existing file is unedited output. With `force`, any file that
    is not an input may be replaced.
    """
    if output_path is None or is_stream(output_path):
        return
    if is_remote(output_path):
        probe_directory(output_path.parent)
    with translate_storage_errors(output_path):
        _check_target(output_path, inputs, is_replaceable, force)


def _check_target(
    output_path: Path,
    inputs: Iterable[Path | None],
    is_replaceable: Callable[[Path], bool],
    force: bool,
) -> None:
    if (target := output_path.resolve()).is_dir():
        raise InputError(f"{output_path} is a directory. Pass a file name to --out.")
    for path in inputs:
        if path and _is_within(target, path):
            if target.exists():
                raise InputError(f"{output_path} is an input of this command, and would be lost.")
            raise InputError(
                f"--out {output_path} is inside the input {path}, and would be read as part "
                "of it. Choose a path outside it."
            )
    if target.exists() and not (force or target.stat().st_size == 0 or is_replaceable(target)):
        raise InputError(
            f"{output_path} was edited, or was not written by this command, and would be lost. "
            "Choose another --out, or replace it with --force."
        )


def _is_within(target: Path, path: Path) -> bool:
    """Return whether the resolved path `target` is `path` or is inside it."""
    candidates = (target, *target.parents)
    if is_remote(target) or is_remote(path):
        return str(path.resolve()) in map(str, candidates)
    return path.exists() and any(path.samefile(other) for other in candidates if other.exists())


@dataclass(frozen=True)
class OutputChecksums:
    """Writes the output files of one `command`, and recognizes them by their content hash."""

    command: str

    def is_unedited(self, path: Path) -> bool:
        """Return whether `path` has the content that `command` wrote there."""
        entries = _read_entries(path)
        return bool(entries) and self._compute_entry(path) in entries

    @contextmanager
    def stage_output(self, path: Path) -> Iterator[Path]:
        """Like `replace_atomically(path)`, and also record the hash of what the block wrote."""
        new_entries: list[str] = []

        def record_entry(temporary_path: Path) -> None:
            new_entries.append(self._compute_entry(temporary_path))
            # Until the file is replaced, both its old and its new content must be recognized.
            _write_entries(path, [*_read_entries(path), *new_entries])

        with replace_atomically(path, record_entry) as temporary_path:
            yield temporary_path
        if new_entries:
            _write_entries(path, new_entries)

    def write_output(self, path: Path, content: bytes) -> None:
        """Replace `path` atomically with `content`, and record its hash."""
        with self.stage_output(path) as temporary_path:
            temporary_path.write_bytes(content)

    def _compute_entry(self, path: Path) -> str:
        return f"{self.command} {compute_sha256(path)}"


def compute_sha256(path: Path) -> str:
    """Return the hexadecimal SHA-256 of the file's content."""
    with open_local_copy(path) as local_path, local_path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _get_checksum_path(path: Path) -> Path:
    """Return the checksum file of `path`, named by a truncated name and a hash for uniqueness."""
    target = path.resolve()
    name_hash = hashlib.sha256(os.fsencode(target.name)).hexdigest()[:8]
    return target.with_name(f".{target.name[:_MAX_NAME_LENGTH]}.{name_hash}.distbench")


def _read_entries(path: Path) -> list[str]:
    return (read_bytes(_get_checksum_path(path)) or b"").decode("latin-1").splitlines()


def _write_entries(path: Path, entries: list[str]) -> None:
    write_bytes(
        _get_checksum_path(path), "".join(f"{entry}\n" for entry in entries).encode("latin-1")
    )
