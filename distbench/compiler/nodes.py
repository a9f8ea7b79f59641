"""Converts between float trees and the integer tree nodes of an artifact document."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from distbench.compiler.recipe import SCALE
from distbench.core.errors import InputError
from distbench.data.dataset import Rows
from distbench.model.artifact import schema
from distbench.model.artifact.schema import (
    MILLION,
    Node,
    get_split_bounds,
    iter_splits,
)
from distbench.model.columns import Columns
from distbench.model.conditions import Compare, Condition, Interval, OneOf
from distbench.model.scorers import Split, Trees
from distbench.model.thresholds import compute_float64_edge, find_gap_threshold, to_float32


def quantize_trees(trees: Iterable[Split | float], scale: float = SCALE) -> list[Node]:
    """Return `trees` as artifact nodes, with leaves multiplied by `scale` and rounded.

    `left_ppm` is 0 until `build_artifact_document` sets it.
    """
    return [_quantize_node(tree, scale) for tree in trees]


def restore_float_trees(
    nodes: Sequence[Node], leaves: Iterable[float], precision: str = "float64"
) -> Trees:
    """Return the artifact's `nodes` as float trees, taking `leaves` from left to right."""
    remaining = iter(leaves)

    def restore_node(node: Node) -> Split | float:
        if not isinstance(node, dict):
            return next(remaining)
        return Split(
            _to_condition(node, precision), restore_node(node["left"]), restore_node(node["right"])
        )

    return Trees(tuple(map(restore_node, nodes)))


def simplify_splits(nodes: list[Node], rows: Rows) -> list[Node]:
    """Make the numeric splits of `nodes` readable, in place, and return `nodes`.

    No row of `rows` changes its leaf. Each threshold becomes the shortest decimal near the middle
    of its gap in the data. In a column without missing values, a missing value is routed like the
    median; LightGBM would treat it as 0.
    """
    splits_by_column = defaultdict(list)
    for split in iter_splits(nodes):
        if "levels" not in split:
            splits_by_column[split["input"]].append(split)
    for name, column_splits in splits_by_column.items():
        values = np.sort(rows.X[name].dropna().to_numpy())
        has_no_missing = len(values) == len(rows)
        if name in rows.origin.special_codes:
            values = values[~np.isin(values, rows.origin.special_codes[name])]
        thresholds: dict[int, float] = {}
        for split in column_splits:
            if not (span := get_split_bounds(split)) or span[1] == math.inf:
                if has_no_missing and "span" in split:
                    split["missing_left"] = bool(span)
                continue
            left_count = int(np.searchsorted(values, span[1], side="right"))
            if has_no_missing:
                split["missing_left"] = left_count > len(values) // 2
            if 0 < left_count < len(values):
                if left_count not in thresholds:
                    thresholds[left_count] = find_gap_threshold(values, left_count, inclusive=True)
                threshold = thresholds[left_count]
                split |= (
                    {"span": [None, threshold]} if "span" in split else {"threshold": threshold}
                )
    return nodes


def _quantize_node(node: Split | float, scale: float) -> Node:
    if not isinstance(node, Split):
        if not abs(node) * scale <= schema.MAX_LEAF:
            raise InputError(
                f"A leaf value of {node:g} is too large for a log-odds. Lower `learning_rate`."
            )
        return round(node * scale)
    condition, left, right = _normalize_split(node)
    split_fields: dict[str, Any]
    if isinstance(condition, Interval):
        ends = None
        if condition.bounds:
            ends = [float(end) if math.isfinite(end) else None for end in condition.bounds]
        split_fields = {
            "span": ends,
            "codes_left": sorted(map(float, condition.passing_codes)),
            "codes_right": sorted(map(float, condition.failing_codes)),
        }
    elif isinstance(condition, Compare):
        threshold = (
            condition.value if condition.op == "<=" else math.nextafter(condition.value, -math.inf)
        )
        split_fields = {"threshold": float(threshold)}
    elif isinstance(condition, OneOf):
        split_fields = {"levels": sorted(condition.values)}
    else:
        split_fields = {"threshold": None} if condition.numeric else {"levels": []}
    return {
        "input": condition.feature,
        **split_fields,
        "missing_left": bool(condition.missing),
        "left_ppm": 0,
        "left": _quantize_node(left, scale),
        "right": _quantize_node(right, scale),
    }


def _normalize_split(node: Split) -> tuple[Condition, Split | float, Split | float]:
    """Return the condition and children of `node`, with low values or listed levels on the left."""
    condition = node.condition
    if isinstance(condition, Compare):
        is_reversed = condition.op[0] == ">"
    elif isinstance(condition, OneOf | Interval):
        is_reversed = not condition.inside
    else:
        is_reversed = condition.missing == condition.numeric
    if is_reversed:
        return condition.negated(), node.no, node.yes
    return condition, node.yes, node.no


def iter_float_leaves(node: Split | float) -> Iterator[float]:
    """Yield the leaves of `node` in the order of its quantized form."""
    if isinstance(node, Split):
        for child in _normalize_split(node)[1:]:
            yield from iter_float_leaves(child)
    else:
        yield float(node)


def _to_condition(split: Mapping[str, Any], precision: str) -> Condition:
    """Return the condition under which a row goes left at `split`, at the given `precision`."""
    name, missing = split["input"], split["missing_left"]
    if "levels" in split:
        return OneOf(name, tuple(split["levels"]), missing=missing)
    if "span" in split:
        if bounds := get_split_bounds(split):
            low, high = (
                compute_float64_edge(end, precision) if math.isfinite(end) else end
                for end in bounds
            )
            bounds = low, high
        to_precision = to_float32 if precision == "float32" else float
        left_codes = tuple(map(to_precision, split["codes_left"]))
        right_codes = tuple(map(to_precision, split["codes_right"]))
        return Interval(name, bounds, left_codes, right_codes, missing)
    if split["threshold"] is None:
        return Compare(name, "<=", math.inf, missing)
    return Compare(name, "<=", compute_float64_edge(split["threshold"], precision), missing)


def record_split_shares(node: Node, columns: Columns, weight: np.ndarray, precision: str) -> None:
    """Set `left_ppm` at each split of `node`: the share of the incoming `weight` that goes left."""
    if isinstance(node, dict):
        goes_left = _to_condition(node, precision).mask(columns)
        left = weight * goes_left
        total = _sum_weights(weight)
        node["left_ppm"] = min(MILLION, round(MILLION * _sum_weights(left) / total)) if total else 0
        record_split_shares(node["left"], columns, left, precision)
        if isinstance(node["right"], dict):
            record_split_shares(node["right"], columns, weight * ~goes_left, precision)


def _sum_weights(weight: np.ndarray) -> float:
    return float(np.count_nonzero(weight) if weight.dtype == bool else weight.sum())
