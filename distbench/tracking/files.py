"""Atomic file writes, and CSV output that is escaped against spreadsheet formula injection."""

import json
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from distbench.core.errors import InputError
from distbench.core.staging import (
    create_staging_path,
    keep_on_failure,
    probe_directory,
    upload_file,
)
from distbench.core.storage import is_remote, translate_storage_errors

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

# A spreadsheet evaluates a value that starts like a formula. A sign followed by a plain word or
# number, such as the id -Nx3abc, is harmless unless it is a cell address or a subtraction.
_FORMULA = r"^([\t\r]|\s*[=+\-@])"
_SIGNED_WORD = r"^ *[+-][\pL\pN_.,%$ -]*$"
_CELL_ADDRESS = r"\$?[A-Za-z]{1,3}\$?\d+"
_TERM = rf"({_CELL_ADDRESS}|[\d.]+)"
_SUM = rf"^ *[+-][ -]*({_CELL_ADDRESS}|{_TERM}( *-[ -]*{_TERM})+) *$"


def require_writable_directory(directory: Path, description: str) -> None:
    """Raise InputError unless `directory`, or its closest existing ancestor, is writable.

    `description`, such as "run", names what would be written there. A URI is tested with a write,
    which raises StorageError.
    """
    if is_remote(directory):
        probe_directory(directory)
        return
    candidates = (directory.absolute(), *directory.absolute().parents)
    existing_path = next(path for path in candidates if path.exists())
    if not existing_path.is_dir() or not os.access(existing_path, os.W_OK):
        raise InputError(
            f"Cannot write the {description} to {directory}: "
            f"{existing_path} is not a writable directory."
        )


def is_stream(path: Path) -> bool:
    """Return whether `path` is a pipe or device, which must be written to and not replaced."""
    if is_remote(path):
        return False
    is_descriptor = path == Path("/dev/stdout") or path.parent == Path("/dev/fd")
    return is_descriptor or (path.exists() and not path.is_file() and not path.is_dir())


@contextmanager
def replace_atomically(
    path: Path, before_replace: Callable[[Path], None] = lambda temporary_path: None
) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block succeeds.

    Symbolic links are followed, and the old file's mode and owner are preserved. A pipe or device
    is yielded as it is. Otherwise `before_replace` is called with the finished temporary file.
    Raises StorageError if the write fails; the file of a failed upload is kept.
    """
    if is_remote(path):
        with create_staging_path(path) as temporary_path:
            with translate_storage_errors(temporary_path):
                yield temporary_path
            with keep_on_failure(temporary_path):
                before_replace(temporary_path)
                upload_file(temporary_path, path)
        return
    with translate_storage_errors(path):
        if is_stream(path):
            yield path
            return
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        temporary_path = target.parent / f".{uuid4().hex}.partial"
        try:
            if old_stat := target.stat() if target.is_file() else None:
                # keeps a private file's content private during the write
                temporary_path.touch(0o600)
            yield temporary_path
            before_replace(temporary_path)
            if old_stat:
                with suppress(PermissionError):
                    os.chown(temporary_path, -1, old_stat.st_gid)
                    os.chown(temporary_path, old_stat.st_uid, -1)
                temporary_path.chmod(stat.S_IMODE(old_stat.st_mode))
            os.replace(temporary_path, target)
        finally:
            temporary_path.unlink(missing_ok=True)


def write_atomic(path: Path, content: bytes | str) -> None:
    with replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(content.encode() if isinstance(content, str) else content)


def write_json(path: Path, document: Any) -> None:
    write_atomic(path, format_json(document))


def format_json(document: Any) -> str:
    return json.dumps(document, indent=1, allow_nan=False) + "\n"


def format_csv(frame: pd.DataFrame, header: bool = True) -> str:
    """Return `frame` as CSV, prefixing an apostrophe to text that a spreadsheet would evaluate.

    pandas' writer is slow. Arrow's quotes all text and writes 1.0 as 1, so that a reader would
    parse a float column as integers.
    """
    import pyarrow as pa
    import pyarrow.compute as pc

    lines = [",".join(_format_csv_fields(frame.columns.to_series()).to_pylist())] if header else []
    if frame.size:
        columns = (_format_csv_fields(column) for _, column in frame.items())
        rows = pc.binary_join_element_wise(*columns, pa.scalar(",", pa.large_string()))
        # A reader would skip an empty line.
        rows = pc.if_else(pc.equal(rows, ""), '""', rows)
        row_list = pa.LargeListArray.from_arrays([0, len(rows)], rows)
        lines.append(pc.binary_join(row_list, pa.scalar("\r\n", pa.large_string()))[0].as_py())
    return "\r\n".join([*lines, ""])


def _format_csv_fields(column: pd.Series) -> pa.Array:
    """Return the values of `column` as escaped and quoted CSV fields."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if column.dtype.type is bytes:  # such as UUIDs
        column = column.astype(object).map(bytes.hex, na_action="ignore")
    is_number = column.dtype.kind in "iuf"
    values = pa.array(column if is_number else column.astype("str"), from_pandas=True)
    if isinstance(values, pa.ChunkedArray):
        values = values.combine_chunks()
    if column.dtype.kind in "iu":
        return values.cast(pa.large_string()).fill_null("")
    # Scores and categories repeat, so each distinct value is written once.
    encoded = values.dictionary_encode()
    text = encoded.dictionary.cast(pa.large_string())
    if is_number:
        text = _rewrite_where(text, pc.match_substring_regex(text, r"^-?\d+$"), r"\0.0")
    else:
        is_formula, is_word, is_sum = (
            pc.match_substring_regex(text, pattern) for pattern in (_FORMULA, _SIGNED_WORD, _SUM)
        )
        text = _rewrite_where(text, pc.or_(pc.and_not(is_formula, is_word), is_sum), r"'\0")
        needs_quotes = pc.match_substring_regex(text, r'[",\r\n]')
        text = _rewrite_where(pc.replace_substring(text, '"', '""'), needs_quotes, r'"\0"')
    return text.take(encoded.indices).fill_null("")


def _rewrite_where(text: pa.Array, mask: pa.Array, template: str) -> pa.Array:
    r"""Return `text` with the values at `mask` replaced by `template`, in which \0 is the value."""
    import pyarrow.compute as pc

    rewritten = pc.replace_substring_regex(text.filter(mask), r"(?s).+", template)
    return pc.replace_with_mask(text, mask, rewritten)
