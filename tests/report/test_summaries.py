"""Tests that the summary sentences claim only what the statistical tests support."""

import pandas as pd
import pytest

from distbench.metrics.ranking import build_rankings
from distbench.report.rules import summary as rules_summary
from distbench.report.whitebox import summary as whitebox_summary

PROFILES = {"good": (0.7, 8), "close": (0.699, 4), "poor": (0.3, 3), "gbm_ceiling": (0.9, 900)}


def summarise_results(results):
    return rules_summary.build_summary(build_rankings(results), pd.DataFrame())


def build_summary_text(results):
    return " ".join(summarise_results(results).sentences)


def test_the_ceiling_is_a_reference_and_a_narrow_lead_is_not_significant(synthetic):
    results = synthetic.make_results(PROFILES)
    close = results["learner"] == "close"
    good = results.loc[results["learner"] == "good", "recall_in_budget"].to_numpy()
    results.loc[close, "recall_in_budget"] = good + ([0.01, -0.01, -0.003] * 3)
    text = build_summary_text(results)
    assert "good has the highest recall among the readable learners" in text
    assert "significant over poor, but not over close" in text
    assert "half as many conditions is close" in text
    assert "not counted as readable, gbm_ceiling catches" in text


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ({"seeds": 1, "folds": 1}, "One fold cannot show"),
        ({"datasets": "abcde"}, "5 datasets are too few"),
        ({"datasets": "abcde"}, "with 3 learners that takes at least 7"),
        ({"datasets": "abcdef"}, "too few for the pairwise tests, which need 7"),
        ({"datasets": "abcdefg"}, "over every other readable learner is significant (Wilcoxon"),
    ],
)
def test_significance_claim_depends_on_sample_size(synthetic, shape, expected):
    profiles = {"good": (0.7, 8), "fair": (0.5, 8), "poor": (0.3, 8)}
    text = build_summary_text(synthetic.make_results(profiles, **shape))
    assert expected in text
    assert ("significant" in text) == ("significant" in expected)


def test_equal_learners_are_reported_as_tied(synthetic):
    text = build_summary_text(synthetic.make_results({"a": (0.5, 9), "b": (0.5, 8)}, noise=0))
    assert "b shares the highest recall" in text
    assert "No test is possible where the lead is the same on every fold: 0.0 points" in text


def test_equal_learners_on_many_datasets_differ_by_chance(synthetic):
    text = build_summary_text(synthetic.make_results(dict.fromkeys("abc", (0.5, 9)), "abcdefghij"))
    assert "no more than chance allows" in text


def test_weak_or_over_budget_best_learner_gets_a_caveat(synthetic):
    results = synthetic.make_results({"a": (0.06, 3)}, noise=0).assign(alert_rate=0.07)
    assert "at random would catch 5.0%. It is over budget" in build_summary_text(results)
    assert "random" not in build_summary_text(synthetic.make_results(PROFILES))


def test_no_best_learner_is_named_without_a_useful_result(synthetic):
    assert "no readable model catches any" in build_summary_text(
        synthetic.make_results({"a": (0, 1)}, noise=0)
    )
    assert "no readable model was fitted" in build_summary_text(
        synthetic.make_results({"opaque": (0.5, None)})
    )
    failed = synthetic.set_status(synthetic.make_results(PROFILES), "seed >= 0", "failed")
    assert "No learner finished a fold" in build_summary_text(failed)


def test_headline_shows_amounts_and_daily_budgets(synthetic):
    results = synthetic.make_results({"a": (0.5, 3)}).assign(budget=50.0, amount_recall=0.9)
    (table,) = summarise_results(
        synthetic.set_status(results, "fold == 0", "failed")
    ).headline_tables
    cells = dict(zip(table.header, map(str, table.rows[0]), strict=True))
    assert table.title == "Budget 50 a day"
    assert "5.00% of the test rows" in table.note
    assert cells["Recall by amount"] == "60.0%"


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [(101, 110, "it beats the floor"), (99, 110, "do not show"), (90, 99, "the floor is better")],
)
def test_floor_verdict_follows_confidence_interval(synthetic, low, high, expected):
    bounds = {"floor_ratio_pct_low": low, "floor_ratio_pct_high": high}
    tables = synthetic.make_whitebox_tables()
    results = tables["results"].assign(**bounds)
    text = " ".join(whitebox_summary.build_summary(results, tables["checks"]).sentences)
    assert expected in text
    assert "1 model failed a check (number 7)" in text


def test_best_learner_is_chosen_by_amount_when_maximising_amount(synthetic):
    results = synthetic.make_results({"many": (0.7, 8), "dear": (0.5, 8)})
    results["amount_recall"] = results["learner"].map({"many": 0.2, "dear": 0.9})
    assert "many has the highest recall" in build_summary_text(results)
    by_value = rules_summary.build_summary(
        build_rankings(results, {"maximise": "amount"}), pd.DataFrame()
    )
    assert "dear has the highest value caught" in by_value.sentences[0]
    assert "Value in budget" in by_value.headline_tables[0].header


@pytest.mark.parametrize(("recall", "is_named_first"), [(0.9, True), (0.2, False)])
def test_an_incumbent_that_wins_is_named_first(synthetic, recall, is_named_first):
    results = synthetic.make_results({"good": (0.7, 8), "incumbent": (recall, 1)})
    results.loc[results["learner"] == "incumbent", "conditions"] = None
    assert (
        "no readable model beats the incumbent" in summarise_results(results).sentences[0]
    ) == is_named_first


def test_untestable_difference_is_not_called_insignificant(synthetic):
    text = build_summary_text(synthetic.make_results({"all": (1.0, 2), "none": (0.0, 2)}, noise=0))
    assert "No test is possible" in text
    assert "100.0 points over none" in text
    assert "significant" not in text
