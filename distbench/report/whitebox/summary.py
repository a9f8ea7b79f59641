"""The findings of the whitebox study as sentences, and its headline table."""

import pandas as pd

from distbench.core.status import FAILURE_STATUSES
from distbench.metrics.formatting import format_distinct
from distbench.report.formatting import (
    format_count,
    format_interval,
    format_list,
    format_number,
    make_numeric_alignment,
)
from distbench.report.render.blocks import ReportSummary, Table, TableCell
from distbench.tracking.run_directory import make_model_stem

QUESTION = "What does an auditable model lose against the black box?"
RATIO_COLUMNS = ("retention_pct", "floor_ratio_pct")
_MAX_LINES_PER_PAGE = 60
_STATUS_DESCRIPTIONS = {
    ("below_floor",): "chose a model below the floor, which does not ship",
    FAILURE_STATUSES: "failed or timed out",
}
_METRIC_COLUMNS = [
    *("alpha", "trees", "depth", "max_lines", "lines", "floor_lines", "incumbent_gini"),
    *("select_gini", "select_floor_gini"),
    *(
        f"{prefix}{description}"
        for prefix in ("", "ceiling_", "floor_")
        for description in ("gini", "ks", "brier")
    ),
    *(f"{ratio}{suffix}" for ratio in RATIO_COLUMNS for suffix in ("", "_low", "_high")),
    *(
        f"{part}_{description}"
        for part in ("fit", "select", "report")
        for description in ("rows", "events")
    ),
]


def ensure_metric_columns(results: pd.DataFrame) -> pd.DataFrame:
    """Return `results` with every metric as a float column, filled with NaN if it is absent."""
    return results.assign(**results.reindex(columns=_METRIC_COLUMNS).astype(float))


def build_summary(
    results: pd.DataFrame, checks: pd.DataFrame, max_lines: int | None = None
) -> ReportSummary:
    """Return the findings and headline table for the run's `results` and `checks` tables.

    `max_lines` is the configured size limit, which the floor must meet to win.
    """
    rows = ensure_metric_columns(results)
    reported = rows[rows["gini"].notna()]
    fallbacks = rows[(rows["status"] == "below_floor") & rows["floor_lines"].notna()]
    sentences = [_describe_floor_fallback(fallbacks)] if len(fallbacks) else []
    if len(reported):
        if len(reported) == 1:
            findings = _describe_single_run(reported.iloc[0])
        else:
            findings = _describe_multiple_runs(reported)
        sentences += _add_baseline_sentences(reported, findings, max_lines)
        sentences += _describe_card_length(reported)
    elif fallbacks.empty:
        sentences.append("No model ships, so there are no figures to report.")

    run_count = format_count(len(rows), "run")
    for statuses, description in _STATUS_DESCRIPTIONS.items():
        if len(unreported := rows[rows["status"].isin(statuses)]):
            datasets = format_list(unreported["dataset"].unique())
            sentences.append(f"{len(unreported)} of {run_count} {description} ({datasets}).")
    if not checks.empty and len(failed := checks[checks["status"] == "failed"]):
        numbers = format_list(sorted(failed["number"].unique()), max_items=11)
        models = format_count(failed.groupby(["dataset", "seed"]).ngroups, "model")
        sentences.append(f"{models} failed a check (number {numbers}): see Checks in the report.")
    return ReportSummary(QUESTION, sentences, [_build_headline_table(rows)])


def get_model_path(row: pd.Series, key: str) -> str:
    """Return the path, relative to the run directory, of the model named in `row[key]`."""
    return f"models/{make_model_stem(row['dataset'], row[key])}.json"


def _describe_model_size(row: pd.Series) -> str:
    """Return a phrase such as "a card of 40 lines" or "40 trees of depth 2 in 300 lines"."""
    lines = "" if pd.isna(row["lines"]) else format_count(int(row["lines"]), "line")
    if pd.isna(row["trees"]):
        return f"a card of {lines}"
    trees = f"{format_count(int(row['trees']), 'tree')} of depth {row['depth']:.0f}"
    return f"{trees} in {lines}" if lines else trees


def _describe_card_length(rows: pd.DataFrame) -> list[str]:
    """Return the mean line count of several models, and a hint if trees exceed one page."""
    sentences = []
    if len(rows) > 1 and rows["lines"].notna().any():
        sentences.append(f"Their scorecards have {rows['lines'].mean():,.0f} lines on average.")
    trees = rows[rows["trees"].notna()]
    if ((trees["lines"] > _MAX_LINES_PER_PAGE) | (trees["depth"] > 2)).any():
        sentences.append("For a card that fits on one page, set `max_lines: 40`.")
    return sentences


def _describe_floor_fallback(rows: pd.DataFrame) -> str:
    """Return sentences that recommend the floor's card, for `rows` with status `below_floor`."""
    row = rows.iloc[0]
    location = f"on {row['dataset']}"
    if len(rows) > 1:
        location = f"in {len(rows)} runs, such as {row['dataset']} with seed {row['seed']}"
    floor_gini, model_gini = format_distinct(row["select_floor_gini"], row["select_gini"], 3)
    return (
        f"The floor wins {location}, with a Gini of {floor_gini} against {model_gini} on Select. "
        "Its card of "
        f"{format_count(int(row['floor_lines']), 'line')} is the model to use: "
        f"{get_model_path(row, 'floor_model')}."
    )


def _add_baseline_sentences(
    rows: pd.DataFrame, sentences: list[str], max_lines: int | None
) -> list[str]:
    """Return `sentences` with comparisons to the incumbent and the floor added.

    A baseline that beats the model comes first. A floor longer than `max_lines` cannot win.
    """
    means = rows.groupby("dataset")[["gini", "floor_gini", "incumbent_gini"]].mean()
    gini_phrase = "a Gini" if len(rows) == 1 else "a mean Gini"
    leading, trailing = [], []

    def describe_lead(datasets: pd.DataFrame, column: str) -> tuple[str, str]:
        location = f" on {format_list(datasets.index)}" if len(means) > 1 else ""
        baseline, model = format_distinct(datasets[column].mean(), datasets["gini"].mean(), 3)
        return location, f"{gini_phrase} of {baseline} against {model}"

    incumbent_rows = rows.dropna(subset="incumbent_gini")
    if len(incumbent_rows):
        names = format_list(incumbent_rows["incumbent"].unique())
        incumbent_ahead = means[means["incumbent_gini"] > means["gini"]]
        if len(incumbent_ahead):
            location, lead = describe_lead(incumbent_ahead, "incumbent_gini")
            leading.append(f"The incumbent {names} wins{location}, with {lead}.")
        else:
            mean_gini = means["incumbent_gini"].mean()
            trailing.append(f"The incumbent {names} has {gini_phrase} of {mean_gini:.3f}.")

    floor_ahead = means[means["floor_gini"] > means["gini"]]
    floor_lines = rows.groupby("dataset")["floor_lines"].max()[floor_ahead.index]
    is_too_long = floor_lines > (max_lines or float("inf"))
    if not is_too_long.all():
        location, lead = describe_lead(floor_ahead[~is_too_long], "floor_gini")
        leading.append(f"The floor wins{location}, with {lead}.")
    if is_too_long.any():
        location, lead = describe_lead(floor_ahead[is_too_long], "floor_gini")
        qualifier = "up to " if len(rows) > 1 else ""
        length = f"{qualifier}{floor_lines[is_too_long].max():,.0f} lines"
        trailing.append(
            f"The floor has {lead}{location}, but cannot win: it has {length}, and `max_lines` is "
            f"{max_lines}."
        )
    return [*leading, *sentences, *trailing]


def _format_ratio_phrase(row: pd.Series, ratio: str) -> str:
    estimate, low, high = (row[f"{ratio}{suffix}"] for suffix in ("", "_low", "_high"))
    bounds = "" if pd.isna(low) else f" (95% interval {low:.1f} to {high:.1f})"
    return f"{estimate:.1f}%{bounds}"


def _describe_single_run(row: pd.Series) -> list[str]:
    """Return the Gini, retention and floor ratio of the one reported model."""
    model = f"On {row['dataset']}, the selected model, {_describe_model_size(row)},"
    gini = f"{row['gini']:.3f} on rows that no choice has touched"
    if pd.isna(row["retention_pct"]):
        sentences = [f"{model} has a Gini of {gini}."]
    else:
        sentences = [
            f"{model} keeps {_format_ratio_phrase(row, 'retention_pct')} of the ceiling's Gini.",
            f"Its Gini is {gini}; the ceiling's is {row['ceiling_gini']:.3f}.",
        ]
    if pd.notna(row["floor_ratio_pct"]):
        verdict = "these rows do not show that either is better"
        if row["floor_ratio_pct_low"] > 100:
            verdict = "it beats the floor"
        elif row["floor_ratio_pct_high"] < 100:
            verdict = "the floor is better"
        ratio = _format_ratio_phrase(row, "floor_ratio_pct")
        sentences.append(
            f"It reaches {ratio} of the floor's {row['floor_gini']:.3f}, so {verdict}."
        )
        if row["floor_ratio_pct"] < 100 and pd.notna(row["floor_lines"]):
            lines = format_count(int(row["floor_lines"]), "line")
            sentences.append(
                f"The floor's card is {get_model_path(row, 'floor_model')}, with {lines}."
            )
    return sentences


def _describe_multiple_runs(rows: pd.DataFrame) -> list[str]:
    """Return the mean Gini, retention and floor ratio, with equal weight for each dataset."""
    datasets = rows["dataset"].unique()
    location = f"on {datasets[0]}" if len(datasets) == 1 else f"on {len(datasets)} datasets"
    means = rows.groupby("dataset")[["gini", *RATIO_COLUMNS]].mean().mean()
    models = f"Over {len(rows)} runs {location}, the selected models"
    gini = f"{means['gini']:.3f} on rows that no choice has touched"
    if pd.isna(means["retention_pct"]):
        sentences = [f"{models} have a mean Gini of {gini}."]
    else:
        retention = rows["retention_pct"]
        sentences = [
            f"{models} keep {means['retention_pct']:.1f}% of the ceiling's Gini on average, from "
            f"{retention.min():.1f}% to {retention.max():.1f}%.",
            f"Their mean Gini is {gini}.",
        ]
    if pd.notna(means["floor_ratio_pct"]):
        win_count = (rows["floor_ratio_pct_low"] > 100).sum()
        loss_count = (rows["floor_ratio_pct_high"] < 100).sum()
        sentences.append(
            f"They reach {means['floor_ratio_pct']:.1f}% of the floor's. By the 95% intervals "
            f"they beat the floor in {format_count(win_count, 'run')}, lose in {loss_count}, and "
            f"cannot be told from it in {len(rows) - win_count - loss_count}."
        )
    return sentences


def format_ratio_interval(row: pd.Series, ratio: str) -> str:
    """Format `row[ratio]` as "value [low, high]"."""
    return format_interval(
        *(format_number(row[ratio + suffix], ".1f") for suffix in ("", "_low", "_high"))
    )


def _build_dataset_cell(name: str, status: str) -> TableCell:
    return (
        TableCell(name)
        if status == "ok"
        else TableCell(f"{name} ({status.replace('_', ' ')})", "bad")
    )


def _build_headline_table(rows: pd.DataFrame) -> Table:
    size_columns = {"alpha": "α", "trees": "Trees", "depth": "Depth", "lines": "Lines"}
    gini_columns = {"gini": "Gini", "ceiling_gini": "Ceiling", "floor_gini": "Floor"}
    size_columns = {key: name for key, name in size_columns.items() if rows[key].notna().any()}
    if rows["incumbent_gini"].notna().any():
        gini_columns["incumbent_gini"] = "Incumbent"
    header = [
        "Dataset",
        "Seed",
        *size_columns.values(),
        *gini_columns.values(),
        "Retention %",
        "Floor ratio %",
    ]
    body: list[list[TableCell | str]] = [
        [
            _build_dataset_cell(row["dataset"], row["status"]),
            str(row["seed"]),
            *(format_number(row[key], ",g") for key in size_columns),
            *(format_number(row[key]) for key in gini_columns),
            *(format_ratio_interval(row, ratio) for ratio in RATIO_COLUMNS),
        ]
        for _, row in rows.iterrows()
    ]
    note = "Gini on the Report rows, and its ratio to the ceiling's and floor's with 95% intervals."
    return Table(header, make_numeric_alignment(header), body, note=note)
