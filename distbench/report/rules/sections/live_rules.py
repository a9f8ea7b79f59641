"""Reports on the rules already in production, and on what the learners add to them."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from distbench.metrics.ranking import LearnerRanking
from distbench.report.formatting import (
    format_list,
    format_percentage,
    format_quantity,
    make_numeric_alignment,
)
from distbench.report.render.blocks import Table, TableCell
from distbench.report.rules import table_cells

_COMBINED_COLUMNS = [
    "live_recall",
    "recall",
    "combined_recall",
    "alert_rate",
    "combined_alert_rate",
]


def iter_dataset_means(
    ranking: LearnerRanking, columns: list[str]
) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield each dataset that has `columns`, with the learners' means over finished folds."""
    rows = ranking.rows.reindex(columns=["dataset", "learner", *columns]).dropna()
    for dataset, dataset_rows in rows.groupby("dataset", sort=False):
        means = dataset_rows.groupby("learner")[columns].mean()
        yield str(dataset), means.reindex(ranking.means.index).dropna()


def describe_live_rules(ranking: LearnerRanking, rules: pd.DataFrame | None) -> list[str]:
    """Return sentences on the combined recall, and on the live `rules` that could be retired."""
    sentences = []
    if ranking.dataset_count == 1:
        for _, means in iter_dataset_means(ranking, _COMBINED_COLUMNS):
            if ranking.best_learner in means.index:
                best = means.loc[ranking.best_learner]
                live_recall = format_percentage(best["live_recall"])
                combined_recall = format_percentage(best["combined_recall"])
                sentences.append(
                    f"The live rules catch {live_recall} of the positives, and with "
                    f"{ranking.best_learner} {combined_recall}, by alerts on "
                    f"{best['combined_alert_rate']:.2%} of cases in all."
                )
    if rules is not None and len(rules):
        for dataset, retired in rules[rules["retire"]].groupby("dataset", sort=False):
            location = f" on {dataset}" if ranking.dataset_count > 1 else ""
            freed_alerts = _format_freed_alerts(retired.to_dict("records"))
            lost_positives = format_quantity(retired["loses"].sum())
            sentences.append(
                f"Live rules that could be retired{location}: {format_list(retired['rule'])}. "
                f"That frees {freed_alerts}, and loses {lost_positives} positives."
            )
    return sentences


def _format_freed_alerts(rules: Sequence[Mapping[Hashable, Any]]) -> str:
    """Format the alert volume that retiring `rules` frees: per day if known, else as a rate."""
    if all(pd.notna(rule.get("frees_a_day")) for rule in rules):
        return f"{format_quantity(sum(rule['frees_a_day'] for rule in rules))} alerts a day"
    return f"alerts on {sum(rule['frees'] / rule['cases'] for rule in rules):.2%} of cases"


def build_combined_tables(ranking: LearnerRanking) -> list[Table]:
    """Return a table per dataset of the recall and alerts that each learner adds."""
    header = ["Learner", "Live recall", "Added", "Combined", "Added alerts", "Combined alerts"]
    note = "Shares of all test positives, and of all test cases. Alerts over budget count here."
    tables = []
    for dataset, means in iter_dataset_means(ranking, _COMBINED_COLUMNS):
        rows: list[list[TableCell | str]] = [
            [
                table_cells.build_learner_cell(ranking, learner),
                *map(format_percentage, recalls),
                f"{added_rate:.2%}",
                f"{combined_rate:.2%}",
            ]
            for learner, *recalls, added_rate, combined_rate in means.itertuples()
        ]
        title = f"With the live rules on {dataset}, spare budget {ranking.budget.display_text}"
        tables.append(Table(header, "lrrrrr", rows, title, note))
    return tables


def build_live_rule_tables(rules: pd.DataFrame) -> list[Table]:
    """Return a table per dataset of the metrics of each live rule in `rules`."""
    note = (
        "On all rows. A rule could be retired if the alerts that it alone raises catch no more "
        "than chance would, or with `review_cost`, no more than they cost. Of rules that cover "
        "each other, one stays."
    )
    tables = []
    for dataset, dataset_rows in rules.groupby("dataset", sort=False) if len(rules) else ():
        is_daily = "alerts_a_day" in dataset_rows and bool(
            dataset_rows["alerts_a_day"].notna().all()
        )
        header = ["Rule", "Alerts", *(["A day"] if is_daily else []), "Precision", "Only it raises"]
        header += ["Only it catches", "Could be retired"]
        rows = [
            [
                row["rule"],
                format_quantity(row["alerts"]),
                *([format_quantity(row["alerts_a_day"])] if is_daily else []),
                format_percentage(row["precision"]),
                format_quantity(row["only_it_raises"]),
                format_quantity(row["only_it_catches"]),
                TableCell(f"frees {_format_freed_alerts([row])}", "warn")
                if row["retire"]
                else "no",
            ]
            for row in dataset_rows.to_dict("records")
        ]
        align = make_numeric_alignment(header)
        tables.append(Table(header, align, rows, f"The live rules on {dataset}", note))
    return tables
