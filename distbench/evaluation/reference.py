"""Reads the reference metrics from a model file of any format version."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from math import inf
from typing import Any

import numpy as np

from distbench.evaluation.decisions import MEASURED_KEY, compute_band_shares
from distbench.evaluation.metric_sums import compute_design_effect, split_rate_sums
from distbench.evaluation.settings import EvaluationSettings
from distbench.metrics.budget import Budget
from distbench.metrics.estimates import Estimate
from distbench.model.protocol import SavedModel

_INTERVAL_WIDTH_IN_ERRORS = 3.92  # width of a 95% confidence interval, in standard errors


@dataclass(frozen=True)
class ReferenceMetrics:
    """The recorded metrics with which an evaluation compares the new rows."""

    reported: Mapping[str, float]  # metrics by name, as the study reported them
    baselines: Mapping[str, Estimate]  # the values to which relative limits apply
    rows: float = inf  # sample size of the score distribution and of the calibration
    budget: Budget | None = None
    review_cost: float | None = None
    # statistics of the model on its training rows
    measured: Mapping[str, Any] = field(default_factory=dict)


def adjust_reference(
    reference: ReferenceMetrics, settings: EvaluationSettings, counts: np.ndarray
) -> ReferenceMetrics:
    """Return `reference` with the budget and review cost of `settings`, if they are set.

    Its sample sizes are divided by the design effects of the new rows' `counts`. This assumes that
    the reference rows were clustered by entity as the new rows are.
    """
    effects = {
        name: compute_design_effect(part, rest)
        for name, (part, rest) in split_rate_sums(counts).items()
    }
    baselines = {
        name: replace(estimate, size=estimate.size / effects.get(name, 1))
        for name, estimate in reference.baselines.items()
    }
    reference = replace(reference, baselines=baselines, rows=reference.rows / effects["alert_rate"])
    if settings.budget:
        reference = replace(reference, budget=Budget.parse(settings.budget))
    if settings.review_cost not in (None, reference.review_cost):
        # The reported costs and net savings were computed with another review cost.
        reported = {
            name: value
            for name, value in reference.reported.items()
            if not name.startswith(("net_", "cost"))
        }
        reference = replace(reference, reported=reported, review_cost=settings.review_cost)
    return reference


def read_rule_reference(metadata: Mapping[str, Any]) -> ReferenceMetrics:
    """Return the reference metrics in a rule model's `metadata`.

    Cross-validated metrics describe other fits, and the model's own metrics are in-sample. The
    baselines of recall and precision are therefore the lower of the two. That of the alert rate is
    the model's own.
    """
    if "live_rules" in metadata:  # the folds and the budget exclude the live rules' alerts
        metadata = {key: metadata[key] for key in (MEASURED_KEY, "review_cost") if key in metadata}
    measured = metadata.get(MEASURED_KEY, {})
    reported = dict(metadata.get("cross_validated", {}))
    rates = [name for name in ("alert_rate", "recall", "precision") if name in measured]
    baselines = {name: Estimate(**measured[name]) for name in rates}
    row_count = reported.get("rows") or metadata.get("dataset", {}).get("rows", 0)
    alert_count = row_count * reported.get("alert_rate", 0)
    positive_count = alert_count * reported.get("precision", 0) / (reported.get("recall") or inf)
    sample_sizes = {"alert_rate": row_count, "recall": positive_count, "precision": alert_count}
    for name, size in sample_sizes.items():
        measured_value = measured.get(name, {}).get("value", 0)
        is_lower = name != "alert_rate" and reported.get(name, inf) < measured_value
        if name in reported and size and (is_lower or name not in measured):
            baselines[name] = Estimate(reported[name], size=size)
    reported = {name: measured[name]["value"] for name in rates} | reported
    if "alerts_a_day" in measured:
        reported.setdefault("alerts_a_day", measured["alerts_a_day"])
    budget = metadata.get("budget")
    budget = Budget.parse(budget) if isinstance(budget, str) else budget and Budget(budget)
    size = measured["alert_rate"]["size"] if measured else inf
    return ReferenceMetrics(
        reported, baselines, size, budget, metadata.get("review_cost"), measured
    )


def read_scorecard_reference(artifact: SavedModel) -> ReferenceMetrics:
    """Return the reference metrics in the provenance and the input profiles of `artifact`."""
    provenance = artifact.document["provenance"]
    report = {
        key: value for key, value in provenance.get("report", {}).items() if value is not None
    }
    baselines = {}
    if "gini" in report:
        width = report.get("gini_high", 0) - report.get("gini_low", 0)
        baselines["gini"] = Estimate(report["gini"], width / _INTERVAL_WIDTH_IN_ERRORS)
    profile_row_counts = [
        column.profile.rows for column in artifact.contract.inputs.values() if column.profile
    ]
    row_count = max(
        profile_row_counts, default=report.get("fit_rows", 0) + report.get("select_rows", 0)
    )
    reported = {name: report[name] for name in ("gini", "ks") if name in report}
    measured = {
        "bands": compute_band_shares(artifact),
        "set_on": provenance.get("parent", {}).get("rows"),
    }
    return ReferenceMetrics(reported, baselines, row_count or inf, measured=measured)
