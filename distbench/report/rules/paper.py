"""The dataset × learner table of one budget, for a paper."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from distbench.metrics.ranking import (
    FIXED,
    NOT_MONOTONE,
    SAW_TEST_ROWS,
    SCORE_COLUMN,
    TOO_LARGE,
    LearnerRanking,
)
from distbench.report import significance
from distbench.report.formatting import MISSING_TEXT, format_number, format_quantity
from distbench.report.render.latex import PaperEntry, PaperRow, PaperTable
from distbench.report.rules.figures import build_file_stem, describe_folds
from distbench.report.rules.table_cells import (
    FAILURE_NOTE,
    REFERENCE_FLAG,
    build_learner_cell,
    get_learner_flag,
)

_FLAG_DESCRIPTIONS = {
    FIXED: "a finished model, not fitted on these folds",
    SAW_TEST_ROWS: "fitted on the test rows too",
    TOO_LARGE: "over the size limit on some fold",
    NOT_MONOTONE: "not bound by the stated directions",
}


def build_paper_table(ranking: LearnerRanking, config: Mapping[str, Any]) -> PaperTable:
    """Return the table of scores by dataset and learner, with significance markers."""
    learners = list(dict.fromkeys([*ranking.means.index, *ranking.all_scores]))
    header = [build_learner_cell(ranking, name).text for name in learners]
    rows = [
        (dataset, _build_dataset_entries(replace(ranking, rows=dataset_rows), learners))
        for dataset, dataset_rows in ranking.rows.groupby("dataset", sort=False)
    ]
    used_markers = "".join(entry.markers for _, entries in rows for entry in entries)
    used_flags = {get_learner_flag(ranking, name) for name in learners}
    totals, test_note = _build_total_rows(ranking, learners)

    caption = [
        f"{ranking.metric_label} (%) at an alert budget of {ranking.budget.display_text}.",
        f"Mean ± standard deviation over the test folds ({describe_folds(ranking)}).",
    ]
    if "tuned" in ranking.rows and ranking.rows["tuned"].notna().any():
        trials = f", with up to {config['tune']} trials" if config.get("tune") else ""
        caption.append(f"Where tuned, settings were chosen within each fold{trials}.")
    caption.append("Bold: the best readable learner; of equals, the smaller.")
    caption.append(
        f"{significance.WORSE}, {significance.BETTER}: worse or better than it at the 5% level, by "
        "Nadeau and Bengio's corrected t-test, two-sided, with Holm's correction within the row."
    )
    if significance.UNTESTED in used_markers:
        caption.append(significance.UNTESTED_NOTE)
    if "†" in used_markers:
        caption.append(FAILURE_NOTE)
    if REFERENCE_FLAG in used_flags:
        caption.append("References (ref.) are not counted as readable.")
    caption += [
        f"({flag}): {text}." for flag, text in _FLAG_DESCRIPTIONS.items() if flag in used_flags
    ]
    if test_note:
        caption.append(test_note)
    return PaperTable(build_file_stem("table", ranking), " ".join(caption), header, rows, totals)


def _build_dataset_entries(ranking: LearnerRanking, learners: list[str]) -> list[PaperEntry]:
    """Return the entry of each of `learners`. `ranking` must cover exactly one dataset."""
    statistics = ranking.rows.groupby("learner")[SCORE_COLUMN].agg(["mean", "std"]) * 100
    tests = ranking.differences

    def build_entry(name: str) -> PaperEntry:
        if name not in statistics.index:
            return PaperEntry(MISSING_TEXT)
        mean, spread = statistics.loc[name]
        markers = (
            significance.choose_marker(*tests.loc[name, ["mean", "p_holm"]])
            if name in tests.index
            else ""
        )
        if name in ranking.failed_learners:
            markers += "†"
        spread_text = f"±{spread:.1f}" if pd.notna(spread) else ""
        return PaperEntry(f"{mean:.1f}", spread_text, markers, name == ranking.best_learner)

    return [build_entry(name) for name in learners]


def _build_total_rows(ranking: LearnerRanking, learners: list[str]) -> tuple[list[PaperRow], str]:
    """Return the summary rows of the table, and the caption's sentence on their markers."""
    means = ranking.means.reindex(learners)
    sizes: PaperRow = (
        "Conditions",
        [PaperEntry(format_quantity(size)) for size in means["conditions"]],
    )
    if ranking.dataset_count == 1:
        return [sizes], ""
    markers: dict[str, str] = {}
    caption_text = ""
    if ranking.has_rank_tests and ranking.best_learner:
        markers, caption_text = significance.compute_rank_markers(
            ranking.scores, ranking.best_learner
        )
    scores = [PaperEntry(format_number(100 * score, ".1f")) for score in means[SCORE_COLUMN]]
    ranks = [
        PaperEntry(
            format_number(rank, ".2f"), "", markers.get(name, ""), name == ranking.best_learner
        )
        for name, rank in means["mean_rank"].items()
    ]
    return [("Mean", scores), ("Mean rank", ranks), sizes], caption_text
