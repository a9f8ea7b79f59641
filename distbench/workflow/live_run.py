"""Reports a study to MLflow while it runs: its start, its progress and each finished dataset."""

from collections.abc import Callable
from datetime import datetime
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from distbench.engine.graph import Outcome, Task
from distbench.tracking.manifest import read_git_state
from distbench.tracking.mlflow.runs import RunSpec, make_started_run
from distbench.tracking.mlflow.tracker import Tracker
from distbench.tracking.run_directory import ROW_TABLES
from distbench.tracking.secrets import redact_secrets

if TYPE_CHECKING:
    from distbench.studies.results import DatasetResults
    from distbench.workflow.planning import RunPlan

type TaskCallback = Callable[[Task, Outcome], None]


class LiveRun:
    """Starts the MLflow parent run of `plan` in `tracker`, and updates it. None logs nothing.

    The runs are built in the tracker's thread, so no method delays the submission of tasks.
    """

    def __init__(self, tracker: Tracker | None, plan: RunPlan, start_date: datetime) -> None:
        self.run_id = uuid4().hex  # for the manifest
        self._tracker, self._plan, self._start_date = tracker, plan, start_date
        if tracker:
            tracker.start_run(lambda: make_started_run(self._manifest))

    def count_tasks(self, on_task_done: TaskCallback) -> TaskCallback:
        """Return a callback that advances the progress and calls `on_task_done`."""
        if (tracker := self._tracker) is None:
            return on_task_done

        def count_task(task: Task, outcome: Outcome) -> None:
            tracker.progress_pct += 100 / self._plan.task_count
            on_task_done(task, outcome)

        return count_task

    def log_dataset(self, name: str, results: DatasetResults) -> None:
        """Log the child runs of the finished dataset `name`."""
        if self._tracker:
            self._tracker.log_dataset(partial(self._build_children, name, results))

    @cached_property
    def _manifest(self) -> dict[str, Any]:
        """The keys of the manifest that are known before any fit, with secrets redacted."""
        plan, config = self._plan, self._plan.config.to_recorded_config()
        if plan.config.learner_specs:
            config["learners"] = redact_secrets(config["learners"])
        return {
            "run_id": self.run_id,
            "name": plan.config.run_name,
            "plan_id": plan.id,
            "created": self._start_date.isoformat(),
            "study": plan.config.study,
            "config": config,
            "git": read_git_state(),
            "learners": {label: redact_secrets(keys) for label, keys in plan.settings.items()},
            "datasets": plan.datasets,
        }

    def _build_children(self, dataset: str, results: DatasetResults) -> list[RunSpec]:
        from distbench.report.view import import_view_class
        from distbench.workflow.run_output import create_redactor

        redactor = create_redactor(self._plan)
        tables = {
            name: redactor.redact_table(table.assign(dataset=dataset))
            for name, table in results.tables.items()
            if name not in ROW_TABLES
        }
        view_class = import_view_class(self._plan.config.study)
        return view_class.build_mlflow_dataset_runs(self._manifest, tables)
