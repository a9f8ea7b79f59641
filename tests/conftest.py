import os
import signal
import subprocess
import sys
from functools import partial

import pytest
from hypothesis import settings

pytest_plugins = [
    "tests.browser",
    "tests.postgres",
    "tests.object_store",
    "tests.databases",
    "tests.artifact_fixtures",
    "tests.loan_fixtures",
]

# Set before anything imports Ray or MLflow, so that the suite is safe on any network.
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
os.environ.pop("MLFLOW_TRACKING_URI", None)
os.environ.pop("RAY_ADDRESS", None)
# So that the suite writes no key file to the user's home directory.
os.environ["DISTBENCH_CACHE_KEY"] = "test-suite-signing-key-0123456789abcdef"
os.environ.pop("DISTBENCH_CACHE_KEY_FILE", None)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    """Change to an empty temporary directory, and return its path."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def run_cli(working_directory, capsys):
    """Return a function that runs a command in-process and returns its stdout and stderr.

    It asserts that the exit code equals `code`.
    """
    from distbench.cli.main import main

    def run_command(*arguments, code=0):
        capsys.readouterr()
        exit_code = main([str(word) for word in arguments])
        output = "".join(capsys.readouterr())
        assert exit_code == code, output
        return output

    return run_command


@pytest.fixture
def start_python(working_directory):
    """Return a function that starts Python without the suite's Ray and MLflow variables.

    The processes are terminated after the test.
    """
    excluded_prefixes = ("RAY_", "MLFLOW_", "DO_NOT")
    base_environment = {
        name: value
        for name, value in os.environ.items()
        if name == "RAY_TMPDIR" or not name.startswith(excluded_prefixes)
    }
    processes = []

    # A suite started in the background ignores SIGINT, and its children would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)

    def start_process(*arguments, prefix=(), stderr=subprocess.STDOUT, **environment):
        command = [*prefix, sys.executable, *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": stderr, "text": True}
        process = subprocess.Popen(
            command, env=base_environment | environment, start_new_session=True, **pipes
        )
        processes.append(process)
        return process

    yield start_process
    for process in processes:
        with process:
            process.terminate()
            try:
                process.wait(timeout=60)
            finally:
                process.kill()


@pytest.fixture
def start_cli(start_python):
    """Return a function that starts `python -m distbench` in a subprocess."""
    return partial(start_python, "-m", "distbench")
