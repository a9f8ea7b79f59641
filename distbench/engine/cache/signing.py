"""Loads the secret that authenticates cache entries, which are pickles and so can run code."""

import logging
import os
import secrets
import stat
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

from distbench.core.errors import InputError

KEY_VARIABLE = "DISTBENCH_CACHE_KEY"
KEY_FILE_VARIABLE = "DISTBENCH_CACHE_KEY_FILE"
# Whoever can read the cache can test guesses of the key offline.
MIN_KEY_LENGTH = 32

_logger = logging.getLogger(__name__)


def load_signing_key() -> bytes:
    """Return the key in `KEY_VARIABLE`, in the file `KEY_FILE_VARIABLE`, or in the user's key file.

    The user's key file is created on first use. Raises InputError if the key is too short, its
    file cannot be read, or the user's key file is accessible to other users.
    """
    if key := os.environ.get(KEY_VARIABLE):
        return _validate_key(os.fsencode(key), KEY_VARIABLE)
    if key_file := os.environ.get(KEY_FILE_VARIABLE):
        # The value is not quoted: it may be the key itself, set in the wrong variable.
        return _read_key_file(Path(os.path.expanduser(key_file)), f"the file {KEY_FILE_VARIABLE}")
    config_directory = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    return _load_user_key(Path(config_directory, "distbench", "cache-key"))


def _load_user_key(path: Path) -> bytes:
    if not os.path.exists(path):
        try:
            _create_key_file(path)
        except OSError as error:
            return _generate_process_key(path, error.strerror)
    if stat.S_IMODE(path.stat().st_mode) & 0o077:
        raise InputError(
            f"The cache signing key {path} is accessible to other users. Run `chmod 600` on it, "
            "or delete it to get a new key."
        )
    return _read_key_file(path, str(path))


def _create_key_file(path: Path) -> None:
    """Create `path` atomically with mode 0600. Of concurrent calls, the first one sets the key."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as file, suppress(FileExistsError):
        print(secrets.token_hex(32), file=file, flush=True)
        os.fsync(file.fileno())
        os.link(file.name, path)


@cache
def _generate_process_key(path: Path, cause: str | None) -> bytes:
    _logger.warning(
        f"Cannot create the cache signing key {path}: {cause}. Later runs cannot use the results "
        f"that this run caches, unless you set {KEY_VARIABLE} or {KEY_FILE_VARIABLE}."
    )
    return secrets.token_hex(32).encode()


def _read_key_file(path: Path, source: str) -> bytes:
    try:
        return _validate_key(path.read_bytes(), source)
    except OSError as error:
        raise InputError(
            f"Cannot read the cache signing key in {source}: {error.strerror}."
        ) from None


def _validate_key(key: bytes, source: str) -> bytes:
    """Return `key` without surrounding whitespace. `source` names its origin in the error."""
    if len(key := key.strip()) < MIN_KEY_LENGTH:
        raise InputError(
            f"The cache signing key in {source} has fewer than {MIN_KEY_LENGTH} characters. "
            "Generate one with `openssl rand -hex 32`."
        )
    return key
