"""Reasons of format version 3, against brute-force rescoring with the reference scorer."""

import math
from itertools import pairwise, product

import pytest
import sqlglot

from distbench.core.errors import InputError
from distbench.export.sql.model_query import to_sql
from distbench.model.artifact.runtime import Artifact
from distbench.model.artifact.schema import iter_splits
from tests.artifact_fixtures import CODES, CUTS, LEVELS, NUMERIC, attach_hash
from tests.export.sql.test_reasons import compute_batch_and_sql_reasons, get_decide_reasons

# At least one value in each span between two cuts.
REAL_VALUES = [-1e31, -10.0, -1.0, 1e-41, 0.05, 0.2, 0.7, 2.0, 1e20, 1e40]
SIDE_TEXTS = {"low": "too low", "high": "too high"}


@pytest.fixture
def build_artifact(make_artifact):
    """Build a random artifact. The first and third numeric inputs have a text for each side."""

    def build_random_artifact(seed, depth, tree_count=24, has_points=True):
        document = make_artifact(seed, depth, credit=True).document
        document |= {"format_version": 3, "trees": document["trees"][:tree_count]}
        if not has_points:
            del document["points"]
            document["calibration"]["scores"].reverse()
            document["bands"]["edges"].reverse()
        for entry in document["inputs"]:
            if entry["name"] in NUMERIC[::2]:
                entry["side_reasons"] = SIDE_TEXTS
        return Artifact.from_document(attach_hash(document))

    return build_random_artifact


def list_alternative_values(name):
    if name not in NUMERIC:
        return [*LEVELS, "unseen", None]
    return [*REAL_VALUES, *CUTS, *CODES, math.nan]


@pytest.mark.parametrize(("seed", "depth"), list(product(range(6), (2, 3))))
def test_reasons_match_brute_force(seed, depth, build_artifact, make_rows, oracle):
    artifact = build_artifact(seed, depth, tree_count=4 + 2 * seed, has_points=seed % 2)
    sign, frame = artifact.direction, make_rows(seed, 25)
    coded_names = {s["input"] for s in iter_splits(artifact.document["trees"]) if "span" in s}
    for row in frame.to_dict("records"):
        decision, expected = artifact.decide(row, explain=True), {}
        for name, points in sorted(decision["attribution"].items(), key=lambda x: -sign * x[1]):
            improving_values = [
                value
                for value in (list_alternative_values(name) if sign * points > 0 else ())
                if sign * oracle(artifact.document, row | {name: value})["score"]
                < sign * decision["score"]
            ]
            if improving_values:
                expected[name] = improving_values
        assert [reason["feature"] for reason in decision["reasons"]] == list(expected)[:4]
        for reason in decision["reasons"]:
            name = reason["feature"]
            if name not in NUMERIC[::2]:
                continue
            codes = CODES if name in coded_names else []
            sides = {
                "high" if value < row[name] else "low"
                for value in expected[name]
                if not any(math.isnan(x) or x in codes for x in (value, row[name]))
            }
            if len(sides) == 1:
                assert reason["text"] == SIDE_TEXTS[sides.pop()]
            else:
                assert reason["text"] not in [*SIDE_TEXTS.values(), f"{name} is high"]


@pytest.mark.parametrize("seed", range(12))
def test_monotone_direction_matches_brute_force(seed, build_artifact, oracle):
    artifact = build_artifact(seed, 2, tree_count=2)
    names = [axis.name for axis in artifact.tables.axes]
    for axis, reasons in zip(artifact.tables.axes, artifact.input_reasons, strict=True):
        if not axis.numeric:
            continue
        paired_names = [names[index] for index in reasons.counterfactuals.pair_tables]
        steps = set()
        for values in product(*map(list_alternative_values, paired_names)):
            row = dict.fromkeys(names) | dict(zip(paired_names, values, strict=True))
            scores = [oracle(artifact.document, row | {axis.name: x})["score"] for x in REAL_VALUES]
            steps |= {artifact.direction * (high - low) for low, high in pairwise(scores)}
        expected = 1 if min(steps) >= 0 else -1 if max(steps) <= 0 else 0
        assert reasons.counterfactuals.monotone_direction == expected


@pytest.mark.parametrize(("depth", "has_points"), [(2, True), (3, False)])
def test_batch_and_sql_match_decide(depth, has_points, database, build_artifact, make_rows):
    artifact, frame = build_artifact(depth, depth, 10, has_points), make_rows(depth, 100)
    expected = [get_decide_reasons(artifact, row) for row in frame.to_dict("records")]
    assert compute_batch_and_sql_reasons(database, artifact, frame) == expected
    assert {text for row in expected for text in row.values()} & {*SIDE_TEXTS.values()}


@pytest.mark.parametrize("dialect", ["spark", "bigquery", "snowflake"])
def test_other_dialects_parse(dialect, build_artifact):
    query = to_sql(build_artifact(3, 3, 4), "t", dialect, reasons=True)
    assert "distbench_better_0" in query
    assert "distbench_reason_4_points" in sqlglot.parse_one(query, dialect).named_selects


@pytest.mark.parametrize("seed", range(12))
def test_batch_matches_decide(seed, build_artifact, make_rows):
    artifact, frame = build_artifact(seed, 1 + seed % 4, has_points=seed % 3), make_rows(seed, 80)
    table = artifact.compute_reasons(frame)
    expected = [get_decide_reasons(artifact, row) for row in frame.to_dict("records")]
    assert table.astype(object).where(table.notna(), None).to_dict("records") == expected


def test_version_2_keeps_its_reasons(build_artifact, make_rows):
    document = build_artifact(2, 2).document | {"format_version": 2}
    with pytest.raises(InputError, match="malformed"):
        Artifact.from_document(attach_hash(document))
    for entry in document["inputs"]:
        entry.pop("side_reasons", None)
    artifact = Artifact.from_document(attach_hash(document))
    for row in make_rows(2, 50).to_dict("records"):
        decision = artifact.decide(row, explain=True)
        adverse_points = sorted(x for x in decision["attribution"].values() if x < 0)
        assert [reason["points"] for reason in decision["reasons"]] == adverse_points[:4]
        for reason in decision["reasons"]:
            if reason["bin"].startswith("("):
                assert reason["text"] == f"{reason['feature']} is high"
