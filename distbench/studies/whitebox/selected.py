"""`compile_selected`: runs the whitebox protocol on one in-memory table."""

import os
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import pandas as pd
from threadpoolctl import threadpool_limits

from distbench.compiler.checks.validate import ArtifactCheck
from distbench.core.errors import RunError
from distbench.core.settings import validate_settings
from distbench.data.arguments import build_dataset, to_frame, to_probabilities
from distbench.data.roles.decisions import raise_if_arguments_undecided
from distbench.engine.environment import count_usable_cores
from distbench.engine.graph import Graph, Outcome, Shared, Task
from distbench.engine.runner import Engine
from distbench.model.artifact.runtime import Artifact
from distbench.studies.whitebox.config import WhiteboxSettings
from distbench.studies.whitebox.fitting.candidates import CandidateConfiguration
from distbench.studies.whitebox.partitions import (
    Partitions,
    build_selection_design,
    raise_if_split_arguments_unused,
    split_partitions,
    validate_partitions,
)
from distbench.studies.whitebox.reporting import ReportEvaluation, evaluate_on_report
from distbench.studies.whitebox.steps import GatedSelection
from distbench.studies.whitebox.tasks import (
    build_seed_tasks,
    collect_selection_notes,
    describe_below_floor,
    resolve_settings,
)

_MIN_SECONDS_FOR_RAY = 8  # estimated task time; starting and stopping Ray takes about 3 s


class SelectionResult:
    """The result of `compile_selected`. The Report partition is not read until `report()`.

    Attributes
    ----------
    partitions : Partitions
        The row positions of Fit, Select and Report.
    selected : Configuration or CardConfiguration
        The selected configuration.
    selection_curve : DataFrame
        One row per configuration. Its metrics rank them and do not describe the artifact.
    artifact : Artifact or None
        The compiled model, or None if it is below the floor and `allow_below_floor` is false.
    floor : Artifact or None
        The floor's card, to use if `artifact` is None. None if the floor is a champion's Gini.
    floor_gate : dict
        The comparison with the floor on held-out rows.
    notes : list of str
        The warnings that were issued.
    bands, cutoffs : DataFrame or None
        The outcomes on Report by band and by cut-off. None until `report()` is called.
    checks : list of ArtifactCheck or None
        The validation checks on Report. None until `report()` is called.
    """

    def __init__(
        self,
        partitions: Partitions,
        selection: GatedSelection,
        document: dict[str, Any] | None,
        floor: dict[str, Any] | None,
        evaluate_report: Callable[[], ReportEvaluation | None],
        notes: list[str],
    ) -> None:
        self.partitions = partitions
        self.selected: CandidateConfiguration = selection.ranking.selected
        self.selection_curve: pd.DataFrame = selection.ranking.curve
        self.floor_gate = dict(selection.floor)
        self.notes = notes
        self.artifact = None if document is None else Artifact.from_document(document)
        self.floor = None if floor is None else Artifact.from_document(floor)
        self.bands: pd.DataFrame | None = None  # set by report()
        self.cutoffs: pd.DataFrame | None = None
        self.checks: list[ArtifactCheck] | None = None
        self._selection = selection
        # Shallow copies of this object share the list, so Report is read once among them.
        self._pending_evaluation = [evaluate_report]

    def report(self) -> dict[str, Any]:
        """Evaluate the artifact on the Report partition. This can be called only once.

        The metrics are added to the provenance of `artifact`, which changes its hash.

        Returns
        -------
        dict
            The metrics of the artifact, the ceiling and the floor, and `artifact_hash`.

        Raises
        ------
        RunError
            If Report was already read, or `artifact` is None.
        """
        if self.artifact is None:
            raise RunError(describe_below_floor(self._selection))
        if not self._pending_evaluation:
            raise RunError(
                "Report has been read, and is read only once. Its metrics are in "
                "artifact.document['provenance']['report']."
            )
        with threadpool_limits(1):
            evaluation = self._pending_evaluation.pop()()
        assert evaluation is not None
        self.artifact = Artifact.from_document(evaluation.document)
        self.floor = None if evaluation.floor is None else Artifact.from_document(evaluation.floor)
        self.bands = evaluation.bands
        self.cutoffs = evaluation.cutoffs
        self.checks = evaluation.checks
        return evaluation.metrics

    def __repr__(self) -> str:
        return f"<SelectionResult {self.selected}, {self.artifact or 'below the floor'}>"


def compile_selected(
    X: Any,
    y: Any,
    *,
    date: Any = None,
    date_format: str | None = None,
    group: Any = None,
    weight: Any = None,
    positive: Any = None,
    drop: Sequence[str] = (),
    keep: Sequence[str] = (),
    special: Sequence[float] | Mapping[str, Sequence[float]] | None = None,
    partitions: Partitions | Mapping[str, Any] | None = None,
    gap_days: float = 0,
    seed: int = 0,
    workers: int | None = None,
    **settings: Any,
) -> SelectionResult:
    """Select a configuration on Select, then train and compile it on Fit ∪ Select.

    Parameters
    ----------
    X : DataFrame or array of shape (n_rows, n_columns)
        The table.
    y : array of shape (n_rows,) or str
        Binary labels, or the name of their column in `X`.
    date, group, weight : array of shape (n_rows,) or str, optional
        Dates for an out-of-time split, entity identifiers, and positive row weights. Each may be
        the name of a column of `X`.
    date_format : str, optional
        The `strptime` format of `date`, if it holds strings.
    positive : optional
        The label of the positive class.
    drop, keep : sequence of str
        Columns to exclude from the features, and columns to retain despite automatic exclusion.
    special : sequence of float or mapping, optional
        Special codes, for all numeric columns or by column.
    partitions : Partitions or mapping, optional
        Row positions under the keys "fit", "select" and "report". The caller is then responsible
        for separating dates and entities that `date` and `group` do not declare.
    gap_days : float
        The number of days left out between consecutive partitions. Requires `date`.
    seed : int
        The seed of the split and of all fits.
    workers : int, optional
        The number of Ray workers; 1 runs in this process. By default, a large table uses a private
        Ray instance with all cores.
    **settings
        The config keys of the whitebox study: `grid`, `ceiling`, `floor`, `allow_below_floor`,
        `shares`, `cross_fits`, `tie_se`, `min_select_events`, `max_lines`, `min_bin_share`, and the
        settings of `train_whitebox` and `compile_trees`. `ceiling` may also be a factory function
        or an array of out-of-sample probabilities.

    Returns
    -------
    SelectionResult
        The artifact and the selection curve. Call its `report()` for the metrics on Report.

    Raises
    ------
    InputError
        Before any fit, if an argument is invalid or a suspected leak is not resolved by them.
    RunError
        If a task fails.
    """
    raise_if_split_arguments_unused(date, date_format, gap_days, settings.get("shares"), partitions)
    X = to_frame(X)
    ceiling, predictions = _normalize_ceiling(settings.get("ceiling"), X)
    config = validate_settings(WhiteboxSettings, {**settings, "ceiling": ceiling})
    source_keys = {"positive": positive, "drop": drop, "keep": keep, "special": special}
    roles = {"date": date, "group": group, "weight": weight, "incumbent": predictions}
    dataset, notes, decisions = build_dataset(
        X, y, source_keys | {"date_format": date_format}, **roles
    )
    config = resolve_settings(dataset, config)
    if partitions is not None:
        decisions = [decision for decision in decisions if decision.kind not in ("date", "entity")]
    raise_if_arguments_undecided(decisions)
    if partitions is None:
        partitions = split_partitions(dataset, config.shares, seed, gap_days)
    else:
        partitions = validate_partitions(dataset, partitions)
    selection_design = build_selection_design(dataset, partitions, config, int(seed), gap_days)
    seed_tasks = build_seed_tasks(Shared(dataset), selection_design, config, timeout=None)
    tasks = seed_tasks.all_tasks
    serial = not _should_start_ray(tasks, config) if workers is None else workers == 1
    with Engine(workers, serial=serial, preload=config.preload) as engine:
        (values,) = engine.run([Graph(tasks, partial(_collect_task_values, tasks))])
    selection, document = values[seed_tasks.selection], values[seed_tasks.document]
    notes += collect_selection_notes(
        dataset, selection_design, selection, config, values.get(seed_tasks.search)
    )
    caller = sys._getframe(1)
    for note in notes:
        # No registry is passed, so repeated calls show their warnings even if the texts are equal.
        warnings.warn_explicit(note, UserWarning, caller.f_code.co_filename, caller.f_lineno)
    references = [
        values.get(reference, reference) for reference in (seed_tasks.ceiling, seed_tasks.floor)
    ]
    evaluate_report = partial(evaluate_on_report, dataset, selection_design, document, *references)
    return SelectionResult(
        partitions, selection, document, values.get(seed_tasks.floor), evaluate_report, notes
    )


def _should_start_ray(tasks: list[Task], config: WhiteboxSettings) -> bool:
    """Return whether to start a private Ray instance when `workers` is not given.

    The caller did not request Ray, so a factory is never sent to another process, and the table is
    never sent to an already connected cluster.
    """
    ray = sys.modules.get("ray")
    if config.ceiling.factory or (ray and ray.is_initialized()):
        return False
    has_multiple_cores = count_usable_cores() > 1 and os.environ.get("OMP_NUM_THREADS") != "1"
    return has_multiple_cores and sum(task.cost for task in tasks) >= _MIN_SECONDS_FOR_RAY


def _normalize_ceiling(ceiling: Any, X: pd.DataFrame) -> tuple[Any, Any]:
    """Return `ceiling` in config form, and its predictions (array or column name) if it has any."""
    if callable(ceiling):
        return {"factory": ceiling}, None
    if hasattr(ceiling, "__array__") or isinstance(ceiling, list):
        return {"predictions": "(incumbent)"}, to_probabilities("ceiling", ceiling, len(X))
    if isinstance(ceiling, Mapping):
        return ceiling, ceiling.get("predictions")
    return ceiling, getattr(ceiling, "predictions", None)


def _collect_task_values(tasks: list[Task], outcomes: Mapping[Task, Outcome]) -> dict[Any, Any]:
    """Return each task's value. Raises `RunError` for the first task that did not succeed."""
    for task in tasks:
        if outcomes[task].status != "ok":
            raise RunError(f"{task.name}: {outcomes[task].error}")
    return {task: outcomes[task].value for task in tasks}
