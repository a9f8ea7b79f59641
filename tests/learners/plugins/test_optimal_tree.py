from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from distbench.learners import catalog, conformance
from tests.requirements import require_module

require_module("licketysplit")
FILE = Path(__file__).parents[3] / "configs" / "optimal_tree.py"


def build_learner(**settings):
    return catalog.build_learner(catalog.LearnerSpec(name=FILE, **settings))


def test_example_passes_conformance_checks_and_declares_space():
    assert [outcome for outcome in conformance.check(build_learner(tests=12)) if outcome[1]] == []
    assert list(build_learner().space) == ["depth", "penalty"]


@pytest.mark.parametrize("seed", range(3))
def test_depth_two_tree_matches_exhaustive_search(make_rows, seed):
    rng = np.random.default_rng(seed)
    flags = rng.random((4, 400)) < 0.5
    y = rng.random(400) < 0.05 + 0.6 * (flags[0] ^ flags[1]) + 0.2 * flags[2]
    rows = make_rows(dict(zip("abcd", 1.0 * flags, strict=True)), y)
    rows = replace(rows, weight=rng.uniform(1, 3, 400))

    def compute_squared_error(scores):
        return rows.weight @ (y - scores) ** 2

    def compute_leaf_means(leaf):
        return (np.bincount(leaf, rows.weight * y) / np.bincount(leaf, rows.weight).clip(1))[leaf]

    trees = (2 * root + np.where(root, yes, no) for root, yes, no in product(flags, repeat=3))
    learner = build_learner(depth=2, penalty=0)
    scores = learner.select(learner.generate(rows, 0), rows, 0.1).score(rows.X)
    assert compute_squared_error(scores) == pytest.approx(
        min(compute_squared_error(compute_leaf_means(leaf)) for leaf in trees)
    )
