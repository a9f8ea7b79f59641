"""The checks of one input against its training profile: blanks, scale and levels."""

from abc import ABC, abstractmethod
from math import sqrt
from typing import ClassVar

import numpy as np

from distbench.model.batch_validation.block_counts import (
    BLOCK_ROW_COUNT,
    MIN_ROWS,
    SIGNIFICANCE,
    BlockCounter,
    BlockSummary,
    compute_upper_share,
    is_above_share,
    scale_odds,
)
from distbench.model.batch_validation.magnitude_tails import MagnitudeTail, find_magnitude_tails
from distbench.model.columns import Columns
from distbench.model.inputs import InputSpec, Profile

# Odds ratios between a batch's share of outliers and the training share.
_DRIFT_ODDS_RATIO = 3.0
_STABLE_ODDS_RATIO = 1.25
_SCREENING_ODDS_RATIO = 1.1

_NEW_LEVEL_SHARE = 0.1  # new levels with up to this share are ordinary drift

type _Masks = tuple[np.ndarray, np.ndarray, np.ndarray]


def create_checks(column: InputSpec) -> list[InputCheck]:
    """Return the checks that apply to `column`, from the most general to the most specific."""
    profile = column.profile
    # Rules in a .sql file may list levels in a placeholder profile, but have no training rows.
    if profile is None or profile.rows == 1:
        return [UnprofiledBlankCheck(column, Profile(1, 0.0))]
    checks: list[InputCheck] = [BlankCheck(column, profile)]
    if column.kind == "category":
        checks.append(LevelCheck(column, profile))
    else:
        tails = find_magnitude_tails(profile, column.spelling.special)
        checks += [ScaleCheck(column, profile, tail) for tail in tails]
    return checks


class InputCheck(ABC):
    """Counts one kind of outlier in one input. `expected_share` is their share in training."""

    # The share of a block's regular values that must have become extreme for it to be anomalous.
    anomalous_share: ClassVar[float]

    def __init__(self, column: InputSpec, profile: Profile, expected_share: float) -> None:
        self.column, self.profile, self.expected_share = column, profile, expected_share
        self.counter = BlockCounter(expected_share + self.anomalous_share * (1 - expected_share))

    @abstractmethod
    def compute_masks(self, columns: Columns, stride: int) -> _Masks:
        """Return the arguments of `BlockCounter.add_masks` for every `stride`-th row."""

    @abstractmethod
    def describe_outliers(self, summary: BlockSummary) -> str:
        """Return a sentence that compares the batch with training."""

    def add_rows(self, columns: Columns) -> None:
        self.counter.add_masks(*self.compute_masks(columns, 1))

    def can_skip_full_count(self, columns: Columns, stride: int) -> bool:
        """Return whether every `stride`-th row shows that counting all rows is unnecessary."""
        if self.column.kind == "category":
            return False
        masks = self.compute_masks(columns, stride)
        value_count, outlier_count, extreme_count = (int(np.count_nonzero(mask)) for mask in masks)
        max_share = scale_odds(self.expected_share, _SCREENING_ODDS_RATIO)
        return extreme_count == 0 or outlier_count <= value_count * max_share

    def describe_error(self) -> str | None:
        """Return an error message if a block is anomalous and the total exceeds the tolerance."""
        summary = self.counter.summarize_blocks()
        if summary.anomalous_block_count and self.is_above_tolerance(summary):
            return self.describe_outliers(summary) + _describe_location(summary)
        return None

    def describe_warning(self) -> str | None:
        """Return a warning message if the outliers exceed ordinary drift, else None."""
        summary = self.counter.summarize_blocks()
        if summary.anomalous_block_count:
            is_unusual = self.is_above_odds(summary.outlier_count, summary, _STABLE_ODDS_RATIO)
        else:
            is_unusual = self.is_above_odds(summary.extreme_count, summary, _DRIFT_ODDS_RATIO)
        return self.describe_outliers(summary) if is_unusual else None

    def is_above_tolerance(self, summary: BlockSummary) -> bool:
        return self.is_above_odds(summary.outlier_count, summary, _DRIFT_ODDS_RATIO)

    def is_above_odds(self, count: int, summary: BlockSummary, odds_ratio: float) -> bool:
        """Return whether `count` significantly exceeds `odds_ratio` times the training odds."""
        share = scale_odds(compute_upper_share(self.expected_share, self.profile.rows), odds_ratio)
        return is_above_share(count, summary.value_count, share)


class BlankCheck(InputCheck):
    """An outlier is a missing value."""

    anomalous_share = 0.25

    def __init__(self, column: InputSpec, profile: Profile) -> None:
        super().__init__(column, profile, profile.missing)

    def compute_masks(self, columns: Columns, stride: int) -> _Masks:
        if self.column.kind == "category":
            codes, levels = columns.get_codes(self.column.name)
            is_blank = np.array([level is None for level in levels])[codes[::stride]]
        else:
            is_blank = np.isnan(columns.get_numbers(self.column.name)[::stride])
        return np.ones_like(is_blank), is_blank, is_blank

    def is_above_tolerance(self, summary: BlockSummary) -> bool:
        share = self.profile.missing + 1 / self.profile.rows
        return _is_all_outliers(summary, share) or super().is_above_tolerance(summary)

    def describe_outliers(self, summary: BlockSummary) -> str:
        is_all = summary.outlier_count == summary.value_count
        count = "all" if is_all else f"{summary.outlier_count:,} of"
        return (
            f"Column {self.column.name!r} is blank in {count} {summary.value_count:,} rows, but "
            f"was in {self.profile.missing:.1%} of the training rows."
        )


class UnprofiledBlankCheck(BlankCheck):
    """With no training share to compare with, only a wholly blank input is an error."""

    def describe_error(self) -> str | None:
        summary = self.counter.summarize_blocks()
        if summary.outlier_count == summary.value_count >= MIN_ROWS:
            return f"Column {self.column.name!r} is blank in all {summary.value_count:,} rows."
        return None

    def describe_warning(self) -> None:
        return None


class ScaleCheck(InputCheck):
    """An outlier lies in one `MagnitudeTail`.

    Zeros and special codes are not counted, because a change of unit leaves them as they are.
    """

    anomalous_share = 0.45

    def __init__(self, column: InputSpec, profile: Profile, tail: MagnitudeTail) -> None:
        super().__init__(column, profile, tail.share)
        self._tail = tail

    def compute_masks(self, columns: Columns, stride: int) -> _Masks:
        values = columns.get_numbers(self.column.name)[::stride]
        magnitudes = np.abs(values)
        is_counted = magnitudes > 0
        if special := self.column.spelling.special:
            is_counted &= ~np.isin(values, special)
        is_beyond = np.greater if self._tail.is_upper else np.less
        is_outlier = is_counted & is_beyond(magnitudes, self._tail.bound)
        return is_counted, is_outlier, is_outlier & is_beyond(magnitudes, self._tail.extreme_bound)

    def is_above_tolerance(self, summary: BlockSummary) -> bool:
        # Drift adds outliers near the bound, whereas a change of unit adds extreme values.
        excess_count = summary.outlier_count - self.expected_share * summary.value_count
        if summary.extreme_count < excess_count / 2:
            return False
        # If the other blocks have their own outliers, sorting did not produce the anomalous ones.
        other_block_count = summary.block_count - summary.anomalous_block_count
        is_unsorted = summary.mixed_block_count > other_block_count / 2
        odds_ratio = _STABLE_ODDS_RATIO if is_unsorted else _DRIFT_ODDS_RATIO
        return self.is_above_odds(summary.outlier_count, summary, odds_ratio)

    def describe_outliers(self, summary: BlockSummary) -> str:
        tail = self._tail
        side = "above" if tail.is_upper else "below"
        return (
            f"Column {self.column.name!r} is on another scale: {summary.extreme_count:,} of "
            f"{summary.value_count:,} nonzero values are {side} {tail.extreme_bound:.3g} in "
            f"magnitude, and the training median was {tail.median:.3g}. Its unit, percent sign or "
            "decimal mark may have changed."
        )


class LevelCheck(InputCheck):
    """An outlier is a level that the profile does not list."""

    anomalous_share = 0.9

    def __init__(self, column: InputSpec, profile: Profile) -> None:
        # The Good-Turing estimate: levels that occurred once tell how often a level is new.
        singleton_count = sum(0 < share * profile.rows < 1.5 for share in profile.levels.values())
        unlisted_share = profile.other + (singleton_count + 1) / profile.rows
        self._unseen_share = min(unlisted_share / max(1 - profile.missing, SIGNIFICANCE), 1.0)
        self._has_na_level = False
        self._examples: list[str] = []
        drift_share = _NEW_LEVEL_SHARE * (1 - self._unseen_share)
        super().__init__(column, profile, self._unseen_share + drift_share)

    def compute_masks(self, columns: Columns, stride: int) -> _Masks:
        codes, levels = columns.get_codes(self.column.name)
        is_present = np.array([level is not None for level in levels])
        is_unseen = is_present & [level not in self.profile.levels for level in levels]
        unseen_rows = is_unseen[codes[::stride]]
        return is_present[codes[::stride]], unseen_rows, unseen_rows

    def add_rows(self, columns: Columns) -> None:
        super().add_rows(columns)
        _, levels = columns.get_codes(self.column.name)
        self._has_na_level |= "NA" in levels
        unseen = (level for level in levels if level and level not in self.profile.levels)
        self._examples = list(dict.fromkeys([*self._examples, *unseen]))[:3]

    def describe_error(self) -> str | None:
        name, profile, row_count = self.column.name, self.profile, self.counter.row_count
        summary = self.counter.summarize_blocks()
        if _is_all_outliers(summary, self._unseen_share):
            common_levels = sorted(profile.levels, key=lambda level: -profile.levels[level])[:3]
            return (
                f"Column {name!r} holds only values that the model does not know, such as "
                f"{_quote_levels(self._examples)}; training had "
                f"{_quote_levels(common_levels) or 'others'}."
            )
        na_share, blank_count = profile.levels.get("NA", 0.0), row_count - summary.value_count
        if (
            not self._has_na_level
            and row_count > blank_count > row_count * (profile.missing + na_share / 2)
            and _is_improbable(1 - na_share, row_count)
        ):
            return (
                f"Column {name!r} has blanks but never the code 'NA', which {na_share:.1%} of the "
                "training rows had. pandas reads it as blank, unless `keep_default_na=False`."
            )
        return super().describe_error()

    def describe_warning(self) -> str | None:
        # If the profile lists only the commoner levels, some rows are expected outside them.
        summary, row_count = self.counter.summarize_blocks(), self.counter.row_count
        expected = self.profile.other * row_count
        margin = 5 * sqrt(expected * (1 + row_count / self.profile.rows))
        return (
            self.describe_outliers(summary) if summary.outlier_count > expected + margin else None
        )

    def describe_outliers(self, summary: BlockSummary) -> str:
        description = "never seen in training"
        if self.profile.other:
            description = f"rare or {description}, when {self.profile.other:.1%} were rare"
        return (
            f"Column {self.column.name!r} has, in {summary.outlier_count:,} of "
            f"{self.counter.row_count:,} rows, values that were {description}, such as "
            f"{_quote_levels(self._examples)}."
        )


def _is_all_outliers(summary: BlockSummary, share: float) -> bool:
    """Return whether every value is an outlier, and their training `share` makes it improbable."""
    is_all = summary.outlier_count == summary.value_count
    return is_all and _is_improbable(share, summary.value_count)


def _is_improbable(probability: float, row_count: int) -> bool:
    return row_count >= MIN_ROWS and min(probability, 1.0) ** row_count < SIGNIFICANCE


def _describe_location(summary: BlockSummary) -> str:
    if not summary.first_anomalous_block:
        return ""
    row_index = summary.first_anomalous_block * BLOCK_ROW_COUNT
    return f" The first affected block starts at row {row_index:,}."


def _quote_levels(levels: list[str]) -> str:
    return ", ".join(repr(level[:40]) for level in levels)
