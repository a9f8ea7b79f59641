"""Ranks the learners of a rules study at each budget, and tests their differences."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import pandas as pd

from distbench.core.status import FAILURE_STATUSES
from distbench.metrics import comparison
from distbench.metrics.budget import Budget
from distbench.metrics.operating_point import compute_alert_capacity

SCORE_COLUMN = "recall_in_budget"
FOLD_KEYS = ["dataset", "seed", "fold"]
_CEILING_LEARNER = "gbm_ceiling"
FIXED, SAW_TEST_ROWS, NOT_MONOTONE = "fixed", "saw these rows", "not monotone"
TOO_LARGE = "too large"
# For each flag, the column of `results` and the value that sets it. Later flags override earlier
# ones.
_FLAG_CONDITIONS = {
    FIXED: ("fixed", True),
    TOO_LARGE: ("within_size", False),
    NOT_MONOTONE: ("obeys_monotone", False),
    SAW_TEST_ROWS: ("saw_rows", True),
}
_METRIC_COLUMNS = [
    *(SCORE_COLUMN, "recall", "amount_recall"),
    *("alert_rate", "budget_rate", "precision", "conditions", "select_recall"),
    *("generalisation_gap", "train_rows", "test_rows"),
    *("most_recall", "most_amount_recall", "alerts_a_day", "busiest_day_alerts"),
]


def is_ranked_by_amount(config: Mapping[str, Any] | None) -> bool:
    """Return whether `config` sets `maximise: amount`."""
    return (config or {}).get("maximise") == "amount"


def compute_amount_in_budget(rows: pd.DataFrame) -> pd.Series:
    """Return `amount_recall`, scaled down for alerts over budget by the same factor as recall."""
    return rows["amount_recall"] * (rows[SCORE_COLUMN] / rows["recall"]).fillna(0)


def select_attempted_folds(results: pd.DataFrame, by_amount: bool = False) -> pd.DataFrame:
    """Return the rows of `results` that succeeded, failed or timed out.

    Adds the boolean columns `failed` and `over_budget`. A failed or timed-out fold has recall 0.
    With `by_amount`, SCORE_COLUMN measures the amount caught instead of the positives caught.
    """
    missing_columns = [
        column
        for column in (*_METRIC_COLUMNS, "within_budget", "model_text", "test_start")
        if column not in results
    ]
    rows = results.reindex(columns=[*results.columns, *missing_columns])
    rows = rows[rows["status"].isin(["ok", *FAILURE_STATUSES])].astype(
        dict.fromkeys(_METRIC_COLUMNS, float)
    )
    is_failed = rows["status"].isin(FAILURE_STATUSES)
    rows.loc[is_failed, [SCORE_COLUMN, "recall"]] = 0.0
    has_amount = rows["amount_recall"].notna().groupby(rows["dataset"]).transform("any")
    rows.loc[is_failed & has_amount, "amount_recall"] = 0.0
    if by_amount:
        rows[SCORE_COLUMN] = compute_amount_in_budget(rows).fillna(0)
    within_budget = rows["within_budget"].astype(float) == 1
    return rows.assign(failed=is_failed, over_budget=~is_failed & ~within_budget)


def compute_macro_average(rows: pd.DataFrame, by: list[str], columns: list[str]) -> pd.DataFrame:
    """Return the means of `columns` grouped by `by`, with equal weight for each dataset."""
    per_dataset = rows.groupby([*by, "dataset"], sort=False)[columns].mean()
    return per_dataset.groupby(by, sort=False).mean()


def is_over_budget(means: pd.DataFrame | pd.Series) -> Any:
    """Return whether `alert_rate` exceeds `budget_rate`: a mask for a DataFrame, else a bool."""
    return means["alert_rate"] > means["budget_rate"] * compute_alert_capacity(1.0, 1.0)


def compute_paired_differences(
    rows: pd.DataFrame, column: str, baseline: str
) -> dict[str, comparison.PairedDifference]:
    """Compare each value of `column` with `baseline` by the corrected t-test.

    `rows` are the fold results of one dataset at one budget.
    """
    # Temporal folds are identical for every seed, so seeds are not independent samples.
    fold_keys = ["fold"] if rows["test_start"].notna().any() else ["seed", "fold"]
    scores = rows.groupby([*fold_keys, column], sort=False)[SCORE_COLUMN].mean().unstack()
    test_train_ratio = rows["test_rows"].mean() / rows["train_rows"].mean()
    differences = scores.sub(scores[baseline], axis=0).drop(columns=baseline)
    return {
        name: comparison.run_corrected_t_test(difference.dropna(), test_train_ratio)
        for name, difference in differences.items()
    }


@dataclass(frozen=True, eq=False)
class LearnerRanking:
    """The learners' results at one budget. Statistics are computed on first access."""

    budget: Budget
    rows: pd.DataFrame  # from `select_attempted_folds`
    reference_learners: frozenset[str]  # ranked, but not eligible as `best_learner`
    by_amount: bool = False
    incumbents: frozenset[str] = frozenset()
    # The reason why a learner is not directly comparable, such as FIXED, by learner.
    learner_flags: Mapping[str, str] = field(default_factory=dict)

    @property
    def metric_label(self) -> str:
        """The display name of SCORE_COLUMN."""
        return "Value in budget" if self.by_amount else "Recall in budget"

    @cached_property
    def all_scores(self) -> pd.DataFrame:
        """The mean score of each dataset (row) and learner (column)."""
        return _compute_score_matrix(self.rows)

    @cached_property
    def scores(self) -> pd.DataFrame:
        """`all_scores` of the ranked learners: those that were attempted on every dataset."""
        return self.all_scores.dropna(axis=1)

    @property
    def dataset_count(self) -> int:
        return len(self.scores)

    @cached_property
    def ranks(self) -> pd.Series:
        """Each ranked learner's mean rank over the datasets."""
        return comparison.compute_mean_ranks(self.scores)

    @cached_property
    def means(self) -> pd.DataFrame:
        """Mean metrics and fold counts per ranked learner, best first; ties by fewer conditions."""
        counts = self.rows.groupby("learner").agg(
            folds=("failed", "size"), failed=("failed", "sum"), over_budget=("over_budget", "sum")
        )
        means = compute_macro_average(self.rows, ["learner"], _METRIC_COLUMNS).join(counts)
        means = means.loc[self.ranks.index].assign(mean_rank=self.ranks)
        return means.sort_values(
            ["mean_rank", SCORE_COLUMN, "conditions"], ascending=[True, False, True]
        )

    @cached_property
    def failed_learners(self) -> list[str]:
        """The ranked learners with at least one failed or timed-out fold, best first."""
        return list(self.means.index[self.means["failed"] > 0])

    @cached_property
    def peak_daily_alerts(self) -> pd.Series:
        """Each learner's highest number of alerts on one day of any fold."""
        return self.rows.groupby("learner")["busiest_day_alerts"].max()

    @cached_property
    def best_learner(self) -> str | None:
        """The best-ranked learner that finished a fold and is not in `reference_learners`."""
        finished = self.means.index[self.means["failed"] < self.means["folds"]]
        return next((name for name in finished if name not in self.reference_learners), None)

    @property
    def has_rank_tests(self) -> bool:
        """Whether there are at least two datasets and two ranked learners."""
        return min(self.scores.shape) >= 2

    @cached_property
    def friedman(self) -> comparison.FriedmanResult:
        return comparison.run_friedman_test(self.scores)

    @property
    def critical_difference(self) -> float:
        return comparison.compute_critical_difference(*self.scores.shape)

    @cached_property
    def pairwise_tests(self) -> pd.DataFrame:
        """Wilcoxon's test of each pair of learners; `learner` is the better ranked of the pair."""
        return comparison.run_pairwise_wilcoxon_tests(self.scores[self.means.index])

    @cached_property
    def differences(self) -> pd.DataFrame:
        """The t-test of each learner minus `best_learner`. Empty unless there is one dataset."""
        if self.dataset_count != 1 or self.best_learner is None or len(self.means) < 2:
            return pd.DataFrame()
        tests = compute_paired_differences(self.rows, "learner", self.best_learner)
        table = pd.DataFrame.from_dict(
            {learner: asdict(test) for learner, test in tests.items()}, orient="index"
        )
        return table.assign(p_holm=comparison.apply_holm_correction(table["p"]))

    @cached_property
    def rank_table(self) -> pd.DataFrame:
        """Mean ranks on all folds, on complete cases, and on the folds that met the budget."""
        rows = self.rows[self.rows["learner"].isin(self.ranks.index)]
        # A learner that never finished would leave no complete case for the others.
        always_failed = rows.groupby("learner")["failed"].transform("all")
        usable_rows = rows[~always_failed]
        is_incomplete = usable_rows.groupby(FOLD_KEYS)["failed"].transform("any")
        complete_scores = _compute_score_matrix(usable_rows[~is_incomplete])
        in_budget_rows = rows[~rows["failed"] & ~rows["over_budget"]]
        in_budget_scores = _compute_score_matrix(in_budget_rows).reindex(columns=self.ranks.index)
        columns = {
            "mean_rank": self.ranks,
            "datasets": self.dataset_count,
            "mean_rank_complete": comparison.compute_mean_ranks(complete_scores),
            "datasets_complete": len(complete_scores),
            "mean_rank_budget_met": comparison.compute_mean_ranks(in_budget_scores),
            "datasets_budget_met": len(in_budget_scores),
        }
        return pd.DataFrame(columns, index=self.means.index)


def _compute_score_matrix(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the mean score by dataset (row) and learner (column)."""
    scores = rows.groupby(["dataset", "learner"])[SCORE_COLUMN].mean().unstack()
    return scores.reindex(rows["dataset"].unique()).dropna(how="all")


def build_rankings(
    results: pd.DataFrame, config: Mapping[str, Any] | None = None
) -> list[LearnerRanking]:
    """Return one ranking per budget that has a rankable learner, in ascending order of budget.

    The run's `config` gives the objective, and the labels under which the ceiling runs.
    """
    by_amount = is_ranked_by_amount(config)
    rows = select_attempted_folds(results, by_amount)
    successful_rows = rows[~rows["failed"]]
    # A model has no text when it is opaque or too large to read.
    is_unreadable = successful_rows["conditions"].isna() | successful_rows["model_text"].fillna(
        ""
    ).eq("")
    unreadable_share = is_unreadable.groupby(successful_rows["learner"]).mean()
    specs = (config or {}).get("learners", ())
    ceilings = [spec["label"] for spec in specs if spec["name"] == _CEILING_LEARNER]
    references = frozenset(
        [*unreadable_share.index[unreadable_share > 0.5], _CEILING_LEARNER, *ceilings]
    )
    unconfigured_learners = set(rows["learner"]) - {spec["label"] for spec in specs}
    incumbents = frozenset(
        name for name in unconfigured_learners if name.partition(" ")[0] == "incumbent"
    )
    rankings = []
    for budget, budget_rows in rows.groupby("budget"):
        flags, ineligible = _flag_learners(budget_rows[~budget_rows["failed"]], references)
        rankings.append(
            LearnerRanking(
                Budget(budget), budget_rows, references | ineligible, by_amount, incumbents, flags
            )
        )
    return [ranking for ranking in rankings if not ranking.scores.empty]


def _flag_learners(
    successful_rows: pd.DataFrame, references: frozenset[str]
) -> tuple[dict[str, str], set[str]]:
    """Return the flag of each flagged learner, and the learners that a flag makes ineligible."""
    flags = {}
    for flag, (column, value) in _FLAG_CONDITIONS.items():
        if column not in successful_rows:
            continue
        for learner in successful_rows["learner"][successful_rows[column].eq(value)].unique():
            if learner not in references or flag not in (NOT_MONOTONE, TOO_LARGE):
                flags[learner] = flag
    unflagged = set(successful_rows["learner"]) - references - flags.keys()
    # If every learner is flagged or a reference, the flagged ones are compared with each other.
    ineligible = {learner for learner, flag in flags.items() if unflagged or flag == SAW_TEST_ROWS}
    return flags, ineligible


def build_ranking_tables(
    results: pd.DataFrame, config: Mapping[str, Any] | None = None
) -> dict[str, pd.DataFrame]:
    """Return the table `ranks`, and `friedman`, `pairs` and `differences` where they apply."""
    parts: dict[str, list[pd.DataFrame]] = {}
    for ranking in build_rankings(results, config):
        tables = {"ranks": ranking.rank_table.reset_index(names="learner")}
        if ranking.has_rank_tests:
            test = {
                "datasets": ranking.dataset_count,
                "learners": len(ranking.ranks),
                **asdict(ranking.friedman),
                "critical_difference": ranking.critical_difference,
            }
            tables |= {"friedman": pd.DataFrame([test]), "pairs": ranking.pairwise_tests}
        if not ranking.differences.empty:
            differences = ranking.differences.reset_index(names="learner")
            tables["differences"] = differences.assign(best=ranking.best_learner)
        for name, table in tables.items():
            table_with_budget = table.assign(budget=float(ranking.budget))[
                ["budget", *table.columns]
            ]
            parts.setdefault(name, []).append(table_with_budget)
    defaults = {"ranks": pd.DataFrame(columns=["budget", "learner", "mean_rank"])}
    return defaults | {name: pd.concat(part, ignore_index=True) for name, part in parts.items()}
