import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, strategies as st

from distbench.data.read.numbers import to_numbers


@pytest.mark.parametrize(
    ("text", "decimal", "value"),
    [
        ("1,234.5", ".", 1234.5),
        ("12,34,567", ".", 1234567),
        ("1'234.5", ".", 1234.5),
        ("1.234,5", ",", 1234.5),
        ("1 234,5 €", None, 1234.5),
        ("0,125", None, 0.125),
        ("-$5", ".", -5),
        ("($1,200.00)", ".", -1200),
        ("12.5-", ".", -12.5),
        ("−3", ".", -3),
        ("13.7%", ".", 0.137),
        (" +1E3 ", ".", 1000),
        ("-Infinity", ".", -np.inf),
        ("None", ".", np.nan),
    ],
)
def test_formatted_number_is_parsed(text, decimal, value):
    values, unparsed_values = to_numbers("x", pa.array([text]), decimal)
    np.testing.assert_equal((values[0], unparsed_values), (value, []))


@pytest.mark.parametrize("text", ["1,23", "1.2.3", "5+", "10-20", "V57", "$", "1e3%", "2024-01-02"])
def test_non_numeric_value_is_reported(text):
    assert to_numbers("x", pa.array(["1.5", text]), ".")[1] == [text]


@given(st.lists(st.floats(allow_nan=False), min_size=1), st.sampled_from(".,"), st.booleans())
def test_float_round_trips_exactly(values, decimal, has_invalid_value):
    texts = [repr(value).replace(".", decimal) for value in values] + ["x"] * has_invalid_value
    assert to_numbers("x", pa.array(texts), decimal)[0][: len(values)].tolist() == values
