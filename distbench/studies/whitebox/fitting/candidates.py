"""The configurations of trees and cards, and the scoring steps that both kinds share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from distbench.compiler.calibration import build_band_table, fit_calibration_table
from distbench.compiler.recipe import Recipe
from distbench.data.dataset import Rows
from distbench.metrics.discrimination import rank_scores
from distbench.model.artifact import batch


@dataclass(frozen=True, order=True)
class Configuration:
    """One candidate tree ensemble of the whitebox grid.

    Parameters
    ----------
    alpha : float
        The weight of the label in the target: α × label + (1 − α) × ceiling probability.
    trees : int
        The number of trees.
    depth : int
        The maximum depth of a tree.
    monotone : bool
        Whether the declared monotone directions are enforced.
    """

    alpha: float
    trees: int
    depth: int
    monotone: bool = False

    tie_rule = "alpha = 1 (a governance prior), then fewer trees, less depth, monotone, higher Gini"

    @property
    def complexity(self) -> tuple[Any, ...]:
        """A sort key by which simpler configurations come first."""
        return self.trees, self.depth, not self.monotone


@dataclass(frozen=True, order=True)
class CardConfiguration:
    """One candidate card: its target blend, its line limit and whether it may use feature pairs."""

    alpha: float  # the target is α × label + (1 − α) × ceiling
    max_lines: int
    pairs: bool
    monotone: bool = False  # whether directions were declared; a card always enforces them

    tie_rule = "alpha = 1 (a governance prior), then fewer lines, no pairs, higher Gini"

    @property
    def complexity(self) -> tuple[Any, ...]:
        """A sort key by which simpler configurations come first."""
        return self.max_lines, self.pairs


type CandidateConfiguration = Configuration | CardConfiguration


@dataclass(frozen=True, eq=False)
class CandidateScores:
    """One configuration's integer scores on held-out rows, with its calibration and bands."""

    score: np.ndarray
    calibration: Mapping[str, Any]
    bands: Mapping[str, Any]

    @property
    def ppm(self) -> np.ndarray:
        """The calibrated probability of each row, in parts per million."""
        distinct_scores, ranks = rank_scores(self.score.astype(np.int64))
        return batch.calibrate_scores(self.calibration, distinct_scores)[ranks]

    @property
    def band(self) -> np.ndarray:
        return batch.assign_bands(self.bands, self.score)


def build_candidate_scores(
    train_scores: np.ndarray, scores: np.ndarray, train: Rows, recipe: Recipe
) -> CandidateScores:
    """Return the held-out `scores`, with the calibration and bands fitted to `train_scores`."""
    calibration = fit_calibration_table(
        train_scores, train.y, train.weight, recipe.calibration, scale=recipe.scale
    )
    compact_scores = scores.astype(np.min_scalar_type(-np.abs(scores).max() - 1))
    return CandidateScores(
        compact_scores, calibration, build_band_table(train_scores, train.weight, recipe.bands)
    )


def concatenate_scores(round_scores: Sequence[CandidateScores]) -> np.ndarray:
    return np.concatenate([candidate.score for candidate in round_scores])


def blend_targets(alpha: float, y: np.ndarray, soft_targets: np.ndarray | None) -> np.ndarray:
    """Return `alpha * y + (1 - alpha) * soft_targets`, or `y` as floats without soft targets."""
    if soft_targets is None:
        return y.astype(float)
    return (alpha * y + (1 - alpha) * soft_targets).clip(0, 1)
