"""Compares the Report Gini and line count of cards, the ceiling, trees, optbinning and the EBM.

    python scripts/card_quality.py DATA [NAME ...] --out docs/results/cards.csv

DATA is a directory as for whitebox_quality.py. Every model gets the same stratified partitions,
and its final fit uses Fit and Select together. The script needs the `ebm` extra and optbinning
1.0, which requires protobuf below 7: use a separate environment, or run optbinning separately
with `--models` and `--keep`.
"""

import argparse
import hashlib
import json
import pickle
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from indexed import load_tables
from threadpoolctl import threadpool_limits

from distbench.data.dataset import Dataset
from distbench.engine.graph import Shared, substitute_references
from distbench.learners.baselines import ebm
from distbench.metrics.discrimination import compute_gini
from distbench.studies.whitebox import tasks
from distbench.studies.whitebox.config import WhiteboxSettings
from distbench.studies.whitebox.partitions import (
    Partitions,
    build_selection_design,
    make_partitions,
)
from distbench.studies.whitebox.reporting import evaluate_on_report

MODELS = ["trees", "optbinning", "ebm_light", "card_10", "card_20", "card_40", "card_80"]
# At its defaults the EBM takes longer than all the rest together.
EBM_LIGHT = ebm.Ebm(10, outer_bags=4, learning_rate=0.04, max_bins=256, max_interaction_bins=16)


@dataclass(frozen=True, eq=False)
class BenchmarkCase:
    """One dataset and seed, with its partitions and a directory for cached results."""

    data: Dataset
    partitions: Partitions
    seed: int
    cache_directory: Path

    def call_cached(self, name: str, function: Callable[..., Any], *args: Any) -> Any:
        """Return `function(*args)`, cached under `name` in `cache_directory`."""
        path = self.cache_directory / f"{name}.pickle"
        if not path.exists():
            self.cache_directory.mkdir(parents=True, exist_ok=True)
            path.write_bytes(pickle.dumps(function(*args)))
        return pickle.loads(path.read_bytes())

    @property
    def train_indices(self) -> np.ndarray:
        return np.concatenate([self.partitions.fit, self.partitions.select])

    def compute_report_gini(self, scores: np.ndarray) -> float:
        return compute_gini(self.data.y[self.partitions.report], scores, np.ones(len(scores)))


def run_whitebox_study(case: BenchmarkCase, **overrides: Any) -> dict[str, Any]:
    """Run the study's tasks serially and return its metrics. Ceiling fits are cached per case."""
    settings = WhiteboxSettings(allow_below_floor=True, **overrides)
    study_design = build_selection_design(case.data, case.partitions, settings, case.seed)
    planned_tasks = tasks.build_seed_tasks(Shared(case.data), study_design, settings, None)
    task_results: dict[Any, Any] = {}

    def resolve_arguments(args: Any) -> Any:
        return substitute_references(
            args,
            lambda argument: (
                argument.value if isinstance(argument, Shared) else task_results[argument]
            ),
        )

    for task in planned_tasks.all_tasks:
        args = resolve_arguments(task.args)
        is_shared = task.name.startswith("ceiling")
        task_results[task] = (
            case.call_cached(task.name, task.function, *args) if is_shared else task.function(*args)
        )
    report = evaluate_on_report(
        case.data,
        study_design,
        *resolve_arguments((planned_tasks.document, planned_tasks.ceiling, planned_tasks.floor)),
    )
    metric_names = ("gini", "lines", "ceiling_gini", "floor_gini", "floor_lines")
    return {name: report.metrics[name] for name in metric_names}


def measure_optbinning(case: BenchmarkCase) -> dict[str, Any]:
    """Return the Gini and line count of an optbinning scorecard. Empty bins are not counted."""
    from optbinning import BinningProcess, Scorecard
    from sklearn.linear_model import LogisticRegression

    categories = list(case.data.X.select_dtypes("category"))
    X = case.data.X.astype(dict.fromkeys(categories, object))
    process = BinningProcess(
        list(X), categorical_variables=categories, selection_criteria={"iv": {"min": 0.02}}
    )
    card = Scorecard(process, LogisticRegression(max_iter=1_000))
    # By default missing values get a weight of evidence of 0, which lowers the Gini on some tables.
    card.fit(
        X.iloc[case.train_indices],
        case.data.y[case.train_indices].astype(int),
        metric_missing="empirical",
    )
    scores = card.predict_proba(X.iloc[case.partitions.report])[:, 1]
    return {
        "gini": case.compute_report_gini(scores),
        "lines": int((card.table("detailed")["Count"] > 0).sum()),
    }


def measure_light_ebm(case: BenchmarkCase) -> dict[str, Any]:
    """Return the EBM's Gini and line count: its table entries, with equal adjacent bins merged."""
    model, inputs = EBM_LIGHT.fit(case.data.rows(case.train_indices), case.seed)
    scores = model.decision_function(
        ebm.encode_frame(case.data.X.iloc[case.partitions.report], inputs)
    )
    line_count = 1
    for table in model.term_scores_:
        used = table[(slice(1, -1),) * table.ndim]  # drop the bins for missing and unseen values
        axis_views = (
            np.moveaxis(used, axis, 0).reshape(length, -1) for axis, length in enumerate(used.shape)
        )
        line_count += np.prod([1 + np.diff(rows, axis=0).any(axis=1).sum() for rows in axis_views])
    return {"gini": case.compute_report_gini(scores), "lines": int(line_count)}


def measure_model(case: BenchmarkCase, model: str) -> dict[str, Any]:
    if model.startswith("card_"):
        return run_whitebox_study(case, max_lines=int(model.removeprefix("card_")))
    return {
        "trees": run_whitebox_study,
        "optbinning": measure_optbinning,
        "ebm_light": measure_light_ebm,
    }[model](case)


def compare_models(options: argparse.Namespace, cache_directory: Path) -> Iterator[dict[str, Any]]:
    """Yield one record of metrics per table, seed and model."""
    for name, loaded in load_tables(options.data, options.names, options.max_rows):
        data = loaded.dataset
        for seed in options.seeds:
            partitions = make_partitions(data.y, seed=seed)
            identity = [
                loaded.sha256,
                list(data.X),
                data.row.tolist(),
                partitions.to_provenance(),
                seed,
            ]
            key = hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:16]
            case = BenchmarkCase(data, partitions, seed, cache_directory / f"{name}-{key}")
            for model in options.models:
                metrics = case.call_cached(model, measure_model, case, model)
                yield {"table": name, "seed": seed, "model": model} | metrics


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="*", help="tables to run; by default all in the index")
    parser.add_argument("--models", nargs="+", default=MODELS, help=" ".join(MODELS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--max-rows", type=int, default=20_000)
    parser.add_argument("--keep", type=Path, help="a directory that caches results between runs")
    parser.add_argument("--out", type=Path, help="a CSV file for the metrics")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    with TemporaryDirectory() as temporary_directory, threadpool_limits(1):
        table = pd.DataFrame(compare_models(options, options.keep or Path(temporary_directory)))
    if options.out:
        table.round(5).to_csv(options.out, index=False)
    means = table.drop(columns=["table", "seed"]).groupby("model", sort=False).mean()
    print(means.round(4).to_string())


if __name__ == "__main__":
    main()
