"""The headline table of the rules study: each learner's mean metrics at one budget."""

import pandas as pd

from distbench.metrics.ranking import (
    SCORE_COLUMN,
    LearnerRanking,
    compute_macro_average,
    is_over_budget,
)
from distbench.report.formatting import (
    format_number,
    format_percentage,
    format_percentage_points,
    format_quantity,
    make_numeric_alignment,
)
from distbench.report.render.blocks import Table, TableCell
from distbench.report.rules import table_cells


def format_budget_title(ranking: LearnerRanking) -> str:
    return f"Budget {ranking.budget.display_text}"


def compute_confidence_recalls(ranking: LearnerRanking) -> pd.DataFrame:
    """Return each learner's recall in budget with the `confidence` margin, and without it.

    Both count positives, even if `ranking` is by amount.
    """
    rows = ranking.rows[~ranking.rows["failed"]]
    reviewable_share = (rows["budget_rate"] / rows["alert_rate"]).clip(upper=1)
    rows = rows.assign(recall_with_confidence=rows["recall"] * reviewable_share)
    columns = ["recall_with_confidence", "recall_without_confidence"]
    return compute_macro_average(rows, ["learner"], columns)


def build_headline_table(ranking: LearnerRanking) -> Table:
    """Return one row per ranked learner, best first, with the columns that apply to the run."""
    means = ranking.means
    columns: dict[str, list[TableCell | str]] = {
        "Learner": [table_cells.build_learner_cell(ranking, name) for name in means.index]
    }
    if ranking.dataset_count > 1:
        columns["Mean rank"] = [format_number(rank, ".2f") for rank in means["mean_rank"]]
    columns[ranking.metric_label] = [_build_score_cell(ranking, name) for name in means.index]
    columns["Alert rate"] = [table_cells.build_alert_rate_cell(row) for _, row in means.iterrows()]
    if ranking.budget.is_per_day and means["alerts_a_day"].notna().any():
        columns["Alerts a day"] = list(map(format_quantity, means["alerts_a_day"]))
        columns["Busiest day"] = list(map(format_quantity, ranking.peak_daily_alerts[means.index]))
    columns["Recall"] = list(map(format_percentage, means["recall"]))
    if means["amount_recall"].notna().any():
        columns["Recall by amount"] = list(map(format_percentage, means["amount_recall"]))
    columns["Precision"] = list(map(format_percentage, means["precision"]))
    columns["Conditions"] = list(map(format_quantity, means["conditions"]))
    columns["Gen. gap"] = list(map(format_percentage_points, means["generalisation_gap"]))
    columns["Folds over budget"] = [
        f"{row.over_budget:.0f}/{row.folds:.0f}" for row in means.itertuples()
    ]
    if "recall_without_confidence" in ranking.rows:
        recalls = compute_confidence_recalls(ranking).reindex(means.index)
        costs = recalls["recall_without_confidence"] - recalls["recall_with_confidence"]
        columns["Cost of confidence"] = list(map(format_percentage_points, costs))

    header = list(columns)
    rows = [list(row) for row in zip(*columns.values(), strict=True)]
    title, note = format_budget_title(ranking), _build_table_note(ranking)
    return Table(header, make_numeric_alignment(header), rows, title, note)


def _build_score_cell(ranking: LearnerRanking, learner: str) -> TableCell:
    scores = ranking.means[SCORE_COLUMN]
    return table_cells.build_recall_cell(
        scores[learner],
        max_recall=scores.max(),
        has_failures=learner in ranking.failed_learners,
        tone="best" if learner == ranking.best_learner else "",
    )


def _build_table_note(ranking: LearnerRanking) -> str:
    """Return the notes on a daily budget, overshoot, failed folds and unranked learners."""
    means, notes = ranking.means, []
    if ranking.budget.is_per_day:
        rate = format_number(ranking.rows["budget_rate"].mean(), ".2%")
        notes.append(f"{ranking.budget.display_text} is {rate} of the test rows on average.")
    if is_over_budget(means).any():
        notes.append(table_cells.OVER_BUDGET_NOTE)
    if ranking.failed_learners:
        rows = means.loc[ranking.failed_learners].itertuples()
        failure_counts = ", ".join(f"{row.Index} {row.failed} of {row.folds}" for row in rows)
        notes.append(f"{table_cells.FAILURE_NOTE.removesuffix('.')}: {failure_counts}.")
    if len(unranked := ranking.all_scores.columns.difference(means.index)):
        notes.append(f"Not tried on every dataset, so not ranked: {', '.join(unranked)}.")
    return " ".join(notes)
