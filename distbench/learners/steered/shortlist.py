"""Filters candidate rules on the select rows, giving the pool that a rule set is composed from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from distbench.data.dataset import Rows
from distbench.learners.coverage import BitsetSummer, compute_coverage, count_rows
from distbench.learners.steered.steering import SteeringSettings
from distbench.metrics.rule_quality import compute_precision, wracc
from distbench.model.conditions import Rule


@dataclass(frozen=True, eq=False)
class Shortlist:
    """Rules and their row bitsets. `cost` and `gain` sum the row weights and gains of bitsets."""

    rules: tuple[Rule, ...]
    bits: np.ndarray  # (rules, words)
    cost: BitsetSummer
    gain: BitsetSummer

    def take(self, index: Sequence[int] | np.ndarray) -> Shortlist:
        """Return the shortlist of the rules at `index`, in that order."""
        index = np.asarray(index, dtype=int)
        return replace(self, rules=tuple(self.rules[i] for i in index), bits=self.bits[index])


def build_shortlist(rules: Sequence[Rule], rows: Rows, settings: SteeringSettings) -> Shortlist:
    """Return the top `rules` by WRAcc that meet the minimums of `settings`, most precise first.

    If no rule meets `min_precision` and `min_recall`, both are ignored, so that a weak signal gives
    a low recall instead of no model.
    """
    # Sorts below are stable, so of two rules that tie the shorter one comes first.
    rules = tuple(sorted(rules, key=lambda rule: rule.size))
    pool = Shortlist(
        rules, compute_coverage(rules, rows.X), BitsetSummer(rows.weight), BitsetSummer(rows.gain)
    )
    gains, costs = pool.gain(pool.bits), pool.cost(pool.bits)
    precisions = compute_precision(BitsetSummer(rows.weight * rows.y)(pool.bits), costs)
    has_gain = gains > 0
    meets_minimums = has_gain & _is_at_least(precisions, settings.min_precision)
    meets_minimums &= _is_at_least(gains, settings.min_recall * pool.gain.total)
    quality = wracc(gains, costs, pool.gain.total / pool.cost.total, pool.cost.total)
    top_indices = np.flatnonzero(meets_minimums if meets_minimums.any() else has_gain)
    top_indices = top_indices[
        np.argsort(-quality[top_indices], kind="stable")[: settings.shortlist]
    ]
    return pool.take(top_indices[np.argsort(-precisions[top_indices], kind="stable")])


def drop_correlated_rules(pool: Shortlist, max_correlation: float) -> Shortlist:
    """Return `pool` without each rule that is correlated with an earlier retained rule.

    The measure is the absolute Pearson correlation of their alerts, up to `max_correlation`.
    """
    row_count = len(pool.cost.values)
    alert_counts = count_rows(pool.bits).astype(float)
    variance = alert_counts * (row_count - alert_counts)
    remaining, retained = np.arange(len(pool.rules)), []
    while len(remaining):
        first, remaining = remaining[0], remaining[1:]
        retained.append(first)
        joint_counts = count_rows(pool.bits[remaining] & pool.bits[first])
        covariance = row_count * joint_counts - alert_counts[remaining] * alert_counts[first]
        limit = max_correlation * np.sqrt(variance[remaining] * variance[first])
        remaining = remaining[np.abs(covariance) <= limit]
    return pool.take(retained)


def _is_at_least(values: np.ndarray, minimum: float) -> np.ndarray:
    """Return `values >= minimum` with a rounding tolerance: 7 of 100 must reach 0.07."""
    return values >= minimum * (1 - 1e-9)
