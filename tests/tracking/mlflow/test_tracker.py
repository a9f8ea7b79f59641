"""A real MLflow store, and its real pages in a browser."""

import getpass
import json
import shutil
import socket
from collections import Counter
from pathlib import Path
from urllib.parse import quote

import pandas as pd
import pytest
from mlflow import MlflowClient

import distbench
from distbench.metrics.ranking import build_ranking_tables, build_rankings
from distbench.report.rules.mlflow_runs import compute_parent_metrics
from distbench.report.view import load_view
from distbench.tracking.mlflow import ui
from distbench.tracking.mlflow.record import log_run_directory
from distbench.tracking.mlflow.runs import make_metric_suffix, make_parent_run

QUICK_CONFIG = {"datasets": ["toy_fraud"], "seeds": [0], "serial": True}
RULES_CONFIG = QUICK_CONFIG | {
    "folds": 2,
    "run_name": "Ann's first",
    "budgets": ["0.5%", "5%"],
    "learners": [
        {"name": "decision_tree", "label": "=tree@(1), [x]", "tune": {"conditions": [2, 3]}},
        {"name": "debug", "action": "raise"},
        {"name": "steered_rules", "trees": 5},
    ],
}
WHITEBOX_CONFIG = QUICK_CONFIG | {
    "study": "whitebox",
    "min_select_events": 0,
    "allow_below_floor": True,
}


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    directory = tmp_path_factory.mktemp("store") / """Ann's "own" :$files :x"""
    directory.mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        runs = distbench.run(RULES_CONFIG), distbench.run(WHITEBOX_CONFIG)
    return directory, MlflowClient(f"sqlite:///{directory}/mlflow.db"), *runs


def get_runs_by_name(client, study):
    experiment = client.get_experiment_by_name(f"distbench-{study}")
    return {run.info.run_name: run for run in client.search_runs([experiment.experiment_id])}


def test_parent_run_has_artifacts_and_one_child_per_dataset_and_learner(store):
    _, client, directory, _ = store
    runs = get_runs_by_name(client, "rules")
    child = runs["=tree@(1), [x] on toy_fraud"]
    fold_results = directory.results.query("learner == '=tree@(1), [x]' and budget == 0.05")
    assert child.data.metrics["recall_at_5pct"] == pytest.approx(fold_results["recall"].mean())
    assert runs["debug on toy_fraud"].info.status == "FAILED"
    assert runs["debug on toy_fraud"].data.metrics["recall_in_budget_at_0.5pct"] == 0
    assert len(runs) == 4
    assert client.get_experiment("0").artifact_location == f"{store[0]}/mlruns/0"
    files = {file.path for file in client.list_artifacts(child.data.tags["mlflow.parentRunId"])}
    assert {"manifest.json", "report.html", "results.csv", "results.parquet", "models"} <= files
    assert not any(name.startswith(("splits", "alerts")) for name in files)


def test_runs_have_duration_user_source_and_datasets(store):
    manifest, runs = store[2].manifest(), get_runs_by_name(store[1], "rules")
    parent = runs["Ann's first"].info
    assert parent.end_time - parent.start_time == round(manifest["seconds"] * 1000)
    for run in runs.values():
        assert run.info.end_time > parent.start_time >= run.info.start_time
        assert run.info.user_id == getpass.getuser()
        assert run.data.tags["mlflow.source.name"] == "distbench"
        (dataset,) = (item.dataset for item in run.inputs.dataset_inputs)
        assert (dataset.name, dataset.digest) == (
            "toy_fraud",
            manifest["datasets"]["toy_fraud"]["sha256"][:8],
        )


def test_ranks_and_p_values_on_one_dataset_are_parent_metrics(store):
    run_directory = store[2]
    metrics = get_runs_by_name(store[1], "rules")["Ann's first"].data.metrics
    suffix = make_metric_suffix(run_directory.manifest()["datasets"])
    for table, column, name in (
        ("ranks", "mean_rank", "mean_rank"),
        ("differences", "p_holm", "p_vs_best"),
    ):
        rows = run_directory.table(table).query("budget == 0.05 and learner == 'debug'")
        assert metrics[f"debug.{name}_at_5pct.{suffix}"] == rows[column].item()


def test_rank_tests_over_several_datasets_are_parent_metrics(store):
    results = pd.concat(
        [store[2].results.assign(dataset=name) for name in "abcdefg"], ignore_index=True
    )
    metrics = compute_parent_metrics(results, build_rankings(results))
    tables = {
        name: table.query("budget == 0.05") for name, table in build_ranking_tables(results).items()
    }
    assert metrics["friedman_p_at_5pct"] == tables["friedman"]["p"].item()
    assert (
        metrics["debug.p_vs_best_at_5pct"]
        == tables["pairs"].query("other == 'debug'")["p_holm"].iloc[0]
        < 1
    )


def test_parents_share_score_names_only_on_equal_datasets(store):
    manifest = store[2].manifest()
    data = manifest["datasets"]["toy_fraud"]
    other_data = data | {"sha256": "0" * 64}

    def get_score_name(**datasets):
        parent = make_parent_run(manifest | {"datasets": datasets}, {"recall": 0.5})
        return next(name for name in parent.metrics if name.startswith("recall"))

    assert get_score_name(a=data, b=other_data) == get_score_name(b=other_data, a=data)
    assert get_score_name(a=data) != get_score_name(a=data, b=other_data)
    assert get_score_name(a=data) != get_score_name(a=other_data)


def test_report_ship_and_reproduce_take_a_run_uri(store, run_cli, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", store[1].tracking_uri)
    runs = get_runs_by_name(store[1], "rules")
    uri, child_uri = (
        f"runs:/{runs[name].info.run_id}" for name in ("Ann's first", "debug on toy_fraud")
    )
    assert Path(run_cli("report", uri).strip()).is_file()
    comparison = " ".join(run_cli("report", store[2].path, child_uri).split())
    assert "have the same data and splits on toy_fraud" in comparison
    assert not list(Path("runs").glob("*/splits.parquet"))
    for name, run in (("logged", uri), ("original", store[2].path)):
        run_cli("ship", run, "--learner", "steered_rules", "--budget", "5%", "--out", name)
    assert Path("logged").read_bytes() == Path("original").read_bytes()
    assert "Reproduced" in run_cli("reproduce", uri, "--serial", "--no-mlflow")
    assert "has no run 123" in run_cli("report", "runs:/123", code=2)
    assert "not of the form" in run_cli("report", "runs:/../x", code=2)


def test_row_tables_are_logged_on_request(store, run_cli, monkeypatch):
    client, run_directory = store[1:3]
    experiment = client.create_experiment("with rows")
    runs = load_view(run_directory).build_mlflow_runs()
    parent = log_run_directory(client, experiment, run_directory, runs)
    files = {file.path for file in client.list_artifacts(parent)}
    monkeypatch.setenv("MLFLOW_TRACKING_URI", client.tracking_uri)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", experiment)
    assert parent in run_cli("log", run_directory.path, "--mlflow-rows")
    added_files = {file.path for file in client.list_artifacts(parent)} - files
    assert added_files == {"splits.parquet", "alerts.parquet"}


def test_run_name_and_learner_settings_are_logged(store):
    runs = get_runs_by_name(store[1], "rules")
    assert runs["Ann's first"].data.tags["distbench.kind"] == "run"
    steered = runs["steered_rules on toy_fraud"].data.params
    assert (steered["trees"], steered["depth"], steered["run_name"]) == ("5", "4", "Ann's first")
    tree = runs["=tree@(1), [x] on toy_fraud"].data.params
    tuned = store[2].results.query("budget == 0.05")["tuned"].dropna()
    tuned_counts = Counter(json.loads(text)["conditions"] for text in tuned)
    assert tree["conditions"] == "tuned" and tuned_counts.total() == 2
    assert set(tree["conditions_at_5pct"].split(", ")) == {
        f"{v} ×{n}" for v, n in tuned_counts.items()
    }
    whitebox = get_runs_by_name(store[1], "whitebox")["whitebox on toy_fraud"].data.params
    assert whitebox["allow_below_floor"] == "true"


def test_each_whitebox_configuration_has_a_child_run(store):
    runs = get_runs_by_name(store[1], "whitebox").values()
    configurations = [run.data for run in runs if "alpha" in run.data.params]
    assert len(configurations) == 40
    assert sum(data.metrics["selected"] for data in configurations) == 1


def test_run_with_unreachable_server_is_saved_and_can_be_logged_later(store, run_cli, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://ann:hunter2@127.0.0.1:{find_free_port()}")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    run = ["--datasets", "toy_faults", "--learners", "decision_tree", "--serial", "--out", "out"]
    output = run_cli("run", *run)
    assert "distbench log" in output
    assert "hunter2" not in output + str(distbench.RunFolder("out").manifest())

    client = store[1]
    client.delete_experiment(client.create_experiment("later"))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", client.tracking_uri)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "later")
    assert run_cli("log", "out") == run_cli("log", "out")
    assert len(client.search_runs([client.get_experiment_by_name("later+").experiment_id])) == 2


def test_the_links_open_in_a_browser(store, browser_page, monkeypatch):
    monkeypatch.chdir(store[0])
    page = browser_page.page
    with ui.serve_ui(find_free_port()) as (address, server):
        links = dict(ui.iter_links(address))
        for title, text in {
            "distbench-rules: all runs": "4 matching runs",
            "distbench-rules: the latest run's learners, compared": "Comparing 3 Runs",
            "distbench-whitebox: the latest run's configurations, compared": "Comparing 40 Runs",
        }.items():
            page.goto("about:blank")
            page.goto(links[title])
            page.get_by_text(text).first.wait_for(timeout=90_000)
            if "all runs" in title:
                page.set_viewport_size({"width": 2400, "height": 900})
                page.get_by_text("recall_in_budget_at_5pct").first.wait_for(timeout=90_000)
                page.get_by_text("steered_rules on toy_fraud").first.wait_for(timeout=90_000)
    assert server.poll() is not None
    # MLflow's UI requests the current user, to which its own server responds with 404.
    errors = [error for error in browser_page.errors if "/users/current" not in error]
    assert (errors, browser_page.blocked_urls) == ([], [])


def test_failed_logging_leaves_no_partial_run(store, run_cli, monkeypatch):
    shutil.copytree(store[2].path, "broken")
    Path("broken/report.html").unlink()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", store[1].tracking_uri)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "distbench-broken")
    assert "report.html" in run_cli("log", "broken", code=1)
    assert get_runs_by_name(store[1], "broken") == {}


class FailingClient:
    """Wraps `client`, and raises ConnectionError after `call_count` calls."""

    def __init__(self, client, call_count):
        self.client, self.remaining_calls = client, call_count

    def __getattr__(self, name):
        self.remaining_calls -= 1
        if self.remaining_calls < 0:
            raise ConnectionError
        return getattr(self.client, name)


def test_logging_again_after_an_outage_leaves_one_finished_parent(store):
    _, client, directory, _ = store
    counting_client = FailingClient(client, 1000)
    log_run_directory(
        counting_client,
        client.create_experiment("whole"),
        directory,
        load_view(directory).build_mlflow_runs(),
    )
    call_count = 1000 - counting_client.remaining_calls
    for allowed_calls in (2, call_count - 10, call_count - 1):
        experiment = client.create_experiment(f"outage after {allowed_calls}")
        with pytest.raises(ConnectionError):
            log_run_directory(
                FailingClient(client, allowed_calls),
                experiment,
                directory,
                load_view(directory).build_mlflow_runs(),
            )
        assert "RUNNING" in {run.info.status for run in client.search_runs([experiment])}
        parent = log_run_directory(
            client, experiment, directory, load_view(directory).build_mlflow_runs()
        )
        runs = client.search_runs([experiment])
        assert [run.data.tags.get("mlflow.parentRunId") for run in runs] == [None] + [parent] * 3
        assert "RUNNING" not in {run.info.status for run in runs}


def test_experiment_id_and_percent_encoded_store_path_are_supported(store, run_cli, monkeypatch):
    directory, client, run, _ = store
    experiment = client.create_experiment("by id")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{quote(str(directory))}/mlflow.db")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", experiment)
    logged = run_cli("log", run.path).split()[-1]
    assert client.get_run(logged).info.experiment_id == experiment
    assert "by id: all runs" in dict(ui.iter_links(""))
    assert list(directory.parent.iterdir()) == [directory]
