"""The base class of `FrontierClassifier` and `CardClassifier`: input and label validation."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    column_or_1d,
    validate_data,
)

from distbench.core.errors import InputError
from distbench.data.dataset import Dataset
from distbench.data.duplicates import group_duplicate_positives
from distbench.data.roles.frames import to_feature_frame
from distbench.data.roles.labels import FALSE_LABELS, TRUE_LABELS, normalize_label


class BinaryClassifierBase(ClassifierMixin, BaseEstimator):
    """Validates the arguments of a scikit-learn binary classifier.

    A subclass defines the parameters `positive` and `random_state`, and `decision_function`.
    """

    positive: Any
    random_state: int | np.random.RandomState | None

    def predict(self, X: Any) -> np.ndarray:
        """Predict the class label of each row.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_features)
            The rows to classify, with the columns that were passed to `fit`.

        Returns
        -------
        ndarray of shape (n_rows,)
            `classes_[1]` where `decision_function(X)` is above 0, else `classes_[0]`.

        Raises
        ------
        sklearn.exceptions.NotFittedError
            If `fit` has not been called.
        """
        is_second_class = self.decision_function(X) > 0
        return self.classes_[is_second_class.astype(int)]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.classifier_tags.multi_class = False
        return tags

    def _build_dataset(self, X: Any, y: Any, weight: Any, amount: Any = None) -> Dataset:
        """Validate the arguments of `fit`, set `classes_` and `positive_`, and return the data."""
        frame = to_feature_frame(self._validate_frame(X, reset=True))
        y = check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=None, input_name="y")
        check_consistent_length(frame, y, weight, amount)
        check_classification_targets(y)
        self.classes_, class_counts = np.unique(y, return_counts=True)
        self.positive_ = self._choose_positive_label(class_counts)
        dataset = Dataset(
            frame,
            y == self.positive_,
            np.arange(len(y)),
            weight=_validate_row_values("weight", weight, zero_allowed=False),
            amount=_validate_row_values("amount", amount, zero_allowed=True),
        )
        return group_duplicate_positives(dataset, notes=[])

    def _draw_seed(self) -> int:
        """Return an integer seed drawn from `random_state`."""
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _validate_frame(self, X: Any, reset: bool) -> pd.DataFrame:
        """Return `X` as a DataFrame with the fitted column names. `reset` records those of `X`."""
        if isinstance(X, pd.DataFrame):
            validate_data(self, X, reset=reset, skip_check_array=True)
        else:
            values = validate_data(self, X, reset=reset, dtype=float, ensure_all_finite=False)
            X = pd.DataFrame(values)
        default_names = [f"x{index}" for index in range(X.shape[1])]
        return X.set_axis(getattr(self, "feature_names_in_", default_names), axis=1)

    def _choose_positive_label(self, class_counts: np.ndarray) -> Any:
        """Return `positive` if set, else the true label of a yes/no pair, else the rarer label."""
        labels = self.classes_.tolist()
        if len(labels) != 2:
            class_count_text = "one class" if len(labels) == 1 else f"{len(labels)} classes"
            raise InputError(
                f"Only binary classification is supported, but y has {class_count_text}."
            )
        if self.positive is not None:
            if self.positive not in labels:
                raise InputError(
                    f"y never holds {self.positive!r}. Set `positive` to one of {labels}."
                )
            return self.classes_[labels.index(self.positive)]
        for first, second in (labels, labels[::-1]):
            if normalize_label(first) in TRUE_LABELS and normalize_label(second) in FALSE_LABELS:
                return self.classes_[labels.index(first)]
        # A tie goes to `classes_[1]`, as elsewhere in scikit-learn.
        return self.classes_[int(class_counts[1] <= class_counts[0])]


def _validate_row_values(name: str, raw_values: Any, zero_allowed: bool) -> np.ndarray | None:
    """Return the per-row argument `name` as finite floats above 0 (or 0, if `zero_allowed`)."""
    if raw_values is None:
        return None
    values = column_or_1d(raw_values, dtype=float)
    is_in_range = values >= 0 if zero_allowed else values > 0
    if not (np.isfinite(values) & is_in_range).all():
        bound = "0 or more" if zero_allowed else "above 0"
        raise InputError(
            f"Every `{name}` must be a number {bound}. Correct or remove the other rows."
        )
    return values
