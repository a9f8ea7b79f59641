"""Random rule models of every form, against row-by-row Python, their files and their SQL."""

import json
import operator
import sqlite3

import duckdb
import numpy as np
import pandas as pd
import pytest

import distbench
from distbench.model.columns import Columns
from distbench.model.conditions import Compare, Interval, IsMissing, OneOf, Rule
from distbench.model.protocol import SavedModel
from distbench.model.rule_model import RuleModel
from distbench.model.scorers import (
    Linear,
    PooledRules,
    RuleList,
    RuleSet,
    Split,
    Trees,
    WeightedRules,
)
from distbench.tracking.files import write_json

NUMERIC = ["score", 'a "b"; --', "=cmd()"]
TEXT = ["it's", "<script>"]
LEVELS = ["O'Neil", '"q"', "yes", "7", "a", "A", "'); DROP TABLE t; --"]
CUTS = [0.1, 0.3, 1 / 3, -2.5e-7, 123456.789, 0.1 + 0.2, 5.0]
OPS = {"<=": operator.le, "<": operator.lt, ">": operator.gt, ">=": operator.ge}


def pick_option(rng, options):
    return options[rng.integers(len(options))]


def make_random_condition(rng):
    missing = bool(rng.integers(2))
    match rng.integers(6):
        case 0:
            numeric = bool(rng.integers(2))
            return IsMissing(pick_option(rng, NUMERIC if numeric else TEXT), missing, numeric)
        case 1 | 2:
            values = tuple(level for level in LEVELS if rng.random() < 0.4)
            return OneOf(pick_option(rng, TEXT), values, bool(rng.integers(2)), missing)
    return Compare(
        pick_option(rng, NUMERIC), pick_option(rng, list(OPS)), pick_option(rng, CUTS), missing
    )


def make_random_tree(rng, depth):
    if depth == 0 or rng.random() < 0.15:
        return rng.normal()
    return Split(
        make_random_condition(rng),
        make_random_tree(rng, depth - 1),
        make_random_tree(rng, depth - 1),
    )


def make_random_model(seed):
    rng = np.random.default_rng(seed)
    count = rng.integers(5)
    rules = tuple(
        Rule(tuple(make_random_condition(rng) for _ in range(rng.integers(4))))
        for _ in range(count)
    )
    weights = tuple(rng.random(count).tolist())
    return [
        RuleSet(rules),
        RuleList(rules, weights, 0.1),
        WeightedRules(rules, weights, -0.7, (Linear("score", rng.normal(), 0.1, 5.0, 0.3),)),
        PooledRules(rules, weights, tuple(w + 3 for w in weights), 0.01),
        Trees(tuple(make_random_tree(rng, 4) for _ in range(count))),
    ][seed % 5]


def make_random_table(seed, rows=150):
    rng = np.random.default_rng(seed)
    numbers = [*CUTS, *np.nextafter(CUTS, np.inf), *np.nextafter(CUTS, -np.inf), np.nan, np.inf]
    texts = [*LEVELS, "unseen", " a ", "YES", "?", "", None]
    columns = {name: rng.choice(numbers, rows) for name in NUMERIC}
    columns |= {name: [pick_option(rng, texts) for _ in range(rows)] for name in TEXT}
    return pd.DataFrame(columns).assign(id=np.arange(rows))


def evaluate_condition(condition, row):
    value = row[condition.feature]
    value = {" a ": "a", "YES": "yes", "?": None, "": None}.get(value, value)
    if pd.isna(value):
        return condition.missing
    if isinstance(condition, IsMissing):
        return not condition.missing
    if isinstance(condition, OneOf):
        return (value in condition.values) == condition.inside
    return OPS[condition.op](value, condition.value)


@pytest.mark.parametrize("seed", range(20))
def test_conditions_negations_and_merged_paths_equal_plain_python(seed):
    rng, frame = np.random.default_rng(seed), make_random_table(seed)
    path = [make_random_condition(rng) for _ in range(6)]
    expected = np.array(
        [
            [evaluate_condition(condition, row) for row in frame.to_dict("records")]
            for condition in path
        ]
    )
    columns = Columns(frame)
    assert np.array_equal([condition.mask(columns) for condition in path], expected)
    assert np.array_equal([condition.negated().mask(columns) for condition in path], ~expected)
    for length in range(1, 7):
        assert np.array_equal(Rule.from_path(path[:length]).mask(columns), expected[:length].all(0))


@pytest.mark.parametrize("seed", range(40))
def test_file_sql_and_decide_equal_score(seed, tmp_path):
    model, frame = make_random_model(seed), make_random_table(seed)
    threshold = None if seed % 7 == 6 else float(np.sort(model.score(frame))[100])
    write_json(tmp_path / "model.json", RuleModel(model, threshold).document)
    loaded = distbench.load_model(tmp_path / "model.json")
    assert loaded.model == model
    expected = distbench.score_batch(loaded, frame[frame.columns[::-1]])

    frame["distbench_score"] = 99.0  # from an earlier model
    query = distbench.to_sql(loaded, 'my "cases"')
    with sqlite3.connect(":memory:") as sqlite_connection, duckdb.connect() as duck:
        frame.to_sql('my "cases"', sqlite_connection, index=False)
        duck.register("frame", frame.astype(dict.fromkeys(TEXT, object)))
        duck.execute('CREATE TABLE "my ""cases""" AS SELECT * FROM frame')
        for actual in (pd.read_sql(query, sqlite_connection), duck.execute(query).df()):
            assert actual.iloc[:, 1].tolist() == expected["score"].tolist()
            assert actual["distbench_alert"].tolist() == expected["alert"].tolist()
    decisions = [distbench.decide(loaded, row) for row in frame.to_dict("records")]
    assert decisions == expected.to_dict("records")
    assert distbench.decide(loaded, frame.iloc[0]) == decisions[0]


@pytest.mark.parametrize(
    ("interval", "expected", "text"),
    [
        (Interval("x", (0, 2)), [0, 0, 1, 1, 0, 0], "x in (0, 2]"),
        (Interval("x", (-np.inf, 0), missing=True), [1, 1, 0, 0, 0, 1], None),
        (Interval("x", (0, 2), (9,), (1,)), [0, 0, 0, 1, 1, 0], "x in (0, 2] except 1 or 9"),
        (Interval("x", None, (9,)), [0, 0, 0, 0, 1, 0], "x in {} or 9"),
    ],
)
def test_interval_mask_negation_and_text(interval, expected, text):
    columns = Columns(pd.DataFrame({"x": [-np.inf, 0, 1, 2, 9, np.nan]}))
    assert interval.mask(columns).tolist() == expected
    assert (~interval.negated().mask(columns)).tolist() == expected
    assert text is None or interval.text() == text


def test_rule_model_rejects_an_interval():
    model = RuleModel(Trees((Split(Interval("x", (0, 2)), 1.0, 0.0),)), 1.0)
    assert distbench.count_conditions(model) == 2
    with pytest.raises(distbench.InputError, match="Interval on 'x'"):
        distbench.to_sql(model, "t")
    with pytest.raises(distbench.InputError, match="Interval on 'x'"):
        RuleModel.from_document(model.document)


def test_both_model_kinds_implement_the_protocol(make_artifact):
    rule_model, artifact = RuleModel(make_random_model(0), 1.0, {"fold": 0}), make_artifact(1)
    assert isinstance(rule_model, SavedModel) and isinstance(artifact, SavedModel)
    assert (rule_model.kind, artifact.kind) == ("rules", "scorecard")
    assert rule_model.is_fold_model and not artifact.is_fold_model


def test_counting_follows_the_definition():
    interval = (Compare("x", ">", 1), Compare("x", "<=", 2, missing=True))
    rules = (Rule(interval), Rule((OneOf("c", ("a", "b", "c")),)))
    model = WeightedRules(rules, (1, 1), linear=(Linear("z", 1, 0, 1, 0),))
    assert (distbench.count_conditions(model), distbench.count_features(model)) == (6, 3)
    assert RuleSet(rules).text() == "x > 1 AND (x <= 2 or missing)\nOR c in {'a', 'b', 'c'}"


def test_reasons_are_the_rules_that_decide():
    rules = (Rule((Compare("x", ">", 1),)), Rule((Compare("x", ">", 0),)))
    as_list = distbench.decide(RuleModel(RuleList(rules, (0.9, 0.5), 0), 0.9), {"x": 2}, True)
    assert as_list == {"score": 0.9, "alert": 1, "reasons": ["x > 1"]}
    assert len(distbench.decide(RuleModel(RuleSet(rules), 1), {"x": 2}, True)["reasons"]) == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"threshold": 0.0}, "changed after it was saved"),
        ({"format_version": 4}, "cannot read model format 4"),
        ({"format": "pickle"}, "not a distbench model file"),
    ],
)
def test_modified_file_is_rejected(change, message, tmp_path):
    (tmp_path / "m.json").write_text(
        json.dumps(RuleModel(make_random_model(1), 1.0).document | change)
    )
    with pytest.raises(distbench.InputError, match=message):
        distbench.load_model(tmp_path / "m.json")


@pytest.mark.parametrize(
    ("frame", "message"),
    [({"amont": [1]}, "nearest is 'amont'"), ({"amount": ["lots"]}, "must hold numbers.*'lots'")],
)
def test_unusable_columns_are_named(frame, message):
    model = RuleModel(RuleSet((Rule((Compare("amount", ">", 1),)),)), 1.0)
    with pytest.raises(distbench.InputError, match=message):
        distbench.score_batch(model, pd.DataFrame(frame))
    with pytest.raises(distbench.InputError, match=message):
        distbench.decide(model, {name: value for name, (value,) in frame.items()})
