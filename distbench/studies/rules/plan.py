"""Builds the task graph of the rules study for one dataset."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from distbench.core.errors import InputError
from distbench.core.optional_imports import LibraryUnavailableError
from distbench.data.dataset import Dataset
from distbench.data.splits import RowSplit, count_repeated_rows, outer_folds
from distbench.engine.graph import Graph, Outcome, Shared, Task
from distbench.engine.seeds import derive_seed
from distbench.evaluation.groups import build_proxy_table
from distbench.learners import catalog
from distbench.learners.catalog import LearnerSpec
from distbench.learners.spaces import TuningTrial, build_trials
from distbench.metrics.formatting import format_percent
from distbench.studies.results import DatasetResults
from distbench.studies.rules import tables
from distbench.studies.rules.budgets import (
    apply_confidence_margin,
    compute_budget_rates,
    compute_spare_rates,
)
from distbench.studies.rules.config import RulesSettings
from distbench.studies.rules.fixed_baselines import build_score_views, get_incumbent_names
from distbench.studies.rules.fold import Fold
from distbench.studies.rules.fold_tasks import FoldResult, run_ablations, run_learner
from distbench.studies.rules.live_rules import build_live_table, exclude_live_alerts
from distbench.studies.rules.scoring import AlertImpactEvaluator
from distbench.studies.rules.tables import FoldKey, LearnerOutcome
from distbench.studies.rules.tuning import FoldTaskBuilder, LearnerTasks, make_inner_folds
from distbench.training.cards.limits import resolve_directions

STEERED = "steered_rules"


def build_rules_graph(
    dataset: Dataset,
    settings: RulesSettings,
    seeds: Sequence[int],
    *,
    gap_days: float = 0,
    timeout: float | None = None,
) -> Graph[DatasetResults]:
    """Return a graph with one task per seed, fold and learner, plus trial and ablation tasks.

    `gap_days` separates consecutive parts of a date-based split. `timeout` is in seconds per task.
    """
    splits = {
        FoldKey(seed, fold_index): split
        for seed in seeds
        for fold_index, split in enumerate(outer_folds(dataset, settings.folds, seed, gap_days))
    }
    score_views = {
        name: (Shared(view), score_learner)
        for name, (view, score_learner) in build_score_views(dataset).items()
    }
    dataset = prepare_dataset(dataset, settings)
    shared_dataset, label_dataset = Shared(dataset, given_away=True), dataset.drop_features()
    repeated_row_counts = count_repeated_rows(dataset, splits.values())
    proxies = build_proxy_table(dataset)
    incumbents = get_incumbent_names(dataset)
    if clashing_labels := {*incumbents} & {spec.label for spec in settings.learners}:
        raise InputError(
            f"The learner label {clashing_labels.pop()!r} is taken by the incumbent column."
        )
    unavailable_reasons = {
        spec.label: reason
        for spec in settings.learners
        if (reason := catalog.find_missing_package(spec))
    }
    trainable_specs = [
        spec
        for spec in settings.learners
        if spec.label not in unavailable_reasons and not spec.is_fixed_baseline
    ]
    trials_by_label = {spec.label: list_learner_trials(spec, settings) for spec in trainable_specs}
    folds = {key: make_fold(dataset, split, settings) for key, split in splits.items()}
    learner_tasks: dict[tuple[str, FoldKey], LearnerTasks] = {}
    ablations: dict[FoldKey, Task] = {}
    reference_spec = get_size_reference_learner(settings)
    is_tuned = any(len(learner_trials) > 1 for learner_trials in trials_by_label.values())

    for key, fold in folds.items():
        shared_fold = Shared(fold)
        shared_inner_folds = Shared(
            make_inner_folds(dataset, fold, derive_seed(*key, "tune"), gap_days) if is_tuned else []
        )
        builder = FoldTaskBuilder(
            shared_dataset, shared_fold, shared_inner_folds, settings.max_conditions, timeout
        )
        # Plan the size reference first, since other learners' tasks depend on it.
        for spec in sorted(trainable_specs, key=lambda spec: spec is not reference_spec):
            size_reference = (
                learner_tasks.get((reference_spec.label, key)) if reference_spec else None
            )
            name = f"{spec.label} {key}"
            cost = catalog.estimate_fold_seconds(spec, *dataset.X.shape)
            learner_trials, seed = trials_by_label[spec.label], derive_fit_seed(key, spec)
            learner_tasks[spec.label, key] = builder.build_learner_tasks(
                name, learner_trials, seed, cost, size_reference
            )
        for name, (view, score_learner) in score_views.items():
            args: tuple[Any, ...] = (view, shared_fold, score_learner, 0)
            learner_tasks[name, key] = LearnerTasks(
                Task(f"{name} {key}", run_learner, args, 0.01, timeout)
            )
        if settings.ablations:
            spec = reference_spec or LearnerSpec.model_validate(STEERED)
            learner = catalog.build_learner(settings.apply_candidate_limit(spec))
            args = (shared_dataset, shared_fold, learner, derive_fit_seed(key, spec))
            cost = 4 * catalog.estimate_fold_seconds(spec, *dataset.X.shape)
            ablations[key] = Task(f"ablations {key}", run_ablations, args, cost, timeout)

    def iter_learner_outcomes(outcomes: Mapping[Task, Outcome]) -> Iterator[LearnerOutcome]:
        evaluators = {
            key: AlertImpactEvaluator(label_dataset, fold.parts["test"], settings.review_cost)
            for key, fold in folds.items()
        }
        for name in [*(spec.label for spec in settings.learners), *incumbents]:
            metadata = {}
            if settings.monotone and name in trials_by_label:
                metadata["obeys_monotone"] = supports_monotone(trials_by_label[name][0].learner)
            max_conditions = None if name in incumbents else settings.max_conditions
            for key in folds:
                if name in unavailable_reasons:
                    yield LearnerOutcome(name, key, "unavailable", unavailable_reasons[name])
                    continue
                outcome = _to_learner_outcome(name, key, outcomes[learner_tasks[name, key].task])
                yield _add_derived_columns(outcome, evaluators[key], metadata, max_conditions)

    def collect_results(outcomes: Mapping[Task, Outcome]) -> DatasetResults:
        learner_outcomes = list(iter_learner_outcomes(outcomes))
        ablation_outcomes = _build_ablation_outcomes(
            {key: outcomes[task] for key, task in ablations.items()}
        )
        results = tables.build_dataset_results(
            label_dataset,
            settings.budgets,
            splits,
            repeated_row_counts,
            folds,
            learner_outcomes,
            incumbents,
        )
        optional_tables = {
            "live": build_live_table(label_dataset, settings.review_cost),
            "proxies": proxies,
        }
        optional_tables["trials"] = pd.DataFrame(
            {"learner": name, **key._asdict(), **row}
            for (name, key), task_group in learner_tasks.items()
            for row in task_group.iter_trial_rows(outcomes, settings.budgets)
        )
        results.warnings.extend(
            _iter_tuning_warnings(
                optional_tables["trials"], trainable_specs, trials_by_label, settings
            )
        )
        results.tables.update(
            {name: table for name, table in optional_tables.items() if len(table)}
        )
        if ablation_outcomes:
            results.tables["ablations"] = tables.build_results_table(
                ablation_outcomes, settings.budgets, label_dataset, folds
            )
        return results

    tasks = [task for fit in learner_tasks.values() for task in (*fit.prerequisites, fit.task)]
    return Graph([*tasks, *ablations.values()], collect_results)


def build_excluded_results(
    settings: RulesSettings, seeds: Sequence[int], reason: str
) -> DatasetResults:
    """Return the planned result rows of a skipped dataset, marked `excluded` with `reason`."""
    learner_outcomes = [
        LearnerOutcome(spec.label, FoldKey(seed, fold_index), "excluded", reason)
        for spec in settings.learners
        for seed in seeds
        for fold_index in range(settings.folds)
    ]
    return DatasetResults(
        {"results": tables.build_results_table(learner_outcomes, settings.budgets)}
    )


def prepare_dataset(dataset: Dataset, settings: RulesSettings) -> Dataset:
    """Return `dataset` with the configured monotone directions and without the fixed baselines.

    Removing the baselines keeps them out of the cache keys, so editing one refits no learner.
    """
    monotone = resolve_directions(settings.monotone, dataset.X)
    if settings.review_cost is not None and dataset.amount is None:
        raise InputError(
            "`review_cost` needs an `amount` column, because it is in the unit of that column.",
            config_keys=["review_cost", "amount"],
        )
    return replace(dataset, monotone=monotone, fixed_baselines={})


def supports_monotone(learner: object) -> bool:
    return getattr(learner, "obeys_monotone", False)


def make_fold(dataset: Dataset, split: RowSplit, settings: RulesSettings) -> Fold:
    """Return the `Fold` of `split`, with each budget converted to select and test rates.

    Raises `InputError` if a part has only one class after the live alerts are excluded.
    """
    by_amount = settings.maximise == "amount"
    if by_amount and dataset.amount is None:
        raise InputError(
            "`maximise: amount` needs an `amount` column.", config_keys=["maximise", "amount"]
        )
    select_indices, last_indices = split.parts["select"], list(split.parts.values())[-1]
    unflagged_parts = exclude_live_alerts(dataset, split.parts)
    if dataset.live_rule_alerts:
        _raise_if_single_class(dataset, unflagged_parts)
    select_rates = compute_budget_rates(settings.budgets, dataset, select_indices)
    full_rates = compute_spare_rates(select_rates, dataset, select_indices)
    test_rates = compute_budget_rates(settings.budgets, dataset, last_indices)
    fold = Fold(split.parts, full_rates, test_rates, by_amount)
    if settings.confidence is None:
        return fold
    reduced_rates = apply_confidence_margin(
        full_rates, dataset.case_weights[unflagged_parts["select"]], settings.confidence
    )
    return replace(fold, select_rates=reduced_rates, full_rates=full_rates, strict=True)


def _raise_if_single_class(dataset: Dataset, unflagged_parts: Mapping[str, np.ndarray]) -> None:
    for name, indices in unflagged_parts.items():
        y = dataset.y[indices]
        if y.all() or not y.any():
            absent_class = "negative" if y.any() else "positive"
            raise InputError(
                f"The live rules miss no {absent_class} among one fold's {name} rows, "
                "so additional rules cannot be fitted or evaluated on them."
            )


def derive_fit_seed(key: FoldKey, spec: LearnerSpec) -> int:
    return derive_seed(key.seed, key.fold, spec.seed_label)


def get_size_reference_learner(settings: RulesSettings) -> LearnerSpec | None:
    """Return the learner whose condition count limits that of a decision tree, if configured."""
    return next((spec for spec in settings.learners if spec.name == STEERED), None)


def list_learner_trials(spec: LearnerSpec, settings: RulesSettings) -> list[TuningTrial]:
    return build_trials(
        settings.apply_candidate_limit(spec), settings.tune, settings.max_conditions
    )


def _iter_tuning_warnings(
    trials_table: pd.DataFrame,
    specs: Sequence[LearnerSpec],
    trials_by_label: Mapping[str, Sequence[TuningTrial]],
    settings: RulesSettings,
) -> Iterator[str]:
    """Yield a warning for each learner with fewer trials than requested, or with failed trials."""
    for spec in specs:
        requested, trial_count = spec.tune or settings.tune, len(trials_by_label[spec.label])
        # `gbm_ceiling` runs its own hyperparameter search.
        if isinstance(requested, int) and trial_count < requested and spec.name != "gbm_ceiling":
            yield (
                f"{spec.label} has only {trial_count} of {requested} trials. "
                "Set a larger search space in that learner's `tune`."
            )
    if trials_table.empty:
        return
    for name, rows in trials_table.groupby("learner", sort=False):
        if len(errors := rows["error"][rows["error"].ne("")]):
            failed_share = format_percent(len(errors) / len(rows), 0)
            yield f"{failed_share} of the trials of {name} failed: {errors.iloc[0]}"


def _to_learner_outcome(learner: str, key: FoldKey, outcome: Outcome) -> LearnerOutcome:
    if outcome.error_type == LibraryUnavailableError.__name__:
        return LearnerOutcome(learner, key, "unavailable", outcome.error_message)
    return LearnerOutcome(learner, key, outcome.status, outcome.error, outcome.value)


def _add_derived_columns(
    learner_outcome: LearnerOutcome,
    evaluator: AlertImpactEvaluator,
    metadata: Mapping[str, Any],
    max_conditions: int | None,
) -> LearnerOutcome:
    """Return `learner_outcome` with `metadata` and the columns that are derived from its alerts.

    They are computed outside the tasks, so that changing `review_cost` refits nothing.
    """

    def add_columns(fold_result: FoldResult) -> FoldResult:
        columns = {**metadata, **evaluator.compute_metrics(fold_result.alert_indices)}
        if max_conditions and "conditions" in fold_result.metrics:
            columns["within_size"] = fold_result.metrics["conditions"] <= max_conditions
        if full_rate_metrics := fold_result.full_rate_metrics:
            columns["recall_without_confidence"] = full_rate_metrics["recall_in_budget"]
            columns["within_budget_without_confidence"] = full_rate_metrics["within_budget"]
        return replace(fold_result, metadata={**fold_result.metadata, **columns})

    if not learner_outcome.fold_results:
        return learner_outcome
    fold_results = [add_columns(fold_result) for fold_result in learner_outcome.fold_results]
    return replace(learner_outcome, fold_results=fold_results)


def _build_ablation_outcomes(outcomes: Mapping[FoldKey, Outcome]) -> list[LearnerOutcome]:
    """Split each fold's ablation outcome into one `LearnerOutcome` per arm."""
    if not outcomes:
        return []
    from distbench.learners.steered.ablations import ARMS

    return [
        replace(
            _to_learner_outcome(STEERED, key, outcome),
            fold_results=outcome.value and outcome.value[study, arm],
            labels={"study": study, "arm": arm},
        )
        for study, arm in ARMS
        for key, outcome in outcomes.items()
    ]
