"""The interface of the assessment steps that depend on the kind of model."""

from collections.abc import Iterator, Mapping
from typing import Protocol

import numpy as np
import pandas as pd

from distbench.evaluation.checks import LimitCheck
from distbench.evaluation.drift import DistributionShift
from distbench.evaluation.metric_sums import KeyedSums
from distbench.evaluation.reference import ReferenceMetrics
from distbench.metrics.estimates import Estimate
from distbench.model.protocol import SavedModel


class ModelAssessor(Protocol):
    """Computes the metrics and checks of one kind of model from an `EvaluationAccumulator`."""

    reference: ReferenceMetrics

    def compute_metrics(
        self, counts: np.ndarray, scores: KeyedSums, date_slice: slice
    ) -> dict[str, Estimate]:
        """Return the metrics of one period from its `counts` and `scores`.

        `date_slice` selects the period from the sorted dates.
        """
        ...

    def compute_point_metrics(self, counts: np.ndarray) -> dict[str, float]:
        """Return the metrics of one period that have no confidence interval."""
        ...

    def build_checks(self, metrics: Mapping[str, Estimate]) -> Iterator[LimitCheck]:
        """Yield the performance checks, given the `metrics` of all rows."""
        ...

    def compute_score_shift(self) -> DistributionShift | None:
        """Return the shift of the score, or None if the model records no score distribution."""
        ...

    def build_tables(self) -> dict[str, pd.DataFrame]:
        """Return the tables that only this kind of model has, by name."""
        ...

    def describe_declined_rows(self) -> str:
        """Describe which rows count as declined; empty if the model raises its own alerts."""
        ...

    def describe_omissions(self) -> Iterator[str]:
        """Yield a sentence for each unavailable metric or default limit, with the reason."""
        ...

    def propose_recalibration(
        self, metrics: Mapping[str, Estimate], sha256: str | None
    ) -> SavedModel | None:
        """Return the model with a new threshold or calibration, or None if there is no valid one.

        `metrics` are those of all rows. `sha256` identifies the data in the new model's provenance.
        """
        ...
