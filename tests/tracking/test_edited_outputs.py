"""A command replaces its earlier output only while that is unedited."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import distbench

STORED = Path(__file__).parents[1] / "stored" / "v2"
RULES, OTHER_RULES = (
    STORED / f"rules/models/toy_fraud--{learner}--5pct--seed0-fold0.json"
    for learner in ("frontier", "corels")
)
CARD, OTHER_CARD = (
    STORED / f"card/models/toy_fraud--{name}--seed0.json" for name in ("whitebox", "woe_floor")
)


def append_edit(path):
    content = Path(path).read_bytes() + b"\nOR age > 77\n"
    Path(path).write_bytes(content)
    return content


@pytest.mark.parametrize(
    ("command", "models", "arguments", "output_path"),
    [
        ("export", (RULES, OTHER_RULES), ["--format", "where"], "rules.sql"),
        ("export", (RULES, OTHER_RULES), ["--format", "sql"], "q" * 250 + ".sql"),
        ("export", (CARD, OTHER_CARD), ["--format", "scorecard"], "card.csv"),
        ("score", (RULES, CARD), ["cases.csv"], "scores.csv"),
        ("score", (RULES, CARD), ["cases.csv"], "scores.parquet"),
    ],
    ids=["where", "sql", "scorecard", "csv", "parquet"],
)
def test_edited_output_needs_force(run_cli, command, models, arguments, output_path):
    distbench.smoke_table("toy_fraud")[:500].to_csv("cases.csv", index=False)
    first, second = ([command, model, *arguments, "--out", output_path] for model in models)
    run_cli(*first)
    original = Path(output_path).read_bytes()
    run_cli(*second)
    assert Path(output_path).read_bytes() != original
    edited = append_edit(output_path)
    assert "--force" in run_cli(*first, code=2)
    assert Path(output_path).read_bytes() == edited
    run_cli(*first, "--force")
    assert Path(output_path).read_bytes() == original


def test_output_of_another_command_needs_force(run_cli):
    distbench.smoke_table("toy_fraud")[:50].to_csv("cases.csv", index=False)
    run_cli("score", RULES, "cases.csv", "--out", "out.csv")
    assert "--force" in run_cli("export", CARD, "--format", "scorecard", "--out", "out.csv", code=2)


def test_identical_export_needs_no_checksum(run_cli):
    run_cli("export", RULES, "--out", "first.sql")
    shutil.copy("first.sql", "copy.sql")
    assert "--force" in run_cli("export", OTHER_RULES, "--out", "copy.sql", code=2)
    run_cli("export", RULES, "--out", "copy.sql")


def test_edited_report_file_needs_force(run_cli):
    run_cli("report", STORED / "card", "--out", "report")
    page, edited = Path("report/report.html").read_bytes(), append_edit("report/headline.tex")
    output = run_cli("report", STORED / "whitebox", "--out", "report", code=2)
    assert "headline.tex was edited" in output
    assert Path("report/headline.tex").read_bytes() == edited
    assert Path("report/report.html").read_bytes() == page


def test_scores_are_not_written_into_the_input_directory(run_cli):
    Path("parts").mkdir()
    distbench.smoke_table("toy_fraud")[:50].to_parquet("parts/part-0.parquet")
    for output_path in ("parts/scores.parquet", "parts/new/scores.csv"):
        output = run_cli("score", RULES, "parts", "--out", output_path, "--force", code=2)
        assert "inside the input parts" in output
    assert len(pd.read_parquet("parts")) == 50
