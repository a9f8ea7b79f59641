"""Beam search for the best cover of each size under one budget. See `table` for the types."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from distbench.learners.frontier.bins import CodeCondition
from distbench.learners.frontier.kernels import find_best_conditions
from distbench.learners.frontier.table import (
    Clause,
    Cover,
    MassTable,
    assemble_cover,
    count_cover_conditions,
    iter_condition_contexts,
    iter_smaller_covers,
)

_BEAM_WIDTH = 2
_REFIT_COUNT = 3
_MAX_REFIT_SWEEPS = 3
_INITIAL_CONDITION_COUNT = 2
# The alert rate on select can differ from the pool's, so covers are also refitted to these
# multiples of the budget.
_EXTRA_BUDGET_FACTORS = (0.6, 0.8, 1.25)
_MIN_IMPROVEMENT_RATIO = 1 + 1e-9
# Puts the optimal alert rate at the budget where precision falls slowly, else below it.
_BUDGET_SCALE = 1.09


def compute_objective(mass: Any, budget: float) -> Any:
    """Return the search objective of a complex `mass` (scalar or array): gain⁴ / (1 + load⁸).

    The load is the alert rate relative to `budget`. The penalty is smooth because, under a hard
    limit, no single threshold could loosen, so no move could shift alerts between rules.
    """
    load = mass.imag / (_BUDGET_SCALE * budget)
    return mass.real**4 / (1 + load**8)


def search_covers(table: MassTable, budget: float, max_conditions: int) -> list[Cover]:
    """Return distinct candidate covers of up to `max_conditions`, with alert rates near `budget`.

    There is one beam per cover size. A forward pass grows covers, and a backward pass prunes them.
    """
    optimizer = _CoverOptimizer(table, budget)
    beams: list[list[Cover]] = [[()], *([] for _ in range(max_conditions))]
    proposals_by_size: defaultdict[int, list[Cover]] = defaultdict(list)

    def update_beam(size: int) -> list[Cover]:
        proposals = optimizer.select_best_covers(proposals_by_size.pop(size, ()), _REFIT_COUNT)
        refitted = map(optimizer.refit_cover, proposals)
        beams[size] = optimizer.select_best_covers([*beams[size], *refitted], _BEAM_WIDTH)
        return beams[size]

    for size in range(max_conditions):
        for parent in update_beam(size):
            for child in optimizer.iter_larger_covers(parent):
                proposals_by_size[count_cover_conditions(child)].append(child)
    # A large cover often contains good small ones that the forward pass missed.
    for size in range(max_conditions, 0, -1):
        for parent in update_beam(size):
            for child in iter_smaller_covers(parent):
                proposals_by_size[count_cover_conditions(child)].append(child)
    covers = [cover for beam in beams for cover in beam]
    for factor in _EXTRA_BUDGET_FACTORS:
        scaled_optimizer = _CoverOptimizer(table, budget * factor)
        covers += [scaled_optimizer.refit_cover(beam[0]) for beam in beams if beam]
    return [cover for cover in dict.fromkeys(covers) if cover]


class _CoverOptimizer:
    """Local search moves. Each fits one condition to the rows whose alert depends on it alone."""

    def __init__(self, table: MassTable, budget: float) -> None:
        self._table, self._budget = table, budget
        self._ranking_cache: dict[tuple[int, int, float], list[tuple[float, CodeCondition]]] = {}

    def select_best_covers(self, covers: Iterable[Cover], count: int) -> list[Cover]:
        """Return the `count` best of `covers` that match distinct row sets, best first."""
        distinct = {self._table.match_cover(cover): cover for cover in covers}
        return sorted(distinct.values(), key=self._evaluate_cover, reverse=True)[:count]

    def iter_larger_covers(self, cover: Cover) -> Iterator[Cover]:
        """Yield `cover` with one more condition in a clause, one more level, or a new clause."""
        for i, clause in enumerate(cover):
            yield self._extend_clause(cover[:i] + cover[i + 1 :], clause)
        for other_clauses, rest, condition in iter_condition_contexts(cover):
            if not self._table.is_ordered[condition.feature] and condition.cuts != (0,):
                widened = self._add_best_level(other_clauses, rest, condition)
                yield assemble_cover(other_clauses, rest, widened)
            if rest:
                # A new clause that differs from an existing one in a single condition.
                yield self._extend_clause(cover, rest)
        new_clause_count = 1 if cover else _INITIAL_CONDITION_COUNT
        for _, condition in self._rank_conditions(cover, ())[:new_clause_count]:
            yield assemble_cover(cover, (), condition)
        yield from self._iter_covers_with_new_clause(cover)

    def refit_cover(self, cover: Cover) -> Cover:
        """Return `cover` after coordinate ascent over its conditions.

        Each condition in turn is replaced by the best one on any feature, until a full sweep
        brings no improvement. Conditions that list several levels are kept.
        """
        objective = self._evaluate_cover(cover)
        clauses = list(cover)
        positions = [(i, j) for i, clause in enumerate(cover) for j in range(len(clause))]
        converged_count = 0
        for i, j in positions * _MAX_REFIT_SWEEPS:
            if converged_count == len(positions):
                break
            converged_count += 1
            before, (current, *after) = clauses[i][:j], clauses[i][j:]
            if len(current.cuts) == 1:
                other_clauses = clauses[:i] + clauses[i + 1 :]
                ranking = self._rank_conditions(other_clauses, (*before, *after))
                new_objective, replacement = ranking[0]
                if new_objective > objective * _MIN_IMPROVEMENT_RATIO:
                    clauses[i] = (*before, replacement, *after)
                    objective, converged_count = new_objective, 1
        return tuple(sorted(tuple(sorted(clause)) for clause in clauses))

    def _iter_covers_with_new_clause(self, cover: Cover) -> Iterator[Cover]:
        """Yield `cover` with a new clause of two or three conditions."""
        # A single condition is seldom precise enough to improve the objective. So a clause starts
        # under a larger budget, and its next conditions narrow it. A frequent flag needs the
        # second, very large budget.
        for large_budget in (3 * self._budget, 0.5 + self._budget):
            medium_budget = (large_budget * self._budget) ** 0.5
            ranking = self._rank_conditions(cover, (), large_budget)
            for _, first in ranking[:_INITIAL_CONDITION_COUNT]:
                # Two conditions: fit the second, then refit the first.
                second = self._find_best_condition(cover, (first,))
                yield self._extend_clause(cover, (second,))
                # Three conditions, under decreasing budgets.
                second = self._find_best_condition(cover, (first,), medium_budget)
                yield self._extend_clause(cover, (first, second))

    def _extend_clause(self, other_clauses: Cover, clause: Clause) -> Cover:
        """Return the cover of `other_clauses` and `clause` plus its best additional condition."""
        condition = self._find_best_condition(other_clauses, clause)
        return assemble_cover(other_clauses, clause, condition)

    def _add_best_level(
        self, other_clauses: Cover, rest: Clause, condition: CodeCondition
    ) -> CodeCondition:
        """Return the categorical `condition` with the best unlisted level added, if any is left."""
        table, feature = self._table, condition.feature
        covered = table.match_cover(other_clauses)
        mass_by_level = table.compute_histogram(table.find_affected_rows(rest, covered), feature)[0]
        mass = table.sum_mass(covered | table.match_clause((*rest, condition)))
        new_masses = mass - mass_by_level if condition.negated else mass + mass_by_level
        objectives = compute_objective(new_masses, self._budget)
        objectives[[0, *condition.cuts]] = -1
        best_code = int(objectives[: table.cut_counts[feature] + 1].argmax())
        if not best_code:
            return condition
        return condition._replace(cuts=tuple(sorted((*condition.cuts, best_code))))

    def _find_best_condition(
        self, other_clauses: Cover, rest: Clause, budget: float | None = None
    ) -> CodeCondition:
        return self._rank_conditions(other_clauses, rest, budget)[0][1]

    def _rank_conditions(
        self, other_clauses: Iterable[Clause], rest: Clause, budget: float | None = None
    ) -> list[tuple[float, CodeCondition]]:
        """Return `(objective, condition)` for the best conditions to add to `rest`, best first.

        The objective is that of the whole cover under `budget`, by default the optimizer's. There
        is one entry, or `_INITIAL_CONDITION_COUNT` on distinct features if `rest` is empty.
        """
        table, budget = self._table, budget or self._budget
        covered = table.match_cover(other_clauses)
        affected = table.find_affected_rows(rest, covered)
        key = covered, affected, budget
        if (ranking := self._ranking_cache.get(key)) is None:
            objectives = np.empty(len(table.cut_counts))
            best_conditions = np.empty((len(table.cut_counts), 3), np.int64)
            find_best_conditions(
                table.compute_histogram(affected),
                table.cut_counts,
                table.is_ordered,
                table.directions,
                table.sum_mass(covered),
                _BUDGET_SCALE * budget,
                objectives,
                best_conditions,
            )
            ranking = self._ranking_cache[key] = []
            feature_count = 1 if rest else _INITIAL_CONDITION_COUNT
            for feature in (-objectives).argsort(kind="stable")[:feature_count].tolist():
                cut, negated, missing = best_conditions[feature].tolist()
                condition = CodeCondition(feature, (cut,), bool(negated), bool(missing))
                ranking.append((float(objectives[feature]), condition))
        return ranking

    def _evaluate_cover(self, cover: Cover) -> float:
        return compute_objective(self._table.sum_mass(self._table.match_cover(cover)), self._budget)
