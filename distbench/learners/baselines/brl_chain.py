"""The Metropolis-Hastings chain for Bayesian rule lists, on bitsets and compiled with Numba.

It takes the same draws from NumPy's global generator as the chain of imodels, and so visits the
same states. The library spends milliseconds per step intersecting Python sets of row indices.

A state, `order`, is a permutation of all pattern indices. The `length` entries before pattern 0,
the default rule, form the rule list. A pattern's width is its number of conditions.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numba import njit
from scipy.special import gammaln
from scipy.stats import poisson

from distbench.learners.coverage import pack_bits

_THIRD = 0.3333333333  # the library's literal, which differs from 1 / 3


class RuleListPosterior(NamedTuple):
    """The data and the precomputed priors that determine a rule list's posterior density."""

    coverage_bits: np.ndarray  # the row bitset of each pattern
    positive_bits: np.ndarray
    widths: np.ndarray  # per pattern
    pattern_count_by_width: np.ndarray
    log_factorial: np.ndarray
    log_length_prior: np.ndarray  # indexed by the number of rules
    log_width_prior: np.ndarray  # indexed by width, before truncation
    width_mass: float


def build_posterior(
    coverage_bits: np.ndarray,
    y: np.ndarray,
    widths: np.ndarray,
    length_prior: int,
    width_prior: int,
    max_width: int,
) -> RuleListPosterior:
    """Return the posterior. `length_prior` and `width_prior` are the means of Poisson priors."""
    return RuleListPosterior(
        coverage_bits,
        pack_bits(y),
        widths,
        np.bincount(widths, minlength=max_width + 1),
        gammaln(np.arange(len(y) + 2) + 1.0),
        poisson.logpmf(np.arange(len(coverage_bits) + 1), length_prior),
        poisson.logpmf(np.arange(max_width + 1), width_prior),
        float(poisson.cdf(max_width, width_prior) - poisson.pmf(0, width_prior)),
    )


def run_chain(
    posterior: RuleListPosterior, initial_order: list[int], step_count: int
) -> Iterator[tuple[tuple[int, ...], int, float]]:
    """Run `step_count` steps, of which the first half are burn-in.

    Yields (rule list, steps spent in it, log density) for each state visited after the burn-in.
    """
    order, length = np.array(initial_order), initial_order.index(0)
    rng = np.random.Generator(np.random.mtrand.get_bit_generator())
    burn_in = min(step_count // 2 + 1, step_count)
    length = _advance_chain(posterior, order, length, burn_in, rng)[0]
    _, rules, lengths, visit_counts, densities = _advance_chain(
        posterior, order, length, step_count - burn_in, rng
    )
    end = 0
    for length, visit_count, density in zip(lengths, visit_counts, densities, strict=True):
        end += length
        if visit_count:
            yield tuple(rules[end - length : end]), visit_count, density


@njit(cache=True)
def _advance_chain(
    posterior: RuleListPosterior,
    order: np.ndarray,
    length: int,
    step_count: int,
    rng: np.random.Generator,
) -> tuple[int, list[int], list[int], list[int], list[float]]:
    """Advance the state `order` in place by `step_count` steps.

    Returns the final length, the visited rule lists concatenated, and per visited list its
    length, visit count and log density.
    """
    uncovered, proposal = np.empty_like(posterior.positive_bits), np.empty(len(order) + 1, np.int64)
    current_density = _compute_log_density(posterior, order, length, uncovered)
    rules = [order[index] for index in range(length)]
    lengths, visit_counts, densities = [length], [0], [current_density]
    for _ in range(step_count):
        source, destination, length_change, hastings_ratio = _propose_move(
            len(order), length, rng, proposal
        )
        for index in range(length + 1):
            proposal[index] = order[index]
        # The density depends only on the rule list, so the unused patterns are moved only if the
        # proposal is accepted.
        proposal[length + 1] = order[source]
        _move_element(proposal, min(source, length + 1), min(destination, length))
        proposed_density = _compute_log_density(
            posterior, proposal, length + length_change, uncovered
        )
        log_acceptance = proposed_density - current_density + math.log(hastings_ratio)
        if rng.random() < math.exp(min(log_acceptance, 1.0)):
            _move_element(order, source, destination)
            length, current_density = length + length_change, proposed_density
            for index in range(length):
                rules.append(order[index])
            lengths.append(length)
            visit_counts.append(0)
            densities.append(current_density)
        visit_counts[-1] += 1
    return length, rules, lengths, visit_counts, densities


@njit
def _propose_move(
    pattern_count: int, length: int, rng: np.random.Generator, scratch: np.ndarray
) -> tuple[int, int, int, float]:
    """Return a random move: (source index, destination index, length change, Hastings ratio)."""
    unused_count = pattern_count - 1 - length
    if length == 0:
        swap_probability, add_probability, add_ratio, remove_ratio = 0.0, 1.0, 0.5, 0.0
    elif length == 1:
        swap_probability, add_probability, add_ratio, remove_ratio = 0.0, 0.5, 2 * _THIRD, 2.0
    elif unused_count == 0:
        swap_probability, add_probability, add_ratio, remove_ratio = 0.5, 0.0, 0.0, 2 * _THIRD
    else:
        swap_probability, add_probability, remove_ratio = _THIRD, _THIRD, 1.0
        add_ratio = 0.5 / _THIRD if unused_count == 1 else 1.0
    draw = rng.random()
    if draw < swap_probability:
        for index in range(length):
            scratch[index] = index
        for index in range(length - 1, 0, -1):
            other = _draw_integer(index + 1, rng)
            scratch[index], scratch[other] = scratch[other], scratch[index]
        return scratch[0], scratch[1], 0, 1.0
    if draw < swap_probability + add_probability:
        source = length + 1 + _draw_integer(unused_count, rng)
        return source, _draw_integer(length + 1, rng), 1, add_ratio * unused_count
    source = _draw_integer(length, rng)
    destination = length + _draw_integer(unused_count + 1, rng)
    return source, destination, -1, remove_ratio / (unused_count + 1)


@njit
def _draw_integer(bound: int, rng: np.random.Generator) -> int:
    """Reproduce `np.random.randint(bound)`: draw masked 32-bit values until one is in range."""
    mask = 0
    while mask < bound - 1:
        mask = 2 * mask + 1
    while mask:
        value = np.int64(rng.integers(0, 2**32 - 1, dtype=np.uint32, endpoint=True)) & mask
        if value < bound:
            return int(value)
    return 0


@njit
def _move_element(order: np.ndarray, source: int, destination: int) -> None:
    """Move `order[source]` to index `destination` in place, shifting the elements in between."""
    element, step = order[source], 1 if source < destination else -1
    for index in range(source, destination, step):
        order[index] = order[index + step]
    order[destination] = element


@njit
def _compute_log_density(
    posterior: RuleListPosterior, order: np.ndarray, length: int, uncovered: np.ndarray
) -> float:
    """Return the unnormalized log posterior of `order[:length]`. `uncovered` is scratch space."""
    total, mass = posterior.log_length_prior[length], posterior.width_mass
    for word in range(len(uncovered)):
        uncovered[word] = posterior.coverage_bits[0, word]
    for index in range(length + 1):
        pattern = order[index] if index < length else 0
        row_count = positive_count = 0
        for word in range(len(uncovered)):
            captured = uncovered[word] & posterior.coverage_bits[pattern, word]
            uncovered[word] ^= captured
            row_count += _count_bits(captured)
            positive_count += _count_bits(captured & posterior.positive_bits[word])
        log_factorial = posterior.log_factorial
        total += (
            log_factorial[positive_count]
            + log_factorial[row_count - positive_count]
            - log_factorial[row_count + 1]
        )
        if pattern:
            width = posterior.widths[pattern]
            available_count = posterior.pattern_count_by_width[width]
            for earlier_index in range(index):
                available_count -= posterior.widths[order[earlier_index]] == width
            total += posterior.log_width_prior[width] - math.log(mass * available_count)
            if available_count == 1:
                # The library also subtracts the logarithm here, instead of the probability.
                mass -= posterior.log_width_prior[width]
    return total


@njit
def _count_bits(word: np.uint64) -> int:
    """Return the number of set bits. LLVM compiles this loop to one instruction."""
    count = 0
    while word:
        word &= word - np.uint64(1)
        count += 1
    return count
