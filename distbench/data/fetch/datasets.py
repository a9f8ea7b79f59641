"""Gets a registry dataset from its generator, a mirror directory, the cache or OpenML."""

import os
import tempfile
from pathlib import Path

import pandas as pd

from distbench.core.errors import InputError, RunError
from distbench.core.settings import to_local_path
from distbench.core.values import match_column_names
from distbench.data.read.files import read_table
from distbench.data.registry import RegistryEntry
from distbench.data.roles.column_types import to_categories
from distbench.data.roles.labels import normalize_label
from distbench.data.source import Source
from distbench.data.synthetic import smoke_table

_MIRROR_SUFFIXES = (".parquet", ".csv", ".csv.gz", ".arff")


def fetch_dataset(
    entry: RegistryEntry, source: Source, mirror: Path | None
) -> tuple[pd.DataFrame, Source]:
    """Return the table of `entry`, and `source` with the entry's defaults for its unset roles."""
    if entry.openml_id is None:
        frame = smoke_table(entry.name)
    else:
        path = find_local_copy(entry, mirror) or _download_to_cache(entry, mirror)
        frame = _read_copy(path, entry, source)
    names = list(frame.columns)

    def find_columns(candidates: tuple[str, ...]) -> list[str]:
        return [match for name in candidates for match in match_column_names(name, names)]

    configured_columns = find_columns((*source.drop, *source.keep))
    dropped = [name for name in find_columns(entry.drop) if name not in configured_columns]
    roles: dict[str, object] = {"drop": (*source.drop, *dropped)}
    if source.target is None:
        # By convention the target is the last column in ARFF, and so on OpenML.
        roles["target"] = target = [*find_columns(entry.targets), names[-1]][0]
        labels = {normalize_label(label) for label in to_categories(frame[target]).cat.categories}
        if source.positive is None:
            roles["positive"] = next(
                (
                    candidate
                    for candidate in entry.positives
                    if normalize_label(candidate) in labels
                ),
                None,
            )
    else:
        roles["displaced"] = (*source.displaced, *find_columns(entry.targets)[:1])
    if source.group is None and entry.group in names:
        roles["group"] = entry.group
    return frame, source.model_copy(update=roles)


def _read_copy(path: Path, entry: RegistryEntry, source: Source) -> pd.DataFrame:
    """Read `path`, giving a column V1, V2, ... its published name if `source` uses that name."""
    if not entry.published_column_names:
        return read_table(path, source)
    frame = read_table(path, source.model_copy(update={"drop": (), "categorical": ()}))
    configured_names = [*source.drop, *source.keep, *source.categorical]
    numbered_names = enumerate(entry.published_column_names, start=1)
    return frame.rename(
        columns={
            f"V{number}": name
            for number, name in numbered_names
            if match_column_names(name, configured_names)
        }
    )


def find_local_copy(entry: RegistryEntry, mirror: Path | None = None) -> Path | None:
    """Return the file from which `entry` can be read without a download, or None."""
    # Search order: `mirror`, $DISTBENCH_MIRROR, the cache.
    for directory in filter(None, map(_resolve_mirror_directory, (mirror, None))):
        for suffix in _MIRROR_SUFFIXES:
            if (path := directory / f"{entry.name}{suffix}").is_file():
                return path
    return path if (path := _get_cache_path(entry)).is_file() else None


def _resolve_mirror_directory(mirror: Path | None) -> Path | None:
    """Return `mirror`, else $DISTBENCH_MIRROR, else None. The path must be a directory."""
    configured_path = mirror or os.environ.get("DISTBENCH_MIRROR")
    if not configured_path:
        return None
    if not (directory := to_local_path(configured_path, "The mirror").expanduser()).is_dir():
        raise InputError(f"The mirror {directory} is not a directory. Correct or unset it.")
    return directory


def _get_cache_path(entry: RegistryEntry) -> Path:
    cache_directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    # The files in datasets-v1 were not verified against a checksum.
    return cache_directory / "distbench" / "datasets-v2" / f"{entry.name}.parquet"


def _download_to_cache(entry: RegistryEntry, mirror: Path | None) -> Path:
    """Download `entry`, write it to the cache atomically, and return its path."""
    from distbench.data.fetch.openml import download_table

    assert entry.openml_id is not None
    path = _get_cache_path(entry)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as temporary_directory:
            frame = download_table(entry.openml_id, Path(temporary_directory))
            frame.to_parquet(temporary_path := Path(temporary_directory, path.name), index=False)
            temporary_path.replace(path)
    except OSError as error:
        raise RunError(f"{path} cannot be written ({error}). Set XDG_CACHE_HOME.") from None
    except ValueError as error:
        directory = _resolve_mirror_directory(mirror)
        location = (
            f"in {directory}"
            if directory
            else "in a directory, and set DISTBENCH_MIRROR to its path"
        )
        raise InputError(
            f"{entry.name!r} could not be downloaded ({error}). Get it from "
            f"https://www.openml.org/d/{entry.openml_id}, and save it as {entry.name}.parquet, "
            f"{entry.name}.csv or {entry.name}.arff {location}."
        ) from None
    return path
