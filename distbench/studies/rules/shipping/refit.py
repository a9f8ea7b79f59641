"""Refits a learner on all rows with the study's protocol, and computes per-rule statistics."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from distbench.core.errors import InputError
from distbench.data.dataset import Dataset
from distbench.data.splits import split_dataset
from distbench.engine.graph import Graph, Shared
from distbench.engine.seeds import derive_seed
from distbench.learners import catalog
from distbench.learners.catalog import LearnerSpec
from distbench.metrics import rule_quality
from distbench.metrics.budget import Budget
from distbench.metrics.operating_point import flag_alerts
from distbench.model.columns import Columns
from distbench.model.rule_model import MAX_READABLE_CONDITIONS, RuleModel
from distbench.model.scorers import Model, count_conditions, iter_rule_masks
from distbench.studies.rules.config import RulesSettings
from distbench.studies.rules.fold import Fold, ThresholdEvaluator, needs_reference_size
from distbench.studies.rules.plan import (
    get_size_reference_learner,
    list_learner_trials,
    make_fold,
    prepare_dataset,
)
from distbench.studies.rules.scoring import compute_flagged_share
from distbench.studies.rules.tuning import (
    FamilyScores,
    FoldTaskBuilder,
    fit_best_trials,
    make_inner_folds,
)
from distbench.studies.study import Study

# The share of rows in the generate part for each attempt. With dates, the split does not depend on
# the seed, so only a different share gives a different split.
_GENERATE_SHARES = (2 / 3, 0.62, 0.71, 0.58, 0.75, 0.54, 0.64, 0.69, 0.6, 0.73, 0.56, 0.5)


@dataclass(frozen=True)
class Refit:
    """A model fitted on all rows, with the metrics that are compared with cross-validation."""

    model: RuleModel
    alert_rate: float  # on all rows
    select_alert_rate: float
    select_budget_rate: float
    select_base_rate: float
    select_recall: float
    select_positives: int
    settings: Mapping[str, Any]  # the values selected by tuning or by `max_conditions`


def iter_refits(
    dataset: Dataset,
    settings: RulesSettings,
    spec: LearnerSpec,
    budget: Budget,
    study: Study,
    run_graph: Callable[[Graph[FamilyScores]], FamilyScores],
) -> Iterator[Refit]:
    """Yield one refit of `spec` for each generate/select split of all rows.

    The trials of a tuned learner run once, on the first split, through `run_graph`. Raises
    `InputError` if the learner is unavailable or its model is opaque.
    """
    seed, gap_days, scores = study.seeds[0], study.gap_days, dict[str, FamilyScores]()
    settings = settings.model_copy(update={"budgets": (budget,)})
    dataset = prepare_dataset(dataset, settings)

    def fit_learner(spec: LearnerSpec, fold: Fold, seed: int) -> tuple[Model, Mapping[str, Any]]:
        if reason := catalog.find_missing_package(spec):
            raise InputError(reason)
        learner_trials = list_learner_trials(spec, settings)
        size_reference = get_size_reference_learner(settings)
        sizes = None
        if size_reference and any(needs_reference_size(trial.learner) for trial in learner_trials):
            sizes = [count_conditions(fit_learner(size_reference, fold, seed)[0])]
        fit_seed, limit = derive_seed(seed, "all", spec.seed_label), settings.max_conditions
        if len(learner_trials) > 1 and spec.label not in scores:
            inner_folds = make_inner_folds(dataset, fold, derive_seed(seed, "tune"), gap_days)
            builder = FoldTaskBuilder(
                Shared(dataset), Shared(fold), Shared(inner_folds), limit, study.timeout
            )
            family_tasks = builder.build_trial_tasks(spec.label, learner_trials, fit_seed, 1, sizes)
            tasks = list(family_tasks.values())
            graph = Graph(tasks, lambda outcomes: [outcomes[task].value for task in tasks])
            scores[spec.label] = run_graph(graph)
        family_scores, fold = scores.get(spec.label, ()), replace(fold, full_rates=())
        (choice,) = fit_best_trials(
            fold.make_guard(dataset), fold, learner_trials, fit_seed, family_scores, limit, sizes
        )
        if not isinstance(choice.model, Model):
            raise InputError(f"The model of {spec.label!r} is opaque, so it has no model file.")
        return choice.model, json.loads(str(choice.facts["tuned"]))

    for attempt, generate_share in enumerate(_GENERATE_SHARES):
        attempt_seed = derive_seed(seed, attempt) if attempt else seed
        shares = {"generate": generate_share, "select": 1 - generate_share}
        fold = make_fold(dataset, split_dataset(dataset, shares, attempt_seed, gap_days), settings)
        model, tuned_settings = fit_learner(spec, fold, attempt_seed)
        yield _measure_refit(dataset, fold, model, tuned_settings)


def _measure_refit(
    dataset: Dataset, fold: Fold, model: Model, tuned_settings: Mapping[str, Any]
) -> Refit:
    """Set the threshold of `model` on the select rows of `fold`, and return it with its metrics."""
    evaluator = ThresholdEvaluator(dataset, fold.make_guard(dataset), fold)
    threshold, alerts = evaluator.measure_model(model, rate_index=0)
    select, weight = alerts["select"], dataset.case_weights
    all_alerts = flag_alerts(model.score(dataset.X), threshold) & ~dataset.live_alerts
    return Refit(
        RuleModel(model, threshold).with_training_profile(dataset.X, weight, dataset.origin),
        alert_rate=compute_flagged_share(weight, all_alerts),
        select_alert_rate=select.alert_rate,
        select_budget_rate=fold.test_rates[0],  # the rate of the last part, which here is select
        select_base_rate=compute_flagged_share(select.rows.weight, select.rows.y),
        select_recall=select.recall,
        select_positives=select.rows.y.sum(),
        settings=tuned_settings,
    )


def build_rule_table(model: RuleModel, dataset: Dataset) -> pd.DataFrame:
    """Return, per rule of `model`, its alerts, its precision and the positives only it catches.

    Counts are weighted and exclude live alerts. The rules of a tree are the paths to its leaves.
    """
    is_alert = model.score(dataset.X)["alert"].to_numpy(bool)
    alert_indices = np.flatnonzero(is_alert & ~dataset.live_alerts)
    columns, weight = Columns(dataset.X.take(alert_indices)), dataset.case_weights[alert_indices]
    positives = weight * dataset.y[alert_indices]
    is_readable = count_conditions(model.model) <= MAX_READABLE_CONDITIONS
    rules = list(iter_rule_masks(model.model, columns)) if is_readable else []
    masks = np.array([mask for _, mask in rules], bool).reshape(len(rules), len(alert_indices))
    texts = [rule.text(model.contract.value_formats) for rule, _ in rules]
    table: dict[str, Any] = {"rule": texts, "alerts": masks @ weight}
    table["precision"] = rule_quality.compute_precision(masks @ positives, table["alerts"])
    table["only_it_catches"] = masks @ (positives * (masks.sum(axis=0) == 1))
    return pd.DataFrame(table).query("alerts > 0").reset_index(drop=True)
