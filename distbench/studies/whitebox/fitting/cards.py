"""Trains and scores the grid of cards, which replaces the trees when `max_lines` is set."""

from collections.abc import Iterator

import numpy as np

from distbench.compiler.recipe import Recipe
from distbench.data.dataset import Rows
from distbench.model.columns import Columns
from distbench.studies.whitebox.config import CardGrid
from distbench.studies.whitebox.fitting.candidates import (
    CandidateConfiguration,
    CandidateScores,
    CardConfiguration,
    blend_targets,
    build_candidate_scores,
)
from distbench.training.cards.card import Card
from distbench.training.cards.fitting import fit_cards
from distbench.training.cards.terms import CardTable


def score_cards(
    train: Rows,
    held_out: Rows,
    alpha: float,
    soft_targets: np.ndarray | None,
    grid: CardGrid,
    recipe: Recipe,
    seed: int,
) -> dict[CandidateConfiguration, CandidateScores]:
    """Train every card configuration with this `alpha` on `train`, and score `held_out`.

    Each value of `grid.pairs` takes one search, which yields a card for every size.
    """
    table = CardTable(train, recipe.monotone, grid.min_bin_share)
    target = blend_targets(alpha, train.y, soft_targets)
    parts = Columns(train.X), Columns(held_out.X)
    scores_by_configuration: dict[CandidateConfiguration, CandidateScores] = {}
    for pairs in grid.pairs:
        for size, card in _fit_cards_by_size(table, target, grid, pairs, seed):
            integer_card = card.round_points(recipe.scale)
            train_scores, scores = (
                integer_card.score(columns).astype(np.int64) for columns in parts
            )
            configuration = CardConfiguration(alpha, size, pairs, bool(recipe.monotone))
            scores_by_configuration[configuration] = build_candidate_scores(
                train_scores, scores, train, recipe
            )
    return scores_by_configuration


def train_card(
    configuration: CardConfiguration,
    rows: Rows,
    soft_targets: np.ndarray | None,
    grid: CardGrid,
    recipe: Recipe,
    seed: int,
) -> Card:
    """Return the card of `configuration`, trained on `rows` by the search of `score_cards`."""
    table = CardTable(rows, recipe.monotone, grid.min_bin_share)
    target = blend_targets(configuration.alpha, rows.y, soft_targets)
    cards = _fit_cards_by_size(table, target, grid, configuration.pairs, seed)
    return next(card for size, card in cards if size == configuration.max_lines)


def _fit_cards_by_size(
    table: CardTable, target: np.ndarray, grid: CardGrid, pairs: bool, seed: int
) -> Iterator[tuple[int, Card]]:
    return zip(grid.sizes, fit_cards(table, target, grid.sizes, pairs, seed), strict=True)
