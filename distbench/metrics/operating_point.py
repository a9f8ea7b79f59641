"""The score threshold for an alert budget, and the recall within that budget."""

import numpy as np

# Absorbs floating-point error: a budget of 0.07 on 100 rows must allow 7 alerts.
_TOLERANCE_FACTOR = 1 + 1e-9
# Multiples of the budget: the alert rate below which `find_threshold` considers the next score
# group, and the highest alert rate that adding that group may give.
_MIN_BUDGET_USE, MAX_BUDGET_USE = 0.5, 2


def compute_alert_capacity(budget: float, total_weight: float) -> float:
    """Return the total weight of alerts that `budget`, a share of `total_weight`, allows."""
    return budget * total_weight * _TOLERANCE_FACTOR


def compute_rate_with_margin(budget: float, weight: np.ndarray, confidence: float) -> float:
    """Return the highest sample alert rate whose true rate is within `budget` at `confidence`.

    It is the largest alert count whose Clopper-Pearson upper bound is at most `budget`, divided
    by the row count. The row count is Kish's effective sample size of `weight`.
    """
    from scipy.stats import binom

    effective_row_count = round(weight.sum() ** 2 / np.square(weight).sum())
    max_alert_count = binom.ppf(1 - confidence, effective_row_count, budget)
    max_alert_count -= binom.cdf(max_alert_count, effective_row_count, budget) > 1 - confidence
    return max(float(max_alert_count), 0.0) / effective_row_count


def find_threshold(
    scores: np.ndarray,
    budget: float,
    weight: np.ndarray | None = None,
    strict: bool = False,
    gain: np.ndarray | None = None,
) -> float | None:
    """Return the lowest score whose alerts (`scores >= threshold`) fit `budget`.

    `budget` is a share of `weight`. Tied rows form one group. Unless `strict`, the alerts exceed
    the budget in two cases:

    - Even the top group does not fit.
    - The groups that fit use under half of the budget, and the next group raises the recall in
      budget of `gain` (each row's weight × label) within twice the budget. This needs `gain`.

    The lowest group is never flagged. Returns None, meaning no alerts, if no group is taken.
    """
    distinct_scores, group_indices = np.unique(scores, return_inverse=True)
    if len(distinct_scores) < 2:
        return None
    cumulative_weight = np.bincount(group_indices, weight)[::-1].cumsum()
    group_count = int(
        np.searchsorted(
            cumulative_weight, compute_alert_capacity(budget, cumulative_weight[-1]), side="right"
        )
    )
    if not group_count:
        return None if strict else float(distinct_scores[-1])
    if gain is not None and not strict and group_count < len(distinct_scores) - 1:
        last_and_next = slice(group_count - 1, group_count + 1)
        rate, next_rate = cumulative_weight[last_and_next] / cumulative_weight[-1]
        current_gain, next_gain = np.bincount(group_indices, gain)[::-1].cumsum()[last_and_next]
        if (
            rate * _TOLERANCE_FACTOR < _MIN_BUDGET_USE * budget
            and next_rate <= compute_alert_capacity(MAX_BUDGET_USE * budget, 1.0)
            and compute_recall_in_budget(next_gain, next_rate, budget)
            > current_gain * _TOLERANCE_FACTOR
        ):
            group_count += 1
    return float(distinct_scores[-group_count])


def compute_gain_in_budget(
    scores: np.ndarray, budget: float, weight: np.ndarray, gain: np.ndarray, strict: bool
) -> float:
    """Return the `gain` caught within `budget`, with the threshold fitted on the same rows."""
    alerts = flag_alerts(scores, find_threshold(scores, budget, weight, strict, gain))
    return compute_recall_in_budget(gain[alerts].sum(), weight[alerts].sum() / weight.sum(), budget)


def flag_alerts(scores: np.ndarray, threshold: float | None) -> np.ndarray:
    """Return the boolean mask `scores >= threshold`; all False if `threshold` is None."""
    return np.zeros(len(scores), dtype=bool) if threshold is None else scores >= threshold


def compute_recall_in_budget(recall: float, alert_rate: float, budget: float) -> float:
    """Return `recall`, scaled by `budget / alert_rate` if `alert_rate` exceeds `budget`."""
    return (
        recall
        if alert_rate <= compute_alert_capacity(budget, 1.0)
        else recall * budget / alert_rate
    )
