"""SQL parses each value as Python does, or the engine raises an error."""

from decimal import Decimal
from math import inf, nan
from unicodedata import normalize

import numpy as np
import pandas as pd
import pytest

from distbench.core.values import ValueFormat
from distbench.model.conditions import IsMissing, OneOf, Rule
from distbench.model.inputs import Contract, InputSpec, Profile
from distbench.model.rule_model import RuleModel
from distbench.model.scorers import Linear, RuleList, WeightedRules
from tests.databases import QueryError

MISSING, UNSEEN = -99.0, -1.0
LONG = "1234567890123456789"


def make_number_input(**format_fields):
    return InputSpec("x", "number", ValueFormat(**format_fields))


def make_flag_input(*words):
    return InputSpec("x", "flag", ValueFormat(flag=words))


def make_category_input(*levels):
    return InputSpec("x", "category", profile=Profile(100, 0.0, dict.fromkeys(levels, 0.1)))


def make_identity_model(spec, levels=None):
    """Return a model whose score is the parsed number, or the index of the parsed level."""
    if spec.kind == "category":
        levels = list(levels or spec.levels)
        conditions = [*(OneOf("x", (level,)) for level in levels), IsMissing("x", numeric=False)]
        scores = (*map(float, range(len(levels))), MISSING)
        model = RuleList(tuple(Rule((condition,)) for condition in conditions), scores, UNSEEN)
    else:
        model = WeightedRules((), (), linear=(Linear("x", 1.0, -1e30, 1e30, MISSING),))
    return RuleModel(model, 0.0, training_contract=Contract({"x": spec}))


def score_values(database, model, kind, raw_values):
    frame = pd.DataFrame({"x": pd.Series(raw_values, dtype=object)})
    database.load(frame, {"x": kind})
    return database.score(model)["distbench_score"].tolist()


MISSING_TOKENS = dict.fromkeys(
    ["", " ", "?", "NA", "Null", ".", "-", "unknown", "#DIV/0!", None], MISSING
)
NUMBERS = {
    "plain": (
        make_number_input(),
        "TEXT",
        {"900": 900, "\xa0-1.5 ": -1.5, "1E3": 1e3, ".5": 0.5} | MISSING_TOKENS,
    ),
    "dollars": (
        make_number_input(),
        "TEXT",
        {"$900": 900, "$1,234.50": 1234.5, "1,234,567": 1234567},
    ),
    "percent": (
        make_number_input(percent=True),
        "TEXT",
        {"23.3%": 0.233, "0.12": 0.12, "-5%": -0.05},
    ),
    "comma": (
        make_number_input(decimal=","),
        "TEXT",
        {"240.500": 240500, "1.200,5 €": 1200.5, "3,5": 3.5},
    ),
    "comma, stored": (make_number_input(decimal=","), "DOUBLE PRECISION", {240.125: 240.125}),
    "no mark": (make_number_input(decimal=None), "TEXT", {"12": 12, "1.5": 1.5, "7.0": 7}),
    "own gap": (make_number_input(missing=("refused",)), "TEXT", {"Refused": MISSING, "1": 1}),
    "double": (
        make_number_input(),
        "DOUBLE PRECISION",
        {0.1 + 0.2: 0.1 + 0.2, inf: 1e30, None: MISSING},
    ),
    "decimal": (make_number_input(), "DECIMAL(38,18)", {"1234.567": 1234.567, "0.3": 0.3}),
    "words": (
        make_flag_input("f", "t"),
        "TEXT",
        {"t": 1, "Yes": 1, "N": 0, "1.0": 1, "0.00": 0, "": MISSING},
    ),
    "boolean": (make_flag_input("no", "yes"), "BOOLEAN", {True: 1, False: 0, None: MISSING}),
    "bit": (make_flag_input("false", "true"), "DOUBLE PRECISION", {1.0: 1, 0.0: 0}),
    "count": (make_flag_input("0", "1"), "TEXT", {"TRUE": 1, "n": 0, "3": 3, "?": MISSING}),
    "count, boolean": (make_flag_input("0", "1"), "BOOLEAN", {True: 1, False: 0}),
}


@pytest.mark.parametrize(("spec", "kind", "expected"), NUMBERS.values(), ids=NUMBERS)
def test_numbers_and_flags(database, spec, kind, expected):
    in_python = np.nan_to_num(
        [spec.parse_value(value) for value in expected], nan=MISSING, posinf=1e30
    )
    actual = score_values(database, make_identity_model(spec), kind, list(expected))
    assert actual == in_python.tolist() == list(expected.values())


CODES = make_category_input(
    "7", "0742", "0", "-3", "1.10", "100000", "4000000000000000", "18-25", LONG
)
TOWNS = make_category_input(
    "York", "Zürich", "ЩИГЛИ", "Straße", "NA", "a\\b", "${env:HOME}", "two\nlines"
)
COLLIDING_LEVELS = make_category_input("York", "YORK", "742", "0742", "Hull")
LEVELS = {
    "codes": (CODES, "TEXT", ["7.0", "+007", "742", "0.0", "-03", "1.1", "1e+05", "18-25", "70"]),
    "no codes": (CODES, "TEXT", ["7e0", "--0", ".", "+", "7-", "1.2.3", "7d", "0x7", "7 0", "NA"]),
    "long codes": (CODES, "TEXT", [LONG, f"0{LONG}.00", f"{LONG[:-1]}8", f"{LONG}0"]),
    "long integers": (CODES, "BIGINT", [int(LONG), int(LONG) - 1, 742, None]),
    "double": (CODES, "DOUBLE PRECISION", [7.0, 742.0, 1.1, 1e5, 4e15, -3.0, 7.5, None]),
    "decimal": (CODES, "DECIMAL(9,2)", [Decimal("7.00"), Decimal("1.10"), Decimal("70.00")]),
    "case": (TOWNS, "TEXT", ["YORK", " york", "ZÜRICH", "Щигли", "щигли", "STRASSE", "Zurich"]),
    "forms": (TOWNS, "TEXT", [normalize("NFD", "Zürich"), normalize("NFD", "ZÜRICH"), "NA", "N/A"]),
    "quoting": (TOWNS, "TEXT", ["a\\b", "ab", "${env:HOME}", "two\nlines"]),
    "padded": (TOWNS, "CHAR(9)", ["York", "Hull"]),
    "twins": (COLLIDING_LEVELS, "TEXT", ["York", "YORK", "york", "742", "0742.0", "00742", "HULL"]),
    "words": (make_category_input("yes", "no", "maybe"), "BOOLEAN", [True, False, None]),
    "sexes": (make_category_input("M", "F"), "TEXT", ["m", "F", "false", "0"]),
}


def compute_level_indices(spec, levels, raw_values):
    level_indices = {None: MISSING} | {level: index for index, level in enumerate(levels)}
    return [level_indices.get(spec.parse_value(value), UNSEEN) for value in raw_values]


@pytest.mark.parametrize(("spec", "kind", "raw_values"), LEVELS.values(), ids=LEVELS)
def test_levels(database, spec, kind, raw_values):
    assert score_values(
        database, make_identity_model(spec), kind, raw_values
    ) == compute_level_indices(spec, spec.levels, raw_values)


@pytest.mark.parametrize(
    ("levels", "kind", "raw_values"),
    [
        (["7", "yes", "York"], "TEXT", ["7", "7.0", "007", "YES", "true", "YORK", " York", "NA"]),
        (["7", "4000000000000000"], "DOUBLE PRECISION", [7.0, 4e15, 7.5]),
        (["7"], "DECIMAL(9,2)", [Decimal("7.00"), Decimal("70.00")]),
        (["true"], "BOOLEAN", [True, False]),
    ],
)
def test_levels_without_a_profile(database, levels, kind, raw_values):
    spec = InputSpec("x", "category")
    assert score_values(
        database, make_identity_model(spec, levels), kind, raw_values
    ) == compute_level_indices(spec, levels, raw_values)


@pytest.mark.parametrize(
    ("model", "kind", "raw_values"),
    [
        (
            make_identity_model(make_number_input()),
            "TEXT",
            ["abc", "%", "3,50", "0,125", "1.234,567", "7-", "5d"],
        ),
        (make_identity_model(make_number_input()), "TEXT", ["(7)", "1 234", "2024-01-31", "$-"]),
        (make_identity_model(make_number_input(decimal=",")), "TEXT", ["3.50", "1,234.5"]),
        (make_identity_model(make_number_input(decimal=None)), "TEXT", ["1.234", "1,234"]),
        (make_identity_model(make_flag_input("no", "yes")), "TEXT", ["2", "10", "maybe"]),
        (make_identity_model(COLLIDING_LEVELS), "BIGINT", [742]),
        (make_identity_model(InputSpec("x", "category"), ["007"]), "BIGINT", [7]),
        (make_identity_model(make_number_input()), "TEXT", ["1_000"]),
        (make_identity_model(make_number_input(decimal=None)), "TEXT", ["1_000"]),
        (make_identity_model(make_number_input()), "TEXT", ["0x10", "0X1p3"]),
    ],
)
def test_unparsable_value_raises_query_error(database, model, kind, raw_values):
    assert score_values(database, model, kind, [None]) == [MISSING]
    for value in raw_values:
        with pytest.raises(QueryError):
            score_values(database, model, kind, [value])


def test_a_float32_is_widened_and_nan_is_missing(database):
    if database.engine == "sqlite":
        pytest.skip("SQLite stores neither.")
    model = make_identity_model(make_number_input())
    assert score_values(database, model, "REAL", [0.1]) == [float(np.float32(0.1))]
    raw_values = [str(nan), "-NaN" if database.engine == "duckdb" else "NaN"]
    assert score_values(database, model, "DOUBLE PRECISION", raw_values) == [MISSING] * 2
    assert (
        score_values(database, make_identity_model(CODES), "DOUBLE PRECISION", raw_values)
        == [MISSING] * 2
    )


def test_booleans_are_rejected_without_a_profile(database):
    if database.engine == "sqlite":
        pytest.skip("SQLite has no booleans.")
    with pytest.raises(QueryError, match="must be loaded as text"):
        score_values(
            database, make_identity_model(InputSpec("x", "category"), ["t"]), "BOOLEAN", [True]
        )


def to_full_width(text):
    return "".join(chr(ord(letter) + 0xFEE0) for letter in text)


def test_full_width_level_is_not_scored_as_unseen(database):
    spec, wide = make_category_input("York", "Leeds"), to_full_width("York")
    assert spec.parse_value(wide) == "York"
    with pytest.raises(QueryError):
        score_values(database, make_identity_model(spec), "TEXT", ["York", wide])
    assert score_values(database, make_identity_model(spec), "TEXT", ["Évry", "東京"]) == [
        UNSEEN,
        UNSEEN,
    ]
    wide_model = make_identity_model(make_category_input("Leeds", wide), ["Leeds"])
    assert score_values(database, wide_model, "TEXT", ["Leeds", wide]) == [0, UNSEEN]
