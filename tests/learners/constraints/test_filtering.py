"""Monotone, special-code and support constraints in the built-in rule learners."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from distbench.core.values import SourceMetadata, ValueFormat
from distbench.data.dataset import Dataset
from distbench.learners.constraints.filtering import apply_constraints
from distbench.learners.constraints.special_codes import build_special_value_ranges
from distbench.learners.corels.learner import Corels
from distbench.learners.frontier.learner import Frontier
from distbench.learners.steered.learner import SteeredRules
from distbench.model.columns import Columns
from distbench.model.conditions import Compare, IsMissing, OneOf, Rule
from distbench.model.scorers import count_conditions, iter_terms

LEARNERS = [
    Frontier(8),
    SteeredRules(class_weights=2, schedules=1, trees=12),
    Corels(antecedents=60),
]
parametrize_learners = pytest.mark.parametrize(
    "learner", LEARNERS, ids=lambda learner: type(learner).__name__
)


def build_rows(X, y, special=(), **keys):
    origin = SourceMetadata({"months": ValueFormat(special=special)})
    index = np.arange(len(y))
    return Dataset(pd.DataFrame(X), np.asarray(y), index, origin=origin, **keys).rows(index)


def fit_model(learner, make_split, budget):
    return learner.select(learner.generate(make_split(0), 0), make_split(1), budget).model


@parametrize_learners
def test_score_is_monotone_in_constrained_features(learner):
    def make_split(seed, **keys):
        rng = np.random.default_rng(seed)
        up, down = rng.random((2, 1500))
        y = (up > 0.9) & (down < 0.5) | (up < 0.04) | (down > 0.97) | (rng.random(1500) < 0.01)
        return build_rows({"up": up, "down": down}, y, **keys)

    def has_score_decrease(model):
        steps = np.linspace(0, 1, 101)
        grid = pd.DataFrame({"up": steps.repeat(101), "down": np.tile(steps[::-1], 101)})
        scores = model.score(grid).reshape(101, 101)
        return any((np.diff(scores, axis=axis) < 0).any() for axis in (0, 1))

    assert has_score_decrease(fit_model(learner, make_split, 0.15))
    constrained_model = fit_model(
        learner, lambda seed: make_split(seed, monotone={"up": 1, "down": -1}), 0.15
    )
    assert not has_score_decrease(constrained_model)
    assert np.diff(constrained_model.score(pd.DataFrame({"up": [0.5, 0.95], "down": 0.2}))) > 0


@parametrize_learners
@pytest.mark.parametrize("monotone", [{}, {"months": -1}])
def test_special_code_is_scored_independently_of_adjacent_values(learner, monotone):
    def make_split(seed):
        rng = np.random.default_rng(seed)
        months = rng.integers(0, 60, 2000).astype(float)
        months[:12], months[12:100], months[100:180] = -8, -9, 999
        y = ((months >= 0) & (months < 4) | (months == 999)) ^ (rng.random(2000) < 0.02)
        X = {"months": months, "noise": rng.random(2000)}
        return build_rows(X, y, (-9, -8, -7, 999), monotone=monotone)

    model = fit_model(learner, make_split, 0.15)
    probes = pd.DataFrame({"months": [0, 999, 30, 500, -7, -8, -9], "noise": 0.5})
    recent, risky_code, *low_risk_scores = model.score(probes)
    assert min(recent, risky_code) > max(low_risk_scores)
    assert not isinstance(learner, Frontier) or count_conditions(model) <= learner.max_conditions


@pytest.mark.parametrize("seed", range(20))
def test_restriction_to_real_values_excludes_only_special_codes(seed):
    rng = np.random.default_rng(seed)
    values = rng.choice([np.nan, *range(-9, 10)], 300)
    codes = tuple(rng.choice(19, 3, replace=False) - 9.0)
    table = build_rows({"months": values}, values > 0, codes)
    low, high = np.sort(rng.choice(20, 2, replace=False) - 9.5)
    missing = bool(rng.integers(2))
    pool = Compare("months", ">", low, missing), Compare("months", "<=", high, missing)
    for conditions in (
        pool,
        pool[:1],
        pool[1:],
        (IsMissing("months", False),),
        (IsMissing("months"),),
    ):
        masks = [
            Rule(conjunction).mask(Columns(table.X))
            for conjunction in build_special_value_ranges(table)["months"].restrict_to_real_values(
                conditions
            )
        ]
        expected = Rule(conditions).mask(Columns(table.X)) & ~np.isin(values, codes)
        assert (np.any([np.zeros(300, bool), *masks], axis=0) == expected).all()


def make_shop_rows(seed):
    """Return rows where large amounts are fraud, except for three rows at the shop "lucky"."""
    rng = np.random.default_rng(seed)
    amount, shop = rng.random(3000), rng.choice(list("abcdef"), 3000).astype(object)
    amount[:3], shop[:3], shop[3:60], amount[3:60] = 0.999, "lucky", "lucky", 0.1
    return build_rows(
        {"amount": amount, "shop": pd.Categorical(shop)}, (amount > 0.9) & (shop != "lucky")
    )


def test_condition_without_support_is_dropped():
    large, table = Compare("amount", ">", 0.9), make_shop_rows(0)
    mined = Rule((large, OneOf("shop", ("a", "lucky"), inside=False)))
    assert apply_constraints([mined], table) == (
        Rule((large, OneOf("shop", ("a",), inside=False))),
    )
    rare = replace(table, X=table.X.assign(shop=table.X.shop.where(table.X.amount != 0.1, "a")))
    assert apply_constraints([Rule((OneOf("shop", ("lucky",)),))], rare) == ()


@parametrize_learners
def test_level_without_support_is_not_excluded(learner):
    model = fit_model(learner, make_shop_rows, 0.1)
    exclusions = [term for term in iter_terms(model) if isinstance(term, OneOf) and not term.inside]
    assert not any("lucky" in term.values for term in exclusions)
    assert model.score(make_shop_rows(2).X)[make_shop_rows(2).y].mean() > 0.8
