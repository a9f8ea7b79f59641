"""Paired comparison of two models on the same rows."""

from collections.abc import Iterator
from math import sqrt
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from distbench.evaluation import metric_sums
from distbench.evaluation.decisions import Decisions, compute_decisions
from distbench.evaluation.metric_sums import (
    CASES,
    POSITIVE,
    ROWS,
    SUMS_SHAPE,
    UNKNOWN,
    VALUE,
    KeyedSums,
    ScoredRows,
)
from distbench.metrics.discrimination import compute_gini_from_histograms
from distbench.metrics.estimates import JACKKNIFE_BUCKET_COUNT, Estimate, compute_jackknife_variance
from distbench.model.batch_validation.validator import BatchValidator
from distbench.model.columns import Columns
from distbench.model.inputs import Contract
from distbench.model.protocol import SavedModel

_BUCKET_COUNT = JACKKNIFE_BUCKET_COUNT
# The coordinates on the first three axes of `ModelComparison._counts`.
_OTHER_FLAG, _MODEL_FLAG, _OUTCOME = np.indices((2, 2, 3))


class _PairedMetric(NamedTuple):
    name: str
    model_value: float
    other_value: float
    difference_error: float


class ModelComparison:
    """Accumulates the joint decisions of the evaluated model and `other_model`."""

    def __init__(self, other_model: SavedModel, contract: Contract, cutoff: float | None) -> None:
        self.other_model = other_model
        self.validator = BatchValidator(contract)
        self._contract = contract
        self._cutoff = cutoff
        self._counts = np.zeros((2, *SUMS_SHAPE))
        self._score_sums = (KeyedSums(_BUCKET_COUNT, 2), KeyedSums(_BUCKET_COUNT, 2))
        self._rng = np.random.default_rng(0)
        self._disagreements: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []

    def add_rows(self, frame: pd.DataFrame, model_decisions: Decisions, scored: ScoredRows) -> None:
        """Score `frame` with the other model, and add both models' decisions to the sums."""
        columns = Columns(frame, self._contract)
        other_decisions = compute_decisions(self.other_model, columns, self._cutoff)
        self.validator.add_rows(columns)
        self._counts += scored.sum_by_index(other_decisions.flagged, 2)
        rows = np.flatnonzero(model_decisions.flagged != other_decisions.flagged)
        outcome = scored.outcome[rows].astype(np.int8)
        self._disagreements.append((frame.index[0] + rows, other_decisions.flagged[rows], outcome))
        if model_decisions.band is not None and other_decisions.band is not None:
            self._add_score_sums((model_decisions.risk, other_decisions.risk), scored)

    def _add_score_sums(self, risks: tuple[np.ndarray, np.ndarray], scored: ScoredRows) -> None:
        """Add the labelled rows to each model's cases by risk, jackknife bucket and outcome."""
        rows = np.flatnonzero(scored.outcome != UNKNOWN)
        if scored.bucket is None:
            bucket = self._rng.integers(_BUCKET_COUNT, size=len(rows))
        else:
            bucket = scored.bucket[rows]
        offset = bucket * 2 + scored.outcome[rows]
        stride = 2 * _BUCKET_COUNT
        weight = None if scored.weight is None else scored.weight[rows]
        for sums, risk in zip(self._score_sums, risks, strict=True):
            score_index, distinct_scores = pd.factorize(risk[rows])
            flat_index = score_index * stride + offset
            cases = np.bincount(flat_index, weight, len(distinct_scores) * stride)
            sums.add_sums(distinct_scores, cases.reshape(-1, _BUCKET_COUNT, 2))

    def build_metric_table(self, review_cost: float | None) -> pd.DataFrame:
        """Return a row per metric with its value for each model and their paired difference."""
        metrics = [
            *self._compare_gini(),
            *self._compare_rates(),
            *self._compare_value_metrics(review_cost),
        ]
        return pd.DataFrame(
            {"figure": name, "model": model_value, "against": other_value}
            | Estimate(model_value - other_value, error).to_columns("difference")
            for name, model_value, other_value, error in metrics
        )

    def build_overlap_table(self) -> pd.DataFrame:
        """Return the numbers of rows and positives that both models, or only one, flag."""
        flag_pairs = {"both": (1, 1), "only the model": (0, 1), "only the other": (1, 0)}
        rows = []
        for name, flag_pair in flag_pairs.items():
            by_outcome = self._counts[flag_pair][:, ROWS]
            rows.append((name, int(by_outcome.sum()), int(by_outcome[POSITIVE])))
        return pd.DataFrame(rows, columns=["flagged_by", "rows", "positives"])

    def build_disagreement_table(self) -> pd.DataFrame:
        """Return the row number and the outcome of each row that only one model flags."""
        row, other_flagged, outcome = map(np.concatenate, zip(*self._disagreements, strict=True))
        flagged_by = pd.Categorical.from_codes(other_flagged.view(np.int8), ["model", "against"])
        label = pd.arrays.IntegerArray(outcome, outcome == UNKNOWN)
        return pd.DataFrame({"row": row, "flagged_by": flagged_by, "outcome": label})

    def _compare_rates(self) -> Iterator[_PairedMetric]:
        """Yield each rate whose denominator is non-zero for both models."""
        positive, labelled = _OUTCOME == POSITIVE, _OUTCOME != UNKNOWN
        # Each rate's measure, and the masks of its numerator and denominator for a model's flags.
        definitions: dict[str, tuple[int, Any]] = {
            "alert_rate": (CASES, lambda flags: (flags, np.ones_like(flags))),
            "recall": (CASES, lambda flags: (flags * positive, positive)),
            "precision": (CASES, lambda flags: (flags * positive, flags * labelled)),
            "amount_recall": (VALUE, lambda flags: (flags * positive, positive)),
        }
        for name, (measure, build_masks) in definitions.items():
            sums = self._counts[..., measure]
            rates, influences = [], []
            for numerator, denominator in map(build_masks, (_MODEL_FLAG, _OTHER_FLAG)):
                if total := (denominator * sums).sum():
                    rate = (numerator * sums).sum() / total
                    rates.append(rate)
                    influences.append((numerator - rate * denominator) / total)
            if len(rates) == 2:
                error = self._compute_error(influences[0] - influences[1], measure)
                yield _PairedMetric(name, rates[0], rates[1], error)

    def _compute_error(self, influence: np.ndarray, measure: int) -> float:
        """Return the standard error of a statistic with this `influence` per unit of `measure`.

        It is the larger of the errors for independent rows and for rows clustered by entity.
        """
        squares = self._counts[..., measure + 1]
        row_counts = self._counts[..., ROWS].sum(axis=(0, 1))
        mean_squares = squares.sum(axis=(0, 1)) / row_counts.clip(1)
        # Add half a row to each kind of disagreement: small counts are far from normal.
        squares = squares + (_MODEL_FLAG != _OTHER_FLAG) * mean_squares / 2
        independent_variance = (influence**2 * squares).sum()
        bucket_sums = metric_sums.get_bucket_sums(self._counts, measure)
        is_occupied = bucket_sums.any(axis=(0, 1, 2))
        bucket_influences = np.tensordot(influence, bucket_sums, 3)[is_occupied]
        return sqrt(max(independent_variance, compute_jackknife_variance(bucket_influences)))

    def _compare_value_metrics(self, review_cost: float | None) -> Iterator[_PairedMetric]:
        """Yield `value_caught` and `net_saving`, if the positives have amounts."""
        counts = self._counts
        if not counts[..., POSITIVE, VALUE].any():
            return
        model_metrics = metric_sums.estimate_value_metrics(counts.sum(axis=0), review_cost)
        other_metrics = metric_sums.estimate_value_metrics(counts.sum(axis=1), review_cost)
        # Only the rows that exactly one model flags contribute to the error of the difference.
        disagreement_counts = np.stack([counts[0, 0], counts[0, 1] + counts[1, 0]])
        disagreement_metrics = metric_sums.estimate_value_metrics(disagreement_counts, review_cost)
        for name in ("value_caught", "net_saving"):
            if name in model_metrics:
                values = model_metrics[name].value, other_metrics[name].value
                yield _PairedMetric(name, *values, disagreement_metrics[name].error)

    def _compare_gini(self) -> Iterator[_PairedMetric]:
        """Yield Gini, if both models are scorecards and both classes occur.

        Gini is not a sum over rows, so its error comes from a leave-one-bucket-out jackknife.
        """
        ginis = []
        for _, bucket_sums in map(KeyedSums.get_sorted, self._score_sums):
            total_sums = bucket_sums.sum(axis=1, keepdims=True)
            if not total_sums.sum(axis=(0, 1)).all():
                return
            samples = np.concatenate([total_sums, total_sums - bucket_sums], axis=1)
            ginis.append(compute_gini_from_histograms(samples[..., 1], samples[..., 0]))
        error = sqrt((_BUCKET_COUNT - 1) * np.var(ginis[0][1:] - ginis[1][1:]))
        yield _PairedMetric("gini", ginis[0][0], ginis[1][0], error)
