"""Computes the reasons of `decide` for a table."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import pandas as pd

from distbench.core.threads import process_row_blocks
from distbench.model.artifact.batch_trees import compute_leaves
from distbench.model.artifact.counterfactuals import SIDES, UNORDERED
from distbench.model.artifact.reasons import MAX_REASONS, TEXT_COUNT, InputReasons
from distbench.model.artifact.tables import BinSplit, LookupTables, get_mean

_BLOCK_ROW_COUNT = 25_000


def compute_reasons(
    tables: LookupTables,
    input_reasons: Sequence[InputReasons],
    direction: int,
    bins: list[np.ndarray],
    row_index: pd.Index,
) -> pd.DataFrame:
    """Return `reason_1`, with `_feature`, `_bin` and `_points`, and so on, on `row_index`.

    `tables`, `input_reasons` and `direction` are the artifact's. `bins` has each row's bin index
    on each axis.
    """
    texts = pd.DataFrame(
        [(None, None, None)]
        + [
            (text, axis.name, reason.label)
            for axis, reasons in zip(tables.axes, input_reasons, strict=True)
            for reason in reasons.list_bin_reasons()
            for text in reason.texts
        ],
        columns=["", "_feature", "_bin"],
        dtype="str",
    )
    evaluators = _build_evaluators(tuple(input_reasons))
    ranked = _rank_reasons(tables, evaluators, direction, bins, len(row_index))
    outputs: dict[str, pd.api.extensions.ExtensionArray] = {}
    for rank, (text_indices, risks) in enumerate(zip(*ranked, strict=True), 1):
        selected = texts.take(text_indices)
        outputs |= {f"reason_{rank}{suffix}": values.array for suffix, values in selected.items()}
        outputs[f"reason_{rank}_points"] = pd.arrays.IntegerArray(
            direction * risks, text_indices == 0
        )
    return pd.DataFrame(outputs, index=row_index, copy=False)


def _rank_reasons(
    tables: LookupTables,
    evaluators: Sequence[_ImprovementEvaluator],
    direction: int,
    bins: list[np.ndarray],
    row_count: int,
) -> np.ndarray:
    """Return, by rank and row, the reason's text index (0 for none) and the risk that it adds."""
    text_indices, risks = ranked = np.empty((2, MAX_REASONS, row_count), np.int64)
    key_count = len(bins) + 1
    text_offsets = np.cumsum([0, 1, *(TEXT_COUNT * axis.size for axis in tables.axes)])

    def rank_block(rows: slice) -> None:
        block_bins = [axis_bins[rows].astype(np.intp) for axis_bins in bins]
        row_indices = np.arange(rows.stop - rows.start)
        # Axis 0 is a sentinel with 0 points, which ranks first if no input adds to the risk.
        keys = np.zeros((key_count, len(row_indices)), np.int64)
        axis_text_indices = np.zeros(keys.shape, np.int32)
        _add_attribution(tables, block_bins, keys[1:])
        # A key packs the risk and the axis index, because `max` is much faster than `argmax`.
        keys *= direction * key_count
        for index, (evaluator, axis_bins) in enumerate(zip(evaluators, block_bins, strict=True), 1):
            masks = evaluator.compute_masks(block_bins, keys[index] > 0)
            keys[index] *= masks != 0
            axis_text_indices[index] = TEXT_COUNT * axis_bins + (masks & SIDES)
        keys += np.arange(key_count)[::-1, None]
        for text_index, risk in zip(text_indices[:, rows], risks[:, rows], strict=True):
            risk[:], from_last = np.divmod(keys.max(axis=0), key_count)
            top_axis = key_count - 1 - from_last
            text_index[:] = text_offsets[top_axis] + axis_text_indices[top_axis, row_indices]
            keys[top_axis, row_indices] = from_last

    process_row_blocks(rank_block, row_count, _BLOCK_ROW_COUNT)
    return ranked


class _ImprovementEvaluator:
    """Evaluates the alternative bins of one input for many rows."""

    def __init__(self, reasons: InputReasons) -> None:
        self._counterfactuals = counterfactuals = reasons.counterfactuals
        alternatives = [reason.alternatives for reason in reasons.list_bin_reasons()]
        self._certain_masks = np.array(
            [bin_alternatives.certain_mask for bin_alternatives in alternatives], np.uint8
        )
        # The candidate with the lowest main effect decides most rows, so it is evaluated first.
        candidates = counterfactuals.candidate_bins[:1] + sorted(counterfactuals.candidate_bins[1:])
        self._candidates = np.array(candidates, np.intp)
        self._deep_representatives = np.array(counterfactuals.deep_representatives, np.intp)
        # By bin and candidate: the kind of a conditional alternative, else 0.
        self._kinds = np.array(
            [
                [bin_alternatives.conditional_bins.get(target, 0) for target in candidates]
                for bin_alternatives in alternatives
            ],
            np.uint8,
        )
        self._conditional_masks = np.bitwise_or.reduce(self._kinds, axis=1)
        self._main_effects = np.array(counterfactuals.main_effects, np.int64)
        self._pair_tables = {
            axis: np.array(table, np.int64) for axis, table in counterfactuals.pair_tables.items()
        }

    def compute_masks(self, bins: list[np.ndarray], is_selected: np.ndarray) -> np.ndarray:
        """Return the kinds of value that lower each row's risk; exact where `is_selected`."""
        axis_bins = bins[self._counterfactuals.axis_index]
        masks = self._certain_masks.take(axis_bins)
        rows = np.flatnonzero(is_selected & (self._conditional_masks.take(axis_bins) != 0))
        if not len(rows):
            return masks
        current_risks = self._compute_current_risks(bins, rows)
        for group in (slice(1), slice(1, None)):
            kinds = self._kinds[axis_bins[rows], group]
            is_needed = kinds.any(axis=0)
            risks = self._compute_candidate_risks(bins, rows, self._candidates[group][is_needed])
            masks[rows] |= np.bitwise_or.reduce(kinds.T[is_needed] * (risks < current_risks))
            open_kinds = np.where(masks[rows], SIDES & ~masks[rows], SIDES | UNORDERED)
            is_open = open_kinds & self._conditional_masks[axis_bins[rows]] != 0
            rows, current_risks = rows[is_open], current_risks[is_open]
        return masks

    def _compute_current_risks(self, bins: list[np.ndarray], rows: np.ndarray) -> np.ndarray:
        """Return the part of the risk of `rows` that depends on the input."""
        counterfactuals = self._counterfactuals
        axis_bins = bins[counterfactuals.axis_index][rows]
        points = self._main_effects[axis_bins]
        for axis, table in self._pair_tables.items():
            points += table.take(axis_bins * table.shape[1] + bins[axis][rows])
        if counterfactuals.deep_trees:
            row_bins = [bin_indices[rows] for bin_indices in bins]
            points += sum(compute_leaves(tree, row_bins) for tree in counterfactuals.deep_trees)
        return counterfactuals.direction * points

    def _compute_candidate_risks(
        self, bins: list[np.ndarray], rows: np.ndarray, candidates: np.ndarray
    ) -> np.ndarray:
        """Return the same part, by candidate and row, with the input in each of `candidates`."""
        counterfactuals = self._counterfactuals
        points = np.zeros((len(candidates), len(rows)), np.int64)
        if counterfactuals.deep_trees:
            row_bins = [bin_indices[rows] for bin_indices in bins]
            # A tree is constant over runs of candidates: add its steps, then accumulate them.
            for tree, representatives in zip(
                counterfactuals.deep_trees, self._deep_representatives[:, candidates], strict=True
            ):
                run_starts = np.flatnonzero(np.diff(representatives, prepend=-1))
                row_bins[counterfactuals.axis_index] = candidates[run_starts, None]
                points[run_starts] += np.diff(compute_leaves(tree, row_bins), axis=0, prepend=0)
            points = points.cumsum(axis=0)
        points += self._main_effects[candidates, None]
        for axis, table in self._pair_tables.items():
            points += table[candidates].take(bins[axis][rows], axis=1)
        return counterfactuals.direction * points


@lru_cache(maxsize=4)  # a file is scored chunk by chunk
def _build_evaluators(input_reasons: tuple[InputReasons, ...]) -> list[_ImprovementEvaluator]:
    return list(map(_ImprovementEvaluator, input_reasons))


def _add_attribution(tables: LookupTables, bins: list[np.ndarray], attribution: np.ndarray) -> None:
    """Add the points of each axis to its row of `attribution`, of shape (axes, rows)."""
    for axis, points in enumerate(tables.main_effects):
        attribution[axis] += np.take(points, bins[axis])
    for first, second, halves in _split_pair_tables(tables):
        flat_index = bins[first] * halves.shape[2] + bins[second]
        attribution[first] += halves[0].take(flat_index, mode="wrap")
        attribution[second] += halves[1].take(flat_index, mode="wrap")
    pending = [(tree, np.arange(attribution.shape[1])) for tree in tables.deep_trees]
    while pending:
        node, rows = pending.pop()
        goes_left = np.take(node.goes_left, bins[node.axis][rows])
        for child, child_rows in ((node.left, rows[goes_left]), (node.right, rows[~goes_left])):
            attribution[node.axis, child_rows] += get_mean(child) - node.mean
            if isinstance(child, BinSplit):
                pending.append((child, child_rows))


@lru_cache(maxsize=4)
def _split_pair_tables(tables: LookupTables) -> list[tuple[int, int, np.ndarray]]:
    """Return each pair's two axis indices, and the half of its table attributed to each."""
    pairs = ((first, second, np.array(table, np.int64)) for first, second, table in tables.pairs)
    return [
        (first, second, np.stack([joint >> 1, joint - (joint >> 1)]))
        for first, second, joint in pairs
    ]
