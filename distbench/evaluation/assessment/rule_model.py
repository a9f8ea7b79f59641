"""The metrics, checks and new threshold of a rule model."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from math import nan

import numpy as np
import pandas as pd

from distbench.evaluation import checks, metric_sums
from distbench.evaluation.accumulation.accumulator import EvaluationAccumulator
from distbench.evaluation.assessment import notes
from distbench.evaluation.checks import LimitCheck
from distbench.evaluation.drift import DistributionShift
from distbench.evaluation.metric_sums import LABELLED, KeyedSums
from distbench.evaluation.recalibration import recompute_threshold
from distbench.evaluation.reference import adjust_reference, read_rule_reference
from distbench.metrics.estimates import Estimate
from distbench.model.rule_model import RuleModel


class RuleModelAssessor:
    """The `ModelAssessor` of a rule model: alert volume, recall, precision and savings."""

    def __init__(self, model: RuleModel, accumulator: EvaluationAccumulator) -> None:
        self._model = model
        self._accumulator = accumulator
        self._limits = accumulator.settings.limits
        recorded = read_rule_reference(model.metadata)
        self.reference = adjust_reference(recorded, accumulator.settings, accumulator.total_sums)
        self._days_per_date = self.reference.measured.get("days_a_date", 1)

    def compute_metrics(
        self, counts: np.ndarray, scores: KeyedSums, date_slice: slice
    ) -> dict[str, Estimate]:
        """Return the rates, with daily alerts and amounts if those columns exist."""
        roles = self._accumulator.roles
        metrics = metric_sums.estimate_rates(counts)
        if roles.date:
            daily_cases = self._accumulator.compute_cases_per_day(self._days_per_date, date_slice)
            metrics["alerts_a_day"] = metrics["alert_rate"].scale_by(daily_cases)
        if roles.amount and counts[:, LABELLED].any():
            metrics |= metric_sums.estimate_value_metrics(counts, self.reference.review_cost)
            suffix = "a_day" if roles.date else "per_1000"
            unit_cases = metrics["alerts_a_day"].unit if roles.date else 1000
            scale = unit_cases / metric_sums.sum_measure(counts[:, LABELLED])
            for name in ("value_caught", "net_saving"):
                if name in metrics:
                    metrics[f"{name}_{suffix}"] = metrics[name].scale_by(scale)
        return metrics

    def compute_point_metrics(self, counts: np.ndarray) -> dict[str, float]:
        return {}

    def build_checks(self, metrics: Mapping[str, Estimate]) -> Iterator[LimitCheck]:
        """Yield the checks of alert volume, recall and precision."""
        yield from checks.build_volume_checks(metrics, self.reference, self._limits)
        measurable = dict(metrics)
        if notes.has_only_positives(self._accumulator):
            # Without a labelled negative, precision is 1 whatever the model does.
            del measurable["precision"]
        yield from checks.build_quality_checks(measurable, self.reference, self._limits)

    def compute_score_shift(self) -> DistributionShift | None:
        """Return the shift over the bins between the recorded score quantiles, if there are any."""
        if "scores" not in self.reference.measured:
            return None
        edges, cumulative_shares = np.transpose(self.reference.measured["scores"])
        reference_shares = np.diff([0, *cumulative_shares, 1])
        names = [*(f"up to {edge:.4g}" for edge in edges), f"over {edges[-1]:.4g}"]
        distinct_scores, sums = self._accumulator.score_sums.get_sorted()
        bin_index = np.searchsorted(edges, distinct_scores)
        cases = np.bincount(bin_index, sums[..., 0].sum(axis=1), len(reference_shares))
        return self._accumulator.build_score_shift(
            names, reference_shares, self.reference.rows, cases
        )

    def build_tables(self) -> dict[str, pd.DataFrame]:
        """Return the `rules` table: each rule's reference and current metrics."""
        recorded = self.reference.measured.get("rules")
        rows = []
        for text, metrics in self._accumulator.compute_rule_metrics().items():
            if recorded is not None and text not in recorded and not metrics["alerts"]:
                continue
            reference_metrics = {} if recorded is None else recorded.get(text, {"alert_rate": 0.0})
            row = {"rule": text} | {name: metrics[name] for name in ("alerts", "caught_alone")}
            for name in ("alert_rate", "precision", "only_it_catches"):
                row[f"{name}_then"] = reference_metrics.get(name, nan)
                row |= metrics[name].to_columns(name)
            rows.append(row)
        return {"rules": pd.DataFrame(rows)}

    def describe_declined_rows(self) -> str:
        return ""

    def describe_omissions(self) -> Iterator[str]:
        accumulator, reference, budget = self._accumulator, self.reference, self.reference.budget
        if not accumulator.event_counts.any():
            yield notes.describe_missing_labels(accumulator, "Recall and precision")
        elif not notes.has_quality_limit(reference, self._limits):
            limit_names = "`min_recall` or `min_precision`"
            yield notes.describe_missing_limit("Recall and precision", limit_names)
        yield from notes.describe_missing_profile(self._model.contract)
        if "rules" not in reference.measured:
            yield "Each rule's reference metrics: the model file does not record them."
        if "scores" not in reference.measured:
            yield "Drift in the score: the model file does not record its distribution."
        if budget and budget.is_per_day and not accumulator.roles.date:
            yield f"Alerts against the budget of {budget.display_text}: that needs a `date` column."
        if not budget and "alert_rate" not in reference.baselines:
            yield "A limit on alerts: the model file records no `budget`."

    def propose_recalibration(
        self, metrics: Mapping[str, Estimate], sha256: str | None
    ) -> RuleModel | None:
        """Return the model with a new threshold, if that brings it back within its limits."""
        accumulator, budget = self._accumulator, self.reference.budget
        row_count = metric_sums.count_rows(accumulator.total_sums)["rows"]
        parent = {"hash": self._model.hash, "sha256": sha256, "rows": row_count}
        daily = {}
        if "alerts_a_day" in metrics:
            daily = {"cases": metrics["alerts_a_day"].unit, "span": self._days_per_date}
        if budget and (daily or not budget.is_per_day):
            target_rate = budget / daily["cases"] if budget.is_per_day else float(budget)
        else:
            target_rate = self.reference.baselines["alert_rate"].value
        model = recompute_threshold(self._model, accumulator.score_sums, target_rate, daily, parent)
        if model is None or not self._is_within_limits(model, target_rate):
            return None
        if budget:
            return replace(model, metadata={**model.metadata, "budget": budget.text})
        return model

    def _is_within_limits(self, model: RuleModel, target_rate: float) -> bool:
        """Return whether `model` flags 50% to 100% of `target_rate` and fails no quality check."""
        metrics = read_rule_reference(model.metadata).baselines
        if not target_rate / 2 <= metrics["alert_rate"].value <= target_rate * (1 + 1e-5):
            return False
        quality_checks = list(checks.build_quality_checks(metrics, self.reference, self._limits))
        statuses = checks.build_check_table(self._limits, quality_checks)["status"]
        return not (statuses == "failed").any()
