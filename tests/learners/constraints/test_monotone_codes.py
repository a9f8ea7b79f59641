"""A declared direction holds for every real value, next to special codes and beyond them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from distbench import compile_selected, decide, load_model
from distbench.core.values import SourceMetadata, ValueFormat
from distbench.data.dataset import Dataset
from distbench.learners.card.learner import CardLearner
from distbench.learners.corels.learner import Corels
from distbench.learners.frontier.learner import Frontier
from distbench.learners.steered.learner import SteeredRules

LEARNERS = [
    Frontier(10),
    SteeredRules(class_weights=2, schedules=1, trees=10),
    Corels(antecedents=40, class_weights=2),
    CardLearner(max_lines=8, alpha=1),
]
REAL_VALUES = np.array([*range(0, 200, 7), 199, 400, 650, 900, 996, 998, 1000, 1200, 1e6])


def make_accounts(direction, codes, code_risk):
    rng, row_count = np.random.default_rng(0), 3000
    days, is_code = rng.integers(0, 200, row_count), rng.random(row_count) < 0.08
    is_risky = days > 180 if direction > 0 else days < 20
    y = rng.random(row_count) < np.where(is_code, code_risk, np.where(is_risky, 0.8, 0.02))
    days = np.where(is_code, rng.choice(codes, row_count), days)
    return pd.DataFrame({"days": days.astype(float)}), y


@pytest.mark.parametrize(
    ("direction", "codes", "code_risk", "sign"),
    [(1, (999,), 0.02, 1), (-1, (997, 999), 0.9, 1), (1, (999,), 0.02, -1), (1, (190,), 0.02, 1)],
)
@pytest.mark.parametrize("learner", LEARNERS, ids=lambda learner: type(learner).__name__)
def test_score_is_monotone_in_real_values(learner, direction, codes, code_risk, sign):
    """With `sign` -1, the column and its codes are negated."""
    X, y = make_accounts(direction, codes, code_risk)
    origin = SourceMetadata(
        {"days": ValueFormat(special=tuple(sorted(sign * 1.0 * c for c in codes)))}
    )
    index = np.arange(len(y))
    rows = Dataset(sign * X, y, index, origin=origin, monotone={"days": sign * direction}).rows(
        index
    )
    model = learner.select(learner.generate(rows, 0), rows, 0.2).model
    scores = direction * model.score(pd.DataFrame({"days": sign * REAL_VALUES}))
    assert (np.diff(scores) >= 0).all() and scores[-1] > scores[0]


@pytest.mark.parametrize("max_lines", [None, 8])
@pytest.mark.parametrize(("direction", "code_risk"), [(1, 0.02), (-1, 0.9)])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_whitebox_and_floor_are_monotone_in_real_values(direction, code_risk, max_lines):
    X, y = make_accounts(direction, (999,), code_risk)
    result = compile_selected(
        X,
        y,
        monotone={"days": direction},
        max_lines=max_lines,
        grid={"alpha": 1} | ({} if max_lines else {"trees": 25, "depth": 2}),
        ceiling={"n_estimators": 5},
        keep=["days"],
        min_select_events=0,
        allow_below_floor=True,
        workers=1,
    )
    for model in (result.artifact, result.floor):
        scores = direction * np.array([decide(model, {"days": v})["score"] for v in REAL_VALUES])
        assert (np.diff(scores) >= 0).all() and scores[-1] > scores[0]


def test_shipped_card_alerts_on_real_values_around_the_code(run_cli):
    X, y = make_accounts(1, (999,), 0.02)
    X.assign(fraud=y).to_csv("accounts.csv", index=False)
    Path("study.yaml").write_text(
        "datasets: [{path: accounts.csv, target: fraud}]\nbudgets: [12%]\nfolds: 2\nseeds: [0]\n"
        "learners: [{name: card, alpha: 1}]\nmonotone: {Days: increasing}\n"
    )
    run_cli("run", "study.yaml", "--serial", "--no-mlflow", "--no-cache", "--out", "run")
    run_cli("ship", "run", "--learner", "card", "--budget", "12%", "--out", "model.json")
    model = load_model("model.json")
    alerts = [decide(model, {"days": days})["alert"] for days in (10, 400, 650, 998, 999, 1200)]
    assert alerts == [False, True, True, True, False, True]


@pytest.mark.parametrize("budget", [0.025, 0.03])
def test_frontier_prefers_a_risky_code_to_a_noise_rule_of_equal_size(budget):
    """The code's rule has one test in the search and two conditions in the model."""

    def make_rows(seed):
        rng = np.random.default_rng(seed)
        months = np.r_[[-9.0] * 50, [-8.0] * 40, rng.integers(0, 60, 1910)]
        y, index = rng.random(2000) < np.where(months == -8, 0.8, 0.01), np.arange(2000)
        origin = SourceMetadata({"months": ValueFormat(special=(-9.0, -8.0))})
        return Dataset(pd.DataFrame({"months": months}), y, index, origin=origin).rows(index)

    for seed in range(4):
        generated = Frontier().generate(make_rows(seed), seed)
        model = Frontier().select(generated, make_rows(10 + seed), budget).model
        assert model.score(pd.DataFrame({"months": [-8.0]})) > 0
