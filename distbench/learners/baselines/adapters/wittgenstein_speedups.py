"""Fits wittgenstein's RIPPER with its slow functions replaced by faster equivalents."""

import math
from collections.abc import Iterable
from functools import cache, partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from distbench.core.optional_imports import patch_attributes
from distbench.learners.coverage import count_rows, pack_bits


def fit_ripper(estimator: Any, flags: np.ndarray, y: np.ndarray) -> None:
    """Fit the rules of `estimator` in place on the boolean matrix `flags`.

    Calibration is skipped, so the estimator cannot predict probabilities afterwards.
    """
    from wittgenstein import base, base_functions, ripper

    estimator.recalibrate_proba = lambda *_, **__: None
    successor = partial(_find_best_successor, flags, pack_bits(flags.T))
    with (
        patch_attributes(ripper, CatNap=lambda *_, **__: _build_coverage_index(flags)),
        # Pruning deep-copies rules at every step. Conditions are never mutated, so share them.
        patch_attributes(base.Cond, __deepcopy__=lambda cond, _: cond),
        patch_attributes(base_functions, best_rule_successor_cn=successor, nCr=math.comb),
    ):
        estimator.fit(pd.DataFrame(flags), y.astype(int), pos_class=1)


def _build_coverage_index(flags: np.ndarray) -> Any:
    """Return a lazy, cached replacement for `CatNap`, the library's index of rule coverage."""
    from wittgenstein.base import Cond

    @cache
    def find_covered_rows(conds: tuple[Any, ...]) -> set[int]:
        return set(np.flatnonzero(_compute_rule_mask(flags, conds)).tolist())

    def intersect_coverage(rule: Any, subset: set[int]) -> set[int]:
        return find_covered_rows(tuple(rule.conds)) & subset

    # As in the library, each column's values are listed in order of first occurrence.
    first_row_values = enumerate(flags[0].tolist())
    return SimpleNamespace(
        conds=[
            Cond(column_index, value)
            for column_index, first in first_row_values
            for value in (first, not first)
        ],
        rule_covers=intersect_coverage,
        ruleset_covers=lambda rules, subset: set().union(
            *(intersect_coverage(rule, subset) for rule in rules)
        ),
        pos_idx_neg_idx=lambda table, target, _: [
            set(np.flatnonzero(table[target] == label).tolist()) for label in (1, 0)
        ],
    )


def _compute_rule_mask(flags: np.ndarray, conds: Iterable[Any]) -> np.ndarray:
    mask = np.ones(len(flags), dtype=bool)
    for cond in conds:
        mask &= flags[:, cond.feature] == cond.val
    return mask


def _find_best_successor(
    flags: np.ndarray,
    bits: np.ndarray,
    coverage_index: Any,
    rule: Any,
    *rows_by_class: set[int],
    **_: object,
) -> Any:
    """Return `rule` plus the condition with the highest FOIL gain, or None if no gain is positive.

    `rows_by_class` holds the row indices of the positives, then of the negatives.
    """
    from wittgenstein.base import Rule

    rule_mask = _compute_rule_mask(flags, rule.conds)

    def count_covered_rows(row_indices: set[int]) -> tuple[int, np.ndarray]:
        """Return how many of `row_indices` the rule covers, as it is and with each condition."""
        mask = np.zeros(len(flags), dtype=bool)
        mask[np.fromiter(row_indices, np.intp, len(row_indices))] = True
        mask &= rule_mask
        total = int(mask.sum())
        true_counts = count_rows(bits & pack_bits(mask))
        first_value_counts = np.where(flags[0], true_counts, total - true_counts)
        return total, np.column_stack([first_value_counts, total - first_value_counts]).ravel()

    positive_rows, negative_rows = rows_by_class
    positives_before, positives_after = count_covered_rows(positive_rows)
    negatives_before, negatives_after = count_covered_rows(negative_rows)
    precision_before = (positives_before + 1) / (positives_before + negatives_before + 1)
    precision_after = (positives_after + 1) / (positives_after + negatives_after + 1)
    gain = np.where(
        precision_after > precision_before,
        positives_after * (np.log2(precision_after) - math.log2(precision_before)),
        0.0,
    )
    best_index = int(gain.argmax())
    return Rule([*rule.conds, coverage_index.conds[best_index]]) if gain[best_index] > 0 else None
