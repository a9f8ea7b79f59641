import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from distbench.data.dataset import Dataset
from distbench.learners import conformance
from distbench.learners.frontier import augmentation
from distbench.learners.frontier.learner import Frontier
from distbench.metrics.operating_point import compute_alert_capacity, compute_recall_in_budget
from distbench.model.scorers import count_conditions


def build_rows(X, y, **roles):
    row_indices = np.arange(len(y))
    return Dataset(X, np.asarray(y), row_indices, **roles).rows(row_indices, by_amount=True)


def make_rule_based_rows(seed, size=2000):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.integers(0, 20, (size, 4)).astype(float), columns=[*"abcd"])
    X["shop"] = pd.Categorical(rng.choice([*"pqrstuvw"], size))
    return build_rows(X, ((X.a > 15) & (X.b <= 3)) | ((X.c > 16) & X.shop.isin(["p", "t"])))


def make_logistic_rows(seed, size=1500, signal=2.0, **roles):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(size, 3)), columns=[*"abc"])
    return build_rows(X, signal * (X.a + X.b) + rng.logistic(size=size) > 2.5 + signal, **roles)


def fit_choice(make_split, budget, learner=Frontier()):  # noqa: B008
    return learner.select(learner.generate(make_split(0), 0), make_split(1), budget)


def test_passes_conformance_checks():
    assert [outcome for outcome in conformance.check(Frontier(4)) if outcome[1]] == []


def test_recovers_exactly_the_true_rules():
    model, test = fit_choice(make_rule_based_rows, 0.15).model, make_rule_based_rows(2)
    assert (model.score(test.X) == test.y).all()
    assert count_conditions(model) == 5


def test_combines_frequent_flags_to_fit_a_small_budget():
    def make_flag_rows(seed):
        rng = np.random.default_rng(seed)
        X = pd.DataFrame(rng.integers(0, 2, (3000, 8)).astype(float), columns=[*"abcdefgh"])
        X["noise"] = rng.normal(size=3000)
        return build_rows(X, X[[*"abcde"]].all(axis=1))

    assert fit_choice(make_flag_rows, 0.045).model.text() == " AND ".join(
        f"{name} > 0.5" for name in "abcde"
    )


@pytest.mark.parametrize("budget", [0.01, 0.05, 0.3])
def test_every_set_of_the_curve_fits_the_budget_by_weight(budget):
    def make_weighted_rows(seed):
        return make_logistic_rows(
            seed, weight=np.where(make_logistic_rows(seed).X.a > 0.5, 3.0, 1.0)
        )

    choice, select = fit_choice(make_weighted_rows, budget, Frontier(5)), make_weighted_rows(1)
    # At 1%, every third condition that the search finds lacks support.
    sizes = [1, 2, 4, 5] if budget == 0.01 else [1, 2, 3, 4, 5]
    assert [count_conditions(model) for model in choice.curve] == sizes
    assert choice.model in choice.curve
    for model in choice.curve:
        alerts = model.score(select.X) @ select.weight
        assert 0 < alerts <= compute_alert_capacity(budget, select.weight.sum())


def test_alert_rate_is_near_the_budget():
    model = fit_choice(lambda seed: make_logistic_rows(seed, 6000), 0.05).model
    assert 0.04 < model.score(make_logistic_rows(2, 50_000).X).mean() < 0.056


def test_infeasible_budget_returns_the_best_rule_above_it():
    x = np.tile([0.0, 0.0, 0.0, 1.0], 50)
    model = fit_choice(lambda _: build_rows(pd.DataFrame({"x": x}), x > 0), 0.01).model
    assert model.text() == "x > 0.5"


def test_random_labels_give_chance_level_recall():
    def make_noise_rows(seed, size=1500):
        return make_logistic_rows(seed, size, signal=0)

    test = make_noise_rows(2, 100_000)
    flagged = fit_choice(make_noise_rows, 0.05).model.score(test.X)
    assert compute_recall_in_budget(flagged[test.y].mean(), flagged.mean(), 0.05) < 0.057


def test_amounts_increase_the_flagged_value():
    def make_rows_with_amounts(seed):
        return make_logistic_rows(
            seed, 3000, amount=np.exp(2 * make_logistic_rows(seed, 3000).X.c.to_numpy())
        )

    test = make_rows_with_amounts(2)
    by_value, by_count = (
        fit_choice(make_rows_with_amounts, 0.02),
        fit_choice(lambda seed: make_logistic_rows(seed, 3000), 0.02),
    )
    assert by_value.model.score(test.X) @ test.gain > 2 * by_count.model.score(test.X) @ test.gain


def test_zero_gain_gives_no_rule():
    assert (
        fit_choice(
            lambda seed: make_logistic_rows(seed, 200, amount=np.zeros(200)), 0.05
        ).model.rules
        == ()
    )


def test_sampled_pool_approximates_the_full_table(monkeypatch):
    monkeypatch.setattr(augmentation, "_MAX_TEACHER_ROWS", 4000)
    table = make_rule_based_rows(0, 40_000)
    sampled = augmentation.build_pool(table, 0)
    high = sampled.mass[sampled.codes[:, 0] > 16].sum()
    assert high.imag == pytest.approx((table.X.a > 15).mean(), abs=0.02)
    assert high.real == pytest.approx((table.X.a > 15)[table.y].mean(), abs=0.04)


def test_planning_imports_neither_numba_nor_lightgbm():
    code = "import sys, distbench.learners.frontier.learner; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True, timeout=240).split()
    assert not {"numba", "lightgbm", "sklearn"} & set(loaded)
