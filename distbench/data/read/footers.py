"""Removes blank rows and the footer of a table: comments, row counts and totals."""

import re
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distbench.core.errors import InputError
from distbench.data.read.layout import is_separator_row
from distbench.data.read.numbers import are_numbers, detect_decimal_mark, to_numbers

# Consecutive rows of a table: a batch, or a single row with the wrong number of values.
type RowChunk = pa.RecordBatch | list[str]

MAX_FOOTER_ROWS = 20
_TOTAL = re.compile(
    r"(?i)(grand |sub-?)?(totals?|totale|sum|summe|gesamt\w*|totaal|average|mean|count)\b"
)
_ROW_COUNT = re.compile(r"(?i)\(?[\d,]+ (rows?|records?|row\(s\))( [a-z ]+)?[.)]?")
_COMMENT = re.compile(r"^[#*]|[^\W\d]:( |$)")
_LETTER = re.compile(r"[^\W\d_]")
_MIN_SUMMAND_COUNT = 10


def iter_data_batches(
    chunks: Iterable[RowChunk], width: int, notes: list[str]
) -> Iterator[pa.RecordBatch]:
    """Yield the batches in `chunks` without blank rows and the footer, which is noted in `notes`.

    Raises InputError for any other row that does not have `width` values.
    """
    pending_chunks: list[RowChunk] = []
    has_all_rows = True
    for chunk in filter(len, map(_drop_blank_rows, chunks)):
        # A footer is only detectable at the end of the file, so the latest batch is buffered.
        if isinstance(chunk, pa.RecordBatch) and len(chunk) > MAX_FOOTER_ROWS and pending_chunks:
            yield from _require_batches(pending_chunks, width)
            pending_chunks, has_all_rows = [], False
        pending_chunks.append(chunk)
        ragged_row_count = sum(isinstance(pending, list) for pending in pending_chunks)
        if ragged_row_count > MAX_FOOTER_ROWS:
            _require_batches(pending_chunks, width)  # too many for a footer: this raises
    footer: list[str] = []
    while pending_chunks and len(footer) < MAX_FOOTER_ROWS:
        *preceding_chunks, last_row = pending_chunks
        if isinstance(last_row, pa.RecordBatch):
            preceding_chunks += [last_row[:-1]] if len(last_row) > 1 else []
            last_row = [column[-1].as_py() for column in last_row.columns]
        values = [value.strip() for value in last_row]
        batches = [chunk for chunk in preceding_chunks if isinstance(chunk, pa.RecordBatch)]
        if not batches or not _is_footer(values, pa.Table.from_batches(batches), has_all_rows):
            break
        pending_chunks, footer = preceding_chunks, [next(filter(None, values)), *footer]
    yield from _require_batches(pending_chunks, width)
    if footer:
        subject = "line is" if len(footer) == 1 else f"{len(footer)} lines are"
        notes.append(
            f"The last {subject} taken for a note or a total, and left out: {footer[0][:40]!r}."
        )


def build_row_width_error(values: list[str], width: int) -> InputError:
    return InputError(
        f"The row that starts {','.join(values)[:60]!r} has {len(values)} values, not {width}. "
        "Remove it if it is a note or a total; otherwise check its quotes and delimiters."
    )


def _require_batches(chunks: list[RowChunk], width: int) -> list[pa.RecordBatch]:
    """Return `chunks`. Raises InputError if one is a row that does not have `width` values."""
    for chunk in chunks:
        if isinstance(chunk, list):
            raise build_row_width_error(chunk, width)
    return chunks


def _drop_blank_rows(chunk: RowChunk) -> RowChunk:
    if isinstance(chunk, list):
        return chunk if any(value.strip() for value in chunk) else []
    is_blank = pa.repeat(True, len(chunk))
    for column in chunk.columns:
        if not is_blank.true_count:
            return chunk
        is_blank = pc.and_(is_blank, pc.equal(pc.utf8_trim_whitespace(column), ""))
    return chunk.filter(pc.invert(is_blank)) if is_blank.true_count else chunk


def _is_footer(values: list[str], preceding_rows: pa.Table, has_all_rows: bool) -> bool:
    """Return whether the row `values` is a separator, row count, comment or total.

    `preceding_rows` has all earlier rows if `has_all_rows`, else only the latest.
    """
    nonempty_indices = [index for index, value in enumerate(values) if value]
    first_value, width = values[nonempty_indices[0]], preceding_rows.num_columns
    has_single_value, is_ragged = len(nonempty_indices) == 1, len(values) != width
    if is_separator_row(values) or (has_single_value and _ROW_COUNT.fullmatch(first_value)):
        return True
    if nonempty_indices[0] >= width:
        return False
    if are_numbers([first_value])[0]:
        # An unlabelled totals row: only numbers, at least half of which are their column's sum.
        if is_ragged or not are_numbers([values[index] for index in nonempty_indices]).all():
            return False
        is_total = [
            _is_column_total(values[index], preceding_rows[index], has_all_rows)
            for index in nonempty_indices[:20]
        ]
        return bool(np.mean(is_total) >= 0.5)
    column = preceding_rows[nonempty_indices[0]]
    if _contains_value(pc.utf8_trim_whitespace(column), first_value):
        return False
    if is_ragged or 2 * len(nonempty_indices) <= width:
        # Compare with the first half, which is data even if the footer is long.
        data_values = column[: min(len(column) // 2 + 1, 1000)].to_pylist()
        data_classes = set(map(_classify_text, data_values))
        has_letter = _LETTER.search(first_value)
        is_atypical = has_letter and _classify_text(first_value) not in data_classes
        is_comment = _COMMENT.search(first_value) and not any(map(_COMMENT.search, data_values))
        is_incomplete = is_ragged or (has_single_value and width > 2)
        if is_comment or (is_atypical and is_incomplete):
            return True
    if not _TOTAL.match(first_value):
        return False
    # "Total" can also be a level, as in "Total loss", so another value must be atypical too.
    return is_ragged or any(
        _is_column_total(value, column, has_all_rows) if value else not _contains_value(column, "")
        for value, column in zip(values, preceding_rows.columns, strict=True)
    )


def _contains_value(column: pa.ChunkedArray, value: str) -> bool:
    return bool(pc.any(pc.equal(column, value)).as_py())


def _classify_text(value: str) -> tuple[bool, bool]:
    """Return whether `value` contains a letter, and whether it contains an inner space."""
    return bool(_LETTER.search(value)), " " in value.strip()


def _is_column_total(value: str, column: pa.ChunkedArray, has_all_rows: bool) -> bool:
    """Return whether `value` is the sum of `column`, or exceeds it unless `has_all_rows`."""
    if not are_numbers([value])[0]:
        return False
    text = pa.concat_arrays([*column.chunks, pa.array([value], column.type)])
    numbers = to_numbers("", text, detect_decimal_mark(text[-1000:]) or ".")[0]
    summands, total = numbers[:-1][np.isfinite(numbers[:-1])], numbers[-1]
    if np.count_nonzero(summands) < _MIN_SUMMAND_COUNT or abs(total) <= np.abs(summands).max():
        return False
    if has_all_rows:
        return bool(np.isclose(total, summands.sum(), rtol=1e-3))
    return bool(total > summands.sum() > 0)
