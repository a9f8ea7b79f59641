"""Finds the configured limits that an evaluation cannot apply, so that none passes unchecked."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from distbench.core.errors import InputError
from distbench.evaluation.accumulation.accumulator import EvaluationAccumulator
from distbench.evaluation.checks import MIN_EVENTS
from distbench.evaluation.grouping import MIN_ROWS
from distbench.evaluation.settings import EvaluationSettings
from distbench.metrics.budget import Budget
from distbench.model.protocol import SavedModel

_PROFILE = "a model file with a profile of its training inputs"
_LABELS = "labelled positives"
_PRECISION = "labelled alerts, and labels of both outcomes"
_GINI = f"{MIN_EVENTS} labelled rows of each outcome"
# What each limit requires, by the kind of model to which it applies.
_RULE_REQUIREMENTS = {
    "alert_rise": "a `budget`, or a model file that records its alert rate",
    "alert_fall": "a model file that records its alert rate",
    "rule_rise": "a model file that records each rule's alert rate",
    "rule_fall": "a value below 1, and a recorded rule that raises over a tenth of the alerts",
    "recall_fall": f"a model file that records its recall, and {_LABELS}",
    "precision_fall": f"a model file that records its precision, {_PRECISION}",
    "min_recall": _LABELS,
    "min_precision": _PRECISION,
}
_SCORECARD_REQUIREMENTS = {
    "gini_fall": f"a model file that records its Gini, and {_GINI}",
    "min_gini": _GINI,
    "calibration": "labelled rows that are not all positive",
}
_SHARED_REQUIREMENTS = {
    "score_psi": "a model file that records the distribution of its score",
    "input_psi": _PROFILE,
    "gaps": _PROFILE,
    "min_impact_ratio": "a `protected` column",
}
# By `SavedModel.kind`: its name, the name of the other kind, and the keys that only that one has.
_INAPPLICABLE_KEYS = {
    "rules": ("a rule model", "scorecards", {*_SCORECARD_REQUIREMENTS}),
    "scorecard": ("a scorecard", "rule models", {*_RULE_REQUIREMENTS, "budget"}),
}


# The config key that can supply what a limit requires.
_REQUIRED_KEYS = {"alert_rise": ("budget",), "min_impact_ratio": ("protected",)}


class UnappliedLimit(NamedTuple):
    """Why a configured limit was not applied, and the config keys that `message` names."""

    message: str
    config_keys: tuple[str, ...] = ()


def reject_limits_of_other_kind(settings: EvaluationSettings, model: SavedModel) -> None:
    """Raise InputError if `settings` configure a limit that only another kind of model has."""
    kind, other_kind, inapplicable_keys = _INAPPLICABLE_KEYS[model.kind]
    configured_keys = settings.limits.configured + (["budget"] if settings.budget else [])
    if names := [name for name in configured_keys if name in inapplicable_keys]:
        quoted_names = ", ".join(f"`{name}`" for name in names)
        raise InputError(
            f"{quoted_names} can be applied only to {other_kind}, and this is {kind}.",
            config_keys=["budget"] if "budget" in names else [],
        )


def find_unapplied_limits(
    accumulator: EvaluationAccumulator, applied_names: Collection[str]
) -> Iterator[UnappliedLimit]:
    """Yield each configured limit that `applied_names` lacks, or covers only in part."""
    settings = accumulator.settings
    requirements = _RULE_REQUIREMENTS | _SCORECARD_REQUIREMENTS | _SHARED_REQUIREMENTS
    has_protected_columns = accumulator.groups or accumulator.roles.absent_protected
    for name in settings.limits.configured:
        if name == "min_impact_ratio" and has_protected_columns:
            yield from _find_unchecked_columns(accumulator)
        elif name not in applied_names:
            message = f"The limit `{name}` cannot be applied: it needs {requirements[name]}."
            yield UnappliedLimit(message, _REQUIRED_KEYS.get(name, ()))
    if settings.budget and Budget.parse(settings.budget).is_per_day and not accumulator.roles.date:
        message = f"The `budget` {settings.budget} cannot be applied: it needs a `date` column."
        yield UnappliedLimit(message, ("budget", "date"))


def _find_unchecked_columns(accumulator: EvaluationAccumulator) -> Iterator[UnappliedLimit]:
    """Yield each protected column to which `min_impact_ratio` cannot be applied."""
    prefix = "The limit `min_impact_ratio` cannot be applied to"
    for name in accumulator.roles.absent_protected:
        message = f"{prefix} {name!r}: the rows have no such column. Set `protected` without it."
        yield UnappliedLimit(message, ("protected",))
    for groups in accumulator.groups:
        if len(groups.compute_approval_rates()) < 2:
            message = f"{prefix} {groups.name!r}: it needs two groups of at least {MIN_ROWS} rows."
            yield UnappliedLimit(message)
