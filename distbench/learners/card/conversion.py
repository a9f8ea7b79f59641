"""Converts a card to `WeightedRules`, which uses the conditions of the other rule models."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain, product

import numpy as np

from distbench.data.dataset import Rows
from distbench.learners.constraints.special_codes import (
    SpecialValueRanges,
    build_special_value_ranges,
)
from distbench.learners.encoding import make_threshold_adjuster
from distbench.model.conditions import Compare, Condition, IsMissing, OneOf, Rule
from distbench.model.scorers import WeightedRules
from distbench.training.cards.card import Bin, Card


def to_weighted_rules(card: Card, rows: Rows) -> WeightedRules:
    """Return a rule per line of `card`, or several where special codes split a line's range.

    `rows` are the training rows, with every direction of the card in `rows.monotone`. A code's
    thresholds lie next to it, so an unseen real value near a code scores as a real value.
    """
    ranges_by_feature = build_special_value_ranges(rows, include_absent_codes=True)
    adjust_threshold = make_threshold_adjuster(rows.X)
    rules, weights = [], []
    for line in card.lines:
        alternatives_by_bin = [
            _convert_bin(card_bin, ranges_by_feature.get(card_bin.feature), adjust_threshold)
            for card_bin in line.bins
        ]
        for conjunctions in product(*alternatives_by_bin):
            rules.append(Rule(tuple(chain.from_iterable(conjunctions))))
            weights.append(line.points)
    return WeightedRules(tuple(rules), tuple(weights), card.base)


def _convert_bin(
    card_bin: Bin,
    ranges: SpecialValueRanges | None,
    adjust_threshold: Callable[[Condition], Condition],
) -> Sequence[Sequence[Condition]]:
    """Return disjoint conjunctions whose union is `card_bin`."""
    name = card_bin.feature
    if card_bin.levels:
        return [[OneOf(name, card_bin.levels, missing=card_bin.missing)]]
    is_missing, is_present = IsMissing(name, numeric=card_bin.numeric), IsMissing(name, False)
    if card_bin.span is None:
        # A column without `ranges` holds one special code and no other value.
        codes: list[Sequence[Condition]] = [
            ranges.build_range_conditions(int(ranges.find_range_indices(np.array(code))))
            if ranges
            else [is_present]
            for code in card_bin.codes
        ]
        return [*codes, [is_missing]] if card_bin.missing else codes
    low, high = card_bin.span
    bounds = [Compare(name, ">", low), Compare(name, "<=", high)]
    conditions: list[Condition] = [bound for bound in bounds if math.isfinite(bound.value)]
    conditions = conditions or [is_present]
    first, *others = (
        ranges.restrict_to_real_values(conditions)
        if ranges
        else [tuple(map(adjust_threshold, conditions))]
    )
    if card_bin.missing:
        first = tuple(
            replace(condition, missing=True)
            for condition in first
            if isinstance(condition, Compare)
        )
    return [first, *others]
