"""A configured limit is applied or rejected, and exit code 1 always means a failed check."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from distbench import InputError, evaluate
from distbench.core.errors import RunError
from distbench.evaluation.metric_sums import KeyedSums
from distbench.evaluation.settings import Limits
from distbench.tracking.files import write_json
from distbench.workflow import evaluation as evaluating

OUTPUT_FLAGS = ("--no-mlflow", "--out", "out")


@pytest.fixture(autouse=True)
def write_inputs(working_directory, rule_model, scorecard, payments):
    write_json(working_directory / "rules.json", rule_model.document)
    write_json(working_directory / "card.json", scorecard.document)
    (working_directory / "rule.sql").write_text("amount > 200 AND velocity IN ('1', '2')")
    payments(1_500, 1).to_csv("new.csv", index=False)


@pytest.mark.parametrize("model", ["rules.json", "card.json", "rule.sql"])
@pytest.mark.parametrize("has_labels", [True, False])
def test_every_configured_limit_is_applied_or_rejected(model, has_labels, payments):
    frame = payments(1_000, 1).drop(columns=["day", "age", *["fraud"] * (not has_labels)])
    for name in Limits.model_fields.keys() - {"false_alarms"}:
        try:
            checks = evaluate(model, frame, limits={name: 0.3}).tables["checks"]
        except InputError as error:
            assert f"`{name}`" in str(error) or name == "min_impact_ratio"
        else:
            assert name in set(checks.setting)


@pytest.mark.parametrize(
    ("model", "flags", "message"),
    [
        ("rules.json", "--limits min_gini=0.99", "only to scorecards"),
        ("card.json", "--budget 1%", "only to rule models"),
        ("rule.sql", "--budget 5/day", "needs a `date`"),
        ("rule.sql", "--limits min_recall=0.1", "needs labelled positives"),
        ("rule.sql", "--limits input_psi=0.1", "profile of its training inputs"),
        ("rule.sql", "--limits min_impact_ratio=0.8", "needs a `protected` column"),
        ("rule.sql", "--limits min_impact_ratio=0.1 --protected sex amount", None),
        ("rules.json", "--limits min_gini=off", None),
        ("card.json", "--limits min_impact_ratio=0.1 --protected sex fraud", "to 'fraud'"),
    ],
)
def test_command_rejects_inapplicable_limit(run_cli, model, flags, message):
    output = run_cli(
        "evaluate", model, "new.csv", *flags.split(), *OUTPUT_FLAGS, code=2 * bool(message)
    )
    assert (message or "within its limits") in output


def test_failed_verdict_lists_inapplicable_limit(run_cli):
    flags = ("--budget", "0.1%", "--limits", "min_recall=0.1", *OUTPUT_FLAGS)
    assert "Left out: The limit `min_recall`" in run_cli(
        "evaluate", "rule.sql", "new.csv", *flags, code=1
    )


def test_blank_input_of_sql_rules_fails(run_cli, payments):
    payments(1_500, 1).assign(amount=np.nan).to_csv("new.csv", index=False)
    output = run_cli("evaluate", "rule.sql", "new.csv", "--budget", "5%", *OUTPUT_FLAGS, code=1)
    assert "'amount' is blank" in output


def test_immature_labels_get_a_note_and_no_recalibrated_model(run_cli, working_directory, payments):
    frame = payments(18_000, 1)
    is_late = frame.day >= "2026-03-01"
    arrival_rate = np.where(is_late, 0.35, np.where(frame.day >= "2026-02-01", 0.7, 0.8))
    frame["fraud"] *= np.random.default_rng(0).random(len(frame)) < arrival_rate
    frame.to_csv("new.csv", index=False)
    output = run_cli("evaluate", "card.json", "new.csv", "--date", "day", *OUTPUT_FLAGS, code=1)
    assert "set `labels_until`" in output and "A new level would do" not in output
    assert not list((working_directory / "out").glob("model-*"))


@pytest.mark.parametrize(("column", "value"), [("amount", 1e200), ("w", 1e200), ("w", 1e-200)])
def test_extreme_amount_or_weight_is_bad_input(run_cli, payments, column, value):
    frame = payments(100, 1).assign(w=1.0)
    frame.loc[6, column] = value
    frame.to_csv("new.csv", index=False)
    output = run_cli("evaluate", "rules.json", "new.csv", "--weight", "w", *OUTPUT_FLAGS, code=2)
    assert f"Column {column!r}" in output and "data row 7" in output


@pytest.mark.parametrize(
    "error", [KeyError("k"), MemoryError(), RunError("disk"), OSError(5, "io")]
)
def test_error_has_its_own_exit_code(run_cli, monkeypatch, error):
    def raise_error(*_):
        raise error

    monkeypatch.setattr(evaluating, "assess_model", raise_error)
    output = run_cli("evaluate", "rules.json", "new.csv", *OUTPUT_FLAGS, code=3)
    assert ("Traceback" in output) == isinstance(error, KeyError)


def test_closed_pipe_keeps_exit_code_of_verdict():
    read_end, write_end = os.pipe()
    os.close(read_end)
    command = [sys.executable, "-m", "distbench", "evaluate", "rules.json", "new.csv"]
    result = subprocess.run([*command, *OUTPUT_FLAGS], stdout=write_end, timeout=120, check=False)
    os.close(write_end)
    assert result.returncode == 0


def test_daily_sums_are_not_copied_for_each_period(payments, monkeypatch):
    copied_row_counts, get_sorted = [], KeyedSums.get_sorted

    def count_and_sort(sums):
        copied_row_counts.append(len(sums.keys))
        return get_sorted(sums)

    monkeypatch.setattr(KeyedSums, "get_sorted", count_and_sort)
    frame = payments(200, 1).assign(day=pd.date_range("2026-01-01", periods=200))
    assert len(evaluate("rules.json", frame, period="day").tables["evaluation"]) == 201
    assert sum(copied_row_counts) < 10 * 200


@pytest.mark.parametrize(
    ("date_format", "day_count"), [("%d/%m/%Y", 5), ("%m/%d/%Y", 20), ("%Y-%m-%d", 5)]
)
def test_training_date_format_resolves_only_ambiguous_dates(
    rule_model, payments, monkeypatch, date_format, day_count
):
    monkeypatch.setattr(evaluating, "_CHUNK_ROWS", 600)
    keys = {**rule_model.contract.keys, "detected_date_format": "%d/%m/%Y"}
    model = replace(rule_model, training_contract=replace(rule_model.contract, keys=keys))
    frame = payments(200 * day_count, 1)
    result = evaluate(model, frame.assign(day=frame.day.dt.strftime(date_format)))
    assert result.metadata["dates"] == ["2026-01-01", f"2026-01-{day_count:02}"]
