"""Reads the events that the head emits, and passes them to the submitter's listener."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from distbench.core.errors import InputError, RunError
from distbench.engine.graph import Outcome, Task
from distbench.workflow.progress import ProgressListener
from distbench.workflow.remote.handshake import EVENT_PREFIX

QUOTED_LINE_COUNT = 12

type Event = list[Any]  # the kind, followed by its details


def parse_event(line: str) -> Event | None:
    """Return the event in `line`, or None if it is other output or was truncated."""
    if line.startswith(EVENT_PREFIX):
        with suppress(json.JSONDecodeError):
            return list(json.loads(line.removeprefix(EVENT_PREFIX)))
    return None


def forward_events(
    events: Iterator[Event], task_count: int, listener: ProgressListener
) -> dict[str, str]:
    """Pass `events` to `listener` until the run ends, and return the location of its results.

    The location has the key "uri" for a run in an object store. Otherwise it has "archive", the
    zip file on the head, and for a Ray job also "node_id". Raises the head's error, if any.
    """
    with listener.track_tasks(task_count) as on_task_done:
        while True:
            match next(events):
                case ["task", name, status, cached]:
                    task = Task(name, _run_remote_placeholder)
                    on_task_done(task, Outcome(status, cached=cached))
                case ["note", message]:
                    listener.on_note(message)
                case ["warning", message]:
                    listener.on_warning(message)
                case ["ready", location]:
                    return dict(location)
                case ["bad input", message]:
                    raise InputError(message)
                case ["failed", message]:
                    raise RunError(message)


def quote_last_lines(lines: Iterable[str]) -> str:
    """Return the last of Ray's output `lines`, formatted as the end of an error message."""
    last_lines = list(lines)[-QUOTED_LINE_COUNT:]
    return " Ray's last lines:" + "".join(f"\n  {line}" for line in last_lines)


def _run_remote_placeholder() -> None:
    """Serve as the function of a remote task, whose event gives only its name and status."""
