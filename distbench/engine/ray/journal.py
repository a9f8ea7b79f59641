"""The journal of a batch: a file on the worker's node that records the batch's progress.

A batch sends the driver one message, at its end, because each message costs driver CPU. The
journal has what the driver needs if that message is late or never comes: the results so far, and
the start time of the running job. It is a sequence of pickles: a header, then a start time, None
and a result for each job.
"""

import os
import pickle
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import ray

from distbench.engine.job import JobResult

# A worker starts no further job of a batch after this time. It returns them to the driver.
BATCH_CUTOFF_SECONDS = 1.0

# A `JobResult` without its value, and the value's wire format.
type ResultMessage = tuple[JobResult, Any]


@dataclass(frozen=True)
class BatchProgress:
    """The state of a batch when its journal was read."""

    results: list[ResultMessage]  # of the first jobs of the batch
    # For how long the next job's function has run. None while the job is loaded or stored.
    running_seconds: float | None
    is_past_cutoff: bool  # if true, the worker starts none of the jobs after the next one
    crash_text: str  # what faulthandler wrote; empty without a fatal signal


class JournalWriter:
    """Appends the records of one batch to `file`."""

    def __init__(self, file: BinaryIO, crash_log: str) -> None:
        self._file, self._cutoff_time = file, time.monotonic() + BATCH_CUTOFF_SECONDS
        self._append_record((self._cutoff_time, crash_log))

    @property
    def is_past_cutoff(self) -> bool:
        return time.monotonic() > self._cutoff_time

    @contextmanager
    def time_job(self) -> Iterator[None]:
        """Record the block as the part of a job to which its timeout applies."""
        self._append_record(time.monotonic())
        yield
        self._append_record(None)

    def add_result(self, message: ResultMessage) -> None:
        self._append_record(message)

    def _append_record(self, record: Any) -> None:
        pickle.dump(record, self._file, protocol=5)
        self._file.flush()


@contextmanager
def open_journal(batch_id: str, crash_log: str) -> Iterator[JournalWriter]:
    """Create the journal of `batch_id`. It outlives the block only if the process dies."""
    path = _get_journal_path(get_session_directory(), batch_id)
    try:
        with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            yield JournalWriter(file, crash_log)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(path)


def read_journals(batch_ids: Iterable[str]) -> dict[str, BatchProgress]:
    """Return the progress of those of `batch_ids` that have a journal on this node."""
    directory, progress_by_id = get_session_directory(), {}
    for batch_id in batch_ids:
        # Read the clock first, so that a job that is still running has run at least until `now`.
        now = time.monotonic()
        if not (records := _read_records(_get_journal_path(directory, batch_id))):
            continue
        (cutoff_time, crash_log), *job_records = records
        progress_by_id[batch_id] = BatchProgress(
            job_records[2::3],
            max(now - job_records[-1], 0.0) if len(job_records) % 3 == 1 else None,
            now > cutoff_time,
            Path(crash_log).read_text(errors="replace"),
        )
    return progress_by_id


def get_session_directory() -> str:
    """Return this node's directory for the current Ray session."""
    context = ray.get_runtime_context()
    return os.path.join(context.get_temp_dir(), context.get_session_name())


def _get_journal_path(directory: str, batch_id: str) -> str:
    # Outside `logs`, which Ray's dashboard serves, since a journal holds task results.
    return f"{directory}/distbench-journal-{batch_id}"


def _read_records(path: str) -> list[Any]:
    """Return the complete records of the journal at `path`, or none if it is absent."""
    records: list[Any] = []
    with suppress(FileNotFoundError, EOFError, pickle.UnpicklingError), open(path, "rb") as file:
        while True:
            records.append(pickle.load(file))
    return records
