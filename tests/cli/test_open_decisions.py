"""Suspected leaks stop a run, and the loader's other decisions reach the user and the model."""

import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import distbench
from distbench.data.load import load
from distbench.data.source import Source
from distbench.workflow import planning

ROW_COUNT = 1500
SERIAL_FLAGS = ("--serial", "--no-mlflow", "--no-cache", "--seeds", 0)
TREE_FLAGS = ("--learners", "decision_tree", "--budgets", "10%", "--folds", 2, "--out", "run")
RUN = ("run", "--datasets", "train.csv", "--target", "fraud", *SERIAL_FLAGS)
DAYS = pd.Timestamp("2026-01-01") + pd.to_timedelta(np.arange(ROW_COUNT) // 10, "D")
CARD_SETTINGS = {"max_lines": 4, "allow_below_floor": True, "workers": 1}


def make_claims():
    rng = np.random.default_rng(0)
    amount = rng.lognormal(5, 1, ROW_COUNT).round(2)
    fraud = rng.random(ROW_COUNT) < np.where(amount > 500, 0.6, 0.04)
    return pd.DataFrame({"amount": amount, "fraud": fraud * 1})


def make_leaky_claims(kind):
    claims, rng = make_claims(), np.random.default_rng(1)
    customer = rng.integers(0, 300, ROW_COUNT)
    columns = {
        "leak": {"refunded": claims.fraud * claims.amount},
        "label": {"fraud": 1 - claims.fraud},
        "date": {"paid on": DAYS},
        "entity": {"customer_id": customer, "fraud": (rng.random(300) < 0.15)[customer] * 1},
    }
    return claims.assign(**columns[kind])


def parse_suggested_flags(output):
    lines = (line for line in output.splitlines() if line.startswith("    --"))
    return [shlex.split(line.partition("  if ")[0]) for line in lines]


@pytest.mark.parametrize(
    ("kind", "expected_flags"),
    [
        ("leak", [["--drop", "refunded"], ["--keep", "refunded"]]),
        ("label", [["--positive", "0"], ["--positive", "1"]]),
        ("date", [["--date", "paid on"], ["--drop", "paid on"]]),
        ("entity", [[flag, "customer_id"] for flag in ("--group", "--drop")]),
    ],
)
def test_each_suggested_flag_resolves_the_open_decision(run_cli, kind, expected_flags):
    make_leaky_claims(kind).to_csv("train.csv", index=False)
    for flags in (TREE_FLAGS, ("--study", "whitebox", "--out", "run"), ("--dry-run",)):
        assert parse_suggested_flags(run_cli(*RUN, *flags, code=2)) == expected_flags
    assert not Path("run").exists()
    for flags in expected_flags:
        run_cli(*RUN, *TREE_FLAGS, "--dry-run", *flags)


def test_one_error_lists_the_decisions_of_all_datasets(working_directory):
    first = make_leaky_claims("leak").assign(filed=DAYS)
    frames = {"first": first, "clean": make_claims(), "last": make_leaky_claims("entity")}
    datasets = [{"name": name, "frame": frame, "target": "fraud"} for name, frame in frames.items()]
    with pytest.raises(distbench.InputError) as error:
        distbench.run({"datasets": datasets}, serial=True, mlflow=False)
    findings = [line for line in str(error.value).splitlines() if line.startswith("- ")]
    assert [(line.split()[1], line.split("'")[1]) for line in findings] == [
        ("first:", "filed"),
        ("first:", "refunded"),
        ("last:", "customer_id"),
    ]


def test_repeated_flags_add_to_the_config(run_cli):
    claims = make_leaky_claims("leak")
    claims.assign(a=claims.refunded, b=claims.refunded).to_csv("train.csv", index=False)
    Path("study.yaml").write_text("datasets: [{path: train.csv, target: fraud, keep: [a]}]")
    flags = ("--keep", "b", "--keep", "refunded", "--dry-run")
    assert "listed under `keep`" in run_cli("run", "study.yaml", *SERIAL_FLAGS, *TREE_FLAGS, *flags)


def test_constant_dates_and_excluded_datasets_raise_no_error(run_cli):
    make_claims().assign(extracted="2026-09-01").to_csv("train.csv", index=False)
    run_cli(*RUN, *TREE_FLAGS, "--dry-run")
    make_claims().assign(filed=DAYS, opened=DAYS[::-1]).to_csv("train.csv", index=False)
    run_cli(*RUN, *TREE_FLAGS, "--dry-run", "--date", "filed")
    run_cli(*RUN, *TREE_FLAGS, "--dry-run", "--min-positives", ROW_COUNT)


def test_a_stored_run_with_open_decisions_reproduces_and_ships(run_cli, monkeypatch):
    make_leaky_claims("date").to_csv("train.csv", index=False)
    with monkeypatch.context() as patch:
        make_plan = planning.make_plan
        patch.setattr(planning, "make_plan", lambda config, show: make_plan(config, show, True))
        run_cli(*RUN, *TREE_FLAGS)
    output = run_cli("reproduce", "run/manifest.json", "--serial", "--no-mlflow")
    assert "Reproduced" in output and "'paid on' holds dates" in output
    run_cli("ship", "run", "--learner", "decision_tree", "--budget", "10%")


def test_compile_selected_stops_and_takes_the_dataset_keys():
    claims = make_leaky_claims("leak").assign(fraud=lambda frame: 1 - frame.fraud)
    claims.loc[:49, "amount"] = -9
    with pytest.raises(distbench.InputError, match=r"(?s)positive='0'.*drop=\['refunded'\]"):
        distbench.compile_selected(claims, "fraud", **CARD_SETTINGS)
    keys = {"positive": 0, "drop": ["refunded"], "special": []}
    result = distbench.compile_selected(claims, "fraud", **keys, **CARD_SETTINGS)
    contract = result.artifact.contract
    assert list(contract.keys["positive"]) == ["0"]
    assert contract.value_formats["amount"].special == ()
    pd.testing.assert_frame_equal(
        distbench.score_batch(result.artifact, claims),
        distbench.score_batch(result.artifact, claims.drop(columns="refunded")),
    )


@pytest.mark.parametrize(
    ("column", "flags"),
    [
        ("weight", ("--weight", "weight")),
        ("filed", ("--date", "filed")),
        ("weight", ("--weight", "weight", "--date", "filed", "--labels-until", "2026-05-01")),
    ],
)
def test_errors_give_the_source_row_after_rows_are_left_out(run_cli, column, flags):
    claims = make_claims().assign(weight=1.0, filed=DAYS[::-1]).astype({"fraud": float})
    claims.loc[400:449, "fraud"], claims.loc[500, column] = np.nan, None
    claims.to_csv("train.csv", index=False)
    assert "data row 501" in run_cli(*RUN, "--drop-unlabelled", *flags, code=2)


def test_loader_keeps_missing_incumbent_scores_and_fills_flags(working_directory):
    claims = make_claims()
    is_high = claims.amount > 500
    flags = np.where(is_high, "yes", np.where(claims.index % 2, "no", ""))
    claims.assign(vendor=claims.amount.mask(is_high), flag=flags).to_csv("train.csv", index=False)
    dataset = load(Source(path="train.csv", target="fraud", incumbent=["vendor", "flag"])).dataset
    np.testing.assert_array_equal(dataset.incumbents["vendor"], claims.amount.mask(is_high))
    np.testing.assert_array_equal(dataset.incumbents["flag"], is_high)


def test_evaluate_reads_dates_by_the_detected_format_or_an_unambiguous_one(run_cli):
    claims = make_claims()
    claims.assign(filed=DAYS.strftime("%d/%m/%Y")).to_csv("train.csv", index=False)
    run_cli(*RUN, *TREE_FLAGS, "--date", "filed")
    run_cli("ship", "run", "--learner", "decision_tree", "--budget", "10%", "--out", "model.json")
    assert "%d/%m/%Y" in json.loads(Path("model.json").read_text())["contract"]["keys"].values()
    week = pd.Timestamp("2026-09-01") + pd.to_timedelta(claims.index % 7, "D")
    for index, date_format in enumerate(["%d/%m/%Y", "%Y-%m-%d", "%d %b %Y", None]):
        dates = week.strftime(date_format) if date_format else week
        claims.assign(filed=dates).to_parquet("week.parquet")
        run_cli("evaluate", "model.json", "week.parquet", "--no-mlflow", "--out", f"out{index}")
        assert set(pd.read_csv(f"out{index}/evaluation.csv").period) == {"2026-09", "all"}
