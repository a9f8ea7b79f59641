"""An input's effect equals what undoing its change alone does to the same rows."""

import numpy as np
import pandas as pd
import pytest

from distbench import evaluate
from distbench.data.roles.assign import to_dataset
from distbench.data.source import Source
from distbench.evaluation import effects
from distbench.model.conditions import Compare, Rule
from distbench.model.rule_model import RuleModel
from distbench.model.scorers import RuleSet
from distbench.tracking.files import write_json
from distbench.workflow import evaluation as evaluating

CHANGES = {
    "larger amounts": ("amount", lambda rows: rows.amount * 1.6),
    "smaller amounts": ("amount", lambda rows: rows.amount * 0.6),
    "blank amounts": ("amount", lambda rows: rows.amount.mask(rows.index % 3 == 0)),
    "higher counts": ("velocity", lambda rows: rows.velocity + 1),
    "constant flag": ("new_device", lambda rows: rows.new_device & False),
    "merged levels": ("channel", lambda rows: rows.channel.where(rows.channel != "pos", "web")),
    "unseen level": ("channel", lambda rows: rows.channel.cat.rename_categories({"web": "www"})),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize(
    ("kind", "output"), [("rule_model", "alert"), ("scorecard", "probability")]
)
def test_effect_matches_undoing_the_change(kind, output, change, request, payments):
    model, (name, transform) = request.getfixturevalue(kind), CHANGES[change]
    original = payments(20_000, 0).drop(columns=["day", "sex", "age"])
    changed = original.assign(**{name: transform(original)})
    expected = model.score(changed)[output].mean() - model.score(original)[output].mean()
    actual = evaluate(model, changed).tables["drift"].set_index("feature").effect.dropna()
    assert actual.pop(name) == pytest.approx(expected, rel=0.15, abs=0.001)
    assert actual.abs().max() < 0.003


def test_effect_of_a_sample_does_not_depend_on_chunk_size(rule_model, payments, monkeypatch):
    monkeypatch.setattr(effects, "_MAX_SAMPLE_ROWS", 15_000)
    frame, results = payments(30_000, 1, new_device=0.4), []
    for chunk_rows in (7_000, 30_000):
        monkeypatch.setattr(evaluating, "_CHUNK_ROWS", chunk_rows)
        results.append(evaluate(rule_model, frame).tables["drift"].set_index("feature").effect)
    assert results[0].equals(results[1])
    assert results[0]["new_device"] == pytest.approx((0.4 - 0.12) * 0.119, rel=0.15)


@pytest.fixture
def evaluate_drift(run_cli, working_directory):
    def run_command(conditions, training, current, **keys):
        training = training.assign(bad=np.arange(len(training)) % 7 == 0)
        dataset = to_dataset(training, Source(frame=0, target="bad", **keys))
        model = RuleModel(RuleSet(tuple(map(Rule, conditions))), 1.0, {})
        model = model.with_training_profile(dataset.X, dataset.case_weights, dataset.origin)
        write_json(working_directory / "model.json", model.document)
        current.to_csv("new.csv", index=False)
        flags = ("--limits", "input_psi=99", "--no-mlflow", "--out", "out")
        run_cli("evaluate", "model.json", "new.csv", *flags)
        return pd.read_csv("out/drift.csv").set_index("feature")

    return run_command


def test_shift_that_crosses_no_threshold_has_no_effect(evaluate_drift):
    rng = np.random.default_rng(0)
    rate = np.where(np.arange(10_000) % 250 == 0, 0.9, rng.uniform(0, 0.5, 10_000).round(3))
    training = pd.DataFrame({"rate": rate, "blocked": (rng.random(10_000) < 0.05).astype(int)})
    is_moved = (rate < 0.9) & ((training.blocked == 1) | (rng.random(10_000) < 0.4))
    conditions = [(Compare("rate", ">", 0.7, False),), (Compare("blocked", ">", 0.5, False),)]
    drift = evaluate_drift(
        conditions, training, training.assign(rate=np.where(is_moved, 0.32, rate))
    )
    assert drift.psi["rate"] > 0.25 and drift.effect["rate"] == pytest.approx(0, abs=1e-4)


def test_each_special_code_has_its_own_bin(evaluate_drift):
    training = pd.DataFrame({"months": np.r_[[-9] * 100, [-8] * 80, np.arange(3_820) % 60]})
    conditions = [(Compare("months", ">", -8.5, False), Compare("months", "<=", -7.5, False))]
    drift = evaluate_drift(conditions, training, training.replace(-9, -8), special=[-9, -8])
    expected_psi = sum(
        (new - old) / 4_000 * np.log(new / old) for old, new in ((100, 0.5), (80, 180))
    )
    assert drift.psi["months"] == pytest.approx(expected_psi, rel=0.01)
    assert drift.effect["months"] == pytest.approx(100 / 4_000)
    assert drift.bin["months"] == "code -9"
