"""The overlap between each learner's alerts and those of the incumbent score or flag."""

from collections.abc import Iterator

import pandas as pd

from distbench.metrics.ranking import LearnerRanking
from distbench.report.formatting import format_count, format_quantity
from distbench.report.render.blocks import Table, TableCell
from distbench.report.rules import table_cells

_OVERLAP_COLUMNS = ["only_learner", "both", "only_incumbent"]


def _iter_overlap_means(
    overlap: pd.DataFrame, ranking: LearnerRanking
) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """Yield each dataset and incumbent, with the learners' counts of positives by who flags them.

    Counts are summed over the test folds and averaged over seeds.
    """
    if overlap.empty:
        return
    budget_rows = overlap[
        (overlap["budget"] == ranking.budget) & overlap["dataset"].isin(ranking.all_scores.index)
    ]
    for (dataset, incumbent), rows in budget_rows.groupby(["dataset", "incumbent"], sort=False):
        means = rows.groupby(["learner", "seed"])[_OVERLAP_COLUMNS].sum().groupby("learner").mean()
        yield dataset, incumbent, means.sort_values("only_learner", ascending=False)


def describe_overlap(overlap: pd.DataFrame, ranking: LearnerRanking) -> list[str]:
    """Return a sentence per incumbent on its overlap with the best learner, for one dataset."""
    if ranking.dataset_count > 1:
        return []
    learner = ranking.best_learner
    sentences = []
    for _, incumbent, means in _iter_overlap_means(overlap, ranking):
        if learner in means.index:
            only_learner = format_quantity(means.at[learner, "only_learner"])
            only_incumbent = format_quantity(means.at[learner, "only_incumbent"])
            sentences.append(
                f"On average {learner} flags {only_learner} test positives that the {incumbent} "
                f"misses, and misses {only_incumbent} that it flags."
            )
    return sentences


def build_overlap_tables(overlap: pd.DataFrame, ranking: LearnerRanking) -> list[Table]:
    """Return one table per dataset and incumbent in `overlap`, at the budget of `ranking`."""
    header = ["Learner", "Alert rate", "Only the learner", "Both", "Only the incumbent", "Net gain"]
    tables = []
    for dataset, incumbent, means in _iter_overlap_means(overlap, ranking):
        dataset_rows = ranking.rows[ranking.rows["dataset"] == dataset]
        rates = dataset_rows.groupby("learner")[["alert_rate", "budget_rate"]].mean()
        note = (
            "Test positives by who flags them, summed over the finished folds and averaged over "
            "seeds. Alerts over budget (*) count here."
        )
        if incumbent in rates.index:
            note += f" The {incumbent}'s alert rate is {rates.at[incumbent, 'alert_rate']:.2%}."
        if "higher_is_safer" in dataset_rows:
            directions = dataset_rows.loc[
                dataset_rows["learner"] == incumbent, "higher_is_safer"
            ].dropna()
            if safer_count := int(directions.sum()):
                note += f" Its higher scores count as safer on {safer_count} of "
                note += f"{format_count(len(directions), 'fold')}."
        max_added = means["only_learner"].max() or 1
        rows = [
            [
                name,
                table_cells.build_alert_rate_cell(rates.loc[name]),
                TableCell(format_quantity(only_learner), bar=only_learner / max_added),
                format_quantity(both),
                format_quantity(only_incumbent),
                f"{only_learner - only_incumbent:+z,.1f}",
            ]
            for name, only_learner, both, only_incumbent in means.itertuples()
        ]
        title = f"Against the {incumbent} on {dataset}, budget {ranking.budget.display_text}"
        tables.append(Table(header, "lrrrrr", rows, title, note))
    return tables
