"""The small, fixed hyperparameter search for the black-box ceiling of both studies."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from distbench.data.splits import make_inner_folds
from distbench.training.boosting.inputs import (
    DETERMINISTIC_PARAMS,
    build_lightgbm_dataset,
    get_category_levels,
    to_lightgbm_input,
)
from distbench.training.boosting.temporal_folds import iter_forward_folds

if TYPE_CHECKING:
    from lightgbm import Booster

# Nearly additive; deep; and deep with random thresholds, which is best with few positives.
CANDIDATE_PARAMS: tuple[dict[str, Any], ...] = (
    {"num_leaves": 4, "max_depth": 2, "min_data_in_leaf": 20, "feature_fraction": 0.6},
    {"num_leaves": 24, "max_depth": 8, "min_data_in_leaf": 20, "feature_fraction": 0.6},
    {
        "num_leaves": 40,
        "max_depth": 24,
        "min_data_in_leaf": 3,
        "feature_fraction": 0.8,
        "extra_trees": True,
    },
)
LEARNING_RATE = 0.1
MAX_ROUNDS = 1000
EARLY_STOPPING_ROUNDS = 20
FOLD_COUNT = 3
SINGLE_FOLD_MIN_POSITIVES = 1500  # with this many, one fold is enough to rank the candidates
MAX_SEARCH_ROWS = 50_000


@dataclass(frozen=True)
class BoosterSearchResult:
    """The best hyperparameters, for use as `lightgbm.train(params, data, rounds)`."""

    params: Mapping[str, Any]
    rounds: int
    trials: tuple[Mapping[str, Any], ...]  # each candidate, with its rounds and held-out log loss
    # (params, rounds) of the best averaged ensemble
    blend: tuple[tuple[Mapping[str, Any], int], ...]
    booster: Booster | None = None  # above MAX_SEARCH_ROWS: the best model, on 90% of the rows


def search_hyperparameters(
    X: pd.DataFrame,
    y: np.ndarray,
    weight: np.ndarray | None,
    group: np.ndarray | None,
    seed: int,
    date: np.ndarray | None = None,
) -> BoosterSearchResult:
    """Choose among `CANDIDATE_PARAMS` by inner cross-validation with early stopping.

    The inner folds keep each `group` together and, with `date`, validate on later rows than they
    train on. `weight` should be near 1, because LightGBM's penalties are in its unit. Above
    `MAX_SEARCH_ROWS` the candidates are compared on a sample, and the best one's number of rounds
    is then determined on all rows.
    """
    weight = np.ones(len(y)) if weight is None else weight
    base_params = {
        **DETERMINISTIC_PARAMS,
        "objective": "binary",
        "learning_rate": LEARNING_RATE,
        "lambda_l2": 1.5,
        # LightGBM's defaults overfit a high-cardinality category.
        "cat_l2": 50.0,
        "cat_smooth": 20.0,
        "max_cat_threshold": 12,
        "feature_pre_filter": False,
        "seed": seed,
    }
    if len(y) <= MAX_SEARCH_ROWS:
        return _compare_candidates(X, y, weight, group, date, base_params)
    row_indices, expansion = _sample_rows(y, seed)
    groups, dates = (None if role is None else role[row_indices] for role in (group, date))
    result = _compare_candidates(
        X.take(row_indices),
        y[row_indices],
        weight[row_indices] * expansion,
        groups,
        dates,
        base_params,
    )
    data = build_lightgbm_dataset(X, base_params, label=y, weight=weight)
    (booster,), rounds = _train_with_early_stopping(
        result.params, data, _build_folds(y, group, date, 10, seed)[:1]
    )
    return replace(result, rounds=rounds, blend=((result.params, rounds),), booster=booster)


def _compare_candidates(
    X: pd.DataFrame,
    y: np.ndarray,
    weight: np.ndarray,
    group: np.ndarray | None,
    date: np.ndarray | None,
    base_params: dict[str, Any],
) -> BoosterSearchResult:
    """Cross-validate each candidate, and find the best one and the best average of several."""
    folds = _build_folds(y, group, date, FOLD_COUNT, base_params["seed"])
    if y.sum() >= SINGLE_FOLD_MIN_POSITIVES:
        folds = folds[:1]
    data = build_lightgbm_dataset(X, base_params, label=y, weight=weight)
    held_out = np.concatenate([indices for _, indices in folds])
    levels = get_category_levels(X)
    fold_inputs = [to_lightgbm_input(X.take(indices), levels) for _, indices in folds]
    fits, margins = [], []
    for candidate in CANDIDATE_PARAMS:
        boosters, rounds = _train_with_early_stopping(base_params | candidate, data, folds)
        fits.append((base_params | candidate, rounds))
        logits = [
            booster.predict(values, num_iteration=rounds, raw_score=True, num_threads=1)
            for booster, values in zip(boosters, fold_inputs, strict=True)
        ]
        margins.append(np.concatenate(logits) * np.where(y[held_out], 1, -1))

    def compute_log_loss(members: Sequence[int]) -> float:
        mean_margin = np.mean([margins[member] for member in members], axis=0)
        return float(np.average(np.logaddexp(0, -mean_margin), weights=weight[held_out]))

    indices = range(len(fits))
    losses = [compute_log_loss([index]) for index in indices]
    trials = tuple(
        {**candidate, "rounds": rounds, "log_loss": loss}
        for candidate, (_, rounds), loss in zip(CANDIDATE_PARAMS, fits, losses, strict=True)
    )
    subsets = [subset for size in range(1, len(fits) + 1) for subset in combinations(indices, size)]
    blend = tuple(fits[member] for member in min(subsets, key=compute_log_loss))
    params, rounds = fits[losses.index(min(losses))]
    return BoosterSearchResult(params, rounds, trials, blend)


def _build_folds(
    y: np.ndarray, group: np.ndarray | None, date: np.ndarray | None, fold_count: int, seed: int
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return forward-in-time folds, or random ones without `date` or with too few early events."""
    forward_folds = [] if date is None else list(iter_forward_folds(y, date, group, fold_count + 2))
    return forward_folds or make_inner_folds(y, group, fold_count, seed)


def _train_with_early_stopping(
    params: Mapping[str, Any], data: Any, folds: list[tuple[np.ndarray, np.ndarray]]
) -> tuple[list[Booster], int]:
    """Return a booster per fold, and the number of rounds with the lowest mean held-out loss."""
    import lightgbm

    stop = lightgbm.early_stopping(EARLY_STOPPING_ROUNDS, verbose=False)
    result: Any = lightgbm.cv(
        dict(params), data, MAX_ROUNDS, folds, callbacks=[stop], return_cvbooster=True
    )
    return result["cvbooster"].boosters, len(result["valid binary_logloss-mean"])


def _sample_rows(y: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Sample `MAX_SEARCH_ROWS` rows, of which up to half are from the rarer class.

    Returns the row indices and their expansion factors (inverse inclusion probabilities).
    """
    rng = np.random.default_rng(seed)
    rare, common = sorted((np.flatnonzero(y), np.flatnonzero(y == 0)), key=len)
    rare_count = min(len(rare), MAX_SEARCH_ROWS // 2)
    quotas = (rare, rare_count), (common, MAX_SEARCH_ROWS - rare_count)
    row_indices = np.concatenate([rng.choice(rows, size, replace=False) for rows, size in quotas])
    expansions = [len(rows) / max(size, 1) for rows, size in quotas]
    return row_indices, np.repeat(expansions, [size for _, size in quotas])
