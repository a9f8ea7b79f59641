"""Checks 8 to 11, which need only the artifact."""

from collections.abc import Iterator, Mapping
from itertools import permutations
from typing import Any

import numpy as np

from distbench.model.artifact.runtime import Artifact
from distbench.model.artifact.tables import BinSplit, LookupTables

# Whether the check passed (None if it was skipped), and a sentence of detail.
type CheckOutcome = tuple[bool | None, str]
type _Box = Mapping[int, frozenset[int]]  # by index of each tested axis, the bins that reach a leaf


def check_reason_texts(artifact: Artifact) -> CheckOutcome:
    """Check that every input has a reason text. Skipped if none has."""
    inputs = artifact.document["inputs"]
    names_without_text = [
        entry["name"]
        for entry in inputs
        if not "".join([entry["reason"] or "", *entry.get("side_reasons", {}).values()]).strip()
    ]
    if len(names_without_text) == len(inputs):
        return None, "No reason texts are declared, so reasons state the feature's bin."
    non_monotone_names = [
        axis.name
        for axis, reasons in zip(artifact.tables.axes, artifact.input_reasons, strict=True)
        if reasons.ignores_default_text
    ]
    note = ""
    if non_monotone_names:
        note = (
            f" The risk is not monotone in {_format_names(non_monotone_names)}, so a single text "
            "is not used: declare `low` and `high` texts, or a `monotone` direction."
        )
    if names_without_text:
        return False, f"No reason text for {_format_names(names_without_text)}.{note}"
    return True, f"All {len(inputs)} features have one.{note}"


def check_monotone(artifact: Artifact) -> CheckOutcome:
    """Check the declared monotone directions exactly, over regular values.

    Special codes and missing values are unordered, so they are excluded.
    """
    declared = {
        entry["name"]: entry["monotone"]
        for entry in artifact.document["inputs"]
        if entry["monotone"]
    }
    if not declared:
        return None, "The artifact declares no direction."
    tables, is_card = artifact.tables, "card" in artifact.document
    signs = {
        axis_index: declared[axis.name] * artifact.direction
        for axis_index, axis in enumerate(tables.axes)
        if axis.name in declared
    }
    violations = (
        _find_card_violations(tables, signs) if is_card else _find_tree_violations(tables, signs)
    )
    if violating_names := sorted({tables.axes[axis_index].name for axis_index in violations}):
        subject = "The card" if is_card else "A tree"
        return False, f"{subject} goes against the direction of {_format_names(violating_names)}."
    subject = "The card" if is_card else "Every tree"
    return True, f"{subject} keeps the direction of {_format_names(list(declared))}."


def _find_tree_violations(tables: LookupTables, signs: Mapping[int, int]) -> Iterator[int]:
    """Yield each axis on which two leaves of a tree, differing only there, violate `signs`."""
    for tree in tables.roots:
        for (low, first), (high, second) in permutations(_iter_leaves(tree, {}), 2):
            disjoint_axes = [
                axis_index
                for axis_index in low.keys() & high.keys()
                if not low[axis_index] & high[axis_index]
            ]
            if len(disjoint_axes) == 1 and (axis_index := disjoint_axes[0]) in signs:
                unordered = {tables.axes[axis_index].missing_bin, *tables.axes[axis_index].codes}
                below, above = low[axis_index] - unordered, high[axis_index] - unordered
                is_ordered = below and above and min(below) < max(above)
                if is_ordered and signs[axis_index] * (second - first) < 0:
                    yield axis_index


def _find_card_violations(tables: LookupTables, signs: Mapping[int, int]) -> Iterator[int]:
    """Yield each axis on which a step to the next bin violates `signs`, given worst-case pairs."""
    for axis_index, sign in signs.items():
        pair_tables = [
            np.array(points if first == axis_index else np.transpose(points))
            for first, second, points in tables.pairs
            if axis_index in (first, second)
        ]
        ordered_bins = [bins[0] for *_, bins in tables.axes[axis_index].spans]
        steps = sign * np.diff(np.take(tables.main_effects[axis_index], ordered_bins))
        for points in pair_tables:
            steps += (sign * np.diff(points[ordered_bins], axis=0)).min(axis=1)
        if (steps < 0).any():
            yield axis_index


def check_floor(artifact: Artifact) -> CheckOutcome:
    """Check that the recorded Gini exceeds the floor's: on Report if recorded, else on Select."""
    for part, model_path, floor_path in (
        ("Report", ("report", "gini"), ("report", "floor_gini")),
        ("Select", ("selection", "select_gini"), ("floor", "select_gini")),
    ):
        model_gini = _get_provenance_value(artifact, *model_path)
        floor_gini = _get_provenance_value(artifact, *floor_path)
        if isinstance(model_gini, int | float) and isinstance(floor_gini, int | float):
            detail = f"Gini {model_gini:.4f} against the floor's {floor_gini:.4f} on {part}."
            return model_gini > floor_gini, detail
    return None, "Its provenance records no floor."


def check_selection_hygiene(artifact: Artifact) -> CheckOutcome:
    """Check the provenance for cross-fitting, disjoint partitions and at most one Report read."""
    used = _get_provenance_value(artifact, "soft_targets", "used")
    cross_fitted = _get_provenance_value(artifact, "soft_targets", "cross_fitted")
    overlap = _get_provenance_value(artifact, "parts", "overlap")
    reads = _get_provenance_value(artifact, "report", "reads")
    violations = []
    if used and cross_fitted not in (True, "asserted"):
        violations.append("The soft targets were not cross-fitted.")
    if overlap not in (0, "asserted", None):
        violations.append(f"{overlap} rows are in more than one part.")
    if reads not in (0, 1, None):
        violations.append(f"Report was read {reads} times.")
    if violations:
        return False, " ".join(violations)
    if None in (used, overlap, reads):
        return None, "Its provenance does not record how it was selected."
    targets = "cross-fitted" if cross_fitted is True else "cross-fitted as the user asserts"
    return True, (
        f"Soft targets were {targets if used else 'not used'}, the parts are "
        f"apart{' as the user asserts' if overlap else ''}, and Report was "
        f"{'read once' if reads else 'not read'}."
    )


def _iter_leaves(node: BinSplit | int, box: _Box) -> Iterator[tuple[_Box, int]]:
    """Yield the bins that reach each reachable leaf under `node`, and the leaf's value."""
    if not isinstance(node, BinSplit):
        yield box, node
        return
    reaching = box.get(node.axis, range(len(node.goes_left)))
    for child, side in ((node.left, True), (node.right, False)):
        bins = frozenset(index for index in reaching if node.goes_left[index] == side)
        if bins:
            yield from _iter_leaves(child, {**box, node.axis: bins})


def _get_provenance_value(artifact: Artifact, block: str, key: str) -> Any:
    section = artifact.document["provenance"].get(block)
    return section.get(key) if isinstance(section, dict) else None


def _format_names(names: list[str]) -> str:
    suffix = f" and {len(names) - 8} more" if len(names) > 8 else ""
    return ", ".join(map(repr, names[:8])) + suffix
