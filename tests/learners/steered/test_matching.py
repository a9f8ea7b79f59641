"""The `candidate_rules` setting gives all four rule miners the same number of candidates."""

from dataclasses import replace

import numpy as np
import pytest

from distbench.core.errors import InputError
from distbench.learners import encoding
from distbench.learners.baselines.rulefit import RuleFit
from distbench.learners.baselines.skope_rules import SkopeRules
from distbench.learners.catalog import LearnerSpec, build_learner
from distbench.learners.isolation import isolate_library_fit
from distbench.learners.steered.ablations import run_ablations
from distbench.learners.steered.learner import SteeredRules
from tests.requirements import require_module

GRID = {"class_weights": 2, "schedules": 2}
MINERS = {"steered_rules": GRID, "iguanas": GRID, "rulefit": {"max_rules": 4}, "skope_rules": {}}


def count_mined_rules(name, rows, target_count):
    if name == "iguanas":
        require_module("iguanas")
    learner = build_learner(LearnerSpec(name=name, candidate_rules=target_count, **MINERS[name]))
    return learner.select(learner.generate(rows, 0), rows, 0.1).facts["candidate_rules"]


@pytest.mark.parametrize("name", MINERS)
@pytest.mark.parametrize("target_count", [1, 45])
def test_each_miner_reaches_the_count(name, target_count, train_rows):
    assert count_mined_rules(name, train_rows, target_count) == target_count


@pytest.mark.parametrize("name", MINERS)
def test_mining_stops_when_distinct_rules_are_exhausted(name, make_rows):
    flag = np.arange(200) % 4 == 0
    assert 1 <= count_mined_rules(name, make_rows({"flag": flag * 1.0}, flag), 12) <= 2


@pytest.mark.parametrize("name", MINERS)
def test_zero_candidate_rules_is_rejected(name):
    with pytest.raises(InputError, match="candidate_rules"):
        build_learner(LearnerSpec(name=name, candidate_rules=0))


@pytest.mark.parametrize(
    "learner", [RuleFit(n_estimators=5, max_rules=6), SkopeRules(n_estimators=5)]
)
def test_matching_the_rule_count_of_an_ensemble_reproduces_it(learner, train_rows):
    expected = learner.generate(train_rows, 0)
    matched = replace(learner, n_estimators=1, candidate_rules=expected.facts["candidate_rules"])
    assert matched.generate(train_rows, 0) == expected


def test_candidate_count_equals_distinct_library_rules(train_rows):
    learner, values = (
        SkopeRules(n_estimators=8, max_depth=2),
        encoding.numbers(train_rows).matrix(train_rows.X),
    )
    with isolate_library_fit(0):
        by_tree = (
            learner.estimator(0, 0.1)
            .fit(values, train_rows.y)
            ._extract_rules(values, train_rows.y)[0]
        )
    from imodels.util.rule import Rule

    rules = [Rule(text) for texts in by_tree for text in texts]
    assert learner.generate(train_rows, 0).facts["candidate_rules"] == len(set(rules)) < len(rules)


def test_ablations_keep_the_count(train_rows, test_rows):
    arms = run_ablations(SteeredRules(**GRID, candidate_rules=10), train_rows, test_rows, [0.1], 0)
    assert {choice.facts["candidate_rules"] for *_, choice in arms} == {10}
