from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from distbench.data.dataset import Dataset, Rows
from distbench.learners.conformance import make_edge_case_rows


def make_noisy_rows(seed, row_count):
    """Return edge-case columns, with labels that make a learner split on all of them."""
    rows, rng = make_edge_case_rows(seed, row_count), np.random.default_rng(seed + 100)
    X = rows.X.drop(columns="empty")
    extra_positives = (X["ratio"] == np.inf) & (X["noise"] > 0.3) | (X["timestamp"] < 1.7e12 + 6e5)
    y = (rows.y | extra_positives.to_numpy()) ^ (rng.random(row_count) < 0.05)
    return Dataset(X, y, np.arange(row_count)).rows(np.arange(row_count))


@pytest.fixture(scope="session")
def train_rows():
    return make_noisy_rows(0, 600)


@pytest.fixture(scope="session")
def test_rows(train_rows):
    """Independent rows, with category levels that `train_rows` lacks.

    Each number is rounded up to a training value. Between two training values, distbench's
    threshold may differ from the library's.
    """
    rows = make_noisy_rows(1, 600)
    X = rows.X.copy()
    for name in X.select_dtypes("number"):
        training_values = np.unique(train_rows.X[name].dropna())
        next_values = training_values[
            training_values.searchsorted(X[name]).clip(max=len(training_values) - 1)
        ]
        X[name] = X[name].where(X[name].isna(), next_values)
    return replace(rows, X=X)


@pytest.fixture
def make_rows():
    def build_rows(X, y, weight=None, amount=None, by_amount=False):
        y = np.asarray(y, dtype=bool)
        weight = np.ones(len(y)) if weight is None else np.asarray(weight, dtype=float)
        return Rows(pd.DataFrame(X), y, weight, weight * y * (amount if by_amount else 1), amount)

    return build_rows


@pytest.fixture
def make_claims(make_rows):
    """Positives lie in a numeric corner, in one late category, and where `age` is missing."""

    def build_claims(seed, size=1500, signal=True):
        rng = np.random.default_rng(seed)
        a, b, age = rng.normal(size=(3, size))
        age[rng.random(size) < 0.02] = np.nan
        a[:4] = np.inf, np.inf, -np.inf, -np.inf
        b[rng.random(size) < 0.05] = np.nan
        shop = rng.choice([*(f"s{i:02}" for i in range(40)), None], size)
        X = {"a": a, 'X["b"] | 1': b, "age": age, "shop": pd.Categorical(shop), "same": 1.0}
        y = ((a > 1) & (b > 1)) | (shop == "s37") | np.isnan(age)
        return make_rows(X, y if signal else rng.permutation(y))

    return build_claims
