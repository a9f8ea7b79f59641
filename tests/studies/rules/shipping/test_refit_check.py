"""What `ship` compares a refit with, and which run directories it trusts."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import distbench

RUN = ("run", "--datasets", "train.csv", "--target", "bad", "--out", "run", "--seeds", 0)
RUN += ("--serial", "--no-mlflow", "--no-cache", "--budgets", "10%", "--folds", 2, "--date", "day")
SHIP = ("ship", "run", "--budget", "10%", "--out", "model.json", "--learner")
FIXED_RULE = """
from distbench.model.conditions import Compare, Rule
from distbench.model.scorers import RuleSet

class FixedRule:
    def generate(self, rows, seed):
        test = (">", 91) if len(rows) < 2800 else {refit_test}
        return RuleSet((Rule((Compare("amount", *test),)),))

    def select(self, rules, rows, budget):
        return rules
"""


def write_rising_base_rate(early_rate, late_rate, rule_precision):
    rng, index = np.random.default_rng(0), np.arange(6000)
    amount = rng.uniform(0, 100, 6000).round(2)
    bad_rate = np.where(amount > 91, rule_precision, np.where(index < 4200, early_rate, late_rate))
    day = pd.Timestamp("2026-01-01") + pd.to_timedelta(index // 20, "D")
    frame = pd.DataFrame({"day": day, "amount": amount, "bad": 1 * (rng.random(6000) < bad_rate)})
    frame.to_csv("train.csv", index=False)


@pytest.mark.parametrize(
    "rates", [(0.05, 0.15, 0.9), (0.01, 0.06, 0.35)], ids=["above_budget", "below_budget"]
)
def test_generating_rule_ships_after_the_base_rate_has_risen(run_cli, rates):
    write_rising_base_rate(*rates)
    Path("rule.py").write_text(FIXED_RULE.format(refit_test=(">", 91)))
    run_cli(*RUN, "--learners", "rule.py")
    assert "The base rate has risen" in run_cli(*SHIP, "rule")
    assert distbench.load_model("model.json").metadata["fits"] == 1


def test_wrong_rule_is_rejected_despite_rising_base_rate(run_cli):
    write_rising_base_rate(0.05, 0.15, 0.9)
    Path("rule.py").write_text(FIXED_RULE.format(refit_test=("<", 9)))
    run_cli(*RUN, "--learners", "rule.py")
    assert "would not be true" in " ".join(run_cli(*SHIP, "rule", code=1).split())


def test_data_directory_may_be_a_string_and_edited_results_are_rejected(run_cli):
    write_rising_base_rate(0.05, 0.05, 0.8)
    run_cli(*RUN, "--learners", "decision_tree")
    Path("moved").mkdir()
    Path("train.csv").rename("moved/train.csv")
    assert distbench.ship("run", "decision_tree", "10%", data="moved").path.exists()

    pd.read_parquet("run/results.parquet")[:1].to_parquet("run/results.parquet")
    assert "SHA-256" in run_cli(*SHIP, "decision_tree", "--data", "moved", code=2)
    assert not Path("model.json").exists()
