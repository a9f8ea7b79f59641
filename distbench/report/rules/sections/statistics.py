"""The report's significance tests between learners, and its table of scores by dataset."""

import pandas as pd

from distbench.metrics.comparison import ALPHA, MIN_DATASETS, count_required_datasets
from distbench.metrics.ranking import LearnerRanking
from distbench.report.formatting import (
    format_count,
    format_number,
    format_p_relation,
    format_p_value,
)
from distbench.report.render.blocks import Block, Details, Table, TableCell
from distbench.report.rules import figures
from distbench.report.rules.figures import Colours
from distbench.report.rules.table_cells import FAILURE_NOTE, build_learner_cell

_MAX_UNROTATED_COLUMNS = 6  # with more learners, the column headers are rotated


def build_significance_blocks(ranking: LearnerRanking, colours: Colours) -> list[Block]:
    """Return rank tests for several datasets or t-tests for one, and the alternative rankings."""
    if ranking.has_rank_tests:
        blocks = _build_rank_test_blocks(ranking, colours)
    elif not ranking.differences.empty:
        blocks = _build_t_test_blocks(ranking, colours)
    else:
        return []
    title = "The ranking on complete cases, and on the folds where the budget was met"
    return [*blocks, Details(title, [_build_sensitivity_table(ranking)])]


def _build_t_test_blocks(ranking: LearnerRanking, colours: Colours) -> list[Block]:
    method = (
        f"Each learner is compared with {ranking.best_learner}, the best readable one, on the same "
        "folds, by Nadeau and Bengio's corrected t-test. The intervals are for one "
        "comparison at a time. The adjusted p allows for making several, and decides what is "
        "called significant. One dataset says nothing about other data."
    )
    if ranking.rows["test_start"].notna().any():
        method += " Folds by date repeat for every seed, so each counts once."
    if ranking.differences["p"].isna().any():
        method += " There is no test with one fold, or with the same difference on every fold."
    return [method, *figures.plot_differences(ranking, colours)]


def _build_rank_test_blocks(ranking: LearnerRanking, colours: Colours) -> list[Block]:
    test, (dataset_count, learner_count) = ranking.friedman, ranking.scores.shape
    text = (
        f"Friedman's test over {dataset_count} datasets and {learner_count} learners: "
        f"χ² = {test.chi2:.2f}, Iman–Davenport F = {test.f:.2f}, p {format_p_relation(test.p)}. "
    )
    if dataset_count < MIN_DATASETS:
        text += (
            f"{dataset_count} datasets are too few to show anything, and {learner_count} learners "
            f"need {count_required_datasets(learner_count)}: read what follows as a description."
        )
    elif test.p >= ALPHA:
        text += "The ranks differ no more than chance allows, so no pair below is a finding."
    else:
        text += "The learners do not all rank alike."
    return [
        text,
        *figures.plot_critical_difference(ranking, colours),
        _build_pairwise_table(ranking),
    ]


def _build_pairwise_table(ranking: LearnerRanking) -> Table:
    """Return the learner × learner matrix of Holm-adjusted Wilcoxon p-values."""
    cells: dict[tuple[str, str], TableCell] = {}
    for pair in ranking.pairwise_tests.itertuples():
        orderings = (pair.learner, pair.other), (pair.other, pair.learner)
        winner, loser = orderings if pair.ahead else orderings[::-1]
        p = format_p_value(pair.p_holm).replace("0.", ".")
        if pair.p_holm < ALPHA:
            cells[winner], cells[loser] = TableCell(f"▲ {p}", "good"), TableCell(f"▼ {p}", "bad")
        else:
            cells[winner] = cells[loser] = TableCell(p, "muted")
    names = list(ranking.means.index)
    rows = [
        [
            build_learner_cell(ranking, learner),
            *(cells.get((learner, other), "") for other in names),
        ]
        for learner in names
    ]
    note = "▲ The row's learner is better than the column's at the 5% level. ▼ It is worse."
    if ranking.dataset_count < (required_count := count_required_datasets(len(names))):
        note += (
            f" With {len(names)} learners, no pair can differ on fewer than {required_count} "
            "datasets."
        )
    title = "Each pair by Wilcoxon's signed-rank test: p, Holm-adjusted"
    return Table(
        ["", *names], "l" + "r" * len(names), rows, title, note, len(names) > _MAX_UNROTATED_COLUMNS
    )


def _build_sensitivity_table(ranking: LearnerRanking) -> Table:
    """Return the mean ranks on all folds, on complete cases, and on folds within budget."""
    table = ranking.rank_table
    subsets = {"": "All folds", "_complete": "Complete cases", "_budget_met": "Budget met"}
    header = [
        f"{name} ({format_count(table[f'datasets{suffix}'].iloc[0], 'dataset')})"
        for suffix, name in subsets.items()
    ]
    rows: list[list[TableCell | str]] = [
        [
            build_learner_cell(ranking, name),
            *(format_number(row[f"mean_rank{suffix}"], ".2f") for suffix in subsets),
        ]
        for name, row in table.iterrows()
    ]
    note = (
        "Mean ranks. Complete cases: only the folds that every learner finished, leaving out a "
        "learner that finished none. Budget met: each learner's own folds within the budget; "
        "with none on a dataset, it ranks last there."
    )
    return Table(["Learner", *header], "lrrr", rows, note=note)


def build_score_matrix_blocks(ranking: LearnerRanking) -> list[Block]:
    """Return the table of each learner's score on each dataset, if there are several datasets."""
    scores = ranking.all_scores
    if len(scores) < 2:
        return []
    scores = scores[list(dict.fromkeys([*ranking.means.index, *scores]))]
    best = scores.drop(columns=list(ranking.reference_learners), errors="ignore").max(axis=1)
    has_failures = ranking.rows.groupby(["dataset", "learner"])["failed"].any().to_dict()

    def build_cell(dataset: str, learner: str, score: float) -> TableCell:
        text = format_number(100 * score, ".1f")
        if has_failures.get((dataset, learner)):
            return TableCell(f"{text} †", "bad")
        if learner in ranking.reference_learners or pd.isna(score):
            return TableCell(text, "muted")
        return TableCell(text, "best" if score == best[dataset] > 0 else "", score)

    rows = [
        [name, *(build_cell(name, *item) for item in row.items())]
        for name, row in scores.iterrows()
    ]
    note = f"{ranking.metric_label}, %. Bold: the best readable learner."
    if any(has_failures.values()):
        note += f" {FAILURE_NOTE}"
    return [
        Table(
            ["Dataset", *scores],
            "l" + "r" * scores.shape[1],
            rows,
            note=note,
            has_rotated_header=scores.shape[1] > _MAX_UNROTATED_COLUMNS,
        )
    ]
