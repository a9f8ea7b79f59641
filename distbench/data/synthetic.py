"""Synthetic tables: the whitebox reference data, and the smoke datasets that need no download."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from distbench.core.errors import InputError
from distbench.data import registry


def reference_data(
    rows: int = 40_000, columns: int = 23, seed: int = 0
) -> tuple[pd.DataFrame, np.ndarray]:
    """Generate the reference data of the whitebox study.

    The features are standard normal. The logit is 1.3·x0 − x1 + 0.8·x2·x3 + 0.5·x4 − 1.2; the
    other columns are noise.

    Parameters
    ----------
    rows : int, default 40_000
        The number of rows.
    columns : int, default 23
        The number of features, at least 5.
    seed : int, default 0
        The random seed.

    Returns
    -------
    X : DataFrame of shape (rows, columns)
        The features, named x0, x1, ...
    y : ndarray of shape (rows,)
        The labels, 0 or 1.

    Raises
    ------
    InputError
        If `columns` is less than 5.
    """
    if columns < 5:
        raise InputError(f"The reference data needs 5 columns or more, not {columns}.")
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((rows, columns))
    logit = 1.3 * x[:, 0] - x[:, 1] + 0.8 * x[:, 2] * x[:, 3] + 0.5 * x[:, 4] - 1.2
    y = rng.random(rows) < 1 / (1 + np.exp(-logit))
    return pd.DataFrame(x, columns=[f"x{i}" for i in range(columns)], copy=False), y.astype(int)


def smoke_table(name: str) -> pd.DataFrame:
    """Generate a synthetic registry dataset. Every call returns the same values.

    Parameters
    ----------
    name : {"toy_fraud", "toy_credit", "toy_faults"}
        The dataset's name.

    Returns
    -------
    DataFrame
        The features, with the target as the last column.

    Raises
    ------
    InputError
        If `name` is not in the registry.
    """
    entry = registry.get_entry(name)
    # RandomState's stream is frozen, so a manifest's digest is stable across NumPy versions.
    rng = np.random.RandomState(0)
    frame, logit = _GENERATORS[entry.name](rng, entry.row_count)
    risk = logit + rng.logistic(size=entry.row_count)
    y = risk >= np.sort(risk)[-entry.positive_count]
    labels = np.where(y, "yes", "no") if entry.positives == ("yes",) else y.astype(int)
    return frame.assign(**{entry.targets[0]: labels})


def _generate_fraud_table(
    rng: np.random.RandomState, row_count: int
) -> tuple[pd.DataFrame, np.ndarray]:
    frame = pd.DataFrame(
        {
            "amount": rng.lognormal(4, 1, row_count).round(2),
            "hour": rng.randint(0, 24, row_count),
            "account_age_days": rng.exponential(500, row_count).round(),
            "payments_today": rng.poisson(1.5, row_count),
            "distance_km": rng.lognormal(2, 1.5, row_count).round(1),
            "channel": rng.choice(
                ["shop", "web", "app", "phone"], row_count, p=[0.4, 0.3, 0.2, 0.1]
            ),
            "merchant": rng.choice(
                ["food", "fuel", "travel", "electronics", "gift cards"], row_count
            ),
            "new_device": rng.choice(["no", "yes"], row_count, p=[0.85, 0.15]),
        }
    )
    frame["distance_km"] = frame.distance_km.mask(rng.rand(row_count) < 0.1)
    frame["merchant"] = frame.merchant.mask(rng.rand(row_count) < 0.05)
    logit = (
        6.0 * ((frame.channel == "web") & (frame.new_device == "yes") & (frame.amount > 70))
        + 5.5 * ((frame.merchant == "gift cards") & (frame.account_age_days < 45))
        + 4.5 * ((frame.hour < 5) & (frame.payments_today > 3))
        + 1.0 * frame.distance_km.isna()
    )
    return frame, logit.to_numpy()


def _generate_credit_table(
    rng: np.random.RandomState, row_count: int
) -> tuple[pd.DataFrame, np.ndarray]:
    frame = pd.DataFrame(
        {
            "utilisation": rng.beta(2, 3, row_count).round(3),
            "late_payments": rng.poisson(0.4, row_count),
            "income": rng.lognormal(10.6, 0.5, row_count).round(-2),
            "debt_to_income": rng.gamma(4, 0.07, row_count).round(3),
            "age": rng.randint(20, 75, row_count),
            "years_employed": rng.exponential(6, row_count).round(),
            "open_accounts": rng.poisson(5, row_count),
        }
    )
    logit = (
        4.0 * frame.utilisation
        + 1.1 * frame.late_payments
        + 8.0 * frame.utilisation * frame.debt_to_income
        - 1.2 * np.log(frame.income)
        - 0.08 * frame.years_employed
    )
    frame["income"] = frame.income.mask(rng.rand(row_count) < 0.08)
    return frame, logit.to_numpy()


def _generate_faults_table(
    rng: np.random.RandomState, row_count: int
) -> tuple[pd.DataFrame, np.ndarray]:
    names = ["temperature", "vibration", "pressure", "speed", "voltage", "humidity"]
    frame = pd.DataFrame(rng.randn(row_count, len(names)).round(3), columns=names)
    overheats = (frame.temperature > 1.1) & (frame.vibration > 1.0)
    stalls = (frame.pressure < -1.4) & (frame.speed < -1.0)
    return frame, (6.0 * (overheats | stalls) + 0.3 * frame.voltage).to_numpy()


_GENERATORS: dict[str, Callable[[np.random.RandomState, int], tuple[pd.DataFrame, np.ndarray]]] = {
    "toy_fraud": _generate_fraud_table,
    "toy_credit": _generate_credit_table,
    "toy_faults": _generate_faults_table,
}
