"""Parsing of single values and of columns, against explicit expected values."""

import math
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings, strategies as st

from distbench.core.errors import InputError
from distbench.core.values import ValueFormat, normalize_level, parse_number, to_level, to_number
from distbench.data.read.numbers import detect_decimal_marks, resolve_decimal_marks, to_numbers
from distbench.model.columns import Columns
from distbench.model.inputs import Contract, InputSpec


@pytest.mark.parametrize(
    ("text", "point", "comma"),
    [
        ("1,234.50", 1234.5, None),
        ("1.234,50 €", None, 1234.5),
        ("240.500", 240.5, 240500),
        ("3.50", 3.5, None),
        ("0,123", None, 0.123),
        ("$ (1,200)", -1200, -1.2),
        ("23.3%", 0.233, None),
        ("12,34,567", 1234567, None),
        ("7-", -7, -7),
        ("-1e3", -1000, -1000),
        ("1e3%", None, None),
        ("18_25", None, None),
        ("2024-01", None, None),
    ],
)
def test_parse_number_with_each_decimal_mark(text, point, comma):
    assert (parse_number(text, "."), parse_number(text, ",")) == (point, comma)


def test_unknown_decimal_mark_rejects_ambiguous_numbers():
    unknown_format = ValueFormat(decimal=None)
    assert [to_number("x", text, unknown_format) for text in ("1.5", "1,5", "12")] == [1.5, 1.5, 12]
    with pytest.raises(InputError, match="thousands"):
        to_number("x", "1.234", unknown_format)


NUMBER_FRAGMENTS = [*"0123456789.,,..-+e%$() _x", "inf", "nan", "NA", "000", "\u00a0", "\n", "tbd"]


@settings(max_examples=200)
@given(st.lists(st.sampled_from(NUMBER_FRAGMENTS), max_size=5).map("".join), st.sampled_from(".,"))
def test_training_batch_and_row_parsers_agree(text, mark):
    column = InputSpec("x", "number", ValueFormat(mark, missing=("tbd",)))
    batch = Columns(pd.DataFrame({"x": [text]}, dtype="str"), Contract({"x": column}))
    trained, unparsed_values = to_numbers("x", pa.array([text]), mark, ["tbd"])
    if unparsed_values:
        for read in (lambda: column.parse_value(text), lambda: batch.get_numbers("x")):
            with pytest.raises(InputError, match="'x' must hold numbers"):
                read()
    else:
        np.testing.assert_array_equal(
            [column.parse_value(text), *batch.get_numbers("x")], [trained[0]] * 2
        )


def test_configured_decimal_mark_is_overridden_only_by_a_majority():
    sample = {"km": pa.array(["240.500", "17", "3.50"]), "rate": pa.array(["0.25", "3.5", "1"])}
    assert detect_decimal_marks(sample, ",", None) == {"km": ",", "rate": "."}


def test_training_decimal_marks_change_only_with_file_wide_evidence():
    sample = {"few": pa.array(["1,666", "2,5", "3"]), "none": pa.array(["1,666"])}
    assert resolve_decimal_marks(sample, {"none": "."}) == {"none": "."}
    assert resolve_decimal_marks(sample, dict.fromkeys(sample, ".")) == {"few": None, "none": None}
    sample["most"] = pa.array(["0,25", "3,5", "1"])
    marks = resolve_decimal_marks(sample, dict.fromkeys(sample, "."))
    assert marks == {"few": ",", "none": None, "most": ","}


@pytest.mark.parametrize(
    "equivalent_levels",
    [
        ["742", "0742", "742.0", "+742", "7.42e+02", "\uff17\uff14\uff12"],
        ["Zürich", "ZÜRICH", "Zu\u0308rich"],
        ["Straße", "STRASSE"],
        ["0", "-0", "0.00", "000"],
    ],
)
def test_equivalent_levels_normalize_to_one_key(equivalent_levels):
    assert len(set(map(normalize_level, equivalent_levels))) == 1


def test_distinct_levels_normalize_to_distinct_keys():
    different = ["1", "10", "100", "1.01", "1E2", "-1", "1" * 40, "1" * 39 + "2", "a b", "ab"]
    assert len(set(map(normalize_level, different))) == len(different)


def test_numeric_code_of_any_type_gives_the_same_level():
    stored = [7, 7.0, b"7", np.float32(7), np.uint8(7), Decimal("7.00"), Decimal("0.7E+1")]
    assert set(map(to_level, stored)) == {"7"}
    assert {
        to_level(missing_value)
        for missing_value in (None, math.nan, pd.NA, pd.NaT, Decimal("NaN"), " ")
    } == {None}
