import numpy as np
import pandas as pd
import pytest

from distbench.core.errors import InputError
from distbench.core.settings import validate_settings
from distbench.data.load import load
from distbench.data.periods import describe_training_rows
from distbench.data.source import Source
from distbench.data.splits import outer_folds
from distbench.workflow.reproduce import restore_config

START = pd.Timestamp("2024-01-01")


def make_payments(seed=0, late_rate=0.02):
    rng, row_count = np.random.default_rng(seed), 12_000
    day = rng.uniform(0, 180, row_count)
    return pd.DataFrame(
        {
            "paid": START + pd.to_timedelta(day, "D").round("s"),
            "customer": rng.integers(0, 2500, row_count),
            "x": rng.normal(size=row_count),
            "y": 1.0 * (rng.random(row_count) < np.where(day < 152, 0.02, late_rate)),
        }
    )


def load_payments(frame, **keys):
    return load(validate_settings(Source, {"frame": frame, "target": "y", "date": "paid"} | keys))


def test_late_drop_in_positive_rate_is_reported_with_its_date():
    frame = make_payments(late_rate=0.002)
    (note,) = load_payments(frame).notes
    day = note.split("up to ")[1][:10]
    assert "`labels_until`" in note and abs((pd.Timestamp(day) - START).days - 151) <= 7
    assert not any("fall" in note for note in load_payments(frame, labels_until=day).notes)


@pytest.mark.parametrize("seed", range(10))
def test_constant_positive_rate_adds_no_note(seed):
    assert load_payments(make_payments(seed)).notes == []


@pytest.mark.parametrize("day", ["2024-05-31", 20240531, pd.Timestamp("2024-05-31")])
def test_rows_after_labels_until_are_excluded(day):
    frame = make_payments()
    is_late = frame.paid >= "2024-06-01"
    frame.loc[is_late & (frame.x > 0), "y"] = np.nan
    result = load_payments(frame, labels_until=day)
    np.testing.assert_array_equal(result.dataset.row, np.flatnonzero(~is_late))
    np.testing.assert_array_equal(result.dataset.y, frame.y[~is_late])
    assert f"{is_late.sum():,} rows after 2024-05-31" in result.notes[0]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"labels_until": "2023-12-31"}, "the earliest is 2024-01-01"),
        ({"labels_until": "2024-05-31", "date": None}, "needs a `date`"),
        ({"labels_until": "05/06/2024"}, "Write it as 2024-01-31"),
    ],
)
def test_invalid_labels_until_is_rejected(keys, message):
    with pytest.raises(InputError, match=message):
        load_payments(make_payments(), **keys)


def test_days_without_origin_are_rejected_in_calendar_range():
    frame = make_payments()
    frame["paid"] = (frame.paid - pd.Timestamp("1960-01-01")).dt.days
    with pytest.raises(InputError, match="days since 1960-01-01"):
        load_payments(frame, date_format="days")
    assert load_payments(frame, date_format="days since 1960-01-01").dataset.date.min() == START
    from_zero = load_payments(frame.assign(paid=frame.paid - frame.paid.min()), date_format="days")
    assert from_zero.dataset.origin.keys["date_format"] == "days since 1970-01-01"


def test_stored_config_with_days_format_keeps_its_dates():
    frame = make_payments()
    frame["paid"] = (frame.paid - pd.Timestamp(0)).dt.days
    manifest = {"config": {"datasets": [{"target": "y", "date": "paid", "date_format": "days"}]}}
    assert load(restore_config(manifest, frame, {}).datasets[0]).dataset.date.min() == START


def test_note_counts_remaining_training_rows():
    frame = make_payments()
    data = load_payments(frame, group="customer").dataset
    folds = outer_folds(data, 2, 0, 10)
    generate, select, test = folds[0].parts.values()
    earlier_row_count = (frame.paid < frame.paid[test].min()).sum()
    note = describe_training_rows(data, folds, 10)
    assert (
        f"fold 0 keeps {len(generate) + len(select):,} of its {earlier_row_count:,} earlier rows"
        in note
    )
    assert f"the {len(generate):,} in its generate part" in note and "leave out `group`" in note

    data = load_payments(frame).dataset
    assert "`group`" not in describe_training_rows(data, outer_folds(data, 2, 0, 10), 10)
    assert describe_training_rows(data, outer_folds(data, 2, 0), 0) is None
