"""The plots of the rules study. A `plot_` function returns an empty list if it has no data."""

from collections.abc import Mapping, Sequence
from itertools import cycle

import pandas as pd

from distbench.metrics.ranking import (
    SCORE_COLUMN,
    LearnerRanking,
    compute_amount_in_budget,
    compute_macro_average,
)
from distbench.model.rule_model import MAX_READABLE_CONDITIONS
from distbench.report.formatting import (
    format_count,
    format_difference_interval,
    format_p_relation,
    format_percentage_points,
    format_quantity,
)
from distbench.report.render.blocks import Block, Figure
from distbench.report.render.canvas import GREY, TEXT_COLOUR, assign_palette, truncate_label
from distbench.report.render.charts import (
    ChartSeries,
    DotPlotRow,
    draw_dot_plot,
    draw_line_chart,
    draw_scatter_chart,
)
from distbench.report.render.rank_diagram import draw_rank_diagram
from distbench.tracking.run_directory import make_model_stem

Colours = Mapping[str, str]
_MAX_TIME_SERIES = 5


def assign_colours(rankings: Sequence[LearnerRanking]) -> dict[str, str]:
    """Assign each learner one colour for all plots, in the order of the first of `rankings`.

    The best learner is blue, and reference learners are grey.
    """
    names = dict.fromkeys(
        name for ranking in rankings for name in [*ranking.means.index, *ranking.all_scores]
    )
    references = rankings[0].reference_learners
    readable = assign_palette(name for name in names if name not in references)
    greys = cycle([GREY, TEXT_COLOUR, "#8a7f72"])
    return {name: readable.get(name) or next(greys) for name in names}


def build_file_stem(kind: str, ranking: LearnerRanking) -> str:
    """Return a file stem from `kind` and the budget, such as "differences-5pct"."""
    return f"{kind}-{ranking.budget.display_text}".replace("%", "pct").replace(" ", "-")


def describe_scope(ranking: LearnerRanking) -> str:
    """Return what the means of `ranking` average over: datasets, or seeds and folds."""
    if ranking.dataset_count == 1:
        return f"{truncate_label(ranking.scores.index[0])}, mean of {describe_folds(ranking)}"
    return f"Mean of {ranking.dataset_count} datasets"


def describe_folds(ranking: LearnerRanking) -> str:
    """Return the seed and fold counts of `ranking`, such as "3 seeds × 5 folds"."""
    seed_count, fold_count = ranking.rows["seed"].nunique(), ranking.rows["fold"].nunique()
    return f"{format_count(seed_count, 'seed')} × {format_count(fold_count, 'fold')}"


def _describe_budget(ranking: LearnerRanking) -> str:
    return f"at a budget of {ranking.budget.display_text}"


def _get_quantity_label(ranking: LearnerRanking) -> str:
    """Return "Recall" or "Value"."""
    return ranking.metric_label.removesuffix(" in budget")


def _format_learner_label(ranking: LearnerRanking, learner: str) -> str:
    """Return `learner`, followed by a dagger if any of its folds failed."""
    return learner + (" †" if ranking.means.at[learner, "failed"] else "")


def _format_failure_note(*rankings: LearnerRanking) -> str:
    """Return the note that explains the dagger, or "" if no fold failed."""
    has_failures = any(ranking.means["failed"].any() for ranking in rankings)
    return " † Failed folds count as no recall." if has_failures else ""


def plot_recall_by_budget(rankings: Sequence[LearnerRanking], colours: Colours) -> list[Block]:
    """Plot each learner's score against the budget, for rate and daily budgets separately."""
    figures: list[Block] = []
    for suffix, group in group_by_budget_unit(rankings).items():
        first = group[0]
        scores = pd.DataFrame([ranking.means[SCORE_COLUMN] for ranking in group])
        failed_learners = {name for ranking in group for name in ranking.failed_learners}
        lines = []
        for name, colour in colours.items():
            if name in scores:
                label = f"{name} †" if name in failed_learners else name
                points = list(enumerate(scores[name]))
                lines.append(ChartSeries(label, colour, points, name in first.reference_learners))
        tick_labels = [ranking.budget.display_text for ranking in group]
        titles = (
            f"{_get_quantity_label(first)} against budget",
            f"{describe_scope(first)}.{_format_failure_note(*group)}",
        )
        y_label = f"{first.metric_label}, on test"
        chart = draw_line_chart(titles, "Alert budget", y_label, tick_labels, lines)
        figures.append(Figure(f"recall-by-budget{suffix}", chart))
    return figures


def group_by_budget_unit(rankings: Sequence[LearnerRanking]) -> dict[str, list[LearnerRanking]]:
    """Split `rankings` into rate and daily budgets, keyed by file name suffix.

    A group with fewer than two budgets is omitted, because it gives no line to plot.
    """
    groups = {
        "": [ranking for ranking in rankings if not ranking.budget.is_per_day],
        "-a-day": [ranking for ranking in rankings if ranking.budget.is_per_day],
    }
    return {suffix: group for suffix, group in groups.items() if len(group) > 1}


def plot_recall_by_conditions(
    ranking: LearnerRanking, curves: pd.DataFrame, colours: Colours
) -> list[Block]:
    """Plot each learner's score against its number of conditions, with its size curve.

    A reference learner that is opaque or too large to read is drawn as a horizontal line.
    """
    means = ranking.means.dropna(subset=[SCORE_COLUMN])
    is_reference = means.index.isin(ranking.reference_learners)
    is_reference &= ~means["conditions"].le(MAX_READABLE_CONDITIONS).to_numpy()
    readable = means[~is_reference].dropna(subset=["conditions"])
    if readable.empty:
        return []
    markers = [
        ChartSeries(
            truncate_label(_format_learner_label(ranking, name))
            + (" (ref.)" if name in ranking.reference_learners else ""),
            colours[name],
            [(max(size, 1), recall)],
        )
        for name, size, recall in readable[["conditions", SCORE_COLUMN]].itertuples()
    ]
    size_curves = _compute_size_curves(ranking, curves)
    paths = [
        ChartSeries(f"{truncate_label(name)} by size", colours[name], size_curves[name])
        for name in readable.index
        if len(size_curves.get(name, ())) > 1
    ]
    levels = []
    for name, row in means[is_reference].iterrows():
        size = (
            "opaque"
            if pd.isna(row["conditions"])
            else f"{format_quantity(row['conditions'])} conditions"
        )
        label = f"{truncate_label(_format_learner_label(ranking, name))} ({size})"
        levels.append(ChartSeries(label, colours[name], [(1, row[SCORE_COLUMN])], dashed=True))
    failure_note = _format_failure_note(ranking)
    subtitle = f"{describe_scope(ranking)}. Higher and further left is better.{failure_note}"
    titles = (
        f"{_get_quantity_label(ranking)} against conditions {_describe_budget(ranking)}",
        subtitle,
    )
    caption = (
        "A solid line joins a learner's best model of each size. They are scored on test for "
        "display only: the size was chosen on select."
    )
    x_label = "Conditions in the model (log scale)"
    chart = draw_scatter_chart(
        titles, x_label, f"{ranking.metric_label}, on test", markers, paths, levels
    )
    return [
        Figure(build_file_stem("recall-by-conditions", ranking), chart, caption if paths else "")
    ]


def _compute_size_curves(
    ranking: LearnerRanking, curves: pd.DataFrame
) -> dict[str, list[tuple[float, float]]]:
    """Return each learner's (conditions, mean test score) points at the budget of `ranking`."""
    # In older run directories, `curves` has no `amount_recall` column.
    if curves.empty or (ranking.by_amount and "amount_recall" not in curves):
        return {}
    curves = curves[curves["budget"] == ranking.budget]
    if ranking.by_amount:
        curves = curves.assign(**{SCORE_COLUMN: compute_amount_in_budget(curves)})
    size_curves = {}
    for name, rows in curves.groupby("learner"):
        table = (
            rows.groupby(["dataset", "seed", "fold", "conditions"])[SCORE_COLUMN].last().unstack()
        )
        # Forward-fill folds whose search stopped early, so every size averages the same folds.
        means = table.ffill(axis=1).fillna(0).groupby("dataset").mean().mean()
        size_curves[name] = [(size, recall) for size, recall in means.items() if size >= 1]
    return size_curves


def plot_generalisation_gap(ranking: LearnerRanking, colours: Colours) -> list[Block]:
    """Plot each learner's recall on the select and test splits."""
    finished = ranking.rows[~ranking.rows["failed"]]
    means = compute_macro_average(finished, ["learner"], ["recall", "select_recall"]).dropna()
    rows = [
        DotPlotRow(
            name,
            test_recall,
            format_percentage_points(select_recall - test_recall),
            colours[name],
            other=select_recall,
        )
        for name, test_recall, select_recall in means.reindex(ranking.means.index)
        .dropna()
        .itertuples()
    ]
    if not rows:
        return []
    titles = (
        f"Recall on select and on test {_describe_budget(ranking)}",
        "Hollow: select. Filled: test. At the right, the generalisation gap in points.",
    )
    caption = "Test far below select suggests choices that fitted noise, or data that drifted."
    chart = draw_dot_plot(titles, "Recall, mean of the finished folds", rows)
    return [Figure(build_file_stem("select-and-test", ranking), chart, caption)]


def plot_differences(ranking: LearnerRanking, colours: Colours) -> list[Block]:
    """Plot each learner's paired difference from the best learner, with its interval."""
    rows = []
    for name, test in ranking.differences.sort_values("mean", ascending=False).iterrows():
        significance = "no test possible"
        if pd.notna(test["p"]):
            significance = f"p {format_p_relation(test['p_holm'])}"
        label = _format_learner_label(ranking, name)
        text = f"{format_difference_interval(test)}, {significance}"
        mean, low, high = (100 * test[key] for key in ("mean", "low", "high"))
        rows.append(DotPlotRow(label, mean, text, colours[name], low, high))
    failure_note = _format_failure_note(ranking)
    titles = (
        f"Difference from {truncate_label(str(ranking.best_learner))} {_describe_budget(ranking)}",
        f"{describe_scope(ranking)}, with 95% intervals and Holm-adjusted p.{failure_note}",
    )
    x_label = f"{ranking.metric_label}, in percentage points"
    chart = draw_dot_plot(titles, x_label, rows, reference_lines=[0])
    return [Figure(build_file_stem("differences", ranking), chart)]


def plot_critical_difference(ranking: LearnerRanking, colours: Colours) -> list[Block]:
    """Plot the critical-difference diagram of the mean ranks."""
    failure_note = _format_failure_note(ranking)
    titles = (
        f"Mean rank over {ranking.dataset_count} datasets {_describe_budget(ranking)}",
        f"A bar joins learners that Nemenyi's test cannot tell apart (5% level).{failure_note}",
    )
    ranks = {
        _format_learner_label(ranking, name): ranking.ranks[name] for name in ranking.means.index
    }
    learner_colours = [colours[name] for name in ranking.means.index]
    chart = draw_rank_diagram(titles, ranks, learner_colours, ranking.critical_difference)
    return [Figure(build_file_stem("critical-difference", ranking), chart)]


def plot_metrics_over_time(
    ranking: LearnerRanking, periods: pd.DataFrame, colours: Colours
) -> list[Block]:
    """Plot recall and alert volume by period, for the best learners of each dated dataset."""
    if periods.empty:
        return []
    budget, references = ranking.budget, ranking.reference_learners
    figures: list[Block] = []
    for dataset, rows in periods[periods["budget"] == budget].groupby("dataset"):
        sums = rows.groupby(["period", "learner"]).sum(numeric_only=True)
        # In older run directories, `periods` has no `days` column.
        is_daily = budget.is_per_day and "days" in sums
        learners = _select_plotted_learners(ranking, dataset, rows["learner"])
        for label, numerator, denominator in (
            ("Recall", "caught", "positives"),
            ("Alerts a day", "alerts", "days") if is_daily else ("Alert rate", "alerts", "rows"),
        ):
            ratios = sums[numerator] / sums[denominator].where(sums[denominator] > 0)
            table = ratios.unstack()[learners]
            lines = [
                ChartSeries(name, colours[name], list(enumerate(table[name])), name in references)
                for name in learners
            ]
            if numerator == "alerts" and is_daily == budget.is_per_day:
                budget_line = [(0, budget), (len(table) - 1, budget)]
                lines.append(ChartSeries("the budget", "#99a1ad", budget_line))
            titles = (
                f"{label} over time {_describe_budget(ranking)}",
                f"{truncate_label(dataset)}, test rows.",
            )
            chart = draw_line_chart(
                titles,
                "Start of the period",
                label,
                list(table.index.astype(str).str[:10]),
                lines,
                include_zero=True,
                as_percent=denominator != "days",
            )
            stem = build_file_stem(f"{label.lower()} over time", ranking)
            figures.append(Figure(make_model_stem(dataset, stem), chart))
    return figures


def _select_plotted_learners(
    ranking: LearnerRanking, dataset: str, candidates: pd.Series
) -> list[str]:
    """Return the best _MAX_TIME_SERIES `candidates` on `dataset`, then the reference learners."""
    scores = ranking.all_scores.reindex([dataset]).iloc[0]
    best_first = scores.sort_values(ascending=False).index
    best_first = best_first[best_first.isin(candidates)]
    is_reference = best_first.isin(ranking.reference_learners)
    return [*best_first[~is_reference][:_MAX_TIME_SERIES], *best_first[is_reference]]
