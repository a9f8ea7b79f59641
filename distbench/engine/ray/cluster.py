"""Connects to Ray, tracks its nodes and verifies that their software matches the driver's."""

import asyncio
import logging
import os
import socket
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

import ray
from ray.exceptions import AuthenticationError, RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from distbench.core.errors import InputError, RunError
from distbench.engine.environment import get_task_software
from distbench.engine.job import ClusterNode, SerializedValue
from distbench.engine.ray.authentication import make_authentication_error
from distbench.engine.ray.job_context import is_inside_job, reject_ray_client_address
from distbench.engine.ray.local import init_ray, start_local_ray

_logger = logging.getLogger(__name__)

NODE_POLL_SECONDS = 1.0
CONNECT_TIMEOUT_SECONDS = 10.0
# Smaller inputs are sent inline with the task.
MIN_OBJECT_STORE_BYTES = 50_000


class Cluster:
    """The nodes of a connected Ray. If `is_private`, it is this machine and is not verified."""

    def __init__(self, is_private: bool) -> None:
        self.is_private = is_private
        self.software = None if is_private else get_task_software()
        self.slots = 0
        self.nodes: list[dict[str, Any]] = []  # every verified node, alive or not
        self._node_records: dict[str, dict[str, Any]] = {}
        self._verification_tasks: dict[str, asyncio.Task[None]] = {}
        self._object_refs: WeakKeyDictionary[SerializedValue, ray.ObjectRef] = WeakKeyDictionary()

    async def poll_nodes(self) -> AsyncIterator[None]:
        """Verify the live nodes and update `slots` periodically, yielding after each update."""
        has_warned = False
        while True:
            self._refresh_node_records()
            cpus_by_node = self._count_live_node_cpus()
            await asyncio.gather(*map(self.verify_node, cpus_by_node))
            self.slots = sum(cpus_by_node.values())
            if not (self.slots or has_warned):
                _logger.warning("The Ray cluster has no CPUs yet. Waiting for a node to join.")
                has_warned = True
            yield
            if self.is_private:
                return
            await asyncio.sleep(NODE_POLL_SECONDS)

    def list_live_nodes(self) -> list[ClusterNode]:
        """Return the nodes that are currently alive, verified or not."""
        self._refresh_node_records()
        nodes = [
            (self._node_records[name], cores)
            for name, cores in self._count_live_node_cpus().items()
        ]
        return [ClusterNode(n["NodeManagerAddress"], n["NodeManagerHostname"], c) for n, c in nodes]

    def list_live_node_ids(self) -> list[str]:
        """Return the ids of the nodes that are currently alive, verified or not."""
        self._refresh_node_records()
        return list(self._count_live_node_cpus())

    def get_max_node_cpus(self) -> int:
        """Return the CPU count of the largest live node. A job that requests it runs alone."""
        return max([1, *self._count_live_node_cpus().values()])

    def to_task_argument(self, serialized: SerializedValue) -> Any:
        """Return the wire format of `serialized` if it is small, or else an object reference.

        The driver owns the stored object, so it survives the loss of any other node. The content
        of a stored `serialized` is released; it then serves only as the key to the reference.
        """
        if serialized not in self._object_refs:
            if serialized.size < MIN_OBJECT_STORE_BYTES:
                return serialized.to_wire_format()
            self._object_refs[serialized] = ray.put(serialized.to_wire_format())
            serialized.release_content()
        return self._object_refs[serialized]

    async def verify_node(self, node_id: str) -> None:
        """Record the hardware of `node_id` once. Raises RunError if its software differs."""
        if self.is_private:
            return
        if node_id not in self._verification_tasks:
            self._verification_tasks[node_id] = asyncio.create_task(self._run_verification(node_id))
        await asyncio.shield(self._verification_tasks[node_id])

    async def run_on_node(self, node_id: str, function: Callable[..., Any], *args: Any) -> Any:
        """Return `function(*args)` computed on `node_id`, or None if the node is lost."""
        if self.is_private:
            return function(*args)
        strategy = NodeAffinitySchedulingStrategy(node_id, soft=False)
        remote = ray.remote(num_cpus=0, max_retries=2, scheduling_strategy=strategy)(function)
        try:
            return await remote.remote(*args)
        except RayError:
            return None

    def _refresh_node_records(self) -> None:
        self._node_records |= {node["NodeID"]: node for node in ray.nodes()}

    def _count_live_node_cpus(self) -> dict[str, int]:
        """Return the CPU count of each live node, by node id."""
        return {
            name: int(node["Resources"].get("CPU", 0))
            for name, node in self._node_records.items()
            if node["Alive"]
        }

    async def _run_verification(self, node_id: str) -> None:
        # Nested, so that it is pickled by value: distbench may not be installed on the node.
        def describe_node() -> tuple[dict[str, str], dict[str, Any]] | str:
            try:
                from distbench.engine.environment import describe_hardware, get_task_software

                return get_task_software(), describe_hardware()
            except Exception as error:
                return f"it cannot load distbench ({error})"

        if (reply := await self.run_on_node(node_id, describe_node)) is None:
            del self._verification_tasks[node_id]
            return
        if node_id not in self._node_records:
            self._refresh_node_records()
        record = self._node_records[node_id]
        address = record["NodeManagerAddress"]
        mismatch = reply if isinstance(reply, str) else _describe_software_mismatch(reply[0])
        if mismatch:
            names = dict.fromkeys((record["NodeName"], record["NodeManagerHostname"], address))
            raise RunError(
                f"Node {', '.join(names)} (id {node_id[:8]}) is refused: {mismatch}. Install the "
                "driver's distbench and libraries there, or take the node out of the cluster."
            )
        slots = int(record["Resources"].get("CPU", 0))
        self.nodes.append(reply[1] | {"node_id": node_id, "address": address, "slots": slots})


@contextmanager
def connect_to_ray(
    workers: int | None, address: str | None, preload: Sequence[str]
) -> Iterator[Cluster]:
    """Yield the `Cluster` of the caller's existing connection, of `address`, or of a private Ray.

    An existing connection is left open. `workers` and `preload` apply only to a private Ray.
    Inside a Ray job, the default is that job's cluster.
    """
    if ray.is_initialized():
        current = ray.get_runtime_context().gcs_address
        if address not in (None, "auto", current):
            raise InputError(
                f"This process is connected to the Ray at {current}, not {address}. "
                "Call ray.shutdown() first, or leave out the address."
            )
        yield Cluster(is_private=False)
    elif address is None and not is_inside_job():
        with start_local_ray(workers, preload):
            yield Cluster(is_private=True)
    else:
        try:
            _join_cluster(address or "auto")
            yield Cluster(is_private=False)
        finally:
            ray.shutdown()


def _join_cluster(address: str) -> None:
    reject_ray_client_address(os.environ.get("RAY_ADDRESS", "") if address == "auto" else address)
    host, _, port = address.rpartition(":")
    if address != "auto" and not (host and "/" not in host and port.isdigit()):
        raise InputError(f"The address must be 'auto' or the head's host:port, not {address!r}.")
    try:
        if address != "auto":
            # Ray would retry an unreachable address for minutes.
            socket.create_connection((host.strip("[]"), int(port)), CONNECT_TIMEOUT_SECONDS).close()
        init_ray(address)
    except AuthenticationError as error:
        raise make_authentication_error(repr(address)) from error
    except (OSError, OverflowError) as error:
        raise InputError(
            f"No Ray cluster can be reached at {address!r} ({error}). Run this on one of its "
            "nodes, or leave out the address to use this machine."
        ) from error


def _describe_software_mismatch(node_software: dict[str, str]) -> str:
    return "; ".join(
        f"its {name} is {node_software.get(name, 'missing')} and the driver's is {driver_version}"
        for name, driver_version in get_task_software().items()
        if node_software.get(name) != driver_version
    )
