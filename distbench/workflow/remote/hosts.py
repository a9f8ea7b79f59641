"""Waits for the workers that a cluster file lists to join the cluster."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from distbench.core.errors import RunError
from distbench.engine.job import ClusterNode

# `ray up` returns once the head is running; a new worker must then still install all libraries.
JOIN_TIMEOUT_SECONDS = 600


@dataclass(frozen=True)
class WorkerHosts:
    """The static workers of a cluster, and the `timeout` in seconds for them to join."""

    addresses: tuple[str, ...] = ()
    required_count: int = 0  # number of workers that Ray keeps running
    timeout: float = 0

    @classmethod
    def from_cluster_config(cls, cluster_config: Mapping[str, Any]) -> Self:
        """Read a parsed cluster file. A cloud provider lists no hosts: they start on demand."""
        addresses = tuple(cluster_config["provider"].get("worker_ips") or ())
        limits = [
            cluster_config[key] for key in ("min_workers", "max_workers") if key in cluster_config
        ]
        return cls(addresses, min([len(addresses), *limits]), JOIN_TIMEOUT_SECONDS)

    def wait_until_joined(
        self, list_nodes: Callable[[], Sequence[ClusterNode]], notify: Callable[[str], None]
    ) -> None:
        """Poll `list_nodes` until the required workers have joined, and `notify` the cluster size.

        Raises RunError after `timeout` seconds.
        """
        deadline = time.monotonic() + self.timeout
        live_nodes = list_nodes()
        if missing_workers := self._describe_missing_workers(live_nodes):
            notify(f"Waiting up to {self.timeout:g} s for {missing_workers}.")
        while missing_workers:
            if time.monotonic() > deadline:
                raise RunError(
                    f"Nothing was run: {missing_workers} did not join in {self.timeout:g} s. "
                    "`ray monitor` shows why. To run without a host, remove it from `worker_ips`."
                )
            time.sleep(min(1, self.timeout))
            live_nodes = list_nodes()
            missing_workers = self._describe_missing_workers(live_nodes)
        nodes_text = _format_count(len(live_nodes), "node")
        cores_text = _format_count(sum(node.cores for node in live_nodes), "core")
        notify(f"The cluster has {nodes_text} and {cores_text}.")

    def _describe_missing_workers(self, live_nodes: Sequence[ClusterNode]) -> str:
        """Describe the required workers that are not in `live_nodes`; empty if there are none."""
        # Compare counts, because Ray may know a host by another address. One node is the head.
        if (missing_count := self.required_count - (len(live_nodes) - 1)) <= 0:
            return ""
        live_names = {name for node in live_nodes for name in (node.address, node.hostname)}
        unseen_hosts = ", ".join(host for host in self.addresses if host not in live_names)
        workers_text = _format_count(self.required_count, "worker")
        return f"{missing_count} of {workers_text} (not seen: {unseen_hosts})"


def _format_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
