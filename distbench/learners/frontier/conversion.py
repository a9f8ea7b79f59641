"""Converts a cover to rules on the original columns, with thresholds of few digits."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, product

import numpy as np

from distbench.learners.constraints.special_codes import SpecialValueRanges
from distbench.learners.frontier.bins import CodeCondition, FeatureBins, NumberBins, SpecialBins
from distbench.learners.frontier.table import Cover, MassTable
from distbench.model.columns import Columns
from distbench.model.conditions import Compare, Condition, Rule
from distbench.model.scorers import RuleSet
from distbench.model.thresholds import adjust_threshold_if_on_value, choose_threshold_between


def to_rule_set(cover: Cover, pool: MassTable, training_parts: Sequence[Columns]) -> RuleSet:
    """Return `cover` as a `RuleSet`, ordered by descending gain on `pool`.

    Each threshold is rounded as far as possible without changing the alert of any row in
    `training_parts`.
    """
    clauses = sorted(cover, key=lambda clause: -pool.sum_mass(pool.match_clause(clause)).real)
    # decoded[i][j] is condition j of clause i. It is a `Rule`: a special code needs two bounds.
    decoded = [
        [_to_rule(pool.bins[condition.feature], condition) for condition in clause]
        for clause in clauses
    ]

    def concatenate_values(name: str) -> np.ndarray:
        return np.concatenate([columns.get_numbers(name) for columns in training_parts])

    def compute_mask(condition: CodeCondition, rule: Rule) -> np.ndarray:
        mask = np.concatenate([rule.mask(columns) for columns in training_parts])
        bins = pool.bins[condition.feature]
        if isinstance(bins, NumberBins) and bins.special_value_ranges:
            mask &= ~bins.is_special_value(concatenate_values(bins.name))
        return mask

    # masks[i] has shape (conditions of clause i, rows).
    masks = [
        np.array(list(map(compute_mask, clause, rules, strict=True)))
        for clause, rules in zip(clauses, decoded, strict=True)
    ]
    for i, clause in enumerate(clauses):
        other_clause_masks = [other.all(axis=0) for other in masks[:i] + masks[i + 1 :]]
        is_uncovered = ~np.any(other_clause_masks, axis=0)
        for j, condition in enumerate(clause):
            bins, exact = pool.bins[condition.feature], decoded[i][j].conditions[0]
            if isinstance(exact, Compare) and isinstance(bins, NumberBins):
                is_affected = np.delete(masks[i], j, axis=0).all(axis=0) & is_uncovered
                values = concatenate_values(bins.name)
                values[bins.is_special_value(values)] = np.nan
                limits = bins.compute_threshold_range(condition)
                decoded[i][j] = Rule((_round_threshold(exact, values, is_affected, limits),))
                masks[i][j] = compute_mask(condition, decoded[i][j])

    rules: list[Rule] = []
    for clause, parts in zip(clauses, decoded, strict=True):
        clause_bins = [pool.bins[condition.feature] for condition in clause]
        rules += _join_conditions(clause_bins, parts)
    return RuleSet(tuple(rules))


def _round_threshold(
    exact: Compare, values: np.ndarray, is_affected: np.ndarray, limits: tuple[float, float]
) -> Condition:
    """Return `exact` with a short threshold within `limits`.

    The result is unchanged for `values[is_affected]`, the rows whose alert depends on `exact`.
    """
    affected_values = values[is_affected]
    low = affected_values[affected_values <= exact.value].max(initial=limits[0])
    high = affected_values[affected_values > exact.value].min(initial=limits[1])
    rounded = replace(exact, value=choose_threshold_between(float(low), float(high)))
    return adjust_threshold_if_on_value(rounded, np.sort(values[~np.isnan(values)]))


def _to_rule(bins: FeatureBins, condition: CodeCondition) -> Rule:
    """Decode `condition` into a conjunction on the original column of `bins`."""
    if isinstance(bins, SpecialBins):
        return Rule(tuple(bins.special_value_ranges.build_range_conditions(bins.range_index)))
    return Rule((bins.to_condition(condition),))


def _join_conditions(bins: Sequence[FeatureBins], parts: Sequence[Rule]) -> Iterator[Rule]:
    """Yield the AND of `parts`, with the numeric conditions restricted to real values.

    `bins[i]` is the feature of `parts[i]`. There is one rule, unless a special code lies inside
    the range of a numeric condition and splits it.
    """
    conditions_by_ranges: dict[SpecialValueRanges, list[Condition]] = {}
    other_conditions: list[Condition] = []
    for feature_bins, part in zip(bins, parts, strict=True):
        if isinstance(feature_bins, NumberBins) and (ranges := feature_bins.special_value_ranges):
            conditions_by_ranges.setdefault(ranges, []).extend(part.conditions)
        else:
            other_conditions += part.conditions
    alternatives_by_column = [
        ranges.restrict_to_real_values(conditions)
        for ranges, conditions in conditions_by_ranges.items()
    ]
    for combination in product(*alternatives_by_column):
        yield Rule((*other_conditions, *chain.from_iterable(combination)))
