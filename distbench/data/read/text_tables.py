"""Reads delimited text files and spreadsheets as batches of string columns."""

import csv
import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import batched, groupby, islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.csv

from distbench.core.errors import InputError, make_unknown_name_error
from distbench.data.read.footers import MAX_FOOTER_ROWS, RowChunk, build_row_width_error
from distbench.data.read.layout import TableLayout, detect_layout
from distbench.data.read.streams import detect_encoding, is_utf8, open_bytes, open_lines
from distbench.data.source import ReadOptions

_HEAD_BYTES = 1 << 20
_HEAD_ROWS = 400
_BLOCK_BYTES = 4 << 20
_BATCH_VALUE_COUNT = 500_000
_MAX_VALUE_BYTES = 4 << 20


@dataclass(frozen=True)
class TextTable:
    """An opened table whose values are all strings."""

    layout: TableLayout
    iter_chunks: Callable[[], Iterator[RowChunk]]  # each call restarts at the first data row
    default_decimal: str | None = "."  # None if both marks are common in the format
    declared_text_columns: frozenset[str] = frozenset()


def open_delimited(path: Path, options: ReadOptions) -> TextTable:
    """Detect the encoding, dialect and layout of a delimited file, and return it as a table."""
    encoding = options.encoding or detect_encoding(path)
    # A free-text value can exceed the csv module's default limit of 128 kB.
    csv.field_size_limit(max(csv.field_size_limit(), _MAX_VALUE_BYTES))
    with open_lines(path, encoding) as lines:
        skipped_lines = list(islice(lines, options.skip_rows or 0))
        head = lines.readlines(_HEAD_BYTES)[:_HEAD_ROWS]
    dialect = _detect_dialect(head, options.delimiter)
    reader = csv.reader(skipped_lines + head, **dialect)
    numbered_rows = [(row, reader.line_num) for row in reader]
    layout = detect_layout([row for row, _ in numbered_rows], options)
    header_line_count = (
        numbered_rows[layout.data_start_index - 1][1] if layout.data_start_index else 0
    )

    def iter_chunks() -> Iterator[RowChunk]:
        if not dialect["skipinitialspace"]:
            yield from _iter_arrow_chunks(path, encoding, dialect, header_line_count, layout.names)
            return
        with open_lines(path, encoding) as lines:
            data_lines = (
                line.strip(" \r\n") + "\n" for line in islice(lines, header_line_count, None)
            )
            yield from iter_row_chunks(csv.reader(data_lines, **dialect), layout.names)

    return TextTable(layout, iter_chunks, "." if dialect["delimiter"] in ", " else None)


def open_sheet(path: Path, options: ReadOptions) -> TextTable:
    """Return the sheet `options.sheet` as a table, or by default the only large sheet."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        workbook = CalamineWorkbook.from_path(path)
        if options.sheet is not None and options.sheet not in workbook.sheet_names:
            raise make_unknown_name_error("sheet", options.sheet, workbook.sheet_names)
        sheet_names = workbook.sheet_names if options.sheet is None else [options.sheet]
        sheets = [workbook.get_sheet_by_name(name, load_merged_cells=False) for name in sheet_names]
    except CalamineError as error:
        raise InputError(f"It is not a readable spreadsheet ({error}). Save it again.") from None
    # A cover page or a list of codes is far smaller than the data sheet.
    largest_size = max(sheet.height * sheet.width for sheet in sheets)
    table_sheets = [sheet for sheet in sheets if sheet.height * sheet.width * 5 >= largest_size]
    if len(table_sheets) > 1 and largest_size:
        choices = ", ".join(repr(sheet.name) for sheet in table_sheets)
        raise InputError(
            f"Several sheets hold a table. Set `sheet` to one of {choices}.", config_keys=["sheet"]
        )
    sheet_rows = table_sheets[0].to_python(skip_empty_area=False)

    def iter_rows(start: int = 0) -> Iterator[list[str]]:
        return (
            [_format_sheet_value(value) for value in row] for row in islice(sheet_rows, start, None)
        )

    layout = detect_layout(
        list(islice(iter_rows(), (options.skip_rows or 0) + _HEAD_ROWS)), options
    )
    return TextTable(
        layout, lambda: iter_row_chunks(iter_rows(layout.data_start_index), layout.names)
    )


def _format_sheet_value(value: object) -> str:
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _detect_dialect(head: list[str], delimiter: str | None) -> dict[str, Any]:
    """Return the `csv.reader` options that give the lines in `head` the most uniform width.

    csv.Sniffer is not used, because title rows and decimal commas mislead it.
    """

    def build_dialect(candidate: str) -> dict[str, Any]:
        text, escaped_delimiter = "".join(head), re.escape(candidate)
        has_single_quotes = '"' not in text and re.search(
            rf"(?m)(^|{escaped_delimiter}) *'[^'\n]*' *({escaped_delimiter}|\r?$)", text
        )
        quote = "'" if has_single_quotes else '"'
        has_leading_spaces = candidate == " " or f"{candidate} {quote}" in text
        return {"delimiter": candidate, "quotechar": quote, "skipinitialspace": has_leading_spaces}

    def score_delimiter(candidate: str) -> float:
        widths = Counter(
            len(row) for row in csv.reader(head, **build_dialect(candidate)) if any(row)
        )
        width, count = widths.most_common(1)[0] if widths else (0, 0)
        return count / widths.total() if width > 1 else 0

    if delimiter is None:
        # The comma loses ties, because only it can also be a decimal mark.
        delimiter = max("\t;|,", key=score_delimiter)
        if not score_delimiter(delimiter):
            delimiter = " " if score_delimiter(" ") > 0.9 else ","
    return build_dialect(delimiter)


def _iter_arrow_chunks(
    path: Path, encoding: str, dialect: dict[str, Any], header_line_count: int, names: list[str]
) -> Iterator[RowChunk]:
    """Yield the data in file order: Arrow batches, and each row of the wrong width as a list."""
    ragged_rows: deque[tuple[int, list[str]]] = deque()  # (full rows before it, values)
    skipped_count = 0

    def handle_ragged_row(row: pa.csv.InvalidRow) -> str:
        nonlocal skipped_count
        skipped_count += 1
        if row.text.strip(f' \t\x1a"{dialect["delimiter"]}'):
            values = next(csv.reader([row.text[:10_000].splitlines()[0]], **dialect))
            values += [""] * (row.actual_columns - len(values))
            ragged_rows.append((row.number - header_line_count - skipped_count, values))
        return "skip" if len(ragged_rows) <= MAX_FOOTER_ROWS else "error"

    read_options = pa.csv.ReadOptions(
        column_names=names,
        skip_rows=header_line_count,
        encoding="utf8" if is_utf8(encoding) else encoding,
        block_size=max(_BLOCK_BYTES, len(names) * 20_000),
        use_threads=False,
    )
    parse_options = pa.csv.ParseOptions(
        delimiter=dialect["delimiter"],
        quote_char=dialect["quotechar"],
        newlines_in_values=True,
        invalid_row_handler=handle_ragged_row,
    )
    convert_options = pa.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()))
    yielded_row_count = 0
    try:
        with (
            open_bytes(path) as stream,
            pa.csv.open_csv(stream, read_options, parse_options, convert_options) as reader,
        ):
            for batch in reader:
                _raise_if_quote_unclosed(batch, dialect["delimiter"])
                while ragged_rows and ragged_rows[0][0] < yielded_row_count + len(batch):
                    row_index, values = ragged_rows.popleft()
                    yield from (batch[: row_index - yielded_row_count], values)
                    batch, yielded_row_count = batch[row_index - yielded_row_count :], row_index
                yield batch
                yielded_row_count += len(batch)
        yield from (values for _, values in ragged_rows)
    except pa.ArrowInvalid as error:
        if ragged_rows:
            raise build_row_width_error(ragged_rows[0][1], len(names)) from None
        # Arrow raises one exception type for all of these, so only its message distinguishes them.
        if "straddl" in str(error):
            raise InputError(
                f"A row is longer than {read_options.block_size >> 20} MB. Look for a quote "
                "that is not closed, or save the table as Parquet."
            ) from None
        if "invalid UTF8" in str(error):
            raise UnicodeError from None
        if "Empty CSV" not in str(error):
            raise


def _raise_if_quote_unclosed(batch: pa.RecordBatch, delimiter: str) -> None:
    """Raise InputError if a value contains whole rows, as Arrow reads an unclosed quote."""
    for column in batch.columns if batch.num_columns > 1 else ():
        if b"\n" not in bytes(column.buffers()[2] or b""):
            continue
        for value in filter(None, column.to_pylist()):
            if (
                sum(line.count(delimiter) == batch.num_columns - 1 for line in value.split("\n"))
                > 1
            ):
                raise InputError(
                    f"The quote before {value.splitlines()[0][:40]!r} is not closed, so the rows "
                    "below it would be read as one value. Close or remove it."
                )


def iter_row_chunks(rows: Iterable[list[str]], names: list[str]) -> Iterator[RowChunk]:
    """Yield the non-empty `rows` as batches, and each row of the wrong width as a list."""
    for has_full_width, consecutive_rows in groupby(
        filter(any, rows), lambda row: len(row) == len(names)
    ):
        if not has_full_width:
            yield from consecutive_rows
            continue
        for batch in batched(consecutive_rows, _BATCH_VALUE_COUNT // len(names), strict=False):
            columns = [pa.array(values, pa.string()) for values in zip(*batch, strict=True)]
            yield pa.record_batch(columns, names)
