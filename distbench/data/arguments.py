"""Validates the array-like arguments of the public functions and converts them to data types."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from distbench.core.errors import InputError
from distbench.core.settings import validate_settings
from distbench.data.dataset import Dataset, Rows
from distbench.data.roles.assign import assign_roles
from distbench.data.roles.decisions import OpenDecision
from distbench.data.roles.frames import normalize_frame, to_feature_frame
from distbench.data.source import Source


def to_frame(X: Any) -> pd.DataFrame:
    """Return `X` as a DataFrame with string column names. An array's columns are x0, x1, ..."""
    if not isinstance(X, pd.DataFrame):
        if np.ndim(X) != 2:
            raise InputError("X must be a DataFrame, or an array with a row per case.")
        X = pd.DataFrame(X, copy=False).add_prefix("x")
    return normalize_frame(X)


def build_dataset(
    X: Any, y: Any, source_keys: Mapping[str, Any], **roles: Any
) -> tuple[Dataset, list[str], list[OpenDecision]]:
    """Assign column roles to `X` as for a file with the dataset keys `source_keys`.

    `y` and each value of `roles` is an array, a column name or None.
    Returns the dataset, the notes for the user and the open decisions.
    """
    frame = to_frame(X)
    role_arguments = {"target": y, **roles}
    role_values = {role: value for role, value in role_arguments.items() if value is not None}
    role_columns = {
        role: value if isinstance(value, str) else f"({role})"
        for role, value in role_values.items()
    }
    feature_names = [name for name in frame if name not in role_columns.values()]
    for role, value in role_values.items():
        if not isinstance(value, str):
            frame[role_columns[role]] = _to_row_series(role, value, len(frame))
    source = validate_settings(Source, {"frame": frame, **source_keys, **role_columns})
    assignment = assign_roles(frame, source)
    notes = list(assignment.notes)
    for column in assignment.columns:
        if column.role == "ignored" and column.name not in source.drop:
            notes.append(f"{column.name!r} is left out: {column.reason}.")
    # Ignored columns are kept, filled with NaN, so that an array's columns keep their positions.
    dataset = replace(assignment.dataset, X=assignment.dataset.X.reindex(columns=feature_names))
    # A role that was passed as an array has no column name to look up in a later table.
    keys = {key: value for key, value in dataset.origin.keys.items() if value != f"({key})"}
    dataset = replace(dataset, origin=replace(dataset.origin, keys=keys))
    return dataset, notes, assignment.open_decisions


def build_rows(X: Any, y: Any, weight: Any = None, group: Any = None) -> Rows:
    """Return `Rows` with every column of `X` as a feature and the 0/1 labels `y`."""
    frame = to_feature_frame(to_frame(X))
    labels, weight = to_labels(y, len(frame)), to_weights(weight, len(frame))
    return Rows(frame, labels, weight, weight * labels, group=to_entity_codes(group, len(frame)))


def to_labels(y: Any, row_count: int) -> np.ndarray:
    """Return `y` as booleans. Raises InputError unless it holds `row_count` values of 0 or 1."""
    labels = _to_row_series("y", y, row_count)
    if not labels.isin([0, 1]).all():
        raise InputError("y must hold only 0 and 1, or False and True.")
    return labels.to_numpy(dtype=bool)


def to_probabilities(name: str, values: Any, row_count: int) -> np.ndarray:
    """Return `values` as floats in [0, 1], or raise InputError naming the argument `name`."""
    numbers = _to_floats(name, values, row_count)
    if not ((numbers >= 0) & (numbers <= 1)).all():
        raise InputError(f"{name} must hold probabilities from 0 to 1, with none missing.")
    return numbers


def to_weights(weight: Any, row_count: int) -> np.ndarray:
    """Return `weight` as finite positive floats, or ones if it is None."""
    numbers = np.ones(row_count) if weight is None else _to_floats("weight", weight, row_count)
    if not (np.isfinite(numbers) & (numbers > 0)).all():
        raise InputError("weight must hold finite numbers above 0, with none missing.")
    return numbers


def to_entity_codes(group: Any, row_count: int) -> np.ndarray | None:
    """Return an integer code from 0 for each id in `group`, or None if `group` is None."""
    if group is None:
        return None
    codes = pd.factorize(_to_row_series("group", group, row_count))[0]
    if (codes < 0).any():
        raise InputError("group has missing values. Give each such row an id of its own.")
    return codes


def _to_floats(name: str, values: Any, row_count: int) -> np.ndarray:
    numbers = pd.to_numeric(_to_row_series(name, values, row_count), errors="coerce")
    return numbers.to_numpy(dtype=float, na_value=np.nan)


def _to_row_series(name: str, values: Any, row_count: int) -> pd.Series:
    if np.shape(values) != (row_count,):
        raise InputError(
            f"{name} needs one value for each of the {row_count:,} rows, "
            f"but has the shape {np.shape(values)}."
        )
    return pd.Series(values).reset_index(drop=True)
