"""Evaluation metrics match pandas, scikit-learn, Fairlearn and optbinning, in any file format."""

import json
import pickle
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fairlearn import metrics as fair
from scipy.stats.contingency import association
from sklearn.metrics import precision_score, roc_auc_score, roc_curve

from distbench import InputError, evaluate
from distbench.data.roles.assign import to_dataset
from distbench.data.source import Source
from distbench.evaluation.decisions import record_training_metrics
from distbench.workflow import evaluation as evaluating
from tests.requirements import require_program


@pytest.fixture
def rows(payments, monkeypatch):
    """Two months, which come in four chunks."""
    monkeypatch.setattr(evaluating, "_CHUNK_ROWS", 2_500)
    frame = payments(9_000, 5)
    return frame.assign(w=np.random.default_rng(0).uniform(1, 5, len(frame)))


def get_period_table(result):
    return result.tables["evaluation"].set_index("period")


def test_rule_model_metrics_by_period_and_rule(rule_model, rows):
    result = evaluate(rule_model, rows, weight="w", review_cost=4)
    rows = rows.assign(alert=rule_model.score(rows).alert)
    for period, part in (("all", rows), ("2026-02", rows[rows.day >= "2026-02-01"])):
        actual, alerts, caught = (
            get_period_table(result).loc[period],
            part.w @ part.alert,
            part.w * part.alert * part.fraud,
        )
        assert actual.alerts_a_day == pytest.approx(alerts / part.day.nunique())
        assert actual.recall == pytest.approx(caught.sum() / (part.w @ part.fraud))
        assert actual.precision == pytest.approx(caught.sum() / alerts)
        assert actual.net_saving == pytest.approx(caught @ part.amount - 4 * alerts)
        assert actual.net_saving_a_day == pytest.approx(actual.net_saving / part.day.nunique())
    first_rule_mask = (rows.amount > 200) & rows.new_device
    is_exclusive = first_rule_mask & ~((rows.velocity > 2) & (rows.channel != "pos"))
    actual = result.tables["rules"].iloc[0]
    assert actual.alerts == pytest.approx(rows.w[first_rule_mask].sum())
    assert actual.caught_alone == pytest.approx((rows.w * rows.fraud)[is_exclusive].sum())


def test_scorecard_metrics_by_period_and_band(scorecard, rows):
    result = evaluate(scorecard, rows, weight="w", date="day")
    rows = rows.join(scorecard.score(rows))
    for period, part in (("all", rows), ("2026-01", rows[rows.day < "2026-02-01"])):
        actual, labels_and_scores = get_period_table(result).loc[period], (part.fraud, part.score)
        assert actual.gini == pytest.approx(
            2 * roc_auc_score(*labels_and_scores, sample_weight=part.w) - 1
        )
        false_positive_rate, true_positive_rate, _ = roc_curve(
            *labels_and_scores, sample_weight=part.w
        )
        assert actual.ks == pytest.approx((true_positive_rate - false_positive_rate).max())
    sums = rows[["probability", "fraud"]].mul(rows.w, axis=0).groupby(rows.band).sum()
    means = sums.div(rows.w.groupby(rows.band).sum(), axis=0)
    assert result.tables["bands"][["predicted", "observed"]].to_numpy() == pytest.approx(means)


@pytest.mark.parametrize("kind", ["rule_model", "scorecard"])
def test_group_metrics_match_fairlearn(kind, request, rows):
    model = request.getfixturevalue(kind)
    keys = {"cutoff": 0.1, "protected": "sex", "weight": "w"}
    actual = evaluate(model, rows, **keys).tables["groups"].set_index("group")
    scores = model.score(rows)
    flagged = scores.alert if kind == "rule_model" else (scores.probability >= 0.1).astype(int)
    metrics = {
        "alert_rate": fair.selection_rate,
        "recall": fair.true_positive_rate,
        "false_positive_rate": fair.false_positive_rate,
        "false_negative_rate": fair.false_negative_rate,
        "precision": precision_score,
    }
    groups = {"sensitive_features": rows.sex.astype(str)}
    weights = {name: {"sample_weight": rows.w} for name in metrics}
    expected = fair.MetricFrame(
        metrics=metrics, y_true=rows.fraud, y_pred=flagged, sample_params=weights, **groups
    )
    assert actual[list(metrics)].to_numpy() == pytest.approx(expected.by_group.to_numpy())
    parity = fair.demographic_parity_ratio(rows.fraud, 1 - flagged, sample_weight=rows.w, **groups)
    assert actual.impact_ratio.min() == pytest.approx(parity)


def test_psi_matches_optbinning(rule_model, payments):
    python = require_program(Path(__file__).parents[2] / ".venv-optbinning/bin/python")
    reference, current = payments(20_000, 0), payments(5_000, 1, new_device=0.3)
    current["amount"] = (current.amount * 1.3).round(2)
    names, edges = ["amount", "new_device", "velocity"], {}
    for name in names:
        # optbinning's bins include their lower edge, and distbench's their upper edge.
        quantiles = rule_model.contract.inputs[name].profile.quantiles
        edges[name] = [
            value + 0.001 for value, cumulative_share in quantiles if cumulative_share < 1
        ]
    command = [python, Path(__file__).with_name("optbinning_psi.py")]
    output = subprocess.check_output(
        command, input=pickle.dumps((reference, current, edges)), timeout=120
    )
    expected = pd.Series(json.loads(output.splitlines()[-1]))
    actual = evaluate(rule_model, current).tables["drift"].set_index("feature").psi
    assert actual[names].tolist() == pytest.approx(expected[names].tolist(), rel=1e-4)


def test_small_groups_numeric_bands_and_proxy_association(rule_model, rows):
    sex = rows.sex.astype(str).mask(rows.index < 30, "X").mask(rows.index == 40, "Ann Smith")
    result = evaluate(rule_model, rows.assign(sex=sex.mask(rows.index == 50)))
    groups = result.tables["groups"].set_index("group")
    assert list(groups.index[groups.too_small]) == ["X", "(others)", "(missing)"]
    assert not groups.reference[groups.too_small].any()
    for band, size in groups.query("protected == 'age'").rows.items():
        assert size == rows.age.between(*map(int, band.split(" to "))).sum() > 2_000
    proxies = evaluate(rule_model, rows).tables["proxies"].query("protected == 'sex'")
    proxies = proxies.set_index("feature").association
    expected = association(pd.crosstab(rows.sex, rows.channel))
    assert proxies.pop("channel") == pytest.approx(expected, abs=0.001) and proxies.max() < 0.05


def test_paired_comparison_of_two_models(rule_model, weighted_rule_model, scorecard, rows):
    result = evaluate(rule_model, rows, against=weighted_rule_model)
    model_alerts, other_alerts = rule_model.score(rows).alert, weighted_rule_model.score(rows).alert
    disagreements = result.tables["disagreements"]
    assert disagreements.row.tolist() == rows.index[model_alerts != other_alerts].tolist()
    assert (
        disagreements.row[disagreements.flagged_by == "model"].tolist()
        == rows.index[model_alerts > other_alerts].tolist()
    )
    recall = result.tables["comparison"].set_index("figure").loc["recall"]
    paired = (model_alerts - other_alerts)[rows.fraud == 1]
    assert recall.difference == pytest.approx(paired.mean())
    assert recall.difference_high - recall.difference == pytest.approx(
        1.96 * paired.sem(), rel=0.03
    )
    self_comparison = evaluate(scorecard, rows, against=scorecard).tables["comparison"].iloc[0]
    assert (
        self_comparison.figure,
        self_comparison.difference,
        self_comparison.difference_high,
    ) == ("gini", 0, 0)


def test_unlabelled_rows_count_only_for_volume(rule_model, rows):
    early = rows.day <= "2026-01-20"
    expected = get_period_table(evaluate(rule_model, rows[early])).recall["all"]
    for keys, late in (
        ({}, None),
        ({"missing": ["pending"]}, "Pending"),
        ({"labels_until": "2026-01-20"}, "0"),
    ):
        frame = rows.assign(fraud=rows.fraud.astype(str).where(early, late))
        actual = get_period_table(evaluate(rule_model, frame, **keys)).loc["all"]
        assert (actual.rows, actual.labelled, actual.recall) == (
            len(rows),
            early.sum(),
            expected,
        )
    with pytest.raises(InputError, match="holds 'pending'"):
        evaluate(rule_model, rows.assign(fraud=rows.fraud.astype(str).where(early, "pending")))


def test_metrics_do_not_depend_on_file_format(rule_model, rows, tmp_path):
    expected = evaluate(rule_model, rows).tables
    timestamps = rows.day + pd.Timedelta(hours=23, minutes=5)
    rows.assign(day=timestamps).to_csv(tmp_path / "plain.csv", index=False)
    local = rows.assign(day=timestamps.dt.strftime("%d.%m.%Y %H:%M"), fraud=rows.fraud == 1)
    local.rename(columns=str.upper).to_csv(
        tmp_path / "local.csv", index=False, sep=";", decimal=","
    )
    rows.assign(day=rows.day.dt.date).to_parquet(tmp_path / "days.parquet")
    rows.assign(day=timestamps.dt.tz_localize("America/Lima")).to_parquet(
        tmp_path / "zoned.parquet"
    )
    # In the first chunk alone, the order of day and month is ambiguous.
    slashed = rows.assign(day=rows.day.dt.strftime("%d/%m/%Y"))
    for data in (*tmp_path.iterdir(), slashed.sort_values("day", kind="stable")):
        for name, table in evaluate(rule_model, data).tables.items():
            pd.testing.assert_frame_equal(
                table.select_dtypes("number"), expected[name].select_dtypes("number")
            )
    with pytest.raises(InputError, match="date_format"):
        evaluate(rule_model, slashed[:2_000])


@pytest.mark.parametrize(
    ("change", "keys", "message"),
    [
        (lambda rows: rows[:0], {}, "no data rows"),
        (lambda rows: rows.assign(day=rows.day.mask(rows.index == 4_000)), {}, "data row 4,001"),
        (lambda rows: rows.assign(w=0), {"weight": "w"}, "no weight above 0"),
        (lambda rows: rows, {"protected": "race"}, "race"),
        (lambda rows: rows.drop(columns="day"), {"labels_until": "2026-01-20"}, "needs a `date`"),
    ],
)
def test_invalid_input_raises_input_error(rule_model, rows, change, keys, message):
    with pytest.raises(InputError, match=message):
        evaluate(rule_model, change(rows), **keys)


@pytest.mark.parametrize(
    ("kind", "metrics_by_table"),
    [
        (
            "rule_model",
            {"evaluation": ["alert_rate", "recall", "net_saving"], "rules": ["alert_rate"]},
        ),
        ("scorecard", {"evaluation": ["gini", "ks", "observed"], "groups": ["approval_rate"]}),
    ],
)
def test_repeated_entity_rows_do_not_narrow_intervals(
    kind, metrics_by_table, request, weighted_rule_model, rows
):
    model, rows = request.getfixturevalue(kind), rows.assign(customer=rows.index)
    repeated = rows.loc[rows.index.repeat(9)]
    keys = {"against": weighted_rule_model, "protected": "sex", "review_cost": 1}
    original, ninefold = (
        evaluate(model, rows, **keys),
        evaluate(model, repeated, group="customer", **keys),
    )
    for table, names in (metrics_by_table | {"comparison": ["difference"]}).items():
        for name in names:
            original_width, grouped_width = (
                ((output[f"{name}_high"] - output[f"{name}_low"]) / output[name]).iloc[-1]
                for output in (original.tables[table], ninefold.tables[table])
            )
            # If the copies were treated as independent, the ratio would be 1/3.
            assert 0.7 < grouped_width / original_width < 1.4, (table, name)
    assert (ninefold.tables["drift"].psi_high > 0.7 * original.tables["drift"].psi_high).all()


def test_recorded_group_prevents_false_alarm_from_repeated_customers(rule_model, payments):
    rows = payments(1_000, 3).rename_axis("customer").reset_index().drop(columns="day")
    repeated = pd.concat([rows, *[rows[rule_model.score(rows).alert == 1].head(2)] * 30])
    trained = payments(5_000, 0).rename_axis("customer").reset_index()
    data = to_dataset(trained, Source(frame=trained, target="fraud", group="customer"))
    grouped = record_training_metrics(
        rule_model.with_training_profile(data.X, data.case_weights, data.origin), data
    )
    assert evaluate(grouped, repeated, budget="3.5%").passed
    assert not evaluate(grouped, repeated.drop(columns="customer"), budget="3.5%").passed
