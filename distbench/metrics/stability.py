"""The population stability index (PSI), and Cramér's V."""

from dataclasses import dataclass
from math import nan, sqrt
from statistics import NormalDist

import numpy as np

from distbench.metrics.estimates import TAIL_PROBABILITY, Estimate


@dataclass(frozen=True)
class StabilityIndex(Estimate):
    """A PSI estimate. Without drift its expected value is about (bins − 1) / size."""

    bins: int = 0

    def compute_bounds(self, tail: float = TAIL_PROBABILITY) -> tuple[float, float]:
        """Return the confidence bounds that leave probability `tail` on each side.

        The square root of the PSI is a distance, which sampling noise increases by at most a
        χ-distributed amount.
        """
        from scipy.special import chdtri

        lower_margin = sqrt(chdtri(max(self.bins - 1, 1), tail) / self.size)
        upper_margin = -NormalDist().inv_cdf(tail) / sqrt(self.size)
        return max(sqrt(self.value) - lower_margin, 0) ** 2, (sqrt(self.value) + upper_margin) ** 2


def compute_psi(
    reference_shares: np.ndarray,
    reference_row_count: float,
    current_shares: np.ndarray,
    current_row_count: float,
) -> StabilityIndex:
    """Return the PSI between `reference_shares` and `current_shares`, the shares of each bin.

    A bin that is empty in one sample counts there as half a row, or as its share in the other
    sample if that is smaller.
    """
    is_nonempty = (reference_shares > 0) | (current_shares > 0)
    reference_shares, current_shares = reference_shares[is_nonempty], current_shares[is_nonempty]
    smoothed_reference = np.where(
        reference_shares > 0,
        reference_shares,
        np.minimum(current_shares, 0.5 / reference_row_count),
    )
    smoothed_current = np.where(
        current_shares > 0, current_shares, np.minimum(reference_shares, 0.5 / current_row_count)
    )
    value = float(
        (smoothed_current - smoothed_reference) @ np.log(smoothed_current / smoothed_reference)
    )
    return StabilityIndex(
        value,
        size=1 / (1 / reference_row_count + 1 / current_row_count),
        bins=len(reference_shares),
    )


def compute_cramers_v(table: np.ndarray, row_count: float) -> float:
    """Return Cramér's V of the contingency `table`, with Bergsma's bias correction.

    It is NaN if `table` has under two non-empty rows or columns, or `row_count` is too small.
    """
    table = table[table.any(axis=1)][:, table.any(axis=0)]
    if not table.size or min(table.shape) < 2 or row_count <= max(table.shape):
        return nan
    shares = table / table.sum()
    independent_shares = np.outer(shares.sum(axis=1), shares.sum(axis=0))
    phi_squared = (shares**2 / independent_shares).sum() - 1
    degrees_of_freedom = np.subtract(table.shape, 1)
    corrected_phi_squared = max(phi_squared - degrees_of_freedom.prod() / (row_count - 1), 0)
    corrected_degrees = (degrees_of_freedom - degrees_of_freedom**2 / (row_count - 1)).min()
    return sqrt(min(corrected_phi_squared / corrected_degrees, 1))
