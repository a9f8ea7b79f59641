"""The report's tables for the ablations of `steered_rules`."""

from dataclasses import asdict

import pandas as pd

from distbench.metrics.comparison import (
    MIN_DATASETS,
    apply_holm_correction,
    run_pairwise_wilcoxon_tests,
)
from distbench.metrics.ranking import (
    SCORE_COLUMN,
    LearnerRanking,
    compute_macro_average,
    compute_paired_differences,
    is_over_budget,
    select_attempted_folds,
)
from distbench.report.formatting import (
    format_difference_interval,
    format_percentage,
    format_percentage_points,
    format_quantity,
    make_numeric_alignment,
)
from distbench.report.render.blocks import Block, Table, TableCell
from distbench.report.rules import table_cells

_TITLES = {
    "steering": "Weight steering, at equal compute",
    "path": "Which path of a tree becomes a rule",
    "deduplication": "Dropping correlated rules",
    "composition": "How rules are composed into a set",
}
_NOTES = {
    "composition": "All arms search the same small pool of rules. greedy_f1 ignores the budget. "
    "Greedy by raw gain carries no approximation guarantee under a budget."
}
_MINING_COLUMNS = {
    "trees_fitted": "Trees fitted",
    "candidate_rules": "Candidates",
    "pool_rules": "Pool",
}
_SEARCH_COLUMNS = {"select_metric": "Caught on select", "nodes_expanded": "Nodes expanded"}


def build_ablation_tables(ablations: pd.DataFrame, ranking: LearnerRanking) -> list[Block]:
    """Return one table per study in `ablations`, at the budget of `ranking`."""
    if ablations.empty:
        return []
    rows = select_attempted_folds(
        ablations[ablations["budget"] == ranking.budget], ranking.by_amount
    )
    return [
        _build_study_table(study, arms, ranking.metric_label)
        for study, arms in rows.groupby("study", sort=False)
    ]


def _build_study_table(study: str, rows: pd.DataFrame, metric_label: str) -> Table:
    """Return the mean metrics of each arm of `study`, and its test against the first arm."""
    study_columns = _SEARCH_COLUMNS if study == "composition" else _MINING_COLUMNS
    extra_columns = {column: label for column, label in study_columns.items() if column in rows}
    columns = [SCORE_COLUMN, "alert_rate", "budget_rate", "conditions", *extra_columns]
    means = compute_macro_average(rows, ["arm"], columns)
    max_score = means[SCORE_COLUMN].max()
    failed_arms = set(rows.loc[rows["failed"], "arm"])
    tests = _compare_arms(rows, means[SCORE_COLUMN])

    table_rows = []
    for arm, row in means.iterrows():
        cells = [
            arm,
            table_cells.build_recall_cell(row[SCORE_COLUMN], max_score, arm in failed_arms),
            *tests.get(arm, ("", "")),
            table_cells.build_alert_rate_cell(row),
            format_quantity(row["conditions"]),
        ]
        for column in extra_columns:
            formatter = format_percentage if column == "select_metric" else format_quantity
            cells.append(formatter(row[column]))
        table_rows.append(cells)

    notes = [_describe_test_method(rows["dataset"].nunique())]
    if study in _NOTES:
        notes.append(_NOTES[study])
    if failed_arms:
        notes.append(table_cells.FAILURE_NOTE)
    if is_over_budget(means).any():
        notes.append(table_cells.OVER_BUDGET_NOTE)
    header = ["Arm", metric_label, "Difference, points", "p", "Alert rate", "Conditions"]
    header += extra_columns.values()
    title = _TITLES.get(study, study)
    return Table(header, make_numeric_alignment(header), table_rows, title, " ".join(notes))


def _describe_test_method(dataset_count: int) -> str:
    if dataset_count == 1:
        return (
            "Corrected t-test with a 95% interval; p is Holm-adjusted within the study. "
            "No test is possible with one fold, or with the same difference on every fold."
        )
    if dataset_count < MIN_DATASETS:
        return f"{dataset_count} datasets are too few for Wilcoxon's test to show anything."
    return f"Wilcoxon's test over {dataset_count} datasets; p is Holm-adjusted within the study."


def _compare_arms(rows: pd.DataFrame, means: pd.Series) -> dict[str, tuple[str, TableCell]]:
    """Return each arm's formatted difference from the first arm, and its Holm-adjusted p-value."""
    baseline, *others = means.index
    if rows["dataset"].nunique() == 1:
        differences = compute_paired_differences(rows, "arm", baseline)
        tests = [asdict(differences[arm]) for arm in others]
        texts = [format_difference_interval(test) for test in tests]
        p_values = [test["p"] for test in tests]
    else:
        scores = rows.groupby(["dataset", "arm"])[SCORE_COLUMN].mean().unstack().dropna()
        texts = [format_percentage_points(means[arm] - means[baseline]) for arm in others]
        p_values = [
            run_pairwise_wilcoxon_tests(scores[[arm, baseline]])["p"].item() for arm in others
        ]
    return {
        arm: (text, table_cells.build_p_value_cell(p))
        for arm, text, p in zip(others, texts, apply_holm_correction(p_values), strict=True)
    }
