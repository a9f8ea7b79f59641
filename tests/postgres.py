"""A pytest plug-in that starts a temporary PostgreSQL server, listening only on a Unix socket."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.requirements import skip_or_fail

START_TIMEOUT_SECONDS = 60


def find_binary_directory():
    """Return the directory of the server binaries: on PATH, else Debian's newest, else None."""
    if initdb_path := shutil.which("initdb"):
        return Path(initdb_path).resolve().parent
    installed = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    newest = max(installed, key=lambda path: float(path.parts[-3]), default=None)
    return newest and newest.parent


@contextmanager
def start_server(binary_directory):
    """Yield a connection to a new server, then stop the server and delete its data."""
    import psycopg

    # Not pytest's directory: only its owner can access that, and a socket path must be short.
    with tempfile.TemporaryDirectory(prefix="pg") as home:
        options = {"cwd": home, "env": {"PATH": os.defpath}}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            shutil.chown(home, "nobody")
            options |= {"user": "nobody", "extra_groups": []}
        data, log = Path(home, "data"), Path(home, "log")
        initdb_arguments = [
            "--no-sync",
            "--auth=trust",
            "--username=test",
            "--encoding=UTF8",
            "--locale=C",
        ]
        subprocess.check_output(
            [binary_directory / "initdb", *initdb_arguments, data],
            timeout=START_TIMEOUT_SECONDS,
            **options,
        )
        server_arguments = ["-D", data, "-k", home, "-h", "", "-p", "5432", "-F"]
        with (
            log.open("w") as errors,
            subprocess.Popen(
                [binary_directory / "postgres", *server_arguments], stderr=errors, **options
            ) as process,
        ):
            try:
                deadline = time.monotonic() + START_TIMEOUT_SECONDS
                while "ready to accept connections" not in log.read_text():
                    assert process.poll() is None and time.monotonic() < deadline, log.read_text()
                    time.sleep(0.05)
                # An empty `hostaddr` stops PGHOSTADDR from naming another server.
                address = {"host": home, "hostaddr": "", "port": 5432}
                with psycopg.connect(**address, user="test", dbname="postgres") as connection:
                    connection.autocommit = True
                    yield connection
            finally:
                process.send_signal(signal.SIGINT)
                try:
                    process.wait(timeout=START_TIMEOUT_SECONDS)
                finally:
                    process.kill()


@pytest.fixture(scope="session")
def postgres():
    binary_directory = find_binary_directory()
    if binary_directory is None:
        skip_or_fail("No PostgreSQL server is installed: install it to run the SQL in it.")
    with start_server(binary_directory) as connection:
        yield connection
