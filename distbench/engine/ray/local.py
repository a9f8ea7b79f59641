"""Starts a private Ray that listens on loopback and requires a random authentication token."""

import logging
import os
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import ray
from ray._raylet import AuthenticationTokenLoader, Config

from distbench.engine.environment import count_usable_cores, get_object_store_bytes
from distbench.engine.ray import patches
from distbench.engine.worker import override_environment

SYSTEM_CONFIG = {
    "enable_metrics_collection": False,
    "task_events_report_interval_ms": 0,
    # With the default niceness, any other process would starve the workers of CPU.
    "worker_niceness": 0,
    # The raylet's first connection to its object store fails, and by default it then sleeps 1 s.
    "raylet_client_connect_timeout_milliseconds": 10,
    "raylet_client_num_connect_attempts": 1000,
    # Otherwise the driver waits for the workers to start, and holds the GIL meanwhile.
    "prestart_worker_first_driver": False,
}
# These variables would attach the private Ray to the cluster or job that runs the driver.
CLUSTER_VARIABLES = (
    "RAY_REDIS_ADDRESS",
    "RAY_GCS_SERVER_PORT",
    "RAY_JOB_CONFIG_JSON_ENV_VAR",
    "RAY_RUNTIME_ENV_HOOK",
)


@contextmanager
def start_local_ray(workers: int | None, preload: Sequence[str]) -> Iterator[None]:
    """Run a private Ray until the block exits. The calling thread must live that long.

    It has `workers` processes, by default one per core, which import `preload` at startup.
    """
    worker_modules = (f"{__package__}.{name}" for name in ("worker_startup", "worker"))
    settings = SYSTEM_CONFIG | {"preload_python_modules": [*worker_modules, *preload]}
    try:
        with (
            override_environment(dict.fromkeys(CLUSTER_VARIABLES)),
            use_private_token(),
            patches.apply_startup_patches(),
        ):
            init_ray(
                "local",
                num_cpus=workers or count_usable_cores(),
                object_store_memory=get_object_store_bytes(),
                _system_config=settings,
            )
        yield
    finally:
        ray.shutdown(wait_for_processes=True)
        reload_token()


def init_ray(address: str, **options: Any) -> None:
    """Call `ray.init` without its log output, its environment changes and its uv hook."""
    preserved_variables = ("PYTHONBREAKPOINT", "RAY_USAGE_STATS_ENABLED")
    with (
        override_environment({name: os.environ.get(name) for name in preserved_variables}),
        patches.no_uv_environment(),
    ):
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)


@contextmanager
def use_private_token() -> Iterator[None]:
    """Require a random token, regardless of RAY_AUTH_MODE, to exclude the machine's other users.

    The token is not written to disk.
    """
    with override_environment({"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}):
        reload_token()
        yield


def reload_token() -> None:
    """Make Ray reread the authentication mode and token, which it caches on first use."""
    Config.initialize("")
    AuthenticationTokenLoader.instance().reset_cache()
