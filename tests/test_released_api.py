"""Pins the parameters and attributes that the docs and configs of release 0.2.0 show.

Users' programs depend on these names. Add entries for later releases, and never edit one to follow
a rename.
"""

import inspect
from annotationlib import Format
from dataclasses import fields, is_dataclass
from pkgutil import resolve_name

import numpy as np
import pandas as pd
import pytest

import distbench
from distbench.learners.catalog import LearnerSpec, build_learner

# Names before "*" are the leading positional parameters, in order. Those after it are keywords.
RELEASED_PARAMETERS = {
    "run": "config",
    "reproduce": "manifest data",
    "ship": "run learner budget dataset out data",
    "make_report": "runs out paper force",
    "evaluate": "model data * against out limits",
    "RunFolder": "path",
    "RunFolder.table": "self name",
    "load_model": "path",
    "score_batch": "model frame * reasons allow_unusual",
    "decide": "model row explain",
    "to_sql": "model table dialect reasons",
    "validate": "document X y",
    "compile_selected": (
        "X y * date date_format gap_days group weight keep partitions seed workers"
    ),
    "make_partitions": "y * date group explicit shares gap_days seed",
    "default_grid": "",
    "train_whitebox": "X target * trees depth backend weight monotone",
    "extract_trees": "model * names X",
    "compile_trees": "model X y",
    "choose": "scores y",
    "Configuration": "alpha trees depth",
    "sweep_whitebox": "fit select report * grid soft_targets cross_fitted",
    "reference_data": "rows columns seed",
    "smoke_table": "name",
    "CardClassifier": (
        "* max_lines pairs alpha min_bin_share monotone special positive random_state"
    ),
    "CardClassifier.fit": "self X y * weight",
    "FrontierClassifier": "* budget max_conditions positive",
    "FrontierClassifier.fit": "self X y * weight amount",
    "data.load.load": "source",
    "data.source.Source": "* path target group",
    "data.splits.outer_folds": "dataset * folds seed",
    "engine.graph.Graph": "tasks finish",
    "engine.graph.Maybe": "task",
    "engine.graph.Shared": "value * given_away",
    "engine.graph.Task": "name function args * timeout",
    "engine.runner.Engine": "* workers cache_dir",
    "learners.conformance.check": "learner",
    "learners.encoding.flags": "rows bins",
    "learners.encoding.numbers": "rows",
    "learners.encoding.split": "test yes no",
    "learners.protocol.Choice": "model facts",
    "learners.protocol.Learner.generate": "self rows seed",
    "learners.protocol.Learner.select": "self generated rows budget",
    "model.artifact.runtime.Artifact.from_document": "document",
    "model.columns.Columns": "frame",
    "model.conditions.Rule": "conditions",
    "model.scorers.Trees": "trees",
    "model.scorers.WeightedRules": "rules weights",
    "model.thresholds.placed": "test sorted_values",
}

RELEASED_ATTRIBUTES = {
    "RunFolder": "results table models manifest",
    "CardClassifier": "predict_proba",
    "FrontierClassifier": "predict decision_function",
    "Rule": "mask",
    "RuleSet": "score text",
    "data.dataset.Rows": "X y gain weight amount group monotone",
    "engine.runner.Engine": "run",
    "learners.encoding.Encoding": "columns matrix at_most",
    "model.artifact.runtime.Artifact": "document contract direction inputs",
    "model.rule_model.RuleModel": "contract",
    "report.view.View": "",
    "studies.study.Study": "",
}

# The result classes have no documented names, so each is found by its function's return type.
RELEASED_RESULT_ATTRIBUTES = {
    "reproduce": "differences",
    "ship": "path model rules",
    "evaluate": "passed verdict tables",
    "make_partitions": "fit select report",
    "choose": "selected curve",
    "data.load.load": "dataset summary notes",
}


def resolve_path(path):
    return resolve_name(f"distbench.{path}")


def find_missing_attributes(owner_class, names):
    field_names = {field.name for field in fields(owner_class)} if is_dataclass(owner_class) else ()
    return [name for name in names if name not in field_names and not hasattr(owner_class, name)]


@pytest.mark.parametrize(("path", "expected"), RELEASED_PARAMETERS.items())
def test_released_parameters_are_accepted(path, expected):
    positional_names, _, keyword_names = (part.split() for part in expected.partition("*"))
    signature = inspect.signature(resolve_path(path), annotation_format=Format.STRING)
    assert list(signature.parameters)[: len(positional_names)] == positional_names
    assert set(keyword_names) <= set(signature.parameters)
    signature.bind(*positional_names, **dict.fromkeys(keyword_names))


@pytest.mark.parametrize(("path", "expected"), RELEASED_ATTRIBUTES.items())
def test_released_attributes_exist(path, expected):
    assert find_missing_attributes(resolve_path(path), expected.split()) == []


@pytest.mark.parametrize(("path", "expected"), RELEASED_RESULT_ATTRIBUTES.items())
def test_released_result_attributes_exist(path, expected):
    annotations = inspect.get_annotations(resolve_path(path), format=Format.FORWARDREF)
    assert find_missing_attributes(annotations["return"], expected.split()) == []


@pytest.mark.parametrize("name", ["rulefit", "skope_rules", "figs", "ripper", "brl"])
def test_baseline_has_estimator_method(name):
    assert callable(build_learner(LearnerSpec(name=name)).estimator)


def test_fitted_classifiers_have_released_attributes():
    X = pd.DataFrame({"amount": np.arange(200.0)})
    y = X["amount"] >= 180

    frontier = distbench.FrontierClassifier(budget=0.1, max_conditions=2).fit(X, y)
    assert "amount" in frontier.rules_.text()
    assert frontier.rules_ in frontier.curve_
    assert frontier.alert_rate_ == pytest.approx((frontier.predict(X) == frontier.positive_).mean())

    card = distbench.CardClassifier(max_lines=5, alpha=1).fit(X, y)
    assert "amount" in card.card_.text()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_compile_selected_result_has_released_attributes():
    # These are set per instance, so the class cannot be inspected for them.
    X, y = distbench.reference_data(rows=1_000, columns=5)
    grid = {"alpha": [1], "trees": [5], "depth": [1]}
    result = distbench.compile_selected(X, y, grid=grid, allow_below_floor=True, workers=1)
    result.report()
    for name in ("selected", "selection_curve", "artifact", "floor", "cutoffs", "bands", "checks"):
        assert getattr(result, name) is not None, name
