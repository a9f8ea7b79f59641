"""Metrics for each group of a protected column, and the inputs' association with that column."""

from collections.abc import Iterator, Mapping, Sequence
from math import nan
from typing import Any

import numpy as np
import pandas as pd

from distbench.data.dataset import Dataset
from distbench.evaluation import metric_sums
from distbench.evaluation.drift import InputBins
from distbench.evaluation.grouping import MIN_ROWS, Grouping, build_grouping, count_values
from distbench.evaluation.metric_sums import NEGATIVE, POSITIVE, ROWS, SUMS_SHAPE, ScoredRows
from distbench.metrics.estimates import Estimate, estimate_ratio
from distbench.metrics.stability import compute_cramers_v
from distbench.model.columns import Columns
from distbench.model.profiling import profile_inputs

MIN_POSITIVES = 10  # for a reliable false negative rate of a group
# The rate that each ratio compares with that of the reference group.
_RATIO_RATES = {"impact_ratio": "approval_rate", "alert_ratio": "alert_rate"}


class GroupSums:
    """Sums by group of the protected column `name`, and by group and bin of each of `inputs`."""

    def __init__(self, name: str, grouping: Grouping, inputs: Sequence[InputBins] = ()) -> None:
        self.name = name
        self._grouping = grouping
        group_count = len(grouping.names)
        self._counts = np.zeros((group_count, *SUMS_SHAPE))
        self._contingency_tables = {
            bins.column.name: np.zeros((group_count, len(bins.reference_shares))) for bins in inputs
        }

    def add_rows(
        self, values: pd.Series, scored: ScoredRows, bin_indices: Mapping[str, np.ndarray]
    ) -> None:
        """Add rows with the protected `values`. `bin_indices` holds each row's bin, by input."""
        group_index = self._grouping.assign_groups(values)
        self._counts += scored.sum_by_index(group_index, len(self._counts))
        for name, contingency in self._contingency_tables.items():
            flat_index = group_index * contingency.shape[1] + bin_indices[name]
            cases = np.bincount(flat_index, scored.weight, contingency.size)
            contingency += cases.reshape(contingency.shape)

    def compute_approval_rates(self) -> dict[str, Estimate]:
        """Return the share of rows not flagged in each group that has at least MIN_ROWS rows."""
        return {
            group: metric_sums.estimate_share(*counts)
            for group, counts in self._get_counts_by_group().items()
            if metric_sums.sum_measure(counts, ROWS) >= MIN_ROWS
        }

    def build_metric_rows(self, with_probability: bool) -> Iterator[dict[str, Any]]:
        """Yield the rows of the `groups` table.

        Ratios are relative to the large group with the highest approval rate.
        """
        counts_by_group = self._get_counts_by_group()
        rates = self.compute_approval_rates()
        reference_group = max(rates, key=lambda group: rates[group].value, default=None)
        metrics_by_group = {
            group: _estimate_group_rates(counts) for group, counts in counts_by_group.items()
        }
        for group, counts in counts_by_group.items():
            metrics = metrics_by_group[group]
            sizes = metric_sums.count_rows(counts)
            predicted = metric_sums.compute_mean_probability(counts) if with_probability else nan
            row: dict[str, Any] = {
                "protected": self.name,
                "group": group,
                **sizes,
                "reference": group == reference_group,
                "too_small": sizes["rows"] < MIN_ROWS,
                "few_positives": sizes["positives"] < MIN_POSITIVES,
                **metric_sums.to_columns(metrics),
                "predicted": predicted,
            }
            for name, rate_name in _RATIO_RATES.items():
                if reference_group is None:
                    ratio = nan, nan, nan
                elif group == reference_group:
                    ratio = 1.0, nan, nan
                else:
                    reference_rate = metrics_by_group[reference_group][rate_name]
                    ratio = estimate_ratio(metrics[rate_name], reference_rate)
                row |= zip((name, f"{name}_low", f"{name}_high"), ratio, strict=True)
            yield row

    def build_proxy_rows(self) -> Iterator[dict[str, Any]]:
        """Yield the rows of the `proxies` table: each input's Cramér's V with the groups."""
        cases = metric_sums.sum_measure(self._counts, metric_sums.CASES)
        squares = metric_sums.sum_measure(self._counts, metric_sums.SQUARES)
        for name, contingency in self._contingency_tables.items():
            strength = compute_cramers_v(contingency, cases**2 / squares)
            yield {"protected": self.name, "feature": name, "association": strength}

    def _get_counts_by_group(self) -> dict[str, np.ndarray]:
        pairs = zip(self._grouping.names, self._counts, strict=True)
        return {group: counts for group, counts in pairs if counts.any()}


def _estimate_group_rates(counts: np.ndarray) -> dict[str, Estimate]:
    """Return the standard rates of one group's `counts`, with its approval and error rates."""
    passed, flagged = counts
    return metric_sums.estimate_rates(counts) | {
        "approval_rate": metric_sums.estimate_share(passed, flagged),
        "false_positive_rate": metric_sums.estimate_share(flagged[NEGATIVE], passed[NEGATIVE]),
        "false_negative_rate": metric_sums.estimate_share(passed[POSITIVE], flagged[POSITIVE]),
    }


def build_group_table(
    dataset: Dataset, index: np.ndarray, flagged: np.ndarray, probability: np.ndarray | None = None
) -> pd.DataFrame:
    """Return a study's `groups` table for the held-out rows of `dataset` at `index`.

    `flagged` and `probability` hold the model's outputs for those rows.
    """
    bucket = None if dataset.group is None else metric_sums.assign_buckets(dataset.group[index])
    scored = ScoredRows(
        flagged, dataset.y[index], dataset.case_weights[index], None, probability, bucket
    )
    rows: list[dict[str, Any]] = []
    for name, column in dataset.protected.items():
        values = column.take(index)
        groups = GroupSums(name, build_grouping(name, count_values(values), dataset.origin.keys))
        groups.add_rows(values, scored, {})
        rows += groups.build_metric_rows(probability is not None)
    return pd.DataFrame(rows)


def build_proxy_table(dataset: Dataset) -> pd.DataFrame:
    """Return a study's `proxies` table: each feature's association with each protected column."""
    if not dataset.protected:
        return pd.DataFrame()
    X = dataset.X
    scored = ScoredRows(np.zeros(len(dataset), bool), dataset.y, dataset.weight)
    rows: list[dict[str, Any]] = []
    levels_by_input = {str(name): () if X[name].dtype == "category" else None for name in X}
    inputs = InputBins.list_for_contract(
        profile_inputs(levels_by_input, X, dataset.case_weights, dataset.origin)
    )
    bin_indices = {
        bins.column.name: bins.assign_bins(Columns(X)).astype(np.uint16) for bins in inputs
    }
    for name, column in dataset.protected.items():
        grouping = build_grouping(name, count_values(column), dataset.origin.keys)
        groups = GroupSums(name, grouping, inputs)
        groups.add_rows(column, scored, bin_indices)
        rows += groups.build_proxy_rows()
    return pd.DataFrame(rows)
