"""The `evaluate` operation: scores new rows, checks the limits and writes the results."""

import datetime
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Never

import pandas as pd

from distbench import __version__
from distbench.core.errors import InputError, RunError, make_unknown_name_error
from distbench.core.settings import validate_settings
from distbench.core.staging import open_local_copy
from distbench.core.storage import is_path_like, to_path
from distbench.data.read.files import hash_file
from distbench.data.roles.frames import normalize_frame
from distbench.data.source import LabelValue
from distbench.evaluation.accumulation.accumulator import EvaluationAccumulator
from distbench.evaluation.assessment.applicability import reject_limits_of_other_kind
from distbench.evaluation.assessment.assess import Assessment, assess_model
from distbench.evaluation.settings import EVALUATION_KEYS, EvaluationSettings
from distbench.model.inputs import Contract
from distbench.model.model_file import load_model
from distbench.model.protocol import SavedModel
from distbench.report.evaluation.metadata import EvaluationMetadata
from distbench.report.evaluation.mlflow_runs import build_mlflow_runs
from distbench.report.evaluation.verdict import build_verdict
from distbench.tracking.evaluation import (
    EVALUATION_STUDY,
    check_evaluation_directory,
    list_evaluation_files,
    publish_evaluation,
)
from distbench.tracking.files import write_atomic
from distbench.tracking.mlflow.tracker import Tracker
from distbench.tracking.run_directory import write_tables
from distbench.workflow.batch_reading import open_by_contract

_CHUNK_ROWS = 100_000
_REPORTED_ROLES = ("target", "date", "amount", "weight", "group")


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The result of `evaluate`.

    Attributes
    ----------
    passed : bool
        Whether the model is within all its limits and no input is corrupt.
    verdict : str
        The result and its probable cause, as text.
    tables : mapping of str to DataFrame
        The result tables by name, such as "evaluation", "checks" and "drift".
    metadata : dict
        The content of `evaluation.json`.
    recalibrated_model : model or None
        The model with a new threshold or calibration, if that would correct the failed checks.
    """

    passed: bool
    verdict: str
    tables: Mapping[str, pd.DataFrame] = field(repr=False)
    metadata: EvaluationMetadata = field(repr=False)
    recalibrated_model: SavedModel | None = field(repr=False)


def evaluate(
    model: SavedModel | str | Path,
    data: pd.DataFrame | str | Path,
    *,
    against: SavedModel | str | Path | None = None,
    out: str | Path | None = None,
    mlflow: bool = True,
    limits: Mapping[str, float | str | None] | None = None,
    period: Literal["day", "week", "month", "quarter"] = "month",
    budget: str | float | None = None,
    review_cost: float | None = None,
    cutoff: float | None = None,
    target: str | int | None = None,
    positive: LabelValue | Sequence[LabelValue] | None = None,
    date: str | None = None,
    date_format: str | None = None,
    labels_until: datetime.date | str | None = None,
    amount: str | None = None,
    weight: str | None = None,
    group: str | None = None,
    protected: str | Sequence[str] = (),
    categorical: str | Sequence[str] = (),
    header: bool | None = None,
    skip_rows: int | None = None,
    sheet: str | None = None,
    delimiter: str | None = None,
    decimal: Literal[".", ","] | None = None,
    encoding: str | None = None,
    missing: str | Sequence[str] = (),
    **unknown_keys: Never,
) -> Evaluation:
    """Score new rows with a model, and check its performance, drift and fairness against limits.

    The rows may be unlabelled. Column roles and read options that are not given default to those
    that the model file records. Each keyword corresponds to a flag of `distbench evaluate`.

    Parameters
    ----------
    model : model, str or Path
        A rule model or a whitebox artifact, the path of its file, or the path of a `.sql` file.
    data : DataFrame, str or Path
        The new rows. A file is read in chunks. Any path may be a URI.
    against : model, str or Path, optional
        A second model, which is compared with `model` on the same rows.
    out : str or Path, optional
        The directory for the tables and `report.html`. By default, nothing is written.
    mlflow : bool, default=True
        Whether to log the output to MLflow. It has no effect without `out`.
    limits : mapping of str to float, optional
        Limits that replace the defaults, such as `{"alert_rise": 0.5}`. None or "off" disables one.
    period : {"day", "week", "month", "quarter"}, default="month"
        The period of each row of the `evaluation` table, if there is a date column.
    budget : str or float, optional
        The alert budget of a rule model, such as "1%" or "50/day".
    review_cost : float, optional
        The cost of reviewing one alert, in the unit of `amount`.
    cutoff : float, optional
        The probability from which a scorecard declines a row. By default, it declines the riskiest
        bands, which hold about 20% of its training rows.
    target : str or int, optional
        The label column. A row with a blank label counts as unlabelled.
    positive : label or sequence of labels, optional
        The positive labels. If given, all other labels are negative.
    date : str, optional
        The date column.
    date_format : str, optional
        The format of the date column, such as "%d/%m/%Y".
    labels_until : date or str, optional
        The last day whose labels are complete. Later rows count as unlabelled.
    amount : str, optional
        The column with each row's monetary amount.
    weight : str, optional
        The column with each row's sample weight.
    group : str, optional
        The column that identifies an entity, such as a customer, whose rows are not independent.
    protected : str or sequence of str, default=()
        The columns by whose groups the metrics are broken down.
    categorical : str or sequence of str, default=()
        The `protected` columns whose numbers are codes, and so are not binned.
    header : bool, optional
        Whether the file has a header row.
    skip_rows : int, optional
        The number of rows to skip at the start of the file.
    sheet : str, optional
        The sheet of a workbook.
    delimiter : str, optional
        The field delimiter of a text file.
    decimal : {".", ","}, optional
        The decimal mark.
    encoding : str, optional
        The encoding of a text file.
    missing : str or sequence of str, default=()
        Additional tokens that mean a missing value.
    **unknown_keys
        Any other keyword raises InputError, which names the nearest valid one.

    Returns
    -------
    Evaluation
        The result, with the attributes `passed`, `verdict` and `tables`.

    Raises
    ------
    InputError
        If an argument or the data is invalid, if a limit in `limits` cannot be applied to a model
        that would otherwise pass, or if writing to `out` would overwrite other files.
    RunError
        If the output cannot be written.
    """
    output_directory = to_path(out, "`out`") if out else None
    for key in unknown_keys:
        raise make_unknown_name_error("key", key, EVALUATION_KEYS)
    keys = {
        "path" if is_path_like(data) else "frame": data,
        "limits": {} if limits is None else limits,
        "period": period,
        "budget": budget,
        "review_cost": review_cost,
        "cutoff": cutoff,
        "target": target,
        "positive": positive,
        "date": date,
        "date_format": date_format,
        "labels_until": labels_until,
        "amount": amount,
        "weight": weight,
        "group": group,
        "protected": protected,
        "categorical": categorical,
        "header": header,
        "skip_rows": skip_rows,
        "sheet": sheet,
        "delimiter": delimiter,
        "decimal": decimal,
        "encoding": encoding,
        "missing": missing,
    }
    settings = validate_settings(EvaluationSettings, keys)
    return _run_evaluation(model, against, settings, output_directory, mlflow)


def _run_evaluation(
    model: SavedModel | str | Path,
    against: SavedModel | str | Path | None,
    settings: EvaluationSettings,
    output_directory: Path | None,
    should_log_to_mlflow: bool,
) -> Evaluation:
    """Evaluate `model` with validated `settings`, and write to `output_directory` if given."""
    evaluated_model = _resolve_model(model)
    comparison_model = None if against is None else _resolve_model(against)
    reject_limits_of_other_kind(settings, evaluated_model)
    with ExitStack() as stack:
        tracker = None
        if output_directory:
            check_evaluation_directory(output_directory)
            if should_log_to_mlflow:
                # MLflow takes seconds to start, so it starts while the rows are read.
                tracker = stack.enter_context(Tracker(EVALUATION_STUDY))
        if settings.path:
            local_path = stack.enter_context(open_local_copy(settings.path))
            settings = settings.model_copy(update={"path": local_path})
        notes: list[str] = []
        frames, adapt_contract = _open_frames(evaluated_model, settings, notes)
        if tracker:
            tracker.open_store()
        accumulator = EvaluationAccumulator(
            evaluated_model,
            frames,
            settings,
            comparison_model,
            adapt_contract,
            reopen_frames=lambda: _open_frames(evaluated_model, settings, [])[0],
        )
        sha256 = hash_file(settings.path) if settings.path else None
        assessment = assess_model(accumulator, sha256)
        tables, recalibrated_model = assessment.tables, assessment.recalibrated_model
        metadata = _build_metadata(accumulator, assessment, (model, against), sha256, notes)
        if recalibrated_model and output_directory:
            metadata["reset"] = f"model-{recalibrated_model.hash[:12]}.json"
        metadata["verdict"] = build_verdict(metadata, tables, bool(recalibrated_model))
        if output_directory:
            _write_evaluation(output_directory, metadata, assessment)
            if tracker:
                try:
                    names = list_evaluation_files(output_directory)
                    with open_local_copy(output_directory, names) as local_directory:
                        tracker.log_runs(local_directory, build_mlflow_runs(metadata, tables))
                except RunError as error:  # the exit code must reflect the verdict alone
                    metadata["notes"].append(f"{error} Run the same command again to retry.")
    verdict = " ".join(metadata["verdict"])
    return Evaluation(assessment.passed, verdict, tables, metadata, recalibrated_model)


def _resolve_model(model: Any) -> SavedModel:
    """Return `model` itself, or load it if it is a path. Raises InputError for any other type."""
    if is_path_like(model):
        return load_model(model)
    if not isinstance(model, SavedModel):
        raise InputError(f"Pass a model or the path of its file, not a {type(model).__name__}.")
    return model


def _open_frames(
    model: SavedModel, settings: EvaluationSettings, notes: list[str]
) -> tuple[Iterator[pd.DataFrame], Callable[[Contract], Contract]]:
    """Return the data of `settings` in chunks, and a function that adapts a contract to it."""
    if settings.path:
        return open_by_contract(model.contract, settings.path, settings, notes)
    frame = normalize_frame(settings.frame)
    starts = range(0, len(frame), _CHUNK_ROWS)
    return (frame.iloc[start : start + _CHUNK_ROWS] for start in starts), lambda contract: contract


def _build_metadata(
    accumulator: EvaluationAccumulator,
    assessment: Assessment,
    model_arguments: tuple[Any, Any],
    sha256: str | None,
    notes: list[str],
) -> EvaluationMetadata:
    """Return the content of `evaluation.json`, without `verdict` and `reset`.

    `model_arguments` holds the `model` and `against` arguments of `evaluate`, for their file names.
    """
    settings, reference = accumulator.settings, assessment.reference
    model_name, comparison_name = (
        to_path(argument).name if is_path_like(argument) else None for argument in model_arguments
    )
    comparison = accumulator.comparison
    days = accumulator.daily_sums.get_sorted()[0].astype("datetime64[D]")
    alert_rate = reference.measured.get("alert_rate", {}).get("value")
    cases_per_day = None
    if alert_rate and "alerts_a_day" in reference.measured:
        cases_per_day = reference.measured["alerts_a_day"] / alert_rate
    return {
        "passed": assessment.passed,
        "verdict": [],
        "created": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "version": __version__,
        "kind": accumulator.model.kind,
        "model": {"name": model_name, "hash": accumulator.model.hash},
        "against": (
            {"name": comparison_name, "hash": comparison.other_model.hash} if comparison else None
        ),
        "data": {"name": settings.path and settings.path.name, "sha256": sha256},
        "dates": [str(days[0]), str(days[-1])] if len(days) else [],
        "columns": {role: getattr(accumulator.roles, role) for role in _REPORTED_ROLES},
        "settings": settings.model_dump(mode="json", include={"period", "labels_until", "limits"}),
        "expected": dict(reference.reported),
        "cases_a_day": cases_per_day,
        "budget": reference.budget.text if reference.budget else None,
        "review_cost": reference.review_cost,
        "declined": assessment.declined_description,
        "faults": assessment.input_errors,
        "notes": [*notes, *assessment.notes],
        "left_out": assessment.omissions,
        "late_labels": assessment.has_late_labels,
        "reset": None,
    }


def _write_evaluation(
    output_directory: Path, metadata: EvaluationMetadata, assessment: Assessment
) -> None:
    """Publish the tables, the report and any recalibrated model in `output_directory`."""
    from distbench.report.evaluation.page import render_evaluation_html

    def write_files(staging_directory: Path) -> None:
        write_tables(staging_directory, assessment.tables)
        html = render_evaluation_html(metadata, assessment.tables)
        write_atomic(staging_directory / "report.html", html)

    models = {}
    if assessment.recalibrated_model and metadata["reset"]:
        models[metadata["reset"]] = assessment.recalibrated_model.document
    publish_evaluation(output_directory, dict(metadata), write_files, models)
