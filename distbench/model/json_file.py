"""Reads a JSON document, with limits on size and depth. Standard library only."""

import json
from pathlib import Path
from typing import Any

from distbench.core.errors import InputError
from distbench.core.staging import open_local_copy

MAX_JSON_BYTES = 100_000_000
MAX_JSON_DEPTH = 300


def read_json(path: Path, file_kind: str) -> dict[str, Any]:
    """Return the JSON object in `path`. `file_kind` names the kind of file in error messages.

    Raises InputError if the file is unreadable, is not a JSON object, or exceeds MAX_JSON_BYTES or
    MAX_JSON_DEPTH.
    """
    try:
        with open_local_copy(path) as local_path, local_path.open("rb") as file:
            content = file.read(MAX_JSON_BYTES + 1)  # a pipe has no size to check first
    except OSError as error:
        raise InputError(f"Cannot read the {file_kind} {path}: {error.strerror}.") from None
    prefix = f"{path} is not a valid {file_kind}:"
    if len(content) > MAX_JSON_BYTES:
        raise InputError(f"{prefix} it exceeds the limit of {MAX_JSON_BYTES:,} bytes.")
    depth_error = InputError(
        f"{prefix} its JSON exceeds the nesting limit of {MAX_JSON_DEPTH} levels."
    )
    try:
        document = json.loads(content)
    except RecursionError:
        raise depth_error from None
    except ValueError as error:
        raise InputError(f"{prefix} it is not JSON ({error}).") from None
    if not isinstance(document, dict):
        raise InputError(f"{prefix} it is not a JSON object.")
    if _measure_depth(document) > MAX_JSON_DEPTH:
        raise depth_error
    return document


def _measure_depth(document: dict[str, Any]) -> int:
    """Return the nesting depth of `document`, without recursion."""
    depth = 0
    containers: list[Any] = [document]
    while containers:
        depth += 1
        containers = [
            child
            for container in containers
            for child in (container.values() if type(container) is dict else container)
            if type(child) in (dict, list)
        ]
    return depth
