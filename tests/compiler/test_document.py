import lightgbm
import numpy as np
import pytest

from distbench.compiler.calibration import SCALE, build_band_table, fit_calibration_line
from distbench.compiler.document import build_artifact_document, compile_trees
from distbench.compiler.nodes import quantize_trees, simplify_splits
from distbench.compiler.recipe import Recipe
from distbench.data.arguments import build_rows
from distbench.data.synthetic import reference_data
from distbench.model.artifact.runtime import Artifact, decide
from distbench.model.artifact.schema import iter_splits
from distbench.studies.whitebox.config import Grid
from distbench.studies.whitebox.fitting.grid import score_grid
from distbench.studies.whitebox.fitting.training import bin_standalone_rows, train_whitebox


@pytest.mark.parametrize("backend", ["hist", "classic"])
def test_the_artifact_is_the_float_model_within_the_rounding(backend, loans):
    X, y = loans
    X = X.assign(late=X.late.mask(y & (X.age > 60)).replace(3.0, np.inf))
    trees = train_whitebox(X, y, trees=30, backend=backend)
    scores = compile_trees(trees, X, y).score(X)["score"]
    assert np.abs(scores - SCALE * trees.score(X)).max() <= 30 / 2


def test_attribution_is_tree_shap_within_the_rounding():
    X, y = reference_data(2000, columns=5)
    params = {"objective": "binary", "max_depth": 2, "verbosity": -1, "num_threads": 1}
    booster = lightgbm.train(params | {"learning_rate": 0.5}, lightgbm.Dataset(X, y), 40)
    artifact = compile_trees(booster, X, y)
    assert artifact.tables.pairs
    shap = SCALE * booster.predict(X[:100], pred_contrib=True)
    for row, expected in zip(X[:100].to_dict("records"), shap, strict=True):
        actual = decide(artifact, row, explain=True)
        attributions = [*(actual["attribution"][name] for name in X), actual["baseline"]]
        assert attributions == pytest.approx(expected, abs=12)


@pytest.mark.parametrize("weights", [[1], [2], [1, 3, 10]])
def test_each_split_records_the_share_of_its_weight_that_goes_left(weights):
    X, y = reference_data(2000, columns=5)
    weight = np.random.default_rng(0).choice(weights, len(y))
    artifact = compile_trees(train_whitebox(X, y, trees=5, depth=3), X, y, weight=weight)
    pending = [(tree, X.assign(weight=weight)) for tree in artifact.document["trees"]]
    for node, rows in pending:
        if isinstance(node, dict):
            left = rows[node["input"]] <= node["threshold"]
            assert node["left_ppm"] == round(1e6 * rows.weight[left].sum() / rows.weight.sum())
            pending += [(node["left"], rows[left]), (node["right"], rows[~left])]
    assert len(pending) > 5 * 7


def test_simplified_thresholds_are_short_and_preserve_training_scores(loans):
    rows, trees = build_rows(*loans), train_whitebox(*loans, trees=30)
    plain, simplified = (
        Artifact.from_document(build_artifact_document(nodes, trees, rows, Recipe(), {}))
        for nodes in (
            quantize_trees(trees.trees),
            simplify_splits(quantize_trees(trees.trees), rows),
        )
    )
    assert simplified.score(rows.X).equals(plain.score(rows.X))
    ages = [
        split["threshold"]
        for split in iter_splits(simplified.document["trees"])
        if split["input"] == "age"
    ]
    assert {threshold % 1 for threshold in ages} == {0.5}
    # No age was missing in training: LightGBM would read one as 0, the youngest of all.
    typical = simplified.score(rows.X.assign(age=rows.X.age.median()))
    assert simplified.score(rows.X.assign(age=np.nan)).equals(typical)


@pytest.mark.parametrize("recipe", [Recipe(), Recipe(calibration="step", precision="float32")])
def test_grid_prefix_scores_match_compiled_artifacts(recipe, loans, loan_factory):
    train, held_out = build_rows(*loans), build_rows(*loan_factory(500, seed=1))
    actual = score_grid(
        train,
        held_out,
        1.0,
        None,
        Grid(trees=(5, 25)),
        recipe,
        0,
        bin_standalone_rows(train, recipe),
    )
    assert len(actual) == 4
    for configuration, scored in actual.items():
        trees = train_whitebox(*loans, trees=configuration.trees, depth=configuration.depth)
        artifact_document = build_artifact_document(
            simplify_splits(quantize_trees(trees.trees), train), trees, train, recipe, {}
        )
        expected = Artifact.from_document(artifact_document).score(held_out.X)
        assert scored.score.tolist() == expected["score"].tolist()
        assert scored.ppm.tolist() == expected["probability_ppm"].tolist()
        assert scored.band.tolist() == expected["band"].tolist()


def test_calibration_recovers_true_line_and_slope_is_non_negative():
    rng = np.random.default_rng(0)
    scores = rng.integers(-4000, 4000, 50_000)
    y, weight = rng.logistic(size=50_000) < 0.6 * scores / SCALE - 1, np.ones(50_000)
    assert fit_calibration_line(scores, y, weight) == pytest.approx((0.6, -1), abs=0.03)
    assert fit_calibration_line(scores, y, np.where(y, 1, np.e)) == pytest.approx(
        (0.6, -2), abs=0.03
    )
    assert fit_calibration_line(-scores, y, weight)[0] == 0


def test_ties_leave_fewer_bands_and_none_is_empty():
    assert build_band_table(np.arange(100), np.ones(100), 4)["edges"] == [25, 50, 75]
    tied = np.r_[0, np.ones(79, int), np.arange(2, 22)]
    assert build_band_table(tied, np.ones(100), 10)["edges"] == [2, 12]
    assert build_band_table(np.zeros(100, int), np.ones(100), 10)["edges"] == []
