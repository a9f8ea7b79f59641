"""Daily volumes of cases and alerts."""

from dataclasses import dataclass

import numpy as np

_MIN_WORKING_DAY_SHARE = 0.1  # of the mean daily weight
_MIN_PERIOD_DAYS = 7


@dataclass(frozen=True, eq=False)
class WorkingDays:
    """The days on which a dataset has a normal volume of cases.

    Calendar days would include weekends, gaps and mistyped dates, which lower a daily mean.
    """

    day_indices: np.ndarray  # per row, the index of its date among the distinct dates
    is_working_day: np.ndarray  # per distinct date
    days_per_date: float  # such as 7 if rows are dated by week

    @classmethod
    def from_dates(
        cls, date: np.ndarray, weight: np.ndarray, days_per_date: float = 1
    ) -> WorkingDays:
        """Find the dates whose total `weight` is at least a tenth of the mean over all dates."""
        day_indices = np.unique(date.astype("datetime64[D]"), return_inverse=True)[1]
        daily_weight = np.bincount(day_indices, weight)
        return cls(
            day_indices, daily_weight >= _MIN_WORKING_DAY_SHARE * daily_weight.mean(), days_per_date
        )

    def compute_daily_mean(self, values: np.ndarray) -> float:
        """Return the mean over working days of the daily sum of the per-row `values`."""
        return float(
            np.bincount(self.day_indices, values)[self.is_working_day].mean() / self.days_per_date
        )

    def compute_day_fractions(self, weight: np.ndarray) -> np.ndarray:
        """Return each row's share of its working day, so that a sum over rows counts days."""
        is_counted = self.is_working_day[self.day_indices]
        day_weight = np.bincount(self.day_indices, weight)[self.day_indices]
        return self.days_per_date * is_counted * weight / day_weight

    def compute_daily_max(self, values: np.ndarray) -> float:
        """Return the largest daily sum of the per-row `values`."""
        return float(np.bincount(self.day_indices, values).max() / self.days_per_date)


def infer_days_per_date(date: np.ndarray) -> float:
    """Return the median gap between distinct dates if it is at least 7 days, otherwise 1.

    Such a gap means that rows are dated by their week or month.
    """
    gaps = np.diff(np.unique(date.astype("datetime64[D]"))).astype(int)
    median_gap = float(np.median(gaps)) if len(gaps) else 1
    return median_gap if median_gap >= _MIN_PERIOD_DAYS else 1
