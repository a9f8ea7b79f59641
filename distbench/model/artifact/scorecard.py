"""Formats an artifact's lookup tables as a scorecard."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from itertools import groupby
from typing import Any

import pandas as pd

from distbench.core.errors import InputError
from distbench.core.values import format_exact_number
from distbench.model.artifact import labels
from distbench.model.artifact.axes import BinAxis
from distbench.model.artifact.schema import iter_splits
from distbench.model.artifact.tables import LookupTables
from distbench.model.inputs import Contract, InputSpec

BASE = "(base)"
_COLUMNS = ["feature", "bin", "feature_2", "bin_2", "points"]
_STATISTIC_DTYPES = {"rows": "Int64", "bad_rate": float, "woe": float, "iv": float}

type _Line = tuple[str, str, str, str, int]  # the values of _COLUMNS


def build_scorecard(
    document: Mapping[str, Any], tables: LookupTables, contract: Contract
) -> pd.DataFrame:
    """Return the scorecard of the artifact with this `document`, `tables` and `contract`.

    Its columns are `feature`, `bin`, `feature_2`, `bin_2` and `points`; a card also has `rows`,
    `bad_rate`, `woe` and `iv`. A row's score is the sum of the lines that it matches. Features with
    a wider range of points come first. Raises InputError if a tree is deeper than 2.
    """
    if "card" in document:
        return _build_card_table(document, contract)
    if tables.deep_trees:
        raise InputError(
            "Trees deeper than 2 do not fold into a scorecard. Export SQL, or compile at depth 2."
        )
    main_effect_blocks = [
        _list_main_effect_lines(contract, axis, points)
        for axis, points in zip(tables.axes, tables.main_effects, strict=True)
    ]
    pair_blocks = [
        _list_pair_lines(contract, tables.axes[first], tables.axes[second], table)
        for first, second, table in tables.pairs
    ]
    lines = [(BASE, "", "", "", tables.base)]
    for blocks in (main_effect_blocks, pair_blocks):
        for block in sorted(blocks, key=_compute_point_range, reverse=True):
            lines += block
    return pd.DataFrame(lines, columns=_COLUMNS)


def _list_main_effect_lines(contract: Contract, axis: BinAxis, points: list[int]) -> list[_Line]:
    merged_bins = _merge_bins(contract, axis, points)
    return [(axis.name, label, "", "", points[bin_index]) for bin_index, label in merged_bins]


def _list_pair_lines(
    contract: Contract, row_axis: BinAxis, column_axis: BinAxis, table: list[list[int]]
) -> list[_Line]:
    row_bins = _merge_bins(contract, row_axis, list(map(tuple, table)))
    column_bins = _merge_bins(contract, column_axis, list(zip(*table, strict=True)))
    return [
        (row_axis.name, row_label, column_axis.name, column_label, table[row][column])
        for row, row_label in row_bins
        for column, column_label in column_bins
    ]


def _compute_point_range(lines: list[_Line]) -> int:
    points = [line[-1] for line in lines]
    return max(points) - min(points)


def _build_card_table(document: Mapping[str, Any], contract: Contract) -> pd.DataFrame:
    """Return one line per tree of a card's `document`, with its training statistics."""
    base, *trees = document["trees"]
    lines = [[BASE, "", "", "", base]]
    for tree in trees:
        label_fields, line_splits = [], list(iter_splits([tree]))
        for split in line_splits:
            spec = contract.inputs[split["input"]]
            label_fields += [spec.name, labels.format_split_label(spec, split)]
        padding = [""] * (4 - len(label_fields))
        lines.append([*label_fields, *padding, line_splits[-1]["left"]])
    statistics = pd.DataFrame(document["card"], columns=list(_STATISTIC_DTYPES))
    return pd.DataFrame(lines, columns=_COLUMNS).join(statistics.astype(_STATISTIC_DTYPES))


def _merge_bins(
    contract: Contract, axis: BinAxis, points: Sequence[Hashable]
) -> list[tuple[int, str]]:
    """Return `(representative bin index, label)` for each set of bins with equal `points`."""
    spec = contract.inputs[axis.name]
    labelled = (
        _merge_intervals(spec, axis, points)
        if axis.numeric
        else _merge_level_groups(spec, axis, points)
    )
    return [*labelled, (axis.missing_bin, labels.MISSING)]


def _merge_intervals(
    spec: InputSpec, axis: BinAxis, points: Sequence[Hashable]
) -> list[tuple[int, str]]:
    if spec.is_strict_flag:
        return [(bisect_left(axis.edges, value), word) for value, word in enumerate(("no", "yes"))]
    merged_bins = []
    for _, run in groupby(axis.spans, lambda span: points[span.bins[0]]):
        spans = list(run)
        label = labels.label_interval(spec, spans[0].low, spans[-1].high)
        merged_bins.append((spans[0].bins[0], label.bin))
    code_bins = [(bin_index, format_exact_number(code)) for bin_index, code in axis.codes.items()]
    return merged_bins + code_bins


def _merge_level_groups(
    spec: InputSpec, axis: BinAxis, points: Sequence[Hashable]
) -> list[tuple[int, str]]:
    bins_by_points = defaultdict(list)
    for bin_index in range(axis.other_bin):
        if points[bin_index] != points[axis.other_bin]:
            bins_by_points[points[bin_index]].append(bin_index)
    labelled = []
    for bin_indices in bins_by_points.values():
        levels = (text for bin_index in bin_indices for text in axis.groups[bin_index])
        labelled.append((bin_indices[0], labels.label_levels(spec, levels).bin))
    return [*labelled, (axis.other_bin, "other")]
