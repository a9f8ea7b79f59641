"""Parses and validates the values of the weight, amount, group, live rule and incumbent columns."""

import numpy as np
import pandas as pd

from distbench.core.errors import InputError
from distbench.data.roles.column_types import convert_column, parse_numeric_column, to_categories
from distbench.data.roles.labels import FALSE_LABELS, TRUE_LABELS, normalize_label
from distbench.data.source import Source


def parse_weights(
    name: str, column: pd.Series, source: Source, source_row_indices: np.ndarray
) -> np.ndarray:
    """Return `column` as floats. Raises InputError unless all are finite and positive."""
    weight = parse_numeric_column(name, column, source.decimal, source.missing)
    if (invalid_indices := np.flatnonzero(~(np.isfinite(weight) & (weight > 0)))).size:
        raise InputError(
            f"The weight {name!r} is missing or not above 0 in {len(invalid_indices):,} of its "
            f"rows, first in data row {source_row_indices[invalid_indices[0]] + 1}. "
            "Correct or remove those rows."
        )
    return weight


def parse_amounts(name: str, column: pd.Series, source: Source, notes: list[str]) -> np.ndarray:
    """Return `column` as floats, with 0 for a missing or negative value, noted in `notes`."""
    amount = parse_numeric_column(name, column, source.decimal, source.missing)
    is_valid = np.isfinite(amount) & (amount >= 0)
    if not (amount[is_valid] > 0).any():
        raise InputError(f"The amount {name!r} is never above 0. Name a column of positive values.")
    if not is_valid.all():
        notes.append(
            f"The amount {name!r} is missing or negative in {(~is_valid).sum():,} of its rows, "
            "which count as 0 in recall by value."
        )
    return np.where(is_valid, amount, 0.0)


def encode_entities(name: str, column: pd.Series, notes: list[str]) -> np.ndarray:
    """Return an integer code per id. Each row with a missing id gets a code of its own."""
    # Codes follow first appearance, so ids stored as text and as numbers give the same splits.
    is_integer = pd.api.types.is_integer_dtype(column)
    entity = pd.factorize(column if is_integer else to_categories(column))[0]
    if (is_missing := entity < 0).any():
        entity[is_missing] = entity.max() + 1 + np.arange(is_missing.sum())
        notes.append(
            f"The group {name!r} is missing in {is_missing.sum():,} of its rows. "
            "Each counts as an entity of its own."
        )
    return entity


def parse_live_alerts(name: str, column: pd.Series) -> np.ndarray:
    """Return `column` as booleans. Missing is False: flags are often written only when set."""
    flags = to_categories(column).cat
    keys = [normalize_label(text) for text in flags.categories]
    if invalid_keys := [key for key in keys if key not in TRUE_LABELS | FALSE_LABELS]:
        raise InputError(
            f"`live_rules` takes a .sql file or a column of yes and no, but {name!r} holds "
            f"{invalid_keys[0]!r}. For a score, use `incumbent`.",
            config_keys=["live_rules", "incumbent"],
        )
    return np.array([*(key in TRUE_LABELS for key in keys), False])[flags.codes.to_numpy()]


def parse_incumbent_scores(
    name: str, column: pd.Series, source: Source, notes: list[str]
) -> np.ndarray:
    """Return a score or flag `column` as floats. A missing score is NaN; a missing flag is low."""
    column_type, flags = convert_column(column)
    levels = flags.cat.categories[:20] if column_type == "category" else []
    keys = [normalize_label(level) for level in levels]
    if keys and set(keys) <= TRUE_LABELS | FALSE_LABELS:
        score_by_code = np.array([*(key in TRUE_LABELS for key in keys), np.nan])
        score = score_by_code[flags.cat.codes.to_numpy()]
    else:
        score = parse_numeric_column(name, column, source.decimal, source.missing)
    if (is_missing := np.isnan(score)).all():
        raise InputError(f"The incumbent {name!r} is empty. Name a column of scores or flags.")
    # A flag is often written only when it is set, so a missing value means not set.
    if (minimum := np.nanmin(score)) == np.nanmax(score):
        return np.where(is_missing, minimum - 1, score)
    if np.isin(score[~is_missing], (0, 1)).all():
        return np.where(is_missing, 0.0, score)
    if is_missing.any():
        notes.append(
            f"The incumbent {name!r} is missing in {is_missing.sum():,} of its rows. "
            "The training rows decide where a missing score ranks."
        )
    return score
