"""Finds the open decisions of a table: undeclared dates and entities, and leaking features."""

from collections.abc import Collection, Iterator, Mapping
from typing import Literal

import numpy as np
import pandas as pd

from distbench.data.dataset import Dataset
from distbench.data.roles import screening
from distbench.data.roles.decisions import OpenDecision, Resolution
from distbench.data.roles.leakage.entities import detect_shared_outcome
from distbench.data.roles.leakage.predictive_columns import find_predictive_columns

type _IdEvidence = Literal["id", "category", "integer"]

# A feature that is not known to be an id may just be informative, so it needs a larger effect.
_MIN_EFFECT: dict[_IdEvidence, float] = {"id": 0.1, "category": 0.5, "integer": 0.5}
_MAX_CATEGORY_VALUES = 100
_MIN_NAMED_VALUES = 20  # with fewer, a column such as `status_id` is a category
_SAMPLE_ROW_COUNT = 5000


def find_open_decisions(
    dataset: Dataset,
    unassigned: Mapping[str, tuple[str, pd.Series]],
    decided_names: Collection[str],
) -> tuple[list[OpenDecision], list[str]]:
    """Screen a table for leaks.

    Parameters:
        dataset: The table with its roles.
        unassigned: The type and typed values of each column without a role, feature or not.
        decided_names: The columns that the config lists under `drop` or `keep`, or displaces.

    Returns the open decisions, and notes on the findings that do not stop a run.
    """
    decisions = [
        decision
        for decision in _find_dates(dataset, unassigned)
        if decision.column not in decided_names
    ]
    notes = []
    entity_names = set()
    for decision in _find_entities(dataset, unassigned):
        entity_names.add(decision.column)
        if decision.column not in decided_names:
            decisions.append(decision)
        elif dataset.date is None:
            notes.append(f"{decision.finding} The results do not hold for new ids: see `group`.")
    weak_findings = []
    for name, evidence in find_predictive_columns(dataset.X, dataset.y).items():
        finding = f"{name!r} alone {evidence.description}."
        if name in entity_names:
            continue
        if name in decided_names:
            notes.append(f"{finding} It is listed under `keep`.")
        elif evidence.is_conclusive:
            drop = Resolution("drop", name, "it is known only after the outcome")
            keep = Resolution("keep", name, "it is known when a case is scored")
            decisions.append(OpenDecision("leak", name, finding, (drop, keep)))
        else:
            weak_findings.append((name, finding))
    advice = "If it is known only after the outcome, list it under `drop`."
    notes += [f"{finding} {advice}" for _, finding in weak_findings[:2]]
    if others := ", ".join(repr(name) for name, _ in weak_findings[2:]):
        notes.append(f"Many positives are also given away by {others}.")
    return decisions, notes


def _find_dates(
    dataset: Dataset, unassigned: Mapping[str, tuple[str, pd.Series]]
) -> Iterator[OpenDecision]:
    """Yield a decision per date column without a role, unless `date` already orders the splits."""
    if dataset.date is not None:
        return
    for name, (column_type, column) in unassigned.items():
        if column_type == "date" and column.nunique() > 1:
            yield OpenDecision(
                "date",
                name,
                f"{name!r} holds dates and has no role, so a random split would train on rows "
                "later than the test rows.",
                (
                    Resolution("date", name, "it is when the case arose: splits then follow it"),
                    Resolution("drop", name, "it is another date, or time plays no part"),
                ),
            )


def _find_entities(
    dataset: Dataset, unassigned: Mapping[str, tuple[str, pd.Series]]
) -> Iterator[OpenDecision]:
    """Yield a decision per id-like column whose rows share their outcome."""
    candidates = {
        name: evidence
        for name, (column_type, column) in unassigned.items()
        if column_type in ("number", "category") and (evidence := _classify_id(name, column))
    }
    declared_groups = [] if dataset.group is None else [dataset.group]
    detected_groups: list[np.ndarray] = []
    for evidence, min_effect in _MIN_EFFECT.items():
        for name in (name for name in candidates if candidates[name] == evidence):
            is_ordinal = evidence == "integer"
            codes = pd.factorize(unassigned[name][1], sort=is_ordinal)[0]
            # An attribute of a detected entity, such as its income, is not reported as another.
            known_groups = declared_groups + ([] if evidence == "id" else detected_groups)
            shared = detect_shared_outcome(codes, dataset.y, min_effect, known_groups, is_ordinal)
            if shared is None:
                continue
            detected_groups.append(
                np.where(codes < 0, codes.max() + 1 + np.arange(len(codes)), codes)
            )
            resolutions = [
                Resolution("group", name, "the model will score new ids: each stays in one part"),
                Resolution(
                    "drop", name, "it will score these ids again, with their outcomes known"
                ),
            ]
            if name in dataset.X:
                resolutions.append(Resolution("keep", name, "it is an ordinary feature"))
            yield OpenDecision(
                "entity",
                name,
                f"Rows with the same {name!r} ({shared.id_count:,} values) share their outcome: "
                f"where one has the rarer label, {shared.sibling_rate:.0%} of the others do, "
                f"against {shared.base_rate:.1%} of all rows. A model could be tested on ids that "
                "it has memorised.",
                tuple(resolutions),
            )


def _classify_id(name: str, column: pd.Series) -> _IdEvidence | None:
    """Return the kind of evidence that a number or category column identifies entities, or None."""
    sample = column.iloc[:: len(column) // _SAMPLE_ROW_COUNT + 1].dropna()
    is_category = column.dtype == "category"
    is_named = screening.is_named_as_id(name) or (
        is_category and screening.is_named_as_entity(name)
    )
    if not (is_category or is_named or (sample % 1 == 0).all()):
        return None
    value_count = len(column.cat.categories) if is_category else sample.nunique()
    if value_count <= _MAX_CATEGORY_VALUES:
        return "category" if is_named and value_count >= _MIN_NAMED_VALUES else None
    if is_named or screening.explain_identifier(name, column):
        return "id"
    return "category" if is_category else "integer"
