"""Converts an incumbent's raw scores to risk: their direction, and the rank of a missing score."""

from dataclasses import dataclass

import numpy as np

from distbench.metrics.discrimination import compute_class_histograms, compute_gini


@dataclass(frozen=True)
class RiskTransform:
    """Maps raw scores to values that increase with risk and are never NaN."""

    higher_is_safer: bool
    missing_risk: float

    def to_risk(self, scores: np.ndarray) -> np.ndarray:
        """Return `scores`, negated if `higher_is_safer`, with NaN replaced by `missing_risk`."""
        risk = -scores if self.higher_is_safer else scores
        return np.where(np.isnan(scores), self.missing_risk, risk)


def fit_risk_transform(scores: np.ndarray, y: np.ndarray, weight: np.ndarray) -> RiskTransform:
    """Learn the direction of `scores`, then the rank of NaN, each to maximise the Gini.

    `scores`, the boolean labels `y` and `weight` must come from training rows only.
    """
    present = ~np.isnan(scores)
    has_both_classes = y[present].any() and not y[present].all()
    higher_is_safer = bool(
        has_both_classes and compute_gini(y[present], scores[present], weight[present]) < 0
    )
    risk = -scores if higher_is_safer else scores
    return RiskTransform(higher_is_safer, _fit_missing_risk(risk, y, weight))


def _fit_missing_risk(risk: np.ndarray, y: np.ndarray, weight: np.ndarray) -> float:
    """Return the replacement for NaN in `risk` that maximises Gini; the median if none is NaN."""
    present = ~np.isnan(risk)
    if present.all() or not present.any():
        return float(np.median(np.nan_to_num(risk)))
    positives, negatives = compute_class_histograms(y[present], risk[present], weight[present])
    missing_positives, missing_negatives = (weight[~present & mask].sum() for mask in (y, ~y))
    # Concordant minus discordant pairs gained by ranking the missing rows above each score.
    gains = np.r_[0, (missing_positives * negatives - missing_negatives * positives).cumsum()]
    candidates = np.r_[-np.inf, np.nextafter(np.unique(risk[present])[:-1], np.inf), np.inf]
    return float(candidates[gains.argmax()])
