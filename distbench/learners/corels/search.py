"""Branch and bound over rule lists.

It follows Angelino et al., "Learning Certifiably Optimal Rule Lists for Categorical Data",
JMLR 18, 2018. An antecedent is the condition of a candidate rule, given as a bitset of rows (see
`learners.coverage`). A rule captures the rows that match it and no earlier rule. Each rule, and
the default, predicts the class with more weight among the rows that it captures. A list's
objective is its misclassified weight plus a penalty per rule.
"""

import heapq
import itertools
from dataclasses import dataclass

import numpy as np
import pandas as pd

from distbench.learners.coverage import BitsetSummer, pack_bits, unpack_bits


@dataclass(frozen=True)
class RuleListSolution:
    """The best list found. `order` holds indices into the antecedents."""

    order: tuple[int, ...]
    objective: float
    certified: bool  # the search finished, so no list of these antecedents is better
    nodes_expanded: int


@dataclass(frozen=True, slots=True)
class _Prefix:
    """A search node: the first rules of a list, without the default."""

    order: tuple[int, ...]
    uncaptured: np.ndarray  # bitset of the rows that none of its rules captures
    loss: float  # its rules' errors and penalties, which every extension inherits
    positives: float  # weight among the uncaptured rows, as are the next two fields
    negatives: float
    unavoidable_loss: float  # see `_find_minority_rows`


@dataclass(frozen=True, slots=True)
class _PrefixExtensions:
    """The one-rule extensions of `parent` that may lead to a better list, best objective first."""

    parent: _Prefix
    antecedents: np.ndarray
    # Shape (extensions, 6): objective, lower bound, then the four floats of the new `_Prefix`.
    statistics: np.ndarray


class _PrefixQueue:
    """Prefixes to expand, in one heap per length ordered by objective, visited round-robin.

    A single heap ordered by bound would spend the node limit on short prefixes, and one ordered by
    objective on extensions of the first good list.
    """

    def __init__(self) -> None:
        self._heaps: dict[int, list[tuple[float, int, _PrefixExtensions, int]]] = {}
        self._insertion_counter = itertools.count()
        self._current_length = 0

    def __bool__(self) -> bool:
        return bool(self._heaps)

    def push(self, extensions: _PrefixExtensions, index: int = 0) -> None:
        """Enqueue extension `index`. `pop` enqueues the next one, which keeps the heaps small."""
        if index < len(extensions.antecedents):
            objective = extensions.statistics.item(index, 0)
            heap = self._heaps.setdefault(len(extensions.parent.order) + 1, [])
            heapq.heappush(heap, (objective, next(self._insertion_counter), extensions, index))

    def pop(self, max_length: int) -> tuple[_PrefixExtensions, int]:
        """Dequeue an extension. Those over `max_length` rules wait until no shorter one is left."""
        next_lengths = [
            length for length in self._heaps if self._current_length < length <= max_length
        ]
        self._current_length = min(next_lengths or self._heaps)
        heap = self._heaps[self._current_length]
        _, _, extensions, index = heapq.heappop(heap)
        self.push(extensions, index + 1)
        if not heap:
            del self._heaps[self._current_length]
        return extensions, index


class _RuleListSearch:
    """The state of one search. See `search_rule_list` for the parameters."""

    def __init__(
        self, antecedents: np.ndarray, y: np.ndarray, weight: np.ndarray, penalty: float
    ) -> None:
        self._antecedents, self._penalty = antecedents, penalty
        is_minority = _find_minority_rows(antecedents, y, weight)
        self._summers = [BitsetSummer(weight * mask) for mask in (y, ~y, is_minority)]
        positives, negatives, unavoidable_loss = (summer.total for summer in self._summers)
        all_rows = pack_bits(np.ones(len(y), dtype=bool))
        self._root = _Prefix((), all_rows, 0.0, positives, negatives, unavoidable_loss)
        self._best_order: tuple[int, ...] = ()
        self._best_objective = min(positives, negatives)
        self._queue = _PrefixQueue()
        self._min_loss_by_rule_set: dict[frozenset[int], float] = {}

    def run(self, max_nodes: int) -> RuleListSolution:
        """Expand up to `max_nodes` prefixes, and return the best list found."""
        prefix: _Prefix | None = self._root
        expanded_count = 0
        while prefix is not None and expanded_count < max_nodes:
            self._queue.push(self._expand_prefix(prefix))
            expanded_count += 1
            prefix = self._pop_next_prefix()
        return RuleListSolution(
            self._best_order, self._best_objective, prefix is None, expanded_count
        )

    def _expand_prefix(self, prefix: _Prefix) -> _PrefixExtensions:
        """Evaluate every antecedent as the next rule of `prefix`, and update the best list."""
        captured = self._antecedents & prefix.uncaptured
        captured_positives, captured_negatives, captured_minority = (
            summer(captured) for summer in self._summers
        )
        loss = prefix.loss + np.minimum(captured_positives, captured_negatives) + self._penalty
        positives = prefix.positives - captured_positives
        negatives = prefix.negatives - captured_negatives
        unavoidable_loss = prefix.unavoidable_loss - captured_minority
        objective = loss + np.minimum(positives, negatives)
        # Support bounds: a rule of an optimal list classifies more weight correctly than its
        # penalty. This also excludes the antecedents in the prefix, which capture nothing.
        correct_weight = np.maximum(captured_positives, captured_negatives)
        supported = np.flatnonzero(correct_weight > self._penalty)
        supported = supported[np.argsort(objective[supported], kind="stable")]
        if len(supported) and objective[supported[0]] < self._best_objective:
            self._best_order = (*prefix.order, int(supported[0]))
            self._best_objective = float(objective[supported[0]])
        # Hierarchical, equivalent-points and lookahead bounds: a longer list keeps this loss,
        # misclassifies the minority rows, and adds the penalty of at least one more rule.
        lower_bound = loss + unavoidable_loss + self._penalty
        unpruned = supported[lower_bound[supported] < self._best_objective]
        statistics = np.array(
            [objective, lower_bound, loss, positives, negatives, unavoidable_loss]
        )
        return _PrefixExtensions(prefix, unpruned, statistics.T[unpruned])

    def _pop_next_prefix(self) -> _Prefix | None:
        """Return the next prefix that no bound prunes, or None if the queue is exhausted."""
        while self._queue:
            extensions, index = self._queue.pop(max_length=len(self._best_order) + 1)
            _, lower_bound, loss, *uncaptured_weights = extensions.statistics[index].tolist()
            if lower_bound >= self._best_objective:
                continue
            antecedent = extensions.antecedents.item(index)
            order = (*extensions.parent.order, antecedent)
            # Permutation bound: the same rules in any order leave the same rows uncaptured.
            if self._min_loss_by_rule_set.get(rules := frozenset(order), np.inf) <= loss:
                continue
            self._min_loss_by_rule_set[rules] = loss
            uncaptured = extensions.parent.uncaptured & ~self._antecedents[antecedent]
            return _Prefix(order, uncaptured, loss, *uncaptured_weights)
        return None


def search_rule_list(
    antecedents: np.ndarray, y: np.ndarray, weight: np.ndarray, penalty: float, max_nodes: int
) -> RuleListSolution:
    """Return the rule list with the lowest objective found within `max_nodes` expansions.

    Parameters
    ----------
    antecedents : row bitsets of shape (antecedents, words).
    y : boolean labels of shape (rows,).
    weight : the cost of misclassifying each row.
    penalty : the cost of each rule, in the unit of `weight`.
    max_nodes : the maximum number of prefixes to expand.
    """
    return _RuleListSearch(antecedents, y, weight, penalty).run(max_nodes)


def _find_minority_rows(antecedents: np.ndarray, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return a mask of the minority-class rows in each group that no antecedent separates.

    The rows of a group get the same prediction from every list, so the weight of these rows is a
    lower bound on the loss.
    """
    group = np.zeros(len(y), dtype=np.int64)
    for antecedent_count, bitset in enumerate(antecedents, start=1):
        group = 2 * group + unpack_bits(bitset, len(y))
        # Renumbering the groups keeps their numbers within 64 bits.
        if antecedent_count % 24 == 0 or antecedent_count == len(antecedents):
            group = pd.factorize(group)[0]
    is_majority_positive = np.bincount(group, weight * y) > np.bincount(group, weight * ~y)
    return y != is_majority_positive[group]
