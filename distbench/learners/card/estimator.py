"""A points card as a scikit-learn classifier."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from distbench.core.settings import validate_settings
from distbench.core.values import SourceMetadata, ValueFormat
from distbench.data.roles.special import add_special_codes
from distbench.data.source import Source
from distbench.learners.card.learner import CardLearner
from distbench.learners.classifier import BinaryClassifierBase
from distbench.training.cards.limits import MIN_BIN_SHARE
from distbench.training.cards.logistic import sigmoid


class CardClassifier(BinaryClassifierBase):
    """A points card: a base and a few lines whose points sum to the log-odds of the positive label.

    Parameters
    ----------
    max_lines : int, default=40
        The maximum number of lines, including the base, from 2 to 200.
    pairs : bool, default=True
        Whether a line may be the AND of conditions on two features.
    alpha : float, default=0.5
        The card is fitted to `alpha * label + (1 - alpha) * p`, where `p` is the prediction of a
        cross-fitted booster. With 1, no booster is fitted.
    min_bin_share : float, default=0.005
        The minimum fraction of the rows in a bin. A bin also has at least 30 rows.
    monotone : mapping, optional
        `{column: "increasing" or "decreasing"}`: constraints on the positive label's probability.
    special : sequence of float or mapping, optional
        Special codes, for all columns or by column. By default they are detected.
    positive : label, optional
        The label that points count towards. By default 1, true or yes, else the rarer label.
    random_state : int, RandomState or None, default=0
        Seeds the booster and the search for pairs.

    Attributes
    ----------
    card_ : Card
        The fitted card. `card_.text()` formats it.
    positive_ : label
        The label whose log-odds the card gives.
    classes_ : ndarray of shape (2,)
        Both labels, sorted.
    """

    def __init__(
        self,
        max_lines: int = 40,
        pairs: bool = True,
        alpha: float = 0.5,
        min_bin_share: float = MIN_BIN_SHARE,
        monotone: Mapping[str, str | int] | None = None,
        special: Sequence[float] | Mapping[str, Sequence[float]] | None = None,
        positive: Any = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.max_lines = max_lines
        self.pairs = pairs
        self.alpha = alpha
        self.min_bin_share = min_bin_share
        self.monotone = monotone
        self.special = special
        self.positive = positive
        self.random_state = random_state

    def fit(self, X: Any, y: Any, weight: Any = None) -> Self:
        """Fit the card.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_features)
            Numeric features. A DataFrame may also hold categories and missing values.
        y : array-like of shape (n_rows,)
            Binary labels.
        weight : array-like of shape (n_rows,), optional
            The number of cases that each row represents. It is not called `sample_weight`, which
            implies the same model as repeated rows: here a bin's size is counted in rows.

        Returns
        -------
        CardClassifier
            This estimator, fitted.

        Raises
        ------
        InputError
            If a parameter, `y` or `weight` is invalid.
        """
        settings = {
            key: getattr(self, key) for key in ("max_lines", "pairs", "alpha", "min_bin_share")
        }
        learner = validate_settings(CardLearner, {**settings, "monotone": self.monotone or {}})
        dataset = self._build_dataset(X, y, weight)
        source = validate_settings(Source, {"frame": dataset.X, "special": self.special})
        default_formats = dict.fromkeys(dataset.X, ValueFormat())
        value_formats, _ = add_special_codes(dataset.X, default_formats, source, list(dataset.X))
        rows = replace(dataset, origin=SourceMetadata(value_formats)).rows(np.arange(len(dataset)))
        self.card_ = learner.fit_card(rows, self._draw_seed())
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """Return the log-odds of `classes_[1]` for each row.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_features)
            Rows with the features that were passed to `fit`.

        Returns
        -------
        ndarray of shape (n_rows,)
            The card's total points, negated if `positive_` is `classes_[0]`.

        Raises
        ------
        sklearn.exceptions.NotFittedError
            If `fit` has not been called.
        """
        check_is_fitted(self, "card_")
        score = self.card_.score(self._validate_frame(X, reset=False))
        return score if self.positive_ == self.classes_[1] else -score

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probability of each class for each row.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_features)
            Rows with the features that were passed to `fit`.

        Returns
        -------
        ndarray of shape (n_rows, 2)
            The columns are in the order of `classes_`.

        Raises
        ------
        sklearn.exceptions.NotFittedError
            If `fit` has not been called.
        """
        return sigmoid(np.outer(self.decision_function(X), [-1, 1]))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        # A few dozen rows are too few for two bins.
        tags.classifier_tags.poor_score = True
        return tags
