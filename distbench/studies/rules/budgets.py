"""Converts alert budgets to rates: the share of cases that a learner may flag."""

import numpy as np

from distbench.core.errors import InputError
from distbench.data.dataset import Dataset
from distbench.metrics.budget import Budget
from distbench.metrics.formatting import format_exact_percent, format_percent
from distbench.metrics.operating_point import compute_rate_with_margin
from distbench.metrics.volume import WorkingDays, infer_days_per_date


def compute_budget_rates(
    budgets: tuple[Budget, ...], dataset: Dataset, indices: np.ndarray
) -> tuple[float, ...]:
    """Return the share of cases that each budget allows in the period of the rows at `indices`.

    Raises `InputError` if a per-day budget has no date column or covers every case.
    """
    daily_budgets = [budget for budget in budgets if budget.is_per_day]
    if not daily_budgets:
        return tuple(map(float, budgets))
    if dataset.date is None:
        raise InputError(
            f"A budget of {daily_budgets[0].text} needs a `date` column.", config_keys=["date"]
        )
    cases_per_day = _compute_cases_per_day(dataset.date, dataset.case_weights, indices)
    if max(daily_budgets) >= cases_per_day:
        raise InputError(
            f"A budget of {max(daily_budgets).text} covers every case: "
            f"one period has only {cases_per_day:.3g} a day."
        )
    return tuple(
        budget / cases_per_day if budget.is_per_day else float(budget) for budget in budgets
    )


def compute_spare_rates(
    budget_rates: tuple[float, ...], dataset: Dataset, indices: np.ndarray
) -> tuple[float, ...]:
    """Rescale `budget_rates` from all cases at `indices` to those that no live rule flags.

    Raises `InputError` if a budget covers all of the unflagged cases.
    """
    if not dataset.live_rule_alerts:
        return budget_rates
    weight = dataset.case_weights[indices]
    unflagged_share = float(weight[~dataset.live_alerts[indices]].sum() / weight.sum())
    if max(budget_rates) >= unflagged_share:
        raise InputError(
            f"The live rules flag all but {unflagged_share:.1%} of cases in one part, and a "
            f"spare budget of {max(budget_rates):.1%} covers the rest."
        )
    return tuple(rate / unflagged_share for rate in budget_rates)


def apply_confidence_margin(
    budget_rates: tuple[float, ...], weight: np.ndarray, confidence: float
) -> tuple[float, ...]:
    """Return reduced rates that keep new rows within `budget_rates` with probability `confidence`.

    `weight` holds the weights of the select rows. Raises `InputError` if a rate is reduced to 0.
    """
    reduced_rates = tuple(
        compute_rate_with_margin(rate, weight, confidence) for rate in budget_rates
    )
    if not min(reduced_rates):
        raise InputError(
            f"{len(weight):,} select rows are too few to keep alerts within "
            f"{format_percent(min(budget_rates), 2)} of them with "
            f"{format_exact_percent(confidence)} confidence. "
            "Raise the budget, or lower `confidence`.",
            config_keys=["confidence"],
        )
    return reduced_rates


def _compute_cases_per_day(date: np.ndarray, weight: np.ndarray, indices: np.ndarray) -> float:
    day = date.astype("datetime64[D]")
    # Rows that were excluded to keep entities disjoint still count toward the daily volume.
    is_in_period = (day[indices].min() <= day) & (day <= day[indices].max())
    days = WorkingDays.from_dates(day[is_in_period], weight[is_in_period], infer_days_per_date(day))
    return days.compute_daily_mean(weight[is_in_period])
