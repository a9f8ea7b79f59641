"""Paths that users give: URIs, long names, strings, and directories of moved files."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import distbench
from distbench.cli.main import main
from distbench.core.errors import InputError
from distbench.core.storage import to_path
from distbench.tracking.run_directory import make_model_stem
from tests.requirements import require_module

URI = "unknown://user:FAKE_password@bucket/file"
QUICK_KEYS = {"seeds": [0], "folds": 2, "budgets": ["10%"], "serial": True, "mlflow": False}
PLUGIN = """from sklearn.tree import DecisionTreeClassifier
def learner(split_key="none", password=""):
    return DecisionTreeClassifier(max_depth=2)
"""


def make_claims():
    rng = np.random.default_rng(0)
    amount, age = rng.lognormal(5, 1, 1000).round(2), rng.integers(18, 80, 1000)
    fraud = rng.random(1000) < np.where(amount > 400, 0.4, 0.05)
    return pd.DataFrame({"amount": amount, "age": age, "fraud": fraud.astype(int)})


@pytest.mark.parametrize(
    "command",
    [
        "run {}",
        "run --smoke --out {}",
        "run --smoke --mirror {}",
        "run --target y --datasets {}",
        "run --datasets toy_fraud --learners {}.py",
        "run --datasets toy_fraud --live-rules {}.sql",
        "reproduce {}",
        "report {}",
        "ship {} --learner frontier --budget 1%",
        "score {} rows.csv",
        "score rules.sql {}",
        "export rules.sql --out {}",
        "evaluate rules.sql rows.csv --out {}",
    ],
)
def test_unknown_scheme_is_rejected_on_the_command_line(working_directory, capsys, command):
    with pytest.raises(SystemExit, match=r"^2$"):
        raise SystemExit(main(command.format(URI).split()))
    message = capsys.readouterr().err
    assert "is a URI (unknown://...)" in message and "FAKE_password" not in message
    assert not list(working_directory.iterdir())


@pytest.mark.parametrize("uri", [URI, Path(URI)], ids=["str", "Path"])
@pytest.mark.parametrize(
    "call",
    [
        lambda uri: distbench.run(uri),
        lambda uri: distbench.run({"datasets": ["toy_fraud"], "out": uri}),
        lambda uri: distbench.run({"datasets": ["toy_fraud"], "mirror": uri}),
        lambda uri: distbench.run({"datasets": [{"path": uri, "target": "y"}]}),
        lambda uri: distbench.reproduce(uri),
        lambda uri: distbench.RunFolder(uri),
        lambda uri: distbench.load_model(uri),
        lambda uri: distbench.evaluate("rules.sql", "rows.csv", out=uri),
        lambda uri: distbench.ship("run", "frontier", "1%", out=uri),
    ],
)
def test_unknown_scheme_is_rejected_in_python(working_directory, call, uri):
    with pytest.raises(InputError, match="is a URI"):
        call(uri)
    assert not list(working_directory.iterdir())


@pytest.mark.parametrize(
    "uri",
    [
        "s3://user:FAKE_password@bucket/file",
        "s3://user:FAKE/password@bucket/file",
        "s3://FAKE_token@bucket/file",
        "s3://bucket/file?X-Amz-Signature=FAKE",
        "s3://",
    ],
)
def test_uri_with_credentials_or_without_a_bucket_is_rejected(uri):
    with pytest.raises(InputError, match="not of the form s3://BUCKET/KEY") as error:
        distbench.run({"datasets": [{"path": uri, "target": "y"}]})
    assert "FAKE" not in str(error.value)


def test_missing_backend_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "s3fs", None)
    with pytest.raises(InputError, match=r"pip install 'distbench\[s3\]'"):
        to_path("s3://bucket/file")


@pytest.mark.parametrize("command", ["run {}", "run --smoke --mirror {}"])
def test_config_and_mirror_must_be_local(run_cli, command):
    require_module("s3fs")
    assert "must be a local path" in run_cli(*command.format("s3://bucket/a").split(), code=2)


@pytest.mark.parametrize("text", ["C:/data", "run 12:30/a", "a:b.csv", "/tmp/s3:/b", "runs/x:/y"])
def test_path_with_a_colon_is_local(text):
    assert to_path(text) == Path(text)


def test_long_stems_are_distinct_and_fit_in_a_file_name():
    names = [f"{'é (' * 40}{index}{'é (' * 40}" for index in range(3)]
    stems = {make_model_stem(name, "frontier--5%--seed 0 fold 1") for name in names}
    assert len(stems) == 3
    assert all(len(stem.encode()) < 200 and stem.endswith("5pct--seed0-fold1") for stem in stems)


def test_run_on_a_long_file_name_ships_from_a_directory_given_as_str(working_directory):
    path = Path(("claims (motor & home), Jan - Jun 2024, final " * 6)[:250] + ".csv")
    make_claims().to_csv(path, index=False)
    datasets = [{"path": path, "target": "fraud"}]
    run = distbench.run({"datasets": datasets, "learners": ["decision_tree"]}, **QUICK_KEYS)
    Path("moved").mkdir()
    path.move_into("moved")
    assert distbench.ship(run, "decision_tree", "10%", data="moved").path.is_file()
    with pytest.raises(InputError, match="`data` is a URI"):
        distbench.reproduce(run.path, data=URI)


def test_only_the_learner_with_a_secret_cannot_be_shipped(run_cli):
    make_claims().to_csv("claims.csv", index=False)
    Path("custom.py").write_text(PLUGIN)
    learners = [
        {"name": "custom.py", "label": "public", "split_key": "region"},
        {"name": "custom.py", "label": "private", "password": "FAKE_password"},
    ]
    datasets = [{"path": "claims.csv", "target": "fraud"}]
    run = distbench.run({"datasets": datasets, "learners": learners}, **QUICK_KEYS)
    assert run.manifest()["config"]["learners"][0]["split_key"] == "region"
    run_cli("ship", run.path, "--learner", "public", "--budget", "10%")
    assert "secret" in run_cli("ship", run.path, "--learner", "private", "--budget", "10%", code=2)
