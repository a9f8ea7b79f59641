"""Loads the tables of a directory whose index.csv gives each one's `target` and `positive`."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import pandas as pd

from distbench.data.load import LoadedDataset, load
from distbench.data.source import Source


def list_non_features(entry: Mapping[str, str]) -> list[str]:
    """Return the columns that the index `entry` lists under `drop`, `date` and `group`.

    Dropping them all gives a stratified split.
    """
    names = (name for key in ("drop", "date", "group") for name in entry.get(key, "").split(";"))
    return list(filter(None, names))


def load_tables(
    directory: Path, names: Sequence[str], max_rows: int
) -> Iterator[tuple[str, LoadedDataset]]:
    """Yield (name, loaded table) for each of `names`, or for every table if `names` is empty."""
    index = pd.read_csv(directory / "index.csv", dtype=str).fillna("").set_index("name")
    for name in names or index.index:
        entry, path = index.loc[name], directory / f"{name}.parquet"
        drop = list_non_features(entry.to_dict())
        source = Source(path=path, target=entry["target"], positive=entry["positive"], drop=drop)
        yield name, load(source, max_rows)
