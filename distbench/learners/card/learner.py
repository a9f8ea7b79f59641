"""The `card` learner: points for a few bins and pairs of bins, partly distilled from a booster."""

from dataclasses import dataclass, field, replace
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from distbench.data.dataset import Rows
from distbench.learners.card.conversion import to_weighted_rules
from distbench.learners.protocol import Choice, SearchSpace
from distbench.training.cards.card import Card
from distbench.training.cards.limits import (
    MIN_BIN_SHARE,
    BinShare,
    Direction,
    LineLimit,
    list_card_sizes,
    resolve_directions,
)
from distbench.training.cards.support import discount_largest_entities
from distbench.training.cards.terms import CardTable

_MIN_TEACHER_EVENTS = 10  # rows of the rarer class


@dataclass(frozen=True)
class CardLearner:
    """A card of at most `max_lines` lines, fitted to α × label + (1 − α) × booster."""

    max_lines: LineLimit = 20
    pairs: bool = True
    alpha: Annotated[float, Field(ge=0, le=1)] = 0.5
    min_bin_share: BinShare = MIN_BIN_SHARE
    monotone: dict[str, Direction] = field(default_factory=dict)  # merged with the study's
    obeys_monotone: ClassVar[bool] = True
    search_space: ClassVar[SearchSpace] = {
        "max_lines": (10, 20, 40),
        "pairs": (False, True),
        "alpha": (0, 0.5, 1),
    }

    def fit_card(self, rows: Rows, seed: int) -> Card:
        """Return the card for `rows`. With too few rows of a class, it fits the labels alone."""
        from distbench.training.cards.fitting import fit_cards

        table = CardTable(rows, self._merge_directions(rows), self.min_bin_share)
        target = rows.y.astype(float)
        event_count = min(rows.y.sum(), (~rows.y).sum())
        if self.alpha < 1 and table.axes and event_count >= _MIN_TEACHER_EVENTS:
            probabilities = _predict_with_teacher(table, rows, seed)
            target = self.alpha * target + (1 - self.alpha) * probabilities
        *_, largest = fit_cards(table, target, list_card_sizes(self.max_lines), self.pairs, seed)
        return largest

    def generate(self, rows: Rows, seed: int) -> Choice:
        """Fit the card to `rows`, and return it as weighted rules."""
        card = self.fit_card(rows, seed)
        model = to_weighted_rules(card, replace(rows, monotone=self._merge_directions(rows)))
        return Choice(model, {"lines": card.size})

    def select(self, generated: Choice, rows: Rows, budget: float) -> Choice:
        """Return `generated` unchanged: a card does not depend on `budget`."""
        return generated

    def _merge_directions(self, rows: Rows) -> dict[str, int]:
        return {**rows.monotone, **resolve_directions(self.monotone, rows.X)}


def _predict_with_teacher(table: CardTable, rows: Rows, seed: int) -> np.ndarray:
    """Return each row's out-of-fold probability, from boosters trained on the bins of `table`."""
    from distbench.learners.frontier.teacher import train_teacher

    rows = discount_largest_entities(rows, rarer_outcome=True)
    # The teacher expects codes from 1, and code 0 for a row that is in no bin of an axis.
    codes = np.column_stack(
        [(axis.bin_indices + 1) * (axis.bin_indices < axis.bin_count) for axis in table.axes]
    )
    is_ordered = np.array([axis.is_ordered for axis in table.axes])
    labels = rows.y.astype(float)
    _, probabilities = train_teacher(codes, is_ordered, labels, rows.weight, rows.group, seed)
    return probabilities
