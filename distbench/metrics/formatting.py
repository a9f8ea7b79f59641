"""Number formats for messages in which rounding must not change the statement."""

from typing import Literal

_MAX_DECIMALS = 12


def format_distinct(
    first: float, second: float, decimals: int, kind: Literal["f", "%"] = "f"
) -> tuple[str, str]:
    """Format two compared values with at least `decimals` decimals, and more until they differ.

    `kind` is the format type. Values that agree to 12 decimals keep `decimals`.
    """
    for precision in range(decimals, _MAX_DECIMALS + 1):
        texts = f"{first:z.{precision}{kind}}", f"{second:z.{precision}{kind}}"
        if texts[0] != texts[1]:
            return texts
    return f"{first:z.{decimals}{kind}}", f"{second:z.{decimals}{kind}}"


def format_exact_percent(share: float) -> str:
    """Format a configured `share` as a percentage without rounding: 0.999 is "99.9%"."""
    return f"{share * 100:.12g}%"


def format_percent(share: float, decimals: int) -> str:
    """Format a measured `share` so that only 0 reads as 0% and only 1 as 100%."""
    return format_distinct(share, round(share), decimals, "%")[0]
