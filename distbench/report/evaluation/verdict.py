"""The verdict of an evaluation as sentences: failed checks, likely causes and remedies."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import pandas as pd

from distbench.report.evaluation.metadata import (
    METRIC_FORMATS,
    RULE_LIMIT_SETTINGS,
    EvaluationMetadata,
    EvaluationTables,
    format_check_name,
    format_check_values,
    format_difference,
    format_metric,
    get_expected_value,
    get_overall_row,
    get_records,
)
from distbench.report.formatting import format_count, format_list, format_number, format_rate
from distbench.report.groups import format_with_interval

_MAX_LISTED_FAILURES = 5
_FOUR_FIFTHS = 0.8
_MIN_VOLUME_CHANGE = 0.15  # the smallest relative change in daily cases that is reported


def build_verdict(
    metadata: EvaluationMetadata, tables: EvaluationTables, can_reset: bool
) -> list[str]:
    """Return the sentences of the verdict.

    `can_reset` is True if a new threshold or calibration would bring the model within its limits.
    """
    checks = get_records(tables, "checks")
    failed = [check for check in checks if check["status"] == "failed"]
    doubtful = [
        _lowercase_label(format_check_name(check))
        for check in checks
        if check["status"] == "doubtful"
    ]
    if not metadata["passed"]:
        lines = ["The model is outside its limits.", *metadata["faults"]]
    elif checks:
        qualifier = (
            ""
            if get_overall_row(tables)["labelled"]
            else ", as far as rows without labels can show"
        )
        lines = [f"The model is within its limits{qualifier}."]
    else:
        lines = ["No limit applies to this model, so it is measured and not judged."]
    lines += [
        _describe_failed_check(metadata, tables, check) for check in failed[:_MAX_LISTED_FAILURES]
    ]
    if len(failed) > _MAX_LISTED_FAILURES:
        lines.append(f"{format_count(len(failed) - _MAX_LISTED_FAILURES, 'more check')} failed.")
    failed_settings = {check["setting"] for check in failed}
    lines += _describe_causes(metadata, tables, failed_settings)
    if doubtful:
        lines.append(f"Past a limit, but by no more than chance: {format_list(doubtful)}.")
    return [
        *lines,
        *_suggest_remedy(metadata, failed_settings, can_reset),
        *_describe_comparison(metadata, tables),
        *_describe_adverse_impact(tables),
    ]


def _lowercase_label(name: str) -> str:
    """Lowercase the first letter of `name` for use inside a sentence, except in Gini and KS."""
    return name if name.startswith(("Gini", "KS")) else name[0].lower() + name[1:]


def _describe_failed_check(
    metadata: EvaluationMetadata, tables: EvaluationTables, check: Mapping[str, Any]
) -> str:
    """Return a sentence with the value, the expected value and the limit of `check`."""
    (value, limit), metric = format_check_values(check), check["figure"]
    expected = ""
    if check["setting"] == "alert_rise" and metadata["budget"]:
        expected = f"the budget is {metadata['budget'].replace('/', ' a ')}, and "
    elif (expected_value := get_expected_value(check, metadata, tables)) is not None:
        expected = f"{METRIC_FORMATS[metric][1](expected_value)} was expected, and "
    sentence = f"{format_check_name(check)}: {value}, where {expected}the limit is {limit}."
    if metric == "psi":
        row = next(row for row in get_records(tables, "drift") if row["feature"] == check["of"])
        sentence += f" It is {_describe_bin_shift(row)}."
    return sentence


def _describe_bin_shift(row: Mapping[str, Any]) -> str:
    return (
        f"{row['bin']} in {format_rate(row['bin_now'])} of the cases, against "
        f"{format_rate(row['bin_then'])} in training"
    )


def _describe_causes(
    metadata: EvaluationMetadata, tables: EvaluationTables, failed_settings: set[str]
) -> Iterator[str]:
    """Yield the likely causes of the failures of the limits named in `failed_settings`."""
    overall = get_overall_row(tables)
    rules = [rule for rule in get_records(tables, "rules") if pd.notna(rule["alert_rate_then"])]
    inputs = [row for row in get_records(tables, "drift") if pd.notna(row["missing"])]
    shifted_inputs = [row for row in inputs if row["psi_low"] > 0 and pd.notna(row["effect"])]
    has_input_drift = bool(failed_settings & {"input_psi", "gaps"})

    if failed_settings & {"alert_rise", "alert_fall", *RULE_LIMIT_SETTINGS}:
        has_rise = bool(failed_settings & {"alert_rise", "rule_rise"})
        sign = 1 if has_rise and "alert_fall" not in failed_settings else -1
        yield from _describe_volume_change(metadata, overall, sign)
        if not failed_settings & RULE_LIMIT_SETTINGS:  # a failed rule check names its rule
            yield from _describe_rule_change(rules, sign)
        for row in _select_largest(shifted_inputs, lambda row: sign * row["effect"]):
            yield _describe_input_shift(metadata, row)
    elif has_input_drift or "score_psi" in failed_settings:
        for row in _select_largest(shifted_inputs, lambda row: abs(row["effect"])):
            yield _describe_input_shift(metadata, row)
    if failed_settings & {"recall_fall", "precision_fall", "min_recall", "min_precision"}:
        yield from _describe_precision_loss(rules)
    if "calibration" in failed_settings:
        predicted = format_rate(overall["predicted"])
        yield f"The model predicts {predicted} of these rows to be positive."
    if inputs and failed_settings & {"gini_fall", "recall_fall"} and not has_input_drift:
        yield (
            "The inputs are within their limits, so it is the outcomes that no longer follow the "
            "model. Check the labels, then fit it again."
        )


def _describe_volume_change(
    metadata: EvaluationMetadata, overall: Mapping[str, Any], sign: int
) -> Iterator[str]:
    """Yield a sentence if the daily number of cases rose (`sign` 1) or fell (`sign` -1)."""
    reference = metadata["cases_a_day"]
    if reference and overall["alert_rate"] and "alerts_a_day" in overall:
        current = overall["alerts_a_day"] / overall["alert_rate"]
        if sign * (current / reference - 1) > _MIN_VOLUME_CHANGE:
            yield f"There are {current:,.0f} cases a day, against {reference:,.0f} in training."


def _describe_rule_change(rules: list[dict[str, Any]], sign: int) -> Iterator[str]:
    """Yield a sentence on the rule whose alert rate moved most towards `sign`, if significant."""

    def compute_change(rule: Mapping[str, Any]) -> float:
        return sign * (rule["alert_rate"] - rule["alert_rate_then"])

    for rule in _select_largest(rules, compute_change):
        if not rule["alert_rate_low"] <= rule["alert_rate_then"] <= rule["alert_rate_high"]:
            yield (
                f"The rule that changed most is: {rule['rule']}. It flagged "
                f"{format_rate(rule['alert_rate_then'])} of the cases, and now flags "
                f"{format_rate(rule['alert_rate'])}."
            )


def _describe_precision_loss(rules: list[dict[str, Any]]) -> Iterator[str]:
    """Yield a sentence on the rule that lost most true positives to a significant fall."""

    def count_lost_positives(rule: Mapping[str, Any]) -> float:
        return rule["alerts"] * (rule["precision_then"] - rule["precision"])

    degraded_rules = [rule for rule in rules if rule["precision_high"] < rule["precision_then"]]
    for rule in _select_largest(degraded_rules, count_lost_positives):
        reference, current = format_rate(rule["precision_then"]), format_metric(rule, "precision")
        yield (
            f"The rule that lost most precision is: {rule['rule']}. It had {reference}, and now "
            f"has {current}."
        )


def _select_largest(
    rows: list[dict[str, Any]], key: Callable[[Any], float]
) -> list[dict[str, Any]]:
    """Return a list of the row with the largest `key`, or an empty list if that is not above 0."""
    return [row for row in sorted(rows, key=key)[-1:] if key(row) > 0]


def _describe_input_shift(metadata: EvaluationMetadata, row: Mapping[str, Any]) -> str:
    """Return how the input in the `drift` table `row` shifted, and the effect on the model."""
    output = "alert rate" if metadata["kind"] == "rules" else "mean probability"
    direction = "raises" if row["effect"] > 0 else "lowers"
    return (
        f"The input that moves the model most is {row['feature']}, which is "
        f"{_describe_bin_shift(row)}. Its shift {direction} the {output} by "
        f"{100 * abs(row['effect']):.2f} points."
    )


def _suggest_remedy(
    metadata: EvaluationMetadata, failed_settings: set[str], can_reset: bool
) -> Iterator[str]:
    """Yield at most one sentence on whether a new threshold or calibration would help."""
    if can_reset:
        name = metadata["reset"] or "`reset`"
        parameter = "threshold" if metadata["kind"] == "rules" else "calibration"
        yield (
            f"A new level would do: {name} is the same model with its {parameter} set again "
            "on these rows. Evaluate it on later ones."
        )
    elif metadata["late_labels"] and failed_settings:
        yield "The latest labels may not have arrived, so no new level is offered: see the note."
    elif "alert_rise" in failed_settings:
        yield "A new threshold alone would not mend this: correct the input, or change the rules."


def _describe_comparison(metadata: EvaluationMetadata, tables: EvaluationTables) -> Iterator[str]:
    """Yield a sentence that compares the model with the `against` model, if there is one."""
    if not metadata["against"]:
        return
    rows = {row["figure"]: row for row in get_records(tables, "comparison")}
    metrics = [metric for metric in ("gini", "recall", "alert_rate") if metric in rows][:2]
    differences = []
    for metric in metrics:
        row = rows[metric]
        label, _ = METRIC_FORMATS[metric]
        is_significant = row["difference_low"] > 0 or row["difference_high"] < 0
        qualifier = "" if is_significant else ", within chance"
        differences.append(f"{_lowercase_label(label)} {format_difference(row)}{qualifier}")
    _, only_model_count, only_other_count = tables["overlap"]["rows"]
    other_name = metadata["against"]["name"] or "the other model"
    yield (
        f"Against {other_name}: {'; '.join(differences)}. It alone flags "
        f"{format_count(only_model_count, 'case')}, and the other alone {only_other_count:,}."
    )


def _describe_adverse_impact(tables: EvaluationTables) -> Iterator[str]:
    """Yield a sentence on the lowest adverse impact ratio, if it is below four fifths."""
    groups = [row for row in get_records(tables, "groups") if not row["too_small"]]
    for row in _select_largest(groups, lambda row: _FOUR_FIFTHS - row["impact_ratio"]):
        ratio = format_with_interval(row, "impact_ratio", format_number)
        yield f"The lowest adverse impact ratio is {ratio}, for {row['protected']} {row['group']}."
