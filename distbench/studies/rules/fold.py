"""The protocol on one fold: fit a learner, set its threshold on select, and measure its alerts.

Cross-validation, tuning and `ship` all use these steps. They differ in the part that is held out:
"test", "validate" or none.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from distbench.data.dataset import Dataset, Rows
from distbench.data.guard import LeakGuard
from distbench.learners import catalog
from distbench.learners.baselines.decision_tree import DecisionTree
from distbench.learners.protocol import Choice, Learner
from distbench.metrics.operating_point import flag_alerts
from distbench.model.scorers import Scorer
from distbench.studies.rules.fixed_baselines import FixedScoreLearner
from distbench.studies.rules.live_rules import exclude_live_alerts
from distbench.studies.rules.scoring import (
    compute_alert_threshold,
    compute_checked_scores,
    compute_flagged_share,
)


@dataclass(frozen=True)
class Fold:
    """The row indices of one split, and the share of cases that each budget allows."""

    parts: Mapping[str, np.ndarray]
    # Shares of the select rows that no live rule flags, after any `confidence` margin.
    select_rates: tuple[float, ...]
    test_rates: tuple[float, ...]  # shares of all rows of the last part
    by_amount: bool = False
    full_rates: tuple[float, ...] = ()  # with `confidence`: `select_rates` before the margin
    strict: bool = False  # with `confidence`: no threshold may exceed its `select_rates` entry

    @property
    def rates(self) -> tuple[float, ...]:
        """All rates for which a learner selects a model. A `rate_index` refers to this tuple."""
        return self.select_rates + self.full_rates

    def build_select_rows(self, guard: LeakGuard) -> list[Rows]:
        """Return the select rows for each of `rates`. They differ only in `strict_budget`."""
        rows = guard.rows("select")
        constrained = replace(rows, strict_budget=self.strict)
        return [constrained] * len(self.select_rates) + [rows] * len(self.full_rates)

    def make_guard(self, dataset: Dataset) -> LeakGuard:
        """Return a leak guard over the rows of `parts` that no live rule flags."""
        return LeakGuard(dataset, exclude_live_alerts(dataset, self.parts), self.by_amount)


class Generation(NamedTuple):
    """The output of a learner's generate step, and its duration."""

    candidates: Any
    seconds: float


def needs_reference_size(learner: object) -> bool:
    """Return whether `learner` takes its size limit from another learner's model."""
    return isinstance(learner, DecisionTree) and learner.conditions is None


def fit_choices(
    guard: LeakGuard,
    learner: Learner,
    seed: int,
    fold: Fold,
    sizes: Sequence[int] | None = None,
) -> list[Choice]:
    """Run the generate step once, then the select step for each of `fold.rates`."""
    generation = run_generate(guard, learner, seed)
    select_choice = make_selector(guard, learner, generation, fold, sizes)
    return [select_choice(rate_index) for rate_index in range(len(fold.rates))]


def run_generate(guard: LeakGuard, learner: Learner, seed: int) -> Generation:
    """Run and time the generate step of `learner`. Library imports are not timed."""
    catalog.load_libraries(learner)
    start = perf_counter()
    candidates = learner.generate(guard.rows("generate"), seed)
    return Generation(candidates, perf_counter() - start)


def make_selector(
    guard: LeakGuard,
    learner: Any,
    generation: Generation,
    fold: Fold,
    sizes: Sequence[int] | None,
) -> Callable[[int], Choice]:
    """Return a function that runs the select step of `learner` for an index into `fold.rates`.

    `sizes` is the condition limit per rate, for a learner that `needs_reference_size`.
    """
    select_rows = fold.build_select_rows(guard)

    def select_choice(rate_index: int) -> Choice:
        start, sized_learner = perf_counter(), learner
        if sizes and needs_reference_size(learner):
            sized_learner = replace(learner, conditions=max(1, sizes[rate_index]))
        rows, rate = select_rows[rate_index], fold.rates[rate_index]
        selection = sized_learner.select(generation.candidates, rows, rate)
        choice = selection if isinstance(selection, Choice) else Choice(selection)
        seconds = generation.seconds + perf_counter() - start
        return replace(choice, facts={**choice.facts, "seconds": seconds})

    return select_choice


@dataclass(frozen=True, eq=False)
class PartAlerts:
    """A model's alerts on one part. Rates are shares of all its rows, including live alerts."""

    rows: Rows  # without features
    mask: np.ndarray  # False where a live rule already flags the row

    @property
    def alert_rate(self) -> float:
        return compute_flagged_share(self.rows.weight, self.mask)

    @property
    def recall(self) -> float:
        return compute_flagged_share(self.rows.weight * self.rows.y, self.mask)

    @property
    def objective_recall(self) -> float:
        """The recall by amount if that is maximised, otherwise by count."""
        return compute_flagged_share(self.rows.gain, self.mask)


class ThresholdMeasurement(NamedTuple):
    """A threshold that was set on the select rows, and its alerts by part name."""

    threshold: float | None
    alerts: Mapping[str, PartAlerts]


class ThresholdEvaluator:
    """Sets a fitted model's threshold on select, and applies it unchanged to a held-out part."""

    def __init__(
        self, dataset: Dataset, guard: LeakGuard, fold: Fold, held_out_part: str | None = None
    ) -> None:
        self._rates = fold.rates
        self._select_rows = fold.build_select_rows(guard)
        # Only rows that no live rule flags are scored, but metrics are shares of all rows.
        self.scored_rows = {"select": self._select_rows[0]}
        if held_out_part:
            self.scored_rows[held_out_part] = guard.rows(held_out_part)
        label_dataset, is_unflagged = dataset.drop_features(), ~dataset.live_alerts
        parts = {name: fold.parts[name] for name in self.scored_rows}
        self.is_scored = {name: is_unflagged[indices] for name, indices in parts.items()}
        self.all_rows = {
            name: label_dataset.rows(indices, fold.by_amount) for name, indices in parts.items()
        }

    def score_parts(self, model: Scorer) -> dict[str, np.ndarray]:
        """Return the scores of `model` on `scored_rows`, by part name."""
        return {
            name: compute_checked_scores(model, rows) for name, rows in self.scored_rows.items()
        }

    def measure_model(
        self, model: Scorer, rate_index: int, scores: Mapping[str, np.ndarray] | None = None
    ) -> ThresholdMeasurement:
        """Return the threshold of `model` for `fold.rates[rate_index]`, and the resulting alerts.

        Pass the result of `score_parts(model)` as `scores` to reuse it across rates.
        """
        scores = scores or self.score_parts(model)
        threshold: float | None
        if isinstance(model, FixedScoreLearner) and model.threshold is not None:
            threshold = model.threshold
        else:
            rate, select_rows = self._rates[rate_index], self._select_rows[rate_index]
            threshold = compute_alert_threshold(model, scores["select"], rate, select_rows)
        alerts = {}
        for name, is_scored in self.is_scored.items():
            mask = np.zeros(len(is_scored), dtype=bool)
            mask[is_scored] = flag_alerts(scores[name], threshold)
            alerts[name] = PartAlerts(self.all_rows[name], mask)
        return ThresholdMeasurement(threshold, alerts)
