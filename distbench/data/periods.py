"""Notes for the user on dated data: labels that may be immature, and excluded training rows."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from distbench.data.dataset import Dataset
from distbench.data.splits import RowSplit

_MAX_LATE_SHARE = 1 / 3
_MAX_RATE_RATIO = 0.5
# Twice the log-likelihood ratio. The maximum over all change points rarely reaches it by chance.
_MIN_LIKELIHOOD_RATIO = 14


def check_label_maturity(dataset: Dataset) -> list[str]:
    """Return a note if the positive rate drops in the latest period, as when labels are late."""
    if dataset.date is None:
        return []
    day_index, days = pd.factorize(dataset.date.astype("datetime64[D]").view("i8"), sort=True)
    return describe_late_labels(days, np.bincount(day_index), np.bincount(day_index, dataset.y))


def describe_late_labels(
    days: np.ndarray,
    row_counts: np.ndarray,
    positive_counts: np.ndarray,
    max_rate_ratio: float = _MAX_RATE_RATIO,
    max_late_share: float = _MAX_LATE_SHARE,
) -> list[str]:
    """Return a note if the positive rate falls significantly after some day, else no note.

    `days` are ascending days since 1970, each with at least one row. The rate must fall to at most
    `max_rate_ratio` of the earlier rate, on at most `max_late_share` of the rows.
    """
    from scipy.special import xlogy

    row_count, positive_count = row_counts.sum(), positive_counts.sum()
    if not positive_count:
        return []
    earlier_rows, earlier_positives = np.cumsum(row_counts)[:-1], np.cumsum(positive_counts)[:-1]
    later_rows, later_positives = row_count - earlier_rows, positive_count - earlier_positives
    earlier_rate = earlier_positives / earlier_rows
    later_rate = later_positives / later_rows
    overall_rate = positive_count / row_count
    likelihood_ratio = 2 * (
        xlogy(earlier_positives, earlier_rate / overall_rate)
        + xlogy(later_positives, later_rate / overall_rate)
    )
    is_too_early = later_rows > max_late_share * row_count
    is_drop_too_small = later_rate > max_rate_ratio * earlier_rate
    likelihood_ratio[is_too_early | is_drop_too_small] = 0
    if likelihood_ratio.max(initial=0) < _MIN_LIKELIHOOD_RATIO:
        return []
    change_index = likelihood_ratio.argmax()
    change_day = np.datetime64(int(days[change_index]), "D")
    return [
        f"Positives fall from {earlier_rate[change_index]:.2%} of the rows up to "
        f"{change_day} to {later_rate[change_index]:.2%} after it. "
        "If the latest labels have not arrived yet, their positives count as negatives in the "
        "test: set `labels_until` to that day, or to an earlier one."
    ]


def describe_training_rows(
    dataset: Dataset, splits: Sequence[RowSplit], gap_days: float
) -> str | None:
    """Return a note on the training rows left after `gap_days` and recurring entities.

    Returns None if `dataset` has no dates or `splits` exclude no rows.
    """
    if dataset.date is None or not any(row_split.excluded_row_count for row_split in splits):
        return None
    training_row_counts = [
        sum(map(len, list(row_split.parts.values())[:-1])) for row_split in splits
    ]
    smallest_index = int(np.argmin(training_row_counts))
    smallest_split, smallest_count = splits[smallest_index], training_row_counts[smallest_index]
    first_part_name, first_part = next(iter(smallest_split.parts.items()))
    earlier_row_count = smallest_count + smallest_split.excluded_row_count
    split_name = f"fold {smallest_index}" if len(splits) > 1 else "the split"
    causes = ["`date`"] + ["`group`"] * (dataset.group is not None)
    gap_clause = f", and a gap of {gap_days:g} days" if gap_days else ""
    note = (
        f"With {' and '.join(causes)}{gap_clause}, {split_name} keeps {smallest_count:,} of its "
        f"{earlier_row_count:,} earlier rows, and learns from the {len(first_part):,} in its "
        f"{first_part_name} part ({int(dataset.y[first_part].sum()):,} positives)."
    )
    if len(splits) > 1:
        note += f" No fold keeps more than {max(training_row_counts):,}."
    if dataset.group is not None and 2 * smallest_count < earlier_row_count:
        note += (
            " An entity that returns loses all its earlier rows. If the model will also score "
            "entities that it has seen, as with repeat customers, leave out `group`."
        )
    return note
