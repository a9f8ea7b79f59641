"""Candidate rules from the paths of small boosted trees."""

import threading
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from distbench.data.dataset import Rows
from distbench.learners.constraints.filtering import apply_constraints
from distbench.learners.constraints.special_codes import (
    build_special_value_ranges,
    extend_past_codes,
)
from distbench.learners.encoding import Encoding, find_nullable_features, make_threshold_adjuster
from distbench.model.conditions import Condition, Rule
from distbench.training.boosting.inputs import (
    DETERMINISTIC_PARAMS,
    ROW_WISE_PARAMS,
    build_lightgbm_dataset,
    get_category_levels,
)
from distbench.training.boosting.reader import (
    LightGbmTree,
    TreePath,
    parse_trees,
    to_left_condition,
)


class RuleMiner:
    """Fits boosted models to the same rows under different weights. Each thread bins them once."""

    def __init__(self, rows: Rows, depth: int, learning_rate: float, seed: int) -> None:
        self._rows, self._levels = rows, get_category_levels(rows.X)
        self._adjust_threshold = make_threshold_adjuster(rows.X)
        self._params = {
            **DETERMINISTIC_PARAMS,
            **ROW_WISE_PARAMS,
            "objective": "binary",
            "learning_rate": learning_rate,
            "max_depth": depth,
            "num_leaves": 2**depth,
            # XGBoost's leaf limits, with which the method was published. LightGBM's default of 20
            # rows is more than many good rules for a rare class cover.
            "min_data_in_leaf": 0,
            "min_sum_hessian_in_leaf": 1.0,
            "lambda_l2": 1.0,
            # A split tests one category, so that a path has no more conditions than steps.
            "max_cat_to_onehot": 2**30,
            "seed": seed,
        }
        if rows.monotone:
            self._params["monotone_constraints"] = [rows.monotone.get(name, 0) for name in rows.X]
        self._ranges_by_feature = build_special_value_ranges(rows)
        # Per thread, because a fit sets its weights on the binned dataset.
        self._thread_state = threading.local()

    def fit(self, weight: np.ndarray, tree_count: int) -> list[LightGbmTree]:
        """Fit up to `tree_count` trees under `weight`. Trees without a split are omitted."""
        import lightgbm

        if (data := getattr(self._thread_state, "data", None)) is None:
            data = build_lightgbm_dataset(self._rows.X, self._params, label=self._rows.y)
            self._thread_state.data = data.construct()
        # `set_weight` treats all ones as "no weights", and would keep those of the previous fit.
        data.set_field("weight", weight.astype(np.float32))
        booster = lightgbm.Booster(self._params, data)
        for _ in range(tree_count):
            if booster.update():
                break
        return [tree for tree in parse_trees(booster) if tree.root == 0]

    def extract_candidates(self, paths: Iterable[TreePath]) -> tuple[Rule, ...]:
        """Return the distinct rules of `paths`, after `apply_constraints`."""
        return apply_constraints(self.convert_paths(paths), self._rows)

    @property
    def rows(self) -> Rows:
        """The rows that are mined."""
        return self._rows

    def extend_rules(self, rules: Iterable[Rule]) -> dict[Rule, list[Rule]]:
        """Map each rule to the rules that represent it in a model: see `extend_past_codes`."""
        return {
            rule: extend_past_codes(rule, self._ranges_by_feature, self._rows.monotone)
            for rule in rules
        }

    def convert_paths(self, paths: Iterable[TreePath]) -> tuple[Rule, ...]:
        """Return the distinct rules of `paths`, in order of first appearance."""
        distinct = dict.fromkeys(paths)
        names, splits = list(self._rows.X), {split for path in distinct for split, _ in path}
        left = {
            split: self._adjust_threshold(to_left_condition(split, names, self._levels))
            for split in splits
        }
        right = {split: condition.negated() for split, condition in left.items()}
        build_rule = Encoding((), find_nullable_features(self._rows)).build_rule
        rules: dict[frozenset[Condition], Rule] = {}
        for path in distinct:
            rule = build_rule((left if goes_left else right)[split] for split, goes_left in path)
            rules.setdefault(frozenset(rule.conditions), rule)
        return tuple(rules.values())


def iter_best_paths(trees: Sequence[LightGbmTree]) -> Iterator[TreePath]:
    """Yield the path to each tree's highest leaf, if it raises the score. `trees` are one model."""
    for tree_index, tree in enumerate(trees):
        values = tree.parse_leaf_values()
        # The first tree's leaves include the initial score, which its best leaf always exceeds.
        if tree_index == 0 or max(values) > 0:
            yield tree.trace_path(~values.index(max(values)))


def iter_random_paths(
    trees: Sequence[LightGbmTree], rng: np.random.Generator
) -> Iterator[TreePath]:
    """Yield the path to a uniformly random leaf of each tree."""
    for tree in trees:
        yield tree.trace_path(~int(rng.integers(len(tree.parse_leaf_values()))))
