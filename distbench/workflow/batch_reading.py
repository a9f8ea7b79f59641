"""Reads a data file in chunks, with the read options that a model recorded at training time."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from distbench.core.errors import InputError
from distbench.core.settings import validate_settings
from distbench.core.staging import open_local_copy
from distbench.data.read.column_names import count_positional_columns
from distbench.data.read.files import FileBatch, read_batches
from distbench.data.read.numbers import detect_decimal_marks, resolve_decimal_marks
from distbench.data.source import ReadOptions
from distbench.model.columns import Columns
from distbench.model.inputs import Contract

# These keys describe the layout of one file, not its columns, so a later file may differ.
_FILE_LAYOUT_KEYS = ("header", "skip_rows", "sheet", "delimiter")
_MAX_DISTINCT_LABELS = 4  # two classes, a blank and a placeholder
# Text files are read in much smaller batches, and each chunk has a fixed overhead in pandas.
_CHUNK_ROWS = 50_000
_CHUNK_BYTES = 32 << 20


class InputChunk(NamedTuple):
    """Consecutive rows of a data file."""

    frame: pd.DataFrame  # raw values; the index is the 0-based data row number in the file
    columns: Columns  # the same values, converted by the model's contract


def read_by_contract(
    contract: Contract, path: Path, user_options: ReadOptions | None, notes: list[str]
) -> Iterator[InputChunk]:
    """Yield one or more chunks of `path`, converted by `contract`.

    Keys that are set in `user_options` override those recorded in `contract`. Warnings about the
    file are appended to `notes`.
    """
    with open_local_copy(path) as local_path:
        frames, adapt_contract = open_by_contract(contract, local_path, user_options, notes)
        contract = adapt_contract(contract)
        for frame in frames:
            yield InputChunk(frame, Columns(frame, contract))


def open_by_contract(
    contract: Contract, path: Path, user_options: ReadOptions | None, notes: list[str]
) -> tuple[Iterator[pd.DataFrame], Callable[[Contract], Contract]]:
    """Open `path` as `read_by_contract` does, without converting its values.

    Returns an iterator over the raw chunks, and a function that adapts any contract to the decimal
    marks and missing tokens of this file.
    """
    options = user_options or ReadOptions()
    first_batch, other_batches = _open_batches(contract, path, options, notes)
    frames = _convert_to_frames(chain([first_batch], other_batches))
    return frames, partial(_adapt_contract, first_batch=first_batch, user_options=options)


def prefetch_items[T](items: Iterator[T]) -> Iterator[T]:
    """Yield `items`, producing the next one in a background thread. Stops at an item of None."""
    with ThreadPoolExecutor(1) as executor:
        next_item = executor.submit(next, items, None)
        while (item := next_item.result()) is not None:
            next_item = executor.submit(next, items, None)
            yield item


def _combine_batches(batches: Iterator[FileBatch]) -> Iterator[pa.Table]:
    """Yield tables of consecutive `batches`, each cut once it reaches the row or byte limit."""
    pending_batches, row_count, byte_count = [], 0, 0
    for batch in batches:
        pending_batches.append(batch.record_batch)
        row_count += len(batch.record_batch)
        byte_count += batch.record_batch.get_total_buffer_size()
        if row_count >= _CHUNK_ROWS or byte_count >= _CHUNK_BYTES:
            yield pa.Table.from_batches(pending_batches).combine_chunks()
            pending_batches, row_count, byte_count = [], 0, 0
    if pending_batches:
        yield pa.Table.from_batches(pending_batches).combine_chunks()


def _convert_to_frames(batches: Iterator[FileBatch]) -> Iterator[pd.DataFrame]:
    """Yield `batches` as DataFrames whose index continues from one frame to the next."""
    row_count = 0
    for table in prefetch_items(_combine_batches(batches)):
        frame = table.to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True)
        frame.index = pd.RangeIndex(row_count, row_count + len(frame))
        row_count += len(frame)
        yield frame


def _open_batches(
    contract: Contract, path: Path, user_options: ReadOptions, notes: list[str]
) -> tuple[FileBatch, Iterator[FileBatch]]:
    """Return the first batch of `path` and an iterator over the others.

    Tries the recorded file layout first, then a detected one. If both fail, raises the first error.
    """

    def open_with_keys(*recorded_keys: str) -> tuple[FileBatch, Iterator[FileBatch]]:
        keys = {key: contract.keys[key] for key in recorded_keys if key in contract.keys}
        keys |= user_options.model_dump(
            include=set(ReadOptions.model_fields), exclude_defaults=True
        )
        options = validate_settings(ReadOptions, keys)
        batches = read_batches(path, options, notes=notes)
        first_batch = next(batches)
        if options.header is False:
            _raise_if_columns_shifted(contract, first_batch, path)
        for name in contract.inputs:
            contract.resolve_column(name, first_batch.record_batch.schema.names)
        return first_batch, batches

    try:
        return open_with_keys(*_FILE_LAYOUT_KEYS, "encoding")
    except InputError as error:
        if not any(key in contract.keys for key in _FILE_LAYOUT_KEYS):
            raise
        try:
            return open_with_keys("encoding")
        except InputError:
            raise error from None


def _raise_if_columns_shifted(contract: Contract, first_batch: FileBatch, path: Path) -> None:
    """Raise InputError if the columns of a headerless file are not where training had them."""
    names, width = first_batch.record_batch.schema.names, contract.width
    if width is None or count_positional_columns(names) != len(names):
        return
    target = contract.keys.get("target")
    # Empty columns at the end may come from a delimiter that ends each line.
    used_width = len(names)
    while used_width and names[used_width - 1] in first_batch.padding_columns:
        used_width -= 1
    is_target_last = target == f"column_{width}"  # a last label column may be absent
    if not used_width <= width <= len(names) + is_target_last:
        problem = f"has {used_width} columns, and the training file had {width}"
    elif _is_target_displaced(contract, first_batch):
        problem = f"holds no labels in {target}, where the training file had them"
    else:
        return
    raise InputError(
        f"{path.name} {problem}. Without a header, its columns may have shifted. Keep the "
        f"column order of the training file, with blanks for the label in {target}."
    )


def _is_target_displaced(contract: Contract, first_batch: FileBatch) -> bool:
    """Return whether the target's position holds too many distinct values and precedes an input."""
    names, target = first_batch.record_batch.schema.names, contract.keys.get("target")
    if contract.negative is None or target not in names:
        return False
    if contract.inputs.keys().isdisjoint(names[names.index(target) :]):
        return False
    return pc.count_distinct(first_batch.record_batch[target]).as_py() > _MAX_DISTINCT_LABELS


def _adapt_contract(
    contract: Contract, first_batch: FileBatch, user_options: ReadOptions
) -> Contract:
    """Return `contract` with the file's decimal marks and the missing tokens of `user_options`."""
    names = first_batch.record_batch.schema.names
    text_columns = {
        name: array
        for name, array in zip(names, first_batch.record_batch.columns, strict=True)
        if array.type in (pa.string(), pa.large_string())
    }
    numeric_inputs = [name for name, kind in contract.types.items() if kind == "numeric"]
    column_by_input = {
        name: column
        for name in numeric_inputs
        if (column := contract.resolve_column(name, names)) in text_columns
    }
    training_marks = {
        column: mark
        for name, column in column_by_input.items()
        if contract.inputs[name].profile and (mark := contract.inputs[name].spelling.decimal)
    }
    marks = {} if user_options.decimal else resolve_decimal_marks(text_columns, training_marks)
    if len(marks) < len(column_by_input):
        default_mark = first_batch.default_decimal
        marks = detect_decimal_marks(text_columns, user_options.decimal, default_mark) | marks
    inputs = dict(contract.inputs)
    for name, column in column_by_input.items():
        value_format = inputs[name].spelling
        missing = (*value_format.missing, *(token.lower() for token in user_options.missing))
        value_format = replace(value_format, decimal=marks[column], missing=missing)
        inputs[name] = replace(inputs[name], spelling=value_format)
    return replace(contract, inputs=inputs)
