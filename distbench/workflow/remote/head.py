"""The head's side of `submit`: runs the bundle, emits events and provides the results.

Over ssh, the submitter keeps this process's standard input open and writes heartbeats to it. On a
stop request, end of file or a heartbeat timeout, the run ends and its files are deleted. A Ray job
is independent of the submitter, and leaves its results for a later download.
"""

import logging
import os
import select
import signal
import termios
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO
from uuid import uuid4

from distbench.core.errors import InputError, RunError
from distbench.core.storage import is_remote
from distbench.engine.graph import Outcome, Task
from distbench.engine.ray import job_context
from distbench.engine.ray.pool import open_ray_connection
from distbench.studies.study import Study
from distbench.tracking.run_directory import RunFolder
from distbench.user_code.sources import get_distribution_version
from distbench.workflow.planning import make_plan
from distbench.workflow.progress import ProgressListener
from distbench.workflow.remote.bundle import TRACKING_URI_VARIABLE, relocate_config, unpack_bundle
from distbench.workflow.remote.handshake import (
    HEARTBEAT_TIMEOUT_SECONDS,
    STOP_BYTE,
    describe_version_differences,
    emit_event,
    reject_head,
)
from distbench.workflow.remote.results import compress_run_directory
from distbench.workflow.run import run_study

_TERMINATION_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)


class _EventForwarder(ProgressListener, logging.Handler):
    """Forwards progress and logged warnings to the submitter as events."""

    def emit(self, record: logging.LogRecord) -> None:
        self.on_warning(record.getMessage())

    def on_warning(self, message: str) -> None:
        emit_event("warning", message)

    def on_note(self, message: str) -> None:
        emit_event("note", message)

    @contextmanager
    def track_tasks(self, task_count: int) -> Iterator[Callable[[Task, Outcome], None]]:
        yield lambda task, outcome: emit_event("task", task.name, outcome.status, outcome.cached)


def serve_bundle(bundle: IO[bytes]) -> None:
    """Run `bundle` in a temporary directory, which is kept until the submitter disconnects."""
    heartbeat_thread = threading.Thread(
        target=watch_heartbeats, args=(0, HEARTBEAT_TIMEOUT_SECONDS), daemon=True
    )
    with _open_work_directory() as work_directory:
        _disable_terminal_echo()
        heartbeat_thread.start()
        if _run_bundle(bundle, work_directory, _store_archive_for_rsync):
            heartbeat_thread.join()


def run_job(bundle: IO[bytes]) -> int:
    """Run `bundle` as a Ray job. Return the exit code: 0 if a run was written, and otherwise 1."""
    os.chdir(Path.home())  # the default cache must outlive the job's working directory
    job_context.exclude_working_directory_from_workers()
    with _open_work_directory() as work_directory:
        return 0 if _run_bundle(bundle, work_directory, _store_archive_for_dashboard) else 1
    return 1


def watch_heartbeats(descriptor: int, timeout: float) -> None:
    """Interrupt the main thread on STOP_BYTE, end of file or `timeout` seconds without input.

    The input is `descriptor`. SIGHUP is not sufficient: sshd may take hours to detect a lost
    connection.
    """
    with suppress(OSError):
        while select.select([descriptor], [], [], timeout)[0]:
            if not (received := os.read(descriptor, 4096)) or STOP_BYTE in received:
                break
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)


@contextmanager
def _open_work_directory() -> Iterator[Path]:
    """Yield a temporary directory. Suppress an interrupt, and turn an error into an event."""
    _install_signal_handlers()
    with suppress(KeyboardInterrupt):
        try:
            with TemporaryDirectory(prefix=".distbench-", dir=Path.home()) as work_directory:
                yield Path(work_directory)
        except (InputError, RunError) as error:
            kind = "bad input" if isinstance(error, InputError) else "failed"
            emit_event(kind, f"On the head {os.uname().nodename}: {error}")
        finally:
            _ignore_signals()


def _run_bundle(
    bundle: IO[bytes], work_directory: Path, store_archive: Callable[[RunFolder], dict[str, str]]
) -> bool:
    """Unpack `bundle` into `work_directory`, run it and emit the location of the results.

    `store_archive` makes a run that is not in an object store available for download, and returns
    its location. Returns False if library versions differ.
    """
    request = unpack_bundle(bundle, work_directory)
    bundle.close()
    head_versions = {name: get_distribution_version(name) for name in request.libraries}
    if reason := describe_version_differences(head_versions, request.libraries):
        reject_head(reason)
        return False
    request.apply_environment()
    logging.getLogger("distbench").addHandler(forwarder := _EventForwarder())
    submitted_config = request.load_config()
    config = _adapt_config(submitted_config, work_directory)
    # The tasks read the copies, but the manifest and the report give the submitter's paths.
    plan = replace(make_plan(config), config=submitted_config)
    if plan.id != request.plan_id:
        raise RunError("A data or plug-in file changed during the upload. Submit again.")
    with ExitStack() as stack:
        if config.address:  # the run reuses this connection
            cluster = stack.enter_context(open_ray_connection(config.address))
            _install_signal_handlers()  # Ray has replaced the handler of SIGTERM
            request.hosts.wait_until_joined(cluster.list_live_nodes, partial(emit_event, "note"))
        run_directory = run_study(config, forwarder, plan)
        if is_remote(run_directory.path):
            emit_event("ready", {"uri": str(run_directory.path)})
        else:
            emit_event("ready", store_archive(run_directory))
    return True


def _adapt_config(submitted_config: Study, work_directory: Path) -> Study:
    """Return `submitted_config` with the paths and the MLflow setting that apply on this head."""
    config = relocate_config(submitted_config, work_directory)
    cache_dir = config.cache_dir
    if cache_dir and not is_remote(cache_dir) and not Path(cache_dir).is_dir():
        emit_event("warning", f"The head has no directory {cache_dir}, so it uses its own cache.")
        cache_dir = None
    return config.model_copy(
        update={
            "out": config.out or work_directory / "run",
            "cache_dir": cache_dir,
            # Without a tracking server, the submitter records the run when it fetches it.
            "mlflow": config.mlflow and bool(os.environ.get(TRACKING_URI_VARIABLE)),
        }
    )


def _store_archive_for_rsync(run_directory: RunFolder) -> dict[str, str]:
    archive = run_directory.path.with_name("run.zip")
    compress_run_directory(run_directory, archive)
    return {"archive": f"~/{archive.relative_to(Path.home())}"}


def _store_archive_for_dashboard(run_directory: RunFolder) -> dict[str, str]:
    """Zip the run into Ray's log directory: the dashboard serves no other files."""
    node_id, log_directory = job_context.get_log_location()
    archive = log_directory / f"distbench-run-{uuid4().hex}.zip"
    compress_run_directory(run_directory, archive)
    return {"archive": archive.name, "node_id": node_id}


def _install_signal_handlers() -> None:
    for signal_number in _TERMINATION_SIGNALS:
        signal.signal(signal_number, _raise_interrupt_once)


def _raise_interrupt_once(signal_number: int, frame: object) -> None:
    """Raise KeyboardInterrupt and ignore further signals, which would abort the cleanup.

    Both the shell and the terminal send SIGHUP.
    """
    _ignore_signals()
    raise KeyboardInterrupt


def _ignore_signals() -> None:
    for signal_number in _TERMINATION_SIGNALS:
        signal.signal(signal_number, signal.SIG_IGN)


def _disable_terminal_echo() -> None:
    """Stop the terminal that ssh allocates from echoing heartbeats into the event lines."""
    if os.isatty(0):
        modes = termios.tcgetattr(0)
        modes[3] &= ~termios.ECHO
        termios.tcsetattr(0, termios.TCSANOW, modes)
