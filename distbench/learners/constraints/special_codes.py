"""Builds conditions that separate a numeric column's special codes from its real values.

A special code is a sentinel, such as -9 for "no record", whose numeric order has no meaning.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from distbench.data.dataset import Rows
from distbench.model.conditions import Compare, Condition, IsMissing, Rule
from distbench.model.thresholds import choose_threshold_between


@dataclass(frozen=True, eq=False)
class SpecialValueRanges:
    """A partition of a column's number line into ranges of one special code or of real values.

    `is_code` and `is_observed` have one entry per range, and `thresholds` has one fewer.
    """

    name: str
    thresholds: np.ndarray  # range i ends at thresholds[i], inclusive
    is_code: np.ndarray
    is_observed: np.ndarray  # whether a training row has a real value in the range

    def find_range_indices(self, values: np.ndarray) -> np.ndarray:
        """Return the range index of each of `values`, or -1 for NaN."""
        return np.where(np.isnan(values), -1, np.searchsorted(self.thresholds, values))

    def mask_special_codes(self, values: np.ndarray) -> np.ndarray:
        """Return `values` with each special code replaced by NaN."""
        return np.where(self.is_code[self.find_range_indices(values)], np.nan, values)

    def build_range_conditions(self, range_index: int, missing: bool = False) -> list[Compare]:
        """Return the bounds that select a range. `missing` is their result for a missing value."""
        bounds = []
        if range_index > 0:
            bounds.append(Compare(self.name, ">", float(self.thresholds[range_index - 1]), missing))
        if range_index < len(self.thresholds):
            bounds.append(Compare(self.name, "<=", float(self.thresholds[range_index]), missing))
        return bounds

    def restrict_to_real_values(
        self, conditions: Sequence[Condition], observed_only: bool = False
    ) -> list[tuple[Condition, ...]]:
        """Return conjunctions whose union is the AND of `conditions`, minus the special codes.

        All `conditions` must be on this column. There is one conjunction, unless a code splits
        the matching real values. With `observed_only`, ranges without a training row are omitted.
        """
        if any(isinstance(condition, IsMissing) and condition.missing for condition in conditions):
            return [tuple(conditions)]
        matches_missing = all(condition.missing for condition in conditions)
        comparisons = [condition for condition in conditions if isinstance(condition, Compare)]
        is_included = self.is_observed if observed_only else ~self.is_code
        alternatives = []
        for range_index in np.flatnonzero(is_included).tolist():
            bounds = self.build_range_conditions(range_index, matches_missing)
            merged = Rule.from_path([*comparisons, *bounds]).conditions
            if _is_satisfiable(merged):
                alternatives.append(merged)
        if not alternatives and matches_missing:
            return [(IsMissing(self.name),)]
        return alternatives


def build_special_value_ranges(
    rows: Rows, include_absent_codes: bool = False
) -> dict[str, SpecialValueRanges]:
    """Return the ranges of each feature that holds a special code and another value in `rows`.

    A column in `rows.monotone` also gets ranges for unobserved real values beyond its codes.
    With `include_absent_codes`, every code gets a range, whether or not a row holds it.
    """
    ranges_by_feature = {}
    for name, codes in rows.origin.special_codes.items():
        if name not in rows.X:
            continue
        values = np.unique(rows.X[name].dropna())
        real_values = np.setdiff1d(values, codes)
        # An absent code is separated too if it lies in the same gap between real values as a
        # present code, since that needs no additional condition.
        present_code_gaps = real_values.searchsorted(np.intersect1d(values, codes))
        shares_gap = np.isin(real_values.searchsorted(codes), present_code_gaps)
        separated_codes = np.compress(shares_gap | include_absent_codes, codes)
        values = np.union1d(values, separated_codes)
        if name in rows.monotone:
            neighbours = _list_neighbours(separated_codes, real_values)
            values = np.union1d(values, np.setdiff1d(neighbours, codes))
        is_code = np.isin(values, codes)
        gaps = np.flatnonzero(is_code[:-1] | is_code[1:])  # gap i lies above values[i]
        if not len(gaps):
            continue
        thresholds = np.array(
            [
                _choose_range_threshold(*values[i : i + 2].tolist(), *is_code[i : i + 2])
                for i in gaps
            ]
        )
        real_counts = np.bincount(np.searchsorted(thresholds, real_values), minlength=len(gaps) + 1)
        range_starts = [0, *gaps + 1]
        ranges_by_feature[name] = SpecialValueRanges(
            name, thresholds, is_code[range_starts], is_observed=real_counts > 0
        )
    return ranges_by_feature


def extend_past_codes(
    rule: Rule, ranges_by_feature: Mapping[str, SpecialValueRanges], monotone: Mapping[str, int]
) -> list[Rule]:
    """Return `rule`, then its copies for the riskier real values beyond a code that bounds it.

    The copies match no training row. Without them, in an increasing column with the special code
    999, a value of 400 could raise an alert while 1,200 did not.
    """
    rules = [rule]
    for name, ranges in ranges_by_feature.items():
        direction = monotone.get(name)
        if not direction or not ranges.is_observed.any():
            continue
        observed_indices = np.flatnonzero(ranges.is_observed).tolist()
        riskiest_index = observed_indices[-1] if direction > 0 else observed_indices[0]
        real_indices = np.flatnonzero(~ranges.is_code).tolist()
        riskier_indices = [i for i in real_indices if (i - riskiest_index) * direction > 0]
        outer_operator = "<=" if direction > 0 else ">"
        bounds = ranges.build_range_conditions(riskiest_index)
        outer_bounds = [bound for bound in bounds if bound.op == outer_operator]
        if not any(replace(bound, missing=False) in outer_bounds for bound in rule.conditions):
            continue
        for original in list(rules):
            rest = [condition for condition in original.conditions if condition.feature != name]
            rules += [Rule((*rest, *ranges.build_range_conditions(i))) for i in riskier_indices]
    return rules


def _list_neighbours(codes: np.ndarray, real_values: np.ndarray) -> np.ndarray:
    """Return a value on each side of each code, except those of a sign that `real_values` lacks."""
    step = np.maximum(1, np.abs(codes) * 1e-6)
    neighbours = np.r_[codes - step, codes + step]
    return neighbours[np.isin(np.sign(neighbours), np.sign(real_values))]


def _choose_range_threshold(
    low: float, high: float, low_is_code: bool, high_is_code: bool
) -> float:
    """Return a threshold between `low` and `high`, close to whichever is a special code.

    A real value in new data may lie anywhere in the gap.
    """
    if not high_is_code:
        high = min(high, low + max(1, abs(low) * 1e-6))
    elif not low_is_code:
        low = max(low, high - max(1, abs(high) * 1e-6))
    return choose_threshold_between(low, high, inclusive=True)


def _is_satisfiable(conditions: Sequence[Condition]) -> bool:
    """Return whether the lower bound in `conditions` is below the upper bound."""
    bounds = {
        condition.op[0]: condition.value
        for condition in conditions
        if isinstance(condition, Compare)
    }
    return bounds.get(">", -np.inf) < bounds.get("<", np.inf)
