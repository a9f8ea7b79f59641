"""Loads a `Source` into a `Dataset`, with a summary of the column roles that were assigned."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from distbench.core.errors import InputError
from distbench.core.staging import open_local_copy
from distbench.core.values import ValueFormat
from distbench.data import registry
from distbench.data.dataset import Dataset
from distbench.data.fetch.datasets import fetch_dataset
from distbench.data.read.files import hash_file, read_table
from distbench.data.roles.assign import assign_roles
from distbench.data.roles.column_types import convert_column
from distbench.data.roles.decisions import OpenDecision
from distbench.data.roles.frames import normalize_frame
from distbench.data.sampling import sample_dataset
from distbench.data.source import Source


@dataclass(frozen=True, eq=False)
class LoadedDataset:
    """The result of `load`.

    Attributes
    ----------
    name : str
        The dataset's name in result tables.
    dataset : Dataset
        The features and role columns, after sampling.
    sha256 : str
        The hash of a file's bytes, or of the values of a DataFrame or a registry dataset.
    summary : dict
        Row counts, the positive label and each column's role. JSON-serializable; no data rows.
    notes : list of str
        Messages for the user.
    open_decisions : list of OpenDecision
        Suspected leaks, which stop a run until they are resolved.
    """

    name: str
    dataset: Dataset
    sha256: str
    summary: dict[str, Any]
    notes: list[str]
    open_decisions: list[OpenDecision]


# Arguments: the dataset, its rows with all source columns, the source's SHA-256, and the list of
# notes to append to.
type DatasetExtender = Callable[[Dataset, pd.DataFrame, str, list[str]], Dataset]


def load(
    source: Source | str,
    max_rows: int | None = None,
    mirror: Path | str | None = None,
    extend: DatasetExtender | None = None,
) -> LoadedDataset:
    """Read a source and assign a role to each of its columns.

    Parameters
    ----------
    source : Source or str
        The table and its dataset keys, or a registry name or file path.
    max_rows : int, optional
        Sample about this many rows at the same base rate. More are kept if the minority class
        would have fewer than 200 rows.
    mirror : Path or str, optional
        A directory searched for a registry dataset before $DISTBENCH_MIRROR, the cache and OpenML.
    extend : callable, optional
        Called before sampling, to add data that depends on non-feature columns. It receives the
        dataset, its rows with all columns, the source's SHA-256 and the notes, and returns the
        extended dataset.

    Returns
    -------
    LoadedDataset
        The dataset with its hash, summary, notes and open decisions.

    Raises
    ------
    InputError
        If the table cannot be read or downloaded, or a column does not fit its configured role.
    RunError
        If a download cannot be written to the cache, or an object store fails.
    pydantic.ValidationError
        If `source` is not a valid `Source`, such as an unknown registry name.
    """
    source = Source.model_validate(source)
    entry = file_sha256 = None
    notes: list[str] = []
    value_formats: dict[str, ValueFormat] = {}
    if source.path is not None:
        with open_local_copy(source.path) as local_path:
            frame = read_table(local_path, source, notes, value_formats)
            file_sha256 = hash_file(local_path)
    elif source.frame is not None:
        frame = source.frame
    else:
        entry = registry.get_entry(source.dataset_name)
        frame, source = fetch_dataset(entry, source, Path(mirror) if mirror else None)
    try:
        assignment = assign_roles(frame, source, value_formats)
    except InputError as error:
        prefix = source.path.name if source.path else source.dataset_name
        raise InputError(f"{prefix}: {error}") from None

    full_dataset, notes = assignment.dataset, notes + assignment.notes
    row_count, positive_count = len(full_dataset), full_dataset.y.sum()
    if entry and (row_count, positive_count) != (entry.row_count, entry.positive_count):
        notes.append(
            f"This copy has {row_count:,} rows and {positive_count:,} positives; the published "
            f"{entry.name} has {entry.row_count:,} and {entry.positive_count:,}."
        )
    sha256 = file_sha256 or _hash_frame(frame)
    if extend:
        table = normalize_frame(frame)
        if row_count != len(frame):
            table = table.take(full_dataset.row)
        full_dataset = extend(full_dataset, table, sha256, notes)
    dataset = full_dataset if max_rows is None else sample_dataset(full_dataset, max_rows)
    if max_rows is not None and len(full_dataset) > max_rows:
        notes.append(_describe_sampling(full_dataset, dataset, max_rows))
    summary = {
        "rows": len(dataset),
        "source_rows": len(frame),
        "positives": int(dataset.y.sum()),
        "positive": assignment.positive,
        "columns": [asdict(column) for column in assignment.columns],
    }
    if source.live_rules:
        summary["live_rules"] = (
            hash_file(source.live_rules_file) if source.live_rules_file else source.live_rules
        )
    return LoadedDataset(
        source.dataset_name, dataset, sha256, summary, notes, assignment.open_decisions
    )


def _describe_sampling(full_dataset: Dataset, sample: Dataset, max_rows: int) -> str:
    if sample is full_dataset:
        return (
            f"All {len(full_dataset):,} rows are used despite `max_rows`, to keep enough positives."
        )
    note = f"{len(sample):,} of {len(full_dataset):,} rows are sampled, at the same base rate."
    if len(sample) > 1.02 * max_rows:
        note += " That is more than `max_rows`, to keep enough positives."
    if full_dataset.date is not None:
        note += f" In counts of alerts, each stands for {len(full_dataset) / len(sample):.3g} rows."
    return note


def _hash_frame(frame: pd.DataFrame) -> str:
    """Return a SHA-256 of the names and values, independent of dtypes and the pandas version."""
    digest = hashlib.sha256()
    for name, raw_column in normalize_frame(frame).items():
        column_type, column = convert_column(raw_column)
        if column_type == "number":
            levels, values = [], np.where(column.isna(), np.nan, column + 0.0).astype("<f8")
        elif column.dtype == "category":
            levels, values = column.cat.categories.tolist(), column.cat.codes.to_numpy("<i4")
        else:
            codes, unique_values = pd.factorize(
                column if column_type == "date" else column.astype("str")
            )
            levels, values = unique_values.astype("str").tolist(), codes.astype("<i4")
        digest.update(json.dumps([name, column_type, len(values), levels]).encode())
        digest.update(values.tobytes())
    return digest.hexdigest()
