"""Times whole commands, each in an empty directory: no task cache and no MLflow store."""

import compileall
import os
import re
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

import psutil

DISTBENCH = (sys.executable, "-m", "distbench")
# The libraries that distbench or a peer imports. The first import builds matplotlib's font cache.
_LIBRARIES = (
    *("matplotlib.font_manager", "distbench", "ray", "mlflow", "lightgbm", "sklearn.ensemble"),
    *("pyarrow.parquet", "numba", "compileml", "iguanas", "polars", "xgboost"),
)


def warm_up() -> None:
    """Compile bytecode and build one-time caches, so that the first timed command is not slower."""
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    package_directory, library = (
        Path(find_spec(name).origin).parent for name in ("distbench", "numpy")
    )
    for directory in (sysconfig.get_path("stdlib"), library.parent, package_directory):
        compileall.compile_dir(directory, quiet=2, rx=re.compile("/tests?/"))
    measure_cold_run(sys.executable, "-c", f"import {', '.join(_LIBRARIES)}")


@contextmanager
def create_temporary_directory() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as directory:
        yield Path(directory)


def measure_command(
    *command: object, cwd: Path, expected_exit_code: int = 0, memory: bool = False
) -> dict[str, float]:
    """Run `command` in `cwd`, and return its wall `seconds` and the `busy` share of all cores.

    If `memory` is true, also return `peak_mb`. Raises `RuntimeError` on an unexpected exit code.
    """
    peak_bytes, before, start = 0, psutil.cpu_times(), time.perf_counter()
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(list(map(str, command)), cwd=cwd, stdout=log, stderr=log)
        while memory and process.poll() is None:
            peak_bytes = max(peak_bytes, _measure_memory(process.pid))
            time.sleep(0.25)
        exit_code = process.wait()
        seconds, after = time.perf_counter() - start, psutil.cpu_times()
        if exit_code != expected_exit_code:
            log.seek(0)
            raise RuntimeError(f"{command} ended with {exit_code}:\n{log.read().decode()[-3000:]}")
    idle_seconds = after.idle + after.iowait - before.idle - before.iowait
    busy = 1 - idle_seconds / (sum(after) - sum(before))
    return {"seconds": seconds, "busy": busy} | ({"peak_mb": peak_bytes / 1e6} if memory else {})


def measure_cold_run(*command: object, **options: object) -> dict[str, float]:
    """Return `measure_command` of `command` in a new, empty working directory."""
    with create_temporary_directory() as directory:
        return measure_command(*command, cwd=directory, **options)


def _measure_memory(pid: int) -> int:
    """Return the proportional set size of `pid` and its descendants, in bytes.

    This counts pages that are shared through Ray's object store once.
    """
    total = 0
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        for member in [process, *process.children(recursive=True)]:
            with suppress(psutil.Error):
                total += member.memory_full_info().pss
    return total
