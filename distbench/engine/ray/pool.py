"""A job pool that submits jobs to Ray from a background thread.

Ray therefore starts while the driver reads data, and timeouts are enforced while it writes tables.
Only that thread imports Ray, and it lives as long as Ray does: Linux terminates Ray's processes
when their parent thread exits, so no process outlives a killed driver.
"""

import asyncio
import math
import queue
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from distbench.core.errors import InputError, RunError
from distbench.engine.backlog import JobQueue
from distbench.engine.batching import BatchBuilder
from distbench.engine.cache.store import TaskCache
from distbench.engine.environment import count_usable_cores
from distbench.engine.job import Job, JobResult, LostAttempt
from distbench.engine.worker import format_error_line, override_environment

if TYPE_CHECKING:
    from distbench.engine.ray.attempts import JobReport
    from distbench.engine.ray.cluster import Cluster
    from distbench.engine.ray.journal_search import JournalSearch

MAX_ATTEMPTS = 5
# How long a free slot waits for the driver to submit the dependents of its last job.
DEPENDENT_WAIT_SECONDS = 0.05
# An autoscaler measures demand by the tasks queued in Ray beyond the cluster's slots.
MIN_QUEUED_TASKS = 8
POLL_SECONDS = 0.2
# Ray prints these messages regardless of `log_to_driver`. Task outcomes already report the
# failures, and the worker count is the one that the user configured.
SUPPRESSED_LOG_PATTERN = (
    "A worker died|has been marked dead|due to memory pressure|Raylet is terminated"
    "|worker processes have been started"
)


def open_ray_connection(
    address: str | None, workers: int | None = None, preload: Sequence[str] = ()
) -> AbstractContextManager[Cluster]:
    """Import Ray with its log filter set, and return the context manager of `connect_to_ray`.

    Ray reads that filter only on import.
    """
    with override_environment({"RAY_DEDUP_LOGS_SKIP_REGEX": SUPPRESSED_LOG_PATTERN}):
        from distbench.engine.ray.cluster import connect_to_ray
    return connect_to_ray(workers, address, preload)


class RayPool:
    """A `JobPool` on a private Ray or an existing cluster. See `Engine` for the parameters."""

    def __init__(
        self,
        workers: int | None,
        address: str | None,
        preload: Sequence[str],
        cache: TaskCache | None,
    ) -> None:
        self._workers, self._address, self._preload, self._cache = workers, address, preload, cache
        self._loop: asyncio.AbstractEventLoop | None = None
        self._thread = threading.Thread(target=self._run_thread, name="distbench-ray", daemon=True)
        self._finished_jobs: queue.SimpleQueue[tuple[Job, JobResult]] = queue.SimpleQueue()
        self._is_closed = False
        # The following attributes are written only by the pool's thread.
        self._cluster: Cluster | None = None
        self._error: BaseException | None = None
        self._stop_event = asyncio.Event()
        self._queue = JobQueue()
        self._batch_builder = BatchBuilder()
        self._journals: JournalSearch | None = None
        self._running_tasks: set[asyncio.Task[None]] = set()
        # Isolated jobs may wait long for a free node, so they do not count against the job limit.
        self._isolated_tasks: set[asyncio.Task[None]] = set()
        self._batched_job_count = 0  # the jobs of the running batches, except the first of each
        self._lost_attempt_counts: WeakKeyDictionary[Job, int] = WeakKeyDictionary()
        self._unbatched_queue = JobQueue()  # jobs to retry, each on its own

    @property
    def max_pending_jobs(self) -> int:
        return 2 * self._get_job_limit() + self._batched_job_count

    def start(self) -> None:
        if self._is_closed:
            raise RuntimeError("This engine is closed.")
        if self._loop is None:
            self._loop = asyncio.new_event_loop()
            self._thread.start()

    def submit(self, jobs: Sequence[Job]) -> None:
        if jobs:
            self.start()
            self._call_in_loop(partial(self._fill_slots, jobs))

    def poll_result(self, wait: bool) -> tuple[Job, JobResult] | None:
        with suppress(queue.Empty):
            return self._finished_jobs.get(wait, POLL_SECONDS)
        if isinstance(self._error, InputError | RunError):
            raise self._error
        if self._error:
            raise RunError(f"Ray failed: {format_error_line(self._error)}") from self._error
        if self._is_closed:
            raise RuntimeError("This engine is closed.")
        return None

    def cancel_all(self) -> None:
        self._call_in_loop(self._cancel_jobs)

    def get_nodes(self) -> list[dict[str, Any]]:
        return list(self._cluster.nodes) if self._cluster else []

    def stop(self) -> None:
        self._is_closed = True
        self._call_in_loop(self._stop_event.set)

    def close(self) -> None:
        self.stop()
        if self._thread.is_alive():
            self._thread.join()

    def _call_in_loop(self, action: Callable[[], None]) -> None:
        """Schedule `action` in the pool's thread."""
        if self._loop:
            with suppress(RuntimeError):  # The loop is closed; `poll_result` raises the cause.
                self._loop.call_soon_threadsafe(action)

    def _get_job_limit(self) -> int:
        """Return the maximum number of batches that are submitted to Ray at once."""
        if self._cluster is None:
            return self._workers or count_usable_cores()
        slots = self._cluster.slots
        if self._cluster.is_private:
            return slots
        limit = slots + max(slots, MIN_QUEUED_TASKS)
        return min(limit, self._workers or limit)

    def _run_thread(self) -> None:
        loop = self._loop
        assert loop
        try:
            with open_ray_connection(self._address, self._workers, self._preload) as cluster:
                loop.run_until_complete(self._serve_until_stopped(cluster))
        except BaseException as error:
            self._error = error
        finally:
            loop.close()

    async def _serve_until_stopped(self, cluster: Cluster) -> None:
        monitor_task = asyncio.create_task(self._watch_cluster(cluster))
        monitor_task.add_done_callback(self._check_task_succeeded)
        await self._stop_event.wait()
        self._cancel_jobs()
        other_tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in other_tasks - self._running_tasks - self._isolated_tasks:
            task.cancel()
        await asyncio.gather(*other_tasks, return_exceptions=True)

    async def _watch_cluster(self, cluster: Cluster) -> None:
        from distbench.engine.ray.journal_search import JournalSearch

        self._journals = JournalSearch(cluster)
        async for _ in cluster.poll_nodes():
            self._cluster = cluster
            self._fill_slots()

    def _fill_slots(self, jobs: Sequence[Job] = ()) -> None:
        """Queue `jobs`, and launch batches of queued jobs up to the job limit."""
        self._queue.add(jobs)
        job_limit = self._get_job_limit()
        while self._cluster and len(self._running_tasks) < job_limit:
            if self._unbatched_queue:
                batch = [self._unbatched_queue.pop()]
            elif self._queue:
                # A batch takes at most one slot's share of the jobs, so that no slot stays idle.
                job_count = len(self._queue) + len(self._running_tasks) + self._batched_job_count
                batch = self._batch_builder.pop_batch(self._queue, math.ceil(job_count / job_limit))
            else:
                break
            self._launch_batch(batch, isolated=False)

    def _launch_batch(self, jobs: Sequence[Job], isolated: bool) -> None:
        """Start one attempt of `jobs`. With `isolated`, it has a node to itself."""
        from distbench.engine.ray.attempts import BatchAttempt

        def on_done(attempt_task: asyncio.Task[None]) -> None:
            task_set.remove(attempt_task)
            self._batched_job_count -= len(jobs) - 1
            self._check_task_succeeded(attempt_task)
            if any(job.has_dependents for job in jobs):
                attempt_task.get_loop().call_later(DEPENDENT_WAIT_SECONDS, self._fill_slots)
            else:
                self._fill_slots()

        assert self._cluster
        assert self._journals
        if not self._stop_event.is_set():
            on_reports = partial(self._process_reports, isolated=isolated)
            attempt = BatchAttempt(jobs, self._cluster, self._journals, isolated, on_reports)
            attempt_task = asyncio.create_task(attempt.run(self._cache))
            attempt_task.add_done_callback(on_done)
            task_set = self._isolated_tasks if isolated else self._running_tasks
            task_set.add(attempt_task)
            self._batched_job_count += len(jobs) - 1

    def _process_reports(self, reports: Sequence[JobReport], isolated: bool) -> None:
        """Pass the finished jobs of `reports` to `poll_result`, and retry the others."""
        for job, job_result in reports:
            if job_result is None:
                self._queue.add([job])
            elif isinstance(job_result, LostAttempt):
                self._retry_lost_job(job, job_result, isolated)
            elif job_result.worker_was_killed and not isolated:
                # Another job may have used up the memory.
                self._launch_batch([job], isolated=True)
            else:
                self._batch_builder.record_duration(job, job_result.seconds)
                self._finished_jobs.put((job, job_result))
        if any(not isinstance(job_result, JobResult) for _, job_result in reports):
            self._fill_slots()

    def _retry_lost_job(self, job: Job, lost_attempt: LostAttempt, isolated: bool) -> None:
        """Run `job` again on its own, or fail it after `MAX_ATTEMPTS` lost attempts."""
        self._lost_attempt_counts[job] = self._lost_attempt_counts.get(job, 0) + 1
        if self._lost_attempt_counts[job] == MAX_ATTEMPTS:
            error = f"Lost {MAX_ATTEMPTS} times, last through {lost_attempt.cause}"
            self._finished_jobs.put((job, JobResult("failed", error=error)))
        elif isolated:
            self._launch_batch([job], isolated=True)
        else:
            self._unbatched_queue.add([job])

    def _check_task_succeeded(self, task: asyncio.Task[Any]) -> bool:
        """Return whether `task` succeeded. If it raised, store the error and stop the pool."""
        if task.cancelled():
            return False
        if error := task.exception():
            self._error = self._error or error
            self._stop_event.set()
        return error is None

    def _cancel_jobs(self) -> None:
        self._queue, self._unbatched_queue = JobQueue(), JobQueue()
        for attempt_task in self._running_tasks | self._isolated_tasks:
            attempt_task.cancel()
