"""Detects special codes in numeric columns, such as -8 for "no inquiry on file"."""

import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from distbench.core.errors import InputError
from distbench.core.values import ValueFormat
from distbench.data.roles.column_keys import resolve_column_keys
from distbench.data.source import Source

_LOW_CODE = re.compile(r"-([1-9]|9+\d|(\d)\2+)")
_HIGH_CODE = re.compile(r"9+[5-9]")
_MAX_CODE_COUNT = 4  # at each end of the range
_MIN_ROW_COUNT = 5


def add_special_codes(
    X: pd.DataFrame, value_formats: Mapping[str, ValueFormat], source: Source, names: list[str]
) -> tuple[dict[str, ValueFormat], list[str]]:
    """Return `value_formats` with each numeric column's special codes, and notes for the user.

    Codes come from `source.special`, or else are detected and noted. `names` has all column names.
    """
    numeric_names = [
        name for name in X if X[name].dtype != "category" and not value_formats[name].flag
    ]
    configured_codes = source.special
    if isinstance(configured_codes, Mapping):
        configured_codes = resolve_column_keys(configured_codes, names, "special")
        if categorical_names := [
            name for name in configured_codes if name in X and X[name].dtype == "category"
        ]:
            raise InputError(
                f"{categorical_names[0]!r} is a category, so it needs no `special` codes.",
                config_keys=["special"],
            )
    else:
        configured_codes = (
            {} if configured_codes is None else dict.fromkeys(numeric_names, configured_codes)
        )
    detected_codes = {
        name: detect_special_codes(X[name].to_numpy())
        for name in numeric_names
        if name not in configured_codes
    }
    updated_formats = {
        name: replace(value_formats[name], special=tuple(sorted(set(codes))))
        for name, codes in (configured_codes | detected_codes).items()
        if name in numeric_names
    }
    return {**value_formats, **updated_formats}, _describe_detected_codes(detected_codes)


def detect_special_codes(values: np.ndarray) -> tuple[float, ...]:
    """Return the few negative numbers or runs of nines that are outliers. Labels are not used."""
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    if not (_LOW_CODE.fullmatch(f"{low:.15g}") or _HIGH_CODE.fullmatch(f"{high:.15g}")):
        return ()
    unique_values, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    is_code = np.zeros(len(unique_values), bool)
    negative_count = int((unique_values < 0).sum())
    if (
        0 < negative_count <= _MAX_CODE_COUNT
        and negative_count < len(unique_values) - 2
        and _are_all_matches(_LOW_CODE, unique_values[:negative_count])
    ):
        # -2, -1, 0, 1 is an ordinal scale. A single -1 is a code if it is more frequent than the
        # next value.
        is_single_code = negative_count == 1 and counts[0] > counts[1] and len(unique_values) > 10
        has_enough_rows = counts[:negative_count].sum() >= _MIN_ROW_COUNT
        has_gap_below_zero = unique_values[negative_count - 1] < -1
        is_code[:negative_count] = (has_gap_below_zero or is_single_code) and has_enough_rows
    for top_count in range(1, min(_MAX_CODE_COUNT + 1, len(unique_values) - negative_count - 2)):
        is_separated = unique_values[-top_count] > 1.5 * unique_values[-top_count - 1]
        if (
            is_separated
            and _are_all_matches(_HIGH_CODE, unique_values[-top_count:])
            and counts[-top_count:].sum() >= _MIN_ROW_COUNT
        ):
            is_code[-top_count:] = True
    return tuple(unique_values[is_code].tolist())


def _are_all_matches(pattern: re.Pattern[str], values: np.ndarray) -> bool:
    return all(pattern.fullmatch(f"{value:.15g}") for value in values)


def _describe_detected_codes(detected_codes: Mapping[str, tuple[float, ...]]) -> list[str]:
    names_by_codes: dict[str, list[str]] = {}
    for name, codes in detected_codes.items():
        if codes:
            names_by_codes.setdefault(", ".join(f"{code:.15g}" for code in codes), []).append(name)
    summary = "; ".join(f"{codes} in {', '.join(names)}" for codes, names in names_by_codes.items())
    advice = "They are kept apart from real values. If they are not codes, set `special`."
    return [f"These numbers look like codes: {summary}. {advice}"] if names_by_codes else []
