import numpy as np
import pandas as pd
import pytest

from distbench.core.errors import InputError
from distbench.model.artifact import batch
from distbench.model.artifact.runtime import Artifact, decide
from tests.artifact_fixtures import attach_hash


@pytest.mark.parametrize("depth", [1, 2, 4])
@pytest.mark.parametrize("precision", ["float64", "float32"])
@pytest.mark.parametrize("mode", ["step", "interpolated"])
def test_batch_decide_and_the_format_agree(
    mode, precision, depth, make_artifact, make_rows, oracle
):
    for seed in range(6):
        artifact = make_artifact(seed, depth, mode, precision, credit=seed % 2)
        frame = make_rows(seed)
        rows = frame.to_dict("records")
        expected = [oracle(artifact.document, row) for row in rows]
        assert [decide(artifact, row) for row in rows] == expected
        assert artifact.score(frame).to_dict("records") == expected


def test_scores_do_not_depend_on_block_boundaries(make_artifact, make_rows):
    artifact, frame = make_artifact(1), make_rows(1)
    index = np.random.default_rng(0).integers(len(frame), size=2 * batch._BLOCK_ROW_COUNT + 5)
    long = frame.iloc[index, ::-1]
    pd.testing.assert_frame_equal(artifact.score(long), artifact.score(frame).iloc[index])
    pd.testing.assert_frame_equal(
        artifact.compute_reasons(long), artifact.compute_reasons(frame).iloc[index]
    )
    assert artifact.score(frame[:0]).empty
    assert artifact.compute_reasons(frame[:0]).empty


def test_bin_count_above_uint8_range(make_artifact):
    def make_split(name, cut, left, right):
        rest = {"missing_left": False, "left_ppm": 400_000, "left": left, "right": right}
        return {"input": name, "threshold": float(cut), **rest}

    trees = [make_split("x", cut, 0, make_split("z", cut, 0, 1)) for cut in range(300)]
    inputs = [{"name": n, "type": "numeric", "reason": None, "monotone": 0} for n in "xz"]
    document = make_artifact(0).document | {"trees": trees, "inputs": inputs, "columns": ["x", "z"]}
    values = np.random.default_rng(0).integers(0, 301, (500, 2))
    scored = Artifact.from_document(attach_hash(document)).score(values)
    assert scored["score"].tolist() == values.min(axis=1).tolist()


def test_scores_do_not_depend_on_column_dtype(make_artifact, make_rows):
    artifact = make_artifact(1)
    frame = make_rows(1).assign(**{"it's": ["7", None] * 60})
    resaved = frame.assign(score=frame["score"].map(repr), **{"it's": [7.0, np.nan] * 60})
    expected = artifact.score(frame)
    assert artifact.score(resaved).equals(expected)
    assert [decide(artifact, row) for _, row in resaved.iterrows()] == expected.to_dict("records")


def test_invalid_table_error_names_the_column(make_artifact, make_rows):
    artifact, frame = make_artifact(1), make_rows(1)
    with pytest.raises(InputError, match="Unknown column 'score'"):
        artifact.score(frame.drop(columns="score"))
    with pytest.raises(InputError, match="'score' must hold numbers"):
        artifact.score(frame.assign(score="high"))
    with pytest.raises(InputError, match="5 training columns"):
        artifact.score(np.zeros((3, 4)))
    with pytest.raises(InputError, match="missing value"):
        make_artifact(1, missing="reject").score(frame)
