"""Four ablation studies, each of which changes one step of `steered_rules`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from distbench.data.dataset import Rows
from distbench.learners.coverage import BitsetSummer
from distbench.learners.protocol import Choice
from distbench.learners.steered import composition
from distbench.learners.steered.composition import Composition
from distbench.learners.steered.learner import MinedRules, SteeredRules, take_composed_rules
from distbench.learners.steered.mining import RuleMiner, iter_random_paths
from distbench.learners.steered.shortlist import Shortlist, build_shortlist, drop_correlated_rules
from distbench.metrics.operating_point import compute_alert_capacity, compute_recall_in_budget

# Exhaustive search evaluates 2 ** this many subsets. The other searches get the same pool.
COMPOSITION_POOL_SIZE = 16

_SEARCHES: dict[str, Callable[[Shortlist, float, int], Composition]] = {
    "greedy": composition.compose_greedy,
    "beam_4": partial(composition.compose_beam, width=4),
    "branch_and_bound": composition.compose_branch_and_bound,
    "exhaustive": composition.compose_exhaustive,
}

# (study, arm) pairs. The first arm of each study is the unmodified method.
ARMS: tuple[tuple[str, str], ...] = (
    ("steering", "on"),
    ("steering", "off"),
    ("path", "max_gain"),
    ("path", "random"),
    ("deduplication", "on"),
    ("deduplication", "off"),
    *(("composition", arm) for arm in (*_SEARCHES, "greedy_f1")),
)


def run_ablations(
    learner: SteeredRules, generate: Rows, select: Rows, budgets: Sequence[float], seed: int
) -> Iterator[tuple[str, str, float, Choice]]:
    """Yield `(study, arm, budget, choice)` for each of `ARMS` and `budgets`, on one fold."""
    steered, unsteered, random_paths = _mine_candidate_variants(learner, generate, seed)
    shortlist = build_shortlist(steered.list_supported_rules(select), select, learner)
    pool = drop_correlated_rules(shortlist, learner.max_correlation)

    def build_pool(candidates: MinedRules) -> Shortlist:
        best_rules = build_shortlist(candidates.list_supported_rules(select), select, learner)
        return drop_correlated_rules(best_rules, learner.max_correlation)

    variants = [
        ([("steering", "on"), ("path", "max_gain"), ("deduplication", "on")], steered, pool),
        ([("steering", "off")], unsteered, build_pool(unsteered)),
        ([("path", "random")], random_paths, build_pool(random_paths)),
        ([("deduplication", "off")], steered, shortlist),
    ]
    positives, max_rules = BitsetSummer(select.weight * select.y), learner.max_rules
    for budget in budgets:
        alert_capacity = compute_alert_capacity(budget, pool.cost.total)
        for arms, candidates, variant_pool in variants:
            result = composition.compose_greedy(variant_pool, alert_capacity, max_rules)
            choice = _build_choice(candidates, variant_pool, result, budget)
            yield from ((study, arm, budget, choice) for study, arm in arms)
        small_pool = _build_composition_pool(pool, alert_capacity, max_rules)
        results = {
            arm: compose(small_pool, alert_capacity, max_rules)
            for arm, compose in _SEARCHES.items()
        }
        results["greedy_f1"] = composition.compose_greedy_f1(small_pool, positives, max_rules)
        for arm, result in results.items():
            yield "composition", arm, budget, _build_choice(steered, small_pool, result, budget)


def _mine_candidate_variants(
    learner: SteeredRules, rows: Rows, seed: int
) -> tuple[MinedRules, MinedRules, MinedRules]:
    """Return steered, unsteered and random-path candidates, from one binning and two grids."""
    miner = RuleMiner(rows, learner.depth, learner.learning_rate, seed)
    fits = learner.fit_grid(miner, rows)
    # For equal compute, a finer grid of class weights replaces the schedules.
    unsteered = replace(learner, schedules=1, class_weights=len(fits))
    return (
        learner.extract_candidates(miner, fits),
        learner.extract_candidates(miner, unsteered.fit_grid(miner, rows)),
        learner.extract_candidates(
            miner, fits, partial(iter_random_paths, rng=np.random.default_rng(seed))
        ),
    )


def _build_composition_pool(pool: Shortlist, alert_capacity: float, max_rules: int) -> Shortlist:
    """Return up to `COMPOSITION_POOL_SIZE` rules, by repeated greedy search on the unused rules.

    These fit the budget and complement each other. The top rules by WRAcc are so similar that
    every search would find the same poor set among them.
    """
    selected: list[int] = []
    while len(selected) < COMPOSITION_POOL_SIZE:
        remaining = np.delete(np.arange(len(pool.rules)), selected)
        result = composition.compose_greedy(pool.take(remaining), alert_capacity, max_rules)
        if not result.rule_indices:
            break
        selected += remaining[list(result.rule_indices)].tolist()
    rule_indices = selected or range(len(pool.rules))
    return pool.take(sorted(rule_indices[:COMPOSITION_POOL_SIZE]))


def _build_choice(
    candidates: MinedRules, pool: Shortlist, result: Composition, budget: float
) -> Choice:
    """Return the model of `result`, with its recall in budget on select among the metadata."""
    selected = take_composed_rules(result, pool)
    alerts = np.bitwise_or.reduce(selected.bits, keepdims=True)
    recall = pool.gain(alerts).item() / (pool.gain.total or 1)
    alert_rate = pool.cost(alerts).item() / pool.cost.total
    metadata = {
        **candidates.build_metadata(),
        "pool_rules": len(pool.rules),
        "select_metric": compute_recall_in_budget(recall, alert_rate, budget),
        "nodes_expanded": result.nodes_expanded,
    }
    return Choice(candidates.to_rule_set(selected.rules), metadata)
