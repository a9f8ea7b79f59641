"""With a `group`, no rule or card line depends on only one or two entities."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from distbench import load_model, score_batch
from distbench.data.dataset import Dataset
from distbench.learners.card.learner import CardLearner
from distbench.learners.constraints.filtering import apply_constraints
from distbench.learners.corels.learner import Corels
from distbench.learners.frontier.learner import Frontier
from distbench.learners.steered.learner import MinedRules, SteeredRules
from distbench.model.conditions import Compare, OneOf, Rule
from distbench.studies.whitebox.fitting.floor import fit_floor
from distbench.training.cards.support import EntitySupport

LEARNERS = {
    "frontier": Frontier(6),
    "steered_rules": SteeredRules(class_weights=2, schedules=1, trees=25, min_precision=0.2),
    "corels": Corels(antecedents=40, class_weights=2),
    "card": CardLearner(max_lines=8, alpha=1),
}
ROW_COUNT = 4000


def make_orders(fraudster_column, fraudster_row_count=100):
    """High `velocity` is risky. So are one zip code or the top amounts, but only for customer 0."""
    rng = np.random.default_rng(0)
    orders = pd.DataFrame({"customer": np.arange(ROW_COUNT)})
    orders["zip"] = pd.Categorical([f"Z{code}" for code in rng.integers(0, 50, ROW_COUNT)])
    orders["amount"] = rng.integers(0, 100, ROW_COUNT).astype(float)
    orders["velocity"] = rng.poisson(1, ROW_COUNT).astype(float)
    orders["fraud"] = rng.random(ROW_COUNT) < np.where(orders.velocity >= 4, 0.7, 0.002)
    value = {"zip": "Z7", "amount": 500.0}[fraudster_column]
    fraudster = rng.choice(ROW_COUNT, fraudster_row_count, replace=False)
    orders.loc[fraudster, ["customer", fraudster_column, "fraud"]] = [0, value, True]
    return orders


def to_rows(orders, group, **keys):
    X, index = orders[["zip", "amount", "velocity"]], np.arange(len(orders))
    return Dataset(X, orders.fraud.to_numpy(), index, group=group, **keys).rows(index)


def fit_model(name, rows):
    if name == "floor":
        return fit_floor(rows)
    return LEARNERS[name].select(LEARNERS[name].generate(rows, 0), rows, 0.07).model


PROBES = pd.DataFrame(
    {"zip": ["Z1", "Z7", "Z1", "Z1"], "amount": [5, 5, 500, 5], "velocity": [1, 1, 1, 6]},
    index=["typical", "zip", "amount", "velocity"],
)


@pytest.mark.parametrize("column", ["zip", "amount"])
@pytest.mark.parametrize("name", [*LEARNERS, "floor"])
def test_pattern_of_one_entity_is_learned_only_without_group(name, column):
    orders = make_orders(column)

    def is_pattern_learned(group):
        scores = fit_model(name, to_rows(orders, group)).score(PROBES)
        lifts = pd.Series(scores - scores[0], PROBES.index)
        assert group is None or lifts["velocity"] > 0
        # The additive models also have small lines that fit noise.
        return lifts[column] > max(0, lifts["velocity"] / 2)

    assert is_pattern_learned(None)
    assert not is_pattern_learned(orders.customer.to_numpy())


@pytest.mark.parametrize("name", ["corels", "card", "floor"])
def test_singleton_and_inferred_groups_do_not_change_the_model(name):
    orders = make_orders("zip")
    expected = fit_model(name, to_rows(orders, None))
    assert fit_model(name, to_rows(orders, np.arange(ROW_COUNT))) == expected
    inferred = to_rows(orders, orders.customer.to_numpy(), is_group_inferred=True)
    assert fit_model(name, inferred) == expected


def test_condition_that_excludes_one_entity_is_dropped():
    orders = make_orders("amount")
    rows = replace(to_rows(orders, None), y=(orders.velocity >= 2).to_numpy())
    risky, excluding = Compare("velocity", ">", 1.5), Compare("amount", "<=", 200)
    assert apply_constraints([rule := Rule((risky, excluding))], rows) == (rule,)
    assert apply_constraints([rule], replace(rows, group=orders.customer.to_numpy())) == (
        Rule((risky,)),
    )


@pytest.mark.parametrize(
    ("positive_counts", "negative_count", "expected"),
    [
        ([40], 200, True),
        ([20, 20, 1], 200, True),
        ([13, 13, 13], 200, False),  # three entities
        ([200, *[1] * 30], 200, False),  # a large entity within a general pattern
        ([1, 1], 0, False),  # no entity repeats
        ([3], 2000, False),  # below the base rate
    ],
)
def test_is_concentrated(positive_counts, negative_count, expected):
    entities = np.repeat(np.arange(len(positive_counts)), positive_counts)
    group = np.r_[entities, 1000 + np.arange(10_000)]
    y = np.r_[np.ones(len(entities)), np.zeros(9_900), np.ones(100)].astype(bool)
    subset = np.arange(len(entities) + negative_count)
    assert EntitySupport(group, y).is_concentrated(subset) is expected


def test_steered_rules_count_entities_on_generate_and_select_together():
    """Select has one entity of a general pattern, and one entity that makes a zip code risky."""
    general, local = Rule((Compare("amount", ">", 200),)), Rule((OneOf("zip", ("Z7",)),))
    generate, select = make_orders("amount", 30), make_orders("amount", 30)
    select.loc[:39, ["customer", "zip", "fraud"]] = [1, "Z7", True]
    generate_rows = to_rows(generate, ROW_COUNT + np.arange(ROW_COUNT))
    candidates = MinedRules((general, local), 1, generate_rows=generate_rows)
    assert candidates.list_supported_rules(to_rows(select, select.customer.to_numpy())) == [general]


def test_shipped_rules_do_not_flag_the_zip_code_of_one_customer(run_cli):
    rng, row_count = np.random.default_rng(0), 20_000
    orders = pd.DataFrame({"customer": np.arange(row_count)})
    orders["zip"] = [f"Z{code}" for code in rng.integers(0, 100, row_count)]
    orders["velocity"] = rng.poisson(1, row_count)
    orders["fraud"] = rng.random(row_count) < np.where(orders.velocity >= 5, 0.7, 0.005)
    fraudster = rng.choice(row_count, 40, replace=False)
    orders.loc[fraudster, ["customer", "zip", "fraud"]] = [0, "Z7", True]
    orders.to_csv("orders.csv", index=False)
    roles = "--target fraud --group customer --learners frontier --budgets 2% --folds 2"
    flags = "--seeds 0 --serial --no-mlflow --no-cache --out run"
    run_cli("run", "--datasets", "orders.csv", *roles.split(), *flags.split())
    run_cli("ship", "run", "--learner", "frontier", "--budget", "2%", "--out", "model.json")
    assert score_batch(load_model("model.json"), PROBES)["alert"].tolist() == [0, 0, 0, 1]
