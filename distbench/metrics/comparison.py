"""Tests that compare learners: by rank over datasets, and by paired folds on one dataset.

Rank tests follow Demšar (JMLR 7, 2006). `scores` has a row per dataset and a column per learner,
and higher is better. SciPy is imported on use: `scipy.stats` takes most of a second.
"""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

ALPHA = 0.05
# The smallest two-sided p on five datasets is 2/32, which is above ALPHA.
MIN_DATASETS = 6
# Means of equal scores can differ in their last bits, which must not break a tie.
_DECIMALS = 12


@dataclass(frozen=True)
class FriedmanResult:
    """The result of Friedman's test of equal mean ranks."""

    chi2: float  # without the tie correction, which could only lower p
    f: float  # the Iman-Davenport statistic
    p: float  # the p-value of `f`


@dataclass(frozen=True)
class PairedDifference:
    """A mean paired difference, its 95% interval and two-sided t-test. NaN where undefined."""

    mean: float
    low: float = math.nan
    high: float = math.nan
    t: float = math.nan
    p: float = math.nan


def compute_mean_ranks(scores: pd.DataFrame) -> pd.Series:
    """Return each learner's mean rank. The best is 1, ties are averaged, and NaN ranks last."""
    return scores.round(_DECIMALS).rank(axis=1, ascending=False, na_option="bottom").mean()


def run_friedman_test(scores: pd.DataFrame) -> FriedmanResult:
    """Run Friedman's test on `scores`, which needs at least two rows and two columns."""
    from scipy.special import fdtrc

    n, k = scores.shape  # Demšar's notation: n datasets, k learners
    rank_deviations = compute_mean_ranks(scores) - (k + 1) / 2
    chi2 = 12 * n / (k * (k + 1)) * float((rank_deviations**2).sum())
    if math.isclose(chi2, n * (k - 1)):
        # All datasets give the same ranking, so F is infinite. Use the exact probability.
        exact_p = math.exp((1 - n) * math.lgamma(k + 1))
        return FriedmanResult(chi2, math.inf, exact_p)
    f = (n - 1) * chi2 / (n * (k - 1) - chi2)
    p = float(fdtrc(k - 1, (k - 1) * (n - 1), f))
    return FriedmanResult(chi2, f, p)


@cache
def compute_critical_difference(dataset_count: int, learner_count: int) -> float:
    """Return the smallest difference in mean rank that Nemenyi's test finds at level ALPHA."""
    from scipy.stats import studentized_range

    quantile = float(studentized_range.ppf(1 - ALPHA, learner_count, math.inf))
    return quantile * math.sqrt(learner_count * (learner_count + 1) / (12 * dataset_count))


def apply_holm_correction(p_values: ArrayLike) -> np.ndarray:
    """Return Holm-adjusted `p_values`. A NaN stays NaN, and still counts as a test."""
    p = np.asarray(p_values, dtype=float)
    order = np.argsort(p)
    adjusted = np.empty(len(p))
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1))
    return np.minimum(adjusted, 1)


def count_required_datasets(learner_count: int) -> int:
    """Return the fewest datasets on which `run_pairwise_wilcoxon_tests` can be significant."""
    return math.floor(math.log2(learner_count * (learner_count - 1) / ALPHA)) + 1


def run_pairwise_wilcoxon_tests(scores: pd.DataFrame) -> pd.DataFrame:
    """Run Wilcoxon's exact two-sided signed-rank test on each pair of columns of `scores`.

    Returns one row per pair. `ahead` is True if the signed ranks favour `learner` over `other`,
    and `p_holm` is `p` with Holm's correction over all pairs.
    """
    first, second = np.triu_indices(scores.shape[1], 1)
    values = scores.to_numpy().T
    differences = (values[first] - values[second]).round(_DECIMALS)
    tests = pd.DataFrame(
        [
            _run_signed_rank_test(pair_differences[pair_differences != 0])
            for pair_differences in differences
        ],
        columns=["ahead", "p"],
    )
    return pd.DataFrame(
        {
            "learner": scores.columns[first],
            "other": scores.columns[second],
            "wins": (differences > 0).sum(axis=1),
            "losses": (differences < 0).sum(axis=1),
            **tests,
            "p_holm": apply_holm_correction(tests["p"]),
        }
    )


def _run_signed_rank_test(differences: np.ndarray) -> tuple[bool, float]:
    """Return whether positive ranks dominate in the non-zero `differences`, and the exact p-value.

    SciPy is not used: with ties it is exact only by enumeration, up to 13 differences.
    """
    # Averaged ranks are multiples of 0.5, so doubled ranks are integers.
    ranks = (2 * pd.Series(abs(differences)).rank()).to_numpy(int)
    positive_rank_sum, negative_rank_sum = (
        ranks[differences > 0].sum(),
        ranks[differences < 0].sum(),
    )
    # Null distribution of the rank sum, up to the smaller observed sum: each rank is included with
    # probability 1/2.
    probabilities = np.zeros(min(positive_rank_sum, negative_rank_sum) + 1)
    probabilities[0] = 1
    for rank in ranks:
        probabilities[rank:] += probabilities[:-rank]
        probabilities /= 2
    return positive_rank_sum > negative_rank_sum, min(1.0, 2 * float(probabilities.sum()))


def run_corrected_t_test(differences: ArrayLike, test_train_ratio: float) -> PairedDifference:
    """Run Nadeau and Bengio's t-test on per-fold `differences` with overlapping training sets.

    `test_train_ratio` is the number of test rows divided by the number of training rows.

    With one fold or constant `differences` the variance cannot be estimated, and every field but
    `mean` is NaN. Callers must report that as "no test", not as "not significant".
    """
    values = np.asarray(differences, dtype=float)
    mean = float(values.mean()) if len(values) else math.nan
    if len(values) < 2 or not np.ptp(values).round(_DECIMALS):
        return PairedDifference(mean)
    from scipy.special import stdtr, stdtrit

    fold_count = len(values)
    standard_error = math.sqrt(values.var(ddof=1) * (1 / fold_count + test_train_ratio))
    half_width = float(stdtrit(fold_count - 1, 1 - ALPHA / 2)) * standard_error
    t = mean / standard_error
    return PairedDifference(
        mean, mean - half_width, mean + half_width, t, 2 * float(stdtr(fold_count - 1, -abs(t)))
    )
