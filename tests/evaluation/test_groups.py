"""Groups depend only on a column's values, and `min_impact_ratio` applies to each large one."""

import numpy as np
import pandas as pd
import pytest

from distbench import evaluate
from distbench.workflow import evaluation

LIMIT_FLAGS = ("--protected", "segment", "--limits", "min_impact_ratio=0.8")


@pytest.fixture
def evaluate_groups(run_cli, working_directory):
    (working_directory / "rule.sql").write_text("amount > 80")

    def run_command(segments, is_alert, *flags, code):
        frame = pd.DataFrame({"segment": segments, "amount": np.where(is_alert, 90, 10)})
        frame.to_csv("new.csv", index=False)
        run_cli("evaluate", "rule.sql", "new.csv", "--no-mlflow", "--out", "out", *flags, code=code)
        return pd.read_csv("out/groups.csv", dtype={"group": str}).set_index("group")

    return run_command


@pytest.mark.parametrize("kind", ["numbers", "text"])
def test_groups_do_not_depend_on_row_order(kind, working_directory, monkeypatch):
    monkeypatch.setattr(evaluation, "_CHUNK_ROWS", 3_000)
    (working_directory / "rule.sql").write_text("amount > 80")
    rng = np.random.default_rng(0)
    segments = np.sort(np.r_[rng.integers(0, 9_000, 8_000), np.repeat([9_001, 9_002], 500)])
    frame = pd.DataFrame({"segment": segments, "amount": rng.integers(100, size=len(segments))})
    if kind == "text":
        frame["segment"] = "z" + frame.segment.astype(str)
    ordered, shuffled = (
        evaluate("rule.sql", rows, protected="segment").tables["groups"]
        for rows in (frame, frame.sample(frac=1, random_state=0))
    )
    pd.testing.assert_frame_equal(ordered, shuffled)
    row_counts = ordered.set_index("group").rows
    if kind == "text":
        assert row_counts["z9001"] == row_counts["z9002"] == 500
    else:
        assert row_counts.tolist() == pytest.approx([2_250] * 4, abs=5)
        for band, row_count in row_counts.items():
            assert row_count == frame.segment.between(*map(int, band.split(" to "))).sum()


@pytest.mark.parametrize(
    ("word", "group"), [("unknown", "(missing)"), (".", "(missing)"), ("forty", "(others)")]
)
def test_non_numeric_value_keeps_numeric_bands(evaluate_groups, word, group):
    ages = np.arange(2_400) % 60 + 20
    groups = evaluate_groups([word, *ages], [False, *(ages >= 70)], *LIMIT_FLAGS, code=1)
    assert groups.index.tolist() == ["20 to 34", "35 to 49", "50 to 64", "65 to 79", group]
    assert groups.impact_ratio["65 to 79"] == pytest.approx(1 / 3)


@pytest.mark.parametrize(("code_count", "flags"), [(16, ()), (30, ("--categorical", "segment"))])
def test_each_numeric_code_is_a_group(evaluate_groups, code_count, flags):
    codes = np.arange(120 * code_count) % code_count
    is_alert = (codes == code_count - 1) & (np.arange(len(codes)) < len(codes) / 2)
    groups = evaluate_groups(codes, is_alert, *LIMIT_FLAGS, *flags, code=1)
    assert groups.index.tolist() == list(map(str, range(code_count)))
    assert groups.impact_ratio.iloc[-1] == 0.5


@pytest.mark.parametrize("group", ["(missing)", "(others)"])
def test_limit_applies_to_missing_and_pooled_groups(evaluate_groups, group):
    values = [None] * 400 if group == "(missing)" else [f"name {n}" for n in range(400)]
    groups = evaluate_groups(
        ["F", "M"] * 400 + values, np.arange(1_200) >= 1_000, *LIMIT_FLAGS, code=1
    )
    assert groups.impact_ratio.to_dict() == {"F": 1, "M": 1, group: 0.5}


def test_categorical_codes_are_separate_groups_in_study_and_evaluation(run_cli, payments):
    frame = payments(3_000, 0).drop(columns="day").assign(region=np.arange(3_000) % 25)
    frame.to_csv("train.csv", index=False)
    roles = ("--target", "fraud", "--protected", "region", "--categorical", "region")
    study = ("--learners", "decision_tree", "--budgets", "5%", "--seeds", 0, "--folds", 2)
    run_cli(
        "run", "--datasets", "train.csv", *roles, *study, "--serial", "--no-mlflow", "--out", "run"
    )
    run_cli("ship", "run", "--learner", "decision_tree", "--budget", "5%", "--out", "model.json")
    expected = list(map(str, range(25)))
    assert pd.read_parquet("run/groups.parquet").group.tolist() == expected
    assert evaluate("model.json", "train.csv").tables["groups"].group.tolist() == expected
