"""Executes one graph: converts ready tasks to jobs, and job results to outcomes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from distbench.engine.cache.content import HashedDefinition
from distbench.engine.cache.keys import FAILED_TASK_KEY, CacheKeyBuilder
from distbench.engine.cache.store import TaskCache
from distbench.engine.graph import (
    ArgumentReference,
    Graph,
    Maybe,
    Outcome,
    Shared,
    Task,
    iter_references,
    substitute_references,
)
from distbench.engine.job import InputPlaceholder, Job, JobResult, Redactor, SerializedValue
from distbench.engine.schedule import Schedule
from distbench.engine.worker import to_failed_result

T = TypeVar("T")


@dataclass(frozen=True)
class EngineState:
    """State shared by all graphs of one engine."""

    cache: TaskCache | None
    redactor: Redactor = str
    # The (path, SHA-256) pairs of all tasks that succeeded.
    untracked_file_hashes: set[tuple[str, str]] = field(default_factory=set)
    key_builder: CacheKeyBuilder = field(default_factory=CacheKeyBuilder)
    serialized_values: WeakKeyDictionary[Shared, SerializedValue] = field(
        default_factory=WeakKeyDictionary
    )


class GraphExecution[T]:
    """Tracks the ready, running and finished tasks of `graph`.

    `on_outcome` is called with each task and its outcome when the task finishes.
    """

    def __init__(
        self,
        graph: Graph[T],
        state: EngineState,
        on_outcome: Callable[[Task, Outcome], None] | None,
    ) -> None:
        self._graph, self._state, self._on_outcome = graph, state, on_outcome
        self._schedule = Schedule(graph.tasks)
        self._ready = self._schedule.get_initial_tasks()
        self._running: dict[Job, Task] = {}
        self._outcomes: dict[Task, Outcome] = {}
        self._keys: dict[Task, str | None] = {}
        self._results: dict[Task, SerializedValue] = {}  # only of tasks with dependents
        # Each function and class is hashed once per graph.
        self._definition_digests: dict[Any, HashedDefinition] = {}

    @property
    def is_finished(self) -> bool:
        return not (self._ready or self._running)

    def finish(self) -> T:
        """Return the result of the graph's `finish` callback on the outcomes of all tasks."""
        self._results.clear()
        # Use the graph's order, so that the result does not depend on completion order.
        return self._graph.finish({task: self._outcomes[task] for task in self._graph.tasks})

    def advance(self) -> list[Job]:
        """Complete the ready tasks that are cached or have a failed dependency.

        Returns the jobs to submit for the other ready tasks.
        """
        jobs = []
        while self._ready:
            ready_tasks, self._ready = self._ready, []
            tasks = [task for task in ready_tasks if not self._propagate_dependency_failure(task)]
            for task in self._complete_cached_tasks(tasks):
                try:
                    job = self._make_job(task)
                except Exception as error:  # Pickling runs the arguments' own code.
                    self._complete_task(task, _to_outcome(to_failed_result(error), cached=False))
                else:
                    self._running[job] = task
                    jobs.append(job)
        return jobs

    def record_result(self, job: Job, job_result: JobResult) -> None:
        """Complete the task of `job` with `job_result`, and cache the result if it succeeded."""
        task = self._running.pop(job)
        outcome = _to_outcome(job_result, cached=False)
        cache, key, result = self._state.cache, job.cache_key, job_result.result
        if cache and key and result and outcome.status == "ok":
            if job_result.is_stored:
                cache.mark_stored(key)
            else:
                cache.put(key, result, job_result.seconds, job_result.untracked_file_hashes)
        self._complete_task(task, outcome, job_result)

    def _propagate_dependency_failure(self, task: Task) -> bool:
        """Fail `task` if a required dependency failed, and return whether one did."""
        for dependency in iter_references(task.args):
            cause = self._outcomes[dependency] if isinstance(dependency, Task) else None
            if cause and cause.status != "ok":
                outcome = Outcome(cause.status, error=cause.error, error_type=cause.error_type)
                self._complete_task(task, outcome)
                return True
        return False

    def _complete_cached_tasks(self, tasks: list[Task]) -> list[Task]:
        """Complete those of `tasks` that are in the cache, and return the others."""
        if (cache := self._state.cache) is None:
            return tasks
        for task in tasks:
            self._keys[task] = self._state.key_builder.compute_key(
                task, self._keys, self._definition_digests
            )
        keys = {task: key for task in tasks if (key := self._get_cache_key(task))}
        for task, job_result in zip(keys, cache.get_many(list(keys.values())), strict=True):
            if job_result and (outcome := _to_outcome(job_result, cached=True)).status == "ok":
                self._complete_task(task, outcome, job_result)
        return [task for task in tasks if task not in self._outcomes]

    def _get_cache_key(self, task: Task) -> str | None:
        """Return the key of the unfinished `task`, or None if it bypasses the cache."""
        return self._keys.get(task) if task.cache else None

    def _make_job(self, task: Task) -> Job:
        inputs: list[SerializedValue] = []

        def add_input(reference: ArgumentReference) -> InputPlaceholder | None:
            if (serialized := self._get_serialized_value(reference)) is None:
                return None
            inputs.append(serialized)
            return InputPlaceholder(len(inputs) - 1)

        args = substitute_references(task.args, add_input)
        call = SerializedValue.from_value((task.function, args, self._state.redactor))
        function_name = getattr(task.function, "__qualname__", type(task.function).__qualname__)
        return Job(
            call,
            inputs,
            task.timeout,
            self._schedule.priority[task],
            has_dependents=bool(self._schedule.dependents[task]),
            graph_id=id(self),
            duration_key=(function_name, task.cost, task.timeout),
            cache_key=self._get_cache_key(task),
        )

    def _get_serialized_value(self, reference: ArgumentReference) -> SerializedValue | None:
        """Return the serialized value of `reference`, or None if it is a `Maybe` that failed."""
        if not isinstance(reference, Shared):
            return self._results.get(reference.task if isinstance(reference, Maybe) else reference)
        if reference not in self._state.serialized_values:
            self._state.serialized_values[reference] = SerializedValue.from_value(reference.value)
            if reference.given_away:
                del reference.value
        return self._state.serialized_values[reference]

    def _complete_task(
        self, task: Task, outcome: Outcome, job_result: JobResult | None = None
    ) -> None:
        """Store the `outcome` of `task`, and release the tasks that waited only for it."""
        self._outcomes[task] = outcome
        if outcome.status != "ok":
            self._keys[task] = FAILED_TASK_KEY
        elif job_result and job_result.result:
            self._state.untracked_file_hashes.update(job_result.untracked_file_hashes.items())
            self._keys[task] = self._state.key_builder.compute_result_key(
                task, self._keys.get(task), job_result.untracked_file_hashes
            )
            if self._schedule.dependents[task]:
                self._results[task] = job_result.result
        self._ready.extend(self._schedule.mark_finished(task))
        if self._on_outcome:
            self._on_outcome(task, outcome)


def _to_outcome(job_result: JobResult, cached: bool) -> Outcome:
    """Deserialize `job_result` to an outcome, which is a failure if deserialization raises."""
    try:
        value = job_result.result.deserialize() if job_result.result else None
    except Exception as error:  # Unpickling runs the result's own code.
        job_result, value, cached = to_failed_result(error, job_result.seconds), None, False
    return Outcome(
        job_result.status,
        value,
        error=job_result.error,
        seconds=job_result.seconds,
        cached=cached,
        error_type=job_result.error_type,
    )
