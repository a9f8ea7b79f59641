"""`sweep_whitebox`: grid search and selection on user-supplied partitions."""

import warnings
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal, Never

import numpy as np
import pandas as pd

from distbench.compiler.document import add_document_hash, round_metric
from distbench.compiler.recipe_validation import parse_recipe, resolve_recipe
from distbench.core.errors import InputError
from distbench.core.settings import validate_settings
from distbench.data.arguments import build_rows, to_probabilities
from distbench.data.dataset import Dataset, Rows
from distbench.data.stratified_assignment import assign_parts
from distbench.metrics.discrimination import compute_gini
from distbench.model.artifact.runtime import Artifact
from distbench.studies.whitebox.config import Grid
from distbench.studies.whitebox.fitting.candidates import CandidateConfiguration
from distbench.studies.whitebox.fitting.grid import score_grid
from distbench.studies.whitebox.fitting.training import bin_standalone_rows
from distbench.studies.whitebox.fitting.winner import compile_candidate, select_candidate
from distbench.studies.whitebox.records import Provenance


@dataclass(frozen=True, eq=False)
class SweepResult:
    """The result of `sweep_whitebox`.

    Attributes
    ----------
    selected : Configuration
        The selected configuration.
    curve : DataFrame
        One row per configuration, with its metrics on the selection rows.
    artifact : Artifact
        The selected configuration, trained on `fit` only.
    gini : float
        The artifact's Gini on `report`, or else on the half of `select` not used for selection.
    """

    selected: CandidateConfiguration
    curve: pd.DataFrame
    artifact: Artifact  # trained on `fit` only
    gini: float  # on rows that were not used for selection


def sweep_whitebox(
    fit: tuple[Any, ...],
    select: tuple[Any, ...],
    report: tuple[Any, ...] | None = None,
    *,
    soft_targets: Any = None,
    cross_fitted: bool = False,
    grid: Grid | dict[str, Any] | None = None,
    seed: int = 0,
    backend: Literal["hist", "classic"] = "hist",
    learning_rate: float = 0.35,
    monotone: Mapping[str, str | int] | None = None,
    calibration: Literal["interpolated", "step"] = "interpolated",
    bands: int = 10,
    precision: Literal["float64", "float32"] = "float64",
    missing: Literal["learned", "reject"] = "learned",
    reasons: Mapping[str, str | Mapping[Any, str]] | None = None,
    points: Mapping[str, float] | None = None,
    **unsupported: Never,
) -> SweepResult:
    """Train a grid of tree ensembles on `fit`, select one on `select` and compile it.

    Parameters
    ----------
    fit, select : tuple
        The training and selection rows, each as `(X, y[, weight[, group]])`.
    report : tuple, optional
        The evaluation rows. If omitted or equal to `select`, `select` is split into a selection
        half and an evaluation half, with a warning.
    soft_targets : array of shape (n_fit_rows,), optional
        The ceiling's probabilities for the rows of `fit`. Required for an `alpha` below 1.
    cross_fitted : bool
        Asserts that no soft target came from a model trained on its row. Recorded for check 11.
    grid : Grid or mapping, optional
        The values of `alpha`, `trees`, `depth` and `monotone`. An omitted key takes its values from
        `default_grid()`, except that `alpha` is 1 without `soft_targets`.
    seed : int
        The seed of the fits and of the bootstrap.
    backend, learning_rate, monotone
        As in `train_whitebox`.
    calibration, bands, precision, missing, reasons, points
        As in `compile_trees`.
    **unsupported
        Any other keyword raises `InputError`.

    Returns
    -------
    SweepResult
        The `selected` configuration, the selection `curve`, the `artifact` and its `gini`.

    Raises
    ------
    InputError
        If an argument is invalid or has no effect.
    """
    settings = {
        "backend": backend,
        "learning_rate": learning_rate,
        "monotone": monotone,
        "calibration": calibration,
        "bands": bands,
        "precision": precision,
        "missing": missing,
        "reasons": reasons,
        "points": points,
    }
    recipe = parse_recipe(settings, unsupported, "sweep_whitebox")
    train, held_out = build_rows(*fit), build_rows(*select)
    report_rows = held_out if report is None else build_rows(*report)
    recipe = resolve_recipe(recipe, train.X)
    grid_values = dict(grid or {})
    if "alpha" not in grid_values and soft_targets is None:
        grid_values["alpha"] = 1.0
        warnings.warn(
            "No α grid and no soft targets were passed, so only α = 1, the labels alone, is tried. "
            "Pass soft_targets to evaluate values of α below 1.",
            stacklevel=2,
        )
    grid = validate_settings(Grid, grid_values)
    if card_keys := grid.model_dump(include={"lines", "pairs"}, exclude_defaults=True):
        raise InputError(
            f"`grid.{min(card_keys)}` has no effect in sweep_whitebox, which fits trees. "
            "For cards, use compile_selected with `max_lines`."
        )
    if cross_fitted and soft_targets is None:
        raise InputError("`cross_fitted` has no effect without `soft_targets`.")
    if soft_targets is not None:
        soft_targets = to_probabilities("soft_targets", soft_targets, len(train))
    elif grid.alpha[0] < 1:
        raise InputError("An α below 1 needs `soft_targets`: the ceiling's predictions for `fit`.")
    if report_rows.X.equals(held_out.X):
        held_out, report_rows = _split_in_half(held_out, seed)
        warnings.warn(
            "One holdout is used for both selection and evaluation, so it is split in half. "
            "Pass separate `report` rows, or use compile_selected.",
            stacklevel=2,
        )

    bins = bin_standalone_rows(train, recipe)
    grid_scores = [
        score_grid(train, held_out, alpha, soft_targets, grid, recipe, seed, bins)
        for alpha in grid.alpha
    ]
    winner = select_candidate(grid_scores, held_out, 1.0, seed, recipe.scale)
    provenance: Provenance = {
        "seed": int(seed),
        "parts": {"method": "by hand", "overlap": "asserted"},
        "soft_targets": {
            "used": winner.selected.alpha < 1,
            "cross_fitted": "asserted" if cross_fitted else False,
        },
        "selection": {**asdict(winner.selected), "tie_rule": winner.selected.tie_rule},
    }
    document = compile_candidate(winner, train, soft_targets, recipe, seed, bins, provenance)
    artifact = Artifact.from_document(document)
    scores = artifact.direction * artifact.score(report_rows.X)["score"].to_numpy()
    report_gini = compute_gini(report_rows.y, scores, report_rows.weight)
    document["provenance"]["report"] = {"reads": 1, "gini": round_metric(report_gini)}
    return SweepResult(
        winner.selected,
        winner.curve,
        Artifact.from_document(add_document_hash(document)),
        report_gini,
    )


def _split_in_half(rows: Rows, seed: int) -> tuple[Rows, Rows]:
    """Split `rows` into two stratified halves, since the Gini on the selection rows is biased."""
    half = assign_parts(rows.y, rows.group, [1, 1], np.random.default_rng(seed))
    if len(np.unique(2 * half + rows.y)) < 4:
        raise InputError(
            "`select` has too few rows of one class to be split in half. Pass `report` rows too."
        )
    dataset = Dataset(rows.X, rows.y, np.arange(len(rows)), rows.weight, group=rows.group)
    return dataset.rows(np.flatnonzero(half == 0)), dataset.rows(np.flatnonzero(half == 1))
