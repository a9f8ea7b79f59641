"""Boosts shallow trees on log-loss against a target between 0 and 1."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Literal, Never

import numpy as np
import pandas as pd

from distbench.compiler.extraction import from_sklearn
from distbench.compiler.recipe import Recipe
from distbench.compiler.recipe_validation import parse_recipe, resolve_recipe
from distbench.core.settings import validate_settings
from distbench.core.values import SourceMetadata
from distbench.data.arguments import build_rows, to_frame, to_probabilities
from distbench.data.dataset import Rows
from distbench.engine.seeds import derive_seed
from distbench.learners import encoding
from distbench.model.conditions import Compare, Condition, Interval
from distbench.model.scorers import Split, Trees
from distbench.studies.whitebox.config import Grid
from distbench.training.boosting.binned import BINNING_PARAMS, BinnedDataset, bin_rows
from distbench.training.boosting.reader import to_trees

MIN_LEAF_ROWS = 20
# After this many trees, every second tree tries one random threshold per feature. Greedy thresholds
# find sharp steps, but at depth 2 they rarely find a pure interaction.
GREEDY_TREES = 20
HIST_PARAMS = {
    "objective": "cross_entropy",
    "min_data_in_leaf": MIN_LEAF_ROWS,
    "lambda_l2": 3.0,
    "cat_l2": 50.0,
    "max_cat_threshold": 12,
    **BINNING_PARAMS,
}

# Fits an ensemble, given the tree count, the depth and the monotone directions.
type FitTrees = Callable[[int, int, Mapping[str, int]], Trees]


def train_whitebox(
    X: Any,
    target: Any,
    *,
    trees: int = 80,
    depth: int = 2,
    weight: Any = None,
    seed: int = 0,
    backend: Literal["hist", "classic"] = "hist",
    learning_rate: float = 0.35,
    monotone: Mapping[str, str | int] | None = None,
    **unsupported: Never,
) -> Trees:
    """Train a boosted ensemble of shallow trees with log-loss.

    Parameters
    ----------
    X : DataFrame or array of shape (n_rows, n_features)
        The features.
    target : array of shape (n_rows,)
        Values from 0 to 1: labels, probabilities or a blend of both.
    trees : int
        The number of trees. The first n trees equal those of a fit with `trees=n`.
    depth : int
        The maximum depth of a tree.
    weight : array of shape (n_rows,), optional
        Positive row weights.
    seed : int
        The seed of the fit.
    backend : {"hist", "classic"}
        LightGBM, or scikit-learn's `GradientBoostingClassifier`.
    learning_rate : float
        The shrinkage of each tree, above 0 and at most 1.
    monotone : mapping, optional
        By feature, "increasing" or "decreasing" risk. Requires the "hist" backend.
    **unsupported
        Any other keyword raises `InputError`.

    Returns
    -------
    Trees
        Float trees whose sum is a log-odds, which `compile_trees` accepts.

    Raises
    ------
    InputError
        If an argument is invalid or has no effect.
    """
    settings = {"backend": backend, "learning_rate": learning_rate, "monotone": monotone}
    recipe = parse_recipe(settings, unsupported, "train_whitebox")
    validate_settings(Grid, {"trees": trees, "depth": depth})
    X = to_frame(X)
    target = to_probabilities("target", target, len(X))
    rows = build_rows(X, target > target.mean(), weight)
    recipe = resolve_recipe(recipe, rows.X)
    fit = make_tree_trainer(rows, target, recipe, seed, bin_standalone_rows(rows, recipe))
    fitted = fit(trees, depth, recipe.monotone)
    return encoding.map_conditions(fitted, encoding.make_threshold_adjuster(rows.X, inclusive=True))


def bin_standalone_rows(rows: Rows, recipe: Recipe) -> BinnedDataset | None:
    """Return the bins of `rows` for a fit outside the engine, or None for the classic backend."""
    return bin_rows(rows, allow_threads=True) if recipe.backend == "hist" else None


def make_tree_trainer(
    rows: Rows, target: np.ndarray, recipe: Recipe, seed: int, bins: BinnedDataset | None
) -> FitTrees:
    """Preprocess `rows` once, and return a function that fits ensembles to `target`.

    `bins` is None for the classic backend.
    """
    special = {name: codes for name, codes in rows.origin.special_codes.items() if name in rows.X}
    if special:
        encoded_rows, restore_condition = _separate_special_codes(rows, special)
        fit = make_tree_trainer(encoded_rows, target, recipe, seed, bins and bin_rows(encoded_rows))
        return lambda *shape: encoding.map_conditions(fit(*shape), restore_condition)
    if bins is None:
        return _make_classic_trainer(rows, target, recipe.learning_rate, seed)
    return _make_hist_trainer(rows, bins, target, recipe.learning_rate, seed)


def _separate_special_codes(
    rows: Rows, special: Mapping[str, tuple[float, ...]]
) -> tuple[Rows, Callable[[Condition], Condition]]:
    """Return `rows` with the `special` codes encoded, and a function that decodes a condition.

    Each code is replaced by NaN, which is unordered, and gets an indicator column that
    distinguishes it from other codes and from missing values.
    """
    encoded_columns, flags = {}, {}
    for name, codes in special.items():
        values = rows.X[name].to_numpy()
        encoded_columns[name] = np.where(np.isin(values, codes), np.nan, values)
        for code in codes:
            if (has_code := values == code).any():
                flags[flag := f"{name}\0{code!r}"] = name, code
                encoded_columns[flag] = has_code.astype(float)

    def restore_condition(condition: Condition) -> Condition:
        if condition.feature in flags:
            name, code = flags[condition.feature]
            is_complement = isinstance(condition, Compare) and condition.op[0] == "<"
            passing = tuple(
                other_code for other_code in special[name] if (other_code != code) == is_complement
            )
            span = (-np.inf, np.inf) if is_complement else None
            missing = is_complement
        elif (name := condition.feature) in special:
            missing = condition.missing
            passing = special[name] if missing else ()
            span = _get_real_bounds(condition)
        else:
            return condition
        failing = tuple(code for code in special[name] if code not in passing)
        return Interval(name, span, passing, failing, missing)

    X = pd.DataFrame(dict(rows.X.items()) | encoded_columns, copy=False)
    return replace(rows, X=X, origin=SourceMetadata()), restore_condition


def _get_real_bounds(condition: Condition) -> tuple[float, float] | None:
    """Return the interval of regular values that satisfy `condition`, or None if none does."""
    if not isinstance(condition, Compare):
        return None if condition.missing else (-np.inf, np.inf)
    threshold = (
        condition.value
        if condition.op in ("<=", ">")
        else math.nextafter(condition.value, -math.inf)
    )
    return (-np.inf, threshold) if condition.op[0] == "<" else (threshold, np.inf)


def _make_hist_trainer(
    rows: Rows, bins: BinnedDataset, target: np.ndarray, learning_rate: float, seed: int
) -> FitTrees:
    import lightgbm

    names = list(rows.X)
    base_params = {
        **HIST_PARAMS,
        "learning_rate": learning_rate,
        "seed": seed,
        "num_threads": bins.threads,
    }
    # With LightGBM's defaults, a high-cardinality category is overfitted.
    base_params["min_data_per_group"] = min(200, max(MIN_LEAF_ROWS, len(rows) // 50))
    base_params["cat_smooth"] = min(50, max(10, len(rows) // 200))
    data = bins.to_lightgbm_dataset(rows, target)

    def fit(tree_count: int, depth: int, monotone: Mapping[str, int]) -> Trees:
        params = {**base_params, "max_depth": depth, "num_leaves": 2**depth}
        if monotone:
            params["monotone_constraints"] = [monotone.get(name, 0) for name in names]
        # Resetting a parameter restarts LightGBM's random thresholds, so each tree needs a seed.
        alternate_thresholds = lightgbm.reset_parameter(
            extra_trees=[
                tree_index >= GREEDY_TREES and tree_index % 2 == 1
                for tree_index in range(tree_count)
            ],
            extra_seed=[derive_seed(seed, tree_index) // 2 for tree_index in range(tree_count)],
        )
        booster = lightgbm.train(
            params, data, tree_count, keep_training_booster=True, callbacks=[alternate_thresholds]
        )
        return to_trees(booster, names, bins.levels)

    return fit


def _make_classic_trainer(
    rows: Rows, target: np.ndarray, learning_rate: float, seed: int
) -> FitTrees:
    from sklearn.ensemble import GradientBoostingClassifier

    encoded = encoding.numbers(rows)
    # scikit-learn accepts only labels, so each row becomes a positive and a negative whose weights
    # are proportional to the soft target.
    weight = np.concatenate([rows.weight * target, rows.weight * (1 - target)])
    used = np.flatnonzero(weight > 0)
    values, labels = encoded.matrix(rows.X)[used % len(rows)], used < len(rows)

    def make_split(
        column: int, threshold: float, left: Split | float, right: Split | float
    ) -> Split:
        return Split(encoded.at_most(column, threshold, float32=True), left, right)

    def fit(tree_count: int, depth: int, monotone: Mapping[str, int]) -> Trees:
        if not encoded.columns or labels.all() or not labels.any():
            return Trees((0.0,))
        model = GradientBoostingClassifier(
            n_estimators=tree_count,
            max_depth=depth,
            learning_rate=learning_rate,
            min_weight_fraction_leaf=min(0.25, MIN_LEAF_ROWS / len(rows)),
            random_state=seed,
        )
        return from_sklearn(model.fit(values, labels, weight[used]), make_split)

    return fit
