"""A client of the Ray Jobs API with request timeouts and one-line errors."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

import requests
from ray.exceptions import AuthenticationError

from distbench.core.errors import DistbenchError, InputError, RunError
from distbench.engine.ray.authentication import make_authentication_error
from distbench.engine.ray.job_context import reject_ray_client_address
from distbench.engine.worker import format_error_line, override_environment

# The dashboard's limit on a request body, less a margin for the zip headers.
MAX_UPLOAD_BYTES = 99 * 2**20
_CONNECT_AND_READ_TIMEOUT_SECONDS = (10, 120)
# Ray's default is 3 s between SIGTERM and SIGKILL, which is too short to close an MLflow run.
_JOB_ENVIRONMENT = {"RAY_JOB_STOP_WAIT_TIME_S": "30"}


class ClusterUnreachableError(RunError):
    """The Jobs API did not answer. A job that was submitted may still be running."""


@dataclass(frozen=True)
class JobRecord:
    """The state of one Ray job."""

    id: str
    status: str  # PENDING, RUNNING, SUCCEEDED, FAILED or STOPPED
    is_finished: bool
    start_time: datetime
    message: str
    metadata: dict[str, str]


class JobClient:
    """The Jobs API at `address`. Raises InputError for an invalid address or token."""

    def __init__(self, address: str) -> None:
        self.address = _validate_address(address)
        if not find_spec("aiohttp"):
            raise InputError("The Ray Jobs API needs: pip install 'distbench[cluster]'.")
        from ray.job_submission import JobSubmissionClient

        class TimeoutClient(JobSubmissionClient):
            # Ray sets no timeout, so a lost connection would block forever.
            def _do_request(self, *arguments: Any, **options: Any) -> Any:
                options["timeout"] = _CONNECT_AND_READ_TIMEOUT_SECONDS
                return super()._do_request(*arguments, **options)

        for name in ("ray.dashboard.modules.dashboard_sdk", "ray._private.runtime_env.packaging"):
            logging.getLogger(name).setLevel(logging.ERROR)
        # Ray would prefer either variable to the address that it is given.
        address_variables = dict.fromkeys(("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS"))
        with self._translate_errors(), override_environment(address_variables):
            self._client = TimeoutClient(self.address)

    def submit_job(
        self,
        job_id: str,
        entrypoint: str,
        working_directory: Path,
        package_directory: Path,
        metadata: dict[str, str],
    ) -> None:
        """Upload both directories and start `entrypoint`. Every user can read `metadata`.

        `package_directory` is a Python package, which shadows an installed copy on every node.
        """
        runtime_env = {
            "working_dir": str(working_directory),
            "py_modules": [str(package_directory)],
            "env_vars": _JOB_ENVIRONMENT,
        }
        with self._translate_errors():
            self._client.submit_job(
                entrypoint=entrypoint,
                submission_id=job_id,
                runtime_env=runtime_env,
                metadata=metadata,
            )

    def list_jobs(self) -> list[JobRecord]:
        """Return the submitted jobs, oldest first."""
        with self._translate_errors():
            jobs = [_to_job_record(job) for job in self._client.list_jobs() if job.submission_id]
        return sorted(jobs, key=lambda job: job.start_time)

    def get_job(self, job_id: str) -> JobRecord:
        """Return the job `job_id`. Raises InputError if the cluster has no record of it."""
        from ray.job_submission import JobDetails

        with self._translate_errors():
            # `get_job_info` raises the same exception for an unknown id as for a server error.
            response = self._client._do_request("GET", f"/api/jobs/{quote(job_id, safe='')}")
            if not job_id or response.status_code == requests.codes.not_found:
                raise InputError(
                    f"The cluster at {self.address} has no job {job_id!r}. `distbench jobs list` "
                    "shows its jobs; their records are lost when the head restarts."
                )
            response.raise_for_status()
            return _to_job_record(JobDetails(**response.json()))

    def read_job_log(self, job_id: str) -> str:
        """Return all output of the job `job_id` so far."""
        with self._translate_errors():
            return str(self._client.get_job_logs(job_id))

    def stop_job(self, job_id: str) -> None:
        """Send SIGTERM to the job `job_id`, without waiting for it to exit."""
        with self._translate_errors():
            self._client.stop_job(job_id)

    def download_log_file(self, node_id: str, file_name: str, destination: Path) -> None:
        """Copy `file_name` from the log directory of the node `node_id` to `destination`."""
        query = {"node_id": node_id, "filename": file_name, "lines": -1}
        with destination.open("wb") as file, self._translate_errors():
            request = self._client._do_request
            with request("GET", "/api/v0/logs/file", params=query, stream=True) as response:
                response.raise_for_status()
                file.writelines(response.iter_content(2**20))

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except DistbenchError:
            raise
        except AuthenticationError:
            with self._translate_errors():
                response = requests.get(
                    f"{self.address}/api/version", timeout=_CONNECT_AND_READ_TIMEOUT_SECONDS
                )
            raise make_authentication_error(self.address, not response.ok) from None
        except (ConnectionError, requests.ConnectionError, requests.Timeout) as error:
            raise ClusterUnreachableError(
                f"No Ray Jobs API can be reached at {self.address}. It is served by the head's "
                "dashboard, by default on port 8265."
            ) from error
        except (RuntimeError, KeyError, requests.RequestException) as error:
            raise RunError(
                f"A request to the Ray Jobs API at {self.address} failed: "
                f"{format_error_line(error)[:300]}"
            ) from error


def _validate_address(address: str) -> str:
    """Return `address` without a trailing slash. Raises InputError unless it is an HTTP URL."""
    reject_ray_client_address(address)
    try:
        parts = urlsplit(address)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or "@" in address or parts.query:
        # The address is not quoted, since it may contain a password.
        raise InputError(
            "The address of a Ray Jobs API must have the form http://HEAD:8265, without "
            "credentials. A token goes in RAY_AUTH_TOKEN."
        )
    return address.rstrip("/")


def _to_job_record(details: Any) -> JobRecord:
    return JobRecord(
        id=details.submission_id,
        status=details.status.value,
        is_finished=details.status.is_terminal(),
        start_time=datetime.fromtimestamp((details.start_time or 0) / 1000, UTC),
        message=details.message or "",
        metadata=details.metadata or {},
    )
