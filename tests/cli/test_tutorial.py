"""Runs every code block of the tutorial, and checks the files that it produces."""

import re
import shlex
import sqlite3
from contextlib import closing

import pandas as pd

from distbench import load_model
from tests.documentation import ROOT, read_code_blocks, run_code_blocks


def test_tutorial_commands_run_from_csv_to_sql(working_directory, run_cli):
    outputs = run_code_blocks(read_code_blocks(ROOT / "docs/tutorial.md"), run_cli)
    card_output = outputs["distbench run card.yaml --out runs/card"]
    suggested_command = re.search(r"Next: distbench (.*)", card_output)[1]
    assert run_cli(*shlex.split(suggested_command)).startswith("feature,bin")

    with closing(sqlite3.connect(":memory:")) as database:
        payments = pd.read_csv("payments.csv")
        payments.to_sql("payments", database)
        pd.read_csv("loans.csv").to_sql("loans", database)
        model, combined, card = (
            pd.read_sql((working_directory / f"{name}.sql").read_text(), database)
            for name in ("model", "rules-query", "card")
        )
    assert model["distbench_alert"].tolist() == pd.read_csv("scores.csv")["alert"].tolist()
    assert 0.02 < model["distbench_alert"].mean() < 0.04
    decisions = pd.read_csv("decisions.csv")
    assert card["distbench_score"].tolist() == decisions["score"].tolist()
    assert (
        card["distbench_reason_1"].fillna("").tolist() == decisions["reason_1"].fillna("").tolist()
    )

    assert (working_directory / "edited.sql").read_text() != (
        working_directory / "added-new.sql"
    ).read_text()
    live, added = (
        load_model(f"{name}.sql").score(payments)["alert"] for name in ("live", "edited")
    )
    assert combined["distbench_alert"].tolist() == (live | added).tolist()
    compared = pd.read_csv("runs/summer/results.csv").groupby("learner")["recall"].mean()
    assert compared.index.tolist() == ["added-new", "edited"] and compared.min() > 0.1

    checks = outputs["distbench validate card.json loans.csv --target default"]
    assert re.search("outcome rates rise by band +passed", checks)
    assert re.search("every feature has a reason text +passed", checks)
    assert re.search("rise by band +skipped", run_cli("validate", "card.json"))
    edited = (working_directory / "card.json").read_text().replace('"seed": 0', '"seed": 1')
    (working_directory / "card.json").write_text(edited)
    assert re.search("hash and structure +failed", run_cli("validate", "card.json", code=1))
