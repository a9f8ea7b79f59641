"""`Dataset`, a table with its column roles, and `Rows`, the subset passed to a learner."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from distbench.core.values import SourceMetadata


@dataclass(frozen=True, eq=False)
class Rows:
    """The input of a learner. Arrays have one entry per row of `X` and may be read-only.

    `X` has a RangeIndex from 0. Each column is float64 (NaN for missing, may hold ±inf) or a
    `category` of sorted strings, with only the levels that occur in these rows. A flag is a float,
    1 or 0.

    Attributes
    ----------
    X : DataFrame
        The features.
    y : ndarray of bool
        The labels.
    weight : ndarray of float
        The number of cases that each row represents; ones without a weight column.
    gain : ndarray of float
        The value of flagging the row: weight × y, times the amount if that is maximised.
    amount : ndarray or None
        Each row's monetary value.
    group, date : ndarray or None
        Entity ids and dates. Inner folds must keep an entity together and hold out later rows.
    monotone : mapping of str to int
        By feature, 1 if a higher value is riskier and -1 if it is safer.
    strict_budget : bool
        True with `confidence`: the threshold then never exceeds the budget.
    """

    X: pd.DataFrame
    y: np.ndarray
    weight: np.ndarray
    gain: np.ndarray
    amount: np.ndarray | None = None
    group: np.ndarray | None = None
    origin: SourceMetadata = field(default_factory=SourceMetadata)
    monotone: Mapping[str, int] = field(default_factory=dict)
    date: np.ndarray | None = None  # datetime64
    strict_budget: bool = False
    is_group_inferred: bool = False  # as in `Dataset`

    def __len__(self) -> int:
        return len(self.y)


@dataclass(frozen=True, eq=False)
class FixedBaseline:
    """The scores of an already fitted model on every row. It may use non-feature columns."""

    score: np.ndarray
    threshold: float | None  # the model's stored threshold, if any
    metadata: Mapping[str, Any]  # extra columns for the `results` table


@dataclass(frozen=True, eq=False)
class Dataset:
    """The features, typed as in `Rows`, and the role columns.

    It holds no name and no path, because task cache keys are derived from its content.
    """

    X: pd.DataFrame
    y: np.ndarray  # bool
    row: np.ndarray  # 0-based position among the source's data rows
    weight: np.ndarray | None = None  # positive floats
    amount: np.ndarray | None = None  # floats, 0 or more
    date: np.ndarray | None = None  # datetime64
    group: np.ndarray | None = None  # integer codes
    incumbents: Mapping[str, np.ndarray] = field(default_factory=dict)  # NaN where missing
    origin: SourceMetadata = field(default_factory=SourceMetadata)
    protected: Mapping[str, pd.Series] = field(default_factory=dict)  # typed like the features
    monotone: Mapping[str, int] = field(default_factory=dict)
    live_rule_alerts: Mapping[str, np.ndarray] = field(
        default_factory=dict
    )  # boolean, by rule name
    fixed_baselines: Mapping[str, FixedBaseline] = field(default_factory=dict)
    is_group_inferred: bool = False  # `group` only links duplicate rows; none was configured

    def __len__(self) -> int:
        return len(self.y)

    @property
    def case_weights(self) -> np.ndarray:
        """The number of cases that each row represents: `weight`, or 1 if there is none."""
        return np.broadcast_to(1.0, len(self)) if self.weight is None else self.weight

    @property
    def live_alerts(self) -> np.ndarray:
        """A boolean mask of the rows that at least one live rule flags."""
        return np.any([np.zeros(len(self), dtype=bool), *self.live_rule_alerts.values()], axis=0)

    def drop_features(self) -> Dataset:
        """Return a copy with only the role columns, which holds no reference to the data of `X`."""
        return replace(self, X=pd.DataFrame(index=self.X.index))

    def rows(self, index: np.ndarray, by_amount: bool = False) -> Rows:
        """Return the rows at the positions `index`. Studies call this through a `LeakGuard`.

        With `by_amount`, `gain` is multiplied by the amount column.
        """
        X = self.X.take(index).reset_index(drop=True)
        for name in X.select_dtypes("category"):
            X[name] = X[name].cat.remove_unused_categories()
        y = self.y[index]
        weight = self.case_weights[index]
        amount = None if self.amount is None else self.amount[index]
        gain = weight * y * (amount if by_amount and amount is not None else 1.0)
        group = None if self.group is None else self.group[index]
        date = None if self.date is None else self.date[index]
        return Rows(
            X,
            y,
            weight,
            gain,
            amount,
            group,
            self.origin,
            self.monotone,
            date,
            is_group_inferred=self.is_group_inferred,
        )
