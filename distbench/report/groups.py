"""Tables of metrics by protected group, shared by both studies and by evaluations."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pandas as pd

from distbench.report.formatting import (
    format_interval,
    format_number,
    format_rate,
    make_numeric_alignment,
)
from distbench.report.render.blocks import Block, Section, Table, TableCell, Tabs

_MAX_PROXIES = 5
_WEAK_ASSOCIATION = 0.1
_DEFINITIONS = (
    "The adverse impact ratio is a group's share of cases that are not flagged, over that of the "
    "reference: the group with the highest such share, among those large enough to judge. False "
    "positives are a share of a group's negatives, and missed ones of its positives. Brackets hold "
    "95% intervals. These are measurements, and say nothing about compliance with any law."
)


def format_with_interval(
    row: Mapping[str, Any], name: str, formatter: Callable[[float], str]
) -> str:
    """Format `row[name]` and its bounds `name_low` and `name_high` with `formatter`."""
    return format_interval(
        *(formatter(row.get(name + suffix, pd.NA)) for suffix in ("", "_low", "_high"))
    )


def build_groups_section(
    groups: pd.DataFrame, proxies: pd.DataFrame, by: Sequence[str] = ()
) -> Section:
    """Return the Groups section for the tables `groups` and `proxies`.

    There is one tab per combination of the columns `by`, such as dataset and learner.
    """
    blocks: list[Block] = []
    if len(groups):
        panes = groups.groupby(list(by), sort=False) if by else [((), groups)]
        tables = {", ".join(map(str, key)): _build_group_tables(rows) for key, rows in panes}
        blocks += [_DEFINITIONS, Tabs("groups of", tables)] if by else [_DEFINITIONS, *tables[""]]
    if len(proxies):
        blocks.append(_build_proxy_table(proxies))
    return Section("Groups", blocks)


def _build_group_tables(groups: pd.DataFrame) -> list[Block]:
    """Return a table of decisions per protected column, and one of errors if there are labels."""
    tables: list[Block] = []
    for name, rows in groups.groupby("protected", sort=False):
        if rows["predicted"].notna().any():
            decision_metrics = {"Approved": "approval_rate", "Adverse impact ratio": "impact_ratio"}
            accuracy_metrics = {"Predicted": "predicted", "Observed": "observed"}
        else:
            decision_metrics = {"Alert rate": "alert_rate", "Times the reference's": "alert_ratio"}
            decision_metrics["Adverse impact ratio"] = "impact_ratio"
            accuracy_metrics = {"Precision": "precision", "Base rate": "observed"}
        tables.append(
            _build_group_table(f"Decisions by {name}", rows, "rows", "too_small", decision_metrics)
        )
        if rows["labelled"].any():
            error_metrics = {
                "False positives": "false_positive_rate",
                "Missed": "false_negative_rate",
            }
            title = f"Errors and calibration by {name}"
            tables.append(
                _build_group_table(
                    title, rows, "positives", "few_positives", error_metrics | accuracy_metrics
                )
            )
    return tables


def _build_group_table(
    title: str, rows: pd.DataFrame, count_column: str, too_few_column: str, metrics: dict[str, str]
) -> Table:
    """Return a table with one row per group, showing `metrics` (header → column of `rows`).

    A group is muted if its `too_few_column` or `too_small` is True.
    """
    table_rows = []
    for row in rows.to_dict("records"):
        label = str(row["group"])
        if row[too_few_column]:
            label += f" (too few {count_column} to judge)"
        elif row["too_small"]:
            label += " (too small to judge)"
        if row["reference"]:
            label += " (reference)"
        texts = [label, f"{row[count_column]:,}"]
        for metric in metrics.values():
            formatter = format_number if metric.endswith("ratio") else format_rate
            texts.append(format_with_interval(row, metric, formatter))
        is_unreliable = row[too_few_column] or row["too_small"]
        table_rows.append([TableCell(text, "muted" if is_unreliable else "") for text in texts])
    header = ["Group", count_column.title(), *metrics]
    return Table(header, make_numeric_alignment(header), table_rows, title)


def _build_proxy_table(proxies: pd.DataFrame) -> Table:
    """Return a table of the features most associated with each protected column."""
    has_several_datasets = "dataset" in proxies and proxies["dataset"].nunique() > 1
    table_rows = []
    keys = ["dataset", "protected"] if has_several_datasets else ["protected"]
    for key, rows in proxies.groupby(keys, sort=False):
        strongest = rows.dropna(subset="association").nlargest(_MAX_PROXIES, "association")
        pairs = zip(strongest["feature"], strongest["association"], strict=True)
        feature_list = ", ".join(f"{feature} ({value:.2f})" for feature, value in pairs)
        is_weak = strongest["association"].max() < _WEAK_ASSOCIATION
        prefix = "None does much. " if is_weak else ""
        table_rows.append([": ".join(map(str, key)), prefix + feature_list])
    note = "Cramér's V of each feature alone: 0 tells nothing of the group, and 1 gives it away."
    return Table(["Column", "Features"], "ll", table_rows, "What stands in for a group", note)
