"""The threshold below a large tie, through `run` and `ship`."""

import numpy as np
import pandas as pd
import pytest

RUN = ("run", "--datasets", "train.csv", "--target", "fraud", "--out", "run", "--seeds", 0)
RUN += ("--serial", "--no-mlflow", "--no-cache", "--budgets", "5%", "--learners", "decision_tree")
SHIP = ("ship", "run", "--learner", "decision_tree", "--budget", "5%", "--serial")


@pytest.fixture(autouse=True)
def write_tied_scores(working_directory):
    """1% of rows score just above a tie of 6.5%."""
    rng = np.random.default_rng(0)
    level = rng.choice(3, 9000, p=[0.925, 0.065, 0.01])
    fraud = rng.random(9000) < np.array([0.03, 0.55, 0.95])[level]
    frame = pd.DataFrame({"level": level, "vendor": level / 3, "fraud": fraud.astype(int)})
    frame.to_csv("train.csv", index=False)


@pytest.mark.parametrize("flags", [(), ("--tune", 2)], ids=["default", "tuned"])
def test_next_tie_group_is_flagged_and_overshoot_is_reported(run_cli, flags):
    printed = " ".join(run_cli(*RUN, "--incumbent", "vendor", *flags).split())
    results = pd.read_parquet("run/results.parquet")
    assert results["select_alert_rate"].between(0.05, 0.1).all()
    assert results["recall_in_budget"].min() > 0.3
    assert "It is over budget" in printed
    if flags:
        assert pd.read_parquet("run/trials.parquet")["recall_in_budget"].max() > 0.3

    shipped = " ".join(run_cli(*SHIP).split())
    tree = results[results["learner"] == "decision_tree"]
    recall_in_budget = f"{tree['recall_in_budget'].mean():.1%}"
    assert f"catches {recall_in_budget}" in printed
    assert f"recall in budget {recall_in_budget}" in shipped
    assert f"over budget too, recall is {tree['recall'].mean():.1%}" in shipped
    assert "over budget on the select rows" in shipped


def test_next_tie_group_is_not_flagged_with_confidence(run_cli):
    run_cli(*RUN, "--incumbent", "vendor", "--confidence", "99.9%")
    results = pd.read_parquet("run/results.parquet")
    assert results["select_alert_rate"].max() < 0.025
    assert results["recall_without_confidence"].min() > 0.3
    shipped = " ".join(run_cli(*SHIP).split())
    assert "with 99.9% confidence" in shipped
    assert "over budget" not in shipped
