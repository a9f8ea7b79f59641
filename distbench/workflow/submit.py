"""The `submit` operation: runs a study on a cluster, over ssh or as a Ray job, and fetches it."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from distbench.core.errors import InputError
from distbench.core.storage import is_remote
from distbench.studies.study import Study
from distbench.tracking.mlflow.tracker import Tracker
from distbench.tracking.run_directory import (
    RunFolder,
    check_run_directory_available,
    make_run_directory_path,
)
from distbench.workflow.planning import RunPlan, make_plan
from distbench.workflow.progress import ProgressListener
from distbench.workflow.remote import jobs, launcher
from distbench.workflow.remote.bundle import pack_bundle
from distbench.workflow.remote.events import forward_events
from distbench.workflow.remote.hosts import WorkerHosts
from distbench.workflow.remote.results import receive_run
from distbench.workflow.run import RUNS_DIRECTORY, choose_output_directory, record_run

if TYPE_CHECKING:
    from distbench.engine.ray.job_client import JobClient

HEAD_OVERRIDES: dict[str, Any] = {"address": "auto"}


def submit_study(cluster_file: Path, config: Study, listener: ProgressListener) -> RunFolder:
    """Run `config` over ssh on the cluster of `cluster_file`, and return the fetched run.

    Raises InputError before anything is uploaded. As in `run`, a failed fit raises nothing.
    """
    hosts = launcher.check_cluster(cluster_file)
    plan = _plan_submission(config, listener)
    output_directory = choose_output_directory(config, plan.id)
    with _create_tracker(config.study, config.mlflow, config.mlflow_rows) as tracker:
        with (
            _create_bundle(plan, hosts) as bundle,
            launcher.open_session(cluster_file, bundle) as events,
        ):
            location = forward_events(events, plan.task_count, listener)
            download = partial(launcher.download_file, cluster_file, location.get("archive", ""))
            destination = None if "uri" in location else output_directory
            run_directory = receive_run(location, download, destination, plan.id)
        record_run(run_directory, output_directory, tracker, listener)
    return run_directory


def submit_job(client: JobClient, config: Study, listener: ProgressListener) -> str:
    """Start `config` as a Ray job and return its id. Raises InputError before any upload."""
    plan = _plan_submission(config, listener)
    choose_output_directory(config, plan.id)
    with _create_bundle(plan, WorkerHosts()) as bundle:
        return jobs.start_job(client, bundle, plan)


def follow_job(client: JobClient, job_id: str, listener: ProgressListener) -> dict[str, str]:
    """Report the job's events to `listener` until it ends, and return its run's location."""
    task_count = int(jobs.get_study_job(client, job_id).metadata["task_count"])
    return forward_events(jobs.follow_job_events(client, job_id), task_count, listener)


def fetch_job(
    client: JobClient, job_id: str, out: Path | None, mlflow: bool, listener: ProgressListener
) -> RunFolder:
    """Wait for the job `job_id`, fetch its run to `out`, and record it in MLflow if `mlflow`.

    Without `out`, a run in an object store stays there, and any other goes under `runs/`.
    """
    job = jobs.get_study_job(client, job_id)
    plan_id, study = jobs.get_plan_id(job), job.metadata["study"]
    if str(out) == job.metadata["out"]:
        out = None
    if out is not None:
        check_run_directory_available(out, plan_id)
    location = follow_job(client, job_id, listener)
    if out is None and "uri" not in location:
        out = make_run_directory_path(RUNS_DIRECTORY.absolute(), study)

    def download_archive(path: Path) -> None:
        client.download_log_file(location["node_id"], location["archive"], path)

    run_directory = receive_run(location, download_archive, out, plan_id)
    job_uses_mlflow, mlflow_rows = json.loads(job.metadata["mlflow"])
    with _create_tracker(study, mlflow and job_uses_mlflow, mlflow_rows) as tracker:
        # This logs nothing if the head has logged the run to the same server.
        record_run(run_directory, out or run_directory.path, tracker, listener)
    return run_directory


def _plan_submission(config: Study, listener: ProgressListener) -> RunPlan:
    if config.serial or config.address:
        raise InputError(
            "`submit` runs on the given cluster. Remove `serial` and `address` from the config.",
            config_keys=["serial", "address"],
        )
    return make_plan(config, listener.on_dataset_loaded)


@contextmanager
def _create_bundle(plan: RunPlan, hosts: WorkerHosts) -> Iterator[Path]:
    """Yield the path of a temporary bundle for `plan`, alone in its directory."""
    out = plan.config.out if is_remote(plan.config.out) else None
    with TemporaryDirectory(prefix="distbench-") as directory:
        # `ray submit` does not quote its arguments, so they must not contain user-supplied names.
        bundle = Path(directory, "upload", f"distbench-{uuid4().hex}.pyz")
        bundle.parent.mkdir()
        config = plan.config.model_copy(update=HEAD_OVERRIDES | {"out": out})
        pack_bundle(bundle, plan, config, hosts)
        yield bundle


def _create_tracker(study: str, mlflow: bool, mlflow_rows: bool) -> Tracker | nullcontext[None]:
    return Tracker(study, mlflow_rows) if mlflow else nullcontext()
