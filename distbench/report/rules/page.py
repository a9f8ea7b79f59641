"""The sections of the HTML report of the rules study."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from textwrap import shorten

import pandas as pd

from distbench.metrics.budget import Budget
from distbench.metrics.comparison import MIN_DATASETS
from distbench.metrics.ranking import SCORE_COLUMN, LearnerRanking
from distbench.report.formatting import format_count, format_percentage
from distbench.report.groups import build_groups_section
from distbench.report.render.blocks import Block, CodeBlock, Details, Section, Tabs
from distbench.report.rules import figures
from distbench.report.rules.headline import format_budget_title
from distbench.report.rules.sections import costs, live_rules, tuning
from distbench.report.rules.sections.ablations import build_ablation_tables
from distbench.report.rules.sections.incumbent import build_overlap_tables
from distbench.report.rules.sections.statistics import (
    build_score_matrix_blocks,
    build_significance_blocks,
)
from distbench.report.rules.summary import describe_ranking, select_main_ranking
from distbench.tracking.manifest import get_learner_settings
from distbench.tracking.run_directory import RunFolder

_MAX_MODEL_LINES, _MAX_LINE_LENGTH = 30, 600

DEFINITIONS = (
    "Recall in budget is the share of test positives caught when only the budget can be reviewed, "
    "so overshooting wins nothing. Rankings use it, or with `maximise: amount` the same share of "
    "their value. Gen. gap is recall on select minus recall on "
    "test, in points. A reference (ref.) is the ceiling, or a model that is opaque or too large to "
    "read."
)
LIMITATIONS = (
    "A learner that emits a score can hit almost any alert rate. A rule set cannot: it fires or "
    "it does not, and may leave part of the budget unused. Read recall beside the alert rate.",
    "A larger size cap gives more room to overfit select. The generalisation gap shows how much.",
    "Conditions count the tests in a model as written. They are only a guide to how hard it is "
    "to read.",
    "A difference that is not significant may still be real. Each budget is tested on its own, "
    "and the results hold for these settings and these data.",
)
# Limitations that apply only if the config key is not set.
LIMITATIONS_IF_UNSET = {
    "tune": "The learners did not all get the same search over their settings; `tune: 8` gives "
    "them one.",
    "candidate_rules": "Equal trees is not equal candidate rules: learners take different numbers "
    "of rules from a tree. `candidate_rules` gives every rule miner the same number.",
}
_OVER_TIME_INTRO = (
    "The best learners, period by period. Each fold's model and threshold were fixed before its "
    "test rows begin. A period with few positives is noisy."
)
_TUNING_INTRO = (
    "Each fold chose its settings for each budget, without its test rows. After each value is the "
    "number of folds that chose it. trials.csv has every trial."
)
_ABLATIONS_INTRO = (
    "Each study changes one step of steered_rules, on the same folds. Its first arm is the method "
    "as it stands, and the others are compared with that."
)
_RULES_INTRO = (
    "Each model is from the fold with the most training rows, as an example of what it finds. The "
    "column model_text of results.csv has every fold's in full. Rules joined by OR score 1 where "
    "any of them holds."
)


def build_sections(run_directory: RunFolder, rankings: Sequence[LearnerRanking]) -> list[Section]:
    """Return the sections for `run_directory`, with one tab per budget in `rankings`."""
    if not rankings:
        return []
    main_ranking = select_main_ranking(rankings)
    colours = figures.assign_colours([main_ranking, *rankings])
    settings = get_learner_settings(run_directory.manifest())
    read_table = run_directory.table

    def build_tabs(build: Callable[[LearnerRanking], Sequence[Block]], *intro: str) -> list[Block]:
        """Return `intro` and a tab per budget for which `build` returns blocks, if any."""
        panes = {}
        for ranking in rankings:
            if blocks := build(ranking):
                panes[format_budget_title(ranking)] = blocks
        return [*intro, Tabs("Budget", panes, format_budget_title(main_ranking))] if panes else []

    def build_models(ranking: LearnerRanking) -> list[Block]:
        best_only = ranking is not main_ranking and ranking.dataset_count > 1
        return _build_model_blocks(ranking, best_only)

    plot_sizes = partial(
        figures.plot_recall_by_conditions, curves=read_table("curves"), colours=colours
    )
    plot_periods = partial(
        figures.plot_metrics_over_time, periods=read_table("periods"), colours=colours
    )
    build_tuning = partial(tuning.build_tuning_tables, settings=settings)
    build_ablations = partial(build_ablation_tables, read_table("ablations"))
    blocks_by_title = {
        "Recall and size": [
            *build_tabs(plot_sizes),
            *figures.plot_recall_by_budget(rankings, colours),
        ],
        "The live rules": [
            *build_tabs(live_rules.build_combined_tables),
            *live_rules.build_live_rule_tables(read_table("live")),
        ],
        "Money": [
            *costs.build_saving_figures(rankings, colours),
            *build_tabs(costs.build_cost_tables),
        ],
        "Significance": build_tabs(partial(build_significance_blocks, colours=colours)),
        "By dataset": _describe_each_dataset(main_ranking) + build_tabs(build_score_matrix_blocks),
        "Against the incumbent": build_tabs(partial(build_overlap_tables, read_table("overlap"))),
        "Generalisation": build_tabs(partial(figures.plot_generalisation_gap, colours=colours)),
        "Tuning": build_tabs(build_tuning, _TUNING_INTRO),
        "Over time": build_tabs(plot_periods, _OVER_TIME_INTRO),
        "Ablations": build_tabs(build_ablations, _ABLATIONS_INTRO),
        "The rules": build_tabs(build_models, _RULES_INTRO),
    }
    sections = [Section(title, blocks) for title, blocks in blocks_by_title.items()]
    return [*sections, _load_groups_section(run_directory)]


def _load_groups_section(run_directory: RunFolder) -> Section:
    if len(groups := run_directory.table("groups")):
        groups = groups.assign(budget=[Budget(budget).display_text for budget in groups["budget"]])
    return build_groups_section(
        groups, run_directory.table("proxies"), by=["dataset", "learner", "budget"]
    )


def _describe_each_dataset(ranking: LearnerRanking) -> list[Block]:
    """Return a paragraph per dataset, if there are several but too few for rank tests."""
    if not 1 < ranking.dataset_count < MIN_DATASETS:
        return []
    paragraphs: list[Block] = []
    for dataset in ranking.scores.index:
        dataset_rows = ranking.rows[ranking.rows["dataset"] == dataset]
        sentences, _ = describe_ranking(replace(ranking, rows=dataset_rows))
        paragraphs.append(" ".join(sentences))
    return paragraphs


def _build_model_blocks(ranking: LearnerRanking, best_only: bool) -> list[Block]:
    """Return an example model per dataset and learner, from the fold with most training rows.

    With `best_only`, only each dataset's best model is shown, to limit the size of the page.
    """
    rows = ranking.rows
    hidden = ranking.reference_learners - ranking.learner_flags.keys()
    rows = rows[rows["model_text"].fillna("").ne("") & ~rows["learner"].isin(hidden)]
    by_train_size = rows.sort_values(["train_rows", "seed", "fold"], ascending=[False, True, True])
    examples = by_train_size.drop_duplicates(["dataset", "learner"])
    scores = ranking.all_scores.stack().rename("mean_score")
    best_first = examples.join(scores, on=["dataset", "learner"]).sort_values(
        ["mean_score", "conditions"], ascending=[False, True]
    )
    models: dict[str, list[Block]] = {dataset: [] for dataset in rows["dataset"].unique()}
    for row in best_first.to_dict("records"):
        blocks = models[row["dataset"]]
        if not (best_only and blocks):
            blocks.append(_build_model_details(row, is_open=not blocks))
    if len(ranking.all_scores) == 1:
        return [model for blocks in models.values() for model in blocks]
    return [Details(dataset, blocks) for dataset, blocks in models.items()]


def _build_model_details(row: dict, is_open: bool) -> Details:
    """Return the model text of the fold result `row`, truncated if long, with its test metrics."""
    lines = row["model_text"].splitlines()
    if len(lines) > _MAX_MODEL_LINES:
        lines[_MAX_MODEL_LINES:] = [
            f"… and {format_count(len(lines) - _MAX_MODEL_LINES, 'more line')}"
        ]
    lines = [
        line if len(line) <= _MAX_LINE_LENGTH else shorten(line, _MAX_LINE_LENGTH) for line in lines
    ]
    threshold = row.get("threshold")
    alert_note = (
        "It raises no alert."
        if pd.isna(threshold)
        else f"A score of {threshold:.4g} or more raises an alert."
    )
    score = format_percentage(row[SCORE_COLUMN])
    description = (
        f"Seed {row['seed']}, fold {row['fold']}: {score} caught in budget, at an alert rate of "
        f"{row['alert_rate']:.2%}. {alert_note}"
    )
    summary = f"{row['learner']}: {format_count(int(row['conditions']), 'condition')}"
    return Details(summary, [CodeBlock("\n".join(lines)), description], is_open)
