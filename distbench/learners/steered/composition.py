"""Budgeted maximum coverage: the OR of a pool's rules with the most gain within a cost limit.

Each search selects at most `max_rules` rules, whose alerts weigh at most `alert_capacity`. Ties
in gain go to the lower cost, then to fewer rules.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from distbench.learners.coverage import BitsetSummer, unpack_bits
from distbench.learners.steered.shortlist import Shortlist

# Exhaustive search allocates several arrays with one entry per subset of the pool.
MAX_EXHAUSTIVE_POOL = 20


@dataclass(frozen=True)
class Composition:
    """The indices of the selected rules in the pool, and the number of rule sets evaluated."""

    rule_indices: tuple[int, ...]
    nodes_expanded: int


class _CompositionNode(NamedTuple):
    """A set of rules, the bitset of the rows that it covers, and their total gain and cost."""

    rule_indices: tuple[int, ...]
    covered: np.ndarray
    gain: float
    cost: float

    @classmethod
    def create_root(cls, pool: Shortlist) -> _CompositionNode:
        return cls((), np.zeros(pool.bits.shape[1], dtype=pool.bits.dtype), 0.0, 0.0)

    def with_rule(self, pool: Shortlist, rule: int, gain: float, cost: float) -> _CompositionNode:
        """Return this node with `rule` added, whose marginal gain and cost are given."""
        covered = self.covered | pool.bits[rule]
        return _CompositionNode(
            (*self.rule_indices, int(rule)), covered, self.gain + gain, self.cost + cost
        )

    def compute_sort_key(self) -> tuple[float, float, int]:
        """Return a key that is greater for a better node."""
        return self.gain, -self.cost, -len(self.rule_indices)


def _rank_feasible_rules(
    pool: Shortlist, node: _CompositionNode, rules: np.ndarray, alert_capacity: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the `rules` that add gain to `node` and fit, best first, with marginal gain and cost.

    Coverage only grows under OR, so a rule rejected here is useless in every descendant too.
    """
    new_rows = pool.bits[rules] & ~node.covered
    gains, costs = pool.gain(new_rows), pool.cost(new_rows)
    is_feasible = (gains > 0) & (node.cost + costs <= alert_capacity)
    order = np.lexsort((rules, costs, -gains))
    order = order[is_feasible[order]]
    return rules[order], gains[order], costs[order]


def compose_greedy(pool: Shortlist, alert_capacity: float, max_rules: int) -> Composition:
    """Repeatedly add the feasible rule with the most marginal gain. No 1 − 1/e bound holds."""
    return compose_beam(pool, alert_capacity, max_rules, width=1)


def compose_beam(pool: Shortlist, alert_capacity: float, max_rules: int, width: int) -> Composition:
    """Run a beam search that extends the `width` best sets of each size by one rule."""
    best, evaluation_count = _CompositionNode.create_root(pool), 0
    beam = [(best, np.arange(len(pool.rules)))]
    for _ in range(max_rules):
        children: dict[frozenset[int], tuple[_CompositionNode, np.ndarray]] = {}
        for node, candidates in beam:
            evaluation_count += len(candidates)
            rules, gains, costs = _rank_feasible_rules(pool, node, candidates, alert_capacity)
            for rule, gain, cost in zip(rules[:width], gains, costs, strict=False):
                child = node.with_rule(pool, rule, gain, cost)
                children.setdefault(frozenset(child.rule_indices), (child, rules[rules != rule]))
        beam = sorted(
            children.values(), key=lambda entry: entry[0].compute_sort_key(), reverse=True
        )[:width]
        if not beam:
            break
        best = max(best, beam[0][0], key=_CompositionNode.compute_sort_key)
    return Composition(best.rule_indices, evaluation_count)


def compose_branch_and_bound(pool: Shortlist, alert_capacity: float, max_rules: int) -> Composition:
    """Return the optimal set, by a depth-first search that prunes on cost and on a gain bound."""
    best, evaluation_count = _CompositionNode.create_root(pool), 0

    def visit_node(node: _CompositionNode, candidates: np.ndarray) -> None:
        nonlocal best, evaluation_count
        evaluation_count += len(candidates)
        rules, gains, costs = _rank_feasible_rules(pool, node, candidates, alert_capacity)
        free_slots = max_rules - len(node.rule_indices)
        # Branch i takes rule i and may add only later rules. Its gain is at most that of their
        # union, and at most the sum of the best `free_slots` marginal gains.
        reversed_unions = np.bitwise_or.accumulate(pool.bits[rules[::-1]])
        union_gains = pool.gain(reversed_unions & ~node.covered)[::-1]
        for i, rule in enumerate(rules):
            child = node.with_rule(pool, rule, gains[i], costs[i])
            best = max(best, child, key=_CompositionNode.compute_sort_key)
            bound = node.gain + min(union_gains[i], gains[i : i + free_slots].sum())
            can_improve = (
                bound,
                -child.cost,
                -len(child.rule_indices) - 1,
            ) > best.compute_sort_key()
            if can_improve and free_slots > 1 and i + 1 < len(rules):
                visit_node(child, rules[i + 1 :])

    visit_node(best, np.arange(len(pool.rules)))
    return Composition(best.rule_indices, evaluation_count)


def compose_exhaustive(pool: Shortlist, alert_capacity: float, max_rules: int) -> Composition:
    """Return the optimal set, by evaluating every subset of `pool`.

    A subset is an integer whose bit i stands for rule i. Raises `ValueError` if the pool has more
    than `MAX_EXHAUSTIVE_POOL` rules.
    """
    rule_count = len(pool.rules)
    if rule_count > MAX_EXHAUSTIVE_POOL:
        raise ValueError(
            f"Exhaustive search supports at most {MAX_EXHAUSTIVE_POOL} rules, not {rule_count}."
        )
    row_subsets = np.zeros(len(pool.cost.values), dtype=np.int64)
    for rule, bitset in enumerate(pool.bits):
        row_subsets[unpack_bits(bitset, len(row_subsets))] += 1 << rule
    gains = _sum_coverage_by_subset(row_subsets, pool.gain.values, rule_count)
    costs = _sum_coverage_by_subset(row_subsets, pool.cost.values, rule_count)
    sizes = np.bitwise_count(np.arange(1 << rule_count))
    is_small_enough = sizes <= max_rules
    subsets = np.flatnonzero(is_small_enough & (costs <= alert_capacity))
    # Equal sums of fractional weights can differ in their last digits.
    for loss in (-gains, costs, sizes):
        min_loss = loss[subsets].min()
        subsets = subsets[loss[subsets] <= min_loss + abs(min_loss) * 1e-12]
    rule_indices = tuple(rule for rule in range(rule_count) if (subsets[0] >> rule) & 1)
    return Composition(rule_indices, int(is_small_enough.sum()) - 1)


def _sum_coverage_by_subset(
    row_subsets: np.ndarray, values: np.ndarray, rule_count: int
) -> np.ndarray:
    """Return the sum of `values` over the rows that each subset covers: shape (2 ** rule_count,).

    `row_subsets[i]` is the subset of rules that match row i. A subset misses the rows whose
    matching rules all lie in its complement, so one pass over the rows is enough.
    """
    sums = np.bincount(row_subsets, values * (row_subsets > 0), minlength=1 << rule_count)
    # Sum over subsets: sums[s] becomes the total of the rows whose matching rules are all in s.
    for rule in range(rule_count):
        by_rule_bit = sums.reshape(-1, 2, 1 << rule)
        by_rule_bit[:, 1] += by_rule_bit[:, 0]
    # Reversing the array maps each subset to its complement.
    return sums[-1] - sums[::-1]


def compose_greedy_f1(pool: Shortlist, positives: BitsetSummer, max_rules: int) -> Composition:
    """Repeatedly add the rule that raises F1 most, ignoring the alert budget."""
    covered = _CompositionNode.create_root(pool).covered
    best_f1, evaluation_count = 0.0, 0
    selected: list[int] = []
    candidates = np.arange(len(pool.rules))
    while len(candidates) and len(selected) < max_rules:
        evaluation_count += len(candidates)
        unions = pool.bits[candidates] | covered
        f1 = 2 * positives(unions) / (pool.cost(unions) + positives.total)
        best_index = f1.argmax()
        if f1[best_index] <= best_f1:
            break
        selected.append(int(candidates[best_index]))
        covered, best_f1 = unions[best_index], f1[best_index]
        candidates = np.delete(candidates, best_index)
    return Composition(tuple(selected), evaluation_count)
