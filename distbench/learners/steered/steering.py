"""The settings and the weight grid that `steered_rules` and `iguanas` share."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from distbench.data.dataset import Rows
from distbench.learners.protocol import SearchSpace
from distbench.learners.steered.matching import CandidateRules

Share = Annotated[float, Field(ge=0, le=1)]


@dataclass(frozen=True)
class SteeringSettings:
    """Settings of the method. One model is fitted per class weight and sample-weight schedule."""

    class_weights: Annotated[int, Field(ge=1, le=100)] = 8
    schedules: Annotated[int, Field(ge=1, le=100)] = 6
    trees: Annotated[int, Field(ge=1, le=10_000)] = 25
    depth: Annotated[int, Field(ge=1, le=10)] = 4
    learning_rate: Annotated[float, Field(gt=0, le=1)] = 0.3
    min_precision: Share = 0.5
    min_recall: Share = 0.05
    shortlist: Annotated[int, Field(ge=1, le=2_000)] = 150
    max_correlation: Share = 0.9
    max_rules: Annotated[int, Field(ge=1, le=100)] = 10
    candidate_rules: CandidateRules = None  # if set, `trees` is ignored

    search_space: ClassVar[SearchSpace] = {
        "depth": (2, 4),
        "min_precision": (0.5, 0.25, 0.1),
        "min_recall": (0.05, 0.01),
        "max_rules": (2, 5, 10, 20),
    }
    select_only_settings: ClassVar[tuple[str, ...]] = (
        "min_precision",
        "min_recall",
        "shortlist",
        "max_correlation",
        "max_rules",
    )


def compute_imbalance_ratio(rows: Rows) -> float:
    """Return the weight of the negatives divided by that of the positives; 1 without positives."""
    positives = rows.weight[rows.y].sum()
    return float(rows.weight[~rows.y].sum() / positives) if positives else 1.0


def compute_class_weights(rows: Rows, count: int) -> np.ndarray:
    """Return `count` positive-class weights, log-spaced from 1 to the imbalance ratio."""
    # Without imbalance the grid would repeat one fit.
    return np.geomspace(1, max(2, compute_imbalance_ratio(rows)), count)


def compute_steering_values(rows: Rows) -> np.ndarray | None:
    """Return the column that weight schedules are powers of, made finite and shifted to start at 0.

    It is `rows.amount` if that varies, else the numeric feature with the largest variance. Returns
    None if all are constant.
    """
    if rows.amount is not None and np.ptp(rows.amount) > 0:
        return rows.amount - rows.amount.min()
    widest_column, max_variance = None, 0.0
    for _, column in rows.X.items():
        if column.dtype == "category":
            continue
        values = column.to_numpy()
        # Clipped so that squares and their sums stay finite.
        finite_values = values[np.isfinite(values)].clip(-1e100, 1e100)
        if (
            len(finite_values)
            and np.ptp(finite_values) > 0
            and (variance := finite_values.var()) > max_variance
        ):
            widest_column, max_variance = (values, finite_values), variance
    if widest_column is None:
        return None
    values, finite_values = widest_column
    filled = np.where(np.isnan(values), np.median(finite_values), values)
    return filled.clip(finite_values.min(), finite_values.max()) - finite_values.min()
