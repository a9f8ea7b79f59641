from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from distbench.data.arguments import build_dataset
from distbench.engine.runner import Engine
from distbench.metrics.discrimination import compute_gini
from distbench.model.artifact.runtime import Artifact
from distbench.studies.whitebox.config import WhiteboxSettings, default_grid
from distbench.studies.whitebox.plan import build_excluded_results, build_whitebox_graph
from distbench.studies.whitebox.selected import compile_selected


@pytest.fixture(scope="module")
def dataset(loans):
    return build_dataset(*loans, {})[0]


def run_study(dataset, seeds=(0,), workers=None, **settings):
    with Engine(workers, serial=workers is None) as engine:
        (output,) = engine.run([build_whitebox_graph(dataset, WhiteboxSettings(**settings), seeds)])
    return output


def test_study_tables_are_complete_and_artifact_matches_compile_selected(
    dataset, loans, quick_settings
):
    output = run_study(dataset, (0, 1), **quick_settings)
    results, curve = output.tables["results"], output.tables["selection_curve"]
    assert results["status"].tolist() == ["ok", "ok"]
    assert set(results.columns[results.isna().any()]) == {
        "max_lines",
        "pairs",
        "incumbent",
        "incumbent_gini",
    }
    assert [output.models[key]["hash"] for key in results["model"]] == list(
        results["artifact_hash"]
    )
    key_columns = ["seed", "alpha", "trees", "depth"]
    assert (
        curve[curve["selected"]][key_columns].to_numpy().tolist()
        == results[key_columns].to_numpy().tolist()
    )
    assert output.tables["bands"].groupby("seed")["rows"].sum().tolist() == list(
        results["report_rows"]
    )
    sizes = {name: len(output.tables[name]) for name in ("selection_curve", "checks", "splits")}
    assert sizes == {"selection_curve": 16, "checks": 22, "splits": 5000}
    direct = compile_selected(*loans, seed=1, **quick_settings)
    assert direct.report()["artifact_hash"] == results["artifact_hash"][1]


def test_worker_count_does_not_affect_results(dataset, quick_settings):
    serial, *on_ray = (
        run_study(dataset, workers=workers, **quick_settings) for workers in (None, 1, 2)
    )
    for output in on_ray:
        assert output.models == serial.models != {}
        assert output.tables["selection_curve"].equals(serial.tables["selection_curve"])


def test_default_grid_size_and_alpha_one_has_no_teacher_dependencies(dataset):
    grid = default_grid()
    assert len(grid.alpha) * len(grid.trees) * len(grid.depth) == 40
    tasks = build_whitebox_graph(dataset, WhiteboxSettings(min_select_events=0), [0]).tasks
    teachers = {task.name: len(task.args[-1]) for task in tasks if task.name.startswith("grid")}
    assert teachers.pop("grid at alpha 1, seed 0") == 0
    assert list(teachers.values()) == [5] * 4


def test_monotone_constraints_apply_unless_varied_in_grid(dataset, quick_settings):
    constrained = run_study(dataset, **quick_settings, monotone={"age": "increasing"})
    assert constrained.tables["selection_curve"]["monotone"].all()
    axis = {"grid": quick_settings["grid"] | {"monotone": [False, True]}}
    output = run_study(dataset, **quick_settings | axis, monotone={"age": "increasing"})
    assert output.tables["selection_curve"]["monotone"].value_counts().tolist() == [8, 8]
    assert not output.tables["results"]["monotone"][0]
    assert "does not enforce the `monotone` directions" in output.warnings[0]


def test_unsuccessful_seed_yields_status_and_error(dataset, quick_settings):
    gated = run_study(dataset, **quick_settings, floor=0.99)
    failed = run_study(dataset, **quick_settings | {"ceiling": {"factory": "operator:eq"}})
    excluded_output = build_excluded_results(WhiteboxSettings(), [0], "too few positives")
    for output, status, error in (
        (gated, "below_floor", "is below the floor's 0.9900"),
        (failed, "failed", "ceiling search: "),
        (excluded_output, "excluded", "too few positives"),
    ):
        (row,) = output.tables["results"].to_dict("records")
        assert (row["status"], output.models) == (status, {})
        assert error in row["error"]
        assert output.tables["results"].dtypes.equals(gated.tables["results"].dtypes)
    assert gated.tables["results"][["gini", "report_events"]].isna().all(axis=None)


def test_floor_is_saved_when_it_outperforms_the_model(dataset, quick_settings):
    output = run_study(dataset, **quick_settings | {"grid": {"alpha": 1, "trees": 1, "depth": 1}})
    (row,) = output.tables["results"].to_dict("records")
    assert row["status"] == "below_floor" and "saved instead" in row["error"]
    assert list(output.models) == [row["model"]] == [row["floor_model"]]
    floor = Artifact.from_document(output.models[row["model"]])
    assert row["floor_lines"] == len(floor.to_scorecard()) == len(output.tables["floor_scorecard"])
    assert compute_gini(dataset.y, floor.score(dataset.X)["score"].to_numpy()) > row["select_gini"]


def test_floor_replaces_card_only_within_max_lines(dataset, quick_settings):
    settings = quick_settings | {"grid": {"alpha": 1, "lines": 2, "pairs": False}}
    output = run_study(dataset, **settings, max_lines=2)
    (row,) = output.tables["results"].to_dict("records")
    assert row["status"] == "ok" and row["select_gini"] < row["select_floor_gini"]
    assert Artifact.from_document(output.models[row["model"]]).line_count == 2 < row["floor_lines"]
    assert f"the floor has {row['floor_lines']} lines, more than" in output.warnings[0]
    within_limit = run_study(dataset, **settings, max_lines=row["floor_lines"]).tables["results"]
    assert within_limit["status"][0] == "below_floor"


def test_forward_validation_does_not_reward_period_specific_effects(quick_settings):
    rng = np.random.default_rng(0)
    day = np.sort(rng.integers(0, 400, 3000))
    y = rng.random(3000) < np.where(day // 40 % 2, 0.3, 0.02)
    X = pd.DataFrame({"season": day // 10 + rng.random(3000) / 2, "noise": rng.random(3000)})
    dated = build_dataset(X, y, {"keep": "season"}, date=pd.to_datetime(day, unit="D"))[0]
    settings = quick_settings | {"min_select_events": 300, "floor": 0.99}
    settings["grid"] = {"alpha": 0.5, "trees": 24, "depth": 2}
    forward, shuffled = (
        run_study(data, **settings).tables["results"].iloc[0]
        for data in (dated, replace(dated, date=None))
    )
    assert forward["selection"] == shuffled["selection"] == "nested"
    assert forward["select_gini"] < 0.2 < 0.35 < shuffled["select_gini"]


def test_floor_and_incumbents_are_evaluated_on_report(dataset, quick_settings):
    incumbents = {"debt": dataset.X["debt ratio"].to_numpy(), "truth": 800 - 300.0 * dataset.y}
    grouped = replace(dataset, incumbents=incumbents, protected={"region": dataset.X["region"]})
    output = run_study(grouped, **quick_settings | {"grid": {"alpha": 1, "trees": 24}})
    (row,) = output.tables["results"].to_dict("records")
    report = output.tables["splits"].query("part == 'report'")["row"].to_numpy()

    def compute_sklearn_gini(scores):
        return pytest.approx(2 * roc_auc_score(dataset.y[report], scores[report]) - 1, abs=1e-6)

    floor = Artifact.from_document(output.models[row["floor_model"]])
    assert row["floor_gini"] == compute_sklearn_gini(floor.score(dataset.X)["score"].to_numpy())
    assert floor.document["provenance"]["report"]["gini"] == row["floor_gini"]
    debt, truth = output.tables["incumbents"].itertuples()
    assert truth.higher_is_safer and not debt.higher_is_safer
    assert row["incumbent_gini"] == truth.gini == 1
    assert truth.lead_high < 0 < debt.lead_low < debt.lead < debt.lead_high
    assert output.tables["groups"]["rows"].sum() == len(report)
    assert len(output.tables["proxies"]) == dataset.X.shape[1]
