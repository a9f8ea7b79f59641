import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from distbench.metrics.bootstrap import (
    bootstrap_gini,
    bootstrap_smoothed_gini,
    compute_percentile_interval,
    compute_ratio_interval,
    iter_resample_counts,
)
from distbench.metrics.discrimination import compute_gini


@pytest.fixture
def rows():
    rng = np.random.default_rng(0)
    y = rng.random(200) < 0.3
    return y, rng.normal(size=200) + y, rng.uniform(0.5, 4, 200), rng.integers(0, 120, 200) * 7


@pytest.mark.parametrize("grouped", [False, True])
def test_each_draw_equals_scoring_the_resampled_rows(rows, grouped):
    y, score, weight, group = rows
    group = group if grouped else None
    models = [score, score.round(), np.zeros(200)]
    ginis = bootstrap_gini(y, models, weight, group, draws=12, seed=3)
    (counts,) = iter_resample_counts(200, group, 12, seed=3)
    for draw, row_counts in enumerate(counts.T):
        index = np.repeat(np.arange(200), row_counts.astype(int))
        aucs = [
            roc_auc_score(y[index], model[index], sample_weight=weight[index]) for model in models
        ]
        assert ginis[:, draw] == pytest.approx(2 * np.array(aucs) - 1)


def test_group_resampling_ignores_duplicated_rows(rows):
    y, score = (np.repeat(values, 9) for values in rows[:2])
    group = np.repeat(np.arange(200), 9)
    unduplicated = bootstrap_gini(rows[0], [rows[1]], draws=100, seed=0)
    assert bootstrap_gini(y, [score], None, group, draws=100, seed=0) == pytest.approx(unduplicated)
    assert bootstrap_gini(y, [score], draws=100, seed=0).std() < unduplicated.std() / 2


def test_draws_without_positives_are_dropped():
    y = np.arange(30) == 0
    (ginis,) = bootstrap_gini(y, [-np.arange(30)], draws=100, seed=0)
    assert 40 < len(ginis) < 85
    assert compute_percentile_interval(ginis) == (1, 1)


def generate_two_model_scores(rng, events, negatives, shift, miss_rate):
    """Return labels and two models' scores. The first misses `miss_rate` of the positives."""
    y = np.arange(events + negatives) < events
    noise, is_detected = rng.normal(size=(2, len(y))), rng.random(len(y)) >= miss_rate
    return y, [noise[0] + shift * (y & is_detected), 0.95 * noise[0] + 0.3 * noise[1] + shift * y]


@pytest.mark.parametrize(
    ("shift", "miss_rate", "weight_sigma"), [(1.4, 0, 0), (3.3, 0, 0), (2.5, 0.1, 0), (2, 0, 1)]
)
def test_intervals_cover_at_least_93_percent_with_a_dozen_events(shift, miss_rate, weight_sigma):
    rng = np.random.default_rng(0)
    y, scores = generate_two_model_scores(rng, 100_000, 100_000, shift, miss_rate)
    model_gini, baseline_gini = (compute_gini(y, score) for score in scores)
    covered = []
    for seed in range(200):
        y, scores = generate_two_model_scores(rng, 12, 200, shift, miss_rate)
        weight = rng.lognormal(0, weight_sigma, len(y))
        draws = bootstrap_smoothed_gini(y, scores, weight, draws=200, seed=seed)
        (low, high), (ratio_low, ratio_high) = (
            compute_percentile_interval(draws[0]),
            compute_ratio_interval(*draws),
        )
        covered.append(
            [
                low <= model_gini <= high,
                np.isnan(ratio_low) or ratio_low <= 100 * model_gini / baseline_gini <= ratio_high,
            ]
        )
    assert np.mean(covered, axis=0).min() >= 0.93


def test_smoothing_barely_widens_interval_with_many_events():
    y, scores = generate_two_model_scores(np.random.default_rng(0), 500, 2000, 1.4, 0.1)
    plain, smoothed = (
        draw(y, scores, draws=500, seed=0) for draw in (bootstrap_gini, bootstrap_smoothed_gini)
    )
    assert np.ptp(compute_percentile_interval(smoothed[0])) == pytest.approx(
        np.ptp(compute_percentile_interval(plain[0])), rel=0.05
    )
    assert np.ptp(compute_ratio_interval(*smoothed)) == pytest.approx(
        np.ptp(compute_ratio_interval(*plain)), rel=0.1
    )


def test_perfect_ranking_of_few_events_has_wide_interval_despite_duplicates():
    y, entity = np.arange(200) < 12, np.arange(200)
    low, high = compute_percentile_interval(
        bootstrap_smoothed_gini(y, [-entity], draws=500, seed=0)[0]
    )
    assert 0.6 < low < 0.8 and high == 1
    y, entity = y.repeat(9), entity.repeat(9)
    (duplicated,) = bootstrap_smoothed_gini(y, [-entity], None, entity, draws=500, seed=0)
    assert compute_percentile_interval(duplicated) == pytest.approx((low, high))


@pytest.mark.filterwarnings("error")
def test_single_class_or_denominator_near_zero_gives_nan_interval():
    (empty_draws,) = bootstrap_smoothed_gini(np.zeros(9), [np.arange(9)], draws=20, seed=0)
    assert np.isnan(
        [*compute_percentile_interval(empty_draws), *compute_ratio_interval(empty_draws, 0.5)]
    ).all()
    assert np.isnan(compute_ratio_interval(np.ones(100), np.linspace(-0.1, 0.9, 100))).all()
