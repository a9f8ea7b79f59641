"""Each converted model gives the same scores as the unmodified library."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import roc_auc_score
from sklearn.tree import DecisionTreeClassifier

from distbench.learners import encoding
from distbench.learners.baselines import ebm, figs, rulefit
from distbench.learners.baselines.adapters.imodels_import import import_imodels
from distbench.learners.baselines.brl import Brl, mine_frequent_patterns
from distbench.learners.baselines.decision_tree import DecisionTree
from distbench.learners.baselines.figs import Figs
from distbench.learners.baselines.gbm_ceiling import GbmCeiling
from distbench.learners.baselines.ripper import Ripper
from distbench.learners.baselines.skope_rules import SkopeRules
from distbench.learners.isolation import seed_global_generators
from distbench.model.scorers import count_conditions
from distbench.training.boosting.inputs import get_category_levels, to_lightgbm_input
from tests.requirements import require_module

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def _restore_global_random_state():
    with seed_global_generators(0):
        yield


def assert_scores_match(model, rows, library_scores):
    assert_allclose(model.score(rows.X), library_scores, rtol=1e-9, atol=1e-9)
    assert roc_auc_score(rows.y, library_scores) > 0.65


@pytest.mark.parametrize("seed", [0, 1])
def test_rulefit_matches_library(train_rows, test_rows, seed):
    learner, encoded = rulefit.RuleFit(n_estimators=12), encoding.numbers(train_rows)
    values = encoded.matrix(train_rows.X)
    shift = rulefit.compute_offsets(values)
    library = learner.estimator(seed).fit(values - shift, train_rows.y)
    library_scores = library._predict_continuous_output(encoded.matrix(test_rows.X) - shift)
    assert_scores_match(learner.generate(train_rows, seed).model, test_rows, library_scores)


@pytest.mark.parametrize("unit", [1, 1e-12])
def test_rulefit_linear_terms_match_library(train_rows, test_rows, unit):
    train_rows, test_rows = (
        replace(rows, X=rows.X.assign(amount=rows.X["amount"] * unit))
        for rows in (train_rows, test_rows)
    )
    learner, encoded = rulefit.RuleFit(n_estimators=1, tree_size=2), encoding.numbers(train_rows)
    values = encoded.matrix(train_rows.X)
    shift = rulefit.compute_offsets(values)
    library = learner.estimator(0).fit(values - shift, train_rows.y)
    model = learner.generate(train_rows, 0).model
    assert {"timestamp", "amount"} <= {term.feature for term in model.linear}
    assert_scores_match(
        model, test_rows, library._predict_continuous_output(encoded.matrix(test_rows.X) - shift)
    )


def test_rulefit_centres_only_nearly_constant_columns():
    nearly_constant = np.r_[2021.0, np.full(99, 2020.0)]
    values = np.column_stack([nearly_constant, np.arange(100.0)])
    assert rulefit.compute_offsets(values).tolist() == [2020, 0]


def test_skope_rules_matches_library(train_rows, test_rows):
    learner, encoded = SkopeRules(n_estimators=6), encoding.numbers(train_rows)
    library = learner.estimator(3, train_rows.y.mean()).fit(
        encoded.matrix(train_rows.X), train_rows.y
    )
    library_scores = library.predict_proba(encoded.matrix(test_rows.X))[:, 1]
    assert_scores_match(learner.generate(train_rows, 3).model, test_rows, library_scores)


def test_figs_matches_library(train_rows, test_rows):
    encoded = encoding.numbers(train_rows)
    np.random.seed(3)
    library = Figs().estimator().fit(encoded.matrix(train_rows.X), train_rows.y.astype(int))
    model = Figs().generate(train_rows, 3)
    assert count_conditions(model) == library.complexity_ == 12
    assert_scores_match(
        model,
        test_rows,
        library.predict(encoded.matrix(test_rows.X), by_tree=True)[:, 1].sum(axis=1),
    )


@pytest.mark.parametrize("max_trees", [None, 2])
def test_figs_with_weights_and_duplicate_columns_matches_library_exactly(train_rows, max_trees):
    weight = np.random.default_rng(0).uniform(0.1, 3, len(train_rows))
    rows = replace(train_rows, X=train_rows.X.assign(twin=train_rows.X["amount"]), weight=weight)
    learner, encoded = Figs(max_trees=max_trees), encoding.numbers(rows)
    np.random.seed(3)
    library = learner.estimator()
    library.fit(encoded.matrix(rows.X), rows.y.astype(int), sample_weight=weight)
    assert learner.generate(rows, 3) == figs.to_model(library, encoded)


@pytest.mark.parametrize("seed", [0, 1])
def test_ripper_matches_library(train_rows, test_rows, seed):
    learner, encoded = Ripper(bins=4), encoding.flags(train_rows, 4)
    library = learner.estimator(seed)
    library.fit(
        pd.DataFrame(encoded.matrix(train_rows.X, bool)), train_rows.y.astype(int), pos_class=1
    )
    model = learner.generate(train_rows, np.int64(seed))
    assert len(model.rules) == len(library.ruleset_.rules) > 2
    subset = replace(test_rows, X=test_rows.X[:120], y=test_rows.y[:120])
    assert_scores_match(
        model, subset, library.predict_proba(pd.DataFrame(encoded.matrix(subset.X, bool)))[:, 1]
    )


@pytest.mark.parametrize(("seed", "max_tests"), [(0, 6), (1, 6), (2, 2)])
def test_brl_matches_library(train_rows, test_rows, seed, max_tests):
    import_imodels()
    from imodels.rule_list.bayesian_rule_list import bayesian_rule_list as module

    learner = Brl(max_tests=max_tests, max_iter=500)
    encoded, mine_patterns = learner.encode_items(train_rows), module.extract_fpgrowth
    values, mined = encoded.matrix(train_rows.X), []

    # Sort the candidates as distbench does: their order determines which one a draw selects.
    def mine_sorted_patterns(*args, **kwargs):
        patterns = (
            tuple(sorted(int(item[2:]) for item in items))
            for items in mine_patterns(*args, **kwargs)
        )
        mined.extend(sorted(patterns, key=lambda items: (len(items), items)))
        return [tuple(f"X_{item}" for item in items) for items in mined]

    with patch.object(module, "extract_fpgrowth", mine_sorted_patterns):
        library = learner.estimator(seed).fit(values, train_rows.y)
    assert mine_frequent_patterns(values > 0, learner.min_support)[0] == [(), *mined]
    model = learner.generate(train_rows, seed)
    assert_allclose(sorted([*model.scores, model.default]), sorted(library.theta))
    scores = model.score(test_rows.X)
    assert_allclose(scores, library.predict_proba(encoded.matrix(test_rows.X))[:, 1])
    assert len(set(scores)) > 1


def test_decision_tree_matches_pruning_path(train_rows, test_rows):
    encoded = encoding.numbers(train_rows)
    values, weight = (
        encoded.matrix(train_rows.X),
        np.random.default_rng(0).uniform(1, 3, len(train_rows)),
    )
    cart = DecisionTreeClassifier(criterion="entropy", max_depth=20, min_samples_leaf=5)
    alphas = cart.set_params(random_state=3).cost_complexity_pruning_path(
        values, train_rows.y, weight
    )
    unpruned_tree = DecisionTree().generate(replace(train_rows, weight=weight), 3)
    assert len(alphas.ccp_alphas) > 10
    for alpha in alphas.ccp_alphas[alphas.ccp_alphas > 1e-12][:-1]:
        cart.set_params(ccp_alpha=alpha * (1 + 1e-9)).fit(values, train_rows.y, weight)
        model = DecisionTree(conditions=cart.get_n_leaves() - 1).select(
            unpruned_tree, train_rows, 0.1
        )
        assert count_conditions(model) == cart.get_n_leaves() - 1
        assert_allclose(
            model.score(test_rows.X), cart.predict_proba(encoded.matrix(test_rows.X))[:, 1]
        )
    for size in range(1, 30):
        assert (
            1
            <= count_conditions(
                DecisionTree(conditions=size).select(unpruned_tree, train_rows, 0.1)
            )
            <= size
        )


def test_gbm_ceiling_matches_library(train_rows, test_rows):
    boosters, levels = GbmCeiling().fit_boosters(train_rows, 3), get_category_levels(train_rows.X)
    library_scores = [
        booster.predict(to_lightgbm_input(test_rows.X, levels), raw_score=True)
        for booster in boosters
    ]
    assert_scores_match(
        GbmCeiling().generate(train_rows, 3).model, test_rows, np.mean(library_scores, axis=0)
    )


def test_ebm_matches_library(train_rows, test_rows):
    require_module("interpret")
    library, inputs = ebm.Ebm(outer_bags=2, max_rounds=30, interactions=4).fit(train_rows, 3)
    assert any(len(features) == 2 for features in library.term_features_)
    library_scores = library.decision_function(ebm.encode_frame(test_rows.X, inputs))
    assert_scores_match(ebm.to_trees(library, inputs), test_rows, library_scores)
