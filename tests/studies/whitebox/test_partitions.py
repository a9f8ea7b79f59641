import numpy as np
import pytest

from distbench.core.errors import InputError
from distbench.data.arguments import build_dataset
from distbench.studies.whitebox.config import WhiteboxSettings
from distbench.studies.whitebox.partitions import build_selection_design, make_partitions


def test_partitions_respect_stratification_dates_and_groups(loans):
    y = loans[1]
    parts = make_partitions(y).parts.values()
    assert [len(index) for index in parts] == pytest.approx([1500, 500, 500], abs=1)
    assert [y[index].mean() for index in parts] == pytest.approx([y.mean()] * 3, abs=0.003)
    rng = np.random.default_rng(0)
    date = np.datetime64("2024-01-01") + rng.integers(0, 300, len(y)).astype("timedelta64[D]")
    group = rng.integers(0, 4000, len(y))
    partitions = make_partitions(y, date=date, group=group, gap_days=10)
    assert partitions.method == "date and group"
    for earlier, later in (
        (partitions.fit, partitions.select),
        (partitions.select, partitions.report),
    ):
        assert date[earlier].max() + np.timedelta64(10, "D") < date[later].min()
        assert not set(group[earlier]) & set(group[later])
    assert partitions.left_out == len(y) - sum(map(len, partitions.parts.values())) > 0


@pytest.mark.parametrize(
    ("report", "message"),
    [
        (range(999, 2000), "in both fit and report"),
        (range(2000, 2501), "positions from 0 to 2499"),
        ([2000, 2000], "lists a row twice"),
        ([2000], "both positives and negatives"),
    ],
)
def test_invalid_explicit_partitions_are_rejected(report, message, loans):
    with pytest.raises(InputError, match=message):
        explicit = {"fit": range(1000), "select": range(2200, 2500), "report": report}
        make_partitions(loans[1], explicit=explicit)


@pytest.mark.parametrize("min_events", [0, 10_000])
def test_cross_fits_exclude_predicted_entities_and_held_out_rows(min_events, loans):
    X, y = loans
    group = np.arange(len(y)) // 3
    parts = make_partitions(y, group=group)
    selection_design = build_selection_design(
        build_dataset(X, y, {}, group=group)[0],
        parts,
        WhiteboxSettings(min_select_events=min_events),
        0,
    )
    assert selection_design.nested == bool(min_events)
    for round_index in selection_design.rounds:
        train, held_out = selection_design.get_round_indices(round_index)
        assert not set(group[train]) & set(group[held_out])
        predicted_rows = set()
        for left_out in selection_design.list_cross_fits(round_index):
            training_rows, predicted = selection_design.get_cross_fit_indices(left_out)
            assert not set(group[training_rows]) & set(
                group[np.r_[predicted, held_out, parts.report]]
            )
            predicted_rows |= set(predicted)
        assert predicted_rows >= set(train)


def test_forward_rounds_and_cross_fits_train_only_on_earlier_rows(loans):
    X, y = loans
    rng = np.random.default_rng(0)
    date = np.datetime64("2024-01-01") + rng.integers(0, 300, len(y)).astype("timedelta64[D]")
    roles = {"date": date, "group": rng.integers(0, 4000, len(y))}
    parts, dataset = make_partitions(y, **roles, gap_days=10), build_dataset(X, y, {}, **roles)[0]
    selection_design = build_selection_design(dataset, parts, WhiteboxSettings(), 0, gap_days=10)
    held_out_rows = np.concatenate(
        [
            selection_design.get_round_indices(round_index)[1]
            for round_index in selection_design.rounds
        ]
    )
    assert len(selection_design.rounds) == 3 and len(set(held_out_rows)) == len(
        held_out_rows
    ) > 2 * len(parts.select)
    for round_index in (*selection_design.rounds, None):
        train, later = (
            (selection_design.before_report, parts.report)
            if round_index is None
            else selection_design.get_round_indices(round_index)
        )
        assert date[train].max() + np.timedelta64(10, "D") < date[later].min()
        assert not set(dataset.group[train]) & set(dataset.group[later])
        fits = [
            selection_design.get_cross_fit_indices(left_out)
            for left_out in selection_design.list_cross_fits(round_index)
        ]
        assert sorted(np.concatenate([predicted for _, predicted in fits])) == sorted(train)
        for training_rows, predicted in fits:
            assert set(training_rows) < set(train)
            assert not set(dataset.group[training_rows]) & set(dataset.group[predicted])


def test_too_few_events_for_forward_validation_falls_back_to_holdout(loans):
    y = np.arange(2500) % 200 == 0
    date = np.datetime64("2020-01-01") + np.arange(2500).astype("timedelta64[D]")
    dataset = build_dataset(loans[0], y, {}, date=date)[0]
    assert not build_selection_design(
        dataset, make_partitions(y, date=date), WhiteboxSettings(), 0
    ).nested
