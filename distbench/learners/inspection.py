"""Reads all settings of a learner, including defaults, for the run's manifest."""

import dataclasses
import inspect
import math
import os
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

from distbench.learners import catalog

_MAX_RECORDED_LENGTH = 100
_MIN_SECRET_LENGTH = 6


def collect_settings(spec: catalog.LearnerSpec) -> dict[str, Any]:
    """Return the configured and default settings of `spec` as JSON values.

    The caller must redact them: they can contain secrets. A fixed baseline has no settings.
    """
    if spec.is_fixed_baseline or catalog.find_missing_package(spec):
        return _to_json_value(spec.settings)
    from distbench.learners.isolation import seed_global_generators
    from distbench.learners.plugins.loading import PluginLearner
    from distbench.learners.plugins.sklearn_adapter import SklearnAdapter

    learner: Any = catalog.build_learner(spec)
    if isinstance(learner, PluginLearner):
        with seed_global_generators(0):
            learner = learner.build_learner()
    if isinstance(learner, SklearnAdapter):
        learner = learner.estimator
    settings = _read_constructor_settings(learner) | spec.settings
    return {name: _to_json_value(value) for name, value in settings.items()}


def _read_constructor_settings(learner: Any) -> dict[str, Any]:
    """Return the constructor parameters of `learner` with their values, and no other attribute."""
    if dataclasses.is_dataclass(learner):
        names = [field.name for field in dataclasses.fields(learner) if field.init]
        return {name: getattr(learner, name) for name in names if hasattr(learner, name)}
    if hasattr(learner, "get_params"):
        return dict(learner.get_params())
    parameters = inspect.signature(type(learner).__init__).parameters
    settings = {
        name: getattr(learner, name, parameter.default) for name, parameter in parameters.items()
    }
    return {name: value for name, value in settings.items() if value is not inspect.Parameter.empty}


def _to_json_value(value: Any) -> Any:
    """Return `value` as a JSON value.

    An object or a long collection may contain data rows, so only its name is recorded.
    """
    match value:
        # Plug-ins should read secrets from the environment, and the setting can have any name.
        case str() if len(value) >= _MIN_SECRET_LENGTH and value in os.environ.values():
            return "<from the environment>"
        case None | bool() | str():
            return value
        case Integral():
            return int(value)
        case Real():
            return float(value) if math.isfinite(value) else str(value)
        case Mapping() if len(value) <= _MAX_RECORDED_LENGTH:
            return {str(key): _to_json_value(item) for key, item in value.items()}
        case list() | tuple() if len(value) <= _MAX_RECORDED_LENGTH:
            return [_to_json_value(item) for item in value]
    return f"<{getattr(value, '__qualname__', type(value).__name__)}>"
