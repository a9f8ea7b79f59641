"""Resolves `runs:/ID`, the URI of a run that was logged to MLflow, to a local run directory."""

import os
import re
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from distbench.core.errors import DistbenchError, InputError, RunError
from distbench.tracking.manifest import MANIFEST_FILE_NAME
from distbench.tracking.mlflow.client import get_sqlite_path, open_client
from distbench.tracking.mlflow.runs import PARENT_TAG
from distbench.tracking.mlflow.tracker import HTTP_TIMEOUT_ENVIRONMENT, get_tracking_uri
from distbench.tracking.secrets import redact_secrets

_SCHEME = "runs:/"
_DOWNLOAD_DIRECTORY = Path("runs")


def resolve_run_uri[T](value: T) -> T | Path:
    """Return `value`, unless it is "runs:/ID": then the directory with that run's artifacts.

    They are downloaded to `runs/mlflow-ID` once. The ID of a child run stands for its parent.
    Raises InputError if ID is not a complete run, and RunError if MLflow fails.
    """
    if not (isinstance(value, str | Path) and str(value).startswith(_SCHEME)):
        return value
    if not (match := re.fullmatch(rf"{_SCHEME}/?(\w+)(/|/manifest\.json)?", str(value), re.ASCII)):
        raise InputError(f"{value} is not of the form runs:/MLFLOW_RUN_ID.")
    directory = _DOWNLOAD_DIRECTORY / f"mlflow-{match[1]}"
    if not (directory / MANIFEST_FILE_NAME).exists():
        _download_run(match[1], directory)
    return directory


def _download_run(run_id: str, directory: Path) -> None:
    uri = get_tracking_uri()
    store_name = f"MLflow at {redact_secrets(uri)}"
    if (database := get_sqlite_path(uri)) and not database.exists():
        raise InputError(
            f"{database} does not exist. Set MLFLOW_TRACKING_URI to the store of runs:/{run_id}."
        )
    defaults = HTTP_TIMEOUT_ENVIRONMENT | {"MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false"}
    added_variables = {name: value for name, value in defaults.items() if name not in os.environ}
    os.environ.update(added_variables)
    try:
        client = open_client(uri)
        parent_id = _find_complete_run(client, run_id)
        directory.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".download-", dir=directory.parent) as staging_directory:
            (destination := Path(staging_directory, "run").absolute()).mkdir()
            client.download_artifacts(parent_id, "", str(destination))
            destination.rename(directory)
    except DistbenchError:
        raise
    except Exception as error:
        if getattr(error, "error_code", None) == "RESOURCE_DOES_NOT_EXIST":
            raise InputError(f"{store_name} has no run {run_id}.") from None
        cause = " ".join(redact_secrets(str(error)).split())[:500]
        raise RunError(f"Cannot download runs:/{run_id} from {store_name}. {cause}") from None
    finally:
        for name in added_variables:
            del os.environ[name]


def _find_complete_run(client: Any, run_id: str) -> str:
    """Return the id of the parent run for `run_id`. Raises InputError if it lacks the files."""
    run = client.get_run(run_id)
    if parent_id := run.data.tags.get(PARENT_TAG):
        run = client.get_run(parent_id)
    names = {artifact.path for artifact in client.list_artifacts(run.info.run_id)}
    if missing_names := sorted({MANIFEST_FILE_NAME, "results.parquet"} - names):
        raise InputError(
            f"runs:/{run_id} is {run.info.status} and has no {missing_names[0]}, so it is not a "
            "complete distbench run. If its run directory exists, use that."
        )
    return str(run.info.run_id)
