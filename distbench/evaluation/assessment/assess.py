"""Assembles an evaluation's tables, notes and optional recalibrated model."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from distbench.core.errors import InputError
from distbench.evaluation import checks, metric_sums
from distbench.evaluation.accumulation.accumulator import EvaluationAccumulator
from distbench.evaluation.assessment.applicability import find_unapplied_limits
from distbench.evaluation.assessment.notes import describe_data, describe_immature_labels
from distbench.evaluation.assessment.protocol import ModelAssessor
from distbench.evaluation.assessment.rule_model import RuleModelAssessor
from distbench.evaluation.assessment.scorecard import ScorecardAssessor
from distbench.evaluation.drift import DistributionShift
from distbench.evaluation.reference import ReferenceMetrics
from distbench.metrics.estimates import Estimate
from distbench.model.protocol import SavedModel
from distbench.model.rule_model import RuleModel

# A recalibration is proposed if one of the first limits fails, and otherwise only dependent ones.
_RECALIBRATION_LIMITS = {"alert_rise", "alert_fall", "calibration"}
_DEPENDENT_LIMITS = {
    *("rule_rise", "rule_fall", "score_psi", "input_psi"),
    *("recall_fall", "precision_fall"),
}
_PERIOD_FREQUENCIES = {"day": "D", "week": "D", "month": "M", "quarter": "Q"}


@dataclass(frozen=True, eq=False)
class Assessment:
    """The tables and messages of an evaluation."""

    tables: dict[str, pd.DataFrame]
    reference: ReferenceMetrics
    input_errors: list[str]  # one message per input that failed batch validation
    notes: list[str]
    omissions: list[str]  # the metrics and limits that are unavailable
    declined_description: str  # which rows count as declined; empty for a rule model
    recalibrated_model: SavedModel | None
    has_late_labels: bool

    @property
    def passed(self) -> bool:
        return not self.input_errors and not (self.tables["checks"]["status"] == "failed").any()


def assess_model(accumulator: EvaluationAccumulator, sha256: str | None = None) -> Assessment:
    """Compute all metrics from `accumulator` and check them against the limits.

    `sha256` identifies the data in the provenance of a recalibrated model. Raises InputError if the
    model would pass although a configured limit could not be applied.
    """
    assessor = _create_assessor(accumulator)
    metrics = assessor.compute_metrics(accumulator.total_sums, accumulator.score_sums, slice(None))
    tables = _build_tables(accumulator, assessor, metrics)

    check_table = tables["checks"]
    failed_limits = set(check_table["setting"][check_table["status"] == "failed"])
    input_errors = accumulator.validator.list_errors()
    unapplied = list(find_unapplied_limits(accumulator, set(check_table["setting"])))
    unapplied_messages = [limit.message for limit in unapplied]
    if unapplied and not (input_errors or failed_limits):
        config_keys = [key for limit in unapplied for key in limit.config_keys]
        raise InputError(" ".join(unapplied_messages), config_keys=config_keys)

    late_label_notes = describe_immature_labels(accumulator)
    is_data_reliable = not (input_errors or unapplied or late_label_notes)
    recalibrated_model = None
    if is_data_reliable and _can_recalibration_correct(failed_limits):
        recalibrated_model = assessor.propose_recalibration(metrics, sha256)

    data_notes = [note for note in describe_data(accumulator) if note not in input_errors]
    return Assessment(
        tables=tables,
        reference=assessor.reference,
        input_errors=input_errors,
        notes=data_notes + late_label_notes,
        omissions=[*unapplied_messages, *assessor.describe_omissions()],
        declined_description=assessor.describe_declined_rows(),
        recalibrated_model=recalibrated_model,
        has_late_labels=bool(late_label_notes),
    )


def _create_assessor(accumulator: EvaluationAccumulator) -> ModelAssessor:
    """Return the assessor for the kind of model that `accumulator` has scored."""
    model = accumulator.model
    if isinstance(model, RuleModel):
        return RuleModelAssessor(model, accumulator)
    return ScorecardAssessor(model, accumulator)


def _can_recalibration_correct(failed_limits: set[str]) -> bool:
    other_limits = failed_limits - _RECALIBRATION_LIMITS
    return other_limits != failed_limits and other_limits <= _DEPENDENT_LIMITS


def _build_tables(
    accumulator: EvaluationAccumulator, assessor: ModelAssessor, metrics: Mapping[str, Estimate]
) -> dict[str, pd.DataFrame]:
    """Return the evaluation's tables by name, given the `metrics` of all rows."""
    score_shift = assessor.compute_score_shift()
    input_shifts = accumulator.compute_input_shifts()
    shifts = [score_shift, *input_shifts] if score_shift else input_shifts
    total_row = _build_period_row(assessor, "all", accumulator.total_sums, metrics)
    group_rows: list[dict[str, Any]] = []
    proxy_rows: list[dict[str, Any]] = []
    for groups in accumulator.groups:
        group_rows += groups.build_metric_rows(with_probability=not accumulator.model.has_alerts)
        proxy_rows += groups.build_proxy_rows()
    tables = {
        "evaluation": pd.DataFrame([*_build_period_rows(accumulator, assessor), total_row]),
        "checks": _run_checks(accumulator, assessor, metrics, score_shift, input_shifts),
        "drift": pd.DataFrame(shift.to_row() for shift in shifts),
        "bins": pd.DataFrame(row for shift in shifts for row in shift.to_bin_rows()),
        **assessor.build_tables(),
        "groups": pd.DataFrame(group_rows),
        "proxies": pd.DataFrame(proxy_rows),
    }
    if comparison := accumulator.comparison:
        tables["comparison"] = comparison.build_metric_table(assessor.reference.review_cost)
        tables["overlap"] = comparison.build_overlap_table()
        tables["disagreements"] = comparison.build_disagreement_table()
    return {name: table for name, table in tables.items() if len(table.columns)}


def _run_checks(
    accumulator: EvaluationAccumulator,
    assessor: ModelAssessor,
    metrics: Mapping[str, Estimate],
    score_shift: DistributionShift | None,
    input_shifts: Sequence[DistributionShift],
) -> pd.DataFrame:
    """Return the `checks` table, of four families: the model, its rules, inputs and groups."""
    limits = accumulator.settings.limits
    model_checks = list(assessor.build_checks(metrics))
    if score_shift:
        model_checks += checks.build_drift_checks(score_shift, limits)
    rule_metrics = accumulator.compute_rule_metrics()
    rule_checks = list(checks.build_rule_checks(rule_metrics, assessor.reference, limits))
    input_checks: list[checks.LimitCheck] = []
    for shift in input_shifts:
        input_checks += checks.build_drift_checks(shift, limits)
    group_checks: list[checks.LimitCheck] = []
    for groups in accumulator.groups:
        approval_rates = groups.compute_approval_rates()
        group_checks += checks.build_impact_checks(groups.name, approval_rates, limits)
    return checks.build_check_table(limits, model_checks, rule_checks, input_checks, group_checks)


def _build_period_rows(
    accumulator: EvaluationAccumulator, assessor: ModelAssessor
) -> Iterator[dict[str, Any]]:
    """Yield a row of the `evaluation` table for each period, in order."""
    days, daily_counts = accumulator.daily_sums.get_sorted()
    period_starts = accumulator.compute_period_starts(days)
    periods = np.unique(period_starts, return_index=True, return_counts=True)
    frequency = _PERIOD_FREQUENCIES[accumulator.settings.period]
    for start, offset, day_count in zip(*periods, strict=True):
        date_slice = slice(offset, offset + day_count)
        counts = daily_counts[date_slice].sum(axis=0)
        metrics = assessor.compute_metrics(counts, accumulator.period_score_sums[start], date_slice)
        first_day = str(np.datetime64(int(start), "D"))
        period_name = str(pd.Period(first_day, frequency))
        yield _build_period_row(assessor, period_name, counts, metrics) | {"start": first_day}


def _build_period_row(
    assessor: ModelAssessor, period_name: str, counts: np.ndarray, metrics: Mapping[str, Estimate]
) -> dict[str, Any]:
    return {
        "period": period_name,
        **metric_sums.count_rows(counts),
        **metric_sums.to_columns(metrics),
        **assessor.compute_point_metrics(counts),
    }
