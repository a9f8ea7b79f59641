"""Encodes columns as integer codes below `CODE_COUNT`, and decodes conditions on those codes.

- Code 0 is a missing value.
- A number's code is 1 + the count of bin edges below it.
- A category's code is 1 + its index among the listed levels. All unlisted levels share the next.
- A special code (a sentinel such as -9) is encoded as `SPECIAL_VALUE_CODE` in its column's
  `NumberBins`, where it satisfies no condition. It also gets an indicator feature, `SpecialBins`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from distbench.learners.constraints.special_codes import SpecialValueRanges
from distbench.model.columns import Columns
from distbench.model.conditions import Compare, Condition, IsMissing, OneOf
from distbench.model.thresholds import compute_midpoints

CODE_COUNT = 128
SPECIAL_VALUE_CODE = CODE_COUNT - 1
# Rules under a small budget select the tails, so these quantiles are denser at both ends.
_ROW_QUANTILES = np.sin(np.linspace(0, np.pi / 2, 82)[1:-1]) ** 2
_POSITIVE_QUANTILES = np.linspace(0, 1, 46)


class CodeCondition(NamedTuple):
    """A condition on the codes of one feature.

    A numeric feature satisfies it if `code <= cuts[0]`, and a categorical one if `code in cuts`.
    No present value satisfies `cuts == (0,)`, which therefore tests only for a missing value.
    """

    feature: int  # index into the table's bins
    cuts: tuple[int, ...]
    negated: bool  # inverts the result for present values
    missing: bool  # the result for a missing value


@dataclass(frozen=True, eq=False)
class NumberBins:
    """The bins of a numeric column. `extremes` are its minimum and maximum in training."""

    name: str
    edges: np.ndarray
    extremes: tuple[float, float]
    direction: int = 0  # monotone constraint: 1 increasing, -1 decreasing, 0 none
    special_value_ranges: SpecialValueRanges | None = None

    @property
    def cut_count(self) -> int:
        return len(self.edges)

    def encode_column(self, columns: Columns) -> np.ndarray:
        """Return the code of each row of `columns`."""
        values = columns.get_numbers(self.name)
        codes = np.where(np.isnan(values), 0, 1 + np.searchsorted(self.edges, values))
        return (
            np.where(self.is_special_value(values), SPECIAL_VALUE_CODE, codes)
            if self.special_value_ranges
            else codes
        )

    def is_special_value(self, values: np.ndarray) -> np.ndarray:
        """Return whether each of `values` is in the range of a special code."""
        if self.special_value_ranges is None:
            return np.zeros(len(values), dtype=bool)
        return np.isnan(self.special_value_ranges.mask_special_codes(values)) & ~np.isnan(values)

    def to_condition(self, condition: CodeCondition) -> Condition:
        """Return `condition` as a condition on the original column."""
        if condition.cuts == (0,):
            return IsMissing(self.name, condition.missing)
        edge = float(self.edges[condition.cuts[0] - 1])
        return Compare(self.name, ">" if condition.negated else "<=", edge, condition.missing)

    def compute_threshold_range(self, condition: CodeCondition) -> tuple[float, float]:
        """Return the range of thresholds closer to the edge of `condition` than to any other."""
        edges, index = self.edges, condition.cuts[0] - 1
        low, high = self.extremes
        if index > 0:
            low = edges[index - 1] / 2 + edges[index] / 2
        if index < self.cut_count - 1:
            high = edges[index] / 2 + edges[index + 1] / 2
        return float(low), float(high)


@dataclass(frozen=True, eq=False)
class CategoryBins:
    """The bins of a categorical column: one per listed level, and one for all other levels."""

    name: str
    levels: tuple[str, ...]
    direction = 0

    @property
    def cut_count(self) -> int:
        return len(self.levels)

    def encode_column(self, columns: Columns) -> np.ndarray:
        """Return the code of each row of `columns`."""
        codes, levels = columns.get_codes(self.name)
        code_by_level = {None: 0} | {level: code for code, level in enumerate(self.levels, 1)}
        return np.array([code_by_level.get(level, self.cut_count + 1) for level in levels])[codes]

    def to_condition(self, condition: CodeCondition) -> Condition:
        """Return `condition` as a condition on the original column."""
        if condition.cuts == (0,):
            return IsMissing(self.name, condition.missing, numeric=False)
        values = tuple(sorted(self.levels[cut - 1] for cut in condition.cuts))
        return OneOf(self.name, values, not condition.negated, condition.missing)


@dataclass(frozen=True, eq=False)
class SpecialBins:
    """An indicator feature for one special code: 2 where the column holds it, else 1.

    Its `direction` of 1 restricts the search to the condition that selects code 2.
    """

    special_value_ranges: SpecialValueRanges
    range_index: int
    cut_count = direction = 1

    @property
    def name(self) -> str:
        return self.special_value_ranges.name

    def encode_column(self, columns: Columns) -> np.ndarray:
        """Return the code of each row of `columns`."""
        return 1 + (
            self.special_value_ranges.find_range_indices(columns.get_numbers(self.name))
            == self.range_index
        )


FeatureBins = NumberBins | CategoryBins | SpecialBins


def build_column_bins(
    column: pd.Series, y: np.ndarray, direction: int, ranges: SpecialValueRanges | None
) -> list[FeatureBins]:
    """Return the bins of `column`, followed by an indicator for each special code in `ranges`."""
    if ranges is None:
        bins = fit_bins(column, y)
        return [replace(bins, direction=direction) if isinstance(bins, NumberBins) else bins]
    real_values = pd.Series(ranges.mask_special_codes(column.to_numpy()), name=column.name)
    real_bins = fit_bins(real_values, y)
    assert isinstance(real_bins, NumberBins)
    # The highest code of a real value must stay below `SPECIAL_VALUE_CODE`.
    max_edge_count = SPECIAL_VALUE_CODE - 2
    edges = real_bins.edges[-max_edge_count:]
    return [
        NumberBins(real_bins.name, edges, real_bins.extremes, direction, ranges),
        *(SpecialBins(ranges, index) for index in np.flatnonzero(ranges.is_code).tolist()),
    ]


def fit_bins(column: pd.Series, y: np.ndarray) -> NumberBins | CategoryBins:
    """Return bins for `column` that are narrowest in its tails and where `y` is true."""
    if column.dtype == "category":
        return _fit_category_bins(column, y)
    return _fit_number_bins(column, y)


def _fit_category_bins(column: pd.Series, y: np.ndarray) -> CategoryBins:
    """List the most frequent levels, with the positives weighted as much as all rows together."""
    name = str(column.name)
    codes, levels = Columns(column.to_frame()).get_codes(name)
    row_weights = np.where(y, 1 / y.mean(), 1.0)
    frequencies = np.bincount(codes % len(levels), row_weights)
    ranking = np.argsort(-frequencies, kind="stable")
    ranked_levels = [level for index in ranking if (level := levels[index])]
    return CategoryBins(name, tuple(dict.fromkeys(ranked_levels))[: CODE_COUNT - 2])


def _fit_number_bins(column: pd.Series, y: np.ndarray) -> NumberBins:
    """Put an edge between all distinct values, or at quantiles if there are too many."""
    values = column.to_numpy()
    is_present = ~np.isnan(values)
    sorted_values = np.sort(values[is_present])
    distinct = np.unique(sorted_values)
    gaps = np.arange(len(distinct) - 1)  # gap i lies above distinct[i]
    if len(gaps) > CODE_COUNT - 2:
        row_gaps = np.searchsorted(distinct, _take_quantiles(sorted_values, _ROW_QUANTILES))
        # A value that spans several quantiles gets an edge on both sides.
        row_gaps[1:] -= row_gaps[1:] == row_gaps[:-1]
        positive_quantiles = _take_quantiles(np.sort(values[is_present & y]), _POSITIVE_QUANTILES)
        positive_gaps = np.searchsorted(distinct, positive_quantiles)
        # Edges lie below the lower quantiles and above the upper ones, enclosing the positives.
        positive_gaps[: len(positive_gaps) // 2] -= 1
        gaps = np.unique(np.concatenate([row_gaps, positive_gaps]).clip(0, gaps[-1]))
    edges = compute_midpoints(distinct[gaps], distinct[gaps + 1])
    extremes = (distinct[0], distinct[-1]) if len(distinct) else (np.nan, np.nan)
    return NumberBins(str(column.name), edges, extremes)


def flag_ordered_features(bins: Sequence[FeatureBins]) -> np.ndarray:
    """Return a boolean per feature of `bins`: whether its codes are ordered (not categorical)."""
    return np.array(
        [not isinstance(feature_bins, CategoryBins) for feature_bins in bins], dtype=bool
    )


def encode_rows(bins: Sequence[FeatureBins], frame: pd.DataFrame) -> np.ndarray:
    """Return the codes of `frame` as uint8 of shape (rows, len(bins))."""
    codes = np.empty((len(frame), len(bins)), dtype=np.uint8)
    for feature, feature_bins in enumerate(bins):
        codes[:, feature] = feature_bins.encode_column(Columns(frame))
    return codes


def _take_quantiles(sorted_values: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Return quantiles of `sorted_values` without interpolation; empty if it is empty."""
    if not len(sorted_values):
        return sorted_values
    return sorted_values[(probabilities * (len(sorted_values) - 1)).astype(int)]
