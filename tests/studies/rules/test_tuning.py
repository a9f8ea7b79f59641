"""Tuning uses only training rows, runs per budget and respects `max_conditions`."""

import json
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest

import distbench
from distbench.data.dataset import Dataset
from distbench.data.splits import outer_folds
from distbench.engine.runner import Engine
from distbench.learners.catalog import LearnerSpec
from distbench.learners.spaces import build_trials, get_search_space
from distbench.metrics.ranking import build_rankings
from distbench.model.conditions import Compare, Rule
from distbench.model.scorers import RuleSet
from distbench.studies.rules.config import RulesSettings
from distbench.studies.rules.plan import build_rules_graph, make_fold
from distbench.studies.rules.tuning import make_inner_folds, run_trials

ROWS = 3000
TREE = {"name": "decision_tree", "tune": {"conditions": [1, 4, 30]}}


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.random((ROWS, 12))).add_prefix("x")
    y = (X["x0"] > 0.8) & (X["x1"] > 0.7) | (rng.random(ROWS) < 0.01)
    return Dataset(X, y.to_numpy(), np.arange(ROWS))


def add_dates(data, **roles):
    days = np.random.default_rng(1).integers(0, 300, ROWS)
    return replace(
        data, date=np.datetime64("2024-01-01", "us") + days * np.timedelta64(1, "D"), **roles
    )


@dataclass(frozen=True)
class TailRule:
    """Flags the top `share` of `column`, with `padding` extra conditions that are always true."""

    column: str = "x0"
    share: float = 0.05
    padding: int = 0
    space: ClassVar = {"column": ["x0", "x5", "x6"]}

    def generate(self, rows, seed):
        padding = [Compare(f"x{n + 8}", ">", -1) for n in range(self.padding)]
        assert self.column in rows.X, "no such column"
        return RuleSet((Rule((Compare(self.column, ">", 1 - self.share), *padding)),))

    def select(self, generated, rows, budget):
        return generated


def run_study(data, learners, seeds=(0,), **keys):
    settings = RulesSettings(**{"budgets": [0.05], "learners": learners, "folds": 2} | keys)
    with Engine(serial=True) as engine:
        return next(engine.run([build_rules_graph(data, settings, seeds)]))


def get_tuned_values(output, setting):
    return [json.loads(text)[setting] for text in output.tables["results"]["tuned"]]


def test_tuning_on_shuffled_labels_gives_chance_recall(data):
    """The best of 12 trials exceeds chance on the validation rows, but must not on test."""
    columns = {"name": TailRule(), "tune": {"column": list(data.X)}}
    test_results, validation_results = [], []
    for seed in range(3):
        shuffled = replace(data, y=np.random.default_rng(seed).permutation(data.y))
        tables = run_study(shuffled, [columns, TREE], [seed]).tables
        test_results.append(tables["results"])
        validation_results.append(tables["trials"].query("chosen and learner == 'TailRule'"))
    margin = 2 * (0.05 * 0.95 / (3 * data.y.sum())) ** 0.5
    assert pd.concat(validation_results)["recall_in_budget"].mean() > 0.05 + margin
    assert (
        pd.concat(test_results).groupby("learner")["recall_in_budget"].mean() < 0.05 + margin
    ).all()


def test_test_labels_do_not_affect_tuned_settings(data):
    data = add_dates(data)  # so that the folds do not depend on the labels
    y = data.y.copy()
    y[outer_folds(data, 2, 0)[-1].parts["test"]] ^= True
    before, after = (
        run_study(d, [TREE], budgets=[0.01, 0.05]).tables for d in (data, replace(data, y=y))
    )
    compared_columns = ["tuned", "model_hash", "threshold"]
    pd.testing.assert_frame_equal(
        before["results"][compared_columns], after["results"][compared_columns]
    )
    pd.testing.assert_frame_equal(*(t["trials"].drop(columns="seconds") for t in (before, after)))
    assert not before["results"]["recall"].equals(after["results"]["recall"])


@pytest.mark.parametrize("with_dates", [False, True])
def test_inner_folds_respect_training_rows_entities_and_dates(data, with_dates):
    group = np.random.default_rng(2).integers(0, 6000 if with_dates else 500, ROWS)
    data = add_dates(data, group=group) if with_dates else replace(data, group=group)
    gap = 7 * with_dates
    outer = make_fold(data, outer_folds(data, 3, 0, gap)[-1], RulesSettings(budgets=[0.05]))
    folds = make_inner_folds(data, outer, 0, gap)
    assert len(folds) == 3
    for fold in folds:
        parts = [fold.parts[name] for name in ("generate", "select", "validate")]
        assert np.isin(np.r_[*parts], np.r_[outer.parts["generate"], outer.parts["select"]]).all()
        assert sum(len({*group[part]}) for part in parts) == len({*group[np.r_[*parts]]})
        for earlier, later in pairwise(parts) if with_dates else ():
            assert data.date[later].min() - data.date[earlier].max() > np.timedelta64(gap, "D")


def test_a_long_table_is_tuned_on_one_fold_of_a_sample():
    rows = 100_000
    data = Dataset(pd.DataFrame(index=range(rows)), np.arange(rows) % 10 == 0, np.arange(rows))
    outer = make_fold(data, outer_folds(data, 3, 0)[0], RulesSettings(budgets=[0.05]))
    (fold,) = make_inner_folds(data, outer, 0, 0)
    assert sum(map(len, fold.parts.values())) - len(fold.parts["test"]) == pytest.approx(
        20_000, 0.01
    )


def test_each_budget_is_tuned_separately(data):
    data = replace(data, y=(data.X["x0"] > 0.99).to_numpy() | (data.X["x1"] > 0.9).to_numpy())
    space = {"column": ["x2", "x1"], "share": [0.1]}
    wide = run_study(data, [{"name": TailRule(), "tune": space}], budgets=[0.1]).tables["results"]
    plain = run_study(data, [TailRule("x1", 0.1)], budgets=[0.1]).tables["results"]
    compared_columns = ["model_hash", "recall_in_budget", "threshold"]
    pd.testing.assert_frame_equal(wide[compared_columns], plain[compared_columns])
    # The top 2% of x0 has only positives, and its top 20% contains all positives.
    data = replace(
        data, y=(data.X["x0"] > 0.98).to_numpy() | (data.X["x0"] > 0.8) & (data.X["x1"] > 0.6)
    )
    data = replace(data, y=np.asarray(data.y))
    output = run_study(
        data, [{"name": TailRule(), "tune": {"share": [0.02, 0.2]}}], budgets=[0.02, 0.2]
    )
    assert get_tuned_values(output, "share") == [0.02, 0.2] * 2


def test_maximise_amount_selects_trial_by_amount_recall(data):
    is_high_value = (data.X["x1"] > 0.98).to_numpy()
    data = replace(
        data, y=is_high_value | (data.X["x0"] > 0.95).to_numpy(), amount=1 + 99.0 * is_high_value
    )
    learners = [{"name": TailRule(), "tune": {"column": ["x0", "x1"]}}]
    assert get_tuned_values(run_study(data, learners), "column") == ["x0"] * 2
    assert get_tuned_values(run_study(data, learners, maximise="amount"), "column") == ["x1"] * 2


def test_max_conditions_constrains_trials_and_ranking(data):
    large = {"name": TailRule(padding=3), "label": "large", "tune": {"column": ["x5", "x0"]}}
    learners = [large, {"name": TailRule("x6"), "label": "weak"}]
    results = (output := run_study(data, learners, max_conditions=2)).tables["results"]
    assert results.groupby("learner")["within_size"].all().to_dict() == {"large": 0, "weak": 1}
    assert set(results["tuned"].dropna()) == {'{"column": "x0"}'}  # the best trial is kept
    (ranking,) = build_rankings(results.assign(dataset="d"))
    assert (ranking.best_learner, ranking.learner_flags) == ("weak", {"large": "too large"})
    assert min(get_tuned_values(run_study(data, [TREE]), "conditions")) > 1
    output = run_study(
        data, [TREE | {"tune": {"max_depth": [4, 1]}, "conditions": 9}], max_conditions=1
    )
    assert get_tuned_values(output, "max_depth") == [1] * 2


def test_trial_failure_is_isolated_and_reported(data):
    output = run_study(data, [{"name": TailRule(), "tune": {"column": ["gone", "x0"]}}])
    assert get_tuned_values(output, "column") == ["x0"] * 2
    assert (
        "50% of the trials of TailRule failed: AssertionError: no such column" in output.warnings[0]
    )
    results = run_study(data, [{"name": TailRule(), "tune": {"column": ["gone", "lost"]}}]).tables[
        "results"
    ]
    assert results["error"].str.contains("no such column").all()


def test_plugin_space_is_used_and_trial_shortfall_is_reported(data):
    output = run_study(data, [TailRule()], tune=4, confidence=0.6)
    assert output.tables["trials"].groupby("fold").size().tolist() == [3] * 2
    assert "TailRule has only 3 of 4 trials" in output.warnings[0]


@pytest.mark.parametrize("name", ["steered_rules", "iguanas", "frontier", "decision_tree"])
def test_shared_generate_step_does_not_affect_trial_scores(data, name):
    small_settings = {}
    if "depth" in get_search_space(name):
        small_settings = {"class_weights": 2, "schedules": 1, "trees": 3}
    learner_trials = build_trials(
        LearnerSpec.model_validate({"name": name, **small_settings}), 16, None
    )
    last = next(
        t for number, t in reversed(list(enumerate(learner_trials))) if t.generate_group != number
    )
    outer = make_fold(data, outer_folds(data, 2, 0)[0], RulesSettings(budgets=[0.05]))
    folds = make_inner_folds(data, outer, 0, 0)[:1]
    shared = run_trials(
        data, folds, {0: learner_trials[last.generate_group].learner, 1: last.learner}, 0, None
    )
    assert shared[1] == run_trials(data, folds, {1: last.learner}, 0, None)[1]


def test_trials_are_cached_and_ship_tunes_the_learner(working_directory, data):
    data.X.iloc[:, :3].assign(y=data.y).to_parquet("t.parquet")
    steered = {"name": "steered_rules", "class_weights": 1, "schedules": 1, "trees": 3}
    keys = {"datasets": [{"path": "t.parquet", "target": "y"}], "budgets": [0.05], "seeds": [0]}
    keys |= {"serial": True, "mlflow": False, "folds": 2}
    two, three = (
        distbench.run(keys, learners=[steered, "decision_tree"], tune=n).table("trials")
        for n in (2, 3)
    )
    # One task of each fold is the same to the microsecond, so it was not run again.
    durations = [set(t.query("learner == 'steered_rules'")["seconds"]) for t in (two, three)]
    assert len(durations[0] & durations[1]) == 2
    run = distbench.run(keys, learners=[TREE], max_conditions=10)
    model = distbench.ship(run, "decision_tree", 0.05, serial=True).model
    assert model.metadata["settings"]["conditions"] in (4, 10)
    assert distbench.reproduce(run.path, serial=True, mlflow=False).differences == []
