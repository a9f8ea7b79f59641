"""Tests whether the rows that share an id also share their outcome."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

# Twice the log-likelihood ratio against independent rows: p is about 1e-5, one-sided.
_MIN_LIKELIHOOD_RATIO = 18.0
_CORRELATION_GRID = np.array([0.01, 0.03, 0.1, 0.2, 0.35, 0.5, 0.7, 0.9, 0.99])
_LOG_ODDS_OFFSETS = np.linspace(-3, 3, 25)


@dataclass(frozen=True)
class SharedOutcome:
    """The rate of the minority class within ids, and overall."""

    id_count: int
    sibling_rate: float  # of the minority class, among the other rows of such a row's id
    base_rate: float  # of the minority class, among all rows that have an id


def detect_shared_outcome(
    codes: np.ndarray,
    y: np.ndarray,
    min_effect: float,
    known_groups: Sequence[np.ndarray] = (),
    is_ordinal: bool = False,
) -> SharedOutcome | None:
    """Test for a correlation of `y` within ids that is both large and significant.

    The effect size is the intraclass correlation, times the share of the minority class whose id
    repeats. The test is the likelihood ratio of a beta-binomial model against a binomial one.

    Parameters:
        codes: An integer from 0 for each row's id, or -1 where it is missing.
        y: The boolean labels.
        min_effect: The smallest effect size to report, from 0 to 1.
        known_groups: Entity codes. Rows of one id within one such entity count as a single row.
        is_ordinal: Whether the codes rank a possible measurement. Only the correlation beyond
            that between adjacent codes then counts.

    Returns None if the effect is below `min_effect` or is not significant.
    """
    is_minority = y if y.mean() <= 0.5 else ~y
    rows = np.flatnonzero(codes >= 0)
    for group in known_groups:
        pairs = codes[rows].astype(np.int64) * (int(group.max()) + 1) + group[rows]
        rows = rows[~pd.Index(pairs).duplicated()]
    sizes = np.bincount(codes[rows])
    minority_counts = np.bincount(codes[rows], is_minority[rows])[sizes > 0]
    sizes = sizes[sizes > 0]
    is_repeated = sizes > 1
    if not minority_counts[is_repeated].any() or minority_counts.sum() == len(rows):
        return None

    base_rate = minority_counts.sum() / len(rows)
    weights = minority_counts[is_repeated]
    sibling_rate = np.average((weights - 1) / (sizes[is_repeated] - 1), weights=weights)
    expected_rate = base_rate
    if is_ordinal:
        adjacent_rates = _sum_adjacent(minority_counts) / np.maximum(_sum_adjacent(sizes), 1)
        expected_rate = max(base_rate, np.average(adjacent_rates[is_repeated], weights=weights))
    coverage = weights.sum() / is_minority.sum()
    if coverage * (sibling_rate - expected_rate) / (1 - base_rate) < min_effect:
        return None
    if _compute_likelihood_ratio(sizes, minority_counts) < _MIN_LIKELIHOOD_RATIO:
        return None
    return SharedOutcome(len(sizes), float(sibling_rate), float(base_rate))


def _sum_adjacent(counts: np.ndarray) -> np.ndarray:
    padded = np.pad(counts, 1)
    return padded[:-2] + padded[2:]


def _compute_likelihood_ratio(sizes: np.ndarray, minority_counts: np.ndarray) -> float:
    """Return twice the log-likelihood ratio of the best beta-binomial on a grid to the binomial."""
    from scipy.special import betaln, expit, logit

    rate = minority_counts.sum() / sizes.sum()
    binomial = minority_counts.sum() * np.log(rate) + (sizes - minority_counts).sum() * np.log1p(
        -rate
    )
    radix = int(sizes.max()) + 1
    pairs, frequencies = np.unique(
        sizes * radix + minority_counts.astype(np.int64), return_counts=True
    )
    sizes, minority_counts = np.divmod(pairs, radix)
    means = expit(logit(rate) + _LOG_ODDS_OFFSETS)[:, None]
    best = -np.inf
    for concentration in 1 / _CORRELATION_GRID - 1:
        alpha, beta = means * concentration, (1 - means) * concentration
        terms = betaln(minority_counts + alpha, sizes - minority_counts + beta) - betaln(
            alpha, beta
        )
        best = max(best, (terms * frequencies).sum(axis=1).max())
    return float(2 * (best - binomial))
