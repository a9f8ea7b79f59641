"""Patches of Ray's private API for a local run. They are why Ray's version is pinned.

Ray has no setting for these behaviours, or reads it only on import, which the caller may already
have done. Each patch prevents network access or saves time, and is independent of the others.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from ray._private import accelerators, ray_constants, services
from ray._private.node import Node

from distbench.core.optional_imports import patch_attributes
from distbench.engine.worker import SINGLE_THREAD_ENVIRONMENT

type Patch = AbstractContextManager[None]


@contextmanager
def apply_startup_patches() -> Iterator[None]:
    """Apply the patches that must be active while a node starts."""
    with off_the_network(), no_agents(), no_monitors():
        yield


@contextmanager
def off_the_network() -> Iterator[None]:
    """Bind Ray to loopback, and disable its usage statistics and cloud metadata requests."""
    start_process = services.start_ray_process
    environment = SINGLE_THREAD_ENVIRONMENT | {
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
    }

    def start_with_environment(
        *args: Any, env_updates: dict[str, str] | None = None, **options: Any
    ) -> Any:
        return start_process(*args, env_updates=(env_updates or {}) | environment, **options)

    with (
        # Without these Ray rewrites 127.0.0.1 to the routable address, here and in its processes.
        patch_attributes(ray_constants, ENABLE_RAY_CLUSTER=False),
        patch_attributes(services, start_ray_process=start_with_environment),
        # The dashboard and TPU detection both query cloud metadata addresses.
        patch_attributes(Node, start_api_server=_skip_call),
        patch_attributes(accelerators, get_all_accelerator_resource_names=set),
    ):
        yield


def no_uv_environment() -> Patch:
    """Disable Ray's `uv run` hook, which uploads the working directory and installs packages."""
    return patch_attributes(ray_constants, RAY_ENABLE_UV_RUN_RUNTIME_ENV=False)


def no_agents() -> Patch:
    """Replace the raylet's two mandatory agents, which are unused and cost 2 s of CPU."""
    start_process = services.start_ray_process
    # `cat` blocks on the raylet's pipe, as the agents do. It ignores SIGINT, which Ctrl-C sends to
    # the whole process group, because the raylet exits if an agent does.
    idle_command = """sh -c "trap '' INT; exec cat" """.strip()
    flags = (
        f"--dashboard_agent_command={idle_command}",
        f"--runtime_env_agent_command={idle_command}",
        # Port -1 tells Ray that a service is absent.
        "--metrics-agent-port=-1",
        "--metrics_export_port=-1",
        "--dashboard_agent_listen_port=-1",
        "--runtime_env_agent_port=-1",
    )

    def start_without_agents(command: list[str], process_type: str, **options: Any) -> Any:
        if process_type == ray_constants.PROCESS_TYPE_RAYLET:
            command = [*command, *flags]  # a repeated flag overrides the earlier one
        return start_process(command, process_type, **options)

    return patch_attributes(services, start_ray_process=start_without_agents)


@contextmanager
def no_monitors() -> Iterator[None]:
    """Skip the autoscaler monitor and the log monitor, two processes that each import Ray."""
    with (
        patch_attributes(Node, start_monitor=_skip_call),
        patch_attributes(Node, start_log_monitor=_skip_call),
    ):
        yield


def _skip_call(*args: object, **options: object) -> None:
    pass
