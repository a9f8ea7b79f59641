import numpy as np
import pytest

from distbench.metrics.bootstrap import bootstrap_gini
from distbench.studies.whitebox.fitting.candidates import Configuration
from distbench.studies.whitebox.fitting.selection import choose


@pytest.fixture
def rows():
    rng = np.random.default_rng(0)
    y = rng.random(3000) < 0.3
    return y, rng.normal(size=3000) + y, rng


def test_ties_prefer_alpha_one_then_fewer_trees_then_lower_depth(rows):
    y, score, _ = rows
    preferred = [
        Configuration(1, 40, 2),
        Configuration(1, 160, 1),
        Configuration(1, 160, 2, monotone=True),
        Configuration(1, 160, 2),
        Configuration(0, 20, 1),
        Configuration(0.75, 20, 2),
    ]
    for start, expected in enumerate(preferred):
        choice = choose(dict.fromkeys(preferred[start:], score), y)
        assert choice.selected == expected
        assert choice.curve["tied"].all()
        assert choice.curve["selected"].sum() == 1


def test_consistent_gap_within_unpaired_error_is_not_a_tie(rows):
    y, score, _ = rows
    simple, best = Configuration(1, 20, 1), Configuration(1, 160, 2)
    choice = choose({simple: score - 0.02 * y, best: score}, y)
    assert choice.curve["gap_to_best"].max() < bootstrap_gini(y, [score], draws=200, seed=0).std()
    assert choice.selected == best


def test_a_gap_within_the_paired_error_is_a_tie(rows):
    y, score, rng = rows
    simple, best = Configuration(1, 20, 1), Configuration(1, 160, 2)
    shuffled = score.copy()
    shuffled[y] = rng.permutation(score[y]) - 0.01
    assert choose({simple: shuffled, best: score}, y).selected == simple
    assert choose({simple: shuffled, best: score}, y, tie_se=0).selected == best
