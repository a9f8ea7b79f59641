import numpy as np
import pandas as pd
import pytest

from distbench.studies.whitebox.selected import compile_selected


def make_loans(row_count=2500, seed=0):
    """Return features and labels with an interaction, a category and informative missing values."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "debt ratio": rng.normal(size=row_count),
            "age": rng.integers(20, 70, row_count).astype(float),
            "late": rng.poisson(0.7, row_count).astype(float),
            "region": rng.choice(["north", "south", "east", "west", "O'Hare", None], row_count),
        }
    )
    is_missing = rng.random(row_count) < 0.15
    logit = X["debt ratio"] - (X.age - 45) / 20 + (X.region == "south") + is_missing - 1.8
    logit += 2.5 * ((X.late > 0) == (X.age > 35)) - 1.2
    X["debt ratio"] = X["debt ratio"].mask(is_missing)
    return X, (rng.logistic(size=row_count) < logit).to_numpy()


@pytest.fixture(scope="session")
def loan_factory():
    return make_loans


@pytest.fixture(scope="session")
def loans():
    return make_loans()


@pytest.fixture(scope="session")
def quick_settings():
    """Whitebox settings that run every step of the protocol with small models."""
    return {
        "ceiling": {"n_estimators": 25, "max_depth": 3, "learning_rate": 0.2},
        "grid": {"alpha": [0.5, 1], "trees": [8, 24]},
        "min_select_events": 50,
    }


@pytest.fixture(scope="session")
def reported_selection(loans, quick_settings):
    """A `SelectionResult` on which `report()` was called, and the metrics that it returned."""
    selection = compile_selected(
        *loans,
        **quick_settings | {"grid": quick_settings["grid"] | {"monotone": True}},
        monotone={"debt ratio": "increasing"},
        reasons={name: f"{name} is adverse" for name in loans[0]},
    )
    return selection, selection.report()
