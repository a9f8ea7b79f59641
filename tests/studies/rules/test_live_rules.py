"""Live rules, fixed baselines and monetary metrics, from a config to shipped SQL."""

import io
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import distbench
from distbench.config import load_config
from distbench.core.errors import InputError
from distbench.data.dataset import Dataset
from distbench.studies.rules.live_rules import build_live_table
from distbench.workflow.planning import make_plan
from distbench.workflow.remote import bundle

LIVE = (
    "WHERE\n-- big\n(amount > 95 AND channel = 'web')\n-- vendor\nOR vendor > 990; -- as of May\n"
)
ROWS, DAYS = 6000, 60


def generate_payments(seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "day": pd.Timestamp("2026-01-01") + pd.to_timedelta(np.arange(ROWS) // 100, "D"),
            "amount": rng.uniform(0, 100, ROWS).round(2),
            "age": rng.integers(0, 1000, ROWS),
            "channel": rng.choice(["web", "shop"], ROWS),
            "vendor": rng.integers(0, 1000, ROWS),
            "gender": rng.choice(["F", "M"], ROWS),
            "cases": rng.integers(1, 3, ROWS),
        }
    )
    big = (frame.amount > 95) & (frame.channel == "web")
    fraud = (big | (frame.age < 25)) & (rng.random(ROWS) < 0.8) | (rng.random(ROWS) < 0.005)
    return frame.assign(raised=big | (frame.vendor > 990), fraud=fraud & (frame.vendor <= 990))


def build_config(directory, source=None, **keys):
    roles = {"target": "fraud", "date": "day", "amount": "amount", "weight": "cases"}
    roles |= {"drop": ["vendor", "raised"], "live_rules": directory / "live.sql"}
    return {
        "datasets": [{"path": directory / "payments.csv", **roles, **(source or {})}],
        "learners": ["frontier", "decision_tree", directory / "rival.sql"],
        "budgets": ["2/day", "5/day"],
        "seeds": [0],
        "review_cost": 4,
        "serial": True,
        "mlflow": False,
        "cache": False,
    } | keys


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("live")
    generate_payments().to_csv(directory / "payments.csv", index=False)
    (directory / "live.sql").write_text(LIVE)
    (directory / "rival.sql").write_text("age < 25 OR vendor < 50")
    return directory


@pytest.fixture(scope="module")
def run(data_directory):
    keys = {"monotone": {"age": "decreasing"}, "confidence": "80%", "out": data_directory / "run"}
    return distbench.run(build_config(data_directory, {"protected": "gender"}, **keys))


def test_metrics_match_alerts_and_splits(run):
    frame, splits, alerts = generate_payments(), run.table("splits"), run.table("alerts")
    assert splits["live"].tolist() == frame.raised[splits["row"]].tolist()
    assert len(run.results) == 18
    for result in run.results.itertuples():
        test = frame.loc[splits.query("fold == @result.fold and part == 'test'")["row"]]
        learner_alerts = alerts.query(
            "fold == @result.fold and learner == @result.learner and budget == @result.budget"
        )
        added, days = test.index.isin(learner_alerts["row"]), test.day.nunique()
        positives = test.cases * test.fraud
        value, cost = (positives * test.amount)[added].sum(), 4 * test.cases[added].sum()
        assert not test.raised[added].any()
        assert result.budget_rate == pytest.approx(result.budget * days / test.cases.sum())
        for name, expected in {
            "alert_rate": np.average(added, weights=test.cases),
            "recall": np.average(added, weights=positives),
            "live_recall": np.average(test.raised, weights=positives),
            "combined_recall": np.average(test.raised | added, weights=positives),
            "combined_alert_rate": np.average(test.raised | added, weights=test.cases),
            "alerts_a_day": test.cases[added].sum() / days,
            "value_caught": value,
            "cost": cost,
            "net_saving_a_day": (value - cost) / days,
        }.items():
            assert getattr(result, name) == pytest.approx(expected), name
        if result.learner == "rival":  # keeps its threshold, and reads a non-feature column
            assert (added == ((test.age < 25) | (test.vendor < 50)) & ~test.raised).all()
    days = run.table("periods").groupby(["learner", "budget"])["days"].sum()
    assert np.allclose(days, frame.day[splits.query("part == 'test'")["row"]].nunique())


def test_new_rules_target_positives_missed_by_live_rules(run):
    results = run.results.query("learner == 'frontier' and budget == 5")
    assert results["model_text"].str.contains("age <").all()
    assert results["combined_recall"].mean() > 0.8 > 0.55 > results["live_recall"].mean()


def test_report_lists_retirable_rules_and_marks_unconstrained_learners(run):
    page = " ".join((run.path / "report.html").read_text().split())
    for text in (
        "could be retired: vendor. That frees",
        "rival (fixed)",
        "decision_tree (not monotone)",
        "frontier, the only readable learner",
        "Net saving against budget",
        "Alerts a day over time",
        "Cost of confidence",
        "Decisions by gender",
    ):
        assert text in page
    frame, rules = generate_payments(), run.table("live").set_index("rule")
    is_exclusive = (frame.vendor > 990) & ~((frame.amount > 95) & (frame.channel == "web"))
    assert rules["retire"].to_dict() == {"big": False, "vendor": True}
    assert rules.at["vendor", "frees_a_day"] == pytest.approx(
        frame.cases[is_exclusive].sum() / DAYS
    )


def test_only_one_of_two_duplicate_rules_is_retired():
    y = np.arange(100) < 10
    dataset = Dataset(
        pd.DataFrame(index=range(100)), y, np.arange(100), live_rule_alerts={"a": y, "b": y}
    )
    table = build_live_table(dataset, None)
    assert table["only_it_catches"].tolist() == [0, 0]
    assert (table["retire"].sum(), table["loses"].sum()) == (1, 0)


def test_ship_writes_new_and_combined_rule_files(run, data_directory, run_cli):
    printed = run_cli(
        "ship", run.path, "--learner", "frontier", "--budget", "5/day", "--out", "m.json"
    )
    assert all(text in printed for text in ("With the live rules", "net saving", "80% confid"))
    later = generate_payments(1)
    new, text, combined = (
        distbench.load_model(name).score(later)["alert"]
        for name in ("m.json", "m-new.sql", "m-all.sql")
    )
    assert new.any() and new.equals(text)
    assert combined.tolist() == (new.astype(bool) | later.raised).tolist()
    assert "-- big\n(amount > 95 AND channel = 'web')" in Path("m-all.sql").read_text()

    # Both models were fitted on these rows, so neither may be ranked best on them.
    Path("edited.sql").write_text(Path("m-new.sql").read_text() + "OR age < 30\n")
    same_data_run = distbench.run(build_config(data_directory, learners=["m.json", "edited.sql"]))
    assert same_data_run.results["saw_rows"].all()
    assert "no readable model is in the running" in (same_data_run.path / "report.html").read_text()
    later.to_csv("later.csv", index=False)
    new_data_run = distbench.run(
        build_config(data_directory, {"path": "later.csv"}, learners=["m.json", "edited.sql"])
    )
    assert (
        not new_data_run.results["saw_rows"].any() and len(new_data_run.table("differences")) == 2
    )

    Path("m-new.sql").write_text("age < 1")
    assert "would be lost" in run_cli(
        "ship", run.path, "--learner", "frontier", "--budget", "5/day", "--out", "m.json", code=2
    )
    assert "finished model" in run_cli(
        "ship", run.path, "--learner", "rival", "--budget", "5/day", code=2
    )


def test_flag_column_and_rule_file_give_equal_results(data_directory, working_directory):
    keys = {"learners": ["decision_tree"], "max_rows": 5000}
    by_file, by_flag = (
        distbench.run(build_config(data_directory, source, **keys)).results.drop(columns="seconds")
        for source in ({}, {"live_rules": "raised"})
    )
    pd.testing.assert_frame_equal(by_file, by_flag)


def test_rule_files_affect_plan_id_and_are_bundled(run, data_directory, working_directory, run_cli):
    def compute_plan_id(directory):
        return make_plan(load_config(build_config(directory))).id

    study = load_config(build_config(data_directory))
    bundle.pack_bundle(working_directory / "bundle", make_plan(study), study, None)
    bundle.unpack_bundle(
        io.BytesIO((working_directory / "bundle").read_bytes()), working_directory / "head"
    )
    unpacked_study = bundle.relocate_config(study, working_directory / "head")
    assert all(file.is_relative_to(working_directory / "head") for file in unpacked_study.files)
    assert make_plan(unpacked_study).id == compute_plan_id(data_directory)

    for name in ("payments.csv", "live.sql", "rival.sql"):
        shutil.copy(data_directory / name, working_directory)
    ids = {compute_plan_id(data_directory), compute_plan_id(working_directory)}
    assert len(ids) == 1
    assert "Reproduced" in run_cli(
        "reproduce", run.path, "--data", working_directory, "--serial", "--no-mlflow"
    )
    for name in ("rival.sql", "live.sql"):
        (working_directory / name).write_text("age < 20")
        ids.add(compute_plan_id(working_directory))
    assert len(ids) == 3
    for command in (["reproduce"], ["ship", "--learner", "frontier", "--budget", "5/day"]):
        assert "live rules of 'payments' have changed" in run_cli(
            *command, run.path, "--data", working_directory, code=2
        )


@pytest.mark.parametrize(
    ("text", "source", "keys", "message"),
    [
        ("age < 5\nOR amont > 3", {}, {}, "Line 2: .*amont"),
        ("fraud", {}, {}, "reads the target"),
        ("TRUE", {}, {}, "miss no positive"),
        ("channel > 3", {}, {}, "mine.sql: .*channel"),
        ("FALSE", {"live_rules": "vendor"}, {}, "column of yes and no"),
        ("FALSE", {"amount": None}, {}, "`review_cost` needs an `amount`"),
        ("FALSE", {}, {"monotone": {"channel": "increasing"}}, "has no order"),
        ("FALSE", {}, {"budgets": ["0.1%"], "confidence": 0.99}, "too few to keep alerts"),
        ("FALSE", {}, {"learners": [{"name": "mine.sql", "depth": 2}]}, "takes only a `label`"),
    ],
)
def test_invalid_input_is_rejected_with_cause(
    data_directory, working_directory, text, source, keys, message
):
    Path("mine.sql").write_text(text)
    with pytest.raises(InputError, match=message):
        make_plan(
            load_config(build_config(data_directory, {"live_rules": "mine.sql"} | source, **keys))
        )


def test_a_run_on_a_frame_ships_from_that_frame(data_directory, working_directory):
    frame = generate_payments()
    run = distbench.run(
        build_config(data_directory, {"path": None, "frame": frame}, learners=["decision_tree"])
    )
    for data, message in ((None, "pass it again"), (generate_payments(1), "not the one")):
        with pytest.raises(InputError, match=message):
            distbench.ship(run, "decision_tree", "5/day", data=data)
    assert distbench.ship(run, "decision_tree", "5/day", data=frame).path.exists()


def test_live_rules_with_dates_equal_dropping_flagged_rows(data_directory):
    frame = generate_payments()
    rest = frame[~frame.raised]
    rest.to_csv(data_directory / "rest.csv", index=False)
    flagged = []
    for rows, source in (
        (frame, {}),
        (rest, {"path": data_directory / "rest.csv", "live_rules": None}),
    ):
        keys = {
            "learners": ["frontier"],
            "budgets": ["3/day"],
            "out": data_directory / f"{len(rows)}",
        }
        alerts = distbench.run(build_config(data_directory, source, **keys)).table("alerts")
        flagged.append(rows.index[alerts["row"]].tolist())
    assert flagged[0] == flagged[1] != []
