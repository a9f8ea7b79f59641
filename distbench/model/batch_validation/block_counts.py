"""Counts one kind of outlier per block of rows, and tests the total against its training share."""

from dataclasses import dataclass, replace
from math import log, sqrt

import numpy as np

BLOCK_ROW_COUNT = 100
# Fewer rows may all belong to one entity, so they are not independent evidence.
MIN_ROWS = 10
SIGNIFICANCE = 1e-6
_Z_SCORE = 2  # of the upper confidence bound on a training share


@dataclass(frozen=True)
class BlockSummary:
    """Sums over consecutive blocks. Its size does not depend on the number of blocks."""

    block_count: int = 0
    value_count: int = 0
    outlier_count: int = 0
    extreme_count: int = 0
    mixed_block_count: int = 0  # blocks with at least one outlier, and at most half
    anomalous_block_count: int = 0
    first_anomalous_block: int | None = None

    def add_blocks(self, counts: np.ndarray, anomalous_share: float) -> BlockSummary:
        """Return the summary extended by `counts`: (values, outliers, extremes) × blocks."""
        values, outliers, extremes = counts
        anomalous = np.flatnonzero((extremes >= MIN_ROWS) & (extremes >= anomalous_share * values))
        first = self.first_anomalous_block
        if first is None and len(anomalous):
            first = self.block_count + int(anomalous[0])
        is_mixed = (outliers > 0) & (2 * outliers <= values)
        return replace(
            self,
            block_count=self.block_count + len(values),
            value_count=self.value_count + int(values.sum()),
            outlier_count=self.outlier_count + int(outliers.sum()),
            extreme_count=self.extreme_count + int(extremes.sum()),
            mixed_block_count=self.mixed_block_count + int(is_mixed.sum()),
            anomalous_block_count=self.anomalous_block_count + len(anomalous),
            first_anomalous_block=first,
        )


class BlockCounter:
    """Streams boolean masks into a `BlockSummary`. Chunk boundaries do not affect the result.

    A block is anomalous if at least `anomalous_share` of its values are extreme.
    """

    def __init__(self, anomalous_share: float) -> None:
        self.row_count = 0
        self._anomalous_share = anomalous_share
        self._complete = BlockSummary()
        self._partial = np.zeros((3, 1), np.int64)  # counts of the last, incomplete block

    def add_masks(
        self, is_counted: np.ndarray, is_outlier: np.ndarray, is_extreme: np.ndarray
    ) -> None:
        """Add the next rows. Each mask must be a subset of the one before it."""
        if not (size := len(is_counted)):
            return
        starts = np.arange(-(self.row_count % BLOCK_ROW_COUNT), size, BLOCK_ROW_COUNT).clip(0)
        masks = (is_counted, is_outlier, is_extreme)
        # BLOCK_ROW_COUNT fits in uint8, which avoids a widening copy of each mask.
        sums = [np.add.reduceat(mask.view(np.uint8), starts, dtype=np.uint8) for mask in masks]
        counts = np.array(sums, np.int64)
        counts[:, :1] += self._partial
        self.row_count += size
        if self.row_count % BLOCK_ROW_COUNT:
            counts, self._partial = counts[:, :-1], counts[:, -1:].copy()
        else:
            self._partial = np.zeros_like(self._partial)
        self._complete = self._complete.add_blocks(counts, self._anomalous_share)

    def summarize_blocks(self) -> BlockSummary:
        """Return the summary of all rows so far, including the incomplete last block."""
        if not self.row_count % BLOCK_ROW_COUNT:
            return self._complete
        return self._complete.add_blocks(self._partial, self._anomalous_share)


def compute_upper_share(share: float, row_count: float) -> float:
    """Return the Wilson upper bound of a `share` that was observed on `row_count` rows."""
    prior = _Z_SCORE**2 / max(row_count, 1)
    margin = sqrt(prior * share * (1 - share) + prior**2 / 4)
    return min((share + prior / 2 + margin) / (1 + prior), 1.0)


def scale_odds(share: float, odds_ratio: float) -> float:
    """Return the share whose odds are `odds_ratio` times those of `share`."""
    return odds_ratio * share / (1 + (odds_ratio - 1) * share)


def is_above_share(count: int, total: int, share: float) -> bool:
    """Return whether `count` of `total` exceeds `share` at SIGNIFICANCE, by the Chernoff bound."""
    if count < MIN_ROWS or count <= share * total:
        return False
    divergence = count * log(count / (total * share))
    if count < total:
        divergence += (total - count) * log((total - count) / (total * (1 - share)))
    return divergence > -log(SIGNIFICANCE)
