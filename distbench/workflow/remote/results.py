"""Transfers a finished run from the head to the submitter."""

import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

from distbench.core.errors import RunError
from distbench.core.storage import to_path, translate_storage_errors
from distbench.tracking.manifest import MANIFEST_FILE_NAME
from distbench.tracking.run_directory import RunFolder, publish_run


def compress_run_directory(run_directory: RunFolder, path: Path) -> None:
    """Zip a run to `path`, so that the cluster file's `rsync_exclude` cannot omit any file."""
    with translate_storage_errors(path):
        path.touch(0o600)
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name in (*run_directory.manifest()["artifacts"], MANIFEST_FILE_NAME):
                archive.write(run_directory.local_path / name, name)


def receive_run(
    location: Mapping[str, str],
    download_archive: Callable[[Path], None],
    output_directory: Path | None,
    plan_id: str,
) -> RunFolder:
    """Publish the run at `location`, from a "ready" event, to `output_directory`.

    `download_archive` copies the head's archive to the path that it is given. A run in an object
    store needs no download, and is only opened if `output_directory` is None.
    """
    if output_directory is None:
        return RunFolder(to_path(location["uri"]))
    with TemporaryDirectory(prefix="distbench-") as directory:
        archive_path = Path(directory, "run.zip")
        if "uri" in location:
            compress_run_directory(RunFolder(to_path(location["uri"])), archive_path)
        else:
            download_archive(archive_path)
        if not zipfile.is_zipfile(archive_path):
            raise RunError("The run finished, but its download is incomplete. Try again.")
        with zipfile.ZipFile(archive_path) as archive:
            return publish_run(output_directory, plan_id, archive.extractall)
