"""The metadata of an evaluation, and the display names and formats of its metrics."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, TypedDict

import pandas as pd

from distbench.metrics.formatting import format_distinct
from distbench.report.formatting import format_interval, format_number, format_rate
from distbench.report.groups import format_with_interval

RULE_LIMIT_SETTINGS = {"rule_rise", "rule_fall"}

type EvaluationTables = Mapping[str, pd.DataFrame]


class EvaluationMetadata(TypedDict):
    """The non-tabular result of an evaluation. Its keys are written to JSON."""

    passed: bool
    verdict: list[str]
    created: str
    version: str
    kind: Literal["rules", "scorecard"]
    model: dict[str, Any]  # file name and hash
    against: dict[str, Any] | None
    data: dict[str, Any]
    dates: list[str]  # the first and last date of the data
    columns: dict[str, str | None]  # by role
    settings: dict[str, Any]
    expected: dict[str, float]
    cases_a_day: float | None  # in training
    budget: str | None
    review_cost: float | None
    declined: str  # describes the cases that count as declined by a scorecard
    faults: list[str]
    notes: list[str]
    left_out: list[str]
    late_labels: bool  # whether the latest labels seem not to have arrived
    reset: str | None  # file name of the model with a new threshold or calibration


def _format_money(value: float) -> str:
    return format_number(value, "z,.0f")


METRIC_FORMATS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "alerts_a_day": ("Alerts a day", lambda value: format_number(value, ",.1f")),
    "alert_rate": ("Alert rate", format_rate),
    "recall": ("Recall", format_rate),
    "precision": ("Precision", format_rate),
    "amount_recall": ("Recall by amount", format_rate),
    "value_caught": ("Value caught", _format_money),
    "cost": ("Cost of reviews", _format_money),
    "net_saving": ("Net saving", _format_money),
    "value_caught_a_day": ("Value caught a day", _format_money),
    "value_caught_per_1000": ("Value caught per 1,000 cases", _format_money),
    "net_saving_a_day": ("Net saving a day", _format_money),
    "net_saving_per_1000": ("Net saving per 1,000 cases", _format_money),
    "gini": ("Gini", format_number),
    "ks": ("KS", format_number),
    "observed": ("Rate of positives", format_rate),
    "predicted": ("Predicted rate", format_rate),
    "approval_rate": ("Approval rate", format_rate),
    "psi": ("Stability index", format_number),
    "missing": ("Missing share", format_rate),
    "unseen": ("Unseen share", format_rate),
}


def get_overall_row(tables: EvaluationTables) -> dict[str, Any]:
    """Return the row of the `evaluation` table whose period is `all`."""
    return get_records(tables, "evaluation")[-1]


def get_records(tables: EvaluationTables, name: str) -> list[dict[Any, Any]]:
    """Return the rows of `tables[name]` as dicts, or an empty list if the table is absent."""
    return tables[name].to_dict("records") if name in tables else []


def format_metric(row: Mapping[str, Any], metric: str) -> str:
    """Format `row[metric]` with its confidence interval."""
    return format_with_interval(row, metric, METRIC_FORMATS[metric][1])


def format_check_name(check: Mapping[str, Any]) -> str:
    """Return the display name of `check`: its metric, and the input or rule that it concerns."""
    label, _ = METRIC_FORMATS[check["figure"]]
    if check["setting"] in RULE_LIMIT_SETTINGS:
        return f"{label} of the rule “{check['of']}”"
    if check["setting"] == "score_psi":
        return f"{label} of the score"
    return f"{label} of {check['of']}" if check["of"] else label


def get_expected_value(
    check: Mapping[str, Any], metadata: EvaluationMetadata, tables: EvaluationTables
) -> float | None:
    """Return the training-time value of the metric that `check` tests, or None."""
    if check["setting"] in RULE_LIMIT_SETTINGS:
        return tables["rules"].set_index("rule")["alert_rate_then"][check["of"]]
    return None if check["of"] else metadata["expected"].get(check["figure"])


def format_check_values(check: Mapping[str, Any]) -> tuple[str, str]:
    """Return the value of `check` with its interval, and its limit, both formatted."""
    formatter = METRIC_FORMATS[check["figure"]][1]
    value, limit = formatter(check["value"]), formatter(check["limit"])
    if value == limit and check["status"] != "passed":
        kind: Literal["f", "%"] = "%" if formatter is format_rate else "f"
        value, limit = format_distinct(check["value"], check["limit"], 2, kind)
    return format_interval(
        value, formatter(check["low"]), formatter(check["high"])
    ), f"{check['side']} {limit}"


def format_difference(row: Mapping[str, Any]) -> str:
    """Format the difference in a `comparison` table `row`; for rates, in percentage points."""
    formatter = METRIC_FORMATS[row["figure"]][1]
    if formatter is format_rate:
        return (
            format_with_interval(
                row, "difference", lambda value: format_number(100 * value, "+z.2f")
            )
            + " points"
        )
    return format_with_interval(
        row, "difference", lambda value: "+" * (value > 0) + formatter(value)
    )
