"""Creates the isolated hosts of scripts/cluster_check, runs commands and compares runs."""

import json
import os
import platform
import shutil
import socket
import subprocess
import sys
import time
import zipfile
from contextlib import suppress
from pathlib import Path

import pandas as pd
import psutil
import yaml

ROOT = Path(__file__).resolve().parents[1]
SCRATCH = Path("/run/check")
SPECIAL_CHARACTERS = 'it\'s "my" $HOME'
SUBMITTER_HOME = SCRATCH / "laptop"  # not visible to the head
WORK_DIRECTORY = SUBMITTER_HOME / SPECIAL_CHARACTERS
CLUSTER_FILE = f"cluster {SPECIAL_CHARACTERS}.yaml"
CLUSTER_CONFIG = yaml.safe_load((ROOT / "configs/cluster-hosts.yaml").read_text())
ADDRESSES = [CLUSTER_CONFIG["provider"]["head_ip"], *CLUSTER_CONFIG["provider"]["worker_ips"]]
HOSTS = dict(zip(("head", "worker1", "worker2"), ADDRESSES, strict=True))
SUBMITTER_ADDRESS = "192.0.2.1"
HOST_MOUNT = "/run/own"  # where each host mounts its subdirectory of SCRATCH
HEAD_HOME = SCRATCH / "head/home $x"
DISTBENCH = (sys.executable, "-m", "distbench")
RAY = (sys.executable, "-m", "ray.scripts.scripts")
RULES_CONFIG = {"seeds": [0], "folds": 2, "budgets": [0.05], "min_positives": 10}
WHITEBOX_CONFIG = {
    "study": "whitebox",
    "ceiling": {"n_estimators": 30, "max_depth": 3, "learning_rate": 0.1},
    "grid": {"alpha": [0, 1], "trees": [20]},
    "seeds": [0, 1, 2],
    "min_positives": 10,
    "min_select_events": 0,
    "allow_below_floor": True,
}
NO_TELEMETRY_ENV = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    "MLFLOW_DISABLE_TELEMETRY": "true",
}
# The shell stays as process 1, to reap orphans.
PID_NAMESPACE_ARGUMENTS = (
    "--pid",
    "--mount-proc",
    "--kill-child",
    "sh",
    "-c",
    '"$@"; exit $?',
    "sh",
)
HOST_PROCESSES: dict[str, psutil.Process] = {}
SMALL_NODE_ENV = {
    "RAY_OVERRIDE_RESOURCES": '{"CPU":1}',
    "RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES": "200000000",
}
# A stub for uv, which needs a network. It unpacks the wheel and reuses this Python's libraries.
UV_STUB = f"""#!/bin/bash -e
if [ "$1" = venv ]; then
  rm -rf "$3" {HOST_MOUNT}/site && mkdir -p "$3/bin" && cd "$3/bin"
  printf '#!/bin/sh\\nPYTHONPATH={HOST_MOUNT}/site exec "{sys.executable}" "$@"' > python
  printf '#!/bin/sh\\nexec python -m ray.scripts.scripts "$@"' > ray
  chmod +x python ray
else
  wheels=() && for word; do [[ $word != *.whl ]] || wheels+=("$word"); done
  [ ${{#wheels[@]}} = 1 ] || exit 1
  "{sys.executable}" -m zipfile --extract "$wheels" {HOST_MOUNT}/site
fi
"""


def isolate_namespaces(program_directories: list[Path]) -> None:
    """Mount temporary file systems, and create the bridge network that connects the hosts.

    Python's directories and `program_directories` stay visible, even if they are temporary.
    """
    for directory in ("/run", "/var/log", "/dev/shm"):
        run_command("mount", "--no-mtab", "-t", "tmpfs", "tmpfs", directory)
    for directory in (
        WORK_DIRECTORY,
        SUBMITTER_HOME / ".ssh",
        Path("/run/sshd"),
        Path(HOST_MOUNT, HEAD_HOME.name),
    ):
        directory.mkdir(parents=True)
    visible_paths = (ROOT, sys.prefix, sys.base_prefix, *sys.path, *program_directories)
    python_paths = {Path(path).resolve() for path in visible_paths}
    for machine in ("laptop", *HOSTS):
        (tmp := SCRATCH / machine / "tmp").mkdir(parents=True)
        for python_path in sorted(python_paths):
            if python_path.is_relative_to("/tmp") and python_path.is_dir():
                mount_point = tmp / python_path.relative_to("/tmp")
                mount_point.mkdir(parents=True, exist_ok=True)
                run_command("mount", "--rbind", python_path, mount_point)
    run_command("mount", "--rbind", SUBMITTER_HOME / "tmp", "/tmp")
    # ssh reads the home directory from /etc/passwd.
    run_command("mount", "--bind", SUBMITTER_HOME, Path(HOST_MOUNT, HEAD_HOME.name))
    user = f"{CLUSTER_CONFIG['auth']['ssh_user']}:*:0:0::{HOST_MOUNT}/{HEAD_HOME.name}:/bin/bash"
    names = [f"{address} {name}" for name, address in HOSTS.items()]
    for file, lines in {
        "passwd": [user, "sshd:*:65534:65534::/run/sshd:/bin/false"],
        "hosts": [f"127.0.0.1 localhost {socket.gethostname()}", *names],
    }.items():
        (SCRATCH / file).write_text("\n".join([*lines, ""]))
        run_command("mount", "--bind", SCRATCH / file, f"/etc/{file}")
    run_ip_commands(
        "link set lo up",
        "link add switch up type bridge",
        f"address add {SUBMITTER_ADDRESS}/24 dev switch",
    )


def prepare_submitter() -> None:
    """Set up the submitter's files and environment.

    The source is copied, so that editing the checkout does not affect a running check. The copy
    differs from the installed package, so a node that imports the latter is refused.
    """
    from distbench import __version__
    from distbench.data.synthetic import reference_data
    from distbench.tracking.manifest import GIT_VARIABLE, read_git_state

    shutil.copytree(ROOT / "distbench", source := SUBMITTER_HOME / "source/distbench")
    with (source / "__main__.py").open("a") as file:
        file.write("# submitted\n")
    shutil.copy(ROOT / "configs/my_learner.py", WORK_DIRECTORY / f"learner {SPECIAL_CHARACTERS}.py")
    shutil.copy(ROOT / "configs/cluster-hosts.yaml", WORK_DIRECTORY / CLUSTER_FILE)
    for directory in ("job", "mirror", "dist"):
        (WORK_DIRECTORY / directory).mkdir()
    shutil.copy(ROOT / "scripts/ray_entry.py", WORK_DIRECTORY / "job")
    environment = {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "HOME": str(SUBMITTER_HOME),
        "PYTHONPATH": str(source.parent),
        GIT_VARIABLE: json.dumps(read_git_state()),
    }
    os.environ.clear()
    os.environ.update(NO_TELEMETRY_ENV | environment)
    os.chdir(WORK_DIRECTORY)
    X, y = reference_data(2000, 6, seed=1)
    pd.DataFrame(X).assign(**{"class": y}).to_csv("mirror/wilt.csv", index=False)
    with zipfile.ZipFile(f"dist/distbench-{__version__}-py3-none-any.whl", "w") as wheel:
        for file in source.rglob("*"):
            wheel.write(file, file.relative_to(source.parent))
    Path("dist/python-version").write_text(platform.python_version())
    generate_ssh_key(Path(CLUSTER_CONFIG["auth"]["ssh_private_key"]).expanduser())


def start_host(name: str) -> None:
    """Start the host `name` in its own namespaces, and wait until its sshd accepts connections."""
    host_directory = SCRATCH / name
    for directory in ("distbench-uv/bin", "distbench-dist"):
        (host_directory / HEAD_HOME.name / directory).mkdir(parents=True)
    (uv := host_directory / HEAD_HOME.name / "distbench-uv/bin/uv").write_text(UV_STUB)
    uv.chmod(0o755)
    old_wheel = host_directory / HEAD_HOME.name / "distbench-dist/distbench-0.0.1-py3-none-any.whl"
    old_wheel.touch()
    os.utime(old_wheel, (0, 0))
    generate_ssh_key(host_directory / "host_key")
    shutil.copy(next(SUBMITTER_HOME.glob(".ssh/*.pub")), host_directory / "user_key.pub")
    settings = {
        "HostKey": f"{HOST_MOUNT}/host_key",
        "AuthorizedKeysFile": f"{HOST_MOUNT}/user_key.pub",
        "AuthenticationMethods": "publickey",
        "StrictModes": "no",
        "PidFile": "none",
        "SetEnv": " ".join(
            f"'{key}={value}'" for key, value in (NO_TELEMETRY_ENV | SMALL_NODE_ENV).items()
        ),
    }
    (host_directory / "sshd_config").write_text(
        "".join(f"{key} {value}\n" for key, value in settings.items())
    )
    run_ip_commands(
        f"netns add {name}", f"link add {name} up master switch type veth peer eth0 netns {name}"
    )
    boot_commands = [
        "ip link set lo up",
        "ip link set eth0 up",
        f"ip address add {HOSTS[name]}/24 dev eth0",
        f"hostname {name}",
        f"mount --rbind {host_directory} {HOST_MOUNT}",
        f"mount --rbind {HOST_MOUNT}/tmp /tmp",
        f"mount -t tmpfs tmpfs {SCRATCH}",
        "mount -t tmpfs tmpfs /dev/shm",
        f"exec {shutil.which('sshd') or '/usr/sbin/sshd'} -D -f {HOST_MOUNT}/sshd_config",
    ]
    command = [
        *build_nsenter_prefix(name),
        "unshare",
        "--uts",
        *PID_NAMESPACE_ARGUMENTS,
        "sh",
        "-c",
        " && ".join(boot_commands),
    ]
    HOST_PROCESSES[name] = psutil.Popen(command, cwd="/")

    def is_listening() -> bool:
        with socket.socket() as probe:
            return probe.connect_ex((HOSTS[name], 22)) == 0

    wait_until(f"{name} listens", is_listening)


def find_drivers() -> list[psutil.Process]:
    processes = []
    for process in psutil.process_iter():
        with suppress(psutil.NoSuchProcess):
            arguments = process.cmdline()
            if len(arguments) == 2 and arguments[1].endswith(".pyz"):
                processes.append(process)
    return processes


def list_host_processes(host: str) -> list[psutil.Process]:
    """Return the processes on `host`, except process 1 and ssh."""
    processes = []
    for process in HOST_PROCESSES[host].children()[0].children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if not process.name().startswith("ssh"):
                processes.append(process)
    return processes


def kill_host_processes(host: str) -> None:
    """Send SIGKILL to the processes on `host`, except process 1 and ssh, until none is left."""
    while processes := list_host_processes(host):
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        time.sleep(0.1)


def has_raylet(host: str) -> bool:
    with suppress(psutil.NoSuchProcess):
        return any(process.name() == "raylet" for process in list_host_processes(host))
    return False


def count_used_workers(host: str) -> int:
    """Count the Ray workers on `host` that ran a task: each opens a crash log on its first one."""
    return len(list((SCRATCH / host).glob("tmp/ray/session_2*/logs/distbench-crash-*")))


def build_nsenter_prefix(host: str) -> tuple[str, str]:
    return "nsenter", f"--net=/run/netns/{host}"


def run_ip_commands(*commands: str) -> None:
    for command in commands:
        run_command("ip", *command.split())


def generate_ssh_key(file: Path) -> None:
    run_command("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", file)


def is_head_clean() -> bool:
    return not any(HEAD_HOME.glob(".distbench-*")) and not any(HEAD_HOME.glob("*.pyz"))


def run_command(*arguments: object, exit_code: int = 0) -> str:
    return wait_for_exit(spawn_command(*arguments), exit_code)


def spawn_command(*arguments: object) -> subprocess.Popen:
    return subprocess.Popen(
        [str(argument) for argument in arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )


def wait_for_exit(process: subprocess.Popen, exit_code: int) -> str:
    output = process.communicate(timeout=900)[0]
    assert_true(
        process.returncode == exit_code, f"{process.args} exits with {exit_code}:\n{output}"
    )
    return output


def wait_until(description: str, predicate, timeout: float = 300) -> None:
    """Poll `predicate` until it is true; exit with `description` after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not predicate():
        assert_true(time.monotonic() < deadline, description)
        time.sleep(0.2)


def compare_runs(route: str, remote: Path, local: Path) -> None:
    """Assert that the run directories `remote` and `local` have equal table and model hashes."""

    def get_model_hashes(directory: Path) -> dict:
        artifacts = read_manifest(directory)["artifacts"]
        return {path: sha256 for path, sha256 in artifacts.items() if path.startswith("models/")}

    tables = read_manifest(remote)["tables"]
    assert_true(tables == read_manifest(local)["tables"], f"{route}: equal tables")
    assert_true(get_model_hashes(remote) == get_model_hashes(local) != {}, f"{route}: equal models")
    # A private Ray, or a run without one, records no node id.
    assert_true(
        all("node_id" in node for node in read_manifest(remote)["nodes"]),
        f"{route}: on the cluster",
    )
    model_count = len(get_model_hashes(remote))
    report_success(f"{route}: {len(tables)} tables and {model_count} models equal a local run's")


def read_manifest(directory: Path) -> dict:
    return json.loads((directory / "manifest.json").read_text())


def write_yaml(name: str, config_fields: dict) -> Path:
    Path(name).write_text(yaml.safe_dump(config_fields))
    return Path(name)


def report_success(description: str) -> None:
    print(f"ok  {description}", flush=True)


def assert_true(condition: object, description: str) -> None:
    if not condition:
        sys.exit(f"FAILED  {description}")
