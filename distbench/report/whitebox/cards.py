"""Renders a model's points as one scorecard, or as one table per term of a tree model."""

from collections.abc import Mapping

import pandas as pd

from distbench.report.formatting import format_count, format_number, format_percentage, format_rate
from distbench.report.render.blocks import Block, Details, Table, TableCell

_MAX_TERMS, _MAX_TABLE_ROWS = 40, 400
_APPROVAL_RATES = (0.05, *(tenth / 10 for tenth in range(1, 10)), 0.95, 1)
_EVIDENCE_NOTE = (
    "Rows and bad rates are those of Fit and Select. WoE, the weight of evidence, is the log of a "
    "bin's share of the goods over its share of the bads. IV is the information value of the "
    "feature or the pair. A bin (a, b] holds what is above a, up to and including b."
)

type PointsScaling = Mapping[str, float] | None  # the config's `points`


def build_scorecard_blocks(
    rows: pd.DataFrame, scaling: PointsScaling, title: str, table_name: str
) -> list[Block]:
    """Return the scorecard `rows` as one table if they have WoE, else as one table per term.

    `table_name` is the run table that `rows` come from, which is cited if they are truncated.
    """
    rows = rows.fillna(dict.fromkeys(["feature", "bin", "feature_2", "bin_2"], ""))
    is_base = rows["bin"] == ""
    base = f"A row's score is a base of {rows.loc[is_base, 'points'].sum():,}"
    if "woe" not in rows:
        intro = f"{base} plus its points in every table. {_describe_scaling(scaling)}"
        return [
            f"{intro} The widest range comes first.",
            *_build_term_blocks(rows[~is_base], table_name),
        ]
    note = (
        f"{base} plus the points of every line that it matches; a value on no line earns 0. "
        f"{_describe_scaling(scaling)} {_EVIDENCE_NOTE}"
    )
    if len(rows) > _MAX_TABLE_ROWS:
        note += f" These are the first {_MAX_TABLE_ROWS} lines: {table_name}.csv has all."
    header = ["Feature", "Bin", "Rows", "Bad rate", "WoE", "IV", "Points"]
    lines = _build_card_rows(rows.head(_MAX_TABLE_ROWS))
    return [
        Table(
            header,
            "llrrrrr",
            lines,
            f"{title}: {format_count(len(rows), 'line')}",
            note,
            is_print_sheet=True,
        )
    ]


def build_cutoff_blocks(table: pd.DataFrame, scaling: PointsScaling) -> list[Block]:
    """Return a table of the cut-offs in `table` that are nearest to round approval rates."""
    nearest_indices = [(table["approval_rate"] - rate).abs().idxmin() for rate in _APPROVAL_RATES]
    rows: list[list[TableCell | str]] = [
        [
            f"{cutoff.score:,} or {'more' if scaling else 'less'}",
            format_percentage(cutoff.approval_rate),
            format_rate(cutoff.bad_rate),
            TableCell(format_percentage(cutoff.bads_avoided), bar=cutoff.bads_avoided),
        ]
        for cutoff in table.loc[list(dict.fromkeys(nearest_indices))].itertuples()
    ]
    header = ["Approve a score of", "Approval rate", "Bad rate of the approved", "Bads avoided"]
    return [Table(header, "lrrr", rows, note="On the Report rows. cutoffs.csv has more scores.")]


def _describe_scaling(scaling: PointsScaling) -> str:
    if not scaling:
        return "More points mean more risk."
    return (
        "More points mean less risk: {base:g} stands for odds of {odds:g} goods to one bad, and "
        "{pdo:g} more double them."
    ).format(**scaling)


def _build_card_rows(rows: pd.DataFrame) -> list[list[TableCell | str]]:
    """Return a table row per scorecard line. The line with an empty `bin` is the base points."""
    max_points = rows.loc[rows["bin"] != "", "points"].abs().max()
    table_rows: list[list[TableCell | str]] = []
    for (feature, second_feature), term in rows.groupby(["feature", "feature_2"], sort=False):
        term_name = " and ".join(filter(None, (feature, second_feature)))
        for index, line in enumerate(term.itertuples()):
            shows_term = index == 0 or bool(second_feature)
            cells: list[TableCell | str] = [
                term_name if shows_term else "",
                " and ".join(filter(None, (line.bin, line.bin_2))),
                format_number(line.rows, ",.0f"),
                format_rate(line.bad_rate),
            ]
            if line.bin:
                cells.append(format_number(line.woe, "+z.2f"))
                cells.append(format_number(line.iv) if shows_term else "")
                cells.append(_build_points_cell(line.points, max_points))
            else:
                cells += ["", "", TableCell(f"{line.points:,}", "best")]
            table_rows.append(cells)
    return table_rows


def _build_points_cell(points: int, max_points: float) -> TableCell:
    """Return `points` with a signed bar relative to `max_points`."""
    return TableCell(f"{points:+,}", bar=points / (max_points or 1), is_signed_bar=True)


def _build_term_blocks(rows: pd.DataFrame, table_name: str) -> list[Block]:
    """Return a collapsible table per feature or feature pair, widest range of points first."""
    terms = rows.groupby(["feature", "feature_2"], sort=False)
    point_ranges = terms["points"].max() - terms["points"].min()
    point_ranges = point_ranges.sort_values(ascending=False, kind="stable")
    blocks: list[Block] = []
    for index, (features, point_range) in enumerate(point_ranges.head(_MAX_TERMS).items()):
        term = terms.get_group(features)
        term_name = " × ".join(filter(None, features))
        summary = f"{term_name}: a range of {format_count(point_range, 'point')}"
        content: Block = f"{len(term):,} bins: see {table_name}.csv."
        if len(term) <= _MAX_TABLE_ROWS:
            content = _build_term_table(term)
        blocks.append(Details(summary, [content], open=index < 2))
    if len(point_ranges) > _MAX_TERMS:
        omitted = format_count(len(point_ranges) - _MAX_TERMS, "more table")
        blocks.append(f"{table_name}.csv has these and {omitted}.")
    return blocks


def _build_term_table(term: pd.DataFrame) -> Table:
    """Return the points of `term` by bin; for a feature pair, as a two-way table."""
    first, max_points = term.iloc[0], term["points"].abs().max()
    cells = {
        (row.bin, row.bin_2): _build_points_cell(row.points, max_points)
        for row in term.itertuples()
    }
    columns = list(term["bin_2"].unique())
    rows = [
        [row_bin, *(cells.get((row_bin, column_bin), "") for column_bin in columns)]
        for row_bin in term["bin"].unique()
    ]
    if first["feature_2"]:
        header = [f"{first['feature']} ↓  {first['feature_2']} →", *columns]
    else:
        header = [first["feature"], "Points"]
    return Table(header, "l" + "r" * len(columns), rows, has_rotated_header=len(columns) > 6)
