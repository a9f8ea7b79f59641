import numpy as np
import pandas as pd
import pytest

from distbench.data.load import load
from distbench.data.source import Source
from distbench.data.splits import make_inner_folds, outer_folds


def make_noise_frame(row_count=3000, positive_count=50):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(row_count, 4)).round(3)).add_prefix("x")
    return frame.assign(
        y=np.arange(row_count) < positive_count, customer=rng.integers(0, 900, row_count)
    )


def load_frame(frame, **roles):
    return load(Source(frame=frame, target="y", **(roles or {"drop": "customer"})))


@pytest.mark.parametrize(("case_count", "copy_count"), [(50, 3), (8, 1), (1, 40)])
@pytest.mark.parametrize("roles", [{}, {"group": "customer"}])
def test_duplicate_positives_stay_in_one_part(case_count, copy_count, roles):
    frame = make_noise_frame()
    frame = pd.concat([frame, *[frame[:case_count]] * copy_count], ignore_index=True)
    frame["customer"] = np.random.default_rng(1).integers(0, 2500, len(frame))
    result = load_frame(frame, **roles)
    assert any("only 50 different rows" in note for note in result.notes)
    data = result.dataset
    outer_parts = [row_split.parts.values() for row_split in outer_folds(data, 3, 0)]
    for parts in [*outer_parts, *make_inner_folds(data.y, data.group, 3, 0)]:
        cases_by_part = [frame.iloc[i].query("y")[["x0", "x1"]].drop_duplicates() for i in parts]
        assert sum(map(len, cases_by_part)) == 50
        if roles:
            assert sum(frame.customer.iloc[i].nunique() for i in parts) == frame.customer.nunique()


def make_frames_with_natural_duplicates():
    frame = make_noise_frame()
    mostly_negative = frame.copy()  # one row shared by many negatives and a few positives
    mostly_negative.loc[(frame.index < 6) | (frame.index > 2000), ["x0", "x1", "x2", "x3"]] = 0.0
    rounded = frame.round({f"x{i}": 0 for i in range(4)})
    mostly_positive = frame.copy()  # one row shared by most positives and a few negatives
    mostly_positive.loc[20:55, ["x0", "x1", "x2", "x3"]] = 1.0
    return [
        mostly_negative,
        mostly_positive,
        rounded,
        pd.concat([frame] * 2),
        rounded.assign(y=rounded.x0 + rounded.x1 > 2),
    ]


@pytest.mark.parametrize("frame", make_frames_with_natural_duplicates())
def test_duplicates_in_both_classes_are_not_grouped(frame):
    assert frame[frame.y].drop(columns="customer").duplicated().any()
    assert load_frame(frame).dataset.group is None


def test_duplicates_within_one_entity_add_no_note():
    frame = make_noise_frame()
    result = load_frame(pd.concat([frame, frame[:50]]), group="customer")
    assert not any("different rows" in note for note in result.notes)
