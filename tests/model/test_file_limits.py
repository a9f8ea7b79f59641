"""Oversized, malformed and hostile model files, through the commands."""

import json
import sys
from pathlib import Path

import pytest

import distbench
from distbench.core.errors import InputError
from distbench.model.canonical import compute_document_hash
from distbench.model.json_file import MAX_JSON_BYTES, MAX_JSON_DEPTH

STORED = Path(__file__).parents[1] / "stored" / "v2"
RULES = STORED / "rules/models/toy_fraud--frontier--5pct--seed0-fold0.json"
CARD = STORED / "card/models/toy_fraud--whitebox--seed0.json"


def write_modified_model(**keys):
    document = json.loads(RULES.read_text()) | keys
    Path("model.json").write_text(json.dumps(document | {"hash": compute_document_hash(document)}))


def test_file_over_the_size_limit_is_rejected(run_cli):
    with Path("huge.json").open("wb") as file:
        file.truncate(20 << 30)  # sparse
    for command in ("export", "validate"):
        assert f"limit of {MAX_JSON_BYTES:,} bytes" in run_cli(command, "huge.json", code=2)


@pytest.mark.parametrize("depth", [MAX_JSON_DEPTH, 1_000_000])
def test_file_over_the_nesting_limit_is_rejected(run_cli, depth):
    Path("deep.json").write_text(f'{{"about": {"[" * depth}{"]" * depth}}}')
    assert f"nesting limit of {MAX_JSON_DEPTH}" in run_cli("export", "deep.json", code=2)


@pytest.mark.parametrize(
    "metadata", [None, 7, "fold", [], {"rule_names": [1]}, {"rule_names": "a"}, {"measured": []}]
)
def test_malformed_metadata_is_rejected(run_cli, metadata):
    write_modified_model(about=metadata)
    assert "`about" in run_cli("export", "model.json", "--format", "where", code=2)


def test_model_uri_with_an_unknown_scheme_is_rejected():
    with pytest.raises(InputError, match="URI"):
        distbench.load_model(Path("unknown://bucket/model.json"))


def test_format_2_model_keeps_its_version_and_hash():
    assert distbench.load_model(RULES).document == json.loads(RULES.read_text())


def test_control_characters_in_rule_names_become_spaces(run_cli):
    Path("rules.sql").write_text("-- big\x1b[2J\x9b1m\x07 one\namount > 5")
    assert "\n-- big [2J 1m one\namount > 5\n" in run_cli(
        "export", "rules.sql", "--format", "where"
    )


def test_escape_code_in_a_level_is_not_exported_to_a_terminal(run_cli, monkeypatch):
    Path("rules.sql").write_text("shop = 'a\x1b[2J'")
    assert "'a\x1b[2J'" in run_cli("export", "rules.sql", "--format", "where")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert "\x1b" not in run_cli("export", "rules.sql", "--format", "where", code=2)


def test_every_rule_is_exported_when_few_have_names(run_cli):
    write_modified_model(about={})
    expected = run_cli("export", "model.json", "--format", "where").splitlines()[2:]
    write_modified_model(about={"rule_names": ["first"]})
    lines = run_cli("export", "model.json", "--format", "where").splitlines()[2:]
    assert len(expected) > 1 and lines == ["-- first", *expected]


def test_validate_takes_the_target_from_the_model(run_cli):
    def get_check_5(*arguments):
        lines = run_cli("validate", CARD, *arguments).splitlines()
        return next(line.split() for line in lines if "outcome rates" in line)

    frame = distbench.smoke_table("toy_fraud")
    frame.to_csv("labelled.csv", index=False)
    assert "passed" in get_check_5("labelled.csv")
    assert get_check_5("labelled.csv") == get_check_5("labelled.csv", "--target", "fraud")
    frame.assign(fraud=frame["fraud"][:-100]).to_csv("recent.csv", index=False)
    assert "passed" in get_check_5("recent.csv")
    for unlabelled in (frame.drop(columns="fraud"), frame.assign(fraud=None)):
        unlabelled.to_csv("unlabelled.csv", index=False)
        assert "skipped" in get_check_5("unlabelled.csv")
