"""Converts an evaluation to MLflow runs."""

import hashlib
import json
import math
from collections import defaultdict
from collections.abc import Mapping
from datetime import date
from typing import Any

from distbench.report.evaluation.metadata import (
    EvaluationMetadata,
    EvaluationTables,
    get_overall_row,
    get_records,
)
from distbench.tracking.mlflow.runs import RunSpec


def build_mlflow_runs(metadata: EvaluationMetadata, tables: EvaluationTables) -> list[RunSpec]:
    """Return a parent run for the model, and a child run for this evaluation.

    The parent has a series per metric. Its step is the first day of the period, or the day of the
    evaluation if the data has no dates, in days since 1970-01-01.
    """
    model_hash, overall = metadata["model"]["hash"], get_overall_row(tables)
    drift = {
        f"psi.{row['feature'].strip('()')}": row["psi"] for row in get_records(tables, "drift")
    }
    drift["passed"] = metadata["passed"]
    periods = get_records(tables, "evaluation")[:-1] or [
        overall | {"start": metadata["created"][:10]}
    ]
    series = defaultdict(list)
    # Drift and the verdict cover all rows, and are logged with the last period.
    for row in [*periods[:-1], periods[-1] | drift]:
        day = (date.fromisoformat(row["start"]) - date(1970, 1, 1)).days
        for key, value in _select_finite_values(row).items():
            series[key].append((day, value))
    params = {"model_hash": model_hash, "kind": metadata["kind"]}
    tags = {"distbench.model_hash": model_hash}
    model_run = RunSpec(
        f"model {model_hash[:12]}", params, {}, tags | {"distbench.kind": "model"}, series=series
    )
    metrics = _select_finite_values(overall | drift)
    # The run id ignores the creation time, so a repeated evaluation has the same id.
    identity = json.dumps([metadata | {"created": ""}, metrics])
    tags |= {"distbench.kind": "evaluation"}
    tags["distbench.run_id"] = hashlib.sha256(identity.encode()).hexdigest()[:32]
    period = " to ".join(metadata["dates"]) or metadata["created"][:10]
    name = f"{metadata['data']['name'] or 'rows'}, {period}"
    params = params | {"sha256": metadata["data"]["sha256"], **metadata["settings"]}
    dataset = {"sha256": metadata["data"]["sha256"]}
    datasets = {metadata["data"]["name"] or "rows": dataset} if dataset["sha256"] else {}
    failed = not metadata["passed"]
    return [model_run, RunSpec(name, params, metrics, tags, failed, datasets=datasets)]


def _select_finite_values(row: Mapping[str, Any]) -> dict[str, float]:
    return {
        key: float(value)
        for key, value in row.items()
        if isinstance(value, int | float) and math.isfinite(value)
    }
