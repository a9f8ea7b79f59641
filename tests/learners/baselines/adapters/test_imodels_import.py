import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from distbench.learners.baselines.adapters.imodels_import import import_imodels
from distbench.learners.isolation import isolate_library_fit


def test_penalty_argument_is_translated_to_l1_ratio():
    import_imodels()
    from imodels.util.score import score_linear

    X = np.random.default_rng(0).normal(size=(200, 6))

    def find_nonzero_terms(penalty):
        with isolate_library_fit(0):
            result = score_linear(X, X[:, 0] > 0, [], penalty, "classification", None, alpha=20)
        return np.flatnonzero(result[1]).tolist()

    assert find_nonzero_terms("l1") == [0]
    assert find_nonzero_terms("l2") == [0, 1, 2, 3, 4, 5]


def test_import_does_not_modify_scikit_learn():
    import_imodels()
    assert LogisticRegression(l1_ratio=1).get_params()["l1_ratio"] == 1
    with pytest.raises(TypeError, match="penalty"):
        LogisticRegression(penalty="l1")
