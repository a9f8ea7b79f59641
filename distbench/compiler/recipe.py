"""The settings for training and compiling trees."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    model_validator,
)

from distbench.core.settings import SettingsModel
from distbench.core.values import format_exact_number
from distbench.training.cards.limits import Direction

SCALE = 1_000  # points per unit of log-odds, without `points`
REASON_KEYS = ("default", "low", "high", "missing")  # besides special codes


def _normalize_reason_keys(texts: dict[Any, str]) -> dict[str, str]:
    """Return `texts` with each special-code key in its canonical number format."""
    try:
        return {
            key if key in REASON_KEYS else format_exact_number(float(key)): text
            for key, text in texts.items()
        }
    except TypeError, ValueError:
        raise ValueError(
            "A `reasons` key must be `default`, `low`, `high`, `missing` or a special code."
        ) from None


ReasonTexts = Annotated[
    dict[Any, Annotated[str, Field(min_length=1)]],
    BeforeValidator(lambda typed: {"default": typed} if isinstance(typed, str) else typed),
    AfterValidator(_normalize_reason_keys),
    PlainSerializer(lambda texts: texts["default"] if list(texts) == ["default"] else texts),
]
Rate = Annotated[float, Field(gt=0, le=1)]


class Points(SettingsModel):
    """Scorecard scaling: `base` points at good:bad `odds`, plus `pdo` per doubling of odds."""

    base: float = Field(default=600.0, ge=-1e6, le=1e6)
    odds: float = Field(default=50.0, ge=1e-6, le=1e6)
    pdo: float = Field(default=20.0, ge=1, le=1e4)


class Recipe(SettingsModel):
    """The training and compilation settings that all grid configurations share."""

    backend: Literal["hist", "classic"] = "hist"
    learning_rate: Rate = 0.35
    monotone: dict[str, Direction] = Field(default_factory=dict)
    reasons: dict[str, ReasonTexts] = Field(default_factory=dict)
    points: Points | None = None
    calibration: Literal["interpolated", "step"] = "interpolated"
    bands: int = Field(default=10, ge=2, le=100)
    precision: Literal["float64", "float32"] = "float64"
    missing: Literal["learned", "reject"] = "learned"

    @property
    def scale(self) -> float:
        """Points per unit of log-odds."""
        return round(self.points.pdo / math.log(2), 6) if self.points else SCALE

    @model_validator(mode="after")
    def _check_backend_supports_monotone(self) -> Self:
        if self.monotone and self.backend == "classic":
            raise ValueError("The classic backend has no monotone constraints. Use `hist`.")
        return self
