import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st
from scipy import stats

from distbench.metrics import comparison

# Demšar (2006), Table 6: AUC × 1000 of four variants of C4.5. Row 13 prints a tie that the
# paper's own ranks break in favour of the third column.
DEMSAR = pd.DataFrame(
    np.array(
        """763 768 771 798  599 591 590 569  954 971 968 967  628 661 654 657  882 888 886 898
        936 931 916 931  661 668 609 685  583 583 563 625  775 838 866 875  1000 1000 1000 1000
        940 962 965 962  619 666 614 669  972 981 975.1 975  957 978 946 970""".split(),  # noqa: SIM905
        dtype=float,
    ).reshape(14, 4)
)


def test_rank_tests_reproduce_demsar():
    assert comparison.compute_mean_ranks(DEMSAR).round(3).tolist() == [3.143, 2.0, 2.893, 1.964]
    test = comparison.run_friedman_test(DEMSAR)
    assert (round(test.chi2, 2), round(test.f, 2)) == (9.28, 3.69)
    assert test.p == pytest.approx(stats.f.sf(test.f, 3, 39))
    assert round(comparison.compute_critical_difference(14, 4), 2) == 1.25


def test_corrected_t_test_reproduces_the_scikit_learn_example():
    """From "Statistical comparison of models using grid search": its two best models."""
    from sklearn.datasets import make_moons
    from sklearn.model_selection import RepeatedStratifiedKFold, cross_val_score
    from sklearn.svm import SVC

    X, y = make_moons(noise=0.352, random_state=1, n_samples=100)
    folds = RepeatedStratifiedKFold(n_splits=10, n_repeats=10, random_state=0)
    rbf, linear = (
        cross_val_score(SVC(kernel=kernel, random_state=0), X, y, scoring="roc_auc", cv=folds)
        for kernel in ("rbf", "linear")
    )
    test = comparison.run_corrected_t_test(rbf - linear, 10 / 90)
    assert (round(test.t, 3), round(test.p / 2, 3)) == (0.750, 0.227)


def test_corrected_t_test_equals_students_at_zero_test_train_ratio():
    differences = np.random.default_rng(0).normal(0.3, 1, 9)
    actual, reference = (
        comparison.run_corrected_t_test(differences, 0),
        stats.ttest_1samp(differences, 0),
    )
    expected = (reference.statistic, reference.pvalue, *reference.confidence_interval())
    assert (actual.t, actual.p, actual.low, actual.high) == pytest.approx(expected)


@pytest.mark.parametrize("differences", [[], [0.2], [0.0, 0.0], [0.3, 0.1 + 0.2]])
def test_zero_variance_differences_give_nan_p_value(differences):
    test = comparison.run_corrected_t_test(differences, 0.5)
    assert np.isnan([test.p, test.low, test.high]).all()
    assert not differences or test.mean == pytest.approx(differences[0])


def test_friedman_equals_scipy_without_ties():
    scores = pd.DataFrame(np.random.default_rng(1).random((9, 5)))
    expected = stats.friedmanchisquare(*scores.to_numpy().T).statistic
    assert comparison.run_friedman_test(scores).chi2 == pytest.approx(expected)


def test_friedman_uses_exact_p_when_f_is_infinite():
    test = comparison.run_friedman_test(pd.DataFrame([[0.9, 0.1], [0.8, 0.2]]))
    assert (test.f, test.p) == (math.inf, pytest.approx(0.5))


def test_rounding_error_does_not_break_ties():
    assert comparison.compute_mean_ranks(pd.DataFrame([[0.1 + 0.2, 0.3]])).tolist() == [1.5, 1.5]


@given(st.lists(st.integers(-4, 4), min_size=2, max_size=6).filter(any))
def test_wilcoxon_equals_scipy_with_ties_and_zeros(differences):
    pair = comparison.run_pairwise_wilcoxon_tests(pd.DataFrame({"a": differences, "b": 0})).iloc[0]
    assert pair["p"] == pytest.approx(stats.wilcoxon(differences).pvalue)


@pytest.mark.parametrize("datasets", [13, 14, 30, 80])
def test_wilcoxon_equals_scipy_on_many_datasets(datasets):
    differences = np.random.default_rng(2).normal(0.8, 1, datasets)
    pair = comparison.run_pairwise_wilcoxon_tests(pd.DataFrame({"a": differences, "b": 0})).iloc[0]
    assert pair["p"] == pytest.approx(stats.wilcoxon(differences, method="exact").pvalue)
    assert (pair["ahead"], pair["wins"], pair["losses"]) == (
        True,
        sum(differences > 0),
        sum(differences < 0),
    )


@pytest.mark.parametrize("datasets", [14, 15, 17])
def test_wilcoxon_with_ties_equals_exhaustive_enumeration(datasets):
    differences = np.random.default_rng(datasets).choice([-2, -1, 1, 2, 3, 4, 5], datasets)
    ranks = stats.rankdata(abs(differences))
    signs = 2 * (np.arange(2**datasets)[:, None] >> np.arange(datasets) & 1) - 1
    as_extreme = abs(signs @ ranks) >= abs(np.sign(differences) @ ranks)
    pair = comparison.run_pairwise_wilcoxon_tests(pd.DataFrame({"a": differences, "b": 0})).iloc[0]
    assert pair["p"] == as_extreme.mean()


@pytest.mark.parametrize(("wins", "losses"), [(13, 0), (40, 20), (130, 170)])
def test_wilcoxon_on_equal_magnitudes_equals_sign_test(wins, losses):
    scores = pd.DataFrame({"a": [1] * wins + [-1] * losses, "b": 0, "c": 0})
    p = stats.binomtest(wins, wins + losses).pvalue
    assert comparison.run_pairwise_wilcoxon_tests(scores)["p"].tolist() == pytest.approx([p, p, 1])


def test_winning_on_14_of_14_with_one_tie_is_significant_among_12_learners():
    scores = pd.DataFrame(np.outer([1, *range(1, 14)], range(12)))
    assert comparison.run_pairwise_wilcoxon_tests(scores)["p_holm"].tolist() == [66 * 2**-13] * 66


@pytest.mark.parametrize("learners", [2, 3, 5])
def test_required_dataset_count_is_the_minimum_for_significance(learners):
    def compute_smallest_p(datasets):
        scores = pd.DataFrame(np.outer(np.arange(1, datasets + 1), range(learners)))
        return comparison.run_pairwise_wilcoxon_tests(scores)["p_holm"].min()

    required_count = comparison.count_required_datasets(learners)
    assert (
        compute_smallest_p(required_count)
        < comparison.ALPHA
        <= compute_smallest_p(required_count - 1)
    )
    assert comparison.count_required_datasets(2) == comparison.MIN_DATASETS


@given(st.lists(st.floats(0, 1), min_size=1, max_size=8), st.floats(0.001, 0.5))
def test_holm_correction_matches_step_down_procedure(p_values, level):
    rejected = []
    for step, p in enumerate(sorted(p_values)):
        if p * (len(p_values) - step) > level:
            break
        rejected.append(p)
    assert (
        sorted(np.array(p_values)[comparison.apply_holm_correction(p_values) <= level]) == rejected
    )


def test_holm_correction_counts_nan_as_a_test():
    np.testing.assert_allclose(
        comparison.apply_holm_correction([np.nan, 0.01, 0.04]), [np.nan, 0.03, 0.08]
    )
