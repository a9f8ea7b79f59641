from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit
from sklearn import ensemble, linear_model, preprocessing
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier, ExtraTreeClassifier

from distbench.core.errors import InputError
from distbench.learners import encoding
from distbench.learners.baselines.adapters.imodels_import import import_imodels
from distbench.learners.isolation import isolate_library_fit
from distbench.learners.plugins import translation
from distbench.learners.plugins.sklearn_adapter import (
    OpaqueClassifierModel,
    SklearnAdapter,
    clone_with_seed,
)
from distbench.model.rule_model import RuleModel
from distbench.model.scorers import Model, RuleList, Trees, WeightedRules, measure_model_size

TREE, LOGISTIC = DecisionTreeClassifier(max_leaf_nodes=4), linear_model.LogisticRegression()
SCALER = preprocessing.StandardScaler()


def fit_adapter(estimator, rows):
    with isolate_library_fit(0):
        return SklearnAdapter(estimator).generate(rows, 0)


def assert_same_as_library(estimator, train_rows, test_rows, link=np.positive):
    """Compare scores on `test_rows`, with missing values added to every column."""
    model, encoded = fit_adapter(estimator, train_rows), encoding.numbers(train_rows)
    assert isinstance(model, Model)
    with isolate_library_fit(0):
        library_estimator = clone_with_seed(estimator, 0).fit(
            encoded.matrix(train_rows.X), train_rows.y.astype(int)
        )
    X = test_rows.X.apply(lambda column: column.mask(np.arange(len(column)) % 9 == 0))
    expected = OpaqueClassifierModel(library_estimator, encoded).score(X)
    assert np.ptp(expected) > 0
    assert link(model.score(X)) == pytest.approx(expected, abs=1e-7)
    assert RuleModel.from_document(RuleModel(model, 0.5).document).model == model
    return model


@pytest.mark.parametrize(
    ("estimator", "link"),
    [
        (DecisionTreeClassifier(class_weight="balanced"), np.positive),
        (make_pipeline(SCALER, ExtraTreeClassifier()), np.positive),
        (ensemble.RandomForestClassifier(4, min_samples_leaf=3), np.positive),
        (ensemble.ExtraTreesClassifier(3), np.positive),
        (ensemble.GradientBoostingClassifier(n_estimators=5), expit),
        (ensemble.AdaBoostClassifier(n_estimators=5), expit),
        (GridSearchCV(TREE, {"max_depth": [1, 3]}, cv=2), np.positive),
        (FixedThresholdClassifier(TREE), np.positive),
        (make_pipeline(SimpleImputer(), "passthrough", SCALER, LOGISTIC), expit),
        (make_pipeline(preprocessing.MinMaxScaler(), SCALER, LinearSVC()), np.positive),
        (make_pipeline(preprocessing.MaxAbsScaler(), linear_model.RidgeClassifier()), np.positive),
        (make_pipeline(preprocessing.RobustScaler(), TREE), np.positive),
        (GridSearchCV(make_pipeline(SCALER, LOGISTIC), {}, cv=2), expit),
    ],
)
def test_sklearn_translation_matches_library_on_new_rows(train_rows, test_rows, estimator, link):
    assert_same_as_library(estimator, train_rows, test_rows, link)


def apply_softmax(score):
    return expit(2 * score - 1)


@pytest.mark.parametrize(
    ("name", "settings", "model_class", "link"),
    [
        ("FIGSClassifier", {"max_rules": 8}, Trees, apply_softmax),
        (
            "RuleFitClassifier",
            {"n_estimators": 3, "max_rules": 6, "cv": False},
            WeightedRules,
            apply_softmax,
        ),
        ("SkopeRulesClassifier", {"n_estimators": 2}, WeightedRules, np.positive),
        ("BoostedRulesClassifier", {"n_estimators": 4}, Trees, expit),
        ("GreedyRuleListClassifier", {}, RuleList, np.positive),
        ("OneRClassifier", {}, RuleList, np.positive),
        ("FastFrugalTreeClassifier", {}, RuleList, np.positive),
        ("GreedyTreeClassifier", {"max_depth": 3}, Trees, np.positive),
        ("HSTreeClassifier", {}, Trees, np.positive),
        (
            "TaoTreeClassifier",
            {"n_iters": 1, "model_args": {"max_leaf_nodes": 3}},
            Trees,
            np.positive,
        ),
    ],
)
def test_imodels_translation_matches_library_on_new_rows(
    train_rows, test_rows, name, settings, model_class, link
):
    estimator = getattr(import_imodels(), name)(**settings)
    columns = ["amount", "age", "channel"]
    train_rows, test_rows = (replace(rows, X=rows.X[columns]) for rows in (train_rows, test_rows))
    assert isinstance(assert_same_as_library(estimator, train_rows, test_rows, link), model_class)


def test_bayesian_rule_list_translation_matches_library_on_new_rows(train_rows, test_rows):
    estimator = import_imodels().BayesianRuleListClassifier(max_iter=200, n_chains=2)
    tables = (
        replace(rows, X=rows.X[["channel"]].assign(high=1.0 * (rows.X["amount"] > 90)))
        for rows in (train_rows, test_rows)
    )
    assert_same_as_library(estimator, *tables)


class OverriddenPredictTree(DecisionTreeClassifier):
    """Overrides `predict_proba`, with no effect on any training row."""

    def predict_proba(self, X):
        return np.where(X[:, :1] > 1e6, 1.0, super().predict_proba(X))


class OverriddenFitRegression(linear_model.LogisticRegression):
    def fit(self, X, y):
        assert len(X) > 10
        return super().fit(X, y)


class NegatedInputTree(DecisionTreeClassifier):
    def _validate_X_predict(self, X, check_input):
        return super()._validate_X_predict(-X, check_input)


@pytest.mark.parametrize(
    "estimator",
    [
        OverriddenPredictTree(),
        GridSearchCV(make_pipeline(SCALER, OverriddenPredictTree()), {}, cv=2),
        NegatedInputTree(),
        make_pipeline(preprocessing.MinMaxScaler(clip=True), LOGISTIC),
        make_pipeline(SCALER, PCA(), LOGISTIC),
        make_pipeline(SCALER, linear_model.SGDClassifier("modified_huber")),
        make_pipeline(SCALER, ensemble.AdaBoostClassifier(LOGISTIC, n_estimators=2)),
        ensemble.GradientBoostingClassifier(n_estimators=2, init=TREE),
    ],
)
def test_unsupported_estimator_stays_opaque(train_rows, estimator):
    assert isinstance(fit_adapter(estimator, train_rows), OpaqueClassifierModel)


def test_subclass_overriding_only_fit_is_translated(train_rows):
    text = fit_adapter(make_pipeline(SCALER, OverriddenFitRegression()), train_rows).text()
    assert "IF channel = 'phone'" in text
    assert (
        f"× age ({np.sort(train_rows.X['age'].dropna())[train_rows.X['age'].count() // 2]:g} if"
        in text
    )


@pytest.mark.parametrize("limit", ["MAX_SPLITS", "MAX_DEPTH"])
def test_trees_over_limit_are_counted_but_stay_opaque(train_rows, monkeypatch, limit):
    forest = ensemble.RandomForestClassifier(3, max_leaf_nodes=6)
    assert measure_model_size(fit_adapter(forest, train_rows)) == 15
    monkeypatch.setattr(translation, limit, 2)
    assert isinstance(model := fit_adapter(forest, train_rows), OpaqueClassifierModel)
    assert measure_model_size(model) == 15


def test_tree_of_max_depth_round_trips_through_model_file(make_rows):
    x = np.arange(translation.MAX_DEPTH + 1.0)
    rows = make_rows({"x": x}, x % 2)
    model = fit_adapter(DecisionTreeClassifier(), rows)
    assert model.text().count("  " * translation.MAX_DEPTH) == 2
    assert RuleModel.from_document(RuleModel(model, 0.5).document).model == model


class SizedClassifier(GaussianNB):
    @property
    def conditions(self):
        return np.int64(self.theta_.size)


def test_opaque_estimator_declares_condition_count(train_rows):
    column_count, estimator = len(encoding.numbers(train_rows).columns), GaussianNB()
    assert (
        measure_model_size(fit_adapter(make_pipeline(SCALER, SizedClassifier()), train_rows))
        == 2 * column_count
    )
    assert measure_model_size(fit_adapter(estimator, train_rows)) is None
    for estimator.conditions, size in [(7, 7), (0, 0), (["a > 1"], None)]:
        assert measure_model_size(fit_adapter(estimator, train_rows)) == size
    for estimator.conditions in (-1, 2.5, np.nan):
        with pytest.raises(InputError, match="non-negative integer"):
            fit_adapter(estimator, train_rows)
