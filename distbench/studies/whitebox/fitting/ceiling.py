"""The ceiling: a black-box model that is tuned once and then refitted with fixed parameters.

It provides the reference Gini and the soft targets, and is never shipped.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pandas as pd

from distbench.core.errors import InputError
from distbench.data.arguments import to_probabilities
from distbench.data.dataset import Rows
from distbench.learners.plugins import sklearn_adapter
from distbench.studies.whitebox.config import Ceiling
from distbench.training.boosting.binned import (
    BINNING_PARAMS,
    BinnedDataset,
    bin_rows,
    normalize_weights,
)
from distbench.training.boosting.inputs import ROW_WISE_PARAMS, Levels, to_lightgbm_input
from distbench.training.boosting.reader import to_trees
from distbench.training.boosting.search import FOLD_COUNT, MAX_ROUNDS, search_hyperparameters
from distbench.training.cards.logistic import sigmoid
from distbench.user_code.code import UserCode

FIXED_DEFAULTS = {"n_estimators": 300, "max_depth": 4, "learning_rate": 0.05}
_MAX_VECTORIZED_LEAVES, _MIN_VECTORIZED_ROWS = 16, 5_000


class CeilingPredictor(Protocol):
    """A fitted ceiling."""

    def predict_probabilities(self, X: pd.DataFrame) -> np.ndarray: ...


class TunedCeiling(Protocol):
    """A ceiling whose hyperparameters are fixed."""

    @property
    def record(self) -> Mapping[str, Any]:
        """Its description in the artifact's provenance."""

    @property
    def uses_bins(self) -> bool:
        """Whether `fit` reads no features of `rows` when it is given `bins`."""

    def fit(self, rows: Rows, bins: BinnedDataset | None) -> CeilingPredictor: ...


def search_ceiling(
    ceiling: Ceiling, rows: Rows, seed: int, date: np.ndarray | None = None
) -> TunedCeiling:
    """Tune the ceiling on `rows`, with the user's factory or the built-in LightGBM search."""
    if ceiling.factory is not None:
        return _from_factory(ceiling.factory, rows, seed)
    result = search_hyperparameters(rows.X, rows.y, normalize_weights(rows), rows.group, seed, date)
    trial_params = [{k: v for k, v in trial.items() if k != "log_loss"} for trial in result.trials]
    budget = {"trials": trial_params, "folds": FOLD_COUNT, "max_rounds": MAX_ROUNDS}
    return _LightGbmCeiling(result.blend, "searched", budget)


def build_fixed_ceiling(ceiling: Ceiling, seed: int) -> TunedCeiling:
    """Return a LightGBM ceiling with the configured parameters, defaulting to `FIXED_DEFAULTS`."""
    member_params = FIXED_DEFAULTS | ceiling.fixed_params
    params: dict[str, Any] = {
        "objective": "binary",
        "num_leaves": 2 ** int(member_params["max_depth"]),
        **member_params,
    }
    rounds = int(params.pop("n_estimators"))
    return _LightGbmCeiling([({**params, "seed": seed}, rounds)], "unsearched")


@dataclass(frozen=True)
class _LightGbmCeiling:
    members: Sequence[tuple[Mapping[str, Any], int]]  # parameters and rounds; log-odds are averaged
    kind: str
    budget: Mapping[str, Any] | None = None
    uses_bins = True

    @property
    def record(self) -> Mapping[str, Any]:
        params = [
            {"n_estimators": rounds}
            | {k: v for k, v in member_params.items() if k not in BINNING_PARAMS}
            for member_params, rounds in self.members
        ]
        return {"kind": self.kind, "model": "LightGBM", "params": params, "budget": self.budget}

    def fit(self, rows: Rows, bins: BinnedDataset | None) -> CeilingPredictor:
        import lightgbm

        bins = bins or bin_rows(rows)
        data = bins.to_lightgbm_dataset(rows, rows.y)
        boosters = (
            lightgbm.train(
                {**params, **BINNING_PARAMS, **_get_histogram_params(params)},
                data,
                rounds,
                keep_training_booster=True,
            )
            for params, rounds in self.members
        )
        leaves = [params["num_leaves"] for params, _ in self.members]
        return _BoosterEnsemble(
            [booster.model_to_string() for booster in boosters], leaves, bins.levels
        )


def _get_histogram_params(params: Mapping[str, Any]) -> Mapping[str, bool]:
    """Request row-wise histograms, unless columns are subsampled, where they are no faster."""
    return {} if params.keys() & {"feature_fraction", "colsample_bytree"} else ROW_WISE_PARAMS


@dataclass(frozen=True)
class _BoosterEnsemble:
    model_strings: Sequence[str]  # strings, so that the driver need not import LightGBM
    leaf_counts: Sequence[int]  # maximum leaves per tree of each model
    levels: Levels

    def predict_probabilities(self, X: pd.DataFrame) -> np.ndarray:
        logits = [
            self._predict_logits(X, *member)
            for member in zip(self.model_strings, self.leaf_counts, strict=True)
        ]
        return sigmoid(np.mean(logits, axis=0))

    def _predict_logits(self, X: pd.DataFrame, text: str, leaves: int) -> np.ndarray:
        from lightgbm import Booster

        # Both paths give bit-identical results. `Trees` evaluates every split on whole columns, and
        # LightGBM follows one path per row.
        if leaves <= _MAX_VECTORIZED_LEAVES and len(X) >= _MIN_VECTORIZED_ROWS:
            return to_trees(text, list(X), self.levels).score(X)
        values = to_lightgbm_input(X, self.levels)
        return np.asarray(Booster(model_str=text).predict(values, raw_score=True, num_threads=1))


@dataclass(frozen=True)
class _EstimatorCeiling:
    """A scikit-learn classifier: a `TunedCeiling` and, once fitted, a `CeilingPredictor`."""

    code: UserCode  # wraps the classifier
    record: Mapping[str, Any]
    uses_bins = False

    def fit(self, rows: Rows, bins: BinnedDataset | None) -> CeilingPredictor:
        from sklearn.base import clone

        with self.code.activate():
            model = clone(self.code.load())
            sklearn_adapter.fit_estimator(model, rows.X, rows.y, normalize_weights(rows))
            return _EstimatorCeiling(self.code.with_payload(model), self.record)

    def predict_probabilities(self, X: pd.DataFrame) -> np.ndarray:
        with self.code.activate():
            probabilities = self.code.load().predict_proba(X)[:, -1]
        return to_probabilities("The ceiling's prediction", probabilities, len(X))


def _from_factory(code: UserCode, rows: Rows, seed: int) -> TunedCeiling:
    """Call the user's factory on `rows`, and return an unfitted, seeded clone of its classifier."""
    available_args = {"sample_weight": rows.weight, "groups": rows.group, "seed": seed}
    with code.activate():
        factory = code.load()
        parameter_names = sklearn_adapter.get_parameters(factory)
        factory_args = {
            name: value for name, value in available_args.items() if name in parameter_names
        }
        factory_result = factory(rows.X, rows.y.astype(int), **factory_args)
        estimator = getattr(factory_result, "best_estimator_", factory_result)
        if not (hasattr(estimator, "predict_proba") and hasattr(estimator, "get_params")):
            raise InputError(
                f"The ceiling's factory returned a {type(factory_result).__name__}. "
                "Return a scikit-learn classifier that has `predict_proba`, or a fitted search."
            )
        seeded_estimator = sklearn_adapter.clone_with_seed(estimator, seed)
        return _EstimatorCeiling(
            code.with_payload(seeded_estimator), _describe_estimator(seeded_estimator, rows)
        )


def _describe_estimator(estimator: Any, rows: Rows) -> dict[str, Any]:
    params = {
        key: repr(value.item() if isinstance(value, np.generic) else value)
        for key, value in estimator.get_params().items()
        if np.isscalar(value) and not key.endswith("n_jobs")
    }
    record = {"kind": "factory", "model": type(estimator).__name__, "params": params}
    ignored = (
        {sklearn_adapter.WEIGHTS_IGNORED: True}
        if sklearn_adapter.is_ignoring_weights(estimator, rows)
        else {}
    )
    return record | ignored
