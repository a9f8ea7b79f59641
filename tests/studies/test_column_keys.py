"""Every key that names a column matches it whatever its case and spacing."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from distbench import CardClassifier, InputError, compile_trees, load_model, train_whitebox
from distbench.data.roles.column_keys import resolve_column_keys


@pytest.fixture
def loans():
    """The risk rises with `amount`, and is high at its lowest values too."""
    rng = np.random.default_rng(0)
    amount = rng.integers(0, 100, 1500)
    risk = np.where(amount < 10, 0.3, amount / 200)
    return pd.DataFrame({"amount": amount, "vendor": risk, "bad": rng.random(1500) < risk})


def test_exact_name_takes_precedence_and_ambiguous_keys_are_rejected():
    assert resolve_column_keys({"Age": 1}, ["age", "Age"], "monotone") == {"Age": 1}
    with pytest.raises(InputError, match="Unknown feature under `monotone`: 'AGE'"):
        resolve_column_keys({"AGE": 1}, ["age", "Age"], "monotone")
    with pytest.raises(InputError, match="`monotone` names the column 'age' twice"):
        resolve_column_keys({"age": 1, "Age": -1}, ["age"], "monotone")


def test_whitebox_study_matches_keys_to_columns(run_cli, loans):
    loans.to_csv("loans.csv", index=False)
    dataset = {"path": "loans.csv", "target": "bad", "incumbent": "vendor"}
    config = {
        "study": "whitebox",
        "datasets": [dataset | {"special": {"AMOUNT": [50]}}],
        "monotone": {"Amount": "increasing"},
        "reasons": {"Amount": {"default": "Amount is too high", 50: "Amount is unknown"}},
        "ceiling": {"predictions": "Vendor"},
        "grid": {"alpha": 1, "trees": 10, "depth": 1},
        "seeds": [0],
        "allow_below_floor": True,
    }
    Path("study.yaml").write_text(json.dumps(config))
    run_cli("run", "study.yaml", "--serial", "--no-mlflow", "--no-cache", "--out", "run")
    (path,) = Path("run/models").glob("*whitebox*.json")
    (entry,) = load_model(path).document["inputs"]
    assert (entry["name"], entry["monotone"]) == ("amount", 1)
    assert "Amount is too high" in json.dumps(entry)


def test_functions_match_keys_to_columns(loans):
    X, y, monotone = loans[["amount"]], loans.bad, {"Amount": "increasing"}
    grid = pd.DataFrame({"amount": np.arange(100.0)})
    trees = train_whitebox(X, y, trees=10, monotone=monotone)
    card = CardClassifier(alpha=1, monotone=monotone).fit(X, y)
    for scores in (trees.score(grid), card.decision_function(grid)):
        assert (np.diff(scores) >= 0).all() and np.ptp(scores) > 0
    assert compile_trees(trees, X, y, monotone=monotone).document["inputs"][0]["monotone"] == 1
