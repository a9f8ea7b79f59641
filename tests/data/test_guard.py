from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from distbench.data.dataset import Dataset
from distbench.data.guard import LeakError, LeakGuard

DATA = Dataset(
    pd.DataFrame({"x": np.arange(9.0), "kind": pd.Categorical(list("aaabbbccc"))}),
    np.arange(9) % 2 == 0,
    np.arange(100, 109),
)
PARTS = {"generate": np.arange(3), "select": np.arange(3, 6), "test": np.arange(6, 9)}


def test_rows_exclude_levels_of_other_parts():
    rows = LeakGuard(DATA, PARTS).rows("select")
    assert rows.X["x"].tolist() == [3, 4, 5]
    assert list(rows.X.index) == [0, 1, 2]
    assert list(rows.X["kind"].cat.categories) == ["b"]


@pytest.mark.parametrize("part", ["generate", "select"])
def test_row_in_two_parts_raises(part):
    with pytest.raises(LeakError, match=f"Row 107 is in both {part} and test"):
        LeakGuard(DATA, PARTS | {part: np.append(PARTS[part], 7)})


def test_index_outside_allowed_parts_raises():
    with pytest.raises(LeakError, match="Row 108 belongs to test, but was handed to generate"):
        LeakGuard(DATA, PARTS).rows("generate", index=np.array([0, 8]))


def test_entity_in_two_parts_raises():
    with pytest.raises(LeakError, match="entity of row 108 is in both generate and test"):
        LeakGuard(replace(DATA, group=np.array([0, 0, 1, 2, 2, 3, 4, 4, 0])), PARTS)


def test_date_in_two_parts_raises():
    days = np.array([0, 1, 2, 3, 4, 5, 5, 6, 7]).astype("datetime64[D]")
    with pytest.raises(LeakError, match="test rows are not all later than the select rows"):
        LeakGuard(replace(DATA, date=days), PARTS)


def test_gain_includes_weight_and_optionally_amount():
    data = replace(DATA, weight=np.full(9, 2.0), amount=np.arange(9.0))
    assert LeakGuard(data, PARTS).rows("test").gain.tolist() == [2, 0, 2]
    assert LeakGuard(data, PARTS, by_amount=True).rows("test").gain.tolist() == [12, 0, 16]
