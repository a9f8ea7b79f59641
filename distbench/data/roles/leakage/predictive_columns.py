"""Detects features that may be known only after the outcome, for all or some positives."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

_MIN_BALANCED_ACCURACY = 0.97
_MIN_POSITIVE_SHARE = 0.25
_MIN_PRECISION = 0.95
_MIN_POSITIVE_COUNT = 10
_SAMPLE_ROW_COUNT = 5000

type _RowPredicate = Callable[[np.ndarray], np.ndarray]

# By kind of predicate, the share of the positives from which it indicates a leak. Many distinct
# values where negatives have only a default were filled in after the outcome. One pure level may be
# a risky segment, and the tail of a measurement can be pure without any leak.
_CONCLUSIVE_SHARE = {"non_default": _MIN_POSITIVE_SHARE, "marker": 0.5, "tail": np.inf}


@dataclass(frozen=True)
class LeakEvidence:
    description: str  # completes the sentence "The column alone ..."
    is_conclusive: bool  # False if a strong, legitimate feature could look the same


def find_predictive_columns(X: pd.DataFrame, y: np.ndarray) -> dict[str, LeakEvidence]:
    """Return the columns of `X` that alone predict `y` or many positives, strongest first."""
    evidence = {
        name: LeakEvidence(
            f"predicts the target almost perfectly (balanced accuracy {accuracy:.0%})", True
        )
        for name, accuracy in _find_near_perfect_predictors(X, y).items()
    }
    counts = sorted(_find_partial_leaks(X, y).items(), key=lambda item: item[1], reverse=True)
    for name, (is_conclusive, true_positives, false_positives) in counts:
        description = (
            f"gives away {true_positives / y.sum():.0%} of the positives: {true_positives:,} of "
            f"them, and {false_positives:,} of {(~y).sum():,} negatives, hold certain of its values"
        )
        evidence.setdefault(name, LeakEvidence(description, is_conclusive))
    return evidence


def _find_partial_leaks(X: pd.DataFrame, y: np.ndarray) -> dict[str, tuple[bool, int, int]]:
    """Return the columns with values that many positives and almost no negatives have.

    Each maps to (is conclusive, true positives, false positives). Candidate values are found on a
    sample, and only those are counted on all rows.
    """
    # If positives are the majority, values that only they have are expected.
    if not _MIN_POSITIVE_COUNT <= y.sum() <= len(y) / 2:
        return {}
    rng = np.random.default_rng(0)
    positive_indices, negative_indices = (
        rng.permutation(np.flatnonzero(class_mask))[:_SAMPLE_ROW_COUNT] for class_mask in (y, ~y)
    )
    min_match_count = max(_MIN_POSITIVE_COUNT, _MIN_POSITIVE_SHARE * len(positive_indices))
    leaks = {}
    for name, column in X.items():
        is_numeric = column.dtype != "category"
        values = (column if is_numeric else column.cat.codes).to_numpy()
        positive_values, negative_values = values[positive_indices], values[negative_indices]
        matches = []
        for kind, predicate in _generate_predicates(positive_values, negative_values, is_numeric):
            if predicate(positive_values).sum() < min_match_count:
                continue
            if predicate(negative_values).mean() > 0.02:
                continue
            is_match = predicate(values)
            true_positives, match_count = int(y[is_match].sum()), int(is_match.sum())
            if true_positives >= _MIN_PRECISION * match_count:
                is_conclusive = bool(true_positives >= _CONCLUSIVE_SHARE[kind] * y.sum())
                matches.append((is_conclusive, true_positives, match_count - true_positives))
        if matches:
            leaks[str(name)] = max(matches, key=lambda match: (match[0], match[1] - match[2]))
    return leaks


def _generate_predicates(
    positives: np.ndarray, negatives: np.ndarray, is_numeric: bool
) -> Iterator[tuple[str, _RowPredicate]]:
    """Yield (kind, predicate) pairs for the values that are rare or absent in `negatives`."""
    negative_values, negative_counts = np.unique(negatives, return_counts=True)
    positive_values, positive_counts = np.unique(positives, return_counts=True)
    predicate_kind = "non_default" if len(positive_values) >= _MIN_POSITIVE_COUNT else "marker"
    default_value = negative_values[[negative_counts.argmax()]]
    yield predicate_kind, lambda values: ~_is_in(values, default_value)
    # Only frequent values count: otherwise every unique amount would identify its row's label.
    frequent_values = positive_values[positive_counts >= max(5, len(positives) / 20)]
    sorted_negatives = np.sort(negatives[~np.isnan(negatives)])
    for tolerance in (0, 2):
        if len(frequent_values):
            is_shared = _is_in(frequent_values, negative_values[negative_counts > tolerance])
            yield "marker", partial(_is_in, candidates=frequent_values[~is_shared])
        if is_numeric and len(sorted_negatives) > 2 * tolerance:
            yield "tail", partial(np.less, sorted_negatives[-1 - tolerance])
            yield "tail", partial(np.greater, sorted_negatives[tolerance])


def _is_in(values: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """Return `np.isin(values, candidates)`, with NaN equal to NaN."""
    return np.isin(values, candidates) | (np.isnan(values) & np.isnan(candidates).any())


def _find_near_perfect_predictors(X: pd.DataFrame, y: np.ndarray) -> dict[str, float]:
    """Return the balanced accuracy of each column that alone predicts `y` almost perfectly.

    On a class-balanced sample, each level or quantile bin predicts its majority label in one half,
    and is evaluated on the other half.
    """
    rng = np.random.default_rng(0)
    class_size = min(int(y.sum()), int((~y).sum()), 2000)
    if class_size < 10:
        return {}
    index = np.concatenate(
        [rng.choice(np.flatnonzero(class_mask), class_size, False) for class_mask in (y, ~y)]
    )
    sign, is_first_half = np.where(y[index], 1, -1), np.arange(2 * class_size) % 2 == 0
    accuracies = {}
    for name, column in X.take(index).items():
        if column.dtype == "category":
            bins = column.cat.codes.to_numpy().astype(int) + 1
        else:
            # An even bin count puts an edge at the median, the boundary of separable classes.
            bin_count = 2 * min(class_size // 10, 32)
            quantile_bins = (column.rank() - 0.5) * bin_count // column.count()
            bins = (quantile_bins + 1).fillna(0).to_numpy(int)  # bin 0 is for missing values
        correct_count = 0.0
        for half in (is_first_half, ~is_first_half):
            vote = np.sign(np.bincount(bins[half], sign[half], bins.max() + 1))
            correct_count += (vote[bins[~half]] * sign[~half] + 1).sum() / 2
        if correct_count / len(index) >= _MIN_BALANCED_ACCURACY:
            accuracies[str(name)] = correct_count / len(index)
    return accuracies
