"""Compares the results of two runs of the rules study."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import pandas as pd

from distbench.metrics.comparison import ALPHA, apply_holm_correction
from distbench.metrics.ranking import (
    SCORE_COLUMN,
    build_rankings,
    compute_paired_differences,
    is_ranked_by_amount,
    select_attempted_folds,
)
from distbench.report.formatting import (
    format_count,
    format_difference_interval,
    format_percentage,
    format_quantity,
)
from distbench.report.render.blocks import Table, TableCell
from distbench.report.rules import table_cells
from distbench.report.view import PairedResults


def _iter_paired_tests(match: PairedResults) -> Iterator[dict[str, Any]]:
    """Yield a t-test per budget and learner of the later run, against the earlier run.

    A learner that the earlier run lacks is compared with that run's best learner.
    """
    later_rows = select_attempted_folds(match.after, is_ranked_by_amount(match.config))
    for ranking in build_rankings(match.before, match.config):
        for learner, after in later_rows[later_rows["budget"] == ranking.budget].groupby("learner"):
            is_new_learner = learner not in ranking.ranks.index
            baseline = ranking.best_learner if is_new_learner else learner
            if baseline is None:
                continue
            before = ranking.rows[ranking.rows["learner"] == baseline]
            rows = pd.concat([before.assign(run="before"), after.assign(run="after")])
            difference = compute_paired_differences(rows, "run", "before")["after"]
            distinct_scores = rows.groupby(["seed", "fold"])[SCORE_COLUMN].nunique()
            yield asdict(difference) | {
                "metric_label": ranking.metric_label,
                "dataset": match.dataset,
                "budget": ranking.budget,
                "learner": f"{baseline} → {learner}" if is_new_learner else learner,
                "is_new_learner": is_new_learner,
                "means": rows.groupby("run", sort=False)[[SCORE_COLUMN, "conditions"]].mean(),
                "has_same_scores": distinct_scores.le(1).all(),
                "has_failures": rows["failed"].any(),
            }


def _build_change_row(test: dict[str, Any], p_holm: float) -> list[TableCell | str]:
    """Return the table row of one `test` from `_iter_paired_tests`."""
    conditions = test["means"]["conditions"]
    has_same_size = conditions.round(9).nunique(dropna=False) == 1
    is_unchanged = test["has_same_scores"] and has_same_size and not test["is_new_learner"]
    return [
        TableCell(test["dataset"], "muted" if is_unchanged else ""),
        test["learner"] + (" †" if test["has_failures"] else ""),
        test["budget"].display_text,
        *map(format_percentage, test["means"][SCORE_COLUMN]),
        TableCell("same", "muted") if test["has_same_scores"] else format_difference_interval(test),
        table_cells.build_p_value_cell(p_holm),
        " → ".join(map(format_quantity, conditions)),
    ]


def describe_changes(
    matches: list[PairedResults], before_label: str, after_label: str
) -> tuple[str, Table]:
    """Return a sentence that counts the changed results in `matches`, and a table of all."""
    tests = [test for match in matches for test in _iter_paired_tests(match)]
    metric_label = tests[0]["metric_label"] if tests else ""
    adjusted_p_values = apply_holm_correction([test["p"] for test in tests])
    rows, better_count, worse_count = [], 0, 0
    for test, p_holm in zip(tests, adjusted_p_values, strict=True):
        better_count += p_holm < ALPHA and test["mean"] > 0
        worse_count += p_holm < ALPHA and test["mean"] < 0
        rows.append(_build_change_row(test, p_holm))

    changed = [test for test in tests if not test["has_same_scores"]]
    total = format_count(len(tests), "result")
    if not tests:
        finding = "They have no results at a common budget."
    elif not changed:
        finding = f"{metric_label} is the same on every fold of the {total} compared."
    else:
        finding = (
            f"{metric_label} changed in {len(changed)} of the {total} compared: {after_label} is "
            f"significantly better in {better_count} and worse in {worse_count}."
        )
    if untested_count := sum(pd.isna(test["p"]) for test in changed):
        finding += f" For {untested_count} no test is possible: one fold, or one difference on all."

    header = ["Dataset", "Learner", "Budget", before_label, after_label]
    header += ["Difference, points", "p", "Conditions"]
    note = (
        f"{metric_label} on the shared seeds. Corrected t-test with a 95% interval; p is "
        f"Holm-adjusted over this table. A learner that {before_label} lacks is compared with its "
        "best readable one."
    )
    if any(test["has_failures"] for test in tests):
        note += f" {table_cells.FAILURE_NOTE}"
    return finding, Table(header, "llrrrrrr", rows, f"{after_label} against {before_label}", note)
