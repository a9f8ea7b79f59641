"""Significance markers for the paper tables of both studies."""

import pandas as pd

from distbench.metrics.comparison import (
    ALPHA,
    count_required_datasets,
    run_friedman_test,
    run_pairwise_wilcoxon_tests,
)
from distbench.report.formatting import format_p_relation

WORSE, BETTER, UNTESTED = "↓", "↑", "∘"
UNTESTED_NOTE = f"{UNTESTED}: no test is possible, as the difference never varies."


def choose_marker(difference: float, p_holm: float) -> str:
    """Return BETTER or WORSE by the sign of a significant `difference`, otherwise "".

    Returns UNTESTED if `p_holm` is NaN.
    """
    if pd.isna(p_holm):
        return UNTESTED
    if p_holm >= ALPHA:
        return ""
    return BETTER if difference > 0 else WORSE


def compute_rank_markers(scores: pd.DataFrame, baseline: str) -> tuple[dict[str, str], str]:
    """Return the marker of each column of `scores` against `baseline`, and a caption sentence.

    There are no markers if the datasets are too few, or Friedman's test is not significant.
    """
    dataset_count, model_count = scores.shape
    if dataset_count < (required_count := count_required_datasets(model_count)):
        return {}, (
            f"Mean ranks have no marks: Wilcoxon's test with Holm's correction needs "
            f"{required_count} datasets for {model_count} models."
        )
    test = run_friedman_test(scores)
    if test.p >= ALPHA:
        return {}, f"Mean ranks do not differ (Friedman's test, p {format_p_relation(test.p)})."
    markers = {}
    for pair in run_pairwise_wilcoxon_tests(scores).itertuples():
        if baseline in (pair.learner, pair.other):
            other = pair.other if pair.learner == baseline else pair.learner
            markers[other] = choose_marker(
                1 if pair.ahead == (pair.learner == other) else -1, pair.p_holm
            )
    return markers, (
        "Marks on the mean ranks compare with the one in bold, by Wilcoxon's signed-rank test over "
        "the datasets, with Holm's correction over all pairs (Friedman's test: "
        f"p {format_p_relation(test.p)})."
    )
