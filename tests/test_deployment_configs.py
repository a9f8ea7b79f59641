"""Static checks of the KubeRay and SLURM files. scripts/slurm_check runs the SLURM one."""

import subprocess
from importlib import metadata
from pathlib import Path

import yaml

from distbench.config import parse_config
from tests.requirements import require_module

CONFIGS = Path(__file__).parents[1] / "configs"


def test_kuberay_job_mounts_a_valid_config_and_names_the_installed_ray():
    require_module("s3fs")
    config_map, job = yaml.safe_load_all((CONFIGS / "cluster-kuberay.yaml").read_text())
    ((file_name, text),) = config_map["data"].items()
    assert str(parse_config(yaml.safe_load(text)).cache_dir) == "s3://my-bucket/cache"
    cluster = job["spec"]["rayClusterSpec"]
    (mount,) = cluster["headGroupSpec"]["template"]["spec"]["containers"][0]["volumeMounts"]
    assert f"{mount['mountPath']}/{file_name}" in job["spec"]["entrypoint"].split()
    assert cluster["rayVersion"].split(".")[:2] == metadata.version("ray").split(".")[:2]


def test_slurm_script_has_valid_syntax():
    assert subprocess.run(["bash", "-n", CONFIGS / "slurm.sbatch"], timeout=60).returncode == 0
