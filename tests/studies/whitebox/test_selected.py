import copy
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import brier_score_loss, roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import DecisionTreeClassifier

from distbench.core.errors import InputError, RunError
from distbench.data.guard import LeakError, LeakGuard
from distbench.studies.whitebox import steps
from distbench.studies.whitebox.fitting import ceiling
from distbench.studies.whitebox.partitions import SelectionDesign, make_partitions
from distbench.studies.whitebox.selected import compile_selected

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def record_calls(monkeypatch, owner, name):
    """Wrap `owner.name`, and return the list to which each call's arguments are appended."""
    calls, original = [], getattr(owner, name)

    def record_call(*args, **options):
        calls.append(args)
        return original(*args, **options)

    monkeypatch.setattr(owner, name, record_call)
    return calls


def test_report_metrics_match_artifact_scores(reported_selection, loans):
    result, metrics = reported_selection
    X, y = (part.take(result.partitions.report, axis=0) for part in loans)
    scored = result.artifact.score(X)
    assert metrics["gini"] == pytest.approx(2 * roc_auc_score(y, scored["score"]) - 1, abs=1e-6)
    assert metrics["brier"] == pytest.approx(brier_score_loss(y, scored["probability"]), abs=1e-6)
    for ratio, reference in (("retention_pct", "ceiling_gini"), ("floor_ratio_pct", "floor_gini")):
        assert metrics[ratio] == pytest.approx(100 * metrics["gini"] / metrics[reference], abs=1e-3)
        assert metrics[f"{ratio}_low"] < metrics[ratio] < metrics[f"{ratio}_high"]
    assert (metrics["report_rows"], metrics["report_events"]) == (len(y), y.sum())
    provenance = result.artifact.document["provenance"]
    assert provenance["report"]["gini"] == metrics["gini"]
    assert provenance["ceiling"]["kind"] == "unsearched"
    assert metrics["artifact_hash"] == result.artifact.hash


def test_report_partition_is_read_once_and_only_by_report(monkeypatch, loans, quick_settings):
    guard_calls = record_calls(monkeypatch, LeakGuard, "rows")
    result = compile_selected(*loans, **quick_settings)
    assert {part for call in guard_calls for part in call[1:]} == {"fit", "select"}
    result_copy, initial_hash = copy.copy(result), result.artifact.hash
    guard_calls.clear()
    result.report()
    assert [call[1:] for call in guard_calls] == [("report",)]
    assert result.artifact.hash != initial_hash
    for instance in (result, result_copy):
        with pytest.raises(RunError, match="only once"):
            instance.report()


def test_fold_containing_report_rows_raises_leak_error(monkeypatch, loans, quick_settings):
    monkeypatch.setattr(
        SelectionDesign,
        "get_round_indices",
        lambda self, _: (self.partitions.fit, self.partitions.report),
    )
    with pytest.raises(RunError, match=f"{LeakError.__name__}.*belongs to report"):
        compile_selected(*loans, **quick_settings)


@pytest.mark.parametrize("min_events", [0, 1000])
def test_report_rows_do_not_affect_selection_or_artifact(min_events, loans, quick_settings):
    X, y = loans
    parts = make_partitions(y)
    other_X, other_y = X.copy(), y.copy()
    other_y[parts.report] = ~y[parts.report]
    other_X.loc[parts.report, ["age", "region"]] = [99.0, "abroad"]
    settings = quick_settings | {
        "partitions": parts,
        "min_select_events": min_events,
        "cross_fits": 3,
    }
    settings["grid"] = {"alpha": 0.5, "trees": [8, 24], "depth": 2}
    first, second = (
        compile_selected(X, y, **settings),
        compile_selected(other_X, other_y, **settings),
    )
    assert first.selection_curve.equals(second.selection_curve)
    assert first.artifact.document == second.artifact.document
    assert any("nested cross-validation" in note for note in first.notes) == bool(min_events)


def test_the_ceiling_is_searched_once_on_fit_then_only_refit(monkeypatch, loans, quick_settings):
    monkeypatch.setattr("distbench.training.boosting.search.MAX_ROUNDS", 15)
    searches, fits = (
        record_calls(monkeypatch, ceiling, "search_hyperparameters"),
        record_calls(monkeypatch, ceiling._LightGbmCeiling, "fit"),
    )
    result = compile_selected(*loans, **quick_settings | {"ceiling": None})
    result.report()
    assert [len(call[0]) for call in searches] == [len(result.partitions.fit)]
    # Five cross-fits on four fifths of Fit, and one refit for the evaluation on Report.
    assert sorted(len(rows) for _, rows, _ in fits) == pytest.approx([1200] * 5 + [2000], abs=3)
    assert result.artifact.document["provenance"]["ceiling"]["kind"] == "searched"


def test_a_factory_is_called_once_and_its_best_estimator_is_refit(
    monkeypatch, loans, quick_settings
):
    searches = record_calls(monkeypatch, GridSearchCV, "fit")
    fits = record_calls(monkeypatch, DecisionTreeClassifier, "fit")

    def factory(X, y, sample_weight):
        model = make_pipeline(FunctionTransformer(lambda X: X[["age"]]), DecisionTreeClassifier())
        search = GridSearchCV(model, {"decisiontreeclassifier__max_depth": [2]}, cv=2)
        return search.fit(X, y, decisiontreeclassifier__sample_weight=sample_weight)

    result = compile_selected(*loans, weight=loans[0].age, **quick_settings | {"ceiling": factory})
    assert [len(call[1]) for call in searches] == [len(result.partitions.fit)]
    # Three fits are the search's own.
    assert [call[0].max_depth for call in fits] == [2] * (3 + 6)
    assert result.artifact.document["provenance"]["ceiling"]["kind"] == "factory"


def test_user_predictions_serve_as_ceiling_and_are_recorded_as_asserted(loans, quick_settings):
    X, y = loans
    predictions = np.where(X.age < 40, 0.6, 0.1)
    settings = {"ceiling": predictions, "grid": {"alpha": 0, "trees": 8}, "floor": 0.01}
    result = compile_selected(X, y, **quick_settings | settings)
    metrics, report = result.report(), result.partitions.report
    assert list(result.artifact.inputs) == ["age"]
    assert metrics["ceiling_gini"] == pytest.approx(
        2 * roc_auc_score(y[report], predictions[report]) - 1, 1e-4
    )
    assert (metrics["floor_gini"], metrics["floor_ks"]) == (0.01, None)
    assert result.artifact.document["provenance"]["soft_targets"]["cross_fitted"] == "asserted"


def test_model_below_floor_requires_allow_below_floor(loans, quick_settings):
    settings = quick_settings | {"floor": 0.99, "grid": {"alpha": 1, "trees": 8}}
    with pytest.warns(UserWarning, match="below the floor's 0.9900"):
        stopped = compile_selected(*loans, **settings)
    assert stopped.artifact is None
    with pytest.raises(RunError, match="allow_below_floor"):
        stopped.report()
    allowed = compile_selected(*loans, **settings, allow_below_floor=True)
    assert allowed.artifact.document["provenance"]["floor"]["passed"] is False


def test_weights_correct_down_sampling_and_are_scale_invariant(loans, quick_settings):
    X, y = loans
    weight = np.where(y, 1.0, 8.0)
    result = compile_selected(X, y, weight=weight, **quick_settings, allow_below_floor=True)
    scored = result.artifact.score(X)
    assert np.average(scored["probability"], weights=weight) == pytest.approx(
        np.average(y, weights=weight), 0.1
    )
    metrics, report_indices = result.report(), result.partitions.report
    auc = roc_auc_score(
        y[report_indices], scored["score"][report_indices], sample_weight=weight[report_indices]
    )
    assert metrics["gini"] == pytest.approx(2 * auc - 1, abs=1e-6)
    assert max(metrics["ceiling_brier"], metrics["floor_brier"]) < 1.2 * metrics["brier"]
    scaled = compile_selected(
        X.assign(w=weight * 64), y, weight="w", **quick_settings, allow_below_floor=True
    )
    assert scaled.artifact.document["trees"] == result.artifact.document["trees"]


def test_both_bootstraps_resample_groups(monkeypatch, loan_factory, quick_settings):
    from distbench.metrics import bootstrap

    X, y = loan_factory(600)
    resample_calls = record_calls(monkeypatch, bootstrap, "iter_resample_counts")
    group = np.repeat(np.arange(600), 4)
    compile_selected(
        X.iloc[group], y[group], group=group, **quick_settings, allow_below_floor=True
    ).report()
    assert [len(set(call[1])) for call in resample_calls] == pytest.approx([120, 120], abs=2)


def test_the_seed_changes_the_fits_on_the_same_partitions(loans, quick_settings):
    settings = quick_settings | {
        "partitions": make_partitions(loans[1]),
        "grid": {"alpha": 1, "trees": 30},
    }
    first, second = (compile_selected(*loans, seed=seed, **settings) for seed in (0, 1))
    assert first.artifact.document["trees"] != second.artifact.document["trees"]


def test_keep_retains_an_identifier_like_column(loans, quick_settings):
    X, y = loans
    result = compile_selected(
        X.assign(loan_id=np.arange(len(y))), y, keep=["Loan_ID"], **quick_settings
    )
    assert not any("loan_id" in note for note in result.notes)


def test_an_array_keeps_its_positions_when_a_column_is_left_out(loans, quick_settings):
    X, y = loans
    values = np.c_[np.ones(len(y)), X.drop(columns="region")]
    result = compile_selected(values, y.astype(int), **quick_settings)
    named = pd.DataFrame(values).add_prefix("x")
    assert result.artifact.score(values).equals(result.artifact.score(named))
    assert "'x0' is left out: constant." in result.notes


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"celing": None}, "nearest is 'ceiling'"),
        ({"grid": {"alpha": [2]}}, "grid.alpha"),
        ({"monotone": {"agee": 1}}, "nearest is 'age'"),
        ({"monotone": {"region": 1}}, "has no order"),
        ({"missing": "reject"}, "'debt ratio' has missing values"),
        ({"ceiling": [0.5]}, "one value for each of the 2,500 rows"),
        ({"ceiling": {"max_depth": 3, "predictions": "age"}}, "Give one of"),
        ({"ceiling": {"predictions": "age"}}, "probabilities from 0 to 1"),
        ({"weight": np.zeros(2500)}, "above 0"),
    ],
)
def test_invalid_input_is_rejected_before_fitting(options, message, monkeypatch, loans):
    monkeypatch.delattr(steps, "make_guard")
    with pytest.raises(InputError, match=message):
        compile_selected(*loans, **options)


@pytest.mark.parametrize(
    ("min_seconds", "threads", "options", "serial"),
    [
        (8, "", {}, True),
        (0, "", {}, False),
        (0, "1", {}, True),
        (0, "", {"workers": 1}, True),
        (0, "", {"ceiling": lambda X, y: None}, True),
    ],
)
def test_ray_starts_by_default_only_above_the_cost_threshold(
    min_seconds, threads, options, serial, loans, monkeypatch
):
    def raise_serial_flag(workers, serial, preload):
        raise StopIteration(serial)

    monkeypatch.setenv("OMP_NUM_THREADS", threads)
    monkeypatch.delitem(sys.modules, "ray", raising=False)
    for name, value in {
        "_MIN_SECONDS_FOR_RAY": min_seconds,
        "Engine": raise_serial_flag,
        "count_usable_cores": lambda: 2,
    }.items():
        monkeypatch.setattr(f"distbench.studies.whitebox.selected.{name}", value)
    with pytest.raises(StopIteration) as stopped:
        compile_selected(*loans, **options)
    assert stopped.value.value is serial
