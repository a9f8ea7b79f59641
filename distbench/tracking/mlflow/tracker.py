"""Resolves the tracking URI, and manages the subprocess that writes to MLflow."""

import json
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from types import TracebackType
from typing import Any, Self

from distbench.core.errors import RunError
from distbench.tracking.mlflow.runs import RunSpec
from distbench.tracking.secrets import redact_secrets

_URI_VARIABLE = "MLFLOW_TRACKING_URI"
# With its defaults, MLflow retries an unreachable server for minutes.
HTTP_TIMEOUT_ENVIRONMENT = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
}
# The subprocess ignores SIGTERM, which Ray and SLURM send to every process of a job, so that it
# can end the run. It skips garbage collection during imports, and interpreter shutdown, which
# would each take most of a second.
_SUBPROCESS_CODE = (
    "import gc, os, signal, sys; signal.signal(signal.SIGTERM, signal.SIG_IGN); gc.disable(); "
    "from distbench.tracking.mlflow.store import main; "
    f"main(os.environ['{_URI_VARIABLE}'], sys.argv[1]); os._exit(0)"
)
_PROGRESS_SECONDS = 1
# How long the driver waits for the subprocess to start, for one MLflow call, and for an
# interrupted run to be ended. After a timeout the subprocess continues on its own.
_STARTUP_TIMEOUT_SECONDS = 120
RESPONSE_TIMEOUT_SECONDS = 15
_EXIT_TIMEOUT_SECONDS = 5


def get_tracking_uri() -> str:
    """Return MLFLOW_TRACKING_URI, or else the URI of `mlflow.db` in the working directory."""
    return os.environ.get(_URI_VARIABLE) or "sqlite:///mlflow.db"


def make_mlflow_environment() -> dict[str, str]:
    """Return the environment for a process that imports MLflow.

    The URI is passed here and not as an argument, since it may contain a password.
    """
    overrides = {"MLFLOW_DISABLE_TELEMETRY": "true", _URI_VARIABLE: get_tracking_uri()}
    return HTTP_TIMEOUT_ENVIRONMENT | dict(os.environ) | overrides


class Tracker:
    """Logs one run of `study` through a subprocess. `log_rows` adds the row-level tables.

    Only `log_runs` and the exit wait for MLflow. The other methods queue a message, which a thread
    builds and sends. If the context exits before `log_runs`, a started run ends as FAILED, or as
    KILLED after an interrupt.
    """

    def __init__(self, study: str, log_rows: bool = False) -> None:
        self.progress_pct = 0.0  # set by the caller, and sampled by the sending thread
        self._log_rows = log_rows
        self._has_started = self._has_completed = False
        self._messages: SimpleQueue[Callable[[], list[Any]] | None] = SimpleQueue()
        self._replies: SimpleQueue[bytes | None] = SimpleQueue()
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _SUBPROCESS_CODE, study],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=make_mlflow_environment(),
            start_new_session=True,  # it must outlive a driver whose process group is killed
        )
        self._receiver = threading.Thread(target=self._receive_replies, daemon=True)
        self._receiver.start()
        threading.Thread(target=self._send_messages, daemon=True).start()

    def open_store(self) -> None:
        """Open or create the store ahead of `log_runs`. The constructor writes nothing."""
        self._messages.put(lambda: ["open"])

    def start_run(self, build_parent: Callable[[], RunSpec]) -> None:
        """Create the parent run that `build_parent` returns, with the status RUNNING."""
        self._has_started = True
        self._messages.put(lambda: ["start", build_parent()])

    def log_dataset(self, build_children: Callable[[], list[RunSpec]]) -> None:
        """Log the child runs that `build_children` returns for one finished dataset."""
        self._messages.put(lambda: ["dataset", build_children()])

    def log_runs(self, directory: Path, runs: list[RunSpec], use_timeout: bool = True) -> str:
        """Log `runs` with the files in the local `directory`, and return the MLflow run id.

        It can be called only once. Raises RunError if logging fails or, with `use_timeout`, if one
        MLflow call takes more than RESPONSE_TIMEOUT_SECONDS.
        """
        self._has_completed = True
        self._messages.put(lambda: ["complete", str(directory), runs, self._log_rows])
        reply = self._wait_for_reply(RESPONSE_TIMEOUT_SECONDS if use_timeout else None)
        if "error" in reply:
            uri, cause = redact_secrets([get_tracking_uri(), reply["error"]])
            raise RunError(f"MLflow at {uri} did not record the run. {cause[:500].rstrip('.')}.")
        return reply["run_id"]

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, error_type: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if self._has_completed:
            self._messages.put(None)
            return
        if self._has_started:
            status = "FAILED" if isinstance(error, Exception) else "KILLED"
            self._messages.put(lambda: ["end", status])
        else:
            self._process.kill()
        self._messages.put(None)
        self._receiver.join(_EXIT_TIMEOUT_SECONDS)

    def _wait_for_reply(self, response_timeout: int | None) -> dict[str, str]:
        timeout: int | None = _STARTUP_TIMEOUT_SECONDS
        try:
            while (line := self._replies.get(timeout=timeout)) is not None:
                if line.strip():
                    self._receiver.join(_EXIT_TIMEOUT_SECONDS)
                    return json.loads(line)
                timeout = response_timeout
        except Empty:
            return {"error": f"It has not responded for {timeout} seconds"}
        return {"error": "The logging process was killed"}

    def _send_messages(self) -> None:
        assert self._process.stdin
        sent_progress = 0.0
        with suppress(BrokenPipeError), self._process.stdin as stream:
            while True:
                try:
                    if (build_message := self._messages.get(timeout=_PROGRESS_SECONDS)) is None:
                        return
                    messages = [build_message()]
                except Exception:
                    # The queue is empty, or a live update cannot be built. `log_runs` sends
                    # everything again, and its caller reports the failure.
                    messages = []
                if self.progress_pct != sent_progress:
                    sent_progress = self.progress_pct
                    messages.insert(0, ["progress", round(sent_progress, 1)])
                for message in messages:
                    stream.write(f"{json.dumps(message, default=_to_json_value)}\n".encode())
                stream.flush()

    def _receive_replies(self) -> None:
        assert self._process.stdout
        with self._process.stdout as stream:
            for line in stream:
                if line.strip() or self._replies.empty():
                    self._replies.put(line)
        self._process.wait()
        self._replies.put(None)


def _to_json_value(value: Any) -> Any:
    return vars(value) if isinstance(value, RunSpec) else str(value)
