"""Formats numbers, intervals and lists for the report."""

import re
from collections.abc import Iterable, Mapping, Sized

import pandas as pd

from distbench.metrics.comparison import ALPHA
from distbench.metrics.formatting import format_distinct

MISSING_TEXT = "–"
# Escape codes drive a terminal, most controls are illegal in XML, and the rest reorder text.
_CONTROL_CHARACTERS = re.compile(
    "[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ufffe\uffff]"
)


def replace_control_characters(text: object) -> str:
    """Return `text` with control characters, other than newline, replaced by spaces."""
    return _CONTROL_CHARACTERS.sub(" ", str(text))


def to_single_line(text: object) -> str:
    """Return `text` with control characters and runs of whitespace collapsed to one space."""
    return " ".join(replace_control_characters(text).split())


def format_number(value: float, spec: str = ".3f") -> str:
    """Format `value` with the format `spec`, or return MISSING_TEXT if it is missing."""
    return MISSING_TEXT if pd.isna(value) else format(value, spec)


def format_percentage(value: float) -> str:
    """Format the share `value` as a percentage with one decimal."""
    return format_number(value, ".1%")


def format_rate(value: float) -> str:
    """Format the share `value` as a percentage, with two decimals if it is below 10%."""
    return format_number(value, ".2%" if pd.notna(value) and 0 < abs(value) < 0.1 else ".1%")


def format_percentage_points(value: float) -> str:
    """Format `value`, a difference of two shares, in signed percentage points."""
    return format_number(100 * value, "+z.1f")


def format_quantity(quantity: float) -> str:
    """Format a possibly fractional count, with at most one decimal and none from 100 up."""
    return format_number(quantity, ",.0f" if quantity >= 100 else ".1f").removesuffix(".0")


def format_p_value(p: float) -> str:
    """Format `p` for a table: "0.042" or "<0.001"."""
    return "<0.001" if p < 0.001 else _format_p_digits(p)


def format_p_relation(p: float) -> str:
    """Format `p` to follow "p" in a sentence: "= 0.042" or "< 0.001"."""
    return "< 0.001" if p < 0.001 else f"= {_format_p_digits(p)}"


def _format_p_digits(p: float) -> str:
    """Format `p` with three decimals, or more if a significant `p` would round to ALPHA."""
    return format_distinct(p, ALPHA, 3)[0] if p < ALPHA else format_number(p)


def format_interval(estimate: str, low: str, high: str) -> str:
    """Return "estimate [low, high]", or only `estimate` if a bound is missing."""
    return estimate if MISSING_TEXT in (low, high) else f"{estimate} [{low}, {high}]"


def format_difference_interval(test: Mapping[str, float]) -> str:
    """Format the `mean`, `low` and `high` of `test` in percentage points."""
    return format_interval(
        *(format_percentage_points(test[key]) for key in ("mean", "low", "high"))
    )


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, in the plural unless `count` is 1."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_list(names: Iterable[object], max_items: int = 5) -> str:
    """Join `names` as "a, b and c", or as "a, b and 9 more" if there are over `max_items`."""
    items = [str(name) for name in names]
    if len(items) > max_items:
        items[max_items - 1 :] = [f"{len(items) - max_items + 1} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def make_numeric_alignment(header: Sized) -> str:
    """Return a table's `align` with the first column of `header` left and the others right."""
    return "l" + "r" * (len(header) - 1)
