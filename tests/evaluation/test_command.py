"""The `evaluate` command: exit codes, output directory, HTML report and MLflow runs."""

import json

import pandas as pd
import pytest
from mlflow import MlflowClient

from distbench import evaluate, load_model
from distbench.report.evaluation.mlflow_runs import build_mlflow_runs
from distbench.tracking.files import write_json
from distbench.tracking.mlflow.record import log_evaluation
from distbench.tracking.run_directory import RunFolder


@pytest.fixture
def input_directory(working_directory, rule_model, scorecard, payments):
    write_json(working_directory / "rules.json", rule_model.document)
    write_json(working_directory / "card.json", scorecard.document)
    payments(7_000, 1).to_csv("same.csv", index=False)
    payments(7_000, 1, new_device=0.3, log_odds_shift=1).to_csv("changed.csv", index=False)
    return working_directory


def test_exit_codes_and_output_overwrite_rules(run_cli, input_directory):
    output_flags = ("--out", "out", "--no-mlflow")
    assert "A new level" in run_cli("evaluate", "card.json", "changed.csv", *output_flags, code=1)
    (child,) = (input_directory / "out").glob("model-*.json")
    (input_directory / "out/notes.txt").write_text("mine")
    assert "within its limits" in run_cli("evaluate", "rules.json", "same.csv", *output_flags)
    assert load_model(child) and (input_directory / "out/notes.txt").exists()
    assert not (input_directory / "out/bands.csv").exists()
    assert pd.read_csv("out/evaluation.csv").period.tolist() == ["2026-01", "2026-02", "all"]
    assert json.loads((input_directory / "out/evaluation.json").read_text())["passed"] is True
    (input_directory / "report.html").write_text("mine")
    assert "would be lost" in run_cli("evaluate", "rules.json", "same.csv", "--out", ".", code=2)
    assert "NAME=VALUE" in run_cli("evaluate", "rules.json", "same.csv", "--limits", "psi", code=2)


def test_sql_rules_use_flags_and_report_escapes_html(run_cli, input_directory, browser_page):
    markup = "<img src=x onerror=alert(1)>"
    rows = pd.read_csv("same.csv").replace({"sex": {"F": markup}})
    rows.to_csv("same.csv", index=False)
    (input_directory / "typed.sql").write_text("amount > 200 AND new_device")
    command = ("evaluate", "typed.sql", "same.csv", "--no-mlflow", "--out", "out")
    assert "measured and not judged" in run_cli(*command)
    extra_flags = (
        "--target",
        "fraud",
        "--budget",
        "0.5%",
        "--protected",
        "sex",
        "--against",
        "card.json",
    )
    assert "the budget is 0.5%" in run_cli(*command, *extra_flags, code=1)
    browser_page.page.goto((input_directory / "out/report.html").as_uri())
    text = browser_page.page.inner_text("main")
    assert markup in text and "Against card.json" in text and "nan" not in text.split()
    assert browser_page.errors == browser_page.blocked_urls == []


def test_shipped_model_records_reference_metrics_and_roles(run_cli, working_directory, payments):
    payments(8_000, 0).to_csv("old.csv", index=False)
    payments(6_000, 1, new_device=0.35).to_csv("new.csv", index=False)
    roles = ("--target", "fraud", "--date", "day", "--amount", "amount", "--protected", "sex")
    study = ("--learners", "decision_tree", "--budgets", "7/day", "--review-cost", 5, "--seeds", 0)
    run_cli(
        "run", "--datasets", "old.csv", *roles, *study, "--serial", "--no-mlflow", "--out", "run"
    )
    run_cli("ship", "run", "--learner", "decision_tree", "--budget", "7/day", "--out", "model.json")
    assert evaluate("model.json", payments(6_000, 2)).passed
    result = evaluate("model.json", "new.csv")
    assert (
        not result.passed and "is new_device" in result.verdict and not result.metadata["left_out"]
    )
    assert result.metadata["expected"].keys() & set(result.tables["evaluation"]) >= {
        "recall",
        "net_saving_a_day",
    }
    assert result.tables["groups"].group.tolist() == ["F", "M"]


def test_mlflow_has_one_run_for_a_model_with_a_point_for_each_month(
    working_directory, rule_model, payments
):
    rows = payments(11_000, 1)
    january = evaluate(rule_model, rows[rows.day < "2026-02-01"], out="january")
    february = evaluate(rule_model, rows[rows.day >= "2026-02-01"], out="february", mlflow=False)
    client = MlflowClient(f"sqlite:///{working_directory}/mlflow.db")
    experiment = client.get_experiment_by_name("distbench-evaluation").experiment_id
    for _ in range(2):
        runs = build_mlflow_runs(february.metadata, february.tables)
        child = log_evaluation(client, experiment, RunFolder(working_directory / "february"), runs)
    logged = client.search_runs([experiment], f"tags.`distbench.model_hash` = '{rule_model.hash}'")
    (model,) = (run for run in logged if run.data.tags["distbench.kind"] == "model")
    assert len(logged) == 3
    points = [(m.step, m.value) for m in client.get_metric_history(model.info.run_id, "recall")]
    recalls = [result.tables["evaluation"].recall[0] for result in (january, february)]
    assert points == list(zip([20_454, 20_485], recalls, strict=True))
    assert "report.html" in [file.path for file in client.list_artifacts(child)]
