import os
import subprocess
import sys
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from distbench.learners import catalog, conformance
from distbench.learners.baselines.decision_tree import DecisionTree
from distbench.model.columns import Columns
from distbench.model.conditions import Compare, Rule
from distbench.model.scorers import RuleSet, iter_terms
from tests.requirements import skip_or_fail

# Smaller settings that exercise the same code paths.
FAST_SETTINGS = {
    "rulefit": {"n_estimators": 8, "max_rules": 10},
    "skope_rules": {"n_estimators": 8},
    "brl": {"max_iter": 5000},
    "ebm": {"outer_bags": 2, "max_rounds": 20, "interactions": 1},
    "iguanas": {"class_weights": 2, "trees": 5},
}


def build_fast_learner(name):
    spec = catalog.LearnerSpec(name=name, **FAST_SETTINGS.get(name, {}))
    if reason := catalog.find_unavailability_reason(spec):
        skip_or_fail(reason)
    return catalog.build_learner(spec)


def find_failed_checks(learner):
    return {name: error for name, error in conformance.check(learner) if error}


# A library warns about a deprecated argument from its own module, during the fit.
@pytest.mark.filterwarnings("error::DeprecationWarning", "error::FutureWarning")
@pytest.mark.parametrize("name", [*catalog.ALL_LEARNERS, "debug"])
def test_every_learner_passes_conformance_checks(name):
    assert find_failed_checks(build_fast_learner(name)) == {}


@pytest.mark.parametrize(
    "name", ["skope_rules", "brl", "figs", "ripper", "decision_tree", "gbm_ceiling", "ebm"]
)
def test_fit_depends_on_weights_but_not_on_their_scale(name, train_rows):
    learner = build_fast_learner(name)

    def fit_and_score(weight):
        rows = replace(train_rows, weight=weight)
        selection = learner.select(learner.generate(rows, 0), rows, 0.1)
        return getattr(selection, "model", selection).score(train_rows.X)

    weight = np.where(train_rows.y, 1.0, 4.0)
    assert np.allclose(fit_and_score(weight), fit_and_score(weight / 1024))
    assert not np.allclose(fit_and_score(weight), fit_and_score(train_rows.weight))


def fit_model(name, generate_rows, select_rows):
    learner = build_fast_learner(name)
    selection = learner.select(learner.generate(generate_rows, 0), select_rows, 0.12)
    return getattr(selection, "model", selection)


@pytest.mark.parametrize("name", catalog.ALL_LEARNERS)
def test_conditions_give_same_masks_in_float32(name, make_rows):
    def make_ratio_rows(seed):
        rng = np.random.default_rng(seed)
        ltv, util = rng.integers(30, 101, 300) / 100, rng.integers(0, 11, 300) / 10
        y = (ltv > 0.8) & (util > 0.6) | (rng.random(300) < 0.04)
        return make_rows({"ltv": ltv, "util": util}, y)

    rows = make_ratio_rows(0)
    conditions = {
        term
        for term in iter_terms(fit_model(name, rows, make_ratio_rows(1)))
        if isinstance(term, Compare)
    }
    grid = pd.DataFrame(dict.fromkeys(rows.X, np.arange(101) / 100))
    assert conditions
    for condition in conditions:
        assert condition.value not in set(rows.X[condition.feature])
        assert (
            condition.mask(Columns(grid)) == condition.mask(Columns(grid.astype("float32")))
        ).all()


@pytest.mark.parametrize("name", catalog.ALL_LEARNERS)
@pytest.mark.parametrize(("origin", "unit"), [(0, 1e-9), (4e9, 0.25)], ids=["tiny", "huge"])
def test_numeric_feature_is_learned_at_any_scale(name, origin, unit, make_rows):
    def make_scaled_rows(seed):
        rng = np.random.default_rng(seed)
        steps = rng.integers(0, 100, 400)
        x = np.where(steps < 5, -1.0, origin + unit * steps)  # -1 is a special code
        return make_rows({"x": x, "noise": rng.normal(size=400)}, (steps >= 60) & (steps < 70))

    test_rows = make_scaled_rows(2)
    assert (
        roc_auc_score(
            test_rows.y,
            fit_model(name, make_scaled_rows(0), make_scaled_rows(1)).score(test_rows.X),
        )
        > 0.85
    )


def test_threshold_on_training_value_is_detected():
    class OnValue:
        def generate(self, rows, seed):
            threshold = rows.X.iloc[:, 0].quantile(0.9, interpolation="lower")
            return RuleSet((Rule((Compare(rows.X.columns[0], ">", threshold),)),))

        def select(self, generated, rows, budget):
            return generated

    assert "float32" in find_failed_checks(OnValue())["cuts between training values"]


def test_models_are_independent_of_hash_seed(capsys):
    code = f"""
from distbench.learners import catalog, conformance
rows = conformance.make_edge_case_rows(0)
for name in "rulefit", "skope_rules", "brl", "figs", "ripper":
    settings = {FAST_SETTINGS}.get(name, {{}})
    learner = catalog.build_learner(catalog.LearnerSpec(name=name, **settings))
    print(learner.generate(rows, 0))
"""
    env = os.environ | {"PYTHONHASHSEED": "random"}
    process = subprocess.run(
        [sys.executable, "-c", code], env=env, capture_output=True, text=True, timeout=240
    )
    assert process.stderr == ""
    exec(code, {})
    assert process.stdout == capsys.readouterr().out


@dataclass(frozen=True)
class DefectiveLearner:
    defect: str

    def generate(self, rows, seed):
        if self.defect == "global state":
            np.random.random()
        if self.defect == "numbers only":
            rows = replace(rows, X=rows.X.select_dtypes("number"))
        if self.defect == "names":
            rows = replace(rows, X=rows.X.drop(columns="Class", errors="ignore"))
        return [DecisionTree().generate(rows, seed), list(rows.X)]

    def select(self, generated, rows, budget):
        generated.append(budget)
        size = 1 if self.defect == "memory" and len(generated) > 3 else 15
        model = DecisionTree(size).select(generated[0], rows, budget)
        return DefectiveModel(model, generated[1], self.defect)


@dataclass(frozen=True)
class DefectiveModel:
    model: object
    names: list
    defect: str

    def score(self, frame):
        if self.defect == "positions":
            frame = frame.iloc[:, : len(self.names)].set_axis(self.names, axis=1)
        scores = self.model.score(frame)
        return scores - scores.mean() if self.defect == "centred" else scores


@pytest.mark.parametrize(
    ("defect", "expected_check"),
    [
        ("global state", "has no side effects"),
        ("numbers only", "learns from a category"),
        ("names", "ignores what columns are called"),
        ("memory", "repeats, whatever the other budgets"),
        ("positions", "matches columns by name"),
        ("centred", "scores each row alone"),
    ],
)
def test_defect_is_detected_by_its_check(defect, expected_check):
    assert list(find_failed_checks(DefectiveLearner(defect))) == [expected_check]
