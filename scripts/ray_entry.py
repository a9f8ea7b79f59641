"""Runs `distbench run` on the Ray cluster that this script is started on.

    ray submit CLUSTER.yaml scripts/ray_entry.py -- --smoke
    ray job submit --working-dir . -- python scripts/ray_entry.py CONFIG.yaml

Runs, the cache and mlflow.db are written to the home directory on the head node.
"""

import os
import sys
from pathlib import Path

from distbench.cli.main import program


def make_path_absolute(argument: str) -> str:
    """Return `argument` as an absolute path if it is a file or `file.py:Name`, else unchanged."""
    is_file = os.path.isfile(argument) or os.path.isfile(argument.rpartition(":")[0])
    return os.path.abspath(argument) if is_file else argument


if __name__ == "__main__":
    words = sys.argv[1:]
    if "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ:
        # A job starts in a copy of its working directory, which Ray deletes afterwards.
        words = [make_path_absolute(argument) for argument in words]
        os.chdir(Path.home())
    sys.argv[1:] = ["run", *([] if "--serial" in words else ["--address", "auto"]), *words]
    program()
