"""Uses the select rows to adjust one threshold of each candidate cover, and to choose a cover."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np

from distbench.learners.frontier.bins import CodeCondition
from distbench.learners.frontier.support import SupportFilter
from distbench.learners.frontier.table import (
    MIN_LIFT,
    Clause,
    Cover,
    MassTable,
    assemble_cover,
    count_cover_conditions,
    iter_condition_contexts,
    iter_smaller_covers,
)
from distbench.metrics.operating_point import MAX_BUDGET_USE, compute_alert_capacity

# Weight of the select split in a cover's value, equal to its share of the training rows.
_SELECT_WEIGHT = 1 / 3
_TIE_STANDARD_ERRORS = 0.5
_TIE_RELATIVE_TOLERANCE = 0.005
_MIN_OVERSHOOT_GAIN = 2  # the ratio of values that justifies exceeding the budget on select


class CandidateEvaluator:
    """Evaluates covers under one budget, on the pool and the select rows together.

    A cover's value is its smoothed recall in budget, computed from a weighted mean of its masses
    on the two tables.
    """

    def __init__(
        self, pool: MassTable, select: MassTable, budget: float, support: SupportFilter
    ) -> None:
        self._pool, self._select, self._budget, self._support = pool, select, budget, support
        # A count of n alerts varies by √n, which costs a cover that is exactly on budget 0.4 / √n
        # of its recall. `_compute_smoothed_recall` deducts ln 2 / sharpness there.
        effective_alert_count = budget / np.square(select.mass.imag).sum()
        self._sharpness = float(np.clip(1.7 * np.sqrt(effective_alert_count), 4, 64))
        self._total_select_weight = select.sum_mass(select.all_rows).imag
        self._compute_masses = cache(
            lambda cover: [table.sum_mass(table.match_cover(cover)) for table in (pool, select)]
        )

    def build_frontier(self, covers: Sequence[Cover], strict_budget: bool) -> list[Cover]:
        """Return the best cover of each size, smallest first.

        They fit the budget on select if any can. Unless `strict_budget`, the limit becomes twice
        the budget if a cover within that has over twice the value of every cover that fits.
        """
        supported_covers = dict.fromkeys(map(self._support.filter_cover, covers))
        covers = [cover for cover in supported_covers if cover]
        within_budget = self._find_best_by_size(covers, compute_alert_capacity(self._budget, 1.0))
        if not within_budget:
            return self._find_best_by_size(covers, np.inf)
        relaxed_limit = compute_alert_capacity(MAX_BUDGET_USE * self._budget, 1.0)
        required_value = _MIN_OVERSHOOT_GAIN * max(map(self._evaluate_cover, within_budget))
        should_overshoot = not strict_budget and any(
            self._is_feasible_rate(self._compute_masses(cover)[1].imag, relaxed_limit)
            and self._evaluate_cover(cover) > required_value
            for cover in covers
        )
        return self._find_best_by_size(covers, relaxed_limit) if should_overshoot else within_budget

    def _find_best_by_size(self, covers: Sequence[Cover], limit: float) -> list[Cover]:
        """Return the best cover of each size whose alert rate on select is at most `limit`."""
        adjusted = [self._adjust_threshold(cover, limit) for cover in covers]
        feasible = [
            cover for cover in adjusted if cover and self._support.filter_cover(cover) == cover
        ]
        for cover in covers:
            _, select_mass = self._compute_masses(cover)
            if self._is_feasible_rate(select_mass.imag, limit):
                feasible.append(cover)
        best_by_size: dict[int, Cover] = {}
        for cover in sorted(feasible, key=self._evaluate_cover, reverse=True):
            simplified = self._drop_redundant_conditions(cover)
            best_by_size.setdefault(count_cover_conditions(simplified), simplified)
        return [best_by_size[size] for size in sorted(best_by_size)]

    def sort_by_value(self, covers: Iterable[Cover]) -> list[Cover]:
        """Return `covers` in ascending order of their value under the budget."""
        return sorted(covers, key=self._evaluate_cover)

    def select_simplest_tied(self, frontier: Sequence[Cover]) -> Cover:
        """Return the first cover of `frontier` whose value ties with the highest.

        A tie is a difference within `_TIE_STANDARD_ERRORS` or `_TIE_RELATIVE_TOLERANCE`.
        """
        select, best_cover = self._select, max(frontier, key=self._evaluate_cover)
        best_value, best_rows = self._evaluate_cover(best_cover), select.match_cover(best_cover)

        def is_tied(cover: Cover) -> bool:
            # Only the positives that exactly one of the two covers matches add to the error.
            is_discordant = select.to_mask(best_rows ^ select.match_cover(cover))
            discordant_gains = select.mass.real[is_discordant]
            standard_error = _SELECT_WEIGHT * np.sqrt(np.square(discordant_gains).sum())
            tolerance = max(
                _TIE_STANDARD_ERRORS * standard_error, _TIE_RELATIVE_TOLERANCE * best_value
            )
            return best_value - self._evaluate_cover(cover) <= tolerance

        return next(filter(is_tied, frontier))

    def _evaluate_cover(self, cover: Cover) -> float:
        pool_mass, select_mass = self._compute_masses(cover)
        return self._compute_smoothed_recall(pool_mass + _SELECT_WEIGHT * (select_mass - pool_mass))

    def _compute_smoothed_recall(self, mass: Any) -> Any:
        """Return gain × min(1, 1 / load) for `mass`, smoothed by the sampling noise in the load.

        The load is the alert rate divided by the budget.
        """
        load = np.clip(mass.imag / self._budget, 0, 1e4)
        gain = mass.real - MIN_LIFT * mass.imag
        return gain / (1 + load**self._sharpness) ** (1 / self._sharpness)

    def _adjust_threshold(self, cover: Cover, limit: float) -> Cover | None:
        """Return `cover` after the best change of one threshold, or None if none is feasible.

        The alert rate on select must be at most `limit`. The select labels are not used, so they
        remain unbiased for choosing among the covers.
        """
        best_cover, best_value = None, -np.inf
        pool_mass, select_mass = self._compute_masses(cover)
        for context in iter_condition_contexts(cover):
            other_clauses, rest, condition = context
            if self._pool.is_ordered[condition.feature] and condition.cuts != (0,):
                # These arrays have one entry per possible cut.
                masses = pool_mass + _compute_mass_changes(self._pool, *context)
                select_rates = (select_mass + _compute_mass_changes(self._select, *context)).imag
                blended_masses = masses + 1j * _SELECT_WEIGHT * (select_rates - masses.imag)
                values = self._compute_smoothed_recall(blended_masses)
                values[~self._is_feasible_rate(select_rates, limit)] = -np.inf
                best_index = int(values.argmax())
                if values[best_index] > best_value:
                    adjusted = condition._replace(cuts=(best_index + 1,))
                    best_cover = assemble_cover(other_clauses, rest, adjusted)
                    best_value = values[best_index]
        return best_cover

    def _drop_redundant_conditions(self, cover: Cover) -> Cover:
        """Return `cover` without the conditions that affect no row of the pool or of select."""
        pool_rows, select_rows = self._pool.match_cover(cover), self._select.match_cover(cover)
        for smaller in iter_smaller_covers(cover):
            if (
                self._pool.match_cover(smaller) == pool_rows
                and self._select.match_cover(smaller) == select_rows
            ):
                return self._drop_redundant_conditions(smaller)
        return cover

    def _is_feasible_rate(self, rate: Any, limit: float) -> Any:
        """Return whether each alert `rate` is at most `limit`, and neither 0 nor all rows."""
        # A score that is constant on select raises no alerts.
        return (rate > 0) & (rate < self._total_select_weight) & (rate <= limit)


def _compute_mass_changes(
    table: MassTable, other_clauses: Cover, rest: Clause, condition: CodeCondition
) -> np.ndarray:
    """Return the change in the cover's mass if the cut of `condition` moves to 1, 2, and so on."""
    affected = table.find_affected_rows(rest, table.match_cover(other_clauses))
    mass_by_code = table.compute_histogram(affected, condition.feature)[0]
    cumulative_mass = mass_by_code[1 : table.cut_counts[condition.feature] + 1].cumsum()
    changes = cumulative_mass - cumulative_mass[condition.cuts[0] - 1]
    return -changes if condition.negated else changes
