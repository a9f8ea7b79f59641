"""Paired bootstrap of the Gini coefficient: all models are scored on the same resamples."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from distbench.core.threads import map_in_threads
from distbench.metrics.discrimination import compute_gini_from_histograms, rank_scores

if TYPE_CHECKING:
    from scipy.sparse import csc_array

_MAX_BLOCK_ELEMENTS = 2_000_000  # rows × draws in memory at once
_MIN_BLOCK_DRAWS = 16  # smaller blocks do not vectorise the matrix product


def iter_resample_counts(
    row_count: int, group: np.ndarray | None, draws: int, seed: int
) -> Iterator[np.ndarray]:
    """Yield how often each row is resampled, in blocks of shape (row_count, draws in block).

    If `group` is given, entities are resampled instead of rows (a cluster bootstrap).
    """
    unit_indices = None if group is None else np.unique(group, return_inverse=True)[1]
    unit_count = row_count if unit_indices is None else int(unit_indices.max()) + 1
    rng = np.random.default_rng(seed)
    draws_per_block = max(_MIN_BLOCK_DRAWS, _MAX_BLOCK_ELEMENTS // row_count)
    for start in range(0, draws, draws_per_block):
        block = np.empty((min(draws_per_block, draws - start), unit_count), dtype=np.int32)
        for counts in block:
            counts[:] = np.bincount(rng.integers(unit_count, size=unit_count), minlength=unit_count)
        yield np.ascontiguousarray(block.T if unit_indices is None else block.T[unit_indices])


def bootstrap_gini(
    y: np.ndarray,
    scores: Sequence[np.ndarray],
    weight: np.ndarray | None = None,
    group: np.ndarray | None = None,
    *,
    draws: int,
    seed: int,
) -> np.ndarray:
    """Return the Gini of each array in `scores` on each resample, shape (models, draws).

    Resamples that contain only one class are dropped, so there may be fewer than `draws` columns.
    """
    y = np.asarray(y, dtype=bool)
    # Integer counts give the same sums as floats with half the memory.
    is_unweighted = weight is None or bool(np.all(weight == 1))
    weight = np.ones(len(y), np.int32) if is_unweighted else np.asarray(weight, dtype=float)
    column_pointers = np.arange(len(y) + 1, dtype=np.int32)
    build_matrix = partial(
        _build_histogram_matrix, y, weight=weight, column_pointers=column_pointers
    )
    histogram_matrices = map_in_threads(build_matrix, scores)
    gini_blocks = []
    for block in iter_resample_counts(len(y), group, draws, seed):
        compute_ginis = partial(_compute_resampled_ginis, np.asarray(block, weight.dtype))
        gini_blocks.append(map_in_threads(compute_ginis, histogram_matrices))
    ginis = np.concatenate(gini_blocks, axis=1)
    return ginis[:, ~np.isnan(ginis[0])]


def bootstrap_smoothed_gini(
    y: np.ndarray,
    scores: Sequence[np.ndarray],
    weight: np.ndarray | None = None,
    group: np.ndarray | None = None,
    *,
    draws: int,
    seed: int,
) -> np.ndarray:
    """Return `bootstrap_gini` with one synthetic positive added, for confidence intervals.

    A sample with few positives often has none that a model ranks badly, and resampling cannot
    produce one, so the plain interval is too narrow. Each model ranks the synthetic positive
    uniformly at random. It is resampled like any other row, so its effect shrinks as the number
    of positives grows.
    """
    ginis = bootstrap_gini(y, scores, weight, group, draws=draws, seed=seed)
    if not ginis.size:
        return ginis
    rng = np.random.default_rng([seed, 1])
    synthetic_counts = rng.poisson(size=ginis.shape[1])
    synthetic_share = synthetic_counts / (
        synthetic_counts + _count_effective_events(np.asarray(y, dtype=bool), weight, group)
    )
    # Gini is the mean over positives of a value from -1 (ranked below every negative) to 1 (ranked
    # above every negative).
    return ginis + synthetic_share * (rng.uniform(-1, 1, ginis.shape) - ginis)


def _count_effective_events(
    y: np.ndarray, weight: np.ndarray | None, group: np.ndarray | None
) -> float:
    """Return Kish's effective sample size of the class for which it is smaller."""
    weight = np.ones(len(y)) if weight is None else np.asarray(weight, dtype=float)
    totals = [weight * y, weight * ~y]
    if group is not None:
        unit_indices = np.unique(group, return_inverse=True)[1]
        totals = [np.bincount(unit_indices, total) for total in totals]
    return min(total.sum() ** 2 / (total**2).sum() for total in totals)


def compute_percentile_interval(values: np.ndarray) -> tuple[float, float]:
    """Return the 2.5% and 97.5% quantiles of `values`, or NaN if `values` is empty."""
    if not len(values):
        return np.nan, np.nan
    low, high = np.quantile(values, [0.025, 0.975])
    return float(low), float(high)


def compute_ratio_interval(
    numerators: np.ndarray, denominators: np.ndarray | float
) -> tuple[float, float]:
    """Return the 95% interval of `numerators / denominators`, in percent.

    The bounds are NaN if over 2.5% of `denominators` are not positive: the ratio is then unbounded.
    """
    denominators = np.broadcast_to(denominators, numerators.shape)
    is_positive = denominators > 0
    if is_positive.sum() < 0.975 * len(is_positive):
        return np.nan, np.nan
    return compute_percentile_interval(100 * numerators[is_positive] / denominators[is_positive])


def _compute_resampled_ginis(counts: np.ndarray, histogram_matrix: csc_array) -> np.ndarray:
    return compute_gini_from_histograms(*np.split(histogram_matrix @ counts, 2))


def _build_histogram_matrix(
    y: np.ndarray, scores: np.ndarray, weight: np.ndarray, column_pointers: np.ndarray
) -> csc_array:
    """Return the sparse matrix that maps resample counts to per-class score histograms.

    The histogram of the positives is stacked above that of the negatives. Resampling changes a
    row's count but not its rank, so `scores` is sorted once for all draws.
    """
    from scipy.sparse import csc_array

    distinct_scores, score_indices = rank_scores(scores)
    # Adjacent scores that hold the same single class share a bin, which leaves the Gini unchanged.
    # Flags: 1 is only positives, 2 only negatives, 3 both.
    class_flags = np.zeros(len(distinct_scores), dtype=np.int8)
    class_flags[score_indices[y]] += 1
    class_flags[score_indices[~y]] += 2
    bin_indices = np.r_[
        0, np.cumsum((class_flags[1:] != class_flags[:-1]) | (class_flags[1:] == 3))
    ]
    bin_count = bin_indices[-1] + 1
    row_indices = (bin_indices[score_indices] + bin_count * ~y).astype(np.int32)
    return csc_array((weight, row_indices, column_pointers), shape=(2 * bin_count, len(y)))
