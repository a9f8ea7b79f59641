import os

import pytest

from distbench.core import resource_limits
from distbench.engine import environment

GIB = 2**30
V2_MOUNT = "1 0 0:1 / {root} rw shared:9 - cgroup2 cgroup2 rw\n"
V1_MOUNTS = (
    "1 0 0:1 /docker/a {root}/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
    "2 0 0:2 / {root}/memory rw - cgroup cgroup rw,memory\n"
    "3 0 0:3 / {root}/unified rw - cgroup2  rw\n"
)
V1_MEMBERSHIPS = "2:cpu,cpuacct:/docker/a\n1:memory:/slurm/job_1/step_0\n0::/"


def make_v1_files(quota, memory_limit):
    return {
        "cpu,cpuacct/cpu.cfs_quota_us": quota,
        "cpu,cpuacct/cpu.cfs_period_us": 100_000,
        "memory/slurm/job_1/memory.limit_in_bytes": memory_limit,
        "memory/slurm/job_1/step_0/memory.limit_in_bytes": 2**63 - 4096,
    }


@pytest.fixture
def process_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(resource_limits, "PROCESS_DIRECTORY", tmp_path)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 16)
    resource_limits.read_cpu_quota.cache_clear()
    yield tmp_path
    resource_limits.read_cpu_quota.cache_clear()


@pytest.mark.parametrize(
    ("mounts", "memberships", "files", "expected_cores", "expected_memory_gb"),
    [
        (V2_MOUNT, "0::/", {"cpu.max": "250000 100000", "memory.max": GIB}, 2, 1),
        (V2_MOUNT, "0::/", {"cpu.max": "10000 100000"}, 1, None),
        (V2_MOUNT, "0::/", {"cpu.max": "6400000 100000"}, 16, None),
        (V2_MOUNT, "0::/", {"cpu.max": "max 100000", "memory.max": "max"}, 16, None),
        (
            V2_MOUNT,
            "0::/job/step",
            {
                "job/cpu.max": "300000 100000",
                "job/step/cpu.max": "800000 100000",
                "job/memory.max": "max",
                "job/step/memory.max": GIB,
                "other/memory.max": 1,
            },
            3,
            1,
        ),
        (V1_MOUNTS, V1_MEMBERSHIPS, make_v1_files(400_000, GIB), 4, 1),
        (V1_MOUNTS, V1_MEMBERSHIPS, make_v1_files(-1, 2**63 - 4096), 16, None),
    ],
    ids=["container", "fraction", "affinity", "v2 unlimited", "nested", "v1", "v1 unlimited"],
)
def test_hardware_follows_cgroup_limits(
    process_directory, mounts, memberships, files, expected_cores, expected_memory_gb
):
    physical_memory_gb = environment.describe_hardware()["memory_gb"]
    resource_limits.read_cpu_quota.cache_clear()
    root = process_directory / "sys"
    (process_directory / "mountinfo").write_text(mounts.format(root=root))
    (process_directory / "cgroup").write_text(memberships)
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{content}\n")
    hardware = environment.describe_hardware()
    assert hardware["cores"] == expected_cores
    assert hardware["memory_gb"] == (expected_memory_gb or physical_memory_gb)
    assert environment.get_object_store_bytes() == (expected_memory_gb and int(0.3 * GIB))


def test_system_without_cgroups_has_no_limits(process_directory):
    assert resource_limits.count_usable_cores() == 16
    assert resource_limits.read_memory_limit() is None
