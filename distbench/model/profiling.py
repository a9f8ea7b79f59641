"""Builds a model's input contract from its training rows."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from distbench.core.values import (
    SourceMetadata,
    ValueFormat,
    find_ambiguous_levels,
    to_equivalence_key,
)
from distbench.model.columns import Columns
from distbench.model.inputs import Contract, InputKind, InputSpec, Profile

# Model files are shared, and a rare level of a high-cardinality column may be personal data.
MAX_LEVELS = 100
MIN_LEVEL_ROWS = 5
_QUANTILES = np.arange(1, 20) / 20
_TAIL_SHARES = 0.05 / 2 ** (np.arange(1, 15) / 2)  # from 3.5% down to 0.04%
_SHARE_DIGITS = 6


def profile_inputs(
    model_levels: Mapping[str, Collection[str] | None],
    X: pd.DataFrame,
    weight: np.ndarray,
    origin: SourceMetadata,
) -> Contract:
    """Return the contract of a model that was fitted on the rows `X` with case weights `weight`.

    `model_levels` maps each input to the levels that the model lists, or to None if it is numeric.
    `origin` provides the value formats and the table's metadata.
    """
    columns, inputs = Columns(X), []
    for name, levels in model_levels.items():
        value_format = origin.value_formats.get(name, ValueFormat())
        if levels is None:
            profile = _profile_numbers(columns.get_numbers(name), weight, value_format.special)
            kind: InputKind = "flag" if value_format.flag else "number"
            inputs.append(InputSpec(name, kind, value_format, profile))
            continue
        codes, code_levels = columns.get_codes(name)
        colliding_levels = (
            value_format.twins
            if name in origin.value_formats
            else find_ambiguous_levels(filter(None, code_levels))
        )
        profile = _profile_levels(codes, code_levels, weight, levels, colliding_levels)
        category_format = ValueFormat(exact_name=value_format.exact_name)
        inputs.append(InputSpec(name, "category", category_format, profile))
    return Contract.from_inputs(inputs, origin)


def _profile_numbers(
    values: np.ndarray, weight: np.ndarray, special_codes: Collection[float]
) -> Profile:
    """Return the weighted profile of `values`, with `special_codes` excluded from the quantiles."""
    is_missing, total_weight = np.isnan(values), weight.sum()
    special_shares = tuple(
        (float(code), _round_share(weight[values == code].sum() / total_weight))
        for code in special_codes
    )
    missing_share = _round_share(weight[is_missing].sum() / total_weight)
    profile = Profile(len(values), missing_share, special_shares=special_shares)
    is_regular = ~is_missing & ~np.isin(values, list(special_codes))
    if not is_regular.any():
        return profile
    # With uniform weights, `sort` suffices, and is several times faster than `argsort`.
    if weight.min() == weight.max():
        sorted_values = np.sort(values[is_regular])
        cumulative_shares = np.arange(1, is_regular.sum() + 1) / len(values)
    else:
        order = np.flatnonzero(is_regular)[np.argsort(values[is_regular], kind="stable")]
        sorted_values = values[order]
        cumulative_shares = np.cumsum(weight[order]) / weight.sum()
    quantile_indices = np.searchsorted(cumulative_shares, _QUANTILES * cumulative_shares[-1])
    points = np.unique(sorted_values[quantile_indices]) + 0.0  # converts -0.0 to 0.0
    # If all quantiles equal the maximum, add the next lower value to detect a downward shift.
    if points[0] == sorted_values[-1] > sorted_values[0]:
        points = np.r_[sorted_values[np.searchsorted(sorted_values, points[0]) - 1], points]
    tail_points = np.setdiff1d(_select_tail_points(sorted_values, cumulative_shares), points)
    return replace(
        profile,
        quantiles=_attach_shares(points, sorted_values, cumulative_shares),
        tail_quantiles=_attach_shares(tail_points, sorted_values, cumulative_shares),
    )


def _select_tail_points(sorted_values: np.ndarray, cumulative_shares: np.ndarray) -> np.ndarray:
    """Select quantiles in both tails, and the value below each tie that spans two quantiles."""
    tails = _TAIL_SHARES[_TAIL_SHARES * len(sorted_values) >= MIN_LEVEL_ROWS]
    levels = np.r_[tails, _QUANTILES, 1 - tails] * cumulative_shares[-1]
    points, counts = np.unique(
        sorted_values[np.searchsorted(cumulative_shares, levels)], return_counts=True
    )
    tie_starts = np.searchsorted(sorted_values, points[counts > 1])
    return np.r_[points, sorted_values[tie_starts[tie_starts > 0] - 1]] + 0.0


def _attach_shares(
    points: np.ndarray, sorted_values: np.ndarray, cumulative_shares: np.ndarray
) -> tuple[tuple[float, float], ...]:
    """Return `(value, cumulative share)` for each finite value in `points`."""
    points = points[np.isfinite(points)]
    shares = cumulative_shares[np.searchsorted(sorted_values, points, side="right") - 1]
    return tuple(zip(points.tolist(), map(_round_share, shares), strict=True))


def _profile_levels(
    codes: np.ndarray,
    code_levels: list[str | None],
    weight: np.ndarray,
    model_levels: Collection[str],
    colliding_levels: Collection[str],
) -> Profile:
    """Return the weighted profile of a categorical column, where row i has `code_levels[codes[i]]`.

    It records the most frequent levels, all `model_levels`, and those `colliding_levels` that
    would otherwise be confused with a recorded level or with a missing value.
    """
    level_indices, levels = pd.factorize(pd.Index(code_levels, dtype="str"), sort=True)
    level_indices = level_indices[codes] + 1  # 0 is missing
    row_counts = np.bincount(level_indices, minlength=len(levels) + 1)[1:]
    shares = np.bincount(level_indices, weight, len(levels) + 1) / weight.sum()
    common_indices = np.argsort(-row_counts, kind="stable")[:MAX_LEVELS]
    if len(levels) > MAX_LEVELS:
        common_indices = common_indices[row_counts[common_indices] >= MIN_LEVEL_ROWS]
    recorded_levels = {*levels[common_indices], *model_levels}
    keys = {to_equivalence_key(text) for text in recorded_levels}
    recorded_levels |= {
        text for text in colliding_levels if text == "NA" or to_equivalence_key(text) in keys
    }
    level_shares = pd.Series(shares[1:], levels)
    recorded_shares = level_shares.reindex(sorted(recorded_levels), fill_value=0.0)
    return Profile(
        len(codes),
        _round_share(shares[0]),
        {str(text): _round_share(level_share) for text, level_share in recorded_shares.items()},
        _round_share(level_shares[~levels.isin(recorded_levels)].sum()),
    )


def _round_share(share: float) -> float:
    """Round `share`, so that floating-point noise cannot change the hash of the model file."""
    return float(f"{share:.{_SHARE_DIGITS}g}")
