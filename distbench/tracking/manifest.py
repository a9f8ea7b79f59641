"""The run manifest, which records what is needed to repeat a run and to compare the results."""

import hashlib
import json
import os
import subprocess
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any, NotRequired, TypedDict, cast

from distbench.core.errors import InputError
from distbench.model.json_file import read_json
from distbench.tracking.secrets import redact_secrets

if TYPE_CHECKING:
    import pandas as pd

MANIFEST_FILE_NAME = "manifest.json"
FORMAT_VERSION = 1
# `distbench submit` passes its git state in this variable, since a cluster has no checkout.
GIT_VARIABLE = "DISTBENCH_GIT"


class GitState(TypedDict):
    sha: str | None
    dirty: bool | None


class DatasetMetadata(TypedDict):
    sha256: str
    rows: int
    source_rows: int
    positives: int
    positive: Any
    columns: list[dict[str, Any]]
    notes: list[str]
    live_rules: NotRequired[str]  # the SHA-256 of their file, or the flag column


class Manifest(TypedDict):
    format_version: int
    run_id: str
    name: NotRequired[str | None]  # the config's `run_name`
    plan_id: str
    created: str
    seconds: float
    study: str
    config: dict[str, Any]
    seeds: list[int]
    git: GitState
    code_sha256: str
    versions: dict[str, str]
    plugins: dict[str, str]  # SHA-256, by learner
    late_modules: NotRequired[list[str]]  # "NAME SHA-256" of modules imported during a fit
    learners: NotRequired[dict[str, dict[str, Any]]]  # settings by label, with defaults
    nodes: list[dict[str, Any]]
    datasets: dict[str, DatasetMetadata]
    warnings: list[str]
    failed_cells: int
    tables: dict[str, dict[str, str]]  # a hash of each column
    artifacts: dict[str, str]  # SHA-256, by file


def read_manifest(path: Path) -> Manifest:
    """Return the manifest at `path`. Raises InputError if it is invalid or has another format."""
    manifest = read_json(path, "manifest")
    if "plan_id" not in manifest:
        raise InputError(f"{path} is not the manifest of a distbench run.")
    if (version := manifest.get("format_version")) != FORMAT_VERSION:
        raise InputError(f"{path} has format {version}, which this distbench cannot read. Upgrade.")
    return cast(Manifest, manifest)


def get_learner_settings(manifest: Manifest) -> dict[str, dict[str, Any]]:
    """Return each learner's settings in `manifest` by label, with secrets redacted.

    An older manifest has only the configured settings, without defaults, and may contain secrets.
    """
    settings_by_label = {}
    for spec in manifest["config"].get("learners", ()):
        config_settings = {key: spec[key] for key in spec if key not in ("name", "label")}
        recorded_settings = manifest.get("learners", {}).get(spec["label"], {})
        explicit_settings = {
            key: value for key, value in config_settings.items() if value not in (None, {})
        }
        settings_by_label[spec["label"]] = redact_secrets(explicit_settings | recorded_settings)
    return settings_by_label


def read_git_state() -> GitState:
    """Return the commit of the running distbench, and whether it has uncommitted changes."""
    if submitted_state := os.environ.get(GIT_VARIABLE):
        return json.loads(submitted_state)
    root = Path(__file__).parents[2]
    # Running git in site-packages would report the repository that contains the environment.
    if (root / ".git").exists():
        sha, changes = _run_git(root, "rev-parse", "HEAD"), _run_git(root, "status", "--porcelain")
        return {"sha": sha, "dirty": None if changes is None else bool(changes)}
    direct_url = json.loads(metadata.distribution("distbench").read_text("direct_url.json") or "{}")
    sha = direct_url.get("vcs_info", {}).get("commit_id")
    return {"sha": sha, "dirty": False if sha else None}


def _run_git(root: Path, *arguments: str) -> str | None:
    """Return the output of git with `arguments` in `root`, or None if it fails."""
    command = ["git", "--no-optional-locks", *arguments]
    try:
        process = subprocess.run(command, cwd=root, capture_output=True, text=True, check=True)
    except OSError, subprocess.CalledProcessError:
        return None
    return process.stdout.strip()


def compute_file_hashes(directory: Path) -> dict[str, str]:
    """Return the SHA-256 of each file under `directory`, by relative POSIX path."""
    hashes = {}
    for path in sorted(path for path in directory.rglob("*") if path.is_file()):
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        hashes[path.relative_to(directory).as_posix()] = digest
    return hashes


def compute_column_hashes(table: pd.DataFrame) -> dict[str, str]:
    """Return a short hash of each column of `table` except `seconds`.

    A reproduction compares them to name the columns that differ.
    """
    import numpy as np
    import pandas as pd

    hashes = {}
    for name in table.columns.drop("seconds", errors="ignore"):
        column = table[name]
        if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iu":
            values = np.ascontiguousarray(column)
        else:
            # NaN has several bit patterns, and which one arises depends on the processor.
            normalized = column.where(column.notna()) if column.dtype.kind == "f" else column
            values = pd.util.hash_pandas_object(normalized, index=False).to_numpy()
        hashes[name] = hashlib.sha256(values.data).hexdigest()[:16]
    return hashes
