"""The Fit, Select and Report partitions, and the folds within Fit and Select."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from distbench.core.errors import InputError
from distbench.core.settings import validate_settings
from distbench.data.arguments import build_dataset
from distbench.data.dataset import Dataset
from distbench.data.guard import LeakError, LeakGuard
from distbench.data.splits import make_inner_folds, split_dataset
from distbench.engine.seeds import derive_seed
from distbench.studies.whitebox.config import Shares, WhiteboxSettings
from distbench.training.boosting.temporal_folds import iter_forward_folds

PARTS = ("fit", "select", "report")
BEFORE_REPORT = PARTS[:2]


@dataclass(frozen=True, eq=False)
class Partitions:
    """The row indices of the Fit, Select and Report partitions.

    Attributes
    ----------
    fit, select, report : ndarray of int
        Zero-based row positions.
    method : str
        "stratified", "date", "group", "date and group" or "explicit".
    left_out : int
        The number of rows in no partition.
    """

    fit: np.ndarray
    select: np.ndarray
    report: np.ndarray
    method: str
    left_out: int = 0

    @property
    def parts(self) -> dict[str, np.ndarray]:
        return {"fit": self.fit, "select": self.select, "report": self.report}

    def to_provenance(self) -> dict[str, Any]:
        """Return the method, sizes, index hashes and overlap count for an artifact's provenance."""
        occurrence_counts = np.bincount(np.concatenate(list(self.parts.values())))
        return {
            "method": self.method,
            "rows": {name: len(indices) for name, indices in self.parts.items()},
            "sha256": {
                name: hashlib.sha256(indices.astype("<i8").tobytes()).hexdigest()
                for name, indices in self.parts.items()
            },
            "left_out": self.left_out,
            "overlap": int((occurrence_counts > 1).sum()),
        }


def make_partitions(
    y: Any,
    *,
    date: Any = None,
    date_format: str | None = None,
    group: Any = None,
    explicit: Mapping[str, Any] | None = None,
    shares: Mapping[str, float] | None = None,
    gap_days: float = 0,
    seed: int = 0,
) -> Partitions:
    """Split rows into Fit, Select and Report, as the whitebox study does.

    The split is stratified by default, out of time with `date`, and by entity with `group`.

    Parameters
    ----------
    y : array of shape (n_rows,)
        Binary labels.
    date : array of shape (n_rows,), optional
        The date of each row. Fit gets the earliest rows and Report the latest.
    date_format : str, optional
        The `strptime` format of `date`, if it holds strings.
    group : array of shape (n_rows,), optional
        Entity identifiers. No entity appears in two partitions.
    explicit : mapping, optional
        Row positions under the keys "fit", "select" and "report", to validate instead of splitting.
    shares : mapping, optional
        Relative sizes under the same keys. The default is 0.6, 0.2 and 0.2.
    gap_days : float
        The number of days left out between consecutive partitions. Requires `date`.
    seed : int
        The non-negative seed of the split.

    Returns
    -------
    Partitions
        The row positions, in `fit`, `select` and `report`.

    Raises
    ------
    InputError
        If an argument is invalid or has no effect, or the `explicit` partitions overlap.
    """
    raise_if_split_arguments_unused(date, date_format, gap_days, shares, explicit)
    placeholder_features = np.arange(len(y), dtype=float).reshape(-1, 1) % 2
    dataset, *_ = build_dataset(
        placeholder_features, y, {"date_format": date_format}, date=date, group=group
    )
    if explicit is not None:
        if gap_days:
            raise InputError("`gap_days` has no effect with `explicit`.")
        return validate_partitions(dataset, explicit)
    return split_partitions(dataset, validate_settings(Shares, dict(shares or {})), seed, gap_days)


def raise_if_split_arguments_unused(
    date: Any, date_format: str | None, gap_days: float, shares: Any, explicit: Any
) -> None:
    """Raise `InputError` for an argument that would have no effect on the partitions."""
    for name, value in {"date_format": date_format, "gap_days": gap_days}.items():
        if value and date is None:
            raise InputError(f"`{name}` has no effect without `date`.")
    if shares is not None and explicit is not None:
        raise InputError("`shares` has no effect when the partitions are given explicitly.")


def split_partitions(dataset: Dataset, shares: Shares, seed: int, gap_days: float) -> Partitions:
    """Split `dataset` into partitions of the relative sizes `shares`."""
    if seed < 0:
        raise InputError(f"The seed must be 0 or more, not {seed}.")
    row_split = split_dataset(dataset, shares.model_dump(), seed, gap_days)
    roles = [role for role in ("date", "group") if getattr(dataset, role) is not None]
    method = " and ".join(roles) or "stratified"
    return Partitions(**row_split.parts, method=method, left_out=row_split.excluded_row_count)


def validate_partitions(dataset: Dataset, partitions: Partitions | Mapping[str, Any]) -> Partitions:
    """Return user-supplied `partitions` as `Partitions`.

    Raises `InputError` unless each lists distinct valid indices, has both classes and passes the
    leak guard.
    """
    method, partitions = (
        (partitions.method, partitions.parts)
        if isinstance(partitions, Partitions)
        else ("explicit", partitions)
    )
    if not isinstance(partitions, Mapping) or set(partitions) != set(PARTS):
        raise InputError("Explicit partitions need exactly the keys fit, select and report.")
    parts = {}
    for name in PARTS:
        indices = np.asarray(partitions[name])
        is_index_array = indices.ndim == 1 and indices.dtype.kind in "iu" and len(indices) > 0
        if not is_index_array or indices.min() < 0 or indices.max() >= len(dataset):
            raise InputError(f"The {name} part must list positions from 0 to {len(dataset) - 1}.")
        parts[name] = np.unique(indices).astype(np.int64)
        if len(parts[name]) < len(indices):
            raise InputError(f"The {name} part lists a row twice. List each row once.")
        if np.ptp(dataset.y[indices].astype(int)) == 0:
            raise InputError(f"The {name} part needs both positives and negatives.")
    try:
        LeakGuard(dataset, parts)
    except LeakError as error:
        raise InputError(f"{error} The partitions must be disjoint.") from None
    return Partitions(**parts, method=method, left_out=len(dataset) - sum(map(len, parts.values())))


@dataclass(frozen=True, eq=False)
class SelectionDesign:
    """The training and prediction rows of every fit that precedes the evaluation on Report.

    A round trains the grid and scores it on held-out rows. Holdout selection has one round, from
    Fit to Select. Nested cross-validation has one round per fold of Fit ∪ Select.

    A cross-fit trains the ceiling without some folds and predicts them, to produce soft targets.
    If `nested`, it leaves out two folds, so that a round's soft target for a row comes from fits
    that were trained on neither that row nor the round's held-out fold.

    With dates, the nested rounds are `forward_rounds`, each validated on later rows. Each has its
    own cross-fits within its training rows. The final refit counts as one additional round.
    """

    partitions: Partitions
    nested: bool
    fold_of_row: np.ndarray  # fold index of each row of `before_report`
    seed: int
    # Per round, the training and held-out indices into `before_report`.
    forward_rounds: tuple[tuple[np.ndarray, np.ndarray], ...] = ()

    @property
    def rounds(self) -> range:
        return range(len(self.forward_rounds) or (self.fold_count if self.nested else 1))

    @property
    def method(self) -> str:
        if not self.nested:
            return "holdout"
        return "nested cross-validation" + " forward in time" * bool(self.forward_rounds)

    @property
    def fold_count(self) -> int:
        return int(self.fold_of_row.max()) + 1

    @property
    def train_parts(self) -> tuple[str, ...]:
        return BEFORE_REPORT if self.nested else ("fit",)

    @property
    def held_out_parts(self) -> tuple[str, ...]:
        return BEFORE_REPORT if self.nested else ("select",)

    @property
    def before_report(self) -> np.ndarray:
        """The row indices of Fit, followed by those of Select."""
        return np.concatenate([self.partitions.fit, self.partitions.select])

    def get_round_indices(self, round_index: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the training and held-out row indices of round `round_index`."""
        if self.forward_rounds:
            train, held_out = self.forward_rounds[round_index]
            return self.before_report[train], self.before_report[held_out]
        if self.nested:
            return self.get_cross_fit_indices((round_index,))
        return self.partitions.fit, self.partitions.select

    def list_cross_fits(self, round_index: int | None = None) -> list[tuple[int, ...]]:
        """Return the cross-fits that give the soft targets of a round; None means the final refit.

        Each is identified by its left-out folds or, with `forward_rounds`, by (fold, round index).
        """
        if self.forward_rounds:
            round_index = len(self.forward_rounds) if round_index is None else round_index
            past_folds = self.fold_of_row[self._get_past_indices(round_index)]
            return [(fold, round_index) for fold in np.unique(past_folds).tolist()]
        fold_sets = combinations(range(self.fold_count), 2 if self.nested else 1)
        return [
            left_out_folds
            for left_out_folds in fold_sets
            if round_index is None or not self.nested or round_index in left_out_folds
        ]

    def get_cross_fit_indices(self, left_out: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        """Return the training and prediction row indices of the cross-fit `left_out`."""
        if self.forward_rounds:
            fold, round_index = left_out
            past = self._get_past_indices(round_index)
            rows, predicted = self.before_report[past], self.fold_of_row[past] == fold
            return rows[~predicted], rows[predicted]
        rows, predicted = self.before_report, np.isin(self.fold_of_row, left_out)
        is_training = ~predicted
        if not self.nested:
            is_training[len(self.partitions.fit) :] = False
        return rows[is_training], rows[predicted]

    def _get_past_indices(self, round_index: int) -> np.ndarray | slice:
        """Return the training indices of a forward round; all rows for the final refit."""
        if round_index < len(self.forward_rounds):
            return self.forward_rounds[round_index][0]
        return slice(None)


def build_selection_design(
    dataset: Dataset, parts: Partitions, settings: WhiteboxSettings, seed: int, gap_days: float = 0
) -> SelectionDesign:
    """Return the design for `parts`: nested if Select has fewer than `min_select_events` events."""

    def get_groups(rows: np.ndarray) -> np.ndarray | None:
        return None if dataset.group is None else dataset.group[rows]

    select_events = dataset.y[parts.select].sum()
    nested = bool(select_events < settings.min_select_events)
    before_report = np.r_[parts.fit, parts.select]
    forward: tuple[tuple[np.ndarray, np.ndarray], ...] = ()
    if nested and dataset.date is not None:
        y = dataset.y[before_report]
        forward = tuple(
            iter_forward_folds(
                y, dataset.date[before_report], get_groups(before_report), gap_days=gap_days
            )
        )
        # Select is also out of time, so forward rounds help only if they hold out more events.
        held_out_events = sum(y[held_out].sum() for _, held_out in forward)
        nested = bool(held_out_events > select_events)
        if not nested:
            forward = ()
    rows = before_report if nested else parts.fit
    folds = make_inner_folds(
        dataset.y[rows], get_groups(rows), settings.cross_fits, derive_seed(seed, "folds")
    )
    if nested and len(folds) < 3:
        raise InputError(
            "Nested cross-validation needs three entities. Use a finer `group`.",
            config_keys=["group"],
        )
    # Without nesting, no cross-fit trains on Select, so each predicts a share of it for the final
    # refit.
    fold = (np.arange(len(parts.fit) + len(parts.select)) % len(folds)).astype(np.int8)
    for fold_index, (_, held_out) in enumerate(folds):
        fold[held_out] = fold_index
    return SelectionDesign(parts, nested, fold, seed, forward)
