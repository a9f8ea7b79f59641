"""Which changes in the data fail which limits, and the cause that the verdict gives."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import distbench
from distbench import InputError, evaluate

STORED_V1_DIRECTORY = Path(__file__).parents[1] / "stored/v1"


def get_failed_limits(result):
    checks = result.tables["checks"]
    return set(checks["setting"][checks["status"] == "failed"])


@pytest.mark.parametrize("kind", ["rule_model", "scorecard"])
def test_false_alarm_rate_on_unchanged_data(kind, request, payments):
    model = request.getfixturevalue(kind)
    samples = [payments(1_000, seed).drop(columns=["sex", "age"]) for seed in range(1, 21)]
    assert sum(not evaluate(model, rows).passed for rows in samples) <= 1
    assert evaluate(model, payments(100_000, 1)).passed


def test_alert_rise_is_attributed_to_rule_and_input_without_labels(rule_model, payments):
    result = evaluate(rule_model, payments(6_000, 1, new_device=0.3).drop(columns="fraud"))
    assert get_failed_limits(result) == {"alert_rise", "rule_rise"}
    assert "the rule “amount > 200 AND new_device”" in result.verdict
    assert "moves the model most is new_device, which is true in 3" in result.verdict
    effect = result.tables["drift"].set_index("feature")["effect"]["new_device"]
    assert effect == pytest.approx((0.3 - 0.12) * 0.119, rel=0.2)  # 11.9% of amounts are over 200
    assert result.recalibrated_model is None


def test_volume_increase_and_zero_alerts_fail(rule_model, payments):
    rows = payments(6_000, 1)
    doubled = evaluate(rule_model, rows.assign(day=rows.day.iloc[np.arange(6_000) // 2].to_numpy()))
    assert (
        get_failed_limits(doubled) == {"alert_rise"}
        and "400 cases a day, against 200" in doubled.verdict
    )
    assert "alert_fall" in get_failed_limits(
        evaluate(rule_model, rows.assign(new_device=False, velocity=0))
    )


def test_rule_limits_fail_when_total_alert_rate_is_stable(rule_model, payments):
    result = evaluate(
        rule_model,
        payments(9_000, 1, new_device=0.28).assign(velocity=1),
        limits={"input_psi": None},
    )
    assert {"rule_rise", "rule_fall"} <= get_failed_limits(
        result
    ) and "alert_rise" not in get_failed_limits(result)


def test_gini_fall_fails_evaluate_and_validate(scorecard, payments):
    unchanged, degraded = payments(30_000, 1), payments(30_000, 1, signal=0.4)
    result = evaluate(scorecard, degraded)
    assert get_failed_limits(result) == {"gini_fall"} and "no longer follow" in result.verdict
    assert result.recalibrated_model is None
    for rows, status in ((unchanged, "passed"), (degraded, "failed")):
        check = distbench.validate(scorecard, rows[:12_000], rows.fraud[:12_000])[4]
        assert check.status == status
    assert "no dip is beyond chance. Gini has fallen" in check.detail


def test_precision_fall_fails(rule_model, payments):
    result = evaluate(rule_model, payments(10_000, 1, signal=0.3))
    assert get_failed_limits(result) == {"recall_fall", "precision_fall"}
    assert "lost most precision" in result.verdict


def test_base_rate_shift_gives_recalibrated_model(scorecard, payments):
    rows = payments(20_000, 1, log_odds_shift=0.8)
    result = evaluate(scorecard, rows)
    assert get_failed_limits(result) == {"calibration"}
    recalibrated = result.recalibrated_model
    assert recalibrated.document["provenance"]["parent"]["hash"] == scorecard.hash
    before, after = scorecard.score(rows), recalibrated.score(rows)
    assert before[["score", "band"]].equals(after[["score", "band"]])
    assert after.probability.mean() == pytest.approx(rows.fraud.mean(), rel=1e-3)
    assert evaluate(recalibrated, payments(20_000, 2, log_odds_shift=0.8)).passed


def test_points_card_with_descending_risk_is_recalibrated(compile_scorecard, payments):
    card = compile_scorecard(max_lines=8, points={"base": 600, "odds": 50, "pdo": 20})
    assert evaluate(card, payments(10_000, 1)).passed
    result = evaluate(card, rows := payments(10_000, 1, log_odds_shift=0.8))
    assert get_failed_limits(result) == {"calibration"}
    assert result.recalibrated_model.score(rows).probability.mean() == pytest.approx(
        rows.fraud.mean(), rel=1e-3
    )
    assert result.tables["bands"].predicted.is_monotonic_increasing


def test_amount_shift_gives_model_with_new_threshold(weighted_rule_model, payments):
    def make_larger_payments(seed):
        rows = payments(20_000, seed)
        return rows.assign(amount=rows.amount * 1.4).drop(columns="fraud")

    result = evaluate(weighted_rule_model, make_larger_payments(1))
    assert "alert_rise" in get_failed_limits(result)
    recalibrated = type(weighted_rule_model).from_document(result.recalibrated_model.document)
    assert (
        recalibrated.model == weighted_rule_model.model
        and recalibrated.metadata["parent"]["hash"] == weighted_rule_model.hash
    )
    rate = recalibrated.score(make_larger_payments(1)).alert.mean()
    assert 0.04 < rate <= 0.05 and recalibrated.metadata["measured"]["alert_rate"]["value"] == rate
    assert evaluate(recalibrated, make_larger_payments(2)).passed


def test_model_added_to_live_rules_uses_measured_reference(rule_model, payments):
    cross_validated = {"rows": 20_000, "alert_rate": 0.01, "recall": 0.05, "precision": 0.2}
    added = replace(
        rule_model,
        metadata=rule_model.metadata | {"live_rules": "flag", "cross_validated": cross_validated},
    )
    result = evaluate(added, payments(10_000, 1, signal=0.3))
    assert (
        result.metadata["expected"]["recall"] == rule_model.metadata["measured"]["recall"]["value"]
    )
    assert "recall_fall" in get_failed_limits(result) and result.metadata["budget"] is None


def test_blank_or_unseen_inputs_fail(rule_model, payments):
    rows = payments(3_000, 1)
    blank = evaluate(rule_model, rows.assign(velocity=np.nan))
    assert not blank.passed and "'velocity' is blank in all 3,000 rows" in blank.verdict
    renamed = rows.assign(channel=rows.channel.cat.rename_categories({"pos": "till"}))
    result = evaluate(rule_model, renamed)
    assert "Unseen share of channel" in result.verdict
    assert (
        result.tables["drift"].set_index("feature").unseen["channel"]
        == (rows.channel == "pos").mean()
    )


def test_limits_can_be_set_and_disabled(rule_model, payments):
    rows = payments(6_000, 1, new_device=0.3)
    assert evaluate(rule_model, rows, limits={"alert_rise": 1, "rule_rise": "off"}).passed
    strict = {"min_recall": 0.9, "min_impact_ratio": 1}
    assert get_failed_limits(evaluate(rule_model, payments(60_000, 1), limits=strict)) == set(
        strict
    )
    with pytest.raises(InputError, match="alert_rise"):
        evaluate(rule_model, rows, limits={"alert_rize": 1})
    with pytest.raises(InputError, match="target"):
        evaluate(rule_model, rows, targt="fraud")


@pytest.mark.parametrize(
    "path", sorted(STORED_V1_DIRECTORY.glob("*/models/*.json")), ids=lambda path: path.stem
)
def test_format_1_model_is_evaluated_without_input_drift(path):
    result = evaluate(path, distbench.smoke_table("toy_fraud"), target="fraud")
    assert result.passed and len(result.tables["checks"])
    assert any("Drift in the inputs" in line for line in result.metadata["left_out"])
