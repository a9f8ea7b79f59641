import numpy as np
import pandas as pd
import pytest
from sklearn.utils.estimator_checks import check_estimator

from distbench import FrontierClassifier, InputError
from distbench.learners.frontier import estimator


def make_claims_table(size=900):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "channel": rng.choice(np.array(["web", "post", "phone", None]), size),
            "age": pd.array(np.where(rng.random(size) < 0.3, np.nan, 40), dtype="Int64"),
            "noise": rng.normal(size=size),
        },
        index=np.arange(size)[::-1],
    )
    return X, np.where((X["channel"] == "phone") & X["age"].isna(), "fraud", "ok")


def test_passes_scikit_learn_estimator_checks():
    check_estimator(FrontierClassifier(max_conditions=2), on_skip=None)


def test_learns_the_rarer_label_from_categories_and_missing_values():
    X, y = make_claims_table()
    model = FrontierClassifier(budget=0.15).fit(X, y)
    assert model.rules_.text() == "channel = 'phone' AND age is missing"
    assert (model.predict(X) == y).all()
    assert ((model.decision_function(X) > 0) == (y == model.classes_[1])).all()
    assert model.rules_ in model.curve_


@pytest.mark.parametrize(
    ("labels", "positive", "expected"),
    [((0, 1), None, 1), (("no", "Yes"), None, "Yes"), (("a", "b"), None, "a"), ((0, 1), 0, 0)],
)
def test_positive_label_selection(labels, positive, expected):
    y = np.where(np.arange(30) < 10, *labels)
    assert FrontierClassifier(positive=positive).fit(np.ones((30, 1)), y).positive_ == expected


def test_weights_and_amounts_affect_the_rules():
    x = np.tile(np.arange(10.0), 60)
    X, y = x[:, None], (x == 0) | (x == 9)
    model = FrontierClassifier(budget=0.11, max_conditions=1)
    assert model.fit(X, y, amount=20 + x).rules_.text() == "x0 > 8.5"
    assert model.fit(X, y, amount=30 - x).rules_.text() == "x0 <= 0.5"
    # The valuable rows now have too much weight for the budget.
    assert model.fit(X, y, weight=1 + 3 * (x == 0), amount=30 - x).rules_.text() == "x0 > 8.5"


@pytest.mark.parametrize(
    ("settings", "extra", "message"),
    [
        ({"budget": 5}, {}, "budget"),
        ({"max_conditions": 0}, {}, "max_conditions"),
        ({"positive": "theft"}, {}, "never holds 'theft'"),
        ({}, {"weight": np.zeros(900)}, "weight"),
        ({}, {"amount": np.full(900, np.nan)}, "amount"),
    ],
)
def test_invalid_input_raises_input_error(settings, extra, message):
    with pytest.raises(InputError, match=message):
        FrontierClassifier(**settings).fit(*make_claims_table(), **extra)


@pytest.mark.parametrize("risky", [True, False])
def test_flag_conditions_are_not_negated(risky):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"flag": (rng.random(600) < 0.1) == risky, "noise": rng.random(600)})
    y = X["flag"] == risky
    model = FrontierClassifier(budget=0.15).fit(X, y)
    assert "!=" not in model.rules_.text()
    assert model.predict(X).tolist() == y.tolist()


def test_alert_rate_is_weighted_and_can_exceed_the_budget():
    x = np.tile([0.0, 0.0, 0.0, 1.0], 50)
    model = FrontierClassifier(budget=0.01).fit(x[:, None], x > 0, weight=3 - 2 * x)
    assert model.alert_rate_ == pytest.approx(0.1)


def test_duplicate_positives_stay_in_one_split(monkeypatch):
    split_values = []

    class RecordingFrontier(estimator.Frontier):
        def select(self, generated, rows, budget):
            split_values.extend([set(generated.rows.X["x0"]), set(rows.X["x0"])])
            return super().select(generated, rows, budget)

    monkeypatch.setattr(estimator, "Frontier", RecordingFrontier)
    y = np.arange(300) < 20
    row_indices = np.repeat(np.arange(300), np.where(y, 5, 1))
    X = np.random.default_rng(0).normal(size=(300, 2))
    FrontierClassifier(max_conditions=1).fit(X[row_indices], y[row_indices])
    generate, select = split_values
    assert not generate & select
