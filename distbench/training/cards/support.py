"""Counts the support of a rule or bin in distinct entities, where rows have a `group`."""

from dataclasses import replace

import numpy as np
import pandas as pd

from distbench.data.dataset import Rows

_MAX_DOMINANT_ENTITIES = 2  # a pattern must hold without this many entities
_MAX_DISCOUNTED_ENTITIES = 10
_POSITIVE_ENTITIES_PER_OUTLIER = 5  # limits both counts in a table with few positive entities
_SIGNIFICANCE_LEVEL = 1e-3


class EntitySupport:
    """Support of row subsets, given as boolean masks or as row indices.

    Parameters
    ----------
    group : the entity of each row.
    y : whether each row has the outcome that a rule is meant to find.
    """

    def __init__(self, group: np.ndarray, y: np.ndarray) -> None:
        self._entity, self._y = pd.factorize(group)[0], y
        self._row_counts = np.bincount(self._entity)
        self._positive_counts = np.bincount(self._entity[y], minlength=len(self._row_counts))
        self.entity_count = len(self._row_counts)
        positive_entity_count = int(np.count_nonzero(self._positive_counts))
        self._max_outliers = positive_entity_count // _POSITIVE_ENTITIES_PER_OUTLIER

    def has_enough_entities(self, subset: np.ndarray, min_support: int) -> bool:
        """Return whether `subset` has `min_support` distinct entities, or a tenth of them all."""
        is_present = np.zeros(self.entity_count, dtype=bool)
        is_present[self._entity[subset]] = True
        return bool(is_present.sum() >= min(min_support, self.entity_count / 10))

    def is_concentrated(self, subset: np.ndarray) -> bool:
        """Return whether `subset` owes its lift to the repeated rows of one or two entities.

        That is so if counting the two entities with most positives once each removes half of its
        positives or more, and the other entities' rows are not significantly above the base rate.
        """
        from scipy.special import bdtrc

        entity, y = self._entity[subset], self._y[subset]
        positive_count = int(y.sum())
        if positive_count * len(self._y) <= len(y) * int(self._positive_counts.sum()):
            return False
        dominant_count = min(_MAX_DOMINANT_ENTITIES, self._max_outliers)
        entities, counts = np.unique(entity[y], return_counts=True)
        top = np.argsort(-counts, kind="stable")[:dominant_count]
        if 2 * (counts[top] - 1).sum() < positive_count:
            return False
        dominant, other_positive_count = entities[top], positive_count - counts[top].sum()
        base_positive_count = self._positive_counts.sum() - self._positive_counts[dominant].sum()
        base_rate = base_positive_count / (len(self._y) - self._row_counts[dominant].sum())
        other_row_count = np.count_nonzero(~np.isin(entity, dominant))
        return not (
            other_positive_count
            and bdtrc(other_positive_count - 1, other_row_count, base_rate) < _SIGNIFICANCE_LEVEL
        )

    def is_supported(self, subset: np.ndarray, min_support: int) -> bool:
        """Return whether `subset` has enough entities and is not concentrated."""
        return self.has_enough_entities(subset, min_support) and not self.is_concentrated(subset)

    def compute_discounts(self) -> np.ndarray:
        """Return a factor for each row's weight that winsorizes the entities' positive counts.

        The ten entities with most positives then weigh no more than the eleventh.
        """
        rank = min(_MAX_DISCOUNTED_ENTITIES, self._max_outliers)
        cap = max(1, np.sort(self._positive_counts)[-1 - rank])
        return (cap / np.maximum(self._positive_counts, cap))[self._entity]

    def find_concentrated_levels(self, column: pd.Series) -> list[str]:
        """Return the levels of a categorical `column` whose rows are concentrated."""
        codes = column.cat.codes.to_numpy()
        is_repeated = self._y & (self._positive_counts[self._entity] > 1) & (codes >= 0)
        candidates = np.unique(codes[is_repeated])
        order = np.argsort(codes, kind="stable")
        starts, stops = (
            np.searchsorted(codes[order], candidates, side) for side in ("left", "right")
        )
        return [
            column.cat.categories[code]
            for code, start, stop in zip(candidates, starts, stops, strict=True)
            if self.is_concentrated(order[start:stop])
        ]


def build_entity_support(*parts: Rows, rarer_outcome: bool = False) -> EntitySupport | None:
    """Return the support over the concatenated `parts`, or None without a declared `group`.

    With `rarer_outcome`, the rarer label takes the role of the positive one.
    """
    groups = [part.group for part in parts if part.group is not None and not part.is_group_inferred]
    if len(groups) < len(parts):
        return None
    y = np.concatenate([part.y for part in parts])
    return EntitySupport(np.concatenate(groups), ~y if rarer_outcome and y.mean() > 0.5 else y)


def discount_largest_entities(rows: Rows, rarer_outcome: bool = False) -> Rows:
    """Return `rows` for a fit, with `weight` and `gain` scaled by `compute_discounts`.

    Rejecting a concentrated bin is not enough: its rows would raise a wider bin or the default.
    """
    if (support := build_entity_support(rows, rarer_outcome=rarer_outcome)) is None:
        return rows
    discounts = support.compute_discounts()
    return replace(rows, weight=rows.weight * discounts, gain=rows.gain * discounts)
