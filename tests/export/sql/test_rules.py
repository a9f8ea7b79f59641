import sqlite3
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sqlglot
from sqlglot import exp

import distbench
from distbench.export.sql.dialects import DIALECTS
from distbench.model.conditions import Compare, Rule
from distbench.model.rule_model import RuleModel
from distbench.model.scorers import RuleSet, Trees
from tests.databases import extract_outputs
from tests.export.sql.test_values import CODES, LEVELS, NUMBERS, TOWNS, make_identity_model
from tests.model.test_rule_model import make_random_model, make_random_table, make_random_tree

OUTPUTS = ["alert", "score"]
AMOUNT_MODEL = RuleModel(RuleSet((Rule((Compare("amount", ">", 1),)),)), 1.0)
STORED = sorted(Path(__file__).parents[2].glob("stored/v*/*/models/*.json"))


def test_sql_scores_are_bit_identical_for_each_model_type(database):
    frame = make_random_table(0)
    database.load(frame)
    for seed in range(15):
        model = make_random_model(seed)
        saved = RuleModel(model, float(np.sort(model.score(frame))[100]))
        result = database.score(saved)
        assert extract_outputs(result, OUTPUTS) == saved.score(frame).to_dict("records")
        assert list(result)[2:] == list(frame)


def test_tree_count_above_expression_depth_limit(database):
    rng, frame = np.random.default_rng(0), make_random_table(0, 20)
    trees = (make_random_tree(rng, int(index % 10 == 0)) for index in range(1100))
    model = RuleModel(Trees(tuple(trees)), 0.0)
    database.load(frame)
    assert extract_outputs(database.score(model), OUTPUTS) == model.score(frame).to_dict("records")


@pytest.mark.parametrize("path", STORED, ids=lambda path: f"{path.parts[-4]}-{path.stem}")
def test_stored_models_export(path, database):
    model, rng = distbench.load_model(path), np.random.default_rng(0)
    frame = pd.DataFrame({"id": range(50)})
    for name, spec in model.contract.inputs.items():
        numbers = rng.integers(2, size=50) if spec.kind == "flag" else rng.lognormal(1, 3, 50)
        frame[name] = rng.choice(["web", "pos"], 50) if spec.kind == "category" else numbers
    database.load(frame)
    expected = model.score(frame)
    assert extract_outputs(database.score(model), list(expected)) == expected.to_dict("records")


@pytest.mark.parametrize("dialect", DIALECTS)
def test_each_dialect_parses_and_preserves_names_and_levels(dialect, make_artifact):
    specs = [TOWNS, CODES, LEVELS["twins"][0], *(spec for spec, *_ in NUMBERS.values())]
    models = [
        *map(make_identity_model, specs),
        make_artifact(1),
        RuleModel(make_random_model(2), 0.0),
    ]
    for model in models:
        text = distbench.to_sql(model, "my`db.it's", dialect=dialect)
        (query,) = sqlglot.parse(text, dialect)
        assert set(model.inputs) <= {column.name for column in query.find_all(exp.Column)}
        assert ("my`db", "it's") in {(t.db, t.name) for t in query.find_all(exp.Table)}
        if model is models[0] and dialect != "spark":  # whose own escapes sqlglot leaves unread
            assert set(TOWNS.levels) <= {part.this for part in query.find_all(exp.Literal)}


def test_sqlite_names_a_column_that_is_absent_or_holds_text():
    connection = sqlite3.connect(":memory:")
    connection.executescript(
        "CREATE TABLE t AS SELECT 5 amont; CREATE TABLE u AS SELECT 'a' amount"
    )
    for table_name, message in ("t", "no such column"), ("u", "amount.* must hold .*: a"):
        with pytest.raises(sqlite3.Error, match=message):
            connection.execute(distbench.to_sql(AMOUNT_MODEL, table_name))
    connection.close()


@pytest.mark.parametrize(
    ("table_name", "dialect", "message"),
    [
        ("t", "postgresql", "nearest is 'postgres'"),
        ("a..b", None, "not a valid table name"),
        ("t\0", None, "NUL"),
        ("${env:HOME}", "spark", "variable"),
    ],
)
def test_invalid_table_name_or_dialect_is_rejected(table_name, dialect, message):
    with pytest.raises(distbench.InputError, match=message):
        distbench.to_sql(AMOUNT_MODEL, table_name, dialect=dialect)
