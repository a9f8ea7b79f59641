"""Reads the formats that store column types: Parquet files and directories, SAS, Stata, SPSS."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from distbench.core.errors import InputError
from distbench.data.read.layout import raise_if_duplicate_names, raise_if_too_wide
from distbench.data.read.numbers import has_padded_codes
from distbench.data.read.statistical_dates import decode_dates, find_date_encoding
from distbench.data.read.xport import raise_if_truncated

# By suffix: the program that writes the format, and pyreadstat's function that reads it.
STATISTICAL_FORMATS = {
    ".sas7bdat": ("SAS", "read_sas7bdat"),
    ".xpt": ("SAS", "read_xport"),
    ".dta": ("Stata", "read_dta"),
    ".sav": ("SPSS", "read_sav"),
    ".zsav": ("SPSS", "read_sav"),
}
# In nanoseconds, the 9999-12-31 that warehouses write for "still open" would overflow to 1816.
_INT96_UNIT = "us"
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_TABLE_LOGS = {"_delta_log": "Delta", ".hoodie": "Hudi", "metadata": "Iceberg"}


@dataclass(frozen=True)
class TypedTable:
    """An opened table with typed columns, which can be read by column or in batches."""

    names: list[str]
    row_count: int  # 0 if the format does not store it
    read_column: Callable[[str], pa.ChunkedArray]
    # takes a batch size; yields at least one
    iter_batches: Callable[[int], Iterator[pa.RecordBatch]]

    def __post_init__(self) -> None:
        raise_if_too_wide(len(self.names))
        raise_if_duplicate_names(self.names)


@contextmanager
def open_parquet(path: Path) -> Iterator[TypedTable]:
    dictionary_names = _find_dictionary_columns([path])
    with pq.ParquetFile(
        path, coerce_int96_timestamp_unit=_INT96_UNIT, read_dictionary=dictionary_names
    ) as file:
        yield TypedTable(
            file.schema_arrow.names,
            file.metadata.num_rows,
            lambda name: _truncate_time(file.read([name])[name]),
            lambda batch_size: _concatenate_batches(
                file.iter_batches(batch_size), file.schema_arrow, batch_size
            ),
        )


def list_part_files(directory: Path) -> list[Path]:
    """Return the sorted data files of `directory`, without `_SUCCESS`, checksums or temporaries."""
    relative_paths = (
        path.relative_to(directory) for path in directory.rglob("*") if path.is_file()
    )
    return sorted(
        directory / path
        for path in relative_paths
        if not any(name[0] in "._" and "=" not in name for name in path.parts)
    )


def open_parquet_directory(directory: Path) -> TypedTable:
    """Open the Parquet files in `directory` as one table, with a column per `key=value` level."""
    import pyarrow.dataset as ds

    for log_directory, table_format in _TABLE_LOGS.items():
        if (directory / log_directory).is_dir():
            raise InputError(
                f"This is a {table_format} table, whose directory also holds deleted and replaced "
                "rows. Write its current rows as plain Parquet."
            )
    if not (files := list_part_files(directory)):
        raise InputError("The directory contains no Parquet files.")
    for file in files:
        with file.open("rb") as stream:
            if stream.read(4) != b"PAR1":
                raise InputError(
                    f"A directory is read as Parquet parts, but {file.name} is not Parquet. "
                    "Move it away, or name one file."
                )
    dataset = ds.dataset(
        [file.absolute() for file in files],
        format=ds.ParquetFileFormat(
            coerce_int96_timestamp_unit=_INT96_UNIT,
            pre_buffer=False,
            dictionary_columns=_find_dictionary_columns(files),
        ),
        partitioning=ds.HivePartitioning.discover(schema=_infer_partition_schema(directory, files)),
        partition_base_dir=directory.absolute().as_posix(),
    )
    # Arrow takes the schema from the first file, and would omit a column that later files add.
    schemas = [part.physical_schema for part in dataset.get_fragments()]
    stored_names = {name for schema in schemas for name in schema.names}
    partition_schema = pa.schema(
        field for field in dataset.schema if field.name not in stored_names
    )
    try:
        schema = pa.unify_schemas([*schemas, partition_schema], promote_options="permissive")
    except pa.ArrowException as error:
        raise InputError(f"Its parts are not one table: {error}.") from None
    if len({frozenset(part_schema.names) for part_schema in schemas}) > 1:
        inconsistent_name = min(
            name
            for name in stored_names
            if any(name not in part_schema.names for part_schema in schemas)
        )
        raise InputError(
            f"Its parts are not one table: only some have the column {inconsistent_name!r}. "
            "Write them again with the same columns."
        )
    table = dataset.replace_schema(schema)
    return TypedTable(
        schema.names,
        table.count_rows(),
        lambda name: _truncate_time(table.to_table({name: ds.field(name)})[name]),
        lambda batch_size: _concatenate_batches(
            table.to_batches(batch_size=batch_size, batch_readahead=0, fragment_readahead=1),
            schema,
            batch_size,
        ),
    )


def _infer_partition_schema(directory: Path, files: list[Path]) -> pa.Schema:
    """Return int32 for each partition key, or string if it has text or leading zeros."""
    values_by_key: dict[str, set[str]] = {}
    for file in files:
        for segment in file.parent.relative_to(directory).parts:
            key, separator, value = segment.partition("=")
            if separator:
                values_by_key.setdefault(unquote(key), set()).add(unquote(value))

    def infer_type(values: set[str]) -> pa.DataType:
        text = pa.array(values - {_NULL_PARTITION}, pa.string())
        try:
            numbers = text.cast(pa.int32())
        except pa.ArrowInvalid:
            return pa.string()
        return pa.string() if has_padded_codes(text, numbers.to_numpy()) else pa.int32()

    return pa.schema((key, infer_type(values)) for key, values in values_by_key.items())


def _find_dictionary_columns(files: list[Path]) -> list[str]:
    """Return the columns to read with int32 indices: row groups together may overflow int8."""
    fields = (field for file in files for field in pq.read_schema(file))
    return sorted({field.name for field in fields if pa.types.is_dictionary(field.type)})


def open_statistical_file(path: Path, encoding: str | None) -> TypedTable:
    """Open a SAS, Stata or SPSS file. Value labels are ignored; all missing kinds become null."""
    import pyreadstat

    program, reader_name = STATISTICAL_FORMATS[path.suffix.lower()]

    def read_rows(**reader_options: Any) -> tuple[pa.Table, Any]:
        reader = getattr(pyreadstat, reader_name)
        try:
            frame, metadata = reader(
                path, encoding=encoding, disable_datetime_conversion=True, **reader_options
            )
        except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
            raise InputError(
                f"It cannot be read ({error}). Save it again, or set `encoding` if its text is "
                "the cause.",
                config_keys=["encoding"],
            ) from None
        table = pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata()
        for index, name in enumerate(table.column_names):
            date_encoding = find_date_encoding(program, metadata.original_variable_types.get(name))
            if date_encoding and metadata.readstat_variable_types[name] != "string":
                table = table.set_column(
                    index, name, decode_dates(name, table[index], date_encoding)
                )
        return table, metadata

    def iter_batches(batch_size: int) -> Iterator[pa.RecordBatch]:
        row_offset, schema = 0, None
        while len(table := read_rows(row_offset=row_offset, row_limit=batch_size)[0]):
            # pandas cannot infer the type of a column that is all null in this batch.
            schema = schema or pa.schema(
                field.with_type(pa.large_string()) if pa.types.is_null(field.type) else field
                for field in table.schema
            )
            yield from table.cast(schema).to_batches()
            row_offset += len(table)
        if not row_offset:
            yield pa.RecordBatch.from_pylist([], empty_table.schema)

    empty_table, metadata = read_rows(metadataonly=True)
    if reader_name == "read_xport":
        raise_if_truncated(path, sum(metadata.variable_storage_width.values()))
    read_all_rows = cache(lambda: read_rows()[0])
    return TypedTable(
        metadata.column_names,
        metadata.number_rows or 0,
        lambda name: read_all_rows()[name],
        iter_batches,
    )


def _truncate_time(column: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Drop the nanoseconds of a time of day, which `datetime.time` cannot represent."""
    return column.cast(pa.time64("us"), safe=False) if column.type == pa.time64("ns") else column


def _truncate_batch_times(batch: pa.RecordBatch) -> pa.RecordBatch:
    for index, field in enumerate(batch.schema):
        if pa.types.is_time64(field.type):
            batch = batch.set_column(index, field.name, _truncate_time(batch[index]))
    return batch


def _concatenate_batches(
    batches: Iterable[pa.RecordBatch], schema: pa.Schema, batch_size: int
) -> Iterator[pa.RecordBatch]:
    """Concatenate `batches` up to at least `batch_size` rows: scoring has a cost per batch."""
    pending_batches, pending_row_count, has_rows = [], 0, False
    for batch in map(_truncate_batch_times, batches):
        pending_batches.append(batch)
        if (pending_row_count := pending_row_count + len(batch)) >= batch_size:
            yield pa.concat_batches(pending_batches) if len(pending_batches) > 1 else batch
            pending_batches, pending_row_count, has_rows = [], 0, True
    if pending_row_count or not has_rows:
        yield (
            pa.concat_batches(pending_batches)
            if pending_batches
            else pa.RecordBatch.from_pylist([], schema)
        )
