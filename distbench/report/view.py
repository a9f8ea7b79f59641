"""The interface through which a study is presented in the terminal, in HTML and in MLflow."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from importlib.util import find_spec
from typing import Any, ClassVar

import pandas as pd

from distbench.core.errors import InputError
from distbench.report.render.blocks import Block, ReportSummary, Section, Table
from distbench.report.render.latex import PaperTable
from distbench.tracking.mlflow.runs import RunSpec, make_parent_run
from distbench.tracking.run_directory import RunFolder


@dataclass(frozen=True)
class PairedResults:
    """One dataset's results in two runs, on the seeds whose splits are equal."""

    dataset: str
    before: pd.DataFrame
    after: pd.DataFrame
    config: Mapping[str, Any]  # of the earlier run


class View(ABC):
    """Presents one run directory.

    Each study subclasses it, and exposes the subclass as `distbench.report.<study>.view.VIEW`.
    """

    definitions: ClassVar[str]  # a paragraph below the headline table
    limitations: Sequence[str]

    def __init__(self, run_directory: RunFolder) -> None:
        self.run_directory, self.manifest, self.results = (
            run_directory,
            run_directory.manifest(),
            run_directory.results,
        )

    @abstractmethod
    def build_summary(self) -> ReportSummary:
        """Return the findings and headline tables."""
        ...

    @abstractmethod
    def build_sections(self) -> list[Section]:
        """Return the study's sections of the HTML report."""
        ...

    @abstractmethod
    def describe_changes(
        self, matches: list[PairedResults], before_label: str, after_label: str
    ) -> tuple[str, Table]:
        """Return a sentence and a table on how the results in `matches` differ between two runs.

        The first cell of an unchanged row has the tone "muted".
        """

    @abstractmethod
    def build_mlflow_children(self) -> tuple[dict[str, float], list[RunSpec]]:
        """Return the metrics of the MLflow parent run, and its child runs."""

    @classmethod
    def build_mlflow_dataset_runs(
        cls, manifest: Mapping[str, Any], tables: Mapping[str, pd.DataFrame]
    ) -> list[RunSpec]:
        """Return the child runs of the datasets in `tables`, which are logged while the study runs.

        `manifest` has only the keys that precede any fit. By default, children appear at the end.
        """
        return []

    def build_headline_blocks(self, summary: ReportSummary) -> list[Block]:
        """Return the headline tables of `summary`, laid out for the HTML report."""
        return [*summary.headline_tables]

    def select_terminal_table(self, summary: ReportSummary) -> Table | None:
        """Return the one table of `summary` that the terminal shows, if any."""
        return next(iter(summary.headline_tables), None)

    def suggest_next_command(self, path: str) -> list[str]:
        """Return the arguments of the `distbench` command to suggest for the run at `path`."""
        return ["report", path, "--paper"] if self.results["status"].eq("ok").any() else []

    def build_paper_tables(self) -> list[PaperTable]:
        """Return the tables that `report --paper` writes as LaTeX."""
        return []

    def collect_planned_results(self) -> pd.DataFrame:
        """Return one row per planned result, with its `status` and `error`."""
        return self.results

    def build_mlflow_runs(self) -> list[RunSpec]:
        """Return the MLflow parent run, followed by its child runs."""
        metrics, children = self.build_mlflow_children()
        parent = make_parent_run(self.manifest, metrics)
        tags = {**parent.tags, "distbench.run_directory": str(self.run_directory.path)}
        return [replace(parent, tags=tags), *children]


def import_view_class(study: str) -> type[View]:
    """Return the view class of `study`. Raise InputError if the study is unknown."""
    package = f"{__package__}.{study}"
    if not (study.isidentifier() and find_spec(package)):
        raise InputError(f"This version of distbench has no study {study!r}. Upgrade distbench.")
    return import_module(f"{package}.view").VIEW


def load_view(run_directory: RunFolder) -> View:
    """Return the view of `run_directory`, chosen by the study in its manifest."""
    return import_view_class(run_directory.manifest()["study"])(run_directory)
