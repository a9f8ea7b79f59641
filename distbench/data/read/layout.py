"""Detects the title rows, header and first data row from the first rows of a file."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np

from distbench.core.errors import InputError
from distbench.core.values import NUMERIC_MISSING_TOKENS
from distbench.data.read.numbers import are_numbers
from distbench.data.source import ReadOptions

MAX_COLUMNS = 10_000
_MAX_TITLE_ROWS = 100


@dataclass(frozen=True)
class TableLayout:
    """The column names of a text table, and the position of its data."""

    names: list[str]
    data_start_index: int  # the number of title, blank and header rows
    # Unnamed and empty in the first rows, as after a trailing delimiter. Dropped if they stay
    # empty.
    padding_columns: frozenset[str] = frozenset()
    has_units: bool = False  # a row of units follows the header; it counts as a header row


def detect_layout(rows: list[list[str]], options: ReadOptions) -> TableLayout:
    """Return the layout of a table from its first `rows`, honouring `header` and `skip_rows`."""
    skipped_count = options.skip_rows or 0
    rows = [[value.strip() for value in row] for row in rows]
    nonempty_indices = _find_content_rows(rows, skipped_count)
    later_rows = [rows[index] for index in nonempty_indices[len(nonempty_indices) // 2 :]]
    width = Counter(map(len, later_rows)).most_common(1)[0][0]
    raise_if_too_wide(width)
    body = np.array([row for row in later_rows if len(row) == width][:100], dtype=object)
    is_used_column = (body != "").any(axis=0)
    is_numeric_column = _detect_numeric_columns(body)

    # A title row has fewer values than the data rows, or is padded to their width with empty
    # values.
    median_value_count = np.median((body != "").sum(axis=1))
    candidates = [
        index
        for index in nonempty_indices[:_MAX_TITLE_ROWS]
        if len(rows[index]) >= width - 1 and 2 * sum(map(bool, rows[index])) > median_value_count
    ]
    if options.skip_rows is not None or not candidates:
        candidates = nonempty_indices[:1]
    has_units = False
    if options.header is False:
        # Only a single-value row is a title here: a row of mostly missing values is data.
        data_start_index = next(
            (index for index in nonempty_indices if index >= candidates[0] or any(rows[index][1:])),
            nonempty_indices[0],
        )
        header = [""] * width
    else:
        header_index = _find_header_row(rows, candidates, body, is_numeric_column)
        header = _align_header(rows[header_index], width, bool(is_used_column[-1]))
        data_start_index = header_index + 1
        if data_start_index < len(rows) and is_separator_row(rows[data_start_index]):
            data_start_index += 1
        if data_start_index < len(rows):
            has_units = _is_units_row(rows[data_start_index], body, is_numeric_column)
        should_verify_header = options.header is None and len(nonempty_indices) > 1
        if should_verify_header and _is_data_row(header, body, is_numeric_column):
            raise InputError(
                "The first row looks like data, not like column names. "
                "Set `header: false` if it is data, or `header: true` if not.",
                config_keys=["header"],
            )
    name_prefix = "column" if options.header is False else "unnamed"
    names = [name or f"{name_prefix}_{index}" for index, name in enumerate(header, 1)]
    raise_if_duplicate_names(names)
    padding_columns = (
        name
        for name, header_name, is_used in zip(names, header, is_used_column, strict=True)
        if not header_name and not is_used
    )
    return TableLayout(names, data_start_index + has_units, frozenset(padding_columns), has_units)


def is_separator_row(values: list[str]) -> bool:
    """Return whether `values` is a line of dashes, as database shells print under the header."""
    has_only_dashes = bool(re.fullmatch(r"[-=+:` ]*", "".join(values)))
    return has_only_dashes and any(len(value) > 2 for value in values)


def raise_if_too_wide(column_count: int) -> None:
    if column_count > MAX_COLUMNS:
        raise InputError(
            f"The table has {column_count:,} columns, and the limit is {MAX_COLUMNS:,}. Keep fewer."
        )


def raise_if_duplicate_names(names: list[str]) -> None:
    for name, count in Counter(names).most_common(1):
        if count > 1:
            positions = ", ".join(
                str(position) for position, other in enumerate(names, 1) if other == name
            )
            raise InputError(
                f"Columns {positions} are all named {name!r}. Rename them, or keep one."
            )


def _find_content_rows(rows: list[list[str]], skipped_count: int) -> list[int]:
    """Return the indices from `skipped_count` on, except blank, separator and footer rows."""
    indices = [index for index, row in enumerate(rows) if index >= skipped_count and any(row)]
    if not indices and skipped_count:
        raise InputError("The file has no rows below `skip_rows`.", config_keys=["skip_rows"])
    if not indices:
        raise InputError("The file has no rows.")
    # In a short file, single-value footer rows could outnumber the data rows.
    multi_value_indices = [index for index in indices if len(rows[index]) > 1]
    if len(multi_value_indices) > 1:
        indices = [index for index in indices if index <= multi_value_indices[-1]]
    return [index for index in indices if not is_separator_row(rows[index])] or indices


def _classify_values(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return masks of the numeric and the text entries of `values`. The rest are missing."""
    flat_values = values.ravel().tolist()
    is_number = are_numbers(flat_values)
    is_text = ~is_number & np.array(
        [value.lower() not in NUMERIC_MISSING_TOKENS for value in flat_values], dtype=bool
    )
    return is_number.reshape(values.shape), is_text.reshape(values.shape)


def _detect_numeric_columns(body: np.ndarray) -> np.ndarray:
    is_number, is_text = _classify_values(body)
    return is_number.sum(axis=0) > 4 * is_text.sum(axis=0)


def _find_header_row(
    rows: list[list[str]], candidates: list[int], body: np.ndarray, is_numeric_column: np.ndarray
) -> int:
    """Return the index of the last leading candidate row with text above the numeric columns."""
    header_index, width = None, len(is_numeric_column)
    for index in candidates if is_numeric_column.any() else ():
        padded_row = rows[index] + [""] * width
        values = np.array(padded_row[:width], dtype=object)
        is_text = _classify_values(values[is_numeric_column])[1]
        if header_index is None and not is_text.any() and all(values):
            break
        if header_index is None and 2 * is_text.sum() > len(is_text):
            header_index = index
        elif header_index is not None:
            occurs_in_body = ((body == values) & (values != "")).any()
            if (
                all(rows[header_index])
                and not all(values)
                and _is_units_row(rows[index], body, is_numeric_column)
            ):
                break
            if is_text.sum() < len(is_text) - 1 or not is_text[-1] or occurs_in_body:
                break
            header_index = index
    return candidates[0] if header_index is None else header_index


def _is_units_row(row: list[str], body: np.ndarray, is_numeric_column: np.ndarray) -> bool:
    """Return whether `row` has only text or dashes above numeric columns, and no `body` value."""
    if len(row) != len(is_numeric_column):
        return False
    values = np.array(row, dtype=object)
    is_text, is_blank, is_dash = _classify_values(values)[1], values == "", values == "-"
    occurs_in_body = ((body == values) & ~is_blank).any()
    return bool(
        (is_blank | is_dash | (is_text & is_numeric_column)).all()
        and not is_blank[is_numeric_column].all()
        and not occurs_in_body
    )


def _align_header(header: list[str], width: int, is_last_column_used: bool) -> list[str]:
    """Return `header` padded or trimmed to `width`, the number of values in a data row."""
    if len(header) == width - 1:
        # R writes no header for its row names; other programs end only data rows with a delimiter.
        return ["", *header] if is_last_column_used else [*header, ""]
    if len(header) < width or any(header[width:]):
        raise InputError(
            f"The header has {len(header)} names, but most rows have {width} values. "
            "Set `delimiter` or `skip_rows`, or quote the values that contain the delimiter.",
            config_keys=["delimiter", "skip_rows"],
        )
    return header[:width]


def _is_data_row(first_row: list[str], body: np.ndarray, is_numeric_column: np.ndarray) -> bool:
    """Return whether `first_row` resembles the rows of `body` more than a header."""
    values = np.array(first_row, dtype=object)
    if not is_numeric_column.any():
        return bool((body == values).any(axis=0).all())
    if first_row == [str(index) for index in range(len(first_row))] and len(first_row) > 2:
        return False  # pandas' default column names
    is_number, is_text = _classify_values(values[is_numeric_column])
    # Numeric columns can be named 2019, 2020, ..., beside a label column whose name is not one of
    # its values.
    is_low_cardinality = [len(set(column)) * 5 <= len(column) for column in body.T]
    is_new_value = ~(body == values).any(axis=0) & (values != "")
    has_label_header = (~is_numeric_column & is_low_cardinality & is_new_value).any()
    are_integers = all(value.isdigit() for value in values[is_numeric_column])
    return bool(is_number.any() and not is_text.any() and not (has_label_header and are_integers))
