"""Opens an MLflow store without migrating it, and finds distbench's experiments in it."""

import os
import sqlite3
from contextlib import AbstractContextManager, chdir, closing, nullcontext
from importlib import resources
from pathlib import Path
from typing import Any

from filelock import FileLock

from distbench.core.errors import RunError

_DATABASE_SCHEMES = ("sqlite", "postgresql", "mysql", "mssql")
_IN_MEMORY_URI = "file:new-store?mode=memory&cache=shared"
_EXPERIMENT_PREFIX = "distbench-"


def open_client(uri: str) -> Any:
    """Return an MlflowClient for `uri`. Raises RunError if MLflow would migrate the database."""
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    from mlflow import MlflowClient

    # Concurrent creation by two processes corrupts a store.
    with lock_store(uri):
        if uri.startswith(_DATABASE_SCHEMES):
            _prepare_database(uri)
        return MlflowClient(uri)


def get_sqlite_path(uri: str) -> Path | None:
    """Return the database file of `uri`, or None if it is not a file-based SQLite URI."""
    from sqlalchemy import make_url

    if not uri.startswith("sqlite"):
        return None
    url = make_url(uri)
    return Path(url.database) if url.database and "uri" not in url.query else None


def lock_store(uri: str) -> AbstractContextManager[object]:
    """Return an inter-process lock if `uri` is a SQLite file, or else a no-op context manager."""
    database = get_sqlite_path(uri)
    return FileLock(f"{database}.lock") if database else nullcontext()


def resolve_experiment_id(client: Any, study: str) -> str:
    """Return the id of the experiment for runs of `study`, creating the experiment if needed.

    MLFLOW_EXPERIMENT_ID or MLFLOW_EXPERIMENT_NAME overrides the default, "distbench-STUDY".
    """
    name = os.environ.get("MLFLOW_EXPERIMENT_NAME")
    if not (configured_id := os.environ.get("MLFLOW_EXPERIMENT_ID")):
        return _get_or_create_experiment(client, name or _EXPERIMENT_PREFIX + study)
    if name and client.get_experiment(configured_id).name != name:
        raise RunError("MLFLOW_EXPERIMENT_ID and MLFLOW_EXPERIMENT_NAME name two experiments.")
    return configured_id


def list_experiments(client: Any) -> list[Any]:
    """Return every experiment that `resolve_experiment_id` can have selected."""
    if configured_id := os.environ.get("MLFLOW_EXPERIMENT_ID"):
        return [client.get_experiment(configured_id)]
    all_experiments = list(page := client.search_experiments(order_by=["name"]))
    while page.token:
        all_experiments += (
            page := client.search_experiments(order_by=["name"], page_token=page.token)
        )
    if name := os.environ.get("MLFLOW_EXPERIMENT_NAME"):
        return [
            experiment
            for experiment in all_experiments
            if experiment.name.rstrip("+") == name.rstrip("+")
        ]
    return [
        experiment
        for experiment in all_experiments
        if experiment.name.startswith(_EXPERIMENT_PREFIX)
    ]


def _get_or_create_experiment(client: Any, name: str) -> str:
    from mlflow.exceptions import MlflowException

    if (experiment := client.get_experiment_by_name(name)) is None:
        try:
            tags = {"mlflow.experimentKind": "custom_model_development"}
            return str(client.create_experiment(name, tags=tags))
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
            experiment = client.get_experiment_by_name(name)
    if experiment.lifecycle_stage == "deleted":
        # A deleted experiment still reserves its name, and restoring it would undo the deletion.
        return _get_or_create_experiment(client, f"{name}+")
    return str(experiment.experiment_id)


def _prepare_database(uri: str) -> None:
    """Verify the schema version of an existing store at `uri`, or create a new SQLite store."""
    from alembic.migration import MigrationContext
    from sqlalchemy import NullPool, create_engine, inspect

    with create_engine(uri, poolclass=NullPool).connect() as connection:
        tables = inspect(connection).get_table_names()
        revision = MigrationContext.configure(connection).get_current_revision()
    if revision or "experiments" in tables:
        _require_current_schema(uri, revision)
    elif not tables and (database := get_sqlite_path(uri)):
        _create_sqlite_store(database)


def _require_current_schema(uri: str, revision: str | None) -> None:
    """Raise RunError unless `revision` is the latest schema revision of the installed MLflow."""
    from alembic.script import ScriptDirectory

    migrations = ScriptDirectory(str(resources.files("mlflow.store.db_migrations")))
    latest, *earlier = (script.revision for script in migrations.walk_revisions())
    if revision == latest:
        return
    advice = "Set MLFLOW_TRACKING_URI to another store, such as sqlite:///distbench.db"
    if revision in (*earlier, None):
        raise RunError(
            "An older MLflow made this store and could not read it after an upgrade, so it is left "
            f"as it is. {advice}, or back it up and run `mlflow db upgrade {uri}`."
        )
    raise RunError(f"A newer MLflow made this store. {advice}, or upgrade MLflow.")


def _create_sqlite_store(database: Path) -> None:
    """Build a store in memory and save it to `database` in one transaction.

    A killed process therefore leaves no partially created store.
    """
    from mlflow import MlflowClient

    with closing(sqlite3.connect(_IN_MEMORY_URI, uri=True)) as memory:
        # MLflow puts the working directory into SQL unescaped, which fails on quotes or a colon.
        with chdir("/"):
            MlflowClient(f"sqlite:///{_IN_MEMORY_URI}&uri=true")
        with memory:
            artifact_location = os.path.abspath("mlruns/0")
            memory.execute("UPDATE experiments SET artifact_location = ?", [artifact_location])
        with closing(sqlite3.connect(database)) as file:
            memory.backup(file)
