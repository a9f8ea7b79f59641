"""Builds the HTML report of an evaluation."""

import json
from collections.abc import Sequence

import pandas as pd

from distbench.report.evaluation.headline import CHECK_STATUS_LABELS, build_headline_table
from distbench.report.evaluation.metadata import (
    METRIC_FORMATS,
    EvaluationMetadata,
    EvaluationTables,
    format_check_name,
    format_check_values,
    format_difference,
    format_metric,
    get_overall_row,
    get_records,
)
from distbench.report.formatting import (
    MISSING_TEXT,
    format_count,
    format_number,
    format_rate,
    make_numeric_alignment,
)
from distbench.report.groups import build_groups_section, format_with_interval
from distbench.report.page import ReportPage, render_html
from distbench.report.render import canvas
from distbench.report.render.blocks import (
    Block,
    BulletList,
    CodeBlock,
    Details,
    Figure,
    ReportSummary,
    Section,
    Table,
    TableCell,
)
from distbench.report.render.charts import ChartSeries, DotPlotRow, draw_dot_plot, draw_line_chart

_MAX_CHARTED_INPUTS = 15
_PERIOD_METRICS = {
    "rules": [("alerts_a_day", "alert_rate"), ("recall", "precision", "net_saving")],
    "scorecard": [("approval_rate", "predicted", "observed"), ("gini", "ks")],
}
_METHOD_NOTES = (
    "A check fails only if its figure is past the limit by more than chance, allowing for the "
    "error of these rows and of the figure that was expected, and for the number of checks. So it "
    "asks for more than the 95% interval beside it.",
    "Intervals allow for the rows of one `group`, such as a customer, going together. Without such "
    "a column, they take rows as independent.",
    "The verdict is on all rows together. A bad period can hide among good ones: see the periods.",
    "Outcomes are taken as given. Labels that are still to come, or that a decision prevented, "
    "make the model look different from what it is.",
)


def render_evaluation_html(metadata: EvaluationMetadata, tables: EvaluationTables) -> str:
    """Return report.html for the evaluation with this `metadata` and these `tables`."""
    model = metadata["model"]["name"] or f"model {metadata['model']['hash'][:12]}"
    data = metadata["data"]["name"] or "these rows"
    table = build_headline_table(metadata, tables)
    opening: list[Block] = [table]
    for title, lines in (
        ("Notes on the data", metadata["notes"]),
        ("Left out", metadata["left_out"]),
    ):
        if lines:
            opening.append(Details(title, [BulletList(lines)], open=True))
    groups = build_groups_section(
        *(tables.get(name, pd.DataFrame()) for name in ("groups", "proxies"))
    )
    if groups.blocks and metadata["declined"]:
        groups = Section(groups.title, [f"Declined means {metadata['declined']}.", *groups.blocks])
    sections = [
        Section("By period", _build_period_blocks(metadata, tables)),
        Section("Rules", _build_rule_blocks(tables)),
        Section("Calibration", _build_calibration_blocks(tables)),
        Section("Drift", _build_drift_blocks(metadata, tables)),
        Section("Comparison", _build_comparison_blocks(metadata, tables)),
        groups,
        Section("Checks", _build_check_blocks(metadata, tables)),
        Section("Record", _build_provenance_blocks(metadata)),
    ]
    byline = ["evaluation", " to ".join(metadata["dates"]), f"made on {metadata['created'][:10]}"]
    summary = ReportSummary(f"Does {model} still work on {data}?", metadata["verdict"], [table])
    sections = [section for section in sections if section.blocks]
    return render_html(ReportPage(" · ".join(filter(None, byline)), summary, opening, sections, []))


def _build_period_blocks(metadata: EvaluationMetadata, tables: EvaluationTables) -> list[Block]:
    """Return charts and tables of the metrics by period, if there are at least two periods."""
    periods, overall = get_records(tables, "evaluation")[:-1], get_overall_row(tables)
    if len(periods) < 2:
        return []
    groups = [
        [metric for metric in group if pd.notna(overall.get(metric))]
        for group in _PERIOD_METRICS[metadata["kind"]]
    ]
    metrics = [metric for group in groups for metric in group]
    blocks: list[Block] = []
    for metric in [
        metric
        for metric in metrics
        if metric in ("alerts_a_day", "recall", "gini", "approval_rate")
    ]:
        lines = [ChartSeries("Now", canvas.BLUE, list(enumerate(row[metric] for row in periods)))]
        if (expected := metadata["expected"].get(metric)) is not None:
            end_points = [(0, expected), (len(periods) - 1, expected)]
            lines.append(ChartSeries("Expected", canvas.GREY, end_points, dashed=True))
        name, formatter = METRIC_FORMATS[metric]
        titles = (
            f"{name}, by {metadata['settings']['period']}",
            "The tables below have the intervals.",
        )
        tick_labels = [row["period"] for row in periods]
        blocks.append(
            Figure(
                metric,
                draw_line_chart(
                    titles,
                    "",
                    name,
                    tick_labels,
                    lines,
                    include_zero=True,
                    as_percent=formatter is format_rate,
                ),
            )
        )
    for group in filter(None, groups):
        rows = [
            [row["period"], f"{row['rows']:,}", *(format_metric(row, metric) for metric in group)]
            for row in periods
        ]
        blocks.append(
            _build_numeric_table(
                ["Period", "Rows", *(METRIC_FORMATS[metric][0] for metric in group)], rows
            )
        )
    return blocks


def _build_rule_blocks(tables: EvaluationTables) -> list[Block]:
    """Return tables that compare each rule's current metrics with those in training."""

    def build_table(
        count_label: str, count_column: str, metrics: dict[str, str], note: str
    ) -> Table:
        header = ["Rule", count_label]
        for label in metrics.values():
            header += [f"{label} then", "Now"]
        rows = []
        for rule in get_records(tables, "rules"):
            row = [rule["rule"], f"{rule[count_column]:,.0f}"]
            for metric in metrics:
                row.append(format_rate(rule[f"{metric}_then"]))
                row.append(format_with_interval(rule, metric, format_rate))
            rows.append(row)
        return _build_numeric_table(header, rows, note)

    if "rules" not in tables:
        return []
    note = "“Then” is on the rows that the model was fitted on, which flatters it a little."
    blocks: list[Block] = [build_table("Alerts", "alerts", {"alert_rate": "Alert rate"}, note)]
    if get_overall_row(tables)["labelled"]:
        metrics = {"precision": "Precision", "only_it_catches": "Only it,"}
        note = "“Only it” is the share of all positives that no other rule catches."
        blocks.append(build_table("Caught alone", "caught_alone", metrics, note))
    return blocks


def _build_calibration_blocks(tables: EvaluationTables) -> list[Block]:
    """Return the table of risk bands, preceded by a calibration chart if there are labels."""
    bands = get_records(tables, "bands")
    if not bands:
        return []
    rows = [
        [
            str(band["band"]),
            f"{band['rows']:,}",
            format_rate(band["share_then"]),
            format_rate(band["share"]),
            format_rate(band["predicted"]),
            format_metric(band, "observed"),
        ]
        for band in bands
    ]
    header = ["Band", "Rows", "Share in training", "Share now", "Predicted", "Observed"]
    table = _build_numeric_table(header, rows)
    if not any(band["labelled"] for band in bands):
        return [table]
    observed = list(enumerate(band["observed"] for band in bands))
    predicted = list(enumerate(band["predicted"] for band in bands))
    lines = [
        ChartSeries("Observed", canvas.BLUE, observed),
        ChartSeries("Predicted", canvas.GREY, predicted, dashed=True),
    ]
    titles = "Predicted and observed rates", "Band 1 is the safest."
    tick_labels = [str(band["band"]) for band in bands]
    chart = draw_line_chart(titles, "Band", "Positives", tick_labels, lines, include_zero=True)
    return [Figure("bands", chart), table]


def _build_drift_blocks(metadata: EvaluationMetadata, tables: EvaluationTables) -> list[Block]:
    """Return a chart and a table of each input's PSI, highest first."""
    if not (drifts := sorted(get_records(tables, "drift"), key=lambda row: -row["psi"])):
        return []
    limit = metadata["settings"]["limits"]["input_psi"]
    chart_rows = [
        DotPlotRow(
            drift["feature"],
            drift["psi"],
            format_number(drift["psi"]),
            low=drift["psi_low"],
            high=drift["psi_high"],
        )
        for drift in drifts[:_MAX_CHARTED_INPUTS]
    ]
    limit_note = " The limit is dashed." if limit else ""
    titles = "How far each input has moved", f"With 95% intervals.{limit_note}"
    chart = draw_dot_plot(titles, "Population stability index", chart_rows, [limit or 0.0])

    def format_change(reference: float, current: float) -> str:
        return (
            MISSING_TEXT
            if pd.isna(reference)
            else f"{format_rate(reference)} → {format_rate(current)}"
        )

    rows = [
        [
            *(drift["feature"], format_metric(drift, "psi")),
            *(format_change(drift[f"{name}_then"], drift[name]) for name in ("missing", "unseen")),
            f"{drift['bin']}: {format_change(drift['bin_then'], drift['bin_now'])}",
            format_number(100 * drift["effect"], "+z.2f"),
        ]
        for drift in drifts
    ]
    header = ["Input", "Stability index", "Missing", "Unseen", "Bin that moved most", "Effect"]
    output = "alert rate" if metadata["kind"] == "rules" else "mean probability"
    note = (
        f"The effect is on the {output}, "
        "in percentage points: how much it would change back if that input alone were distributed "
        "as in training. bins.csv has every bin."
    )
    return [Figure("drift", chart), Table(header, "lrrrlr", rows, note=note)]


def _build_comparison_blocks(metadata: EvaluationMetadata, tables: EvaluationTables) -> list[Block]:
    """Return tables that compare the model with the `against` model, if there is one."""
    if not metadata["against"]:
        return []
    rows = []
    for row in get_records(tables, "comparison"):
        name, formatter = METRIC_FORMATS[row["figure"]]
        rows.append(
            [name, formatter(row["model"]), formatter(row["against"]), format_difference(row)]
        )
    header = ["Figure", "This model", metadata["against"]["name"] or "The other", "Difference"]
    overlap_rows = [
        [row["flagged_by"], f"{row['rows']:,}", f"{row['positives']:,}"]
        for row in get_records(tables, "overlap")
    ]
    note = "disagreements.parquet lists each case that only one of them flags."
    return [
        _build_numeric_table(
            header, rows, "Both score the same rows, so the intervals are of paired differences."
        ),
        _build_numeric_table(["Flagged by", "Cases", "Positives"], overlap_rows, note),
    ]


def _build_check_blocks(metadata: EvaluationMetadata, tables: EvaluationTables) -> list[Block]:
    """Return the notes on the method, and a collapsed table of all checks."""
    false_alarm_percent = 100 * metadata["settings"]["limits"]["false_alarms"]
    guarantee = (
        f"A model that is within its limits fails in at most {false_alarm_percent:g}% of "
        "evaluations."
    )
    blocks: list[Block] = [BulletList([guarantee, *_METHOD_NOTES])]
    rows: list[list[TableCell | str]] = []
    for check in get_records(tables, "checks"):
        value, limit = format_check_values(check)
        result = TableCell(*CHECK_STATUS_LABELS[check["status"]])
        rows.append([format_check_name(check), value, limit, check["setting"], result])
    if rows:
        table = Table(["Check", "Now", "Limit", "Set by", "Result"], "lrrll", rows)
        blocks.append(Details(format_count(len(rows), "check"), [table]))
    return blocks


def _build_provenance_blocks(metadata: EvaluationMetadata) -> list[Block]:
    """Return the version, the input files with their hashes, and `metadata` as JSON."""
    files = {
        "Model": metadata["model"],
        "Compared with": metadata["against"],
        "Data": metadata["data"],
    }
    rows = [
        [
            role,
            file["name"] or MISSING_TEXT,
            file.get("hash") or file.get("sha256") or MISSING_TEXT,
        ]
        for role, file in files.items()
        if file
    ]
    metadata_json = CodeBlock(json.dumps(metadata, indent=1, ensure_ascii=False))
    return [
        f"Made by distbench {metadata['version']} at {metadata['created']}.",
        Table(["", "File", "SHA-256"], "lll", rows),
        Details("Columns, settings and expected figures", [metadata_json]),
    ]


def _build_numeric_table(header: list[str], rows: Sequence[Sequence[str]], note: str = "") -> Table:
    """Return a table whose columns after the first are right-aligned."""
    return Table(header, make_numeric_alignment(header), rows, note=note)
