"""Derives from a numeric profile the magnitudes that suggest a change of unit."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import pairwise
from math import inf

import numpy as np

from distbench.model.inputs import Profile

_MIN_QUANTILE_COUNT = 3  # distinct and nonzero; a flag has no scale
_QUANTILE_STEP = 0.05
_DRIFT_FACTOR = 2
_SCALE_FACTOR = 30  # a percent sign makes a factor of 100, and a thousands separator one of 1,000


@dataclass(frozen=True)
class MagnitudeTail:
    """The absolute values above, or the nonzero ones below, `bound`."""

    is_upper: bool
    median: float
    # At least _SCALE_FACTOR beyond the median, and _DRIFT_FACTOR beyond all of `Profile.quantiles`.
    extreme_bound: float
    bound: float  # the outermost recorded quantile that is not beyond `extreme_bound`
    share: float  # an upper bound on the tail's share of the nonzero training values


def find_magnitude_tails(profile: Profile, special_codes: Collection[float]) -> list[MagnitudeTail]:
    """Return the lower and the upper tail, or none if `profile` has too few distinct quantiles."""
    weighted_magnitudes = sorted(
        (abs(value), share - previous_share)
        for (_, previous_share), (value, share) in pairwise([(-inf, 0.0), *profile.quantiles])
        if value and value not in special_codes
    )
    if len(weighted_magnitudes) < _MIN_QUANTILE_COUNT:
        return []
    magnitudes, shares = np.array(weighted_magnitudes).T
    cumulative_shares = np.cumsum(shares)
    median = magnitudes[np.searchsorted(cumulative_shares, cumulative_shares[-1] / 2)]
    low = min(magnitudes[0] / _DRIFT_FACTOR, median / _SCALE_FACTOR)
    high = max(magnitudes[-1] * _DRIFT_FACTOR, median * _SCALE_FACTOR)

    points = sorted([*profile.quantiles, *profile.tail_quantiles])
    regular = [abs(value) for value, _ in points if low <= abs(value) <= high]
    lower, upper = min(regular), max(regular)
    total_share = 1 - profile.missing - sum(share for _, share in profile.special_shares)
    nonzero_share = cumulative_shares[-1] + total_share - profile.quantiles[-1][1]

    def compute_tail_share(*intervals: tuple[float, float]) -> float:
        share = sum(_compute_max_share(points, total_share, *ends) for ends in intervals)
        return min(share / nonzero_share, 0.9) if nonzero_share > 0 else 0.9

    return [
        MagnitudeTail(False, median, low, lower, compute_tail_share((-lower, 0), (0, lower))),
        MagnitudeTail(True, median, high, upper, compute_tail_share((-inf, -upper), (upper, inf))),
    ]


def _compute_max_share(
    points: list[tuple[float, float]], total_share: float, start: float, stop: float
) -> float:
    """Return an upper bound on the share of training rows in the open interval (start, stop).

    `points` are sorted (value, cumulative share) pairs. Without a negative one, no value is taken
    to be negative.
    """
    minimum = -inf if points[0][0] < 0 else 0.0
    share = 0.0
    for (left, left_share), (right, right_share) in pairwise(
        [(minimum, 0.0), *points, (inf, total_share)]
    ):
        segment_share = max(right_share - left_share, 0.0)
        if start < right < stop:
            share += segment_share
        elif left < stop and right > start:
            # Any more than one quantile step is a tie at `right`, which is outside the interval.
            share += min(segment_share, _QUANTILE_STEP * total_share)
    return share
