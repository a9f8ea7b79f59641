"""A missing value scores as the median or the mode where training had too few to fit a line."""

import numpy as np
import pandas as pd
import pytest

import distbench
from distbench.data.arguments import build_rows
from distbench.learners.card.learner import CardLearner


def generate_loans(missing_count):
    """Return features and labels. The risk is in the interactions with `debt`."""
    rng, row_count = np.random.default_rng(0), 3000
    X = pd.DataFrame(
        {
            "age": rng.integers(18, 81, row_count).astype(float),
            "home": rng.choice(["rent", "own", "other"], row_count, p=[0.5, 0.3, 0.2]),
            "debt": rng.random(row_count).round(3),
        }
    )
    log_odds = -3 + 3 * ((X["age"] <= 60) & (X["debt"] > 0.6))
    log_odds += 3 * ((X["home"] == "rent") & (X["debt"] <= 0.3))
    y = rng.logistic(size=row_count) < log_odds
    X.loc[: missing_count - 1, ["age", "home"]] = None
    return X, y


@pytest.mark.parametrize("missing_count", [0, 3])
def test_classifier_and_learner_impute_on_pair_lines(missing_count):
    X, y = generate_loans(missing_count)
    classifier = distbench.CardClassifier(max_lines=6, alpha=1).fit(X, y)
    rule_model = CardLearner(max_lines=6, alpha=1).generate(build_rows(X, y), 0).model
    new_rows = X[100:400]
    for name, value in (("age", X["age"].median()), ("home", "rent")):
        assert f"{name} " in classifier.card_.text()
        imputed = new_rows.assign(**{name: value})
        blank = imputed.assign(**{name: imputed[name].mask(imputed.index > 100)})
        for score_rows in (classifier.decision_function, rule_model.score):
            assert np.ptp(score_rows(imputed)) > 2
            assert score_rows(blank) == pytest.approx(score_rows(imputed))


def test_frequent_missing_values_keep_their_fitted_points():
    X, y = generate_loans(300)
    y[:300] = np.arange(300) % 10 > 0
    classifier = distbench.CardClassifier(max_lines=8, alpha=1).fit(X.drop(columns="home"), y)
    new_rows = pd.DataFrame({"age": [np.nan, 49], "debt": 0.5})
    missing_risk, median_risk = classifier.predict_proba(new_rows)[:, 1]
    assert missing_risk > 0.7 > 0.2 > median_risk
