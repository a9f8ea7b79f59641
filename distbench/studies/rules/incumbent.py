"""An incumbent score column as a learner of the rules study."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from distbench.data.dataset import Rows
from distbench.learners.protocol import Choice
from distbench.metrics.incumbent import RiskTransform, fit_risk_transform
from distbench.metrics.operating_point import compute_gain_in_budget


@dataclass(frozen=True)
class IncumbentScorer:
    """An opaque model that converts the `score` column to a risk with `transform`."""

    transform: RiskTransform

    def score(self, frame: pd.DataFrame) -> np.ndarray:
        return self.transform.to_risk(frame["score"].to_numpy())


@dataclass(frozen=True)
class IncumbentLearner:
    """Fits the `RiskTransform` of the column `score` on the generate and select rows."""

    def generate(self, rows: Rows, seed: int) -> Rows:
        return rows

    def select(self, generated: Rows, rows: Rows, budget: float) -> Choice:
        scores = rows.X["score"].to_numpy()
        fitted_transform = fit_risk_transform(
            np.r_[generated.X["score"].to_numpy(), scores],
            np.r_[generated.y, rows.y],
            np.r_[generated.weight, rows.weight],
        )
        # Missing scores form one tie group. A large group near the top of the ranking blocks the
        # scores below it, so ranking it last is evaluated too.
        transform = max(
            (fitted_transform, replace(fitted_transform, missing_risk=-np.inf)),
            key=lambda candidate: compute_gain_in_budget(
                candidate.to_risk(scores), budget, rows.weight, rows.gain, rows.strict_budget
            ),
        )
        return Choice(IncumbentScorer(transform), {"higher_is_safer": transform.higher_is_safer})
