import json
import pickle
import subprocess
import sys

import pandas as pd
import pytest

from distbench.core.errors import InputError
from distbench.model.artifact.runtime import Artifact, decide
from tests.artifact_fixtures import attach_hash


@pytest.mark.parametrize("depth", [1, 2, 4])
def test_attribution_adds_up_and_reasons_are_its_largest_parts(depth, make_artifact, make_rows):
    for seed in range(8):
        artifact = make_artifact(seed, depth)
        for row in make_rows(seed, 40).to_dict("records"):
            decision = decide(artifact, row, explain=True)
            attribution = decision["attribution"]
            assert (
                decision["baseline"] + sum(attribution.values()) == decide(artifact, row)["score"]
            )
            largest = sorted(
                (points for points in attribution.values() if points > 0), reverse=True
            )
            assert [attribution[reason["feature"]] for reason in decision["reasons"]] == largest[:4]
            assert all(r["text"] == f"{r['feature']} is high" for r in decision["reasons"])


def test_a_row_may_be_a_mapping_or_a_list_and_missing_has_many_forms(make_artifact, make_rows):
    artifact, row = make_artifact(1), make_rows(1).to_dict("records")[0]
    assert decide(artifact, list(row.values())) == decide(artifact, row)
    assert decide(pickle.loads(pickle.dumps(artifact)), pd.Series(row)) == decide(artifact, row)
    forms = [
        dict.fromkeys(row, missing_token)
        for missing_token in (None, float("nan"), pd.NA, "", " ? ")
    ]
    assert len({decide(artifact, form)["score"] for form in forms}) == 1


def test_invalid_row_error_names_the_column(make_artifact, make_rows):
    artifact, row = make_artifact(1), make_rows(1).dropna().to_dict("records")[0]
    with pytest.raises(InputError, match="has no 'score'"):
        decide(artifact, {name: value for name, value in row.items() if name != "score"})
    with pytest.raises(InputError, match="'score' must hold numbers"):
        decide(artifact, row | {"score": "high"})
    with pytest.raises(InputError, match="list 5 values"):
        decide(artifact, [1, 2])
    with pytest.raises(InputError, match="missing value"):
        decide(make_artifact(1, missing="reject"), row | {"score": None})


@pytest.mark.parametrize("text", ["1_000", "١٢", "\uff11\uff12", "\u200312"])
def test_python_only_number_syntax_is_rejected_by_decide_and_batch(text, make_artifact, make_rows):
    artifact, row = make_artifact(1), make_rows(1).dropna().to_dict("records")[0] | {"score": text}
    with pytest.raises(InputError, match="'score' must hold numbers"):
        artifact.score(pd.DataFrame([row]))
    with pytest.raises(InputError, match="'score' must hold numbers"):
        decide(artifact, row)


def test_decide_needs_only_the_standard_library(make_artifact, make_rows, tmp_path):
    artifact, row = make_artifact(1), make_rows(1).to_dict("records")[0]
    root = __file__.rpartition("tests")[0]
    program = (
        "import json, sys; sys.path.insert(0, sys.argv[1]);"
        "from distbench.model.artifact.runtime import Artifact, decide;"
        "document, row = json.load(sys.stdin);"
        "print(json.dumps(decide(Artifact.from_document(document), row, explain=True)))"
    )
    without_packages = [sys.executable, "-I", "-S", "-c", program, root]
    stdout = subprocess.check_output(
        without_packages,
        input=json.dumps([artifact.document, row]),
        text=True,
        cwd=tmp_path,
        timeout=240,
    )
    assert json.loads(stdout) == decide(artifact, row, explain=True)


def test_an_edit_breaks_the_hash_and_a_resave_does_not(make_artifact):
    document = make_artifact(1).document
    resaved = json.loads(json.dumps(document, indent=3, sort_keys=True))
    assert Artifact.from_document(resaved).hash == document["hash"]
    with pytest.raises(InputError, match="does not match its hash"):
        Artifact.from_document(document | {"baseline": document["baseline"] + 1})
    with pytest.raises(InputError, match="format version 4"):
        Artifact.from_document(document | {"format_version": 4})


def test_mutated_document_is_rejected_or_scores_by_specification(make_artifact, make_rows, oracle):
    document = make_artifact(1).document
    document = document | {"trees": document["trees"][:3]}
    row = make_rows(1).to_dict("records")[0]

    def iter_mutations(value):
        yield from (None, "x", 1.5, True, -(10**30), [], {}, [[]])
        if isinstance(value, dict):
            for key in value:
                yield {other: item for other, item in value.items() if other != key}
                yield from ({**value, key: mutation} for mutation in iter_mutations(value[key]))
        elif isinstance(value, list):
            yield value[::-1]
            for index, item in enumerate(value[:3]):
                yield from (
                    [*value[:index], mutation, *value[index + 1 :]]
                    for mutation in iter_mutations(item)
                )

    rejected_count = 0
    for mutation in iter_mutations(document):
        try:
            artifact = Artifact.from_document(
                attach_hash(mutation) if isinstance(mutation, dict) else mutation
            )
        except InputError:
            rejected_count += 1
        else:
            assert decide(artifact, row) == oracle(mutation, row)
    assert rejected_count > 500
