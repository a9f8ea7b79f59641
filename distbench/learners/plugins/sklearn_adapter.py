"""Adapts any scikit-learn classifier to the learner protocol."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from distbench.data.dataset import Rows
from distbench.learners import encoding
from distbench.learners.plugins import translation
from distbench.learners.protocol import Choice
from distbench.model.scorers import Scorer, Trees, measure_model_size

# The `results` column, and the key in a ceiling's metadata, that marks an unweighted fit.
WEIGHTS_IGNORED = "weights_ignored"


@dataclass(frozen=True)
class OpaqueClassifierModel:
    """Scores rows with a fitted classifier that is not translated to a distbench model.

    `inputs` is the encoding of its input, or the names of the columns that it reads unencoded.
    """

    estimator: Any
    inputs: encoding.Encoding | list[str]
    conditions: int | None = None

    def encode_inputs(self, frame: pd.DataFrame) -> pd.DataFrame | np.ndarray:
        """Return `frame` in the form that the estimator was fitted on."""
        return frame[self.inputs] if isinstance(self.inputs, list) else self.inputs.matrix(frame)

    def score(self, frame: pd.DataFrame) -> np.ndarray:
        table = self.encode_inputs(frame)
        if hasattr(self.estimator, "predict_proba"):
            return np.asarray(self.estimator.predict_proba(table), dtype=float)[:, -1]
        method = getattr(self.estimator, "decision_function", None) or self.estimator.predict
        return np.asarray(method(table), dtype=float)


@dataclass(frozen=True)
class SklearnAdapter:
    """A learner that fits a clone of `estimator` on the generate rows."""

    estimator: Any

    def generate(self, rows: Rows, seed: int) -> Scorer | Choice:
        from sklearn.compose import ColumnTransformer

        estimator = clone_with_seed(self.estimator, seed)
        # A ColumnTransformer selects columns by name or dtype, so it gets the unencoded frame.
        inputs: encoding.Encoding | list[str]
        if any(isinstance(part, ColumnTransformer) for part in _get_params(estimator).values()):
            inputs = list(rows.X)
        elif not (inputs := encoding.numbers(rows)).columns:
            return Trees((0.0,))
        fitted = OpaqueClassifierModel(estimator, inputs)
        weight = rows.weight if (rows.weight != 1).any() else None
        fit_estimator(estimator, fitted.encode_inputs(rows.X), rows.y, weight)
        model: Scorer | None = None
        if isinstance(inputs, encoding.Encoding):
            model = translation.translate_estimator(estimator, inputs, rows.X, fitted.score)
        model = model or replace(fitted, conditions=self._count_conditions(estimator))
        if is_ignoring_weights(estimator, rows):
            return Choice(model, {WEIGHTS_IGNORED: True})
        return model

    def select(self, generated: Scorer | Choice, rows: Rows, budget: float) -> Scorer | Choice:
        return generated

    def _count_conditions(self, fitted: Any) -> int | None:
        """Return the estimator's `conditions` attribute, else its number of splits, else None."""
        # `clone` drops attributes set on the user's instance, so check `self.estimator` too.
        declared_sizes = map(measure_model_size, [*translation.list_steps(fitted), self.estimator])
        return next(
            (size for size in declared_sizes if size is not None), translation.count_splits(fitted)
        )


def fit_estimator(estimator: Any, X: Any, y: np.ndarray, weight: np.ndarray | None) -> None:
    """Fit `estimator` in place, passing `weight` if it accepts sample weights."""
    weight_arguments = {}
    if weight is not None and (keyword := _find_weight_keyword(estimator)):
        weight_arguments[keyword] = weight.copy()
    estimator.fit(X, y.astype(int), **weight_arguments)


def is_ignoring_weights(estimator: Any, rows: Rows) -> bool:
    """Return whether `rows` have unequal weights that `estimator` does not accept."""
    return bool(np.ptp(rows.weight)) and _find_weight_keyword(estimator) is None


def format_weights_warning(subject: str) -> str:
    """Return the warning that the classifier named `subject` was fitted without weights."""
    return (
        f"{subject} takes no `sample_weight`, so it was fitted as if all rows weighed the same. "
        "It is still measured with the weights."
    )


def get_parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """Return the parameters of `function` by name, without evaluating its annotations.

    An annotation may refer to a name that is imported only under `TYPE_CHECKING`.
    """
    return inspect.signature(function, annotation_format=Format.FORWARDREF).parameters


def clone_with_seed(estimator: Any, seed: int) -> Any:
    """Return an unfitted clone in which each `random_state` that was None is `seed`."""
    from sklearn.base import clone

    estimator = clone(estimator, safe=False)
    params = _get_params(estimator)
    seed_keys = [key for key in params if key.endswith("random_state")]
    if unseeded_keys := [key for key in seed_keys if params[key] is None]:
        estimator.set_params(**dict.fromkeys(unseeded_keys, seed))
    return estimator


def _get_params(estimator: Any) -> dict[str, Any]:
    return estimator.get_params() if hasattr(estimator, "get_params") else {}


def _find_weight_keyword(estimator: Any) -> str | None:
    """Return the keyword by which `estimator.fit` accepts sample weights, or None."""
    from sklearn import ensemble, feature_selection, model_selection
    from sklearn.pipeline import Pipeline

    # The `fit` of these meta-estimators takes `**params` and forwards them, so inspect the inner
    # estimators.
    match estimator:
        case Pipeline(steps=[*_, (name, last_step)]):
            inner_keyword = _find_weight_keyword(last_step)
            return inner_keyword and f"{name}__{inner_keyword}"
        case (
            model_selection.GridSearchCV()
            | model_selection.RandomizedSearchCV()
            | feature_selection.RFE()
        ) if not isinstance(estimator, feature_selection.RFECV):
            return _find_weight_keyword(estimator.estimator)
        case ensemble.VotingClassifier() | ensemble.StackingClassifier():
            parts = [part for _, part in estimator.estimators]
            parts.append(getattr(estimator, "final_estimator", None))
            keywords = {_find_weight_keyword(part) for part in parts if part not in (None, "drop")}
            return "sample_weight" if keywords == {"sample_weight"} else None
    return "sample_weight" if "sample_weight" in get_parameters(estimator.fit) else None
