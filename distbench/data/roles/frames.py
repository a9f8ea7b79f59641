"""Validates a DataFrame, and converts all of its columns to features without assigning roles."""

import numpy as np
import pandas as pd

from distbench.core.errors import InputError
from distbench.data.read.layout import raise_if_duplicate_names, raise_if_too_wide
from distbench.data.roles.column_types import convert_column


def normalize_frame(frame: pd.DataFrame) -> pd.DataFrame:
    """Return `frame` with a RangeIndex and string column names.

    Raises InputError if it is not a DataFrame, is empty or too wide, or has duplicate names.
    """
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"A table must be a pandas DataFrame, not a {type(frame).__name__}.")
    names = [str(name) for name in frame.columns]
    raise_if_too_wide(len(names))
    raise_if_duplicate_names(names)
    if frame.empty:
        raise InputError("The table has no data rows." if names else "The table has no columns.")
    return frame.set_axis(names, axis=1).reset_index(drop=True)


def to_feature_frame(frame: pd.DataFrame) -> pd.DataFrame:
    """Return all columns of `frame` typed as in `Rows.X`. Raises InputError for other types."""
    columns = {}
    for name, column in normalize_frame(frame).items():
        column_type, columns[name] = convert_column(column, keep_na=column.dtype == "category")
        if columns[name].dtype not in (np.float64, "category"):
            content = "dates" if column_type == "date" else f"values of type {column.dtype}"
            raise InputError(f"Column {name!r} holds {content}. Drop it, or turn it into numbers.")
    return pd.DataFrame(columns, copy=False)
