"""The run name and learner settings are recorded in the manifest, report and MLflow runs."""

from distbench import RunFolder
from distbench.learners.catalog import LearnerSpec
from distbench.learners.inspection import collect_settings
from distbench.report.view import load_view

RUN = ["run", "--datasets", "toy_fraud", "--seeds", 0, "--folds", 2, "--budgets", "5%"]
RUN += ["--serial", "--no-mlflow"]
PLUGIN = """
import os
from dataclasses import dataclass

@dataclass
class Mine:
    depth: int = 3
    dataset: str = "own"
    api_key: str = "hunter2-by-default"
    place: str = os.environ["WAREHOUSE"]

    def generate(self, rows, seed):
        raise ValueError(f"{self.api_key} was refused")

    def select(self, generated, rows, budget): ...
"""


def test_tuning_flags_are_recorded_and_run_name_does_not_change_results(run_cli, working_directory):
    run = [*RUN, "--learners", "decision_tree", "--tune", 2, "--max-conditions", 5]
    run += ["--candidate-rules", 50]
    run_cli(*run, "--out", "a")
    output = run_cli(*run, "--out", "b", "--run-name", "2024")
    assert " cached\n" in output and " ok" not in output
    unnamed, named = (RunFolder(name).manifest() for name in "ab")
    assert all(unnamed[key] == named[key] for key in ("plan_id", "config", "tables"))
    assert [named["config"][key] for key in ("tune", "max_conditions", "candidate_rules")] == [
        2,
        5,
        50,
    ]
    assert load_view(RunFolder("b")).build_mlflow_runs()[0].name == "2024"
    page = (working_directory / "b/report.html").read_text()
    assert "2024 · rules study" in page and ">Tuning<" in page and "Equal trees" not in page
    ship = ["ship", "b", "--learner", "decision_tree", "--budget", "5%", "--serial"]
    assert "conditions=" in run_cli(*ship).splitlines()[1]


def test_plugin_defaults_are_recorded_with_secrets_redacted(
    run_cli, working_directory, monkeypatch
):
    monkeypatch.setenv("WAREHOUSE", "opensesame")
    (working_directory / "mine.py").write_text(PLUGIN)
    run_cli(*RUN, "--learners", "mine.py", "--out", "run", code=1)
    params = load_view(RunFolder("run")).build_mlflow_runs()[1].params
    assert params["depth"] == 3 and params["api_key"] == "<redacted>"
    assert (params["dataset"], params["setting.dataset"]) == ("toy_fraud", "own")
    written = b"".join(path.read_bytes() for path in (working_directory / "run").glob("*.*"))
    assert b"hunter2" not in written and b"opensesame" not in written


def test_sklearn_classifier_parameters_are_recorded():
    spec = {"name": "sklearn.tree.DecisionTreeClassifier", "max_depth": 2}
    settings = collect_settings(LearnerSpec.model_validate(spec))
    assert (settings["max_depth"], settings["criterion"]) == (2, "gini")
