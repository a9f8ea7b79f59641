"""Describes the installed software and the hardware, without importing the libraries."""

import hashlib
import platform
import re
import shutil
import sys
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil

from distbench.core.resource_limits import count_usable_cores, read_memory_limit

# Libraries that can affect a task's result. The last four belong to optional learners.
TASK_LIBRARIES = (
    "cloudpickle",
    "imodels",
    "lightgbm",
    "mlxtend",
    "numba",
    "numpy",
    "pandas",
    "pyarrow",
    "pydantic",
    "scikit-learn",
    "scipy",
    "wittgenstein",
    "iguanas",
    "interpret-core",
    "polars",
    "xgboost",
)
# Ray's default share of the memory, and the size above which it rejects a store outside /dev/shm.
_OBJECT_STORE_FRACTION = 0.3
_MAX_OBJECT_STORE_BYTES_ON_DISK = 10**10


def get_software_versions() -> dict[str, str]:
    """Return the versions of Python, distbench and its installed dependencies, by name."""
    # A Ray job brings its own distbench, whose version is not in the node's package metadata.
    # Importing the root package would make this layer depend on all that it exports.
    version = sys.modules["distbench"].__version__
    return {"distbench": version} | _get_installed_versions(("ray", "mlflow", *TASK_LIBRARIES))


def get_task_software() -> dict[str, str]:
    """Return the versions that a node must have in common with the driver."""
    return {"distbench code": compute_code_digest()[:16]} | _get_installed_versions(TASK_LIBRARIES)


@cache
def compute_code_digest() -> str:
    """Return the SHA-256 of this package's source, independent of its install location."""
    root = Path(__file__).parent.parent
    digest = hashlib.sha256()
    for name in sorted(path.relative_to(root).as_posix() for path in root.rglob("*.py")):
        digest.update(name.encode() + b"\0" + (root / name).read_bytes() + b"\0")
    return digest.hexdigest()


def describe_hardware() -> dict[str, Any]:
    """Return this machine's hostname, operating system, processor, cores and memory.

    The cores and the memory are those that this process may use, within its cgroup limits.
    """
    return {
        "hostname": platform.node(),
        "system": f"{platform.system()} {platform.release()}",
        "machine": platform.machine(),
        "processor": _read_processor_name(),
        "cores": count_usable_cores(),
        "memory_gb": round(get_usable_memory_bytes() / 2**30, 1),
    }


def get_usable_memory_bytes() -> int:
    """Return the smaller of the physical memory and this process's cgroup memory limit."""
    physical_bytes: int = psutil.virtual_memory().total
    return min(physical_bytes, read_memory_limit() or physical_bytes)


def get_object_store_bytes() -> int | None:
    """Return the size of a private Ray's object store under a cgroup memory limit, or else None."""
    if (usable_bytes := get_usable_memory_bytes()) == psutil.virtual_memory().total:
        return None
    shared_memory_bytes = shutil.disk_usage("/dev/shm").free if Path("/dev/shm").is_dir() else 0
    max_bytes = max(0.95 * shared_memory_bytes, _MAX_OBJECT_STORE_BYTES_ON_DISK)
    return int(min(_OBJECT_STORE_FRACTION * usable_bytes, max_bytes))


@cache
def _get_installed_versions(libraries: tuple[str, ...]) -> dict[str, str]:
    installed_versions = {"python": platform.python_version()}
    for name in libraries:
        with suppress(metadata.PackageNotFoundError):
            installed_versions[name] = metadata.version(name)
    return installed_versions


def _read_processor_name() -> str:
    # On Linux `platform.processor` gives only the architecture.
    cpuinfo_path = Path("/proc/cpuinfo")
    match = cpuinfo_path.exists() and re.search(r"model name\s*: (.+)", cpuinfo_path.read_text())
    return match[1] if match else platform.processor()
