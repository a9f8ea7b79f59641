"""Splits a dataset into parts: stratified, by entity, by date, or by entity and date."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from distbench.core.errors import InputError
from distbench.data.dataset import Dataset
from distbench.data.duplicates import encode_rows
from distbench.data.stratified_assignment import assign_parts

_DEV_SHARES = {"generate": 2.0, "select": 1.0}
# With fewer distinct days, days are too coarse as boundaries and the time of day is used.
_MIN_DISTINCT_DAYS = 20


@dataclass(frozen=True, eq=False)
class RowSplit:
    """One split of a dataset.

    Attributes
    ----------
    parts : dict of str to ndarray of int
        The ascending row positions of each part, earliest part first.
    excluded_row_count : int
        The rows excluded by a gap, or because their entity occurs in a later part. Rows after a
        rolling fold's test period belong to later folds and are not counted.
    """

    parts: dict[str, np.ndarray]
    excluded_row_count: int = 0


def split_dataset(
    dataset: Dataset, shares: dict[str, float], seed: int, gap_days: float = 0
) -> RowSplit:
    """Split `dataset` once, into parts with about the relative sizes in `shares`.

    With dates, the parts are consecutive periods `gap_days` apart, and `seed` is unused.
    Raises InputError if a share is not positive or a part would lack a class.
    """
    if not all(share > 0 for share in shares.values()):
        raise InputError(f"Every part needs a share above 0, but the shares are {shares}.")
    all_indices = np.arange(len(dataset))
    if dataset.date is None:
        parts = _split_randomly(dataset, all_indices, shares, np.random.default_rng(seed))
    else:
        parts = _TemporalSplitter(dataset, dataset.date, gap_days).split_rows(all_indices, shares)
    return _build_row_split(dataset, parts, len(dataset))


def outer_folds(dataset: Dataset, folds: int, seed: int, gap_days: float = 0) -> list[RowSplit]:
    """Split a dataset into folds of generate, select and test parts, with disjoint test parts.

    Without dates, the folds are stratified and each row is tested once. With dates, the table is
    divided into `folds` + 2 periods, and each of the last `folds` periods is the test part of a
    fold that trains on the earlier rows. No entity is in two parts of a fold.

    Parameters
    ----------
    dataset : Dataset
        The table to split.
    folds : int
        The number of folds; at least 2 without dates.
    seed : int
        The random seed. Unused with dates.
    gap_days : float, default 0
        With dates, the number of days excluded between consecutive parts.

    Returns
    -------
    list of RowSplit
        One split per fold.

    Raises
    ------
    InputError
        If there are too few folds or dates, or a part would have no positives or no negatives.
    """
    if dataset.date is not None:
        rolling_folds = _TemporalSplitter(dataset, dataset.date, gap_days).make_rolling_folds(folds)
        return [_build_row_split(dataset, parts, row_count) for parts, row_count in rolling_folds]
    if folds < 2:
        raise InputError(
            "Without a `date` column, `folds` must be 2 or more.", config_keys=["date", "folds"]
        )
    rng = np.random.default_rng(seed)
    fold_by_row = assign_parts(dataset.y, dataset.group, [1] * folds, rng)
    splits = []
    for fold in range(folds):
        parts = _split_randomly(dataset, np.flatnonzero(fold_by_row != fold), _DEV_SHARES, rng)
        parts["test"] = np.flatnonzero(fold_by_row == fold)
        splits.append(_build_row_split(dataset, parts, len(dataset)))
    return splits


def make_inner_folds(
    y: np.ndarray, group: np.ndarray | None, folds: int, seed: int
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return `(train, held_out)` positions of stratified folds that hold out each row once.

    There are fewer than `folds` pairs if `group` has fewer entities.
    """
    fold_by_row = assign_parts(y, group, [1] * folds, np.random.default_rng(seed))
    nonempty_folds = np.flatnonzero(np.bincount(fold_by_row))
    if len(nonempty_folds) < 2:
        raise InputError(
            "Cross-validation inside a part needs two entities or more. "
            "Use a finer `group` column, or none.",
            config_keys=["group"],
        )
    return [
        (np.flatnonzero(fold_by_row != fold), np.flatnonzero(fold_by_row == fold))
        for fold in nonempty_folds
    ]


def build_splits_table(dataset: Dataset, split: RowSplit) -> pd.DataFrame:
    """Return a table of `row` (the position in the source) and `part` for each assigned row."""
    part = np.full(len(dataset), -1, dtype=np.int8)
    for part_index, index in enumerate(split.parts.values()):
        part[index] = part_index
    is_assigned = part >= 0
    names = pd.Categorical.from_codes(part[is_assigned], list(split.parts))
    return pd.DataFrame({"row": dataset.row[is_assigned], "part": names})


def count_repeated_rows(dataset: Dataset, splits: Iterable[RowSplit]) -> list[int]:
    """Count, per split, the last part's rows whose features and label occur in an earlier part."""
    row_codes = 2 * encode_rows(dataset.X) + dataset.y
    counts = []
    for row_split in splits:
        *earlier_parts, last_part = row_split.parts.values()
        is_seen = np.zeros(row_codes.max() + 1, dtype=bool)
        for index in earlier_parts:
            is_seen[row_codes[index]] = True
        counts.append(int(is_seen[row_codes[last_part]].sum()))
    return counts


def _split_randomly(
    dataset: Dataset, index: np.ndarray, shares: dict[str, float], rng: np.random.Generator
) -> dict[str, np.ndarray]:
    group = None if dataset.group is None else dataset.group[index]
    part = assign_parts(dataset.y[index], group, list(shares.values()), rng)
    return {name: index[part == part_index] for part_index, name in enumerate(shares)}


def _build_row_split(dataset: Dataset, parts: dict[str, np.ndarray], row_count: int) -> RowSplit:
    """Return the split of `row_count` rows into `parts`. Raises InputError if one lacks a class."""
    for name, index in parts.items():
        positive_count = int(dataset.y[index].sum())
        if 0 < positive_count < len(index):
            continue
        missing_kind = "negatives" if positive_count else "positives" if len(index) else "rows"
        if dataset.date is not None:
            first, last = (day.astype("datetime64[D]") for day in _get_range(dataset.date[index]))
            cause = f"from {first} to {last} there are none. Use fewer folds, or leave out `date`"
            config_keys = ["date"]
        elif dataset.group is not None:
            cause = "too few entities have any. Use fewer folds, or a finer `group` column"
            config_keys = ["group"]
        else:
            cause = "the table has too few. Use fewer folds, or more rows"
            config_keys = []
        raise InputError(
            f"The {name} part would have no {missing_kind}: {cause}.", config_keys=config_keys
        )
    return RowSplit(parts, row_count - sum(map(len, parts.values())))


def _get_range(values: np.ndarray) -> tuple[np.generic, np.generic]:
    return values.min(), values.max()


class _TemporalSplitter:
    """Splits at date boundaries, latest part first, since later parts take precedence."""

    def __init__(self, dataset: Dataset, date: np.ndarray, gap_days: float) -> None:
        # Rows that live rules flag are not trained on, so they do not count towards a part's share.
        self._is_counted = ~dataset.live_alerts
        if dataset.live_rule_alerts and not dataset.y[self._is_counted].any():
            raise InputError("The live rules miss no positive, so there is nothing to add to them.")
        days = date.astype("datetime64[D]")
        has_enough_days = len(pd.unique(days.view("i8"))) >= _MIN_DISTINCT_DAYS
        self._dates = (days if has_enough_days else date).astype("datetime64[us]")
        self._group, self._gap_days = dataset.group, gap_days
        if gap_days > np.ptp(days) / np.timedelta64(1, "D") + 1:
            raise self._build_too_few_dates_error()
        self._gap = np.timedelta64(round(gap_days * 86_400), "s")

    def split_rows(self, index: np.ndarray, shares: dict[str, float]) -> dict[str, np.ndarray]:
        """Split the rows at `index` into consecutive periods in proportion to `shares`."""
        names, parts = list(shares), {}
        for part_index in range(len(names) - 1, 0, -1):
            part_name = names[part_index]
            remaining_share = sum(shares[name] for name in names[: part_index + 1])
            share = shares[part_name] / remaining_share
            required_gaps = [self._gap] * part_index
            parts[part_name] = self._select_latest_rows(index, share, self._gap, required_gaps)
            index = self._select_earlier_rows(index, parts[part_name])
        parts[names[0]] = index
        return {name: parts[name] for name in names}

    def make_rolling_folds(self, folds: int) -> list[tuple[dict[str, np.ndarray], int]]:
        """Return each fold's parts, and the number of rows up to the end of its test period."""
        index, rolling_folds = np.arange(len(self._dates)), []
        no_gap = np.timedelta64(0, "s")
        for fold_index in range(folds - 1, -1, -1):
            # The test period is preceded by generate, select and the earlier folds' test periods.
            period_count = fold_index + 3
            required_gaps = [self._gap] * 2 + [no_gap] * fold_index
            test = self._select_latest_rows(index, 1 / period_count, no_gap, required_gaps)
            parts = self.split_rows(self._select_earlier_rows(index, test), _DEV_SHARES)
            rolling_folds.append(({**parts, "test": test}, len(index)))
            index = index[self._dates[index] < self._dates[test].min()]
        return rolling_folds[::-1]

    def _select_latest_rows(
        self,
        index: np.ndarray,
        share: float,
        gap: np.timedelta64,
        required_gaps: Sequence[np.timedelta64],
    ) -> np.ndarray:
        """Return the latest rows of `index`, closest to `share` of the rows outside `gap`.

        `required_gaps` has the gap after each part that must still fit before these rows.
        """
        dates, counts = np.unique(self._dates[index[self._is_counted[index]]], return_counts=True)
        first_index = 0
        for required_gap in required_gaps:
            if first_index < len(dates):
                first_index = int(
                    np.searchsorted(dates, dates[first_index] + required_gap, side="right")
                )
        if first_index >= len(dates):
            raise self._build_too_few_dates_error()
        rows_before = np.concatenate([[0], np.cumsum(counts)])
        later_counts = rows_before[-1] - rows_before[first_index:-1]
        earlier_counts = rows_before[np.searchsorted(dates, dates[first_index:] - gap)]
        later_shares = later_counts / (later_counts + earlier_counts)
        start_date = dates[first_index + np.argmin(np.abs(later_shares - share))]
        return index[self._dates[index] >= start_date]

    def _select_earlier_rows(self, index: np.ndarray, later_index: np.ndarray) -> np.ndarray:
        """Return the rows of `index` before `later_index` and its gap, without its entities."""
        index = index[self._dates[index] + self._gap < self._dates[later_index].min()]
        if self._group is not None:
            index = index[~np.isin(self._group[index], self._group[later_index])]
        if not len(index):
            raise self._build_too_few_dates_error()
        return index

    def _build_too_few_dates_error(self) -> InputError:
        first, last = (day.astype("datetime64[D]") for day in _get_range(self._dates))
        cause = f"The {len(np.unique(self._dates)):,} dates from {first} to {last} are too few"
        constraints, remedies = [], ["fewer folds", "a longer period"]
        config_keys = []
        if self._gap_days:
            constraints.append(f" with {self._gap_days:g} days between parts")
            remedies.append("a smaller `gap_days`")
            config_keys.append("gap_days")
        if self._group is not None:
            constraints.append(" once entities that return later are left out of earlier parts")
            remedies.append("only one of `date` and `group`")
            config_keys += ["date", "group"]
        return InputError(
            f"{cause} to give every part its own{','.join(constraints)}. "
            f"Use {', or '.join(remedies)}.",
            config_keys=config_keys,
        )
