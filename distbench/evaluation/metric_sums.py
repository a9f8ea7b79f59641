"""Sufficient statistics of scored rows, and the metrics that are computed from them.

A `counts` array has the shape SUMS_SHAPE, or is a slice of such an array. Its axes are the decision
(passed or flagged), the outcome (NEGATIVE, POSITIVE or UNKNOWN) and the measure:

- ROWS: the number of rows.
- CASES and SQUARES: the sums of the weights and of their squares.
- VALUE and VALUE_SQUARES: the sums of the weighted amounts and of their squares.
- PREDICTED: the sum of the weighted probabilities.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from math import nan, sqrt
from typing import Any

import numpy as np
import pandas as pd

from distbench.metrics.estimates import (
    JACKKNIFE_BUCKET_COUNT,
    Estimate,
    compute_jackknife_variance,
    estimate_proportion,
)

NEGATIVE, POSITIVE, UNKNOWN = range(3)
LABELLED, ALL_ROWS = slice(UNKNOWN), slice(None)
ROWS, CASES, SQUARES, VALUE, VALUE_SQUARES, PREDICTED = range(6)
# With a `group` column, each entity is hashed to one jackknife bucket, and CASES and VALUE are also
# summed by bucket.
_BUCKET_SLICES = {
    CASES: slice(6, 6 + JACKKNIFE_BUCKET_COUNT),
    VALUE: slice(6 + JACKKNIFE_BUCKET_COUNT, 6 + 2 * JACKKNIFE_BUCKET_COUNT),
}
SUMS_SHAPE = (2, 3, 6 + 2 * JACKKNIFE_BUCKET_COUNT)


@dataclass(frozen=True, eq=False)
class ScoredRows:
    """A model's decisions on a chunk of rows, with their outcomes, weights and amounts."""

    flagged: np.ndarray  # bool: an alert, or a declined case
    outcome: np.ndarray
    weight: np.ndarray | None = None
    amount: np.ndarray | None = None
    probability: np.ndarray | None = None
    bucket: np.ndarray | None = None  # jackknife bucket of each row's entity

    def sum_by_index(self, index: np.ndarray, size: int, rows: Any = ALL_ROWS) -> np.ndarray:
        """Return `size` counts arrays, to which the selected `rows` are assigned by `index`."""
        flat_index = index.astype(np.intp) * 6 + self._confusion_index[rows]
        sums = np.zeros((size * 6, SUMS_SHAPE[-1]))
        sums[:, :VALUE] = np.bincount(flat_index, minlength=size * 6)[:, None]
        for measure, values in self._measures.items():
            sums[:, measure] = np.bincount(flat_index, values[rows], size * 6)
        if self.bucket is not None:
            sums[:, _BUCKET_SLICES[CASES]] = self.sum_by_bucket(flat_index, size * 6, rows)
            if self.amount is not None:
                sums[:, _BUCKET_SLICES[VALUE]] = self.sum_by_bucket(
                    flat_index, size * 6, rows, VALUE
                )
        return sums.reshape(size, *SUMS_SHAPE)

    def sum_by_bucket(
        self, index: np.ndarray, size: int, rows: Any = ALL_ROWS, measure: int = CASES
    ) -> np.ndarray:
        """Return the sums of `measure` by `index` and bucket; zeros without a `group` column."""
        if self.bucket is None:
            return np.zeros((size, JACKKNIFE_BUCKET_COUNT))
        values = self._measures[measure][rows] if measure in self._measures else None
        flat_index = index * JACKKNIFE_BUCKET_COUNT + self.bucket[rows]
        sums = np.bincount(flat_index, values, size * JACKKNIFE_BUCKET_COUNT)
        return sums.reshape(size, JACKKNIFE_BUCKET_COUNT).astype(float)

    def sum_all(self) -> np.ndarray:
        """Return the counts array of all rows."""
        return self.sum_by_index(np.zeros(len(self.flagged), np.intp), 1)[0]

    @cached_property
    def _confusion_index(self) -> np.ndarray:
        return self.flagged * np.intp(3) + self.outcome

    @cached_property
    def _measures(self) -> dict[int, np.ndarray]:
        measures = {} if self.weight is None else {CASES: self.weight, SQUARES: self.weight**2}
        weight = measures.get(CASES, 1.0)
        if self.amount is not None:
            measures |= {VALUE: weight * self.amount, VALUE_SQUARES: (weight * self.amount) ** 2}
        if self.probability is not None:
            measures[PREDICTED] = weight * self.probability
        return measures


class KeyedSums:
    """A running sum, of the given `shape`, for each key that has been added."""

    def __init__(self, *shape: int) -> None:
        self.keys, self.sums = pd.Index([], dtype=np.int64), np.zeros((0, *shape))

    def add_sums(self, keys: Any, sums: np.ndarray) -> None:
        """Add `sums[i]` to the sum of `keys[i]`. The `keys` of one call must be unique."""
        indices = self.keys.get_indexer(keys)
        is_present = indices >= 0
        self.sums[indices[is_present]] += sums[is_present]
        if not is_present.all():
            new_keys = pd.Index(keys)[~is_present]
            self.keys = self.keys.append(new_keys) if len(self.keys) else new_keys
            self.sums = np.concatenate([self.sums, sums[~is_present]])

    def get_sorted(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the keys in ascending order, and a copy of their sums."""
        order = self.keys.argsort()
        return self.keys.to_numpy()[order], self.sums[order]


def sum_by_score(
    score: np.ndarray, scored: ScoredRows, rows: Any = ALL_ROWS
) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct scores, and their CASES and SQUARES by outcome, for `KeyedSums(3, 2)`."""
    index, distinct_scores = pd.factorize(score[rows])
    flat_index, size = index * 3 + scored.outcome[rows], 3 * len(distinct_scores)
    if scored.weight is None:
        sums = [np.bincount(flat_index, minlength=size).astype(float)] * 2
    else:
        sums = [np.bincount(flat_index, scored.weight[rows] ** power, size) for power in (1, 2)]
    return distinct_scores, np.stack(sums, axis=1).reshape(-1, 3, 2)


def sum_measure(counts: np.ndarray, measure: int = CASES) -> float:
    """Return the sum of `measure` over all other axes of `counts`."""
    return float(counts[..., measure].sum())


def assign_buckets(entities: np.ndarray) -> np.ndarray:
    """Hash each of `entities` to a jackknife bucket."""
    return (pd.util.hash_array(entities) % np.uint64(JACKKNIFE_BUCKET_COUNT)).astype(np.intp)


def get_bucket_sums(counts: np.ndarray, measure: int = CASES) -> np.ndarray:
    return counts[..., _BUCKET_SLICES[measure]]


def _sum_by_bucket(counts: np.ndarray, measure: int) -> np.ndarray:
    return get_bucket_sums(counts, measure).reshape(-1, JACKKNIFE_BUCKET_COUNT).sum(axis=0)


def estimate_share(part: np.ndarray, rest: np.ndarray, measure: int = CASES) -> Estimate:
    """Return `part / (part + rest)` in `measure`, with a sample size that allows for clustering."""
    estimate = _estimate_independent_share(part, rest, measure)
    part_totals, rest_totals = _sum_by_bucket(part, measure), _sum_by_bucket(rest, measure)
    if not (part_totals.any() and rest_totals.any()):
        return estimate
    rate = estimate.value
    bucket_totals = part_totals + rest_totals
    residuals = (part_totals - rate * bucket_totals) / bucket_totals.sum()
    variance = compute_jackknife_variance(residuals[bucket_totals > 0])
    if not variance:
        return estimate
    return replace(estimate, size=min(estimate.size, rate * (1 - rate) / variance))


def _estimate_independent_share(part: np.ndarray, rest: np.ndarray, measure: int) -> Estimate:
    """Return `part / (part + rest)` in `measure`, assuming independent rows."""
    squared_measure = measure + 1
    return estimate_proportion(
        sum_measure(part, measure),
        sum_measure(part, squared_measure),
        sum_measure(rest, measure),
        sum_measure(rest, squared_measure),
    )


def compute_design_effect(part: np.ndarray, rest: np.ndarray) -> float:
    """Return the factor by which clustering by entity raises the variance of a share."""
    independent = _estimate_independent_share(part, rest, CASES)
    return independent.size / estimate_share(part, rest).size if independent.size > 0 else 1.0


def estimate_total(counts: np.ndarray, measure: int = CASES) -> Estimate:
    """Return the sum of `measure`, with the larger of its row-level and bucket-level errors."""
    bucket_totals = _sum_by_bucket(counts, measure)
    variance = max(
        sum_measure(counts, measure + 1),
        compute_jackknife_variance(bucket_totals - bucket_totals.mean()),
    )
    return Estimate(sum_measure(counts, measure), sqrt(variance))


def split_rate_sums(counts: np.ndarray) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Return, for each rate, the counts in its numerator and the rest of its denominator."""
    passed, flagged = counts
    return {
        "alert_rate": (flagged, passed),
        "recall": (flagged[POSITIVE], passed[POSITIVE]),
        "precision": (flagged[POSITIVE], flagged[NEGATIVE]),
        "observed": (counts[:, POSITIVE], counts[:, NEGATIVE]),
    }


def estimate_rates(counts: np.ndarray) -> dict[str, Estimate]:
    """Return the alert rate of all rows, and the other rates of the labelled rows (NaN if none)."""
    return {
        name: estimate_share(*part_and_rest)
        for name, part_and_rest in split_rate_sums(counts).items()
    }


def compute_mean_probability(counts: np.ndarray) -> float:
    """Return the mean probability of the labelled rows, or of all rows if none is labelled."""
    rows = counts[:, LABELLED] if sum_measure(counts[:, LABELLED]) else counts
    return sum_measure(rows, PREDICTED) / (sum_measure(rows) or nan)


def estimate_value_metrics(counts: np.ndarray, review_cost: float | None) -> dict[str, Estimate]:
    """Return the amount metrics of the labelled rows; with `review_cost`, also the net saving."""
    passed, flagged = counts
    caught = estimate_total(flagged[POSITIVE], VALUE)
    metrics = {"amount_recall": estimate_share(flagged[POSITIVE], passed[POSITIVE], VALUE)}
    metrics["value_caught"] = caught
    if review_cost is not None:
        cost = estimate_total(flagged[LABELLED]).scale_by(review_cost)
        net = Estimate(caught.value - cost.value, float(np.hypot(caught.error, cost.error)))
        metrics |= {"cost": cost, "net_saving": net}
    return metrics


def count_rows(counts: np.ndarray) -> dict[str, int]:
    """Return the unweighted numbers of rows, labelled rows, positives and alerts."""
    parts = {
        "rows": counts,
        "labelled": counts[:, LABELLED],
        "positives": counts[:, POSITIVE],
        "alerts": counts[1],
    }
    return {name: int(sum_measure(part, ROWS)) for name, part in parts.items()}


def to_columns(metrics: Mapping[str, Estimate]) -> dict[str, float]:
    """Flatten `metrics` into table columns: each value with its confidence interval."""
    return {
        key: value
        for name, estimate in metrics.items()
        for key, value in estimate.to_columns(name).items()
    }
