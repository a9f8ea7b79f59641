"""The config keys of the rules study."""

import re
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, PlainSerializer, PlainValidator, field_validator

from distbench.core.settings import SettingsModel, require_distinct
from distbench.learners.catalog import DEFAULT_LEARNERS, LearnerSpec, TrialCount
from distbench.metrics.budget import Budget
from distbench.training.cards.limits import Direction

_RULE_MINERS = ("steered_rules", "iguanas", "rulefit", "skope_rules")
_Budget = Annotated[
    Budget,
    PlainValidator(Budget.parse),
    PlainSerializer(lambda budget: budget.text if budget.is_per_day else float(budget)),
]


def _parse_percent(value: object) -> object:
    """Convert a string such as "95%" to a fraction. Return any other `value` unchanged."""
    percent = re.fullmatch(r"(\d+\.?\d*) ?%", str(value))
    return float(f"{percent[1]}e-2") if percent else value


class RulesSettings(SettingsModel):
    """The config keys that are specific to the rules study."""

    folds: int = Field(3, ge=2, le=100)
    budgets: tuple[_Budget, ...] = Field(
        tuple(map(Budget, (0.005, 0.01, 0.02, 0.05, 0.1))), min_length=1
    )
    learners: tuple[LearnerSpec, ...] = Field(
        tuple(DEFAULT_LEARNERS), min_length=1, validate_default=True
    )
    maximise: Literal["count", "amount"] = "count"
    review_cost: float | None = Field(None, ge=0)
    confidence: Annotated[float, BeforeValidator(_parse_percent), Field(ge=0.5, lt=1)] | None = None
    monotone: dict[str, Direction] = Field(default_factory=dict)
    ablations: bool = False
    tune: TrialCount | None = None
    max_conditions: int | None = Field(None, ge=1)
    candidate_rules: int | None = Field(None, ge=1, le=20_000)

    def apply_candidate_limit(self, spec: LearnerSpec) -> LearnerSpec:
        """Return `spec` with the study's `candidate_rules`, if it mines rules and sets no limit."""
        configured_keys = spec.settings.keys() | (spec.tune if isinstance(spec.tune, dict) else ())
        if (
            not self.candidate_rules
            or spec.name not in _RULE_MINERS
            or "candidate_rules" in configured_keys
        ):
            return spec
        return spec.model_copy(update={"candidate_rules": self.candidate_rules})

    @field_validator("budgets")
    @classmethod
    def _check_distinct_budgets(cls, budgets: tuple[Budget, ...]) -> tuple[Budget, ...]:
        require_distinct(budget.text for budget in budgets)
        return tuple(sorted(budgets))

    @field_validator("learners")
    @classmethod
    def _check_distinct_learners(cls, learners: tuple[LearnerSpec, ...]) -> tuple[LearnerSpec, ...]:
        require_distinct((spec.label for spec in learners), " Give one of them a `label`.")
        return learners
