"""Builds a `Dataset` from a table by assigning a role to each of its columns."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from distbench.core.errors import InputError
from distbench.core.values import SourceMetadata, ValueFormat
from distbench.data.dataset import Dataset
from distbench.data.duplicates import group_duplicate_positives
from distbench.data.periods import check_label_maturity
from distbench.data.read.column_names import (
    count_positional_columns,
    find_column,
    find_displaced_columns,
    find_target,
)
from distbench.data.roles import screening
from distbench.data.roles.column_types import convert_column, to_categories
from distbench.data.roles.dates import add_default_origin, detect_date_format, to_dates
from distbench.data.roles.decisions import OpenDecision
from distbench.data.roles.features import ColumnRole, select_features
from distbench.data.roles.frames import normalize_frame
from distbench.data.roles.labels import ParsedLabels, normalize_label, read_labels
from distbench.data.roles.leakage.detection import find_open_decisions
from distbench.data.roles.role_values import (
    encode_entities,
    parse_amounts,
    parse_incumbent_scores,
    parse_live_alerts,
    parse_weights,
)
from distbench.data.roles.special import add_special_codes
from distbench.data.source import ReadOptions, Source


@dataclass(frozen=True, eq=False)
class RoleAssignment:
    """The result of `assign_roles`."""

    dataset: Dataset
    positive: str  # the positive label, as shown to the user
    columns: list[ColumnRole]
    notes: list[str]
    open_decisions: list[OpenDecision]


@dataclass(frozen=True)
class _RoleColumns:
    """The table's exact name for each column to which a `Source` gives a role."""

    target: str
    date: str | None
    group: str | None
    weight: str | None
    amount: str | None
    live_rules: str | None
    incumbents: list[str]
    protected: list[str]
    role_by_name: dict[str, str]  # every role except amount, which is a feature


def to_dataset(frame: pd.DataFrame, source: Source) -> Dataset:
    """Return the dataset of `assign_roles`, discarding its notes and open decisions."""
    return assign_roles(frame, source).dataset


def assign_roles(
    frame: pd.DataFrame, source: Source, reader_formats: Mapping[str, ValueFormat] | None = None
) -> RoleAssignment:
    """Convert `frame` to a dataset with the roles in `source`, and screen it for leaks.

    `reader_formats` has the format of each column that a text reader converted to floats.
    Raises InputError if a configured column does not exist or is invalid for its role.
    """
    frame = normalize_frame(frame)
    names = list(frame.columns)
    roles = _resolve_role_columns(source, names)
    notes: list[str] = []
    frame, labels, row_indices = _select_labelled_rows(frame, source, roles, notes)
    y = labels.y[labels.is_labelled]

    features = select_features(
        frame, source, roles.role_by_name, roles.amount, reader_formats or {}
    )
    value_formats, code_notes = add_special_codes(features.X, features.value_formats, source, names)
    notes += code_notes

    keys = _build_dataset_keys(source, roles, labels, names)
    dates = None
    if date := roles.date:
        # The index gives error messages the row's position in the source.
        dates = to_dates(date, frame[date].set_axis(row_indices), source.date_format)
        if not source.date_format and (date_format := detect_date_format(date, frame[date])):
            keys["detected_date_format"] = date_format
    origin = SourceMetadata(
        value_formats,
        keys,
        _find_negative_label(frame[roles.target], y),
        count_positional_columns(names) if source.header is False else None,
    )

    weight, amount, group, live = roles.weight, roles.amount, roles.group, roles.live_rules
    dataset = Dataset(
        features.X,
        y,
        row_indices,
        weight=parse_weights(weight, frame[weight], source, row_indices) if weight else None,
        amount=parse_amounts(amount, frame[amount], source, notes) if amount else None,
        date=dates,
        group=encode_entities(group, frame[group], notes) if group else None,
        incumbents={
            name: parse_incumbent_scores(name, frame[name], source, notes)
            for name in roles.incumbents
        },
        live_rule_alerts={live: parse_live_alerts(live, frame[live])} if live else {},
        origin=origin,
        protected={name: convert_column(frame[name], keep_na=True)[1] for name in roles.protected},
    )
    dataset = group_duplicate_positives(dataset, notes)
    notes += check_label_maturity(dataset)

    decided_names = {find_column(name, names) for name in (*source.drop, *source.keep)}
    decided_names |= find_displaced_columns(source, names) - {amount}
    leak_decisions, leak_notes = find_open_decisions(dataset, features.unassigned, decided_names)
    notes += leak_notes + screening.check_categorical_features(features.X)
    decisions = labels.open_decisions + leak_decisions
    return RoleAssignment(dataset, labels.positive, features.columns, notes, decisions)


def _resolve_role_columns(source: Source, names: list[str]) -> _RoleColumns:
    """Match the role keys of `source` to `names`. Raises InputError for conflicting roles."""
    target = find_target(source, names)
    date, group, weight, amount = (
        name and find_column(name, names)
        for name in (source.date, source.group, source.weight, source.amount)
    )
    incumbents = [find_column(name, names) for name in source.incumbent]
    protected = [find_column(name, names) for name in source.protected]
    if amount in protected:
        raise InputError(
            f"The amount {amount!r} is a feature, so it cannot be `protected`.",
            config_keys=["protected"],
        )
    live_rules = None
    if source.live_rules and not source.live_rules_file:
        live_rules = find_column(source.live_rules, names)

    # If a column has several roles, the last one here is reported.
    role_by_name = dict.fromkeys(incumbents, "incumbent") | dict.fromkeys(protected, "protected")
    name_by_role = {"live_rules": live_rules, "weight": weight, "group": group, "date": date}
    role_by_name |= {name: role for role, name in name_by_role.items() if name}
    if target in role_by_name or target == amount:
        other_role = role_by_name.get(target, "amount")
        raise InputError(f"{target!r} is the target, so it cannot be the {other_role} too.")
    role_by_name[target] = "target"
    return _RoleColumns(
        target, date, group, weight, amount, live_rules, incumbents, protected, role_by_name
    )


def _select_labelled_rows(
    frame: pd.DataFrame, source: Source, roles: _RoleColumns, notes: list[str]
) -> tuple[pd.DataFrame, ParsedLabels, np.ndarray]:
    """Exclude the rows after `labels_until` and, with `drop_unlabelled`, those without a label.

    Returns the remaining rows, the labels of all rows up to `labels_until`, and the positions of
    the remaining rows in `frame`.
    """
    row_indices = np.flatnonzero(_mask_mature_labels(frame, roles.date, source, notes))
    if len(row_indices) < len(frame):
        frame = frame.take(row_indices).reset_index(drop=True)
    labels = read_labels(roles.target, frame[roles.target], _get_configured_positives(source))
    notes += labels.notes
    labelled_indices = np.flatnonzero(labels.is_labelled)
    if unlabelled_count := len(frame) - len(labelled_indices):
        problem = f"{roles.target!r} has no label in {unlabelled_count:,} of its rows"
        if not source.drop_unlabelled:
            first_row_number = row_indices[np.argmin(labels.is_labelled)] + 1
            raise InputError(
                f"The target {problem}, first in data row {first_row_number}. "
                "Fill them in, or set `drop_unlabelled: true` to leave those rows out, as for a "
                "row of units or totals.",
                config_keys=["drop_unlabelled"],
            )
        notes.append(f"{problem}, which are left out.")
        frame = frame.take(labelled_indices).reset_index(drop=True)
    return frame, labels, row_indices[labelled_indices]


def _mask_mature_labels(
    frame: pd.DataFrame, date: str | None, source: Source, notes: list[str]
) -> np.ndarray:
    """Return a mask of the rows dated on or before `source.labels_until`; all True without it.

    `date` is the name of the date column. The count of excluded rows is appended to `notes`.
    """
    if source.labels_until is None:
        return np.ones(len(frame), dtype=bool)
    if not date:
        raise InputError(
            "`labels_until` needs a `date` column.", config_keys=["labels_until", "date"]
        )
    days = to_dates(date, frame[date], source.date_format).astype("datetime64[D]")
    is_mature = days <= np.datetime64(source.labels_until)
    if not is_mature.any():
        raise InputError(
            f"No row is dated up to `labels_until`, {source.labels_until}: the earliest is "
            f"{days.min()}. Set a later day.",
            config_keys=["labels_until"],
        )
    if late_row_count := int((~is_mature).sum()):
        notes.append(
            f"{late_row_count:,} rows after {source.labels_until} (`labels_until`) are left out."
        )
    return is_mature


def _get_configured_positives(source: Source) -> tuple[object, ...]:
    if source.positive is None:
        return ()
    return source.positive if isinstance(source.positive, tuple) else (source.positive,)


def _build_dataset_keys(
    source: Source, roles: _RoleColumns, labels: ParsedLabels, names: list[str]
) -> dict[str, Any]:
    """Return the non-empty dataset keys that a model stores to read later tables."""
    categorical_names = {find_column(name, names) for name in source.categorical}
    role_keys = {
        "target": roles.target,
        "positive": list(map(str, _get_configured_positives(source))) or [labels.positive],
        "date": roles.date,
        "group": roles.group,
        "weight": roles.weight,
        "amount": roles.amount,
        "protected": roles.protected,
        "categorical": [name for name in roles.protected if name in categorical_names],
    }
    nonempty_keys = {key: value for key, value in role_keys.items() if value}
    return _get_configured_read_options(source) | nonempty_keys


def _get_configured_read_options(source: Source) -> dict[str, Any]:
    """Return the read options that are set in `source`, without those that were detected."""
    keys = {*ReadOptions.model_fields, "date_format", "drop_unlabelled"}
    source = source.model_copy(update={"date_format": add_default_origin(source.date_format)})
    return source.model_dump(mode="json", include=keys, exclude_defaults=True)


def _find_negative_label(target: pd.Series, y: np.ndarray) -> str | None:
    """Return the normalized label of the negatives, or None if they have several."""
    labels = {normalize_label(text) for text in to_categories(target[~y]).cat.categories}
    return labels.pop() if len(labels) == 1 else None
