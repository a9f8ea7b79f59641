"""Quality measures of one rule. Counts may be weighted, and may be arrays with one per rule."""

import numpy as np
from numpy.typing import ArrayLike


def compute_precision(positives: ArrayLike, covered: ArrayLike) -> np.ndarray:
    """Return `positives / covered`, or NaN where `covered` is 0."""
    with np.errstate(invalid="ignore"):
        return np.divide(positives, covered)


def lift(positives: ArrayLike, covered: ArrayLike, base_rate: float) -> np.ndarray:
    """Return a rule's precision divided by the base rate.

    Parameters
    ----------
    positives : float or array-like
        Number or total weight of the positive rows that the rule covers.
    covered : float or array-like
        Number or total weight of all rows that the rule covers.
    base_rate : float
        Share of positives among all rows.

    Returns
    -------
    float or numpy.ndarray
        The lift of each rule. NaN where `covered` is 0.
    """
    return compute_precision(positives, covered) / base_rate


def wracc(positives: ArrayLike, covered: ArrayLike, base_rate: float, rows: float) -> np.ndarray:
    """Return a rule's weighted relative accuracy: coverage × (precision − base rate).

    Parameters
    ----------
    positives : float or array-like
        Number or total weight of the positive rows that the rule covers.
    covered : float or array-like
        Number or total weight of all rows that the rule covers.
    base_rate : float
        Share of positives among all rows.
    rows : float
        Number or total weight of all rows.

    Returns
    -------
    float or numpy.ndarray
        The weighted relative accuracy of each rule. 0 where `covered` is 0.
    """
    return np.subtract(positives, np.multiply(covered, base_rate)) / rows


def laplace(positives: ArrayLike, covered: ArrayLike) -> np.ndarray:
    """Return a rule's Laplace-smoothed precision: (positives + 1) / (covered + 2).

    Parameters
    ----------
    positives : float or array-like
        Number or total weight of the positive rows that the rule covers.
    covered : float or array-like
        Number or total weight of all rows that the rule covers.

    Returns
    -------
    float or numpy.ndarray
        The smoothed precision of each rule. 0.5 where `covered` is 0.
    """
    return m_estimate(positives, covered, 0.5, m=2)


def m_estimate(
    positives: ArrayLike, covered: ArrayLike, base_rate: float, m: float = 2
) -> np.ndarray:
    """Return a rule's precision smoothed towards the base rate.

    The m-estimate is (positives + m × base_rate) / (covered + m).

    Parameters
    ----------
    positives : float or array-like
        Number or total weight of the positive rows that the rule covers.
    covered : float or array-like
        Number or total weight of all rows that the rule covers.
    base_rate : float
        Share of positives among all rows.
    m : float, default=2
        Strength of the prior, as a number of rows.

    Returns
    -------
    float or numpy.ndarray
        The smoothed precision of each rule. `base_rate` where `covered` is 0.
    """
    return np.add(positives, m * base_rate) / np.add(covered, m)
