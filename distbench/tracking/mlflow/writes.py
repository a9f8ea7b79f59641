"""Searches, creates and updates single MLflow runs. An update writes only what a run lacks."""

import getpass
import json
import time
from collections.abc import Iterator, Mapping
from typing import Any

from distbench.tracking.mlflow.runs import RunSpec, format_param, sanitize_key

_DIGEST_LENGTH = 8
MAX_NAME_LENGTH = 250


def get_user_name() -> str:
    """Return the login name, or "unknown" for a user id without one, as in a container."""
    try:
        return getpass.getuser()
    except OSError:
        return "unknown"


def get_time_ms() -> int:
    """Return the current time in milliseconds since 1970-01-01."""
    return int(time.time() * 1000)


def iter_runs(
    client: Any, experiment_id: str, tags: Mapping[str, str], status: str = ""
) -> Iterator[Any]:
    """Yield the runs that have all of `tags`, and `status` if it is given, newest first."""
    query = " and ".join(f"tags.`{key}` = '{value}'" for key, value in tags.items())
    query += f" and attributes.status = '{status}'" if status else ""
    yield from (page := client.search_runs([experiment_id], query))
    while page.token:
        yield from (page := client.search_runs([experiment_id], query, page_token=page.token))


def format_params(spec: RunSpec) -> dict[str, str]:
    """Return the parameters of `spec` as MLflow stores them."""
    return {sanitize_key(key): format_param(value) for key, value in spec.params.items()}


def create_run(client: Any, experiment_id: str, spec: RunSpec) -> Any:
    """Create a run with the name, tags and start time of `spec`, and nothing else."""
    tags = {
        "mlflow.user": get_user_name(),
        "mlflow.source.name": "distbench",
        "mlflow.source.type": "LOCAL",
        **spec.tags,
    }
    return client.create_run(experiment_id, spec.start_time, tags, spec.name[:MAX_NAME_LENGTH])


def update_run(client: Any, run: Any, spec: RunSpec, step: int = 0) -> None:
    """Log the parameters, tags, datasets and metrics of `spec` that `run` does not have."""
    from mlflow.entities import Dataset, DatasetInput, Metric, Param, RunTag

    params = [
        Param(*item) for item in format_params(spec).items() if item[0] not in run.data.params
    ]
    # A dict, since MLflow rejects a batch in which two keys are equal after sanitizing.
    values = {sanitize_key(key): float(value) for key, value in spec.metrics.items()}
    metrics = [
        Metric(key, value, get_time_ms(), step)
        for key, value in values.items()
        if run.data.metrics.get(key) != value
    ]
    tags = [RunTag(*item) for item in spec.tags.items() if item[0] not in run.data.tags]
    if params or metrics or tags:
        # Under MLFLOW_ENABLE_ASYNC_LOGGING, a failure would not be raised.
        client.log_batch(run.info.run_id, metrics, params, tags, synchronous=True)
    if spec.datasets and not (run.inputs and run.inputs.dataset_inputs):
        datasets = [
            Dataset(
                name,
                digest=metadata["sha256"][:_DIGEST_LENGTH],
                source_type="local",
                source=json.dumps({"uri": name}),
                profile=json.dumps(metadata),
            )
            for name, metadata in spec.datasets.items()
        ]
        client.log_inputs(run.info.run_id, [DatasetInput(dataset, []) for dataset in datasets])


def finish_run(client: Any, run: Any, spec: RunSpec) -> None:
    """Give `run` the status and the end time of `spec`, unless it has that status already."""
    if run.info.status != (status := "FAILED" if spec.failed else "FINISHED"):
        client.set_terminated(run.info.run_id, status, spec.end_time)
