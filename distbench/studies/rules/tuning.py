"""Hyperparameter tuning on a fold's generate and select rows. Test rows are never read."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from distbench.core.errors import InputError
from distbench.data.dataset import Dataset
from distbench.data.guard import LeakGuard
from distbench.data.sampling import sample_dataset
from distbench.data.splits import RowSplit, outer_folds
from distbench.engine.graph import Maybe, Outcome, Shared, Task
from distbench.learners.protocol import Choice, Learner
from distbench.learners.spaces import TuningTrial
from distbench.metrics.budget import Budget
from distbench.metrics.operating_point import compute_recall_in_budget
from distbench.model.scorers import measure_model_size
from distbench.studies.rules.fold import (
    Fold,
    Generation,
    ThresholdEvaluator,
    make_selector,
    needs_reference_size,
    run_generate,
)
from distbench.studies.rules.fold_tasks import (
    FoldResult,
    evaluate_choices,
    get_model_sizes,
    run_learner,
)
from distbench.studies.rules.live_rules import exclude_live_alerts

_INNER_FOLD_COUNT = 3
_MAX_TRIAL_ROWS = 20_000  # exceeded only if needed to include 200 positives
_TARGET_VALIDATION_POSITIVES = 300  # no more inner folds are added once this is reached


class TrialScore(NamedTuple):
    """The validation result of one trial at one budget."""

    recall_in_budget: float  # mean over the inner folds; by amount if that is maximised
    conditions: float  # maximum over the inner folds; NaN for an opaque model


type TrialScores = Mapping[int, Sequence[TrialScore]]  # by trial index, then by budget index
# A family is the trials with one `generate_group`. Its item is None if its task failed.
type FamilyScores = Sequence[TrialScores | None]


def make_inner_folds(dataset: Dataset, fold: Fold, seed: int, gap_days: float) -> list[Fold]:
    """Split the training rows of `fold` into generate, select and validate parts.

    The method is that of the outer folds, so dates, entities and `gap_days` are respected.
    """
    parts = exclude_live_alerts(dataset, fold.parts)
    train_indices = np.sort(np.concatenate([parts["generate"], parts["select"]]))
    date = None if dataset.date is None else dataset.date[train_indices]
    group = None if dataset.group is None else dataset.group[train_indices]
    empty_frame = pd.DataFrame(index=pd.RangeIndex(len(train_indices)))
    labels = Dataset(empty_frame, dataset.y[train_indices], train_indices, date=date, group=group)
    sample = sample_dataset(labels, _MAX_TRIAL_ROWS)
    # Including the test part makes the leak guard verify that no inner part overlaps it.
    test_part = {name: rows for name, rows in parts.items() if name == "test"}
    budget_rates = fold.full_rates or fold.select_rates
    folds, positive_count = [], 0
    for split in reversed(_make_inner_splits(sample, seed, gap_days)):  # the latest period first
        rows = (sample.row[part] for part in split.parts.values())
        inner_parts = dict(zip(("generate", "select", "validate"), rows, strict=True)) | test_part
        folds.append(replace(fold, parts=inner_parts, test_rates=budget_rates, full_rates=()))
        positive_count += dataset.y[inner_parts["validate"]].sum()
        if positive_count >= _TARGET_VALIDATION_POSITIVES:
            break
    return folds


def _make_inner_splits(dataset: Dataset, seed: int, gap_days: float) -> list[RowSplit]:
    """Return as many splits as `dataset` supports, up to `_INNER_FOLD_COUNT`."""
    min_fold_count = 2 if dataset.date is None else 1
    for fold_count in range(_INNER_FOLD_COUNT, min_fold_count, -1):
        with suppress(InputError):
            return outer_folds(dataset, fold_count, seed, gap_days)
    try:
        return outer_folds(dataset, min_fold_count, seed, gap_days)
    except InputError as error:
        message = f"The training rows cannot be split again for `tune`. {error}"
        raise InputError(message, config_keys=["tune"]) from None


@dataclass(frozen=True)
class LearnerTasks:
    """The task that computes one learner's results on one fold, and its tuning tasks."""

    task: Task
    prerequisites: Sequence[Task] = ()
    trials: Sequence[tuple[TuningTrial, Task]] = ()

    def iter_trial_rows(
        self, outcomes: Mapping[Task, Outcome], budgets: Sequence[Budget]
    ) -> Iterator[dict[str, Any]]:
        """Yield a row of the `trials` table for each budget and trial."""
        if not self.trials:
            return
        fold_results = outcomes[self.task].value
        for budget_index, budget in enumerate(budgets):
            best_index = fold_results[budget_index].metadata["trial"] if fold_results else None
            for trial_index, (trial, task) in enumerate(self.trials):
                outcome = outcomes[task]
                score = TrialScore(np.nan, np.nan)
                if outcome.value:
                    score = outcome.value[trial_index][budget_index]
                yield {
                    "budget": float(budget),
                    "trial": trial_index,
                    "settings": trial.settings_json,
                    **score._asdict(),
                    "chosen": trial_index == best_index,
                    "error": outcome.error,
                    "seconds": outcome.seconds,
                }


@dataclass(frozen=True)
class FoldTaskBuilder:
    """Builds the learner tasks of one fold."""

    dataset: Shared
    fold: Shared
    inner_folds: Shared
    max_conditions: int | None
    timeout: float | None

    def build_learner_tasks(
        self,
        name: str,
        trials: Sequence[TuningTrial],
        seed: int,
        cost: float,
        size_reference: LearnerTasks | None,
    ) -> LearnerTasks:
        """Return the tasks that fit a learner, and tune it if there are several `trials`.

        A decision tree is pruned to the size of the models of `size_reference`.
        """
        needs_size = any(needs_reference_size(trial.learner) for trial in trials)
        reference_task = size_reference.task if size_reference and needs_size else None
        args: tuple[Any, ...]
        if len(trials) == 1:
            reference_results = Maybe(reference_task) if reference_task else None
            args = (self.dataset, self.fold, trials[0].learner, seed, reference_results)
            return LearnerTasks(Task(name, run_learner, args, cost, self.timeout))
        size_tasks, sizes = [], None
        if reference_task:
            size_task = Task(f"{name} sizes", get_model_sizes, (reference_task,), 0.01)
            size_tasks, sizes = [size_task], Maybe(size_task)
        family_tasks = self.build_trial_tasks(name, trials, seed, cost, sizes)
        scores = [Maybe(task) for task in family_tasks.values()]
        args = (self.dataset, self.fold, trials, seed, scores, self.max_conditions, sizes)
        final_task = Task(name, run_tuned, args, cost, self.timeout)
        return LearnerTasks(
            final_task,
            [*size_tasks, *family_tasks.values()],
            [(trial, family_tasks[trial.generate_group]) for trial in trials],
        )

    def build_trial_tasks(
        self,
        name: str,
        trials: Sequence[TuningTrial],
        seed: int,
        cost: float,
        sizes: Maybe | Sequence[int] | None,
    ) -> dict[int, Task]:
        """Return one task per trial family. The trials of a family share one generate step."""
        families: dict[int, dict[int, Learner]] = {}
        for trial_index, trial in enumerate(trials):
            families.setdefault(trial.generate_group, {})[trial_index] = trial.learner
        tasks = {}
        for family, learners in families.items():
            args = (self.dataset, self.inner_folds, learners, seed, sizes)
            tasks[family] = Task(f"{name} trial {family}", run_trials, args, cost, self.timeout)
        return tasks


def run_trials(
    dataset: Dataset,
    folds: Sequence[Fold],
    learners: Mapping[int, Learner],
    seed: int,
    sizes: Sequence[int] | None,
) -> TrialScores:
    """Return the validation scores of `learners`, one trial family, aggregated over `folds`."""
    fold_scores: dict[int, list[list[TrialScore]]] = {trial_index: [] for trial_index in learners}
    for fold in folds:
        guard = fold.make_guard(dataset)
        generation = run_generate(guard, learners[min(learners)], seed)
        evaluator = ThresholdEvaluator(dataset, guard, fold, "validate")
        for trial_index, learner in learners.items():
            select_choice = make_selector(guard, learner, generation, fold, sizes)
            budget_scores = _iter_validation_scores(evaluator, fold, select_choice)
            fold_scores[trial_index].append(list(budget_scores))
    # The transpose turns (fold, budget, field) into (budget, field, fold).
    return {
        trial_index: [
            TrialScore(float(recalls.mean()), float(conditions.max()))
            for recalls, conditions in np.transpose(np.array(scores), (1, 2, 0))
        ]
        for trial_index, scores in fold_scores.items()
    }


def _iter_validation_scores(
    evaluator: ThresholdEvaluator, fold: Fold, select_choice: Callable[[int], Choice]
) -> Iterator[TrialScore]:
    """Yield one trial's score on the validate part of the inner `fold`, for each budget."""
    for budget_index, budget_rate in enumerate(fold.test_rates):
        model = select_choice(budget_index).model
        alerts = evaluator.measure_model(model, budget_index).alerts["validate"]
        recall = compute_recall_in_budget(alerts.objective_recall, alerts.alert_rate, budget_rate)
        size = measure_model_size(model)
        yield TrialScore(np.nan_to_num(recall), np.nan if size is None else size)


def run_tuned(
    dataset: Dataset,
    fold: Fold,
    trials: Sequence[TuningTrial],
    seed: int,
    scores: FamilyScores,
    max_conditions: int | None,
    sizes: Sequence[int] | None = None,
) -> list[FoldResult]:
    """Return one result per budget, each from the best trial for that budget."""
    guard = fold.make_guard(dataset)
    choices = fit_best_trials(guard, fold, trials, seed, scores, max_conditions, sizes)
    return evaluate_choices(dataset, guard, fold, choices)


def fit_best_trials(
    guard: LeakGuard,
    fold: Fold,
    trials: Sequence[TuningTrial],
    seed: int,
    scores: FamilyScores,
    max_conditions: int | None,
    sizes: Sequence[int] | None,
) -> list[Choice]:
    """Return, for each of `fold.rates`, the model of the best trial within `max_conditions`.

    If no trial is within the limit, the best trial is used unchanged, and the results mark it as
    too large.
    """

    @cache
    def generate_family(family: int) -> Generation:
        return run_generate(guard, trials[family].learner, seed)

    @cache
    def get_selector(trial_index: int) -> Callable[[int], Choice]:
        trial = trials[trial_index]
        generation = generate_family(trial.generate_group)
        return cache(make_selector(guard, trial.learner, generation, fold, sizes))

    def is_within_size_limit(size: float | None) -> bool:
        return not (max_conditions and size and size > max_conditions)

    def select_best_trial(rate_index: int) -> int:
        trial_scores = {
            trial_index: score[rate_index]
            for family in scores
            if family
            for trial_index, score in family.items()
        }
        ranking = sorted(
            trial_scores, key=lambda index: (-trial_scores[index].recall_in_budget, index)
        )
        for trial_index in ranking:
            if is_within_size_limit(trial_scores[trial_index].conditions):
                model = get_selector(trial_index)(rate_index).model
                if is_within_size_limit(measure_model_size(model)):
                    return trial_index
        # If every trial failed, trial 0 is refitted so that its error is reported.
        return ranking[0] if ranking else 0

    best_trials = [select_best_trial(index) for index in range(len(fold.select_rates))]
    choices = []
    for rate_index in range(len(fold.rates)):
        trial_index = best_trials[rate_index % len(best_trials)]
        choice = get_selector(trial_index)(rate_index)
        metadata = {
            **choice.facts,
            "trial": trial_index,
            "tuned": trials[trial_index].settings_json,
        }
        choices.append(replace(choice, facts=metadata))
    return choices
