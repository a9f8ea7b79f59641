import pandas as pd
import pytest
import sqlglot

from distbench.core.errors import InputError
from distbench.export.sql.model_query import to_sql
from distbench.model.artifact.runtime import Artifact
from distbench.model.conditions import Compare, OneOf, Rule
from distbench.model.rule_model import RuleModel
from distbench.model.scorers import RuleList, RuleSet, Split, Trees, WeightedRules
from tests.artifact_fixtures import attach_hash

FIELDS = {"": "text", "_feature": "feature", "_bin": "bin", "_points": "points"}
HIGH, QUOTED_LEVEL = Compare("x", ">", 1.0), OneOf("who", ("O'Neil",), missing=True)
RULES = (Rule((HIGH,)), Rule((QUOTED_LEVEL,)))
FRAME = pd.DataFrame({"x": [0, 2, 2, None], "who": ["a", "a", "O'Neil", None]})


def get_decide_reasons(artifact, row):
    reasons = [*artifact.decide(row, explain=True)["reasons"], {}, {}, {}, {}][:4]
    return {
        f"reason_{rank}{suffix}": reason.get(key)
        for rank, reason in enumerate(reasons, 1)
        for suffix, key in FIELDS.items()
    }


def compute_batch_and_sql_reasons(database, model, frame):
    database.load(frame)
    table = model.compute_reasons(frame)
    result = database.score(model, reasons=True)
    assert result["distbench_score"].tolist() == model.score(frame)["score"].tolist()
    assert [name for name in result if not name.startswith("distbench_")] == list(frame)
    in_sql = result.rename(columns=lambda name: name.removeprefix("distbench_"))[
        list(table)
    ].to_dict("records")
    assert table.astype(object).where(table.notna(), None).to_dict("records") == in_sql
    return in_sql


@pytest.mark.parametrize(("depth", "credit"), [(2, True), (4, False)])
def test_an_artifact_gives_the_reasons_of_decide(depth, credit, database, make_artifact, make_rows):
    artifact, frame = make_artifact(depth, depth, credit=credit), make_rows(depth, 60)
    expected = [get_decide_reasons(artifact, row) for row in frame.to_dict("records")]
    assert compute_batch_and_sql_reasons(database, artifact, frame) == expected
    assert len({row["reason_2_bin"] for row in expected}) > 3


def test_ties_and_a_model_without_inputs(database, make_artifact, make_rows):
    document, frame = make_artifact(1).document, make_rows(1, 30)
    step = {"threshold": 0.0, "missing_left": True, "left_ppm": 500_000, "left": 8, "right": 0}
    for trees in ([step | {"input": name} for name in frame.columns[:3]], [7]):
        artifact = Artifact.from_document(attach_hash(document | {"trees": trees}))
        expected = [get_decide_reasons(artifact, row) for row in frame.to_dict("records")]
        assert compute_batch_and_sql_reasons(database, artifact, frame) == expected


def test_rules_give_the_reasons_of_decide(database):
    tree = Trees((Split(HIGH, Split(QUOTED_LEVEL, 1.0, 0.5), 0.0),))
    weighted = WeightedRules(RULES * 30, (1.0, 2.0) * 30)
    for scorer in (RuleSet(RULES), RuleList(RULES, (0.9, 0.5), 0.1), weighted, tree, RuleSet(())):
        model = RuleModel(scorer, 0.5)
        fired = [model.decide(row, explain=True)["reasons"] for row in FRAME.to_dict("records")]
        expected = [{"reasons": " | ".join(texts) or None} for texts in fired]
        assert compute_batch_and_sql_reasons(database, model, FRAME) == expected


@pytest.mark.parametrize("dialect", ["spark", "bigquery", "snowflake"])
def test_the_other_dialects_parse(dialect, make_artifact):
    query = to_sql(make_artifact(3, 1, credit=True), "t", dialect, reasons=True)
    assert "distbench_reason_4_points" in sqlglot.parse_one(query, dialect).named_selects


def test_reasons_are_rejected_above_condition_limit():
    with pytest.raises(InputError, match="up to 1,000"):
        RuleModel(RuleSet(RULES * 501), 1.0).compute_reasons(FRAME)
