"""Selects and converts the feature columns, and records why each other column is excluded."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

import pandas as pd

from distbench.core.errors import InputError
from distbench.core.values import ValueFormat, find_ambiguous_levels, normalize_column_name
from distbench.data.read.column_names import find_column, find_displaced_columns
from distbench.data.roles import screening
from distbench.data.roles.column_types import (
    convert_column,
    parse_numeric_column,
    parse_numeric_levels,
    to_categories,
)
from distbench.data.roles.normalization import normalize_levels, to_flag_column
from distbench.data.source import Source

# With this few levels, decimals may be versions or codes, such as 1.1 and 1.10.
_MAX_DECIMAL_LEVELS = 20
_DISPLACED_REASON = "its role went to another column; `keep` makes it a feature"
# For each role: the type that its column is shown with, and why it is not a feature.
_ROLES = {
    "target": ("label", ""),
    "date": ("date", "it orders the splits"),
    "group": ("category", "it keeps each entity in one part"),
    "weight": ("number", "it weights the rows"),
    "incumbent": ("number", "it competes with the learners"),
    "live_rules": ("flag", "its alerts are raised already"),
    "protected": ("category", "figures are broken down by it"),
}


@dataclass(frozen=True)
class ColumnRole:
    """One entry of `columns` in a dataset's summary."""

    name: str
    type: str  # number, flag, category, date, label or other
    role: str  # feature, amount (a feature too), ignored, or one of _ROLES
    reason: str = ""  # why the column is not a feature


@dataclass(frozen=True, eq=False)
class FeatureSelection:
    """The result of `select_features`."""

    X: pd.DataFrame
    columns: list[ColumnRole]  # for every column of the table
    value_formats: dict[str, ValueFormat]  # for each column of `X`
    unassigned: dict[str, tuple[str, pd.Series]]  # type and values of the columns without a role


def select_features(
    frame: pd.DataFrame,
    source: Source,
    roles: Mapping[str, str],
    amount: str | None,
    reader_formats: Mapping[str, ValueFormat],
) -> FeatureSelection:
    """Convert the columns of `frame` that have no entry in `roles`, and exclude unusable ones.

    The column `amount` is a feature, as is an incumbent listed under `keep`. `reader_formats` has
    the formats of the columns that a text reader parsed. Raises InputError if no feature remains.
    """
    names = list(frame.columns)
    dropped_names = {find_column(name, names) for name in source.drop}
    keep_names = {find_column(name, names) for name in source.keep}
    categorical_names = {find_column(name, names) for name in source.categorical}
    displaced_names = find_displaced_columns(source, names) - keep_names - {amount}
    exclusion_reasons = dict.fromkeys(displaced_names, _DISPLACED_REASON)
    exclusion_reasons |= dict.fromkeys(dropped_names, "listed under `drop`")
    name_key_counts = Counter(map(normalize_column_name, names))

    X, columns, value_formats, unassigned = {}, [], {}, {}
    for name in names:
        role = roles.get(name)
        is_amount, is_kept = name == amount, name in keep_names
        is_categorical = name in categorical_names
        if role and not (role == "incumbent" and is_kept):
            column_type, reason = _ROLES[role]
            columns.append(ColumnRole(name, column_type, role, reason))
            continue

        if is_amount:
            numbers = parse_numeric_column(name, frame[name], source.decimal, source.missing)
            column_type, column = "number", pd.Series(numbers, copy=False)
        elif is_categorical:
            column_type, column = "category", to_categories(frame[name], keep_na=True)
        else:
            column_type, column = _convert_feature(name, frame[name], source, is_kept)
        if column_type == "category":
            column = normalize_levels(name, column)
        if not role and not is_amount:
            unassigned[name] = column_type, column

        is_user_confirmed = is_kept or is_categorical or is_amount
        reason = exclusion_reasons.get(name, "")
        reason = reason or _find_exclusion_reason(name, column_type, column, is_user_confirmed)
        role = role or ("amount" if is_amount else "ignored" if reason else "feature")
        if not reason:
            value_format = reader_formats.get(name) or _infer_value_format(frame[name], source)
            # An amount, or numbers listed under `categorical`, may later exceed 0 and 1.
            flag = None if is_amount else to_flag_column(column)
            if flag and not (is_categorical and flag[1] == ("0", "1")):
                column_type = "flag"
                column, flag_tokens = flag
                value_format = replace(value_format, flag=flag_tokens)
            if column_type == "category":
                levels = column.cat.categories.tolist()
                value_format = ValueFormat(twins=find_ambiguous_levels(levels))
            else:
                missing_tokens = tuple(token.lower() for token in source.missing)
                value_format = replace(value_format, missing=missing_tokens)
            has_similar_name = name_key_counts[normalize_column_name(name)] > 1
            X[name] = column
            value_formats[name] = replace(value_format, exact_name=has_similar_name)
        columns.append(ColumnRole(name, column_type, role, reason))

    if not X:
        excluded = [entry for entry in columns[:8] if entry.reason]
        reasons = "; ".join(f"{entry.name!r}: {entry.reason}" for entry in excluded)
        raise InputError(
            f"No column is left as a feature ({reasons or 'there is only the target'}). "
            "Add some, or list an id-like one under `keep`.",
            config_keys=["keep"],
        )
    return FeatureSelection(pd.DataFrame(X, copy=False), columns, value_formats, unassigned)


def _infer_value_format(raw_column: pd.Series, source: Source) -> ValueFormat:
    """Return the format of a column that was not converted by a text reader."""
    sample = [] if raw_column.dtype.kind in "fiub" else raw_column.iloc[:1000].tolist()
    return ValueFormat(source.decimal or ".", any("%" in str(value) for value in sample))


def _convert_feature(
    name: str, raw_column: pd.Series, source: Source, is_kept: bool
) -> tuple[str, pd.Series]:
    """Return the inferred type and converted values. With `is_kept`, numbers are never dates."""
    column_type, column = convert_column(raw_column, keep_na=True)
    if column_type == "number" and not is_kept and screening.is_date_number(name, column):
        return "date", column
    if column_type != "category":
        return column_type, column
    # Text stays categorical unless it holds percentages, money or many distinct decimals:
    # pandas.read_csv leaves a column of amounts as text if one value is a space.
    levels = column.cat.categories
    sample = levels[:20].str
    has_unit = sample.contains("[%$€£¥₹]").any()
    has_many_levels = len(levels) > _MAX_DECIMAL_LEVELS and not screening.is_named_as_id(name)
    if has_unit or (has_many_levels and sample.contains(r"^[^a-zA-Z]*\d[.,]\d").any()):
        values, unparsed_values = parse_numeric_levels(name, column, source.decimal, source.missing)
        if not unparsed_values:
            return "number", pd.Series(values, copy=False)
    return column_type, column


def _find_exclusion_reason(
    name: str, column_type: str, column: pd.Series, is_user_confirmed: bool
) -> str:
    """Return why `column` cannot be a feature, or "". `is_user_confirmed` skips the id test."""
    if column_type == "date":
        return "a date: later rows would lie outside what a model has seen"
    if column_type == "other":
        return "neither numbers nor categories"
    if screening.is_constant(column):
        return "constant" if column.count() else "empty"
    return "" if is_user_confirmed else screening.explain_identifier(name, column) or ""
