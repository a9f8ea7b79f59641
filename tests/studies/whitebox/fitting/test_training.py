import lightgbm
import numpy as np
import pytest
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier

from distbench.compiler.extraction import extract_trees
from distbench.core.errors import InputError
from distbench.data.synthetic import reference_data
from distbench.metrics.discrimination import compute_gini
from distbench.studies.whitebox.fitting import training
from distbench.studies.whitebox.fitting.training import train_whitebox
from distbench.training.boosting import binned
from distbench.training.cards.logistic import sigmoid

BACKENDS = ["hist", "classic"]


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_prefix_equals_a_separate_fit(backend, loans):
    X, y = loans
    target = 0.5 * y + 0.1
    longest = train_whitebox(X, target, trees=40, backend=backend)
    for count in (5, training.GREEDY_TREES + 5):
        assert (
            train_whitebox(X, target, trees=count, backend=backend).trees == longest.trees[:count]
        )


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_loss_is_log_loss_on_the_weighted_soft_target(backend):
    x = np.repeat([0.0, 1.0], 400)
    target = np.where(x == 0, 0.1, np.tile([0.2, 0.9], 400))
    weight = np.tile([3.0, 1.0], 400)
    trees = train_whitebox(x[:, None], target, weight=weight, trees=25, depth=1, backend=backend)
    probabilities = sigmoid(trees.score(training.to_frame([[0.0], [1.0]])))
    assert probabilities == pytest.approx([0.1, 0.375], abs=0.003)


def test_thread_count_does_not_affect_trees(loans, monkeypatch):
    X, y = loans
    single = train_whitebox(X, y, trees=25)
    monkeypatch.setattr(binned, "_MIN_VALUES_FOR_THREADS", 0)
    assert training.bin_standalone_rows(training.build_rows(X, y), training.Recipe()).threads == 0
    assert train_whitebox(X, y, trees=25) == single


def test_random_thresholds_start_after_the_greedy_trees_and_find_a_pure_interaction(monkeypatch):
    X, y = reference_data(12_000, columns=10)
    mixed = train_whitebox(X[:6000], y[:6000], trees=160)
    start = training.GREEDY_TREES
    monkeypatch.setattr(training, "GREEDY_TREES", 160)
    greedy = train_whitebox(X[:6000], y[:6000], trees=160)
    assert mixed.trees[:start] == greedy.trees[:start]
    assert compute_gini(y[6000:], mixed.score(X[6000:])) > compute_gini(
        y[6000:], greedy.score(X[6000:])
    )


def test_extracted_trees_match_library_log_odds(loans):
    X, y = loans
    categorical_X = X.astype({"region": "category"})
    model = lightgbm.LGBMClassifier(n_estimators=8, max_depth=3, n_jobs=1, verbose=-1).fit(
        categorical_X, y
    )
    trees = extract_trees(model, names=list(X))
    assert trees.score(X) == pytest.approx(model.predict(categorical_X, raw_score=True))
    assert extract_trees(trees) is trees
    numeric_X = X.drop(columns="region").fillna(0)
    model = GradientBoostingClassifier(n_estimators=8).fit(numeric_X, y)
    assert extract_trees(model).score(numeric_X) == pytest.approx(
        model.decision_function(numeric_X)
    )


def test_unsupported_models_and_targets_are_rejected(loans):
    X, y = loans[0][["age"]], loans[1]
    regressor = lightgbm.LGBMRegressor(n_estimators=1, n_jobs=1, verbose=-1)
    for model in (RandomForestClassifier(1), regressor):
        with pytest.raises(InputError, match="log-"):
            extract_trees(model.fit(X, y))
    with pytest.raises(InputError, match="probabilities from 0 to 1"):
        train_whitebox(X, 2.0 * y)
    with pytest.raises(InputError, match="no monotone constraints"):
        train_whitebox(X, y, backend="classic", monotone={"age": 1})
