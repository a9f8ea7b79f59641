"""Inner folds for dated rows: each trains on the past, and holds out the period that follows."""

from collections.abc import Iterator

import numpy as np

PERIOD_COUNT = 5
# An event is a row of the rarer class. A fold's training rows need this many, and this share.
_MIN_TRAIN_EVENTS, _MIN_TRAIN_EVENT_SHARE = 10, 0.15


def iter_forward_folds(
    y: np.ndarray,
    date: np.ndarray,
    group: np.ndarray | None,
    periods: int = PERIOD_COUNT,
    gap_days: float = 0,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield `(train, held_out)` row indices for each period but the first two, latest first.

    The `periods` have about equal numbers of events. The training rows end `gap_days` before the
    period and exclude its entities. A fold with too few training rows of a class is skipped.
    """
    is_event = y == (y.mean() < 0.5)
    event_dates = np.sort(date[is_event])
    gap = np.timedelta64(round(gap_days * 86_400), "s")
    min_class_count = max(_MIN_TRAIN_EVENTS, _MIN_TRAIN_EVENT_SHARE * len(event_dates))
    period_starts = np.unique(event_dates[np.arange(2, periods) * len(event_dates) // periods])
    is_in_later_period = np.zeros(len(y), dtype=bool)
    for start in period_starts[::-1]:
        held_out = (date >= start) & ~is_in_later_period
        is_in_later_period |= held_out
        train = date + gap < start
        if group is not None:
            train &= ~np.isin(group, group[held_out])
        if min((train & is_event).sum(), (train & ~is_event).sum()) >= min_class_count:
            yield np.flatnonzero(train), np.flatnonzero(held_out)
