"""Reruns a study from its manifest and reports the differences."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from distbench.config import parse_config
from distbench.core.errors import InputError
from distbench.core.storage import is_remote, join_path, to_path, translate_storage_errors
from distbench.data import registry
from distbench.data.roles.dates import add_default_origin
from distbench.studies.study import Study
from distbench.tracking.manifest import MANIFEST_FILE_NAME, Manifest, read_manifest
from distbench.tracking.mlflow.download import resolve_run_uri
from distbench.tracking.run_directory import RunFolder
from distbench.tracking.secrets import REDACTED
from distbench.user_code.scope import describe_late_modules
from distbench.user_code.sources import hash_file
from distbench.workflow.planning import compute_fingerprint, get_dataset_identity, make_plan
from distbench.workflow.progress import ProgressListener
from distbench.workflow.run import run_study


@dataclass(frozen=True)
class Reproduction:
    """The result of `reproduce`.

    Attributes
    ----------
    run_directory : RunFolder
        The output of the rerun.
    differences : list of str
        The tables and model files that differ. Empty if the run was reproduced.
    changes : list of str
        The changes in code and library versions, which may explain `differences`.
    """

    run_directory: RunFolder
    differences: list[str]
    changes: list[str]


def reproduce(
    manifest: str | Path,
    data: str | Path | pd.DataFrame | None = None,
    watcher: ProgressListener | None = None,
    *,
    out: str | Path | None = None,
    workers: int | None = None,
    address: str | None = None,
    serial: bool = False,
    mlflow: bool = True,
    mirror: str | Path | None = None,
    run_name: str | None = None,
    **overrides: Any,
) -> Reproduction:
    """Rerun a study from its manifest, without the cache, and compare the results.

    Parameters
    ----------
    manifest : str or Path
        The `manifest.json` of a run, or its run directory, as a path or URI; or "runs:/ID".
    data : str, Path or DataFrame, optional
        A directory in which to look, by name, for data and plug-in files that have moved. For a
        run on a DataFrame, that DataFrame.
    watcher : ProgressListener, optional
        Receives notes and progress. By default, they go to the "distbench" logger.
    out : str or Path, optional
        The run directory of the rerun. By default, a new one under `runs/`.
    workers : int, optional
        The number of local Ray workers.
    address : str, optional
        The address of a running Ray cluster to use.
    serial : bool, default=False
        Whether to run all tasks in this process, without Ray.
    mlflow : bool, default=True
        Whether to log the rerun to MLflow.
    mirror : str or Path, optional
        A directory with local copies of registry datasets. By default, `data` if it is a directory.
    run_name : str, optional
        The name of the rerun.
    **overrides
        Other config keys, which replace the recorded ones. `cache` is ignored.

    Returns
    -------
    Reproduction
        The result. Its `differences` is empty if the tables and models are equal.

    Raises
    ------
    InputError
        If the manifest is invalid or has a redacted setting, or if the data differs from the run's.
    RunError
        If the infrastructure fails, for example on a full disk.
    """
    path = to_path(resolve_run_uri(manifest), "`manifest`")
    listener = watcher or ProgressListener()
    with translate_storage_errors(path, "read"):
        is_directory = path.is_dir()
    original = read_manifest(path / MANIFEST_FILE_NAME if is_directory else path)
    overrides |= {
        "out": out,
        "workers": workers,
        "address": address,
        "serial": serial,
        "cache": False,
        "mlflow": mlflow,
        "run_name": run_name,
    }
    if mirror is not None:
        overrides["mirror"] = mirror
    config = restore_config(original, data, overrides)
    plan = make_plan(config, listener.on_dataset_loaded, allow_open_decisions=True)
    for name, metadata in plan.datasets.items():
        check_same_data(original, name, metadata)
    run_directory = run_study(config, listener, plan)
    rerun = run_directory.manifest()
    return Reproduction(
        run_directory,
        list(_describe_result_differences(original, rerun)),
        list(_describe_software_changes(original, rerun)),
    )


def restore_config(
    manifest: Manifest,
    data: str | Path | pd.DataFrame | None,
    overrides: Mapping[str, Any],
    learner: str | None = None,
) -> Study:
    """Return the config in `manifest`, with `overrides` applied.

    `data` is the directory to which the run's files have moved, or the DataFrame that it used.
    Raises InputError if a required setting was redacted. If `learner` is a label, the settings of
    the other learners are not required.
    """
    required_keys = dict(manifest["config"])
    if learner is not None and "learners" in required_keys:
        required_keys["learners"] = [
            spec for spec in required_keys["learners"] if spec["label"] == learner
        ]
    if REDACTED in str(required_keys):
        raise InputError(
            "The run had a secret among its settings, which is redacted in its manifest. "
            "Let the plug-in read it from the environment, and run again."
        )
    sources = [
        source | {"date_format": add_default_origin(source.get("date_format"))}
        for source in manifest["config"]["datasets"]
    ]
    if isinstance(data, pd.DataFrame):
        sources = [source if "path" in source else source | {"frame": data} for source in sources]
        return parse_config(manifest["config"] | {"datasets": sources}, overrides)
    registry_names = registry.SMOKE_DATASETS + registry.PUBLIC_DATASETS
    if any("path" not in source and source.get("name") not in registry_names for source in sources):
        raise InputError(
            "The run was on a DataFrame, which is not stored in its run directory. "
            "From Python, pass it again as `data`."
        )
    keys = manifest["config"] | {"datasets": sources}
    if data is None:
        return parse_config(keys, overrides)
    directory = join_path(Path.cwd(), to_path(data, "`data`"))

    def locate_file(file: Path) -> Path:
        with translate_storage_errors(directory, "read"):
            return directory / file.name if (directory / file.name).exists() else file

    if is_remote(directory):  # plug-ins and the mirror must be local
        config = parse_config(keys, overrides)
        datasets = tuple(source.map_paths(locate_file) for source in config.datasets)
        return config.model_copy(update={"datasets": datasets})
    return parse_config(keys, {"mirror": directory, **overrides}).map_file_paths(locate_file)


def check_same_data(manifest: Manifest, name: str, metadata: Mapping[str, Any]) -> None:
    """Raise InputError if the dataset `name` or its live rules differ from those in `manifest`."""
    recorded_sha256, recorded_live_rules = get_dataset_identity(manifest["datasets"][name])
    sha256, live_rules = get_dataset_identity(metadata)
    if recorded_live_rules != live_rules:
        raise InputError(
            f"The live rules of {name!r} have changed since the run, so its metrics no longer "
            "apply. Restore their file, or run the study again."
        )
    if recorded_sha256 != sha256:
        raise InputError(
            f"The dataset {name!r} is not the one that the run used: "
            f"its SHA-256 is {sha256[:12]}…, and was {recorded_sha256[:12]}…."
        )


def check_same_plugin(manifest: Manifest, config: Study, label: str) -> None:
    """Raise InputError if the code of the learner `label` differs from that in `manifest`."""
    if (recorded := manifest["plugins"].get(label)) is None:
        return
    spec = next(spec for spec in config.learner_specs if spec.label == label)
    # The first release hashed only the plug-in's file, without the modules that it imports.
    if recorded not in (compute_fingerprint(spec), spec.file and hash_file(spec.file)):
        raise InputError(
            f"The plug-in {spec.name}, or a module that it imports, has changed since the run, "
            "so its metrics no longer apply. Restore it, or run the study again."
        )


def check_same_late_modules(manifest: Manifest, untracked_file_hashes: Mapping[str, str]) -> None:
    """Raise InputError if a module imported during a fit differs from that in `manifest`.

    These modules are known only after a fit, which records them in `untracked_file_hashes`.
    """
    recorded = manifest.get("late_modules", [])
    names = {entry.rpartition(" ")[0] for entry in recorded}
    for entry in describe_late_modules(untracked_file_hashes.items()):
        if entry not in recorded and (name := entry.rpartition(" ")[0]) in names:
            raise InputError(
                f"{name}, which the plug-in imports during a fit, has changed since the run, so "
                "its metrics no longer apply. Restore it, or run the study again."
            )


def _describe_result_differences(original: Manifest, rerun: Manifest) -> Iterator[str]:
    """Yield a sentence for each table and model file that differs between two manifests."""
    for name in original["tables"]:
        # A later release may add tables and columns, so compare only the recorded ones.
        rerun_hashes = rerun["tables"].get(name, {})
        changed_columns = [
            column
            for column, digest in original["tables"][name].items()
            if rerun_hashes.get(column) != digest
        ]
        if changed_columns:
            yield f"Table {name} differs in: {', '.join(changed_columns)}."
    for name in _find_differing_keys(original["artifacts"], rerun["artifacts"]):
        if name.startswith("models/"):
            yield f"Model file {name} differs."


def _describe_software_changes(original: Manifest, rerun: Manifest) -> Iterator[str]:
    """Yield a sentence for each library or piece of code that differs between two manifests."""
    for name in _find_differing_keys(original["versions"], rerun["versions"]):
        old, new = (manifest["versions"].get(name) or "absent" for manifest in (original, rerun))
        yield f"{name} was {old} and is now {new}."
    if original["code_sha256"] != rerun["code_sha256"]:
        old, new = (manifest["git"]["sha"] or "unknown" for manifest in (original, rerun))
        yield f"distbench's code has changed (commit {old[:10]} then, {new[:10]} now)."
    for name in _find_differing_keys(original["plugins"], rerun["plugins"]):
        if name in original["plugins"]:
            yield f"The plug-in file of {name} has changed, or a module that it imports."
    for entry in sorted({*original.get("late_modules", ())} - {*rerun.get("late_modules", ())}):
        yield f"{entry.rpartition(' ')[0]}, which a fit imported, has changed."


def _find_differing_keys(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    return [key for key in {**old, **new} if old.get(key) != new.get(key)]
