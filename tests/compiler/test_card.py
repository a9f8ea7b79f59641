import json
import math
import sqlite3
from contextlib import closing
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import distbench
from distbench.compiler.card import build_card_document
from distbench.compiler.checks.validate import validate
from distbench.compiler.document import build_artifact_document
from distbench.compiler.nodes import quantize_trees, simplify_splits
from distbench.compiler.recipe import Recipe
from distbench.core.values import SourceMetadata, ValueFormat
from distbench.data.arguments import build_rows
from distbench.model.artifact.cutoffs import build_band_table, build_cutoff_table
from distbench.model.artifact.runtime import Artifact
from distbench.studies.whitebox.fitting.training import bin_standalone_rows, make_tree_trainer
from distbench.training.cards.card import Bin, Card, Line

SPECIAL = {"months": (-9.0, -8.0)}
RECENT, OLD = Bin("months", span=(-math.inf, 0.5)), Bin("months", span=(6.5, math.inf))
RENTS = Bin("home", numeric=False, levels=("rent",))
CARD = Card(
    -1.5,
    (
        Line((RECENT,), 1.4),
        Line((Bin("months", span=(0.5, 2.5)),), 0.5),
        Line((OLD,), -0.7),
        Line((Bin("months", codes=(-8.0,)),), -1.2),
        Line((Bin("months", codes=(-9.0,), missing=True),), 0.9),
        Line((RENTS,), 0.4),
        Line((RENTS, Bin("debt", span=(0.6, math.inf))), 0.8),
    ),
    SPECIAL,
)
TEXTS = {"months": {"default": "Too recent an inquiry", -9: "No bureau file"}}


@pytest.fixture(scope="module")
def rows():
    rng, size = np.random.default_rng(0), 8000
    X = pd.DataFrame(
        {
            "months": rng.choice([np.nan, -9, -8, -8, 0, *range(12)], size),
            "home": rng.choice(["own", "rent", "other"], size),
            "debt": rng.random(size),
        }
    )
    plain = build_rows(X, rng.logistic(size=size) < CARD.score(X))
    return replace(plain, origin=SourceMetadata({"months": ValueFormat(special=SPECIAL["months"])}))


def compile_card(rows, card=CARD, **settings):
    return Artifact.from_document(build_card_document(card, rows, Recipe(**settings), {}))


def test_a_card_scores_and_prints_as_its_lines(rows):
    artifact = compile_card(rows)
    assert (artifact.score(rows.X)["score"] == CARD.round_points(1000).score(rows.X)).all()
    table = artifact.to_scorecard()
    assert artifact.line_count == len(table) == CARD.size
    assert table["bin"].tolist()[1:6] == [
        *("(-inf, 0.5] except -9, -8", "(0.5, 2.5]", "(6.5, inf]", "-8", "-9 or missing")
    ]
    assert table.iloc[-1, :5].tolist() == ["home", "{'rent'}", "debt", "(0.6, inf]", 800]
    assert compile_card(rows, Card(-1.0), points={}).line_count == 1


def test_line_statistics_match_crosstab(rows):
    table = compile_card(rows).to_scorecard().iloc[1:6]
    months = rows.X["months"].fillna(-9)
    line = np.select(
        [months == 0, months.isin([1, 2]), months > 6, months == -8, months == -9], range(5), 5
    )
    counts = pd.crosstab(line, rows.y)
    goods, bads = (counts / counts.sum()).to_numpy().T
    assert table["rows"].tolist() == counts.sum(axis=1).tolist()[:5]
    assert np.allclose(table["bad_rate"], (counts[True] / counts.sum(axis=1))[:5], atol=1e-6)
    assert np.allclose(table["woe"], np.log(goods / bads)[:5], atol=1e-6)
    assert np.allclose(table["iv"], ((goods - bads) * np.log(goods / bads)).sum(), atol=1e-6)


def test_points_scale_holds_for_overconfident_card(rows):
    overconfident = Card(
        0.0, tuple(replace(line, points=2 * line.points) for line in CARD.lines), SPECIAL
    )
    artifact = compile_card(rows, overconfident, points={"base": 500, "odds": 4, "pdo": 40})
    scored = artifact.score(rows.X)
    expected = 1 / (1 + 4 * 2 ** ((scored["score"] - 500) / 40))
    assert np.abs(scored["probability"] - expected).max() < 1e-3
    assert np.abs(expected - 1 / (1 + np.exp(-CARD.score(rows.X)))).max() < 0.04
    assert scored.groupby("band")["score"].mean().is_monotonic_decreasing


@pytest.mark.parametrize("points", [None, {}])
def test_reason_matches_applicant_bin(points, rows):
    artifact = compile_card(rows, reasons=TEXTS, points=points)

    def get_reasons(months):
        decision = artifact.decide({"months": months, "home": "own", "debt": 0.1}, explain=True)
        return [(reason["bin"], reason["text"]) for reason in decision["reasons"]]

    assert get_reasons(0) == [("(-inf, 0.5]", "Too recent an inquiry")]
    assert get_reasons(-9) == [("-9", "No bureau file")]
    assert get_reasons(None) == [("missing", "months is missing")]
    assert get_reasons(-8) == []


@pytest.mark.parametrize("points", [None, {}])
def test_checks_handle_special_codes_and_score_direction(points, rows):
    def get_failed_checks(card=CARD, **monotone):
        artifact = compile_card(rows, card, monotone=monotone, points=points)
        checks = validate(artifact, rows.X, rows.y)
        return [check.number for check in checks if check.status == "failed"]

    assert get_failed_checks(months=-1, debt=1) == []
    assert get_failed_checks(months=1) == get_failed_checks(debt=-1) == [9]
    assert 9 in get_failed_checks(
        replace(CARD, lines=(*CARD.lines, Line((OLD, RENTS), 0.8))), months=-1
    )


@pytest.mark.parametrize("points", [None, {}])
def test_cutoffs_and_band_edges_match_scores(points, rows):
    artifact = compile_card(rows, points=points)
    scored, weight = artifact.score(rows.X), 1.0 + rows.y
    table = build_cutoff_table(artifact, scored["score"].to_numpy(), rows.y, weight)
    assert len(table) == scored["score"].nunique()
    for cutoff in table.itertuples():
        is_approved = (
            scored["score"] >= cutoff.score if points == {} else scored["score"] <= cutoff.score
        )
        assert cutoff.approval_rate == pytest.approx(np.average(is_approved, weights=weight))
        assert cutoff.bad_rate == pytest.approx(
            np.average(rows.y[is_approved], weights=weight[is_approved])
        )
        assert cutoff.bads_avoided == pytest.approx((~is_approved[rows.y]).mean())
    ends = build_band_table(artifact).fillna({"score_from": -(10**6), "score_to": 10**6})
    pairs = scored.drop_duplicates().merge(ends, how="cross")
    inside = pairs["score"].between(pairs["score_from"], pairs["score_to"])
    assert (inside == (pairs["band_x"] == pairs["band_y"])).all()


@pytest.mark.parametrize(
    "settings", [{"monotone": {"months": -1}, "points": {}}, {"backend": "classic"}]
)
def test_trees_separate_special_codes_from_regular_values(settings, rows):
    recipe = Recipe(**settings)
    trees = make_tree_trainer(rows, rows.y * 1.0, recipe, 0, bin_standalone_rows(rows, recipe))(
        40, 2, recipe.monotone
    )
    nodes = simplify_splits(quantize_trees(trees.trees, recipe.scale), rows)
    artifact = Artifact.from_document(build_artifact_document(nodes, trees, rows, recipe, {}))
    actual = pd.DataFrame({"said": artifact.score(rows.X)["probability"], "seen": rows.y})
    rates = actual.groupby(rows.X["months"].fillna(99)).mean().loc[[-9, -8, 0, 99]]
    assert np.abs(rates["said"] - rates["seen"]).max() < 0.04
    assert {"-9", "-8"} < set(artifact.to_scorecard().query("feature == 'months'")["bin"])
    assert not [check for check in validate(artifact, rows.X, rows.y) if check.is_blocking]


def test_command_reasons_match_decide(rows, working_directory, run_cli):
    artifact, X = compile_card(rows, reasons=TEXTS, points={}), rows.X[:200]
    (working_directory / "card.json").write_text(json.dumps(artifact.document))
    X.to_csv("loans.csv", index=False)
    run_cli("score", "card.json", "loans.csv", "--reasons", "--out", "scores.parquet")
    scores = pd.read_parquet("scores.parquet").drop(columns="row")
    pd.testing.assert_frame_equal(
        scores, distbench.score_batch(artifact, X, reasons=True), check_dtype=False
    )
    with closing(sqlite3.connect(":memory:")) as database:
        X.to_sql("loans", database)
        in_sql = pd.read_sql(
            run_cli("export", "card.json", "--table", "loans", "--reasons"), database
        )
    reasons = (artifact.decide(row, True)["reasons"] for row in X.to_dict("records"))
    first = [actual[0]["text"] if actual else "" for actual in reasons]
    assert scores["reason_1"].fillna("").tolist() == first
    assert in_sql["distbench_reason_1"].fillna("").tolist() == first
    run_cli("export", "card.json", "--format", "scorecard", "--reasons", code=2)


def test_evaluate_recalibrates_points_card_with_correct_direction(rows, working_directory, run_cli):
    artifact = compile_card(rows, points={})
    (working_directory / "card.json").write_text(json.dumps(artifact.document))
    shifted_labels = np.random.default_rng(1).logistic(size=len(rows)) < CARD.score(rows.X) + 1
    rows.X.assign(bad=shifted_labels).to_csv("later.csv", index=False)
    run_cli(
        "evaluate",
        "card.json",
        "later.csv",
        "--target",
        "bad",
        "--out",
        "out",
        "--no-mlflow",
        code=1,
    )
    (path,) = (
        p for p in (working_directory / "out").glob("**/*.json") if '"trees"' in p.read_text()
    )
    model = distbench.load_model(path)
    scored, points = model.score(rows.X), model.document["points"]
    assert scored["probability"].mean() == pytest.approx(shifted_labels.mean(), abs=1e-3)
    expected = 1 / (1 + points["odds"] * 2 ** ((scored["score"] - 600) / 20))
    assert np.abs(scored["probability"] - expected).max() < 1e-3
