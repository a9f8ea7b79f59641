"""The messages between the driver and its workers, and the interface of a job pool."""

import pickle
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

import cloudpickle

from distbench.engine.memory import release_memory

_MIN_BYTES_TO_RELEASE_MEMORY = 20_000_000

type Redactor = Callable[[str], str]  # applied to each traceback before it is printed


@dataclass(eq=False)
class SerializedValue:
    """A pickled value whose arrays are out-of-band buffers (protocol 5), to avoid copying them."""

    pickled: bytes
    buffers: Sequence[Any]

    @classmethod
    def from_value(cls, value: Any) -> SerializedValue:
        buffers: list[pickle.PickleBuffer] = []
        pickled = cloudpickle.dumps(value, protocol=5, buffer_callback=buffers.append)
        return cls(pickled, [buffer.raw() for buffer in buffers])

    @property
    def size(self) -> int:
        return len(self.pickled) + sum(len(buffer) for buffer in self.buffers)

    def copy(self) -> SerializedValue:
        """Return a copy that owns its buffers."""
        return SerializedValue(self.pickled, [bytearray(buffer) for buffer in self.buffers])

    def release_content(self) -> None:
        """Free the pickle and the buffers, after they have been stored elsewhere."""
        is_large = self.size > _MIN_BYTES_TO_RELEASE_MEMORY
        self.pickled, self.buffers = b"", ()
        if is_large:
            release_memory()

    def to_wire_format(self) -> tuple[bytes, list[pickle.PickleBuffer]]:
        """Return the constructor's arguments as standard types, which need no distbench import.

        A node can therefore receive them before its software is verified.
        """
        return self.pickled, [pickle.PickleBuffer(buffer) for buffer in self.buffers]

    def deserialize(self, read_only: bool = False) -> Any:
        """Return the value. Its arrays share the buffers, and are immutable if `read_only`."""
        views = [
            memoryview(buffer).toreadonly() if read_only else buffer for buffer in self.buffers
        ]
        return pickle.loads(self.pickled, buffers=views)


@dataclass(frozen=True)
class InputPlaceholder:
    """Marks the argument of a call that is replaced by `Job.inputs[position]`."""

    position: int


@dataclass(frozen=True, eq=False)
class Job:
    """A serialized task whose dependencies have all finished."""

    call: SerializedValue  # the tuple (function, args, redactor)
    inputs: Sequence[SerializedValue]
    timeout: float | None
    priority: float  # the highest starts first
    has_dependents: bool  # whether another task depends on it
    graph_id: int  # unique among the unfinished graphs
    duration_key: Hashable  # equal for jobs with equal timeouts and probably similar durations
    cache_key: str | None  # None if the result is not to be cached


@dataclass(frozen=True)
class JobResult:
    """The status and serialized result of a finished job."""

    status: Literal["ok", "failed", "timeout"]
    result: SerializedValue | None = None
    error: str = ""
    seconds: float = 0.0
    # SHA-256 by path of the user files that were found only at run time, and so are not in the
    # cache key.
    untracked_file_hashes: Mapping[str, str] = field(default_factory=dict)
    error_type: str = ""  # the class name of the exception, if one caused the failure
    worker_was_killed: bool = False  # by the memory monitor or a signal, without a crash log
    is_stored: bool = False  # whether the worker has written the result to the cache


@dataclass(frozen=True)
class LostAttempt:
    """An attempt that an infrastructure failure ended, so the job can be retried."""

    cause: str


@dataclass(frozen=True)
class ClusterNode:
    """A live node of a Ray cluster."""

    address: str
    hostname: str
    cores: int


class JobPool(Protocol):
    """Runs jobs, highest priority first."""

    @property
    def max_pending_jobs(self) -> int:
        """The number of unfinished jobs that keeps all workers busy."""

    def start(self) -> None:
        """Start the pool without blocking. Submitting the first job also starts it."""

    def submit(self, jobs: Sequence[Job]) -> None: ...

    def poll_result(self, wait: bool) -> tuple[Job, JobResult] | None:
        """Return a finished job and its result, or None. With `wait`, block briefly for one."""

    def cancel_all(self) -> None:
        """Cancel all queued and running jobs."""

    def get_nodes(self) -> list[dict[str, Any]]: ...

    def stop(self) -> None:
        """Start shutting down without blocking. `close` waits for the shutdown."""

    def close(self) -> None: ...
