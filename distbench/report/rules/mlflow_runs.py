"""Converts the results of a rules study to MLflow metrics and child runs."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from distbench.core.status import FAILURE_STATUSES
from distbench.metrics.budget import Budget
from distbench.metrics.ranking import LearnerRanking
from distbench.report.rules.sections import tuning
from distbench.tracking.mlflow.runs import RunSpec, compute_finite_means, make_learner_run

_CHILD_METRICS = [
    *("recall_in_budget", "recall", "alert_rate", "precision", "lift", "average_precision"),
    *("amount_recall", "generalisation_gap", "conditions", "features", "seconds"),
]


def build_learner_runs(
    results: pd.DataFrame, settings: Mapping[str, dict[str, Any]]
) -> list[RunSpec]:
    """Return a child run per dataset and learner of `results`. `settings` is keyed by learner."""
    return [
        make_learner_run(
            dataset,
            learner,
            tuning.build_mlflow_params(fold_results, settings.get(learner, {})),
            _compute_means_by_budget(fold_results, _CHILD_METRICS),
            fold_results["status"],
        )
        for (dataset, learner), fold_results in results.groupby(["dataset", "learner"], sort=False)
    ]


def compute_parent_metrics(
    results: pd.DataFrame, rankings: list[LearnerRanking]
) -> dict[str, float]:
    """Return each learner's mean recall, its mean rank and the p-values, at each budget."""
    statistics = {
        f"{name}_at_{ranking.budget.metric_suffix}": float(value)
        for ranking in rankings
        for name, value in _iter_statistics(ranking)
        if math.isfinite(value)
    }
    return _compute_means_by_budget(results, ["recall_in_budget"], "learner") | statistics


def _iter_statistics(ranking: LearnerRanking) -> Iterator[tuple[str, float]]:
    """Yield the mean ranks, and the Holm-adjusted p-value of each learner against the best one."""
    for learner, rank in ranking.ranks.items():
        yield f"{learner}.mean_rank", rank
    for learner, test in ranking.differences.iterrows():
        yield f"{learner}.p_vs_best", test["p_holm"]
    if not ranking.has_rank_tests:
        return
    yield "friedman_p", ranking.friedman.p
    yield "critical_difference", ranking.critical_difference
    for test in ranking.pairwise_tests.itertuples():
        if ranking.best_learner in (test.learner, test.other):
            learner = test.other if test.learner == ranking.best_learner else test.learner
            yield f"{learner}.p_vs_best", test.p_holm


def _compute_means_by_budget(
    results: pd.DataFrame, columns: list[str], *by: str
) -> dict[str, float]:
    """Return the means of `columns` under keys such as `recall_at_5pct`, prefixed by `by`.

    As in the ranking, a failed fold has recall 0.
    """
    attempted = results[results["status"].isin(["ok", *FAILURE_STATUSES])]
    attempted = attempted.assign(**attempted[["recall", "recall_in_budget"]].fillna(0))
    return {
        ".".join([*prefix, f"{name}_at_{Budget(budget).metric_suffix}"]): mean
        for (budget, *prefix), fold_results in attempted.groupby(["budget", *by])
        for name, mean in compute_finite_means(fold_results[columns]).items()
    }
