"""The `run` operation: plans a study, executes it, writes the run directory and logs to MLflow."""

import time
from collections.abc import Mapping
from contextlib import ExitStack
from datetime import UTC, datetime
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from distbench.config import load_config
from distbench.core.errors import RunError
from distbench.studies.study import Study
from distbench.tracking.mlflow.tracker import Tracker
from distbench.tracking.run_directory import (
    RunFolder,
    check_run_directory_available,
    make_run_directory_path,
)
from distbench.tracking.secrets import SecretRedactor
from distbench.workflow.live_run import LiveRun
from distbench.workflow.progress import ProgressListener

if TYPE_CHECKING:
    from distbench.engine.runner import Engine
    from distbench.workflow.planning import RunPlan

RUNS_DIRECTORY = Path("runs")
CACHE_DIRECTORY = RUNS_DIRECTORY / ".cache"


def run(config: Mapping[str, Any] | str | Path, **overrides: Any) -> RunFolder:
    """Run a study and write its run directory.

    A failed fit raises nothing: it is a row of the `results` table, with its reason.

    Parameters
    ----------
    config : mapping, str or Path
        The config keys, or the path of a YAML file that holds them.
    **overrides
        Config keys that replace those in `config`, such as `seeds`, `out` or `workers`. The
        valid keys depend on the study.

    Returns
    -------
    RunFolder
        The finished run, with its tables, models and manifest.

    Raises
    ------
    InputError
        If the config or the data is invalid. It is raised before any task starts.
    RunError
        If the infrastructure fails, for example on a full disk.
    """
    return run_study(load_config(config, **overrides), ProgressListener())


def run_study(config: Study, listener: ProgressListener, plan: RunPlan | None = None) -> RunFolder:
    """Run a validated `config`, reporting to `listener`. `plan` is built if it is not given.

    Imports are deferred so that they overlap with the startup of MLflow and Ray.
    """
    start_time, start_date = time.perf_counter(), datetime.now(UTC)
    with ExitStack() as stack:
        tracker = None
        if config.mlflow:
            tracker = stack.enter_context(Tracker(config.study, config.mlflow_rows))
        from distbench.workflow.planning import make_plan

        plan = plan or make_plan(config, listener.on_dataset_loaded)
        output_directory = choose_output_directory(config, plan.id)
        engine = stack.enter_context(create_engine(config))
        live_run = LiveRun(tracker, plan, start_date)
        with listener.track_tasks(plan.task_count) as on_task_done:
            if plan.task_count:
                engine.warm_up()
            from distbench.report.view import import_view_class
            from distbench.workflow.run_output import write_run

            import_view_class(config.study)
            graphs = map(itemgetter(1), plan.iter_graphs())
            dataset_results = {}
            for name, results in engine.run(graphs, live_run.count_tasks(on_task_done)):
                dataset_results[name] = results
                live_run.log_dataset(name, results)
            nodes, late_modules = engine.get_nodes(), engine.get_late_modules()
        engine.begin_shutdown()
        seconds = time.perf_counter() - start_time
        run_directory = write_run(
            output_directory, plan, dataset_results, nodes, late_modules, seconds, live_run.run_id
        )
        record_run(run_directory, output_directory, tracker, listener)
    return run_directory


def choose_output_directory(config: Study, plan_id: str) -> Path:
    """Return `config.out` or a new path under `runs/`. Raises InputError if it is occupied."""
    directory = config.out or make_run_directory_path(RUNS_DIRECTORY.absolute(), config.study)
    check_run_directory_available(directory, plan_id)
    return directory


def create_engine(config: Study) -> Engine:
    """Return an engine for the execution keys of `config` that redacts secrets in tracebacks."""
    from distbench.engine.runner import Engine

    cache_dir = (config.cache_dir or CACHE_DIRECTORY.absolute()) if config.cache else None
    preload = config.list_worker_imports()
    redactor = SecretRedactor.from_settings(config.to_recorded_config().get("learners"))
    return Engine(
        config.workers, config.address, config.serial, cache_dir, preload, redactor.redact_traceback
    )


def record_run(
    run_directory: RunFolder,
    output_directory: Path,
    tracker: Tracker | None,
    listener: ProgressListener,
) -> None:
    """Log a finished run to `tracker`, and warn if it is not in `output_directory`.

    An MLflow failure is only a warning, because the results are already on disk.
    """
    if run_directory.path != output_directory:
        listener.on_warning(
            f"{output_directory} holds other results, so this run is in {run_directory.path}."
        )
    if tracker is None:
        return
    from distbench.report.view import load_view

    try:
        runs = load_view(run_directory).build_mlflow_runs()
        run_id = tracker.log_runs(run_directory.local_path, runs)
    except RunError as error:
        listener.on_warning(
            f"{error} The results are saved. Run `distbench log {run_directory.path}` to retry."
        )
    else:
        listener.on_note(f"Logged to MLflow as runs:/{run_id}")
