import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, strategies as st

from distbench.model.columns import Columns
from distbench.model.conditions import Compare
from distbench.model.thresholds import (
    adjust_threshold_if_on_value,
    are_nearly_equal,
    choose_threshold_between,
    compute_midpoints,
    placed,
)

numbers = st.floats(allow_nan=False) | st.integers(-300, 300).map(lambda n: n / 100)


def round_to_float32(values):
    with np.errstate(over="ignore"):
        return np.array(values).astype(np.float32).astype(float)


def evaluate_condition(condition, values):
    return condition.mask(Columns(pd.DataFrame({"x": values}))).tolist()


@pytest.mark.parametrize(
    ("low", "high", "text"),
    [
        (3, 4, "x <= 3.5"),
        (0.82, 0.83, "x <= 0.825"),
        (0.8, 0.9, "x < 0.85"),
        (1.1432, 1.1561, "x <= 1.15"),
        (-0.3, 0.2, "x <= 0"),
        (-1234, -787, "x <= -1000"),
        (4e9 + 10, 4e9 + 11, "x <= 4000000010.5"),
        (5, math.inf, "x <= 8"),
    ],
)
def test_a_threshold_is_short_and_near_the_middle_of_its_gap(low, high, text):
    assert placed(Compare("x", "<=", low), np.array([low, high], float)).text() == text


@given(numbers, numbers, st.sampled_from(["<=", "<", ">", ">="]), st.booleans())
def test_placement_and_float32_rounding_preserve_the_mask(a, b, op, inclusive):
    low, high = values = sorted([a, b])
    assume(not are_nearly_equal(low, high) and math.nextafter(low, high) < high)
    condition = Compare("x", op, low if op in ("<=", ">") else high)
    moved = placed(condition, np.array(values), inclusive)
    assert low < moved.value < high
    assert evaluate_condition(moved, values) == evaluate_condition(condition, values)
    assert not inclusive or moved.op in ("<=", ">")
    if round_to_float32(low) < round_to_float32(high):
        assert evaluate_condition(moved, round_to_float32(values)) == evaluate_condition(
            condition, values
        )


@pytest.mark.parametrize("inclusive", [False, True])
def test_a_new_value_that_equals_the_threshold_keeps_its_side_in_float32(inclusive):
    for cents in range(-200, 200):
        values = np.array([cents - 1, cents + 1]) / 100
        condition = placed(Compare("x", ">", values[0]), values, inclusive)
        assert evaluate_condition(condition, [condition.value]) == evaluate_condition(
            condition, round_to_float32([condition.value])
        )


def test_threshold_does_not_separate_nearly_equal_values():
    assert placed(Compare("x", ">", 0.3), np.array([0.2, 0.3, 0.1 + 0.2, 0.4])).text() == "x > 0.35"
    assert not are_nearly_equal(1.7e15, 1.7e15 + 1)


def test_a_threshold_moves_only_if_it_is_on_a_value():
    values = np.array([0.1, 0.5, 0.6, 9])
    assert adjust_threshold_if_on_value(Compare("x", ">", 1.0), values).text() == "x > 1"
    assert adjust_threshold_if_on_value(Compare("x", ">", 0.5), values).text() == "x >= 0.55"


@given(numbers, numbers)
def test_any_gap_has_a_finite_threshold(a, b):
    low, high = sorted([a, b])
    assume(low < high and high > -1.79e308)
    for value in (
        choose_threshold_between(low, high),
        compute_midpoints(np.array([low]), np.array([high]))[0],
    ):
        assert math.isfinite(value) and low <= value < high
