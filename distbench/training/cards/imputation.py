"""Imputes missing values on a card where training had too few of them to fit a line."""

from collections.abc import Sequence
from dataclasses import replace

from distbench.training.cards.axes import FeatureAxis
from distbench.training.cards.card import Bin, Card


def impute_missing_values(card: Card, axes: Sequence[FeatureAxis], min_row_count: int) -> Card:
    """Return `card` with missing values scored as the median, or as the most frequent level.

    Without this, a missing value would match no pair line, and lose that line's points.

    Parameters
    ----------
    card : the fitted card.
    axes : the axes that `card` was fitted on.
    min_row_count : the minimum row count of a line. A feature is imputed if it has no missing
        training value, or fewer than `min_row_count` and no line that lists them.
    """
    missing_counts = {
        axis.feature: int(axis.row_counts[axis.members.index(None)])
        for axis in axes
        if None in axis.members
    }
    listed_features = {
        line_bin.feature for line in card.lines for line_bin in line.bins if line_bin.missing
    }
    medians: dict[str, float] = {}
    modes: dict[str, float | str | None] = {}
    for axis in axes:
        missing_count = missing_counts.get(axis.feature, 0)
        if missing_count >= (1 if axis.feature in listed_features else min_row_count):
            continue
        reference_index = axis.reference_bins.bit_length() - 1
        if axis.values is not None and axis.edges is not None:
            # No line splits the reference bin, so any of its values scores as the median does.
            medians[axis.feature] = float(axis.values[axis.edges[reference_index]])
        elif not axis.numeric and axis.reference_bins:
            modes[axis.feature] = axis.members[reference_index]

    def impute_bin(card_bin: Bin) -> Bin:
        feature, span = card_bin.feature, card_bin.span
        if feature in medians:
            return replace(card_bin, missing=bool(span and span[0] < medians[feature] <= span[1]))
        if feature in modes:
            return replace(card_bin, missing=modes[feature] in card_bin.levels)
        return card_bin

    lines = tuple(replace(line, bins=tuple(map(impute_bin, line.bins))) for line in card.lines)
    return replace(card, lines=lines)
