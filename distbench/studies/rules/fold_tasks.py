"""The tasks that fit one learner on one outer fold and evaluate it on the test rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from distbench.data.dataset import Dataset
from distbench.data.guard import LeakGuard
from distbench.learners import catalog
from distbench.learners.protocol import Choice, Learner
from distbench.metrics.discrimination import compute_average_precision
from distbench.model.rule_model import RuleModel
from distbench.model.scorers import Model, Scorer
from distbench.studies.rules.fold import Fold, ThresholdEvaluator, fit_choices
from distbench.studies.rules.scoring import (
    RulesResultRow,
    build_working_days,
    compute_alert_metrics,
    compute_daily_metrics,
    compute_oracle_metrics,
    describe_model,
)


@dataclass(frozen=True)
class FoldResult:
    """A learner's result on one fold at one budget."""

    metrics: RulesResultRow
    metadata: Mapping[str, Any]  # the learner's extra columns, and `seconds`
    alert_indices: np.ndarray  # dataset indices of the flagged test rows
    model: RuleModel | None  # None if the model is opaque or too large to be readable
    # The metrics of each model on the learner's size curve, and whether it is the selected one.
    curve: list[tuple[RulesResultRow, bool]]
    full_rate_metrics: RulesResultRow | None = None  # with `confidence`: without its margin


def run_learner(
    dataset: Dataset,
    fold: Fold,
    learner: Learner,
    seed: int,
    reference_results: Sequence[FoldResult] | None = None,
) -> list[FoldResult]:
    """Fit `learner` on `fold`, and return one result per budget.

    A decision tree without a size limit is pruned to the model sizes of `reference_results`.
    """
    guard = fold.make_guard(dataset)
    sizes = None if reference_results is None else get_model_sizes(reference_results)
    choices = fit_choices(guard, learner, seed, fold, sizes)
    return evaluate_choices(dataset, guard, fold, choices)


def get_model_sizes(fold_results: Sequence[FoldResult]) -> list[int]:
    """Return the condition count of the model for each of `Fold.rates`."""
    metric_rows = [result.metrics for result in fold_results]
    metric_rows += [result.full_rate_metrics for result in fold_results if result.full_rate_metrics]
    return [int(metrics["conditions"]) for metrics in metric_rows]


def evaluate_choices(
    dataset: Dataset, guard: LeakGuard, fold: Fold, choices: Sequence[Choice]
) -> list[FoldResult]:
    """Return one test result per budget. `choices` has one fitted model per `fold.rates`."""
    builder, budget_count = _FoldResultBuilder(dataset, guard, fold), len(fold.select_rates)
    return [
        builder.build_result(budget_index, *choices[budget_index::budget_count])
        for budget_index in range(budget_count)
    ]


def run_ablations(
    dataset: Dataset, fold: Fold, learner: Any, seed: int
) -> dict[tuple[str, str], list[FoldResult]]:
    """Return one result per budget for each (study, arm) of the `steered_rules` ablations."""
    from distbench.learners.steered import ablations

    catalog.load_libraries(learner)
    guard, rates = fold.make_guard(dataset), fold.select_rates
    select_rows = fold.build_select_rows(guard)[0]
    fits = ablations.run_ablations(learner, guard.rows("generate"), select_rows, rates, seed)
    choices = {(study, arm, rate): choice for study, arm, rate, choice in fits}
    builder = _FoldResultBuilder(dataset, guard, fold)
    arms = dict.fromkeys(key[:2] for key in choices)
    return {
        arm: [builder.build_result(index, choices[*arm, rate]) for index, rate in enumerate(rates)]
        for arm in arms
    }


class _FoldResultBuilder:
    """Computes the `FoldResult` of fitted models on the test rows of one fold."""

    def __init__(self, dataset: Dataset, guard: LeakGuard, fold: Fold) -> None:
        self._guard, self._fold = guard, fold
        self._value_formats = dataset.origin.value_formats
        self._evaluator = ThresholdEvaluator(dataset, guard, fold, "test")
        self._days = build_working_days(dataset, fold.parts["test"])
        # Most learners return one model for all budgets, so the last model's scores are cached.
        # The scores of a whole size curve could take more memory than the dataset.
        self._cached_model: Scorer | None = None
        self._scores: Mapping[str, np.ndarray] = {}
        self._model_metrics: RulesResultRow = {}

    def build_result(
        self, budget_index: int, choice: Choice, full_rate_choice: Choice | None = None
    ) -> FoldResult:
        """Evaluate `choice` and, with `confidence`, the model selected without the margin."""
        full_rate_metrics = None
        if full_rate_choice:
            full_rate_metrics, _ = self._compute_metrics(
                full_rate_choice.model, budget_index, use_full_rate=True
            )
        metrics, alerts = self._compute_metrics(choice.model, budget_index)
        test_rows, is_unflagged = (
            self._evaluator.all_rows["test"],
            self._evaluator.is_scored["test"],
        )
        budget_rate = self._fold.test_rates[budget_index]
        metrics |= compute_oracle_metrics(test_rows, budget_rate, is_unflagged)
        metrics |= compute_daily_metrics(self._days, test_rows.weight * alerts)
        curve = [
            (self._compute_metrics(model, budget_index)[0], model == choice.model)
            for model in choice.curve
        ]
        rule_model = None
        if isinstance(choice.model, Model) and "model_text" in metrics:
            rule_model = RuleModel(choice.model, metrics["threshold"])
            train = self._guard.rows("generate", "select", features=rule_model.inputs)
            rule_model = rule_model.with_training_profile(train.X, train.weight, train.origin)
        alert_indices = self._fold.parts["test"][alerts]
        return FoldResult(
            metrics, choice.facts, alert_indices, rule_model, curve, full_rate_metrics
        )

    def _compute_metrics(
        self, model: Scorer, budget_index: int, use_full_rate: bool = False
    ) -> tuple[RulesResultRow, np.ndarray]:
        """Return the metrics of `model` at one budget, and its alert mask over the test part."""
        if model is not self._cached_model:
            self._cache_scores(model)
        rate_index = budget_index + (len(self._fold.select_rates) if use_full_rate else 0)
        threshold, alerts = self._evaluator.measure_model(model, rate_index, self._scores)
        select, test = alerts["select"], alerts["test"]
        metrics = compute_alert_metrics(test.rows, test.mask, self._fold.test_rates[budget_index])
        metrics["select_alert_rate"] = select.alert_rate
        metrics["select_recall"] = select.recall
        metrics["generalisation_gap"] = metrics["select_recall"] - metrics["recall"]
        return metrics | self._model_metrics | {"threshold": threshold}, test.mask

    def _cache_scores(self, model: Scorer) -> None:
        """Store the scores of `model`, and its metrics that do not depend on the threshold."""
        self._cached_model, self._scores = model, self._evaluator.score_parts(model)
        test_rows = self._evaluator.scored_rows["test"]
        precision = compute_average_precision(test_rows.y, self._scores["test"], test_rows.weight)
        self._model_metrics = {"average_precision": precision}
        self._model_metrics |= describe_model(model, self._value_formats)
