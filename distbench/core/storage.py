"""Paths and object store URIs behind one interface, that of `pathlib.Path`.

A URI becomes a `upath.UPath`, which has the methods of a Path and is annotated as one. It is not
`os.PathLike`: use `to_path(value)` for `Path(value)`, and `join_path` to resolve a relative path.
fsspec is imported only for a URI.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeIs, cast
from uuid import uuid4

from distbench.core.errors import DistbenchError, InputError, RunError

# One slash is enough, because Path("s3://bucket") is "s3:/bucket". One letter is a Windows drive.
_URI = re.compile(r"(?s)(?P<scheme>[A-Za-z][\w+.:-]+):[/\\]/?(?P<location>.*)")
# The fsspec backend of each scheme, and the requirement that installs it.
_BACKENDS = {
    **dict.fromkeys(["s3", "s3a"], ("s3fs", "distbench[s3]")),
    **dict.fromkeys(["gs", "gcs"], ("gcsfs", "distbench[gcs]")),
    **dict.fromkeys(["az", "abfs", "abfss"], ("adlfs", "distbench[azure]")),
}
# Azure also writes a container as CONTAINER@ACCOUNT.dfs.core.windows.net.
_BUCKET = re.compile(r"[\w.-]+(@\w+\.(dfs|blob)\.core\.[a-z.]+)?")


class StorageError(RunError):
    """A file system or object store failed, for example because it is full or unreachable."""


def is_path_like(value: object) -> TypeIs[str | Path]:
    """Return whether `value` is a string, a local path or a UPath."""
    return isinstance(value, str | os.PathLike) or hasattr(type(value), "storage_options")


def get_uri_scheme(value: object) -> str | None:
    """Return the scheme of `value` if it is a URI, as a string or a path, and otherwise None."""
    match = _URI.match(str(value)) if is_path_like(value) else None
    return match["scheme"] if match else None


def is_remote(path: object) -> bool:
    """Return whether `path` is a URI."""
    return get_uri_scheme(path) is not None


def to_path(value: str | os.PathLike[str], parameter: str = "The path") -> Path:
    """Convert `value` to a Path, or to a UPath if it is a URI. No request is sent.

    Raises InputError, naming `parameter`, if the scheme is unknown, its backend is not installed,
    or the URI has credentials or a query. So every path that is returned is safe to print.
    """
    if not is_remote(value):
        return Path(value)
    match = cast(re.Match[str], _URI.match(str(value)))
    scheme, location = match["scheme"].lower(), match["location"]
    # Only the scheme is quoted: the rest of a URI may contain credentials.
    prefix = f"{parameter} is a URI ({scheme}://...)"
    if scheme not in _BACKENDS:
        raise InputError(
            f"{prefix} with an unsupported scheme. Use a local path, s3://, gs:// or az://."
        )
    if "?" in location or "::" in location or not _BUCKET.fullmatch(location.partition("/")[0]):
        raise InputError(
            f"{prefix} that is not of the form {scheme}://BUCKET/KEY. Credentials, endpoints and "
            "options are read from the environment, and must not be part of a URI."
        )
    backend, requirement = _BACKENDS[scheme]
    if not (find_spec(backend) and find_spec("upath")):
        raise InputError(f"{prefix}, which needs a backend: pip install '{requirement}'.")
    from upath import UPath

    # Other processes write to the bucket, so a cached listing would be stale.
    return cast(Path, UPath(f"{scheme}://{location.rstrip('/')}", use_listings_cache=False))


def join_path(base_directory: Path, path: Path) -> Path:
    """Return `path` with `~` expanded, relative to `base_directory`. A URI is returned as it is."""
    if is_remote(path):
        return path
    path = path.expanduser()
    return path if path.is_absolute() else base_directory / str(path)


@contextmanager
def translate_storage_errors(path: Path, action: str = "write") -> Iterator[None]:
    """Convert a storage failure in the block to a one-line StorageError: "Cannot `action` `path`".

    For a URI that is any exception, since each backend has its own exception classes. So the block
    should hold storage calls only.
    """
    try:
        yield
    except DistbenchError:
        raise
    except Exception as error:
        if not isinstance(error, OSError) and not is_remote(path):
            raise
        raise StorageError(f"Cannot {action} {path}: {_describe_error(error)}.") from error


def _describe_error(error: Exception) -> str:
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    # A backend may quote the request's URL, whose user and query can hold credentials.
    text = re.sub(r"(?<=://)[^\s/]*@|\?[^\s'\"]+", "", text)
    return " ".join(text.split()).rstrip(".")


def write_bytes(path: Path, content: bytes) -> None:
    """Replace `path` atomically with `content`, creating parent directories.

    Raises StorageError.
    """
    with translate_storage_errors(path):
        if is_remote(path):
            call_backend("pipe_file", path, content)
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary_path = path.with_name(f".{uuid4().hex}.partial")
        try:
            temporary_path.write_bytes(content)
            os.replace(temporary_path, path)
        finally:
            temporary_path.unlink(missing_ok=True)


def read_bytes(path: Path) -> bytes | None:
    """Return the content of `path`, or None if it does not exist. Raises StorageError."""
    with translate_storage_errors(path, "read"):
        try:
            return call_backend("cat_file", path) if is_remote(path) else path.read_bytes()
        except FileNotFoundError:
            return None


def call_backend(method: str, path: Any, *arguments: Any, **keywords: Any) -> Any:
    """Call `method` of the fsspec file system of the URI `path`, with its key as first argument."""
    return getattr(path.fs, method)(path.path, *arguments, **keywords)
