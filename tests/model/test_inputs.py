"""Value parsing by a model's input contract, and the content of that contract."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import distbench
from distbench.core.errors import InputError
from distbench.data.load import load
from distbench.data.source import Source
from distbench.model.conditions import Compare, OneOf, Rule
from distbench.model.inputs import InputSpec, Profile
from distbench.model.rule_model import RuleModel
from distbench.model.scorers import RuleSet, Split, Trees
from tests.artifact_fixtures import attach_hash


def make_category_input(*levels):
    return InputSpec("c", "category", profile=Profile(100, 0.0, dict.fromkeys(levels, 0.1)))


def make_profiled_model(frame, *conditions, **keys):
    frame = frame.assign(y=np.arange(len(frame)) % 5 == 0)
    data = load(Source(frame=frame, target="y", **keys)).dataset
    rules = RuleSet(tuple(Rule((condition,)) for condition in conditions))
    return RuleModel(rules, 1.0).with_training_profile(data.X, data.case_weights, data.origin)


@pytest.mark.parametrize(
    ("levels", "raw_value", "expected"),
    [
        (["York", "Bath"], "YORK ", "York"),
        (["York", "YORK"], "YORK", "YORK"),
        (["York", "YORK"], "york", "york"),
        (["0742", "5411"], 742.0, "0742"),
        (["0742", "742"], "742.0", "742"),
        (["yes", "no", "maybe"], True, "yes"),
        (["Y"], "true", "Y"),
        (["M", "F"], 0, "0"),
        (["0", "1", "2"], "Y", "Y"),
        (["N", "S", "Y", "T", "F"], "true", "true"),
        (["NA", "ZA"], "NA", "NA"),
        (["BW", "ZA"], "NA", None),
    ],
)
def test_value_resolves_to_training_level(levels, raw_value, expected):
    assert make_category_input(*levels).parse_value(raw_value) == expected


def test_number_matching_two_levels_is_rejected():
    with pytest.raises(InputError, match="both '0742' and '742'"):
        make_category_input("0742", "742").parse_value(742)


def test_levels_match_exactly_without_a_profile():
    model = RuleModel(RuleSet((Rule((OneOf("c", ("York", "7")),)),)), 1.0)
    raw_values = pd.DataFrame({"c": ["York", "YORK", "07", "7.0", 7.0]})
    assert distbench.score_batch(model, raw_values)["alert"].tolist() == [1, 0, 0, 0, 1]
    assert model.document["format_version"] == 1


def test_only_zero_one_flag_accepts_other_numbers():
    condition = Compare("f", ">", 0.5)
    words, count = (
        make_profiled_model(pd.DataFrame({"f": raw_values * 20}), condition)
        for raw_values in (["N", "Y"], [0, 1])
    )
    assert distbench.decide(count, {"f": 2})["alert"] == 1
    for raw_value in (2, -1, 0.5, "maybe"):
        with pytest.raises(InputError, match="'f' is a flag"):
            distbench.decide(words, {"f": raw_value})
        with pytest.raises(InputError, match="'f' is a flag"):
            distbench.score_batch(words, pd.DataFrame({"f": [raw_value]}))


@pytest.mark.parametrize(
    "raw_values", [["T", "F", "N"], ["M", "F"], ["Y", None], ["yes", "no", "?!"]]
)
def test_non_boolean_levels_are_categorical(raw_values):
    model = make_profiled_model(pd.DataFrame({"c": raw_values * 20}), OneOf("c", (raw_values[0],)))
    assert model.contract.inputs["c"].kind == "category"


def test_rule_text_uses_training_value_formats():
    frame = pd.DataFrame({"new": ["t", "f", None] * 20, "rate": ["7%", "23.5%", "9%"] * 20})
    conditions = (
        Compare("new", ">", 0.5),
        Compare("new", "<=", 0.5, True),
        Compare("rate", ">", 0.233),
    )
    model = make_profiled_model(frame, *conditions)
    assert model.text() == "new\nOR (NOT new or missing)\nOR rate > 23.3%"
    reasons = distbench.decide(model, {"NEW": "yes", "rate": "24%"}, explain=True)["reasons"]
    assert reasons == ["new", "rate > 23.3%"]


def test_colliding_column_name_requires_exact_match():
    model = make_profiled_model(
        pd.DataFrame({"paid": [1.5, 2.5] * 20, "Paid": 3.0}), Compare("paid", ">", 2)
    )
    with pytest.raises(InputError, match="paid"):
        distbench.decide(model, {"Paid": 3.0})


def test_shares_and_quantiles_are_those_of_the_weighted_rows():
    rng = np.random.default_rng(0)
    x = np.where(rng.random(500) < 0.2, np.nan, rng.poisson(4, 500))
    frame = pd.DataFrame({"x": x, "c": rng.choice(["a", "b", None], 500)})
    for weight in (np.ones(500, int), rng.integers(1, 9, 500)):
        conditions = Compare("x", ">", 3.5), OneOf("c", ("a",))
        inputs = make_profiled_model(
            frame.assign(w=weight), *conditions, weight="w"
        ).contract.inputs
        cases = frame.loc[frame.index.repeat(weight)]
        values, shares = zip(*inputs["x"].profile.quantiles, strict=True)
        points = np.nanquantile(cases.x, np.arange(1, 20) / 20, method="inverted_cdf")
        assert values == tuple(np.unique(points))
        assert shares == pytest.approx([(cases.x <= value).mean() for value in values], abs=1e-6)
        assert inputs["x"].profile.missing == pytest.approx(cases.x.isna().mean(), abs=1e-6)
        expected = (cases.c.value_counts() / len(cases)).to_dict()
        assert inputs["c"].levels == pytest.approx(expected, abs=1e-6)


def test_high_cardinality_profile_keeps_frequent_and_model_levels():
    raw_values = [f"person {n}" for n in range(5000)] + ["shop"] * 900 + ["Kiosk", "KIOSK"]
    model = make_profiled_model(pd.DataFrame({"c": raw_values}), OneOf("c", ("Kiosk",)), keep="c")
    profile = model.contract.inputs["c"].profile
    assert list(profile.levels) == ["KIOSK", "Kiosk", "shop"]
    assert profile.other == pytest.approx(5000 / len(raw_values), abs=1e-6)
    assert "person" not in json.dumps(model.document)
    assert distbench.decide(model, {"c": "KIOSK"})["alert"] == 0


def test_row_blocks_are_parsed_by_the_contract():
    model = make_profiled_model(
        pd.DataFrame({"c": ["York", "Bath"] * 20}), condition := OneOf("c", ("York",))
    )
    trees = RuleModel(Trees((Split(condition, 1.0, 0.0),)), 1.0, training_contract=model.contract)
    raw_values = pd.Series(np.random.default_rng(0).choice(["YORK", "bath", None], 40_000))
    assert (
        trees.score(raw_values.to_frame("C"))["alert"].tolist() == (raw_values == "YORK").tolist()
    )


@pytest.mark.parametrize(
    "damage",
    [
        lambda contract: contract["inputs"].clear(),
        lambda contract: contract["inputs"][0].update(kind="date"),
        lambda contract: contract["inputs"][0].update(spelling={"decimal": ";"}),
        lambda contract: contract["inputs"][0].update(spelling={"later": 1}),
        lambda contract: contract["inputs"][0]["profile"].update(rows=0),
        lambda contract: contract["inputs"][0]["profile"].update(missing="few"),
        lambda contract: contract.pop("keys"),
    ],
)
def test_contract_round_trips_and_is_validated_on_load(damage):
    model = make_profiled_model(
        pd.DataFrame({"x": ["5%", "7%"] * 20}), Compare("x", ">", 0.06), missing="tbd"
    )
    document = json.loads(json.dumps(model.document))
    assert document == model.document and RuleModel.from_document(document) == model
    damage(document["contract"])
    with pytest.raises(InputError, match="malformed"):
        RuleModel.from_document(attach_hash(document))


def test_artifact_contract_needs_only_the_standard_library(tmp_path):
    frame = pd.DataFrame({"city": ["York", "Bath"] * 20, "income": np.arange(40.0) * 100})
    inner = Split(Compare("income", "<=", 1000), 1.0, 2.0)
    trees = Trees((Split(OneOf("city", ("York",)), inner, 0.0),))
    artifact = distbench.compile_trees(trees, frame, frame.index % 4 == 0)
    (tmp_path / "m.json").write_text(json.dumps(artifact.document))
    code = (
        "import sys, distbench; model = distbench.load_model(sys.argv[1]);"
        "print(distbench.decide(model, {'CITY': 'YORK', 'income': '$1,200'})['score'],"
        " {'numpy', 'pandas', 'pyarrow', 'pydantic'} & set(sys.modules))"
    )
    stdout = subprocess.check_output(
        [sys.executable, "-c", code, tmp_path / "m.json"], text=True, timeout=240
    )
    assert stdout == "2000 set()\n"


def test_public_functions_validate_argument_types(make_artifact):
    rules = RuleSet((Rule((Compare("x", ">", 1), Compare("x", "<", 3))),))
    model = RuleModel(rules, 1.0)
    assert (distbench.count_conditions(model), distbench.count_features(model)) == (2, 1)
    assert distbench.to_sql(rules, "t") == distbench.to_sql(model, "t")
    for invalid_call in (
        lambda: distbench.score_batch(model, np.zeros((3, 1))),
        lambda: distbench.score_batch(model, {"x": [2]}),
        lambda: distbench.score_batch("model.json", pd.DataFrame({"x": [2]})),
        lambda: distbench.score_batch(model, pd.DataFrame({"x": [[2]]})),
        lambda: distbench.decide(model, [2]),
        lambda: distbench.decide(model.document, {"x": 2}),
        lambda: distbench.to_sql(Trees((1.0,)), "t"),
        lambda: distbench.count_conditions(make_artifact(1)),
    ):
        with pytest.raises(InputError):
            invalid_call()
