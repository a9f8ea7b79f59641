import subprocess
import time
from functools import partial
from pathlib import Path

import cloudpickle
import pytest

from distbench.engine.graph import Graph


@pytest.fixture(autouse=True, scope="module")
def pickle_test_module_by_value(request):
    """Pickle the test module's functions by value, since workers cannot import test modules."""
    cloudpickle.register_pickle_by_value(request.module)


@pytest.fixture(scope="session")
def run_tasks():
    """Return a function that runs tasks as one graph and returns their outcomes in order."""

    def run_graph(engine, *tasks, **options):
        (outcomes,) = engine.run(
            [Graph(tasks, lambda outcomes: list(outcomes.values()))], **options
        )
        return outcomes

    return run_graph


@pytest.fixture(scope="session")
def wait_until():
    """Return a function that polls a condition, and fails after a timeout of 120 seconds."""

    def poll_condition(condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.02)

    return poll_condition


@pytest.fixture
def start_driver(start_python, working_directory):
    """Return a function that starts a scenario of driver.py in a subprocess."""
    script = Path(__file__).with_name("driver.py")
    return partial(start_python, script, stderr=subprocess.PIPE, HOME=str(working_directory))
