"""The terms of a card during the search, the rows that they match, and their constraints.

A *term* is a 0/1 variable of the logistic model: one `AxisCondition`, or the AND of two (a pair).
The single conditions on an axis are nested or disjoint, and exclude its reference bin. Each one
therefore becomes exactly one line: its bins, minus those of the conditions nested in it.

For example, the terms `age > 40` and `age > 60` with weights 1 and 2 become the lines
`40 < age <= 60` with 1 point and `age > 60` with 3 points.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from distbench.data.dataset import Rows
from distbench.training.cards.axes import FeatureAxis, build_axes
from distbench.training.cards.card import Bin, Card, CodesByFeature, Line, build_sorted_card
from distbench.training.cards.limits import MIN_BIN_ROWS, MIN_BIN_SHARE
from distbench.training.cards.support import build_entity_support, discount_largest_entities

MAX_LEVELS_PER_CONDITION = 12


class AxisCondition(NamedTuple):
    """Matches the rows whose bin on the axis with index `axis` is in `bins`."""

    axis: int
    bins: int  # a bin set: bit i is bin i


type Term = tuple[AxisCondition, ...]  # sorted


class TermMatcher:
    """Returns the rows that a term matches as an `np.packbits` array, caching each condition."""

    def __init__(self, axes: Sequence[FeatureAxis]) -> None:
        self._axes = axes
        self._condition_cache: dict[AxisCondition, np.ndarray] = {}

    def __call__(self, term: Term) -> np.ndarray:
        for condition in term:
            if condition not in self._condition_cache:
                self._condition_cache[condition] = np.packbits(
                    self._axes[condition.axis].to_row_mask(condition.bins)
                )
        first, *rest = (self._condition_cache[condition] for condition in term)
        return first & rest[0] if rest else first

    def build_indicator_matrix(self, terms: Sequence[Term], row_count: int) -> np.ndarray:
        """Return 0/1 values of shape (1 + len(terms), row_count). Row 0 is the intercept."""
        intercept = np.full((row_count + 7) // 8, 255, np.uint8)
        return np.unpackbits(np.array([intercept, *map(self, terms)]), axis=1, count=row_count)


class CardTable:
    """Training rows, discretized into axes. It holds no target, so several fits can share it.

    `monotone` maps features to directions, and `min_share` is the minimum fraction of the rows
    that a line must match.
    """

    def __init__(
        self, rows: Rows, monotone: Mapping[str, int] = {}, min_share: float = MIN_BIN_SHARE
    ) -> None:
        self.row_count = len(rows)
        rows = discount_largest_entities(rows, rarer_outcome=True)
        # Penalties are in units of weight. The rarer outcome carries the evidence, so its rows get
        # a mean weight of 1.
        is_rare = rows.y == (np.average(rows.y, weights=rows.weight) < 0.5)
        self.weight = rows.weight / rows.weight[is_rare if is_rare.any() else ~is_rare].mean()
        self.min_bin_rows = max(MIN_BIN_ROWS, int(np.ceil(min_share * len(rows))))
        self.special: CodesByFeature = rows.origin.special_codes
        self._entity_support = build_entity_support(rows, rarer_outcome=True)
        self._support_cache: dict[Term, bool] = {}
        self.axes = build_axes(
            rows.X, self.special, monotone, self.min_bin_rows, self._entity_support
        )
        self.matcher = TermMatcher(self.axes)
        self._row_count_cache: dict[AxisCondition, int] = {}

    def count_rows(self, condition: AxisCondition) -> int:
        """Return the number of rows that match `condition`."""
        if condition not in self._row_count_cache:
            axis = self.axes[condition.axis]
            self._row_count_cache[condition] = int(
                axis.row_counts @ axis.to_bin_mask(condition.bins)[:-1]
            )
        return self._row_count_cache[condition]

    def get_required_sign(self, term: Term) -> int | None:
        """Return the sign that monotone constraints require of the weight of `term`.

        It is 0 if the weight is unconstrained, and None if the constraints conflict.
        """
        signs = set()
        for axis_index, bins in term:
            if direction := self.axes[axis_index].direction:
                # A condition that includes bin 0 selects the low values.
                signs.add(-direction if bins & 1 else direction)
        return None if len(signs) > 1 else sum(signs)

    def is_valid_term(self, term: Term) -> bool:
        """Return whether `term` would be valid as a card's only line."""
        for axis_index, bins in term:
            is_ordered = self.axes[axis_index].is_ordered
            if not bins or (not is_ordered and bins.bit_count() > MAX_LEVELS_PER_CONDITION):
                return False
        first_axis = self.axes[term[0].axis]
        if len(term) == 1:
            return not term[0].bins & first_axis.reference_bins and self.can_add_term(term, ())
        is_same_feature = first_axis.feature == self.axes[term[1].axis].feature
        if is_same_feature or self.get_required_sign(term) is None:
            return False
        # Each condition must exclude some rows of the other, or a single condition would do.
        row_count = int(np.bitwise_count(self.matcher(term)).sum())
        max_row_count = min(map(self.count_rows, term)) - self.min_bin_rows
        return self.min_bin_rows <= row_count <= max_row_count and self._has_entity_support(term)

    def can_add_term(self, term: Term, others: Iterable[Term]) -> bool:
        """Return whether `term` and `others` together give one supported line per term."""
        if len(term) > 1:
            return True
        (condition,) = term
        siblings = [
            other[0] for other in others if len(other) == 1 and other[0].axis == condition.axis
        ]
        # The conditions on an axis must be disjoint or nested.
        if any((condition.bins & bins) not in (0, bins, condition.bins) for _, bins in siblings):
            return False
        conditions = [condition, *siblings]
        lines = [_subtract_nested(outer, conditions) for outer in conditions]
        line_row_counts = list(map(self.count_rows, lines))
        axis = self.axes[condition.axis]
        axis_row_count = int(axis.row_counts.sum()) if axis.is_ordered else self.row_count
        reference_row_count = axis_row_count - sum(line_row_counts)
        if min(reference_row_count, *line_row_counts) < self.min_bin_rows:
            return False
        if axis.is_ordered:
            # The bins without a line need entity support too.
            remainder = axis.select_side(0, above=True) - sum(line.bins for line in lines)
            lines.append(AxisCondition(condition.axis, remainder))
        return all(self._has_entity_support((line,)) for line in lines)

    def _has_entity_support(self, term: Term) -> bool:
        if self._entity_support is None:
            return True
        if term not in self._support_cache:
            mask = np.logical_and.reduce([self.axes[axis].to_row_mask(bins) for axis, bins in term])
            self._support_cache[term] = self._entity_support.is_supported(mask, MIN_BIN_ROWS)
        return self._support_cache[term]

    def build_card(self, terms: Sequence[Term], weights: np.ndarray) -> Card:
        """Return the card of `terms`. `weights` holds the intercept, then one weight per term."""
        weight_by_term = dict(zip(terms, weights[1:].tolist(), strict=True))
        lines = [
            Line(tuple(map(self._to_card_bin, term)), weight_by_term[term])
            for term in terms
            if len(term) > 1
        ]
        singles = [term[0] for term in terms if len(term) == 1]
        for condition in sorted(singles, key=lambda single: _subtract_nested(single, singles)):
            # A line's points are the weights of its condition and of all that enclose it.
            points = sum(
                weight_by_term[(outer,)]
                for outer in singles
                if outer.axis == condition.axis and (outer.bins & condition.bins) == condition.bins
            )
            lines.append(Line((self._to_card_bin(_subtract_nested(condition, singles)),), points))
        return build_sorted_card(float(weights[0]), lines, self.special)

    def _to_card_bin(self, condition: AxisCondition) -> Bin:
        return self.axes[condition.axis].to_card_bin(condition.bins)


def _subtract_nested(
    condition: AxisCondition, conditions: Iterable[AxisCondition]
) -> AxisCondition:
    """Return `condition` without the bins of those `conditions` that are nested in it."""
    bins = condition.bins
    for other in conditions:
        if other.axis == condition.axis and other != condition and not other.bins & ~condition.bins:
            bins &= ~other.bins
    return AxisCondition(condition.axis, bins)
