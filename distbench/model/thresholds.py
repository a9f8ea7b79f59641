"""Places thresholds in the gaps between training values, so that float32 rounding flips no row.

Standard library only, because the artifact runtime imports it.
"""

import math
import sys
from array import array
from bisect import bisect_left, bisect_right
from dataclasses import replace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np

    from distbench.model.conditions import Compare

# Values that differ only in this many low bits, as 0.3 and 0.1 + 0.2 do, count as equal.
_NOISE_BITS = 4


def placed(test: Compare, sorted_values: np.ndarray, inclusive: bool = False) -> Compare:
    """Move the threshold of a comparison into the gap between two adjacent training values.

    Parameters
    ----------
    test : Compare
        The comparison.
    sorted_values : numpy.ndarray
        The training values of its column in ascending order, without NaN.
    inclusive : bool, default False
        Whether the operator of the result must be `<=` or `>`.

    Returns
    -------
    Compare
        A comparison that passes the same `sorted_values`, with a short decimal as its threshold.
        Values that differ only by rounding error stay on the same side.
    """
    bisect = bisect_right if test.op in ("<=", ">") else bisect_left
    return _with_threshold(
        test,
        find_gap_threshold(sorted_values, bisect(sorted_values, test.value), inclusive),
        inclusive,
    )


def adjust_threshold_if_on_value(condition: Compare, sorted_values: np.ndarray) -> Compare:
    """Return `placed(condition, sorted_values)` if the threshold equals a value in float32.

    Otherwise keep the threshold, and adjust only the strictness of the operator.
    """
    index = bisect_left(sorted_values, condition.value)
    is_on_value = any(
        to_float32(value) == to_float32(condition.value)
        for value in sorted_values[max(index - 1, 0) : index + 1]
    )
    return (
        placed(condition, sorted_values)
        if is_on_value
        else _with_threshold(condition, condition.value, False)
    )


def find_gap_threshold(
    sorted_values: np.ndarray, lower_count: int, inclusive: bool = False
) -> float:
    """Return a threshold above the first `lower_count` of `sorted_values` and below the rest."""
    while 0 < lower_count < len(sorted_values) and are_nearly_equal(
        float(sorted_values[lower_count - 1]), float(sorted_values[lower_count])
    ):
        lower_count += 1
    low = float(sorted_values[lower_count - 1]) if lower_count else -math.inf
    return choose_threshold_between(
        low,
        float(sorted_values[lower_count]) if lower_count < len(sorted_values) else math.inf,
        inclusive,
    )


def choose_threshold_between(low: float, high: float, inclusive: bool = False) -> float:
    """Return the shortest decimal in the middle half of the gap from `low` to `high`.

    It separates them in float32 too, unless they round to the same float32. With `inclusive`,
    prefer a number that float32 does not round up, so that it passes `<=` against itself.
    """
    start, stop = _clamp_gap(low, high)
    if to_float32(start) < to_float32(stop):
        start, stop = max(start, to_float32(start)), min(stop, to_float32(stop))
    middle, radius = start / 2 + stop / 2, stop / 4 - start / 4
    if abs(middle) <= radius:
        return 0.0
    fallbacks = []
    for digits in range(17):
        mantissa, _, power = f"{middle:.{digits}e}".partition("e")
        nearest = int(mantissa.replace(".", ""))
        for step in (0, -1, 1, -2, 2) if inclusive else (0,):
            value = float(f"{nearest + step}e{int(power) - digits}")
            if abs(value - middle) <= radius and low < value < high:
                if not inclusive or to_float32(value) <= value:
                    return value
                fallbacks.append(value)
    return fallbacks[0] if fallbacks else start


def compute_midpoints(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return a finite number in each [low, high). Fast, for bin edges that are not displayed."""
    middle = low.clip(-sys.float_info.max) / 2 + high.clip(max=sys.float_info.max) / 2
    middle[middle >= high] = low[middle >= high]
    return middle


def are_nearly_equal(low: float, high: float) -> bool:
    """Return whether `low` and `high` differ only by rounding error. Distinct integers never do."""
    return low == high or high - low < min(1, 2**_NOISE_BITS * math.ulp(low))


def to_float32(value: float) -> float:
    """Return `value` rounded to the nearest float32."""
    return array("f", [value])[0]


def compute_float64_edge(threshold: float, precision: str) -> float:
    """Return the largest float64 that is at most `threshold` after rounding to `precision`.

    Comparing with it replaces the rounding, so Python, NumPy and SQL cannot round differently.
    """
    if precision == "float64":
        return threshold
    threshold = max(-(2.0**128), min(threshold, 2.0**128))
    radius = abs(threshold) * 2**-22 + 2**-148
    low, high = threshold - radius, threshold + radius
    while low < (middle := (low + high) / 2) < high:
        low, high = (middle, high) if to_float32(middle) <= threshold else (low, middle)
    return low


def _with_threshold(condition: Compare, value: float, inclusive: bool) -> Compare:
    """Return `condition` with the threshold `value`.

    Unless `inclusive`, an input equal to `value` goes to the side to which float32 rounds it.
    """
    if inclusive or to_float32(value) <= value:
        return replace(condition, op="<=" if condition.op[0] == "<" else ">", value=value)
    return replace(condition, op="<" if condition.op[0] == "<" else ">=", value=value)


def _clamp_gap(low: float, high: float) -> tuple[float, float]:
    """Return `(low, high)`, with each infinite end replaced by a finite one near the other end."""
    if math.isinf(low) and math.isinf(high):
        return -1.0, 1.0
    if math.isinf(high):
        return low, min(low + max(1, abs(low)), sys.float_info.max)
    if math.isinf(low):
        return max(high - max(1, abs(high)), -sys.float_info.max), high
    return low, high
