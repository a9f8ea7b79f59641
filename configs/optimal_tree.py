"""A plug-in: a near-optimal sparse tree by LicketySPLIT. It needs `pip install licketysplit`."""

from collections import Counter
from dataclasses import dataclass
from typing import ClassVar

import lightgbm
import numpy as np
from licketysplit import LicketySPLITRegressor

from distbench.learners import encoding
from distbench.model.scorers import Trees


@dataclass(frozen=True)
class OptimalTree:
    depth: int = 4
    penalty: float = 0.005  # the share of the outcome's variance that a leaf must explain
    tests: int = 50  # the number of candidate conditions; fit time is quadratic in it
    lookahead: int = 1  # `depth` - 1 makes the search exact, and far slower
    space: ClassVar = {"depth": [3, 4, 5], "penalty": [0.001, 0.005, 0.015, 0.04]}

    def generate(self, rows, seed):
        if not (tests := rank_candidate_conditions(rows, seed)[: self.tests]):
            return Trees((0.0,))
        base_rate = np.average(rows.y, weights=rows.weight)
        # Use squared error: with a rare outcome, a single leaf minimizes misclassification.
        search = LicketySPLITRegressor(
            lambda_leaf=self.penalty * base_rate * (1 - base_rate),
            depth_budget=self.depth,
            lookahead_k=self.lookahead,
        )
        flag_matrix = encoding.Encoding(tuple(tests), frozenset()).matrix(rows.X, np.uint8)
        paths, values = search.fit(flag_matrix, rows.y, sample_weight=rows.weight).get_tree_paths()
        leaves = dict(zip(map(tuple, paths), values, strict=True))

        # A step is a 1-based index into `tests`, negative if that test fails.
        def build_node(path):
            if path in leaves:
                return leaves[path]
            step = next(abs(leaf[len(path)]) for leaf in leaves if leaf[: len(path)] == path)
            return encoding.split(
                tests[step - 1], build_node((*path, step)), build_node((*path, -step))
            )

        return Trees((build_node(()),))

    def select(self, tree, rows, budget):
        return tree


def rank_candidate_conditions(rows, seed):
    """Return the split conditions of a small boosted model, by descending total gain."""
    if not (encoded := encoding.numbers(rows)).columns:
        return []
    settings = {"max_depth": 3, "min_data_in_leaf": 5, "learning_rate": 0.3, "seed": seed}
    settings |= {"deterministic": True, "force_col_wise": True, "num_threads": 1, "verbose": -1}
    table = lightgbm.Dataset(encoded.matrix(rows.X), rows.y, weight=rows.weight)
    splits = lightgbm.train(settings, table, 40).trees_to_dataframe().dropna(subset="split_gain")
    gains = Counter()
    for name, threshold, gain in splits[["split_feature", "threshold", "split_gain"]].to_numpy():
        gains[encoded.at_most(int(name.removeprefix("Column_")), threshold)] += gain
    return [test for test, _ in gains.most_common()]
