import numpy as np
import pytest

from distbench.learners.steered.shortlist import build_shortlist, drop_correlated_rules
from distbench.learners.steered.steering import SteeringSettings
from distbench.model.conditions import Compare, Rule

ROW = np.arange(1000.0)


def make_range_rule(low, high):
    return Rule((Compare("row", ">=", low), Compare("row", "<", high)))


# Rows 0 to 99 are positive.
PURE, HALF, BROAD = make_range_rule(0, 7), make_range_rule(50, 150), make_range_rule(0, 120)
TINY, LOOSE, USELESS = make_range_rule(0, 6), make_range_rule(50, 151), make_range_rule(200, 300)


def test_minimums_are_inclusive_and_rules_are_sorted_by_precision(make_rows):
    rows = make_rows({"row": ROW}, ROW < 100)
    rules = [TINY, HALF, LOOSE, BROAD, USELESS, PURE]
    assert build_shortlist(rules, rows, SteeringSettings(min_recall=0.07)).rules == (
        PURE,
        BROAD,
        HALF,
    )
    assert build_shortlist(rules, rows, SteeringSettings(shortlist=2)).rules == (BROAD, HALF)


def test_minimums_are_ignored_when_no_rule_meets_them(make_rows):
    rows = make_rows({"row": ROW}, ROW < 100)
    assert build_shortlist([USELESS, LOOSE], rows, SteeringSettings()).rules == (LOOSE,)


def test_precision_uses_row_weights(make_rows):
    rows = make_rows({"row": ROW}, ROW < 100, weight=np.where(ROW < 100, 1, 10))
    assert build_shortlist([BROAD, PURE], rows, SteeringSettings()).rules == (PURE,)


@pytest.mark.parametrize("seed", range(5))
def test_deduplication_follows_pearson_correlation(make_pool, seed):
    rng = np.random.default_rng(seed)
    masks = (rng.random(200) < 0.3) ^ (rng.random((15, 200)) < rng.random((15, 1)) / 5)
    correlation, expected_indices = np.corrcoef(masks), []
    for rule in range(15):
        expected_indices += [rule] * all(
            abs(correlation[rule, other]) <= 0.7 for other in expected_indices
        )
    pool = make_pool(masks, np.ones(200))
    assert 1 < len(expected_indices) < 15
    assert drop_correlated_rules(pool, 0.7).rules == pool.take(expected_indices).rules
