"""The model types of the rules study. A higher score means that a positive is more likely."""

from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Literal, Protocol

import numpy as np
import pandas as pd

from distbench.core.errors import InputError
from distbench.core.values import format_exact_number
from distbench.model.columns import Columns
from distbench.model.conditions import Condition, Rule, ValueFormats, get_value_format

if TYPE_CHECKING:
    from distbench.model.protocol import SavedModel


class Scorer(Protocol):
    """The minimal interface of a fitted model. A scorer that is not a `Model` is called opaque."""

    def score(self, frame: pd.DataFrame) -> np.ndarray:
        """Return one float per row of `frame`, whose columns are matched by name."""
        ...


@dataclass(frozen=True)
class RuleSet:
    """A disjunction of rules. The score is 1 if any rule fires, else 0.

    Parameters
    ----------
    rules : tuple of Rule
        The rules. With none, every score is 0.
    """

    rules: tuple[Rule, ...]
    kind: Literal["rule_set"] = "rule_set"

    def score(self, frame: pd.DataFrame | Columns) -> np.ndarray:
        """Return the score of each row.

        Parameters
        ----------
        frame : pandas.DataFrame or Columns
            The rows. Columns are matched by name.

        Returns
        -------
        numpy.ndarray of float, shape (n_rows,)

        Raises
        ------
        InputError
            If a column is absent, or a numeric column has a value that is not a number.
        """
        columns = Columns.from_table(frame)
        fires = np.zeros(columns.size, dtype=bool)
        for rule in self.rules:
            fires |= rule.mask(columns)
        return fires.astype(float)

    def text(self, value_formats: ValueFormats = None) -> str:
        """Return one line per rule, formatted by `value_formats`."""
        return "\nOR ".join(rule.text(value_formats) for rule in self.rules) or "no rule"


@dataclass(frozen=True)
class RuleList:
    """An ordered list of rules. The first rule that fires determines the score.

    Parameters
    ----------
    rules : tuple of Rule
        The rules, in order of precedence.
    scores : tuple of float
        The score of each rule.
    default : float
        The score if no rule fires.
    """

    rules: tuple[Rule, ...]
    scores: tuple[float, ...]
    default: float
    kind: Literal["rule_list"] = "rule_list"

    def score(self, frame: pd.DataFrame | Columns) -> np.ndarray:
        """Return the score of each row.

        Parameters
        ----------
        frame : pandas.DataFrame or Columns
            The rows. Columns are matched by name.

        Returns
        -------
        numpy.ndarray of float, shape (n_rows,)

        Raises
        ------
        InputError
            If a column is absent, or a numeric column has a value that is not a number.
        """
        columns = Columns.from_table(frame)
        result = np.full(columns.size, float(self.default))
        for rule, score in zip(self.rules[::-1], self.scores[::-1], strict=True):
            result[rule.mask(columns)] = score
        return result

    def text(self, value_formats: ValueFormats = None) -> str:
        """Return one line per rule, formatted by `value_formats`."""
        scored_rules = zip(self.rules, self.scores, strict=True)
        lines = [f"IF {rule.text(value_formats)} THEN {score:.4g}" for rule, score in scored_rules]
        return "\nELSE ".join([*lines, f"{self.default:.4g}"])


# Larger clipping bounds serve only to keep infinite values finite, so the text omits them.
_MAX_DISPLAYED_BOUND = 1e20


@dataclass(frozen=True)
class Linear:
    """A linear term of `WeightedRules`.

    Parameters
    ----------
    feature : str
        The name of a numeric column.
    weight : float
        The coefficient.
    low, high : float
        The bounds to which the value is clipped.
    fill : float
        The replacement for a missing value.
    """

    feature: str
    weight: float
    low: float
    high: float
    fill: float

    @property
    def size(self) -> int:
        return 1

    def compute_values(self, columns: Columns) -> np.ndarray:
        """Return the term's contribution to the score of each row of `columns`."""
        values = columns.get_numbers(self.feature)
        return self.weight * np.where(np.isnan(values), self.fill, values.clip(self.low, self.high))

    def text(self, value_formats: ValueFormats = None) -> str:
        percent = get_value_format(self.feature, value_formats).percent
        low, high, fill = (
            format_exact_number(x, percent) for x in (self.low, self.high, self.fill)
        )
        clipped = f"clipped to {low}..{high}; " * (min(-self.low, self.high) < _MAX_DISPLAYED_BOUND)
        return f"{self.weight:+.4g} × {self.feature} ({clipped}{fill} if missing)"


@dataclass(frozen=True)
class WeightedRules:
    """An additive model: the intercept, the weights of the fired rules, then the linear terms.

    Parameters
    ----------
    rules : tuple of Rule
        The rules, in order of summation.
    weights : tuple of float
        The weight of each rule.
    intercept : float, default 0.0
        The constant term.
    linear : tuple of Linear
        The linear terms, in order of summation.
    """

    rules: tuple[Rule, ...]
    weights: tuple[float, ...]
    intercept: float = 0.0
    linear: tuple[Linear, ...] = ()
    kind: Literal["weighted_rules"] = "weighted_rules"

    def score(self, frame: pd.DataFrame | Columns) -> np.ndarray:
        """Return the score of each row.

        Parameters
        ----------
        frame : pandas.DataFrame or Columns
            The rows. Columns are matched by name.

        Returns
        -------
        numpy.ndarray of float, shape (n_rows,)

        Raises
        ------
        InputError
            If a column is absent, or a numeric column has a value that is not a number.
        """
        columns = Columns.from_table(frame)
        total = np.full(columns.size, float(self.intercept))
        for rule, weight in zip(self.rules, self.weights, strict=True):
            total += weight * rule.mask(columns)
        for term in self.linear:
            total += term.compute_values(columns)
        return total

    def text(self, value_formats: ValueFormats = None) -> str:
        """Return one line per term, formatted by `value_formats`."""
        weighted_rules = zip(self.rules, self.weights, strict=True)
        lines = [f"{weight:+.4g} IF {rule.text(value_formats)}" for rule, weight in weighted_rules]
        return "\n".join(
            [f"{self.intercept:.4g}", *lines, *(term.text(value_formats) for term in self.linear)]
        )


@dataclass(frozen=True)
class PooledRules:
    """Scores a row by the pooled precision of the rules that fire: Σ `positives` ÷ Σ `totals`.

    Parameters
    ----------
    rules : tuple of Rule
        The rules.
    positives, totals : tuple of float
        For each rule, the weight of the positives and of all rows that it covers.
    default : float
        The score if no rule fires.
    """

    rules: tuple[Rule, ...]
    positives: tuple[float, ...]
    totals: tuple[float, ...]
    default: float
    kind: Literal["pooled_rules"] = "pooled_rules"

    def score(self, frame: pd.DataFrame | Columns) -> np.ndarray:
        """Return the score of each row.

        Parameters
        ----------
        frame : pandas.DataFrame or Columns
            The rows. Columns are matched by name.

        Returns
        -------
        numpy.ndarray of float, shape (n_rows,)

        Raises
        ------
        InputError
            If a column is absent, or a numeric column has a value that is not a number.
        """
        columns = Columns.from_table(frame)
        positives = WeightedRules(self.rules, self.positives).score(columns)
        totals = WeightedRules(self.rules, self.totals).score(columns)
        result = np.full(columns.size, float(self.default))
        return np.divide(positives, totals, out=result, where=totals > 0)

    def text(self, value_formats: ValueFormats = None) -> str:
        """Return one line per rule, formatted by `value_formats`."""
        rule_counts = zip(self.rules, self.positives, self.totals, strict=True)
        lines = [
            f"{positives:g} of {total:g} IF {rule.text(value_formats)}"
            for rule, positives, total in rule_counts
        ]
        return "\n".join([*lines, f"pooled over the rules that fire; {self.default:.4g} if none"])


@dataclass(frozen=True)
class Split:
    """An internal node of a tree.

    Parameters
    ----------
    condition : Condition
        The condition that routes a row.
    yes, no : Split or float
        The subtree or leaf value for the rows that pass, and for those that fail.
    """

    condition: Condition
    yes: Split | float
    no: Split | float


@dataclass(frozen=True)
class Trees:
    """A tree ensemble. The score is the sum of the leaf values that a row reaches.

    Parameters
    ----------
    trees : tuple of Split or float
        The root of each tree, in order of summation. A float is a tree with one leaf.
    """

    trees: tuple[Split | float, ...]
    kind: Literal["trees"] = "trees"

    def score(self, frame: pd.DataFrame | Columns) -> np.ndarray:
        """Return the score of each row.

        Parameters
        ----------
        frame : pandas.DataFrame or Columns
            The rows. Columns are matched by name.

        Returns
        -------
        numpy.ndarray of float, shape (n_rows,)

        Raises
        ------
        InputError
            If a column is absent, or a numeric column has a value that is not a number.
        """
        all_columns = Columns.from_table(frame)
        total = np.zeros(all_columns.size)
        # The masks of one block fit in the CPU cache, and the trees of an ensemble share many.
        for rows, columns in all_columns.iter_blocks(_BLOCK_ROW_COUNT):
            block = total[rows]
            masks: dict[Condition, np.ndarray] = {}
            for tree in self.trees:
                if len(masks) > _MAX_CACHED_MASKS:
                    masks.clear()
                block += _compute_leaf_values(tree, columns, masks)
        return total

    def text(self, value_formats: ValueFormats = None) -> str:
        """Return the trees as nested IF and ELSE lines, formatted by `value_formats`."""
        return "\nPLUS\n".join(
            "\n".join(_format_tree_lines(tree, "", value_formats)) for tree in self.trees
        )


_BLOCK_ROW_COUNT = 16_384
_MAX_CACHED_MASKS = 4096  # bounds memory: a random forest reuses few of its conditions


def _compute_leaf_values(
    tree: Split | float, columns: Columns, masks: dict[Condition, np.ndarray]
) -> np.ndarray:
    """Return the leaf value of `tree` for each row, caching condition masks in `masks`.

    Selecting small integer indices is much faster than `np.where` on floats.
    """
    leaves: list[float] = []
    leaf_indices = _compute_leaf_indices(tree, columns, masks, leaves)
    return np.array(leaves, dtype=float).take(leaf_indices)


# Not a closure: a recursive one is a reference cycle, which would retain each block's masks until
# the next garbage collection.
def _compute_leaf_indices(
    node: Split | float, columns: Columns, masks: dict[Condition, np.ndarray], leaves: list[float]
) -> np.ndarray | np.signedinteger:
    """Append the leaf values under `node` to `leaves`, and return each row's index in that list."""
    if not isinstance(node, Split):
        leaves.append(node)
        return (np.int16 if len(leaves) < 2**15 else np.int32)(len(leaves) - 1)
    if (mask := masks.get(node.condition)) is None:
        mask = masks[node.condition] = node.condition.mask(columns).view(np.int8)
    yes = _compute_leaf_indices(node.yes, columns, masks, leaves)
    no = _compute_leaf_indices(node.no, columns, masks, leaves)
    return no + (yes - no) * mask


def _format_tree_lines(
    node: Split | float, indent: str, value_formats: ValueFormats
) -> Iterator[str]:
    if isinstance(node, Split):
        yield f"{indent}IF {node.condition.text(value_formats)}"
        yield from _format_tree_lines(node.yes, indent + "  ", value_formats)
        yield f"{indent}ELSE"
        yield from _format_tree_lines(node.no, indent + "  ", value_formats)
    else:
        yield f"{indent}{node:.4g}"


Model = RuleSet | RuleList | WeightedRules | PooledRules | Trees


def iter_terms(model: Model) -> Iterator[Condition | Linear]:
    """Yield every condition and linear term of `model`, including repeats."""
    if isinstance(model, Trees):
        pending = list(model.trees)
        while pending:
            if isinstance(node := pending.pop(), Split):
                yield node.condition
                pending += [node.yes, node.no]
        return
    for rule in model.rules:
        yield from rule.conditions
    if isinstance(model, WeightedRules):
        yield from model.linear


def count_conditions(model: Model | SavedModel) -> int:
    """Return the size of a rule model in conditions.

    Each split, comparison, listed level and linear term counts as one, and an interval as two.

    Parameters
    ----------
    model : Model or SavedModel
        A scorer from `distbench.model.scorers`, or a rule model from `load_model` or `ship`.

    Returns
    -------
    int
        The number of conditions.

    Raises
    ------
    InputError
        If `model` is neither, such as a whitebox artifact.
    """
    return sum(term.size for term in iter_terms(_unwrap_model(model)))


def measure_model_size(model: object) -> int | None:
    """Return the condition count of `model`; for an opaque model, its `conditions` or None.

    Raises InputError if that attribute is a number other than a non-negative integer.
    """
    if isinstance(model, Model):
        return count_conditions(model)
    if not isinstance(declared_size := getattr(model, "conditions", None), Real):
        return None
    if (size := float(declared_size)) < 0 or not size.is_integer():
        raise InputError(
            f"A model's `conditions` must be a non-negative integer, not {declared_size}."
        )
    return int(size)


def count_features(model: Model | SavedModel) -> int:
    """Return the number of distinct columns that a rule model uses.

    Parameters
    ----------
    model : Model or SavedModel
        A scorer from `distbench.model.scorers`, or a rule model from `load_model` or `ship`.

    Returns
    -------
    int
        The number of columns.

    Raises
    ------
    InputError
        If `model` is neither, such as a whitebox artifact.
    """
    return len({term.feature for term in iter_terms(_unwrap_model(model))})


def _unwrap_model(model: object) -> Model:
    if not isinstance(scorer := getattr(model, "model", model), Model):
        raise InputError(f"Only rules have conditions to count, and {model!r:.60} holds none.")
    return scorer


def list_rules(model: Model) -> tuple[Rule, ...]:
    """Return the rules of `model`; for `Trees`, one rule per leaf."""
    if isinstance(model, Trees):
        return tuple(rule for tree in model.trees for rule in _iter_leaf_rules(tree, ()))
    return model.rules


def iter_rule_masks(model: Model, columns: Columns) -> Iterator[tuple[Rule, np.ndarray]]:
    """Yield each rule of `list_rules`, with the mask of the rows whose score it contributes to."""
    undecided = np.ones(columns.size, dtype=bool)
    for rule in list_rules(model):
        mask = rule.mask(columns) & undecided
        if isinstance(model, RuleList):
            undecided &= ~mask
        yield rule, mask


def _iter_leaf_rules(node: Split | float, path: tuple[Condition, ...]) -> Iterator[Rule]:
    if isinstance(node, Split):
        yield from _iter_leaf_rules(node.yes, (*path, node.condition))
        yield from _iter_leaf_rules(node.no, (*path, node.condition.negated()))
    else:
        yield Rule.from_path(path)
