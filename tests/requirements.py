"""Optional test requirements. A missing one skips the test, or fails it when `CI=true`."""

import os
import shutil
from importlib import import_module
from importlib.util import find_spec

import pytest


def skip_or_fail(reason):
    if os.environ.get("CI") == "true":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason, allow_module_level=True)


def require_program(*names):
    """Return the path of the first of `names` that is an executable, on PATH or by its path."""
    path = next(filter(None, map(shutil.which, names)), None)
    return path or skip_or_fail(f"The program {names[0]} is not installed.")


def require_module(name):
    """Import and return the module `name`."""
    package = name.partition(".")[0]
    if find_spec(package) is None:
        skip_or_fail(f"The package {package} is not installed.")
    return import_module(name)
