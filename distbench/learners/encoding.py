"""Encodes tables as numeric matrices, and decodes thresholds into conditions on the raw columns.

Use it for a library that accepts neither categories nor missing values.
"""

import math
from bisect import bisect_right
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import chain, pairwise
from typing import Any

import numpy as np
import pandas as pd

from distbench.data.dataset import Rows
from distbench.learners.condition_merging import merge_conditions
from distbench.model import thresholds
from distbench.model.columns import Columns
from distbench.model.conditions import Compare, Condition, IsMissing, OneOf, Rule
from distbench.model.scorers import Split, Trees

MAX_LEVELS = 30
# Values are clipped to this: scikit-learn's trees use float32, and sum values to detect NaN.
_MAX_MAGNITUDE = 1e30
# The minimum step between percentiles, both absolute and relative to the value. scikit-learn's
# trees resolve neither differences below 1e-7 nor more than seven digits, and Iguanas rounds to
# five decimals.
_MIN_STEP = 1e-4


@dataclass(frozen=True)
class NumericColumn:
    """The encoding of a numeric feature: clipped to [low, high], with `fill` for NaN."""

    feature: str
    low: float
    high: float
    fill: float
    training_values: np.ndarray = field(compare=False, repr=False)  # distinct and sorted
    shift: float = 0.0
    unit: float = 1.0  # the encoded value is (value − shift) ÷ unit

    def encode_values(self, columns: Columns) -> np.ndarray:
        """Return the feature's values in `columns`, clipped, imputed and rescaled."""
        raw_values = columns.get_numbers(self.feature)
        values = np.where(np.isnan(raw_values), self.fill, raw_values.clip(self.low, self.high))
        return values if (self.shift, self.unit) == (0, 1) else (values - self.shift) / self.unit

    def decode_threshold(self, threshold: float, float32: bool) -> Compare:
        """Return the raw condition that matches `encoded value <= threshold` on training values.

        If `float32` is true, encoded values are rounded to float32 before the comparison.
        """

        def encode_value(value: float) -> float:
            value = (float(value) - self.shift) / self.unit
            return thresholds.to_float32(value) if float32 else value

        passing_count = bisect_right(self.training_values, threshold, key=encode_value)
        last_passing_value = (
            float(self.training_values[passing_count - 1]) if passing_count else -np.inf
        )
        condition = thresholds.placed(
            Compare(self.feature, "<=", last_passing_value), self.training_values
        )
        return replace(condition, missing=self.fill <= condition.value)


@dataclass(frozen=True)
class Encoding:
    """A mapping from a table to a numeric matrix, as built by `numbers` or `flags`.

    Parameters
    ----------
    columns : tuple of NumericColumn or Condition
        One entry per matrix column. A condition is encoded as 1 where it holds, else 0.
    nullable_features : frozenset of str
        The features that have missing values in the training rows.
    """

    columns: tuple[NumericColumn | Condition, ...]
    nullable_features: frozenset[str]

    def matrix(self, frame: pd.DataFrame, dtype: type = float) -> np.ndarray:
        """Encode a table.

        Parameters
        ----------
        frame : DataFrame
            The rows to encode. Columns are matched by name.
        dtype : type, default=float
            The data type of the result.

        Returns
        -------
        ndarray of shape (n_rows, len(columns))
            Finite values, in column-major order.
        """
        source = Columns(frame)
        values: np.ndarray = np.empty((len(frame), len(self.columns)), dtype, order="F")
        for position, column in enumerate(self.columns):
            encode_column = (
                column.encode_values if isinstance(column, NumericColumn) else column.mask
            )
            values[:, position] = encode_column(source)
        return values

    def at_most(self, position: int, threshold: float, float32: bool = False) -> Condition:
        """Decode the split `matrix[:, position] <= threshold` into a condition on a raw column.

        Parameters
        ----------
        position : int
            The index of the matrix column.
        threshold : float
            The library's threshold. It is ignored for a 0/1 column, which has only one split.
        float32 : bool, default=False
            Whether the library rounds values to float32 before comparing them.

        Returns
        -------
        Condition
            A condition that holds for the same training values as the split.
        """
        column = self.columns[position]
        if isinstance(column, NumericColumn):
            return column.decode_threshold(float(threshold), float32)
        return column.negated()

    def decode_flag(self, position: int, value: bool) -> Condition:
        """Return the raw condition for `matrix[:, position] == value`, for a 0/1 column."""
        zero_condition = self.at_most(position, 0.5)
        return zero_condition.negated() if value else zero_condition

    def build_rule(self, conditions: Iterable[Condition]) -> Rule:
        """Return the conjunction of `conditions`, without those that the others imply.

        A missing value fails every condition on a feature outside `nullable_features`, so that the
        rule's text does not mention missing values for a feature that had none.
        """
        by_feature: dict[str, list[Condition]] = {}
        for condition in conditions:
            if condition.feature not in self.nullable_features:
                condition = replace(condition, missing=False)
            by_feature.setdefault(condition.feature, []).append(condition)
        merged = chain.from_iterable(map(merge_conditions, by_feature.values()))
        return Rule(tuple(merged))


def numbers(rows: Rows) -> Encoding:
    """Build a numeric encoding, for trees and linear models.

    A numeric feature is imputed with its median. A categorical feature is one-hot encoded, up to
    its `MAX_LEVELS` most frequent levels. A partly missing feature also gets a 0/1 indicator.
    Constant features are dropped.

    Parameters
    ----------
    rows : Rows
        The training rows.

    Returns
    -------
    Encoding
        Its `columns` are empty if no feature varies.
    """
    encoded: list[NumericColumn | Condition] = []
    for name in rows.X:
        column = rows.X[name]
        if column.dtype == "category":
            encoded += build_level_conditions(rows, name)
        else:
            encoded += _encode_numeric_column(name, column.to_numpy())
        encoded += _build_missing_indicator(column)
    return Encoding(tuple(encoded), find_nullable_features(rows))


def flags(rows: Rows, bins: int) -> Encoding:
    """Build a binary encoding, for learners that combine conditions.

    A numeric feature gives the conditions `feature > quantile`. Both classes have equal total
    weight in the quantiles, so that thresholds fall where a rare outcome occurs. Categories and
    missing values are encoded as by `numbers`. Negations are not included.

    Parameters
    ----------
    rows : Rows
        The training rows.
    bins : int
        A numeric feature gets at most `bins - 1` thresholds.

    Returns
    -------
    Encoding
        Each of its `columns` is a condition.
    """
    encoded: list[NumericColumn | Condition] = []
    weight = compute_balanced_weights(rows)
    for name in rows.X:
        column = rows.X[name]
        if column.dtype == "category":
            encoded += build_level_conditions(rows, name)
        else:
            encoded += _build_quantile_conditions(name, column.to_numpy(), weight, bins)
        encoded += _build_missing_indicator(column)
    return Encoding(tuple(encoded), find_nullable_features(rows))


def split(test: Condition, yes: Split | float, no: Split | float) -> Split:
    """Build a tree node, negating its condition where that simplifies the node's text.

    The text then contains neither "or missing" nor "is present".

    Parameters
    ----------
    test : Condition
        The condition of the node.
    yes, no : Split or float
        The subtree or leaf value for the rows where `test` holds, and for the other rows.

    Returns
    -------
    Split
        A node on `test`, or the equivalent node on its negation with the branches swapped.
    """
    if test.missing != isinstance(test, IsMissing):
        return Split(test.negated(), no, yes)
    return Split(test, yes, no)


def convert_sklearn_tree(
    tree: Any, encoded: Encoding, values: np.ndarray, kept_nodes: Container[int] | None = None
) -> Split | float:
    """Convert a scikit-learn `Tree` that was fitted on `encoded`, and return its root.

    `values` holds the output of each node. If `kept_nodes` is given, other nodes become leaves.
    """
    left, right = tree.children_left.tolist(), tree.children_right.tolist()
    feature, threshold = tree.feature, tree.threshold

    def convert_node(node: int) -> Split | float:
        if left[node] < 0 or (kept_nodes is not None and node not in kept_nodes):
            return float(values[node])
        condition = encoded.at_most(feature[node], threshold[node], float32=True)
        return split(condition, convert_node(left[node]), convert_node(right[node]))

    return convert_node(0)


def make_threshold_adjuster(
    X: pd.DataFrame, inclusive: bool = False
) -> Callable[[Condition], Condition]:
    """Return a function that moves a condition's threshold between two adjacent values of `X`.

    No row of `X` changes side. `inclusive` is passed on to `thresholds.placed`.
    """

    @cache
    def get_training_values(name: str) -> np.ndarray:
        return np.unique(X[name].dropna().to_numpy())

    @cache
    def adjust_threshold(condition: Condition) -> Condition:
        if isinstance(condition, Compare):
            return thresholds.placed(condition, get_training_values(condition.feature), inclusive)
        return condition

    return adjust_threshold


def map_conditions(trees: Trees, transform: Callable[[Condition], Condition]) -> Trees:
    """Return a copy of `trees` with `transform` applied to the condition of every split."""

    def map_node(node: Split | float) -> Split | float:
        if isinstance(node, Split):
            return Split(transform(node.condition), map_node(node.yes), map_node(node.no))
        return node

    return Trees(tuple(map(map_node, trees.trees)))


def compute_balanced_weights(rows: Rows) -> np.ndarray:
    """Return the row weights, scaled to sum to 1 within each class."""
    label = rows.y.astype(np.intp)
    return rows.weight / np.bincount(label, rows.weight)[label]


def compute_count_weights(rows: Rows) -> np.ndarray:
    """Return the row weights scaled so that positives average 1, for use as row counts."""
    return rows.weight / (rows.weight[rows.y].mean() if rows.y.any() else 1.0)


def find_nullable_features(rows: Rows) -> frozenset[str]:
    """Return the names of the features that have missing values in `rows`."""
    return frozenset(rows.X.columns[rows.X.isna().any()])


def build_level_conditions(rows: Rows, name: str) -> list[OneOf]:
    """Return an equality condition for each of the most frequent levels of the feature `name`.

    Frequencies use class-balanced weights, and at most `MAX_LEVELS` levels are kept.
    """
    levels = rows.X[name].cat.categories
    shifted_codes = rows.X[name].cat.codes.to_numpy().astype(np.intp) + 1
    level_counts = np.bincount(shifted_codes, minlength=len(levels) + 1)[1:]
    weight = compute_balanced_weights(rows)
    level_weights = np.bincount(shifted_codes, weight, minlength=len(levels) + 1)[1:]
    order = np.argsort(-level_weights, kind="stable")
    # A level that occurs once is treated as an identifier and dropped.
    kept_codes = order[level_counts[order] > 1][:MAX_LEVELS]
    if len(kept_codes) == len(levels) <= 2:
        kept_codes = kept_codes[1:]
    return [OneOf(name, (levels[code],)) for code in np.sort(kept_codes)]


def _build_missing_indicator(column: pd.Series) -> list[IsMissing]:
    """Return `[IsMissing]` if some but not all values of `column` are missing, else `[]`."""
    if 0 < column.count() < len(column):
        return [IsMissing(str(column.name), numeric=column.dtype != "category")]
    return []


def _encode_numeric_column(name: str, raw: np.ndarray) -> list[NumericColumn]:
    """Return `[NumericColumn]` for the feature `name`, or `[]` if it is constant or empty."""
    present = np.sort(raw[~np.isnan(raw)])
    finite = present[np.isfinite(present)].clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE)
    shift, unit = _compute_rescaling(np.unique(finite))
    lower_limit, upper_limit = shift - _MAX_MAGNITUDE * unit, shift + _MAX_MAGNITUDE * unit
    low, high = finite[[0, -1]].clip(lower_limit, upper_limit) if len(finite) else (0.0, 0.0)
    # Clip infinities to one `step` beyond the finite range: distinct, but of similar magnitude.
    step = max(high - low, abs(high - shift), abs(low - shift)) or 1.0
    low = low - step if (present < low).any() else lower_limit
    high = high + step if (present > high).any() else upper_limit
    present = present.clip(low, high)
    if len(present) == 0 or present[0] == present[-1]:
        return []
    median = float(present[len(present) // 2])
    return [NumericColumn(name, float(low), float(high), median, np.unique(present), shift, unit)]


def _compute_rescaling(distinct: np.ndarray) -> tuple[float, float]:
    """Return (shift, unit) such that a library can resolve the sorted values `distinct`.

    The result is (0, 1) if no rescaling is needed.
    """
    percentiles = distinct[:: 1 + len(distinct) // 100].tolist()
    steps = sorted(
        (upper - lower, lower)
        for lower, upper in pairwise(percentiles)
        if not thresholds.are_nearly_equal(lower, upper)
    )
    if not steps:
        return 0.0, 1.0
    step, step_start = steps[(len(steps) - 1) // 2]
    shift = step_start if step < _MIN_STEP * abs(step_start) else 0.0
    # Division by a power of two is exact. This unit scales the spread of most values to about 1.
    unit = math.ldexp(64, math.frexp(step)[1]) if step < _MIN_STEP else 1.0
    return shift, unit


def _build_quantile_conditions(
    name: str, raw: np.ndarray, weight: np.ndarray, bins: int
) -> list[Compare]:
    """Return up to `bins - 1` conditions `name > threshold`, at weighted quantiles."""
    present = ~np.isnan(raw)
    distinct, value_indices = np.unique(raw[present], return_inverse=True)
    cut_points = distinct[:-1]
    if len(distinct) > bins:
        cumulative_weight = np.bincount(value_indices, weight[present]).cumsum()
        quantile_weights = cumulative_weight[-1] * np.arange(1, bins) / bins
        quantile_indices = np.searchsorted(cumulative_weight, quantile_weights)
        cut_points = cut_points[quantile_indices.clip(max=len(cut_points) - 1)]
    conditions = (
        thresholds.placed(Compare(name, ">", cut_point), distinct) for cut_point in cut_points
    )
    return [condition for condition in dict.fromkeys(conditions) if condition.value < distinct[-1]]
