"""The settings of an evaluation. Those that are not set default to the model file's."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from distbench.core.settings import SettingsModel
from distbench.data.source import ReadOptions, Source
from distbench.metrics.budget import Budget

ROLE_KEYS = (
    *("target", "positive", "date", "date_format", "labels_until"),
    *("amount", "weight", "group", "protected", "categorical"),
)
MAX_MAGNITUDE = 1e50  # of a weight, amount or cost, so that squares of their products are finite
_OFF_AS_NONE = BeforeValidator(lambda value: None if value == "off" else value)
NonNegativeLimit = Annotated[Annotated[float, Field(ge=0)] | None, _OFF_AS_NONE]
FractionLimit = Annotated[Annotated[float, Field(ge=0, le=1)] | None, _OFF_AS_NONE]


class Limits(SettingsModel):
    """The limits of the checks. None or "off" disables a limit.

    A `*_rise` or `*_fall` limit is a fraction of the reference value.
    """

    alert_rise: NonNegativeLimit = 0.1
    alert_fall: FractionLimit = 0.5
    rule_rise: NonNegativeLimit = 0.25
    rule_fall: FractionLimit = 0.5
    recall_fall: FractionLimit = 0.25
    precision_fall: FractionLimit = 0.25
    gini_fall: FractionLimit = 0.15
    calibration: NonNegativeLimit = 0.25
    score_psi: NonNegativeLimit = 0.25
    input_psi: NonNegativeLimit = 0.25
    gaps: FractionLimit = 0.1  # maximum increase in an input's share of missing or of unseen values
    min_recall: FractionLimit = None
    min_precision: FractionLimit = None
    min_gini: FractionLimit = None
    min_impact_ratio: FractionLimit = None
    false_alarms: Annotated[float, Field(ge=1e-6, le=0.5)] = 0.05

    @property
    def configured(self) -> list[str]:
        """The names of the limits that the caller set and did not switch off."""
        names = self.model_fields_set - {"false_alarms"}
        return [name for name, value in self if name in names and value is not None]


class EvaluationSettings(Source):
    """The data and the options of an evaluation. Of the roles of `Source`, ROLE_KEYS are used."""

    period: Literal["day", "week", "month", "quarter"] = "month"
    budget: Annotated[str, AfterValidator(lambda typed: Budget.parse(typed).text)] | None = None
    review_cost: Annotated[float, Field(ge=0, le=MAX_MAGNITUDE)] | None = None
    cutoff: Annotated[float, Field(gt=0, lt=1)] | None = None
    limits: Limits = Limits()


EVALUATION_KEYS = (
    *ROLE_KEYS,
    *ReadOptions.model_fields,
    *(key for key in EvaluationSettings.model_fields if key not in Source.model_fields),
)
