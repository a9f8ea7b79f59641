"""Groups short jobs into batches, so that they share the driver's cost of one Ray call."""

from collections.abc import Hashable

from distbench.engine.backlog import JobQueue
from distbench.engine.job import Job

# The expected duration of a full batch.
TARGET_BATCH_SECONDS = 0.5
MAX_BATCH_SIZE = 100
# The factor by which one shorter run can lower a duration estimate.
ESTIMATE_DECAY = 0.8


class BatchBuilder:
    """Sizes batches by the measured durations of jobs with the same `Job.duration_key`."""

    def __init__(self) -> None:
        self._estimated_seconds: dict[Hashable, float] = {}

    def record_duration(self, job: Job, seconds: float) -> None:
        """Update the estimate for jobs like `job`. It rises at once, and falls gradually."""
        previous_seconds = self._estimated_seconds.get(job.duration_key, 0.0)
        self._estimated_seconds[job.duration_key] = max(seconds, ESTIMATE_DECAY * previous_seconds)

    def pop_batch(self, queue: JobQueue, max_size: int) -> list[Job]:
        """Pop the first job of `queue`, and up to `max_size` in all if they are known to be short.

        A batch holds consecutive jobs of one graph with one `duration_key`, so it preserves the
        priority order and keeps no additional graph in memory.
        """
        batch = [first := queue.pop()]
        seconds = self._estimated_seconds.get(first.duration_key, TARGET_BATCH_SECONDS)
        while (
            queue
            and len(batch) < min(max_size, MAX_BATCH_SIZE)
            and (len(batch) + 1) * seconds <= TARGET_BATCH_SECONDS
            and queue.peek().graph_id == first.graph_id
            and queue.peek().duration_key == first.duration_key
        ):
            batch.append(queue.pop())
        return batch
