"""Checks metrics against their limits. A check fails only if the excess is significant."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import inf, isnan
from typing import Any

import numpy as np
import pandas as pd

from distbench.evaluation.drift import DistributionShift
from distbench.evaluation.metric_sums import LABELLED, KeyedSums, ScoredRows, sum_by_score
from distbench.evaluation.reference import ReferenceMetrics
from distbench.evaluation.settings import Limits
from distbench.metrics import estimates
from distbench.metrics.estimates import TAIL_PROBABILITY, Estimate, is_significantly_greater

MIN_EVENTS = 10  # per outcome; with fewer rows, Gini's standard error is unreliable
_NEGLIGIBLE_ALERT_SHARE = 0.1  # a rule's change below this share of all alerts passes
CHECK_COLUMNS = ["figure", "of", "value", "low", "high", "side", "limit", "status", "setting"]


@dataclass(frozen=True)
class LimitCheck:
    """The `current` value of a metric and its `limit`. Both may have sampling error."""

    metric: str
    current: Estimate
    side: str  # "at most" or "at least"
    limit: Estimate
    setting: str
    subject: str = ""  # the input, rule or group

    def compute_status(self, tail: float) -> str:
        """Return "passed", "failed", or "doubtful" if the excess is not significant at `tail`."""
        high, low = (
            (self.current, self.limit) if self.side == "at most" else (self.limit, self.current)
        )
        if not high.value > low.value:
            return "passed"
        return "failed" if is_significantly_greater(high, low, tail) else "doubtful"


def build_check_table(limits: Limits, *families: Sequence[LimitCheck]) -> pd.DataFrame:
    """Return the `checks` table, with a row for each check whose metric is not NaN.

    `limits.false_alarms` is divided equally among the `families`, then within each (Bonferroni), so
    that a model with many inputs does not reduce the power of the other checks.
    """
    rows: list[Any] = []
    measurable_families = [
        [check for check in family if not isnan(check.current.value)] for family in families
    ]
    family_count = sum(map(bool, measurable_families))
    for family in filter(None, measurable_families):
        tail = limits.false_alarms / family_count / len(family)
        rows += [
            (
                check.metric,
                check.subject,
                check.current.value,
                *check.current.compute_bounds(),
                check.side,
                check.limit.value,
                check.compute_status(tail),
                check.setting,
            )
            for check in family
        ]
    return pd.DataFrame(rows, columns=CHECK_COLUMNS)


def build_volume_checks(
    metrics: Mapping[str, Estimate], reference: ReferenceMetrics, limits: Limits
) -> Iterator[LimitCheck]:
    """Yield the `alert_rise` and `alert_fall` checks.

    `alert_rise` is relative to the budget or to the recorded alert volume, whichever is higher.
    """
    budget, rate = reference.budget, reference.baselines.get("alert_rate")
    if limits.alert_rise is not None:
        name, maximum = "alert_rate", rate.value if rate else 0.0
        if budget and not budget.is_per_day:
            maximum = max(maximum, budget)
        elif budget and "alerts_a_day" in metrics:
            name = "alerts_a_day"
            maximum = max(reference.measured.get(name, reference.reported.get(name, 0)), budget)
        if maximum:
            if rate and rate.value:
                baseline = Estimate(maximum, size=rate.size, unit=maximum / rate.value)
            else:
                baseline = _make_exact_estimate(maximum)
            limit = baseline.scale_by(1 + limits.alert_rise)
            yield LimitCheck(name, metrics[name], "at most", limit, "alert_rise")
    if rate and limits.alert_fall is not None:
        minimum = rate.scale_by(1 - limits.alert_fall)
        yield LimitCheck("alert_rate", metrics["alert_rate"], "at least", minimum, "alert_fall")


def build_rule_checks(
    metrics: Mapping[str, Mapping[str, Any]], reference: ReferenceMetrics, limits: Limits
) -> Iterator[LimitCheck]:
    """Yield the `rule_rise` and `rule_fall` checks for each rule in `metrics`.

    One rule's alerts can double and another's vanish while the total is stable.
    """
    recorded_rules = reference.measured.get("rules", {})
    for text in filter(recorded_rules.get, metrics):
        reference_rate = Estimate(recorded_rules[text]["alert_rate"], size=reference.rows)
        rate = metrics[text]["alert_rate"]
        total_rate = reference.baselines["alert_rate"].value
        negligible_change = _NEGLIGIBLE_ALERT_SHARE * total_rate / reference_rate.value
        if limits.rule_rise is not None:
            maximum = reference_rate.scale_by(1 + max(limits.rule_rise, negligible_change))
            yield LimitCheck("alert_rate", rate, "at most", maximum, "rule_rise", text)
        if limits.rule_fall is not None:
            remaining_share = 1 - max(limits.rule_fall, negligible_change)
            if remaining_share > 0:
                minimum = reference_rate.scale_by(remaining_share)
                yield LimitCheck("alert_rate", rate, "at least", minimum, "rule_fall", text)


def describe_gini_shortfall(
    reference: ReferenceMetrics, y: np.ndarray, risk: np.ndarray, weight: np.ndarray
) -> str | None:
    """Return a message if the Gini of `risk` on `y` fails the default `gini_fall`, else None."""
    scores, limits = KeyedSums(3, 2), Limits()
    scores.add_sums(*sum_by_score(risk, ScoredRows(np.zeros(len(y), bool), y, weight)))
    sums = scores.get_sorted()[1][:, LABELLED]
    metrics = {"gini": estimates.estimate_gini(sums[..., 0], sums[..., 1])}
    has_enough_events = min(y.sum(), (~y).sum()) >= MIN_EVENTS
    for check in build_quality_checks(metrics, reference, limits):
        if has_enough_events and check.compute_status(TAIL_PROBABILITY) == "failed":
            reported_gini = reference.reported["gini"]
            return (
                f"Gini has fallen to {check.current.value:.3f} from {reported_gini:.3f}, "
                f"which is below the limit of {check.limit.value:.3f} by more than chance."
            )
    return None


def build_quality_checks(
    metrics: Mapping[str, Estimate], reference: ReferenceMetrics, limits: Limits
) -> Iterator[LimitCheck]:
    """Yield the checks of recall, precision and Gini.

    A `min_*` limit replaces the default `*_fall` limit, but not a configured one.
    """
    for name in [name for name in ("recall", "precision", "gini") if name in metrics]:
        minimum, fall = getattr(limits, f"min_{name}"), getattr(limits, f"{name}_fall")
        if minimum is not None:
            limit = _make_exact_estimate(minimum)
            yield LimitCheck(name, metrics[name], "at least", limit, f"min_{name}")
        is_replaced = minimum is not None and f"{name}_fall" not in limits.configured
        if fall is not None and name in reference.baselines and not is_replaced:
            limit = reference.baselines[name].scale_by(1 - fall)
            yield LimitCheck(name, metrics[name], "at least", limit, f"{name}_fall")


def build_calibration_checks(
    observed: Estimate, predicted: float, reference: ReferenceMetrics, limits: Limits
) -> Iterator[LimitCheck]:
    """Yield the check of the `observed` positive rate against the mean `predicted` probability."""
    if limits.calibration is None:
        return
    row_count = reference.measured["set_on"] or reference.rows
    if row_count == inf:
        baseline = _make_exact_estimate(predicted)
    else:
        baseline = Estimate(predicted, size=row_count)
    factor = 1 + limits.calibration
    side, scale = ("at most", factor) if observed.value > predicted else ("at least", 1 / factor)
    yield LimitCheck("observed", observed, side, baseline.scale_by(scale), "calibration")


def build_drift_checks(shift: DistributionShift, limits: Limits) -> Iterator[LimitCheck]:
    """Yield the checks of the PSI of `shift`, and of its shares of missing and unseen values."""
    setting = "input_psi" if shift.gap_bins else "score_psi"
    if (maximum := getattr(limits, setting)) is not None:
        limit = _make_exact_estimate(maximum)
        yield LimitCheck("psi", shift.psi, "at most", limit, setting, shift.name)
    if limits.gaps is not None:
        for name, (reference_share, current_share) in shift.estimate_gap_shares().items():
            limit = replace(reference_share, value=min(reference_share.value + limits.gaps, 1.0))
            yield LimitCheck(name, current_share, "at most", limit, "gaps", shift.name)


def build_impact_checks(
    column: str, approval_rates: Mapping[str, Estimate], limits: Limits
) -> Iterator[LimitCheck]:
    """Yield a `min_impact_ratio` check per group of `column`, relative to the highest rate."""
    if limits.min_impact_ratio is None or len(approval_rates) < 2:
        return
    highest_rate = max(approval_rates.values(), key=lambda rate: rate.value)
    minimum = highest_rate.scale_by(limits.min_impact_ratio)
    for group, rate in approval_rates.items():
        subject = f"{column} {group}"
        yield LimitCheck("approval_rate", rate, "at least", minimum, "min_impact_ratio", subject)


def _make_exact_estimate(value: float) -> Estimate:
    return Estimate(float(value), 0.0)
