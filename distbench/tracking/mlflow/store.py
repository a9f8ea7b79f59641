"""Writes to MLflow. `Tracker` runs it in a subprocess, so that the driver never imports MLflow.

Each line on standard input is a JSON list, whose first item is the kind of the message:

- ["open"] opens the store. Nothing is written before the first message.
- ["start", spec] creates the parent run.
- ["progress", percent] and ["dataset", specs] update it.
- ["complete", directory, specs, log_rows] logs the finished run, and is the last message.
- ["end", status] ends the parent without results. So does the end of the input, as KILLED.

Standard output gets an empty line after each MLflow call, and finally one line of JSON.
"""

import gc
import json
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from distbench.core.errors import RunError
from distbench.tracking.evaluation import EVALUATION_STUDY
from distbench.tracking.mlflow import record
from distbench.tracking.mlflow.client import lock_store, open_client, resolve_experiment_id
from distbench.tracking.mlflow.runs import RUN_ID_TAG, RunSpec
from distbench.tracking.mlflow.writes import get_time_ms
from distbench.tracking.run_directory import RunFolder

_UPDATE_SECONDS = 1
_RETRY_SECONDS = 5


class _Inbox:
    """The state that the driver's messages describe. A thread reads them, also during an outage."""

    def __init__(self) -> None:
        self.is_open, self.is_closed = threading.Event(), threading.Event()
        self.should_write = False
        self.parent: RunSpec | None = None
        self.progress_pct = 0.0
        self.datasets: deque[tuple[list[RunSpec], int]] = deque()  # children, and their end time
        self.status = "KILLED"
        self.completion: list[Any] = []
        threading.Thread(target=self._read_messages, daemon=True).start()

    def _read_messages(self) -> None:
        try:
            # A driver that is killed while it writes leaves an incomplete line.
            for line in filter(lambda line: line.endswith("\n"), sys.stdin):
                self.should_write = True
                self.is_open.set()
                match json.loads(line):
                    case ["start", spec]:
                        self.parent = RunSpec(**spec)
                    case ["progress", progress_pct]:
                        self.progress_pct = progress_pct
                    case ["dataset", specs]:
                        self.datasets.append(([RunSpec(**spec) for spec in specs], get_time_ms()))
                    case ["complete", *completion]:
                        self.completion = completion
                        return
                    case ["end", status]:
                        self.status = status
                        return
        finally:
            self.is_closed.set()
            self.is_open.set()


class _ReportingClient:
    """Wraps an MlflowClient, and tells the driver of each call that returns."""

    def __init__(self, client: Any, report: Callable[[str], None]) -> None:
        self._client, self._report = client, report

    def __getattr__(self, name: str) -> Callable[..., Any]:
        def call_method(*arguments: Any, **keywords: Any) -> Any:
            result = getattr(self._client, name)(*arguments, **keywords)
            self._report("")
            return result

        return call_method


class _Writer:
    """Brings the store at `uri` up to date with `inbox`."""

    def __init__(self, uri: str, study: str, inbox: _Inbox, report: Callable[[str], None]) -> None:
        self._uri, self._study, self._inbox, self._report = uri, study, inbox, report
        self._connection: tuple[Any, str] | None = None
        self._record: record.StudyRecord | None = None
        self._datasets_done = 0
        self._logged_progress = (-1.0, 0)
        self._heartbeat_time = 0.0

    def follow_study(self) -> None:
        """Log updates until the last message arrives. After a failure, the update is retried."""
        delay = 0
        while not self._inbox.is_closed.wait(delay):
            try:
                self._log_updates()
                delay = _UPDATE_SECONDS
            except Exception:
                # A write may have succeeded without a response, so the record is read again.
                self._record, delay = None, _RETRY_SECONDS

    def finish_run(self) -> str | None:
        """Act on the last message, and return the MLflow run id of a completed run."""
        if not self._inbox.completion:
            if self._inbox.parent:
                try:
                    self._log_updates()
                finally:
                    self._terminate_parent(self._inbox.parent, self._inbox.status)
            return None
        path, specs, log_rows = self._inbox.completion
        run_directory, runs = RunFolder(path), [RunSpec(**spec) for spec in specs]
        client, experiment_id = self._get_connection()
        with lock_store(self._uri):
            if self._study == EVALUATION_STUDY:
                return record.log_evaluation(client, experiment_id, run_directory, runs)
            try:
                if parent := self._inbox.parent:
                    # The ids differ if an object store already had an equal run, and kept it.
                    runs[0] = replace(runs[0], tags={**runs[0].tags, **parent.tags})
                    self._open_record(parent)
                return record.log_run_directory(
                    client, experiment_id, run_directory, runs, log_rows
                )
            except Exception:
                with suppress(Exception):
                    self._terminate_parent(runs[0], "KILLED")
                raise

    def _get_connection(self) -> tuple[Any, str]:
        """Return the client and the experiment id."""
        if self._connection is None:
            client = _ReportingClient(open_client(self._uri), self._report)
            self._connection = client, resolve_experiment_id(client, self._study)
        return self._connection

    def _open_record(self, parent: RunSpec) -> record.StudyRecord:
        if self._record is None:
            self._record = record.StudyRecord(*self._get_connection(), parent)
            self._record.set_running()
        return self._record

    def _terminate_parent(self, parent: RunSpec, status: str) -> None:
        record.terminate_parent(*self._get_connection(), parent.tags[RUN_ID_TAG], status)

    def _log_updates(self) -> None:
        client, experiment_id = self._get_connection()
        if self._inbox.parent is None:
            return
        if self._record is None:
            record.terminate_abandoned_runs(client, experiment_id)
        study_record = self._open_record(self._inbox.parent)
        self._log_progress(study_record)
        while self._inbox.datasets:
            study_record.log_children(*self._inbox.datasets[0])
            self._inbox.datasets.popleft()
            self._datasets_done += 1
            self._log_progress(study_record)

    def _log_progress(self, study_record: record.StudyRecord) -> None:
        progress = self._inbox.progress_pct, self._datasets_done
        is_due = time.monotonic() - self._heartbeat_time > record.HEARTBEAT_SECONDS
        if progress != self._logged_progress or is_due:
            study_record.log_progress(*progress)
            self._logged_progress, self._heartbeat_time = progress, time.monotonic()


def main(uri: str, study: str) -> None:
    """Log one run of `study` to the store at `uri`, as the module docstring describes."""
    reply_descriptor = os.dup(1)
    os.dup2(2, 1)

    def report(line: str) -> None:
        with suppress(BrokenPipeError):  # the driver may have exited
            os.write(reply_descriptor, f"{line}\n".encode())

    inbox = _Inbox()
    try:
        # The import and opening the store take seconds, which overlap with the study.
        import mlflow  # noqa: F401

        gc.freeze()
        gc.enable()
        inbox.is_open.wait()
        if not inbox.should_write:
            return
        if not uri.startswith("sqlite"):
            report("")  # starts the driver's timeout, which must not include creating a database
        writer = _Writer(uri, study, inbox, report)
        writer.follow_study()
        reply = {"run_id": writer.finish_run()}
    except RunError as error:
        reply = {"error": str(error)}
    except Exception as error:
        reply = {"error": f"{type(error).__name__}: {error}"}
    report(json.dumps(reply))
