"""Discrimination metrics of a score, with row weights. Tied scores form one group."""

import numpy as np


def rank_scores(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct `scores` in ascending order, and each row's index into them."""
    scores = np.asarray(scores)
    if scores.dtype.kind != "i" or int(scores.max()) - int(scores.min()) > 4 * len(scores):
        return np.unique(scores, return_inverse=True)
    # For integers in a narrow range, counting is faster than sorting.
    offsets = scores.astype(np.intp) - scores.min()
    is_present = np.bincount(offsets) > 0
    return np.flatnonzero(is_present) + scores.min(), (is_present.cumsum() - 1)[offsets]


def compute_class_histograms(
    y: np.ndarray, scores: np.ndarray, weight: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the weight of positives and of negatives at each distinct score, ascending."""
    distinct_scores, score_indices = rank_scores(scores)
    flat_indices = 2 * score_indices + np.asarray(y, dtype=bool)
    counts = np.bincount(flat_indices, weight, minlength=2 * len(distinct_scores)).astype(float)
    return counts[1::2], counts[::2]


def compute_gini_from_histograms(positives: np.ndarray, negatives: np.ndarray) -> np.ndarray:
    """Return the Gini of per-class score histograms. An optional second axis indexes samples."""
    # Twice the weight of negatives ranked below each score, counting a tie as one half.
    doubled_negatives_below = negatives.cumsum(axis=0, dtype=negatives.dtype)
    negative_total = doubled_negatives_below[-1].astype(float)
    doubled_negatives_below *= 2
    doubled_negatives_below -= negatives
    doubled_concordant_pairs = np.einsum(
        "i...,i...->...", positives, doubled_negatives_below, dtype=float
    )
    with np.errstate(invalid="ignore"):
        return doubled_concordant_pairs / (np.einsum("i...->...", positives) * negative_total) - 1


def compute_gini(y: np.ndarray, scores: np.ndarray, weight: np.ndarray | None = None) -> float:
    """Return 2 × AUC − 1, or NaN unless `y` has both classes."""
    return float(compute_gini_from_histograms(*compute_class_histograms(y, scores, weight)))


def compute_ks(y: np.ndarray, scores: np.ndarray, weight: np.ndarray | None = None) -> float:
    """Return the Kolmogorov-Smirnov statistic, or NaN unless `y` has both classes."""
    positives, negatives = (
        counts.cumsum() for counts in compute_class_histograms(y, scores, weight)
    )
    with np.errstate(invalid="ignore"):
        return float(np.abs(positives / positives[-1] - negatives / negatives[-1]).max())


def compute_brier_score(
    y: np.ndarray, probabilities: np.ndarray, weight: np.ndarray | None = None
) -> float:
    """Return the weighted mean squared error of `probabilities` against the labels `y`."""
    return float(np.average(np.subtract(probabilities, y, dtype=float) ** 2, weights=weight))


def compute_average_precision(
    y: np.ndarray, scores: np.ndarray, weight: np.ndarray | None = None
) -> float:
    """Return the precision at each score averaged over positives, or NaN without positives."""
    positives, negatives = (counts[::-1] for counts in compute_class_histograms(y, scores, weight))
    with np.errstate(invalid="ignore"):
        precision = positives.cumsum() / (positives + negatives).cumsum()
        return float((positives * precision)[positives > 0].sum() / positives.sum())
