"""`distbench submit` and `distbench jobs` on a real one-node Ray cluster with a token.

scripts/cluster_check does the same on three nodes, and kills a worker and the head.
"""

import json
import os
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import psutil
import pytest
import requests
import yaml

import distbench
from distbench import RunFolder
from distbench.core.storage import to_path, write_bytes
from distbench.data.synthetic import reference_data
from distbench.engine.ray import job_client, local
from distbench.workflow.remote import bundle, handshake, jobs
from tests.object_store import SECRET_KEY, find_free_ports
from tests.requirements import require_module

TOKEN = "FAKE_ray_token_" + "0" * 32
CACHE_KEY = "FAKE_cache_key_" + "1" * 32
TIMEOUT_SECONDS = 240
PLUGIN = Path(__file__).parents[3] / "configs/my_learner.py"


def wait_until(predicate):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (result := predicate()):
        assert time.monotonic() < deadline
        time.sleep(0.3)
    return result


def request_json(address, path):
    headers = {"Authorization": f"Bearer {TOKEN}"}
    with suppress(requests.ConnectionError):
        response = requests.get(f"{address}{path}", headers=headers, timeout=60)
        return response.json() if response.ok else None


@pytest.fixture(scope="module")
def ray_head(object_store):
    """Start a head on loopback, with its own home directory and the S3 credentials."""
    require_module("aiohttp")
    port, dashboard_port, client_port = find_free_ports(3)
    with tempfile.TemporaryDirectory(prefix="ray") as directory:
        home = Path(directory)
        # With this file, the dashboard does not query the cloud metadata addresses.
        (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
        environment = object_store.environment | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "HOME": directory,
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": TOKEN,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": f"{object_store.endpoint}/usage",
            "RAY_worker_niceness": "0",
            "RAY_enable_metrics_collection": "0",
        }
        command = [
            *(sys.executable, "-m", "ray.scripts.scripts", "start", "--head", "--block"),
            *(f"--port={port}", f"--dashboard-port={dashboard_port}", "--num-cpus=1"),
            *(f"--ray-client-server-port={client_port}", "--dashboard-agent-listen-port=0"),
            *("--min-worker-port=0", "--max-worker-port=0", f"--temp-dir={directory}"),
            *("--object-store-memory=100000000", "--include-log-monitor=false", "--no-monitor"),
            '--resources={"TPU": 0}',  # on a TPU host, Ray would query the cloud metadata
        ]
        address = f"http://127.0.0.1:{dashboard_port}"
        with (
            (home / "log").open("w") as log,
            psutil.Popen(command, cwd=home, env=environment, stdout=log, stderr=log) as process,
        ):
            try:
                wait_until(lambda: process.poll() or request_json(address, "/api/version"))
                assert process.poll() is None, (home / "log").read_text()
                yield SimpleNamespace(address=address, home=home)
            finally:
                with suppress(psutil.NoSuchProcess):
                    members = [process, *process.children(recursive=True)]
                    for member in members:
                        with suppress(psutil.NoSuchProcess):
                            member.kill()
                    psutil.wait_procs(members, timeout=5)


@pytest.fixture
def set_ray_environment(working_directory):
    """Return a function that sets Ray's authentication variables; None removes one."""
    with pytest.MonkeyPatch.context() as patch:

        def set_variables(**variables):
            for name, value in variables.items():
                patch.setenv(name, value) if value else patch.delenv(name, raising=False)
            local.reload_token()

        patch.setenv("HOME", str(working_directory))
        set_variables(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=TOKEN, RAY_AUTH_TOKEN_PATH=None)
        yield set_variables
    local.reload_token()


@pytest.fixture
def address(ray_head, set_ray_environment):
    return ray_head.address


def write_study(data_uri=None, **keys):
    X, y = reference_data(800, 5)
    path = to_path(data_uri or Path("claims.csv").absolute())
    write_bytes(path, pd.DataFrame(X).assign(fraud=y).to_csv(index=False).encode())
    defaults = {
        "datasets": [{"path": str(path), "target": "fraud"}],
        "learners": [str(PLUGIN)],
        "seeds": [0],
        "folds": 2,
        "budgets": [0.05],
        "min_positives": 5,
        "mlflow": False,
    }
    Path("study.yaml").write_text(yaml.safe_dump(defaults | keys))
    return "study.yaml"


def assert_equals_local_run(remote, config):
    expected = distbench.run(config, serial=True, cache=False, out="local")
    for key in ("tables", "config", "plan_id", "plugins", "datasets"):
        assert remote.manifest()[key] == expected.manifest()[key]
    assert remote.models() == expected.models() != {}


def test_job_with_local_files_equals_local_run(run_cli, address, ray_head, monkeypatch):
    monkeypatch.setattr(bundle, "read_git_state", lambda: {"sha": "c0ffee", "dirty": False})
    monkeypatch.setenv("RAY_ADDRESS", "ray://ignored.invalid:10001")
    Path(".gitignore").write_text("*.csv")
    config = write_study()
    assert "2 tasks: 2 ok" in run_cli("submit", address, config, "--out", "fetched")
    assert_equals_local_run(remote := RunFolder("fetched"), config)
    assert remote.manifest()["git"]["sha"] == "c0ffee"
    assert all("node_id" in node for node in remote.manifest()["nodes"])
    assert str(ray_head.home) not in Path("fetched/manifest.json").read_text()
    assert all((remote.path / name).is_file() for name in remote.manifest()["artifacts"])
    wait_until(lambda: not any(ray_head.home.glob(".distbench-*")))
    assert not any(ray_head.home.rglob("*.pyz"))


def test_stopped_job_resumes_from_bucket(run_cli, address, ray_head, bucket, monkeypatch):
    monkeypatch.setenv("DISTBENCH_CACHE_KEY", CACHE_KEY)
    keys = {"data_uri": f"{bucket}/claims.csv", "cache_dir": f"{bucket}/cache", "workers": 1}
    keys |= {"out": f"{bucket}/run", "run_name": "nightly"}
    sleeping_learner = {"name": "debug", "action": "sleep", "seconds": 600}
    config = write_study(**keys, learners=[str(PLUGIN), sleeping_learner])
    output = run_cli("submit", address, config, "--detach")
    [job_id] = [line for line in output.splitlines() if line.startswith("distbench-")]
    job_arguments = ("--address", address, job_id)
    wait_until(lambda: "2 of 4 tasks: 2 ok" in run_cli("jobs", "status", *job_arguments))
    listing = run_cli("jobs", "list", "--address", address)
    assert any(
        job_id in line and "RUNNING" in line and "nightly" in line for line in listing.splitlines()
    )
    assert "STOPPED" in run_cli("jobs", "stop", *job_arguments)
    assert "was stopped" in run_cli("jobs", "logs", *job_arguments, code=1)
    assert not any(ray_head.home.glob(".distbench-*"))
    assert not to_path(f"{bucket}/run/manifest.json").exists()
    visible_text = json.dumps(
        [request_json(address, f"/api/jobs/{path}") for path in (job_id, f"{job_id}/logs")]
    )
    assert "py_modules" in visible_text
    assert not any(secret in visible_text for secret in (TOKEN, CACHE_KEY, SECRET_KEY))

    # A local hit shows that the head signed the entries with the submitter's key.
    assert "2 tasks, 2 cached" in run_cli("run", write_study(**keys), "--dry-run")
    output = run_cli("submit", address, config)
    assert "2 tasks: 2 cached" in output
    assert_equals_local_run(remote := RunFolder(f"{bucket}/run"), config)
    job_id = output.partition("Submitted the job ")[2].partition(".")[0]
    run_cli("jobs", "fetch", "--address", address, job_id, "--out", "copy")
    assert RunFolder("copy").manifest() == remote.manifest()


def test_run_inside_job_uses_its_cluster(run_cli, address, working_directory):
    Path("upload").mkdir()
    config, out = Path(write_study()).absolute(), working_directory / "out"
    client = jobs.connect_to_jobs_api(address)
    entrypoint = f"cd {working_directory} && python -m distbench run {config} --out {out}"
    Path("upload/empty").touch()
    client.submit_job("plain", entrypoint, Path("upload"), Path(distbench.__file__).parent, {})
    wait_until(lambda: client.get_job("plain").is_finished)
    assert client.get_job("plain").status == "SUCCEEDED", client.read_job_log("plain")
    assert all("node_id" in node for node in RunFolder(out).manifest()["nodes"])
    assert "plain" not in run_cli("jobs", "list", "--address", address)
    assert "not started by" in run_cli("jobs", "stop", "--address", address, "plain", code=2)


def test_head_with_different_versions_is_rejected(run_cli, address, monkeypatch):
    versions = handshake.get_software_versions() | {"numpy": "0.1"}
    monkeypatch.setattr(handshake, "get_software_versions", lambda: versions)
    assert "and the submitter's is 0.1" in run_cli("submit", address, write_study(), code=1)


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"RAY_AUTH_TOKEN": None}, "No token is set"),
        ({"RAY_AUTH_TOKEN": "FAKE_wrong_token"}, "rejected the token from RAY_AUTH_TOKEN"),
        ({"RAY_AUTH_MODE": "disabled"}, "Set RAY_AUTH_MODE=token"),
    ],
)
def test_token_error_names_cause(run_cli, address, set_ray_environment, variables, expected):
    set_ray_environment(**variables)
    output = run_cli("jobs", "list", "--address", address, code=2)
    assert expected in output
    assert "FAKE" not in output
    assert output.count("\n") == 1


def test_invalid_requests_give_one_line_errors(run_cli, address, monkeypatch):
    monkeypatch.setattr(job_client, "MAX_UPLOAD_BYTES", 1000)
    config, closed_address = write_study(), f"http://127.0.0.1:{find_free_ports(1)[0]}"
    for arguments, code, expected in [
        (("submit", "ray://127.0.0.1:10001", config), 2, "Ray Client"),
        (("submit", "http://user:FAKE_password@127.0.0.1:1", config), 2, "without credentials"),
        (("submit", "cluster.yaml", config, "--detach"), 2, "--detach needs"),
        (("submit", closed_address, config), 1, "No Ray Jobs API can be reached"),
        (("submit", address, config), 2, "Put the data in a bucket"),
        (("jobs", "status", "--address", address, "absent"), 2, "has no job 'absent'"),
    ]:
        output = run_cli(*arguments, code=code)
        assert expected in output.splitlines()[-1]
        assert "FAKE" not in output


def test_interrupt_detaches_without_stopping(run_cli, monkeypatch):
    def raise_interrupt(client, job_id):
        raise KeyboardInterrupt

    client = SimpleNamespace(address="http://127.0.0.1:1")
    monkeypatch.setattr(jobs, "connect_to_jobs_api", lambda address: client)
    monkeypatch.setattr(jobs, "get_study_job", raise_interrupt)
    output = run_cli("jobs", "logs", "--address", client.address, "ID", code=130)
    assert f"distbench jobs fetch --address {client.address} ID" in output
