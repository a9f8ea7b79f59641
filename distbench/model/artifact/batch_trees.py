"""Evaluates a tree over arrays of bin indices."""

import numpy as np

from distbench.model.artifact.tables import BinSplit


def compute_leaves(node: BinSplit | int, bins: list[np.ndarray]) -> np.ndarray | int:
    """Return the leaf of tree `node` for each row. `bins` has one array per axis, broadcast."""
    if not isinstance(node, BinSplit):
        return node
    goes_left = np.take(node.goes_left, bins[node.axis])
    return np.where(goes_left, compute_leaves(node.left, bins), compute_leaves(node.right, bins))
