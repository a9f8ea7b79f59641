"""Parses text columns as numbers, and detects their decimal mark and format."""

from collections import Counter
from collections.abc import Collection, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distbench.core.value_arrays import mask_missing_tokens, parse_plain_numbers
from distbench.core.values import (
    ValueFormat,
    make_ambiguous_decimal_error,
    make_not_a_number_error,
    parse_number,
)

_OTHER_MARK = {".": ",", ",": "."}
_SAMPLE_VALUE_COUNT = 1000


def to_numbers(
    name: str, text: pa.Array, decimal: str | None, missing: Collection[str] = ()
) -> tuple[np.ndarray, list[str]]:
    """Parse `text` as floats. Also return up to 10 distinct unparsed values, which become NaN.

    If `decimal` is None, it is detected. Raises InputError, naming the column `name`, if it is
    ambiguous and affects a value. `missing` lists additional tokens for a missing value.
    """
    if (values := parse_plain_numbers(text, decimal, missing)) is not None:
        return values, []
    encoded = mask_missing_tokens(text, missing).dictionary_encode()
    unique_values = encoded.dictionary.to_pylist()
    decimal = decimal or detect_decimal_mark(encoded.dictionary)
    numbers = [parse_number(value, decimal or ".") for value in unique_values]
    unparsed_values = [
        value for value, number in zip(unique_values, numbers, strict=True) if number is None
    ]
    if decimal is None and not unparsed_values:
        for value in unique_values:
            if "." in value or "," in value:
                raise make_ambiguous_decimal_error(name, value)
    values = pa.array(numbers, pa.float64()).take(encoded.indices).to_numpy(zero_copy_only=False)
    return values, unparsed_values[:10]


def raise_if_unparsed(name: str, unparsed_values: list[str]) -> None:
    if unparsed_values:
        raise make_not_a_number_error(name, unparsed_values[0])


def detect_decimal_mark(text: pa.Array) -> str | None:
    """Return the decimal mark of a mostly numeric column, or None if its values do not show one."""
    value_count, parsable_counts = _count_parsable_values(text)
    point_count, comma_count = parsable_counts[(".",)], parsable_counts[(",",)]
    if (
        point_count == comma_count
        or 2 * (max(point_count, comma_count) + parsable_counts[".", ","]) <= value_count
    ):
        return None
    return "." if point_count > comma_count else ","


def detect_decimal_marks(
    samples: Mapping[str, pa.Array], configured_mark: str | None, default_mark: str | None
) -> dict[str, str | None]:
    """Return the decimal mark of each column in `samples`.

    The precedence is `configured_mark`, the column's detected mark, the most common detected mark,
    then `default_mark`. `configured_mark` is overridden only if most values require the other.
    """
    samples = {name: text[:_SAMPLE_VALUE_COUNT] for name, text in samples.items()}
    if configured_mark:
        return {name: _choose_decimal_mark(text, configured_mark) for name, text in samples.items()}
    detected_marks = {name: detect_decimal_mark(text) for name, text in samples.items()}
    most_common = Counter(filter(None, detected_marks.values())).most_common(1)
    return {
        name: mark or (most_common[0][0] if most_common else default_mark)
        for name, mark in detected_marks.items()
    }


def resolve_decimal_marks(
    samples: Mapping[str, pa.Array], reference_marks: Mapping[str, str]
) -> dict[str, str | None]:
    """Return `reference_marks`, the marks at training time, unless the file's locale differs.

    If most values of any column require the other mark, each column gets its detected mark. If only
    a few do, a column gets None unless its values confirm its reference mark.
    """
    samples = {name: samples[name][:_SAMPLE_VALUE_COUNT] for name in reference_marks}
    detected_marks = {name: detect_decimal_mark(text) for name, text in samples.items()}
    if all(detected_marks[name] in (None, mark) for name, mark in reference_marks.items()):
        return dict(reference_marks)
    if any(
        _choose_decimal_mark(samples[name], mark) != mark for name, mark in reference_marks.items()
    ):
        return detected_marks
    return {
        name: mark if detected_marks[name] == mark else None
        for name, mark in reference_marks.items()
    }


def detect_value_format(text: pa.Array, decimal: str | None) -> ValueFormat:
    """Return the format of a numeric text column, from its first 10,000 values."""
    return ValueFormat(decimal, percent=pc.match_substring(text[:10_000], "%").true_count > 0)


def has_padded_codes(text: pa.Array, values: np.ndarray) -> bool:
    """Return whether `values` are all integers and `text` writes any with leading zeros."""
    if (values > np.floor(values)).any():
        return False
    return pc.match_substring_regex(text, r"^\s*0\d+\s*$").true_count > 0


def are_numbers(values: list[str]) -> np.ndarray:
    """Return a mask of the `values` that are numbers with either decimal mark."""
    return np.array([bool(_find_valid_marks(value)) for value in values], dtype=bool)


def _choose_decimal_mark(text: pa.Array, mark: str) -> str:
    """Return `mark`, or the other mark if most values of `text` can only be parsed with that."""
    value_count, parsable_counts = _count_parsable_values(text)
    return _OTHER_MARK[mark] if 2 * parsable_counts[(_OTHER_MARK[mark],)] > value_count else mark


def _count_parsable_values(text: pa.Array) -> tuple[int, Counter[tuple[str, ...]]]:
    """Return the number of non-missing values, and their counts by the marks that parse them."""
    present_values = mask_missing_tokens(text).drop_null()
    if not pc.match_substring_regex(present_values, "[.,]").true_count:
        return len(present_values), Counter()
    # Fast path in Arrow for the common case: a point that cannot be a thousands separator.
    if not pc.match_substring_regex(present_values, r"^-?\d+\.(\d\d?|\d{4,})$").false_count:
        return len(present_values), Counter({(".",): len(present_values)})
    parsable_counts: Counter[tuple[str, ...]] = Counter()
    for value, count in Counter(present_values.to_pylist()).items():
        parsable_counts[_find_valid_marks(value)] += count
    return len(present_values), parsable_counts


def _find_valid_marks(value: str) -> tuple[str, ...]:
    # A missing-value token parses as NaN, which the self-comparison excludes.
    return tuple(
        mark
        for mark in ".,"
        if (number := parse_number(value, mark)) is not None and number == number
    )
