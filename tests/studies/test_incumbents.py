"""An incumbent's direction and missing scores, from a CSV file through both studies."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

RUN = ("run", "--datasets", "train.csv", "--target", "bad", "--out", "run", "--seeds", 0)
RUN += ("--serial", "--no-mlflow", "--no-cache")
RULES = (*RUN, "--learners", "decision_tree", "--budgets", "10%", "--folds", 2)


@pytest.fixture
def loans():
    rng = np.random.default_rng(0)
    debt = rng.permutation(3000) / 3000
    bad = rng.random(3000) < np.where(debt > 0.9, 0.7, 0.05 * debt)
    return pd.DataFrame({"debt": debt, "noise": rng.random(3000), "bad": bad.astype(int)})


def read_incumbent_results(name="incumbent"):
    results = pd.read_parquet("run/results.parquet")
    return results[results["learner"] == name]


def test_rules_study_learns_direction_and_rank_of_missing_scores(run_cli, loans):
    debt = loans["debt"]
    columns = {"risk": debt, "bureau": 900 - 600 * debt, "partial": -debt.where(debt <= 0.92)}
    loans.assign(**columns).to_csv("train.csv", index=False)
    run_cli(*RULES, "--incumbent", *columns)
    risk, bureau, partial = (read_incumbent_results(f"incumbent {name}") for name in columns)
    assert risk["recall_in_budget"].min() > 0.6
    assert bureau["recall"].tolist() == partial["recall"].tolist() == risk["recall"].tolist()
    assert bureau["higher_is_safer"].all() and not risk["higher_is_safer"].any()
    assert "count as safer on 2 of 2 folds" in Path("run/report.html").read_text()


def test_large_tie_of_missing_scores_does_not_block_the_budget(run_cli, loans):
    """The missing rows rank just below the top 2% by Gini, and are three times the budget."""
    rng, debt = np.random.default_rng(1), loans["debt"]
    bad_rate = np.select([debt > 0.98, debt < 0.3, debt > 0.88], [0.95, 0.4, 0.25], 0.02)
    frame = loans.assign(vendor=debt.where(debt >= 0.3), bad=1 * (rng.random(3000) < bad_rate))
    frame.to_csv("train.csv", index=False)
    run_cli(*RULES, "--incumbent", "vendor")
    assert read_incumbent_results()["alert_rate"].min() > 0.06


def test_test_rows_do_not_decide_the_direction(run_cli, loans):
    day = pd.Timestamp("2025-01-01") + pd.to_timedelta(np.arange(3000) // 10, "D")
    # A weak score that reverses in the last test period, enough to reverse the pooled Gini.
    weak_score = loans["debt"] + np.random.default_rng(1).normal(size=3000)
    vendor = np.where(np.arange(3000) < 2300, weak_score, 1000 * (0.9 - loans["debt"]))
    assert roc_auc_score(loans["bad"], vendor) < 0.5
    loans.assign(day=day, vendor=vendor).to_csv("train.csv", index=False)
    run_cli(*RULES, "--incumbent", "vendor", "--date", "day")
    assert read_incumbent_results()["higher_is_safer"].tolist() == [False, False]


def test_whitebox_study_ranks_missing_scores_by_the_training_rows(run_cli, loans):
    vendor = loans["debt"].where(loans["debt"] <= 0.9)
    loans.assign(vendor=vendor, bureau=-vendor).to_csv("train.csv", index=False)
    Path("study.yaml").write_text("{study: whitebox, grid: {alpha: 1, trees: 8, depth: 1}}")
    run_cli("run", "study.yaml", *RUN[1:], "--incumbent", "vendor", "bureau", "--allow-below-floor")
    report = loans.iloc[pd.read_parquet("run/splits.parquet").query("part == 'report'")["row"]]
    expected = 2 * roc_auc_score(report["bad"], report["debt"].clip(upper=0.9001)) - 1
    incumbents = pd.read_parquet("run/incumbents.parquet")
    assert incumbents["higher_is_safer"].tolist() == [False, True]
    assert incumbents["gini"].tolist() == pytest.approx([expected] * 2)


def test_ceiling_predictions_with_missing_values_are_rejected(run_cli, loans):
    loans.assign(vendor=loans["debt"].where(loans.index > 5)).to_csv("train.csv", index=False)
    Path("study.yaml").write_text("{study: whitebox, ceiling: {predictions: vendor}}")
    printed = run_cli("run", "study.yaml", *RUN[1:], "--incumbent", "vendor", code=2)
    assert "'vendor' must hold probabilities from 0 to 1, with none missing" in printed
