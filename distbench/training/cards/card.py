"""A points card: a base, and lines that each add their points to the rows that they match."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from distbench.core.values import format_exact_number
from distbench.model.columns import Columns
from distbench.model.conditions import OneOf

type CodesByFeature = Mapping[str, Sequence[float]]  # the special codes of each column


@dataclass(frozen=True)
class Bin:
    """A subset of one feature's values: an interval, special codes or levels, and maybe missing."""

    feature: str
    numeric: bool = True
    span: tuple[float, float] | None = None  # low < value <= high, excluding special codes
    codes: tuple[float, ...] = ()
    levels: tuple[str, ...] = ()
    missing: bool = False

    def mask(self, columns: Columns, special: CodesByFeature) -> np.ndarray:
        """Return whether each row of `columns` is in this bin, given the `special` codes."""
        if not self.numeric:
            return OneOf(self.feature, self.levels, missing=self.missing).mask(columns)
        values = columns.get_numbers(self.feature)
        if self.span is None:
            return np.isin(values, self.codes) | (np.isnan(values) & self.missing)
        low, high = self.span
        inside = values <= high
        if low > -math.inf:
            inside &= values > low
        for code in special.get(self.feature, ()):
            inside &= values != code
        return inside | np.isnan(values) if self.missing else inside

    def text(self) -> str:
        """Format the bin as a condition, such as `30 < age <= 45`."""
        if self.span is None:
            members = [*map(format_exact_number, self.codes), *map(repr, self.levels)]
            if self.missing:
                members.append("missing")
            return f"{self.feature} is {' or '.join(members)}"
        low, high = map(format_exact_number, self.span)
        if high == "inf":
            text = f"{self.feature} is present" if low == "-inf" else f"{self.feature} > {low}"
        elif low == "-inf":
            text = f"{self.feature} <= {high}"
        else:
            text = f"{low} < {self.feature} <= {high}"
        return f"({text} or missing)" if self.missing else text


@dataclass(frozen=True)
class Line:
    """Points for the rows that are in all `bins`: one bin, or a pair on different features."""

    bins: tuple[Bin, ...]
    points: float


@dataclass(frozen=True)
class Card:
    """A fitted card. Higher is riskier, and points are log-odds until `round_points` is called.

    A feature's single-bin lines do not overlap. Values without a line score 0: the feature's
    reference bin, unseen levels, and special codes or missing values that got no line in the fit.
    """

    base: float
    lines: tuple[Line, ...] = ()
    special: CodesByFeature = field(default_factory=dict)

    @property
    def size(self) -> int:
        """The number of lines, the base included."""
        return 1 + len(self.lines)

    def iter_line_masks(self, columns: Columns) -> Iterator[np.ndarray]:
        """Yield, for each line, a boolean mask of the rows of `columns` that it matches."""
        for line in self.lines:
            yield np.logical_and.reduce(
                [card_bin.mask(columns, self.special) for card_bin in line.bins]
            )

    def score(self, frame: pd.DataFrame | Columns) -> np.ndarray:
        """Return the total points of each row of `frame`."""
        columns = Columns.from_table(frame)
        total = np.full(columns.size, float(self.base))
        for line, mask in zip(self.lines, self.iter_line_masks(columns), strict=True):
            total += line.points * mask
        return total

    def round_points(self, scale: float) -> Card:
        """Return the card with integer points, at `scale` points per unit of log-odds."""
        lines = tuple(replace(line, points=round(line.points * scale)) for line in self.lines)
        return replace(self, base=round(self.base * scale), lines=lines)

    def text(self) -> str:
        """Format the card with one line of text for the base and for each line."""
        entries = [(self.base, "(base)")]
        entries += [(line.points, " AND ".join(map(Bin.text, line.bins))) for line in self.lines]
        return "\n".join(f"{points:+8.4g}  {description}" for points, description in entries)


def build_sorted_card(base: float, lines: Sequence[Line], special: CodesByFeature) -> Card:
    """Return the card with `lines` grouped by feature, then the pairs, each by descending range.

    Only the `special` codes of features that have a line are retained.
    """
    lines_by_feature: dict[str, list[Line]] = {}
    for line in lines:
        if len(line.bins) == 1:
            lines_by_feature.setdefault(line.bins[0].feature, []).append(line)
    pairs = [[line] for line in lines if len(line.bins) > 1]
    ordered = sorted(lines_by_feature.values(), key=_compute_sort_key) + sorted(
        pairs, key=_compute_sort_key
    )
    used_features = {card_bin.feature for line in lines for card_bin in line.bins}
    codes = {
        name: tuple(feature_codes)
        for name, feature_codes in special.items()
        if name in used_features
    }
    return Card(base, tuple(line for block in ordered for line in block), codes)


def _compute_sort_key(lines: Sequence[Line]) -> float:
    """Return the negated range of points of `lines`, including the implicit 0."""
    points = [0, *(line.points for line in lines)]
    return min(points) - max(points)
