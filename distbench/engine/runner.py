"""The engine, which runs task graphs on Ray or in the current process, with a result cache."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

from distbench.core.errors import InputError
from distbench.engine.cache.store import TaskCache
from distbench.engine.environment import describe_hardware
from distbench.engine.graph import Graph, Outcome, Task
from distbench.engine.graph_execution import EngineState, GraphExecution
from distbench.engine.job import Job, JobPool, JobResult, Redactor
from distbench.engine.ray.pool import RayPool
from distbench.engine.serial_pool import SerialPool
from distbench.user_code.scope import describe_late_modules

T = TypeVar("T")


class Engine:
    """Runs graphs of tasks. Use it as a context manager, whose exit stops what it started.

    Parameters
    ----------
    workers : int, optional
        The number of worker processes of a private Ray, by default one per core. With `address`,
        the maximum number of concurrent tasks.
    address : str, optional
        "auto" or the host:port of a Ray cluster to join. By default a private Ray is started.
    serial : bool, default=False
        Run the tasks in this process, without Ray and without timeouts.
    cache_dir : Path or str, optional
        The directory or URI of the task cache. By default nothing is cached.
    preload : sequence of str, default=()
        Modules that the workers of a private Ray import at startup.
    redactor : callable, default=str
        Transforms the text of a task's traceback before it is printed.

    Raises
    ------
    InputError
        If `workers` is below 1, or both `serial` and `address` are set.
    """

    def __init__(
        self,
        workers: int | None = None,
        address: str | None = None,
        serial: bool = False,
        cache_dir: Path | str | None = None,
        preload: Sequence[str] = (),
        redactor: Redactor = str,
    ) -> None:
        if workers is not None and workers < 1:
            raise InputError(f"workers must be 1 or more, not {workers}.")
        if serial and address:
            raise InputError(
                "`serial` and `address` are mutually exclusive. Set only one.",
                config_keys=["serial", "address"],
            )
        cache = None if cache_dir is None else TaskCache(cache_dir)
        self._pool: JobPool = SerialPool() if serial else RayPool(workers, address, preload, cache)
        self._state = EngineState(cache, redactor)
        self._is_running = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._pool.close()

    def warm_up(self) -> None:
        """Start Ray in the background, unless a non-empty cache might make it unnecessary."""
        if self._state.cache is None or self._state.cache.is_empty():
            self._pool.start()

    def begin_shutdown(self) -> None:
        """Start stopping Ray in the background. No task can run after this."""
        self._pool.stop()

    def run(
        self,
        graphs: Iterable[Graph[T]],
        on_outcome: Callable[[Task, Outcome], None] | None = None,
    ) -> Iterator[T]:
        """Run `graphs`, and yield the result of each graph as it finishes.

        `graphs`, `on_outcome` and each graph's `finish` run in the calling thread, while Ray
        continues to run tasks.

        Parameters
        ----------
        graphs : iterable of Graph
            Consumed lazily: the next graph is read only when the workers need more tasks.
        on_outcome : callable, optional
            Called with each task and its `Outcome` when the task finishes.

        Yields
        ------
        object
            The return value of a graph's `finish`, in completion order.

        Raises
        ------
        InputError
            If the cluster at `address` cannot be joined.
        RunError
            If Ray fails, a node has different software, or the cache cannot be written.
        RuntimeError
            If the previous run is still open, or the engine is closed.
        """
        if self._is_running:
            raise RuntimeError("This engine's previous run is neither finished nor closed.")
        self._is_running = True
        try:
            yield from self._run_graphs(iter(graphs), on_outcome)
        finally:
            self._is_running = False
            self._pool.cancel_all()
            if self._state.cache:
                self._state.cache.flush()

    def preview(self, graphs: Iterable[Graph[Any]]) -> Iterator[tuple[Task, bool]]:
        """Report which tasks are cached, without running any.

        Parameters
        ----------
        graphs : iterable of Graph
            The graphs to look up.

        Yields
        ------
        tuple of (Task, bool)
            Each task, and whether its result is in the cache.
        """
        cache = self._state.cache
        for graph in graphs:
            keys: dict[Task, str | None] = {}
            for task in graph.tasks:
                key = keys[task] = (
                    self._state.key_builder.compute_key(task, keys) if cache else None
                )
                yield task, bool(cache and key and task.cache and key in cache)

    def get_nodes(self) -> list[dict[str, Any]]:
        """Return the hardware of each node that joined the cluster, or else of this machine."""
        return self._pool.get_nodes() or [describe_hardware()]

    def get_late_modules(self) -> list[str]:
        """Return "NAME SHA-256" for each user module that a task imported only at run time.

        Cached tasks are included.
        """
        return describe_late_modules(self._state.untracked_file_hashes)

    def _run_graphs(
        self, graphs: Iterator[Graph[T]], on_outcome: Callable[[Task, Outcome], None] | None
    ) -> Iterator[T]:
        execution_by_job: dict[Job, GraphExecution[T]] = {}
        is_exhausted = False

        # These are functions so that no loop variable keeps a finished graph in memory.
        def advance_graph(graph: GraphExecution[T]) -> list[T]:
            jobs = graph.advance()
            execution_by_job.update(dict.fromkeys(jobs, graph))
            self._pool.submit(jobs)
            return [graph.finish()] if graph.is_finished else []

        def start_next_graph() -> list[T]:
            nonlocal is_exhausted
            if (graph := next(graphs, None)) is None:
                is_exhausted = True
                return []
            if graph.tasks and not execution_by_job:
                self.warm_up()
            return advance_graph(GraphExecution(graph, self._state, on_outcome))

        def record_result(job: Job, job_result: JobResult) -> list[T]:
            if (graph := execution_by_job.pop(job, None)) is None:  # the job of a cancelled run
                return []
            graph.record_result(job, job_result)
            return advance_graph(graph)

        def run_step() -> list[T]:
            needs_more_jobs = (
                not is_exhausted and len(execution_by_job) < self._pool.max_pending_jobs
            )
            if finished_job := self._pool.poll_result(wait=not needs_more_jobs):
                return record_result(*finished_job)
            return start_next_graph() if needs_more_jobs else []

        while execution_by_job or not is_exhausted:
            yield from run_step()
