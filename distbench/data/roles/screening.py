"""Detects columns that should not be features (constants, ids, dates) or may be mistyped."""

import re

import numpy as np
import pandas as pd

from distbench.data.read.numbers import are_numbers
from distbench.data.roles.dates import DAY_COUNT_RANGE, find_numeric_date_format

_ENTITY = "customer|cust|client|user|member|account|patient|order|transaction|loan|claim|case|row"
_ID_NAME = re.compile(rf"\b(id|uuid|guid|({_ENTITY})id)$")
# These can also be counts or measurements, so they need more evidence from the values.
_POSSIBLE_ID_NAME = re.compile(
    rf"\b(nbr|no|nr|key|ref)$|\b({_ENTITY}|policy|card|invoice|serial|phone|record|application)"
    r" ?(number|num)$|^id \D+$|^(index|idx|row|unnamed \d+|index level \d+|level \d+)$"
)
_DATE_NAME = re.compile(r"\b(date|datetime|timestamp)\b|\b(dt|at)$")
_MAX_LEVEL_COUNT = 100
_MIN_ROW_COUNT = 20
_MIN_ID_DIGITS = 8  # digits


def is_constant(column: pd.Series) -> bool:
    """Return whether all values are equal or all are missing.

    One value plus missing values is not constant, because missingness can be informative.
    """
    values = (column.cat.codes if column.dtype == "category" else column).to_numpy()
    return bool(np.isnan(values).all() if np.isnan(values[0]) else (values == values[0]).all())


def explain_identifier(name: str, column: pd.Series) -> str | None:
    """Return the reason to treat a number or category column as an identifier, or None."""
    words = _normalize_name(name)
    has_id_name, has_possible_id_name = _ID_NAME.search(words), _POSSIBLE_ID_NAME.search(words)
    if column.dtype == "category":
        unique_count, present_count = len(column.cat.categories), column.count()
        if unique_count == present_count >= _MIN_ROW_COUNT:
            return "an id or free text: every value differs"
        if unique_count > max(
            _MAX_LEVEL_COUNT, present_count * (0.2 if has_id_name or has_possible_id_name else 0.5)
        ):
            return f"an id or free text: {unique_count:,} different values"
        return None

    values = column.to_numpy()
    values = values[np.isfinite(values)]
    if len(values) < _MIN_ROW_COUNT or (values != np.floor(values)).mean() > 0.01:
        return None
    # Measurements can also be all distinct, but only in a wide range: at this density, random
    # values would have about ten collisions.
    is_dense = len(values) <= np.ptp(values) + 1 <= len(values) ** 2 / 20
    if not (has_id_name or has_possible_id_name or is_dense):
        return _explain_serial_number(values)
    unique_count = len(pd.unique(values))
    has_many_values = unique_count > max(_MAX_LEVEL_COUNT, 0 if has_id_name else len(values) / 5)
    if (has_id_name or has_possible_id_name) and (has_many_values or unique_count == len(values)):
        return f"an id, by its name and its {unique_count:,} different values"
    if unique_count == len(values):
        return "an id: whole numbers that lie close together and never repeat"
    return None


def _explain_serial_number(values: np.ndarray) -> str | None:
    """Return the reason to treat sparse integers as an id regardless of their name, or None."""
    if len(values) <= _MAX_LEVEL_COUNT or (minimum := values.min()) < 0:
        return None
    # Monetary amounts vary in digit count, or are multiples of 10.
    digit_count = len(f"{minimum:.0f}")
    if digit_count != len(f"{values.max():.0f}") or (values % 10 == 0).mean() > 0.5:
        return None
    if (values[1:] > values[:-1]).all():
        return "an id: whole numbers of one length that rise with every row"
    if digit_count >= _MIN_ID_DIGITS and len(pd.unique(values)) > max(
        _MAX_LEVEL_COUNT, len(values) / 5
    ):
        return f"an id: many different whole numbers, all of {digit_count} digits"
    return None


def is_date_number(name: str, column: pd.Series) -> bool:
    """Return whether a numeric column holds dates: 20240131, Excel's 45322 or SAS's 23406."""
    if not _DATE_NAME.search(words := _normalize_name(name)):
        return False
    numbers = column.dropna()
    are_day_counts = numbers.between(*DAY_COUNT_RANGE).all() and (numbers % 1 == 0).all()
    return find_numeric_date_format(numbers) is not None or bool(
        len(numbers) and are_day_counts and not words.endswith("to date")
    )


def is_named_as_id(name: str) -> bool:
    return bool(
        _ID_NAME.search(_normalize_name(name)) or _POSSIBLE_ID_NAME.search(_normalize_name(name))
    )


def is_named_as_entity(name: str) -> bool:
    """Return whether `name` is a noun such as `customer`, which in a text column implies ids."""
    return bool(re.fullmatch(_ENTITY, _normalize_name(name)))


def _normalize_name(name: str) -> str:
    """Return `name` as lowercase words separated by spaces, splitting snake_case and camelCase."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).lower()


def check_categorical_features(X: pd.DataFrame) -> list[str]:
    """Return notes on categories whose levels differ only in case, or are mostly numbers."""
    notes = []
    for name, column in X.select_dtypes("category").items():
        levels = column.cat.categories
        if not levels.str.lower().is_unique:
            notes.append(f"{name!r} has levels that differ only in case. They are kept apart.")
        text_levels = levels[~are_numbers(levels.tolist())]
        if 0 < len(text_levels) <= 3 and len(levels) > 2 * len(text_levels):
            notes.append(
                f"{name!r} is a category, because it holds {', '.join(map(repr, text_levels))} "
                "among its numbers. To have it read as numbers, correct that in the table."
            )
    return notes
