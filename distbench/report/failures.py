"""Describes the planned results that are missing, grouped by status and error."""

import pandas as pd

from distbench.core.status import FAILURE_STATUSES
from distbench.report.formatting import format_count, format_list

_STATUS_LABELS = {
    "failed": "failed",
    "timeout": "timed out",
    "unavailable": "unavailable",
    "excluded": "excluded",
    "below_floor": "below the floor",
}


def describe_missing_results(results: pd.DataFrame) -> list[str]:
    """Return one sentence per status and error of the unsuccessful `results`, failures first."""
    rows = results.reindex(columns=["dataset", "learner", "status", "error"])
    rows["error"] = rows["error"].astype(object).fillna("")
    lines = []
    for status, status_label in _STATUS_LABELS.items():
        groups = rows[rows["status"] == status].groupby("error", sort=False)
        for reason, group in sorted(groups, key=lambda item: -len(item[1])):
            learners = format_list(group["learner"].dropna().unique())
            datasets = format_list(group["dataset"].unique())
            if status == "excluded" or not learners:
                subject = datasets
            else:
                subject = learners if status == "unavailable" else f"{learners} on {datasets}"
            lines.append(
                f"{format_count(len(group), 'result')} {status_label} ({subject}): {reason}".rstrip(
                    ": "
                )
            )
    return lines


def build_debug_hints(results: pd.DataFrame) -> list[str]:
    """Return a hint about --serial if any of `results` failed or timed out."""
    if results["status"].isin(FAILURE_STATUSES).any():
        return ["To debug a failure, run again with --serial: the tasks then run in one process."]
    return []
