from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, strategies as st
from scipy.stats import binomtest

from distbench.metrics.operating_point import (
    compute_rate_with_margin,
    compute_recall_in_budget,
    find_threshold,
    flag_alerts,
)


@given(
    st.lists(st.tuples(st.integers(0, 6), st.integers(1, 5)), min_size=1, max_size=40),
    st.integers(1, 99),
)
def test_threshold_equals_brute_force(rows, percent):
    scores, weight = np.array(rows, dtype=float).T
    fitting = [
        score for score in scores if 100 * weight[scores >= score].sum() <= percent * weight.sum()
    ]
    expected = None if len(set(scores)) == 1 else min(fitting, default=scores.max())
    assert find_threshold(scores, percent / 100, weight) == expected


def test_next_group_rule_equals_brute_force():
    rng, overshoot_count = np.random.default_rng(0), 0
    for _ in range(1500):
        scores, weight = rng.integers(0, 5, 12), rng.choice([1, 1, 2, 10], 12)
        gain, budget = weight * (rng.random(12) < 0.4), Fraction(int(rng.integers(1, 12)), 20)
        thresholds = sorted(set(scores), reverse=True)[:-1]
        rates = [
            Fraction(int(weight[scores >= threshold].sum()), int(weight.sum()))
            for threshold in thresholds
        ]
        caught = [
            int(gain[scores >= threshold].sum()) * min(1, budget / rate)
            for threshold, rate in zip(thresholds, rates, strict=True)
        ]
        count = sum(rate <= budget for rate in rates)
        takes_next = (
            0 < count < len(thresholds)
            and rates[count - 1] < budget / 2
            and rates[count] <= 2 * budget
            and caught[count] > caught[count - 1]
        )
        overshoot_count += takes_next
        arguments = scores, float(budget), weight
        assert find_threshold(*arguments, gain=gain) == thresholds[max(count + takes_next, 1) - 1]
        assert find_threshold(*arguments, True, gain) == (thresholds[count - 1] if count else None)
    assert overshoot_count > 50


def test_binary_score_under_budget_flags_only_its_top_group():
    scores = (np.arange(1000) < 9).astype(float)
    assert flag_alerts(scores, find_threshold(scores, 0.05)).mean() == 0.009


def test_a_constant_score_raises_no_alerts():
    assert not flag_alerts(np.ones(50), find_threshold(np.ones(50), 0.5)).any()


def test_a_decimal_budget_is_met_exactly():
    assert flag_alerts(np.arange(100.0), find_threshold(np.arange(100.0), 0.29)).sum() == 29


def test_recall_is_scaled_down_over_budget():
    assert compute_recall_in_budget(0.8, 0.10, 0.05) == pytest.approx(0.4)
    assert compute_recall_in_budget(0.8, 0.01, 0.05) == 0.8
    assert compute_recall_in_budget(0.0, 0.0, 0.05) == 0


@pytest.mark.parametrize(("rows", "budget"), [(400, 0.05), (3000, 0.01), (20_000, 0.1)])
def test_confidence_margin_gives_largest_rate_whose_bound_fits(rows, budget):
    max_alert_count = round(compute_rate_with_margin(budget, np.full(rows, 3.0), 0.9) * rows)
    tests = (
        binomtest(count, rows, alternative="less")
        for count in (max_alert_count, max_alert_count + 1)
    )
    fitting, next_bound = (test.proportion_ci(0.9, "exact").high for test in tests)
    assert fitting <= budget < next_bound


@pytest.mark.parametrize("weighted", [False, True])
def test_confidence_margin_has_nominal_coverage(weighted):
    rng, within_budget = np.random.default_rng(0), []
    for _ in range(1000):
        scores, weight = rng.random(2000), rng.choice([1.0, 1 + 4 * weighted], 2000)
        threshold = find_threshold(
            scores, compute_rate_with_margin(0.05, weight, 0.9), weight, strict=True
        )
        within_budget.append(rng.binomial(100_000, 1 - threshold) <= 5000)
    assert 0.87 < np.mean(within_budget) < 0.94


def test_strict_threshold_is_none_if_top_group_exceeds_budget():
    assert find_threshold(np.array([0.0, 1, 1, 0]), 0.25, strict=True) is None
