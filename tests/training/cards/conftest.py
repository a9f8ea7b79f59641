import numpy as np
import pandas as pd
import pytest

from distbench.core.values import SourceMetadata, ValueFormat
from distbench.data.dataset import Rows
from distbench.data.roles.frames import to_feature_frame


def build_rows(X, y, weight=None, special=None):
    weight = np.ones(len(y)) if weight is None else weight
    origin = SourceMetadata(
        {name: ValueFormat(special=codes) for name, codes in (special or {}).items()}
    )
    return Rows(to_feature_frame(pd.DataFrame(X)), np.asarray(y), weight, weight * y, origin=origin)


@pytest.fixture(scope="session")
def make_rows():
    return build_rows


@pytest.fixture(scope="session")
def make_mixed_rows():
    """Return a factory of rows with every column type, interactions and non-monotone effects."""

    def build_mixed_rows(seed):
        rng = np.random.default_rng(seed)
        row_count = int(rng.integers(300, 2500))
        X = {
            "wave": rng.normal(size=row_count).round(int(rng.integers(1, 5))),
            "months": rng.choice([-9, -8, 3, *range(20), np.nan, np.nan], row_count),
            "tail": np.where(rng.random(row_count) < 0.02, np.inf, rng.exponential(size=row_count)),
            "flag": rng.integers(0, 2, row_count).astype(float),
            "shop": rng.choice(np.array([*"abcdefghijklmnop", None]), row_count),
            "same": np.ones(row_count),
            "empty": np.full(row_count, np.nan),
        }
        logit = 1.5 * np.sin(3 * X["wave"]) + 2 * (X["months"] == -8) + (X["months"] > 9) - 2
        logit += np.isin(X["shop"], [*"abc", None]) * (1 + 2 * X["flag"] * (X["tail"] < 1))
        logit += 2 * (X["months"] == 3) - 2 * (X["months"] < 6) * (X["wave"] > 0)
        weight = rng.uniform(0.2, 5, row_count) if seed % 2 else None
        return build_rows(
            X, rng.logistic(size=row_count) < logit, weight, {"months": (-9.0, -8.0, 3.0)}
        )

    return build_mixed_rows
