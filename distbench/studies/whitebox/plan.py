"""Builds the task graph of the whitebox study for one dataset, and its result tables."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import cast

import pandas as pd

from distbench.data.dataset import Dataset
from distbench.data.splits import RowSplit, build_splits_table
from distbench.engine.graph import Graph, Outcome, Shared, Task
from distbench.evaluation.groups import build_proxy_table
from distbench.model.artifact.runtime import Artifact
from distbench.studies.results import DatasetResults, get_column_dtypes
from distbench.studies.whitebox import tasks
from distbench.studies.whitebox.config import WhiteboxSettings
from distbench.studies.whitebox.partitions import build_selection_design, split_partitions
from distbench.studies.whitebox.records import WhiteboxResultRow
from distbench.studies.whitebox.reporting import count_partition_rows, evaluate_on_report
from distbench.studies.whitebox.tasks import SeedTasks

_REPORT_STEP = "report"


def build_whitebox_graph(
    dataset: Dataset,
    settings: WhiteboxSettings,
    seeds: Sequence[int],
    *,
    gap_days: float = 0,
    timeout: float | None = None,
) -> Graph[DatasetResults]:
    """Return a graph that runs the protocol once per seed, ending with the evaluation on Report."""
    settings = tasks.resolve_settings(dataset, settings)
    proxies = DatasetResults({"proxies": build_proxy_table(dataset)} if dataset.protected else {})
    shared_dataset, label_dataset = Shared(dataset, given_away=True), dataset.drop_features()
    runs: list[tuple[SeedTasks, Task]] = []
    graph_tasks: list[Task] = []
    for seed in seeds:
        parts = split_partitions(dataset, settings.shares, seed, gap_days)
        selection_design = build_selection_design(dataset, parts, settings, seed, gap_days)
        seed_tasks = tasks.build_seed_tasks(shared_dataset, selection_design, settings, timeout)
        models = (seed_tasks.document, seed_tasks.ceiling, seed_tasks.floor)
        args, cost = (shared_dataset, seed_tasks.design, *models), seed_tasks.document.cost
        report_task = Task(f"{_REPORT_STEP}, seed {seed}", evaluate_on_report, args, cost, timeout)
        runs.append((seed_tasks, report_task))
        graph_tasks += [*seed_tasks.all_tasks, report_task]

    def collect_results(outcomes: Mapping[Task, Outcome]) -> DatasetResults:
        seed_results = [
            _build_seed_results(label_dataset, settings, *run, outcomes) for run in runs
        ]
        return _concatenate_results([*seed_results, proxies])

    return Graph(graph_tasks, collect_results)


def build_excluded_results(
    settings: WhiteboxSettings, seeds: Sequence[int], reason: str
) -> DatasetResults:
    """Return the planned result rows of a skipped dataset, marked `excluded` with `reason`."""
    rows: list[WhiteboxResultRow] = [
        {"seed": seed, "status": "excluded", "error": reason} for seed in seeds
    ]
    return DatasetResults({"results": _build_results_table(rows)})


def _build_seed_results(
    dataset: Dataset,
    settings: WhiteboxSettings,
    seed_tasks: SeedTasks,
    report_task: Task,
    outcomes: Mapping[Task, Outcome],
) -> DatasetResults:
    """Return one seed's tables, model documents and warnings, even if its tasks failed."""
    selection_design = seed_tasks.design.value
    seed, parts = selection_design.seed, selection_design.partitions
    step_names = seed_tasks.step_names | {report_task: _REPORT_STEP}
    row: WhiteboxResultRow = {
        "seed": seed,
        "status": "ok",
        "error": "",
        "split": parts.method,
        "left_out": parts.left_out,
        "selection": "nested" if selection_design.nested else "holdout",
        "seconds": sum(outcomes[task].seconds for task in step_names),
    }
    row |= cast(
        WhiteboxResultRow, count_partition_rows(dataset, selection_design, with_report=False)
    )
    splits = build_splits_table(dataset, RowSplit(parts.parts))
    splits.insert(0, "fold", 0)
    tables, models, warnings = {"splits": splits}, {}, []
    selection = outcomes[seed_tasks.selection].value
    floor = outcomes[seed_tasks.floor].value if isinstance(seed_tasks.floor, Task) else None
    # If the floor's card failed to compile, the seed is reported as failed instead.
    has_floor = bool(floor) or settings.floor != "woe"
    is_below_floor = selection is not None and not selection.should_ship and has_floor
    if selection:
        row |= cast(WhiteboxResultRow, asdict(selection.ranking.selected))
        row["select_gini"] = selection.ranking.gini
        row["select_floor_gini"] = selection.floor["select_gini"]
        tables["selection_curve"] = selection.ranking.curve
        tuned_ceiling = outcomes[seed_tasks.search].value if seed_tasks.search else None
        # With the status `below_floor`, the floor note is the row's error instead of a warning.
        warnings = tasks.collect_selection_notes(
            dataset,
            selection_design,
            selection,
            settings,
            tuned_ceiling,
            include_floor_note=not is_below_floor,
        )
    if evaluation := outcomes[report_task].value:
        floor = evaluation.floor
        row |= evaluation.metrics
        row["model"] = f"whitebox--seed{seed}"
        models[row["model"]] = evaluation.document
        tables |= {"bands": evaluation.bands, "cutoffs": evaluation.cutoffs}
        tables["checks"] = pd.DataFrame(map(asdict, evaluation.checks))
        if evaluation.scorecard is not None:
            tables["scorecard"] = evaluation.scorecard
        optional = {"incumbents": evaluation.incumbents, "groups": evaluation.groups}
        tables |= {name: table for name, table in optional.items() if len(table)}
    elif is_below_floor:
        row |= {"status": "below_floor", "error": tasks.describe_below_floor(selection)}
    else:
        # Tasks are in dependency order, so the first failure is a root cause.
        failed_task = next(task for task in step_names if outcomes[task].status != "ok")
        outcome = outcomes[failed_task]
        row |= {"status": outcome.status, "error": f"{step_names[failed_task]}: {outcome.error}"}
    if floor:
        tables["floor_scorecard"] = card = Artifact.from_document(floor).to_scorecard()
        row |= {"floor_model": f"woe_floor--seed{seed}", "floor_lines": len(card)}
        models[row["floor_model"]] = floor
        if row["status"] == "below_floor":
            row |= {"model": row["floor_model"], "artifact_hash": floor["hash"]}
    tables = {name: table.assign(seed=seed)[["seed", *table]] for name, table in tables.items()}
    return DatasetResults({"results": _build_results_table([row]), **tables}, models, warnings)


def _build_results_table(rows: list[WhiteboxResultRow]) -> pd.DataFrame:
    types = get_column_dtypes(WhiteboxResultRow)
    return pd.DataFrame(rows, columns=list(types)).astype(types)


def _concatenate_results(seed_results: Sequence[DatasetResults]) -> DatasetResults:
    """Concatenate the tables of `seed_results`, and merge their models and distinct warnings."""
    names = dict.fromkeys(name for results in seed_results for name in results.tables)
    return DatasetResults(
        {
            name: pd.concat(
                [results.tables.get(name) for results in seed_results], ignore_index=True
            )
            for name in names
        },
        {key: model for results in seed_results for key, model in results.models.items()},
        list(dict.fromkeys(warning for results in seed_results for warning in results.warnings)),
    )
