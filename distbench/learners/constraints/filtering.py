"""Applies the support, monotonicity and special-code constraints to mined rules."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, reduce
from operator import and_

import numpy as np

from distbench.data.dataset import Rows
from distbench.learners.constraints.special_codes import (
    SpecialValueRanges,
    build_special_value_ranges,
)
from distbench.model.columns import Columns
from distbench.model.conditions import Compare, Condition, OneOf, Rule
from distbench.training.cards.support import build_entity_support

_MAX_REQUIRED_SUPPORT = 10
_MAX_VARIANTS = 4


def compute_min_support(*counts: float) -> int:
    """Return the row count that must support a condition.

    It is a tenth of the smallest of `counts`, rounded up and capped at `_MAX_REQUIRED_SUPPORT`.
    """
    return min(_MAX_REQUIRED_SUPPORT, math.ceil(min(counts) / 10))


def is_monotone_condition(condition: Condition, monotone: Mapping[str, int]) -> bool:
    """Return whether `condition` stays true when its column moves in the direction of risk."""
    if not isinstance(condition, Compare):
        return True
    forbidden_direction = 1 if condition.op[0] == "<" else -1
    return monotone.get(condition.feature, 0) != forbidden_direction


def apply_constraints(rules: Iterable[Rule], rows: Rows) -> tuple[Rule, ...]:
    """Return the distinct `rules`, without conditions that lack support or break monotonicity.

    A rule that matches special codes in `rows` is split into a rule on real values and rules that
    select the codes explicitly. Rules that are concentrated in a few entities are dropped.
    """
    constraints = _RuleConstraints(rows)
    distinct: dict[frozenset[Condition], Rule] = {}
    for rule in (*constraints.iter_special_code_rules(), *rules):
        supported_conditions = constraints.drop_unsupported_conditions(rule.conditions)
        for conditions in constraints.split_by_special_code(supported_conditions):
            if conditions and not constraints.is_concentrated(conditions):
                distinct.setdefault(frozenset(conditions), Rule(conditions))
    return tuple(distinct.values())


class _RuleConstraints:
    """Evaluates the constraints on `rows`. Row sets are cached as `np.packbits` arrays."""

    def __init__(self, rows: Rows) -> None:
        columns, self._monotone = Columns(rows.X), rows.monotone
        self._row_count, self._min_support = len(rows), compute_min_support(rows.y.sum())
        self._ranges_by_feature, self._entity_support = (
            build_special_value_ranges(rows),
            build_entity_support(rows),
        )
        self._find_range_indices = cache(
            lambda name: self._ranges_by_feature[name].find_range_indices(columns.get_numbers(name))
        )
        self._evaluate_condition = cache(lambda condition: np.packbits(condition.mask(columns)))
        self._all_rows = np.packbits(np.ones(len(rows), dtype=bool))

    def iter_special_code_rules(self) -> Iterator[Rule]:
        """Yield a rule per special code of a monotone column: monotone trees cannot isolate one."""
        for name, ranges in self._ranges_by_feature.items():
            if name in self._monotone:
                for range_index in np.flatnonzero(ranges.is_code).tolist():
                    yield Rule(tuple(ranges.build_range_conditions(range_index)))

    def drop_unsupported_conditions(self, conditions: Sequence[Condition]) -> list[Condition]:
        """Return `conditions` without those, or excluded levels, that reject too few rows.

        Included levels that are too rare or concentrated are dropped too. If a condition is left
        with no included level, the result is empty.
        """
        supported: list[Condition] = []
        for index, condition in enumerate(conditions):
            rest = [*supported, *conditions[index + 1 :]]
            if isinstance(condition, OneOf):
                levels = tuple(
                    level
                    for level in condition.values
                    if self._is_level_supported(condition, level, rest)
                )
                if not levels and condition.inside:
                    return []
                if not levels:
                    continue
                condition = OneOf(condition.feature, levels, condition.inside, condition.missing)
            if self._has_support([*rest, condition.negated()]):
                supported.append(condition)
        return supported

    def _is_level_supported(self, condition: OneOf, level: str, rest: Sequence[Condition]) -> bool:
        """Return whether `condition` may list `level`, given the `rest` of its rule."""
        is_level = OneOf(condition.feature, (level,))
        if not condition.inside:
            return self._has_support([*rest, is_level])
        return self._has_support([is_level]) and not self.is_concentrated([*rest, is_level])

    def split_by_special_code(
        self, conditions: Sequence[Condition]
    ) -> Iterator[tuple[Condition, ...]]:
        """Yield monotone variants of a rule that match, per column, one code or only real values.

        The matched rows are grouped by their combination of special codes. Each of the
        `_MAX_VARIANTS` largest groups that has enough support gives one variant.
        """
        features = dict.fromkeys(condition.feature for condition in conditions)
        coded_features = [name for name in features if name in self._ranges_by_feature]
        other_conditions = [
            condition
            for condition in conditions
            if condition.feature not in coded_features
            and is_monotone_condition(condition, self._monotone)
        ]
        if not coded_features:
            yield tuple(other_conditions)
            return
        matched_rows = np.flatnonzero(self._compute_mask(conditions))
        feature_ranges = [self._ranges_by_feature[name] for name in coded_features]
        # Per coded feature and matched row: 0 for a real or missing value, else 1 + range index.
        code_ids = []
        for name, ranges in zip(coded_features, feature_ranges, strict=True):
            range_indices = self._find_range_indices(name)[matched_rows]
            is_code = (range_indices >= 0) & ranges.is_code[range_indices]
            code_ids.append((range_indices + 1) * is_code)
        shape = [len(ranges.is_code) + 1 for ranges in feature_ranges]
        row_groups = np.ravel_multi_index(code_ids, shape)
        groups, row_counts = np.unique(row_groups, return_counts=True)
        for group in groups[np.argsort(-row_counts, kind="stable")[:_MAX_VARIANTS]]:
            if self._is_large_enough(matched_rows[row_groups == group]):
                variant = list(other_conditions)
                for ranges, code_id in zip(
                    feature_ranges, np.unravel_index(group, shape), strict=True
                ):
                    variant += self._restrict_to_range(conditions, ranges, int(code_id))
                yield tuple(variant)

    def _restrict_to_range(
        self, conditions: Sequence[Condition], ranges: SpecialValueRanges, code_id: int
    ) -> Sequence[Condition]:
        """Return the replacement for those `conditions` that are on the column of `ranges`.

        It selects range `code_id - 1`, or real values only if `code_id` is 0.
        """
        if code_id:
            return ranges.build_range_conditions(code_id - 1)
        column_conditions = tuple(
            condition
            for condition in conditions
            if condition.feature == ranges.name and is_monotone_condition(condition, self._monotone)
        )
        if not column_conditions:
            return ()
        alternatives = ranges.restrict_to_real_values(column_conditions, observed_only=True)
        alternatives = alternatives or [column_conditions]
        # If a code splits the real values, only the riskiest range is monotone by itself.
        if direction := self._monotone.get(ranges.name):
            return alternatives[-1] if direction > 0 else alternatives[0]
        return max(alternatives, key=self._count_rows)

    def is_concentrated(self, conditions: Iterable[Condition]) -> bool:
        """Return whether the AND of `conditions` owes its lift to one or two entities."""
        support = self._entity_support
        return support is not None and support.is_concentrated(self._compute_mask(conditions))

    def _has_support(self, conditions: Sequence[Condition]) -> bool:
        if self._entity_support is None:
            return self._count_rows(conditions) >= self._min_support
        return self._is_large_enough(np.flatnonzero(self._compute_mask(conditions)))

    def _is_large_enough(self, row_indices: np.ndarray) -> bool:
        support = self._entity_support
        return len(row_indices) >= self._min_support and (
            support is None or support.has_enough_entities(row_indices, self._min_support)
        )

    def _compute_mask(self, conditions: Iterable[Condition]) -> np.ndarray:
        return np.unpackbits(self._compute_bitset(conditions), count=self._row_count).view(bool)

    def _compute_bitset(self, conditions: Iterable[Condition]) -> np.ndarray:
        return reduce(and_, map(self._evaluate_condition, conditions), self._all_rows)

    def _count_rows(self, conditions: Iterable[Condition]) -> int:
        return int(np.bitwise_count(self._compute_bitset(conditions)).sum())
