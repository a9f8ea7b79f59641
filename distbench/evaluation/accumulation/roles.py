"""Parses the outcome, date, weight, amount and entity of new rows, chunk by chunk."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from distbench.core.errors import InputError
from distbench.core.values import ValueFormat, match_column_names, to_level
from distbench.data.read.column_names import find_column, find_target
from distbench.data.roles.dates import AmbiguousDateError, add_default_origin, to_dates
from distbench.data.roles.labels import FALSE_LABELS, TRUE_LABELS, normalize_label
from distbench.evaluation.metric_sums import NEGATIVE, POSITIVE, UNKNOWN, assign_buckets
from distbench.evaluation.settings import MAX_MAGNITUDE, EvaluationSettings
from distbench.model.columns import Columns
from distbench.model.inputs import Contract, InputSpec

_TIME_SUFFIX = r"(T|,? +|:)\d\d?:\d\d.*$"
_ISO_DAY = r"\d{4}-\d\d-\d\d[T ]?"
_MAX_AMBIGUOUS_ROWS = 1_000_000  # rows buffered while the date format is ambiguous


@dataclass(frozen=True, eq=False)
class ParsedChunk:
    """A chunk of raw rows with its parsed role columns. It does not depend on the model."""

    frame: pd.DataFrame
    outcome: np.ndarray
    weight: np.ndarray | None
    amount: np.ndarray | None
    day: np.ndarray | None  # days since 1970-01-01
    bucket: np.ndarray | None  # jackknife bucket of each row's entity


class RoleReader:
    """Resolves the role columns among `column_names`, and parses them as training did.

    A column that `settings` names must exist. One that only `contract` records may be absent, and
    is then listed in `absent_roles`.
    """

    def __init__(
        self,
        contract: Contract,
        settings: EvaluationSettings,
        column_names: list[str],
        adapt_contract: Callable[[Contract], Contract],
    ) -> None:
        keys = contract.keys
        self._settings = settings
        self._column_names = column_names
        self.absent_roles: list[str] = []

        target = settings.target and find_target(settings, column_names)
        self.target = self._resolve_column("target", target, keys.get("target"))
        self.date = self._resolve_column("date", settings.date, keys.get("date"))
        self.weight = self._resolve_column("weight", settings.weight, keys.get("weight"))
        self.amount = self._resolve_column("amount", settings.amount, keys.get("amount"))
        self.group = self._resolve_column("group", settings.group, keys.get("group"))
        self.protected, self.absent_protected = self._resolve_protected(keys.get("protected", ()))
        missing_tokens = [*keys.get("missing", ()), *settings.missing]
        self.grouping_keys = {
            "categorical": [*keys.get("categorical", ()), *self._resolve_categorical()],
            "missing": missing_tokens,
            "decimal": settings.decimal or keys.get("decimal"),
        }
        if settings.labels_until and not self.date:
            raise InputError(
                "`labels_until` needs a `date` column.", config_keys=["labels_until", "date"]
            )

        self._missing_tokens = tuple(token.lower() for token in missing_tokens)
        default_format = ValueFormat(keys.get("decimal", "."), missing=self._missing_tokens)
        number_inputs = {
            name: contract.inputs.get(name, InputSpec(name, "number", default_format))
            for name in filter(None, (self.weight, self.amount))
        }
        self._number_contract = adapt_contract(Contract(number_inputs))
        self._positive_labels, self._negative_labels = _resolve_labels(contract, settings)

        is_training_date = self.date and match_column_names(keys.get("date", ""), [self.date])
        recorded_format = add_default_origin(keys.get("date_format")) if is_training_date else None
        self._date_format = settings.date_format or recorded_format
        is_detected = is_training_date and not self._date_format
        self._training_format = keys.get("detected_date_format") if is_detected else None
        self._seen_dates = pd.Index([], dtype="str")

    def _resolve_column(
        self, role: str, configured: str | None, recorded: str | None
    ) -> str | None:
        """Return the `configured` column of `role`, or else the `recorded` one if it exists."""
        if not configured and recorded and not match_column_names(recorded, self._column_names):
            self.absent_roles.append(f"{role} {recorded!r}")
            return None
        name = configured or recorded
        return name and find_column(name, self._column_names)

    def _resolve_protected(self, recorded: Sequence[str]) -> tuple[list[str], list[str]]:
        """Return the protected columns, and those of the `recorded` ones that are absent."""
        if configured := self._settings.protected:
            columns = [self._resolve_column("protected", name, None) for name in configured]
            absent = []
        else:
            columns = [self._resolve_column("protected column", None, name) for name in recorded]
            absent = [name for name in recorded if not match_column_names(name, self._column_names)]
        return list(dict.fromkeys(filter(None, columns))), absent

    def _resolve_categorical(self) -> list[str]:
        """Return the `categorical` columns. Raises InputError if one is not protected."""
        columns = [find_column(name, self._column_names) for name in self._settings.categorical]
        for name in set(columns) - set(self.protected):
            raise InputError(
                f"`categorical` names {name!r}, which is not a `protected` column.",
                config_keys=["categorical", "protected"],
            )
        return columns

    def read_chunks(self, frames: Iterable[pd.DataFrame]) -> Iterator[ParsedChunk]:
        """Yield each non-empty frame, parsed. Frames are buffered while dates are ambiguous."""
        pending_frames: list[pd.DataFrame] = []
        detection_error = None
        for frame in filter(len, frames):
            pending_frames.append(frame)
            try:
                day = self._parse_days(frame)
            except InputError as error:
                # 01/02/2026 is no longer ambiguous once a later row contains 13/02/2026.
                detection_error = error
                if not isinstance(error, AmbiguousDateError) and not self._training_format:
                    raise
                if sum(map(len, pending_frames)) > _MAX_AMBIGUOUS_ROWS:
                    yield from self._read_in_training_format(pending_frames, detection_error)
                    pending_frames, detection_error = [], None
                continue
            for pending in pending_frames[:-1]:
                yield self._parse_chunk(pending, self._parse_days(pending))
            yield self._parse_chunk(pending_frames.pop(), day)
            pending_frames, detection_error = [], None
        if detection_error:
            yield from self._read_in_training_format(pending_frames, detection_error)

    def _read_in_training_format(
        self, frames: list[pd.DataFrame], detection_error: InputError
    ) -> Iterator[ParsedChunk]:
        """Resolve ambiguous dates by the format that was detected in training, if there is one."""
        if not self._training_format:
            raise detection_error
        self._date_format, self._training_format = self._training_format, None
        return (self._parse_chunk(frame, self._parse_days(frame)) for frame in frames)

    def _parse_dates(self, name: str, texts: pd.Series) -> np.ndarray:
        """Parse `texts` of column `name`, in the training format until a value contradicts it."""
        if self._training_format:
            try:
                dates = to_dates(name, texts, self._training_format)
            except InputError:
                self._training_format = None
            else:
                to_dates(name, texts, None)  # raises while a later row could still contradict it
                return dates
        return to_dates(name, texts, self._date_format)

    def _parse_chunk(self, frame: pd.DataFrame, day: np.ndarray | None) -> ParsedChunk:
        """Parse the weight, amount, outcome and entity of `frame`, whose days are `day`."""
        columns = Columns(frame, self._number_contract)
        weight = amount = bucket = None
        if self.weight:
            weight = columns.get_numbers(self.weight)
            is_positive = np.isfinite(weight) & (weight > 0)
            _raise_if_invalid(frame, ~is_positive, self.weight, "weight above 0")
            is_extreme = (weight > MAX_MAGNITUDE) | (weight < 1 / MAX_MAGNITUDE)
            expected_range = f"weight between {1 / MAX_MAGNITUDE:g} and {MAX_MAGNITUDE:g}"
            _raise_if_invalid(frame, is_extreme, self.weight, expected_range)
        if self.amount:
            amount = columns.get_numbers(self.amount)
            amount = np.where(np.isfinite(amount) & (amount > 0), amount, 0.0)
            expected_range = f"amount up to {MAX_MAGNITUDE:g}"
            _raise_if_invalid(frame, amount > MAX_MAGNITUDE, self.amount, expected_range)
        outcome = np.full(len(frame), UNKNOWN)
        if self.target:
            mature_rows: np.ndarray | slice = slice(None)
            if day is not None and self._settings.labels_until:
                mature_rows = day <= np.datetime64(self._settings.labels_until).astype(int)
            codes, labels = pd.factorize(columns.get_raw_column(self.target).array[mature_rows])
            # A missing value has the code -1, which selects the last entry.
            outcome_by_code = np.array([*map(self._parse_outcome, labels.tolist()), UNKNOWN])
            outcome[mature_rows] = outcome_by_code[codes]
        if self.group:
            bucket = _assign_entity_buckets(columns.get_raw_column(self.group))
        return ParsedChunk(frame, outcome, weight, amount, day, bucket)

    def _parse_outcome(self, value: object) -> int:
        """Return POSITIVE, NEGATIVE or UNKNOWN for `value`. Raises InputError for a new label."""
        text = to_level(value)
        if text is None or text.lower() in self._missing_tokens:
            return UNKNOWN
        if (key := normalize_label(text)) in self._positive_labels:
            return POSITIVE
        if self._negative_labels is None or key in self._negative_labels:
            return NEGATIVE
        raise InputError(
            f"The target {self.target!r} holds {text!r:.60}, which is not a label of the model. "
            "If it means that the outcome is not known yet, list it under `missing`. "
            "Otherwise set `positive`, and all other labels count as negative.",
            config_keys=["missing", "positive"],
        )

    def _parse_days(self, frame: pd.DataFrame) -> np.ndarray | None:
        """Return each row's date in days since 1970-01-01, or None without a date column."""
        if not self.date:
            return None
        column = Columns(frame).get_raw_column(self.date)
        _raise_if_invalid(frame, column.isna().to_numpy(), self.date, "date")
        if column.dtype.kind == "M":
            timestamps = pd.DatetimeIndex(pa.array(column).to_pandas(date_as_object=False))
            return timestamps.tz_localize(None).to_numpy("datetime64[D]").astype(int)
        codes, distinct = self._factorize_days(column)
        text = pd.Index([to_level(value) for value in distinct.tolist()], dtype="str")
        _raise_if_invalid(frame, text.isna()[codes], self.date, "date")
        # Earlier dates determine the format of later ones, so keep an evenly spaced sample of them.
        all_texts = text.append(self._seen_dates)
        unique_texts = all_texts.unique()
        self._seen_dates = unique_texts[:: len(unique_texts) // 100 + 1]
        dates = self._parse_dates(self.date, all_texts.to_series(index=range(len(all_texts))))
        return dates.astype("datetime64[D]").astype(int)[codes]

    def _factorize_days(self, column: pd.Series) -> tuple[np.ndarray, pd.Index]:
        """Return the codes and distinct values of `column`, without the time of day.

        There are few distinct days, so parsing them is much faster than parsing timestamps.
        """
        if not pd.api.types.is_string_dtype(column) or re.search("%[HI]", self._date_format or ""):
            return pd.factorize(column)
        if re.fullmatch(_ISO_DAY, column.iloc[0][:11]):
            codes, days = pd.factorize(column.str.slice(0, 11))
            if days.str.fullmatch(_ISO_DAY).all():
                return codes, days.str.slice(0, 10)
        return pd.factorize(column.str.replace(_TIME_SUFFIX, "", regex=True))


def _assign_entity_buckets(column: pd.Series) -> np.ndarray:
    """Return each row's jackknife bucket, whatever the dtype of the entity ids in `column`.

    A row without an id is a separate entity.
    """
    codes, distinct = pd.factorize(column)
    names = np.array([*(to_level(value) or "" for value in distinct.tolist()), ""], dtype=object)
    has_no_id = (names == "")[codes]
    row_buckets = assign_buckets(column.index.to_numpy())
    return np.where(has_no_id, row_buckets, assign_buckets(names)[codes])


def _resolve_labels(
    contract: Contract, settings: EvaluationSettings
) -> tuple[frozenset[str], frozenset[str] | None]:
    """Return the positive and the negative labels. None means that all others are negative."""
    configured = settings.positive
    if configured is not None and not isinstance(configured, tuple):
        configured = (configured,)
    if configured:
        return _expand_equivalent_labels(configured), None
    positive_labels = _expand_equivalent_labels(contract.keys.get("positive") or TRUE_LABELS)
    negative = contract.negative if "positive" in contract.keys else "0"
    return positive_labels, None if negative is None else _expand_equivalent_labels([negative])


def _expand_equivalent_labels(labels: Iterable[object]) -> frozenset[str]:
    """Return the keys of `labels`, with all synonyms if they all mean true or all mean false.

    A spreadsheet converts true to 1. Among other labels, 1 is an ordinary code.
    """
    keys = frozenset(map(normalize_label, labels))
    return next((synonyms for synonyms in (TRUE_LABELS, FALSE_LABELS) if keys <= synonyms), keys)


def _raise_if_invalid(
    frame: pd.DataFrame, is_invalid: np.ndarray, column_name: str, expected: str
) -> None:
    """Raise InputError for the first row where `is_invalid`, naming the `expected` value."""
    if is_invalid.any():
        row_number = frame.index[is_invalid.argmax()] + 1
        raise InputError(
            f"Column {column_name!r} has no {expected} in data row {row_number:,}. "
            "Correct or remove such rows."
        )
