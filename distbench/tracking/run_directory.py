"""Reads run directories, and publishes a new run without overwriting a different one."""

import hashlib
import json
import re
import shutil
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import count
from pathlib import Path
from tempfile import mkdtemp
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from filelock import FileLock

from distbench.core.errors import InputError
from distbench.core.staging import (
    create_staging_path,
    download_files,
    is_claimed,
    keep_on_failure,
    upload_directory,
)
from distbench.core.storage import is_remote, read_bytes, to_path, translate_storage_errors
from distbench.model.json_file import read_json
from distbench.tracking.files import (
    format_csv,
    replace_atomically,
    require_writable_directory,
    write_atomic,
    write_json,
)
from distbench.tracking.manifest import MANIFEST_FILE_NAME, Manifest, read_manifest
from distbench.tracking.outputs import compute_sha256

if TYPE_CHECKING:
    import pandas as pd

# Tables with one row per data row. They are written only as Parquet, and never sent to MLflow.
ROW_TABLES = ("splits", "alerts", "disagreements")
_PLAN_ID_FILE_NAME = ".plan"
# A file name has at most 255 bytes, and the longest suffix added to a stem is "-new.sql".
_MAX_STEM_BYTES = 247


@dataclass(frozen=True)
class RunFolder:
    """The directory of a finished run, with access to its manifest, tables and models.

    Parameters
    ----------
    path : Path or str
        The run directory, as a local path or a URI such as "s3://bucket/run".

    Raises
    ------
    InputError
        If `path` is a URI whose scheme is not supported, or whose backend is not installed.
    """

    path: Path

    def __post_init__(self) -> None:
        object.__setattr__(self, "path", to_path(self.path, "The run directory"))

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy must not refer to this object's temporary download.
        return type(self), (self.path,)

    @cached_property
    def local_path(self) -> Path:
        """A local directory with the run's files: `path`, or a temporary download of a URI."""
        if not is_remote(self.path):
            return self.path
        directory = Path(mkdtemp(prefix="distbench-"))
        weakref.finalize(self, shutil.rmtree, directory, ignore_errors=True)
        hashes = read_manifest(self.path / MANIFEST_FILE_NAME)["artifacts"]
        download_files(self.path, directory, {*hashes, MANIFEST_FILE_NAME})
        for path in directory.glob("*.parquet"):
            if compute_sha256(path) != hashes[path.name]:
                raise InputError(
                    f"{self.path / path.name} does not match its SHA-256 in {MANIFEST_FILE_NAME}. "
                    "Restore the file, or run the study again."
                )
        return directory

    def manifest(self) -> Manifest:
        """Read the run's manifest.

        Returns
        -------
        dict
            The content of manifest.json.

        Raises
        ------
        InputError
            If the file is missing or invalid, or has an unsupported format version.
        """
        return read_manifest(self.local_path / MANIFEST_FILE_NAME)

    def table(self, name: str) -> pd.DataFrame:
        """Read one of the run's tables.

        Parameters
        ----------
        name : str
            The table's file name without ".parquet", such as "results".

        Returns
        -------
        pandas.DataFrame
            The table, which is empty if the run has none of that name.

        Raises
        ------
        InputError
            If the file is corrupt.
        """
        import pandas as pd

        path = self.local_path / f"{name}.parquet"
        try:
            return pd.read_parquet(path) if path.exists() else pd.DataFrame()
        except (OSError, ValueError) as error:
            raise InputError(f"{self.path / path.name} is damaged: {error}") from None

    @property
    def results(self) -> pd.DataFrame:
        """The `results` table. Raises InputError if it is missing or corrupt."""
        if not (self.local_path / "results.parquet").exists():
            raise InputError(
                f"{self.path} is not a complete run directory: it has no results.parquet."
            )
        return self.table("results")

    def models(self) -> dict[str, dict[str, Any]]:
        """Read the run's model files.

        Returns
        -------
        dict of str to dict
            The JSON document of each file in `models/`, by file stem.

        Raises
        ------
        InputError
            If a file is unreadable or is not valid JSON.
        """
        # `local_path` lacks the models that `ship` adds to a URI.
        if is_remote(self.path):
            self.manifest()  # without it, the listing may be that of a partial upload
        with translate_storage_errors(self.path, "read"):
            paths = sorted(self.path.glob("models/*.json"))
        return {path.stem: read_json(path, "model file") for path in paths}


def make_run_directory_path(parent: Path, study: str) -> Path:
    """Return a unique, timestamped path in `parent` for a run of `study`. Nothing is created."""
    return parent / f"{datetime.now():%Y%m%d-%H%M%S}-{study}-{uuid4().hex[:4]}"


def make_model_stem(dataset: str, key: str) -> str:
    """Return a portable file stem that is unique to `dataset` and the model's `key`."""
    name = f"{dataset}--{key}".replace("%--", "pct--").replace("/day--", "-a-day--")
    name = re.sub(r"seed (\d+) fold (\d+)$", r"seed\1-fold\2", name)
    stem = re.sub(r"[^\w.-]|^[.-]", lambda match: f"~{ord(match[0]):x}", name)
    if len(encoded := stem.encode()) <= _MAX_STEM_BYTES:
        return stem
    prefix, suffix = (part.decode(errors="ignore") for part in (encoded[:60], encoded[-60:]))
    return f"{prefix}~{hashlib.sha256(encoded).hexdigest()[:16]}~{suffix}"


def write_tables(path: Path, tables: Mapping[str, pd.DataFrame]) -> None:
    """Write `tables` to the directory `path` as Parquet, and as CSV except for `ROW_TABLES`."""
    for name, table in tables.items():
        table.to_parquet(path / f"{name}.parquet", index=False)
        if name not in ROW_TABLES:
            write_atomic(path / f"{name}.csv", format_csv(table))


def write_models(path: Path, models: Mapping[str, Mapping[str, Any]]) -> None:
    """Write the documents in `models`, by file stem, to `models/` in the directory `path`."""
    for stem, document in models.items():
        write_json(path / "models" / f"{stem}.json", document)


def check_run_directory_available(output_directory: Path, plan_id: str) -> None:
    """Raise InputError if `output_directory` is not writable or has a run other than `plan_id`."""
    require_writable_directory(output_directory, "run")
    with translate_storage_errors(output_directory, "read"):
        # An interrupted upload is no obstacle: `publish_run` then uses a sibling directory.
        names = [] if is_claimed(output_directory) else ["results.parquet", "results.csv"]
        is_occupied = _has_other_run(output_directory, plan_id, names)
    if is_occupied:
        raise InputError(
            f"{output_directory} holds a different run (other settings, data or code), which would "
            "be lost. Choose another --out; finished tasks are still taken from the cache."
        )


def publish_run(
    output_directory: Path, plan_id: str, write_files: Callable[[Path], None]
) -> RunFolder:
    """Write a run with `write_files` to a staging directory, and move it to `output_directory`.

    The manifest is moved last. If a run other than `plan_id` has occupied `output_directory` in
    the meantime, a numbered sibling directory is used. Returns the published run.
    """
    if is_remote(output_directory):
        return _upload_run(output_directory, write_files)
    with translate_storage_errors(output_directory):
        output_directory.mkdir(parents=True, exist_ok=True)
        staging_directory = output_directory / ".partial"
        with FileLock(output_directory / ".lock"):
            shutil.rmtree(staging_directory, ignore_errors=True)
            staging_directory.mkdir()
            try:
                write_files(staging_directory)
                files = [
                    path.relative_to(staging_directory)
                    for path in staging_directory.rglob("*")
                    if path.is_file()
                ]
                is_occupied = _has_other_run(
                    output_directory, plan_id, files
                ) or _has_conflicting_results(output_directory, staging_directory)
                destination = (
                    _create_sibling_directory(output_directory) if is_occupied else output_directory
                )
                write_atomic(destination / _PLAN_ID_FILE_NAME, plan_id)
                for file in sorted(files, key=lambda file: str(file) == MANIFEST_FILE_NAME):
                    with replace_atomically(destination / file) as temporary_path:
                        shutil.move(staging_directory / file, temporary_path, shutil.copyfile)
            finally:
                shutil.rmtree(staging_directory, ignore_errors=True)
    return RunFolder(destination)


def _upload_run(uri: Path, write_files: Callable[[Path], None]) -> RunFolder:
    """Upload a run to the first of `uri`, `uri`-2, ... that is free or already has an equal run.

    An object store cannot replace several objects atomically, so no run is ever overwritten.
    """
    with create_staging_path(uri) as staging_directory:
        with translate_storage_errors(staging_directory):
            staging_directory.mkdir()
            write_files(staging_directory)
        identity = _get_run_identity((staging_directory / MANIFEST_FILE_NAME).read_bytes())
        with keep_on_failure(staging_directory):
            for number in count(1):
                # The root of a bucket has no name and no sibling, so it gets a subdirectory.
                destination = uri if number == 1 else uri.parent / f"{uri.name or 'run'}-{number}"
                if upload_directory(staging_directory, destination, MANIFEST_FILE_NAME):
                    break
                if _get_run_identity(read_bytes(destination / MANIFEST_FILE_NAME)) == identity:
                    break
    return RunFolder(destination)


def _get_run_identity(manifest_content: bytes | None) -> list[Any] | None:
    """Return the manifest values that are equal for equal runs, or None for any other content."""
    try:
        manifest = json.loads(manifest_content or b"")
        hashes = manifest["artifacts"]
        model_hashes = {name: hashes[name] for name in hashes if name.startswith("models/")}
        return [manifest["plan_id"], manifest.get("name"), manifest["tables"], model_hashes]
    except ValueError, KeyError, TypeError:
        return None


def _has_other_run(output_directory: Path, plan_id: str, files: list[Any]) -> bool:
    """Return whether `output_directory` has a run other than `plan_id`, or unrelated `files`."""
    if (output_directory / MANIFEST_FILE_NAME).exists():
        return (
            read_json(output_directory / MANIFEST_FILE_NAME, "manifest").get("plan_id") != plan_id
        )
    # The plan id file distinguishes a partially published run of this plan from a user's files.
    if (output_directory / _PLAN_ID_FILE_NAME).exists() and (
        output_directory / _PLAN_ID_FILE_NAME
    ).read_text() == plan_id:
        return False
    return any((output_directory / file).exists() for file in files)


def _has_conflicting_results(output_directory: Path, staging_directory: Path) -> bool:
    """Return whether the staged tables differ from those of an existing run without failures.

    Equal plan ids do not rule that out: they omit the code of a learner given as an object or an
    import path.
    """
    if not (output_directory / MANIFEST_FILE_NAME).exists():
        return False
    old, new = (
        read_json(directory / MANIFEST_FILE_NAME, "manifest")
        for directory in (output_directory, staging_directory)
    )
    return not old["failed_cells"] and old["tables"] != new["tables"]


def _create_sibling_directory(output_directory: Path) -> Path:
    """Create and return the first of `output_directory`-2, -3, ... that does not exist."""
    for number in count(2):
        try:
            (path := Path(f"{output_directory.resolve()}-{number}")).mkdir()
        except FileExistsError:
            continue
        break
    return path
