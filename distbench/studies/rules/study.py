"""The `Study` implementation of the rules study."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from distbench.data.source import Source
from distbench.learners.catalog import LearnerSpec, find_missing_package
from distbench.studies.rules.config import RulesSettings
from distbench.studies.study import Seeds, Study

if TYPE_CHECKING:
    import pandas as pd

    from distbench.data.dataset import Dataset
    from distbench.data.load import LoadedDataset
    from distbench.data.splits import RowSplit
    from distbench.engine.graph import Graph
    from distbench.studies.results import DatasetResults, RefitRequest, RefitResult


class RulesStudy(Study, RulesSettings):
    """A validated config with `study: rules`."""

    status_tables: ClassVar = ("results", "ablations")

    study: Literal["rules"] = "rules"
    seeds: Seeds = (0, 1, 2)

    def build_graph(self, dataset: Dataset) -> Graph[DatasetResults]:
        from distbench.studies.rules.plan import build_rules_graph

        return build_rules_graph(
            dataset, self, self.seeds, gap_days=self.gap_days, timeout=self.timeout
        )

    def load_dataset(self, source: Source, max_rows: int | None = None) -> LoadedDataset:
        from distbench.data.load import load
        from distbench.studies.rules.fixed_baselines import load_fixed_baseline
        from distbench.studies.rules.live_rules import compute_live_alerts

        baseline_files = {
            spec.label: spec.file for spec in self.learners if spec.is_fixed_baseline and spec.file
        }

        def add_baselines_and_live_rules(
            dataset: Dataset, table: pd.DataFrame, sha256: str, notes: list[str]
        ) -> Dataset:
            baselines = {
                name: load_fixed_baseline(path, dataset, table, sha256, notes)
                for name, path in baseline_files.items()
            }
            if source.live_rules_file:
                alerts = compute_live_alerts(source.live_rules_file, dataset, table, notes)
                dataset = replace(dataset, live_rule_alerts=alerts)
            return replace(dataset, fixed_baselines=baselines)

        return load(source, max_rows, self.mirror, add_baselines_and_live_rules)

    def build_excluded_results(self, reason: str) -> DatasetResults:
        from distbench.studies.rules.plan import build_excluded_results

        return build_excluded_results(self, self.seeds, reason)

    def make_splits(self, dataset: Dataset) -> list[RowSplit]:
        from distbench.data.splits import outer_folds

        return outer_folds(dataset, self.folds, self.seeds[0], self.gap_days)

    def compute_statistics(self, results: pd.DataFrame) -> dict[str, pd.DataFrame]:
        from distbench.metrics.ranking import build_ranking_tables

        return build_ranking_tables(results, self.to_recorded_config())

    def refit_model(self, request: RefitRequest) -> RefitResult:
        from distbench.studies.rules.shipping.final_model import refit_model

        return refit_model(self, self, request)

    @property
    def learner_specs(self) -> tuple[LearnerSpec, ...]:
        return self.learners

    def resolve_learner_settings(self) -> dict[str, dict[str, Any]]:
        from distbench.learners.inspection import collect_settings
        from distbench.studies.rules.plan import list_learner_trials

        settings_by_label = {}
        for spec in self.learners:
            is_trainable = not (spec.is_fixed_baseline or find_missing_package(spec))
            learner_trials = list_learner_trials(spec, self) if is_trainable else []
            overrides = dict(learner_trials[0].settings) if len(learner_trials) == 1 else {}
            settings_by_label[spec.label] = collect_settings(
                self.apply_candidate_limit(spec).model_copy(update=overrides)
            )
        return settings_by_label

    def map_learner_specs(self, transform: Callable[[LearnerSpec], LearnerSpec]) -> Self:
        return self.model_copy(update={"learners": tuple(map(transform, self.learners))})


STUDY = RulesStudy
