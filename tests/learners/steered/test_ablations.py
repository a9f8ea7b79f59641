from dataclasses import replace

import numpy as np
import pytest

from distbench.learners.steered.ablations import ARMS, COMPOSITION_POOL_SIZE, run_ablations
from distbench.learners.steered.learner import SteeredRules
from distbench.learners.steered.mining import RuleMiner

SMALL_LEARNER = SteeredRules(class_weights=3, schedules=3, trees=10)
BUDGETS = (0.0001, 0.02, 0.1)


def run_all_arms(generate, select):
    results = list(run_ablations(SMALL_LEARNER, generate, select, BUDGETS, seed=0))
    assert sorted(r[:3] for r in results) == sorted((*arm, b) for arm in ARMS for b in BUDGETS)
    return {result[:3]: result[3] for result in results}


def test_arms_share_two_grids_and_control_arms_match_the_learner(make_claims, monkeypatch):
    # Mislabelled rows produce highly correlated rules, for de-duplication to remove.
    generate, select = make_claims(0), make_claims(1)
    y = generate.y ^ (np.random.default_rng(0).random(len(generate)) < 0.02)
    generate = replace(generate, y=y, gain=1.0 * y)
    generated = SMALL_LEARNER.generate(generate, 0)
    fits, fit = [], RuleMiner.fit
    monkeypatch.setattr(RuleMiner, "fit", lambda *args: fits.append(args) or fit(*args))
    arms = run_all_arms(generate, select)
    assert len(fits) == 2 * 9
    assert {choice.facts["trees_fitted"] for choice in arms.values()} == {90}
    for budget in BUDGETS:
        model = SMALL_LEARNER.select(generated, select, budget).model
        for control in (("steering", "on"), ("path", "max_gain"), ("deduplication", "on")):
            assert arms[*control, budget].model == model
        assert arms["composition", "greedy", budget].model == model
    on, off = (arms["deduplication", arm, 0.1].facts["pool_rules"] for arm in ("on", "off"))
    assert on < off
    best, sampled = (arms["path", arm, 0.1].facts for arm in ("max_gain", "random"))
    assert best["candidate_rules"] != sampled["candidate_rules"]


@pytest.mark.parametrize("signal", [True, False])
def test_searches_share_one_pool_and_report_select_recall(make_claims, signal):
    select = make_claims(1, signal=signal)
    arms = run_all_arms(make_claims(0, signal=signal), select)
    for (_, _, budget), choice in arms.items():
        alerts = choice.model.score(select.X) > 0
        expected_recall = alerts[select.y].mean() * min(1, budget / alerts.mean())
        assert choice.facts["select_metric"] == pytest.approx(expected_recall)
    metadata = {arm: arms[study, arm, 0.1].facts for study, arm in ARMS if study == "composition"}
    (size,) = {entry["pool_rules"] for entry in metadata.values()}
    assert 1 < size <= COMPOSITION_POOL_SIZE
    exact, exhaustive = metadata["branch_and_bound"], metadata["exhaustive"]
    assert (
        exact["select_metric"] == exhaustive["select_metric"] >= metadata["greedy"]["select_metric"]
    )
    assert exact["nodes_expanded"] < exhaustive["nodes_expanded"]


def test_every_arm_reports_when_there_is_no_rule(make_rows):
    rows = make_rows({"same": np.ones(100)}, np.arange(100) < 10)
    assert {choice.facts["select_metric"] for choice in run_all_arms(rows, rows).values()} == {0}
