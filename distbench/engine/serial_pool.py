"""Runs jobs sequentially in the calling thread, so that a debugger can step into them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from distbench.engine import worker
from distbench.engine.backlog import JobQueue
from distbench.engine.job import Job, JobResult


class SerialPool:
    """A `JobPool` without timeouts or crash isolation."""

    max_pending_jobs = 1

    def __init__(self) -> None:
        self._queue = JobQueue()

    def start(self) -> None:
        pass

    def submit(self, jobs: Sequence[Job]) -> None:
        self._queue.add(jobs)

    def poll_result(self, wait: bool) -> tuple[Job, JobResult] | None:
        if not wait:
            return None
        job = self._queue.pop()
        job_result = worker.load_job(job.call, job.inputs)()
        # The result may be a view of an input, or of memory that the next task writes to.
        return job, replace(job_result, result=job_result.result and job_result.result.copy())

    def cancel_all(self) -> None:
        self._queue = JobQueue()

    def get_nodes(self) -> list[dict[str, Any]]:
        return []

    def stop(self) -> None:
        pass

    def close(self) -> None:
        pass
