"""The MLflow record of a study or an evaluation. Each write can be repeated after a failure."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from distbench.core.errors import RunError
from distbench.tracking.evaluation import list_evaluation_files
from distbench.tracking.manifest import MANIFEST_FILE_NAME
from distbench.tracking.mlflow import writes
from distbench.tracking.mlflow.runs import (
    COMMIT_TAG,
    DATASETS_DONE_METRIC,
    INHERITED_PARAMS,
    KIND_TAG,
    PARENT_TAG,
    PROGRESS_METRIC,
    RUN_ID_TAG,
    RunSpec,
    sanitize_key,
)
from distbench.tracking.mlflow.split_hashes import SPLIT_HASHES_FILE_NAME, read_split_hashes
from distbench.tracking.mlflow.table_view import save_table_view
from distbench.tracking.run_directory import ROW_TABLES, RunFolder

# A live parent logs its progress at least this often, which serves as its heartbeat.
HEARTBEAT_SECONDS = 30
_HEARTBEAT_TIMEOUT_MS = 10 * HEARTBEAT_SECONDS * 1000
_DAY_MS = 86_400_000
_COMPLETE_STATUSES = ("FINISHED", "FAILED")


class StudyRecord:
    """The parent run for `spec` with its children. It is created if the experiment lacks it."""

    def __init__(self, client: Any, experiment_id: str, spec: RunSpec) -> None:
        self._client, self._experiment_id, self._spec = client, experiment_id, spec
        runs = writes.iter_runs(client, experiment_id, {RUN_ID_TAG: spec.tags[RUN_ID_TAG]})
        parent = next(runs, None) or writes.create_run(client, experiment_id, spec)
        self.run_id: str = parent.info.run_id
        self._is_complete = parent.info.status in _COMPLETE_STATUSES
        if not self._is_complete:
            writes.update_run(client, parent, replace(spec, metrics={}))
        self._parent = client.get_run(self.run_id)
        children = writes.iter_runs(client, experiment_id, {PARENT_TAG: self.run_id})
        self._children = {child.info.run_id: child for child in children}
        self._child_ids = {
            _make_child_key(child.info.run_name, child.data.params): run_id
            for run_id, child in self._children.items()
        }

    def log_progress(self, progress_pct: float, datasets_done: int) -> None:
        """Log a point of the progress metrics. Its step is the seconds since the start."""
        from mlflow.entities import Metric

        values = {PROGRESS_METRIC: progress_pct, DATASETS_DONE_METRIC: datasets_done}
        metrics = [
            Metric(key, value, writes.get_time_ms(), self._get_step())
            for key, value in values.items()
        ]
        self._client.log_batch(self.run_id, metrics, synchronous=True)

    def set_running(self) -> None:
        """Undo `terminate_abandoned_runs`, which cannot tell a long outage from a lost machine."""
        if self._parent.info.status == "KILLED":
            self._client.update_run(self.run_id, status="RUNNING")

    def log_children(self, specs: Sequence[RunSpec], end_time: int | None = None) -> set[str]:
        """Log the children in `specs`, completing those that exist, and return their run ids."""
        run_ids = {self._log_child(replace(spec, end_time=end_time)) for spec in specs}
        with suppress(Exception):  # it needs the permission to edit the experiment
            save_table_view(self._client, self._experiment_id)
        return run_ids

    def log_results(self, run_directory: RunFolder, runs: list[RunSpec], log_rows: bool) -> None:
        """Log `runs` (the parent, then its children) and the files of `run_directory`.

        The parent ends last, so that its status shows whether the record is complete.
        """
        parent, *children = runs
        names = _list_run_files(run_directory, log_rows)
        if self._is_complete:
            row_tables = filter(_is_row_table, names)
            _log_files(self._client, self.run_id, run_directory.path, row_tables)
            return
        if "splits.parquet" not in names:
            split_hashes = {"splits": [*read_split_hashes(run_directory).items()]}
            self._client.log_dict(self.run_id, split_hashes, SPLIT_HASHES_FILE_NAME)
        _log_files(self._client, self.run_id, run_directory.path, names)
        writes.update_run(self._client, self._parent, parent, self._get_step())
        end_time = self._parent.info.start_time + round(parent.metrics["seconds"] * 1000)
        child_ids = self.log_children(children, end_time)
        # An outage can leave a child without parameters, which no spec matches.
        for run_id in self._children.keys() - child_ids:
            self._client.delete_run(run_id)
        writes.finish_run(self._client, self._parent, replace(parent, end_time=end_time))

    def _get_step(self) -> int:
        return max(writes.get_time_ms() - self._parent.info.start_time, 0) // 1000

    def _log_child(self, spec: RunSpec) -> str:
        params, tags = self._parent.data.params, self._parent.data.tags
        spec = replace(
            spec,
            params={
                **{key: params[key] for key in INHERITED_PARAMS if key in params},
                **spec.params,
            },
            tags={
                **{key: tags[key] for key in ("mlflow.user", COMMIT_TAG) if key in tags},
                PARENT_TAG: self.run_id,
                **spec.tags,
            },
            datasets={
                name: metadata
                for name, metadata in self._spec.datasets.items()
                if name == spec.params.get("dataset")
            },
            # MLflow lists the latest start first. These offsets, in milliseconds, keep the children
            # below their parent and in the order of logging.
            start_time=self._parent.info.start_time - len(self._children) - 1,
        )
        key = _make_child_key(spec.name[: writes.MAX_NAME_LENGTH], writes.format_params(spec))
        child = self._children.get(self._child_ids.get(key, "")) or writes.create_run(
            self._client, self._experiment_id, spec
        )
        writes.update_run(self._client, child, spec)
        writes.finish_run(self._client, child, spec)
        run_id = self._child_ids[key] = str(child.info.run_id)
        if child.info.status == "RUNNING":
            self._children[run_id] = self._client.get_run(run_id)
        return run_id


def log_run_directory(
    client: Any,
    experiment_id: str,
    run_directory: RunFolder,
    runs: list[RunSpec],
    log_rows: bool = False,
) -> str:
    """Complete or create the record of `run_directory`, and return the parent's MLflow run id.

    `runs` is the parent, then its children. `log_rows` adds the files of `ROW_TABLES`.
    """
    for name in _list_run_files(run_directory, log_rows):
        if not (run_directory.path / name).is_file():
            raise RunError(f"The run directory has no {name}.")
    record = StudyRecord(client, experiment_id, runs[0])
    record.log_results(run_directory, runs, log_rows)
    return record.run_id


def terminate_parent(client: Any, experiment_id: str, run_id: str, status: str) -> None:
    """Give `status` to the parent with the manifest's `run_id`, if it is RUNNING."""
    for run in list(writes.iter_runs(client, experiment_id, {RUN_ID_TAG: run_id}, "RUNNING")):
        client.set_terminated(run.info.run_id, status)


def terminate_abandoned_runs(client: Any, experiment_id: str) -> None:
    """Mark as KILLED this user's RUNNING parents whose heartbeat stopped, as on a lost machine."""
    user = writes.get_user_name()
    for run in list(writes.iter_runs(client, experiment_id, {KIND_TAG: "run"}, "RUNNING")):
        if run.data.tags.get("mlflow.user") != user:
            continue
        points = client.get_metric_history(run.info.run_id, PROGRESS_METRIC)
        last_time = max((point.timestamp for point in points), default=run.info.start_time)
        if writes.get_time_ms() - last_time > _HEARTBEAT_TIMEOUT_MS:
            client.set_terminated(run.info.run_id, "KILLED", last_time)


def log_evaluation(
    client: Any, experiment_id: str, run_directory: RunFolder, runs: list[RunSpec]
) -> str:
    """Log an evaluation as a child of its model's run, and return the child's MLflow run id.

    `runs` is [model, evaluation]. Each model has one run, whose metrics gain a point per period.
    """
    from mlflow.entities import Metric

    model, evaluation = runs
    identity = {RUN_ID_TAG: evaluation.tags[RUN_ID_TAG]}
    child = next(writes.iter_runs(client, experiment_id, identity), None)
    if child and child.info.status in _COMPLETE_STATUSES:
        return str(child.info.run_id)
    parent = next(writes.iter_runs(client, experiment_id, model.tags), None)
    parent = parent or writes.create_run(client, experiment_id, model)
    writes.update_run(client, parent, model)
    evaluation = replace(evaluation, tags={**evaluation.tags, PARENT_TAG: parent.info.run_id})
    child = child or writes.create_run(client, experiment_id, evaluation)
    writes.update_run(client, child, evaluation)
    names = [
        name
        for name in list_evaluation_files(run_directory.path)
        if not _is_row_table(name) and not name.endswith(".parquet")
    ]
    _log_files(client, child.info.run_id, run_directory.path, names)
    points = [
        Metric(sanitize_key(key), value, max(day, 0) * _DAY_MS, day)
        for key, series in model.series.items()
        for day, value in series
    ]
    client.log_batch(parent.info.run_id, metrics=points, synchronous=True)
    writes.finish_run(client, parent, model)
    writes.finish_run(client, child, evaluation)
    return str(child.info.run_id)


def _make_child_key(name: str, params: dict[str, str]) -> tuple[Any, ...]:
    return name, *sorted(params.items())


def _is_row_table(name: str) -> bool:
    return Path(name).stem in ROW_TABLES


def _list_run_files(run_directory: RunFolder, log_rows: bool) -> list[str]:
    """Return the files to log. The manifest is last, so that its presence implies the others."""
    names = [*run_directory.manifest()["artifacts"], MANIFEST_FILE_NAME]
    return [name for name in names if log_rows or not _is_row_table(name)]


def _log_files(client: Any, run_id: str, directory: Path, names: Iterable[str]) -> None:
    for name in names:
        client.log_artifact(run_id, directory / name, name.rpartition("/")[0] or None)
