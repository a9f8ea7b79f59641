"""The protocol of the rules study, run in this process."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, precision_score, recall_score

from distbench.core.errors import InputError
from distbench.data.dataset import Dataset
from distbench.data.guard import LeakError
from distbench.data.splits import outer_folds
from distbench.engine.runner import Engine
from distbench.learners import catalog
from distbench.model.conditions import Compare, Rule
from distbench.model.scorers import RuleSet
from distbench.studies.rules.config import RulesSettings
from distbench.studies.rules.fold_tasks import run_learner
from distbench.studies.rules.plan import build_rules_graph, make_fold

ROW_COUNT = 3000


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.random((ROW_COUNT, 3)), columns=["a", "b", "c"])
    y = (X["a"] > 0.8) & (X["b"] > 0.7) | (rng.random(ROW_COUNT) < 0.01)
    return Dataset(X, y.to_numpy(), np.arange(ROW_COUNT))


@dataclass(frozen=True)
class FixedRuleLearner:
    threshold: float = 0.9

    def generate(self, rows, seed):
        return RuleSet((Rule((Compare("a", ">", self.threshold),)),))

    def select(self, generated, rows, budget):
        return generated


def run_study(data, **settings):
    graph = build_rules_graph(
        data, RulesSettings(**{"budgets": [0.05], "learners": [FixedRuleLearner()]} | settings), [0]
    )
    with Engine(serial=True) as engine:
        return next(engine.run([graph])).tables


def make_first_fold(data):
    return make_fold(data, outer_folds(data, 3, 0)[0], RulesSettings(budgets=[0.01, 0.05]))


@pytest.mark.parametrize("part", ["generate", "select"])
def test_test_row_in_training_part_raises_leak_error(data, part):
    fold = make_first_fold(data)
    parts = fold.parts | {part: np.append(fold.parts[part], fold.parts["test"][0])}
    with pytest.raises(LeakError):
        run_learner(data, replace(fold, parts=parts), FixedRuleLearner(), 0)


@pytest.mark.parametrize("name", catalog.DEFAULT_LEARNERS)
def test_test_labels_do_not_affect_models(data, name):
    fold, learner = (
        make_first_fold(data),
        catalog.build_learner(catalog.LearnerSpec.model_validate(name)),
    )
    y = data.y.copy()
    y[fold.parts["test"]] ^= True
    before, after = (run_learner(d, fold, learner, 0) for d in (data, replace(data, y=y)))
    for original, flipped in zip(before, after, strict=True):
        assert original.metrics["model_hash"] == flipped.metrics["model_hash"]
        assert original.metrics["threshold"] == flipped.metrics["threshold"]
        assert np.array_equal(original.alert_indices, flipped.alert_indices)
    assert before[1].metrics["recall"] != after[1].metrics["recall"]


def test_a_rule_set_under_budget_flags_only_what_it_fires_on(data):
    threshold = np.sort(data.X["a"])[-28]  # 27 rows of 3,000
    tables = run_study(data, learners=[FixedRuleLearner(threshold)])
    assert len(tables["alerts"]) / ROW_COUNT == 0.009
    assert tables["results"]["alert_rate"].mean() == pytest.approx(0.009, abs=1e-4)


def test_weighted_metrics_match_splits_and_alerts(data):
    rng = np.random.default_rng(1)
    data = replace(data, weight=np.where(data.y, 1.0, 4.0), amount=rng.random(ROW_COUNT))
    tables = run_study(data)
    for result in tables["results"].itertuples():
        splits = tables["splits"].query("fold == @result.fold")
        test, select = (splits.query("part == @part")["row"] for part in ("test", "select"))
        alerts = test.isin(tables["alerts"].query("fold == @result.fold")["row"])
        y, weight = data.y[test], data.weight[test]
        assert result.alert_rate == pytest.approx(np.average(alerts, weights=weight))
        assert result.recall == pytest.approx(recall_score(y, alerts, sample_weight=weight))
        assert result.precision == pytest.approx(precision_score(y, alerts, sample_weight=weight))
        expected = average_precision_score(y, alerts, sample_weight=weight)
        assert result.average_precision == pytest.approx(expected)
        by_value = recall_score(y, alerts, sample_weight=data.amount[test])
        assert result.amount_recall == pytest.approx(by_value)
        on_select = recall_score(data.y[select], data.X["a"][select] > 0.9)
        assert result.generalisation_gap == pytest.approx(on_select - result.recall)
        assert not result.within_budget
        assert result.recall_in_budget == pytest.approx(result.recall * 0.05 / result.alert_rate)


def test_tree_is_limited_to_size_of_steered_rules(data):
    results = run_study(data, learners=["decision_tree", "steered_rules"], budgets=[0.01, 0.1])
    sizes = results["results"].pivot(
        index=["fold", "budget"], columns="learner", values="conditions"
    )
    assert (sizes["decision_tree"] <= sizes["steered_rules"]).all()
    assert sizes["decision_tree"].min() >= 1


def test_incumbent_is_evaluated_and_overlap_counts_match(data):
    live = np.where(data.X["b"] > 0.96, 1.0, np.where(data.X["c"] > 0.5, 0.0, np.nan))
    tables = run_study(replace(data, incumbents={"live": live}))
    alerts = tables["alerts"].query("learner == 'incumbent'")["row"]
    assert sorted(alerts) == list(np.flatnonzero(live == 1))
    learner_catches, incumbent_catches = data.y & (data.X["a"] > 0.9), data.y & (live == 1)
    counts = tables["overlap"][["both", "only_learner", "only_incumbent"]].sum().tolist()
    assert counts == [
        (learner_catches & incumbent_catches).sum(),
        (learner_catches & ~incumbent_catches).sum(),
        (incumbent_catches & ~learner_catches).sum(),
    ]
    assert tables["results"].query("learner == 'incumbent'")["conditions"].isna().all()


def test_alerts_per_day(data):
    dated = replace(data, date=(np.arange(ROW_COUNT) // 50).astype("datetime64[D]"))
    tables = run_study(dated, budgets=["5/day"], learners=["gbm_ceiling"])
    assert tables["results"]["budget_rate"].tolist() == pytest.approx([0.1] * 3)
    assert tables["periods"]["alerts"].sum() == len(tables["alerts"])
    assert tables["periods"]["rows"].sum() == tables["results"]["test_rows"].sum()
    with pytest.raises(InputError, match="needs a `date`"):
        run_study(data, budgets=["5/day"])
    with pytest.raises(InputError, match="covers every case"):
        run_study(dated, budgets=["60/day"])


def test_a_missing_package_gives_unavailable_rows(data, monkeypatch):
    monkeypatch.setattr(catalog, "find_spec", lambda name: None)
    results = run_study(data, learners=["iguanas", FixedRuleLearner()])["results"]
    assert results["status"].tolist() == ["unavailable"] * 3 + ["ok"] * 3
    assert "distbench[iguanas]" in results["error"][0]


def test_the_default_ablation_arm_is_steered_rules_itself(data):
    tables = run_study(data, learners=["steered_rules"], ablations=True, folds=2)
    arms = tables["ablations"]
    assert arms["study"].nunique() == 4
    assert (arms["status"] == "ok").all()
    hashes = arms.groupby(["study", "arm"])["model_hash"].agg(list).tolist()
    assert tables["results"]["model_hash"].tolist() in hashes
