"""Reasons and missing values of a card, a floor and trees, from `run` to `score` and `export`."""

import json
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

import distbench
from distbench.core.errors import InputError

REASONS = {
    "income": "Income is too low",  # the risk is high at both ends
    "balance": {"low": "Balance is too low", "high": "Balance is too high"},
    "debt": "Debt is too high",
    "age": "Too young",
}
MODEL_SETTINGS = {
    "card": {"max_lines": 14, "points": {}, "grid": {"alpha": 1, "lines": 14, "pairs": [True]}},
    "trees": {"grid": {"alpha": 1, "trees": 30, "depth": 2}},
}
SAFE_APPLICANT = {"income": 60_000, "balance": 50, "debt": 0.1, "age": 70}


def generate_loans(row_count=6000):
    rng = np.random.default_rng(0)
    loans = pd.DataFrame(
        {
            "income": rng.lognormal(11, 0.6, row_count).round(-2),
            "balance": rng.integers(0, 100, row_count),
            "debt": rng.random(row_count).round(2),
            "age": rng.integers(18, 81, row_count),
        }
    )
    log_odds = -3.5 + 2 * (loans["income"] < 30_000) + 2.5 * (loans["income"] > 150_000)
    log_odds += 2 * ~loans["balance"].between(12, 88)
    log_odds += 2.5 * ((loans["age"] <= 60) & (loans["debt"] > 0.6))
    return loans.assign(bad=(rng.logistic(size=row_count) < log_odds).astype(int))


@pytest.mark.parametrize("kind", MODEL_SETTINGS)
def test_commands_return_correct_reasons_and_impute_medians(kind, run_cli, working_directory):
    loans = generate_loans()
    loans.to_csv("loans.csv", index=False)
    config = {
        "study": "whitebox",
        "datasets": [{"path": "loans.csv", "target": "bad"}],
        "reasons": REASONS,
        "monotone": {"debt": "increasing"},
        "allow_below_floor": True,
        "min_select_events": 50,
        "ceiling": {"n_estimators": 20, "max_depth": 3},
    }
    (working_directory / "config.yaml").write_text(json.dumps(config | MODEL_SETTINGS[kind]))
    run_cli("run", "config.yaml", "--out", "run", "--serial", "--no-mlflow", "--no-cache")
    changes = [
        {"income": 900_000},
        {"balance": 0},
        {"balance": 99},
        {"debt": 1.0, "age": 30},
        {"debt": 0.9, "age": loans["age"].median()},
        {"debt": 0.9, "age": None},
    ]
    applicants = pd.DataFrame([SAFE_APPLICANT | change for change in changes])
    applicants = pd.concat([applicants, loans[:40].drop(columns="bad")], ignore_index=True)
    applicants.to_csv("new.csv", index=False)
    model_paths = list((working_directory / "run/models").glob("*.json"))
    assert len(model_paths) == 2  # the model and the floor
    for index, path in enumerate(model_paths):
        run_cli("score", path, "new.csv", "--reasons", "--out", f"scores{index}.parquet")
        scores, model = pd.read_parquet(f"scores{index}.parquet"), distbench.load_model(path)
        assert model.document["format_version"] == 3
        assert scores["reason_1"][0].startswith("income > ")
        assert scores["reason_1"][1:3].tolist() == ["Balance is too low", "Balance is too high"]
        assert "Debt is too high" in scores.loc[3, ["reason_1", "reason_2"]].tolist()
        assert scores["score"][4] == scores["score"][5]

        reason_columns = list(scores.filter(like="reason_"))
        with closing(sqlite3.connect(":memory:")) as database:
            applicants.to_sql("loans", database)
            in_sql = pd.read_sql(run_cli("export", path, "--table", "loans", "--reasons"), database)
        for name in reason_columns:
            assert in_sql[f"distbench_{name}"].dropna().to_dict() == scores[name].dropna().to_dict()

        for row_index, name in scores.filter(like="_feature").stack().dropna().items():
            values = np.unique(loans[name])
            varied = applicants.loc[[row_index[0]] * len(values)].assign(**{name: values})
            risks = model.direction * model.score(varied)["score"]
            assert risks.min() < model.direction * scores["score"][row_index[0]]

        (check,) = (item for item in distbench.validate(model.document) if item.number == 8)
        assert check.status == "passed"
        assert "'income'" in check.detail.partition("not monotone")[2]


def test_side_texts_on_a_category_are_rejected():
    loans = generate_loans(2000).assign(home=["own", "rent"] * 1000)
    with pytest.raises(InputError, match="'home', which is categorical"):
        distbench.compile_selected(
            loans.drop(columns="bad"), loans["bad"], reasons={"home": {"low": "Low"}}, workers=1
        )
