from collections import Counter

import lightgbm
import numpy as np
import pytest

from distbench.learners.steered.mining import RuleMiner, iter_best_paths, iter_random_paths
from distbench.model.columns import Columns
from distbench.model.conditions import OneOf
from distbench.training.boosting.inputs import get_category_levels, to_lightgbm_input


@pytest.fixture
def boosters(monkeypatch):
    created_boosters, original = [], lightgbm.Booster
    monkeypatch.setattr(
        lightgbm,
        "Booster",
        lambda *a: created_boosters.append(original(*a)) or created_boosters[-1],
    )
    return created_boosters


@pytest.mark.parametrize("signal", [True, False])
def test_each_path_covers_the_rows_that_lightgbm_sends_to_its_leaf(make_claims, boosters, signal):
    rows = make_claims(0, signal=signal)
    miner = RuleMiner(rows, depth=4, learning_rate=0.3, seed=0)
    trees = miner.fit(np.where(rows.y, 5.0, 1.0), 8)
    leaf_indices = boosters[0].predict(
        to_lightgbm_input(rows.X, get_category_levels(rows.X)), pred_leaf=True
    )
    columns, conditions = Columns(rows.X), set()
    for tree_index, tree in enumerate(trees):
        for leaf, value in enumerate(tree.parse_leaf_values()):
            (rule,) = miner.convert_paths([tree.trace_path(~leaf)])
            assert (rule.mask(columns) == (leaf_indices[:, tree_index] == leaf)).all()
            assert value == boosters[0].get_leaf_output(tree_index, leaf)
            assert rule.size <= 4
            conditions.update(rule.conditions)
    # The category's code lies in the second word of LightGBM's bitset.
    assert not signal or OneOf("shop", ("s37",)) in conditions


def test_uniform_weights_replace_those_of_the_previous_fit(make_claims):
    rows = make_claims(0)
    miner, uniform = RuleMiner(rows, 3, 0.3, 0), np.ones(len(rows))
    first = miner.fit(uniform, 3)
    assert miner.fit(np.where(rows.y, 20.0, 1.0), 3) != first
    assert miner.fit(uniform, 3) == first


def test_the_best_path_leads_to_positives_and_its_threshold_is_short(make_rows):
    x = np.repeat([0.5, 1.23456, 1.45678], [90, 90, 20])
    miner = RuleMiner(make_rows({"x": x}, x > 1.3), 1, 0.3, 0)
    (rule,) = miner.convert_paths(iter_best_paths(miner.fit(np.ones(200), 3)))
    assert rule.text() == "x > 1.3"


def test_random_paths_are_uniform_over_the_leaves(make_claims):
    rows = make_claims(0)
    (tree,) = RuleMiner(rows, 3, 0.3, 0).fit(np.ones(len(rows)), 1)
    leaves = len(tree.parse_leaf_values())
    path_counts = Counter(iter_random_paths([tree] * 400 * leaves, np.random.default_rng(0)))
    assert len({len(path) for path in path_counts}) > 1
    assert list(path_counts.values()) == pytest.approx([400] * leaves, rel=0.2)
