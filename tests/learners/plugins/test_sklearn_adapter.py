from dataclasses import replace

import numpy as np
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import StackingClassifier, VotingClassifier
from sklearn.feature_selection import RFE
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV, RandomizedSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

from distbench.learners.plugins.sklearn_adapter import SklearnAdapter

PRIOR, NEIGHBOURS = DummyClassifier(), KNeighborsClassifier()


def fit_with_weights(estimator, rows, weight):
    rows = replace(rows, weight=weight)
    return SklearnAdapter(estimator).select(SklearnAdapter(estimator).generate(rows, 0), rows, 0.3)


@pytest.mark.parametrize(
    "estimator",
    [
        GridSearchCV(make_pipeline(StandardScaler(), PRIOR), {}, cv=2),
        RandomizedSearchCV(PRIOR, {}, n_iter=1, cv=2),
        RFE(DecisionTreeClassifier(max_depth=1), step=0.5),
        VotingClassifier([("a", PRIOR), ("b", "drop")], voting="soft"),
        StackingClassifier([("a", PRIOR)], LogisticRegression(), cv=2),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_weights_are_passed_to_nested_classifier(train_rows, estimator):
    equal, unequal = (
        fit_with_weights(estimator, train_rows, np.where(train_rows.y, positive_weight, 1.0))
        for positive_weight in (1, 50)
    )
    assert unequal.score(train_rows.X).mean() > equal.score(train_rows.X).mean() + 0.01


@pytest.mark.parametrize(
    "estimator",
    [
        NEIGHBOURS,
        GridSearchCV(make_pipeline(StandardScaler(), NEIGHBOURS), {}, cv=2),
        VotingClassifier([("a", PRIOR), ("b", NEIGHBOURS)], voting="soft"),
        FixedThresholdClassifier(PRIOR),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_classifier_without_sample_weight_reports_weights_ignored(train_rows, estimator):
    equal = fit_with_weights(estimator, train_rows, np.full(len(train_rows.y), 2.0))
    unequal = fit_with_weights(estimator, train_rows, np.where(train_rows.y, 9.0, 1.0))
    assert unequal.facts == {"weights_ignored": True}
    assert np.array_equal(unequal.model.score(train_rows.X), equal.score(train_rows.X))
