"""Metrics with their sampling error, computed from sums so that rows can be streamed.

Rows are assumed independent, except in the jackknife functions, which take sums per bucket.
Entities are assigned to buckets at random, so buckets are independent even if rows are not.
A parameter named `squares` or `*_squares` holds sums of squared row weights.
"""

from dataclasses import dataclass
from math import hypot, nan, sqrt
from statistics import NormalDist

import numpy as np

from distbench.metrics.discrimination import compute_gini_from_histograms

TAIL_PROBABILITY = 0.025  # on each side of a reported interval
JACKKNIFE_BUCKET_COUNT = 64


@dataclass(frozen=True)
class Estimate:
    """A metric value with its sampling uncertainty.

    If `size` is set, `value` is a proportion of `size` effective rows, multiplied by `unit`.
    Otherwise `error` is the standard error of `value`.
    """

    value: float = nan
    error: float = nan
    size: float = nan
    unit: float = 1.0

    def compute_bounds(self, tail: float = TAIL_PROBABILITY) -> tuple[float, float]:
        """Return the confidence bounds that leave probability `tail` on each side.

        They are exact (Clopper-Pearson) for a proportion, and a normal approximation otherwise.
        """
        if not self.unit:
            return 0.0, 0.0
        if not self.size > 0:
            half_width = -NormalDist().inv_cdf(tail) * self.error
            return self.value - half_width, self.value + half_width
        from scipy.special import betaincinv

        successes = self.value / self.unit * self.size
        failures = self.size - successes
        low = betaincinv(successes, failures + 1, tail) if successes > 0 else 0.0
        high = betaincinv(successes + 1, failures, 1 - tail) if failures > 0 else 1.0
        return float(low * self.unit), float(high * self.unit)

    def scale_by(self, factor: float) -> Estimate:
        """Return this estimate multiplied by `factor`."""
        return Estimate(self.value * factor, self.error * factor, self.size, self.unit * factor)

    def to_columns(self, name: str) -> dict[str, float]:
        """Return the value and its 95% bounds as `name`, `name_low` and `name_high`."""
        low, high = self.compute_bounds()
        return {name: self.value, f"{name}_low": low, f"{name}_high": high}


def estimate_proportion(
    part: float, part_squares: float, rest: float, rest_squares: float
) -> Estimate:
    """Estimate `part / (part + rest)`, where both are sums of row weights.

    The estimate's `size` is the number of unweighted rows that would give the same variance.
    """
    total = part + rest
    if not total > 0:
        return Estimate()
    p = float(part / total)
    squares = (1 - p) * part_squares / p + p * rest_squares / (1 - p) if 0 < p < 1 else 0
    effective_size = total**2 / (squares or part_squares + rest_squares)
    return Estimate(p, size=float(effective_size))


def compute_jackknife_variance(influences: np.ndarray) -> float:
    """Return a metric's variance from `influences`, each bucket's influence on the metric.

    The variance is inflated so that a normal interval equals the Student's t interval.
    """
    if (bucket_count := len(influences)) < 2 or not influences.any():
        return 0.0
    from scipy.special import stdtrit

    t_correction = (
        stdtrit(bucket_count - 1, TAIL_PROBABILITY) / NormalDist().inv_cdf(TAIL_PROBABILITY)
    ) ** 2
    return float(influences @ influences * bucket_count / (bucket_count - 1) * t_correction)


def compute_jackknife_errors(bucket_histograms: np.ndarray) -> dict[str, float]:
    """Return the standard errors of Gini and KS, or an empty dict if a class is absent.

    `bucket_histograms` holds row weights, indexed by (ascending score, label, bucket).
    """
    histogram = bucket_histograms.sum(axis=2)
    class_totals = histogram.sum(axis=0)
    if not class_totals.all():
        return {}
    cdf = histogram.cumsum(axis=0) / class_totals
    ks_index = np.abs(cdf[:, 0] - cdf[:, 1]).argmax()
    is_below_ks = np.arange(len(histogram)) <= ks_index
    influences = {
        "gini": 2 * _compute_auc_influence(histogram),
        "ks": (is_below_ks[:, None] - cdf[ks_index]) * [1, -1],
    }
    is_nonempty = bucket_histograms.any(axis=(0, 1))
    errors = {}
    for metric, influence in influences.items():
        bucket_influences = np.tensordot(influence / class_totals, bucket_histograms)
        errors[metric] = sqrt(compute_jackknife_variance(bucket_influences[is_nonempty]))
    return errors


def _compute_auc_influence(histogram: np.ndarray) -> np.ndarray:
    """Return DeLong's placement value minus the AUC, for each score and label of `histogram`.

    A row's placement value is the share of the other class that it is ranked correctly against.
    """
    cdf = (histogram.cumsum(axis=0) - histogram / 2) / histogram.sum(axis=0)  # a tie counts half
    placements = np.c_[1 - cdf[:, 1], cdf[:, 0]]
    auc = np.average(cdf[:, 0], weights=histogram[:, 1])
    return placements - auc


def estimate_ratio(numerator: Estimate, denominator: Estimate) -> tuple[float, float, float]:
    """Return the ratio of two independent proportions, and its lower and upper 95% bound.

    The bounds combine those of `numerator` and `denominator` on the log scale.
    """
    if not denominator.value > 0:
        return nan, nan, nan
    (numerator_low, numerator_high), (denominator_low, denominator_high) = (
        numerator.compute_bounds(),
        denominator.compute_bounds(),
    )
    if numerator.value == 0:
        return 0.0, 0.0, numerator_high / denominator_low
    with np.errstate(divide="ignore", over="ignore"):
        log_lower_margin = np.hypot(
            np.log(numerator_low / numerator.value), np.log(denominator_high / denominator.value)
        )
        log_upper_margin = np.hypot(
            np.log(numerator_high / numerator.value), np.log(denominator_low / denominator.value)
        )
        value = numerator.value / denominator.value
        return (
            value,
            float(value * np.exp(-log_lower_margin)),
            float(value * np.exp(log_upper_margin)),
        )


def is_significantly_greater(first: Estimate, second: Estimate, tail: float) -> bool:
    """Return whether `first` exceeds `second` by more than their combined margin at `tail`."""
    first_low, _ = first.compute_bounds(tail)
    _, second_high = second.compute_bounds(tail)
    margins = np.nan_to_num([first.value - first_low, second_high - second.value])
    return first.value - second.value > hypot(*margins)


def estimate_gini(histogram: np.ndarray, squares: np.ndarray) -> Estimate:
    """Estimate the Gini with DeLong's standard error.

    `histogram` and `squares` are indexed by (ascending score, label).
    """
    class_totals = histogram.sum(axis=0)
    if not class_totals.all():
        return Estimate()
    gini = float(compute_gini_from_histograms(histogram[:, 1], histogram[:, 0]))
    influence = _compute_auc_influence(histogram) / class_totals
    auc_variance = (squares * influence**2).sum()
    return Estimate(gini, 2 * sqrt(auc_variance))


def estimate_ks(histogram: np.ndarray, squares: np.ndarray) -> Estimate:
    """Estimate KS, with the standard error of the CDF difference at the maximising score.

    `histogram` and `squares` are indexed by (ascending score, label).
    """
    if not (class_totals := histogram.sum(axis=0)).all():
        return Estimate()
    cdf = (histogram.cumsum(axis=0) / class_totals).clip(max=1)
    cdf_at_ks = cdf[np.abs(cdf[:, 0] - cdf[:, 1]).argmax()]
    variance = (cdf_at_ks * (1 - cdf_at_ks) * squares.sum(axis=0) / class_totals**2).sum()
    return Estimate(float(abs(cdf_at_ks[0] - cdf_at_ks[1])), sqrt(variance))
