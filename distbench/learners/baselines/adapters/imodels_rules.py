"""Parses the rule strings of imodels, such as "X_0 <= 1.5 and X_3 > 0.2"."""

from collections.abc import Iterator

import numpy as np

from distbench.learners.encoding import Encoding
from distbench.model.conditions import Rule


def parse_conditions(text: str) -> Iterator[tuple[int, bool, float]]:
    """Yield (column index, whether the operator is `<=`, threshold) per condition in `text`."""
    for term in text.split(" and "):
        name, operator, threshold = term.split(" ")
        # A tree without a split gives "X_0 == X_0".
        if operator != "==":
            yield int(name.removeprefix("X_")), operator == "<=", float(threshold)


def compute_rule_mask(text: str, values: np.ndarray) -> np.ndarray:
    """Return the mask of the rows of `values` that match the rule `text`.

    It equals the result of the library's `DataFrame.query`, and is about 100 times faster.
    """
    mask = np.ones(len(values), dtype=bool)
    for column_index, is_at_most, threshold in parse_conditions(text):
        mask &= (values[:, column_index] <= threshold) == is_at_most
    return mask


def to_rule(text: str, encoded: Encoding, shift: np.ndarray | None = None) -> Rule:
    """Convert `text` to a rule on raw columns. `shift` was subtracted from the encoded columns."""
    conditions = []
    for column_index, is_at_most, threshold in parse_conditions(text):
        offset = 0 if shift is None else shift[column_index]
        condition = encoded.at_most(column_index, threshold + offset)
        conditions.append(condition if is_at_most else condition.negated())
    return encoded.build_rule(conditions)
