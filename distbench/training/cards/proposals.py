"""Proposes terms that may improve a card, from histograms of the loss's derivatives.

As in gradient boosting, each row has a *slope* (the negative gradient of the loss with respect to
its logit) and a *curvature* (the second derivative). In an array of sums of both, axis 0 has
length 2: slope, then curvature.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from distbench.training.cards.axes import FeatureAxis, to_bin_set
from distbench.training.cards.terms import (
    MAX_LEVELS_PER_CONDITION,
    AxisCondition,
    Term,
    TermMatcher,
)

MAX_SINGLE_PROPOSALS = 30
MAX_PAIR_PROPOSALS = 60
MAX_PARENT_CONDITIONS = 16
# added to a candidate's curvature, to shrink the gain of small sets of rows
CURVATURE_SMOOTHING = 2.0


class SearchSample:
    """The rows at `index`, on which terms are searched. Computes histograms on all axes at once.

    `width` is the number of slots per axis in a histogram. Shorter axes are padded with zeros.
    """

    def __init__(self, axes: Sequence[FeatureAxis], index: np.ndarray | slice) -> None:
        self.axes = [replace(axis, bin_indices=axis.bin_indices[index]) for axis in axes]
        self.row_count, self.matcher = len(self.axes[0].bin_indices), TermMatcher(self.axes)
        self.bin_counts = np.array([axis.bin_count for axis in axes])
        self.is_ordered = np.array([axis.is_ordered for axis in axes])
        self.width = int(self.bin_counts.max()) + 1

    def compute_mask(self, term: Term) -> np.ndarray:
        return np.unpackbits(self.matcher(term), count=self.row_count).view(bool)

    def compute_histograms(self, values: np.ndarray) -> np.ndarray:
        """Sum `values`, of shape (rows, columns), by bin: the result is (columns, axes, width)."""
        sums = (self._indicators @ values).T
        return np.ascontiguousarray(sums).reshape(len(sums), len(self.axes), self.width)

    @cached_property
    def _indicators(self) -> sparse.csc_array:
        """The one-hot matrix of shape (axes × width, rows) that maps rows to their bins."""
        bin_indices = np.column_stack([axis.bin_indices for axis in self.axes])
        is_binned = bin_indices < self.bin_counts
        axis_offsets = np.arange(len(self.axes), dtype=np.int32) * self.width
        slots = (bin_indices + axis_offsets)[is_binned]
        column_starts = np.r_[0, is_binned.sum(axis=1).cumsum()].astype(np.int32)
        shape = len(self.axes) * self.width, self.row_count
        return sparse.csc_array(
            (np.ones(len(slots), np.float32), slots, column_starts), shape=shape
        )


@dataclass(frozen=True, eq=False)
class Residuals:
    """The slope and curvature of each sample row, under a card's `terms` and `weights`."""

    sample: SearchSample
    terms: Sequence[Term]
    weights: np.ndarray
    derivatives: np.ndarray  # shape (rows, 2)

    @cached_property
    def histograms(self) -> np.ndarray:
        """The sums of `derivatives` by bin, of shape (2, axes, width)."""
        return self.sample.compute_histograms(self.derivatives)


def propose_single_terms(residuals: Residuals) -> Iterator[Term]:
    """Yield the best splits of the card's current segments, at most one per segment.

    A segment is the bins of one single-feature line, or the bins of an axis that have no line.
    """
    axes = residuals.sample.axes
    conditions = [term[0] for term in residuals.terms if len(term) == 1]
    # segment_by_bin[axis, bin] is 0 without a line. Inner conditions overwrite the outer ones.
    conditions.sort(key=lambda condition: -condition.bins.bit_count())
    segment_by_bin = np.zeros(residuals.histograms.shape[1:], np.intp)
    for segment_id, (axis_index, bins) in enumerate(conditions, 1):
        segment_by_bin[axis_index, np.flatnonzero(axes[axis_index].to_bin_mask(bins))] = segment_id
    segments = [
        (axis_index, segment_id)
        for axis_index, axis_segments in enumerate(segment_by_bin)
        for segment_id in set(axis_segments.tolist())
    ]
    axis_indices, segment_ids = np.array(segments).T

    # One histogram per segment, of shape (2, segments, width), with zeros outside the segment.
    is_in_segment = segment_by_bin[axis_indices] == segment_ids[:, None]
    axis_histograms = residuals.histograms[:, axis_indices]
    histograms = axis_histograms * is_in_segment
    totals = histograms.sum(axis=2)
    # Rows in no bin of an axis score as its reference bin, so they count towards segment 0.
    unbinned_totals = residuals.derivatives.sum(axis=0)[:, None] - axis_histograms.sum(axis=2)
    totals += unbinned_totals * (segment_ids == 0)
    # A term never includes the reference bin.
    is_ordered = residuals.sample.is_ordered[axis_indices]
    for segment in np.flatnonzero(~is_ordered):
        axis = axes[axis_indices[segment]]
        histograms[:, segment, : axis.bin_count] *= ~axis.to_bin_mask(axis.reference_bins)[:-1]

    splits = _HistogramSplits(histograms, totals, is_ordered)
    for segment in np.argsort(-splits.gain, kind="stable")[:MAX_SINGLE_PROPOSALS].tolist():
        axis = axes[axis_indices[segment]]
        if splits.gain[segment] > 0:
            bins = splits.get_best_bins(segment, axis)
            if axis.is_ordered and bins & axis.reference_bins:
                bins = axis.invert_bins(bins)
            yield (AxisCondition(int(axis_indices[segment]), bins),)


def propose_pair_terms(residuals: Residuals, rng: np.random.Generator) -> Iterator[Term]:
    """Yield pairs of a parent condition, or its complement, and the best split of its rows."""
    sample, axes, derivatives = residuals.sample, residuals.sample.axes, residuals.derivatives
    parents = _draw_parent_conditions(residuals, rng)
    parent_terms = [(parent,) for parent in parents]
    indicators = sample.matcher.build_indicator_matrix(parent_terms, sample.row_count)
    masks = np.ascontiguousarray(indicators[1:].T)  # (rows, parents)
    values = np.concatenate([masks * derivatives[:, :1], masks * derivatives[:, 1:]], axis=1)
    histograms = sample.compute_histograms(values).reshape(2, len(parents), len(axes), -1)
    totals = values.sum(axis=0).reshape(2, -1)

    # The sums for each parent's complement follow by subtraction.
    histograms = np.concatenate([histograms, residuals.histograms[:, None] - histograms], axis=1)
    totals = np.concatenate([totals, derivatives.sum(axis=0)[:, None] - totals], axis=1)
    parents += [AxisCondition(index, axes[index].invert_bins(bins)) for index, bins in parents]

    # One histogram per (parent, axis).
    splits = _HistogramSplits(
        histograms.reshape(2, -1, sample.width),
        totals.repeat(len(axes), axis=1),
        np.tile(sample.is_ordered, len(parents)),
    )
    for index in np.argsort(-splits.gain, kind="stable")[: MAX_PAIR_PROPOSALS // 2].tolist():
        parent_index, axis_index = divmod(index, len(axes))
        if splits.gain[index] > 0:
            bins = splits.get_best_bins(index, axes[axis_index])
            for side in (bins, axes[axis_index].invert_bins(bins)):
                yield tuple(sorted((parents[parent_index], AxisCondition(axis_index, side))))


def _draw_parent_conditions(residuals: Residuals, rng: np.random.Generator) -> list[AxisCondition]:
    """Return a random subset of the card's conditions, plus a coarse split of some random axes."""
    axes = residuals.sample.axes
    conditions = sorted({condition for term in residuals.terms for condition in term})
    drawn_indices = rng.permutation(len(conditions))[: MAX_PARENT_CONDITIONS - 2]
    parents = [conditions[index] for index in drawn_indices]
    # Without the random axes, an interaction of two features without main effects is never found.
    for axis_index in rng.permutation(len(axes))[: MAX_PARENT_CONDITIONS - len(parents)].tolist():
        axis = axes[axis_index]
        if axis.is_ordered:
            median_bin = axis.reference_bins.bit_length() - 1
            bins = axis.select_side(max(1, median_bin), above=False)
        else:
            bins = 1 << int(axis.row_counts.argmax())
        parents.append(AxisCondition(axis_index, bins))
    return parents


def propose_shifted_terms(residuals: Residuals) -> Iterator[Term]:
    """Yield each term with one condition changed: its best other threshold, or one level."""
    sample = residuals.sample
    for term, weight in zip(residuals.terms, residuals.weights[1:], strict=True):
        for condition in term:
            axis = sample.axes[condition.axis]
            rest = tuple(other for other in term if other != condition)
            # Sums by bin, over the rows that match the rest of the term.
            slope, curvature = residuals.histograms[:, condition.axis, : axis.bin_count]
            if rest:
                rows = np.flatnonzero(sample.compute_mask(rest))
                bin_indices = axis.bin_indices[rows]
                slope, curvature = (
                    np.bincount(bin_indices, values, axis.bin_count + 1)[:-1]
                    for values in residuals.derivatives.take(rows, axis=0).T
                )
            is_included = axis.to_bin_mask(condition.bins)[:-1]
            # The decrease in loss if a bin enters or leaves the condition, at a fixed weight.
            gain = np.where(is_included, -weight, weight) * slope - weight**2 * curvature / 2
            if bins := _shift_boundary(axis, condition.bins, gain):
                yield tuple(sorted((*rest, AxisCondition(condition.axis, bins))))


def _shift_boundary(axis: FeatureAxis, bins: int, gain: np.ndarray) -> int:
    """Return the best neighbour of the bin set `bins`, given the `gain` of toggling each bin."""
    if not axis.is_ordered:
        return bins ^ (1 << int(gain.argmax()))
    above = not bins & 1
    cut = axis.bin_count - bins.bit_count() if above else bins.bit_count()
    # Moving the cut toggles every bin between its old and its new position.
    cumulative_gain = gain.cumsum()[:-1]
    direction = np.sign(np.arange(1, axis.bin_count) - cut)
    gain_by_cut = direction * (cumulative_gain - cumulative_gain[cut - 1])
    gain_by_cut[cut - 1] = -np.inf
    return axis.select_side(int(gain_by_cut.argmax()) + 1, above)


class _HistogramSplits:
    """The best binary split of each histogram: at a threshold, or into two sets of levels.

    Parameters
    ----------
    histograms : sums of slope and curvature, of shape (2, histograms, width).
    totals : the same sums of shape (2, histograms), including rows that are in no bin.
    is_ordered : booleans of shape (histograms,).

    Attributes
    ----------
    gain : the gain of the best split, of shape (histograms,).
    """

    def __init__(self, histograms: np.ndarray, totals: np.ndarray, is_ordered: np.ndarray) -> None:
        # Centre the slopes, so that a split gets no credit for a shift of all its rows.
        newton_step = (totals[0] / (totals[1] + 1e-9))[:, None]
        slope, curvature = histograms[0] - newton_step * histograms[1], histograms[1].copy()
        self._is_occupied = curvature > 1e-6

        # Sorting unordered bins by their Newton step makes the best subset a prefix or a suffix.
        bin_steps = slope / (curvature + CURVATURE_SMOOTHING)
        order = np.argsort(-bin_steps[~is_ordered], axis=1, kind="stable")
        self._bin_order = np.zeros(slope.shape, np.intp)
        self._bin_order[~is_ordered] = order
        for sums in (slope, curvature):
            sums[~is_ordered] = np.take_along_axis(sums[~is_ordered], order, axis=1)

        gains = []
        total_curvature = totals[1, :, None] + 1e-9
        for step in (1, -1):
            side_slope = slope[:, ::step].cumsum(axis=1)
            side_curvature = curvature[:, ::step].cumsum(axis=1)
            centred_curvature = side_curvature - side_curvature * side_curvature / total_curvature
            smoothed_curvature = np.maximum(centred_curvature, 0) + CURVATURE_SMOOTHING
            gain = side_slope * side_slope / smoothed_curvature
            gain[~is_ordered, MAX_LEVELS_PER_CONDITION:] = 0
            gains.append(gain)
        gain = np.concatenate(gains, axis=1)  # (histograms, 2 × width): prefixes, then suffixes
        self._best_indices = gain.argmax(axis=1)
        self.gain = gain[np.arange(len(gain)), self._best_indices]

    def get_best_bins(self, index: int, axis: FeatureAxis) -> int:
        """Return one side of the best split of histogram `index`, as a bin set of `axis`."""
        width = self._bin_order.shape[1]
        is_suffix, last_offset = divmod(int(self._best_indices[index]), width)
        if axis.is_ordered:
            cut = width - 1 - last_offset if is_suffix else last_offset + 1
            return axis.select_side(min(max(cut, 1), axis.bin_count - 1), above=bool(is_suffix))
        order = self._bin_order[index, ::-1] if is_suffix else self._bin_order[index]
        bin_indices = order[: last_offset + 1]
        return to_bin_set(bin_indices[self._is_occupied[index, bin_indices]])
