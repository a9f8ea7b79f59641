"""Converts a column to a supported type: number (float64), category (sorted strings) or date."""

from collections.abc import Collection

import numpy as np
import pandas as pd
import pyarrow as pa

from distbench.core.errors import InputError
from distbench.core.values import CASE_INSENSITIVE_LEVELS, MISSING_TOKENS, PADDING, to_level
from distbench.data.read.numbers import raise_if_unparsed, to_numbers
from distbench.data.roles.dates import are_dates

_NUMBER_DTYPES = ("integer", "floating", "mixed-integer-float", "decimal", "empty")
_DATE_DTYPES = ("datetime64", "datetime", "date", "period")
_OTHER_DTYPES = ("timedelta64", "timedelta", "time", "complex", "bytes")


def convert_column(column: pd.Series, keep_na: bool = False) -> tuple[str, pd.Series]:
    """Return the type (number, category, date or other) and the column, converted if possible.

    With `keep_na`, the string "NA" is a level and not a missing value.
    """
    inferred_dtype = pd.api.types.infer_dtype(column)
    if inferred_dtype in _NUMBER_DTYPES:
        return "number", _to_floats(column)
    if inferred_dtype in _DATE_DTYPES or inferred_dtype in _OTHER_DTYPES:
        return "date" if inferred_dtype in _DATE_DTYPES else "other", column
    try:
        column = to_categories(column, keep_na)
    except TypeError, NotImplementedError:  # lists and records have no levels
        return "other", column
    levels = column.cat.categories
    sample = [text for text in levels[:: len(levels) // 50 + 1] if text != "NA"]
    return "date" if are_dates(sample) else "category", column


def to_categories(column: pd.Series, keep_na: bool = False) -> pd.Series:
    """Return `column` as a categorical of normalized levels. With `keep_na`, "NA" is a level."""
    codes, unique_values = pd.factorize(column)
    if isinstance(unique_values.dtype, pd.StringDtype):
        # A vectorized form of the branch below, which avoids a Python call per distinct value.
        text = unique_values.astype("str").str.strip(PADDING)
        text = text.where(~text.str.lower().isin(CASE_INSENSITIVE_LEVELS), text.str.lower())
        text = text.where(~text.isin(MISSING_TOKENS) | ((text == "NA") & keep_na))
    else:
        text = pd.Index([to_level(value, keep_na) for value in unique_values.tolist()], dtype="str")
    return build_categorical(codes, text)


def build_categorical(codes: np.ndarray, level_names: pd.Index) -> pd.Series:
    """Return the categorical whose row i is `level_names[codes[i]]`. Names may repeat or be NaN."""
    level_codes, levels = pd.factorize(level_names, sort=True)
    # pandas codes a missing value as -1, which picks the last entry.
    return pd.Series(pd.Categorical.from_codes(np.append(level_codes, -1)[codes], levels))


def parse_numeric_levels(
    name: str, categories: pd.Series, decimal: str | None, missing: Collection[str]
) -> tuple[np.ndarray, list[str]]:
    """Return each row of `categories` as a float, and up to 10 levels that are not numbers."""
    levels = pa.array(categories.cat.categories.to_series(), pa.large_string())
    levels = levels.combine_chunks() if isinstance(levels, pa.ChunkedArray) else levels
    values, unparsed_values = to_numbers(name, levels, decimal or ".", missing)
    return np.append(values, np.nan)[categories.cat.codes.to_numpy()], unparsed_values


def parse_numeric_column(
    name: str, column: pd.Series, decimal: str | None, missing: Collection[str]
) -> np.ndarray:
    """Return `column` as floats, parsing text. Raises InputError if a value is not a number."""
    column_type, column = convert_column(column)
    if column_type == "number":
        return column.to_numpy()
    if column_type != "category":
        raise InputError(f"Column {name!r} must hold numbers. Name another column.")
    values, unparsed_values = parse_numeric_levels(name, column, decimal, missing)
    raise_if_unparsed(name, unparsed_values)
    return values


def _to_floats(column: pd.Series) -> pd.Series:
    # A non-contiguous column, as in a row-major table, would be copied for every task.
    values = np.ascontiguousarray(column.to_numpy(dtype=float, na_value=np.nan))
    return pd.Series(values, copy=False)
