"""The sections of the HTML report of the whitebox study."""

from collections.abc import Callable

import pandas as pd

from distbench.report.formatting import (
    format_count,
    format_number,
    format_quantity,
    make_numeric_alignment,
)
from distbench.report.groups import build_groups_section, format_with_interval
from distbench.report.render.blocks import Block, Details, Section, Table, TableCell, Tabs, Tone
from distbench.report.whitebox import cards, figures
from distbench.report.whitebox.figures import format_run_name
from distbench.report.whitebox.summary import get_model_path
from distbench.tracking.run_directory import RunFolder

DEFINITIONS = (
    "The ceiling is the strongest black box under a declared search; it measures and never ships. "
    "The floor is a weight-of-evidence scorecard, or the Gini of a champion. α is the label's "
    "share in the training target; the rest is the ceiling's prediction."
)
LIMITATIONS = (
    "Retention is relative to this ceiling. A weak ceiling flatters it, and above 100% it only "
    "says that the ceiling is no better on these rows.",
    "The intervals cover the sampling of the Report rows, not the choice of split. Seeds reuse "
    "the same rows, so their results are not independent.",
    "A larger grid gives more room to overfit Select. Only the figures on Report are free of that.",
    "Gini measures ranking over all rows. This model emits a score and can hit almost any alert "
    "rate, which a rule set cannot; to compare the two at a budget, use the rules study.",
    "Equal trees is not equal size: a deeper tree holds more splits and more scorecard lines.",
)
_TONES: dict[str, Tone] = {"passed": "good", "failed": "bad", "skipped": "muted"}


def build_sections(run_directory: RunFolder, results: pd.DataFrame) -> list[Section]:
    """Return the sections for `run_directory`. `results` comes from `ensure_metric_columns`."""
    config = run_directory.manifest()["config"]
    tie_se, scaling = config.get("tie_se", 1.0), config.get("points")

    def build_dataset_tabs(
        name: str, build: Callable[[pd.Series, pd.DataFrame], list[Block]]
    ) -> list[Block]:
        """Return a tab per dataset, built from its first seed's rows of the table `name`."""
        table = run_directory.table(name)
        if table.empty:
            return []
        panes = {}
        for dataset, rows in table.groupby("dataset", sort=False):
            seed = rows["seed"].iloc[0]
            run = results[(results["dataset"] == dataset) & (results["seed"] == seed)].iloc[0]
            panes[dataset] = build(run, rows[rows["seed"] == seed])
        tabs = Tabs("Dataset", panes)
        if table["seed"].nunique() > 1:
            return [f"The first seed is shown; {name}.csv has all.", tabs]
        return [tabs]

    def build_model_card(run: pd.Series, rows: pd.DataFrame) -> list[Block]:
        return cards.build_scorecard_blocks(
            rows, scaling, f"The card of {format_run_name(run)}", "scorecard"
        )

    def build_floor_card(run: pd.Series, rows: pd.DataFrame) -> list[Block]:
        card = cards.build_scorecard_blocks(
            rows, scaling, f"The floor of {format_run_name(run)}", "floor_scorecard"
        )
        is_floor_better = run["status"] == "below_floor" or run["floor_ratio_pct"] < 100
        file_note = f"Its model file is {get_model_path(run, 'floor_model')}."
        return [file_note, Details(format_count(len(rows), "line"), card, open=is_floor_better)]

    baseline_blocks = [
        *figures.plot_ratios(results),
        *_build_incumbent_blocks(run_directory.table("incumbents")),
    ]
    return [
        Section("Ceiling and floor", [*baseline_blocks, *_build_metric_blocks(results)]),
        Section(
            "Selection",
            build_dataset_tabs(
                "selection_curve",
                lambda run, curve: [figures.plot_selection_curve(run, curve, tie_se)],
            ),
        ),
        Section("Calibration and bands", build_dataset_tabs("bands", _build_band_blocks)),
        Section("Scorecard", build_dataset_tabs("scorecard", build_model_card)),
        Section(
            "Cut-offs",
            build_dataset_tabs("cutoffs", lambda _, rows: cards.build_cutoff_blocks(rows, scaling)),
        ),
        Section("The floor's card", build_dataset_tabs("floor_scorecard", build_floor_card)),
        _load_groups_section(run_directory),
        Section("Checks", _build_check_blocks(run_directory.table("checks"))),
    ]


def _build_metric_blocks(results: pd.DataFrame) -> list[Block]:
    """Return tables of each reported run's KS, Brier score and partition sizes."""
    metric_rows, partition_rows = [], []
    prefixes = ("", "ceiling_", "floor_")
    for _, run in results.dropna(subset=["gini"]).iterrows():
        ks_values = [format_number(run[f"{prefix}ks"], ".3f") for prefix in prefixes]
        brier_scores = [format_number(run[f"{prefix}brier"], ".4f") for prefix in prefixes]
        metric_rows.append([format_run_name(run), *ks_values, *brier_scores])
        sizes = [
            f"{format_quantity(run[f'{name}_events'])} of {format_quantity(run[f'{name}_rows'])}"
            for name in ("fit", "select", "report")
        ]
        partition_rows.append([format_run_name(run), *sizes])
    if not metric_rows:
        return []
    metric_header = ["Run", "KS", "Ceiling KS", "Floor KS", "Brier", "Ceiling Brier", "Floor Brier"]
    partition_header = ["Run", "Fit", "Select", "Report"]
    tables = [
        Table(metric_header, "lrrrrrr", metric_rows, note="Higher KS and lower Brier are better."),
        Table(partition_header, "lrrr", partition_rows, note="Events of rows in each part."),
    ]
    return [Details("KS, Brier and the size of each part", tables, open=len(metric_rows) <= 5)]


def _build_band_blocks(run: pd.Series, bands: pd.DataFrame) -> list[Block]:
    """Return the calibration plot and the table of risk `bands` of one `run`."""
    max_observed = bands["observed"].max() or 1
    header = ["Band", "Rows", "Events", "Predicted", "Observed"]
    rows: list[list[TableCell | str]] = [
        [
            str(band.band),
            format_quantity(band.rows),
            format_quantity(band.events),
            format_number(band.predicted, ".2%"),
            TableCell(format_number(band.observed, ".2%"), bar=band.observed / max_observed),
        ]
        for band in bands.itertuples()
    ]
    if "score_from" in bands:  # absent in run directories of the first release
        header.insert(1, "Scores")
        for row, band in zip(rows, bands.itertuples(), strict=True):
            row.insert(1, _format_score_range(band.score_from, band.score_to))
    table = Table(header, make_numeric_alignment(header), rows)
    return [figures.plot_calibration(run, bands), table]


def _format_score_range(low: float, high: float) -> str:
    """Format a band's score range. A NaN bound means that the range is open on that side."""
    if pd.isna(low):
        return "all" if pd.isna(high) else f"up to {high:,.0f}"
    return f"{low:,.0f} and up" if pd.isna(high) else f"{low:,.0f} to {high:,.0f}"


def _build_incumbent_blocks(table: pd.DataFrame) -> list[Block]:
    """Return a table of each incumbent's Gini and the model's lead, if there are incumbents."""
    rows = [
        [
            format_run_name(row),
            row["incumbent"],
            format_with_interval(row, "gini", format_number),
            format_with_interval(row, "lead", lambda lead: format_number(lead, "+z.3f")),
        ]
        for _, row in table.iterrows()
    ]
    note = "On the Report rows, with 95% intervals. The lead is the model's Gini less this one."
    header = ["Run", "Incumbent", "Gini", "The model's lead"]
    return [Table(header, "llrr", rows, "Scores in use", note)] if rows else []


def _load_groups_section(run_directory: RunFolder) -> Section:
    groups = run_directory.table("groups")
    if len(groups):
        groups = groups.assign(seed="seed " + groups["seed"].astype(str))
    section = build_groups_section(groups, run_directory.table("proxies"), by=["dataset", "seed"])
    intro = (
        "On the Report rows. The riskiest bands, with about a fifth of the training rows, count "
        "as declined."
    )
    return Section(section.title, [intro, *section.blocks]) if len(groups) else section


def _build_check_blocks(checks: pd.DataFrame) -> list[Block]:
    """Return a collapsible table of the validation `checks` per dataset and seed."""
    if checks.empty:
        return []
    blocks: list[Block] = [
        "Run on the model file. A check that lacks its input is skipped, never passed."
    ]
    runs = checks.groupby(["dataset", "seed"], sort=False)
    for _, rows in runs:
        body: list[list[TableCell | str]] = [
            [
                f"{check.number}. {check.name}",
                TableCell(
                    f"{check.status} (advisory)" if check.advisory else check.status,
                    _TONES[check.status],
                ),
                check.detail,
            ]
            for check in rows.fillna({"detail": ""}).itertuples()
        ]
        status_counts = ", ".join(
            f"{count} {status}" for status, count in rows["status"].value_counts().items()
        )
        table = Table(["Check", "Result", "Detail"], "lll", body)
        blocks.append(
            Details(
                f"{format_run_name(rows.iloc[0])}: {status_counts}", [table], open=runs.ngroups == 1
            )
        )
    return blocks
