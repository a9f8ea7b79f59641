import numpy as np
import pytest
from scipy.stats import binomtest, entropy

from distbench.metrics import estimates
from distbench.metrics.estimates import Estimate
from distbench.metrics.stability import compute_psi


@pytest.mark.parametrize(("successes", "rows"), [(0, 50), (3, 1000), (40, 90), (7, 7)])
def test_proportion_has_clopper_pearson_interval(successes, rows):
    actual = estimates.estimate_proportion(successes, successes, rows - successes, rows - successes)
    assert actual.compute_bounds() == pytest.approx(
        tuple(binomtest(successes, rows).proportion_ci())
    )


def test_standard_errors_match_simulated_weighted_samples():
    rng, actual = np.random.default_rng(0), []
    for _ in range(400):
        y = rng.random(1_500) < 0.1
        score = (rng.normal(y, 1) * 3 + 15).clip(0, 29).astype(int)
        weight = np.where(y, 1, 10) * rng.uniform(0.2, 2, len(y))
        sums = [np.bincount(2 * score + y, weight**n, 60).reshape(30, 2) for n in (1, 2)]
        rate = estimates.estimate_proportion(
            *(histogram[:, label].sum() for label in (1, 0) for histogram in sums)
        )
        error = (rate.value * (1 - rate.value) / rate.size) ** 0.5
        actual.append(
            [
                (estimate.value, estimate.error)
                for estimate in (estimates.estimate_gini(*sums), Estimate(rate.value, error))
            ]
        )
    values, errors = np.transpose(actual)
    assert errors.mean(axis=1) == pytest.approx(values.std(axis=1), rel=0.1)


def test_ratio_interval_has_nominal_coverage():
    successes = np.random.default_rng(0).binomial([[300, 2_000]], [[0.03, 0.02]], (400, 2))
    actual = [
        estimates.estimate_ratio(Estimate(a / 300, size=300), Estimate(b / 2_000, size=2_000))
        for a, b in successes
    ]
    assert 0.94 < np.mean([low <= 1.5 <= high for _, low, high in actual]) < 0.995


def test_psi_is_symmetric_kl_divergence_with_calibrated_bounds():
    rng, reference = np.random.default_rng(0), np.full(20, 0.05)
    current = rng.dirichlet(np.full(20, 5))
    assert compute_psi(reference, 1e4, current, 1e4).value == pytest.approx(
        entropy(reference, current) + entropy(current, reference)
    )
    null_indices = [
        compute_psi(reference, 1e9, counts / 300, 300)
        for counts in rng.multinomial(300, reference, 400)
    ]
    assert np.mean([actual.compute_bounds()[0] > 0 for actual in null_indices]) < 0.06
