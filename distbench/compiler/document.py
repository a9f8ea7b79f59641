"""Compiles float trees into an integer artifact."""

import math
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any, Literal, Never

import numpy as np

from distbench.compiler.calibration import (
    build_band_table,
    fit_calibration_line,
    fit_calibration_table,
    tabulate_calibration_line,
)
from distbench.compiler.extraction import extract_trees
from distbench.compiler.nodes import iter_float_leaves, quantize_trees, record_split_shares
from distbench.compiler.recipe import SCALE, Points, Recipe
from distbench.compiler.recipe_validation import parse_recipe, resolve_recipe
from distbench.data.arguments import build_rows
from distbench.data.dataset import Rows
from distbench.model.artifact import batch, schema
from distbench.model.artifact.runtime import Artifact
from distbench.model.artifact.schema import (
    Node,
    iter_splits,
    to_risk_scale,
)
from distbench.model.artifact.tables import build_lookup_tables
from distbench.model.canonical import compute_document_hash
from distbench.model.columns import Columns
from distbench.model.profiling import profile_inputs
from distbench.model.scorers import Trees

# Floats in a document are rounded to this many decimals, so that floating-point noise does not
# change its hash.
DECIMALS = 6


def compile_trees(
    model: Any,
    X: Any,
    y: Any,
    *,
    weight: Any = None,
    calibration: Literal["interpolated", "step"] = "interpolated",
    bands: int = 10,
    precision: Literal["float64", "float32"] = "float64",
    missing: Literal["learned", "reject"] = "learned",
    reasons: Mapping[str, str | Mapping[Any, str]] | None = None,
    monotone: Mapping[str, str | int] | None = None,
    points: Mapping[str, float] | None = None,
    **unsupported: Never,
) -> Artifact:
    """Compile a tree ensemble into an integer artifact, calibrated and banded on `X` and `y`.

    Parameters
    ----------
    model : Trees, LightGBM booster or GradientBoostingClassifier
        A fitted model that `extract_trees` accepts. Its sum must be a log-odds.
    X : DataFrame or array of shape (n_rows, n_features)
        The rows used for calibration, for the bands and to verify the extracted trees.
    y : array of shape (n_rows,)
        Binary labels.
    weight : array of shape (n_rows,), optional
        Positive row weights.
    calibration : {"interpolated", "step"}
        How probabilities are computed between the knots of the calibration table.
    bands : int
        The number of risk bands, from 2 to 100. Tied scores can give fewer.
    precision : {"float64", "float32"}
        The precision at which the artifact compares inputs with thresholds.
    missing : {"learned", "reject"}
        Whether a missing input follows the learned branch or is an error.
    reasons : mapping, optional
        By feature, a reason text, or texts keyed by "default", "low", "high" or "missing".
    monotone : mapping, optional
        By feature, "increasing" or "decreasing". Recorded for `validate` to check, not enforced.
    points : mapping, optional
        Scorecard scaling, with the keys `base`, `odds` and `pdo`. Higher scores are then safer.
    **unsupported
        Any other keyword raises `InputError`.

    Returns
    -------
    Artifact
        The compiled model.

    Raises
    ------
    InputError
        If an argument is invalid, or `model` cannot be represented exactly as trees.
    """
    settings = {
        "calibration": calibration,
        "bands": bands,
        "precision": precision,
        "missing": missing,
        "reasons": reasons,
        "monotone": monotone,
        "points": points,
    }
    recipe = parse_recipe(settings, unsupported, "compile_trees")
    rows = build_rows(X, y, weight)
    recipe = resolve_recipe(recipe, rows.X)
    trees = extract_trees(model, X=X)
    document = build_artifact_document(quantize_trees(trees.trees), trees, rows, recipe, {})
    return Artifact.from_document(document)


def build_artifact_document(
    nodes: list[Node],
    float_model: Trees,
    rows: Rows,
    recipe: Recipe,
    provenance: Mapping[str, Any],
    slope: float | None = None,
) -> dict[str, Any]:
    """Return the hashed artifact document of `nodes`, the quantized trees of `float_model`.

    Split shares, calibration and bands are computed on `rows`; the shares are written into `nodes`.
    If `slope` is given, it fixes the slope of the calibration line.
    """
    # Unit weights are stored as booleans, which are several times faster to sum.
    columns, weight = Columns(rows.X), rows.weight.astype(np.float32)
    weight = weight.astype(bool) if (weight == 1).all() else weight
    for node in nodes:
        record_split_shares(node, columns, weight, recipe.precision)
    leaves = [leaf for tree in float_model.trees for leaf in iter_float_leaves(tree)]
    provenance = {**provenance, "float_leaves": [round(leaf, DECIMALS) for leaf in leaves]}
    if recipe.points:
        nodes, line = _convert_to_points(nodes, leaves, rows, recipe, recipe.points, slope)
        provenance["float_line"] = line
    tables = build_lookup_tables(nodes, recipe.precision)
    sign = -1 if recipe.points else 1  # with `points`, a higher score is safer
    risk = sign * batch.compute_points(tables, columns)
    if recipe.points:
        shift = _compute_even_odds_score(recipe.points, recipe.scale) / recipe.scale
        calibration = tabulate_calibration_line(risk, recipe.calibration, 1.0, shift, recipe.scale)
    else:
        calibration = fit_calibration_table(risk, rows.y, rows.weight, recipe.calibration, slope)
    axes = {axis.name: axis for axis in tables.axes}
    inputs = [
        {
            "name": name,
            "type": "numeric" if axes[name].numeric else "categorical",
            **_build_reason_fields(recipe.reasons.get(name, {})),
            "monotone": recipe.monotone.get(name, 0),
        }
        for name in rows.X
        if name in axes
    ]
    input_levels = {
        name: None if axes[name].numeric else list(chain.from_iterable(axes[name].groups))
        for name in rows.X
        if name in axes
    }
    return add_document_hash(
        {
            "format": schema.FORMAT,
            "format_version": schema.VERSION,
            "columns": list(rows.X),
            "inputs": inputs,
            "contract": profile_inputs(input_levels, rows.X, rows.weight, rows.origin).to_json(),
            "precision": recipe.precision,
            "missing": recipe.missing,
            "scale": recipe.scale,
            **({"points": recipe.points.model_dump()} if recipe.points else {}),
            "baseline": tables.base,
            "trees": nodes,
            "calibration": to_risk_scale(calibration, "scores", sign),
            "bands": to_risk_scale(
                build_band_table(risk, rows.weight, recipe.bands), "edges", sign
            ),
            "provenance": provenance,
        }
    )


def _convert_to_points(
    nodes: list[Node],
    leaves: list[float],
    rows: Rows,
    recipe: Recipe,
    points: Points,
    slope: float | None,
) -> tuple[list[Node], list[float]]:
    """Return the trees with leaves in integer points, and `[factor, offset]` from their float sum.

    The calibration is folded into the leaves, so that `points.odds` holds at `points.base`.
    """
    columns, scale = Columns(rows.X), recipe.scale

    def compute_risk(slope: float) -> np.ndarray:
        trees = _replace_leaves(nodes, (round(slope * leaf) for leaf in leaves))
        return batch.compute_points(build_lookup_tables(trees, recipe.precision), columns)

    if slope is None:
        slope, _ = fit_calibration_line(compute_risk(SCALE), rows.y, rows.weight)
    factor = round(slope * scale, DECIMALS)
    # Fit the shift after rounding, because the rounding errors of many trees add up to a bias.
    _, shift = fit_calibration_line(compute_risk(factor), rows.y, rows.weight, 1.0, scale)
    offset = round(_compute_even_odds_score(points, scale) - scale * shift)
    first_tree_leaf_count = 1 + len(list(iter_splits(nodes[:1])))
    integer_leaves = (
        offset * (index < first_tree_leaf_count) - round(factor * leaf)
        for index, leaf in enumerate(leaves)
    )
    return _replace_leaves(nodes, integer_leaves), [-factor, offset]


def _compute_even_odds_score(points: Points, scale: float) -> float:
    """Return the score at which the good:bad odds are 1:1."""
    return points.base - scale * math.log(points.odds)


def _replace_leaves(nodes: Iterable[Node], leaves: Iterator[int]) -> list[Node]:
    """Return a copy of `nodes` whose leaves, from left to right, are taken from `leaves`."""

    def replace_node(node: Node) -> Node:
        if not isinstance(node, dict):
            return next(leaves)
        return node | {"left": replace_node(node["left"]), "right": replace_node(node["right"])}

    return list(map(replace_node, nodes))


def _build_reason_fields(texts: Mapping[str, str]) -> dict[str, Any]:
    """Return the reason fields of one input in the document, from its configured `texts`."""
    side_texts = {key: text for key, text in texts.items() if key in schema.SIDE_KEYS}
    special_texts = {k: text for k, text in texts.items() if k not in ("default", *side_texts)}
    optional = {"side_reasons": side_texts, "special_reasons": special_texts}
    return {"reason": texts.get("default")} | {k: value for k, value in optional.items() if value}


def add_document_hash(body: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of `body` with its `hash` field set."""
    return {**body, "hash": compute_document_hash(body)}


def round_metric(value: float | None) -> float | None:
    """Return `value` rounded to `DECIMALS`, or None if it is None or not finite."""
    return round(float(value), DECIMALS) if value is not None and math.isfinite(value) else None
