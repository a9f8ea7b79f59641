"""Starts a bundle as a Ray job, follows its events and stops it."""

import getpass
import json
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING
from uuid import uuid4

import distbench
from distbench.core.errors import InputError, RunError
from distbench.core.storage import is_remote
from distbench.workflow.planning import RunPlan
from distbench.workflow.remote.events import Event, parse_event, quote_last_lines
from distbench.workflow.remote.handshake import JOB_ARGUMENT

if TYPE_CHECKING:
    from distbench.engine.ray.job_client import JobClient, JobRecord

RECONNECT_TIMEOUT_SECONDS = 60
_POLL_SECONDS = 0.5
# Each poll returns the whole log, so the interval grows with its length.
_LOG_CHARACTERS_PER_SECOND = 200_000
_STOP_TIMEOUT_SECONDS = 60
_PLAN_ID_KEY = "distbench_plan_id"


def connect_to_jobs_api(address: str) -> JobClient:
    """Return a client of the Jobs API at `address`. This imports Ray."""
    from distbench.engine.ray.job_client import JobClient

    return JobClient(address)


def start_job(client: JobClient, bundle: Path, plan: RunPlan) -> str:
    """Submit `bundle` with this distbench's source, and return the job id.

    The directory of `bundle` is uploaded, so it must contain nothing else.
    """
    from distbench.engine.ray.job_client import MAX_UPLOAD_BYTES

    if (size := bundle.stat().st_size) > MAX_UPLOAD_BYTES:
        raise InputError(
            f"The study's local files have {size / 2**20:,.0f} MiB, and the Ray Jobs API accepts "
            f"{MAX_UPLOAD_BYTES // 2**20} MiB. Put the data in a bucket and use its URI."
        )
    # A copy, because Ray would omit the files that a .gitignore in the package matches.
    package_directory = shutil.copytree(
        Path(distbench.__file__).parent,
        bundle.parent.with_name("code") / "distbench",
        ignore=shutil.ignore_patterns("__pycache__", ".gitignore"),
    )
    config = plan.config
    metadata = {
        _PLAN_ID_KEY: plan.id,
        "study": config.study,
        "run_name": config.run_name or "",
        "user": getpass.getuser(),
        "task_count": str(plan.task_count),
        "mlflow": json.dumps([config.mlflow, config.mlflow_rows]),
        "out": str(config.out) if is_remote(config.out) else "",
    }
    job_id = f"distbench-{config.study}-{uuid4().hex[:8]}"
    entrypoint = f"python {bundle.name} {JOB_ARGUMENT}"
    client.submit_job(job_id, entrypoint, bundle.parent, package_directory, metadata)
    return job_id


def list_study_jobs(client: JobClient) -> list[JobRecord]:
    """Return the jobs that `distbench submit` started, oldest first."""
    return [job for job in client.list_jobs() if _PLAN_ID_KEY in job.metadata]


def get_study_job(client: JobClient, job_id: str) -> JobRecord:
    """Return the job `job_id`. Raises InputError unless `distbench submit` started it."""
    job = client.get_job(job_id)
    if _PLAN_ID_KEY not in job.metadata:
        raise InputError(f"The job {job_id} was not started by `distbench submit`. Use `ray job`.")
    return job


def get_plan_id(job: JobRecord) -> str:
    return job.metadata[_PLAN_ID_KEY]


def stop_job(client: JobClient, job_id: str) -> JobRecord:
    """Stop the job `job_id` if it is not finished, wait until it is, and return its record."""
    if not (job := get_study_job(client, job_id)).is_finished:
        client.stop_job(job_id)
    deadline = time.monotonic() + _STOP_TIMEOUT_SECONDS
    while not job.is_finished:
        if time.monotonic() > deadline:
            raise RunError(f"The job {job_id} did not stop in {_STOP_TIMEOUT_SECONDS} s.")
        time.sleep(_POLL_SECONDS)
        job = client.get_job(job_id)
    return job


def read_job_events(client: JobClient, job_id: str) -> list[Event]:
    """Return the events that the job `job_id` has emitted so far."""
    return list(filter(None, map(parse_event, client.read_job_log(job_id).split("\n"))))


def follow_job_events(client: JobClient, job_id: str) -> Iterator[Event]:
    """Yield the events of the job `job_id` from its start, as they are emitted.

    Raises RunError after the last one, which a caller must not reach.
    """
    offset = 0
    while True:
        job, log = _poll_job(client, job_id)
        end = max(offset, log.rfind("\n") + 1)
        yield from filter(None, map(parse_event, log[offset:end].split("\n")))
        offset = end
        if job.is_finished:
            break
        time.sleep(_POLL_SECONDS + len(log) / _LOG_CHARACTERS_PER_SECOND)
    advice = "Submit it again to resume from the cache."
    if job.status == "STOPPED":
        raise RunError(f"The job {job_id} was stopped. {advice}")
    lines = f"{log}\n{job.message.partition('\n')[0]}".split("\n")
    other_lines = (line for line in lines if line and not parse_event(line))
    raise RunError(f"The job {job_id} ended without a run. {advice}{quote_last_lines(other_lines)}")


def _poll_job(client: JobClient, job_id: str) -> tuple[JobRecord, str]:
    """Return the job's record and then its log, retrying for RECONNECT_TIMEOUT_SECONDS."""
    from distbench.engine.ray.job_client import ClusterUnreachableError

    deadline = time.monotonic() + RECONNECT_TIMEOUT_SECONDS
    while True:
        try:
            return client.get_job(job_id), client.read_job_log(job_id)
        except RunError as error:
            if time.monotonic() > deadline:
                cause = f"The connection to {client.address} was lost."
                raise RunError(
                    f"{cause if isinstance(error, ClusterUnreachableError) else error} The job "
                    f"continues if the head is alive: `distbench jobs status --address "
                    f"{client.address} {job_id}`. If not, submit the study again."
                ) from error
        time.sleep(_POLL_SECONDS)
