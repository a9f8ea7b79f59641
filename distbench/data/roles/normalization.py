"""Normalizes a feature's levels and detects boolean flags, once, on the whole table."""

import re

import numpy as np
import pandas as pd

from distbench.core.values import FLAG_VALUES, ZERO_FRACTION_PATTERN
from distbench.data.roles.column_types import build_categorical

_REGION_NAME = re.compile("country|countries|nation|region|continent|iso", re.IGNORECASE)


def normalize_levels(name: str, column: pd.Series) -> pd.Series:
    """Return `column` with the level "7.0" as "7", and "NA" as missing unless it is a code."""
    levels = column.cat.categories
    text = levels.str.replace(ZERO_FRACTION_PATTERN, r"\1", regex=True)
    if "NA" in levels and not _is_na_a_level(name, column):
        text = text.where(text != "NA")
    return column if text.equals(levels) else build_categorical(column.cat.codes.to_numpy(), text)


def to_flag_column(column: pd.Series) -> tuple[pd.Series, tuple[str, str]] | None:
    """Return a boolean `column` as 0/1 floats with its (false, true) tokens, or else None."""
    if column.dtype != "category":
        values = column.to_numpy()
        for sample in (values[:100], values):
            if ((sample != 1) & (np.abs(sample) > 0)).any():
                return None
        return (column, ("0", "1")) if (values == 0).any() and (values == 1).any() else None
    levels = column.cat.categories
    tokens = [text.lower() for text in levels[:50]]
    if len(tokens) < len(levels) or not set(tokens) <= FLAG_VALUES.keys():
        return None
    truth_values = [FLAG_VALUES[token] for token in tokens]
    # Letters from different pairs, as in T, F and N, are three levels and not a flag.
    letters = {token for token in tokens if token in "tfyn"}
    has_paired_letters = letters <= set("tf") or letters <= set("yn") or len(letters) == 4
    if len(set(truth_values)) < 2 or not has_paired_letters:
        return None
    truth_by_level = dict(zip(levels, truth_values, strict=True))
    false_token = max(level for level in levels if not truth_by_level[level])
    true_token = max(level for level in levels if truth_by_level[level])
    # pandas codes a missing value as -1, which picks the last entry.
    flags = np.array([*truth_values, np.nan])[column.cat.codes.to_numpy()]
    return pd.Series(flags), (false_token, true_token)


def _is_na_a_level(name: str, column: pd.Series) -> bool:
    """Return whether "NA" is a code (Namibia, North America) and not a missing value.

    The other levels must be short codes, and the column must have other missing values. If it has
    none, both interpretations partition the rows identically, so the column `name` decides.
    """
    other_levels = column.cat.categories.drop("NA")
    if len(other_levels) < 2 or set(other_levels.str.lower()) <= FLAG_VALUES.keys():
        return False
    are_short_codes = np.mean(other_levels.str.fullmatch("[A-Z]{2,5}")) >= 0.8
    return bool(are_short_codes and (column.hasnans or _REGION_NAME.search(name)))
