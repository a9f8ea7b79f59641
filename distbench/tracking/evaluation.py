"""Writes an evaluation directory, replacing only the unedited files of an earlier evaluation."""

import shutil
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from distbench.core.errors import InputError
from distbench.core.staging import (
    create_staging_path,
    is_claimed,
    keep_on_failure,
    upload_directory,
)
from distbench.core.storage import StorageError, is_remote, translate_storage_errors
from distbench.model.canonical import compute_document_hash
from distbench.model.json_file import read_json
from distbench.tracking.file_set import commit_files, is_foreign_link, stage_files
from distbench.tracking.files import require_writable_directory, write_json
from distbench.tracking.outputs import compute_sha256

EVALUATION_STUDY = "evaluation"
_METADATA_FILE_NAME, _FORMAT = "evaluation.json", "distbench-evaluation"
_OCCUPIED_URI_MESSAGE = (
    "{} already holds output, which an object store cannot replace atomically. "
    "Choose another --out."
)


def list_evaluation_files(output_directory: Path) -> list[str]:
    """Return the names of the files that the evaluation in `output_directory` wrote, if any."""
    document = _read_document(output_directory)
    return (
        [*(Path(name).name for name in document["files"]), _METADATA_FILE_NAME] if document else []
    )


def check_evaluation_directory(
    output_directory: Path, names: Iterable[str] = (_METADATA_FILE_NAME, "report.html")
) -> None:
    """Raise InputError if `output_directory` is not writable, or writing `names` loses an edit."""
    require_writable_directory(output_directory, "evaluation")
    if is_remote(output_directory):
        with translate_storage_errors(output_directory, "read"):
            if is_claimed(output_directory) or any(
                (output_directory / name).exists() for name in names
            ):
                raise InputError(_OCCUPIED_URI_MESSAGE.format(output_directory))
        return
    document, previous_names = (
        _read_document(output_directory),
        list_evaluation_files(output_directory),
    )
    for name in dict.fromkeys([*reversed(previous_names), *names]):
        path = output_directory / name
        if is_foreign_link(path) or (path.exists() and name not in previous_names):
            problem = "is not part of an earlier evaluation"
        elif path.exists() and _is_edited(path, document):
            problem = "was edited after `distbench evaluate` wrote it"
        else:
            continue
        raise InputError(f"{path} {problem}, and would be lost. Move it, or choose another --out.")


def publish_evaluation(
    output_directory: Path,
    metadata: dict[str, Any],
    write_files: Callable[[Path], None],
    models: Mapping[str, Mapping[str, Any]],
) -> None:
    """Atomically replace the evaluation in `output_directory`.

    It consists of `metadata` and the files that `write_files` writes to a staging directory.
    `models` are documents by file name. They may be deployed, so no later evaluation removes them.
    A URI is written once, and never replaced.
    """
    if is_remote(output_directory):
        with create_staging_path(output_directory) as local_directory:
            publish_evaluation(local_directory, metadata, write_files, models)
            with keep_on_failure(local_directory):
                if not upload_directory(local_directory, output_directory, _METADATA_FILE_NAME):
                    raise StorageError(_OCCUPIED_URI_MESSAGE.format(output_directory))
        return
    with (
        translate_storage_errors(output_directory),
        stage_files(output_directory) as staging_directory,
    ):
        write_files(staging_directory)
        hashes = {path.name: compute_sha256(path) for path in sorted(staging_directory.iterdir())}
        document = {"format": _FORMAT, "format_version": 1, **metadata}
        document |= {"files": list(hashes), "file_sha256": hashes}
        write_json(
            staging_directory / _METADATA_FILE_NAME,
            document | {"hash": compute_document_hash(document)},
        )
        new_names = [*hashes, _METADATA_FILE_NAME]
        for name, model in models.items():
            write_json(path := staging_directory / name, model)
            if not (output_directory / name).is_file() or compute_sha256(
                output_directory / name
            ) != compute_sha256(path):
                new_names.append(name)
        check_evaluation_directory(output_directory, new_names)
        _back_up_unhashed_evaluation(output_directory)
        commit_files(output_directory, list_evaluation_files(output_directory))


def _read_document(output_directory: Path) -> dict[str, Any]:
    """Return evaluation.json from `output_directory`, or {} if no evaluation wrote it."""
    document = (
        read_json(output_directory / _METADATA_FILE_NAME, "evaluation")
        if (output_directory / _METADATA_FILE_NAME).is_file()
        else {}
    )
    names = document.get("files")
    has_names = isinstance(names, list) and all(isinstance(name, str) for name in names)
    return document if has_names and document.get("format") == _FORMAT else {}


def _is_edited(path: Path, document: Mapping[str, Any]) -> bool:
    """Return whether the file `path` differs from its hash in the evaluation's `document`."""
    if not path.is_file():
        return True
    if "file_sha256" not in document:
        return False
    if path.name != _METADATA_FILE_NAME:
        return bool(compute_sha256(path) != document["file_sha256"].get(path.name))
    try:
        return bool(compute_document_hash(document) != document.get("hash"))
    except ValueError:  # NaN, which `write_json` never writes
        return True


def _back_up_unhashed_evaluation(output_directory: Path) -> None:
    """Back up an evaluation that has no `file_sha256`, since edits to it cannot be detected."""
    if (document := _read_document(output_directory)) and "file_sha256" not in document:
        backup_directory = (
            output_directory
            / f"backup-{compute_sha256(output_directory / _METADATA_FILE_NAME)[:12]}"
        )
        backup_directory.mkdir(exist_ok=True)
        for name in list_evaluation_files(output_directory):
            if (output_directory / name).exists():
                shutil.copy2(output_directory / name, backup_directory / name)
