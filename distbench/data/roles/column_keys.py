"""Matches the keys of a setting, such as `monotone`, to the table's column names."""

from collections.abc import Iterable, Mapping

from distbench.core.errors import InputError, make_unknown_name_error
from distbench.core.values import match_column_names


def resolve_column_keys[T](
    values: Mapping[str, T], column_names: Iterable[str], setting: str
) -> dict[str, T]:
    """Return `values` keyed by the exact column names. Case and spacing of a key may differ.

    Raises `InputError`, naming `setting`, if a key matches no column or several, or if two keys
    match the same column.
    """
    column_names = list(column_names)
    key_by_column: dict[str, str] = {}
    for key in values:
        matches = match_column_names(key, column_names)
        if len(matches) != 1:
            error = make_unknown_name_error(f"feature under `{setting}`:", key, column_names)
            raise InputError(str(error), config_keys=[setting])
        if (first_key := key_by_column.setdefault(matches[0], key)) != key:
            raise InputError(
                f"`{setting}` names the column {matches[0]!r} twice, as {first_key!r} and "
                f"{key!r}. Remove one of them.",
                config_keys=[setting],
            )
    return {column: values[key] for column, key in key_by_column.items()}
