"""Drops the conditions of a cover that too few real rows or entities support."""

from dataclasses import dataclass, field

import numpy as np

from distbench.learners.frontier.bins import CategoryBins, CodeCondition
from distbench.learners.frontier.table import BinnedRows, Clause, Cover
from distbench.training.cards.support import EntitySupport

_MIN_POSITIVE_COUNT = 2  # a rule that catches one positive describes a case, not a pattern


@dataclass(frozen=True, eq=False)
class SupportFilter:
    """Checks covers against the real rows only.

    The pool includes synthetic rows, which can turn a few real rows into an apparent pattern.
    """

    real_rows: BinnedRows
    y: np.ndarray  # the labels of `real_rows`
    min_support: int
    entity_support: EntitySupport | None = None  # over `real_rows`
    # Caches `_filter_clause`.
    _supported_clauses: dict[Clause, Clause] = field(default_factory=dict)

    def filter_cover(self, cover: Cover) -> Cover:
        """Return `cover` without its unsupported conditions, levels and clauses.

        - A condition or an excluded level must reject `min_support` rows that the rest of its
          clause matches.
        - An included level must have `min_support` rows in the table.
        - A clause must match two positives, or `min_support` if that is less.

        With `entity_support`, `min_support` also applies to distinct entities, and no clause or
        included level may be concentrated.
        """
        for clause in cover:
            if clause not in self._supported_clauses:
                self._supported_clauses[clause] = self._filter_clause(clause)
        return tuple(sorted(filter(None, map(self._supported_clauses.get, cover))))

    def _filter_clause(self, clause: Clause) -> Clause:
        """Return the supported conditions of `clause`, or `()` if the clause must be dropped."""
        table = self.real_rows
        if not table.match_clause(clause):
            return ()
        conditions: list[CodeCondition] = []
        for index, condition in enumerate(clause):
            rest_rows = table.match_clause((*conditions, *clause[index + 1 :]))
            if isinstance(table.bins[condition.feature], CategoryBins) and condition.cuts != (0,):
                cuts = tuple(
                    cut
                    for cut in condition.cuts
                    if self._is_level_supported(condition, cut, rest_rows)
                )
                if not cuts and not condition.negated:
                    return ()
                if not cuts:
                    continue
                condition = condition._replace(cuts=cuts)
            if self._has_support(rest_rows & ~table.match_condition(condition)):
                conditions.append(condition)
        supported_clause = tuple(sorted(conditions))
        rows = table.match_clause(supported_clause)
        if self.y[table.to_mask(rows)].sum() < min(_MIN_POSITIVE_COUNT, self.min_support):
            return ()
        return () if self._is_concentrated(rows) else supported_clause

    def _is_level_supported(self, condition: CodeCondition, code: int, rest_rows: int) -> bool:
        """Return whether `condition` may list `code`, if its clause's rest matches `rest_rows`."""
        level = CodeCondition(condition.feature, (code,), negated=False, missing=False)
        level_rows = self.real_rows.match_condition(level)
        if condition.negated:
            return self._has_support(rest_rows & level_rows)
        return self._has_support(level_rows) and not self._is_concentrated(rest_rows & level_rows)

    def _is_concentrated(self, rows: int) -> bool:
        support = self.entity_support
        return support is not None and support.is_concentrated(self.real_rows.to_mask(rows))

    def _has_support(self, rows: int) -> bool:
        support = self.entity_support
        return rows.bit_count() >= self.min_support and (
            support is None
            or support.has_enough_entities(self.real_rows.to_mask(rows), self.min_support)
        )
