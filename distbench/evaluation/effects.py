"""An input's effect: the change in mean output if it alone is distributed as in training.

The rows are rescored with one input replaced. Numbers keep their rank, and no more rows change
category than the training shares require.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from distbench.evaluation.decisions import compute_decisions
from distbench.evaluation.drift import InputBins, widen_edges
from distbench.model.columns import Columns
from distbench.model.protocol import SavedModel

_MAX_SAMPLE_ROWS, _MAX_SAMPLE_VALUES, _MIN_SAMPLE_ROWS = 100_000, 4_000_000, 5_000
_UNRECORDED_LEVEL = "\0"  # represents all levels outside the profile, which no model names
_GOLDEN_RATIO = (1 + 5**0.5) / 2


class _ArrayColumns(Columns):
    """Converted inputs: floats, or indices into an input's `levels`."""

    def __init__(
        self, values: Mapping[str, np.ndarray], levels: Mapping[str, list[str | None]]
    ) -> None:
        self._values, self._levels = values, levels
        self.size = len(next(iter(values.values())))
        self.index = pd.RangeIndex(self.size)

    def get_numbers(self, name: str) -> np.ndarray:
        return self._values[name]

    def get_codes(self, name: str) -> tuple[np.ndarray, list[str | None]]:
        return self._values[name], self._levels[name]


class EffectSample:
    """A uniform row sample of bounded size, from which the effects are computed."""

    def __init__(self, model: SavedModel, inputs: Sequence[InputBins]) -> None:
        self._model, self._inputs = model, {bins.column.name: bins for bins in inputs}
        self._levels: dict[str, list[str | None]] = {
            name: [*bins.profile.levels, _UNRECORDED_LEVEL, None]
            for name, bins in self._inputs.items()
            if bins.column.kind == "category"
        }
        self._is_enabled = bool(inputs) and len(inputs) == len(model.contract.inputs)
        row_limit = _MAX_SAMPLE_VALUES // max(len(inputs), 1)
        self._capacity = max(min(row_limit, _MAX_SAMPLE_ROWS), _MIN_SAMPLE_ROWS)
        self._priorities, self._weights = np.empty(0, np.uint64), np.empty(0)
        self._values = {
            name: np.empty(0, np.intp if name in self._levels else float) for name in self._inputs
        }

    def add_rows(self, columns: Columns, weight: np.ndarray | None) -> None:
        """Sample rows from `columns`, whose index holds the row numbers in the whole table."""
        if not self._is_enabled:
            return
        priorities = np.r_[self._priorities, pd.util.hash_array(columns.index.to_numpy())]
        selected = np.arange(len(priorities))
        if len(selected) > self._capacity:
            selected = np.sort(np.argpartition(priorities, self._capacity)[: self._capacity])
        is_old = selected < len(self._priorities)
        old_rows, new_rows = selected[is_old], selected[~is_old] - len(self._priorities)
        new_weights = np.ones(len(new_rows)) if weight is None else weight[new_rows]
        self._priorities = priorities[selected]
        self._weights = np.r_[self._weights[old_rows], new_weights]
        for name, values in self._values.items():
            self._values[name] = np.r_[values[old_rows], self._read_input(name, columns)[new_rows]]

    def compute_effects(self) -> dict[str, float]:
        """Return each input's effect on the alert rate, or on the mean probability."""
        if not self._is_enabled:
            return {}
        # Rows in a canonical order get evenly spread tie-breakers, whatever the file's order.
        outputs = self._compute_outputs(self._values)
        table = pd.DataFrame(dict(enumerate([self._weights, *self._values.values()])), copy=False)
        order = np.lexsort([pd.util.hash_pandas_object(table, index=False), outputs])
        order = order[np.argsort(np.arange(len(order)) * _GOLDEN_RATIO % 1)]
        values = {name: column[order] for name, column in self._values.items()}
        outputs, shares = outputs[order], self._weights[order] / self._weights[order].sum()
        effects = {}
        for name, bins in self._inputs.items():
            profile = bins.profile
            if name in self._levels:
                target_shares = np.array([*profile.levels.values(), profile.other, profile.missing])
                restored = _restore_classes(values[name], shares, target_shares)
            else:
                restored = _restore_numbers(values[name], shares, bins)
            restored_outputs = self._compute_outputs(values | {name: restored})
            effects[name] = float(shares @ (outputs - restored_outputs))
        return effects

    def _read_input(self, name: str, columns: Columns) -> np.ndarray:
        if name not in self._levels:
            return columns.get_numbers(name)
        codes, levels = columns.get_codes(name)
        indices = {text: index for index, text in enumerate(self._levels[name])}
        return np.array([indices.get(text, indices[_UNRECORDED_LEVEL]) for text in levels])[codes]

    def _compute_outputs(self, values: Mapping[str, np.ndarray]) -> np.ndarray:
        decisions = compute_decisions(self._model, _ArrayColumns(values, self._levels))
        return (
            decisions.flagged.astype(float)
            if decisions.probability is None
            else decisions.probability
        )


def _compute_ranks(shares: np.ndarray) -> np.ndarray:
    """Return each row's weighted mid-rank, between 0 and 1."""
    return (shares.cumsum() - shares / 2) / shares.sum()


def _find_bins(ranks: np.ndarray, bin_shares: np.ndarray) -> np.ndarray:
    upper_ranks = bin_shares.cumsum()
    return np.searchsorted(upper_ranks / upper_ranks[-1], ranks.clip(1e-15, 1))


def _restore_classes(
    classes: np.ndarray, shares: np.ndarray, target_shares: np.ndarray
) -> np.ndarray:
    """Reassign the last rows of each class that exceeds its target share to the other classes."""
    target_shares = target_shares / target_shares.sum()
    cumulative = pd.Series(shares).groupby(classes).cumsum().to_numpy()
    is_surplus = (cumulative - shares / 2 > target_shares[classes]) | (target_shares[classes] == 0)
    deficits = (target_shares - np.bincount(classes, shares, len(target_shares))).clip(0)
    restored = classes.copy()
    if is_surplus.any() and deficits.any():
        restored[is_surplus] = _find_bins(_compute_ranks(shares[is_surplus]), deficits)
    return restored


def _restore_numbers(values: np.ndarray, shares: np.ndarray, bins: InputBins) -> np.ndarray:
    """Restore the shares of real values, special codes and blanks, then the quantiles."""
    profile = bins.profile
    class_values = np.array([np.nan, *(code for code, _ in profile.special_shares), np.nan])
    classes = np.where(np.isnan(values), len(class_values) - 1, 0)  # 0 is a real value
    for index, (code, _) in enumerate(profile.special_shares, 1):
        classes[values == code] = index
    class_shares = [*(share for _, share in profile.special_shares), profile.missing]
    restored_classes = _restore_classes(classes, shares, np.array([bins.real_share, *class_shares]))
    restored = class_values[restored_classes]

    real_rows = np.flatnonzero(classes == 0)
    real_rows = real_rows[np.argsort(values[real_rows], kind="stable")]
    edges, bin_shares = bins.compute_fine_bins()
    for rows in (real_rows, np.flatnonzero(classes != 0)):
        if len(rows := rows[restored_classes[rows] == 0]):
            ranks = _compute_ranks(shares[rows])
            restored[rows] = _look_up_quantiles(
                ranks, edges, bin_shares, values[real_rows], shares[real_rows]
            )
    return restored


def _look_up_quantiles(
    ranks: np.ndarray,
    edges: np.ndarray,
    bin_shares: np.ndarray,
    current_values: np.ndarray,
    current_shares: np.ndarray,
) -> np.ndarray:
    """Return the training quantiles at `ranks`.

    The profile has no distribution within a bin, so that of the ascending `current_values` is
    used. A bin without any is represented by its upper edge.
    """
    last_edge = edges[-1] if len(edges) else 0.0
    above_last_edge = last_edge + 1 if last_edge.is_integer() else np.nextafter(last_edge, np.inf)
    current_bins = np.searchsorted(widen_edges(edges), current_values)
    bin_totals = np.bincount(current_bins, current_shares, len(bin_shares))
    is_empty = bin_totals == 0
    support = np.r_[current_values, np.r_[edges, above_last_edge][is_empty]]
    masses = np.r_[
        current_shares * bin_shares[current_bins] / bin_totals[current_bins], bin_shares[is_empty]
    ]
    order = np.argsort(support, kind="stable")
    return support[order][_find_bins(ranks, masses[order])]
