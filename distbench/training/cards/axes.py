"""Discretizes features into the fine bins over which a card is searched.

A *bin set* is a Python integer used as a bitset over the bins of one axis: bit i is bin i.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from distbench.model.thresholds import are_nearly_equal, find_gap_threshold
from distbench.training.cards.card import Bin, CodesByFeature
from distbench.training.cards.support import EntitySupport

QUANTILE_COUNT = 64
MAX_LEVELS = 60
MIN_LEVEL_ROWS = 10


@dataclass(frozen=True, eq=False)
class FeatureAxis:
    """One discretization of a feature.

    An ordered axis bins a numeric column's real values. An unordered axis has a bin per level or
    special code, and one for missing values. So a numeric column has up to two axes. A row that is
    in no bin of an axis has the bin index `bin_count`.
    """

    feature: str
    bin_indices: np.ndarray  # shape (rows,)
    bin_count: int
    reference_bins: int  # the bin set that scores 0 points
    values: np.ndarray | None = None  # ordered axis: the sorted distinct real values
    edges: np.ndarray | None = None  # ordered axis: bin i is values[edges[i] : edges[i + 1]]
    members: tuple[float | str | None, ...] = ()  # unordered axis: each bin's value
    numeric: bool = True
    direction: int = 0  # monotone constraint: 1 increasing, -1 decreasing, 0 none

    @property
    def is_ordered(self) -> bool:
        return self.values is not None

    @cached_property
    def row_counts(self) -> np.ndarray:
        """The number of rows in each bin."""
        return np.bincount(self.bin_indices, minlength=self.bin_count + 1)[:-1]

    def to_bin_mask(self, bins: int) -> np.ndarray:
        """Return the bin set `bins` as booleans of shape (bin_count + 1,). The last is false."""
        packed = np.frombuffer(bins.to_bytes(self.bin_count // 8 + 1, "little"), np.uint8)
        return np.unpackbits(packed, count=self.bin_count + 1, bitorder="little").view(bool)

    def to_row_mask(self, bins: int) -> np.ndarray:
        """Return a boolean per row: whether it is in the bin set `bins`."""
        first, end = (bins & -bins).bit_length() - 1, bins.bit_length()
        if bins.bit_count() == end - first:
            # For a contiguous set this is much faster than a lookup. The indices are unsigned, so
            # those below `first` wrap around to large values.
            return self.bin_indices - first < end - first
        return self.to_bin_mask(bins).take(self.bin_indices)

    def select_side(self, cut: int, above: bool) -> int:
        """Return the set of the bins with index >= `cut` if `above`, else with index < `cut`."""
        return (1 << self.bin_count) - (1 << cut) if above else (1 << cut) - 1

    def invert_bins(self, bins: int) -> int:
        """Return the complement of the bin set `bins` on this axis."""
        return bins ^ ((1 << self.bin_count) - 1)

    def to_card_bin(self, bins: int) -> Bin:
        """Return the bin set `bins` as a card's `Bin`. On an ordered axis it must be contiguous."""
        bin_indices = np.flatnonzero(self.to_bin_mask(bins)).tolist()
        if self.is_ordered:
            return Bin(
                self.feature,
                span=(
                    self._compute_threshold(bin_indices[0]),
                    self._compute_threshold(bin_indices[-1] + 1),
                ),
            )
        members = [self.members[index] for index in bin_indices]
        codes = sorted(member for member in members if isinstance(member, float))
        levels = sorted(member for member in members if isinstance(member, str))
        return Bin(self.feature, self.numeric, None, tuple(codes), tuple(levels), None in members)

    def _compute_threshold(self, bin_index: int) -> float:
        """Return the threshold below bin `bin_index`: infinite at both ends of the axis."""
        assert self.values is not None and self.edges is not None
        if 0 < bin_index < self.bin_count:
            return find_gap_threshold(self.values, int(self.edges[bin_index]), inclusive=True)
        return math.inf if bin_index else -math.inf


def to_bin_set(bin_indices: np.ndarray) -> int:
    """Return the bin set that contains `bin_indices`."""
    return sum(1 << index for index in bin_indices.tolist())


def build_axes(
    X: pd.DataFrame,
    special: CodesByFeature,
    monotone: Mapping[str, int],
    min_bin_rows: int,
    entity_support: EntitySupport | None = None,
) -> list[FeatureAxis]:
    """Return the axes of `X` that have at least `min_bin_rows` rows outside the reference bin."""
    axes: list[FeatureAxis] = []
    for label, column in X.items():
        name = str(label)
        if column.dtype == "category":
            excluded = entity_support.find_concentrated_levels(column) if entity_support else []
            axes.append(_build_categorical_axis(name, column, min_bin_rows, excluded))
            continue
        codes = special.get(name, ())
        for axis in _build_numeric_axes(name, column.to_numpy(), codes, min_bin_rows):
            axes.append(replace(axis, direction=monotone.get(name, 0) if axis.is_ordered else 0))
    return [axis for axis in axes if _count_non_reference_rows(axis) >= min_bin_rows]


def _count_non_reference_rows(axis: FeatureAxis) -> int:
    is_reference = axis.to_bin_mask(axis.reference_bins)[:-1]
    return int(axis.row_counts[~is_reference].sum())


def _build_numeric_axes(
    name: str, column: np.ndarray, codes: Sequence[float], min_bin_rows: int
) -> Iterator[FeatureAxis]:
    """Yield an ordered axis for any real values, and an unordered one for any `codes` or NaN."""
    members = (*map(float, codes), None)
    bin_indices = np.full(len(column), len(members), np.min_scalar_type(len(members)))
    for index, code in enumerate(members):
        bin_indices[np.isnan(column) if code is None else column == code] = index
    is_real = bin_indices == len(members)
    if is_real.any():
        yield _build_ordered_axis(name, column, is_real, min_bin_rows)
    if not is_real.all():
        yield FeatureAxis(name, bin_indices, len(members), 0, members=members)


def _build_ordered_axis(
    name: str, column: np.ndarray, is_real: np.ndarray, min_bin_rows: int
) -> FeatureAxis:
    """Return quantile bins for `column[is_real]`. The reference bin contains the median."""
    values, counts = np.unique(column[is_real], return_counts=True)
    rows_below = np.r_[0, counts.cumsum()]  # rows_below[i] rows are less than values[i]
    total = int(rows_below[-1])
    # Extra edges in the tails, where a rare outcome tends to lie.
    tail_ranks = min_bin_rows * np.array([1, 1.25, 1.6, 2, 2.5, 3.2])
    quantile_ranks = np.arange(1, QUANTILE_COUNT) * total / QUANTILE_COUNT
    rank_edges = np.searchsorted(rows_below, np.r_[quantile_ranks, tail_ranks, total - tail_ranks])
    # A frequent value gets an edge on both sides.
    frequent = np.flatnonzero(counts >= total / QUANTILE_COUNT)
    edges = np.unique(np.r_[rank_edges, frequent, frequent + 1].clip(0, len(values)))
    edges = edges[(rows_below[edges] >= min_bin_rows) & (rows_below[edges] <= total - min_bin_rows)]
    inner_edges = [
        edge for edge in edges if not are_nearly_equal(*values[edge - 1 : edge + 1].tolist())
    ]
    edges = np.array([0, *inner_edges, len(values)])
    bin_count = len(edges) - 1
    real_indices = np.searchsorted(values[edges[1:-1]], column, "right")
    bin_indices = np.where(is_real, real_indices, bin_count).astype(np.uint8)
    median_bin = int(np.searchsorted(rows_below[edges], total // 2, "right")) - 1
    return FeatureAxis(name, bin_indices, bin_count, 1 << median_bin, values, edges)


def _build_categorical_axis(
    name: str, column: pd.Series, min_bin_rows: int, excluded_levels: Sequence[str]
) -> FeatureAxis:
    """Return a bin for each frequent level of `column`, most frequent first. None is missing."""
    levels = [None, *column.cat.categories]
    codes = column.cat.codes.to_numpy().astype(np.intp) + 1
    counts = np.bincount(codes, minlength=len(levels))
    counts[1:][column.cat.categories.isin(excluded_levels)] = 0
    binned_codes = np.argsort(-counts, kind="stable")[:MAX_LEVELS]
    binned_codes = binned_codes[counts[binned_codes] >= min(min_bin_rows, MIN_LEVEL_ROWS)]
    bin_count = len(binned_codes)
    bin_by_code = np.full(len(levels), bin_count, np.uint8)
    bin_by_code[binned_codes] = np.arange(bin_count)
    members = tuple(levels[code] for code in binned_codes)
    # An unseen level scores as the most frequent one, and not as a missing value.
    mode_bin = next((index for index, member in enumerate(members) if member is not None), None)
    reference_bins = 0 if mode_bin is None else 1 << mode_bin
    return FeatureAxis(
        name, bin_by_code[codes], bin_count, reference_bins, members=members, numeric=False
    )
