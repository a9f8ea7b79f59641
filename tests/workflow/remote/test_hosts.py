from dataclasses import replace

import pytest

from distbench.core.errors import RunError
from distbench.engine.job import ClusterNode
from distbench.workflow.remote.hosts import WorkerHosts

HEAD, FIRST, SECOND = (ClusterNode(f"192.0.2.{n}", f"host{n}", 2**n) for n in range(3))
CLUSTER_CONFIG = {"provider": {"type": "local", "worker_ips": ["192.0.2.1", "host2"]}}


def collect_wait_messages(cluster_config, *poll_results):
    messages, polls = [], iter(poll_results)
    replace(WorkerHosts.from_cluster_config(cluster_config), timeout=0.2).wait_until_joined(
        lambda: next(polls, poll_results[-1]), messages.append
    )
    return messages


def test_waits_for_late_worker():
    assert collect_wait_messages(CLUSTER_CONFIG, [HEAD, SECOND], [HEAD, SECOND, FIRST]) == [
        "Waiting up to 0.2 s for 1 of 2 workers (not seen: 192.0.2.1).",
        "The cluster has 3 nodes and 7 cores.",
    ]


def test_join_timeout_raises_run_error():
    with pytest.raises(RunError, match=r"1 of 2 workers \(not seen: host2\) did not join in 0.2 s"):
        collect_wait_messages(CLUSTER_CONFIG, [HEAD], [HEAD, FIRST])


def test_worker_can_join_under_another_address():
    assert (
        len(
            collect_wait_messages(
                CLUSTER_CONFIG, [HEAD, ClusterNode("198.51.100.1", "other", 1), SECOND]
            )
        )
        == 1
    )


@pytest.mark.parametrize(
    "keys",
    [
        {"provider": {"type": "aws"}},
        CLUSTER_CONFIG | {"min_workers": 0},
        CLUSTER_CONFIG | {"max_workers": 0},
    ],
)
def test_does_not_wait_for_autoscaled_workers(keys):
    assert collect_wait_messages(keys, [HEAD]) == ["The cluster has 1 node and 1 core."]
