"""Compiles a points card into an integer artifact: one tree for the base and one per line."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from distbench.compiler.document import add_document_hash, build_artifact_document, round_metric
from distbench.compiler.nodes import quantize_trees
from distbench.compiler.recipe import Recipe
from distbench.data.dataset import Rows
from distbench.model.columns import Columns
from distbench.model.conditions import Condition, Interval, OneOf
from distbench.model.scorers import Split, Trees
from distbench.training.cards.card import Bin, Card, Line

# Added to both class counts of a bin that lacks one class, whose WoE would be infinite.
_WOE_SMOOTHING = 0.5


def build_card_document(
    card: Card,
    rows: Rows,
    recipe: Recipe,
    provenance: Mapping[str, Any],
    slope: float | None = None,
) -> dict[str, Any]:
    """Return the hashed artifact document of `card`, with each line's statistics on `rows`.

    The points of `card` are log-odds. If `slope` is given, it fixes the calibration slope.
    """
    trees = Trees((float(card.base), *(_build_line_tree(card, line) for line in card.lines)))
    nodes = quantize_trees(trees.trees, recipe.scale)
    body = build_artifact_document(nodes, trees, rows, recipe, provenance, slope)
    return add_document_hash(body | {"card": _compute_line_statistics(card, rows)})


def _build_line_tree(card: Card, line: Line) -> Split | float:
    node: Split | float = float(line.points)
    for card_bin in reversed(line.bins):
        node = Split(
            _build_bin_condition(card_bin, card.special.get(card_bin.feature, ())), node, 0.0
        )
    return node


def _build_bin_condition(card_bin: Bin, special: Sequence[float]) -> Condition:
    if not card_bin.numeric:
        return OneOf(card_bin.feature, card_bin.levels, missing=card_bin.missing)
    other_codes = tuple(code for code in special if code not in card_bin.codes)
    return Interval(card_bin.feature, card_bin.span, card_bin.codes, other_codes, card_bin.missing)


def _compute_line_statistics(card: Card, rows: Rows) -> list[dict[str, Any]]:
    """Return the row count, bad rate, WoE and information value of the base and of each line.

    A single-feature line has the information value of its feature, with the rows outside that
    feature's lines as one more bin. For a pair, the two bins are the rows inside and outside it.
    """
    weight = rows.weight / rows.weight.mean()
    class_weights = np.stack([weight * ~rows.y, weight * rows.y])
    total, masks = class_weights.sum(axis=1), list(card.iter_line_masks(Columns(rows.X)))
    line_counts = [class_weights @ mask for mask in masks]
    keys = [line.bins[0].feature if len(line.bins) == 1 else line for line in card.lines]
    bins = defaultdict(list)
    for key, counts in zip(keys, line_counts, strict=True):
        bins[key].append(counts)
    information_values = {
        key: sum(
            -np.diff(counts / total)[0] * _compute_woe(counts, total)
            for counts in (*bin_counts, total - np.sum(bin_counts, axis=0))
        )
        for key, bin_counts in bins.items()
    }
    lines = [
        {
            "rows": int(mask.sum()),
            "bad_rate": round_metric(counts[1] / counts.sum()) if mask.any() else None,
            "woe": round_metric(_compute_woe(counts, total)),
            "iv": round_metric(information_values[key]),
        }
        for mask, counts, key in zip(masks, line_counts, keys, strict=True)
    ]
    base = {
        "rows": len(rows),
        "bad_rate": round_metric(total[1] / total.sum()),
        "woe": None,
        "iv": None,
    }
    return [base, *lines]


def _compute_woe(counts: np.ndarray, total: np.ndarray) -> float:
    """Return the weight of evidence, log(share of goods / share of bads). Higher is safer."""
    goods, bads = (counts + _WOE_SMOOTHING * (counts.min() < 1e-9)) / total
    return math.log(goods / bads)
