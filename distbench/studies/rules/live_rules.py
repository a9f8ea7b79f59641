"""Rules already in production: their alerts, per-rule statistics and the extended rule files."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from distbench.core.errors import InputError
from distbench.data.dataset import Dataset
from distbench.metrics import rule_quality
from distbench.metrics.volume import WorkingDays, infer_days_per_date
from distbench.model.rule_model import RULE_NAMES, RuleModel
from distbench.model.scorers import count_conditions, iter_rule_masks
from distbench.studies.rules.fixed_baselines import load_model_and_columns


def compute_live_alerts(
    path: Path, dataset: Dataset, table: pd.DataFrame, notes: list[str]
) -> dict[str, np.ndarray]:
    """Return the alert mask of each rule in the file at `path`.

    The key is the rule's name. It includes the line number if the name is absent or not unique.
    """
    model, columns = load_model_and_columns(path, dataset, table, notes)
    assert isinstance(model, RuleModel)
    rule_keys = zip(model.metadata[RULE_NAMES], model.metadata["rule_lines"], strict=True)
    masks: dict[tuple[str | None, int], np.ndarray] = {}
    for key, (_, mask) in zip(rule_keys, iter_rule_masks(model.model, columns), strict=True):
        masks[key] = masks.get(key, mask) | mask
    name_counts = Counter(name for name, _ in masks)
    alerts = {}
    for (name, line), mask in masks.items():
        if name and name_counts[name] == 1:
            alerts[name] = mask
        else:
            alerts[f"{name or 'the rule'} in line {line}"] = mask
    return alerts or {path.name: np.zeros(len(dataset), dtype=bool)}


def exclude_live_alerts(dataset: Dataset, parts: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return the indices of each of `parts` without the rows that a live rule flags."""
    is_live_alert = dataset.live_alerts
    return {name: indices[~is_live_alert[indices]] for name, indices in parts.items()}


def build_live_table(dataset: Dataset, review_cost: float | None) -> pd.DataFrame:
    """Return the `live` table: one row of statistics per live rule.

    The statistics use all rows, because the live rules were not fitted on this dataset.
    """
    if not dataset.live_rule_alerts:
        return pd.DataFrame()
    masks, weight = np.array([*dataset.live_rule_alerts.values()]), dataset.case_weights
    positives, exclusive_masks = weight * dataset.y, masks & (masks.sum(axis=0) == 1)
    if review_cost is None or dataset.amount is None:
        row_values = positives - weight * (positives.sum() / weight.sum())
    else:
        row_values = positives * dataset.amount - weight * review_cost
    is_retired, freed_masks = _select_rules_to_retire(masks, row_values)
    alert_masks = {"alerts": masks, "only_it_raises": exclusive_masks, "frees": freed_masks}
    table: dict[str, Any] = {"rule": list(dataset.live_rule_alerts)}
    table |= {
        name: [weight[mask].sum() for mask in rule_masks]
        for name, rule_masks in alert_masks.items()
    }
    catch_masks = {"caught": masks, "only_it_catches": exclusive_masks, "loses": freed_masks}
    table |= {
        name: [positives[mask].sum() for mask in rule_masks]
        for name, rule_masks in catch_masks.items()
    }
    table |= {"precision": rule_quality.compute_precision(table["caught"], table["alerts"])}
    table |= {"retire": is_retired, "cases": weight.sum()}
    if dataset.date is not None:
        days = WorkingDays.from_dates(dataset.date, weight, infer_days_per_date(dataset.date))
        for name in ("alerts", "frees"):
            table[f"{name}_a_day"] = [
                days.compute_daily_mean(weight * mask) for mask in alert_masks[name]
            ]
    return pd.DataFrame(table)


def _select_rules_to_retire(
    masks: np.ndarray, row_values: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Find the rules whose exclusive alerts have a total of `row_values` that is not positive.

    Rules are retired one at a time, lowest total first, so that two rules that cover each other are
    not both retired. `masks` has shape (rules, rows). Returns whether each rule is retired, and
    the mask of the alerts that each retirement removes.
    """
    is_retired, freed_masks = np.zeros(len(masks), dtype=bool), np.zeros_like(masks)
    # Per row, the count and the index sum of the remaining rules that fire. Where the count is 1,
    # the sum identifies the rule, so each row is credited once and no rule is scanned again.
    rule_counts, index_sums = np.zeros((2, masks.shape[1]), dtype=np.int64)
    for index, mask in enumerate(masks):
        rows = np.flatnonzero(mask)
        rule_counts[rows] += 1
        index_sums[rows] += index
    exclusive_values = np.zeros(len(masks))
    exclusive_rows = np.flatnonzero(rule_counts == 1)
    for _ in range(len(masks)):
        np.add.at(exclusive_values, index_sums[exclusive_rows], row_values[exclusive_rows])
        if exclusive_values[worst_index := exclusive_values.argmin()] > 0:
            break
        is_retired[worst_index], exclusive_values[worst_index] = True, np.inf
        rows = np.flatnonzero(masks[worst_index])
        rule_counts[rows] -= 1
        index_sums[rows] -= worst_index
        freed_masks[worst_index, rows[rule_counts[rows] == 0]] = True
        exclusive_rows = rows[rule_counts[rows] == 1]
    return is_retired, freed_masks


def render_rule_files(path: Path, added_model: RuleModel, heading: str) -> dict[str, str]:
    """Return two SQL texts: `new`, the rules of `added_model`, and `all`, the live file plus those.

    The text of the live file at `path` is preserved. Raises `InputError` if `added_model` is not a
    list of rules, or if the two sets of rules read a column as different types.
    """
    import sqlglot

    from distbench.export.sql.where import to_where
    from distbench.model.rule_parser.clauses import GRAMMAR
    from distbench.model.rule_parser.parser import parse_rules

    names = [f"added {number + 1}" for number in range(count_conditions(added_model) + 1)]
    _, new_text = to_where(replace(added_model, metadata={RULE_NAMES: names})).split("\n\n", 1)
    live_text = path.read_text(encoding="utf-8-sig").rstrip()
    last_token = sqlglot.tokenize(live_text, GRAMMAR)[-1]
    if last_token.token_type == sqlglot.TokenType.SEMICOLON:
        live_text = live_text[: last_token.start] + live_text[last_token.end + 1 :]
    first_comment, _, rules = new_text.partition("\n")
    combined_text = f"{live_text}\n{first_comment}\nOR {rules}" if rules else f"{live_text}\n"
    try:
        parse_rules(combined_text)
    except InputError as error:
        raise InputError(
            f"The new rules and {path.name} read a column as different types. {error}"
        ) from None
    return {"new": f"-- {heading}\n\n{new_text}", "all": f"-- {heading}\n\n{combined_text}"}
