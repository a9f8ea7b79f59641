"""The `View` of the whitebox study."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from distbench.report.render.blocks import ReportSummary, Section, Table
from distbench.report.render.latex import PaperTable
from distbench.report.view import PairedResults, View
from distbench.report.whitebox import page
from distbench.report.whitebox.changes import describe_changes
from distbench.report.whitebox.figures import get_grid_axes
from distbench.report.whitebox.paper import build_paper_tables
from distbench.report.whitebox.summary import build_summary, ensure_metric_columns, get_model_path
from distbench.tracking.mlflow.runs import RunSpec, compute_finite_means, make_learner_run


class WhiteboxView(View):
    """Presents a run of the whitebox study."""

    definitions, limitations = page.DEFINITIONS, page.LIMITATIONS

    def build_summary(self) -> ReportSummary:
        max_lines = self.manifest["config"].get("max_lines")
        return build_summary(self.results, self.run_directory.table("checks"), max_lines)

    def build_sections(self) -> list[Section]:
        return page.build_sections(self.run_directory, ensure_metric_columns(self.results))

    def describe_changes(
        self, matches: list[PairedResults], before_label: str, after_label: str
    ) -> tuple[str, Table]:
        return describe_changes(matches, before_label, after_label)

    def suggest_next_command(self, path: str) -> list[str]:
        if len(self.manifest["datasets"]) == 1 and "model" in self.results:
            for _, run in ensure_metric_columns(self.results).dropna(subset="model").iterrows():
                has_card = pd.notna(run["lines"]) or run["model"] == run.get("floor_model")
                format_arguments = ["--format", "scorecard"] if has_card else []
                return ["export", f"{path}/{get_model_path(run, 'model')}", *format_arguments]
        return super().suggest_next_command(path)

    def build_paper_tables(self) -> list[PaperTable]:
        dated_datasets = [
            name
            for name, metadata in self.manifest["datasets"].items()
            if any(column["role"] == "date" for column in metadata["columns"])
        ]
        return build_paper_tables(ensure_metric_columns(self.results), dated_datasets)

    def build_mlflow_children(self) -> tuple[dict[str, float], list[RunSpec]]:
        tables = {
            "results": self.results,
            "selection_curve": self.run_directory.table("selection_curve"),
        }
        headline = self.results.filter(["gini", "retention_pct", "floor_ratio_pct"])
        return compute_finite_means(headline), self.build_mlflow_dataset_runs(self.manifest, tables)

    @classmethod
    def build_mlflow_dataset_runs(
        cls, manifest: Mapping[str, Any], tables: Mapping[str, pd.DataFrame]
    ) -> list[RunSpec]:
        children, config = [], manifest["config"]
        settings = {key: config[key] for key in config if key not in ("study", "datasets")}
        for dataset, seed_results in tables["results"].groupby("dataset", sort=False):
            metrics = compute_finite_means(
                seed_results.drop(columns="seed").select_dtypes("number")
            )
            children.append(
                make_learner_run(dataset, "whitebox", settings, metrics, seed_results["status"])
            )
        curve = tables.get("selection_curve", pd.DataFrame())
        return [*children, *_build_configuration_runs(curve)]


def _build_configuration_runs(curve: pd.DataFrame) -> Iterator[RunSpec]:
    """Yield an MLflow run per dataset and configuration of `curve`, averaged over seeds."""
    if curve.empty:
        return
    names = ["dataset", *get_grid_axes(curve), "monotone"]
    metrics = curve.drop(columns=["seed", *names]).select_dtypes(["number", "bool"])
    keys = [curve[key] for key in names]
    size_template = (
        "{trees} trees, depth {depth}" if "trees" in names else "{max_lines} lines, pairs {pairs}"
    )
    for values, seed_results in metrics.groupby(keys, sort=False, dropna=False):
        params = dict(zip(names, map(str, values), strict=True))
        name = f"alpha {{alpha}}, {size_template} on {{dataset}}".format(**params)
        yield RunSpec(
            name, params, compute_finite_means(seed_results), {"distbench.kind": "configuration"}
        )


VIEW = WhiteboxView
