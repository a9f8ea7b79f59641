"""Selects a configuration from the scored grid, and compiles it into an artifact document."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from distbench.compiler.calibration import fit_calibration_line
from distbench.compiler.card import build_card_document
from distbench.compiler.document import build_artifact_document
from distbench.compiler.nodes import quantize_trees, simplify_splits
from distbench.compiler.recipe import Recipe
from distbench.data.dataset import Rows
from distbench.studies.whitebox.config import CardGrid
from distbench.studies.whitebox.fitting.candidates import (
    CandidateConfiguration,
    CandidateScores,
    CardConfiguration,
    blend_targets,
    concatenate_scores,
)
from distbench.studies.whitebox.fitting.cards import train_card
from distbench.studies.whitebox.fitting.selection import ConfigurationRanking, rank_candidates
from distbench.studies.whitebox.fitting.training import make_tree_trainer
from distbench.studies.whitebox.records import Provenance
from distbench.training.boosting.binned import BinnedDataset


@dataclass(frozen=True, eq=False)
class CalibratedRanking(ConfigurationRanking):
    """A ranking, with the calibration slope of the selected configuration."""

    slope: float  # fitted on held-out rows


def select_candidate(
    grid_scores: Iterable[Mapping[CandidateConfiguration, CandidateScores]],
    rows: Rows,
    tie_se: float,
    seed: int,
    scale: float,
) -> CalibratedRanking:
    """Rank the configurations of `grid_scores`, and fit the selected one's calibration slope.

    `rows` are the held-out rows of all rounds, in the order of `grid_scores`.
    """
    round_scores: dict[CandidateConfiguration, list[CandidateScores]] = {}
    for scores_by_configuration in grid_scores:
        for configuration, candidate in scores_by_configuration.items():
            round_scores.setdefault(configuration, []).append(candidate)
    ranking = rank_candidates(round_scores, rows, tie_se, seed)
    slope, _ = fit_calibration_line(
        concatenate_scores(round_scores[ranking.selected]), rows.y, rows.weight, scale=scale
    )
    return CalibratedRanking(ranking.selected, ranking.curve, slope)


def compile_candidate(
    ranking: CalibratedRanking,
    rows: Rows,
    soft_targets: np.ndarray | None,
    recipe: Recipe,
    seed: int,
    bins: BinnedDataset | None,
    provenance: Provenance,
    card_grid: CardGrid | None = None,
) -> dict[str, Any]:
    """Train `ranking.selected` on `rows`, and return its artifact document."""
    configuration = ranking.selected
    if isinstance(configuration, CardConfiguration):
        assert card_grid is not None
        card = train_card(configuration, rows, soft_targets, card_grid, recipe, seed)
        return build_card_document(card, rows, recipe, provenance, ranking.slope)
    if not configuration.monotone:
        recipe = recipe.model_copy(update={"monotone": {}})
    fit_trees = make_tree_trainer(
        rows, blend_targets(configuration.alpha, rows.y, soft_targets), recipe, seed, bins
    )
    trees = fit_trees(configuration.trees, configuration.depth, recipe.monotone)
    nodes = simplify_splits(quantize_trees(trees.trees, recipe.scale), rows)
    return build_artifact_document(nodes, trees, rows, recipe, provenance, ranking.slope)
