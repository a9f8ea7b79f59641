"""Computes a model's scores and threshold, and the metric columns of the `results` table."""

from typing import Any, TypedDict

import numpy as np

from distbench.core.status import Status
from distbench.data.dataset import Dataset, Rows
from distbench.metrics import rule_quality
from distbench.metrics.operating_point import (
    compute_alert_capacity,
    compute_recall_in_budget,
    find_threshold,
)
from distbench.metrics.volume import WorkingDays, infer_days_per_date
from distbench.model.conditions import ValueFormats
from distbench.model.rule_model import MAX_READABLE_CONDITIONS, compute_model_hash
from distbench.model.scorers import (
    Model,
    Scorer,
    WeightedRules,
    count_conditions,
    count_features,
    measure_model_size,
)
from distbench.model.thresholds import choose_threshold_between


class RulesResultRow(TypedDict, total=False):
    """The non-key columns of `results`, which are present even if no task succeeded."""

    status: Status
    error: str
    budget_rate: float
    alert_rate: float
    within_budget: bool | None
    recall: float
    recall_in_budget: float
    precision: float
    lift: float
    wracc: float
    average_precision: float
    amount_recall: float
    most_recall: float
    most_amount_recall: float
    alerts_a_day: float
    busiest_day_alerts: float
    select_alert_rate: float
    select_recall: float
    generalisation_gap: float
    conditions: float
    features: float
    threshold: float | None
    seconds: float
    train_rows: float
    test_rows: float
    model_hash: str
    model_text: str


def compute_checked_scores(model: Scorer, rows: Rows) -> np.ndarray:
    """Return the scores of `model` on the features of `rows`.

    The model may come from a plug-in, so this raises `ValueError` for a wrong shape or a NaN.
    """
    scores = np.asarray(model.score(rows.X), dtype=float)
    if scores.shape != (len(rows),):
        raise ValueError(
            f"score() must return one number per row, but returned shape {scores.shape}."
        )
    if np.isnan(scores).any():
        raise ValueError("score() returned NaN.")
    return scores


def compute_alert_threshold(
    model: Scorer, scores: np.ndarray, budget_rate: float, select_rows: Rows
) -> float | None:
    """Return the threshold for the `scores` of `select_rows` at `budget_rate`; None flags no row.

    A linear term's score depends on the last bits of its input, so for such models the threshold is
    placed between two observed scores.
    """
    score_threshold = find_threshold(
        scores, budget_rate, select_rows.weight, select_rows.strict_budget, select_rows.gain
    )
    if score_threshold is None or not (isinstance(model, WeightedRules) and model.linear):
        return score_threshold
    next_lower_score = float(scores.max(where=scores < score_threshold, initial=-np.inf))
    gap_threshold = choose_threshold_between(next_lower_score, score_threshold)
    return gap_threshold if gap_threshold > next_lower_score else score_threshold


def describe_model(model: Scorer, value_formats: ValueFormats) -> RulesResultRow:
    """Return the size columns of `model` and, unless it is opaque, its hash and text."""
    if not isinstance(model, Model):
        reported_size = measure_model_size(model)
        return {} if reported_size is None else {"conditions": reported_size}
    conditions = count_conditions(model)
    is_readable = conditions <= MAX_READABLE_CONDITIONS
    text: RulesResultRow = {"model_text": model.text(value_formats)} if is_readable else {}
    counts: RulesResultRow = {"conditions": conditions, "features": count_features(model)}
    return counts | {"model_hash": compute_model_hash(model)} | text


def compute_flagged_share(values: np.ndarray, alerts: np.ndarray) -> float:
    """Return the share of the sum of `values` in the rows of `alerts`, or NaN if the sum is 0."""
    total = values.sum()
    return float(values[alerts].sum() / total) if total else np.nan


def compute_alert_metrics(rows: Rows, alerts: np.ndarray, budget_rate: float) -> RulesResultRow:
    """Return the weighted metrics of the boolean mask `alerts` over `rows`."""
    positives = rows.weight * rows.y
    total, covered, caught = rows.weight.sum(), rows.weight[alerts].sum(), positives[alerts].sum()
    base_rate = positives.sum() / total
    alert_rate, recall = float(covered / total), compute_flagged_share(positives, alerts)
    amount_recall = np.nan
    if rows.amount is not None:
        amount_recall = compute_flagged_share(positives * rows.amount, alerts)
    return {
        "alert_rate": alert_rate,
        "within_budget": alert_rate <= compute_alert_capacity(budget_rate, 1.0),
        "recall": recall,
        "recall_in_budget": compute_recall_in_budget(recall, alert_rate, budget_rate),
        "precision": float(rule_quality.compute_precision(caught, covered)),
        "lift": float(rule_quality.lift(caught, covered, base_rate)),
        "wracc": float(rule_quality.wracc(caught, covered, base_rate, total)),
        "amount_recall": amount_recall,
    }


def compute_oracle_metrics(
    rows: Rows, budget_rate: float, is_unflagged: np.ndarray
) -> RulesResultRow:
    """Return the in-budget recall of a perfect model that may flag only `is_unflagged` rows."""
    is_available = rows.y & is_unflagged
    alert_capacity = budget_rate * rows.weight.sum()
    weight = rows.weight[is_available]
    max_caught = min(weight.sum(), alert_capacity)
    metrics: RulesResultRow = {"most_recall": float(max_caught / rows.weight[rows.y].sum())}
    if rows.amount is not None:
        amount = rows.amount[is_available]
        order = np.argsort(-amount)
        cumulative_cases = np.r_[0, weight[order].cumsum()]
        cumulative_amount = np.r_[0, (weight * amount)[order].cumsum()]
        live_amount = (rows.weight * rows.amount)[rows.y & ~is_unflagged].sum()
        if total_amount := cumulative_amount[-1] + live_amount:
            max_amount = np.interp(alert_capacity, cumulative_cases, cumulative_amount)
            metrics["most_amount_recall"] = float(max_amount / total_amount)
    return metrics


def build_working_days(dataset: Dataset, indices: np.ndarray) -> WorkingDays | None:
    """Return the working days of the rows at `indices`, or None if `dataset` has no dates."""
    if dataset.date is None:
        return None
    days_per_date = infer_days_per_date(dataset.date)
    return WorkingDays.from_dates(
        dataset.date[indices], dataset.case_weights[indices], days_per_date
    )


def compute_daily_metrics(days: WorkingDays | None, alerts: np.ndarray) -> RulesResultRow:
    """Return the mean and maximum alerts per day. `alerts` is a row's weight if flagged, else 0."""
    if days is None:
        return {}
    return {
        "alerts_a_day": days.compute_daily_mean(alerts),
        "busiest_day_alerts": days.compute_daily_max(alerts),
    }


class AlertImpactEvaluator:
    """Computes one test fold's monetary metrics, and its metrics combined with the live rules."""

    def __init__(
        self, dataset: Dataset, test_indices: np.ndarray, review_cost: float | None
    ) -> None:
        self._test_indices = test_indices
        self._rows = dataset.rows(test_indices)
        self._review_cost = review_cost
        self._live_alerts = dataset.live_alerts[test_indices] if dataset.live_rule_alerts else None
        self._days = build_working_days(dataset, test_indices)

    def compute_metrics(self, alert_indices: np.ndarray) -> dict[str, Any]:
        """Return the metrics for the flagged rows at `alert_indices` of the dataset."""
        alerts = np.isin(self._test_indices, alert_indices)
        return self._compute_combined_metrics(alerts) | self._compute_cost_metrics(alerts)

    def _compute_combined_metrics(self, alerts: np.ndarray) -> dict[str, float]:
        if (live := self._live_alerts) is None:
            return {}
        weight, positives = self._rows.weight, self._rows.weight * self._rows.y
        return {
            "live_recall": compute_flagged_share(positives, live),
            "combined_recall": compute_flagged_share(positives, live | alerts),
            "combined_alert_rate": compute_flagged_share(weight, live | alerts),
        }

    def _compute_cost_metrics(self, alerts: np.ndarray) -> dict[str, float]:
        if self._review_cost is None or (rows := self._rows).amount is None:
            return {}
        value = rows.weight * rows.y * rows.amount * alerts
        cost = rows.weight * self._review_cost * alerts
        metrics = {}
        for name, sums in {"value_caught": value, "cost": cost, "net_saving": value - cost}.items():
            metrics[name] = float(sums.sum())
            if self._days is None:
                metrics[f"{name}_per_1000"] = float(1000 * sums.sum() / rows.weight.sum())
            else:
                metrics[f"{name}_a_day"] = self._days.compute_daily_mean(sums)
        return metrics
