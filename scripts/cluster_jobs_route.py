"""The Jobs API route of scripts/cluster_check, with a token, an S3 server and an MLflow server."""

import json
import os
import re
import secrets
import shlex
import shutil
import signal
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path
from types import ModuleType

import requests
from cluster_sandbox import (
    CLUSTER_CONFIG,
    DISTBENCH,
    HEAD_HOME,
    HOSTS,
    RAY,
    ROOT,
    RULES_CONFIG,
    SCRATCH,
    SPECIAL_CHARACTERS,
    SUBMITTER_ADDRESS,
    WHITEBOX_CONFIG,
    assert_true,
    compare_runs,
    count_used_workers,
    kill_host_processes,
    read_manifest,
    report_success,
    run_command,
    spawn_command,
    wait_until,
    write_yaml,
)

from distbench.core.storage import to_path, write_bytes
from distbench.workflow.remote.events import parse_event

JOBS_URL = f"http://{HOSTS['head']}:8265"
MLFLOW_URL = f"http://{SUBMITTER_ADDRESS}:5000"
SECRET_VARIABLES = ("RAY_AUTH_TOKEN", "DISTBENCH_CACHE_KEY", "AWS_SECRET_ACCESS_KEY")


def check_jobs_route(dataset_config: dict, weed_program: str) -> None:
    """Run both studies as Ray jobs. `weed_program` is the path of SeaweedFS."""
    # Our tests are a namespace package, which an installed package named `tests` would shadow.
    sys.modules["tests"] = package = ModuleType("tests")
    package.__path__ = [str(ROOT / "tests")]
    from tests.object_store import start_object_store

    (directory := SCRATCH / "s3").mkdir()
    with start_object_store(directory, weed_program, SUBMITTER_ADDRESS) as store:
        node_environment = store.environment | {
            "PATH": os.environ["PATH"],
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
        }
        # Only the submitter has the cache key and the tracking URI.
        os.environ.update(node_environment, DISTBENCH_CACHE_KEY=secrets.token_hex(32))
        start_mlflow_server()
        data_uri = f"{store.uri}/data/claims{''.join(Path(dataset_config['path']).suffixes)}"
        write_bytes(to_path(data_uri), Path(dataset_config["path"]).read_bytes())
        datasets = [dataset_config | {"path": data_uri}]
        start_cluster(node_environment)
        check_token_error()
        # The sleeping learner makes the study outlast the three failures.
        learners = ["decision_tree", f"learner {SPECIAL_CHARACTERS}.py"]
        learners.append({"name": "debug", "action": "sleep", "seconds": 6})
        for name, fields in {
            "rules": RULES_CONFIG | {"learners": learners, "seeds": list(range(8))},
            "whitebox": WHITEBOX_CONFIG | {"seeds": list(range(24))},
        }.items():
            config = write_yaml(f"job {name}.yaml", fields | {"datasets": datasets})
            check_study(name, config, f"{store.uri}/{name}", node_environment)
        for host in HOSTS:
            kill_host_processes(host)


def check_study(name: str, config: Path, uri: str, node_environment: dict) -> None:
    """Submit `config`, kill the client, a worker and the head, resubmit, and compare the run."""
    local, fetched = Path(f"local job {name}"), Path(f"fetched {name} {SPECIAL_CHARACTERS}")
    run_command(*DISTBENCH, "run", config, "--out", local, "--no-mlflow")
    submit = (*DISTBENCH, "submit", JOBS_URL, config, "--run-name", name)
    submit += ("--out", f"{uri}/run", "--cache-dir", f"{uri}/cache")
    finished_tasks = interrupt_study(name, submit)
    assert_true(not to_path(f"{uri}/run/manifest.json").exists(), "no partial run is visible")

    start_cluster(node_environment)
    job_id = run_command(*submit, "--detach").split()[-1]
    job_arguments = ("--address", JOBS_URL, job_id)
    run_command(*DISTBENCH, "jobs", "fetch", *job_arguments, "--out", fetched)
    cached_tasks = count_tasks(job_id, cached=True)
    assert_true(finished_tasks <= cached_tasks, f"cached: {finished_tasks - cached_tasks}")
    assert_true(computed_count := count_tasks(job_id).total(), "the head died before the end")
    report_success(
        f"{name}: a new head reuses all {finished_tasks.total()} tasks that were reported as "
        f"finished ({cached_tasks.total()} cached, {computed_count} computed)"
    )
    manifest = read_manifest(fetched)
    for key in ("config", "git", "plan_id"):
        assert_true(manifest[key] == read_manifest(local)[key], f"the manifests agree on {key}")
    assert_true(manifest == read_manifest(to_path(f"{uri}/run")), "the bucket has the run")
    assert_true(len(manifest["nodes"]) == len(HOSTS), "the manifest lists every node")
    compare_runs(f"{name} study as a Ray job", fetched, local)
    statuses = [run["info"]["status"] for run in search_mlflow_runs(name)]
    assert_true(statuses.count("FINISHED") == 1, f"MLflow has one finished run: {statuses}")
    visible_text = json.dumps([request_jobs_api(job_id), request_jobs_api(f"{job_id}/logs")])
    assert_true(
        not any(os.environ[variable] in visible_text for variable in SECRET_VARIABLES),
        "the job's record and log have no secret",
    )
    report_success(f"{name}: MLflow has the finished run; the job's record and log have no secret")


def interrupt_study(name: str, submit_command: tuple) -> Counter[str]:
    """Start `submit_command`, and kill the client, a worker and the head while the study runs.

    Returns the names of the tasks that the job reported as finished, with their counts.
    """

    def find_job_ids() -> list[str]:
        assert_true(client.poll() is None, client.poll() is not None and client.stdout.read())
        jobs = request_jobs_api("") or []
        return [job["submission_id"] for job in jobs if job["status"] == "RUNNING"]

    def wait_for_tasks(description: str, count: int) -> None:
        expected_count = count_tasks(job_id).total() + count

        def has_progressed() -> bool:
            job = request_jobs_api(job_id)
            assert_true(job["status"] == "RUNNING", f"{description}: {job['message']}")
            return count_tasks(job_id).total() >= expected_count

        wait_until(description, has_progressed)

    used_worker_count = count_used_workers("worker2")
    client = spawn_command(*submit_command)
    wait_until("the job runs", find_job_ids)
    [job_id] = find_job_ids()
    wait_for_tasks("a task finishes", 1)
    os.killpg(client.pid, signal.SIGKILL)
    client.communicate()
    wait_for_tasks("the job outlives its client", 2)
    wait_until(
        "MLflow shows the running study",
        lambda: any(run["info"]["status"] == "RUNNING" for run in search_mlflow_runs(name)),
    )
    report_success(f"{name}: the client is killed; the job continues, and MLflow shows it running")
    wait_until("a task runs on worker2", lambda: count_used_workers("worker2") > used_worker_count)
    kill_host_processes("worker2")
    wait_for_tasks("the job outlives a worker", 3)
    finished_tasks = count_tasks(job_id)
    kill_host_processes("head")
    report_success(f"{name}: worker2 is killed and the job continues; then the head is killed")
    return finished_tasks


def check_token_error() -> None:
    command = (*DISTBENCH, "jobs", "list", "--address", JOBS_URL)
    output = run_command("env", "RAY_AUTH_TOKEN=wrong", *command, exit_code=2)
    assert_true("rejected the token from RAY_AUTH_TOKEN" in output, output)
    report_success("the cluster rejects a wrong token")


def start_cluster(node_environment: dict) -> None:
    """Start a new cluster, after deleting the processes, home and Ray files of every host."""
    for host in HOSTS:
        kill_host_processes(host)
        shutil.rmtree(SCRATCH / host / "tmp/ray", ignore_errors=True)
        shutil.rmtree(home := SCRATCH / host / HEAD_HOME.name)
        home.mkdir()
        # With this file, the dashboard does not query the cloud metadata addresses.
        (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    key = Path(CLUSTER_CONFIG["auth"]["ssh_private_key"]).expanduser()
    variables = [f"{name}={value}" for name, value in node_environment.items()]
    for host, address in HOSTS.items():
        role = (
            ("--head", "--port=6379", f"--dashboard-host={address}")
            if host == "head"
            else (f"--address={HOSTS['head']}:6379",)
        )
        command = ("env", *variables, *RAY, "start", *role, f"--node-ip-address={address}")
        run_command(
            *("ssh", "-i", key, "-o", "StrictHostKeyChecking=accept-new", address),
            shlex.join([*command, "--include-log-monitor=false"]),
        )
    wait_until("the Jobs API answers", lambda: request_jobs_api("") is not None)


def start_mlflow_server() -> None:
    (directory := SCRATCH / "mlflow").mkdir()
    command = [sys.executable, "-m", "mlflow", "server", "--workers=1", "--port=5000"]
    command += [f"--host={SUBMITTER_ADDRESS}", "--backend-store-uri=sqlite:///server.db"]
    command.append(f"--allowed-hosts={SUBMITTER_ADDRESS}:5000")
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with (directory / "log").open("w") as log:
        subprocess.Popen(command, cwd=directory, env=environment, stdout=log, stderr=log)

    def is_healthy() -> bool:
        with suppress(requests.ConnectionError):
            return requests.get(f"{MLFLOW_URL}/health", timeout=60).ok
        return False

    wait_until("the MLflow server answers", is_healthy)
    os.environ["MLFLOW_TRACKING_URI"] = MLFLOW_URL


def search_mlflow_runs(run_name: str) -> list[dict]:
    """Return the parent runs named `run_name` in all experiments of the MLflow server."""

    def search_entities(kind: str, **query: object) -> list[dict]:
        url = f"{MLFLOW_URL}/api/2.0/mlflow/{kind}/search"
        response = requests.post(url, json={"max_results": 1000, **query}, timeout=60)
        response.raise_for_status()
        return response.json().get(kind, [])

    experiment_ids = [experiment["experiment_id"] for experiment in search_entities("experiments")]
    runs = search_entities(
        "runs", experiment_ids=experiment_ids, filter="tags.`distbench.kind` = 'run'"
    )
    return [run for run in runs if re.match(rf"{run_name}\b", run["info"]["run_name"])]


def request_jobs_api(path: str) -> dict | list | None:
    """Return the JSON at `path` under /api/jobs/, or None if the request fails."""
    headers = {"Authorization": f"Bearer {os.environ['RAY_AUTH_TOKEN']}"}
    with suppress(requests.ConnectionError):
        response = requests.get(f"{JOBS_URL}/api/jobs/{path}", headers=headers, timeout=60)
        return response.json() if response.ok else None
    return None


def count_tasks(job_id: str, cached: bool = False) -> Counter[str]:
    """Count by name the tasks that the job computed, or those that it found `cached`."""
    events = filter(None, map(parse_event, request_jobs_api(f"{job_id}/logs")["logs"].split("\n")))
    return Counter(event[1] for event in events if event[0] == "task" and event[3] == cached)
