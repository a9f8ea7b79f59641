import numpy as np
import pandas as pd
import pytest

from distbench.data.roles.assign import to_dataset
from distbench.data.source import Source
from distbench.evaluation.decisions import record_training_metrics
from distbench.model.conditions import Compare, OneOf, Rule
from distbench.model.rule_model import RuleModel
from distbench.model.scorers import RuleSet, WeightedRules
from distbench.studies.whitebox.selected import compile_selected

RULES = (
    Rule((Compare("amount", ">", 200.0, False), Compare("new_device", ">", 0.5, False))),
    Rule((Compare("velocity", ">", 2.5, False), OneOf("channel", ("app", "web")))),
)
ROLES = {"target": "fraud", "date": "day", "amount": "amount", "protected": ["sex", "age"]}


def make_payments(row_count, seed, new_device=0.12, log_odds_shift=0.0, signal=1.0):
    """Return 200 rows per day. `signal` is the share of labels that are not shuffled."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "day": np.datetime64("2026-01-01") + (np.arange(row_count) // 200).astype("m8[D]"),
            "amount": rng.lognormal(4, 1.1, row_count).round(2),
            "new_device": rng.random(row_count) < new_device,
            "velocity": rng.poisson(0.7, row_count),
            "channel": pd.Categorical.from_codes(
                rng.integers(3, size=row_count), ["app", "pos", "web"]
            ),
            "age": rng.integers(18, 80, row_count),
        }
    )
    is_man = rng.random(row_count) < np.where(frame.channel == "pos", 0.8, 0.3)
    frame["sex"] = pd.Categorical.from_codes(is_man.astype(int), ["F", "M"])
    logit = (
        3 * ((frame.amount > 200) & frame.new_device)
        + 0.8 * np.log(frame.amount)
        - 7
        + log_odds_shift
    )
    logit += 3 * ((frame.velocity > 2) & (frame.channel != "pos")) + 0.4 * frame.velocity
    y = (rng.logistic(size=row_count) < logit).to_numpy()
    return frame.assign(
        fraud=np.where(rng.random(row_count) < signal, y, rng.permutation(y)).astype(int)
    )


def build_rule_model(scorer, threshold, budget):
    dataset = to_dataset(make_payments(20_000, 0), Source(frame=0, **ROLES))
    model = RuleModel(scorer, threshold, {"budget": budget})
    return record_training_metrics(
        model.with_training_profile(dataset.X, dataset.case_weights, dataset.origin), dataset
    )


@pytest.fixture(scope="session")
def payments():
    return make_payments


@pytest.fixture(scope="session")
def rule_model():
    return build_rule_model(RuleSet(RULES), 1.0, "7/day")


@pytest.fixture(scope="session")
def weighted_rule_model():
    """A rule model with many distinct scores, so that its threshold can be adjusted."""
    steps = [
        Rule((Compare("amount", ">", float(threshold), False),))
        for threshold in range(100, 900, 25)
    ]
    return build_rule_model(
        WeightedRules((*RULES, *steps), (1.0, 1.0, *[0.1] * len(steps))), 1.45, "5%"
    )


@pytest.fixture(scope="session")
def compile_scorecard():
    def compile_artifact(**keys):
        frame = make_payments(12_000, 0).drop(columns=["day", "sex", "age"])
        keys["ceiling"] = {"n_estimators": 10, "max_depth": 3, "learning_rate": 0.3}
        keys["grid"] = {"alpha": [1]} | keys.get("grid", {})
        result = compile_selected(
            frame, "fraud", min_select_events=0, allow_below_floor=True, **keys
        )
        result.report()
        return result.artifact

    return compile_artifact


@pytest.fixture(scope="session")
def scorecard(compile_scorecard):
    return compile_scorecard(grid={"trees": [40], "depth": [2]})
