"""Converts a fitted LightGBM or scikit-learn booster to `Trees`."""

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_numeric_dtype

from distbench.core.errors import InputError
from distbench.core.values import to_level
from distbench.data.arguments import to_frame
from distbench.data.roles.frames import to_feature_frame
from distbench.learners.encoding import map_conditions
from distbench.model.columns import Columns
from distbench.model.conditions import Compare, Condition, OneOf
from distbench.model.scorers import Split, Trees, iter_terms
from distbench.model.thresholds import compute_float64_edge
from distbench.training.boosting.reader import parse_trees, to_trees

# Builds a `Split` from a scikit-learn node's column index, threshold and two children.
type MakeSplit = Callable[[int, float, Split | float, Split | float], Split]
# Returns the log-odds that the source library predicts for a frame.
type Predict = Callable[[pd.DataFrame], np.ndarray]
_TOLERANCE = 1e-6


def extract_trees(model: Any, names: Sequence[str] | None = None, X: Any = None) -> Trees:
    """Convert a fitted booster to float trees whose sum is its log-odds.

    Parameters
    ----------
    model : LightGBM booster, GradientBoostingClassifier or Trees
        A binary classifier fitted with log-loss. `Trees` are returned unchanged.
    names : sequence of str, optional
        The training column names. Pass them if they contain spaces, which LightGBM rewrites.
    X : DataFrame or array of shape (n_rows, n_features), optional
        Rows with the column types that `model` was fitted on. They supply the names and types, and
        the extracted trees are verified against the model's predictions on them.

    Returns
    -------
    Trees
        The extracted ensemble.

    Raises
    ------
    InputError
        If `model` is unsupported, its categorical columns cannot be identified without `X`, or the
        trees do not reproduce its predictions on `X`.
    """
    if isinstance(model, Trees):
        return model
    frame = None if X is None else to_frame(X)
    if hasattr(booster := getattr(model, "booster_", model), "dump_model"):
        trees, predict = _extract_lightgbm(booster, names, frame)
    elif getattr(model, "loss", None) == "log_loss" and getattr(model, "n_classes_", 0) == 2:
        trees, predict = _extract_classifier(model, names, frame)
    else:
        raise InputError(
            f"Trees cannot be extracted from this {type(model).__name__}. Pass a fitted two-class "
            "log-loss booster of LightGBM, or scikit-learn's GradientBoostingClassifier."
        )
    if frame is not None:
        _verify_predictions(trees, predict, frame)
    return trees


def from_sklearn(model: Any, make_split: MakeSplit) -> Trees:
    """Convert a `GradientBoostingClassifier` to `Trees`, adding its prior to the first tree."""

    def convert_node(tree: Any, node: int, offset: float) -> Split | float:
        if tree.children_left[node] < 0:
            return float(offset + model.learning_rate * tree.value[node, 0, 0])
        left = convert_node(tree, tree.children_left[node], offset)
        right = convert_node(tree, tree.children_right[node], offset)
        return make_split(tree.feature[node], tree.threshold[node], left, right)

    if model.init is not None:
        raise InputError("A booster with its own `init` is not a sum of trees. Leave `init` out.")
    negative, positive = model.init_.class_prior_
    first, *rest = (step[0].tree_ for step in model.estimators_)
    start = convert_node(first, 0, np.log(positive / negative))
    return Trees((start, *(convert_node(tree, 0, 0.0) for tree in rest)))


def _verify_predictions(trees: Trees, predict: Predict, frame: pd.DataFrame) -> None:
    """Raise `InputError` unless `trees` reproduce `predict(frame)` within `_TOLERANCE`."""
    features = {term.feature for term in iter_terms(trees)}
    used_columns = [name for name in frame if name in features]
    # Convert the columns to the types that the compiled model reads.
    typed_frame = to_feature_frame(frame[used_columns]) if used_columns else frame
    extracted_scores = trees.score(typed_frame)
    try:
        library_scores = predict(frame)
    except (ValueError, TypeError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"The model's own library cannot score these rows: {cause}") from None
    is_mismatch = ~np.isclose(extracted_scores, library_scores, rtol=_TOLERANCE, atol=_TOLERANCE)
    if is_mismatch.any():
        max_error = np.abs(extracted_scores - library_scores).max()
        raise InputError(
            "The extracted trees differ from the model's own predictions on "
            f"{is_mismatch.sum():,} of {len(frame):,} rows, by up to {max_error:.3g} in log-odds. "
            "Pass the rows with the column types that the model was fitted on."
        )


def _extract_classifier(
    model: Any, user_names: Sequence[str] | None, frame: pd.DataFrame | None
) -> tuple[Trees, Predict]:
    fitted_names = getattr(model, "feature_names_in_", None)
    names = _resolve_feature_names(user_names, fitted_names, model.n_features_in_, frame)

    def make_split(
        column: int, threshold: float, left: Split | float, right: Split | float
    ) -> Split:
        # scikit-learn's trees read their input as float32.
        edge = compute_float64_edge(float(threshold), "float32")
        return Split(Compare(names[column], "<=", edge), left, right)

    def predict(frame: pd.DataFrame) -> np.ndarray:
        table = frame.reindex(columns=names, fill_value=0)
        return model.decision_function(
            table.to_numpy(float) if fitted_names is None else table.set_axis(fitted_names, axis=1)
        )

    return _convert_codes_to_levels(from_sklearn(model, make_split), frame, {}), predict


def _extract_lightgbm(
    booster: Any, user_names: Sequence[str] | None, frame: pd.DataFrame | None
) -> tuple[Trees, Predict]:
    dump = booster.dump_model(num_iteration=1)
    if dump.get("objective") not in ("binary sigmoid:1", "cross_entropy") or dump["average_output"]:
        raise InputError(
            "The booster's raw output is not a log-odds. Train it with the objective `binary`."
        )
    if not all(tree.is_convertible for tree in parse_trees(booster)):
        raise InputError("`linear_tree` and `zero_as_missing` cannot be compiled. Turn them off.")
    fitted_names = dump["feature_names"]
    names = _resolve_feature_names(
        user_names,
        None if fitted_names[0] == "Column_0" else fitted_names,
        len(fitted_names),
        frame,
    )
    infos = {
        name: dump["feature_infos"].get(fitted_name, {})
        for name, fitted_name in zip(names, fitted_names, strict=True)
    }
    stored_categories = _match_category_levels(booster.pandas_categorical or [], infos, frame)
    levels = {
        name: tuple(str(to_level(value, keep_na=True)) for value in categories)
        for name, categories in stored_categories.items()
    }
    # For a categorical feature without pandas categories, the levels are the integer codes.
    codes = {
        name: tuple(map(str, range(max(info["values"]) + 1)))
        for name, info in infos.items()
        if info.get("values")
    }
    trees = to_trees(booster, names, tuple(map((codes | levels).get, names)))

    def predict(frame: pd.DataFrame) -> np.ndarray:
        table = frame.reindex(columns=names)
        dtypes = {name: "category" if name in stored_categories else float for name in names}
        return booster.predict(table.astype(dtypes), raw_score=True, num_threads=1)

    return _convert_codes_to_levels(trees, frame, levels), predict


def _match_category_levels(
    stored_categories: list[list[Any]], infos: dict[str, dict[str, Any]], frame: pd.DataFrame | None
) -> dict[str, list[Any]]:
    """Return the booster's `stored_categories` by column name, which LightGBM does not record.

    There is one list per pandas category column. These differ from LightGBM's categorical features,
    which exclude ordered categories and may include integer columns. Raises `InputError` if the
    assignment is ambiguous.
    """
    if not stored_categories:
        return {}
    if frame is not None:
        non_numeric = [
            name for name in infos if name in frame and not is_numeric_dtype(frame[name])
        ]
        if len(non_numeric) == len(stored_categories):
            return dict(zip(non_numeric, stored_categories, strict=True))
    categorical = [name for name, info in infos.items() if info.get("values")]
    categories_by_name = dict(zip(categorical, stored_categories, strict=False))
    ranges = [
        (info.get("min_value"), info.get("max_value"))
        for info in infos.values()
        if not info.get("values")
    ]

    def is_ambiguous(name: str, categories: list[Any]) -> bool:
        """Return whether `categories` are too few for `name`, or may belong to another column."""
        if max(infos[name]["values"]) >= len(categories):
            return True
        is_numeric = not isinstance(categories[0], str | bool)
        differs_from_codes = categories != list(range(len(categories)))
        return is_numeric and differs_from_codes and (0, len(categories) - 1) in ranges

    if len(categorical) != len(stored_categories) or any(
        is_ambiguous(*pair) for pair in categories_by_name.items()
    ):
        raise InputError(
            "The booster does not record which of its columns were pandas categories. "
            "Pass `X`, with the column types that it was fitted on."
        )
    return categories_by_name


def _convert_codes_to_levels(
    trees: Trees, frame: pd.DataFrame | None, levels: dict[str, tuple[str, ...]]
) -> Trees:
    """Replace thresholds on the codes of ordered categories and booleans with sets of levels."""
    if frame is not None:
        flags = (name for name in frame if is_bool_dtype(frame[name]) and name not in levels)
        levels = levels | dict.fromkeys(flags, (str(to_level(False)), str(to_level(True))))

    def convert_condition(condition: Condition) -> Condition:
        if isinstance(condition, OneOf) or (categories := levels.get(condition.feature)) is None:
            return condition
        left = condition.mask(Columns(pd.DataFrame({condition.feature: range(len(categories))})))
        # LightGBM treats an unseen level as missing, so list the levels of the other branch.
        listed_levels = tuple(compress(categories, left != condition.missing))
        return OneOf(condition.feature, listed_levels, not condition.missing, condition.missing)

    return map_conditions(trees, convert_condition)


def _resolve_feature_names(
    user_names: Sequence[str] | None,
    fitted_names: Sequence[str] | None,
    feature_count: int,
    frame: pd.DataFrame | None,
) -> list[str]:
    """Return the feature names: `user_names`, else those of the model or `frame`, else x0, x1..."""
    if user_names is not None:
        if len(user_names) != feature_count:
            raise InputError(
                f"The model has {feature_count} features, but {len(user_names)} names are given."
            )
        return list(map(str, user_names))
    columns = [] if frame is None else list(frame)
    if fitted_names is None:
        placeholders = [f"x{n}" for n in range(feature_count)]
        by_position = len(columns) == feature_count and set(columns) != set(placeholders)
        return columns if by_position else placeholders
    original_names = {name.replace(" ", "_"): name for name in columns}
    return [
        str(name) if name in columns else original_names.get(name, str(name))
        for name in fitted_names
    ]
