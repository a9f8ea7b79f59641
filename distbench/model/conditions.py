"""Conditions on one column, and rules, which are conjunctions of conditions."""

import math
import operator
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from distbench.core.values import ValueFormat, format_exact_number
from distbench.model.columns import Columns

type ValueFormats = Mapping[str, ValueFormat] | None  # by column name; used to format conditions
type Comparison = Literal["<=", "<", ">", ">="]
_OPERATORS = {"<=": operator.le, "<": operator.lt, ">": operator.gt, ">=": operator.ge}
_NEGATED_OPERATORS: dict[str, Comparison] = {"<=": ">", "<": ">=", ">": "<=", ">=": "<"}
_DEFAULT_FORMAT = ValueFormat()


def get_value_format(feature: str, value_formats: ValueFormats) -> ValueFormat:
    """Return the format of `feature` in `value_formats`, or the default format."""
    return (value_formats or {}).get(feature, _DEFAULT_FORMAT)


@dataclass(frozen=True)
class Compare:
    """Compares a numeric column with a threshold.

    Parameters
    ----------
    feature : str
        The column name.
    op : {"<=", "<", ">", ">="}
        The operator, with the column on its left.
    value : float
        The threshold, which must be finite.
    missing : bool, default False
        The result for a missing value.
    """

    feature: str
    op: Comparison
    value: float
    missing: bool = False
    kind: Literal["compare"] = "compare"

    @property
    def size(self) -> int:
        """The number of conditions that it counts as."""
        return 1

    def mask(self, columns: Columns) -> np.ndarray:
        """Return whether each row of `columns` passes."""
        values = columns.get_numbers(self.feature)
        if self.missing:
            return ~_OPERATORS[_NEGATED_OPERATORS[self.op]](values, self.value)
        return _OPERATORS[self.op](values, self.value)

    def negated(self) -> Compare:
        """Return the condition that passes exactly the rows that this one fails."""
        return replace(self, op=_NEGATED_OPERATORS[self.op], missing=not self.missing)

    def text(self, value_formats: ValueFormats = None) -> str:
        """Return the condition as text, with flags and percentages formatted by `value_formats`."""
        value_format = get_value_format(self.feature, value_formats)
        text = f"{self.feature} {self.op} {format_exact_number(self.value, value_format.percent)}"
        if value_format.flag and (passes_true := self._is_satisfied_by(1)) != self._is_satisfied_by(
            0
        ):
            text = self.feature if passes_true else f"NOT {self.feature}"
        return _append_or_missing(text, self.missing)

    def _is_satisfied_by(self, value: float) -> bool:
        return _OPERATORS[self.op](value, self.value)


@dataclass(frozen=True)
class OneOf:
    """Tests whether a categorical column has one of the given levels.

    Parameters
    ----------
    feature : str
        The column name.
    values : tuple of str
        The levels. A level that training did not have is treated as any other unlisted level.
    inside : bool, default True
        If False, the levels that are not in `values` pass.
    missing : bool, default False
        The result for a missing value.
    """

    feature: str
    values: tuple[str, ...]
    inside: bool = True
    missing: bool = False
    kind: Literal["one_of"] = "one_of"

    @property
    def size(self) -> int:
        """The number of conditions that it counts as: one per level, and at least 1."""
        return max(1, len(self.values))

    def mask(self, columns: Columns) -> np.ndarray:
        """Return whether each row of `columns` passes."""
        codes, levels = columns.get_codes(self.feature)
        listed_levels = set(self.values)
        passes = [
            self.missing if level is None else (level in listed_levels) == self.inside
            for level in levels
        ]
        return np.array(passes)[codes]

    def negated(self) -> OneOf:
        """Return the condition that passes exactly the rows that this one fails."""
        return replace(self, inside=not self.inside, missing=not self.missing)

    def text(self, value_formats: ValueFormats = None) -> str:
        """Return the condition as text. `value_formats` does not affect levels."""
        quoted_values = ", ".join(map(repr, self.values))
        if len(self.values) == 1:
            comparison = f"{'=' if self.inside else '!='} {quoted_values}"
        else:
            comparison = f"{'in' if self.inside else 'not in'} {{{quoted_values}}}"
        return _append_or_missing(f"{self.feature} {comparison}", self.missing)


@dataclass(frozen=True)
class IsMissing:
    """Tests whether a value is missing.

    Parameters
    ----------
    feature : str
        The column name.
    missing : bool, default True
        If False, the values that are present pass.
    numeric : bool, default True
        Whether the column is numeric rather than categorical.
    """

    feature: str
    missing: bool = True
    numeric: bool = True
    kind: Literal["is_missing"] = "is_missing"

    @property
    def size(self) -> int:
        """The number of conditions that it counts as."""
        return 1

    def mask(self, columns: Columns) -> np.ndarray:
        """Return whether each row of `columns` passes."""
        if self.numeric:
            return np.isnan(columns.get_numbers(self.feature)) == self.missing
        return OneOf(self.feature, (), self.missing, self.missing).mask(columns)

    def negated(self) -> IsMissing:
        """Return the condition that passes exactly the rows that this one fails."""
        return replace(self, missing=not self.missing)

    def text(self, value_formats: ValueFormats = None) -> str:
        """Return the condition as text. `value_formats` has no effect."""
        return f"{self.feature} is {'missing' if self.missing else 'present'}"


@dataclass(frozen=True)
class Interval:
    """Tests whether a numeric value is in `(low, high]`, with special codes decided separately.

    Only whitebox trees use it: the file format of rule models has no such condition.

    Parameters
    ----------
    feature : str
        The column name.
    bounds : (float, float) or None
        `(low, high)`. A `low` of -inf includes -inf itself. None is the empty interval.
    passing_codes, failing_codes : tuple of float
        The special codes that pass and that fail, regardless of `bounds` and `inside`.
    missing : bool, default False
        The result for a missing value.
    inside : bool, default True
        If False, the values outside `bounds` pass.
    """

    feature: str
    bounds: tuple[float, float] | None
    passing_codes: tuple[float, ...] = ()
    failing_codes: tuple[float, ...] = ()
    missing: bool = False
    inside: bool = True
    kind: Literal["interval"] = "interval"

    @property
    def size(self) -> int:
        """The number of conditions that it counts as: one per finite bound and passing code."""
        finite_bound_count = sum(map(math.isfinite, self.bounds or ()))
        return max(1, finite_bound_count + len(self.passing_codes))

    def mask(self, columns: Columns) -> np.ndarray:
        """Return whether each row of `columns` passes."""
        values = columns.get_numbers(self.feature)
        passes = np.zeros(len(values), dtype=bool)
        if self.bounds:
            low, high = self.bounds
            passes = values <= high
            if low > -math.inf:
                passes &= values > low
        if not self.inside:
            passes = ~passes
        passes[np.isnan(values)] = self.missing
        for code in (*self.passing_codes, *self.failing_codes):
            passes[values == code] = code in self.passing_codes
        return passes

    def negated(self) -> Interval:
        """Return the condition that passes exactly the rows that this one fails."""
        return replace(
            self,
            passing_codes=self.failing_codes,
            failing_codes=self.passing_codes,
            missing=not self.missing,
            inside=not self.inside,
        )

    def text(self, value_formats: ValueFormats = None) -> str:
        """Return the condition as text, with numbers formatted by `value_formats`."""
        percent = get_value_format(self.feature, value_formats).percent
        interval = "{}"
        if self.bounds:
            low, high = (format_exact_number(bound, percent) for bound in self.bounds)
            interval = f"({low}, {high}]"
        text = f"{self.feature} {'in' if self.inside else 'not in'} {interval}"
        for word, codes in (("except", self.failing_codes), ("or", self.passing_codes)):
            if codes:
                text += f" {word} {', '.join(map(format_exact_number, codes))}"
        return _append_or_missing(text, self.missing)


Condition = Compare | OneOf | IsMissing | Interval


def _append_or_missing(text: str, missing: bool) -> str:
    return f"({text} or missing)" if missing else text


@dataclass(frozen=True)
class Rule:
    """A conjunction of conditions. It fires on the rows that pass all of them.

    Parameters
    ----------
    conditions : tuple of Condition
        The conditions. A rule with none fires on every row.
    """

    conditions: tuple[Condition, ...]

    @classmethod
    def from_path(cls, path: Iterable[Condition]) -> Rule:
        """Return the rule for the conditions on a tree `path`, without redundant bounds."""
        merged: dict[object, Condition] = {}
        for condition in path:
            key = (
                (condition.feature, condition.op[0])
                if isinstance(condition, Compare)
                else condition
            )
            earlier = merged.get(key)
            if isinstance(condition, Compare) and isinstance(earlier, Compare):
                tighter = min(earlier, condition, key=_compute_looseness)
                condition = replace(tighter, missing=earlier.missing and condition.missing)
            merged[key] = condition
        return cls(tuple(merged.values()))

    @property
    def size(self) -> int:
        """The number of conditions, as `count_conditions` counts them."""
        return sum(condition.size for condition in self.conditions)

    def mask(self, columns: Columns) -> np.ndarray:
        """Return whether the rule fires on each row.

        Parameters
        ----------
        columns : Columns
            The rows.

        Returns
        -------
        numpy.ndarray of bool, shape (n_rows,)

        Raises
        ------
        InputError
            If a column is absent, or a numeric column has a value that is not a number.
        """
        fires = np.ones(columns.size, dtype=bool)
        for condition in self.conditions:
            fires &= condition.mask(columns)
        return fires

    def text(self, value_formats: ValueFormats = None) -> str:
        """Return the conditions joined by AND, formatted by `value_formats`."""
        return (
            " AND ".join(condition.text(value_formats) for condition in self.conditions) or "always"
        )


def _compute_looseness(condition: Compare) -> tuple[float, bool]:
    """Return a sort key by which, of two bounds on the same side, the tighter comes first."""
    return (condition.value if condition.op[0] == "<" else -condition.value), condition.op.endswith(
        "="
    )
