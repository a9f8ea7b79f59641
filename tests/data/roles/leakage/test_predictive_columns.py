import numpy as np
import pandas as pd
import pytest

from distbench.data.roles.assign import assign_roles
from distbench.data.roles.frames import to_feature_frame
from distbench.data.roles.leakage.predictive_columns import find_predictive_columns
from distbench.data.source import Source

RNG = np.random.default_rng(0)
ROW_COUNT = 10_000
Y = RNG.random(ROW_COUNT) < 0.02
IS_LEAKED = Y & (RNG.random(ROW_COUNT) < 0.6)
AMOUNTS = RNG.uniform(1, 500, ROW_COUNT).round(2)


@pytest.mark.parametrize(
    "column",
    [
        np.where(IS_LEAKED, AMOUNTS, 0),
        np.where(IS_LEAKED, AMOUNTS, np.nan),
        np.where(IS_LEAKED, np.nan, AMOUNTS),
        np.where(IS_LEAKED, 4, RNG.choice([1, 2, 9], ROW_COUNT)),
        np.where(IS_LEAKED, "closed", RNG.choice(["open", "new"], ROW_COUNT)),
        np.where(IS_LEAKED, RNG.integers(0, 60, ROW_COUNT).astype(str), ""),
    ],
)
def test_column_that_identifies_many_positives_is_conclusive(column):
    evidence = find_predictive_columns(
        to_feature_frame(pd.DataFrame({"x": AMOUNTS, "leak": column})), Y
    )
    assert list(evidence) == ["leak"] and evidence["leak"].is_conclusive
    assert evidence["leak"].description.startswith(
        f"gives away {IS_LEAKED.sum() / Y.sum():.0%} of the positives: "
        f"{IS_LEAKED.sum()} of them, and 0 of"
    )


def test_a_third_of_the_positives_is_conclusive_for_amounts_but_not_for_one_level():
    is_marked = Y & (np.cumsum(Y) % 3 == 0)
    X = pd.DataFrame({"recovered": np.where(is_marked, AMOUNTS, 0), "segment": is_marked * 1.0})
    evidence = find_predictive_columns(X, Y)
    assert evidence["recovered"].is_conclusive and not evidence["segment"].is_conclusive


def test_leak_is_detected_despite_a_few_false_positives():
    is_false_positive = np.isin(np.arange(ROW_COUNT), np.flatnonzero(~Y)[:3])
    X = pd.DataFrame({"recovered": np.where(IS_LEAKED | is_false_positive, AMOUNTS, 0)})
    assert "and 3 of" in find_predictive_columns(X, Y)["recovered"].description


def test_strong_and_high_cardinality_features_are_not_leaks():
    columns = {
        "shifted": RNG.normal(size=ROW_COUNT) + 2 * Y,
        "flag": IS_LEAKED | (RNG.random(ROW_COUNT) < 0.005),
        "shop": RNG.integers(0, 4000, ROW_COUNT).astype(str),
        "amount": AMOUNTS,
    }
    assert find_predictive_columns(to_feature_frame(pd.DataFrame(columns)), Y) == {}


def test_pure_tails_get_notes_and_open_no_decision():
    frame = pd.DataFrame({name: np.where(IS_LEAKED, -AMOUNTS, AMOUNTS) for name in "abcde"}).assign(
        y=Y
    )
    assignment = assign_roles(frame, Source(frame=frame, target="y"))
    assert assignment.open_decisions == []
    assert assignment.notes[0].startswith("'a' alone gives away")
    assert assignment.notes[2:] == ["Many positives are also given away by 'c', 'd', 'e'."]
