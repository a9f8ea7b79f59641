"""Builds the model that `ship` saves, with its cross-validated metrics as metadata."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pandas as pd

from distbench.core.errors import InputError, make_unknown_name_error
from distbench.evaluation.decisions import record_training_metrics
from distbench.learners import catalog
from distbench.metrics.budget import Budget
from distbench.metrics.formatting import format_distinct
from distbench.metrics.operating_point import compute_alert_capacity
from distbench.metrics.ranking import compute_amount_in_budget
from distbench.studies.results import RefitRequest, RefitResult
from distbench.studies.rules.config import RulesSettings
from distbench.studies.rules.live_rules import render_rule_files
from distbench.studies.rules.plan import supports_monotone
from distbench.studies.rules.shipping.refit import Refit, build_rule_table, iter_refits
from distbench.studies.rules.shipping.refit_check import (
    add_period_rates,
    select_refit_within_cv_range,
)
from distbench.studies.study import Study

_METRIC_COLUMNS = [
    *("alert_rate", "recall", "recall_in_budget", "precision", "amount_recall"),
    *("generalisation_gap", "conditions", "alerts_a_day"),
    *("live_recall", "combined_recall", "combined_alert_rate", "recall_without_confidence"),
    *(
        f"{name}_{unit}"
        for name in ("value_caught", "cost", "net_saving")
        for unit in ("a_day", "per_1000")
    ),
]


def refit_model(study: Study, settings: RulesSettings, request: RefitRequest) -> RefitResult:
    """Refit the learner of `request` on all rows, at the budget of `request`.

    Raises `InputError` if the run has no complete cross-validation for that learner and budget, and
    `RunError` if no refit is consistent with it.
    """
    try:
        budget_text = Budget.parse(request.budget).text
    except ValueError as error:
        raise InputError(str(error)) from None
    sources = {source.dataset_name: source for source in study.datasets}
    specs = {spec.label: spec for spec in settings.learners}
    budgets = {budget.text: budget for budget in settings.budgets}
    source = _get_by_name("dataset", request.dataset, sources)
    spec = _get_by_name("learner", request.learner, specs)
    budget = _get_by_name("budget", budget_text, budgets)
    cv_results = _get_cv_results(request.results, source.dataset_name, spec.label, budget)
    learner, loaded = catalog.build_learner(spec), request.load_dataset(source)
    if loaded.dataset.date is not None:
        cv_results = add_period_rates(
            cv_results, study.make_splits(loaded.dataset), loaded.dataset, budget
        )
    attempts = iter_refits(loaded.dataset, settings, spec, budget, study, request.run_graph)
    attempt_count, refit = select_refit_within_cv_range(
        attempts, cv_results, settings.max_conditions
    )
    model = refit.model
    cv_summary = _summarize_cv_results(cv_results, settings)
    metadata = {
        "learner": spec.label,
        "settings": settings.apply_candidate_limit(spec).settings | dict(refit.settings),
        "budget": budget.text,
        "fitted_on": "all rows",
        "dataset": {
            "name": source.dataset_name,
            "sha256": loaded.sha256,
            "rows": len(loaded.dataset),
        },
        "seed": study.seeds[0],
        "fits": attempt_count,
        "cross_validated": cv_summary | {"rows": request.row_counts[source.dataset_name]},
    }
    optional_metadata: dict[str, Any] = {
        "review_cost": settings.review_cost,
        "confidence": settings.confidence,
        "live_rules": loaded.summary.get("live_rules"),
    }
    metadata |= {name: value for name, value in optional_metadata.items() if value is not None}
    texts, notes = {}, list(_describe_refit(refit, cv_results))
    if settings.monotone and not supports_monotone(learner):
        notes.append(
            f"{spec.label} does not enforce `monotone`: a riskier case may lose its alert."
        )
    if source.live_rules_file:
        heading = f"Rules added on the data with SHA-256 {loaded.sha256}"
        try:
            texts = render_rule_files(source.live_rules_file, model, heading)
        except InputError as error:
            notes.append(f"The combined rule file was not written. {error}")
    key, rules = f"{spec.label}--{budget.text}--all-rows", build_rule_table(model, loaded.dataset)
    model = record_training_metrics(replace(model, metadata=metadata), loaded.dataset)
    return RefitResult(source.dataset_name, key, model, rules, texts, notes)


def _describe_refit(refit: Refit, cv_results: pd.DataFrame) -> Iterator[str]:
    """Yield a note if `refit` is over budget, and one if the base rate has risen significantly."""
    if refit.select_alert_rate > compute_alert_capacity(refit.select_budget_rate, 1.0):
        actual, allowed = format_distinct(refit.select_alert_rate, refit.select_budget_rate, 2, "%")
        yield (
            f"It is over budget on the select rows, with alerts on {actual} of cases where "
            f"{allowed} are allowed: rows with the same score are flagged together."
        )
    if "select_base_rate" in cv_results:
        earlier_rate = cv_results["select_base_rate"].mean()
        # Three standard errors of the count of positives.
        if refit.select_base_rate * (1 - 3 / refit.select_positives**0.5) > earlier_rate:
            latest, earlier = format_distinct(refit.select_base_rate, earlier_rate, 1, "%")
            yield (
                f"The base rate has risen to {latest} in the latest rows, from {earlier} in the "
                "folds' select rows. The same budget may catch a smaller share than expected."
            )


def _get_by_name[T](kind: str, name: str | None, options: dict[str, T]) -> T:
    """Return `options[name]`, or the only option if `name` is None. `kind` labels the errors."""
    if name is None and len(options) > 1:
        raise InputError(f"Choose a {kind} with --{kind}: {', '.join(options)}.")
    if name is not None and name not in options:
        raise InputError(
            f"{make_unknown_name_error(kind, name, options)} The run has: {', '.join(options)}."
        )
    return options[name or next(iter(options))]


def _get_cv_results(
    results: pd.DataFrame, dataset: str, learner: str, budget: float
) -> pd.DataFrame:
    """Return the matching rows of `results`. Raises `InputError` if any fold is not "ok"."""
    keys = results[["dataset", "learner", "budget"]]
    cv_results = results[(keys == [dataset, learner, budget]).all(axis=1)]
    failed = cv_results[cv_results["status"] != "ok"]
    if len(failed):
        status, error = failed["status"].iloc[0], failed["error"].iloc[0]
        raise InputError(
            f"{learner} cannot be shipped because its cross-validation is incomplete: "
            f"{len(failed)} of {len(cv_results)} folds are {status} ({error})"
        )
    return cv_results


def _summarize_cv_results(cv_results: pd.DataFrame, settings: RulesSettings) -> dict[str, Any]:
    """Return the fold count and the metrics of `cv_results`, aggregated over the folds."""
    metrics = cv_results.filter(_METRIC_COLUMNS).mean()
    if settings.maximise == "amount":
        metrics["amount_recall_in_budget"] = compute_amount_in_budget(cv_results).fillna(0).mean()
    metrics["busiest_day_alerts"] = cv_results.filter(["busiest_day_alerts"]).max(axis=None)
    return {
        "folds": len(cv_results),
        **{str(name): float(value) for name, value in metrics.dropna().items()},
    }
