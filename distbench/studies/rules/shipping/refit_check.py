"""Checks a refit on all rows against the cross-validation whose metrics ship with it."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from distbench.core.errors import RunError
from distbench.data.dataset import Dataset
from distbench.data.splits import RowSplit
from distbench.metrics.budget import Budget
from distbench.metrics.operating_point import compute_recall_in_budget
from distbench.model.scorers import count_conditions
from distbench.studies.rules.budgets import compute_budget_rates
from distbench.studies.rules.scoring import compute_flagged_share
from distbench.studies.rules.shipping.refit import Refit

_ALERT_RATE_TOLERANCE = 2  # maximum ratio between the refit's and the folds' alert rates


def add_period_rates(
    cv_results: pd.DataFrame, splits: Iterable[RowSplit], dataset: Dataset, budget: Budget
) -> pd.DataFrame:
    """Return `cv_results` with each fold's `select_base_rate` and `select_budget_rate` added.

    `splits` are the date-based folds, which are the same for every seed.
    """
    parts = [split.parts["select"] for split in splits]
    base_rates = np.array(
        [compute_flagged_share(dataset.case_weights[part], dataset.y[part]) for part in parts]
    )
    budget_rates = np.array([compute_budget_rates((budget,), dataset, part)[0] for part in parts])
    index = cv_results["fold"].to_numpy()
    return cv_results.assign(
        select_base_rate=base_rates[index], select_budget_rate=budget_rates[index]
    )


def select_refit_within_cv_range(
    attempts: Iterable[Refit], cv_results: pd.DataFrame, max_conditions: int | None = None
) -> tuple[int, Refit]:
    """Return the number of attempts made, and the first refit consistent with `cv_results`.

    The first is taken because choosing the best on the select rows would overfit them. With dates,
    `cv_results` has the columns of `add_period_rates`. Raises `RunError` if no attempt is
    consistent and within `max_conditions`.
    """
    expected_alert_rate, rejected, oversized_counts = cv_results["alert_rate"].mean(), [], []
    for attempt_count, refit in enumerate(attempts, 1):
        if _is_alert_rate_in_range(refit, cv_results) and _is_recall_in_range(refit, cv_results):
            condition_count = count_conditions(refit.model.model)
            if condition_count <= (max_conditions or condition_count):
                return attempt_count, refit
            oversized_counts.append(condition_count)
        rejected.append(refit)
    learner = cv_results["learner"].iloc[0]
    if oversized_counts:
        raise RunError(
            f"{learner} is not shipped: its smallest fit has {min(oversized_counts)} conditions, "
            f"and `max_conditions` is {max_conditions}. Tune it, or raise the limit.",
            config_keys=["max_conditions"],
        )
    alert_rates = [refit.alert_rate for refit in rejected]
    recalls = [_compute_recall(refit) for refit in rejected]
    expected_recall = _compute_expected_recalls(rejected[0], cv_results).mean()
    raise RunError(
        f"{learner} is not shipped, because the cross-validated metrics would not be true of the "
        f"refitted model. Its folds imply an alert rate of {expected_alert_rate:.2%} and a recall "
        f"in budget of {expected_recall:.1%} on select; {len(rejected)} fits on all rows have "
        f"{min(alert_rates):.2%} to {max(alert_rates):.2%} and {min(recalls):.1%} to "
        f"{max(recalls):.1%}. Choose a more stable learner, or another budget."
    )


def _is_alert_rate_in_range(refit: Refit, cv_results: pd.DataFrame) -> bool:
    """Return whether the alert rate is within `_ALERT_RATE_TOLERANCE` of the folds' mean.

    With dates, the rate on the select rows is also accepted, because the threshold is set for that
    latest period.
    """
    expected, actual = cv_results["alert_rate"].mean(), [refit.alert_rate]
    if "select_base_rate" in cv_results:
        actual.append(refit.select_alert_rate)
    return any(
        expected / _ALERT_RATE_TOLERANCE <= rate <= expected * _ALERT_RATE_TOLERANCE
        for rate in actual
    )


def _is_recall_in_range(refit: Refit, cv_results: pd.DataFrame) -> bool:
    """Return whether the recall in budget is not significantly below that of the folds.

    Both are measured on select rows, where recall is optimistically biased relative to test rows.
    """
    recalls = _compute_expected_recalls(refit, cv_results)
    mean = recalls.mean()
    standard_error = (mean * (1 - mean) / refit.select_positives) ** 0.5
    return _compute_recall(refit) >= max(recalls.min(), mean / 2) - standard_error - 1e-9


def _compute_recall(refit: Refit) -> float:
    return compute_recall_in_budget(
        refit.select_recall, refit.select_alert_rate, refit.select_budget_rate
    )


def _compute_expected_recalls(refit: Refit, cv_results: pd.DataFrame) -> np.ndarray:
    """Return each fold's recall in budget on select, rescaled to the select period of `refit`.

    The same alerts at the same precision catch a smaller share of more positives. If the positives
    per allowed alert have risen, each recall is divided by that ratio, but not below chance level.
    """
    budget_rates = cv_results.get("select_budget_rate", cv_results["budget_rate"]).to_numpy()
    columns = cv_results["select_recall"], cv_results["select_alert_rate"], budget_rates
    recalls = np.array([*map(compute_recall_in_budget, *columns, strict=True)])
    if "select_base_rate" not in cv_results:
        return recalls
    positives_per_alert = cv_results["select_base_rate"].to_numpy() / budget_rates
    load_ratio = refit.select_base_rate / refit.select_budget_rate / positives_per_alert
    return np.minimum(recalls, np.maximum(recalls / load_ratio, refit.select_budget_rate))
