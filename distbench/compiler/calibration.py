"""Builds the integer lookup tables that map a score to a probability and to a risk band."""

from typing import Any

import numpy as np

from distbench.compiler.recipe import SCALE
from distbench.metrics.discrimination import rank_scores
from distbench.model.artifact.schema import MILLION
from distbench.training.cards.logistic import fit_logistic, sigmoid

KNOT_COUNT = 64
# Ridge penalties toward the uncalibrated log-odds: a prior of slope 1 with a standard deviation of
# about 0.3, and of shift 0 with a standard deviation of about 3.
_SLOPE_PENALTY, _SHIFT_PENALTY, _FIXED_SLOPE_PENALTY = 10.0, 0.1, 1e12


def fit_calibration_line(
    scores: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    slope: float | None = None,
    scale: float = SCALE,
) -> tuple[float, float]:
    """Return the slope and shift of the logistic regression of `y` on `scores / scale`.

    If `slope` is given, only the shift is fitted. A negative fitted slope is replaced by 0.
    """
    distinct_scores, ranks = rank_scores(scores)
    totals, positives = (
        np.bincount(ranks, values) / weight.mean() for values in (weight, weight * y)
    )
    logit = distinct_scores / scale
    # Centre the feature, so that the prior on the shift does not affect the slope.
    centre = np.average(logit, weights=totals)
    X = np.column_stack([logit - centre, np.ones(len(logit))])
    prior = np.array([1.0 if slope is None else slope, centre])
    penalty = np.array([_SLOPE_PENALTY if slope is None else _FIXED_SLOPE_PENALTY, _SHIFT_PENALTY])
    fitted_slope, intercept = fit_logistic(X, positives, totals, prior, penalty)
    if slope is None and fitted_slope < 0:
        return fit_calibration_line(scores, y, weight, 0.0, scale)
    fitted_slope = fitted_slope if slope is None else slope
    return float(fitted_slope), float(intercept - fitted_slope * centre)


def fit_calibration_table(
    scores: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    mode: str,
    slope: float | None = None,
    scale: float = SCALE,
) -> dict[str, Any]:
    """Fit the calibration line to `scores` and `y`, and return it as a lookup table."""
    return tabulate_calibration_line(
        scores, mode, *fit_calibration_line(scores, y, weight, slope, scale), scale
    )


def tabulate_calibration_line(
    scores: np.ndarray, mode: str, slope: float, shift: float, scale: float
) -> dict[str, Any]:
    """Return the line's probabilities in ppm, at evenly spaced knots over the range of `scores`."""
    knots = np.unique(np.linspace(scores.min(), scores.max(), KNOT_COUNT).round().astype(np.int64))
    # A step is constant up to the next knot, so it takes the value at the midpoint.
    evaluation_scores = (
        knots + np.diff(knots - 1, append=knots[-1]) // 2 if mode == "step" else knots
    )
    ppm = (
        (MILLION * sigmoid(slope * evaluation_scores / scale + shift)).round().clip(1, MILLION - 1)
    )
    return {"mode": mode, "scores": knots.tolist(), "ppm": ppm.astype(int).tolist()}


def build_band_table(scores: np.ndarray, weight: np.ndarray, band_count: int) -> dict[str, Any]:
    """Return the edges of `band_count` bands of about equal weight. Ties can give fewer bands."""
    distinct_scores, ranks = rank_scores(scores)
    weight_shares = compute_shares_below(ranks, weight)
    starts = [0]
    for start in find_nearest_indices(weight_shares, np.arange(1, band_count) / band_count):
        if (
            min(weight_shares[start] - weight_shares[starts[-1]], 1 - weight_shares[start])
            >= 0.25 / band_count
        ):
            starts.append(start)
    shares = (MILLION * weight_shares[starts[1:]]).round().astype(int)
    return {"edges": distinct_scores[starts[1:]].tolist(), "below_ppm": shares.tolist()}


def compute_shares_below(ranks: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return the share of `weight` below each distinct score, followed by 1.

    `ranks` holds the dense rank of each row's score.
    """
    cumulative_weight = np.r_[0, np.bincount(ranks, weight).cumsum()]
    return cumulative_weight / cumulative_weight[-1]


def find_nearest_indices(sorted_values: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the index in `sorted_values` of the value nearest to each of `targets`."""
    return np.searchsorted((sorted_values[1:] + sorted_values[:-1]) / 2, targets)
