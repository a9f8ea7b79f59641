"""Inspects the Ray job that runs this process, if any. Ray is imported only where it is needed."""

import json
import os
from pathlib import Path

from distbench.core.errors import InputError

# Ray sets this for a job's entrypoint, and `ray.init` reads the job's runtime environment from it.
_JOB_CONFIG_VARIABLE = "RAY_JOB_CONFIG_JSON_ENV_VAR"


def is_inside_job() -> bool:
    """Return whether this process was started through the Ray Jobs API."""
    return _JOB_CONFIG_VARIABLE in os.environ


def has_temporary_working_directory() -> bool:
    """Return whether this process runs in Ray's temporary copy of a job's `working_dir`."""
    return is_inside_job() and "working_dir_files" in Path.cwd().parts


def exclude_working_directory_from_workers() -> None:
    """Stop Ray from copying the job's `working_dir` to other nodes. Call it before connecting."""
    job_config = json.loads(os.environ[_JOB_CONFIG_VARIABLE])
    job_config["runtime_env"].pop("working_dir", None)
    os.environ[_JOB_CONFIG_VARIABLE] = json.dumps(job_config)


def get_log_location() -> tuple[str, Path]:
    """Return the id of the connected node and its log directory, which the dashboard serves."""
    import ray

    context = ray.get_runtime_context()
    return context.get_node_id(), Path(context.get_temp_dir(), context.get_session_name(), "logs")


def reject_ray_client_address(address: str) -> None:
    """Raise InputError if `address` is a Ray Client address (`ray://`)."""
    if address.lower().startswith("ray:/"):
        raise InputError(
            "Ray Client (ray://) is not supported: the driver must run on the cluster. Use "
            "`distbench submit http://HEAD:8265 CONFIG.yaml`, or run on a node of the cluster "
            "with the address 'auto' or the head's host:port."
        )
