"""Run directories and model files that earlier releases wrote. They are never regenerated."""

from pathlib import Path

import pytest
from sklearn.metrics import roc_auc_score

import distbench
from distbench.config import parse_config

STORED = Path(__file__).parent
VERSIONS = sorted(STORED.glob("v*"))
RUNS = sorted(path.parent for path in STORED.glob("v*/*/manifest.json"))
ARTIFACTS = sorted(path for run in RUNS if run.name != "rules" for path in run.glob("models/*"))
TABLE = distbench.smoke_table("toy_fraud")


@pytest.mark.parametrize("run", RUNS, ids=lambda path: str(path.relative_to(STORED)))
def test_stored_run_has_parsable_config_and_report(run, run_cli, working_directory):
    study = "rules" if run.name == "rules" else "whitebox"
    assert parse_config(distbench.RunFolder(run).manifest()["config"]).study == study
    run_cli("report", run, "--out", "report")
    assert "toy_fraud" in (working_directory / "report/report.html").read_text()


@pytest.mark.parametrize("version", VERSIONS)
def test_stored_rule_models_reproduce_alerts(version):
    run = distbench.RunFolder(version / "rules")
    test = TABLE.loc[run.table("splits").query("fold == 0 and part == 'test'")["row"]]
    models = [distbench.load_model(path) for path in run.path.glob("models/*.json")]
    assert len({model.model.kind for model in models}) == 5
    for model in models:
        expected = run.table("alerts").query("fold == 0 and learner == @model.metadata['learner']")
        flagged = distbench.score_batch(model, test).query("alert == 1").index
        assert sorted(flagged) == sorted(expected["row"])


@pytest.mark.parametrize("path", ARTIFACTS, ids=lambda path: str(path.relative_to(STORED)))
def test_stored_artifact_reproduces_gini(path):
    run, model = distbench.RunFolder(path.parents[1]), distbench.load_model(path)
    report = TABLE.loc[run.table("splits").query("part == 'report'")["row"]]
    scores = model.direction * distbench.score_batch(model, report)["score"]
    gini = 2 * roc_auc_score(report["fraud"] == "yes", scores) - 1
    expected = run.results["floor_gini" if "floor" in path.name else "gini"].item()
    assert gini == pytest.approx(expected, abs=1e-5)
