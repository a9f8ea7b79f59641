"""The findings of the rules study as sentences."""

from collections.abc import Sequence

import pandas as pd

from distbench.metrics.comparison import ALPHA, MIN_DATASETS, count_required_datasets
from distbench.metrics.formatting import format_distinct
from distbench.metrics.ranking import (
    FIXED,
    NOT_MONOTONE,
    SAW_TEST_ROWS,
    SCORE_COLUMN,
    TOO_LARGE,
    LearnerRanking,
    is_over_budget,
)
from distbench.report.formatting import (
    format_list,
    format_p_relation,
    format_percentage,
    format_quantity,
)
from distbench.report.render.blocks import ReportSummary
from distbench.report.rules.headline import (
    build_headline_table,
    compute_confidence_recalls,
    format_budget_title,
)
from distbench.report.rules.sections.costs import describe_savings
from distbench.report.rules.sections.incumbent import describe_overlap
from distbench.report.rules.sections.live_rules import describe_live_rules

QUESTION = "Which readable model catches the most within the alert budget?"
_PREFERRED_BUDGET = 0.05
_FLAG_DESCRIPTIONS = {
    FIXED: "Fixed, with figures that are honest only if these rows played no part in making them",
    SAW_TEST_ROWS: "Fitted on these very rows, so that their figures are too good",
    TOO_LARGE: "Over `max_conditions` on at least one fold",
    NOT_MONOTONE: "Not bound by `monotone`",
}


def build_summary(
    rankings: Sequence[LearnerRanking], overlap: pd.DataFrame, rules: pd.DataFrame | None = None
) -> ReportSummary:
    """Return the findings at the main budget, and a headline table for each of `rankings`.

    `overlap` and `rules` are the run's tables `overlap` and `live`.
    """
    if not rankings:
        return ReportSummary(QUESTION, ["No learner could be scored, so there is no result."], [])
    ranking = select_main_ranking(rankings)
    findings, redundant_findings = describe_ranking(ranking)
    live_rule_sentences = describe_live_rules(ranking, rules)
    other_budgets = _describe_other_budgets(ranking, rankings)
    sentences = [
        *findings,
        *live_rule_sentences,
        *describe_overlap(overlap, ranking),
        *describe_savings(ranking, rankings),
        *_describe_confidence_margin(ranking),
        *other_budgets,
        *_describe_failed_folds(rankings),
    ]
    optional_sentences = [*other_budgets, *redundant_findings]
    if ranking.dataset_count > 1:
        optional_sentences = [*live_rule_sentences, *optional_sentences]
    tables = list(map(build_headline_table, rankings))
    return ReportSummary(
        QUESTION, sentences, tables, format_budget_title(ranking), optional_sentences
    )


def select_main_ranking(rankings: Sequence[LearnerRanking]) -> LearnerRanking:
    """Return the ranking that the summary describes: the one whose budget is nearest to 5%.

    Rankings that have a best learner are preferred. Which learner is best has no influence.
    """
    return min(
        rankings,
        key=lambda ranking: (ranking.best_learner is None, abs(ranking.budget - _PREFERRED_BUDGET)),
    )


def describe_ranking(ranking: LearnerRanking) -> tuple[list[str], list[str]]:
    """Return the findings of `ranking`, and those of them that only repeat the headline table."""
    best_learner = ranking.best_learner
    finished = ranking.means[ranking.means["failed"] < ranking.means["folds"]]
    if finished.empty:
        return ["No learner finished a fold, so there is no result."], []
    scores, ranks = finished[SCORE_COLUMN], finished["mean_rank"]
    opening = _describe_setting(ranking)
    flag_sentences = _describe_flags(ranking, finished.index)
    references = [name for name in finished.index if name in ranking.reference_learners]
    reference_results = format_list(
        f"{name} catches {format_percentage(scores[name])}" for name in references
    )
    if best_learner is None:
        outcome = "is in the running" if flag_sentences else "was fitted"
        sentence = f"{opening}, no readable model {outcome}. For reference, {reference_results}."
        return [sentence, *flag_sentences], []

    sentences, redundant = [], []
    incumbent = next((name for name in finished.index if name in ranking.incumbents), None)
    if incumbent and ranks[incumbent] <= ranks[best_learner] and scores[incumbent]:
        result = f"{format_percentage(scores[incumbent])} of {_describe_quantity(ranking)}"
        sentences.append(
            f"{opening}, no readable model beats the {incumbent}, which catches {result}."
        )
        opening = "Behind it"
    competitors = [name for name in finished.index if name not in (best_learner, *references)]
    if not scores[[best_learner, *competitors]].any():
        sentences.append(f"{opening}, no readable model catches any positive.")
    else:
        result = _describe_best_learner(ranking, best_learner, competitors)
        sentences.append(f"{opening}, {result}.")
        sentences += _describe_upper_bound(ranking, best_learner)
        sentences += _describe_alert_volume(ranking, best_learner)
        if competitors:
            sentences.append(_describe_significance(ranking, best_learner, competitors))
            redundant += _describe_smaller_model(finished, best_learner, competitors)
    if references:
        is_flagged = bool(ranking.learner_flags.keys() & references)
        reason = "not in the running" if is_flagged else "not counted as readable"
        redundant.append(f"For reference, and {reason}, {reference_results}.")
    return [*sentences, *redundant, *flag_sentences], redundant


def _describe_setting(ranking: LearnerRanking) -> str:
    """Return the opening phrase of the findings, which names the data and the budget."""
    count = ranking.dataset_count
    scope = ranking.scores.index[0] if count == 1 else f"{count} datasets"
    qualifier = " beyond the live rules" if "live_recall" in ranking.rows else ""
    return f"On {scope}, at an alert budget of {ranking.budget.display_text}{qualifier}"


def _describe_flags(ranking: LearnerRanking, learners: pd.Index) -> list[str]:
    """Return a sentence for each flag that any of `learners` has."""
    sentences = []
    for flag, description in _FLAG_DESCRIPTIONS.items():
        if names := [name for name in learners if ranking.learner_flags.get(name) == flag]:
            sentences.append(f"{description}: {format_list(names)}.")
    return sentences


def _describe_confidence_margin(ranking: LearnerRanking) -> list[str]:
    """Return a sentence that compares the best learner with and without `confidence`, if set."""
    learner = ranking.best_learner
    if learner is None or ranking.learner_flags.get(learner) == FIXED:
        return []
    rows = ranking.rows[(ranking.rows["learner"] == learner) & ~ranking.rows["failed"]]
    if rows.empty or "recall_without_confidence" not in rows:
        return []
    recalls = compute_confidence_recalls(ranking).loc[learner]
    recall_with_margin, recall_without_margin = map(format_percentage, recalls)
    folds_with_margin = rows["within_budget"].eq(True).sum()
    folds_without_margin = rows["within_budget_without_confidence"].eq(True).sum()
    return [
        f"With the margin for `confidence`, {learner} is within budget on {folds_with_margin} of "
        f"{len(rows)} folds, and catches {recall_with_margin} of the positives in budget. Without "
        f"it, that is {folds_without_margin} folds and {recall_without_margin}."
    ]


def _describe_quantity(ranking: LearnerRanking) -> str:
    return "the positives' value" if ranking.by_amount else "the positives"


def _describe_upper_bound(ranking: LearnerRanking, best_learner: str) -> list[str]:
    """Return a sentence on the highest score that the budget allows, if it is below 100%."""
    upper_bound = ranking.means.at[
        best_learner, "most_amount_recall" if ranking.by_amount else "most_recall"
    ]
    if not upper_bound < 0.9995:
        return []
    return [f"Within this budget no model could catch more than {format_percentage(upper_bound)}."]


def _describe_best_learner(
    ranking: LearnerRanking, best_learner: str, competitors: list[str]
) -> str:
    """Return a clause with the score and size of `best_learner`."""
    best = ranking.means.loc[best_learner]
    score, size = format_percentage(best[SCORE_COLUMN]), format_quantity(best["conditions"])
    noun = "condition" if size == "1" else "conditions"
    result = f"catches {score} of {_describe_quantity(ranking)} with {size} {noun} on average"
    if not competitors:
        return f"{best_learner}, the only readable learner with a result, {result}"
    if ranking.dataset_count > 1:
        criterion = "best mean rank"
    else:
        criterion = "highest value caught" if ranking.by_amount else "highest recall"
    verb = "shares" if len(_list_tied_best_learners(ranking)) > 1 else "has"
    return f"{best_learner} {verb} the {criterion} among the readable learners: it {result}"


def _describe_alert_volume(ranking: LearnerRanking, best_learner: str) -> list[str]:
    """Return sentences on daily alerts, a near-random score and overshoot, where they apply."""
    best, per_day, cautions = ranking.means.loc[best_learner], ranking.budget.is_per_day, []
    if per_day and pd.notna(best["alerts_a_day"]):
        cautions.append(
            f"It raises {format_quantity(best['alerts_a_day'])} alerts a day, and "
            f"{format_quantity(ranking.peak_daily_alerts[best_learner])} on the busiest."
        )
    if best[SCORE_COLUMN] < 2 * best["budget_rate"]:
        cautions.append(
            f"Reviewing cases at random would catch {format_percentage(best['budget_rate'])}."
        )
    if is_over_budget(best):
        alert_rate, _ = format_distinct(best["alert_rate"], best["budget_rate"], 2, "%")
        alerts = f"alerts on {alert_rate} of cases"
        cautions.append(
            f"It is over budget{'' if per_day else f', with {alerts}'}; only the share that fits "
            "is counted."
        )
    return cautions


def _list_tied_best_learners(ranking: LearnerRanking) -> list[str]:
    """Return the eligible learners whose mean rank equals that of the best learner."""
    ranks = ranking.means["mean_rank"]
    tied = ranks.index[ranks == ranks[ranking.best_learner]]
    return [name for name in tied if name not in ranking.reference_learners]


def _describe_significance(
    ranking: LearnerRanking, best_learner: str, competitors: list[str]
) -> str:
    """Return which of `competitors` are significantly worse, or why no test is possible."""
    if ranking.dataset_count == 1:
        return _describe_t_tests(ranking, competitors)
    return _describe_rank_tests(ranking, best_learner, competitors)


def _describe_t_tests(ranking: LearnerRanking, competitors: list[str]) -> str:
    """Describe the corrected t-tests of `competitors` on a single dataset."""
    if ranking.rows.groupby(["seed", "fold"]).ngroups == 1:
        return "One fold cannot show whether the lead is more than chance."
    tests = ranking.differences.loc[competitors]
    is_tested = tests["p"].notna()
    sentences = []
    if not is_tested.all():
        constant_gaps = tests.loc[~is_tested, "mean"]
        leads = format_list(
            f"{-100 * gap:z.1f} points over {name}" for name, gap in constant_gaps.items()
        )
        sentences.append(f"No test is possible where the lead is the same on every fold: {leads}.")
    if is_tested.any():
        tested = list(tests.index[is_tested])
        outperformed = set(tests.index[tests["p_holm"] < ALPHA])
        is_all_tested = ranking.differences["p"].notna().all()
        noun = "other readable learner" if is_all_tested else "one of the rest"
        sentences.append(_describe_leads(tested, outperformed, "corrected t-test", noun))
    return " ".join(sentences)


def _describe_rank_tests(ranking: LearnerRanking, best_learner: str, competitors: list[str]) -> str:
    """Describe Friedman's test and, if it is significant, the Wilcoxon tests of `competitors`."""
    dataset_count, learner_count = ranking.dataset_count, len(ranking.ranks)
    required_count = count_required_datasets(learner_count)
    if dataset_count < MIN_DATASETS:
        return (
            f"{dataset_count} datasets are too few to show that any learner is better in "
            f"general; with {learner_count} learners that takes at least {required_count}."
        )
    p_text = format_p_relation(ranking.friedman.p)
    if ranking.friedman.p >= ALPHA:
        return f"The ranks differ no more than chance allows (Friedman test, p {p_text})."
    if dataset_count < required_count:
        return (
            f"The learners do not all rank alike (Friedman test, p {p_text}), but {dataset_count} "
            f"datasets are too few for the pairwise tests, which need {required_count}."
        )
    pairs = ranking.pairwise_tests
    wins = pairs[(pairs["learner"] == best_learner) & pairs["ahead"]]
    outperformed = set(wins.loc[wins["p_holm"] < ALPHA, "other"])
    return _describe_leads(competitors, outperformed, "Wilcoxon test", "other readable learner")


def _describe_leads(competitors: list[str], outperformed: set[str], method: str, noun: str) -> str:
    """Return which of `competitors` are `outperformed` by the test named `method`.

    `noun` refers to a competitor if the outcome is the same for all of them.
    """
    significant = [name for name in competitors if name in outperformed]
    insignificant = [name for name in competitors if name not in outperformed]
    test_note = f"({method}, Holm-adjusted, 5% level)"
    if not insignificant:
        return f"The lead over every {noun} is significant {test_note}."
    if not significant:
        return f"The lead is not significant over any {noun} {test_note}."
    return (
        f"The lead is significant over {format_list(significant, max_items=3)}, but not over "
        f"{format_list(insignificant)} {test_note}."
    )


def _describe_smaller_model(
    means: pd.DataFrame, best_learner: str, competitors: list[str]
) -> list[str]:
    """Return a sentence on the best competitor with at most half the conditions, if any."""
    sizes, scores = means["conditions"], means[SCORE_COLUMN]
    for name in competitors:
        if sizes[name] <= sizes[best_learner] / 2 and scores[name] > 0:
            result = f"{format_percentage(scores[name])} with {format_quantity(sizes[name])}"
            return [f"The best with at most half as many conditions is {name}: {result}."]
    return []


def _describe_other_budgets(
    main_ranking: LearnerRanking, rankings: Sequence[LearnerRanking]
) -> list[str]:
    """Return a sentence that names the best learners at the other budgets, if any compete."""
    budgets_by_winner: dict[str, list[str]] = {}
    for ranking in rankings:
        if (
            ranking is not main_ranking
            and ranking.best_learner
            and ranking.means.at[ranking.best_learner, SCORE_COLUMN]
        ):
            names = format_list(_list_tied_best_learners(ranking), max_items=3)
            budgets_by_winner.setdefault(names, []).append(ranking.budget.display_text)
    if (
        not budgets_by_winner
        or len(set(main_ranking.means.index) - main_ranking.reference_learners) < 2
    ):
        return []
    winners = "; ".join(
        f"{names} at {format_list(budgets)}" for names, budgets in budgets_by_winner.items()
    )
    return [f"At other budgets, first place among the readable learners goes to {winners}."]


def _describe_failed_folds(rankings: Sequence[LearnerRanking]) -> list[str]:
    """Return a sentence that names the learners with failed folds, if any."""
    learners = dict.fromkeys(name for ranking in rankings for name in ranking.failed_learners)
    if not learners:
        return []
    return [f"Folds of {format_list(learners)} failed or timed out, and count as catching nothing."]
