"""Reads the CPU and memory limits that a container or a scheduler sets on this process.

`joblib.cpu_count` and Ray read only the cgroup at the root of the mount, which is a container's
own. SLURM, systemd and privileged pods set their limits on a nested cgroup or on its ancestors.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

PROCESS_DIRECTORY = Path("/proc/self")


def count_usable_cores() -> int:
    """Return the smaller of the CPU affinity's size and the cgroup CPU quota, and at least 1."""
    affinity_size = os.process_cpu_count() or 1
    return max(1, int(min(affinity_size, read_cpu_quota() or affinity_size)))


@cache
def read_cpu_quota() -> float | None:
    """Return the lowest CPU quota of this process's cgroups, in cores, or None if there is none."""
    quotas = []
    for directory in _iter_cgroup_directories("cpu"):
        match _read_integers(directory, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period] if quota > 0:  # No quota is "max" in v2 and -1 in v1.
                quotas.append(quota / period)
    return min(quotas, default=None)


def read_memory_limit() -> int | None:
    """Return the lowest memory limit of this process's cgroups, in bytes, or None.

    In cgroup v1, a limit that is not set is a value far above the physical memory.
    """
    limits = (
        limit
        for directory in _iter_cgroup_directories("memory")
        for limit in _read_integers(directory, "memory.max", "memory.limit_in_bytes")
    )
    return min(limits, default=None)


def _iter_cgroup_directories(controller: str) -> Iterator[Path]:
    """Yield the directories of this process's cgroup for `controller` and of its ancestors."""
    try:
        memberships = (PROCESS_DIRECTORY / "cgroup").read_text(errors="replace").splitlines()
        mounts = (PROCESS_DIRECTORY / "mountinfo").read_text(errors="replace").splitlines()
    except OSError:  # not Linux
        return
    # The line of cgroup v2 has an empty list of controllers.
    cgroup_paths = {
        name: Path(path)
        for _, controllers, path in (line.split(":", 2) for line in memberships)
        for name in controllers.split(",")
    }
    for line in mounts:
        _, _, _, mount_root, mount_point, *_, filesystem_type, _, options = line.split(" ")
        if filesystem_type == "cgroup2":
            cgroup_path = cgroup_paths.get("")
        elif filesystem_type == "cgroup" and controller in options.split(","):
            cgroup_path = cgroup_paths.get(controller)
        else:
            continue
        yield Path(mount_point)
        if cgroup_path and cgroup_path.is_relative_to(mount_root):
            relative_path = cgroup_path.relative_to(mount_root)
            yield from (mount_point / path for path in (relative_path, *relative_path.parents))


def _read_integers(directory: Path, *file_names: str) -> list[int]:
    """Return the integers in `file_names`, skipping files that are absent or contain "max"."""
    integers: list[int] = []
    for file_name in file_names:
        with suppress(OSError, ValueError):
            integers += [int(word) for word in (directory / file_name).read_text().split()]
    return integers
