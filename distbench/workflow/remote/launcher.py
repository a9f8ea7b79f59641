"""Calls Ray's cluster launcher through its command line."""

import json
import os
import shutil
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path
from typing import IO

import psutil

from distbench.core.errors import InputError, RunError
from distbench.core.yaml_loading import read_yaml
from distbench.workflow.remote.events import QUOTED_LINE_COUNT, Event, parse_event, quote_last_lines
from distbench.workflow.remote.handshake import STOP_BYTE
from distbench.workflow.remote.hosts import WorkerHosts

RAY_COMMAND = (sys.executable, "-P", "-m", "ray.scripts.scripts")
_HEARTBEAT_INTERVAL_SECONDS = 5
_SHUTDOWN_TIMEOUT_SECONDS = 15
# Ray rewrites these keys before it validates against its schema.
_REWRITTEN_KEYS = {"min_workers": {"type": "integer"}, "head_node": {}, "worker_nodes": {}}


def check_cluster(cluster_file: Path) -> WorkerHosts:
    """Validate `cluster_file` against Ray's schema and return its workers.

    Raises InputError if the file is invalid, or if ssh or rsync is not installed.
    """
    from jsonschema import ValidationError, validate

    schema_path = metadata.distribution("ray").locate_file("ray/autoscaler/ray-schema.json")
    schema = json.loads(schema_path.read_text())
    schema["properties"] |= _REWRITTEN_KEYS
    schema["required"].remove("cluster_name")  # Ray has a default
    cluster_config = read_yaml(cluster_file, "cluster file")
    try:
        validate(cluster_config, schema)
    except ValidationError as error:
        location = "".join(f"{step}: " for step in error.absolute_path)
        raise InputError(
            f"{cluster_file} is not a Ray cluster file ({location}{error.message[:200]}). "
            "The cluster file comes first, then the config."
        ) from None
    if missing := [tool for tool in ("ssh", "rsync") if not shutil.which(tool)]:
        raise InputError(f"`ray submit` needs {' and '.join(missing)}. Install what is missing.")
    return WorkerHosts.from_cluster_config(cluster_config)


@contextmanager
def open_session(cluster_file: Path, bundle: Path) -> Iterator[Iterator[Event]]:
    """Run `bundle` on the head and yield an iterator over its events. Stops the run on exit.

    The outcome is read from the events, because `ray submit` turns every failure into exit code 1.
    """
    stop_event = threading.Event()
    with _start_ray_command("submit", cluster_file, str(bundle)) as process:
        assert process.stdin and process.stdout
        heartbeat_thread = threading.Thread(
            target=_send_heartbeats, args=(process.stdin, stop_event), daemon=True
        )
        heartbeat_thread.start()
        try:
            yield _read_events(process.stdout, cluster_file)
        finally:
            stop_event.set()
            heartbeat_thread.join()
            with suppress(subprocess.TimeoutExpired):
                process.communicate(STOP_BYTE + b"\n", _SHUTDOWN_TIMEOUT_SECONDS)


def download_file(cluster_file: Path, remote_path: str, local_path: Path) -> None:
    """Copy `remote_path` from the head to `local_path`. Raises RunError on failure."""
    with _start_ray_command("rsync-down", cluster_file, remote_path, str(local_path)) as process:
        output = process.communicate()[0].decode(errors="replace")
    if process.returncode:
        raise _make_resumable_error(
            "The run finished, but could not be fetched.", output.splitlines()
        )


@contextmanager
def _start_ray_command(
    command: str, cluster_file: Path, *arguments: str
) -> Iterator[subprocess.Popen[bytes]]:
    """Yield the process of `ray COMMAND`. On exit, kill it and its children if it still runs."""
    with subprocess.Popen(
        [*RAY_COMMAND, command, str(cluster_file.absolute()), *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=os.environ | {"RAY_USAGE_STATS_ENABLED": "0"},
    ) as process:
        try:
            yield process
        finally:
            # Ray does not forward signals to its ssh or rsync subprocess.
            if process.poll() is None:
                descendants = psutil.Process(process.pid).children(recursive=True)
                for target_process in (*descendants, process):
                    with suppress(psutil.NoSuchProcess):
                        target_process.kill()


def _send_heartbeats(pipe: IO[bytes], stop_event: threading.Event) -> None:
    with suppress(BrokenPipeError):
        while not stop_event.wait(_HEARTBEAT_INTERVAL_SECONDS):
            os.write(pipe.fileno(), b"\n")


def _read_events(output: IO[bytes], cluster_file: Path) -> Iterator[Event]:
    """Yield the events in `output`. Raises RunError at its end, which a caller must not reach."""
    other_lines: deque[str] = deque(maxlen=QUOTED_LINE_COUNT)
    has_received_event = False
    for raw_line in output:
        line = raw_line.decode(errors="replace").rstrip()
        if event := parse_event(line):
            has_received_event = True
            yield event
        elif line:
            other_lines.append(line)
    if has_received_event:
        raise _make_resumable_error(
            "The connection to the head broke, or its driver died.", other_lines
        )
    raise RunError(
        "`ray submit` could not run the study. If the cluster is down, start it with "
        f"`ray up {cluster_file}`.{quote_last_lines(other_lines)}"
    )


def _make_resumable_error(message: str, lines: Iterable[str]) -> RunError:
    return RunError(
        f"{message} The same command resumes from the head's cache.{quote_last_lines(lines)}"
    )
