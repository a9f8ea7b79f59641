"""Describes MLflow runs as plain data, without importing MLflow."""

import hashlib
import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import TYPE_CHECKING, Any

from distbench.core.status import FAILURE_STATUSES
from distbench.tracking.manifest import DatasetMetadata, Manifest

if TYPE_CHECKING:
    import pandas as pd

KIND_TAG = "distbench.kind"
RUN_ID_TAG = "distbench.run_id"  # the `run_id` of the manifest
PARENT_TAG = "mlflow.parentRunId"
COMMIT_TAG = "mlflow.source.git.commit"
PROGRESS_METRIC = "progress_pct"
DATASETS_DONE_METRIC = "datasets_done"
# Parameters that a child run copies from its parent.
INHERITED_PARAMS = ("commit", "run_name")
# Parameters of every child run. A learner setting with such a name gets the prefix "setting.".
_RESERVED_PARAMS = ("dataset", "learner", *INHERITED_PARAMS)


@dataclass(frozen=True)
class RunSpec:
    """The name, parameters, metrics and tags of one MLflow run."""

    name: str
    params: Mapping[str, Any]
    metrics: Mapping[str, float]
    tags: Mapping[str, str] = field(default_factory=dict)
    failed: bool = False
    # Time series of metrics, as (days since 1970-01-01, value).
    series: Mapping[str, list[tuple[int, float]]] = field(default_factory=dict)
    # The `sha256` and the summary statistics of each input, by dataset name.
    datasets: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    # In milliseconds since 1970-01-01. None is the time of logging.
    start_time: int | None = None
    end_time: int | None = None


def make_started_run(manifest: Mapping[str, Any]) -> RunSpec:
    """Return the parent run without results, from the keys of `manifest` that precede any fit."""
    git, name = manifest["git"], manifest.get("name")
    params = {
        "plan_id": manifest["plan_id"],
        "commit": (git["sha"] or "unknown")[:10] + ("+edits" if git["dirty"] else ""),
        **({"run_name": name} if name else {}),
        **manifest["config"],
        "datasets": ", ".join(manifest["datasets"]),
        **_flatten_learners(manifest["config"].get("learners", [])),
    }
    tags = {RUN_ID_TAG: manifest["run_id"], KIND_TAG: "run"}
    tags |= {COMMIT_TAG: git["sha"]} if git["sha"] else {}
    datasets = {
        dataset: {
            "sha256": metadata["sha256"],
            "num_rows": metadata["rows"],
            "positives": metadata["positives"],
        }
        for dataset, metadata in manifest["datasets"].items()
    }
    name = name or f"{manifest['study']} {manifest['created'][:16].replace('T', ' ')}"
    start_time = _to_milliseconds(manifest["created"])
    return RunSpec(name, params, {}, tags, datasets=datasets, start_time=start_time)


def make_parent_run(manifest: Manifest, headline: dict[str, float]) -> RunSpec:
    """Return the finished parent run of `manifest`, with the `headline` metrics.

    They are means over the datasets, so their names get a suffix that identifies those datasets.
    """
    suffix = make_metric_suffix(manifest["datasets"])
    metrics = {f"{key[:200]}.{suffix}": value for key, value in headline.items()} | {
        PROGRESS_METRIC: 100,
        DATASETS_DONE_METRIC: len(manifest["datasets"]),
        "failed_cells": manifest["failed_cells"],
        "seconds": manifest["seconds"],
    }
    end_time = _to_milliseconds(manifest["created"])
    return replace(
        make_started_run(manifest),
        metrics=metrics,
        failed=manifest["failed_cells"] > 0,
        start_time=end_time - round(manifest["seconds"] * 1000),
        end_time=end_time,
    )


def build_dataset_key(metadata: DatasetMetadata) -> tuple[Any, ...]:
    """Return a key that is equal for datasets that pose the same task.

    The file hash is not enough: one file can be used with different targets, weights or live rules.
    """
    roles = sorted(
        (column["role"], column["name"])
        for column in metadata["columns"]
        if column["role"] in ("target", "weight")
    )
    counts = metadata["rows"], metadata["positives"]
    return metadata["sha256"], *counts, roles, metadata.get("live_rules")


def make_metric_suffix(datasets: Mapping[str, DatasetMetadata]) -> str:
    """Return a name for the set `datasets`, such as "payments_3f2a1c" or "3_datasets_9c1d07"."""
    keys = sorted(json.dumps(build_dataset_key(metadata)) for metadata in datasets.values())
    digest = hashlib.sha256("".join(keys).encode()).hexdigest()[:6]
    label = next(iter(datasets))[:40] if len(datasets) == 1 else f"{len(datasets)}_datasets"
    return f"{label}_{digest}"


def sanitize_key(key: str) -> str:
    """Return `key` as a valid MLflow key. One invalid key makes MLflow reject the whole batch."""
    return re.sub(r"[^\w.\- ]|^\.", "_", key)[:250]


def format_param(value: Any) -> str:
    """Return `value` as text, truncated to MLflow's limit for a parameter."""
    return (value if isinstance(value, str) else json.dumps(value, default=str))[:6000]


def make_learner_run(
    dataset: str,
    learner: str,
    settings: Mapping[str, Any],
    metrics: dict[str, float],
    status: pd.Series,
) -> RunSpec:
    """Return the child run of `learner` on `dataset`. `status` has each fold result's status."""
    params = {"dataset": dataset, "learner": learner}
    params |= {
        f"setting.{key}" if key in _RESERVED_PARAMS else key: value
        for key, value in settings.items()
    }
    tags = {KIND_TAG: "learner", "distbench.status": ", ".join(status.unique())}
    failed = bool(status.isin(FAILURE_STATUSES).any())
    return RunSpec(f"{learner} on {dataset}", params, metrics, tags, failed)


def compute_finite_means(metrics: pd.DataFrame) -> dict[str, float]:
    """Return the mean of each column of `metrics`, omitting means that are NaN or infinite."""
    means = metrics.astype(float).mean()
    return {str(name): float(mean) for name, mean in means.items() if math.isfinite(mean)}


def _flatten_learners(specs: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the labels of `specs` as one parameter, and each configured setting as LABEL.KEY."""
    settings = {
        f"{spec['label']}.{key}": value
        for spec in specs
        for key, value in spec.items()
        if value not in (None, {}) and not (key in ("name", "label") and value == spec["label"])
    }
    return {"learners": ", ".join(spec["label"] for spec in specs), **settings} if specs else {}


def _to_milliseconds(timestamp: str) -> int:
    return round(datetime.fromisoformat(timestamp).timestamp() * 1000)
