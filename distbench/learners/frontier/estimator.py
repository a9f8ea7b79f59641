"""`frontier` as a scikit-learn classifier."""

from dataclasses import replace
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
from pydantic import Field
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from distbench.core.settings import SettingsModel, validate_settings
from distbench.data.roles.normalization import to_flag_column
from distbench.data.splits import split_dataset
from distbench.learners.classifier import BinaryClassifierBase
from distbench.learners.frontier.learner import ConditionLimit, Frontier
from distbench.model.conditions import Condition, OneOf, Rule
from distbench.model.scorers import RuleSet


class _FrontierSettings(SettingsModel):
    budget: Annotated[float, Field(gt=0, lt=1)]
    max_conditions: ConditionLimit


class FrontierClassifier(BinaryClassifierBase):
    """A small OR of rules that maximizes recall within an alert budget.

    `fit` learns candidate rule sets on two thirds of the rows and selects one on the rest.

    Parameters
    ----------
    budget : float, default=0.05
        The fraction of rows that may be flagged, strictly between 0 and 1.
    max_conditions : int, default=10
        The maximum number of conditions over all rules together, from 1 to 50.
    positive : label, optional
        The label to flag. By default 1, true or yes in such a pair, else the rarer label.
    random_state : int, RandomState or None, default=0
        Seeds the split and the teacher model.

    Attributes
    ----------
    rules_ : RuleSet
        The selected rules. `rules_.text()` formats them.
    curve_ : tuple of RuleSet
        The best rule set of each size, smallest first.
    alert_rate_ : float
        The weighted fraction of the training rows that `rules_` flags.
    positive_ : label
        The label that the rules flag.
    classes_ : ndarray of shape (2,)
        Both labels, sorted.
    """

    def __init__(
        self,
        budget: float = 0.05,
        max_conditions: int = 10,
        positive: Any = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.budget = budget
        self.max_conditions = max_conditions
        self.positive = positive
        self.random_state = random_state

    def fit(self, X: Any, y: Any, weight: Any = None, amount: Any = None) -> Self:
        """Learn the rules.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_features)
            Numeric features. A DataFrame may also hold categories and missing values.
        y : array-like of shape (n_rows,)
            Binary labels.
        weight : array-like of shape (n_rows,), optional
            The number of cases that each row represents. It is not called `sample_weight`, which
            implies the same model as repeated rows: those would fall on both sides of the split.
        amount : array-like of shape (n_rows,), optional
            If given, the rules maximize the total amount of the flagged positives, not their count.

        Returns
        -------
        FrontierClassifier
            This estimator, fitted.

        Raises
        ------
        InputError
            If a parameter, `y`, `weight` or `amount` is invalid.
        """
        settings = validate_settings(
            _FrontierSettings, {"budget": self.budget, "max_conditions": self.max_conditions}
        )
        dataset = self._build_dataset(X, y, weight, amount)
        seed = self._draw_seed()
        parts = split_dataset(dataset, {"generate": 2, "select": 1}, seed).parts
        generate, select = (dataset.rows(index, by_amount=True) for index in parts.values())
        learner = Frontier(settings.max_conditions)
        choice = learner.select(learner.generate(generate, seed), select, settings.budget)
        self.rules_ = _rewrite_negated_flags(choice.model, dataset.X)
        self.curve_ = tuple(_rewrite_negated_flags(model, dataset.X) for model in choice.curve)
        self.alert_rate_ = float(np.average(self.rules_.score(dataset.X), weights=dataset.weight))
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """Return the prediction for each row as a signed score.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_features)
            Rows with the features that were passed to `fit`.

        Returns
        -------
        ndarray of shape (n_rows,)
            1 where `classes_[1]` is predicted, else -1.

        Raises
        ------
        sklearn.exceptions.NotFittedError
            If `fit` has not been called.
        """
        check_is_fitted(self, "rules_")
        flagged = self.rules_.score(self._validate_frame(X, reset=False)) > 0
        return np.where(flagged == (self.positive_ == self.classes_[1]), 1.0, -1.0)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        # On balanced classes, a budget of 5% cannot give a high accuracy.
        tags.classifier_tags.poor_score = True
        return tags


def _rewrite_negated_flags(model: Any, X: pd.DataFrame) -> RuleSet:
    """Return the rules of `model` with `flag != a` rewritten as `flag = b` for flags of `X`."""

    def rewrite_condition(condition: Condition) -> Condition:
        if (
            isinstance(condition, OneOf)
            and not condition.inside
            and to_flag_column(X[condition.feature])
        ):
            other_levels = X[condition.feature].cat.categories.difference(list(condition.values))
            return replace(condition, values=tuple(other_levels), inside=True)
        return condition

    return RuleSet(
        tuple(Rule(tuple(map(rewrite_condition, rule.conditions))) for rule in model.rules)
    )
