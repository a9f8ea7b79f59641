"""A model's decisions in a form common to rule models and scorecards, and per-rule metrics."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from distbench.data.dataset import Dataset
from distbench.evaluation import metric_sums
from distbench.evaluation.metric_sums import POSITIVE, SUMS_SHAPE, KeyedSums, ScoredRows
from distbench.metrics.volume import WorkingDays, infer_days_per_date
from distbench.model.artifact.schema import MILLION
from distbench.model.columns import Columns
from distbench.model.protocol import SavedModel
from distbench.model.rule_model import RuleModel

MEASURED_KEY = "measured"  # key in a rule model's metadata: its metrics on its training rows
DEFAULT_DECLINE_RATE = 0.2  # approximate share of training rows declined without a `cutoff`
_SCORE_STEPS = 2**12
_SCORE_QUANTILES = np.r_[np.arange(1, 10) / 10, 0.95, 0.99]


@dataclass(frozen=True, eq=False)
class Decisions:
    """A model's outputs for each row. Only a scorecard has `probability` and `band`."""

    risk: np.ndarray  # increases with risk; has a bounded number of distinct values
    flagged: np.ndarray
    probability: np.ndarray | None = None
    band: np.ndarray | None = None  # 0-based


def compute_decisions(
    model: SavedModel, columns: Columns, cutoff: float | None = None
) -> Decisions:
    """Score `columns` with `model`.

    A scorecard flags the rows with a probability of at least `cutoff`, or by default those in its
    riskiest bands.
    """
    outputs = model.score(columns)
    score = outputs["score"].to_numpy()
    if model.has_alerts:
        return Decisions(_quantize_scores(score), outputs["alert"].to_numpy(bool))
    probability, band = outputs["probability"].to_numpy(), outputs["band"].to_numpy() - 1
    flagged = band >= count_approved_bands(model) if cutoff is None else probability >= cutoff
    return Decisions(model.direction * score, flagged, probability, band)


def compute_band_shares(artifact: SavedModel) -> np.ndarray:
    """Return the share of the training rows in each band, starting with the safest."""
    return np.diff([0, *artifact.document["bands"]["below_ppm"], MILLION]) / MILLION


def count_approved_bands(artifact: SavedModel) -> int:
    """Return the number of safest bands that leaves closest to DEFAULT_DECLINE_RATE declined."""
    cumulative_shares = compute_band_shares(artifact).cumsum()[:-1]
    if not len(cumulative_shares):
        return 1
    distances = np.abs(cumulative_shares - (1 - DEFAULT_DECLINE_RATE))
    return int(distances.argmin()) + 1


def _quantize_scores(score: np.ndarray) -> np.ndarray:
    """Round `score` down to a 12-bit mantissa.

    A threshold at a rounded value flags the same rows before and after rounding.
    """
    mantissa, exponent = np.frexp(score)
    return np.ldexp(np.floor(mantissa * _SCORE_STEPS) / _SCORE_STEPS, exponent) + 0.0


class RuleAlertSums:
    """Sums over each rule's alerts, split into those shared with other rules and exclusive ones.

    It stays empty for a scorecard, and for a model with over MAX_READABLE_CONDITIONS conditions.
    """

    def __init__(self, model: SavedModel) -> None:
        self._model = model
        self.counts: dict[str, np.ndarray] = {}

    def add_rows(self, columns: Columns, scored: ScoredRows) -> None:
        """Add the alerts of `scored` to the sums of the rules that match them in `columns`."""
        alert_rows = np.flatnonzero(scored.flagged)
        rule_masks = {
            text: mask[alert_rows] for text, mask in self._model.compute_rule_masks(columns).items()
        }
        is_exclusive = np.sum([*rule_masks.values()], axis=0) == 1
        for text, mask in rule_masks.items():
            sums = self.counts.setdefault(text, np.zeros((2, *SUMS_SHAPE)))
            sums += scored.sum_by_index(is_exclusive[mask], 2, alert_rows[mask])

    def compute_metrics(self, total_sums: np.ndarray) -> dict[str, dict[str, Any]]:
        """Return the metrics of each rule by its text, given the `total_sums` of all rows.

        `only_it_catches` is a share of all positives, so it is comparable between datasets.
        """
        metrics = {}
        for text, (shared, exclusive) in self.counts.items():
            rule_sums, exclusive_positives = shared + exclusive, exclusive[:, POSITIVE]
            metrics[text] = {
                "alerts": metric_sums.sum_measure(rule_sums),
                "caught_alone": metric_sums.sum_measure(exclusive_positives),
                "alert_rate": metric_sums.estimate_share(rule_sums, total_sums - rule_sums),
                "precision": metric_sums.estimate_rates(rule_sums)["precision"],
                "only_it_catches": metric_sums.estimate_share(
                    exclusive_positives, total_sums[:, POSITIVE] - exclusive_positives
                ),
            }
        return metrics


def record_training_metrics(model: RuleModel, dataset: Dataset) -> RuleModel:
    """Return `model` with its metrics on `dataset`, which later evaluations use as a reference."""
    columns = Columns(dataset.X)
    decisions = compute_decisions(model, columns)
    scored = ScoredRows(decisions.flagged, dataset.y, dataset.weight)
    total_sums = scored.sum_all()
    rule_sums = RuleAlertSums(model)
    rule_sums.add_rows(columns, scored)
    score_sums = KeyedSums(3, 2)
    score_sums.add_sums(*metric_sums.sum_by_score(decisions.risk, scored))
    record = build_measured_record(total_sums, score_sums)
    if dataset.date is not None:
        days_per_date = infer_days_per_date(dataset.date)
        days = WorkingDays.from_dates(dataset.date, dataset.case_weights, days_per_date)
        daily_alerts = days.compute_daily_mean(dataset.case_weights * scored.flagged)
        record["days_a_date"] = days.days_per_date
        record["alerts_a_day"] = _round_significant(daily_alerts)
    names = ("alert_rate", "precision", "only_it_catches")
    record["rules"] = {
        text: {name: _round_significant(metrics[name].value) for name in names}
        for text, metrics in rule_sums.compute_metrics(total_sums).items()
        if metrics["alerts"]
    }
    return replace(model, metadata={**model.metadata, MEASURED_KEY: record})


def build_measured_record(counts: np.ndarray, scores: KeyedSums) -> dict[str, Any]:
    """Return each rate with its sample size, and score quantiles with their cumulative shares."""
    record: dict[str, Any] = {
        name: {
            "value": _round_significant(estimate.value),
            "size": _round_significant(estimate.size),
        }
        for name, estimate in metric_sums.estimate_rates(counts).items()
        if pd.notna(estimate.value)
    }
    distinct_scores, sums = scores.get_sorted()
    cumulative_shares = sums[..., 0].sum(axis=1).cumsum() / metric_sums.sum_measure(counts)
    # The last edge is never the maximum score, which would leave the last bin empty.
    max_index = max(len(cumulative_shares) - 2, 0)
    edge_indices = np.searchsorted(cumulative_shares, _SCORE_QUANTILES).clip(max=max_index)
    record["scores"] = [
        [float(distinct_scores[index]), _round_significant(cumulative_shares[index])]
        for index in np.unique(edge_indices)
    ]
    return record


def _round_significant(value: float) -> float:
    """Round to 6 significant digits, so that floating-point noise cannot change the model hash."""
    return float(f"{value:.6g}")
