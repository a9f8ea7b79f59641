"""Retirement of live rules against brute force, and live files with unusual names."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import distbench
from distbench.data.dataset import Dataset
from distbench.studies.rules.live_rules import build_live_table


def retire_by_brute_force(masks, row_values):
    """Return, by index of each retired rule, the number of alerts that its retirement frees."""
    freed_counts = {}
    while remaining := [index for index in range(len(masks)) if index not in freed_counts]:
        is_exclusive = masks[remaining].sum(axis=0) == 1
        exclusive_values = {
            index: row_values[masks[index] & is_exclusive].sum() for index in remaining
        }
        if exclusive_values[worst := min(exclusive_values, key=exclusive_values.get)] > 0:
            break
        freed_counts[worst] = (masks[worst] & is_exclusive).sum()
    return freed_counts


@pytest.mark.parametrize("seed", range(20))
def test_retired_rules_equal_brute_force(seed):
    rng = np.random.default_rng(seed)
    masks = rng.random((25, 200)) < rng.random((25, 1)) * 0.15
    y, amount = rng.random(200) < 0.2, rng.integers(1, 40, 200).astype(float)
    live = {f"rule {index}": mask for index, mask in enumerate(masks)}
    dataset = Dataset(
        X=pd.DataFrame(index=range(200)),
        y=y,
        row=np.arange(200),
        amount=amount,
        live_rule_alerts=live,
    )
    table = build_live_table(dataset, review_cost=4)
    expected = retire_by_brute_force(masks, y * amount - 4)
    assert table.loc[table["retire"], "frees"].to_dict() == expected


def test_ship_accepts_an_apostrophe_and_keeps_edited_rule_files(run_cli):
    rng = np.random.default_rng(0)
    amount = rng.lognormal(5, 1, 2000).round(2)
    fraud = rng.random(2000) < np.where(amount > 600, 0.6, 0.02)
    frame = pd.DataFrame({"amount": amount, "customer's age": rng.integers(18, 80, 2000)})
    frame.assign(fraud=fraud).to_csv("claims.csv", index=False)
    Path("live.sql").write_text("[customer's age] > 77;")
    run_cli(
        *("run", "--datasets", "claims.csv", "--target", "fraud", "--live-rules", "live.sql"),
        *("--learners", "decision_tree", "--budgets", "15%", "--folds", 2, "--seeds", 0),
        *("--serial", "--no-mlflow", "--no-cache", "--out", "run"),
    )
    ship = ["ship", "run", "--learner", "decision_tree", "--budget", "15%", "--out", "model.json"]
    run_cli(*ship)
    assert distbench.load_model("model.json").document["format_version"] == 3
    assert set(distbench.load_model("model-all.sql").inputs) == {"amount", "customer's age"}
    edited = Path("model-all.sql").read_text() + "OR amount > 9000\n"
    Path("model-all.sql").write_text(edited)
    assert "model-all.sql was edited" in run_cli(*ship, code=2)
    assert Path("model-all.sql").read_text() == edited
