"""Measures how many tasks the driver can feed to a cluster. Prints one JSON object.

    python scripts/scale.py

The first measurement is the driver's CPU time per empty task, with the cache on, on a private Ray
with two workers. Rounds alternate between plain Ray (`ray.get` on a list of calls), the engine, and
the engine with tasks that it cannot batch. The result is the median of the rounds.

The second is the utilization of 1,000 simulated slots by tasks of 2 s, which are not batched. The
whole driver is real: graphs, cache keys, lookups and writes, scheduling, timeouts and one Ray call
per task. The nodes are simulated by one asynchronous Ray actor, which holds each call for 2 s in
one of its slots and returns an empty result. So Ray's placement of tasks on workers, and the
network, are not measured. Utilization covers the time from the first graph to the last result.

The exit code is 1 if the CPU ratio is over 2, utilization is under 90%, or the driver's memory
grows by over 20 MB in the second half of the simulation.
"""

import argparse
import asyncio
import json
import operator
import statistics
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import nullcontext
from itertools import batched
from typing import Any
from unittest.mock import patch

import psutil

from distbench.engine.environment import describe_hardware
from distbench.engine.graph import Graph, Outcome, Task
from distbench.engine.job import JobResult, SerializedValue
from distbench.engine.runner import Engine

TASKS_PER_GRAPH = 50
ROUND_COUNT = 5
TASKS_PER_ROUND = 1000
UNBATCHED_TASKS_PER_ROUND = 200
TIMEOUT_SECONDS = 600
MAX_CPU_RATIO = 2
MIN_BUSY_PCT = 90
MAX_GROWTH_MB = 20


class SimulatedNodes:
    """A Ray actor that runs at most `slot_count` batches at once, for `seconds` per job."""

    def __init__(self, slot_count: int, seconds: float) -> None:
        self._slots, self._seconds = asyncio.Semaphore(slot_count), seconds

    async def run_batch(self, request: tuple[Any, ...]) -> tuple[str, list[Any]]:
        job_count = len(request[2])
        async with self._slots:
            await asyncio.sleep(job_count * self._seconds)
        wire_format = SerializedValue.from_value(None).to_wire_format()
        return "simulated", [(JobResult("ok", seconds=self._seconds), wire_format)] * job_count


def run_empty_tasks(engine: Engine, task_ids: range, can_batch: bool = True) -> Iterator[int]:
    """Run one task per id, each with its own cache key, and yield the size of each graph."""

    def build_task(task_id: int) -> Task:
        # Only tasks with equal costs are batched.
        cost = 1 if can_batch else task_id
        return Task("empty", operator.neg, (task_id,), cost, TIMEOUT_SECONDS)

    def count_outcomes(outcomes: Any) -> int:
        unexpected: list[Outcome] = [o for o in outcomes.values() if o.status != "ok" or o.cached]
        if unexpected:
            raise RuntimeError(f"A task failed or was cached: {unexpected[0]}")
        return len(outcomes)

    id_groups = batched(task_ids, TASKS_PER_GRAPH, strict=False)
    return engine.run(Graph(list(map(build_task, ids)), count_outcomes) for ids in id_groups)


def measure_driver_cpu() -> dict[str, float]:
    """Return the median CPU milliseconds per task of this process, over all its threads."""
    with tempfile.TemporaryDirectory() as cache, Engine(2, cache_dir=cache) as engine:
        sum(run_empty_tasks(engine, range(-200, 0)))
        import ray

        @ray.remote
        def negate(task_id: int) -> int:
            return -task_id

        sides: dict[str, tuple[int, Callable[[range], Any]]] = {
            "ray": (TASKS_PER_ROUND, lambda ids: ray.get([negate.remote(i) for i in ids])),
            "driver": (TASKS_PER_ROUND, lambda ids: sum(run_empty_tasks(engine, ids))),
            "unbatched": (
                UNBATCHED_TASKS_PER_ROUND,
                lambda ids: sum(run_empty_tasks(engine, ids, can_batch=False)),
            ),
        }
        ray.get([negate.remote(task_id) for task_id in range(200)])
        samples: dict[str, list[float]] = {side: [] for side in sides}
        first_id = 0
        for _ in range(ROUND_COUNT):
            for side, (task_count, run_side) in sides.items():
                start = time.process_time()
                run_side(range(first_id, first_id := first_id + task_count))
                samples[side].append(1000 * (time.process_time() - start) / task_count)
    medians = {side: statistics.median(values) for side, values in samples.items()}
    return {f"{side}_cpu_ms_per_task": round(value, 2) for side, value in medians.items()} | {
        "cpu_ratio": round(medians["driver"] / medians["ray"], 2)
    }


def measure_utilization(tasks: int, slots: int, seconds: float) -> dict[str, float]:
    """Run `tasks` tasks of `seconds` each on `slots` simulated slots."""
    import ray

    from distbench.engine.ray import attempts, cluster
    from distbench.engine.ray.local import start_local_ray

    class SimulatedCluster(cluster.Cluster):
        """A shared cluster with `slots` slots, whose nodes do not reach the driver's cache."""

        async def poll_nodes(self) -> AsyncIterator[None]:
            self.slots = slots
            yield

        async def verify_node(self, node_id: str) -> None:
            pass

    driver, memory_mb = psutil.Process(), []
    with start_local_ray(1, ()), tempfile.TemporaryDirectory() as cache:
        nodes = ray.remote(max_concurrency=2 * slots)(SimulatedNodes).remote(slots, seconds)
        ray.get(nodes.run_batch.remote((None, "", [])))
        with (
            patch.object(attempts, "get_remote_function", lambda _: nodes.run_batch),
            patch.object(
                cluster, "connect_to_ray", lambda *_: nullcontext(SimulatedCluster(False))
            ),
            Engine(cache_dir=cache) as engine,
        ):
            start, start_cpu = time.perf_counter(), time.process_time()
            for _ in run_empty_tasks(engine, range(tasks)):
                memory_mb.append(driver.memory_info().rss / 2**20)
            wall, cpu = time.perf_counter() - start, time.process_time() - start_cpu
    return {
        "wall_seconds": round(wall, 1),
        "busy_pct": round(100 * tasks * seconds / (wall * slots), 1),
        "simulation_cpu_ms_per_task": round(1000 * cpu / tasks, 2),
        "driver_growth_mb": round(max(memory_mb) - memory_mb[len(memory_mb) // 2], 1),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tasks", type=int, default=25_000, help="tasks in the simulation")
    parser.add_argument("--slots", type=int, default=1000, help="simulated slots")
    parser.add_argument("--seconds", type=float, default=2.0, help="duration of a simulated task")
    options = vars(parser.parse_args())
    metrics = measure_driver_cpu() | measure_utilization(**options)
    print(json.dumps(options | metrics | {"hardware": describe_hardware()}, indent=2))
    return int(
        metrics["cpu_ratio"] > MAX_CPU_RATIO
        or metrics["busy_pct"] < MIN_BUSY_PCT
        or metrics["driver_growth_mb"] > MAX_GROWTH_MB
    )


if __name__ == "__main__":
    sys.exit(main())
