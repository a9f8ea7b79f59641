"""Whole runs, through the command line and the Python API."""

import hashlib
import json
import shutil
import weakref
from contextlib import nullcontext
from pathlib import Path

import pandas as pd
import pytest

import distbench
from distbench import RunFolder
from distbench.config import load_config
from distbench.data.synthetic import reference_data
from distbench.workflow.progress import ProgressListener
from distbench.workflow.run import run_study

FAST_FLAGS = ["--seeds", 0, "--folds", 2, "--budgets", "1%", "5%", "--serial", "--no-mlflow"]
PLUGIN_PATH = Path(__file__).parents[2] / "configs/my_learner.py"


@pytest.fixture
def claims_flags(working_directory):
    X, y = reference_data(1500, 5)
    pd.DataFrame(X).assign(fraud=y).to_csv("claims.csv", index=False)
    return ["--datasets", "claims.csv", "--target", "fraud", *FAST_FLAGS]


@pytest.mark.parametrize(
    "keys",
    [
        {"learners": ["steered_rules", "decision_tree", "frontier", "figs", "ripper"], "folds": 2},
        {"study": "whitebox", "min_select_events": 0, "allow_below_floor": True},
    ],
    ids=["rules", "whitebox"],
)
def test_results_do_not_depend_on_workers(working_directory, keys):
    config = {"datasets": ["toy_fraud"], "seeds": [0], "cache": False, "mlflow": False} | keys
    runs = [
        distbench.run(config, **execution)
        for execution in ({"serial": True}, {"workers": 1}, {"workers": 2})
    ]
    assert set(runs[0].results["status"]) == {"ok"}
    assert runs[0].models()
    for other in runs[1:]:
        assert other.manifest()["tables"] == runs[0].manifest()["tables"]
        assert other.models() == runs[0].models()


@pytest.mark.parametrize("keys", [{"learners": ["decision_tree"]}, {"study": "whitebox"}])
def test_driver_releases_dataset_after_submission(working_directory, keys):
    frames, is_alive = [], []

    class Spy(ProgressListener):
        def on_dataset_loaded(self, loaded):
            frames.append(weakref.ref(loaded.dataset.X))

        def track_tasks(self, task_count):
            return nullcontext(lambda *_: is_alive.append(frames[0]() is not None))

    config = {"datasets": ["toy_faults"], "seeds": [0], "serial": True, "mlflow": False} | keys
    assert set(run_study(load_config(config), Spy()).results["status"]) == {"ok"}
    assert set(is_alive) == {False}


def test_failed_ablations_fail_the_run(run_cli, claims_flags, monkeypatch):
    monkeypatch.setattr("distbench.learners.steered.ablations.run_ablations", lambda *_: 1 / 0)
    run_cli(
        "run", *claims_flags, "--learners", "decision_tree", "--ablations", "--out", "out", code=1
    )
    run = RunFolder("out")
    assert set(run.results["status"]) == {"ok"}
    assert run.manifest()["failed_cells"] == len(run.table("ablations")) > 0


def test_run_directory_matches_manifest(run_cli, claims_flags, working_directory):
    output = run_cli("run", *claims_flags, "--learners", "decision_tree", "--out", "out")
    assert "1,500 rows" in output
    run = RunFolder("out")
    manifest = run.manifest()
    assert {"results.csv", "ranks.parquet", "report.html"} <= manifest["artifacts"].keys()
    for name, digest in manifest["artifacts"].items():
        assert hashlib.sha256((run.path / name).read_bytes()).hexdigest() == digest
    digest = hashlib.sha256((working_directory / "claims.csv").read_bytes()).hexdigest()
    assert manifest["datasets"]["claims"]["sha256"] == digest

    # A stored model, on the rows of its fold, raises the stored alerts.
    model = distbench.load_model(run.path / "models/claims--decision_tree--5pct--seed0-fold0.json")
    test = run.table("splits").query("fold == 0 and part == 'test'")["row"]
    scores = distbench.score_batch(model, pd.read_csv("claims.csv").loc[test])
    alerts = run.table("alerts").query("fold == 0 and budget == 0.05")["row"]
    assert sorted(scores.index[scores["alert"] == 1]) == sorted(alerts)
    assert len(alerts)


def test_too_few_positives_are_excluded_with_the_reason(run_cli):
    run_cli(
        "run",
        "--smoke",
        *FAST_FLAGS,
        "--learners",
        "decision_tree",
        "--min-positives",
        100,
        "--out",
        "o",
    )
    results = RunFolder("o").results.set_index("dataset")
    assert set(results.loc["toy_faults", "status"]) == {"excluded"}
    assert "72 positives" in results.loc["toy_faults", "error"].iloc[0]
    assert set(results.drop("toy_faults")["status"]) == {"ok"}


def test_only_new_or_edited_learners_miss_cache(run_cli, claims_flags, working_directory):
    shutil.copy(PLUGIN_PATH, "mine.py")
    run = ["run", *claims_flags, "--learners", "decision_tree", "mine.py"]
    run_cli(*run)
    assert "4 tasks, 4 cached" in run_cli(*run, "--dry-run")
    assert "6 tasks, 4 cached" in run_cli(*run, "figs", "--dry-run")
    assert "4 tasks, 0 cached" in run_cli(*run, "--dry-run", "--no-cache")
    (working_directory / "mine.py").write_text(PLUGIN_PATH.read_text() + "\nEDITED = True\n")
    assert "4 tasks: 2 cached, 2 ok" in run_cli(*run)
    run_cli("clear-cache")
    assert "4 tasks, 0 cached" in run_cli(*run, "--dry-run")


def test_out_does_not_overwrite_different_run(run_cli, claims_flags):
    run = ["run", *claims_flags, "--learners", "decision_tree", "--out", "out"]
    run_cli(*run)
    run_cli(*run)
    original_manifest = RunFolder("out").manifest()
    assert "holds a different run" in run_cli(*run, "--folds", 3, code=2)
    assert RunFolder("out").manifest() == original_manifest


def test_column_flags_and_a_daily_budget(run_cli, claims_flags):
    frame = pd.read_csv("claims.csv")
    frame["day"] = pd.Timestamp("2026-01-01") + pd.to_timedelta(frame.index // 50, "D")
    frame.set_axis(frame["fraud"].to_numpy() * 3).to_parquet("dated.parquet")
    dated = ["--datasets", "dated.parquet", "--date", "day", "--budgets", "5/day"]
    assert "index" not in run_cli(
        "run", *claims_flags, *dated, "--learners", "decision_tree", "--out", "o"
    )
    assert RunFolder("o").results["budget_rate"].tolist() == pytest.approx([0.1, 0.1])
    run_cli("ship", "o", "--learner", "decision_tree", "--budget", "5/day")


def test_invalid_input_creates_no_files(run_cli, claims_flags, working_directory):
    assert "'fraud'" in run_cli("run", *claims_flags, "--target", "frod", code=2)
    assert "needs an `amount`" in run_cli("run", *claims_flags, "--maximise", "amount", code=2)
    assert [path.name for path in working_directory.iterdir()] == ["claims.csv"]


def test_reproduce_from_the_manifest_alone(run_cli, claims_flags, working_directory):
    shutil.copy(PLUGIN_PATH, "mine.py")
    run_cli("run", *claims_flags, "--learners", "decision_tree", "mine.py", "--out", "out")
    manifest = RunFolder("out").manifest()
    shutil.move("out/manifest.json", "m.json")
    shutil.rmtree("out")
    command = ["reproduce", "m.json", "--serial", "--no-mlflow", "--data", "moved"]
    (working_directory / "moved").mkdir()
    for name in ("claims.csv", "mine.py"):
        shutil.move(name, "moved")
    output = run_cli(*command)
    assert "4 tasks: 4 ok" in output
    assert "Reproduced" in output

    manifest["versions"]["numpy"] = "1.0"
    manifest["tables"]["results"]["recall"] = "0"
    manifest["artifacts"]["models/claims--decision_tree--5pct--seed0-fold0.json"] = "0"
    (working_directory / "m.json").write_text(json.dumps(manifest))
    output = run_cli(*command, code=1)
    for expected in ("numpy was 1.0", "results differs in: recall.", "fold0.json differs"):
        assert expected in output

    pd.read_csv("moved/claims.csv").iloc[1:].to_csv("moved/claims.csv", index=False)
    assert "is not the one that the run used" in run_cli(*command, code=2)


def test_plugin_results_do_not_depend_on_path(run_cli, claims_flags, working_directory):
    source = (
        "from sklearn.tree import ExtraTreeClassifier\nmodel = ExtraTreeClassifier(max_depth=4)"
    )
    for name in ("a", "b"):
        (working_directory / name).mkdir()
        (working_directory / name / "mine.py").write_text(source)
        run_cli(
            "run",
            *claims_flags,
            "--learners",
            f"{name}/mine.py",
            "--no-cache",
            "--out",
            f"{name}/out",
        )
    assert RunFolder("a/out").manifest()["tables"] == RunFolder("b/out").manifest()["tables"]


def test_dataframe_and_file_give_equal_tables(claims_flags):
    keys = {"learners": ["decision_tree"], "seeds": [0], "serial": True, "mlflow": False}
    frame = pd.read_csv("claims.csv")
    sources = {"path": "claims.csv"}, {"name": "claims", "frame": frame}
    runs = [
        distbench.run({"datasets": [source | {"target": "fraud"}]}, **keys) for source in sources
    ]
    assert runs[0].manifest()["tables"] == runs[1].manifest()["tables"]
