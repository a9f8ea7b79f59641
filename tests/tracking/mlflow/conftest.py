"""MLflow's own request handlers on loopback, in front of a SQLite store."""

import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest
from mlflow import MlflowClient
from mlflow.server import app, handlers
from werkzeug.serving import make_server


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    """Created in a subprocess, as in the product: creation leaves connections open."""
    directory = tmp_path_factory.mktemp("store")
    code = "from distbench.tracking.mlflow.client import *; open_client('sqlite:///empty.db')"
    subprocess.run([sys.executable, "-c", code], cwd=directory, check=True, timeout=120)
    return directory / "empty.db"


@pytest.fixture
def server(empty_database, working_directory, monkeypatch):
    """The server answers 503 to each request whose path ends with one of `failing_paths`."""
    client = MlflowClient(f"sqlite:///{empty_database.copy(working_directory / 'server.db')}")
    monkeypatch.setattr(handlers, "_tracking_store", client._tracking_client.store)
    state = SimpleNamespace(client=client, failing_paths=(), failure_count=0)

    def handle_request(environ, start_response):
        if environ["PATH_INFO"].endswith(state.failing_paths):
            # With an unread body, werkzeug blocks until the client closes the connection.
            environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
            state.failure_count += 1
            start_response("503 Service Unavailable", [])
            return []
        return app(environ, start_response)

    http_server = make_server("127.0.0.1", 0, handle_request)
    threading.Thread(target=http_server.serve_forever, args=[0.01], daemon=True).start()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{http_server.server_port}")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield state
    http_server.shutdown()
    http_server.server_close()
