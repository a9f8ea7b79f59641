"""Checks the search and the conversion against masks computed from the decoded rules."""

from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest

from distbench.learners.frontier.bins import CODE_COUNT, CodeCondition, encode_rows, fit_bins
from distbench.learners.frontier.conversion import to_rule_set
from distbench.learners.frontier.search import compute_objective, search_covers
from distbench.learners.frontier.table import MassTable, count_cover_conditions
from distbench.model.columns import Columns
from distbench.model.scorers import count_conditions


def make_problem(seed, row_count=300, **extra_columns):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "a": rng.choice([0, 1, 2, 3, np.nan], row_count),
            "b": rng.choice([-np.inf, -1e300, 0.5, np.inf], row_count),
            "c": pd.Categorical(rng.choice(np.array(["x", "y", "z", None]), row_count)),
            **extra_columns,
        }
    )
    gain, weight = rng.random(row_count) ** 6, rng.uniform(0.5, 2, row_count)
    bins = [fit_bins(X[name], gain > 0.5) for name in X]
    return X, gain, weight, MassTable(bins, encode_rows(bins, X), gain, weight)


def list_all_conditions(table):
    return [
        CodeCondition(feature, (cut,), *form)
        for feature, cuts in enumerate(table.cut_counts)
        for cut in range(cuts + 1)
        for form in product([False, True], repeat=2)
        if cut or form[0] != form[1]
    ]


def test_code_condition_matches_the_same_rows_as_its_decoded_form():
    high_cardinality = np.random.default_rng(0).integers(0, 400, 600)
    X, _, _, table = make_problem(
        0, 600, d=high_cardinality / 7, e=pd.Categorical(high_cardinality.astype(str))
    )
    columns = Columns(X)
    for code_condition in list_all_conditions(table):
        condition = table.bins[code_condition.feature].to_condition(code_condition)
        assert (
            condition.mask(columns) == table.to_mask(table.match_condition(code_condition))
        ).all(), condition


def test_histograms_match_numpy_sums():
    *_, table = make_problem(1)
    for code_condition in list_all_conditions(table):
        mask = table.to_mask(rows := table.match_condition(code_condition))
        expected = np.zeros((3, CODE_COUNT), dtype=complex)
        np.add.at(expected, (np.arange(3), table.codes[mask]), table.mass[mask, None])
        assert (table.compute_histogram(rows) == expected).all()


def test_small_covers_match_brute_force():
    shares = []
    for seed in range(12):
        X, gain, weight, table = make_problem(seed)

        def evaluate_mask(mask, gain=gain, weight=weight):
            return (
                compute_objective((gain / gain.sum() + 1j * weight / weight.sum()) @ mask, 0.3)
                ** 0.25
            )

        masks = [
            table.bins[t.feature].to_condition(t).mask(Columns(X))
            for t in list_all_conditions(table)
        ]
        pairs = [mask for a, b in combinations(masks, 2) for mask in (a & b, a | b)]
        objectives_by_size = [
            (count_cover_conditions(c), evaluate_mask(table.to_mask(table.match_cover(c))))
            for c in search_covers(table, 0.3, 2)
        ]
        assert max(v for n, v in objectives_by_size if n == 1) == pytest.approx(
            max(map(evaluate_mask, masks))
        )
        shares.append(
            max(v for _, v in objectives_by_size) / max(map(evaluate_mask, masks + pairs))
        )
    assert np.mean(shares) > 0.99


@pytest.mark.parametrize("seed", range(4))
def test_short_thresholds_flag_the_same_rows(seed):
    rng = np.random.default_rng(seed)
    X, _, _, table = make_problem(seed, d=rng.normal(size=300), e=1.7e12 + rng.random(300) * 1e4)
    for cover in search_covers(table, 0.2, 7):
        rules = to_rule_set(cover, table, [Columns(X[:200]), Columns(X[200:])])
        assert (rules.score(X) == table.to_mask(table.match_cover(cover))).all()
        assert count_conditions(rules) == count_cover_conditions(cover) <= 7
