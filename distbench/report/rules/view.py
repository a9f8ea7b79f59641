"""The `View` of the rules study."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import pandas as pd

# Preloaded for the statistical tests. A run imports this module while Ray starts, so the import
# time does not delay the report.
import scipy.special  # noqa: F401

from distbench.metrics.ranking import FIXED, SCORE_COLUMN, LearnerRanking, build_rankings
from distbench.report.formatting import make_numeric_alignment
from distbench.report.render.blocks import Block, ReportSummary, Section, Table, Tabs
from distbench.report.render.latex import PaperTable
from distbench.report.rules import mlflow_runs, page
from distbench.report.rules.changes import describe_changes
from distbench.report.rules.paper import build_paper_table
from distbench.report.rules.summary import build_summary, select_main_ranking
from distbench.report.view import PairedResults, View
from distbench.tracking.manifest import Manifest, get_learner_settings
from distbench.tracking.mlflow.runs import RunSpec
from distbench.tracking.run_directory import RunFolder

_HTML_ONLY_COLUMNS = ("Recall", "Gen. gap", "Folds over budget", "Cost of confidence")


class RulesView(View):
    """Presents a run of the rules study."""

    definitions = page.DEFINITIONS

    def __init__(self, run_directory: RunFolder) -> None:
        super().__init__(run_directory)
        config = self.manifest["config"]
        conditional_limitations = [
            text for key, text in page.LIMITATIONS_IF_UNSET.items() if not config.get(key)
        ]
        self.limitations = [*conditional_limitations, *page.LIMITATIONS]

    @cached_property
    def rankings(self) -> list[LearnerRanking]:
        return build_rankings(self.results, self.manifest["config"])

    def build_summary(self) -> ReportSummary:
        return build_summary(
            self.rankings, self.run_directory.table("overlap"), self.run_directory.table("live")
        )

    def build_sections(self) -> list[Section]:
        return page.build_sections(self.run_directory, self.rankings)

    def describe_changes(
        self, matches: list[PairedResults], before_label: str, after_label: str
    ) -> tuple[str, Table]:
        return describe_changes(matches, before_label, after_label)

    def build_headline_blocks(self, summary: ReportSummary) -> list[Block]:
        panes = {table.title: [replace(table, title="")] for table in summary.headline_tables}
        return [Tabs("Budget", panes, summary.main_table_title)]

    def select_terminal_table(self, summary: ReportSummary) -> Table | None:
        tables_by_title = {table.title: table for table in summary.headline_tables}
        table = tables_by_title.get(summary.main_table_title)
        if table is None:
            return None
        indices = [
            index for index, name in enumerate(table.header) if name not in _HTML_ONLY_COLUMNS
        ]
        # The title replaces the first column's header, which saves a line.
        header = [table.title, *(table.header[index] for index in indices[1:])]
        rows = [[row[index] for index in indices] for row in table.rows]
        return Table(header, make_numeric_alignment(header), rows, note=table.note)

    def suggest_next_command(self, path: str) -> list[str]:
        # A run on several datasets is a benchmark, and has no single model to ship.
        if not self.rankings or len(self.manifest["datasets"]) != 1:
            return super().suggest_next_command(path)
        ranking = select_main_ranking(self.rankings)
        learner = ranking.best_learner
        if (
            not learner
            or ranking.learner_flags.get(learner) == FIXED  # a fixed baseline needs no refit
            or not ranking.means.at[learner, SCORE_COLUMN]
        ):
            return super().suggest_next_command(path)
        option = [f"--learner={learner}"] if learner.startswith("-") else ["--learner", learner]
        return ["ship", path, *option, "--budget", ranking.budget.text]

    def build_paper_tables(self) -> list[PaperTable]:
        return [build_paper_table(ranking, self.manifest["config"]) for ranking in self.rankings]

    def collect_planned_results(self) -> pd.DataFrame:
        ablations = self.run_directory.table("ablations").assign(learner="the ablations")
        return pd.concat([self.results, ablations]) if len(ablations) else self.results

    def build_mlflow_children(self) -> tuple[dict[str, float], list[RunSpec]]:
        children = self.build_mlflow_dataset_runs(self.manifest, {"results": self.results})
        return mlflow_runs.compute_parent_metrics(self.results, self.rankings), children

    @classmethod
    def build_mlflow_dataset_runs(
        cls, manifest: Mapping[str, Any], tables: Mapping[str, pd.DataFrame]
    ) -> list[RunSpec]:
        settings = get_learner_settings(cast(Manifest, manifest))
        return mlflow_runs.build_learner_runs(tables["results"], settings)


VIEW = RulesView
