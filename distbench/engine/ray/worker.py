"""Executes a batch of jobs inside a Ray worker process."""

import faulthandler
import gc
import os
import pickle
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import ray

from distbench.core.errors import InputError, RunError
from distbench.engine import worker
from distbench.engine.job import JobResult, SerializedValue
from distbench.engine.memory import release_memory
from distbench.engine.ray.journal import ResultMessage, get_session_directory, open_journal

# Collection passes over a worker's imported libraries take longer than a short task.
GC_THRESHOLD = 100_000
# A shorter task allocates too little memory to justify the cost of releasing it.
MIN_SECONDS_TO_RELEASE_MEMORY = 1.0
# A batch ends when its results exceed this size, which bounds the journal and the reply.
MAX_BATCH_RESULT_BYTES = 1_000_000
# After a failed cache write, a worker leaves the writes to the driver for this long.
WRITE_RETRY_SECONDS = 300.0

# A pickled `EntryWriter`, and the minimum size in bytes of a result that the worker writes with it.
type CacheMessage = tuple[bytes, int]
# The indices of a job's call and inputs among the batch's values, its timeout and its cache entry.
type JobMessage = tuple[list[int], float | None, CacheMessage | None]


class _ResultStorer:
    """Writes this worker's results to the cache, unless a recent write has failed."""

    def __init__(self) -> None:
        self._retry_time = 0.0

    def store_result(self, job_result: JobResult, cache_message: CacheMessage) -> JobResult:
        """Return `job_result`, with `is_stored` set if it is large enough and was written."""
        pickled_writer, min_bytes = cache_message
        result = job_result.result
        if result is None or result.size < min_bytes or time.monotonic() < self._retry_time:
            return job_result
        try:
            pickle.loads(pickled_writer)(job_result)
        except (InputError, RunError) as error:
            # This node may lack credentials or a route, and each further attempt may take long.
            self._retry_time = time.monotonic() + WRITE_RETRY_SECONDS
            sys.stderr.write(f"This worker leaves cache writes to the driver: {error}\n")
            return job_result
        return replace(job_result, is_stored=True)


_result_storer = _ResultStorer()


def execute_batch(
    batch_id: str, job_messages: Sequence[JobMessage], wire_formats: Sequence[Any]
) -> list[ResultMessage]:
    """Run the jobs in order, and return the results of those that were started.

    The batch ends early after `BATCH_CUTOFF_SECONDS` or `MAX_BATCH_RESULT_BYTES`.
    """
    results: list[ResultMessage] = []
    result_bytes = 0
    with open_journal(batch_id, _initialize_worker()) as journal:
        for value_indices, timeout, cache_message in job_messages:
            call, *inputs = (SerializedValue(*wire_formats[index]) for index in value_indices)
            run_job = worker.load_job(call, inputs)
            with journal.time_job():
                job_result = run_job()
            if job_result.seconds > MIN_SECONDS_TO_RELEASE_MEMORY:
                release_memory()
            if timeout is not None and job_result.seconds > timeout:
                job_result = worker.to_timeout_result(timeout, job_result.seconds)
            if cache_message:
                job_result = _result_storer.store_result(job_result, cache_message)
            result = job_result.result
            result_bytes += result.size if result else 0
            is_last = len(results) + 1 == len(job_messages) or result_bytes > MAX_BATCH_RESULT_BYTES
            if result and not is_last:
                result = result.copy()  # It may be a view of memory that the next job writes to.
            results.append((replace(job_result, result=None), result and result.to_wire_format()))
            if is_last:
                break
            journal.add_result(results[-1])
            if journal.is_past_cutoff:
                break
    return results


@cache
def _initialize_worker() -> str:
    """Configure this process once, and return the path of its crash log."""
    # Numba rejects later changes of this variable, so it is set only in dedicated workers.
    os.environ["NUMBA_NUM_THREADS"] = "1"
    gc.freeze()
    gc.set_threshold(GC_THRESHOLD)
    gc.enable()
    worker_id = ray.get_runtime_context().get_worker_id()
    crash_log = os.path.join(get_session_directory(), "logs", f"distbench-crash-{worker_id}.txt")
    faulthandler.enable(os.open(crash_log, os.O_WRONLY | os.O_CREAT, 0o600), all_threads=False)
    return crash_log
