"""Data, runs, models and output in a bucket of a real S3 server."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import distbench
from distbench.core import staging
from distbench.core.errors import InputError
from distbench.core.storage import StorageError, read_bytes, to_path, write_bytes
from distbench.data.load import load
from distbench.data.source import Source
from distbench.tracking.manifest import compute_file_hashes
from distbench.tracking.outputs import OutputChecksums
from distbench.tracking.run_directory import check_run_directory_available, publish_run
from tests.object_store import READ_ONLY_KEY, SECRET_KEY, find_free_ports

RULES = "amount > 900"
RUN_FLAGS = "--target fraud --learners decision_tree --seeds 0 --folds 2 --budgets 10%"
EXECUTION_FLAGS = "--serial --no-mlflow"


@pytest.fixture
def claims(working_directory):
    """Return a table that is also saved as claims.csv, next to the rule file rules.sql."""
    rng = np.random.default_rng(0)
    amount, age = rng.lognormal(5, 1, 1000).round(2), rng.integers(18, 80, 1000)
    fraud = rng.random(1000) < np.where(amount > 400, 0.4, 0.05)
    table = pd.DataFrame({"amount": amount, "age": age, "fraud": fraud.astype(int)})
    table.to_csv("claims.csv", index=False)
    Path("rules.sql").write_text(RULES)
    return table


def upload_files(uri, *names):
    for name in names:
        write_bytes(to_path(uri) / str(name), Path(name).read_bytes())


def publish_labelled_run(uri, label):
    """Publish a minimal run, each of whose files contains `label`."""

    def write_files(directory):
        for name in ("results", "splits", "ranks"):
            (directory / f"{name}.parquet").write_text(label)
        manifest = {"format_version": 1, "plan_id": label, "tables": {}}
        manifest["artifacts"] = compute_file_hashes(directory)
        (directory / "manifest.json").write_text(json.dumps(manifest))

    return publish_run(to_path(uri), label, write_files)


def read_labels(uri):
    run = distbench.RunFolder(uri)
    return {run.manifest()["plan_id"], *map(Path.read_text, run.local_path.glob("*.parquet"))}


def test_commands_give_the_same_results_in_a_bucket(run_cli, bucket, claims):
    def run_command(command, code=0):
        return run_cli(*command.split(), code=code)

    upload_files(bucket, "claims.csv", "rules.sql")
    for root in (".", bucket):
        output = run_command(
            f"run --datasets {root}/claims.csv --live-rules {root}/rules.sql --out {root}/run "
            f"{RUN_FLAGS} {EXECUTION_FLAGS}"
        )
        run_command(f"ship {root}/run --learner decision_tree --budget 10% --out {root}/model.json")
        for _ in range(2):  # unedited output is replaceable
            run_command(f"score {root}/model.json {root}/claims.csv --out {root}/scores.csv")
        run_command(f"export {root}/model.json --out {root}/query.sql")
        run_command(f"evaluate {root}/model.json {root}/claims.csv --out {root}/check --no-mlflow")
    assert f"Report: {bucket}/run/report.html" in output
    for name in ("model.json", "model-all.sql", "scores.csv", "query.sql", "check/evaluation.csv"):
        assert read_bytes(to_path(bucket) / name) == Path(name).read_bytes()
    run = distbench.RunFolder(f"{bucket}/run")
    assert run.manifest()["tables"] == distbench.RunFolder("run").manifest()["tables"]
    assert run.manifest()["config"]["datasets"][0]["path"] == f"{bucket}/claims.csv"
    assert SECRET_KEY not in json.dumps(run.manifest())
    assert distbench.ship(run, "decision_tree", "10%", data=bucket).path.stem in run.models()

    assert f"{bucket}/run/report.html" in run_command(f"report {bucket}/run")
    assert "Reproduced" in run_command(f"reproduce {bucket}/run {EXECUTION_FLAGS}")
    assert "already holds output" in run_command(
        f"evaluate {bucket}/model.json claims.csv --out {bucket}/check --no-mlflow", code=2
    )
    assert not Path("s3:").exists()


def test_parquet_directory_in_a_bucket_equals_the_local_one(bucket, claims):
    claims.assign(region=claims.index % 2).to_parquet("parts", partition_cols=["region"])
    upload_files(bucket, *Path("parts").rglob("*.parquet"))
    upload_files(f"{bucket}/parts-old", "claims.csv")
    local, remote = (load(Source(path=f"{root}/parts/", target="fraud")) for root in (".", bucket))
    assert (remote.name, remote.sha256, remote.summary) == (local.name, local.sha256, local.summary)


def test_output_never_replaces_an_input_or_a_foreign_object(run_cli, bucket, claims):
    upload_files(bucket, "claims.csv")
    uri = f"{bucket}/claims.csv"
    assert "is an input" in run_cli("score", "rules.sql", uri, "--out", uri, "--force", code=2)
    assert "would be lost" in run_cli("score", "rules.sql", "claims.csv", "--out", uri, code=2)
    assert read_bytes(to_path(uri)) == Path("claims.csv").read_bytes()
    assert f"{bucket}/a.csv does not exist" in run_cli(
        "score", "rules.sql", f"{bucket}/a.csv", code=2
    )


def test_concurrent_uploads_give_separate_whole_runs(bucket):
    labels = ["a", "b", "c"]
    with ThreadPoolExecutor(len(labels)) as executor:
        runs = list(
            executor.map(lambda label: publish_labelled_run(f"{bucket}/run", label), labels)
        )
    assert sorted(run.path.name for run in runs) == ["run", "run-2", "run-3"]
    assert [read_labels(run.path) for run in runs] == [{label} for label in labels]
    assert publish_labelled_run(f"{bucket}/run", "b") == runs[1]
    with pytest.raises(InputError, match="holds a different run"):
        check_run_directory_available(to_path(f"{bucket}/run"), "d")


@pytest.mark.parametrize(
    ("last_name", "retry_name"), [("splits.parquet", "run"), ("manifest.json", "run-2")]
)
def test_interrupted_upload_is_not_a_run(bucket, monkeypatch, last_name, retry_name):
    upload_file = staging.upload_file

    def upload_until_interrupted(local_path, uri):
        if uri.name == last_name:
            raise KeyboardInterrupt
        upload_file(local_path, uri)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(staging, "upload_file", upload_until_interrupted)
        publish_labelled_run(f"{bucket}/run", "a")
    with pytest.raises(InputError, match=r"manifest\.json does not exist"):
        distbench.RunFolder(f"{bucket}/run").table("results")
    check_run_directory_available(to_path(f"{bucket}/run"), "b")
    assert publish_labelled_run(f"{bucket}/run", "b").path.name == retry_name
    assert read_labels(f"{bucket}/{retry_name}") == {"b"}


def test_overwritten_table_is_detected(bucket):
    run = publish_labelled_run(f"{bucket}/run", "a")
    write_bytes(run.path / "ranks.parquet", b"b")
    with pytest.raises(InputError, match=r"ranks\.parquet does not match its SHA-256"):
        run.manifest()


@pytest.mark.parametrize(
    "command",
    [
        "run --target fraud --serial --no-mlflow --datasets {}/claims.csv",
        "report {}/run",
        "reproduce {}/run",
        "ship {}/run --learner decision_tree --budget 10%",
        "export {}/rules.sql",
        "validate {}/model.json",
        "score rules.sql {}/claims.csv",
    ],
)
def test_unreachable_input_gives_one_line(run_cli, bucket, claims, set_s3_environment, command):
    endpoint = f"http://127.0.0.1:{find_free_ports(1)[0]}"
    set_s3_environment(AWS_MAX_ATTEMPTS="1", AWS_ENDPOINT_URL_S3=endpoint)
    (line,) = run_cli(*command.format(bucket).split(), code=1).splitlines()
    assert line.startswith(f"distbench: Cannot read {bucket}")


@pytest.mark.parametrize("fault", ["unreachable", "forbidden", "full"])
def test_failing_bucket_gives_one_line_and_keeps_finished_work(
    run_cli, bucket, claims, object_store, set_s3_environment, fault
):
    set_s3_environment(AWS_MAX_ATTEMPTS="1")
    if fault == "unreachable":
        set_s3_environment(AWS_ENDPOINT_URL_S3=f"http://127.0.0.1:{find_free_ports(1)[0]}")
    elif fault == "forbidden":
        set_s3_environment(AWS_ACCESS_KEY_ID=READ_ONLY_KEY)
    else:
        object_store.reject_writes(bucket)
    for command in (
        f"run --datasets claims.csv {RUN_FLAGS} {EXECUTION_FLAGS} --out {bucket}/run",
        f"score rules.sql claims.csv --out {bucket}/scores.csv",
    ):
        last_line = run_cli(*command.split(), code=1).splitlines()[-1]
        assert last_line.startswith(f"distbench: Cannot write {bucket}")
    assert not [path for path in Path("runs").rglob("*") if path.is_file()]  # no task has run

    with pytest.raises(StorageError) as error:
        publish_labelled_run(f"{bucket}/run", "a")
    match = re.fullmatch(r"Cannot write s3://.+ The output is kept in (.+)\.", str(error.value))
    assert read_labels(match[1]) == {"a"}

    with pytest.raises(StorageError, match="The output is kept in"):
        OutputChecksums("score").write_output(to_path(f"{bucket}/scores.csv"), b"scores")
    assert [path.read_bytes() for path in Path("runs").glob("*/scores.csv")] == [b"scores"]
