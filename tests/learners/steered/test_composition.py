from itertools import combinations

import numpy as np
import pytest

from distbench.learners.steered.composition import (
    compose_beam,
    compose_branch_and_bound,
    compose_exhaustive,
    compose_greedy,
    compose_greedy_f1,
)


def make_problem(seed, rules):
    rng = np.random.default_rng(seed)
    y = rng.random(150) < 0.3
    masks = rng.random((rules, 150)) < rng.uniform(0.01, 0.15, (rules, 1)) * (1 + y)
    weight = [np.ones(150), np.where(y, 1, 2.5), rng.uniform(0.5, 2, 150)][seed % 3]
    return masks, y, weight, rng.uniform(0.05, 0.6) * weight.sum(), int(rng.integers(2, 8))


def compute_sort_key(rule_indices, masks, y, weight):
    alerts = masks[list(rule_indices)].any(axis=0)
    return weight[alerts & y].sum(), -weight[alerts].sum(), -len(rule_indices)


@pytest.mark.parametrize("seed", range(24))
def test_exhaustive_search_equals_a_loop_over_all_subsets(make_pool, seed):
    masks, y, weight, alert_capacity, max_rules = make_problem(seed, rules=7)
    subsets = [s for size in range(max_rules + 1) for s in combinations(range(7), size)]
    sort_keys = [compute_sort_key(subset, masks, y, weight) for subset in subsets]
    composition = compose_exhaustive(make_pool(masks, y, weight), alert_capacity, max_rules)
    best = max(result for result in sort_keys if -result[1] <= alert_capacity)
    assert compute_sort_key(composition.rule_indices, masks, y, weight) == pytest.approx(best)
    assert composition.nodes_expanded == len(subsets) - 1


@pytest.mark.parametrize("seed", range(45))
def test_branch_and_bound_equals_exhaustive_search_with_fewer_expansions(make_pool, seed):
    masks, y, weight, alert_capacity, max_rules = make_problem(seed, rules=12)
    pool = make_pool(masks, y, weight)
    exact, exhaustive = (
        compose_branch_and_bound(pool, alert_capacity, max_rules),
        compose_exhaustive(pool, alert_capacity, max_rules),
    )
    best = compute_sort_key(exhaustive.rule_indices, masks, y, weight)
    assert compute_sort_key(exact.rule_indices, masks, y, weight) == pytest.approx(best)
    assert exact.nodes_expanded < exhaustive.nodes_expanded
    for composition in (
        compose_greedy(pool, alert_capacity, max_rules),
        compose_beam(pool, alert_capacity, max_rules, width=4),
    ):
        gain, cost, size = compute_sort_key(composition.rule_indices, masks, y, weight)
        assert gain <= best[0] + 1e-9 and -cost <= alert_capacity and -size <= max_rules


def test_greedy_has_no_guarantee_of_one_minus_one_over_e(make_pool):
    row = np.arange(200)
    masks = np.array([row < 100, (row >= 100) & (row < 150), row >= 150])
    y = (row < 51) | (row >= 100)
    pool = make_pool(masks, y)
    greedy_indices = compose_greedy(pool, 100, 10).rule_indices
    assert greedy_indices == (0,)
    for composition in (
        compose_branch_and_bound(pool, 100, 10),
        compose_exhaustive(pool, 100, 10),
        compose_beam(pool, 100, 10, 2),
    ):
        assert sorted(composition.rule_indices) == [1, 2]
    true_positives = [
        y[masks[list(rule_indices)].any(axis=0)].sum() for rule_indices in (greedy_indices, (1, 2))
    ]
    assert true_positives == [51, 100] and true_positives[0] / true_positives[1] < 1 - 1 / np.e


def test_greedy_counts_only_new_positives_and_prefers_the_cheaper_rule(make_pool):
    row = np.arange(30)
    masks = [row < 10, row < 9, np.isin(row, [10, 11, 25]), np.isin(row, [10, 11])]
    assert compose_greedy(make_pool(masks, row < 20), 30, 10).rule_indices == (0, 3)


def test_greedy_f1_adds_a_rule_only_while_f1_rises(make_pool):
    row = np.arange(100)
    pool = make_pool([row < 8, (row >= 8) & (row < 15), row >= 15], row < 16)
    assert compose_greedy_f1(pool, pool.gain, 10).rule_indices == (0, 1)
    assert compose_greedy_f1(pool, pool.gain, 1).rule_indices == (0,)


def test_exhaustive_search_rejects_an_oversized_pool(make_pool):
    with pytest.raises(ValueError, match="20 rules, not 21"):
        compose_exhaustive(make_pool(np.eye(21), np.ones(21)), 5, 5)
