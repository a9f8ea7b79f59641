"""Loads a user's learner or scikit-learn classifier from a file, an import path or an object."""

import copy
import dataclasses
import inspect
import pickle
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from distbench.core.errors import InputError, make_unknown_name_error
from distbench.data.dataset import Rows
from distbench.learners.baselines.adapters.imodels_import import import_imodels
from distbench.learners.isolation import seed_global_generators
from distbench.learners.plugins.sklearn_adapter import SklearnAdapter, get_parameters
from distbench.learners.protocol import Choice, Learner
from distbench.model.scorers import Model, Scorer, measure_model_size
from distbench.user_code.code import UserCode


@dataclass(frozen=True)
class _OpaquePluginModel:
    """Calls a plug-in's model with the plug-in's `code` active, since scoring may import it."""

    code: UserCode
    model: Scorer

    @property
    def conditions(self) -> int | None:
        with self.code.activate():
            return measure_model_size(self.model)

    def score(self, frame: pd.DataFrame) -> np.ndarray:
        with self.code.activate():
            return self.model.score(frame)


@dataclass(frozen=True)
class _PluginGenerateResult:
    """The `result` of a plug-in's `generate`, with the learner and seed that produced it."""

    learner: Learner
    result: Any
    seed: int
    # Keyed by `id(model)`, so that a model returned for several budgets keeps one wrapper.
    opaque_models: dict[int, _OpaquePluginModel] = field(default_factory=dict)


@dataclass(frozen=True)
class PluginLearner:
    """Wraps a user's learner: rebuilds it for each fit, and seeds the global generators."""

    code: UserCode
    attribute: str  # the learner's name in its module; empty to discover it
    settings: Mapping[str, Any]

    @property
    def space(self) -> dict[str, list[Any]]:
        """The validated search space that the plug-in declares as `space`; empty if none."""
        with self.code.activate(), seed_global_generators(0):
            definition = self._load_definition()
            learner = _apply_settings(definition, copy.deepcopy(dict(self.settings)))
            declared_space = (
                getattr(learner, "space", None) or getattr(definition, "space", None) or {}
            )
            if not isinstance(declared_space, Mapping) or not all(
                isinstance(values, list | tuple | range) for values in declared_space.values()
            ):
                raise InputError("A plug-in's `space` must give a list of values for each setting.")
            defaults = _get_default_settings(definition)
            for key in sorted(declared_space.keys() - self.settings.keys()):
                if key not in defaults:
                    raise make_unknown_name_error("setting in `space`", key, defaults)
                if defaults[key] not in declared_space[key]:
                    raise InputError(
                        f"A plug-in's `space` must include each default: add {defaults[key]!r} "
                        f"to `{key}`."
                    )
            return {key: list(values) for key, values in declared_space.items()}

    def _load_definition(self) -> Any:
        """Return the class, factory function or instance that defines the learner."""
        definition = self.code.load()
        if isinstance(definition, ModuleType):
            return _find_learner_in_module(definition, self.attribute)
        return definition

    def build_learner(self) -> Learner:
        """Return a new learner with `settings` applied, adapting a scikit-learn classifier."""
        with self.code.activate():
            learner = _apply_settings(self._load_definition(), copy.deepcopy(dict(self.settings)))
        if isinstance(learner, Learner):
            return learner
        if _is_classifier(learner):
            return SklearnAdapter(learner)
        raise InputError(
            f"{type(learner).__name__} is neither a learner, with `generate` and `select`, nor a "
            "scikit-learn classifier."
        )

    def generate(self, rows: Rows, seed: int) -> _PluginGenerateResult:
        with self.code.activate():
            with seed_global_generators(seed):
                learner = self.build_learner()
            # Seed again: only the first build on a worker executes the plug-in's file, which may
            # draw random numbers.
            with seed_global_generators(seed):
                return _PluginGenerateResult(learner, learner.generate(rows, seed), seed)

    def select(
        self, generated: _PluginGenerateResult, rows: Rows, budget: float
    ) -> Scorer | Choice:
        with self.code.activate(), seed_global_generators(generated.seed):
            selection = generated.learner.select(generated.result, rows, budget)
        model = selection.model if isinstance(selection, Choice) else selection
        if isinstance(model, Model):
            return selection
        opaque_model = generated.opaque_models.setdefault(
            id(model), _OpaquePluginModel(self.code, model)
        )
        if isinstance(selection, Choice):
            return replace(selection, model=opaque_model)
        return opaque_model


def load_plugin(target: str, attribute: str, settings: Mapping[str, Any]) -> PluginLearner:
    """Load `attribute` from `target`, a `.py` file or an import path, with `settings`.

    This executes the user's code to validate it, and raises `InputError` if that fails.
    """
    with _wrap_load_errors(f"the learner {target}"), seed_global_generators(0):
        if target.endswith(".py"):
            code = UserCode.from_file(Path(target), _patch_imports)
        else:
            if not attribute:
                target, _, attribute = target.rpartition(".")
            code = UserCode.from_import_path(target, _patch_imports)
        return _build_validated_plugin(code, attribute, settings)


def wrap_object(learner: object, settings: Mapping[str, Any]) -> PluginLearner:
    """Return a plug-in for a learner or classifier, given as an instance or a class."""
    name = getattr(learner, "__name__", type(learner).__name__)
    with _wrap_load_errors(f"the learner {name}"), seed_global_generators(0):
        return _build_validated_plugin(_capture_object(learner), "", settings)


def load_function(function: str | Callable[..., Any]) -> UserCode:
    """Return the captured code of `function`, a callable or its import path."""
    with _wrap_load_errors(getattr(function, "__name__", str(function))), seed_global_generators(0):
        if isinstance(function, str):
            path = function if ":" in function else ":".join(function.rsplit(".", 1))
            code = UserCode.from_import_path(path, _patch_imports)
        else:
            code = _capture_object(function)
        if not callable(code.load()):
            raise InputError("It is not callable.")
        return code


def _capture_object(value: object) -> UserCode:
    """Capture `value` for the workers: by value if it can be pickled, else as source modules."""
    try:
        return UserCode.from_object(value, _patch_imports)
    except TypeError, pickle.PicklingError:  # for example, its module holds a lock
        return UserCode.from_object(value, _patch_imports, by_value=False)


def _patch_imports(modules: Collection[str]) -> None:
    """Apply the imodels compatibility patch if the user's code imports imodels."""
    if "imodels" in modules:
        import_imodels()


def _build_validated_plugin(
    code: UserCode, attribute: str, settings: Mapping[str, Any]
) -> PluginLearner:
    """Return the plug-in, after building its learner once so that errors are raised early."""
    plugin = PluginLearner(code, attribute, settings)
    plugin.build_learner()
    return plugin


@contextmanager
def _wrap_load_errors(name: str) -> Iterator[None]:
    """Re-raise any exception in the block as an `InputError` that starts with `name`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"Cannot use {name}: {error}") from None
    except (Exception, SystemExit) as error:  # the user's code may raise anything
        message = f"Cannot use {name}: {type(error).__name__}: {str(error).rstrip('.')}."
        if isinstance(error, ImportError):
            message += " Put its local modules in its directory, and install what it imports."
        raise InputError(message) from error


def _find_learner_in_module(module: ModuleType, attribute: str) -> Any:
    """Return `module.attribute`, or discover the learner if `attribute` is empty.

    Discovery prefers the name `learner`, then a single instance, then a single class that is
    defined in `module`.
    """
    if attribute:
        if not hasattr(module, attribute):
            raise make_unknown_name_error("name", attribute, dir(module))
        return getattr(module, attribute)
    public_members = {
        name: value for name, value in vars(module).items() if not name.startswith("_")
    }
    if "learner" in public_members:
        return public_members["learner"]
    candidates = {
        name: value
        for name, value in public_members.items()
        if isinstance(value, Learner) or _is_classifier(value)
    }
    instance_names = [name for name, value in candidates.items() if not isinstance(value, type)]
    local_names = [
        name for name, value in candidates.items() if value.__module__ == module.__name__
    ]
    match instance_names or local_names:
        case [name]:
            return candidates[name]
        case []:
            raise InputError(
                "It defines no learner. Define a class with `generate` and `select`, or set "
                "`learner` to a scikit-learn classifier."
            )
        case names:
            raise InputError(f"It defines {', '.join(names)}. Name one, as in file.py:{names[0]}.")


def _apply_settings(definition: Any, settings: dict[str, Any]) -> Any:
    """Call a class or function with `settings`, or copy an instance and set them on the copy."""
    if isinstance(definition, type) or inspect.isfunction(definition):
        parameters_by_name = get_parameters(definition)
        if not any(
            parameter.kind is parameter.VAR_KEYWORD for parameter in parameters_by_name.values()
        ):
            for key in sorted(settings.keys() - parameters_by_name.keys()):
                raise make_unknown_name_error("setting", key, parameters_by_name)
        return definition(**settings)
    definition = copy.deepcopy(definition)
    if not settings:
        return definition
    if hasattr(definition, "set_params"):
        return definition.set_params(**settings)
    if dataclasses.is_dataclass(definition) and not isinstance(definition, type):
        return dataclasses.replace(definition, **settings)
    raise InputError("It is an object that takes no settings. Name its class instead.")


def _get_default_settings(definition: Any) -> Mapping[str, Any]:
    """Return the default value of each setting that `_apply_settings` can change."""
    if isinstance(definition, type) or inspect.isfunction(definition):
        return {key: parameter.default for key, parameter in get_parameters(definition).items()}
    if hasattr(definition, "get_params"):
        return definition.get_params()
    fields = dataclasses.fields(definition) if dataclasses.is_dataclass(definition) else ()
    return {entry.name: getattr(definition, entry.name) for entry in fields}


def _is_classifier(value: Any) -> bool:
    """Return whether `value` is a scikit-learn-style classifier, as an instance or a class."""
    if isinstance(value, ModuleType) or not hasattr(value, "fit"):
        return False
    if hasattr(value, "predict_proba") or hasattr(value, "decision_function"):
        return True
    from sklearn.base import ClassifierMixin

    return issubclass(value if isinstance(value, type) else type(value), ClassifierMixin)
