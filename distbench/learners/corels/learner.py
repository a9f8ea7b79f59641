"""The `corels` learner: optimal rule lists, with class weights for a rare outcome."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field

from distbench.data.dataset import Rows
from distbench.learners.corels.search import search_rule_list
from distbench.learners.coverage import compute_coverage, unpack_bits
from distbench.learners.protocol import Choice, SearchSpace
from distbench.learners.steered.mining import RuleMiner
from distbench.learners.steered.steering import compute_imbalance_ratio
from distbench.metrics.operating_point import compute_gain_in_budget
from distbench.metrics.rule_quality import m_estimate
from distbench.model.conditions import Rule
from distbench.model.scorers import RuleList, count_conditions
from distbench.training.cards.support import discount_largest_entities

# A rule then predicts the positive class from a precision of 80% up.
_MIN_CLASS_WEIGHT = 0.25
_LEARNING_RATE = 0.3


@dataclass(frozen=True, eq=False)
class RuleListCandidates:
    """The best rule list for each class weight, with the metadata of its search."""

    lists: tuple[tuple[RuleList, dict[str, float]], ...]
    # Caches each list's scores by select rows, since they do not depend on the budget.
    scores: dict[Rows, list[np.ndarray]] = field(default_factory=dict)


@dataclass(frozen=True)
class Corels:
    """Searches one rule list per class weight, and selects the best under the budget."""

    obeys_monotone: ClassVar[bool] = True
    search_space: ClassVar[SearchSpace] = {
        "penalty": (0.04, 0.02, 0.01, 0.004),
        "depth": (1, 2, 3),
        "antecedents": (100, 200),
    }

    penalty: Annotated[float, Field(gt=0, lt=1)] = 0.01  # per rule, × the empty list's error
    depth: Annotated[int, Field(ge=1, le=6)] = 2  # maximum conditions per antecedent
    antecedents: Annotated[int, Field(ge=1, le=5_000)] = 200
    class_weights: Annotated[int, Field(ge=1, le=100)] = 5
    max_nodes: Annotated[int, Field(ge=1, le=1_000_000)] = 1_000  # per class weight

    def generate(self, rows: Rows, seed: int) -> RuleListCandidates:
        """Return the best rule list on `rows` for each class weight."""
        rows = _sort_rows_by_class(discount_largest_entities(rows))
        miner = RuleMiner(rows, self.depth, _LEARNING_RATE, seed)
        # Descending, so that a grid of one weight balances the classes.
        grid = np.geomspace(
            compute_imbalance_ratio(rows) or 1, _MIN_CLASS_WEIGHT, self.class_weights
        )
        return RuleListCandidates(
            tuple(self._search_best_list(miner, rows, weight) for weight in grid.tolist())
        )

    def select(self, generated: RuleListCandidates, rows: Rows, budget: float) -> Choice:
        """Return the list with the most gain within `budget`; ties go to fewer conditions."""
        if rows not in generated.scores:
            generated.scores[rows] = [model.score(rows.X) for model, _ in generated.lists]
        sort_keys = []
        for scores, (model, _) in zip(generated.scores[rows], generated.lists, strict=True):
            gain = compute_gain_in_budget(
                scores, budget, rows.weight, rows.gain, rows.strict_budget
            )
            sort_keys.append((gain, -count_conditions(model)))
        return Choice(*generated.lists[sort_keys.index(max(sort_keys))])

    def _search_best_list(
        self, miner: RuleMiner, rows: Rows, class_weight: float
    ) -> tuple[RuleList, dict[str, float]]:
        """Mine antecedents under `class_weight`, and return their best list and its metadata."""
        weight = np.where(rows.y, class_weight * rows.gain, rows.weight)
        paths_per_tree = 2 ** (self.depth + 1) - 2
        trees = miner.fit(weight, math.ceil(self.antecedents / paths_per_tree))
        paths = (path for tree in trees for path in tree.iter_paths())
        rules = miner.extract_candidates(paths)[: self.antecedents]
        bitsets = compute_coverage(rules, rows.X)
        empty_list_error = min(weight[rows.y].sum(), weight[~rows.y].sum())
        penalty = self.penalty * empty_list_error
        solution = search_rule_list(bitsets, rows.y, weight, penalty, self.max_nodes)
        order = _drop_non_monotone_rules(list(solution.order), rules, bitsets, rows)
        metadata = {
            "certified": solution.certified and len(order) == len(solution.order),
            "nodes_expanded": solution.nodes_expanded,
            "candidate_rules": len(rules),
            "class_weight": class_weight,
        }
        *scores, default = _compute_rule_scores(bitsets[order], rows)
        extensions = miner.extend_rules(rules[i] for i in order).values()
        scores = [score for score, copies in zip(scores, extensions, strict=True) for _ in copies]
        return RuleList(tuple(chain.from_iterable(extensions)), tuple(scores), default), metadata


def _sort_rows_by_class(rows: Rows) -> Rows:
    """Return `rows` sorted by label, so that a sum over one class reads only its bitset words.

    Weights are scaled to a mean of 1. Gains, which may be amounts, are scaled to sum to the
    positives' total weight.
    """
    order = np.argsort(rows.y, kind="stable")
    weight = rows.weight / rows.weight.mean()
    gain = rows.gain * (weight[rows.y].sum() / (rows.gain.sum() or 1))
    X = rows.X.take(order).reset_index(drop=True)
    roles: dict[str, Any] = {
        name: values[order]
        for name in ("y", "amount", "group", "date")
        if (values := getattr(rows, name)) is not None
    }
    return replace(rows, X=X, weight=weight[order], gain=gain[order], **roles)


def _drop_non_monotone_rules(
    order: list[int], rules: Sequence[Rule], bitsets: np.ndarray, rows: Rows
) -> list[int]:
    """Return `order` without the rules on a monotone column that score below a later rule.

    A riskier value could move a row into such a rule, and so lower its score. `order` indexes
    `rules` and their `bitsets`.
    """
    scores = _compute_rule_scores(bitsets[order], rows)
    for position, rule_index in enumerate(order):
        conditions = rules[rule_index].conditions
        is_constrained = any(condition.feature in rows.monotone for condition in conditions)
        if is_constrained and scores[position] < max(scores[position + 1 :]):
            remaining = order[:position] + order[position + 1 :]
            return _drop_non_monotone_rules(remaining, rules, bitsets, rows)
    return order


def _compute_rule_scores(bitsets: np.ndarray, rows: Rows) -> list[float]:
    """Return the smoothed gain per unit of weight for each rule of a list, then for the default.

    `bitsets` has shape (rules, words). A row counts towards the first rule that matches it.
    """
    default_mask = np.ones(len(rows), dtype=bool)
    masks = np.vstack([unpack_bits(bitsets, len(rows)), default_mask])
    first_match = masks.argmax(axis=0)
    gain = np.bincount(first_match, rows.gain, len(masks))
    weight = np.bincount(first_match, rows.weight, len(masks))
    return m_estimate(gain, weight, gain.sum() / weight.sum()).tolist()
