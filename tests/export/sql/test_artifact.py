import pandas as pd
import pytest

from distbench.model.artifact.runtime import Artifact
from tests.artifact_fixtures import attach_hash
from tests.databases import QueryError, extract_outputs

OUTPUTS = ["band", "probability", "probability_ppm", "score"]
PREFIXED = [f"distbench_{name}" for name in OUTPUTS]


def score_in_database(database, artifact, frame):
    database.load(frame)
    return extract_outputs(database.score(artifact), OUTPUTS)


@pytest.mark.parametrize(("mode", "precision"), [("step", "float64"), ("interpolated", "float32")])
def test_sql_equals_scoring(mode, precision, database, make_artifact, make_rows):
    for seed, depth in enumerate((1, 2, 2, 4)):
        artifact = make_artifact(seed, depth, mode, precision, credit=seed in (0, 2))
        frame = make_rows(seed)
        database.load(frame)
        result = database.score(artifact)
        assert extract_outputs(result, OUTPUTS) == artifact.score(frame).to_dict("records")
        assert list(result) == [*PREFIXED, *frame]


def test_existing_score_columns_do_not_shadow_outputs(database, make_artifact, make_rows):
    artifact, frame = make_artifact(1), make_rows(1).assign(**dict.fromkeys(PREFIXED, -5))
    if database.engine in ("sqlite", "duckdb"):
        assert score_in_database(database, artifact, frame) == artifact.score(frame).to_dict(
            "records"
        )
    else:
        with pytest.raises(QueryError, match=r"(?i)ambiguous"):
            score_in_database(database, artifact, frame)


def test_a_rejected_row_gets_nulls(database, make_artifact, make_rows):
    artifact = make_artifact(1, missing="reject")
    frame = make_rows(1).assign(**{"it's": "a", "<script>": "b"})
    results = pd.Series(score_in_database(database, artifact, frame))
    is_complete = frame[list(artifact.inputs)].notna().all(axis=1)
    assert results[is_complete].tolist() == artifact.score(frame[is_complete]).to_dict("records")
    assert results[~is_complete].tolist() == [dict.fromkeys(OUTPUTS)] * (~is_complete).sum() != []


@pytest.mark.parametrize("count", [0, 1200])
def test_zero_trees_and_tree_count_above_expression_depth_limit(
    count, database, make_artifact, make_rows
):
    document = make_artifact(1, depth=1).document
    artifact = Artifact.from_document(
        attach_hash(document | {"trees": (document["trees"] + [7] * 1200)[:count]})
    )
    frame = make_rows(1, 10)
    assert score_in_database(database, artifact, frame) == artifact.score(frame).to_dict("records")
