"""The conformance suite: checks of the learner protocol on small generated tables.

Each `_check_*` function returns a failure message, or None if the learner passes.
"""

import pickle
import random
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd

from distbench.data.dataset import Dataset, Rows
from distbench.learners.protocol import Choice, Learner
from distbench.model.columns import Columns
from distbench.model.conditions import Compare
from distbench.model.scorers import Model, Scorer, iter_terms

ROW_COUNT = 400
BUDGET = 0.3
SEED = 7
# Column names that libraries reserve for their own use, or parse.
EDGE_CASE_NAMES = {
    "amount": "Class",
    "age": "X_0 <= 1 and",
    "channel": 'a "b", [c]',
    "noise": "größe",
}


def check(learner: Learner) -> list[tuple[str, str | None]]:
    """Run every conformance check on a learner.

    Parameters
    ----------
    learner : Learner
        An object with the methods `generate` and `select`.

    Returns
    -------
    list of (str, str or None)
        The name of each check with its failure message, or None if it passed. An exception that
        the learner raises is reported as the failure of that check, and is not propagated.
    """
    context = _CheckContext(learner)
    outcomes: list[tuple[str, str | None]] = []
    for name, run_check in _CHECKS.items():
        try:
            outcomes.append((name, run_check(context)))
        except Exception as error:  # any exception from the learner fails this check
            outcomes.append((name, f"{type(error).__name__}: {error}"))
    return outcomes


def make_sample_rows(seed: int, row_count: int = ROW_COUNT) -> Rows:
    """Return generated rows whose positives have a high `amount`, channel "phone" or no `age`."""
    rng = np.random.default_rng(seed)
    cause = rng.choice(4, row_count, p=[0.79, 0.07, 0.07, 0.07])
    other_channels = rng.choice(np.array(["post", "shop", "web", None]), row_count)
    X = pd.DataFrame(
        {
            "amount": (rng.uniform(0, 100, row_count) + 150 * (cause == 1)).round(2),
            "age": np.where(cause == 3, np.nan, rng.integers(18, 80, row_count)),
            "channel": pd.Categorical(np.where(cause == 2, "phone", other_channels)),
            "noise": rng.normal(size=row_count),
        }
    )
    return _build_rows(X, (cause > 0) ^ (rng.random(row_count) < 0.01))


def make_edge_case_rows(seed: int, row_count: int = ROW_COUNT) -> Rows:
    """Return `make_sample_rows` with weights, groups, and columns on which libraries often fail."""
    rows, rng = make_sample_rows(seed, row_count), np.random.default_rng(seed + 1)
    X = rows.X.assign(
        constant=3.0,
        nearly_constant=np.where(np.arange(row_count) < 2, 2021.0, 2020.0),
        empty=np.nan,
        one_level=pd.Categorical(["same"] * row_count),
        identifier=pd.Categorical([f"id {seed} {number}" for number in range(row_count)]),
        postcode=pd.Categorical(rng.integers(0, row_count // 3, row_count).astype(str)),
        ratio=rng.choice([-np.inf, -1e300, 0.0, 1e-300, 0.5, np.inf, np.nan], row_count),
        timestamp=1.7e12 + rng.integers(0, 10**7, row_count),
    )
    group = rng.integers(0, row_count // 4, row_count)
    return _build_rows(X, rows.y, weight=np.where(rows.y, 1.0, 1.25), group=group)


def _build_rows(X: pd.DataFrame, y: np.ndarray, **roles: Any) -> Rows:
    row_indices = np.arange(len(y))
    rows = Dataset(X, y, row_indices, **roles).rows(row_indices)
    for array in (rows.y, rows.weight, rows.gain):
        array.flags.writeable = False  # arrays from Ray's object store are read-only
    return rows


class _CheckContext:
    """The learner under test, with the sample rows and the fit that several checks share."""

    def __init__(self, learner: Learner) -> None:
        self.learner = learner
        self.generate_rows, self.select_rows, self.test_rows = map(make_sample_rows, range(3))

    def select_model(self, generated: Any, rows: Rows, budget: float = BUDGET) -> Scorer:
        """Call the learner's `select` and return its model, unwrapping a `Choice`."""
        selection = self.learner.select(generated, rows, budget)
        return selection.model if isinstance(selection, Choice) else selection

    def fit_and_score(self, make_rows: Callable[[int], Rows], budget: float = BUDGET) -> np.ndarray:
        """Generate on `make_rows(0)`, select on `make_rows(1)`, and score `make_rows(2)`."""
        model = self.select_model(self.learner.generate(make_rows(0), SEED), make_rows(1), budget)
        return _score_frame(model, make_rows(2).X)

    @cached_property
    def model(self) -> Scorer:
        return self.select_model(self.learner.generate(self.generate_rows, SEED), self.select_rows)

    @cached_property
    def scores(self) -> np.ndarray:
        return _score_frame(self.model, self.test_rows.X)

    def compare_scores(self, scores: np.ndarray, circumstance: str) -> str | None:
        """Return a failure message naming `circumstance` if `scores` differ from `self.scores`."""
        same = np.allclose(scores, self.scores, rtol=1e-9, atol=1e-12)
        return None if same else f"The scores change {circumstance}."


def _score_frame(model: Scorer, frame: pd.DataFrame) -> np.ndarray:
    """Return the scores of `frame`; raise `ValueError` unless each row has one finite score."""
    scores = np.asarray(model.score(frame), dtype=float)
    if scores.shape != (len(frame),) or not np.isfinite(scores).all():
        raise ValueError("`score` must return one finite number per row.")
    return scores


def _check_auc(scores: np.ndarray, positive: np.ndarray, negative: np.ndarray) -> str | None:
    """Check that `scores` rank the `positive` rows above the `negative` rows (AUC >= 0.6)."""
    pair_signs = np.sign(scores[positive][:, None] - scores[negative])
    auc = (1 + pair_signs.mean()) / 2
    return None if auc >= 0.6 else f"The AUC on separable positives is {auc:.2f}, below 0.6."


def _make_signal_check(
    get_signal_mask: Callable[[pd.DataFrame], pd.Series],
) -> Callable[[_CheckContext], str | None]:
    """Return a check that the rows selected by `get_signal_mask` outscore the negatives."""
    return lambda context: _check_auc(
        context.scores, get_signal_mask(context.test_rows.X).to_numpy(), ~context.test_rows.y
    )


def _check_feature_names(context: _CheckContext) -> str | None:
    """Check that the model refers only to columns of the input table."""
    if not isinstance(context.model, Model):
        return None
    features = {term.feature for term in iter_terms(context.model)}
    if unknown_features := features - set(context.test_rows.X):
        return f"The model reads {sorted(unknown_features)}, which are not input columns."
    return None


def _check_float32_thresholds(context: _CheckContext) -> str | None:
    """Check that rounding to float32 moves no training value across a threshold."""
    terms = iter_terms(context.model) if isinstance(context.model, Model) else ()
    comparisons = dict.fromkeys(term for term in terms if isinstance(term, Compare))
    for condition in comparisons:
        exact = Columns(context.generate_rows.X).get_numbers(condition.feature)
        rounded = exact.astype(np.float32).astype(float)
        # A value equal to the threshold flips or not by its rounding direction, so any such value
        # that float32 rounds is a failure.
        spans_threshold = (exact - condition.value) * (rounded - condition.value) <= 0
        if ((exact != rounded) & spans_threshold).any():
            return (
                f"The threshold of `{condition.text()}` is at a training value, which can change "
                "side when stored as float32. Put the threshold between two values."
            )
    return None


def _check_column_order(context: _CheckContext) -> str | None:
    frame = context.test_rows.X.iloc[:, ::-1].assign(extra=1.0)
    return context.compare_scores(
        _score_frame(context.model, frame), "with the order of the columns"
    )


def _check_row_independence(context: _CheckContext) -> str | None:
    dataset = Dataset(context.test_rows.X, context.test_rows.y, np.arange(ROW_COUNT))
    batches = np.split(np.arange(ROW_COUNT), [1, 3, 50])
    scores = np.concatenate(
        [_score_frame(context.model, dataset.rows(batch).X) for batch in batches]
    )
    return context.compare_scores(scores, "with the other rows that are scored")


def _check_unseen_values(context: _CheckContext) -> None:
    unseen_levels = pd.Categorical(["pigeon"] * ROW_COUNT)
    frame = context.test_rows.X.assign(channel=unseen_levels, amount=np.nan, noise=np.inf)
    _score_frame(context.model, frame)


def _check_determinism(context: _CheckContext) -> str | None:
    """Check that a pickled copy gives the same scores, even after selecting another budget."""
    learner_copy = pickle.loads(cloudpickle.dumps(context.learner))
    generated = learner_copy.generate(make_sample_rows(0), SEED)
    context.select_model(generated, make_sample_rows(1), BUDGET / 5)
    scores = _score_frame(context.select_model(generated, make_sample_rows(1)), context.test_rows.X)
    return context.compare_scores(
        scores, "on a second fit with the same seed, after another budget"
    )


def _check_no_side_effects(context: _CheckContext) -> str | None:
    """Check that a fit changes neither the global random state nor its input."""

    def serialize_random_state() -> bytes:
        return pickle.dumps((random.getstate(), np.random.get_state()))

    initial_state = serialize_random_state()
    tables = [make_sample_rows(seed) for seed in range(3)]
    context.fit_and_score(tables.__getitem__)
    if serialize_random_state() != initial_state:
        return "The fit changes the global random state."
    is_mutated = any(
        not rows.X.equals(make_sample_rows(seed).X) for seed, rows in enumerate(tables)
    )
    return "The fit modifies its input `rows.X`." if is_mutated else None


def _check_column_names(context: _CheckContext) -> str | None:
    def make_renamed_rows(seed: int) -> Rows:
        rows = make_sample_rows(seed)
        return replace(rows, X=rows.X.rename(columns=EDGE_CASE_NAMES))

    return context.compare_scores(
        context.fit_and_score(make_renamed_rows), "with the names of the columns"
    )


def _check_inverted_labels(context: _CheckContext) -> str | None:
    scores = context.fit_and_score(
        lambda seed: _build_rows(make_sample_rows(seed).X, ~make_sample_rows(seed).y), budget=0.95
    )
    return _check_auc(scores, ~context.test_rows.y, context.test_rows.y)


def _check_edge_case_columns(context: _CheckContext) -> None:
    context.fit_and_score(make_edge_case_rows)


def _check_no_signal(context: _CheckContext) -> None:
    y = np.arange(ROW_COUNT) % 40 == 0
    context.fit_and_score(lambda seed: _build_rows(make_sample_rows(seed).X, y), budget=0.01)
    context.fit_and_score(
        lambda _: _build_rows(pd.DataFrame({"flat": np.ones(ROW_COUNT), "empty": np.nan}), y)
    )


_CHECKS: dict[str, Callable[[_CheckContext], str | None]] = {
    "learns from a number": _make_signal_check(lambda X: X["amount"] > 100),
    "learns from a category": _make_signal_check(lambda X: X["channel"] == "phone"),
    "learns from a missing value": _make_signal_check(lambda X: X["age"].isna()),
    "speaks of the table's own columns": _check_feature_names,
    "cuts between training values": _check_float32_thresholds,
    "matches columns by name": _check_column_order,
    "scores each row alone": _check_row_independence,
    "scores unseen values": _check_unseen_values,
    "repeats, whatever the other budgets": _check_determinism,
    "has no side effects": _check_no_side_effects,
    "ignores what columns are called": _check_column_names,
    "learns a switched positive class": _check_inverted_labels,
    "takes awkward columns, weights and groups": _check_edge_case_columns,
    "survives a table without signal": _check_no_signal,
}
