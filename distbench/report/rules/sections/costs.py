"""Value caught, review cost and net saving. Currencies differ, so datasets are never averaged."""

from collections.abc import Iterator, Sequence

import pandas as pd

from distbench.metrics.ranking import LearnerRanking
from distbench.report.formatting import format_number
from distbench.report.render.blocks import Block, Figure, Table, TableCell
from distbench.report.render.canvas import truncate_label
from distbench.report.render.charts import ChartSeries, draw_line_chart
from distbench.report.rules import table_cells
from distbench.report.rules.figures import Colours, group_by_budget_unit
from distbench.report.rules.sections.live_rules import iter_dataset_means
from distbench.tracking.run_directory import make_model_stem

_UNITS = {"a_day": "a day", "per_1000": "per 1,000 cases"}
_MONEY_COLUMNS = ["value_caught", "cost", "net_saving"]


def _iter_money_means(ranking: LearnerRanking) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """Yield the name, unit ("a day" or "per 1,000 cases") and learner means of priced datasets."""
    for suffix, unit in _UNITS.items():
        for dataset, means in iter_dataset_means(
            ranking, [f"{name}_{suffix}" for name in _MONEY_COLUMNS]
        ):
            yield dataset, unit, means.set_axis(_MONEY_COLUMNS, axis=1)


def _format_money(value: float) -> str:
    return format_number(value, "z,.0f" if abs(value) >= 100 else "z,.2f")


def _collect_net_savings(rankings: Sequence[LearnerRanking]) -> dict[tuple[str, str], pd.DataFrame]:
    """Return, by (dataset, unit), the net saving of each learner at each index of `rankings`."""
    savings_by_key: dict[tuple[str, str], dict[int, pd.Series]] = {}
    for budget_index, ranking in enumerate(rankings):
        for dataset, unit, means in _iter_money_means(ranking):
            savings_by_key.setdefault((dataset, unit), {})[budget_index] = means["net_saving"]
    return {
        key: pd.DataFrame(by_budget).reindex(columns=range(len(rankings)))
        for key, by_budget in savings_by_key.items()
    }


def describe_savings(main_ranking: LearnerRanking, rankings: Sequence[LearnerRanking]) -> list[str]:
    """Return sentences on the best learner's net saving, for a single priced dataset."""
    if main_ranking.dataset_count != 1:
        return []
    learner = main_ranking.best_learner
    sentences = []
    for dataset, unit, means in _iter_money_means(main_ranking):
        if learner not in means.index:
            continue
        value, cost, net_saving = map(_format_money, means.loc[learner])
        sentences.append(
            f"{learner} catches a value of {value} {unit} at a cost of {cost}: a net saving of "
            f"{net_saving}."
        )
        savings = _collect_net_savings(rankings)[dataset, unit].loc[learner]
        best_ranking = rankings[savings.idxmax()]
        if best_ranking is not main_ranking:
            budget = best_ranking.budget.display_text
            sentences.append(f"It saves most at {budget}: {_format_money(savings.max())}.")
    return sentences


def build_cost_tables(ranking: LearnerRanking) -> list[Table]:
    """Return one table of value caught, cost and net saving per priced dataset."""
    header = ["Learner", "Value caught", "Cost", "Net saving"]
    note = "Every alert is reviewed and paid for, those over budget too."
    if "live_recall" in ranking.rows:
        note += " Only what is added to the live rules counts."
    tables = []
    for dataset, unit, means in _iter_money_means(ranking):
        rows: list[list[TableCell | str]] = [
            [
                table_cells.build_learner_cell(ranking, learner),
                _format_money(value),
                _format_money(cost),
                TableCell(_format_money(net_saving), "bad" if net_saving < 0 else ""),
            ]
            for learner, value, cost, net_saving in means.itertuples()
        ]
        title = f"Money {unit} on {dataset}, budget {ranking.budget.display_text}"
        tables.append(Table(header, "lrrr", rows, title, note))
    return tables


def build_saving_figures(rankings: Sequence[LearnerRanking], colours: Colours) -> list[Block]:
    """Plot net saving against budget per dataset, for rate and daily budgets separately."""
    figures: list[Block] = []
    for suffix, group in group_by_budget_unit(rankings).items():
        tick_labels = [ranking.budget.display_text for ranking in group]
        references = group[0].reference_learners
        for (dataset, unit), table in _collect_net_savings(group).items():
            lines = [
                ChartSeries(name, colours[name], list(enumerate(savings)), name in references)
                for name, *savings in table.itertuples()
            ]
            titles = "Net saving against budget", f"{truncate_label(dataset)}, test rows."
            y_label = f"Net saving {unit}"
            chart = draw_line_chart(
                titles,
                "Alert budget",
                y_label,
                tick_labels,
                lines,
                include_zero=True,
                as_percent=False,
            )
            figures.append(Figure(make_model_stem(dataset, f"net-saving{suffix}"), chart))
    return figures
