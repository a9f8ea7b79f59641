from dataclasses import replace

import numpy as np
import pytest

from distbench.learners.steered.learner import MinedRules, SteeredRules, iter_weight_schedules
from distbench.learners.steered.steering import compute_class_weights
from distbench.model.conditions import Compare, Rule

SMALL_LEARNER = SteeredRules(class_weights=3, schedules=3, trees=10)
ROW = np.arange(1000.0)
LOW, HIGH = Rule((Compare("row", "<", 30.0),)), Rule((Compare("row", ">=", 980.0),))


def test_recovers_true_rules_and_records_metadata(make_claims):
    generated, test = SMALL_LEARNER.generate(make_claims(0), 0), make_claims(2)
    choice = SMALL_LEARNER.select(generated, make_claims(1), 0.1)
    alerts = choice.model.score(test.X) > 0
    assert alerts[test.y].mean() > 0.9 and test.y[alerts].mean() > 0.8
    assert choice.facts == {"trees_fitted": 90, "candidate_rules": len(set(generated.rules))}


def test_select_is_independent_of_earlier_select_calls(make_claims):
    generated, select = SMALL_LEARNER.generate(make_claims(0), 0), make_claims(1)
    expected = SMALL_LEARNER.select(replace(generated, pools={}), select, 0.05)
    SMALL_LEARNER.select(generated, make_claims(3, signal=False), 0.05)
    SMALL_LEARNER.select(generated, select, 0.01)
    assert SMALL_LEARNER.select(generated, select, 0.05) == expected
    assert 0 < expected.model.score(select.X).mean() <= 0.05


def test_the_most_precise_rule_is_used_when_none_fits(make_rows):
    rows = make_rows({"row": ROW}, (ROW < 25) | (ROW >= 980))
    assert SMALL_LEARNER.select(MinedRules((LOW, HIGH), 2), rows, 0.001).model.rules == (HIGH,)


@pytest.mark.parametrize(
    ("row_arguments", "expected"),
    [
        ({}, LOW),
        ({"amount": 1 + ROW}, LOW),
        ({"amount": 1000 + 2 * ROW, "by_amount": True}, HIGH),
        ({"weight": np.where(ROW < 30, 2, 1)}, HIGH),  # the low rows no longer fit
    ],
)
def test_selection_maximises_gain_within_the_weighted_budget(make_rows, row_arguments, expected):
    rows = make_rows({"row": ROW}, (ROW < 30) | (ROW >= 980), **row_arguments)
    assert SMALL_LEARNER.select(MinedRules((LOW, HIGH), 2), rows, 0.03).model.rules == (expected,)


def test_schedules_use_the_amount_or_the_highest_variance_feature(make_rows):
    X = {"narrow": ROW[::-1] / 1000, "wide": ROW}
    uniform, *steered = iter_weight_schedules(make_rows(X, ROW < 50), 6)
    assert (uniform == 1).all()
    assert [np.sign(s[-1] - s[0]) for s in steered] == [1, -1, 1, -1, 1]
    dollars, cents = (
        list(iter_weight_schedules(make_rows(X, ROW < 50, amount=u * ROW[::-1]), 6))
        for u in (1, 100)
    )
    assert dollars[1][0] > dollars[1][-1]
    assert np.allclose(dollars, cents)


def test_class_weights_run_from_one_to_the_weighted_imbalance(make_rows):
    rows = make_rows({"row": ROW}, ROW < 100, weight=np.where(ROW < 100, 1, 9))
    assert compute_class_weights(rows, 5) == pytest.approx([1, 3, 9, 27, 81])


def test_constant_features_give_no_rule_and_count_no_tree(make_rows):
    rows = make_rows({"same": np.ones(1000)}, ROW < 50)
    choice = SMALL_LEARNER.select(SMALL_LEARNER.generate(rows, 0), rows, 0.05)
    assert choice.model.rules == () and choice.facts["trees_fitted"] == 0
