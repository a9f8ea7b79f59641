"""The floor: a conventional weight-of-evidence (WoE) logistic scorecard."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
import pandas as pd

from distbench.data.dataset import Rows
from distbench.model.columns import Columns
from distbench.model.thresholds import find_gap_threshold
from distbench.training.cards.card import Bin, Card, Line, build_sorted_card
from distbench.training.cards.limits import MIN_BIN_ROWS
from distbench.training.cards.logistic import fit_logistic
from distbench.training.cards.support import (
    EntitySupport,
    build_entity_support,
    discount_largest_entities,
)

FINE_BIN_COUNT = 50
MAX_BINS = 12
MIN_SHARE = 0.01  # minimum share of the rows in a bin
MIN_LEVEL_ROWS = 15  # levels with fewer rows are pooled
MIN_GAIN = 5.0  # minimum likelihood-ratio statistic of a split
PRIOR_EVENTS = 1.0  # smoothing: minority-class pseudo-count per bin, at the base rate
RIDGE = 8.0
_QUANTILE_ROWS = 50_000


@dataclass(frozen=True, eq=False)
class FineBins:
    """The initial bins of one column.

    The regular bins come first: quantile bins, or one per frequent level and one for all other
    levels. One bin per special code follows, and the last bin holds missing values.
    """

    name: str
    edges: np.ndarray | None = None
    levels: tuple[str, ...] = ()
    codes: Sequence[float] = ()

    @property
    def regular_bin_count(self) -> int:
        """The number of bins, excluding those of special codes and missing values."""
        return len(self.levels if self.edges is None else self.edges) + 1

    @property
    def size(self) -> int:
        return self.regular_bin_count + len(self.codes) + 1

    def assign_bins(self, columns: Columns) -> np.ndarray:
        """Return the bin index of each row of `columns`."""
        if self.edges is not None:
            values = columns.get_numbers(self.name)
            bin_of_row = np.where(
                np.isnan(values), self.size - 1, np.searchsorted(self.edges, values)
            )
            for index, code in enumerate(self.codes, self.regular_bin_count):
                bin_of_row[values == code] = index
            return bin_of_row
        bin_of_level: dict[str | None, int] = {
            text: index for index, text in enumerate(self.levels)
        }
        bin_of_level[None] = self.size - 1
        codes, levels = columns.get_codes(self.name)
        return np.array([bin_of_level.get(text, self.size - 2) for text in levels])[codes]

    def build_lines(self, merged: MergedBins, slope: float, columns: Columns) -> list[Line]:
        """Return one card line per group of `merged`, with points relative to the reference bin."""
        values = np.empty(0)
        if self.edges is not None:
            values = columns.get_numbers(self.name)
            values = np.sort(values[~np.isnan(values) & ~np.isin(values, self.codes)])
        return [
            Line(
                (self._build_bin(bin_indices, values),),
                float(slope * (merged.woe[bin_indices[0]] - merged.reference_woe)),
            )
            for bin_indices in merged.groups
        ]

    def _build_bin(self, bin_indices: np.ndarray, values: np.ndarray) -> Bin:
        """Return the card bin that covers `bin_indices`. `values` are the sorted regular values."""
        if bin_indices[0] == self.size - 1:
            return Bin(self.name, self.edges is not None, missing=True)
        if bin_indices[0] >= self.regular_bin_count:
            return Bin(self.name, codes=(self.codes[bin_indices[0] - self.regular_bin_count],))
        if self.edges is None:
            return Bin(
                self.name, False, levels=tuple(sorted(self.levels[index] for index in bin_indices))
            )
        edges = np.r_[-math.inf, self.edges, math.inf][[bin_indices[0], bin_indices[-1] + 1]]
        low, high = (
            find_gap_threshold(values, int(np.searchsorted(values, edge, "right")), inclusive=True)
            if 0 < index < self.regular_bin_count
            else float(edge)
            for index, edge in zip((bin_indices[0], bin_indices[-1] + 1), edges, strict=True)
        )
        return Bin(self.name, span=(low, high))


@dataclass(frozen=True, eq=False)
class MergedBins:
    """The groups of a column's fine bins. Fine bins in no group form the reference bin."""

    woe: np.ndarray  # of each fine bin
    reference_woe: float
    groups: list[np.ndarray]


def fit_floor(rows: Rows, monotone: Mapping[str, int] = {}) -> Card:
    """Fit a ridge logistic regression on WoE-encoded bins, and return it as a card of log-odds.

    `monotone` gives the required risk direction, 1 or -1, by column.
    """
    rows = discount_largest_entities(rows, rarer_outcome=True)
    weight = rows.weight / rows.weight.mean()
    events = weight * rows.y
    event_rate = (events.sum() + 0.5) / (len(rows) + 1)
    min_rows = max(MIN_BIN_ROWS, MIN_SHARE * len(rows))
    # float16 is precise enough for WoE, and takes a quarter of the memory.
    X = np.ones((len(rows), 1 + rows.X.shape[1]), dtype=np.float16, order="F")
    columns, special, binned_columns = Columns(rows.X), rows.origin.special_codes, []
    entity_support = build_entity_support(rows, rarer_outcome=True)
    for name in rows.X:
        bins = _build_fine_bins(rows.X[name], special.get(name, ()), entity_support)
        bin_of_row = bins.assign_bins(columns)
        is_supported = partial(_has_entity_support, entity_support, bin_of_row)
        counts = np.array(
            [np.bincount(bin_of_row, values, bins.size) for values in (events, weight, None)], float
        )
        merged = _merge_bins(
            bins, counts, event_rate, min_rows, monotone.get(name, 0), is_supported
        )
        if merged.groups:
            binned_columns.append((bins, merged))
            X[:, len(binned_columns)] = merged.woe.astype(X.dtype)[bin_of_row]
    X = X[:, : 1 + len(binned_columns)]
    while True:
        prior = np.r_[_compute_logit(event_rate), np.zeros(len(binned_columns))]
        base, *slopes = fit_logistic(
            X, events, weight, prior, np.r_[1e-3, [RIDGE] * len(binned_columns)]
        )
        # A negative slope would reverse a declared direction, so that column is dropped.
        constrained_slopes = [
            slope * (bins.name in monotone)
            for (bins, _), slope in zip(binned_columns, slopes, strict=True)
        ]
        if min(constrained_slopes, default=0) >= 0:
            break
        worst_index = int(np.argmin(constrained_slopes))
        del binned_columns[worst_index]
        X = np.delete(X, 1 + worst_index, axis=1)
    lines = []
    for (bins, merged), slope in zip(binned_columns, slopes, strict=True):
        base += slope * merged.reference_woe
        lines += bins.build_lines(merged, slope, columns)
    return build_sorted_card(float(base), lines, special)


def _has_entity_support(
    support: EntitySupport | None, bin_of_row: np.ndarray, bin_indices: np.ndarray
) -> bool:
    return support is None or support.is_supported(np.isin(bin_of_row, bin_indices), MIN_BIN_ROWS)


def _build_fine_bins(
    column: pd.Series, codes: Sequence[float], entity_support: EntitySupport | None
) -> FineBins:
    if column.dtype == "category":
        counts = column.value_counts(sort=False)
        if entity_support:
            counts = counts.drop(entity_support.find_concentrated_levels(column))
        return FineBins(str(column.name), levels=tuple(counts.index[counts >= MIN_LEVEL_ROWS]))
    values = column.dropna().to_numpy()
    values = values[~np.isin(values, codes)]
    values = np.sort(values[:: 1 + len(values) // _QUANTILE_ROWS])
    # Add edges in the tails, where rare outcomes tend to concentrate.
    ranks = np.r_[MIN_SHARE, np.arange(1, FINE_BIN_COUNT) / FINE_BIN_COUNT, 1 - MIN_SHARE]
    edges = values[(ranks * len(values)).astype(int)] if len(values) else values
    # A value that spans several quantiles gets a separate bin.
    repeated = edges[1:][edges[1:] == edges[:-1]]
    return FineBins(str(column.name), np.union1d(edges, np.nextafter(repeated, -np.inf)), (), codes)


def _merge_bins(
    bins: FineBins,
    counts: np.ndarray,
    event_rate: float,
    min_rows: float,
    direction: int,
    is_supported: Callable[[np.ndarray], bool],
) -> MergedBins:
    """Merge the fine `bins` whose event rates do not differ significantly.

    `counts` has shape (3, bins): event weight, total weight and row count. A non-zero `direction`
    makes the WoE monotone. `is_supported` tests whether given bins contain enough entities.
    """
    prior = PRIOR_EVENTS / min(event_rate, 1 - event_rate)

    def compute_woe(events: np.ndarray, weight: np.ndarray) -> np.ndarray:
        smoothed_rate = (events + prior * event_rate) / (weight + prior)
        return _compute_logit(smoothed_rate) - _compute_logit(event_rate)

    woe = compute_woe(counts[0], counts[1])
    order = np.arange(bins.regular_bin_count)
    # The reference bin is the one that contains the median, or the one for unseen levels.
    if bins.edges is None:
        order, reference_index = np.argsort(woe[order], kind="stable"), bins.regular_bin_count - 1
    else:
        cumulative_rows = counts[2, order].cumsum()
        reference_index = int(np.searchsorted(cumulative_rows, cumulative_rows[-1] / 2))
    groups = np.split(
        order,
        _find_split_points(counts[:, order], min_rows, lambda span: is_supported(order[span])),
    )
    events, weight = np.array([counts[:2, group].sum(axis=1) for group in groups]).T
    values = compute_woe(events, weight)
    if direction and len(groups) > 1:
        from scipy.optimize import isotonic_regression

        pooled = isotonic_regression(values, weights=weight, increasing=direction > 0)
        values = pooled.x[pooled.blocks[:-1]]
        groups = [np.concatenate(groups[start:stop]) for start, stop in pairwise(pooled.blocks)]
    for group, value in zip(groups, values, strict=True):
        woe[group] = value
    line_groups = [group for group in groups if reference_index not in group]
    for index in range(bins.regular_bin_count, bins.size):
        is_large_enough = MIN_BIN_ROWS <= counts[2, index] <= counts[2].sum() - MIN_BIN_ROWS
        if is_large_enough and is_supported(np.array([index])):
            line_groups.append(np.array([index]))
        else:
            woe[index] = woe[reference_index]
    return MergedBins(woe, float(woe[reference_index]), line_groups)


def _find_split_points(
    counts: np.ndarray, min_rows: float, is_supported: Callable[[slice], bool]
) -> list[int]:
    """Return the indices at which to split the ordered bins, adding significant splits greedily."""
    cumulative = np.c_[np.zeros(3), counts.cumsum(axis=1)]
    positions = np.arange(counts.shape[1])
    bounds = [0, counts.shape[1]]
    while len(bounds) <= MAX_BINS:
        after = np.searchsorted(bounds, positions, side="right")
        left = cumulative[:, positions] - cumulative[:, np.take(bounds, after - 1)]
        right = cumulative[:, np.take(bounds, after)] - cumulative[:, positions]
        gain = 2 * (
            _compute_log_likelihood(left)
            + _compute_log_likelihood(right)
            - _compute_log_likelihood(left + right)
        )
        gain[np.minimum(left[2], right[2]) < min_rows] = 0
        for split_point in np.argsort(-gain, kind="stable")[: (gain >= MIN_GAIN).sum()].tolist():
            start, stop = bounds[after[split_point] - 1], bounds[after[split_point]]
            if is_supported(slice(start, split_point)) and is_supported(slice(split_point, stop)):
                bounds = sorted([*bounds, split_point])
                break
        else:
            break
    return bounds[1:-1]


def _compute_log_likelihood(counts: np.ndarray) -> np.ndarray:
    events, weight = counts[0], counts[1]
    event_rate = np.clip(events / np.maximum(weight, 1e-12), 1e-12, 1 - 1e-12)
    return events * np.log(event_rate) + (weight - events) * np.log1p(-event_rate)


def _compute_logit(event_rate: np.ndarray | float) -> np.ndarray:
    return np.log(event_rate) - np.log1p(-event_rate)
