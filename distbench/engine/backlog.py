"""A priority queue of jobs that wait for a worker slot."""

import heapq
from collections.abc import Iterable
from itertools import count

from distbench.engine.job import Job


class JobQueue:
    """Pops the job with the highest priority first, and equal priorities in insertion order."""

    def __init__(self) -> None:
        self._heap: list[tuple[float, int, Job]] = []
        self._sequence_numbers = count()

    def __len__(self) -> int:
        return len(self._heap)

    def add(self, jobs: Iterable[Job]) -> None:
        for job in jobs:
            heapq.heappush(self._heap, (-job.priority, next(self._sequence_numbers), job))

    def peek(self) -> Job:
        return self._heap[0][-1]

    def pop(self) -> Job:
        return heapq.heappop(self._heap)[-1]
