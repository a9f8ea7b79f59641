"""The bins of an artifact's inputs, as SQL."""

import math
from collections.abc import Sequence
from itertools import compress, groupby

from distbench.export.sql.conditions import ConditionRenderer
from distbench.model.artifact.axes import BinAxis
from distbench.model.conditions import OneOf


class BinRenderer:
    """Renders SQL expressions on the bins of `axes`, using the column names of `conditions`."""

    def __init__(self, conditions: ConditionRenderer, axes: Sequence[BinAxis]) -> None:
        self._conditions, self._axes = conditions, axes
        self._spans = [axis.spans if axis.numeric else [] for axis in axes]
        self._edges = [dict(zip(axis.cuts, axis.edges, strict=True)) for axis in axes]

    def render_membership(self, axis_index: int, passes: Sequence[bool]) -> str:
        """Return a predicate that axis `axis_index` is in a bin whose `passes` entry is true.

        The predicate may be NULL instead of false.
        """
        axis = self._axes[axis_index]
        if not axis.numeric:
            other, missing = passes[axis.other_bin], passes[axis.missing_bin]
            listed_groups = compress(axis.groups, (passed != other for passed in passes))
            levels = tuple(sorted(text for group in listed_groups for text in group))
            return self._conditions.render_condition(OneOf(axis.name, levels, not other, missing))
        column, alternatives = self._conditions.columns[axis.name], []
        codes = {bin_index: self._render_special_code(axis, bin_index) for bin_index in axis.codes}
        for passed, run in groupby(self._spans[axis_index], lambda span: passes[span.bins[0]]):
            if not passed:
                continue
            spans = list(run)
            low, high = spans[0].low, spans[-1].high
            parts = self._render_bounds(axis_index, low, high)
            enclosed_code_bins = [index for index in codes if low < axis.cuts[index] <= high]
            for bin_index in enclosed_code_bins:
                is_code = codes.pop(bin_index)
                if not passes[bin_index]:
                    parts.append(f"NOT ({is_code})")
            alternatives.append(" AND ".join(parts) or f"{column} IS NOT NULL")
        alternatives += [is_code for bin_index, is_code in codes.items() if passes[bin_index]]
        if passes[axis.missing_bin]:
            alternatives.append(f"{column} IS NULL")
        if len(alternatives) > 1:
            return f"({' OR '.join(alternatives)})"
        return alternatives[0] if alternatives else "FALSE"

    def render_bin_index(self, axis_index: int) -> str:
        """Return the expression of a row's bin index on axis `axis_index`."""
        axis, sql = self._axes[axis_index], self._conditions.sql
        column = self._conditions.columns[axis.name]
        comparisons = [f"<= {sql.format_threshold(edge)}" for edge in axis.edges]
        comparisons += [f"IN {sql.quote_string_list(group)}" for group in axis.groups]
        cases = "".join(
            f" WHEN {column} {comparison} THEN {bin_index}"
            for bin_index, comparison in enumerate(comparisons)
        )
        return (
            f"CASE WHEN {column} IS NULL THEN {axis.missing_bin}{cases} ELSE {axis.other_bin} END"
        )

    def _render_bounds(self, axis_index: int, low: float, high: float) -> list[str]:
        """Return a comparison for each finite end of `(low, high]` on axis `axis_index`."""
        column = self._conditions.columns[self._axes[axis_index].name]
        edges, sql = self._edges[axis_index], self._conditions.sql
        return [
            f"{column} {op} {sql.format_threshold(edges[end])}"
            for op, end in ((">", low), ("<=", high))
            if math.isfinite(end)
        ]

    def _render_special_code(self, axis: BinAxis, bin_index: int) -> str:
        """Return a predicate that the value is the special code in bin `bin_index` of `axis`."""
        column = self._conditions.columns[axis.name]
        low, high = axis.edges[bin_index - 1 : bin_index + 1]
        format_threshold = self._conditions.sql.format_threshold
        if math.nextafter(low, math.inf) == high:
            return f"{column} = {format_threshold(high)}"
        return f"{column} > {format_threshold(low)} AND {column} <= {format_threshold(high)}"
