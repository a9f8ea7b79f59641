"""An evaluation's notes on its data, and on the metrics that it could not compute."""

from collections.abc import Iterator

from distbench.data.periods import describe_late_labels
from distbench.evaluation.accumulation.accumulator import EvaluationAccumulator
from distbench.evaluation.drift import InputBins
from distbench.evaluation.metric_sums import LABELLED, NEGATIVE, POSITIVE, ROWS
from distbench.evaluation.reference import ReferenceMetrics
from distbench.evaluation.settings import Limits
from distbench.model.inputs import Contract

# A smaller fall in the positive rate than a study reports already fails the default `calibration`.
_LATE_LABEL_RATE_RATIO, _LATE_LABEL_SHARE = 0.8, 0.5


def describe_immature_labels(accumulator: EvaluationAccumulator) -> list[str]:
    """Return notes if the positive rate falls on the latest dates, as when labels arrive late."""
    days, counts = accumulator.daily_sums.get_sorted()
    row_counts = counts[:, :, LABELLED, ROWS].sum(axis=1)
    has_labels = row_counts.any(axis=1)
    return describe_late_labels(
        days[has_labels],
        row_counts[has_labels].sum(axis=1),
        row_counts[has_labels, POSITIVE],
        _LATE_LABEL_RATE_RATIO,
        _LATE_LABEL_SHARE,
    )


def has_only_positives(accumulator: EvaluationAccumulator) -> bool:
    """Return whether the rows have positive and blank labels, but no negative ones."""
    negatives, positives, unknown = accumulator.total_sums[..., ROWS].sum(axis=0)
    return bool(positives and unknown and not negatives)


def describe_data(accumulator: EvaluationAccumulator) -> Iterator[str]:
    """Yield the batch validation messages, and notes on biased labels and absent columns."""
    yield from accumulator.validator.finalize_messages(allow_unusual=True)
    if accumulator.comparison:
        for note in accumulator.comparison.validator.finalize_messages(allow_unusual=True):
            yield f"For the other model: {note}"
    row_counts = accumulator.total_sums[..., ROWS]
    target = accumulator.roles.target
    if has_only_positives(accumulator):
        yield (
            f"Every label in {target!r} is positive, and a blank counts as unlabelled. If a blank "
            "means negative, fill it in: until then, only recall is valid."
        )
    elif row_counts[:, NEGATIVE].any() and not row_counts[:, POSITIVE].any():
        yield f"{target!r} has no positive label. If labels arrive late, set `labels_until`."
    rows_by_decision = row_counts.sum(axis=1)
    passed_share, flagged_share = row_counts[:, LABELLED].sum(axis=1) / rows_by_decision.clip(1)
    if rows_by_decision.min() >= 30 and abs(flagged_share - passed_share) > 0.25:
        yield (
            f"{flagged_share:.0%} of the flagged rows have a label, and {passed_share:.0%} of the "
            "others. The labelled rows are a biased sample, so metrics over both are biased."
        )
    if accumulator.model.uses_live_rules:
        yield (
            "These rules were added to live rules. All their alerts count here, so they are "
            "compared with their own recorded metrics, and not with the spare budget."
        )
    if accumulator.roles.absent_roles:
        yield f"The rows do not have the model's {', '.join(accumulator.roles.absent_roles)}."


def has_quality_limit(reference: ReferenceMetrics, limits: Limits) -> bool:
    """Return whether recall, precision or Gini has a baseline or a configured minimum."""
    has_baseline = any(name != "alert_rate" for name in reference.baselines)
    return has_baseline or bool(limits.min_recall or limits.min_precision or limits.min_gini)


def describe_missing_labels(accumulator: EvaluationAccumulator, metric_names: str) -> str:
    """Return the omission of `metric_names` because no row has a label."""
    target = accumulator.roles.target or accumulator.model.contract.keys.get("target")
    reason = "no row has a label" if target else "the model names no target, so set `target`"
    return f"{metric_names}, and all other metrics that need labels: {reason}."


def describe_missing_limit(metric_names: str, limit_names: str) -> str:
    """Return the omission of a limit on `metric_names`, which `limit_names` would set."""
    return (
        f"{metric_names} have no limit: the model file records no reference value. "
        f"Set the limit {limit_names}."
    )


def describe_missing_profile(contract: Contract) -> Iterator[str]:
    """Yield the omission of input drift and proxies if no input of `contract` has a profile."""
    if not InputBins.list_for_contract(contract):
        yield (
            "Drift in the inputs, and proxies of protected columns: the model has no profile of "
            "its training rows. SQL rules and model files of format version 1 have none."
        )
