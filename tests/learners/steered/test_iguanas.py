import numpy as np
import pytest

from distbench.learners.steered.iguanas import Iguanas
from distbench.model.columns import Columns
from tests.requirements import require_module

apply_rules = require_module("iguanas.rule_evaluation").apply_rules
SMALL_LEARNER = Iguanas(class_weights=2, schedules=3, trees=6)


@pytest.mark.parametrize("signal", [True, False])
def test_parsed_rules_match_the_same_rows_as_iguanas_strings(make_claims, signal):
    generated, other = SMALL_LEARNER.generate(make_claims(0, signal=signal), 0), make_claims(1).X
    other["shop"] = other["shop"].cat.rename_categories({"s01": "unseen"})
    expected_masks = apply_rules(generated.to_polars_frame(other), list(generated.rules))
    assert expected_masks.width >= 4
    for text in generated.rules:
        assert (
            generated.parse_rule(text).mask(Columns(other)) == expected_masks[text].to_numpy()
        ).all(), text


def test_recovers_true_rules_deterministically(make_claims):
    generated, select, test = (
        SMALL_LEARNER.generate(make_claims(0), 0),
        make_claims(1),
        make_claims(2),
    )
    choice = SMALL_LEARNER.select(generated, select, 0.1)
    assert choice.model.score(test.X)[test.y].mean() > 0.9
    assert choice.model.score(select.X).mean() <= 0.1
    assert choice.facts["trees_fitted"] == 36
    assert SMALL_LEARNER.select(SMALL_LEARNER.generate(make_claims(0), 0), select, 0.1) == choice
    overshooting = SMALL_LEARNER.select(generated, select, 0.0001).model
    assert len(overshooting.rules) == 1
    assert select.y[overshooting.score(select.X) > 0].all()


def test_weak_signal_gives_weak_rules_rather_than_none(make_claims):
    generated, select = (
        SMALL_LEARNER.generate(make_claims(0, signal=False), 0),
        make_claims(1, signal=False),
    )
    assert 0 < SMALL_LEARNER.select(generated, select, 0.05).model.score(select.X).mean() <= 0.05


def test_constant_features_give_no_rule(make_rows):
    rows = make_rows({"same": np.ones(100)}, np.arange(100) < 10)
    assert SMALL_LEARNER.select(SMALL_LEARNER.generate(rows, 0), rows, 0.05).model.rules == ()


def test_cached_bins_give_the_same_rules_as_xgb_classifier(make_claims, monkeypatch):
    from xgboost import XGBClassifier

    shared = SMALL_LEARNER.generate(make_claims(0, signal=False), 0).rules
    monkeypatch.setattr(
        "distbench.learners.steered.iguanas._build_caching_classifier", lambda: XGBClassifier
    )
    assert len(shared) > 20
    assert SMALL_LEARNER.generate(make_claims(0, signal=False), 0).rules == shared
