"""The event protocol between submitter and head, and the comparison of their software versions.

The head may have another version of distbench, or none. Each bundle therefore contains a copy of
this file, which must use only syntax that older Python versions can parse.
"""

import json
import os
import sys
import zipfile
from typing import IO

EVENT_PREFIX = "distbench-event "
VERSIONS_FILE = "software.json"
JOB_ARGUMENT = "--job"  # passed to a bundle that runs as a Ray job
STOP_BYTE = b"q"
HEARTBEAT_TIMEOUT_SECONDS = 60


def emit_event(kind: str, *details: object) -> None:
    """Send an event to the submitter as one line of standard output."""
    sys.stdout.write(f"\n{EVENT_PREFIX}{json.dumps([kind, *details])}\n")
    sys.stdout.flush()


def get_software_versions() -> dict[str, str]:
    """Return this machine's versions of Python, distbench and its libraries, by name."""
    from distbench.engine import environment

    return environment.get_task_software() | environment.get_software_versions()


def describe_version_differences(head: dict[str, str], submitter: dict[str, str]) -> str:
    """Describe each version that differs between `head` and `submitter`; empty if none does."""
    # Compare both ways: an optional library on the head alone would run a learner that is
    # unavailable on the submitter.
    return "; ".join(
        f"its {name} is {head.get(name) or 'missing'} "
        f"and the submitter's is {submitter.get(name) or 'missing'}"
        for name in {**submitter, **head}
        if head.get(name) != submitter.get(name)
    )


def reject_head(reason: str) -> None:
    """Emit a "failed" event that gives `reason` and says how to update the head."""
    emit_event(
        "failed",
        f"The head {os.uname().nodename} is refused: {reason}. Install the submitter's versions "
        f"for its {sys.executable}, in the cluster's image or with `ray up`.",
    )


def verify_software(bundle: IO[bytes]) -> bool:
    """Return whether this head has the versions recorded in `bundle`; if not, emit the reason."""
    submitter = json.loads(zipfile.ZipFile(bundle).read(VERSIONS_FILE))
    try:
        reason = describe_version_differences(get_software_versions(), submitter)
    except Exception as error:
        reason = f"it cannot load distbench ({error})"
    if reason:
        reject_head(reason)
    return not reason
