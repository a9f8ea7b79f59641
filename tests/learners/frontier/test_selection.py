"""Which rules `frontier` chooses when one strong rule is surrounded by noise."""

import numpy as np
import pandas as pd
import pytest

RUN = ("run", "--datasets", "train.csv", "--target", "fraud", "--special", -9, -8)
RUN += ("--learners", "frontier", "--serial", "--no-mlflow", "--no-cache", "--out", "run")


@pytest.fixture
def months(working_directory):
    """Write train.csv: code -8 marks 2% of rows at a risk of 80%, and -9 has one positive."""
    rng = np.random.default_rng(0)
    months = np.r_[[-9] * 100, [-8] * 80, rng.integers(0, 60, 3820)]
    fraud = rng.random(4000) < np.select([months == -8, months == -9], [0.8, 0], 0.01)
    fraud[0] = True
    pd.DataFrame({"months": months, "fraud": fraud * 1}).to_csv("train.csv", index=False)
    return months


def test_strong_rule_may_exceed_the_budget_on_select(run_cli, months):
    run_cli(*RUN, "--budgets", "2.2%", "--seeds", 0, 1, 2)
    results = pd.read_parquet("run/results.parquet")
    assert results["recall_in_budget"].min() > 0.35
    assert 0.022 < results["select_alert_rate"].max() <= 0.044


def test_confidence_forbids_exceeding_the_budget(run_cli, months):
    run_cli(*RUN, "--budgets", "2.2%", "--seeds", 0, "--confidence", 0.6)
    assert pd.read_parquet("run/results.parquet")["select_alert_rate"].max() <= 0.022


def test_no_shipped_rule_matches_a_single_positive(run_cli, months):
    run_cli(*RUN, "--budgets", "10%", "--seeds", 0, 1, "--folds", 2)
    assert -9 not in months[pd.read_parquet("run/alerts.parquet")["row"]]
    run_cli("ship", "run", "--learner", "frontier", "--budget", "10%", "--out", "model.json")
    run_cli("score", "model.json", "train.csv", "--out", "scores.csv")
    alerts = pd.read_csv("scores.csv")["alert"]
    assert alerts[months == -8].all()
    assert not alerts[months == -9].any()
