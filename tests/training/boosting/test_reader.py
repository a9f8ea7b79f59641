import lightgbm
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from distbench.model.conditions import IsMissing
from distbench.model.scorers import iter_terms
from distbench.training.boosting.inputs import (
    DETERMINISTIC_PARAMS,
    build_lightgbm_dataset,
    get_category_levels,
    to_lightgbm_input,
)
from distbench.training.boosting.reader import to_trees


def test_converted_trees_match_lightgbm_on_zero_missing_and_infinity():
    rng = np.random.default_rng(0)
    special = [-np.inf, -1.0, 0.0, 1.0, np.inf]
    X = pd.DataFrame({"whole": rng.choice(special, 500), "holes": rng.choice([-1, 1, np.nan], 500)})
    levels = get_category_levels(X)
    target = X["whole"].rank() + 200 * X["holes"].isna()
    booster = lightgbm.train(
        DETERMINISTIC_PARAMS, lightgbm.Dataset(to_lightgbm_input(X, levels), target), 5
    )
    trees = to_trees(booster, list(X), levels)
    assert IsMissing("holes", missing=False) in set(iter_terms(trees))
    assert "e-35" not in trees.text()
    grid = pd.MultiIndex.from_product([[*special, np.nan]] * 2, names=list(X)).to_frame(index=False)
    assert_allclose(trees.score(grid), booster.predict(to_lightgbm_input(grid, levels)), rtol=1e-12)


def test_sets_of_many_categories_are_read():
    rng = np.random.default_rng(0)
    codes = rng.integers(100, size=4000)
    X = pd.DataFrame({"shop": pd.Categorical([f"s{code:02}" for code in codes])})
    params = DETERMINISTIC_PARAMS | {"min_data_per_group": 5, "cat_smooth": 1}
    booster = lightgbm.train(
        params, build_lightgbm_dataset(X, params, label=rng.normal(size=100)[codes]), 3
    )
    trees = to_trees(booster, list(X), get_category_levels(X))
    assert any(min(t.values) < "s32" and max(t.values) > "s64" for t in iter_terms(trees))
    assert_allclose(
        trees.score(X), booster.predict(to_lightgbm_input(X, get_category_levels(X))), rtol=1e-12
    )


@pytest.mark.parametrize("size", [5, 200], ids=["a bare leaf", "splits"])
def test_feature_name_may_equal_a_model_text_field(size):
    X = pd.DataFrame({"threshold": np.arange(size, dtype=float)})
    booster = lightgbm.train(DETERMINISTIC_PARAMS, lightgbm.Dataset(X, X["threshold"] ** 2), 2)
    assert_allclose(to_trees(booster, list(X), (None,)).score(X), booster.predict(X))
