from itertools import combinations, pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st
from sklearn.model_selection import StratifiedKFold

from distbench.core.errors import InputError
from distbench.data.dataset import Dataset
from distbench.data.splits import (
    build_splits_table,
    count_repeated_rows,
    make_inner_folds,
    outer_folds,
    split_dataset,
)

SHARES = {"fit": 0.6, "select": 0.2, "report": 0.2}
DAY = np.timedelta64(1, "D")
SEEDS = st.integers(0, 2**31)


def make_dataset(row_count=1000, positives=200, seed=0, days=None, entities=None):
    rng = np.random.default_rng(seed)
    seconds = days and rng.integers(0, days * 86_400, row_count)
    return Dataset(
        pd.DataFrame({"x": rng.normal(size=row_count)}),
        rng.permutation(row_count) < positives,
        np.arange(row_count) * 2,
        date=days and np.datetime64("2024-01-01") + seconds.astype("timedelta64[s]"),
        group=entities and rng.integers(0, entities, row_count),
    )


def to_index_lists(splits):
    return [[index.tolist() for index in row_split.parts.values()] for row_split in splits]


@given(st.integers(60, 400), st.integers(12, 45), st.integers(2, 7), SEEDS)
def test_folds_have_the_sizes_of_stratified_k_fold(row_count, positives, folds, seed):
    data = make_dataset(row_count, positives, seed)
    # StratifiedKFold assigns classes in order of appearance, so positives must come first.
    y = np.sort(data.y)[::-1]
    expected = [(len(test), y[test].sum()) for _, test in StratifiedKFold(folds).split(y, y)]
    outer = [row_split.parts["test"] for row_split in outer_folds(data, folds, seed)]
    inner = [held_out for _, held_out in make_inner_folds(data.y, None, folds, seed)]
    for tests in (outer, inner):
        assert [(len(test), data.y[test].sum()) for test in tests] == expected
        assert sorted(np.concatenate(tests)) == list(range(row_count))


def test_shares_apply_to_rows_and_positives():
    data = make_dataset(900, 90)
    for parts, expected in [
        (split_dataset(data, SHARES, 0).parts, [(540, 54), (180, 18), (180, 18)]),
        (outer_folds(data, 3, 0)[1].parts, [(400, 40), (200, 20), (300, 30)]),
    ]:
        assert [(len(index), data.y[index].sum()) for index in parts.values()] == expected


@pytest.mark.parametrize("entities", [None, 12, 400])
def test_folds_are_determined_by_seed(entities):
    data = make_dataset(entities=entities)
    first, repeated, other = (to_index_lists(outer_folds(data, 3, seed)) for seed in (0, 0, 1))
    assert first == repeated != other


@given(SEEDS, st.sampled_from([None, 90, 700]), st.booleans(), st.integers(0, 9), st.integers(2, 4))
def test_no_row_date_or_entity_crosses_parts(seed, days, by_group, gap, folds):
    data = make_dataset(seed=seed, days=days, entities=1500 if by_group else None)
    rolling = outer_folds(data, folds, seed, gap)
    for row_split in [split_dataset(data, SHARES, seed, gap), *rolling]:
        for earlier, later in combinations(row_split.parts.values(), 2):
            assert not set(earlier) & set(later)
            if by_group:
                assert not set(data.group[earlier]) & set(data.group[later])
            if days:
                day = data.date.astype("datetime64[D]")
                assert day[earlier].max() + gap * DAY < day[later].min()
        eligible_row_count = (data.date <= data.date[later].max()).sum() if days else len(data)
        assert (
            sum(map(len, row_split.parts.values())) + row_split.excluded_row_count
            == eligible_row_count
        )
        assert row_split.excluded_row_count == 0 or (days and (gap or by_group))
    test_indices = np.concatenate([row_split.parts["test"] for row_split in rolling])
    assert len(set(test_indices)) == len(test_indices)


def test_dated_folds_roll_forward_independently_of_seed():
    data = make_dataset(days=500)
    folds = outer_folds(data, 3, 0)
    assert to_index_lists(folds) == to_index_lists(outer_folds(data, 3, 1))
    for earlier, later in pairwise(row_split.parts["test"] for row_split in folds):
        assert data.date[earlier].max() < data.date[later].min()
    sizes = [[len(index) for index in row_split.parts.values()] for row_split in folds]
    np.testing.assert_allclose(sizes, [[267, 133, 200], [400, 200, 200], [533, 267, 200]], atol=6)


def test_only_earlier_rows_of_recurring_entities_are_excluded():
    data = make_dataset(days=500, entities=800)
    parts = split_dataset(data, SHARES, 0).parts
    report = parts["report"]
    assert report.tolist() == np.flatnonzero(data.date >= data.date[report].min()).tolist()
    for row in set(range(len(data))) - set(np.concatenate(list(parts.values()))):
        later = [i for index in parts.values() for i in index if data.date[i] > data.date[row]]
        assert data.group[row] in data.group[later]


def test_short_period_is_split_by_time_of_day():
    assert [
        len(index) for index in split_dataset(make_dataset(days=2), SHARES, 0).parts.values()
    ] == [
        600,
        200,
        200,
    ]


def test_one_date_per_part_is_sufficient():
    data = make_dataset()
    date = np.repeat(np.array(["2021", "2022", "2023"], dtype="datetime64[D]"), [50, 900, 50])
    parts = split_dataset(Dataset(data.X, data.y, data.row, date=date), SHARES, 0).parts
    assert [len(index) for index in parts.values()] == [50, 900, 50]


@given(SEEDS)
def test_grouped_folds_stay_balanced_with_one_large_entity(seed):
    data = make_dataset(3000, 150, seed, entities=900)
    data.group[:600] = 0
    for train, held_out in make_inner_folds(data.y, data.group, 3, seed):
        assert not set(data.group[train]) & set(data.group[held_out])
        assert abs(data.y[held_out].sum() - 50) <= 2 and abs(len(held_out) - 1000) <= 20


def test_inner_fold_count_is_limited_by_entity_count():
    data = make_dataset(entities=3)
    assert len(make_inner_folds(data.y, data.group, 5, 0)) == 3
    with pytest.raises(InputError, match="two entities"):
        make_inner_folds(data.y, data.group * 0, 5, 0)


@pytest.mark.parametrize(
    ("data", "gap", "message"),
    [
        (make_dataset(positives=2), 0, "no positives: the table has too few"),
        (make_dataset(entities=2), 0, "finer `group`"),
        (make_dataset(days=60), 30, "smaller `gap_days`"),
        (make_dataset(days=60, entities=5), 0, "only one of `date` and `group`"),
        (make_dataset(positives=1, days=60), 0, "no positives: from 2024-"),
    ],
)
def test_infeasible_split_error_gives_cause(data, gap, message):
    for attempt in (
        lambda: split_dataset(data, SHARES, 0, gap),
        lambda: outer_folds(data, 3, 0, gap),
    ):
        with pytest.raises(InputError, match=message):
            attempt()


def test_splits_table_has_source_row_indices():
    data = make_dataset(days=100)
    row_split = split_dataset(data, SHARES, 0, gap_days=3)
    table = build_splits_table(data, row_split)
    assert len(table) == len(data) - row_split.excluded_row_count < len(data)
    for name, index in row_split.parts.items():
        assert table.row[table.part == name].tolist() == (index * 2).tolist()


@given(SEEDS)
def test_repeated_row_count_equals_brute_force(seed):
    rng, row_count = np.random.default_rng(seed), 150
    X = pd.DataFrame({name: rng.choice([0.0, -0.0, 1, 2, np.nan], row_count) for name in "ab"})
    X["c"] = pd.Categorical(rng.choice(["u", "v", None], row_count))
    data = Dataset(X, rng.random(row_count) < 0.3, np.arange(row_count))
    columns = [X.a.fillna(-1), X.b.fillna(-1), X.c.cat.codes, data.y]
    rows, folds = list(zip(*columns, strict=True)), outer_folds(data, 3, seed)
    expected = []
    for generate, select, test in to_index_lists(folds):
        seen = {rows[i] for i in generate + select}
        expected.append(sum(rows[i] in seen for i in test))
    assert count_repeated_rows(data, folds) == expected


def test_gap_longer_than_date_range_is_rejected():
    with pytest.raises(InputError, match="smaller `gap_days`"):
        outer_folds(make_dataset(days=100), 3, 0, gap_days=2e8)
