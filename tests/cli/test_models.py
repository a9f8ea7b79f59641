"""The ship, score and export commands on data whose names contain formulas and markup."""

import csv

import numpy as np
import pandas as pd
import pytest

import distbench

FORMULA_COLUMN, MARKUP_COLUMN = "=cmd()", "<script>'k'"


@pytest.fixture
def frame(working_directory, run_cli):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({FORMULA_COLUMN: rng.normal(size=2000).round(3)})
    frame[MARKUP_COLUMN] = rng.choice(["007", "@a", "O'Neil", None], 2000)
    frame["y"] = (frame[FORMULA_COLUMN] > 2) | (
        (frame[FORMULA_COLUMN] > 1) & (frame[MARKUP_COLUMN] == "007")
    )
    frame.to_csv("data.csv", index=False)
    keys = ["--budgets", "10%", "--seeds", 0, "--serial", "--no-mlflow", "--out", "run"]
    learners = ["--learners", "steered_rules", "decision_tree", "sklearn.naive_bayes.GaussianNB"]
    run_cli("run", "--datasets", "data.csv", "--target", "y", *learners, *keys)
    return frame


def test_shipped_model_has_cross_validated_metrics_and_rule_counts(frame):
    shipped = distbench.ship("run", "steered_rules", "10%")
    model = distbench.load_model(shipped.path)
    fold_results = distbench.RunFolder("run").results.query("learner == 'steered_rules'")
    assert model.metadata["cross_validated"]["recall"] == pytest.approx(
        fold_results["recall"].mean()
    )
    fired = [distbench.decide(model, row, True)["reasons"] for row in frame.to_dict("records")]
    assert len(shipped.rules) >= 2
    for rule, alerts, precision, unique_positives in shipped.rules.itertuples(index=False):
        fires = np.array([rule in reasons for reasons in fired])
        assert (alerts, precision) == (fires.sum(), pytest.approx(frame["y"][fires].mean()))
        assert unique_positives == (frame["y"][[reasons == [rule] for reasons in fired]]).sum()
    assert distbench.ship("run", "steered_rules", 0.1).path == shipped.path


def test_score_matches_columns_by_name_and_keeps_text_as_text(frame, run_cli, working_directory):
    assert FORMULA_COLUMN in run_cli(
        "ship", "run", "--learner", "decision_tree", "--budget", "10%", "--out", "m"
    )
    expected = distbench.score_batch(distbench.load_model("m"), frame)
    frame[[MARKUP_COLUMN, FORMULA_COLUMN]].assign(extra=1).to_csv(
        "new.csv.gz", sep=";", decimal=",", index=False
    )
    run_cli(
        "score", "m", "new.csv.gz", "--copy", MARKUP_COLUMN, FORMULA_COLUMN, "--out", "scores.csv"
    )
    pd.testing.assert_frame_equal(pd.read_csv("scores.csv")[["score"]], expected[["score"]])
    for path in [working_directory / "scores.csv", *working_directory.glob("run/*.csv")]:
        with path.open(newline="") as file:
            assert not any(
                value.startswith(("=", "@")) for row in csv.reader(file) for value in row
            )
    assert "<script>'k'" not in (working_directory / "run/report.html").read_text()

    before = (working_directory / "scores.csv").read_bytes()
    frame.drop(columns=FORMULA_COLUMN).to_csv("short.csv", index=False)
    assert FORMULA_COLUMN in run_cli("score", "m", "short.csv", "--out", "scores.csv", code=2)
    assert (working_directory / "scores.csv").read_bytes() == before
    assert "would be lost" in run_cli("score", "m", "data.csv", "--out", "data.csv", code=2)


def test_ship_rejects_invalid_requests(frame, run_cli):
    def get_ship_error(learner, budget="10%"):
        return run_cli(
            "ship", "run", "--learner", learner, "--budget", budget, "--out", "m", code=2
        )

    assert "opaque" in get_ship_error("GaussianNB")
    assert "The run has: 10%" in get_ship_error("decision_tree", "5%")
    run_cli("ship", "run", "--learner", "decision_tree", "--budget", "10%", "--out", "m")
    assert "would be lost" in get_ship_error("steered_rules")
    frame.iloc[1:].to_csv("data.csv", index=False)
    assert "not the one that the run used" in get_ship_error("decision_tree")


def test_datasets_and_learners_commands_list_entries(run_cli):
    assert "mammography" in run_cli("datasets")
    assert "iguanas" in run_cli("learners")
    assert "passed" in run_cli("learners", "--check", "decision_tree")


def test_an_error_that_names_a_key_also_names_its_flag(run_cli, working_directory):
    (working_directory / "a.csv").write_text("1,0\n2,1\n3,0\n")
    output = run_cli("run", "--datasets", "a.csv", "--target", "last", code=2)
    assert output.endswith("On the command line: --no-header, --header.\n")
    (working_directory / "c.yaml").write_text("datasets: [{path: a.csv, target: last}]")
    assert "command line" not in run_cli("run", "c.yaml", code=2)
