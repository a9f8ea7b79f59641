import lightgbm
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import roc_auc_score

from distbench.learners.baselines.gbm_ceiling import GbmCeiling
from distbench.training.boosting import inputs, search


def test_large_table_is_searched_on_sample_and_fitted_on_all_rows(
    train_rows, test_rows, monkeypatch
):
    monkeypatch.setattr(search, "MAX_SEARCH_ROWS", 200)
    sample_indices, sample_weights = search._sample_rows(train_rows.y, 0)
    assert len(set(sample_indices)) == 200
    assert_allclose(
        np.bincount(train_rows.y[sample_indices], sample_weights), np.bincount(train_rows.y)
    )
    search_result = search.search_hyperparameters(train_rows.X, train_rows.y, None, None, 0)
    assert search_result.booster.train_set.num_data() == 540
    model = GbmCeiling().generate(train_rows, 0).model
    assert len(model.trees) == search_result.rounds
    assert roc_auc_score(test_rows.y, model.score(test_rows.X)) > 0.8


@pytest.mark.parametrize("search_row_count", [50_000, 400])
def test_inner_folds_are_chronological(run_cli, monkeypatch, search_row_count):
    """The feature `day` identifies the date of each row that is passed to LightGBM."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"day": rng.integers(0, 300, 2400), "amount": rng.random(2400)})
    frame["date"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(frame.day, "D")
    frame.assign(fraud=rng.random(2400) < frame.amount / 2).to_csv("claims.csv", index=False)
    day_ranges, cross_validate = [], lightgbm.cv

    def record_folds(params, data, rounds, folds, **kwargs):
        day = data.user_days
        day_ranges.extend((day[train].max(), day[held_out].min()) for train, held_out in folds)
        return cross_validate(params, data, rounds, folds, **kwargs)

    def build_dataset(X, *args, **kwargs):
        data = inputs.build_lightgbm_dataset(X, *args, **kwargs)
        data.user_days = X["day"].to_numpy()
        return data

    monkeypatch.setattr(lightgbm, "cv", record_folds)
    monkeypatch.setattr(search, "build_lightgbm_dataset", build_dataset)
    monkeypatch.setattr(search, "MAX_SEARCH_ROWS", search_row_count)
    roles = "--target fraud --date date --keep day --learners gbm_ceiling --folds 2 --seeds 0"
    run_cli(
        "run", "--datasets", "claims.csv", *roles.split(), "--serial", "--no-mlflow", "--no-cache"
    )
    assert day_ranges
    assert all(last_trained < first_held_out for last_trained, first_held_out in day_ranges)
