"""The headline table of an evaluation, for the HTML report and the terminal."""

from collections.abc import Iterator

import pandas as pd

from distbench.report.evaluation.metadata import (
    METRIC_FORMATS,
    EvaluationMetadata,
    EvaluationTables,
    format_check_name,
    format_check_values,
    format_metric,
    get_expected_value,
    get_overall_row,
    get_records,
)
from distbench.report.formatting import format_count
from distbench.report.render.blocks import Table, TableCell, Tone

# The text and tone of each check status, worst first.
CHECK_STATUS_LABELS: dict[str, tuple[str, Tone]] = {
    "failed": ("outside", "bad"),
    "doubtful": ("past it, within chance", "warn"),
    "passed": ("within", "good"),
}


def build_headline_table(metadata: EvaluationMetadata, tables: EvaluationTables) -> Table:
    """Return each overall metric and the main drift checks, with expected values and limits."""
    overall = get_overall_row(tables)
    rows = [*_iter_metric_rows(metadata, tables), *_iter_drift_rows(metadata, tables)]
    note = (
        f"{format_count(overall['rows'], 'row')}, of which {overall['labelled']:,} have a label "
        f"and {overall['positives']:,} are positive. Brackets hold 95% intervals."
    )
    return Table(["Figure", "Now", "Expected", "Limit", "Result"], "lrrrl", rows, note=note)


def _iter_metric_rows(
    metadata: EvaluationMetadata, tables: EvaluationTables
) -> Iterator[list[TableCell | str]]:
    """Yield a row per overall metric that has a value, with the worst status of its checks."""
    overall = get_overall_row(tables)
    overall_checks = [check for check in get_records(tables, "checks") if not check["of"]]
    # With labels, the predicted rate is shown as the expected value of the observed rate.
    expected_values = metadata["expected"] | {"observed": overall.get("predicted", pd.NA)}
    for metric, (label, formatter) in METRIC_FORMATS.items():
        if pd.isna(overall.get(metric)) or (metric == "predicted" and overall["labelled"]):
            continue
        checks = [check for check in overall_checks if check["figure"] == metric]
        limits = ", ".join(format_check_values(check)[1] for check in checks)
        result: TableCell | str = ""
        if checks:
            statuses = {check["status"] for check in checks}
            worst_status = next(status for status in CHECK_STATUS_LABELS if status in statuses)
            result = TableCell(*CHECK_STATUS_LABELS[worst_status])
        expected = formatter(expected_values.get(metric))
        yield [label, format_metric(overall, metric), expected, limits, result]


def _iter_drift_rows(
    metadata: EvaluationMetadata, tables: EvaluationTables
) -> Iterator[list[TableCell | str]]:
    """Yield rows for the score's PSI, the highest input PSI and each failed input or rule check."""
    checks = [check for check in get_records(tables, "checks") if check["of"]]
    input_checks = [check for check in checks if check["setting"] == "input_psi"]
    largest_drift = max(input_checks, key=lambda check: check["value"], default=None)
    for check in checks:
        if check is largest_drift or check["setting"] == "score_psi" or check["status"] == "failed":
            value, limit = format_check_values(check)
            _, formatter = METRIC_FORMATS[check["figure"]]
            expected = formatter(get_expected_value(check, metadata, tables))
            result = TableCell(*CHECK_STATUS_LABELS[check["status"]])
            yield [format_check_name(check), value, expected, limit, result]
