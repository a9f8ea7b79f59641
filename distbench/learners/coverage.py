"""Sets of rows as bitsets of 64-bit words, and weighted sums over them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd

from distbench.core.optional_imports import require_library
from distbench.model.columns import Columns
from distbench.model.conditions import Condition, Rule

# Above this many distinct values, iterating over the set bits is faster than one population count
# per value.
_MAX_DISTINCT_VALUES = 4
# The first 64 powers of two are distinct modulo 67, so `BIT_INDEX_BY_RESIDUE[2**i % 67]` is i.
BIT_INDEX_BY_RESIDUE = np.zeros(67, dtype=np.int64)
BIT_INDEX_BY_RESIDUE[[2**index % 67 for index in range(64)]] = np.arange(64)


def pack_bits(mask: np.ndarray) -> np.ndarray:
    """Pack the last axis of `mask` into uint64 words. Row i is bit i % 64 of word i // 64."""
    packed = np.packbits(mask, axis=-1, bitorder="little")
    word_count = (mask.shape[-1] + 63) // 64
    padded = np.zeros((*mask.shape[:-1], word_count * 8), dtype=np.uint8)
    padded[..., : packed.shape[-1]] = packed
    return padded.view("<u8")


def unpack_bits(bits: np.ndarray, row_count: int) -> np.ndarray:
    """Return the boolean mask of `row_count` rows that `pack_bits` packed into `bits`."""
    unpacked = np.unpackbits(bits.view(np.uint8), axis=-1, count=row_count, bitorder="little")
    return unpacked.view(bool)


def count_rows(bits: np.ndarray) -> np.ndarray:
    """Return the number of set bits in each bitset along the last axis of `bits`."""
    return np.bitwise_count(bits).sum(axis=-1, dtype=np.int64)


def compute_coverage(rules: Sequence[Rule], frame: pd.DataFrame) -> np.ndarray:
    """Return the bitset of the rows of `frame` that each rule matches, of shape (rules, words).

    Each distinct condition is evaluated once.
    """
    columns = Columns(frame)
    rule_indices_by_condition: dict[Condition, list[int]] = {}
    for rule_index, rule in enumerate(rules):
        for condition in rule.conditions:
            rule_indices_by_condition.setdefault(condition, []).append(rule_index)
    bits = np.tile(pack_bits(np.ones(len(frame), dtype=bool)), (len(rules), 1))
    for condition, rule_indices in rule_indices_by_condition.items():
        bits[rule_indices] &= pack_bits(condition.mask(columns))
    return bits


class BitsetSummer:
    """A callable that sums the per-row `values` over the rows of each bitset."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = np.array(values, dtype=float)
        self.total = float(self.values.sum())
        self._nonzero_bits = pack_bits(self.values != 0)
        distinct_values = np.sort(pd.unique(self.values[self.values != 0]))
        self._value_groups = (
            [_ValueGroup.from_values(self.values, value) for value in distinct_values]
            if len(distinct_values) <= _MAX_DISTINCT_VALUES
            else None
        )

    def __call__(self, bits: np.ndarray) -> np.ndarray:
        """Return one sum per bitset in `bits`, which has the shape (sets, words)."""
        if self._value_groups is None:
            return _compile_row_summer()(bits & self._nonzero_bits, self.values)
        sums = np.zeros(len(bits))
        for group in self._value_groups:
            sums += group.value * count_rows(bits[:, group.span] & group.bits)
        return sums


@dataclass(frozen=True)
class _ValueGroup:
    """The rows that have one `value`, as a bitset trimmed to the `span` of its nonzero words."""

    value: float
    span: slice
    bits: np.ndarray

    @classmethod
    def from_values(cls, values: np.ndarray, value: float) -> _ValueGroup:
        bits = pack_bits(values == value)
        nonzero_words = np.flatnonzero(bits)
        span = slice(nonzero_words[0], nonzero_words[-1] + 1)
        return cls(value, span, bits[span])


@cache
def _compile_row_summer() -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """Compile the summation kernel on first use, so that unweighted tables do not load Numba."""
    require_library("numba")
    from numba import njit

    @njit
    def sum_row_values(bits: np.ndarray, values: np.ndarray) -> np.ndarray:
        sums = np.zeros(len(bits))
        for set_index in range(len(bits)):
            total = 0.0
            for word_index in range(bits.shape[1]):
                word = bits[set_index, word_index]
                while word:
                    remaining_bits = word & (word - np.uint64(1))
                    lowest_bit = word ^ remaining_bits
                    bit_index = BIT_INDEX_BY_RESIDUE[lowest_bit % np.uint64(67)]
                    total += values[64 * word_index + bit_index]
                    word = remaining_bits
            sums[set_index] = total
        return sums

    return sum_row_values
