"""Saves a view of MLflow's runs table that shows the metrics, which the default view hides."""

import json
import re
from typing import Any

from distbench.tracking.mlflow.runs import KIND_TAG, PROGRESS_METRIC

VIEW_NAME = "distbench"
# The experiment tag in which MLflow's Share button saves a view.
_VIEW_TAG = f"mlflow.sharedViewState.{VIEW_NAME}"
# The metrics of child runs that become columns, in this order.
_METRIC_PATTERNS = (
    r"recall_in_budget_at_.+",
    r"conditions_at_.+",
    *("gini", "retention_pct", "floor_ratio_pct"),
    *("passed", "recall", "alert_rate", "precision"),
)
# By the column ids of MLflow's table, in pixels.
_LEADING_COLUMN_WIDTHS = {
    "attributes.`Run Name`": 270,
    "runDateAndNestInfo": 150,
    "duration": 90,
}
_HEADER_PADDING, _CHARACTER_WIDTH = 20, 7
_TRAILING_COLUMNS = ("attributes.`Dataset`", "attributes.`User`", "attributes.`Source`")
_MAX_SAMPLED_RUNS = 100
# A whitebox study has dozens of configurations per dataset, which have their own comparison.
_FILTER = f"tags.`{KIND_TAG}` != 'configuration'"


def save_table_view(client: Any, experiment_id: str) -> None:
    """Save the view VIEW_NAME, with the main metrics of the latest runs as its columns."""
    runs = client.search_runs([experiment_id], _FILTER, max_results=_MAX_SAMPLED_RUNS)
    keys = sorted({key for run in runs for key in run.data.metrics}, key=_make_sort_key)
    metrics = [key for pattern in _METRIC_PATTERNS for key in keys if re.fullmatch(pattern, key)]
    if any(run.data.tags.get(KIND_TAG) == "run" for run in runs):
        metrics.insert(0, PROGRESS_METRIC)
    widths = _LEADING_COLUMN_WIDTHS | {
        f"metrics.`{key}`": _HEADER_PADDING + _CHARACTER_WIDTH * len(key) for key in metrics
    }
    columns = [*widths, *_TRAILING_COLUMNS]
    state = {
        "selectedColumns": columns,
        "columnOrder": columns,
        "columnWidths": widths,
        # Sorted by `start_time`, MLflow collapses the children. Its alias lists them in full.
        "orderByKey": "attributes.`created`",
        "searchFilter": _FILTER,
    }
    client.set_experiment_tag(experiment_id, _VIEW_TAG, json.dumps(state))


def _make_sort_key(key: str) -> list[Any]:
    """Return a key that orders the numbers within `key` by value."""
    parts = re.split(r"(\d+(?:\.\d+)?)", key)
    return [float(part) if index % 2 else part for index, part in enumerate(parts)]
