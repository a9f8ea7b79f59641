import numpy as np
import pytest

from distbench.learners.corels.learner import Corels
from distbench.metrics.operating_point import find_threshold, flag_alerts

SMALL_LEARNER = Corels(antecedents=60, max_nodes=200)


def test_recovers_true_rules_with_optimality_certificate(make_claims):
    select, test = make_claims(1), make_claims(2)
    choice = SMALL_LEARNER.select(SMALL_LEARNER.generate(make_claims(0), 0), select, 0.1)
    alerts = flag_alerts(
        choice.model.score(test.X), find_threshold(choice.model.score(select.X), 0.1)
    )
    assert alerts[test.y].mean() > 0.9 and alerts.mean() < 0.11
    assert choice.facts["certified"] is True
    assert max(rule.size for rule in choice.model.rules) <= 2


def test_class_weights_find_a_rare_class_that_is_nowhere_the_majority(make_rows):
    row = np.arange(2000)
    rows = make_rows({"x": (row < 100) * 1.0}, (row < 100) & (row % 4 == 0))
    generated = SMALL_LEARNER.generate(rows, 0)
    assert all(
        not model.rules for model, metadata in generated.lists if metadata["class_weight"] < 3
    )
    choice = SMALL_LEARNER.select(generated, rows, 0.05)
    scores = choice.model.score(rows.X)
    assert (flag_alerts(scores, find_threshold(scores, 0.05)) == (row < 100)).all()
    assert scores.max() == pytest.approx((25 + 2 * 25 / 2000) / 102)


def test_amounts_determine_the_highest_scoring_rule(make_rows):
    kind = np.repeat([0.0, 1.0, 2.0], [40, 920, 40])
    y = (kind == 0) | ((kind == 2) & (np.arange(1000) % 2 == 0))
    for by_amount, expected_kind in ((False, 0), (True, 2)):
        rows = make_rows({"kind": kind}, y, amount=1 + 2 * kind, by_amount=by_amount)
        scores = SMALL_LEARNER.select(SMALL_LEARNER.generate(rows, 0), rows, 0.04).model.score(
            rows.X
        )
        assert set(kind[flag_alerts(scores, find_threshold(scores, 0.04))]) == {expected_kind}


def test_constant_features_give_the_empty_list(make_rows):
    rows = make_rows({"same": np.ones(100)}, np.arange(100) < 10)
    model = SMALL_LEARNER.select(SMALL_LEARNER.generate(rows, 0), rows, 0.05).model
    assert model.rules == () and model.default == pytest.approx(0.1)
