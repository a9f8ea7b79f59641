"""Compares the results of two runs of the whitebox study."""

import pandas as pd

from distbench.report.formatting import format_count, format_number, make_numeric_alignment
from distbench.report.render.blocks import Table, TableCell
from distbench.report.view import PairedResults
from distbench.report.whitebox.summary import ensure_metric_columns

_COLUMN_FORMATS = {"retention_pct": ".1f", "trees": "g", "depth": "g", "lines": ",g"}


def describe_changes(
    matches: list[PairedResults], before_label: str, after_label: str
) -> tuple[str, Table]:
    """Return a sentence on the mean change in Gini, and a table row per dataset and seed."""
    rows, differences = [], []
    for match in matches:
        before = ensure_metric_columns(match.before).set_index("seed")
        after = ensure_metric_columns(match.after).set_index("seed")
        for seed in before.index:
            differences.append(after.at[seed, "gini"] - before.at[seed, "gini"])
            rows.append(_build_change_row(match.dataset, seed, before.loc[seed], after.loc[seed]))
    paired_differences = pd.Series(differences).dropna()
    pair_count = format_count(len(paired_differences), "paired run")
    if paired_differences.empty:
        finding = "No seed has a reported model in both."
    elif not paired_differences.any():
        finding = f"The Gini is the same in {pair_count}."
    else:
        finding = (
            f"Over {pair_count}, the Gini of {after_label} differs from that of {before_label} by "
            f"{paired_differences.mean():+.4f} on average. This is a description, not a test."
        )
    header = ["Dataset", "Seed", f"Gini {before_label}", f"Gini {after_label}", "Difference"]
    header += ["Retention %", "Trees", "Depth", "Lines"]
    title = f"{after_label} against {before_label}"
    return finding, Table(header, make_numeric_alignment(header), rows, title)


def _build_change_row(
    dataset: str, seed: int, before: pd.Series, after: pd.Series
) -> list[TableCell | str]:
    """Return the table row that compares the results `before` and `after` of one seed."""
    columns = ["gini", *_COLUMN_FORMATS]
    is_unchanged = before[columns].astype(float).equals(after[columns].astype(float))
    cells: list[TableCell | str] = [
        TableCell(dataset, "muted" if is_unchanged else ""),
        str(seed),
        format_number(before["gini"], ".4f"),
        format_number(after["gini"], ".4f"),
        format_number(after["gini"] - before["gini"], "+z.4f"),
    ]
    for column, spec in _COLUMN_FORMATS.items():
        cells.append(
            f"{format_number(before[column], spec)} → {format_number(after[column], spec)}"
        )
    return cells
