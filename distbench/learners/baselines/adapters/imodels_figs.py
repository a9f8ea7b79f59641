"""Speeds up FIGS by fitting only the stumps that can be the next split.

The library refits a stump at every leaf after each split.
"""

from typing import Any

import numpy as np

# Far larger than the relative rounding error of a gain.
_RELATIVE_TOLERANCE = 1e-6


class SplitGainCalculator:
    """Computes the best split's reduction in squared error from per-value sums of each column."""

    def __init__(self, values: np.ndarray) -> None:
        from scipy import sparse

        # One slot per distinct value of each column, in descending order. The lowest value is
        # omitted, since it holds most rows of a 0/1 column.
        ranks = [
            np.unique(column.astype(np.float32), return_inverse=True)[1] for column in values.T
        ]
        self._slot_counts = np.array([rank.max() for rank in ranks])
        self._slot_ends = self._slot_counts.cumsum()
        rows = [np.flatnonzero(rank) for rank in ranks]
        slots = [
            end - rank[row_indices]
            for end, rank, row_indices in zip(self._slot_ends, ranks, rows, strict=True)
        ]
        coordinates = np.concatenate(rows), np.concatenate(slots)
        shape = len(values), self._slot_ends[-1]
        self._slot_matrix = sparse.csr_array((np.ones(len(coordinates[0])), coordinates), shape)

    def compute_best_gain(
        self, row_mask: np.ndarray, residual: np.ndarray, weight: np.ndarray
    ) -> float:
        """Return the best gain on the rows in `row_mask`, or infinity if within rounding error.

        Infinity makes the caller fit the library's stump for these rows.
        """
        residual, weight = residual[row_mask], weight[row_mask]
        slots = self._slot_matrix[row_mask].T
        total_weight = weight.sum()
        tolerance = _RELATIVE_TOLERANCE * (weight * residual**2).sum()
        if not total_weight:
            return np.inf
        centred = weight * (residual - np.average(residual, weights=weight))
        weight_above = self._accumulate_by_column(slots @ weight)
        residual_above = self._accumulate_by_column(slots @ centred)
        spread = weight_above * (total_weight - weight_above) / total_weight
        is_valid_split = spread > 1e-10 * total_weight
        best_gain = np.max(residual_above[is_valid_split] ** 2 / spread[is_valid_split], initial=0)
        return best_gain if best_gain > tolerance + 1e-12 * total_weight else np.inf

    def _accumulate_by_column(self, sums: np.ndarray) -> np.ndarray:
        """Return, per slot, the total of `sums` over its value and its column's higher values."""
        cumulative = np.r_[0, sums].cumsum()
        column_offsets = cumulative[self._slot_ends - self._slot_counts]
        return cumulative[1:] - column_offsets.repeat(self._slot_counts)


def fit_promising_stumps(
    fitted: Any,
    gain_calculator: SplitGainCalculator,
    X: np.ndarray,
    leaves: list[Any],
    residuals: dict[int, np.ndarray],
    weight: np.ndarray,
) -> list[Any]:
    """Return one node per leaf, in place of the library's `_fit_candidate_stumps`.

    A leaf that can be split next gets the library's stump. Any other gets only its gain.
    """
    from imodels.tree.figs import Node

    # The residuals of the two classes differ only in sign, so one class determines the gain.
    gains = np.array(
        [
            gain_calculator.compute_best_gain(leaf.idxs, residuals[leaf.tree_num][:, -1], weight)
            for leaf in leaves
        ]
    )
    # Each stump draws one random number to break ties. Save the state that each would have had in
    # the library's order.
    random_states = []
    for _ in leaves:
        random_states.append(np.random.get_state())
        np.random.randint(2**31 - 1)
    final_state, best_gain = np.random.get_state(), 0.0
    stumps = [
        Node(impurity=leaf.impurity, impurity_reduction=gain)
        for leaf, gain in zip(leaves, gains, strict=True)
    ]
    for index in np.argsort(gains)[::-1]:
        # The order by gain determines the next random draws, so near ties are fitted too.
        is_worse = gains[index] < best_gain * (1 - _RELATIVE_TOLERANCE)
        if is_worse and np.isclose(gains, gains[index], _RELATIVE_TOLERANCE, 0).sum() == 1:
            continue
        np.random.set_state(random_states[index])
        [stumps[index]] = type(fitted)._fit_candidate_stumps(
            fitted, X, [leaves[index]], residuals, weight
        )
        # The library skips a new root once it has `max_trees` trees.
        if not (leaves[index].is_root and len(fitted.trees_) == fitted.max_trees):
            best_gain = max(best_gain, stumps[index].impurity_reduction or 0.0)
    np.random.set_state(final_state)
    return stumps
