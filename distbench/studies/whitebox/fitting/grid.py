"""Trains the tree configurations that share a target, and scores each as an integer artifact."""

from itertools import pairwise, product

import numpy as np

from distbench.compiler.nodes import quantize_trees, simplify_splits
from distbench.compiler.recipe import Recipe
from distbench.data.dataset import Rows
from distbench.model.artifact import batch
from distbench.model.artifact.tables import build_lookup_tables
from distbench.model.columns import Columns
from distbench.studies.whitebox.config import Grid
from distbench.studies.whitebox.fitting.candidates import (
    CandidateConfiguration,
    CandidateScores,
    Configuration,
    blend_targets,
    build_candidate_scores,
)
from distbench.studies.whitebox.fitting.training import make_tree_trainer
from distbench.training.boosting.binned import BinnedDataset


def score_grid(
    train: Rows,
    held_out: Rows,
    alpha: float,
    soft_targets: np.ndarray | None,
    grid: Grid,
    recipe: Recipe,
    seed: int,
    bins: BinnedDataset | None,
) -> dict[CandidateConfiguration, CandidateScores]:
    """Train every tree configuration with this `alpha` on `train`, and score `held_out`.

    There is one fit per depth and monotone option. Smaller tree counts are prefixes of that fit,
    so the scores are accumulated incrementally.
    """
    target = blend_targets(alpha, train.y, soft_targets)
    fit_trees = make_tree_trainer(train, target, recipe, seed, bins)
    shapes = list(product(grid.depth, grid.monotone if recipe.monotone else (False,)))
    ensembles = []
    for depth, monotone in shapes:
        float_model = fit_trees(max(grid.trees), depth, recipe.monotone if monotone else {})
        ensembles.append(quantize_trees(float_model.trees, recipe.scale))
    simplify_splits([node for nodes in ensembles for node in nodes], train)
    train_columns, held_out_columns = Columns(train.X), Columns(held_out.X)
    scores_by_configuration: dict[CandidateConfiguration, CandidateScores] = {}
    for (depth, monotone), nodes in zip(shapes, ensembles, strict=True):
        train_scores, scores = np.zeros(len(train), np.int64), np.zeros(len(held_out), np.int64)
        for start, tree_count in pairwise((0, *grid.trees)):
            tables = build_lookup_tables(nodes[start:tree_count], recipe.precision)
            train_scores += batch.compute_points(tables, train_columns)
            scores += batch.compute_points(tables, held_out_columns)
            configuration = Configuration(alpha, tree_count, depth, monotone)
            scores_by_configuration[configuration] = build_candidate_scores(
                train_scores, scores, train, recipe
            )
    return scores_by_configuration
