"""Subset selection by local search (add, drop, swap) on a quadratic approximation of the loss."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

_MAX_MOVE_ATTEMPTS = 30  # moves tried per step, in case the best ones violate a constraint
_MIN_MOVE_GAIN = 0.02


@dataclass(frozen=True, eq=False)
class QuadraticLoss:
    """The loss `w @ gram @ w / 2 - linear @ w`, plus the penalty of each active term.

    `gram` has shape (terms, terms), and the other arrays (terms,). Term 0 is the intercept.
    """

    gram: np.ndarray
    linear: np.ndarray
    term_penalties: np.ndarray
    required_signs: np.ndarray  # the sign that each weight must have, or 0 for any

    def solve_weights(self, active: list[int]) -> np.ndarray:
        """Return the optimal weights of the terms `active`, with all other weights at 0."""
        return np.linalg.solve(self.gram[np.ix_(active, active)], self.linear[active])


def iter_exchanges(
    loss: QuadraticLoss,
    active: list[int],
    max_terms: int,
    can_add: Callable[[int, list[int]], bool],
) -> Iterator[list[int]]:
    """Yield the active terms after each drop, addition or swap that lowers `loss`.

    `active` is the initial set, and starts with term 0. At most `max_terms` are active.
    `can_add(term, others)` returns whether `term` is compatible with `others`.
    """
    while True:
        for removed, added in _rank_moves(loss, active, max_terms):
            remaining = [term for term in active if term != removed]
            if added is not None and not can_add(added, remaining):
                continue
            trial = remaining if added is None else [*remaining, added]
            signs = loss.required_signs[trial]
            if not signs.any() or (signs * loss.solve_weights(trial) >= 0).all():
                active = trial
                yield active
                break
        else:
            return


def _rank_moves(
    loss: QuadraticLoss, active: list[int], max_terms: int
) -> Iterator[tuple[int | None, int | None]]:
    """Yield `(removed term, added term)` for the best moves, best first. Either may be None.

    A move's gain assumes that all other weights are refitted. It is computed for every move at
    once, by rank-one updates of the inverse Gram matrix of the active terms.
    """
    cross_gram = loss.gram[active]  # (active, terms)
    inverse = np.linalg.inv(cross_gram[:, active])
    weights = inverse @ loss.linear[active]
    projections = inverse @ cross_gram  # each term regressed on the active terms
    # Each term's slope and curvature, after projecting out the active terms.
    slope = loss.linear - weights @ cross_gram
    curvature = np.maximum(loss.gram.diagonal() - (projections * cross_gram).sum(axis=0), 1e-6)

    # From here, row i removes active[i] and column j adds term j. The intercept is always active,
    # so row 0 stands for no removal and column 0 for no addition.
    removed_curvature = np.r_[0, 1 / inverse.diagonal()[1:]][:, None]
    slope = slope + projections * weights[:, None] * removed_curvature
    curvature = curvature + projections**2 * removed_curvature
    saved_penalty = np.r_[0, loss.term_penalties[active[1:]]]
    removal_gain = saved_penalty - weights**2 * removed_curvature[:, 0] / 2
    gain = slope**2 / curvature / 2 - loss.term_penalties + removal_gain[:, None]
    gain[slope * loss.required_signs < 0] = -np.inf
    gain[:, active] = -np.inf
    gain[:, 0] = removal_gain
    if len(active) >= max_terms:
        gain[0] = -np.inf

    improving = np.flatnonzero(gain > _MIN_MOVE_GAIN)
    ranking = np.argsort(-gain.flat[improving], kind="stable")[:_MAX_MOVE_ATTEMPTS]
    for flat_index in improving[ranking].tolist():
        row, column = divmod(flat_index, gain.shape[1])
        yield active[row] or None, column or None
