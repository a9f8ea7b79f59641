from collections import defaultdict
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from distbench.learners.card.conversion import to_weighted_rules
from distbench.model.columns import Columns
from distbench.training.cards import fitting
from distbench.training.cards.card import Bin
from distbench.training.cards.exchange import QuadraticLoss, iter_exchanges
from distbench.training.cards.fitting import fit_cards
from distbench.training.cards.logistic import sigmoid
from distbench.training.cards.terms import CardTable


def fit_card(rows, size, target=None, pairs=True, **limits):
    target = rows.y.astype(float) if target is None else target
    (card,) = fit_cards(CardTable(rows, **limits), target, [size], pairs)
    return card


@pytest.mark.parametrize("seed", range(8))
def test_card_satisfies_size_support_and_monotone_constraints(seed, make_mixed_rows):
    rows, sizes, pairs = make_mixed_rows(seed), (3, 9, 25), seed % 4 > 0
    monotone = {"wave": 1, "months": -1} if seed % 3 else {}
    min_bin_rows, columns = max(30, 0.02 * len(rows)), Columns(rows.X)
    cards = fit_cards(CardTable(rows, monotone, 0.02), rows.y.astype(float), sizes, pairs)
    for size, card in zip(sizes, cards, strict=True):
        assert 2 < card.size <= size
        matched = defaultdict(int)
        for line, mask in zip(card.lines, card.iter_line_masks(columns), strict=True):
            assert mask.sum() >= min_bin_rows
            assert len({card_bin.feature for card_bin in line.bins}) == len(line.bins) <= 1 + pairs
            if len(line.bins) == 1:
                matched[line.bins[0].feature] += mask
            for card_bin in line.bins:
                if card_bin.span:
                    values = rows.X[card_bin.feature]
                    assert not values.isin([end for end in card_bin.span if np.isfinite(end)]).any()
                    bin_values = values[card_bin.mask(columns, card.special)]
                    assert not bin_values.isin(
                        rows.origin.special_codes.get(card_bin.feature, ())
                    ).any()
        for count in matched.values():
            assert count.max() == 1 and (count == 0).sum() >= min_bin_rows
        assert card.score(rows.X) == pytest.approx(to_weighted_rules(card, rows).score(rows.X))
        for name, direction in monotone.items():
            steps = [x for x in np.arange(-4, 22, 0.25) if x not in card.special.get(name, ())]
            swept = rows.X.iloc[np.arange(60).repeat(len(steps))].assign(**{name: steps * 60})
            scores = card.round_points(20).score(swept).reshape(60, -1)
            assert (direction * np.diff(scores) >= 0).all()


def test_recovers_every_line_of_the_true_card(make_rows):
    rng, n = np.random.default_rng(0), 8000
    X = pd.DataFrame(rng.integers(0, 40, (n, 6)), columns=list("abcdef"), dtype=float)
    X["shop"] = rng.choice(list("pqrstu"), n, p=[0.3, 0.14, 0.14, 0.14, 0.14, 0.14])
    X["d"] = X.d.mask(rng.random(n) < 0.1)
    logit = 1.0 * (X.a > 30) + 2.0 * ((X.b <= 12) & (X.c > 7)) - 1.5 * X.d.isna() - 1
    logit += 0.8 * X.shop.isin(["r", "t"])
    card = fit_card(make_rows(X, logit > 0), 5, sigmoid(logit.to_numpy()))
    points_by_line = {" AND ".join(map(Bin.text, line.bins)): line.points for line in card.lines}
    expected = {"a > 30.5": 1, "b <= 12.5 AND (c > 7.5 or missing)": 2, "d is missing": -1.5}
    assert points_by_line == pytest.approx(expected | {"shop is 'r' or 't'": 0.8}, abs=0.05)


def test_finds_interaction_without_main_effects(make_rows):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(3000, 10))).add_prefix("x")
    rows = make_rows(X, ((X.x3 > 0) == (X.x7 > 0)).to_numpy())
    assert roc_auc_score(rows.y, fit_card(rows, 6).score(X)) > 0.97


def test_special_code_is_exempt_from_the_monotone_constraint(make_rows):
    rng = np.random.default_rng(0)
    months = rng.choice([-8, -8, *range(24)], 6000).astype(float)
    y = rng.random(6000) < np.where(months < 0, 0.1, 0.7 - months / 50)
    rows = make_rows({"months": months}, y, special={"months": (-8.0,)})
    card = fit_card(rows, 6, monotone={"months": -1})
    code, recent, old = card.score(pd.DataFrame({"months": [-8, 0, 23]}))
    assert code < old < recent
    assert Bin("months", codes=(-8.0,)) in [line.bins[0] for line in card.lines]


def test_fit_uses_weights_and_is_invariant_to_their_scale(make_mixed_rows, make_rows):
    rows = make_mixed_rows(0)
    weight = np.where(rows.y, 1.0, 9.0)
    card, scaled = (fit_card(make_rows(rows.X, rows.y, w), 8) for w in (weight, weight * 1024))
    assert card == scaled
    predicted = np.average(sigmoid(card.score(rows.X)), weights=weight)
    assert predicted == pytest.approx(np.average(rows.y, weights=weight), rel=1e-3)


def test_large_table_is_searched_on_a_sample_and_refitted_on_all_rows(make_mixed_rows, monkeypatch):
    rows = make_mixed_rows(2)
    full_search_card = fit_card(rows, 10)
    monkeypatch.setattr(fitting, "MAX_SEARCH_ROWS", len(rows) // 2)
    card = fit_card(rows, 10)
    assert card != full_search_card
    assert sigmoid(card.score(rows.X)).mean() == pytest.approx(rows.y.mean(), rel=1e-3)
    assert min(mask.sum() for mask in card.iter_line_masks(Columns(rows.X))) >= 30
    auc, best = (
        roc_auc_score(rows.y, fitted_card.score(rows.X)) for fitted_card in (card, full_search_card)
    )
    assert auc > best - 0.03


@pytest.mark.parametrize("y", [np.arange(80) % 4 == 0, np.zeros(80, bool)])
@pytest.mark.parametrize("x", [np.ones(80), np.arange(80.0)])
def test_card_has_only_a_base_without_signal(x, y, make_rows):
    card = fit_card(make_rows({"x": x}, y), 10)
    assert card.size == 1
    assert sigmoid(card.base) == pytest.approx(y.mean(), abs=0.01)


@pytest.mark.parametrize("seed", range(5))
def test_exchanges_converge_to_a_local_optimum(seed):
    rng = np.random.default_rng(seed)
    Z = np.c_[np.ones(60), rng.normal(size=(60, 4)) @ rng.normal(size=(4, 9))]
    Z[:, 1:] += 0.3 * rng.normal(size=(60, 9))
    penalties = np.r_[0, rng.uniform(0, 2, 9)]
    model = QuadraticLoss(Z.T @ Z, Z.T @ (3 * rng.normal(size=60)), penalties, np.zeros(10))

    def compute_loss(active):
        return penalties[active].sum() - model.linear[active] @ model.solve_weights(active) / 2

    path = [[0], *iter_exchanges(model, [0], 4, lambda added, others: True)]
    assert len(path) > 1 and (np.diff([compute_loss(active) for active in path]) < 0).all()
    last = set(path[-1])
    for other in ({0, *subset} for n in range(4) for subset in combinations(range(1, 10), n)):
        if len(other - last) <= 1 and len(last - other) <= 1:
            assert compute_loss(list(other)) > compute_loss(path[-1]) - 0.021


def test_large_negative_weights_do_not_shrink_the_points(make_rows):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(0, 2, (2000, 6)), dtype=float).add_prefix("x")
    y = rng.logistic(size=2000) < X.to_numpy() @ [1, 1, 1, 1, 0, 0] - 3
    card = fit_card(make_rows(X, y, np.where(y, 1.0, 500.0)), 5, pairs=False)
    assert [abs(line.points) for line in card.lines] == pytest.approx([1] * 4, abs=0.3)
