"""Builds the tables and model documents of the rules study from its fold results."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from distbench.core.status import Status
from distbench.data.dataset import Dataset
from distbench.data.splits import RowSplit, build_splits_table
from distbench.evaluation.groups import build_group_table
from distbench.learners.plugins.sklearn_adapter import WEIGHTS_IGNORED, format_weights_warning
from distbench.metrics.budget import Budget
from distbench.metrics.formatting import format_percent
from distbench.metrics.volume import WorkingDays, infer_days_per_date
from distbench.studies.results import DatasetResults, get_column_dtypes
from distbench.studies.rules.fold import Fold
from distbench.studies.rules.fold_tasks import FoldResult
from distbench.studies.rules.scoring import RulesResultRow

_RESULT_TYPES = get_column_dtypes(RulesResultRow)
_CURVE_COLUMNS = (
    "conditions",
    "alert_rate",
    "recall",
    "recall_in_budget",
    "select_recall",
    "amount_recall",
)
_PERIODS_PER_FOLD = 4
_FOLD_MODEL_NOTE = (
    "the generate and select rows of one fold. It is an example of what the learner finds: "
    "`distbench ship` makes the model to use"
)


class FoldKey(NamedTuple):
    """Identifies one outer fold of one seed."""

    seed: int
    fold: int

    def __str__(self) -> str:
        return f"seed {self.seed} fold {self.fold}"


@dataclass(frozen=True)
class LearnerOutcome:
    """The outcome of one learner's task on one fold.

    `fold_results` has one item per budget if `status` is "ok". `labels` are extra key columns.
    """

    learner: str
    key: FoldKey
    status: Status
    error: str
    fold_results: Sequence[FoldResult] | None = None
    labels: Mapping[str, str] = field(default_factory=dict)

    def get_key_columns(self, budget: float) -> dict[str, Any]:
        return {
            **self.labels,
            "learner": self.learner,
            **self.key._asdict(),
            "budget": float(budget),
        }


class _BudgetResult(NamedTuple):
    """One successful result: a learner on one fold at one budget."""

    outcome: LearnerOutcome
    budget: Budget
    fold_result: FoldResult

    @property
    def key_columns(self) -> dict[str, Any]:
        return self.outcome.get_key_columns(self.budget)


def build_dataset_results(
    dataset: Dataset,
    budgets: Sequence[Budget],
    splits: Mapping[FoldKey, RowSplit],
    repeated_row_counts: Sequence[int],
    folds: Mapping[FoldKey, Fold],
    outcomes: Sequence[LearnerOutcome],
    incumbents: Sequence[str],
) -> DatasetResults:
    """Return the tables, first-fold model documents and warnings of `outcomes`."""
    budget_results = [
        _BudgetResult(outcome, budget, fold_result)
        for outcome in outcomes
        if outcome.fold_results
        for budget, fold_result in zip(budgets, outcome.fold_results, strict=True)
    ]
    table = build_results_table(outcomes, budgets, dataset, folds)
    overlaps = _build_split_overlap_table(splits, repeated_row_counts)
    tables = {
        "results": table.merge(overlaps, on=["seed", "fold"], how="left"),
        "splits": _build_splits_table(dataset, splits),
        "alerts": _build_alerts_table(dataset, budget_results),
        "curves": pd.DataFrame(_iter_curve_rows(budget_results)),
        "periods": pd.DataFrame(_iter_period_rows(dataset, folds, budget_results)),
        "overlap": pd.DataFrame(_iter_overlap_rows(dataset, budget_results, incumbents)),
    }
    if dataset.protected and budget_results:
        tables["groups"] = pd.concat(
            _iter_group_tables(dataset, folds, budget_results), ignore_index=True
        )
    return DatasetResults(
        tables,
        _build_model_documents(budget_results, next(iter(folds))),
        _collect_warnings(table, overlaps),
    )


def build_results_table(
    outcomes: Sequence[LearnerOutcome],
    budgets: Sequence[Budget],
    dataset: Dataset | None = None,
    folds: Mapping[FoldKey, Fold] | None = None,
) -> pd.DataFrame:
    """Return one row per outcome and budget, including the unsuccessful outcomes."""
    sizes = {key: _compute_fold_columns(dataset, fold) for key, fold in (folds or {}).items()}
    rows = []
    for outcome in outcomes:
        for budget_index, budget in enumerate(budgets):
            row: dict[str, Any] = {}
            if outcome.fold_results:
                fold_result = outcome.fold_results[budget_index]
                row = {**fold_result.metadata, **fold_result.metrics}
            if folds:
                row |= sizes[outcome.key]
                row["budget_rate"] = folds[outcome.key].test_rates[budget_index]
            row |= outcome.get_key_columns(budget)
            rows.append(row | {"status": outcome.status, "error": outcome.error})
    frame = pd.DataFrame(rows)
    columns = dict.fromkeys([*outcomes[0].get_key_columns(0), *_RESULT_TYPES, *frame])
    return frame.reindex(columns=list(columns)).astype(_RESULT_TYPES)


def _compute_fold_columns(dataset: Dataset | None, fold: Fold) -> dict[str, Any]:
    test = fold.parts["test"]
    train_rows = len(fold.parts["generate"]) + len(fold.parts["select"])
    columns: dict[str, Any] = {"train_rows": train_rows, "test_rows": len(test)}
    if dataset is not None and dataset.date is not None:
        columns |= {"test_start": dataset.date[test].min(), "test_end": dataset.date[test].max()}
    return columns


def _build_split_overlap_table(
    splits: Mapping[FoldKey, RowSplit], repeated_row_counts: Sequence[int]
) -> pd.DataFrame:
    return pd.DataFrame(list(splits)).assign(
        repeated_test_rows=repeated_row_counts,
        left_out_rows=[split.excluded_row_count for split in splits.values()],
    )


def _collect_warnings(table: pd.DataFrame, overlaps: pd.DataFrame) -> list[str]:
    warnings = []
    if repeated_mean := overlaps["repeated_test_rows"].mean():
        share = format_percent(repeated_mean / table["test_rows"].mean(), 2)
        warnings.append(f"{share} of test rows are identical to a generate or select row.")
    if left_out := overlaps["left_out_rows"].max():
        warnings.append(f"Up to {left_out:,} rows a fold are left out to keep the parts apart.")
    if WEIGHTS_IGNORED in table:
        warnings += map(
            format_weights_warning, table["learner"][table[WEIGHTS_IGNORED].notna()].unique()
        )
    if "saw_rows" in table:
        warnings += (
            f"{name} was fitted on these rows, so its metrics are optimistic. Use other data."
            for name in table["learner"][table["saw_rows"].eq(True)].unique()
        )
    return warnings


def _build_splits_table(dataset: Dataset, splits: Mapping[FoldKey, RowSplit]) -> pd.DataFrame:
    parts = [build_splits_table(dataset, split) for split in splits.values()]
    if dataset.live_rule_alerts:
        flagged = dataset.row[dataset.live_alerts]
        parts = [part.assign(live=part["row"].isin(flagged)) for part in parts]
    keys = _repeat_keys([key._asdict() for key in splits], [len(part) for part in parts])
    return pd.concat([keys, pd.concat(parts, ignore_index=True)], axis=1)


def _build_alerts_table(dataset: Dataset, budget_results: Sequence[_BudgetResult]) -> pd.DataFrame:
    if not budget_results:
        return pd.DataFrame(columns=["learner", "seed", "fold", "budget", "row"])
    alerts = [result.fold_result.alert_indices for result in budget_results]
    keys = _repeat_keys(
        [result.key_columns for result in budget_results], [len(rows) for rows in alerts]
    )
    return keys.assign(row=dataset.row[np.concatenate(alerts)])


def _repeat_keys(keys: list[dict[str, Any]], counts: list[int]) -> pd.DataFrame:
    """Return a frame that repeats each of `keys` `counts` times.

    It uses compact dtypes, because the result can have many times the dataset's row count.
    """
    frame = pd.DataFrame(keys).astype({"seed": "int32", "fold": "int16"})
    frame = frame.astype(dict.fromkeys(frame.select_dtypes("str"), "category"))
    return pd.DataFrame({name: frame[name].array.repeat(counts) for name in frame}, copy=False)


def _iter_curve_rows(budget_results: Sequence[_BudgetResult]) -> Iterator[dict[str, Any]]:
    for result in budget_results:
        for point, selected in result.fold_result.curve:
            yield (
                result.key_columns
                | {name: point.get(name) for name in _CURVE_COLUMNS}
                | {"selected": selected}
            )


def _iter_period_rows(
    dataset: Dataset, folds: Mapping[FoldKey, Fold], budget_results: Sequence[_BudgetResult]
) -> Iterator[dict[str, Any]]:
    """Yield the alert counts of each result per time period. Yield nothing without dates."""
    if (date := dataset.date) is None:
        return
    span, quantiles = infer_days_per_date(date), np.arange(_PERIODS_PER_FOLD) / _PERIODS_PER_FOLD
    weight = dataset.case_weights

    def sum_by_period(starts: np.ndarray, index: np.ndarray) -> list[np.ndarray]:
        period = np.searchsorted(starts, date[index], side="right") - 1
        return [
            np.bincount(period, weight[index] * factor, len(starts))
            for factor in (1, dataset.y[index])
        ]

    periods = {}
    for key, fold in folds.items():
        test = fold.parts["test"]
        starts = np.unique(np.sort(date[test])[(quantiles * len(test)).astype(int)])
        days = WorkingDays.from_dates(date[test], weight[test], span)
        lengths = days.compute_day_fractions(weight[test])
        period = np.searchsorted(starts, date[test], side="right") - 1
        periods[key] = (
            starts,
            np.bincount(period, lengths, len(starts)),
            *sum_by_period(starts, test),
        )
    names = ("period", "days", "rows", "positives", "alerts", "caught")
    for result in budget_results:
        columns = periods[result.outcome.key]
        alert_sums = sum_by_period(columns[0], result.fold_result.alert_indices)
        for values in zip(*columns, *alert_sums, strict=True):
            yield result.key_columns | dict(zip(names, values, strict=True))


def _iter_group_tables(
    dataset: Dataset, folds: Mapping[FoldKey, Fold], budget_results: Sequence[_BudgetResult]
) -> Iterator[pd.DataFrame]:
    """Yield the metrics by protected group for each learner and budget, including live alerts.

    Only the first seed's test folds are pooled, so that no row is counted twice.
    """
    seed, live = next(iter(folds)).seed, dataset.live_alerts
    pooled: dict[tuple[str, Budget], list[_BudgetResult]] = {}
    for result in budget_results:
        if result.outcome.key.seed == seed:
            pooled.setdefault((result.outcome.learner, result.budget), []).append(result)
    for (learner, budget), learner_results in pooled.items():
        test_parts = [folds[result.outcome.key].parts["test"] for result in learner_results]
        alert_parts = [result.fold_result.alert_indices for result in learner_results]
        indices = np.concatenate(test_parts)
        is_flagged = live[indices] | np.isin(indices, np.concatenate(alert_parts))
        table = build_group_table(dataset, indices, is_flagged)
        yield table.assign(learner=learner, budget=float(budget))[["learner", "budget", *table]]


def _iter_overlap_rows(
    dataset: Dataset, budget_results: Sequence[_BudgetResult], incumbents: Sequence[str]
) -> Iterator[dict[str, Any]]:
    """Yield the numbers of positives caught by a learner, by an incumbent and by both."""
    if not incumbents:
        return
    true_positive_rows = {}
    for outcome, budget, fold_result in budget_results:
        alerts = fold_result.alert_indices
        true_positive_rows[outcome.learner, outcome.key, budget] = alerts[dataset.y[alerts]]
    for result in budget_results:
        learner_rows = true_positive_rows[result.outcome.learner, result.outcome.key, result.budget]
        for name in incumbents:
            incumbent_rows = true_positive_rows.get((name, result.outcome.key, result.budget))
            if incumbent_rows is not None and name != result.outcome.learner:
                shared_count = len(np.intersect1d(learner_rows, incumbent_rows))
                counts = {
                    "only_learner": len(learner_rows) - shared_count,
                    "only_incumbent": len(incumbent_rows) - shared_count,
                }
                yield result.key_columns | {"incumbent": name, "both": shared_count} | counts


def _build_model_documents(
    budget_results: Sequence[_BudgetResult], first_key: FoldKey
) -> dict[str, dict[str, Any]]:
    """Return the model documents of fold `first_key`. `results` has every fold's text and hash."""
    documents = {}
    for result in budget_results:
        if result.outcome.key == first_key and (model := result.fold_result.model):
            name = f"{result.outcome.learner}--{result.budget.text}--{first_key}"
            metadata = result.key_columns | {"fitted_on": _FOLD_MODEL_NOTE}
            documents[name] = replace(model, metadata=metadata).document
    return documents
