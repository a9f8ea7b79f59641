"""Attributes a score to the inputs, and selects the reason texts. Standard library only."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import compress
from operator import getitem
from typing import Any

from distbench.model.artifact import labels
from distbench.model.artifact.axes import BinAxis
from distbench.model.artifact.counterfactuals import (
    HIGHER,
    LOWER,
    SIDES,
    UNORDERED,
    BinAlternatives,
    Counterfactuals,
)
from distbench.model.artifact.schema import get_direction, get_split_bounds
from distbench.model.artifact.tables import BinSplit, LookupTables, get_mean
from distbench.model.inputs import InputSpec

MAX_REASONS = 4
TEXT_COUNT = SIDES + 1  # per bin: one for each combination of `LOWER` and `HIGHER`


@dataclass(frozen=True)
class BinReason:
    """The reason for a row in one bin of an input."""

    label: str
    texts: tuple[str, ...]  # indexed by `mask & SIDES`, for the mask of values that lower the risk
    alternatives: BinAlternatives


def compute_attribution(tables: LookupTables, bins: list[int]) -> list[int]:
    """Return the points attributed to each axis of `tables`, for a row with the bin indices `bins`.

    A pair table's points are split equally between its two axes.
    """
    axis_points = list(map(getitem, tables.main_effects, bins, strict=True))
    for first, second, points in tables.pairs:
        joint = points[bins[first]][bins[second]]
        axis_points[first] += joint // 2
        axis_points[second] += joint - joint // 2
    for node in tables.deep_trees:
        while True:
            child = node.left if node.goes_left[bins[node.axis]] else node.right
            axis_points[node.axis] += get_mean(child) - node.mean
            if not isinstance(child, BinSplit):
                break
            node = child
    return axis_points


class InputReasons:
    """Determines whether the input at `axis_index` of `tables` is a reason, and with which text.

    Format versions 1 and 2 do not test alternatives, and use the declared text on either side.
    """

    def __init__(
        self, document: Mapping[str, Any], tables: LookupTables, axis_index: int, spec: InputSpec
    ) -> None:
        self._axis, self._version = tables.axes[axis_index], document["format_version"]
        self._entry = next(entry for entry in document["inputs"] if entry["name"] == spec.name)
        self._labels = _build_bin_labels(document, self._axis, spec)
        self._bin_reasons: dict[int, BinReason] = {}
        self.counterfactuals = Counterfactuals(
            tables, axis_index, spec, get_direction(document), document["missing"] == "learned"
        )

    def get_bin_reason(self, bin_index: int) -> BinReason:
        """Return the reason of one bin. It is built on first use, to keep `decide` responsive."""
        if bin_index not in self._bin_reasons:
            label = self._labels[bin_index]
            texts = self._select_texts(label)
            if self._version < 3:
                alternatives = BinAlternatives(UNORDERED, {})
            else:
                alternatives = self.counterfactuals.find_alternatives(bin_index, len({*texts}) > 1)
            self._bin_reasons[bin_index] = BinReason(label.bin, texts, alternatives)
        return self._bin_reasons[bin_index]

    def list_bin_reasons(self) -> list[BinReason]:
        """Return the reason of each bin."""
        return list(map(self.get_bin_reason, range(self._axis.size)))

    @property
    def ignores_default_text(self) -> bool:
        """Whether the declared `reason` is unused because the risk is not monotone."""
        is_ordered = self._version >= 3 and self._axis.numeric
        return bool(is_ordered and self._entry["reason"] and not self._get_monotone_direction())

    def _get_monotone_direction(self) -> int:
        # The bounds of deep trees may be too loose to prove a direction that training enforced.
        if self.counterfactuals.deep_trees and self._entry["monotone"]:
            return self._entry["monotone"]
        return self.counterfactuals.monotone_direction

    def _select_texts(self, label: labels.BinLabel) -> tuple[str, ...]:
        """Return `BinReason.texts`. A code or a missing value never gets a real value's text."""
        default_text, side_texts = self._entry["reason"], self._entry.get("side_reasons", {})
        texts: list[str | None] = [None] * TEXT_COUNT
        if self._version == 1:
            texts = [default_text or self._axis.name] * TEXT_COUNT
        elif not label.is_regular:
            texts = [self._entry.get("special_reasons", {}).get(label.bin)] * TEXT_COUNT
        elif self._version == 2 or not self._axis.numeric:
            texts = [default_text] * TEXT_COUNT
        else:
            # A value is too high if only lower values reduce the risk, and conversely.
            texts[LOWER], texts[HIGHER] = side_texts.get("high"), side_texts.get("low")
            if default_text and (monotone_direction := self._get_monotone_direction()):
                safer_side = LOWER if monotone_direction > 0 else HIGHER
                texts[safer_side] = texts[safer_side] or default_text
        return tuple(text or label.statement for text in texts)


def _build_bin_labels(
    document: Mapping[str, Any], axis: BinAxis, spec: InputSpec
) -> list[labels.BinLabel]:
    """Return the label of each bin of `axis`.

    On a card, a bin has the label of its main-effect line, which a pair may split into more bins.
    """
    bin_labels = labels.label_bins(spec, axis)
    for line in document["trees"][1:] if "card" in document else ():
        if line["input"] != axis.name or isinstance(line["left"], dict):
            continue
        for bin_index in compress(range(axis.size), axis.compute_left_mask(line)):
            if bin_labels[bin_index].is_regular and not axis.numeric:
                bin_labels[bin_index] = labels.label_levels(spec, line["levels"])
            elif bin_labels[bin_index].is_regular and (span := get_split_bounds(line)):
                bin_labels[bin_index] = labels.label_interval(spec, *span)
    return bin_labels
