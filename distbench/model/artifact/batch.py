"""Vectorized scoring of an artifact. Every integer equals that of `Artifact.decide`."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import combinations
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from distbench.core.errors import InputError
from distbench.core.threads import process_row_blocks
from distbench.model.artifact.axes import BinAxis
from distbench.model.artifact.batch_trees import compute_leaves
from distbench.model.artifact.schema import MILLION, make_missing_value_error
from distbench.model.artifact.tables import LookupTables
from distbench.model.columns import Columns
from distbench.model.inputs import Contract

# Small enough for the CPU cache, and large enough that threads rarely contend for the GIL.
_BLOCK_ROW_COUNT = 100_000
_BINNING_BLOCK_ROW_COUNT = 25_000
# Up to this many cuts, one vectorized comparison per cut is faster than a binary search per row.
_MAX_LINEAR_SEARCH_CUTS = 200
_MAX_MERGED_ENTRIES = 32_768


def read_columns(
    frame: pd.DataFrame | np.ndarray | Columns, contract: Contract, names: Sequence[str]
) -> Columns:
    """Return a view of `frame` under `contract`. An array must have the columns `names`."""
    if isinstance(frame, pd.DataFrame | Columns):
        return Columns.from_table(frame, contract)
    if np.ndim(frame) != 2 or np.shape(frame)[1] != len(names):
        raise InputError(
            f"An array needs the {len(names)} training columns in their order, but has the shape "
            f"{np.shape(frame)}. Pass a DataFrame to match columns by name."
        )
    return Columns(pd.DataFrame(frame, columns=list(names), copy=False), contract)


def build_output_table(
    scores: np.ndarray,
    direction: int,
    calibration: Mapping[str, Any],
    bands: Mapping[str, Any],
    row_index: pd.Index,
) -> pd.DataFrame:
    """Return `score`, `probability_ppm`, `probability` and `band` for `scores`, on `row_index`.

    `calibration` and `bands` are on the risk scale, `direction * score`.
    """
    distinct_scores, score_indices = scores, slice(None)
    # If there are fewer possible scores than rows, map each possible score once.
    if len(scores) and np.ptp(scores) < len(scores):
        distinct_scores = np.arange(scores.min(), scores.max() + 1)
        score_indices = scores - scores.min()
    risk = distinct_scores if direction > 0 else -distinct_scores
    ppm = calibrate_scores(calibration, risk)[score_indices]
    band = assign_bands(bands, risk)[score_indices]
    result = {"score": scores, "probability_ppm": ppm, "probability": ppm / MILLION, "band": band}
    return pd.DataFrame(result, index=row_index, copy=False)


def compute_points(
    tables: LookupTables, columns: Columns, reject_missing: bool = False
) -> np.ndarray:
    """Return the integer score of each row of `columns` under `tables`.

    With `reject_missing`, a missing input raises InputError.
    """
    bins = compute_bins(tables.axes, columns)
    for axis, axis_bins in zip(tables.axes, bins, strict=True):
        if reject_missing and (axis_bins == axis.missing_bin).any():
            raise make_missing_value_error(axis.name)
    offset = tables.base - sum(tree.mean for tree in tables.deep_trees)
    total = np.full(columns.size, offset, np.int64)
    # Merging pays off only for tables that are small relative to the row count.
    max_entry_count = min(_MAX_MERGED_ENTRIES, 2 ** (columns.size // 8).bit_length())
    dtype, lookups = _build_narrow_lookups(tables, max_entry_count)

    def add_block_points(rows: slice) -> None:
        block_bins = [axis_bins[rows] for axis_bins in bins]
        block_points = np.zeros(rows.stop - rows.start, dtype)
        for axes, table in lookups:
            flat_index = block_bins[axes[0]].astype(np.min_scalar_type(table.size))
            for next_axis, size in zip(axes[1:], table.shape[1:], strict=True):
                flat_index *= size
                flat_index += block_bins[next_axis]
            block_points += table.take(flat_index, mode="wrap")
        total[rows] += block_points
        total[rows] += sum(compute_leaves(tree, block_bins) for tree in tables.deep_trees)

    process_row_blocks(add_block_points, columns.size, _BLOCK_ROW_COUNT)
    return total


def calibrate_scores(table: Mapping[str, Any], scores: np.ndarray) -> np.ndarray:
    """Return the probability in ppm of each of `scores`, by the calibration `table`."""
    knots, ppm = np.array(table["scores"], np.int64), np.array(table["ppm"], np.int64)
    scores = scores.clip(knots[0], knots[-1])
    knot_indices = np.searchsorted(knots, scores, side="right") - 1
    if table["mode"] == "step":
        return ppm[knot_indices]
    rise, run = np.diff(ppm, append=ppm[-1]), np.diff(knots, append=knots[-1] + 1)
    offsets = scores - knots[knot_indices]
    return ppm[knot_indices] + rise[knot_indices] * offsets // run[knot_indices]


def assign_bands(bands: Mapping[str, Any], scores: np.ndarray) -> np.ndarray:
    """Return the band of each of `scores`, where band 1 has the lowest risk."""
    return np.searchsorted(np.array(bands["edges"], np.int64), scores, side="right") + 1


@lru_cache(maxsize=4)  # a file is scored chunk by chunk
def _build_narrow_lookups(
    tables: LookupTables, max_entry_count: int
) -> tuple[np.dtype, list[tuple[list[int], np.ndarray]]]:
    """Return the narrowest dtype that holds any sum of lookups, and the merged lookups in it."""
    lookups = list(_merge_lookups(tables, max_entry_count))
    dtype = np.min_scalar_type(-1 - sum(int(np.abs(table).max()) for _, table in lookups))
    return dtype, [(axes, table.astype(dtype)) for axes, table in lookups]


def _merge_lookups(
    tables: LookupTables, max_entry_count: int
) -> Iterator[tuple[list[int], np.ndarray]]:
    """Yield `(axis indices, table)`, merging tables up to `max_entry_count` entries each.

    A lookup costs the same for any number of axes, so fewer tables are faster.
    """
    sizes = [axis.size for axis in tables.axes]
    pending: dict[tuple[int, ...], Any] = {
        (first, second): rows for first, second, rows in tables.pairs
    }
    pending |= {(axis,): points for axis, points in enumerate(tables.main_effects)}
    while pending:
        axes = list(next(iter(pending)))
        while True:
            max_axis_size = max_entry_count // prod(sizes[axis] for axis in axes)
            gains = {
                other: sum((min(axis, other), max(axis, other)) in pending for axis in axes)
                for other, size in enumerate(sizes)
                if size <= max_axis_size and other not in axes
            }
            if not any(gains.values()):
                break
            axes = sorted([*axes, max(gains, key=lambda other: (gains[other], -sizes[other]))])
        merged = np.zeros([sizes[axis] for axis in axes], np.int64)
        for key in (*combinations(axes, 2), *combinations(axes, 1)):
            if key in pending:
                shape = [sizes[axis] if axis in key else 1 for axis in axes]
                merged += np.array(pending.pop(key), np.int64).reshape(shape)
        yield axes, merged


def compute_bins(axes: Sequence[BinAxis], columns: Columns) -> list[np.ndarray]:
    """Return, for each of `axes`, the bin index of each row of `columns`."""
    bins = [np.empty(columns.size, np.min_scalar_type(axis.size)) for axis in axes]
    numeric_axes = []
    for axis, axis_bins in zip(axes, bins, strict=True):
        if axis.numeric:
            numeric_axes.append(
                (axis, columns.get_numbers(axis.name), np.array(axis.edges)[:, None], axis_bins)
            )
        else:
            (codes, levels), level_bins = columns.get_codes(axis.name), axis.get_level_bins()
            axis_bins[:] = np.array([level_bins.get(text, axis.other_bin) for text in levels])[
                codes
            ]

    # Bin all columns block by block, so that a row-major table is read from memory only once.
    def fill_block_bins(rows: slice) -> None:
        for axis, values, edges, axis_bins in numeric_axes:
            block = np.ascontiguousarray(values[rows])
            if len(edges) > _MAX_LINEAR_SEARCH_CUTS:
                axis_bins[rows] = np.searchsorted(edges[:, 0], block)
            else:
                np.add.reduce((block > edges).view(np.uint8), dtype=np.uint8, out=axis_bins[rows])
            axis_bins[rows][np.isnan(block)] = axis.missing_bin

    process_row_blocks(fill_block_bins, columns.size, _BINNING_BLOCK_ROW_COUNT)
    return bins
