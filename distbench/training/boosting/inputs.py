"""Converts feature frames to LightGBM's input, and defines the parameters of all fits."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa

from distbench.core.optional_imports import require_library
from distbench.model.columns import Columns

if TYPE_CHECKING:
    from lightgbm import Dataset

# Per column: the categories in the order of their codes, or None for numbers.
type Levels = tuple[tuple[str, ...] | None, ...]

# With these, the same rows and seed give the same trees on any machine.
DETERMINISTIC_PARAMS = {
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}
# Builds the same histograms in one pass over the rows: faster for a wide table or a deep tree.
ROW_WISE_PARAMS = {"force_col_wise": False, "force_row_wise": True}

# LightGBM writes a split on missingness alone as this threshold. Values are kept below it, so
# that a split next to an infinite value is not mistaken for one.
MISSING_ONLY_THRESHOLD = 1e300
_MAX_MAGNITUDE = 1e299
# It reads anything within ±1e-35 as zero, and writes a split next to zero as that bound. Values
# are kept outside it, so that the split can be written as a test against 0.
ZERO_THRESHOLD = float(np.float32(1e-35))


def get_category_levels(X: pd.DataFrame) -> Levels:
    """Return the levels of each categorical column of `X`, and None for each numeric one."""
    return tuple(
        tuple(X[name].cat.categories) if X[name].dtype == "category" else None for name in X
    )


def to_lightgbm_input(X: pd.DataFrame, levels: Levels) -> pa.Table:
    """Return `X` as floats, with each category as its index in `levels`, or NaN if it is unseen.

    LightGBM reads an Arrow table in place, so ordinary numeric columns share memory with `X`.
    """
    columns, arrays = Columns(X), []
    for name, training_levels in zip(X.columns, levels, strict=True):
        if training_levels is None:
            arrays.append(_clip_magnitudes(columns.get_numbers(name)))
        else:
            codes, column_levels = columns.get_codes(name)
            code_by_level: dict[str | None, int] = {
                level: code for code, level in enumerate(training_levels)
            }
            arrays.append(
                np.array([code_by_level.get(level, np.nan) for level in column_levels])[codes]
            )
    return pa.table(arrays, names=[f"Column_{index}" for index in range(len(arrays))])


def build_lightgbm_dataset(X: pd.DataFrame, params: Mapping[str, Any], **fields: Any) -> Dataset:
    """Return an unconstructed `Dataset` of `X`. `fields` are its `label`, `weight` and so on.

    Categories are encoded by `get_category_levels(X)`.
    """
    require_library("lightgbm")
    from lightgbm import Dataset

    levels = get_category_levels(X)
    categorical_indices = [
        index for index, training_levels in enumerate(levels) if training_levels is not None
    ]
    return Dataset(
        to_lightgbm_input(X, levels),
        categorical_feature=categorical_indices,
        params=dict(params),
        **fields,
    )


def _clip_magnitudes(values: np.ndarray) -> np.ndarray:
    """Clip nonzero magnitudes to the range that LightGBM reads correctly. Copy only if needed."""
    magnitudes = np.abs(values)
    is_too_small = (magnitudes > 0) & (magnitudes < 2 * ZERO_THRESHOLD)
    if not (is_too_small | (magnitudes > _MAX_MAGNITUDE)).any():
        return values
    return np.sign(values) * magnitudes.clip(2 * ZERO_THRESHOLD, _MAX_MAGNITUDE)
