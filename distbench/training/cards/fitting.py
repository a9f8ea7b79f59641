"""Fits cards of given sizes to labels, or to a target between 0 and 1."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np

from distbench.training.cards import proposals
from distbench.training.cards.card import Card
from distbench.training.cards.exchange import QuadraticLoss, iter_exchanges
from distbench.training.cards.imputation import impute_missing_values
from distbench.training.cards.logistic import fit_logistic, sigmoid
from distbench.training.cards.proposals import Residuals, SearchSample
from distbench.training.cards.terms import CardTable, Term, TermMatcher

# The ridge penalty is RIDGE + LABEL_RIDGE × dispersion, so a smoother target gets less.
RIDGE, LABEL_RIDGE = 0.5, 3.0
# The log-likelihood that a line must gain, at a dispersion of 1 (a target of 0/1 labels).
LINE_PENALTY, PAIR_PENALTY, LEVEL_PENALTY = 1.0, 4.0, 2.0
MAX_NEW_LINES_PER_ROUND = 5  # lines added before the residuals are recomputed
REFINEMENT_ROUNDS, FINAL_REFINEMENT_ROUNDS = 1, 5  # extra rounds per size; for the last size
MAX_SEARCH_ROWS = 60_000
_MAX_MOVES_PER_ROUND = 25
_BLOCK_ROWS = 4_096


@dataclass(frozen=True, eq=False)
class _CardFit:
    """A set of terms with their fitted weights, on the search sample."""

    terms: list[Term]
    weights: np.ndarray  # the intercept, then one weight per term
    loss: float  # log loss plus the ridge penalty
    derivatives: np.ndarray  # as in `Residuals`
    dispersion: float  # residual variance ÷ binomial variance: about 1 for labels, else less


def fit_cards(
    table: CardTable, target: np.ndarray, sizes: Sequence[int], pairs: bool = True, seed: int = 0
) -> Iterator[Card]:
    """Yield a card for each of `sizes`, warm-starting each search from the previous card.

    Parameters
    ----------
    table : the binned training rows.
    target : a label or probability per row, between 0 and 1.
    sizes : ascending maximum numbers of lines, including the base.
    pairs : whether a line may combine two features.
    seed : seeds the row sample and the pair proposals.
    """
    rate = (table.weight @ target + 0.5) / (table.weight.sum() + 1)
    intercept = np.array([np.log(rate / (1 - rate))])
    if not table.axes:
        yield from (Card(float(intercept[0])) for _ in sizes)
        return
    dispersion = np.average((target - rate) ** 2, weights=table.weight) / (rate * (1 - rate))
    ridge = RIDGE + LABEL_RIDGE * dispersion
    search = _CardSearch(table, target, ridge, pairs, np.random.default_rng(seed))
    fit = search.fit_terms([], intercept)
    for size in sizes:
        rounds_left = 1 + (FINAL_REFINEMENT_ROUNDS if size == sizes[-1] else REFINEMENT_ROUNDS)
        # Growth can alternate with drops, so the total number of rounds is bounded too.
        for _ in range(size + rounds_left):
            previous = fit
            fit = search.improve_fit(fit, min(size, len(fit.weights) + MAX_NEW_LINES_PER_ROUND))
            is_growing = len(previous.weights) < len(fit.weights) < size
            if not is_growing:
                rounds_left -= 1
            # Only pairs are proposed at random. Without them, the next round would be the same.
            if not rounds_left or (fit is previous and not pairs):
                break
        terms, weights = fit.terms, fit.weights
        if search.sample.row_count < table.row_count:
            terms, weights = _fit_monotone_weights(
                table, table.matcher, terms, weights, target, table.weight, ridge
            )
        card = table.build_card(terms, weights)
        yield impute_missing_values(card, table.axes, table.min_bin_rows)


class _CardSearch:
    """Searches for the terms of a card, on a sample of the rows of `table`."""

    def __init__(
        self,
        table: CardTable,
        target: np.ndarray,
        ridge: float,
        pairs: bool,
        rng: np.random.Generator,
    ) -> None:
        self.table, self.ridge, self.pairs, self.rng = table, ridge, pairs, rng
        index, self.weight = _sample_rows(target, table.weight, rng)
        self.sample, self.target = SearchSample(table.axes, index), target[index]

    def fit_terms(self, terms: list[Term], initial_weights: np.ndarray) -> _CardFit:
        """Fit the weights of `terms`, dropping those that violate a monotone constraint."""
        target, row_weight, matcher = self.target, self.weight, self.sample.matcher
        terms, weights = _fit_monotone_weights(
            self.table, matcher, terms, initial_weights, target, row_weight, self.ridge
        )
        logit = weights @ matcher.build_indicator_matrix(terms, len(target))
        probability = sigmoid(logit)
        loss = row_weight @ (np.logaddexp(0, logit) - target * logit)
        loss += self.ridge * weights[1:] @ weights[1:] / 2
        derivatives = np.column_stack(
            [row_weight * (target - probability), row_weight * probability * (1 - probability)]
        )
        slope, curvature = derivatives.T
        dispersion = slope @ slope / max(curvature.sum(), 1e-12)
        return _CardFit(terms, weights, loss, derivatives.astype(np.float32), dispersion)

    def improve_fit(self, fit: _CardFit, max_lines: int) -> _CardFit:
        """Run one round: propose terms, exchange them on the quadratic loss, and refit.

        Returns `fit` itself if the exact penalized loss does not improve.
        """
        pool = self._build_term_pool(fit)
        quadratic_loss = self._build_quadratic_loss(fit, pool)

        # In `quadratic_loss`, index 0 is the intercept and index i is pool[i - 1].
        def can_add(added: int, others: list[int]) -> bool:
            return self.table.can_add_term(
                pool[added - 1], (pool[index - 1] for index in others[1:])
            )

        active = list(range(1 + len(fit.terms)))
        exchanges = iter_exchanges(quadratic_loss, active, max_lines, can_add)
        steps = list(islice(exchanges, _MAX_MOVES_PER_ROUND))
        current_penalty = sum(map(self._compute_term_penalty, fit.terms))
        # The approximation is poor far from the current weights, so backtrack by halving the steps.
        while steps:
            terms = [pool[index - 1] for index in steps[-1][1:]]
            trial = self.fit_terms(terms, quadratic_loss.solve_weights(steps[-1]))
            added_penalty = sum(map(self._compute_term_penalty, trial.terms)) - current_penalty
            if trial.loss + fit.dispersion * added_penalty < fit.loss:
                return trial
            steps = steps[: len(steps) // 2]
        return fit

    def _build_term_pool(self, fit: _CardFit) -> list[Term]:
        """Return the terms of `fit`, then valid proposals. No two match the same sample rows."""
        residuals = Residuals(self.sample, fit.terms, fit.weights, fit.derivatives)
        proposed_terms = chain(
            proposals.propose_single_terms(residuals), proposals.propose_shifted_terms(residuals)
        )
        if self.pairs:
            proposed_terms = chain(
                proposed_terms, proposals.propose_pair_terms(residuals, self.rng)
            )
        pool, matcher = list(fit.terms), self.sample.matcher
        seen_row_sets = {matcher(term).tobytes() for term in pool}
        for term in proposed_terms:
            if (
                self.table.is_valid_term(term)
                and (row_set := matcher(term).tobytes()) not in seen_row_sets
            ):
                seen_row_sets.add(row_set)
                pool.append(term)
        return pool

    def _build_quadratic_loss(self, fit: _CardFit, pool: list[Term]) -> QuadraticLoss:
        """Return the second-order expansion of the loss around `fit`, over the terms of `pool`."""
        indicators = self.sample.matcher.build_indicator_matrix(pool, self.sample.row_count)
        slope, curvature = fit.derivatives.T
        root_curvature = np.sqrt(np.maximum(curvature, 1e-12))
        scaled_slope = slope / root_curvature
        gram, linear = np.zeros((len(indicators), len(indicators))), np.zeros(len(indicators))
        for start in range(0, self.sample.row_count, _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            block = indicators[:, rows] * root_curvature[rows]
            gram += block @ block.T
            linear += block @ scaled_slope[rows]
        # Express the loss in absolute weights, not in changes from the current ones.
        linear += gram[:, : len(fit.weights)] @ fit.weights
        gram[np.diag_indices(len(gram))] += _build_ridge_penalties(len(pool), self.ridge)
        term_penalties = fit.dispersion * np.array([0, *map(self._compute_term_penalty, pool)])
        required_signs = np.array([0, *map(self.table.get_required_sign, pool)])
        return QuadraticLoss(gram, linear, term_penalties, required_signs)

    def _compute_term_penalty(self, term: Term) -> float:
        """Return the complexity penalty of `term`.

        Pairs and sets of levels are chosen from more candidates, so they gain more by chance alone.
        """
        level_sets = (
            condition.bins for condition in term if not self.table.axes[condition.axis].is_ordered
        )
        extra_level_count = sum(bins.bit_count() - 1 for bins in level_sets)
        return LINE_PENALTY + PAIR_PENALTY * (len(term) - 1) + LEVEL_PENALTY * extra_level_count


def _fit_monotone_weights(
    table: CardTable,
    matcher: TermMatcher,
    terms: list[Term],
    initial_weights: np.ndarray,
    target: np.ndarray,
    row_weight: np.ndarray,
    ridge: float,
) -> tuple[list[Term], np.ndarray]:
    """Fit `terms`, dropping the worst violator of a monotone constraint until none is left.

    Returns the remaining terms, and the intercept followed by their weights.
    """
    while True:
        X = matcher.build_indicator_matrix(terms, len(target)).T
        penalty = _build_ridge_penalties(len(terms), ridge)
        prior = 0 * initial_weights
        weights = fit_logistic(X, row_weight * target, row_weight, prior, penalty, initial_weights)
        signed_weights = weights * np.array([0, *map(table.get_required_sign, terms)])
        if signed_weights.min() >= 0:
            return terms, weights
        worst_index = int(signed_weights.argmin())
        terms = terms[: worst_index - 1] + terms[worst_index:]
        initial_weights = np.delete(weights, worst_index)


def _build_ridge_penalties(term_count: int, ridge: float) -> np.ndarray:
    """Return a negligible penalty for the intercept, then `ridge` for each term."""
    return np.r_[1e-3, np.full(term_count, ridge)]


def _sample_rows(
    target: np.ndarray, weight: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray | slice, np.ndarray]:
    """Sample about `MAX_SEARCH_ROWS` rows, oversampling the rarer outcome.

    Returns the row index, and `weight` divided by the inclusion probabilities.
    """
    if len(target) <= MAX_SEARCH_ROWS:
        return slice(None), weight
    rare = target if target.mean() < 0.5 else 1 - target
    sampling_weights = weight * (rare + rare.mean() + 1e-9)
    probabilities = np.minimum(1, MAX_SEARCH_ROWS * sampling_weights / sampling_weights.sum())
    index = np.flatnonzero(rng.random(len(target)) < probabilities)
    return index, weight[index] / probabilities[index]
