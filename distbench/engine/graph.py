"""The engine's input: graphs of calls to pure functions."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

T = TypeVar("T")


@dataclass(eq=False)
class Shared:
    """A large argument of many tasks, which is hashed once and stored once in the cluster.

    Parameters
    ----------
    value : object
        The value that the tasks receive.
    given_away : bool, default=False
        If true, the first engine that serializes `value` deletes the attribute, so that the
        driver does not hold a copy in addition to Ray's.
    """

    value: Any
    given_away: bool = False


@dataclass(frozen=True, eq=False)
class Task:
    """A call of a module-level function whose result depends only on its arguments.

    Parameters
    ----------
    name : str
        A label for progress output. It is not part of the cache key.
    function : callable
        The function to call.
    args : tuple, default=()
        Positional arguments. A `Shared`, a `Task` of the same graph or a `Maybe` is replaced by
        its value, also inside a list or tuple. If a `Task` argument fails, this task fails too.
    cost : float, default=1.0
        The estimated duration in seconds. Tasks on the longest path start first.
    timeout : float, optional
        The time limit in seconds, excluding time in the queue.
    cache : bool, default=True
        Whether the result is read from and written to the cache.
    """

    name: str
    function: Callable[..., Any]
    args: tuple[Any, ...] = ()
    cost: float = 1.0
    timeout: float | None = None
    cache: bool = True


@dataclass(frozen=True)
class Maybe:
    """An optional dependency: the argument is the result of `task`, or None if it failed.

    Parameters
    ----------
    task : Task
        An earlier task of the same graph.
    """

    task: Task


@dataclass(frozen=True)
class Outcome:
    """The status and result of a finished task.

    Attributes
    ----------
    status : {"ok", "failed", "timeout"}
        How the task ended.
    value : object
        The function's return value, if `status` is "ok".
    error : str
        A one-line description of the failure, identical for equal failures.
    seconds : float
        The task's duration.
    cached : bool
        Whether the result came from the cache.
    error_type : str
        The class name of the exception, if one caused the failure.
    """

    status: Literal["ok", "failed", "timeout"]
    value: Any = None
    error: str = ""
    seconds: float = 0.0
    cached: bool = False
    error_type: str = ""

    @property
    def error_message(self) -> str:
        """`error` without its `error_type` prefix."""
        return self.error.removeprefix(f"{self.error_type}: ")


@dataclass(frozen=True, eq=False)
class Graph[T]:
    """A set of tasks, and a function that combines their outcomes.

    Parameters
    ----------
    tasks : sequence of Task
        The tasks, each listed after its dependencies.
    finish : callable
        Called in the driver with a mapping from each task to its `Outcome`. `Engine.run` yields
        its return value.
    """

    tasks: Sequence[Task]
    finish: Callable[[Mapping[Task, Outcome]], T]


ArgumentReference = Shared | Task | Maybe


def iter_references(arg: Any) -> Iterator[ArgumentReference]:
    """Yield each `Shared`, `Task` and `Maybe` in `arg`, descending into lists and tuples."""
    if type(arg) in (list, tuple):
        for item in arg:
            yield from iter_references(item)
    elif isinstance(arg, ArgumentReference):
        yield arg


def substitute_references(arg: Any, replacement: Callable[[ArgumentReference], Any]) -> Any:
    """Return `arg` with each reference in it replaced by `replacement(reference)`."""
    if type(arg) in (list, tuple):
        return type(arg)(substitute_references(item, replacement) for item in arg)
    return replacement(arg) if isinstance(arg, ArgumentReference) else arg
