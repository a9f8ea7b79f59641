"""Runs one batch on Ray, enforcing each job's timeout and classifying worker failures for retry."""

import asyncio
import functools
import pickle
import re
import uuid
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import ray
from ray.exceptions import OutOfMemoryError, RayError, RayTaskError, WorkerCrashedError

from distbench.core.errors import RunError
from distbench.engine.cache.store import TaskCache
from distbench.engine.job import Job, JobResult, LostAttempt, SerializedValue
from distbench.engine.ray.cluster import NODE_POLL_SECONDS, Cluster
from distbench.engine.ray.journal import BATCH_CUTOFF_SECONDS, BatchProgress, ResultMessage
from distbench.engine.ray.journal_search import JournalSearch
from distbench.engine.ray.worker import CacheMessage
from distbench.engine.worker import to_failed_result, to_timeout_result

OUT_OF_MEMORY_ERROR = "Killed for lack of memory, even with a node to itself"
WORKER_KILLED_ERROR = (
    "The worker exited or was killed, perhaps for memory, even with a node to itself"
)
# A smaller result costs the driver little to write to a cache directory.
MIN_WORKER_WRITE_BYTES = 100_000
# The bounds of the interval between two reads of a journal. The maximum applies to late batches.
MIN_CHECK_SECONDS = 0.05
MAX_BATCH_CHECK_SECONDS = 30.0

# None means that the job is not to blame and has no result, so it must be queued again.
type JobReport = tuple[Job, JobResult | LostAttempt | None]


class BatchAttempt:
    """One Ray call that runs `jobs`, which have equal timeouts, in order on one worker.

    Each job is passed to `on_reports` exactly once, unless the attempt is cancelled or raises.
    With `isolated`, the call reserves all CPUs of the largest node.
    """

    def __init__(
        self,
        jobs: Sequence[Job],
        cluster: Cluster,
        journals: JournalSearch,
        isolated: bool,
        on_reports: Callable[[list[JobReport]], None],
    ) -> None:
        self._jobs, self._cluster, self._journals = jobs, cluster, journals
        self._on_reports, self._timeout = on_reports, jobs[0].timeout
        self._cpu_count = cluster.get_max_node_cpus() if isolated else 1
        self._batch_id = uuid.uuid4().hex
        self._unreported = dict(enumerate(jobs))

    async def run(self, cache: TaskCache | None) -> None:
        """Run the batch. Its worker writes results to `cache` if it can reach it.

        Raises RunError if the software of its node differs from the driver's.
        """
        reply_ref = self._submit_batch(cache)
        reply = asyncio.wrap_future(reply_ref.future())
        try:
            has_reply = await self._wait_for_reply(reply)
        finally:
            if not reply.done():
                # A non-forced cancel does not stop native code.
                ray.cancel(reply_ref, force=True)
                reply.add_done_callback(lambda future: future.cancelled() or future.exception())
        if has_reply:
            await self._process_reply(reply)
        self._report_jobs(dict.fromkeys(self._unreported))

    def _submit_batch(self, cache: TaskCache | None) -> Any:
        values = dict.fromkeys(value for job in self._jobs for value in (job.call, *job.inputs))
        arguments = {value: self._cluster.to_task_argument(value) for value in values}
        # Ray resolves only top-level references, and serializes each top-level argument separately.
        stored = {v: arg for v, arg in arguments.items() if isinstance(arg, ray.ObjectRef)}
        inline = {v: arg for v, arg in arguments.items() if v not in stored}
        indices = {value: index for index, value in enumerate((*inline, *stored))}
        job_messages = [
            (
                [indices[value] for value in (job.call, *job.inputs)],
                job.timeout,
                self._make_cache_message(job, cache),
            )
            for job in self._jobs
        ]
        request = self._batch_id, job_messages, list(inline.values())
        remote_function = get_remote_function(self._cpu_count)
        return remote_function.remote((self._cluster.software, *request), *stored.values())

    def _make_cache_message(self, job: Job, cache: TaskCache | None) -> CacheMessage | None:
        # A directory is known to be shared only if all workers are on this machine.
        if cache and job.cache_key and (cache.is_remote or self._cluster.is_private):
            min_bytes = 0 if cache.is_remote else MIN_WORKER_WRITE_BYTES
            return pickle.dumps(cache.make_writer(job.cache_key)), min_bytes
        return None

    async def _wait_for_reply(self, reply: asyncio.Future[Any]) -> bool:
        """Return True when `reply` is done, or False if the call must be cancelled.

        The journal is read only when a timeout could have expired or the batch is late.
        """
        batch_check_seconds, timeout_seconds = 1.5 * BATCH_CUTOFF_SECONDS, self._timeout
        while True:
            intervals = [] if timeout_seconds is None else [timeout_seconds]
            if len(self._unreported) > 1:
                intervals.append(batch_check_seconds)
                batch_check_seconds = min(2 * batch_check_seconds, MAX_BATCH_CHECK_SECONDS)
            if self._cpu_count > 1:
                intervals.append(NODE_POLL_SECONDS)
            interval = max(min(intervals), MIN_CHECK_SECONDS) if intervals else None
            await asyncio.wait([reply], timeout=interval)
            if reply.done():
                return True
            if self._cpu_count > self._cluster.get_max_node_cpus():
                self._report_jobs({0: LostAttempt("the death of its node")})
                return False
            search = self._journals.find_progress(self._batch_id)
            await asyncio.wait([reply, search], return_when=asyncio.FIRST_COMPLETED)
            if reply.done():
                search.cancel()
                return True
            timeout_seconds = self._timeout
            if (progress := search.result()) is None:
                continue
            index, seconds = len(progress.results), progress.running_seconds
            self._report_results(progress.results)
            if progress.is_past_cutoff:
                self._report_jobs({later: None for later in self._unreported if later > index})
            if self._timeout is not None and seconds is not None:
                if seconds >= self._timeout:
                    self._report_jobs({index: to_timeout_result(self._timeout, seconds)})
                    return False
                timeout_seconds = self._timeout - seconds

    async def _process_reply(self, reply: asyncio.Future[Any]) -> None:
        try:
            node_id, results = reply.result()
        except (OutOfMemoryError, WorkerCrashedError) as error:
            progress = await self._journals.find_progress(self._batch_id)
            self._report_worker_death(progress, isinstance(error, OutOfMemoryError))
        except RayError as error:
            if isinstance(error, RayTaskError) and not isinstance(error.cause, RayError):
                self._report_unattributed(to_failed_result(error.cause))
            else:
                self._report_unattributed(LostAttempt(type(error).__name__))
        else:
            await self._cluster.verify_node(node_id)
            if results is None:
                raise RunError(f"The software on node {node_id[:8]} changed during the run.")
            self._report_results(results)

    def _report_worker_death(self, progress: BatchProgress | None, is_out_of_memory: bool) -> None:
        """Classify a worker's death from its journal, since Ray reports no job and no signal."""
        seconds = progress.running_seconds if progress else None
        failure: JobResult | LostAttempt
        if is_out_of_memory:
            failure = JobResult(
                "failed", None, OUT_OF_MEMORY_ERROR, seconds or 0.0, worker_was_killed=True
            )
        elif progress is None:
            failure = LostAttempt("the death of its node or worker")
        elif seconds is None:
            failure = LostAttempt("a worker that died while loading or storing it")
        elif fatal_error := re.search(r"Fatal Python error: (.+)", progress.crash_text):
            failure = JobResult("failed", None, f"The worker crashed: {fatal_error[1]}", seconds)
        else:
            failure = JobResult(
                "failed", None, WORKER_KILLED_ERROR, seconds, worker_was_killed=True
            )
        if progress is None:
            self._report_unattributed(failure)
        else:
            self._report_results(progress.results)
            self._report_jobs({len(progress.results): failure})

    def _report_unattributed(self, failure: JobResult | LostAttempt) -> None:
        """Report a `failure` of the call. In a batch, each job is instead retried on its own."""
        is_batch, lost_attempt = len(self._jobs) > 1, LostAttempt("the failure of its batch")
        self._report_jobs(dict.fromkeys(self._unreported, lost_attempt if is_batch else failure))

    def _report_results(self, results: Sequence[ResultMessage]) -> None:
        # Copy each value, since Ray's shared memory is unmapped at shutdown.
        self._report_jobs(
            {
                index: replace(job_result, result=wire and SerializedValue(*wire).copy())
                for index, (job_result, wire) in enumerate(results)
            }
        )

    def _report_jobs(self, results_by_index: dict[int, Any]) -> None:
        reports = [
            (self._unreported.pop(index), result)
            for index, result in results_by_index.items()
            if index in self._unreported
        ]
        if reports:
            self._on_reports(reports)


@functools.cache
def get_remote_function(cpu_count: int) -> Any:
    """Return the Ray remote function that runs a batch with `cpu_count` CPUs.

    It returns the node id, and the results, or None if the node's software differs.
    """

    # Nested, so that it is pickled by value and needs no distbench import to start.
    def distbench_task(request: tuple[Any, ...], *stored_values: Any) -> tuple[str, Any]:
        software, batch_id, job_messages, inline_values = request
        node_id = ray.get_runtime_context().get_node_id()
        try:
            from distbench.engine.environment import get_task_software

            if software is not None and not software.items() <= get_task_software().items():
                return node_id, None
        except ImportError:
            return node_id, None
        from distbench.engine.ray.worker import execute_batch

        values = [*inline_values, *stored_values]
        return node_id, execute_batch(batch_id, job_messages, values)

    # By default Ray runs a segfaulting task four times, and retries out-of-memory kills
    # indefinitely.
    return ray.remote(num_cpus=cpu_count, max_retries=0)(distbench_task)
