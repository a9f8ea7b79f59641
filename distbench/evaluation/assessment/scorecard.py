"""The metrics, checks and new calibration of a scorecard (a whitebox artifact)."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from distbench.evaluation import checks, metric_sums
from distbench.evaluation.accumulation.accumulator import EvaluationAccumulator
from distbench.evaluation.assessment import notes
from distbench.evaluation.checks import MIN_EVENTS, LimitCheck
from distbench.evaluation.decisions import count_approved_bands
from distbench.evaluation.drift import DistributionShift
from distbench.evaluation.metric_sums import CASES, LABELLED, SUMS_SHAPE, KeyedSums
from distbench.evaluation.recalibration import recompute_calibration
from distbench.evaluation.reference import adjust_reference, read_scorecard_reference
from distbench.metrics.estimates import Estimate, estimate_gini, estimate_ks
from distbench.model.protocol import SavedModel


class ScorecardAssessor:
    """The `ModelAssessor` of a scorecard: discrimination, calibration and risk bands."""

    def __init__(self, model: SavedModel, accumulator: EvaluationAccumulator) -> None:
        self._model = model
        self._accumulator = accumulator
        self._limits = accumulator.settings.limits
        recorded = read_scorecard_reference(model)
        self.reference = adjust_reference(recorded, accumulator.settings, accumulator.total_sums)
        self._band_shares = self.reference.measured["bands"]
        self._band_sums = np.zeros((len(self._band_shares), *SUMS_SHAPE))
        self._band_sums[accumulator.band_sums.keys] = accumulator.band_sums.sums
        self._has_enough_events = accumulator.event_counts.min() >= MIN_EVENTS

    def compute_metrics(
        self, counts: np.ndarray, scores: KeyedSums, date_slice: slice
    ) -> dict[str, Estimate]:
        """Return Gini, KS, the observed positive rate and the approval rate."""
        sums = scores.get_sorted()[1][:, LABELLED]
        metrics = {}
        for name, estimator in {"gini": estimate_gini, "ks": estimate_ks}.items():
            estimate = estimator(sums[..., 0], sums[..., 1])
            inflation = self._accumulator.error_inflation.get(name, 1)
            metrics[name] = replace(estimate, error=estimate.error * inflation)
        metrics["observed"] = metric_sums.estimate_rates(counts)["observed"]
        metrics["approval_rate"] = metric_sums.estimate_share(*counts)
        return metrics

    def compute_point_metrics(self, counts: np.ndarray) -> dict[str, float]:
        return {"predicted": metric_sums.compute_mean_probability(counts)}

    def build_checks(self, metrics: Mapping[str, Estimate]) -> Iterator[LimitCheck]:
        """Yield the checks of Gini and of the calibration."""
        if self._has_enough_events:
            yield from checks.build_quality_checks(metrics, self.reference, self._limits)
        if not notes.has_only_positives(self._accumulator):
            predicted = metric_sums.compute_mean_probability(self._accumulator.total_sums)
            yield from checks.build_calibration_checks(
                metrics["observed"], predicted, self.reference, self._limits
            )

    def compute_score_shift(self) -> DistributionShift:
        """Return the shift over the risk bands."""
        names = [f"band {number}" for number in range(1, len(self._band_shares) + 1)]
        cases = self._band_sums[..., CASES].sum(axis=(1, 2))
        return self._accumulator.build_score_shift(
            names, self._band_shares, self.reference.rows, cases
        )

    def build_tables(self) -> dict[str, pd.DataFrame]:
        """Return the `bands` table: each risk band's share, and its predicted and observed rate."""
        total_cases = metric_sums.sum_measure(self._accumulator.total_sums)
        rows = [
            {
                "band": band_index + 1,
                **metric_sums.count_rows(counts),
                "share_then": self._band_shares[band_index],
                "share": metric_sums.sum_measure(counts) / total_cases,
                "predicted": metric_sums.compute_mean_probability(counts),
                **metric_sums.estimate_rates(counts)["observed"].to_columns("observed"),
            }
            for band_index, counts in enumerate(self._band_sums)
        ]
        return {"bands": pd.DataFrame(rows)}

    def describe_declined_rows(self) -> str:
        if cutoff := self._accumulator.settings.cutoff:
            return f"a probability of {cutoff:g} or more"
        return f"band {count_approved_bands(self._model) + 1} and riskier"

    def describe_omissions(self) -> Iterator[str]:
        if not self._accumulator.event_counts.any():
            yield notes.describe_missing_labels(self._accumulator, "Gini and KS")
        elif not self._has_enough_events:
            yield f"The limit on Gini: it needs {MIN_EVENTS} rows of each outcome."
        elif not notes.has_quality_limit(self.reference, self._limits):
            yield notes.describe_missing_limit("Gini and KS", "`min_gini`")
        yield from notes.describe_missing_profile(self._model.contract)

    def propose_recalibration(
        self, metrics: Mapping[str, Estimate], sha256: str | None
    ) -> SavedModel | None:
        """Return the recalibrated model, if there are MIN_EVENTS rows of each outcome."""
        if not self._has_enough_events:
            return None
        labelled_count = metric_sums.count_rows(self._accumulator.total_sums)["labelled"]
        parent = {"hash": self._model.hash, "sha256": sha256, "rows": labelled_count}
        return recompute_calibration(self._model, self._accumulator.score_sums, parent)
