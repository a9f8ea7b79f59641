"""Accumulates the sufficient statistics of all evaluation metrics in one streaming pass."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import chain
from math import nan
from typing import Any

import numpy as np
import pandas as pd

from distbench.core.errors import InputError
from distbench.evaluation import metric_sums
from distbench.evaluation.accumulation.comparison import ModelComparison
from distbench.evaluation.accumulation.roles import ParsedChunk, RoleReader
from distbench.evaluation.decisions import Decisions, RuleAlertSums, compute_decisions
from distbench.evaluation.drift import DistributionShift, InputBins, build_input_shift
from distbench.evaluation.effects import EffectSample
from distbench.evaluation.grouping import build_grouping, count_values
from distbench.evaluation.groups import GroupSums
from distbench.evaluation.metric_sums import (
    CASES,
    LABELLED,
    ROWS,
    SQUARES,
    SUMS_SHAPE,
    KeyedSums,
    ScoredRows,
)
from distbench.evaluation.settings import EvaluationSettings
from distbench.metrics import estimates
from distbench.metrics.estimates import JACKKNIFE_BUCKET_COUNT
from distbench.metrics.volume import WorkingDays, infer_days_per_date
from distbench.model.batch_validation.validator import BatchValidator
from distbench.model.columns import Columns
from distbench.model.inputs import Contract
from distbench.model.protocol import SavedModel

_FIRST_MONDAY = 4  # 1970-01-05, in days since 1970-01-01


class EvaluationAccumulator:
    """Scores all `frames` with `model` on construction, and holds the resulting sums.

    `comparison_model`, if given, scores the same rows. `adapt_contract` adapts a contract to the
    number format of `frames`. `reopen_frames` reads the same rows again; it is called only if there
    are protected columns. Raises InputError if there are no rows.
    """

    def __init__(
        self,
        model: SavedModel,
        frames: Iterator[pd.DataFrame],
        settings: EvaluationSettings,
        comparison_model: SavedModel | None,
        adapt_contract: Callable[[Contract], Contract],
        reopen_frames: Callable[[], Iterator[pd.DataFrame]],
    ) -> None:
        first_frame = next(frames)
        self.model = model
        self.settings = settings
        self.roles = RoleReader(model.contract, settings, list(first_frame.columns), adapt_contract)
        self.validator = BatchValidator(model.contract)

        self.total_sums = np.zeros(SUMS_SHAPE)
        self.daily_sums = KeyedSums(*SUMS_SHAPE)
        self.band_sums = KeyedSums(*SUMS_SHAPE)
        self.score_sums = KeyedSums(3, 2)
        self.period_score_sums: dict[int, KeyedSums] = defaultdict(lambda: KeyedSums(3, 2))
        self._score_bucket_sums = KeyedSums(3, JACKKNIFE_BUCKET_COUNT)
        self._rule_sums = RuleAlertSums(model)

        self._inputs = InputBins.list_for_contract(model.contract)
        self._input_cases = {bins: np.zeros(len(bins.reference_shares)) for bins in self._inputs}
        self._input_bucket_cases = {
            bins: np.zeros((len(bins.reference_shares), JACKKNIFE_BUCKET_COUNT))
            for bins in self._inputs
        }
        self._effect_sample = EffectSample(model, self._inputs)
        self.groups = self._create_groups(reopen_frames()) if self.roles.protected else []
        self.comparison: ModelComparison | None = None
        if comparison_model is not None:
            other_contract = adapt_contract(comparison_model.contract)
            self.comparison = ModelComparison(comparison_model, other_contract, settings.cutoff)

        self._contract = adapt_contract(model.contract)
        for chunk in self.roles.read_chunks(chain([first_frame], frames)):
            self._add_chunk(chunk)
        if not self.total_sums.any():
            raise InputError("The table has no data rows.")

    @property
    def effective_row_count(self) -> float:
        """Kish's effective sample size: the number of unweighted rows with the same variance."""
        weight_sum = metric_sums.sum_measure(self.total_sums, CASES)
        return weight_sum**2 / metric_sums.sum_measure(self.total_sums, SQUARES)

    @property
    def event_counts(self) -> np.ndarray:
        """The unweighted numbers of negative and of positive rows."""
        return self.total_sums[:, LABELLED, ROWS].sum(axis=0)

    def compute_rule_metrics(self) -> dict[str, dict[str, Any]]:
        """Return the metrics of each rule by its text; empty if the model lists no rules."""
        return self._rule_sums.compute_metrics(self.total_sums)

    def build_score_shift(
        self,
        bin_names: list[str],
        reference_shares: np.ndarray,
        reference_row_count: float,
        cases: np.ndarray,
    ) -> DistributionShift:
        """Return the shift of the score, given the current `cases` in each of its bins."""
        design_effect = metric_sums.compute_design_effect(*self.total_sums)
        return DistributionShift(
            name="(score)",
            bins=bin_names,
            reference_shares=reference_shares,
            reference_row_count=reference_row_count,
            current_shares=cases / cases.sum(),
            current_row_count=self.effective_row_count / design_effect,
            gap_bins=(),
        )

    def compute_input_shifts(self) -> list[DistributionShift]:
        """Return the shift from the training distribution of each input that has a profile."""
        effects = self._effect_sample.compute_effects()
        shifts = []
        for bins, cases in self._input_cases.items():
            effect = effects.get(bins.column.name, nan)
            shift = build_input_shift(bins, cases, effect, self.effective_row_count)
            shifts.append(shift.apply_design_effect(self._input_bucket_cases[bins]))
        return shifts

    @cached_property
    def error_inflation(self) -> dict[str, float]:
        """The factor, where above 1, by which clustering by entity raises Gini's and KS's error."""
        sums = self.score_sums.get_sorted()[1][:, LABELLED]
        bucket_sums = self._score_bucket_sums.get_sorted()[1][:, LABELLED]
        estimators = {"gini": estimates.estimate_gini, "ks": estimates.estimate_ks}
        factors = {}
        for name, clustered_error in estimates.compute_jackknife_errors(bucket_sums).items():
            independent_error = estimators[name](sums[..., 0], sums[..., 1]).error
            if clustered_error > independent_error > 0:
                factors[name] = clustered_error / independent_error
        return factors

    @cached_property
    def _daily_volume(self) -> tuple[np.ndarray, np.ndarray, float]:
        """The sorted dates, the cases on each, and the number of days that one date represents."""
        days, counts = self.daily_sums.get_sorted()
        dates = days.astype("datetime64[D]")
        return dates, counts[..., CASES].sum(axis=(1, 2)), infer_days_per_date(dates)

    def compute_cases_per_day(self, default_span: float, date_slice: slice = slice(None)) -> float:
        """Return the mean cases per day over `date_slice` of the sorted dates.

        `default_span` is the number of days per date if the data has only one date.
        """
        dates, cases, inferred_span = self._daily_volume
        span = inferred_span if len(dates) > 1 else default_span
        days = WorkingDays.from_dates(dates[date_slice], cases[date_slice], span)
        return days.compute_daily_mean(cases[date_slice])

    def compute_period_starts(self, day: np.ndarray) -> np.ndarray:
        """Return the first day of the period of each `day`, both in days since 1970-01-01."""
        if (period := self.settings.period) in ("day", "week"):
            return day - (day - _FIRST_MONDAY) % (7 if period == "week" else 1)
        month = day.astype("datetime64[D]").astype("datetime64[M]").astype(int)
        month -= month % (3 if period == "quarter" else 1)
        return month.astype("datetime64[M]").astype("datetime64[D]").astype(int)

    def _create_groups(self, frames: Iterator[pd.DataFrame]) -> list[GroupSums]:
        """Return empty sums for each protected column, grouped by a separate pass over `frames`."""
        row_counts = {name: Counter[str | None]() for name in self.roles.protected}
        for frame in frames:
            for name, counts in row_counts.items():
                counts.update(count_values(Columns(frame).get_raw_column(name)))
        keys = self.roles.grouping_keys
        return [
            GroupSums(name, build_grouping(name, counts, keys), self._inputs)
            for name, counts in row_counts.items()
        ]

    def _add_chunk(self, chunk: ParsedChunk) -> None:
        """Score `chunk` and add it to every sum."""
        columns = Columns(chunk.frame, self._contract)
        decisions = compute_decisions(self.model, columns, self.settings.cutoff)
        scored = ScoredRows(
            flagged=decisions.flagged,
            outcome=chunk.outcome,
            weight=chunk.weight,
            amount=chunk.amount,
            probability=decisions.probability,
            bucket=chunk.bucket,
        )
        self.total_sums += scored.sum_all()
        self.score_sums.add_sums(*metric_sums.sum_by_score(decisions.risk, scored))
        self._rule_sums.add_rows(columns, scored)
        self.validator.add_rows(columns)
        if decisions.band is not None:
            self._add_band_sums(decisions.band, decisions.risk, scored)
        if chunk.day is not None:
            self._add_dated_sums(chunk.day, decisions, scored)
        self._add_input_sums(columns, scored)
        if self.comparison:
            self.comparison.add_rows(chunk.frame, decisions, scored)

    def _add_band_sums(self, band: np.ndarray, risk: np.ndarray, scored: ScoredRows) -> None:
        """Add rows to the sums by `band`, and by `risk` and bucket for `error_inflation`."""
        band_count = int(band.max()) + 1
        self.band_sums.add_sums(np.arange(band_count), scored.sum_by_index(band, band_count))
        if scored.bucket is not None:
            score_index, distinct_scores = pd.factorize(risk)
            flat_index = score_index * 3 + scored.outcome
            sums = scored.sum_by_bucket(flat_index, 3 * len(distinct_scores))
            sums = sums.reshape(-1, 3, JACKKNIFE_BUCKET_COUNT)
            self._score_bucket_sums.add_sums(distinct_scores, sums)

    def _add_dated_sums(self, day: np.ndarray, decisions: Decisions, scored: ScoredRows) -> None:
        """Add rows to the sums by `day`, and by period and score if they have probabilities."""
        day_index, distinct_days = pd.factorize(day)
        self.daily_sums.add_sums(distinct_days, scored.sum_by_index(day_index, len(distinct_days)))
        if decisions.probability is not None:
            starts = self.compute_period_starts(distinct_days)[day_index]
            for rows in pd.Series(starts).groupby(starts).indices.values():
                scores = self.period_score_sums[starts[rows[0]]]
                scores.add_sums(*metric_sums.sum_by_score(decisions.risk, scored, rows))

    def _add_input_sums(self, columns: Columns, scored: ScoredRows) -> None:
        """Add rows to the effect sample, and to the sums by input bin and by protected group."""
        self._effect_sample.add_rows(columns, scored.weight)
        bin_indices = {}
        for bins, cases in self._input_cases.items():
            bin_index = bins.assign_bins(columns)
            cases += np.bincount(bin_index, scored.weight, len(cases))
            self._input_bucket_cases[bins] += scored.sum_by_bucket(bin_index, len(cases))
            bin_indices[bins.column.name] = bin_index.astype(np.uint16)
        for groups in self.groups:
            groups.add_rows(columns.get_raw_column(groups.name), scored, bin_indices)
