"""Parsing rules from a SQL condition, and exporting them as one."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st

from distbench import InputError
from distbench.core.values import ValueFormat
from distbench.export.sql.where import to_where
from distbench.model.conditions import Compare, IsMissing, OneOf, Rule
from distbench.model.inputs import Contract, InputSpec
from distbench.model.rule_model import RuleModel
from distbench.model.rule_parser.clauses import MAX_CHARACTERS, MAX_NESTING
from distbench.model.rule_parser.parser import parse_rules, read_rules
from distbench.model.scorers import RuleSet, Trees
from tests.model.test_rule_model import (
    LEVELS,
    TEXT,
    make_random_model,
    make_random_table,
    make_random_tree,
    pick_option,
)

RULES = """\
-- Kept by the fraud team.

-- Large, on a new device
(amount > 900.5 AND new_device)   -- raised in May
/* Night
   owls */
OR hour BETWEEN 1 AND 4 AND (country IN ('NA', 'GB') OR country IS NULL)
OR "Card Type" <> 'debit' OR -- says nothing of the next
mcc IN (5411, 0742);
"""


def compute_alerts(model, frame):
    return model.score(frame)["alert"].astype(bool).tolist()


def test_rules_are_read_with_their_names():
    model = parse_rules(RULES)
    night = Compare("hour", ">=", 1), Compare("hour", "<=", 4)
    assert model.model.rules == (
        Rule((Compare("amount", ">", 900.5), Compare("new_device", ">", 0.5))),
        Rule((*night, OneOf("country", ("NA", "GB"), missing=True))),
        Rule((OneOf("Card Type", ("debit",), inside=False),)),
        Rule((OneOf("mcc", ("5411", "742")),)),
    )
    names = ["Large, on a new device", "Night owls", None, None]
    assert model.metadata == {"rule_names": names, "rule_lines": [4, 7, 8, 9]}
    assert to_where(model) == (
        f"-- distbench model {model.hash}\n\n"
        "-- Large, on a new device\n(amount > 900.5 AND new_device)\n-- Night owls\n"
        "OR (hour >= 1 AND hour <= 4 AND (country IN ('NA', 'GB') OR country IS NULL))\n"
        "OR \"Card Type\" <> 'debit'\nOR mcc IN ('5411', '742')\n"
    )
    wrapped = parse_rules("WHERE (\n-- one\nend > 1\n-- two\nOR date > 2)")
    assert wrapped.metadata["rule_names"] == ["one", "two"]


@pytest.mark.parametrize(
    ("text", "raw_values", "expected"),
    [
        ("x IN (7, 742)", ["7.0", "0742", "70", None], [1, 1, 0, 0]),
        ("x = '7'", ["7.0", "007", "70"], [1, 1, 0]),
        ("x = 'NA'", ["NA", "GB", None], [1, 0, 0]),
        ("x", ["t", "No", "1", None], [1, 0, 1, 0]),
        ("x = 1200", ["$1,200", "12"], [1, 0]),
        ("x = 1234567890123456789", ["1234567890123456789", "1234567890123456788"], [1, 0]),
    ],
)
def test_parsed_rules_use_standard_value_parsing(text, raw_values, expected):
    assert compute_alerts(parse_rules(text), pd.DataFrame({"x": raw_values})) == expected


def test_read_rules_accepts_bom_and_names_file_in_errors(tmp_path):
    path = tmp_path / "live.sql"
    with pytest.raises(InputError, match=r"Cannot read .*live\.sql"):
        read_rules(path)
    path.write_text(RULES, encoding="utf-8-sig", newline="\r\n")
    assert read_rules(path) == parse_rules(RULES)
    for encoding, message in ("utf-16", "not UTF-8"), ("utf-8", r"live\.sql: Line 1: 'LIKE'"):
        path.write_text("x LIKE 'a'", encoding=encoding)
        with pytest.raises(InputError, match=message):
            read_rules(path)


def test_available_inputs_determine_names_and_kinds():
    inputs = [
        InputSpec("Amount", "number"),
        InputSpec("mcc", "category"),
        InputSpec("unused", "number"),
    ]
    available_inputs = {spec.name: spec for spec in inputs}
    model = parse_rules("amount IS NULL AND MCC = 7", available_inputs)
    assert model.model.rules == (Rule((IsMissing("Amount"), OneOf("mcc", ("7",)))),)
    assert list(model.contract.inputs.values()) == inputs[:2]
    with pytest.raises(InputError, match=r"Line 2: Unknown column 'amont'\. The nearest is 'Amou"):
        parse_rules("mcc = 7\nOR amont > 1", available_inputs)


def make_alerting_model(seed):
    rng, frame = np.random.default_rng(seed), make_random_table(seed)
    model = (
        Trees((make_random_tree(rng, 3),))
        if seed % 3 == 2
        else make_random_model(5 * seed + seed % 3)
    )
    return RuleModel(model, float(pick_option(rng, [*set(model.score(frame))]))), frame


def test_where_export_round_trips():
    mixed = 0
    for seed in range(60):
        model, frame = make_alerting_model(seed)
        expected = compute_alerts(model, frame)
        assert compute_alerts(parse_rules(to_where(model)), frame) == expected
        mixed += any(expected) and not all(expected)
    assert mixed > 20


def test_the_written_condition_selects_the_alerts(database):
    frame = make_random_table(0)
    frame[TEXT] = frame[TEXT].where(frame[TEXT].isin(LEVELS))
    database.load(frame)
    for seed in range(15):
        model, _ = make_alerting_model(seed)
        where = to_where(model, database.dialect)
        result = database.execute(f"SELECT id FROM {database.table} WHERE {where} ORDER BY id")
        assert result["id"].tolist() == frame["id"][compute_alerts(model, frame)].tolist()


@pytest.mark.parametrize("cut", [-1, 0, 0.5, 1, 2])
def test_flag_comparison_round_trips(cut):
    contract = Contract({"user": InputSpec("user", "flag", ValueFormat(flag=("no", "yes")))})
    frame = pd.DataFrame({"user": [0, 1, None]})
    for op in "<", "<=", ">", ">=":
        for missing in True, False:
            rules = RuleSet((Rule((Compare("user", op, cut, missing),)),))
            model = RuleModel(rules, 1.0, training_contract=contract)
            assert compute_alerts(parse_rules(text := to_where(model)), frame) == compute_alerts(
                model, frame
            )
            assert "user" not in text.replace('"user"', "")  # PostgreSQL's current user


def test_sums_and_artifacts_have_no_condition(make_artifact):
    for model in RuleModel(make_random_model(2), 0.0), make_artifact(1):
        with pytest.raises(InputError, match="Export it as a query"):
            to_where(model)


def make_random_sql_condition(rng, depth):
    def draw_number():
        return pick_option(rng, ["-1", "0", "1", "2.5", "3", "1e0", "NULL"])

    def draw_string():
        return pick_option(rng, ["'a'", "'A'", "'it''s'", "'b'", "NULL"])

    if depth and rng.random() < 0.8:
        left, right = (make_random_sql_condition(rng, depth - 1) for _ in range(2))
        joined = f"{left} {pick_option(rng, ['AND', 'OR', 'and not', 'OR NOT'])}\n{right}"
        return pick_option(rng, ["{}", "({})", "NOT ({})"]).format(joined)
    x, negation = pick_option(rng, ["x", "X", '"y z"']), pick_option(rng, ["", "NOT "])
    op = pick_option(rng, ["=", "<>", "!=", "<", "<=", ">", ">="])
    predicates = [
        f"{x} {op} {draw_number()}",
        f"{draw_number()} {op} {x}",
        f"{x} {negation}BETWEEN {draw_number()} AND {draw_number()}",
        f"{x} {negation}IN ({draw_number()}, {draw_number()}, {draw_number()})",
        f"{pick_option(rng, [x, 'c', 'f'])} IS {negation}NULL",
        f"c {negation}IN ({draw_string()}, {draw_string()})",
        f"c {pick_option(rng, ['=', '<>'])} {draw_string()}",
        pick_option(
            rng, ["f", "f = FALSE", "f <> TRUE", f"f IS {negation}TRUE", f"f IS {negation}FALSE"]
        ),
        pick_option(rng, ["TRUE", "FALSE", "NULL"]),
    ]
    return pick_option(rng, predicates)


def test_random_conditions_raise_the_alerts_of_duckdb(duck):
    rng = np.random.default_rng(0)
    numbers, words = [-1.0, 0.0, 0.5, 1.0, 2.5, 3.0, 4.0, None], ["a", "A", "it's", "z", None]
    options = {"x": numbers, "y z": numbers, "c": words, "f": [True, False, None]}
    frame = pd.DataFrame({name: rng.choice(values, 200) for name, values in options.items()})
    rows = duck.from_df(frame)
    for _ in range(200):
        text = make_random_sql_condition(rng, 3)
        expected = rows.select(f"COALESCE({text}, FALSE)").fetchall()
        assert compute_alerts(parse_rules(text), frame) == [row[0] for row in expected], text


@pytest.mark.parametrize(
    "line",
    [
        "b LIKE 'a%'",
        "ABS(b) > 1",
        "b + 1 > 2",
        "b > c",
        'b = "web"',
        "t.b > 1",
        "b IN (SELECT 1)",
        "b IN ()",
        "b IN (1,, 2)",
        "b BETWEEN 1 2",
        "b > 1,000",
        "b > 1e999",
        "b > 10k",
        "b > 1 AND",
        "b > 'a'",
        "b = ''",
        "a = 'x' AND",
        "1 < b < 3",
        "(b > 1",
        "b > 1)",
        "b = 'open",
        "OR b > 1",
        "b > 1; DROP TABLE t",
    ],
)
def test_unsupported_syntax_error_gives_line_number(line):
    with pytest.raises(InputError, match=r"^Line 3: "):
        parse_rules(f"-- fine\nz > 1\nOR {line}")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("-- nothing yet", "no condition"),
        ("x > 1 OR " * (MAX_CHARACTERS // 9) + "x > 1", "limit is 200,000"),
        ("(" * (MAX_NESTING + 1) + "x" + ")" * (MAX_NESTING + 1), "nested more than 20"),
        ("NOT " * 5000 + "x", "nested too deeply"),
        (" AND ".join(["(x > 1 OR y > 1)"] * 60), "multiplied out"),
    ],
    ids=["empty", "size", "brackets", "nots", "products"],
)
def test_limits(text, message):
    with pytest.raises(InputError, match=message):
        parse_rules(text)


def test_text_within_the_limits_is_read():
    assert parse_rules("NOT (" * MAX_NESTING + "x" + ")" * MAX_NESTING).inputs
    assert len(parse_rules(" OR ".join(["x > 1"] * 1500)).model.rules) == 1500
    assert parse_rules(" AND ".join(["x > 1"] * 1500)).model.rules[0].size == 1500


PIECES = [
    *"x y AND OR NOT IN IS NULL BETWEEN TRUE WHERE CASE SELECT SHOW INTERVAL".split(),  # noqa: SIM905
    *"( ) ( ) , ; = <> < >= - + . * 1 2.5 1e 0x1 'a' '' \"\" ' \" ` [ -- /* */ {#".split(),  # noqa: SIM905
    "\n",
]
TEXTS = st.lists(st.sampled_from(PIECES) | st.text(max_size=2), max_size=8).map(" ".join)


@settings(max_examples=400)
@given(TEXTS, st.integers(0, len(RULES)), st.integers(0, 12), st.booleans())
def test_fuzzing_gives_a_model_or_an_input_error(text, start, length, alone):
    try:
        model = parse_rules(text if alone else RULES[:start] + text + RULES[start + length :])
    except InputError:
        return
    assert model.contract.types == model.inputs


def test_a_file_of_rules_is_a_model_to_the_commands(working_directory, run_cli, duck):
    (working_directory / "live.sql").write_text(
        "-- Large\namount > 900\nOR new_device AND mcc IN (7, 742)\n"
    )
    (working_directory / "t.csv").write_text(
        "Amount,new_device,mcc\n950,f,1\n5,t,7.0\n5,t,8\n,f,7\n"
    )
    run_cli("export", "live.sql", "--format", "where", "--out", "again.sql")
    assert "\n-- Large\namount > 900\n" in (working_directory / "again.sql").read_text()
    run_cli("score", "again.sql", "t.csv", "--out", "scores.csv")
    assert pd.read_csv("scores.csv")["alert"].tolist() == [1, 1, 0, 0]
    duck.execute(f"CREATE OR REPLACE TABLE cases AS FROM '{working_directory / 't.csv'}'")
    query = run_cli("export", "live.sql", "--dialect", "duckdb")
    assert [row[0] for row in duck.execute(query).fetchall()] == [1, 1, 0, 0]
