"""The data structures of the search: covers, row bitsets and masses.

- A *clause* is an AND of `CodeCondition`s, and a *cover* is an OR of clauses. Both are sorted
  tuples, so that they are hashable and equal covers compare equal.
- A *row set* is a Python integer used as a bitset: bit i is set if row i is in the set. AND, OR
  and hashing then run in C, and a row set can be a cache key.
- A *mass* is a complex number that packs two sums, so that one addition updates both. The real
  part is a share of the total gain (recall), and the imaginary part a share of the total weight
  (alert rate).
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, reduce
from operator import and_, or_

import numpy as np

from distbench.learners.frontier.bins import (
    CODE_COUNT,
    SPECIAL_VALUE_CODE,
    CodeCondition,
    FeatureBins,
    NumberBins,
    flag_ordered_features,
)
from distbench.learners.frontier.kernels import accumulate_histogram

# Unused budget is not spent on rows whose expected gain is below this fraction of the mean.
MIN_LIFT = 0.1

type Clause = tuple[CodeCondition, ...]  # joined by AND
type Cover = tuple[Clause, ...]  # joined by OR


def count_cover_conditions(cover: Cover) -> int:
    """Return the size of `cover`: its number of conditions, counting each listed level as one."""
    return sum(len(condition.cuts) for clause in cover for condition in clause)


def iter_condition_contexts(cover: Cover) -> Iterator[tuple[Cover, Clause, CodeCondition]]:
    """Yield `(other clauses, rest of its clause, condition)` for each condition of `cover`."""
    for i, clause in enumerate(cover):
        for j, condition in enumerate(clause):
            yield cover[:i] + cover[i + 1 :], clause[:j] + clause[j + 1 :], condition


def assemble_cover(other_clauses: Cover, rest: Clause, condition: CodeCondition) -> Cover:
    """Return the sorted cover `other_clauses OR (rest AND condition)`.

    This is the inverse of `iter_condition_contexts`.
    """
    return tuple(sorted((*other_clauses, tuple(sorted((*rest, condition))))))


def iter_smaller_covers(cover: Cover) -> Iterator[Cover]:
    """Yield `cover` without one clause, one condition or one listed level."""
    yield from (cover[:i] + cover[i + 1 :] for i in range(len(cover)))
    for other_clauses, rest, condition in iter_condition_contexts(cover):
        if len(condition.cuts) > 1:
            for cut in condition.cuts:
                remaining_cuts = tuple(other for other in condition.cuts if other != cut)
                yield assemble_cover(other_clauses, rest, condition._replace(cuts=remaining_cuts))
        elif rest:
            yield tuple(sorted((*other_clauses, rest)))


class BinnedRows:
    """Evaluates conditions, clauses and covers on binned rows, as cached row bitsets.

    Attributes
    ----------
    bins : the bins of each feature.
    codes : uint8 array of shape (rows, features).
    cut_counts : array of shape (features,): the highest valid cut of each feature.
    is_ordered : boolean array of shape (features,): false for a categorical feature.
    directions : array of shape (features,): the monotone constraint, 1, -1 or 0.
    all_rows : the bitset of all rows.
    """

    def __init__(self, bins: Sequence[FeatureBins], codes: np.ndarray) -> None:
        self.bins = bins
        self.codes = np.ascontiguousarray(codes)
        self.cut_counts = np.array(
            [feature_bins.cut_count for feature_bins in bins], dtype=np.int64
        )
        self.is_ordered = flag_ordered_features(bins)
        self.directions = np.array(
            [feature_bins.direction for feature_bins in bins], dtype=np.int64
        )
        self.all_rows = (1 << len(codes)) - 1
        self._condition_cache: dict[CodeCondition, int] = {}
        self._clause_cache: dict[Clause, int] = {}

    def match_condition(self, condition: CodeCondition) -> int:
        """Return the bitset of the rows that satisfy `condition`."""
        if condition not in self._condition_cache:
            result_by_code = np.zeros(CODE_COUNT, dtype=bool)
            if self.is_ordered[condition.feature]:
                result_by_code[: condition.cuts[0] + 1] = True
            else:
                result_by_code[list(condition.cuts)] = True
            result_by_code ^= condition.negated
            result_by_code[0] = condition.missing
            bins = self.bins[condition.feature]
            if isinstance(bins, NumberBins) and bins.special_value_ranges:
                result_by_code[SPECIAL_VALUE_CODE] = False
            mask = result_by_code.take(self.codes[:, condition.feature])
            packed = np.packbits(mask, bitorder="little")
            self._condition_cache[condition] = int.from_bytes(packed.tobytes(), "little")
        return self._condition_cache[condition]

    def match_clause(self, clause: Clause) -> int:
        """Return the bitset of the rows that satisfy every condition of `clause`."""
        if (rows := self._clause_cache.get(clause)) is None:
            rows = self._clause_cache[clause] = reduce(
                and_, map(self.match_condition, clause), self.all_rows
            )
        return rows

    def match_cover(self, cover: Iterable[Clause]) -> int:
        """Return the bitset of the rows that match any clause of `cover`."""
        return reduce(or_, map(self.match_clause, cover), 0)

    def find_affected_rows(self, rest: Clause, covered: int) -> int:
        """Return the rows that match `rest` and are not in the bitset `covered`.

        Only their alerts depend on a condition that is added to `rest`.
        """
        return (self.match_clause(rest) | covered) ^ covered

    def to_mask(self, rows: int) -> np.ndarray:
        """Return the bitset `rows` as a boolean array with one entry per row."""
        bits = self._to_words(rows).view(np.uint8)
        return np.unpackbits(bits, count=len(self.codes), bitorder="little").view(bool)

    def _to_words(self, rows: int) -> np.ndarray:
        """Return the bitset `rows` as little-endian uint32 words, for the Numba kernels."""
        word_count = len(self.codes) // 32 + 1
        return np.frombuffer(rows.to_bytes(4 * word_count, "little"), "<u4")


class MassTable(BinnedRows):
    """Binned rows with a mass each, and sums of those masses over row bitsets.

    `mass` is a complex array of shape (rows,): `gain / sum(gain) + 1j * weight / sum(weight)`.
    """

    def __init__(
        self, bins: Sequence[FeatureBins], codes: np.ndarray, gain: np.ndarray, weight: np.ndarray
    ) -> None:
        super().__init__(bins, codes)
        shares = gain / (gain.sum() or 1) + 1j * weight / weight.sum()
        # Sums of multiples of 2⁻⁵² are exact, so ties and zeros do not depend on summation order.
        self.mass = np.rint(shares * 2**52) / 2**52
        self._mass_cache: dict[int, complex] = {}

    def compute_histogram(self, rows: int, feature: int | None = None) -> np.ndarray:
        """Return the mass of the bitset `rows` by feature and code.

        The shape is (features, CODE_COUNT), or (1, CODE_COUNT) if `feature` is given.
        """
        if feature is None and 2 * rows.bit_count() > len(self.codes):
            # Scanning the complement is faster.
            return self._full_histogram - self._scan_rows(rows ^ self.all_rows, None)
        return self._scan_rows(rows, feature)

    def sum_mass(self, rows: int) -> complex:
        """Return the total mass of the bitset `rows`."""
        if (total := self._mass_cache.get(rows)) is None:
            total = self._mass_cache[rows] = complex(self.compute_histogram(rows, 0).sum())
        return total

    @cached_property
    def _full_histogram(self) -> np.ndarray:
        return self._scan_rows(self.all_rows, None)

    def _scan_rows(self, rows: int, feature: int | None) -> np.ndarray:
        feature_count = len(self.cut_counts) if feature is None else 1
        histogram = np.zeros((feature_count, CODE_COUNT), dtype=complex)
        accumulate_histogram(self._to_words(rows), self.codes, self.mass, feature or 0, histogram)
        return histogram
