from itertools import permutations

import numpy as np
import pytest

from distbench.learners.corels.search import search_rule_list
from distbench.learners.coverage import pack_bits


def make_problem(seed, antecedents):
    rng = np.random.default_rng(seed)
    masks = rng.random((antecedents, 90)) < rng.uniform(0.1, 0.6, (antecedents, 1))
    y = rng.normal(size=antecedents) @ masks * 2 + rng.normal(size=90) > 0.5
    weight = [np.ones(90), np.where(y, 4.0, 1.0), rng.uniform(0.2, 3, 90)][seed % 3]
    return masks, y, weight, rng.choice([0.1, 1.0, 2.5])


def compute_objective(order, masks, y, weight, penalty):
    uncaptured, total = np.ones(len(y), dtype=bool), penalty * len(order)
    for rows in [*masks[list(order)], uncaptured.copy()]:
        total += min(weight[rows & uncaptured & y].sum(), weight[rows & uncaptured & ~y].sum())
        uncaptured &= ~rows
    return total


@pytest.mark.parametrize("seed", range(36))
def test_objective_matches_brute_force(seed):
    size = 6 if seed < 12 else 5
    masks, *arguments = make_problem(seed, size)
    orders = [order for length in range(size + 1) for order in permutations(range(size), length)]
    solution = search_rule_list(pack_bits(masks), *arguments, max_nodes=10_000)
    assert solution.certified
    assert solution.objective == pytest.approx(
        min(compute_objective(o, masks, *arguments) for o in orders)
    )
    assert solution.objective == pytest.approx(compute_objective(solution.order, masks, *arguments))
    assert solution.nodes_expanded < len(orders) / 4


def test_node_limit_prevents_certification_and_objective_is_monotone_in_it():
    masks, *arguments = make_problem(1, 10)
    full = search_rule_list(pack_bits(masks), *arguments, max_nodes=100_000)
    limits = [1, 5, full.nodes_expanded - 1, full.nodes_expanded]
    solutions = [
        search_rule_list(pack_bits(masks), *arguments, max_nodes=limit) for limit in limits
    ]
    assert [solution.certified for solution in solutions] == [False, False, False, True]
    assert [solution.nodes_expanded for solution in solutions] == limits
    objectives = [compute_objective(solution.order, masks, *arguments) for solution in solutions]
    assert objectives == sorted(objectives, reverse=True) and objectives[0] > objectives[-1]


def test_equivalent_points_bound_prunes_the_root():
    # Seventy antecedents: more than the bits of one group number.
    masks = np.repeat(np.random.default_rng(0).random((70, 40)) < 0.5, 3, axis=1)
    y = np.tile([True, False, False], 40)
    solution = search_rule_list(pack_bits(masks), y, np.ones(120), 0.1, max_nodes=50)
    assert (solution.order, solution.certified, solution.nodes_expanded) == ((), True, 1)
