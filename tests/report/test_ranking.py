import pandas as pd
import pytest

from distbench.metrics.comparison import run_corrected_t_test
from distbench.metrics.ranking import build_ranking_tables, build_rankings

PROFILES = {"good": (0.7, 8), "fair": (0.6, 5), "poor": (0.4, 3)}


def compute_ranks(results, column="mean_rank"):
    return build_ranking_tables(results)["ranks"].set_index("learner")[column].dropna().to_dict()


def test_rank_tests_count_datasets_not_folds(synthetic):
    tables = build_ranking_tables(synthetic.make_results(PROFILES, "abcd", budgets=(0.01, 0.05)))
    assert tables["friedman"][["budget", "datasets"]].to_numpy().tolist() == [[0.01, 4], [0.05, 4]]
    assert tables["pairs"]["wins"].tolist() == [4] * 6
    assert tables["pairs"]["p"].tolist() == [2 / 16] * 6
    assert "differences" not in tables


@pytest.mark.parametrize("status", ["failed", "timeout"])
def test_failed_fold_scores_zero_except_in_complete_case_ranking(synthetic, status):
    results = synthetic.make_results(PROFILES, noise=0)
    results = synthetic.set_status(results, "learner == 'good' and fold == 0", status)
    good = build_rankings(results)[0].means.loc["good"]
    assert good[["recall_in_budget", "recall"]].tolist() == pytest.approx([0.7 * 2 / 3] * 2)
    assert good[["conditions", "failed", "folds"]].tolist() == [8, 3, 9]
    assert compute_ranks(results) == {"fair": 1, "good": 2, "poor": 3}
    assert compute_ranks(results, "mean_rank_complete") == {"good": 1, "fair": 2, "poor": 3}


def test_always_failing_learner_is_excluded_from_complete_cases(synthetic):
    results = synthetic.set_status(synthetic.make_results(PROFILES), "learner == 'good'", "failed")
    assert compute_ranks(results) == {"fair": 1, "poor": 2, "good": 3}
    assert compute_ranks(results, "mean_rank_complete") == {"fair": 1, "poor": 2}


def test_learner_always_over_budget_is_last_in_budget_met_ranking(synthetic):
    results = synthetic.make_results(PROFILES)
    results.loc[results["learner"] == "good", "within_budget"] = False
    assert compute_ranks(results, "mean_rank_budget_met") == {"fair": 1, "poor": 2, "good": 3}


def test_unattempted_learners_and_datasets_are_not_ranked(synthetic):
    results = synthetic.make_results(PROFILES | {"local": (0.9, 1)}, "abc")
    results = synthetic.set_status(results, "learner == 'good'", "unavailable")
    results = synthetic.set_status(results, "dataset == 'c'", "excluded")
    results = results.query("learner != 'local' or dataset == 'a'")
    assert compute_ranks(results) == {"fair": 1, "poor": 2}
    assert set(compute_ranks(results, "datasets").values()) == {2}


def test_no_attempted_folds_give_empty_ranking(synthetic):
    results = synthetic.set_status(synthetic.make_results(PROFILES), "seed >= 0", "excluded")
    assert compute_ranks(results) == {}


def test_differences_are_from_the_best_readable_learner(synthetic):
    references = {"gbm_ceiling": (0.9, 500), "opaque": (0.85, None), "huge": (0.8, 9000)}
    results = synthetic.make_results(PROFILES | references)
    results.loc[results["learner"] == "huge", "model_text"] = None
    table = build_ranking_tables(results)["differences"].set_index("learner")
    assert set(table["best"]) == {"good"}
    scores = results.pivot(index=["seed", "fold"], columns="learner", values="recall_in_budget")
    expected = run_corrected_t_test(scores["fair"] - scores["good"], 1000 / 2000)
    assert table.loc["fair", ["mean", "low", "p"]].tolist() == pytest.approx(
        [expected.mean, expected.low, expected.p]
    )


def test_the_ceiling_is_a_reference_under_any_label(synthetic):
    config = {"learners": [{"name": "gbm_ceiling", "label": "good"}]}
    assert set(
        build_ranking_tables(synthetic.make_results(PROFILES), config)["differences"]["best"]
    ) == {"fair"}


def test_repeated_temporal_folds_do_not_change_p_values(synthetic):
    once = synthetic.make_results(PROFILES, seeds=1).assign(test_start=pd.Timestamp("2024-01-01"))
    repeated = pd.concat([once.assign(seed=seed) for seed in range(10)], ignore_index=True)
    pd.testing.assert_frame_equal(
        *(build_ranking_tables(r)["differences"] for r in (once, repeated))
    )
