"""The bins into which an artifact's splits partition each input. Standard library only."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NamedTuple

from distbench.model.artifact.schema import Node, get_split_bounds, iter_splits
from distbench.model.thresholds import compute_float64_edge, to_float32


class BinSpan(NamedTuple):
    """The interval `(low, high]` between adjacent thresholds, and the indices of its bins."""

    low: float
    high: float
    bins: list[int]


@dataclass(frozen=True)
class BinAxis:
    """The bins of one input: one per cut or level group, then `other_bin`, then `missing_bin`.

    A special code is a bin between two cuts that are one ULP apart, so scoring needs no extra test.
    """

    name: str
    numeric: bool
    cuts: tuple[float, ...] = ()  # the split thresholds, and the cuts around each special code
    edges: tuple[float, ...] = ()  # the float64 equivalent of each cut at the input precision
    groups: tuple[tuple[str, ...], ...] = ()  # levels that every split routes identically
    thresholds: tuple[float, ...] = ()  # the cuts that come from splits, not from special codes
    codes: Mapping[int, float] = field(default_factory=dict)  # special codes by bin index

    @property
    def spans(self) -> list[BinSpan]:
        """The intervals between adjacent thresholds, without the bins of special codes."""
        upper_cuts = (*self.cuts, math.inf)
        ends = (-math.inf, *self.thresholds, math.inf)
        regular_bins = [index for index in range(self.missing_bin) if index not in self.codes]
        runs = groupby(regular_bins, lambda index: bisect_left(self.thresholds, upper_cuts[index]))
        return [BinSpan(ends[index], ends[index + 1], list(bins)) for index, bins in runs]

    @property
    def other_bin(self) -> int:
        """The index of the bin for values above the last cut, or for unlisted levels."""
        return len(self.cuts) + len(self.groups)

    @property
    def missing_bin(self) -> int:
        return self.other_bin + 1

    @property
    def size(self) -> int:
        return self.other_bin + 2

    def get_level_bins(self) -> dict[str | None, int]:
        """Return the bin index of each listed level, and of None for a missing value."""
        bins_by_level = {
            text: bin_index for bin_index, group in enumerate(self.groups) for text in group
        }
        return {**bins_by_level, None: self.missing_bin}  # type: ignore[dict-item]

    def compute_left_mask(self, split: Mapping[str, Any]) -> list[bool]:
        """Return, for each bin, whether `split` routes it to the left child."""
        if not self.numeric:
            left_levels = set(split["levels"])
            group_mask = [group[0] in left_levels for group in self.groups]
            return [*group_mask, False, split["missing_left"]]
        goes_left = [False] * self.missing_bin
        if span := get_split_bounds(split):
            start = 0 if span[0] == -math.inf else bisect_left(self.cuts, span[0]) + 1
            stop = bisect_left(self.cuts, span[1]) + 1
            goes_left[start:stop] = [True] * (stop - start)
        if "span" in split:
            for bin_index, code in self.codes.items():
                if code in split["codes_left"] or code in split["codes_right"]:
                    goes_left[bin_index] = code in split["codes_left"]
        return [*goes_left, split["missing_left"]]


def build_axes(trees: Iterable[Node], precision: str) -> list[BinAxis]:
    """Return an axis for each input that `trees` split on, with the numeric axes first."""
    splits_by_input = defaultdict(list)
    for split in iter_splits(trees):
        splits_by_input[split["input"]].append(split)
    axes = [
        _build_axis(name, input_splits, precision) for name, input_splits in splits_by_input.items()
    ]
    return sorted(axes, key=lambda axis: not axis.numeric)


def _build_axis(name: str, input_splits: Sequence[Mapping[str, Any]], precision: str) -> BinAxis:
    if "levels" not in input_splits[0]:
        return _build_numeric_axis(name, input_splits, precision)
    split_indices_by_level = defaultdict(list)
    for split_index, split in enumerate(input_splits):
        for text in split["levels"]:
            split_indices_by_level[text].append(split_index)
    groups = defaultdict(list)
    for text in sorted(split_indices_by_level):
        groups[tuple(split_indices_by_level[text])].append(text)
    return BinAxis(name, numeric=False, groups=tuple(map(tuple, groups.values())))


def _build_numeric_axis(
    name: str, input_splits: Sequence[Mapping[str, Any]], precision: str
) -> BinAxis:
    thresholds = {
        end for split in input_splits for end in get_split_bounds(split) or () if math.isfinite(end)
    }
    codes_by_rounded_value = {
        to_float32(code) if precision == "float32" else code: code
        for split in input_splits
        if "span" in split
        for code in (*split["codes_left"], *split["codes_right"])
    }
    rounded_codes = sorted(codes_by_rounded_value)
    code_lower_cuts = [math.nextafter(code, -math.inf) for code in rounded_codes]
    cuts = sorted({*thresholds, *rounded_codes, *code_lower_cuts})
    return BinAxis(
        name,
        numeric=True,
        cuts=tuple(cuts),
        edges=tuple(compute_float64_edge(cut, precision) for cut in cuts),
        thresholds=tuple(sorted(thresholds)),
        codes={cuts.index(value): codes_by_rounded_value[value] for value in rounded_codes},
    )
