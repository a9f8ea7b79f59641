"""Compares the distribution of each input with its training distribution."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from math import nan
from typing import Any

import numpy as np

from distbench.core.values import format_exact_number
from distbench.metrics.estimates import Estimate, compute_jackknife_variance
from distbench.metrics.stability import StabilityIndex, compute_psi
from distbench.model.columns import Columns
from distbench.model.inputs import Contract, InputSpec, Profile

_RARE_LEVEL_SHARE = 0.01  # rarer levels share one bin, because separate bins would be mostly noise
_ROUNDING_TOLERANCE = 1e-5  # of the shares stored in a model file


@dataclass(frozen=True, eq=False)
class InputBins:
    """The bins of one input, from its training profile.

    The last bin holds missing values. Unseen levels or special codes come just before it.
    """

    column: InputSpec
    profile: Profile

    @classmethod
    def list_for_contract(cls, contract: Contract) -> list[InputBins]:
        """Return the bins of each input of `contract` that has a training distribution.

        A one-row profile is not a distribution: it only lists the levels that SQL rules name.
        """
        inputs = contract.inputs.values()
        return [
            cls(column, column.profile)
            for column in inputs
            if column.profile and column.profile.rows > 1
        ]

    @property
    def real_share(self) -> float:
        """The share of training rows that hold a number other than a special code."""
        profile = self.profile
        share = 1 - profile.missing - sum(share for _, share in profile.special_shares)
        return share if share > _ROUNDING_TOLERANCE else 0.0

    def compute_fine_bins(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the upper edges and the training shares of the bins between all quantiles."""
        points = sorted({*self.profile.quantiles, *self.profile.tail_quantiles})
        return np.array([value for value, _ in points]), self._compute_bin_shares(points)

    def _compute_bin_shares(self, points: Sequence[tuple[float, float]]) -> np.ndarray:
        shares = np.diff(
            [0, *(cumulative_share for _, cumulative_share in points), self.real_share]
        )
        return shares * (shares > _ROUNDING_TOLERANCE)

    @cached_property
    def reference_shares(self) -> np.ndarray:
        """The share of each bin in training."""
        profile = self.profile
        if self.column.kind != "category":
            special_shares = [share for _, share in profile.special_shares]
            real_shares = self._compute_bin_shares(profile.quantiles)
            return np.r_[real_shares, special_shares, profile.missing]
        common = [profile.levels[text] for text in self._common_levels]
        rare = sum(share for share in profile.levels.values() if share < _RARE_LEVEL_SHARE)
        return np.array([*common, rare, profile.other, profile.missing])

    @property
    def names(self) -> list[str]:
        """The display name of each bin."""
        if self.column.kind == "category":
            return [*self._common_levels, "(rare)", "(unseen)", "(missing)"]
        values = [value for value, _ in self.profile.quantiles]
        if self.column.kind == "flag" and values in ([0], [0, 1]):
            return [*(*self.column.spelling.flag, "(other)")[: len(values) + 1], "(missing)"]
        edges = [
            format_exact_number(float(f"{value:.6g}"), self.column.spelling.percent)
            for value in values
        ]
        inner = [f"over {low} to {high}" for low, high in pairwise(edges)]
        ranges = [f"up to {edges[0]}", *inner, f"over {edges[-1]}"] if edges else ["any number"]
        codes = [f"code {format_exact_number(code)}" for code, _ in self.profile.special_shares]
        return [*ranges, *codes, "(missing)"]

    def assign_bins(self, columns: Columns) -> np.ndarray:
        """Return the bin index of this input for each row of `columns`."""
        bin_count = len(self.reference_shares)
        if self.column.kind == "category":
            codes, levels = columns.get_codes(self.column.name)
            index_by_level: dict[str | None, int] = dict.fromkeys(
                self.profile.levels, bin_count - 3
            )
            index_by_level |= {
                text: exceeded_edges for exceeded_edges, text in enumerate(self._common_levels)
            } | {None: bin_count - 1}
            return np.array([index_by_level.get(text, bin_count - 2) for text in levels])[codes]
        values = columns.get_numbers(self.column.name)
        exceeded_edges = np.add.reduce(
            (values > self._edges[:, None]).view(np.uint8), dtype=np.uint8
        )
        bin_index = exceeded_edges.astype(np.intp)
        for index, (code, _) in enumerate(self.profile.special_shares, len(self._edges) + 1):
            bin_index[values == code] = index
        bin_index[np.isnan(values)] = bin_count - 1
        return bin_index

    @cached_property
    def _common_levels(self) -> list[str]:
        return [text for text, share in self.profile.levels.items() if share >= _RARE_LEVEL_SHARE]

    @cached_property
    def _edges(self) -> np.ndarray:
        return widen_edges([value for value, _ in self.profile.quantiles])


def widen_edges(values: Sequence[float] | np.ndarray) -> np.ndarray:
    """Return edges raised so that a value on an edge stays in its bin after a cast to float32."""
    edges = np.array(values, float)
    with np.errstate(over="ignore"):
        return np.where(edges % 1 == 0, edges, np.maximum(edges, edges.astype(np.float32)))


@dataclass(frozen=True, eq=False)
class DistributionShift:
    """The reference and current distribution of one input or of the score, over the same `bins`."""

    name: str
    bins: list[str]
    reference_shares: np.ndarray
    reference_row_count: float
    current_shares: np.ndarray
    current_row_count: float
    # "missing" and "unseen" bins, counted from the end; empty for the score
    gap_bins: tuple[str, ...]
    effect: float = nan

    @property
    def psi(self) -> StabilityIndex:
        return compute_psi(
            self.reference_shares,
            self.reference_row_count,
            self.current_shares,
            self.current_row_count,
        )

    def apply_design_effect(self, bucket_cases: np.ndarray) -> DistributionShift:
        """Divide both row counts by the bins' mean design effect (the Rao-Scott correction).

        `bucket_cases` holds the current cases by bin and jackknife bucket.
        """
        bucket_sizes = bucket_cases.sum(axis=0)
        cases = bucket_cases[bucket_cases.any(axis=1)]
        if len(cases) < 2:
            return self
        shares = cases.sum(axis=1) / bucket_sizes.sum()
        deviations = cases - np.outer(shares, bucket_sizes)
        residuals = deviations[:, bucket_sizes > 0] / bucket_sizes.sum()
        relative_variance = sum(
            compute_jackknife_variance(residual) / share
            for residual, share in zip(residuals, shares, strict=True)
        )
        design_effect = max(relative_variance * self.current_row_count / (len(cases) - 1), 1)
        return replace(
            self,
            reference_row_count=self.reference_row_count / design_effect,
            current_row_count=self.current_row_count / design_effect,
        )

    def estimate_gap_shares(self) -> dict[str, tuple[Estimate, Estimate]]:
        """Return the reference and current shares of missing and of unseen values."""
        return {
            name: (
                Estimate(float(self.reference_shares[-offset]), size=self.reference_row_count),
                Estimate(float(self.current_shares[-offset]), size=self.current_row_count),
            )
            for offset, name in enumerate(self.gap_bins, 1)
        }

    def to_row(self) -> dict[str, Any]:
        """Return the row of the `drift` table, which names the bin that changed most."""
        changes = np.abs(np.sqrt(self.current_shares) - np.sqrt(self.reference_shares))
        bin_index = int(changes.argmax())
        row: dict[str, Any] = {"feature": self.name, **self.psi.to_columns("psi")}
        row |= dict.fromkeys(["missing_then", "missing", "unseen_then", "unseen"], nan)
        for name, (reference, current) in self.estimate_gap_shares().items():
            row |= {f"{name}_then": reference.value, name: current.value}
        row |= {
            "bin": self.bins[bin_index],
            "bin_then": self.reference_shares[bin_index],
            "bin_now": self.current_shares[bin_index],
        }
        return row | {"effect": self.effect}

    def to_bin_rows(self) -> Iterable[dict[str, Any]]:
        """Yield a row of the `bins` table for each non-empty bin."""
        for name, reference, current in zip(
            self.bins, self.reference_shares, self.current_shares, strict=True
        ):
            if reference or current:
                yield {"feature": self.name, "bin": name, "then": reference, "now": current}


def build_input_shift(
    bins: InputBins, cases: np.ndarray, effect: float, row_count: float
) -> DistributionShift:
    """Return an input's shift from the `cases` in each bin and the effective `row_count`."""
    current_shares = cases / cases.sum()
    gap_bins = ("missing", "unseen") if bins.column.kind == "category" else ("missing",)
    return DistributionShift(
        bins.column.name,
        bins.names,
        bins.reference_shares,
        bins.profile.rows,
        current_shares,
        row_count,
        gap_bins,
        effect,
    )
