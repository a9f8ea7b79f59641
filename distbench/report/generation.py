"""Regenerates the report of finished runs, without overwriting files that a user changed."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from distbench.core.errors import InputError
from distbench.core.storage import is_path_like, to_path, translate_storage_errors
from distbench.report.page import write_report
from distbench.tracking.mlflow.download import resolve_run_uri
from distbench.tracking.outputs import OutputChecksums, check_output_path, compute_sha256
from distbench.tracking.run_directory import RunFolder, make_run_directory_path

type RunReference = RunFolder | str | Path

_CHECKSUMS = OutputChecksums("report")


def make_report(
    runs: RunReference | Sequence[RunReference],
    out: str | Path | None = None,
    paper: bool = False,
    force: bool = False,
) -> Path:
    """Write the report of one run, or a comparison of several runs with the first.

    Parameters
    ----------
    runs : RunFolder, str, Path, or a sequence of them
        The run directories, from 1 to 26, as paths, URIs or "runs:/ID" for a run in MLflow.
    out : str or Path, optional
        The output directory or URI. Defaults to the run directory for one run, and to a new
        directory under `runs/` for several.
    paper : bool, default=False
        Also write LaTeX tables and PDF figures to the subdirectory `paper`.
    force : bool, default=False
        Overwrite existing files that distbench did not write, or that were edited since.

    Returns
    -------
    Path
        The path of `report.html`.

    Raises
    ------
    InputError
        If `runs` is empty, too long or names an invalid run directory; if `out` is a file; if
        `paper` is set and there is no result; or if an existing file needs `force`.
    """
    run_references = [runs] if isinstance(runs, RunFolder) or is_path_like(runs) else runs
    run_directories = [
        run if isinstance(run, RunFolder) else RunFolder(to_path(resolve_run_uri(run)))
        for run in run_references
    ]
    if not (manifests := [run_directory.manifest() for run_directory in run_directories]):
        raise InputError("`runs` is empty. Pass at least one run directory.")
    default_directory = (
        run_directories[0].path
        if len(run_directories) == 1
        else make_run_directory_path(Path("runs"), "comparison")
    )
    out = default_directory if out is None else to_path(out, "`out`")
    with translate_storage_errors(out):
        if out.is_file():
            raise InputError(f"{out} is a file. --out must name a directory.")
    with TemporaryDirectory() as temporary_directory:
        write_report(run_directories, staging_directory := Path(temporary_directory), paper)
        relative_paths = [
            path.relative_to(staging_directory)
            for path in staging_directory.rglob("*")
            if path.is_file()
        ]
        run_hashes = (
            manifests[0]["artifacts"] if out.resolve() == default_directory.resolve() else {}
        )
        for relative_path in relative_paths:
            is_replaceable = partial(
                _is_replaceable,
                staging_directory / relative_path,
                run_hashes.get(relative_path.as_posix()),
            )
            check_output_path(out / relative_path, [], is_replaceable, force)
        for relative_path in relative_paths:
            _CHECKSUMS.write_output(
                out / relative_path, (staging_directory / relative_path).read_bytes()
            )
    return out / "report.html"


def _is_replaceable(new_file: Path, run_hash: str | None, path: Path) -> bool:
    """Return whether `path` equals `new_file`, or is as `run` or an earlier `report` wrote it."""
    known_hashes = (run_hash, compute_sha256(new_file))
    return compute_sha256(path) in known_hashes or _CHECKSUMS.is_unedited(path)
