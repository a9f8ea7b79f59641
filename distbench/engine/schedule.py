"""Dependency tracking and critical-path priorities for the tasks of one graph."""

from collections.abc import Iterator, Sequence

from distbench.engine.graph import Maybe, Shared, Task, iter_references


class Schedule:
    """Releases each task once all its dependencies have finished.

    Raises ValueError unless `tasks` lists each task after its dependencies.
    """

    def __init__(self, tasks: Sequence[Task]) -> None:
        self.dependents: dict[Task, list[Task]] = {}
        self._pending_dependency_counts: dict[Task, int] = {}
        for task in dict.fromkeys(tasks):
            dependencies = dict.fromkeys(iter_dependencies(task))
            for dependency in dependencies:
                if dependency not in self.dependents:
                    raise ValueError(
                        f"{task.name} needs {dependency.name}, which is not before it."
                    )
                self.dependents[dependency].append(task)
            self.dependents[task] = []
            self._pending_dependency_counts[task] = len(dependencies)
        # The total cost of the critical path that starts at each task.
        self.priority: dict[Task, float] = {}
        for task, dependents in reversed(self.dependents.items()):
            self.priority[task] = task.cost + max(
                map(self.priority.__getitem__, dependents), default=0
            )

    def get_initial_tasks(self) -> list[Task]:
        """Return the tasks that have no dependencies. Call this before `mark_finished`."""
        return [task for task, count in self._pending_dependency_counts.items() if count == 0]

    def mark_finished(self, task: Task) -> list[Task]:
        """Mark `task` as finished, and return the dependents that are now ready."""
        for dependent in self.dependents[task]:
            self._pending_dependency_counts[dependent] -= 1
        return [
            dependent
            for dependent in self.dependents[task]
            if self._pending_dependency_counts[dependent] == 0
        ]


def iter_dependencies(task: Task) -> Iterator[Task]:
    """Yield the tasks that the arguments of `task` refer to, including those in a `Maybe`."""
    for reference in iter_references(task.args):
        if not isinstance(reference, Shared):
            yield reference.task if isinstance(reference, Maybe) else reference
