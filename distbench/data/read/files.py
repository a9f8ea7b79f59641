"""Reads a file of any supported format into a DataFrame, or in batches of unconverted values."""

import csv
import hashlib
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from distbench.core.errors import InputError
from distbench.core.staging import open_local_copy
from distbench.core.storage import to_path
from distbench.core.values import ValueFormat
from distbench.data.read.arff import open_arff
from distbench.data.read.column_names import find_column, find_target
from distbench.data.read.footers import iter_data_batches
from distbench.data.read.numbers import (
    are_numbers,
    detect_decimal_marks,
    detect_value_format,
    has_padded_codes,
    to_numbers,
)
from distbench.data.read.text_tables import TextTable, open_delimited, open_sheet
from distbench.data.read.typed_tables import (
    STATISTICAL_FORMATS,
    TypedTable,
    list_part_files,
    open_parquet,
    open_parquet_directory,
    open_statistical_file,
)
from distbench.data.source import ReadOptions, Source, strip_compression_suffix

MAX_VALUE_COUNT = 2_000_000_000
MAX_FILE_BYTES = 20 * 10**9
MAX_SHEET_BYTES = 300 * 10**6

_PARQUET_SUFFIXES = (".parquet", ".pq", ".parq")
_SPREADSHEET_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_UNSUPPORTED_SUFFIXES = (".json", ".jsonl", ".feather", ".pkl", ".rds")
_READ_ERRORS = (OSError, EOFError, csv.Error, pa.ArrowException)
_DECOMPRESSION_ERRORS = (lzma.LZMAError, zipfile.BadZipFile, zlib.error)


class FileBatch(NamedTuple):
    """Consecutive rows of a file, with the file's properties that are needed to parse them."""

    record_batch: pa.RecordBatch
    default_decimal: str | None = "."  # None if both marks are common in the format
    padding_columns: frozenset[str] = frozenset()  # unnamed, and empty in the first rows


def read_table(
    path: Path,
    source: Source,
    notes: list[str] | None = None,
    value_formats: dict[str, ValueFormat] | None = None,
) -> pd.DataFrame:
    """Read the whole file. A text file's columns are floats if they are numeric, else strings.

    Messages for the user, such as that a totals row was excluded, are appended to `notes`.
    The format of each column that was converted to floats is stored in `value_formats`.
    """
    with _translate_read_errors(path):
        _raise_if_over_limit(
            sum(file.stat().st_size for file in _list_files(path)), MAX_FILE_BYTES, "bytes"
        )
        if table_context := _open_typed_table(path, source):
            with table_context as table:
                return _read_typed_table(table)
        return _read_text_table(
            _open_text_table(path, source),
            source,
            notes,
            {} if value_formats is None else value_formats,
        )


def read_batches(
    path: Path | str,
    options: ReadOptions | None = None,
    batch_size: int = 100_000,
    notes: list[str] | None = None,
) -> Iterator[FileBatch]:
    """Yield a file of any length as one or more batches of at most `batch_size` data rows.

    Values are not converted: they are strings unless the format stores types.
    """
    options = options or ReadOptions()

    def iter_batches(path: Path) -> Iterator[FileBatch]:
        if table_context := _open_typed_table(path, options):
            with table_context as typed_table:
                yield from map(FileBatch, typed_table.iter_batches(batch_size))
        else:
            text_table = _open_text_table(path, options)
            yield from (
                FileBatch(
                    record_batch, text_table.default_decimal, text_table.layout.padding_columns
                )
                for record_batch in _iter_text_batches(text_table, notes)
            )

    with open_local_copy(to_path(path, "The data path")) as path, _translate_read_errors(path):
        for batch in iter_batches(path):
            for start in range(0, max(len(batch.record_batch), 1), batch_size):
                yield batch._replace(record_batch=batch.record_batch[start : start + batch_size])


def hash_file(path: Path) -> str:
    """Return a file's SHA-256; for a directory, that of its files' partitions and hashes."""
    with open_local_copy(path) as path:
        if path.is_dir():
            # Spark generates new file names on each write, so the names are not hashed.
            part_digests = (
                f"{part.parent.relative_to(path).as_posix()} {hash_file(part)}"
                for part in list_part_files(path)
            )
            return hashlib.sha256("\n".join(part_digests).encode()).hexdigest()
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def _translate_read_errors(path: Path) -> Iterator[None]:
    """Convert the errors of reading `path` to an InputError that names the file."""
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if not path.is_file() and not path.is_dir():
        raise InputError(f"{path} is a pipe or a device. Save its content as a file.")
    try:
        yield
    except InputError as error:
        raise InputError(f"{path.name}: {error}") from None
    except UnicodeError:
        raise InputError(
            f"{path.name} is not in the expected encoding. Set `encoding`, such as cp1252, "
            "or save it as UTF-8.",
            config_keys=["encoding"],
        ) from None
    except (*_READ_ERRORS, *_DECOMPRESSION_ERRORS) as error:
        raise InputError(f"{path.name} cannot be read: {error}. Save or copy it again.") from None


def _raise_if_over_limit(size: int, limit: int, unit: str) -> None:
    if size > limit:
        raise InputError(
            f"It has {size:,} {unit} or more, and the limit is {limit:,}. "
            "Save fewer rows or columns, as Parquet."
        )


def _list_files(path: Path) -> list[Path]:
    return list_part_files(path) if path.is_dir() else [path]


def _open_typed_table(
    path: Path, options: ReadOptions
) -> AbstractContextManager[TypedTable] | None:
    """Open `path` if its format stores column types, else return None."""
    if path.is_dir():
        return nullcontext(open_parquet_directory(path))
    if path.suffix.lower() in STATISTICAL_FORMATS:
        return nullcontext(open_statistical_file(path, options.encoding))
    return open_parquet(path) if path.suffix.lower() in _PARQUET_SUFFIXES else None


def _read_typed_table(table: TypedTable) -> pd.DataFrame:
    # pandas saves an unnamed index under this prefix. It is not data, and may correlate with the
    # label.
    names = [name for name in table.names if not name.startswith("__index_level_")]
    _raise_if_over_limit(table.row_count * len(names), MAX_VALUE_COUNT, "cells")
    # Read one column at a time, so that the table is never in memory twice. Each is copied out of
    # Arrow's pool, which over-allocates and does not return freed memory.
    columns = {name: _to_series(table.read_column(name)).copy() for name in names}
    pa.default_memory_pool().release_unused()
    return pd.DataFrame(columns, copy=False)


def _to_series(column: pa.Array | pa.ChunkedArray) -> pd.Series:
    if pa.types.is_decimal(column.type):
        # Arrow's direct cast can be off by one bit, which matters on a threshold.
        digits = column.cast(pa.string())
        floats = digits.cast(pa.float64())
        # Integers beyond float precision are ids, and distinct ones would collide as floats.
        exceeds_float_precision = (
            column.type.scale == 0 and (pc.max(pc.abs(floats)).as_py() or 0) >= 2**53
        )
        column = digits if exceeds_float_precision else floats
    # By default integers with nulls become floats, and long ids would lose their last digits.
    nullable_dtypes = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
    return column.to_pandas(
        date_as_object=False, types_mapper=nullable_dtypes.get if column.null_count else None
    )


def _open_text_table(path: Path, options: ReadOptions) -> TextTable:
    suffix = strip_compression_suffix(path).suffix.lower()
    if suffix in _UNSUPPORTED_SUFFIXES:
        raise InputError(f"{suffix} files are not supported. Save the table as Parquet or CSV.")
    if (
        suffix in (*_PARQUET_SUFFIXES, *_SPREADSHEET_SUFFIXES, *STATISTICAL_FORMATS)
        and suffix != path.suffix.lower()
    ):
        raise InputError(f"Unpack the {suffix} file first.")
    if suffix in _SPREADSHEET_SUFFIXES:
        _raise_if_over_limit(path.stat().st_size, MAX_SHEET_BYTES, "bytes")
        return open_sheet(path, options)
    return open_arff(path, options) if suffix == ".arff" else open_delimited(path, options)


def _iter_text_batches(
    table: TextTable, notes: list[str] | None = None
) -> Iterator[pa.RecordBatch]:
    """Yield the data rows of `table`, or one empty batch if there are none."""
    has_rows, notes = False, [] if notes is None else notes
    if table.layout.has_units:
        notes.append("The row below the header is taken for units, and left out.")
    for batch in iter_data_batches(table.iter_chunks(), len(table.layout.names), notes):
        has_rows = True
        yield batch
    if not has_rows:
        yield pa.record_batch({name: pa.array([], pa.string()) for name in table.layout.names})


def _try_parse_numbers(
    name: str, column: pa.Array, decimal: str | None, options: ReadOptions
) -> np.ndarray | None:
    """Return `column` as floats, or None if it holds text or codes with leading zeros."""
    if to_numbers(name, column[:200], decimal or ".", options.missing)[1] and decimal:
        return None
    values, unparsed_values = to_numbers(name, column, decimal, options.missing)
    return None if unparsed_values or has_padded_codes(column, values) else values


def _read_text_table(
    table: TextTable, source: Source, notes: list[str] | None, value_formats: dict[str, ValueFormat]
) -> pd.DataFrame:
    """Read all rows of `table`, converting each column that is entirely numeric to floats."""
    names, padding_columns = table.layout.names, table.layout.padding_columns
    text_names = {find_column(name, names) for name in (source.group, source.date) if name}
    text_names |= {find_column(name, names) for name in source.categorical}
    if source.target is not None:
        text_names.add(find_target(source, [name for name in names if name not in padding_columns]))
    dropped_names = {find_column(name, names) for name in source.drop}

    text_chunks: dict[str, list[pa.Array]] = {
        name: [] for name in text_names | table.declared_text_columns
    }
    number_chunks: dict[str, list[np.ndarray]] = {
        name: [] for name in names if name not in text_chunks
    }
    inferred_names = set(number_chunks) - dropped_names
    reread_chunks: dict[str, list[pa.Array]] = {}
    decimals: dict[str, str | None] = {}
    row_count = 0
    for batch in _iter_text_batches(table, notes):
        row_count += len(batch)
        _raise_if_over_limit(row_count * len(names), MAX_VALUE_COUNT, "cells")
        if not decimals:
            first_batch = dict(zip(names, batch.columns, strict=True))
            decimals = detect_decimal_marks(first_batch, source.decimal, table.default_decimal)
            decimals |= dict.fromkeys(dropped_names, ".")
        for name in list(number_chunks):
            values = _try_parse_numbers(name, batch[name], decimals[name], source)
            if values is not None:
                number_chunks[name].append(values)
                if name not in value_formats and not np.isnan(values).all():
                    value_formats[name] = detect_value_format(batch[name], decimals[name])
            else:
                if number_chunks.pop(name):
                    reread_chunks[name] = []  # the text of its earlier batches was discarded
                else:
                    text_chunks[name] = []
                value_formats.pop(name, None)
        for name, chunks in text_chunks.items():
            chunks.append(batch[name])
    # Columns with text only in a later batch are read again: retaining the text of every column for
    # that case would triple the memory use.
    for batch in _iter_text_batches(table) if reread_chunks else ():
        for name, chunks in reread_chunks.items():
            chunks.append(batch[name])
    text_chunks |= reread_chunks

    columns = {}
    for name in names:
        if name in text_chunks:
            column = pa.chunked_array(text_chunks.pop(name)).cast(pa.large_string())
            if name in inferred_names:
                _raise_if_mostly_numeric(name, column, decimals[name], source)
            columns[name] = column.to_pandas()
        else:
            values = np.concatenate(number_chunks.pop(name))
            if name not in padding_columns or not np.isnan(values).all():
                columns[name] = values
        pa.default_memory_pool().release_unused()
    return pd.DataFrame(columns, copy=False)


def _raise_if_mostly_numeric(
    name: str, column: pa.ChunkedArray, decimal: str | None, options: ReadOptions
) -> None:
    """Raise InputError if `column` is numeric except for a few values or mixed decimal marks.

    Otherwise one typo would turn a measurement into a category with thousands of levels.
    """
    sample_indices = np.arange(0, len(column), len(column) // 2000 + 1)
    sample = column.take(sample_indices).drop_null().unique()
    if are_numbers(sample.to_pylist()).sum() <= max(20, len(sample) / 2):
        return
    unique_values = column.unique()
    values, unparsed_values = to_numbers(name, unique_values, decimal, options.missing)
    if not unparsed_values or has_padded_codes(unique_values, values):
        return
    if are_numbers(unparsed_values).all():
        raise InputError(
            f"Column {name!r} mixes decimal points and decimal commas: {unparsed_values[0]!r} "
            "differs from the other values. Use one decimal mark."
        )
    if len(unparsed_values) <= 3:
        raise InputError(
            f"Column {name!r} holds numbers, but also {', '.join(map(repr, unparsed_values))}. "
            "Correct that or list it under `missing`; if these are codes, list the column under "
            "`categorical`.",
            config_keys=["missing", "categorical"],
        )
