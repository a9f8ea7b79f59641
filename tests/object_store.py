"""A pytest plug-in that starts SeaweedFS, a real S3 server, listening only on loopback."""

import json
import os
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

import pytest

from tests.requirements import require_module, require_program

START_TIMEOUT_SECONDS = 90
BUCKET_NAME = "distbench"
READ_ONLY_KEY = "reader"
SECRET_KEY = "FAKE_secret_key"
_WRITER_KEY = "writer"
_ACTIONS_BY_KEY = {
    _WRITER_KEY: ["Admin", "Read", "List", "Write"],
    READ_ONLY_KEY: ["Read", "List"],
}
_PORT_FLAGS = [
    f"-{service}.{name}"
    for service in ("s3", "master", "volume", "filer")
    for name in ("port", "port.grpc")
]


@dataclass(frozen=True)
class ObjectStore:
    """A running server. `environment` has the variables that point an S3 client at it."""

    endpoint: str
    shell_command: tuple[str, ...]
    uri: str = f"s3://{BUCKET_NAME}"

    @property
    def environment(self):
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ENDPOINT_URL_S3": self.endpoint,
            "AWS_ACCESS_KEY_ID": _WRITER_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }

    def reject_writes(self, uri):
        """Make the prefix `uri` read-only, as the server does with a bucket over its quota."""
        prefix = uri.replace("s3://", "/buckets/")
        script = f"fs.configure -locationPrefix={prefix} -readOnly -apply"
        subprocess.run(
            self.shell_command, input=script.encode(), capture_output=True, check=True, timeout=60
        )


def find_free_ports(count):
    with ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]


@contextmanager
def start_object_store(directory, program, host="127.0.0.1"):
    """Start the `weed` binary `program` on `host`, with its data in `directory`, and yield it."""
    identities = [
        {
            "name": key,
            "credentials": [{"accessKey": key, "secretKey": SECRET_KEY}],
            "actions": actions,
        }
        for key, actions in _ACTIONS_BY_KEY.items()
    ]
    Path(directory, "s3.json").write_text(json.dumps({"identities": identities}))
    ports = find_free_ports(len(_PORT_FLAGS))
    command = [
        *(program, "-logtostderr", "server", "-dir=.", f"-ip={host}", f"-ip.bind={host}"),
        *(f"{flag}={port}" for flag, port in zip(_PORT_FLAGS, ports, strict=True)),
        *("-s3", "-s3.config=s3.json", "-s3.port.iceberg=0", "-master.telemetry=false"),
        *("-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"),
        *("-master.electionTimeout=200ms", "-master.heartbeatInterval=50ms"),
        *("-volume.max=20", "-volume.minFreeSpace=0"),
    ]
    shell_command = (
        program,
        "shell",
        f"-master={host}:{ports[2]}.{ports[3]}",
        f"-filer={host}:{ports[6]}.{ports[7]}",
    )
    store, log_path = (
        ObjectStore(f"http://{host}:{ports[0]}", shell_command),
        Path(directory, "log"),
    )
    environment = {"HOME": str(directory), "WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}
    with (
        log_path.open("w") as log,
        subprocess.Popen(
            command, cwd=directory, env=environment, stdout=log, stderr=log
        ) as process,
    ):
        try:
            _create_bucket(store, process, log_path)
            yield store
        finally:
            process.kill()
            for port in ports:  # the server has no flag for the location of these sockets
                for path in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                    path.unlink(missing_ok=True)


def _create_bucket(store, process, log_path):
    """Create the bucket, retrying until the server accepts a write."""
    from s3fs import S3FileSystem

    file_system = S3FileSystem(
        key=_WRITER_KEY,
        secret=SECRET_KEY,
        endpoint_url=store.endpoint,
        client_kwargs={"region_name": "us-east-1"},
        config_kwargs={"retries": {"total_max_attempts": 1}, "read_timeout": 30},
    )
    deadline = time.monotonic() + START_TIMEOUT_SECONDS
    while True:
        try:
            file_system.makedirs(BUCKET_NAME, exist_ok=True)
            # A new server accepts one write, and then blocks the next for about 15 seconds.
            for _ in range(2):
                file_system.pipe_file(f"{BUCKET_NAME}/ready", b"ready")
            return
        except Exception as error:  # botocore's connection errors are not OSErrors
            is_starting = process.poll() is None and time.monotonic() < deadline
            assert is_starting, f"{error}\n{log_path.read_text()}"
            time.sleep(0.2)


@pytest.fixture(scope="session")
def object_store():
    require_module("s3fs")
    program = require_program("weed", str(Path(__file__).parents[1] / ".venv-seaweedfs/bin/weed"))
    with (
        tempfile.TemporaryDirectory(prefix="s3") as directory,
        start_object_store(directory, program) as store,
    ):
        yield store


@pytest.fixture
def set_s3_environment(monkeypatch):
    """Return a function that sets environment variables and discards the cached S3 clients."""
    s3fs = require_module("s3fs")

    def set_variables(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        s3fs.S3FileSystem.clear_instance_cache()

    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
        monkeypatch.delenv(name)
    yield set_variables
    s3fs.S3FileSystem.clear_instance_cache()


@pytest.fixture
def bucket(object_store, set_s3_environment):
    """Point this process at the server, and return the URI of a new, empty prefix.

    `start_python` and `start_cli` need `**object_store.environment`.
    """
    set_s3_environment(**object_store.environment)
    return f"{object_store.uri}/{uuid4().hex[:8]}"
