import lightgbm
import numpy as np

from distbench.data.arguments import build_rows
from distbench.studies.whitebox.config import Ceiling
from distbench.studies.whitebox.fitting.ceiling import build_fixed_ceiling
from distbench.training.boosting.binned import BINNING_PARAMS, bin_rows
from distbench.training.boosting.inputs import get_category_levels, to_lightgbm_input


def test_shared_bins_give_the_same_trees_as_a_new_dataset(loans):
    X, y = loans
    rows, row_indices = build_rows(X, y), np.flatnonzero(np.arange(len(y)) % 5)
    subset = build_rows(X.iloc[row_indices], y[row_indices], X.age.iloc[row_indices])
    levels = get_category_levels(rows.X)
    values, categorical_indices = (
        to_lightgbm_input(rows.X, levels).to_pandas().to_numpy(),
        [n for n, column_levels in enumerate(levels) if column_levels],
    )
    full_dataset = lightgbm.Dataset(
        values, y, categorical_feature=categorical_indices, params=BINNING_PARAMS
    )
    weight = subset.weight / subset.weight.mean()
    new_dataset = lightgbm.Dataset(
        values[row_indices],
        subset.y,
        full_dataset,
        weight,
        categorical_feature=categorical_indices,
        params=BINNING_PARAMS,
    )
    shared = bin_rows(rows).select_rows(row_indices).to_lightgbm_dataset(subset, subset.y)
    params = {**BINNING_PARAMS, "objective": "binary", "max_depth": 3}
    first, second = (
        lightgbm.train(params, data, 10).predict(values) for data in (new_dataset, shared)
    )
    assert first.tolist() == second.tolist()


def test_ceiling_predictions_do_not_depend_on_batch_size(loan_factory):
    X, y = loan_factory(6000)
    X["age"] = X["age"].mask(X["late"] == 3, np.inf).mask(X["late"] == 2, 0)
    rows = build_rows(X[:800].replace("east", "west"), y[:800])
    model = build_fixed_ceiling(Ceiling(n_estimators=30), 0).fit(rows, None)
    new = build_rows(X.assign(late=X["late"].mask(X["age"] < 25)), y).X
    halves = [model.predict_probabilities(half) for half in (new[:3000], new[3000:])]
    assert np.array_equal(model.predict_probabilities(new), np.concatenate(halves))
