"""Run-time checks that each step of a protocol receives only the rows of its own parts."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import pairwise

import numpy as np

from distbench.data.dataset import Dataset, Rows


class LeakError(RuntimeError):
    """Raised when the parts of a split overlap, or a step requests rows of another part."""


class LeakGuard:
    """Provides the rows of a dataset by part, after validating the split.

    Parameters
    ----------
    dataset : Dataset
        The table that was split.
    parts : mapping of str to ndarray of int
        The row positions in `dataset` of each named part, earliest part first.
    by_amount : bool, default False
        Whether the `gain` of the returned rows is multiplied by the amount column.

    Raises
    ------
    LeakError
        If a row or an entity is in two parts, or if `dataset` has dates and a part is not strictly
        later than the previous one.
    """

    def __init__(
        self, dataset: Dataset, parts: Mapping[str, np.ndarray], by_amount: bool = False
    ) -> None:
        self._dataset, self._parts, self._by_amount = dataset, parts, by_amount
        self._part_index_by_row = self._map_units_to_parts(np.arange(len(dataset)), "Row")
        if dataset.group is not None:
            self._map_units_to_parts(dataset.group, "The entity of row")
        if (date := dataset.date) is not None:
            for earlier, later in pairwise(name for name in parts if len(parts[name])):
                if date[parts[earlier]].max() >= date[parts[later]].min():
                    raise LeakError(f"The {later} rows are not all later than the {earlier} rows.")

    def rows(
        self, *allowed: str, index: np.ndarray | None = None, features: Iterable[str] | None = None
    ) -> Rows:
        """Return the rows of the `allowed` parts.

        Parameters
        ----------
        *allowed : str
            The names of the parts that the caller may read.
        index : ndarray of int, optional
            The row positions to return. By default, all rows of the `allowed` parts.
        features : iterable of str, optional
            The feature columns to copy. By default, all.

        Returns
        -------
        Rows
            The features, labels, weights and other role columns of those rows.

        Raises
        ------
        LeakError
            If a position in `index` is outside the `allowed` parts.
        """
        if index is None:
            index = np.concatenate([self._parts[name] for name in allowed])
        names = list(self._parts)
        disallowed_indices = index[
            ~np.isin(self._part_index_by_row[index], [names.index(name) for name in allowed])
        ]
        if len(disallowed_indices):
            actual_part = [*names, "no part"][self._part_index_by_row[disallowed_indices[0]]]
            row = self._dataset.row[disallowed_indices[0]]
            raise LeakError(
                f"Row {row} belongs to {actual_part}, but was handed to {'+'.join(allowed)}."
            )
        dataset = self._dataset
        if features is not None:
            dataset = replace(dataset, X=dataset.X[list(features)])
        return dataset.rows(index, self._by_amount)

    def _map_units_to_parts(self, unit_codes: np.ndarray, unit_description: str) -> np.ndarray:
        """Return the part index of each unit (a row or an entity), or -1 if it is in no part.

        `unit_codes` has each row's unit. Raises LeakError if a unit is in two parts.
        """
        names = list(self._parts)
        part_index_by_unit = np.full(unit_codes.max(initial=0) + 1, -1, dtype=np.int8)
        for part_index, index in enumerate(self._parts.values()):
            overlapping_indices = index[part_index_by_unit[unit_codes[index]] >= 0]
            if len(overlapping_indices):
                first_part, row = (
                    names[part_index_by_unit[unit_codes[overlapping_indices[0]]]],
                    self._dataset.row[overlapping_indices[0]],
                )
                raise LeakError(
                    f"{unit_description} {row} is in both {first_part} and {names[part_index]}."
                )
            part_index_by_unit[unit_codes[index]] = part_index
        return part_index_by_unit
