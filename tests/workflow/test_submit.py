"""`distbench submit` with a real head process, and a fake of Ray's ssh and rsync.

scripts/cluster_check does the same over a real sshd.
"""

import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import pandas as pd
import pytest
import yaml

import distbench
from distbench import InputError, RunFolder
from distbench.config import load_config
from distbench.data.synthetic import reference_data
from distbench.learners import catalog
from distbench.workflow import submit
from distbench.workflow.planning import make_plan
from distbench.workflow.progress import ProgressListener
from distbench.workflow.remote import bundle, handshake, head, launcher
from distbench.workflow.remote.hosts import WorkerHosts

CONFIGS = Path(__file__).parents[2] / "configs"
CLUSTER = CONFIGS / "cluster-hosts.yaml"
SHELL_UNSAFE_NAME = 'it\'s "my" $HOME'
# Like Ray: copies the script to the home directory, runs it unquoted, and exits with 0 or 1.
FAKE_RAY_SCRIPT = """
echo "$1 $RAY_USAGE_STATS_ENABLED" >> "$HEAD/../calls"
[ -n "$DOWN" ] && echo "Head node of cluster not found!" && exit 1
if [ "$1" = submit ]; then
  cp "$3" "$HEAD" && cd "$HEAD" && HOME=$HEAD "$PYTHON" $(basename "$3") || exit 1
else
  cp "$HEAD/${3#"~/"}" "$4"
fi
"""


@pytest.fixture
def head_home(working_directory, monkeypatch):
    """The home directory of the fake head."""
    (home := working_directory / f"head {SHELL_UNSAFE_NAME}").mkdir()
    monkeypatch.setenv("HEAD", str(home))
    monkeypatch.setenv("PYTHON", sys.executable)
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "1")
    monkeypatch.setattr(launcher, "RAY_COMMAND", ("bash", "-c", FAKE_RAY_SCRIPT, "ray"))
    monkeypatch.setattr(shutil, "which", lambda tool: tool)
    monkeypatch.setattr(submit, "HEAD_OVERRIDES", {"serial": True, "mlflow": False})
    return home


def write_study(**keys):
    (directory := Path(SHELL_UNSAFE_NAME)).mkdir(exist_ok=True)
    X, y = reference_data(800, 5)
    pd.DataFrame(X).assign(fraud=y).to_csv(directory / f"{SHELL_UNSAFE_NAME}.csv", index=False)
    keys = {
        "datasets": [{"path": f"{SHELL_UNSAFE_NAME}.csv", "target": "fraud"}],
        "learners": ["decision_tree"],
        "seeds": [0],
        "folds": 2,
        "budgets": [0.05],
        "min_positives": 5,
        "mlflow": False,
    } | keys
    (directory / "study.yaml").write_text(yaml.safe_dump(keys))
    return directory / "study.yaml"


def list_leftover_files(home):
    return {path.name for path in home.iterdir()} - {"runs", ".cache", ".config"}


def test_submit_equals_local_run_and_records_local_paths(run_cli, head_home, monkeypatch):
    Path("code/own_package").mkdir(parents=True)
    shutil.copy(CONFIGS / "my_learner.py", "code/own_package/tests.py")
    Path("code/own_package/__init__.py").touch()
    monkeypatch.syspath_prepend(Path("code").absolute())
    Path("mirror").mkdir()
    X, y = reference_data(600, 5, seed=1)
    pd.DataFrame(X).assign(Class=y).to_csv("mirror/mammography.csv", index=False)
    config = write_study(
        datasets=[{"path": f"{SHELL_UNSAFE_NAME}.csv", "target": "fraud"}, "mammography"],
        learners=[
            f"{SHELL_UNSAFE_NAME}.py",
            "own_package.tests.Votes",
            {"name": "sklearn.tree.DecisionTreeClassifier", "class_weight": {0: 1, 1: 5}},
            {"name": "debug", "action": "raise"},
        ],
        mirror="../mirror",
    )
    shutil.copy(CONFIGS / "my_learner.py", config.with_name(f"{SHELL_UNSAFE_NAME}.py"))
    monkeypatch.setattr(bundle, "read_git_state", lambda: {"sha": "c0ffee", "dirty": False})

    assert "failed" in run_cli(
        "submit", CLUSTER, config, "--out", f"out {SHELL_UNSAFE_NAME}", code=1
    )
    remote = RunFolder(f"out {SHELL_UNSAFE_NAME}")
    local = distbench.run(config, serial=True, cache=False)
    for key in ("tables", "config", "plan_id", "plugins", "datasets"):
        assert remote.manifest()[key] == local.manifest()[key]
    assert remote.models() == local.models() != {}
    assert remote.manifest()["git"]["sha"] == "c0ffee"
    assert set(remote.results.query("status != 'ok'")["learner"]) == {"debug"}
    assert all((remote.path / name).is_file() for name in remote.manifest()["artifacts"])
    assert ".distbench-" not in (remote.path / "report.html").read_text()
    assert Path("calls").read_text() == "submit 0\nrsync-down 0\n"
    assert not list_leftover_files(head_home)

    output = run_cli("submit", CLUSTER, config, "--out", f"out {SHELL_UNSAFE_NAME}", code=1)
    assert "12 cached, 4 failed" in output


def test_interrupt_stops_driver_and_removes_data(head_home):
    class InterruptingListener(ProgressListener):
        def track_tasks(self, task_count):
            deadline = time.monotonic() + 240
            while not any(head_home.glob(".distbench-*/files/0/*.csv")):
                assert time.monotonic() < deadline
                time.sleep(0.05)
            raise KeyboardInterrupt

    config = load_config(
        write_study(learners=[{"name": "debug", "action": "sleep", "seconds": 600}])
    )
    with pytest.raises(KeyboardInterrupt):
        submit.submit_study(CLUSTER, config, InterruptingListener())
    # A killed driver would have left its temporary directory.
    assert not list_leftover_files(head_home)


def test_head_stops_on_heartbeat_timeout():
    read_end, write_end = os.pipe()
    os.write(write_end, b"\n")
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        head.watch_heartbeats(read_end, 0.05)
    signal.signal(signal.SIGINT, previous_handler)
    os.close(read_end)
    os.close(write_end)


def test_head_with_different_versions_is_rejected(run_cli, head_home, monkeypatch):
    local_versions = handshake.get_software_versions() | {"numpy": "0.1", "distbench code": "abc"}
    del local_versions["scipy"]
    monkeypatch.setattr(handshake, "get_software_versions", lambda: local_versions)
    output = run_cli("submit", CLUSTER, write_study(), code=1)
    assert f"The head {os.uname().nodename} is refused" in output
    for fragment in (
        "its numpy is 2",
        "submitter's is 0.1",
        "distbench code",
        "its scipy",
        "is missing",
    ):
        assert fragment in output
    assert not any(head_home.iterdir())
    assert not Path("runs").exists()


def test_a_bundle_of_any_size_starts_on_a_head_without_distbench(working_directory):
    with open("big.pyz", "wb") as file:
        file.seek(5 * 2**30)  # sparse
        file.write(bundle.build_bootstrap_zip())
    result = subprocess.run(
        [sys.executable, "-IS", "big.pyz"], capture_output=True, text=True, timeout=240
    )
    kind, message = json.loads(result.stdout.strip().removeprefix(handshake.EVENT_PREFIX))
    assert kind == "failed"
    assert "cannot load distbench" in message


def test_bundle_is_private_and_separates_files_with_equal_names(working_directory):
    sources = []
    for seed in (0, 1):
        Path(f"{seed}").mkdir()
        X, y = reference_data(600, 5, seed)
        pd.DataFrame(X).assign(y=y).to_csv(f"{seed}/data.csv", index=False)
        sources.append({"name": f"set {seed}", "path": f"{seed}/data.csv", "target": "y"})
    config = load_config({"datasets": sources, "learners": ["decision_tree"]})
    plan = make_plan(config)
    bundle.pack_bundle(path := working_directory / "bundle.pyz", plan, config, WorkerHosts())
    assert path.stat().st_mode & 0o077 == 0
    with path.open("rb") as file:
        request = bundle.unpack_bundle(file, working_directory / "there")
    shutil.rmtree("0")
    assert (
        make_plan(bundle.relocate_config(request.load_config(), working_directory / "there")).id
        == plan.id
    )


def test_bundle_includes_local_modules_of_each_plugin(working_directory):
    for name in "ab":
        Path(name).mkdir()
        Path(name, "helper.py").write_text(f"TESTS = {ord(name)}")
        text = (CONFIGS / "my_learner.py").read_text().replace("= 10", "= helper.TESTS")
        Path(name, f"{name}.py").write_text(f"import helper\n{text}")
    config = load_config({"datasets": ["toy_fraud"], "learners": ["a/a.py", "b/b.py"]})
    plan = make_plan(config)
    bundle.pack_bundle(path := working_directory / "bundle.pyz", plan, config, WorkerHosts())
    shutil.rmtree("a"), shutil.rmtree("b")
    with path.open("rb") as file:
        remote = bundle.relocate_config(
            bundle.unpack_bundle(file, working_directory / "there").load_config(),
            working_directory / "there",
        )
    assert [catalog.build_learner(spec).build_learner().tests for spec in remote.learner_specs] == [
        97,
        98,
    ]
    assert make_plan(remote).id == plan.id


def test_plugin_library_version_must_match(working_directory, capsys):
    request = bundle.RunRequest(b"", "", {}, {"yaml": "0.1"}, WorkerHosts())
    Path("request.pickle").write_bytes(pickle.dumps(request))
    with tarfile.open("bundle", "w") as tar:
        tar.add("request.pickle")
    with open("bundle", "rb") as file:
        assert head._run_bundle(file, working_directory / "there", dict) is False
    assert f"its yaml is {yaml.__version__} and the submitter's is 0.1" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("cluster", "keys", "message"),
    [
        (None, {}, "Cannot read the cluster file"),
        ("provider: [", {}, "not valid YAML"),
        ("datasets: [toy_fraud]", {}, "not a Ray cluster file"),
        ("provider: {type: local}\nmax_workers: many", {}, "max_workers"),
        ("provider: {type: local}\nmin_workers: few", {}, "min_workers"),
        ("provider: {type: local}", {"serial": True}, "`serial`"),
        ("provider: {type: local}", {"fold": 2}, "'folds'"),
        ("provider: {type: local}", {"learners": ["absent.py"]}, "absent.py"),
        ("provider: {type: local}", {"datasets": [{"path": "no.csv", "target": "y"}]}, "no.csv"),
        ("provider: {type: local}\nmin_workers: 0", {"out": "../taken"}, "a different run"),
    ],
)
def test_invalid_input_is_rejected_before_upload(run_cli, head_home, cluster, keys, message):
    if cluster:
        Path("cluster.yaml").write_text(cluster)
    Path("taken").mkdir()
    Path("taken/manifest.json").write_text('{"plan_id": "another"}')
    assert message in run_cli("submit", "cluster.yaml", write_study(**keys), code=2)
    assert not Path("calls").exists()


def test_error_names_missing_tools(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(InputError, match="ssh and rsync"):
        launcher.check_cluster(CLUSTER)


def test_unreachable_cluster_error_suggests_ray_up(run_cli, head_home, monkeypatch):
    monkeypatch.setenv("DOWN", "1")
    output = run_cli("submit", CLUSTER, write_study(), code=1)
    assert "ray up" in output
    assert "Head node of cluster not found" in output


def test_truncated_event_raises_connection_error(run_cli, head_home, monkeypatch):
    events = '["note", "It has 3 nodes."]', '["warning", "no CPUs yet"]', '["task", "f'
    lines = "\n".join(handshake.EVENT_PREFIX + event for event in events)
    monkeypatch.setattr(launcher, "RAY_COMMAND", ("bash", "-c", f"echo '{lines}'"))
    output = run_cli("submit", CLUSTER, write_study(), code=1)
    assert "It has 3 nodes.\nwarning: no CPUs yet" in output
    assert "resumes from the head's cache" in output


@pytest.mark.parametrize("name", ["cluster-hosts.yaml", "cluster-aws.yaml"])
def test_cluster_files_match_ray_schema(head_home, name):
    launcher.check_cluster(CONFIGS / name)
    keys = yaml.safe_load((CONFIGS / name).read_text())
    for command in (*keys["head_start_ray_commands"], *keys["worker_start_ray_commands"]):
        assert "ray start" not in command or "--disable-usage-stats" in command
    for node_type in keys.get("available_node_types", {}).values():
        assert "ubuntu/server/24.04" in node_type["node_config"]["ImageId"]


@pytest.mark.parametrize("name", ["cluster-hosts.yaml", "cluster-aws.yaml"])
def test_setup_command_keeps_only_newest_wheel(working_directory, name):
    (dist := working_directory / SHELL_UNSAFE_NAME / "distbench-dist").mkdir(parents=True)
    for build_time, version in enumerate(["0.9", "1.1", "1.0"]):
        (wheel := dist / f"distbench-{version}-py3-none-any.whl").touch()
        os.utime(wheel, (build_time, build_time))
    first_command = yaml.safe_load((CONFIGS / name).read_text())["setup_commands"][0]
    for _ in range(2):
        subprocess.run(
            ["bash", "-c", first_command],
            env=os.environ | {"HOME": dist.parent},
            check=True,
            timeout=240,
        )
        assert list(dist.iterdir()) == [wheel]
