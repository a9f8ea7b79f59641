import numpy as np
import pytest
from sklearn import metrics

from distbench.metrics.discrimination import (
    compute_average_precision,
    compute_brier_score,
    compute_gini,
    compute_ks,
    rank_scores,
)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("levels", [1, 3, 1000])
def test_metrics_match_scikit_learn(levels, weighted):
    rng = np.random.default_rng(levels)
    y = rng.random(300) < 0.2
    scores = np.floor((rng.random(300) + y * 0.4) / 1.4 * levels) / levels
    weight = rng.uniform(0.1, 9, 300) if weighted else None
    options = {"sample_weight": weight}
    false_rates, true_rates, _ = metrics.roc_curve(y, scores, **options)
    auc = metrics.roc_auc_score(y, scores, **options)
    assert compute_gini(y, scores, weight) == pytest.approx(2 * auc - 1)
    assert compute_ks(y, scores, weight) == pytest.approx(np.abs(true_rates - false_rates).max())
    assert compute_brier_score(y, scores, weight) == pytest.approx(
        metrics.brier_score_loss(y, scores, **options)
    )
    assert compute_average_precision(y, scores, weight) == pytest.approx(
        metrics.average_precision_score(y, scores, **options)
    )


@pytest.mark.parametrize("dtype", [np.int8, np.int64])
def test_integer_and_float_scores_give_equal_metrics(dtype):
    rng = np.random.default_rng(0)
    y, scores = rng.random(300) < 0.3, rng.integers(-128, 128, 300).astype(dtype)
    assert all(
        map(
            np.array_equal, rank_scores(scores), np.unique(scores, return_inverse=True), strict=True
        )
    )
    assert compute_gini(y, scores) == compute_gini(y, scores.astype(float))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("metric", [compute_gini, compute_ks, compute_average_precision])
def test_metric_is_nan_without_positives(metric):
    assert np.isnan(metric(np.zeros(4, bool), np.arange(4)))
