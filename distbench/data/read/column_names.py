"""Resolves configured column names and positions to a table's column names."""

import re
from collections.abc import Sequence

from distbench.core.errors import InputError, make_unknown_name_error
from distbench.core.values import match_column_names
from distbench.data.source import Source

_POSITION_HINT = "give its position: 1 for the first column, -1 or 'last' for the last"


def find_column(configured_name: str, names: Sequence[str]) -> str:
    """Return the one entry of `names` that matches `configured_name`, ignoring case and spacing."""
    matches = match_column_names(configured_name, names)
    if len(matches) != 1:
        raise make_unknown_name_error("column", configured_name, names)
    return matches[0]


def count_positional_columns(names: Sequence[str]) -> int | None:
    """Return the column count if `names` are column_1, column_2, ... (no header), else None."""
    if not all(re.fullmatch(r"column_\d+", name) for name in names):
        return None
    return int(names[-1].removeprefix("column_"))


def find_target(source: Source, names: Sequence[str]) -> str:
    """Return the column that `source.target` specifies, by name or else by 1-based position."""
    configured_name = source.target
    if configured_name is None:
        listed_names = ", ".join(map(repr, names if len(names) <= 12 else names[-12:]))
        raise InputError(
            f"Say which column is the `target`: name it, or {_POSITION_HINT}. "
            f"The {'' if len(names) <= 12 else 'last '}columns are {listed_names}.",
            config_keys=["target"],
        )
    if match_column_names(configured_name, names):
        return find_column(configured_name, names)
    if matches := _match_by_position(configured_name, names):
        return matches[0]
    if re.fullmatch(r"-?\d+", configured_name):
        raise InputError(
            f"The target cannot be column {configured_name} of {len(names)}: {_POSITION_HINT}."
        )
    if source.header is False:
        raise InputError(
            f"With no header, the target cannot be named {configured_name!r}: {_POSITION_HINT}."
        )
    raise make_unknown_name_error("column", configured_name, names)


def find_displaced_columns(source: Source, names: Sequence[str]) -> set[str]:
    """Return the columns that match `source.displaced`.

    An entry may match none: its role may have been overridden because the table lacks the column.
    """
    return {
        match
        for configured_name in source.displaced
        for match in match_column_names(configured_name, names)
        or _match_by_position(configured_name, names)
    }


def _match_by_position(configured_name: str, names: Sequence[str]) -> list[str]:
    position = (
        -1
        if configured_name == "last"
        else int(configured_name)
        if re.fullmatch(r"-?\d+", configured_name)
        else 0
    )
    return [names[position - (position > 0)]] if 1 <= abs(position) <= len(names) else []
