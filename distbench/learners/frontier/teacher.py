"""Cross-fitted boosted trees, whose predictions are a less noisy target than the labels."""

from dataclasses import dataclass
from typing import Any

import lightgbm
import numpy as np

from distbench.core.threads import map_in_threads
from distbench.data.splits import make_inner_folds
from distbench.training.boosting.inputs import DETERMINISTIC_PARAMS

_FOLD_COUNT = 3
_MAX_TREES = 150
_EARLY_STOPPING_ROUNDS = 15
_COMMON_PARAMS = {
    **DETERMINISTIC_PARAMS,
    "learning_rate": 0.12,
    "lambda_l2": 2.0,
    "min_data_in_bin": 1,
    "min_data_per_group": 20,
}
# A rare class has tiny initial Hessians, so an uncapped leaf can saturate the probability.
_CLASSIFIER_PARAMS = {**_COMMON_PARAMS, "objective": "binary", "max_delta_step": 5}
# Random splits follow smooth boundaries from few positives. Greedy ones find sharp boundaries.
_CLASSIFIER_VARIANTS: tuple[dict[str, Any], ...] = (
    {**_CLASSIFIER_PARAMS, "extra_trees": True, "num_leaves": 16, "min_data_in_leaf": 3},
    {**_CLASSIFIER_PARAMS, "max_depth": 4, "num_leaves": 12, "feature_fraction_bynode": 0.3},
)
_AMOUNT_PARAMS = {**_COMMON_PARAMS, "objective": "poisson", "learning_rate": 0.2, "num_leaves": 6}
_AMOUNT_TREES = 50


@dataclass(frozen=True, eq=False)
class Teacher:
    """Predicts a row's gain per unit of weight: P(positive) × the expected gain of a positive."""

    fold_indices: np.ndarray  # the held-out fold of each training row
    boosters: list[list[lightgbm.Booster]]  # [variant][fold], trained without that fold
    variant_weights: np.ndarray  # shape (variants,), summing to 1
    amount_model: lightgbm.Booster | None  # None if all positives have the same gain

    def predict(self, codes: np.ndarray, source_indices: np.ndarray) -> np.ndarray:
        """Predict for `codes`, of shape (rows, features).

        Row i is scored by the classifiers that did not see training row `source_indices[i]`.
        """
        features = _to_feature_matrix(codes)
        fold_indices = self.fold_indices[source_indices]
        probabilities = _predict_out_of_fold(self.boosters, features, fold_indices)
        return self.combine_predictions(features, probabilities)

    def combine_predictions(self, features: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        """Average `probabilities`, of shape (variants, rows), and multiply by the amount model."""
        probability = (self.variant_weights[:, None] * probabilities).sum(axis=0)
        if self.amount_model is None:
            return probability
        return probability * _predict_single_threaded(self.amount_model, features)

    def compute_feature_importance(self) -> np.ndarray:
        """Return each feature's share of split gain in the classifiers plus the amount model."""
        classifiers = [booster for variant in self.boosters for booster in variant]
        gains = [sum(booster.feature_importance("gain") for booster in classifiers)]
        if self.amount_model is not None:
            gains.append(self.amount_model.feature_importance("gain"))
        return np.sum([gain / (np.sum(gain) or 1) for gain in gains], axis=0)


def train_teacher(
    codes: np.ndarray,
    is_ordered: np.ndarray,
    unit_gain: np.ndarray,
    weight: np.ndarray,
    group: np.ndarray | None,
    seed: int,
) -> tuple[Teacher, np.ndarray]:
    """Return the fitted teacher and its out-of-fold predictions for the training rows.

    Parameters
    ----------
    codes : bin codes of shape (rows, features), with 0 for a missing value.
    is_ordered : boolean array of shape (features,): false for a categorical feature.
    unit_gain : each row's gain per unit of weight, scaled to a mean of 1 over the positives.
    weight : each row's weight.
    group : each row's entity, if any. The rows of an entity share a fold.
    seed : seeds the folds and the boosters.
    """
    y = unit_gain > 0
    # LightGBM's penalties are in units of weight. Positives carry the evidence, so they get a mean
    # weight of 1.
    features, weight = _to_feature_matrix(codes), weight / weight[y].mean()
    categorical_features = np.flatnonzero(~is_ordered).tolist()
    folds = make_inner_folds(y, group, _FOLD_COUNT, seed)
    fold_indices = np.empty(len(y), dtype=np.intp)
    for fold_index, (_, held_out) in enumerate(folds):
        fold_indices[held_out] = fold_index

    def fit_variant(params: dict[str, Any]) -> list[lightgbm.Booster]:
        data = lightgbm.Dataset(
            features, y, weight=weight, categorical_feature=categorical_features
        )
        early_stopping = lightgbm.early_stopping(_EARLY_STOPPING_ROUNDS, verbose=False)
        cv_result: Any = lightgbm.cv(
            params | {"seed": seed},
            data,
            _MAX_TREES,
            folds,
            callbacks=[early_stopping],
            return_cvbooster=True,
        )
        return [booster.free_dataset() for booster in cv_result["cvbooster"].boosters]

    amount_model = None
    if np.ptp(unit_gain[y]) > 0:
        positives = lightgbm.Dataset(
            features[y], unit_gain[y], weight=weight[y], categorical_feature=categorical_features
        )
        amount_model = lightgbm.train(_AMOUNT_PARAMS | {"seed": seed}, positives, _AMOUNT_TREES)
    boosters = map_in_threads(fit_variant, _CLASSIFIER_VARIANTS)
    probabilities = _predict_out_of_fold(boosters, features, fold_indices)
    teacher = Teacher(
        fold_indices, boosters, _compute_variant_weights(probabilities, y, weight), amount_model
    )
    return teacher, teacher.combine_predictions(features, probabilities)


def _compute_variant_weights(
    probabilities: np.ndarray, y: np.ndarray, weight: np.ndarray
) -> np.ndarray:
    """Return the weights of the two variants, from their out-of-fold `probabilities`.

    The weights are near 0.5 unless the log-likelihoods differ by several standard errors.
    """
    likelihoods = np.where(y, probabilities, 1 - probabilities).clip(1e-9)
    first, second = np.log(likelihoods)
    differences = weight * (first - second)
    z_score = differences.sum() / (np.sqrt(np.square(differences).sum()) or 1)
    first_weight = (1 + np.tanh(z_score / 4)) / 2
    return np.array([first_weight, 1 - first_weight])


def _predict_out_of_fold(
    boosters: list[list[lightgbm.Booster]], features: np.ndarray, fold_indices: np.ndarray
) -> np.ndarray:
    """Return probabilities of shape (variants, rows), each from the booster of the row's fold."""
    probabilities = np.empty((len(boosters), len(features)))
    for fold_index in np.unique(fold_indices):
        is_in_fold = fold_indices == fold_index
        probabilities[:, is_in_fold] = [
            _predict_single_threaded(variant[fold_index], features[is_in_fold])
            for variant in boosters
        ]
    return probabilities


def _predict_single_threaded(booster: lightgbm.Booster, features: np.ndarray) -> np.ndarray:
    return np.asarray(booster.predict(features, num_threads=1))


def _to_feature_matrix(codes: np.ndarray) -> np.ndarray:
    """Return `codes` as floats, with NaN for code 0."""
    return np.where(codes == 0, np.float32("nan"), codes)
