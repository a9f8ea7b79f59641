"""Table cells that several tables of the rules study share."""

import pandas as pd

from distbench.metrics.comparison import ALPHA
from distbench.metrics.formatting import format_distinct
from distbench.metrics.ranking import LearnerRanking, is_over_budget
from distbench.report.formatting import format_number, format_p_value, format_percentage
from distbench.report.render.blocks import TableCell, Tone

REFERENCE_FLAG = "ref."
OVER_BUDGET_NOTE = "* Over budget on average."
FAILURE_NOTE = "† Failed or timed-out folds count as no recall."


def build_learner_cell(ranking: LearnerRanking, name: str) -> TableCell:
    """Return the learner's `name` with its flag: bold if best, muted if a reference."""
    flag = get_learner_flag(ranking, name)
    text = f"{name} ({flag})" if flag else name
    if name in ranking.reference_learners:
        return TableCell(text, "muted")
    return TableCell(text, "best" if name == ranking.best_learner else "")


def get_learner_flag(ranking: LearnerRanking, name: str) -> str:
    """Return the flag of the learner `name`: its own, else REFERENCE_FLAG, else ""."""
    default = REFERENCE_FLAG if name in ranking.reference_learners else ""
    return ranking.learner_flags.get(name, default)


def build_recall_cell(
    recall: float, max_recall: float, has_failures: bool, tone: Tone = ""
) -> TableCell:
    """Return `recall` with a bar relative to `max_recall`, and a dagger if `has_failures`."""
    bar = recall / max_recall if max_recall else None
    if has_failures:
        return TableCell(f"{format_percentage(recall)} †", "bad", bar)
    return TableCell(format_percentage(recall), tone, bar)


def build_alert_rate_cell(means: pd.Series) -> TableCell:
    """Return the alert rate in `means`, with an asterisk if it is over budget."""
    if not is_over_budget(means):
        return TableCell(format_number(means["alert_rate"], ".2%"))
    rate, _ = format_distinct(means["alert_rate"], means["budget_rate"], 2, "%")
    return TableCell(f"{rate} *", "warn")


def build_p_value_cell(p: float) -> TableCell:
    """Return `p`, bold if significant, or "no test" if it is NaN."""
    if pd.isna(p):
        return TableCell("no test", "muted")
    return TableCell(format_p_value(p), "best" if p < ALPHA else "")
