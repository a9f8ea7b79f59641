"""Counts how many folds chose each value of a tuned setting."""

from collections import Counter
from collections.abc import Mapping
from functools import cache
from typing import Any

import pandas as pd
import yaml

from distbench.metrics.budget import Budget
from distbench.metrics.ranking import LearnerRanking
from distbench.report.render.blocks import Table
from distbench.tracking.mlflow.runs import format_param
from distbench.tracking.secrets import redact_secrets

type SettingValues = Mapping[str, Any]


def _parse_choices(rows: pd.DataFrame) -> list[dict[str, Any]]:
    """Return the tuned settings of each fold in `rows` that was tuned."""
    texts = rows["tuned"].dropna() if "tuned" in rows else ()
    return [_parse_choice(text) for text in texts]


@cache
def _parse_choice(text: str) -> dict[str, Any]:
    """Parse the JSON `text` as YAML, which also accepts an unquoted redacted number."""
    return redact_secrets(yaml.safe_load(text))


def _count_choices(
    rows: pd.DataFrame, untuned: SettingValues, names: Mapping[str, Any]
) -> dict[str, str]:
    """Return the fold counts of the values of each setting in `names`, such as "3 ×5, 4 ×4".

    A fold that has no tuned value for a setting counts as using the value in `untuned`.
    """
    choices = _parse_choices(rows)
    if not choices:
        return {}
    count_texts = {}
    for name in names:
        untuned_value = untuned.get(name, "default")
        counts = Counter(format_param(choice.get(name, untuned_value)) for choice in choices)
        count_texts[name] = ", ".join(f"{value} ×{count}" for value, count in counts.most_common())
    return count_texts


def _mark_tuned_settings(rows: pd.DataFrame) -> dict[str, str]:
    """Map each setting that any fold in `rows` tuned to the text "tuned"."""
    return {name: "tuned" for choice in _parse_choices(rows) for name in choice}


def build_mlflow_params(fold_results: pd.DataFrame, untuned: SettingValues) -> dict[str, Any]:
    """Return one learner's settings on one dataset, with the tuned values at each budget."""
    tuned = _mark_tuned_settings(fold_results)
    choices_by_budget = {
        f"{name}_at_{Budget(budget).metric_suffix}": count_text
        for budget, rows in fold_results.groupby("budget")
        for name, count_text in _count_choices(rows, untuned, tuned).items()
    }
    return {**untuned, **tuned, **choices_by_budget}


def build_tuning_tables(
    ranking: LearnerRanking, settings: Mapping[str, SettingValues]
) -> list[Table]:
    """Return a table of the tuned values. `settings` holds each learner's untuned settings."""
    table_rows = []
    for learner, rows in ranking.rows.groupby("learner", sort=False):
        count_texts = _count_choices(rows, settings.get(learner, {}), _mark_tuned_settings(rows))
        if _parse_choices(rows) and not count_texts:
            table_rows.append([learner, "all", f"its own ×{len(_parse_choices(rows))}"])
        table_rows += [
            ["" if index else learner, *item] for index, item in enumerate(count_texts.items())
        ]
    return [Table(["Learner", "Setting", "Chosen"], "lll", table_rows)] if table_rows else []
