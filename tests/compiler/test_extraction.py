import lightgbm
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.ensemble import GradientBoostingClassifier

from distbench.compiler.extraction import extract_trees
from distbench.core.errors import InputError

PARAMS = {"objective": "binary", "verbosity": -1, "num_threads": 1, "num_leaves": 6}


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    a, (k, j, c) = rng.normal(size=1500), rng.integers(0, 6, (3, 1500))
    X = pd.DataFrame(
        {
            "a": a,
            "a b": np.where(a > 0.5, 0, -a),
            "k": k,
            "c": pd.Categorical.from_codes(np.where(a < -1.5, -1, c), ["NA", *"tsrqp"]),
            "grade": pd.Categorical.from_codes(np.where(a > 1.5, -1, j), list("fedcba"), True),
            "tens": pd.Categorical(10 * j, ordered=True),
            "flag": j > 3,
            "same": pd.Categorical(["one"] * 1500),
        }
    )
    z = a + 2 * np.isin(k, [1, 4]) + 2 * np.isin(c, [0, 3]) + j - 4
    return X, rng.random(1500) < 1 / (1 + np.exp(-z))


def fit_booster(X, y, categorical="auto", **params):
    return lightgbm.train(
        PARAMS | params, lightgbm.Dataset(X, y, categorical_feature=categorical), 12
    )


@pytest.mark.parametrize(
    ("columns", "categorical", "needs_rows"),
    [
        (["a", "c", "k"], "auto", False),
        (["a", "k"], ["k"], False),
        (["a", "flag"], "auto", False),
        (["a", "k", "c"], ["k", "c"], True),
        (["a", "c", "k"], ["k", "c"], True),
        (["a", "grade"], "auto", True),
        (["a", "tens", "k"], ["k"], True),
        (["a b", "same", "c"], "auto", True),
    ],
)
def test_trees_match_lightgbm_scores_or_are_rejected(table, columns, categorical, needs_rows):
    X = table[0][columns]
    booster = fit_booster(X, table[1], categorical)
    expected = booster.predict(X, raw_score=True)
    assert_allclose(extract_trees(booster, X=X[:50]).score(X), expected)
    if needs_rows:
        with pytest.raises(InputError, match="Pass `X`"):
            extract_trees(booster)
    else:
        assert_allclose(extract_trees(booster).score(X), expected)


def test_unseen_ordered_level_is_routed_as_in_lightgbm(table):
    X = table[0][["k", "grade"]]
    booster = fit_booster(X, table[1])
    new = X.assign(grade=X["grade"].cat.rename_categories({"c": "new"}))
    assert_allclose(extract_trees(booster, X=X).score(new), booster.predict(new, raw_score=True))


@pytest.mark.parametrize("setting", ["linear_tree", "linear_trees", "zero_as_missing"])
def test_unsupported_booster_and_dataset_parameters_are_rejected(table, setting):
    X, y = table[0][["a b"]], table[1]
    on_data = lightgbm.train(PARAMS, lightgbm.Dataset(X, y, params={setting: True}), 3)
    for booster in (on_data, fit_booster(X, y, **{setting: True})):
        with pytest.raises(InputError, match="cannot be compiled"):
            extract_trees(booster)


def test_prediction_mismatch_is_rejected(table):
    X, y = table[0][["a", "k"]], table[1]
    # LightGBM cuts the fraction off a code, and we do not.
    with pytest.raises(InputError, match="differ from the model's own predictions"):
        extract_trees(fit_booster(X, y, ["k"]), X=X.assign(k=X["k"] + 0.5))

    class Shifted(GradientBoostingClassifier):
        def decision_function(self, X):
            return super().decision_function(X) + 0.01

    with pytest.raises(InputError, match="on 1,500 of 1,500 rows"):
        extract_trees(Shifted(n_estimators=2).fit(X, y), X=X)


def test_a_model_fitted_on_an_array_takes_the_names_of_the_rows(table):
    X, y = table[0][["a b", "flag"]], table[1]
    model = GradientBoostingClassifier(n_estimators=3).fit(X.to_numpy(float), y)
    assert_allclose(extract_trees(model, X=X).score(X), model.decision_function(X.to_numpy(float)))
