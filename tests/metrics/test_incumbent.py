import numpy as np
import pytest

from distbench.metrics.discrimination import compute_gini
from distbench.metrics.incumbent import fit_risk_transform


def test_rank_of_missing_scores_equals_brute_force():
    rng = np.random.default_rng(0)
    for _ in range(100):
        scores = np.where(rng.random(40) < 0.3, np.nan, rng.integers(0, 6, 40))
        y, weight, present = rng.random(40) < 0.5, rng.uniform(1, 3, 40), ~np.isnan(scores)
        risk = fit_risk_transform(scores, y, weight).to_risk(scores)
        assert compute_gini(y[present], risk[present], weight[present]) >= 0
        candidates = (np.where(present, risk, value) for value in np.arange(-6, 6.5, 0.5))
        expected = max(compute_gini(y, candidate, weight) for candidate in candidates)
        assert compute_gini(y, risk, weight) == pytest.approx(expected)


def test_missing_score_ranks_at_the_median_if_training_had_none():
    scores = np.array([900.0, 700, 500])
    transform = fit_risk_transform(scores, np.array([False, False, True]), np.ones(3))
    assert transform.to_risk(np.array([np.nan, 800])).tolist() == [-700, -800]
