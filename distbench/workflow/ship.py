"""The `ship` operation: refits one learner of a finished rules run and writes its model file."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from distbench.core.errors import InputError
from distbench.core.settings import validate_settings
from distbench.core.staging import probe_directory
from distbench.core.storage import is_remote, to_path
from distbench.data.load import LoadedDataset
from distbench.data.source import Source
from distbench.engine.graph import Graph
from distbench.model.rule_model import RuleModel
from distbench.studies.results import RefitRequest
from distbench.studies.study import ExecutionSettings
from distbench.tracking.files import format_json, is_stream, write_atomic
from distbench.tracking.manifest import MANIFEST_FILE_NAME, Manifest
from distbench.tracking.mlflow.download import resolve_run_uri
from distbench.tracking.outputs import check_output_path
from distbench.tracking.run_directory import RunFolder, make_model_stem
from distbench.tracking.secrets import redact_secrets
from distbench.user_code.scope import collect_untracked_files
from distbench.workflow.reproduce import (
    check_same_data,
    check_same_late_modules,
    check_same_plugin,
    restore_config,
)
from distbench.workflow.run import create_engine


@dataclass(frozen=True)
class ShipResult:
    """The result of `ship`.

    Attributes
    ----------
    path : Path
        The model file.
    model : RuleModel
        The refitted model.
    rules : DataFrame
        The metrics of each rule on all rows, which are also the training rows.
    rule_files : mapping of str to Path
        With live rules in a SQL file: the added rules under "new", and all rules under "all".
    notes : sequence of str
        Warnings about the refit.
    """

    path: Path
    model: RuleModel
    rules: pd.DataFrame
    rule_files: Mapping[str, Path]
    notes: Sequence[str]


def ship(
    run: RunFolder | str | Path,
    learner: str,
    budget: float | str,
    dataset: str | None = None,
    out: str | Path | None = None,
    data: str | Path | pd.DataFrame | None = None,
    force: bool = False,
    *,
    workers: int | None = None,
    address: str | None = None,
    serial: bool = False,
    cache: bool = True,
    mirror: str | Path | None = None,
    **execution: Any,
) -> ShipResult:
    """Refit a learner of a finished rules run on all rows, and write its model file.

    The file holds the model, its threshold and its cross-validated metrics.

    Parameters
    ----------
    run : RunFolder, str or Path
        The finished run, the path or URI of its run directory, or "runs:/ID" for a run in MLflow.
    learner : str
        The label of one of the run's learners.
    budget : float or str
        One of the run's alert budgets, such as 0.01, "1%" or "50/day".
    dataset : str, optional
        The name of the dataset. It is required if the run has several.
    out : str or Path, optional
        The path or URI of the model file. By default, a file under `models/` in the run directory.
    data : str, Path or DataFrame, optional
        The directory to which the run's data and plug-in files have moved. For a run on a
        DataFrame, that DataFrame.
    force : bool, default=False
        Whether to overwrite an existing file that has different content.
    workers : int, optional
        The number of local Ray workers for the trials of a tuned learner.
    address : str, optional
        The address of a running Ray cluster for those trials.
    serial : bool, default=False
        Whether to run those trials in this process, without Ray.
    cache : bool, default=True
        Whether those trials use the task cache.
    mirror : str or Path, optional
        A directory with local copies of registry datasets. By default, `data` if it is a directory.
    **execution
        `mlflow` and `run_name` are accepted as in `run`, and have no effect. Any other keyword
        raises InputError.

    Returns
    -------
    ShipResult
        The result, with the attributes `path`, `model` and `rules`.

    Raises
    ------
    InputError
        If the run has no exportable result for `learner` at `budget`; if its data, plug-in or
        `results` table has changed; or if `out` would overwrite another file without `force`.
    RunError
        If the infrastructure fails, for example on a full disk.
    """
    output_path = to_path(out, "`out`") if out else None
    run_directory = run if isinstance(run, RunFolder) else RunFolder(to_path(resolve_run_uri(run)))
    manifest = run_directory.manifest()
    results = _read_verified_results(run_directory, manifest)
    if is_remote(destination := output_path or run_directory.path / "models" / "model"):
        probe_directory(destination.parent)  # before the refit, which can take long
    execution |= {"workers": workers, "address": address, "serial": serial, "cache": cache}
    if mirror is not None:
        execution["mirror"] = mirror
    overrides = validate_settings(ExecutionSettings, execution).model_dump(exclude_unset=True)
    config = restore_config(manifest, data, overrides, learner=learner)
    check_same_plugin(manifest, config, learner)

    def load_all_rows(source: Source) -> LoadedDataset:
        loaded = config.load_dataset(source)
        check_same_data(manifest, source.dataset_name, loaded.summary | {"sha256": loaded.sha256})
        return loaded

    def run_graph(graph: Graph[Any]) -> Any:
        with create_engine(config) as engine:
            (value,) = engine.run([graph])
        return value

    row_counts = {name: summary["rows"] for name, summary in manifest["datasets"].items()}
    request = RefitRequest(dataset, learner, budget, results, row_counts, load_all_rows, run_graph)
    with collect_untracked_files() as untracked_file_hashes:
        refit = config.refit_model(request)
    check_same_late_modules(manifest, untracked_file_hashes)
    # A manifest from an earlier release may contain an unredacted secret.
    settings = redact_secrets(refit.model.metadata["settings"])
    model = replace(refit.model, metadata={**refit.model.metadata, "settings": settings})

    stem = make_model_stem(refit.dataset, refit.key)
    path = output_path or run_directory.path / "models" / f"{stem}.json"
    rule_texts = {} if is_stream(path) else refit.rule_texts
    rule_files = {kind: path.with_name(f"{path.stem}-{kind}.sql") for kind in rule_texts}
    contents = {path: format_json(model.document)}
    contents |= {rule_files[kind]: text for kind, text in rule_texts.items()}
    run_files = [run_directory.path / name for name in (MANIFEST_FILE_NAME, "results.parquet")]
    _write_outputs(contents, [*config.files, *run_files], force)
    return ShipResult(path, model, refit.rules, rule_files, refit.notes)


def _write_outputs(contents: Mapping[Path, str], input_paths: list[Path], force: bool) -> None:
    """Write the text of each path in `contents`, after checking that all may be written."""
    for path, text in contents.items():
        # An existing model may be in production, so only identical content is overwritten.
        check_output_path(path, input_paths, partial(_has_content, text), force)
    for path, text in contents.items():
        write_atomic(path, text.encode())


def _read_verified_results(run: RunFolder, manifest: Manifest) -> pd.DataFrame:
    """Return the `results` table. Raises InputError if its hash differs from the manifest's."""
    results, path = run.results, run.local_path / "results.parquet"
    if hashlib.sha256(path.read_bytes()).hexdigest() != manifest["artifacts"].get(path.name):
        raise InputError(
            f"{path} does not match its SHA-256 in {MANIFEST_FILE_NAME}, so its metrics are not "
            "those of the run. Restore the file, or run the study again."
        )
    return results


def _has_content(text: str, file: Path) -> bool:
    return file.read_bytes() == text.encode()
