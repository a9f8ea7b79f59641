"""Starts a single-worker MLflow server on loopback, and builds links to its comparison views."""

import json
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import quote, urlencode

import psutil

from distbench.core.errors import InputError, RunError
from distbench.tracking.mlflow.client import get_sqlite_path, list_experiments, open_client
from distbench.tracking.mlflow.table_view import VIEW_NAME, save_table_view
from distbench.tracking.mlflow.tracker import get_tracking_uri, make_mlflow_environment
from distbench.tracking.secrets import redact_secrets

_HOST = "127.0.0.1"
_MAX_COMPARED_RUNS = 100  # keeps the URL within browser limits


@contextmanager
def serve_ui(port: int) -> Iterator[tuple[str, subprocess.Popen[bytes] | None]]:
    """Yield the base URL of the MLflow UI, and the server process started on `port`.

    If the tracking URI is an HTTP server already, no server is started and the process is None.
    """
    uri = get_tracking_uri()
    if uri.startswith(("http://", "https://")):
        yield redact_secrets(uri).replace("<redacted>@", "").rstrip("/"), None
        return
    if (database := get_sqlite_path(uri)) is not None and not database.exists():
        raise InputError(
            f"{database} does not exist. Run this in the directory where you ran a study."
        )
    if _is_listening(port):
        raise InputError(f"Port {port} is in use. Choose another with --port.")
    with _open_store():
        pass  # reject an older store here, before the server can migrate it
    command = [sys.executable, "-P", "-m", "mlflow", "server"]
    # With its defaults the server takes 16 processes and 2 GB.
    server_environment = {
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_BACKEND_STORE_URI": uri,
    }
    server = subprocess.Popen(
        [*command, "--workers", "1", "--host", _HOST, "--port", str(port)],
        env=make_mlflow_environment() | server_environment,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    try:
        while not _is_listening(port):
            if server.poll() is not None:
                raise RunError("The MLflow server did not start; `mlflow server` shows why.")
            time.sleep(0.1)
        yield f"http://{_HOST}:{port}", server
    finally:
        descendants = (
            psutil.Process(server.pid).children(recursive=True) if server.poll() is None else []
        )
        for process in [*descendants, server]:
            process.terminate()
        psutil.wait_procs(descendants, timeout=10)
        server.wait()


def iter_links(address: str) -> Iterator[tuple[str, str]]:
    """Yield (title, URL) pairs for distbench's experiments, under the base URL `address`.

    The first is the runs table of the experiment with the latest run.
    """
    with _open_store() as client:

        def get_latest_start_time(experiment: Any) -> int:
            runs = client.search_runs([experiment.experiment_id], max_results=1)
            return runs[0].info.start_time if runs else 0

        for experiment in sorted(list_experiments(client), key=get_latest_start_time, reverse=True):
            yield from _iter_experiment_links(client, experiment, address)


@contextmanager
def _open_store() -> Iterator[Any]:
    """Yield an MlflowClient, and convert any exception to a RunError with secrets redacted."""
    try:
        yield open_client(get_tracking_uri())
    except Exception as error:
        message = f"MLflow at {get_tracking_uri()} cannot be shown. {error}"
        raise RunError(redact_secrets(message)) from None


def _iter_experiment_links(client: Any, experiment: Any, address: str) -> Iterator[tuple[str, str]]:
    experiment_ids = [experiment.experiment_id]

    def find_run_ids(
        kind: str, parent: str = "", max_results: int = _MAX_COMPARED_RUNS
    ) -> list[str]:
        query = f"tags.`distbench.kind` = '{kind}'"
        query += f" and tags.`mlflow.parentRunId` = '{parent}'" if parent else ""
        return [
            run.info.run_id
            for run in client.search_runs(experiment_ids, query, max_results=max_results)
        ]

    def make_url(page: str, **query: str) -> str:
        # Without the workflow type, MLflow opens its GenAI view.
        query["workflowType"] = "machine_learning"
        return f"{address}/#/{page}?{urlencode(query, quote_via=quote)}"

    def make_comparison_url(runs: list[str]) -> str:
        return make_url(
            "compare-runs", runs=json.dumps(runs), experiments=json.dumps(experiment_ids)
        )

    view = {}
    with suppress(Exception):  # it needs the permission to edit the experiment
        save_table_view(client, experiment.experiment_id)
        view = {"viewStateShareKey": VIEW_NAME}
    yield f"{experiment.name}: all runs", make_url(f"experiments/{experiment_ids[0]}/runs", **view)
    latest = find_run_ids("run", max_results=2)
    for kind in ("learner", "configuration"):
        if latest and len(runs := find_run_ids(kind, latest[0])) > 1:
            yield (
                f"{experiment.name}: the latest run's {kind}s, compared",
                make_comparison_url(runs),
            )
    if len(latest) == 2:
        yield f"{experiment.name}: the two latest runs, compared", make_comparison_url(latest)


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((_HOST, port)) == 0
