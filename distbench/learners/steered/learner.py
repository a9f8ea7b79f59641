"""The `steered_rules` learner: the Iguanas method on LightGBM.

It mines tree paths, shortlists them, and combines them greedily within the alert budget.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, zip_longest
from typing import ClassVar

import numpy as np

from distbench.core.threads import map_in_threads
from distbench.data.dataset import Rows
from distbench.learners.protocol import Choice
from distbench.learners.steered.composition import Composition, compose_greedy
from distbench.learners.steered.matching import mine_until_count
from distbench.learners.steered.mining import RuleMiner, iter_best_paths
from distbench.learners.steered.shortlist import Shortlist, build_shortlist, drop_correlated_rules
from distbench.learners.steered.steering import (
    SteeringSettings,
    compute_class_weights,
    compute_steering_values,
)
from distbench.metrics.operating_point import compute_alert_capacity
from distbench.model.columns import Columns
from distbench.model.conditions import Rule
from distbench.model.scorers import RuleSet
from distbench.training.boosting.reader import LightGbmTree, TreePath
from distbench.training.cards.support import build_entity_support, discount_largest_entities


@dataclass(frozen=True, eq=False)
class MinedRules:
    """The distinct candidate rules from `SteeredRules.generate`."""

    rules: tuple[Rule, ...]
    trees_fitted: int
    # See `RuleMiner.extend_rules`.
    extensions: Mapping[Rule, list[Rule]] = field(default_factory=dict)
    generate_rows: Rows | None = None
    # Caches the pool by select rows, since it does not depend on the budget.
    pools: dict[Rows, Shortlist] = field(default_factory=dict)

    def list_supported_rules(self, select_rows: Rows) -> Sequence[Rule]:
        """Return the rules that are not concentrated on the generate and select rows together.

        The select rows alone may hold only one or two entities of a general pattern.
        """
        parts = [part for part in (self.generate_rows, select_rows) if part is not None]
        if (support := build_entity_support(*parts)) is None:
            return self.rules
        columns = [Columns(part.X) for part in parts]
        return [
            rule
            for rule in self.rules
            if not support.is_concentrated(np.concatenate(list(map(rule.mask, columns))))
        ]

    def to_rule_set(self, selected_rules: Iterable[Rule]) -> RuleSet:
        """Return the model of `selected_rules`, each followed by its extensions."""
        extended = (self.extensions.get(rule, [rule]) for rule in selected_rules)
        return RuleSet(tuple(chain.from_iterable(extended)))

    def build_metadata(self) -> dict[str, float]:
        return {"trees_fitted": self.trees_fitted, "candidate_rules": len(self.rules)}


@dataclass(frozen=True)
class SteeredRules(SteeringSettings):
    """Learns an OR of paths from boosted trees that were fitted under a grid of sample weights."""

    obeys_monotone: ClassVar[bool] = True

    def generate(self, rows: Rows, seed: int) -> MinedRules:
        """Fit the grid of boosted models to `rows`, and return their candidate rules."""
        miner = RuleMiner(rows, self.depth, self.learning_rate, seed)
        return self.extract_candidates(miner, self.fit_grid(miner, rows))

    def select(self, generated: MinedRules, rows: Rows, budget: float) -> Choice:
        """Shortlist the candidates on `rows`, and combine them greedily within `budget`."""
        if rows not in generated.pools:
            shortlist = build_shortlist(generated.list_supported_rules(rows), rows, self)
            generated.pools[rows] = drop_correlated_rules(shortlist, self.max_correlation)
        pool = generated.pools[rows]
        alert_capacity = compute_alert_capacity(budget, pool.cost.total)
        composition = compose_greedy(pool, alert_capacity, self.max_rules)
        model = generated.to_rule_set(take_composed_rules(composition, pool).rules)
        return Choice(model, generated.build_metadata())

    def extract_candidates(
        self,
        miner: RuleMiner,
        fits: list[list[LightGbmTree]],
        iter_paths: Callable[[list[LightGbmTree]], Iterator[TreePath]] = iter_best_paths,
    ) -> MinedRules:
        """Return the rules of the paths that `iter_paths` yields for each model in `fits`."""
        path_groups: Iterable[Iterable[TreePath | None]] = map(iter_paths, fits)
        if self.candidate_rules:
            # Interleave the models, so that truncation drops the last trees of each.
            path_groups = zip_longest(*path_groups)
        rules = miner.extract_candidates(filter(None, chain.from_iterable(path_groups)))
        rules = rules[: self.candidate_rules]
        return MinedRules(rules, sum(map(len, fits)), miner.extend_rules(rules), miner.rows)

    def fit_grid(self, miner: RuleMiner, rows: Rows) -> list[list[LightGbmTree]]:
        """Return the trees of each model in the grid of schedules and class weights."""

        def fit_models(tree_count: int) -> list[list[LightGbmTree]]:
            return map_in_threads(
                lambda weight: miner.fit(weight, tree_count), self._iter_sample_weights(rows)
            )

        if not self.candidate_rules:
            return fit_models(self.trees)
        model_count = sum(1 for _ in self._iter_sample_weights(rows))
        return mine_until_count(
            fit_models,
            lambda fits: len(self.extract_candidates(miner, fits).rules),
            self.candidate_rules,
            model_count,
        )

    def _iter_sample_weights(self, rows: Rows) -> Iterator[np.ndarray]:
        rows = discount_largest_entities(rows)
        for schedule in iter_weight_schedules(rows, self.schedules):
            weight = rows.weight * schedule
            # The minimum leaf size is a sum of weights, so normalize their scale.
            weight /= weight.mean()
            for class_weight in compute_class_weights(rows, self.class_weights):
                yield np.where(rows.y, weight * class_weight, weight)


def iter_weight_schedules(rows: Rows, count: int) -> Iterator[np.ndarray]:
    """Yield `count` sample-weight arrays: uniform, then powers of the steering column.

    The exponents alternate in sign and grow to ±1. Without a steering column, only the uniform
    weights are yielded.
    """
    yield np.ones(len(rows))
    if count > 1 and (values := compute_steering_values(rows)) is not None:
        # Dividing by the mean makes the schedules independent of the column's unit.
        base = 1 + values / values.mean()
        for index in range(1, count):
            exponent = ((index + 1) // 2) / (count // 2)
            yield base ** (exponent if index % 2 else -exponent)


def take_composed_rules(composition: Composition, pool: Shortlist) -> Shortlist:
    """Return the rules of `composition`, or the most precise rule of `pool` if none fits.

    In that case the results report the overshoot.
    """
    if not composition.rule_indices and pool.rules:
        return pool.take([0])
    return pool.take(composition.rule_indices)
