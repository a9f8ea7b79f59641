"""The labels of an input's bins, for scorecards and reasons. Standard library only."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from distbench.core.values import format_exact_number
from distbench.model.artifact.axes import BinAxis
from distbench.model.artifact.schema import get_split_bounds
from distbench.model.inputs import InputSpec

MISSING = "missing"


@dataclass(frozen=True)
class BinLabel:
    """A bin in interval or set notation, and as a statement about the input."""

    bin: str  # such as (35.5, 50]
    statement: str  # such as 35.5 < age <= 50
    is_regular: bool = True  # False for a special code and for a missing value


def label_interval(spec: InputSpec, low: float, high: float) -> BinLabel:
    """Return the label of the interval `(low, high]` of the input `spec`."""
    name = spec.name
    if spec.is_strict_flag:
        words = " or ".join(
            word for flag_value, word in enumerate(("no", "yes")) if low < flag_value <= high
        )
        return BinLabel(words, f"{name} is {words}")
    start, end = (format_exact_number(bound, spec.spelling.percent) for bound in (low, high))
    if high == math.inf:
        statement = f"{name} is present" if low == -math.inf else f"{name} > {start}"
    else:
        statement = f"{name} <= {end}" if low == -math.inf else f"{start} < {name} <= {end}"
    return BinLabel(f"({start}, {end}]", statement)


def label_levels(spec: InputSpec, levels: Iterable[str]) -> BinLabel:
    """Return the label of the set `levels` of the input `spec`."""
    quoted_levels = list(map(repr, sorted(levels)))
    return BinLabel(
        f"{{{', '.join(quoted_levels)}}}", f"{spec.name} is {' or '.join(quoted_levels)}"
    )


def label_bins(spec: InputSpec, axis: BinAxis) -> list[BinLabel]:
    """Return a label for each bin of `axis`, whose input is `spec`."""
    name = spec.name
    if axis.numeric:
        labels_by_bin = {
            bin_index: label_interval(spec, low, high)
            for low, high, bins in axis.spans
            for bin_index in bins
        }
        for bin_index, code in axis.codes.items():
            text = format_exact_number(code)
            labels_by_bin[bin_index] = BinLabel(text, f"{name} is {text}", is_regular=False)
        present_labels = [labels_by_bin[bin_index] for bin_index in range(axis.missing_bin)]
    else:
        other = BinLabel("other", f"{name} is in none of the listed categories")
        present_labels = [*(label_levels(spec, group) for group in axis.groups), other]
    return [*present_labels, BinLabel(MISSING, f"{name} is missing", is_regular=False)]


def format_split_label(spec: InputSpec, split: Mapping[str, Any]) -> str:
    """Return a label for all the values that `split` routes to the left child."""
    parts = list(map(format_exact_number, split.get("codes_left", ())))
    if split.get("levels"):
        parts.append(label_levels(spec, split["levels"]).bin)
    elif "levels" not in split and (span := get_split_bounds(split)):
        excluded_codes = [
            code for code in split.get("codes_right", ()) if span[0] < code <= span[1]
        ]
        label = label_interval(spec, *span).bin
        if excluded_codes:
            label += f" except {', '.join(map(format_exact_number, excluded_codes))}"
        parts.append(label)
    if split["missing_left"]:
        parts.append(MISSING)
    return " or ".join(parts)
