"""Partitions the values of a protected column into groups, from their row counts alone."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from math import isfinite
from typing import Any, Self

import numpy as np
import pandas as pd

from distbench.core.values import (
    NUMERIC_MISSING_TOKENS,
    ZERO_FRACTION_PATTERN,
    format_exact_number,
    normalize_column_name,
    parse_number,
    to_level,
)

MIN_ROWS = 100  # of a group to which a limit applies
_MISSING, _OTHERS = "(missing)", "(others)"
_MAX_DISCRETE_VALUES = 20  # more distinct numbers are binned, unless the column is categorical
_BAND_COUNT = 4
_MAX_GROUP_COUNT = 1_000
# Tables are shared, and a value in fewer rows than this may identify a person.
_MIN_NAMED_ROWS = 5


@dataclass(frozen=True)
class Grouping:
    """The group `names` of one column, and the index into them of each of its values."""

    names: list[str]
    index_by_value: Mapping[str | None, int]

    @classmethod
    def from_counts(
        cls,
        row_counts: Mapping[str | None, int],
        is_categorical: bool = False,
        missing_tokens: Collection[str] = (),
        decimal: str | None = None,
    ) -> Self:
        """Build the groups from the `count_values` of a whole column.

        A column is numeric if most of its filled rows hold numbers and it is not `is_categorical`.
        In such a column, `missing_tokens` and the usual words for "no number" are missing values.
        `decimal` is its decimal mark; by default, the one that parses more rows.
        """
        counts = {text: count for text, count in row_counts.items() if text is not None}
        numbers = _parse_numbers(counts, decimal)
        labels = {
            text: re.sub(ZERO_FRACTION_PATTERN, r"\1", text) for text in counts.keys() - numbers
        }
        tokens = NUMERIC_MISSING_TOKENS | {token.lower() for token in missing_tokens}
        missing = {text for text in counts if text.lower() in tokens}
        numeric_rows = sum(counts[text] for text in numbers.keys() - missing)
        word_rows = sum(counts[text] for text in labels.keys() - missing)
        band_names: list[str] = []
        if is_categorical or numeric_rows <= word_rows:
            labels |= {text: re.sub(ZERO_FRACTION_PATTERN, r"\1", text) for text in numbers}
        else:
            numbers = {text: value for text, value in numbers.items() if text not in missing}
            labels |= dict.fromkeys(missing, _MISSING)
            if len(set(numbers.values())) > _MAX_DISCRETE_VALUES:
                labels |= (bands := _assign_bands(numbers, counts))
                band_names = list(dict.fromkeys(bands.values()))
            else:
                labels |= {text: _format_number(value) for text, value in numbers.items()}

        sizes = Counter[str]()
        for text, label in labels.items():
            sizes[label] += counts[text]
        named = _select_named_values(sizes, [*band_names, _MISSING, _OTHERS])
        names = [*band_names, *named, _OTHERS, _MISSING]
        indices = {name: index for index, name in enumerate(names)}
        index_by_value: dict[str | None, int] = {
            text: indices.get(label, indices[_OTHERS]) for text, label in labels.items()
        }
        return cls(names, index_by_value | {None: indices[_MISSING]})

    def assign_groups(self, column: pd.Series) -> np.ndarray:
        """Return the index into `names` of each row of `column`."""
        codes, texts = _factorize_levels(column)
        others_index = self.names.index(_OTHERS)
        return np.array([self.index_by_value.get(text, others_index) for text in texts])[codes]


def count_values(column: pd.Series) -> Counter[str | None]:
    """Count the rows of each value of `column`, as text. Missing values count under None."""
    codes, texts = _factorize_levels(column)
    counts = Counter[str | None]()
    row_counts = np.bincount(codes % len(texts), minlength=len(texts)).tolist()
    for text, count in zip(texts, row_counts, strict=True):
        counts[text] += count
    return +counts


def build_grouping(
    name: str, row_counts: Mapping[str | None, int], keys: Mapping[str, Any]
) -> Grouping:
    """Build the groups of the column `name` under a dataset's or a model's config `keys`."""
    is_categorical = normalize_column_name(name) in map(
        normalize_column_name, keys.get("categorical", ())
    )
    return Grouping.from_counts(
        row_counts, is_categorical, keys.get("missing", ()), keys.get("decimal")
    )


def _factorize_levels(column: pd.Series) -> tuple[np.ndarray, list[str | None]]:
    codes, distinct = pd.factorize(column)
    return codes, [*(to_level(value, keep_na=True) for value in distinct.tolist()), None]


def _parse_numbers(counts: Mapping[str, int], decimal: str | None) -> dict[str, float]:
    best: dict[str, float] = {}
    for mark in (decimal or ".", "," if decimal is None else "."):
        parsed = ((text, parse_number(text, mark)) for text in counts)
        numbers = {text: value for text, value in parsed if value is not None and isfinite(value)}
        if sum(map(counts.__getitem__, numbers)) > sum(map(counts.__getitem__, best)):
            best = numbers
        if len(best) == len(counts):
            break
    return best


def _assign_bands(numbers: Mapping[str, float], counts: Mapping[str, int]) -> dict[str, str]:
    """Return each number's band name, in ascending order. Bands have about equal row counts."""
    texts = sorted(numbers, key=numbers.__getitem__)
    values, value_index = np.unique([numbers[text] for text in texts], return_inverse=True)
    sizes = np.bincount(value_index, [counts[text] for text in texts])
    bands = ((sizes.cumsum() - sizes / 2) * _BAND_COUNT // sizes.sum()).astype(int)
    names = {
        band: " to ".join(dict.fromkeys(map(_format_number, values[bands == band][[0, -1]])))
        for band in set(bands.tolist())
    }
    return dict(zip(texts, map(names.__getitem__, bands[value_index].tolist()), strict=True))


def _format_number(value: float) -> str:
    return format_exact_number(value + 0.0 if value.is_integer() else float(f"{value:.7g}"))


def _select_named_values(sizes: Mapping[str, int], excluded: Sequence[str]) -> list[str]:
    """Select each value with MIN_ROWS rows, and smaller ones up to _MAX_DISCRETE_VALUES in all."""
    candidates = [name for name in sizes if sizes[name] >= _MIN_NAMED_ROWS and name not in excluded]
    candidates.sort(key=lambda name: (-sizes[name], name))
    large_count = sum(sizes[name] >= MIN_ROWS for name in candidates)
    selected = candidates[: min(max(large_count, _MAX_DISCRETE_VALUES), _MAX_GROUP_COUNT)]
    return sorted(selected, key=_get_sort_key)


def _get_sort_key(name: str) -> tuple[bool, float, str]:
    value = parse_number(name)
    return (False, value, name) if value is not None and isfinite(value) else (True, 0.0, name)
