from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, strategies as st

from distbench.data.dataset import Dataset
from distbench.learners import encoding
from distbench.model.columns import Columns
from distbench.model.thresholds import are_nearly_equal


def build_rows(y=None, **columns):
    X = pd.DataFrame(columns)
    index = np.arange(len(X))
    return Dataset(X, index % 2 == 0 if y is None else y, index).rows(index)


def compute_float32_threshold(low, high):
    """Return the threshold that scikit-learn puts between `low` and `high`."""
    return float(np.float32(low)) / 2 + float(np.float32(high)) / 2


@given(st.floats(-1e20, 1e20), st.floats(0, 1e9), st.integers(0, 2**31))
def test_decoded_threshold_partitions_training_values_like_library(low, gap, seed):
    threshold = compute_float32_threshold(low, low + gap)
    nearby_values = threshold * (1 + np.random.default_rng(seed).normal(size=8) * 1e-7)
    rows = build_rows(x=[low, low + gap, *nearby_values, -1e25, 1e25])
    encoded = encoding.numbers(rows)
    (column,), values = encoded.columns, encoded.matrix(rows.X)[:, 0]
    assume(not any(are_nearly_equal(*pair) for pair in pairwise(column.training_values.tolist())))
    threshold = compute_float32_threshold(*values[:2])
    condition = encoded.at_most(0, threshold, float32=True)
    library_mask = values.astype(np.float32).astype(float) <= threshold
    assert condition.mask(Columns(rows.X)).tolist() == library_mask.tolist()


@pytest.mark.parametrize(
    ("low", "high", "text"),
    [(0.1, 0.2, "x < 0.15"), (2, 3, "x <= 2.5"), (2020, 2021, "x <= 2020.5"), (-1, 1, "x <= 0")],
)
def test_decoded_threshold_is_short_decimal(low, high, text):
    encoded, threshold = (
        encoding.numbers(build_rows(x=[float(low), high])),
        compute_float32_threshold(low, high),
    )
    rule = encoded.build_rule([encoded.at_most(0, threshold, float32=True)])
    assert rule.text() == text
    middle = round((low + high) / 2, 6)
    assert rule.mask(Columns(pd.DataFrame({"x": [middle]}))) == (
        float(np.float32(middle)) <= threshold
    )


@given(st.lists(st.tuples(st.integers(0, 5), st.booleans(), st.integers(1, 3)), max_size=5))
def test_merged_rule_matches_conjunction_of_conditions(path):
    numbers, levels = [1.0, 2.0, 3.0, np.inf, np.nan], ["a", "b", "c", None]
    rows = build_rows(x=np.repeat(numbers, 4), c=pd.Categorical(levels * 5))
    encoded = encoding.numbers(rows)
    values, expected, conditions = encoded.matrix(rows.X), np.ones(20, dtype=bool), []
    for position, at_most, integer_part in path:
        threshold = integer_part + 0.5 if position == 0 else 0.5
        expected &= (values[:, position] <= threshold) == at_most
        condition = encoded.at_most(position, threshold)
        conditions.append(condition if at_most else condition.negated())
    rule = encoded.build_rule(conditions)
    assert rule.mask(Columns(rows.X)).tolist() == expected.tolist()
    assert rule.size <= len(path)


def test_rule_text_uses_original_columns():
    rows = build_rows(x=[1, 2, 3, np.nan] * 2, c=pd.Categorical(list("aabbccdd")))
    encoded = encoding.numbers(rows)
    present, not_a, not_b, is_c = (encoded.decode_flag(index, index == 4) for index in (1, 2, 3, 4))
    assert encoded.build_rule([encoded.at_most(0, 2.5)]).text() == "(x <= 2.5 or missing)"
    assert encoded.build_rule([encoded.at_most(0, 2.5), present]).text() == "x <= 2.5"
    assert encoded.build_rule([not_a, not_b]).text() == "c not in {'a', 'b'}"
    assert encoded.build_rule([not_a, is_c]).text() == "c = 'c'"


def test_rare_predictive_level_is_kept():
    levels = ["rare"] * 3 + [f"common {number % 100}" for number in range(997)]
    rows = build_rows(np.arange(1000) < 3, c=pd.Categorical(levels))
    kept_levels = [condition.values[0] for condition in encoding.build_level_conditions(rows, "c")]
    assert len(kept_levels) == encoding.MAX_LEVELS
    assert "rare" in kept_levels


def test_only_columns_below_float32_resolution_are_rescaled():
    steps = np.arange(200.0)
    rows = build_rows(year=1900 + steps, share=steps / 1000, tiny=steps * 1e-9, huge=4e9 + steps)
    values = encoding.numbers(rows).matrix(rows.X)
    assert (values[:, :2] == rows.X[["year", "share"]]).all(axis=None)
    assert (np.diff(values.astype(np.float32), axis=0) > 1e-4).all()


def test_constant_empty_and_identifier_columns_are_dropped():
    rows = build_rows(flat=[1.0] * 4, empty=[np.nan] * 4, id=pd.Categorical(list("abcd")))
    assert encoding.numbers(rows).columns == encoding.flags(rows, 4).columns == ()


def test_quantile_thresholds_cover_positive_tail():
    rows = build_rows(np.arange(1000) >= 990, x=np.arange(1000.0))
    assert [condition.value for condition in encoding.flags(rows, 4).columns][-1] >= 990


def test_no_flag_is_constant(train_rows):
    share = encoding.flags(train_rows, 8).matrix(train_rows.X).mean(axis=0)
    assert 0 < share.min() <= share.max() < 1
