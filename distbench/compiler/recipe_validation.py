"""Validates a `Recipe` against the function that receives it and the columns that it names."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from distbench.compiler.recipe import Recipe
from distbench.core.errors import InputError
from distbench.core.settings import validate_settings
from distbench.data.roles.column_keys import resolve_column_keys
from distbench.training.cards.limits import resolve_directions


def parse_recipe(
    settings: Mapping[str, Any], unsupported: Mapping[str, Any], function_name: str
) -> Recipe:
    """Return the `Recipe` of the keyword arguments `settings`, where None means the default.

    `unsupported` holds any other keywords that `function_name` received. Raises `InputError` if
    there is one, or if a value is invalid.
    """
    configured = {key: value for key, value in settings.items() if value is not None}
    # An unknown key fails here, with the nearest valid key in the message.
    recipe = validate_settings(Recipe, {**configured, **unsupported})
    if unsupported:
        key, accepted = next(iter(unsupported)), ", ".join(f"`{name}`" for name in settings)
        raise InputError(f"`{key}` has no effect in {function_name}, which takes {accepted}.")
    return recipe


def resolve_recipe[R: Recipe](recipe: R, X: pd.DataFrame) -> R:
    """Return `recipe` with `monotone` and `reasons` keyed by the exact column names of `X`.

    Raises `InputError` if a setting does not fit the columns.
    """
    monotone = resolve_directions(recipe.monotone, X)
    reasons = resolve_column_keys(recipe.reasons, X.columns, "reasons")
    for name, texts in reasons.items():
        if X[name].dtype == "category" and texts.keys() & {"low", "high"}:
            raise InputError(
                f"`reasons` has a `low` or `high` text for {name!r}, which is categorical and "
                "has no order. Use `default`."
            )
    if recipe.missing == "reject":
        for name, column in X.items():
            if 0 < column.count() < len(column):
                raise InputError(
                    f"{name!r} has missing values, which `missing: reject` forbids. "
                    "Impute them, or use `missing: learned`."
                )
    return recipe.model_copy(update={"monotone": monotone, "reasons": reasons})
