from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from distbench.core.values import SourceMetadata, ValueFormat
from distbench.data.arguments import build_rows
from distbench.metrics.discrimination import compute_gini
from distbench.model.columns import Columns
from distbench.studies.whitebox.fitting.floor import fit_floor
from distbench.training.cards.logistic import fit_logistic, sigmoid


def test_logistic_solver_matches_sklearn():
    rng = np.random.default_rng(0)
    X, weight = rng.normal(size=(9000, 4)), rng.uniform(0.2, 3, 9000)
    y = rng.logistic(size=9000) < X @ [3, -1, 0, 0.5]
    reference = LogisticRegression(alpha=8, fit_intercept=False, tol=1e-10).fit(X, y, weight)
    actual = fit_logistic(X, weight * y, weight, np.zeros(4), np.full(4, 8.0))
    assert actual == pytest.approx(reference.coef_[0], abs=1e-4)


def test_floor_approaches_true_gini_on_additive_data():
    rng, row_count = np.random.default_rng(0), 16_000
    X = pd.DataFrame(rng.normal(size=(row_count, 6))).add_prefix("x")
    X["kind"], X["code"] = (
        rng.choice(list("abcdef"), row_count),
        rng.integers(0, 3000, row_count).astype(str),
    )
    is_missing = rng.random(row_count) < 0.2
    logit = X.x0 + (X.x1**2).clip(0, 3) * 0.7 + X.kind.isin(["a", "e"]) + 1.5 * is_missing - 3.5
    X["x2"], X["code"] = X.x2.mask(is_missing), "c" + X.code
    y = (rng.logistic(size=row_count) < logit).to_numpy()
    actual = fit_floor(build_rows(X[:8000], y[:8000])).score(X[8000:])
    assert compute_gini(y[8000:], actual) > 0.96 * compute_gini(y[8000:], logit[8000:])


def test_weights_restore_the_rate_of_down_sampled_negatives(loans):
    X, y = loans
    weight = np.where(y, 1.0, 10.0)
    actual = sigmoid(fit_floor(build_rows(X, y, weight)).score(X))
    assert np.average(actual, weights=weight) == pytest.approx(np.average(y, weights=weight), 1e-3)


@pytest.mark.parametrize("direction", [-1, 1])
def test_floor_is_monotone_and_bins_special_codes_separately(direction):
    rng, row_count = np.random.default_rng(0), 6000
    months = rng.choice([-8, -8, *range(24), np.nan], row_count)
    y = rng.random(row_count) < np.where(
        months == -8, 0.05, 0.2 + np.nan_to_num(months - 12) ** 2 / 250
    )
    rows = build_rows(pd.DataFrame({"months": months}), y)
    rows = replace(rows, origin=SourceMetadata({"months": ValueFormat(special=(-8.0,))}))
    card = fit_floor(rows, {"months": direction})
    code, *regular_scores = card.score(pd.DataFrame({"months": [-8, *range(24)]}))
    assert sigmoid(code) == pytest.approx(0.05, abs=0.02)
    assert (direction * np.diff(regular_scores) >= 0).all() and np.ptp(regular_scores) > 0
    masks = np.array([*card.iter_line_masks(Columns(rows.X))])
    assert masks.sum(axis=0).max() == 1 and masks.sum(axis=1).min() >= 60
