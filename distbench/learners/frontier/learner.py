"""`frontier`: the best small OR of rules under an alert budget.

LightGBM and Numba are imported inside the methods: a driver that only plans tasks needs neither.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, ClassVar

import numpy as np
from pydantic import Field

from distbench.data.dataset import Rows
from distbench.learners.constraints.filtering import compute_min_support
from distbench.learners.protocol import Choice, SearchSpace
from distbench.model.columns import Columns
from distbench.model.scorers import RuleSet, count_conditions
from distbench.training.cards.support import build_entity_support

if TYPE_CHECKING:
    from distbench.learners.frontier.table import MassTable

ConditionLimit = Annotated[int, Field(ge=1, le=50)]


@dataclass(frozen=True, eq=False)
class FrontierSearchData:
    """The result of `Frontier.generate`, which is shared by all budgets."""

    rows: Rows  # the generate rows; rounding a threshold must not change their alerts
    pool: MassTable | None  # None if there is nothing to learn
    codes: np.ndarray  # `rows` in the bins of `pool`, shape (rows, features)


@dataclass(frozen=True)
class Frontier:
    """Learns the smallest OR of rules, of at most `max_conditions`, that ties with the best."""

    obeys_monotone: ClassVar[bool] = True
    search_space: ClassVar[SearchSpace] = {"max_conditions": (3, 4, 5, 6, 8, 10, 14, 20)}
    size_setting: ClassVar[str] = "max_conditions"
    select_only_settings: ClassVar[tuple[str, ...]] = ("max_conditions",)

    max_conditions: ConditionLimit = 10

    def generate(self, rows: Rows, seed: int) -> FrontierSearchData:
        """Train the teacher on `rows` and build the search pool."""
        from distbench.learners.frontier.augmentation import build_pool
        from distbench.learners.frontier.bins import encode_rows

        pool = build_pool(rows, seed)
        codes = encode_rows(pool.bins if pool else (), rows.X)
        return FrontierSearchData(rows, pool, codes)

    def select(self, generated: FrontierSearchData, rows: Rows, budget: float) -> Choice:
        """Search the pool under `budget`, and choose among the candidates on the select `rows`."""
        from distbench.learners.frontier.bins import encode_rows
        from distbench.learners.frontier.conversion import to_rule_set
        from distbench.learners.frontier.search import search_covers
        from distbench.learners.frontier.selection import CandidateEvaluator
        from distbench.learners.frontier.support import SupportFilter
        from distbench.learners.frontier.table import BinnedRows, MassTable

        if (pool := generated.pool) is None:
            return Choice(RuleSet(()), {"candidate_rules": 0})
        covers = search_covers(pool, budget, self.max_conditions)
        metadata = {"candidate_rules": len({clause for cover in covers for clause in cover})}

        # Support is counted on the generate and select rows together.
        select_table = MassTable(pool.bins, encode_rows(pool.bins, rows.X), rows.gain, rows.weight)
        real_rows = BinnedRows(pool.bins, np.vstack([generated.codes, select_table.codes]))
        labels = np.concatenate([generated.rows.y, rows.y])
        min_support = compute_min_support(labels.sum(), budget * len(labels))
        entity_support = build_entity_support(generated.rows, rows)
        support_filter = SupportFilter(real_rows, labels, min_support, entity_support)

        evaluator = CandidateEvaluator(pool, select_table, budget, support_filter)
        training_parts = Columns(generated.rows.X), Columns(rows.X)
        best_covers = evaluator.build_frontier(covers, rows.strict_budget)
        rule_sets = {cover: to_rule_set(cover, pool, training_parts) for cover in best_covers}
        # Excluding special codes adds conditions that the search did not count.
        # Of the covers that then have the same size, the best one is kept.
        cover_by_size = {
            count_conditions(rule_sets[cover]): cover
            for cover in evaluator.sort_by_value(rule_sets)
        }
        sizes = [size for size in sorted(cover_by_size) if size <= self.max_conditions]
        frontier = [cover_by_size[size] for size in sizes]
        if not frontier:
            return Choice(RuleSet(()), metadata)
        curve = tuple(rule_sets[cover] for cover in frontier)
        return Choice(rule_sets[evaluator.select_simplest_tied(frontier)], metadata, curve)
