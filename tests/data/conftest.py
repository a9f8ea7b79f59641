import numpy as np
import pandas as pd
import pytest

from distbench.data.load import load
from distbench.data.source import Source


@pytest.fixture
def claims():
    """Return 120 rows with an id, a date, entities, numbers, categories, codes and NaNs."""
    rng, row_count = np.random.default_rng(0), 120
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 300, row_count), "D")
    return pd.DataFrame(
        {
            "claim_id": [f"C{i:04}" for i in range(row_count)],
            "filed": days,
            "customer": rng.integers(1000, 1080, row_count),
            "paid": rng.lognormal(6.5, 1.3, row_count).round(2),
            "balance": rng.integers(-5000, 30_000, row_count),
            "share": np.where(
                np.arange(row_count) % 11 == 3, np.nan, rng.random(row_count).round(3)
            ),
            "city": rng.choice(["Zürich", "São Paulo", "Paris, TX", "O'Fallon"], row_count),
            "code": rng.choice(["007", "012", "100"], row_count),
            "new": rng.choice(["yes", "no"], row_count),
            "fraud": rng.choice(["yes", "no"], row_count, p=[0.2, 0.8]),
        }
    )


@pytest.fixture
def load_text(tmp_path):
    """Return a function that writes text or bytes to a file and loads it."""

    def write_and_load(content, name="table.csv", **keys):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load(Source(path=path, **keys))

    return write_and_load
