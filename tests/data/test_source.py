from pathlib import Path

import pytest
from pydantic import ValidationError

from distbench.data.source import Source


@pytest.mark.parametrize(
    ("text", "path", "dataset_name"),
    [
        ("mammography", None, "mammography"),
        ("mammography.csv", Path("mammography.csv"), "mammography"),
        ("in/claims.v2.csv.gz", Path("in/claims.v2.csv.gz"), "claims.v2"),
    ],
)
def test_string_is_parsed_as_registry_name_or_path(text, path, dataset_name):
    source = Source.model_validate(text)
    assert (source.path, source.dataset_name) == (path, dataset_name)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("mamography", "nearest is 'mammography'"),
        ({"target": "y"}, "needs a `path`"),
        ({"path": "a.csv", "missing": [-999]}, "takes words"),
        ({"path": "a.csv", "encoding": "klingon"}, "Unknown encoding"),
    ],
)
def test_invalid_source_is_rejected(keys, message):
    with pytest.raises(ValidationError, match=message):
        Source.model_validate(keys)


def test_model_dump_round_trips_and_excludes_frame(claims, tmp_path):
    source = Source(path="a.csv", target=-1, positive=True, drop="id").resolve_paths(tmp_path)
    assert source.path == tmp_path.resolve() / "a.csv"
    assert Source.model_validate(source.model_dump(mode="json")) == source
    assert "frame" not in Source(frame=claims).model_dump()


def test_registry_name_takes_precedence_over_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("payments", "toy_fraud"):
        (tmp_path / name).mkdir()
    values = ("payments", "toy_fraud", "toy_fraud/", "./elsewhere")
    assert [Source.model_validate(value).path is None for value in values] == [
        False,
        True,
        False,
        False,
    ]
