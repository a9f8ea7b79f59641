"""Builds the search pool: sampled real rows and synthetic neighbours, labelled by the teacher."""

from collections.abc import Sequence

import numpy as np

from distbench.data.dataset import Rows
from distbench.learners.constraints.special_codes import build_special_value_ranges
from distbench.learners.frontier.bins import (
    CODE_COUNT,
    SPECIAL_VALUE_CODE,
    CategoryBins,
    FeatureBins,
    NumberBins,
    build_column_bins,
    encode_rows,
    flag_ordered_features,
)
from distbench.learners.frontier.table import MIN_LIFT, MassTable
from distbench.learners.frontier.teacher import train_teacher
from distbench.training.cards.support import build_entity_support

_MAX_TEACHER_ROWS = 100_000
_MAX_FEATURES = 20
# Search time is proportional to rows × features, so narrow tables get more synthetic rows.
_MAX_SYNTHETIC_VALUES = 100_000
_MAX_SYNTHETIC_ROWS = 10_000
_LABEL_WEIGHT = 0.3  # weight of the observed label in the target; the teacher has the remainder
# Rows with no expected gain are sampled too, because covering them consumes budget.
_BASE_SAMPLING_WEIGHT = 0.3
_NEIGHBOUR_COUNT = 12
_BLOCK_ROWS = 200


def build_pool(rows: Rows, seed: int) -> MassTable | None:
    """Return the table that the search runs on, built from the generate `rows`.

    Returns None if no row has a gain, or if every column is constant.
    """
    if not rows.gain.any():
        return None
    rng = np.random.default_rng(seed)

    # Train the teacher on a sample that oversamples the rows with a gain.
    has_gain = rows.gain > 0
    balancing_weights = np.where(has_gain, 1 / has_gain.mean(), 1.0)
    teacher_row_indices, expansion = _sample_distinct_rows(
        balancing_weights, _MAX_TEACHER_ROWS, rng
    )
    weight = rows.weight[teacher_row_indices] * expansion
    unit_gain = (rows.gain / rows.weight)[teacher_row_indices]
    unit_gain /= unit_gain[unit_gain > 0].mean()
    bins, code_columns = _bin_features(rows, teacher_row_indices, unit_gain > 0)
    if not bins:
        return None
    codes = np.hstack(code_columns)
    group = None if rows.group is None else rows.group[teacher_row_indices]
    is_ordered = flag_ordered_features(bins)
    teacher, predicted = train_teacher(codes, is_ordered, unit_gain, weight, group, seed)

    # A share of each row's residual is added to its target, and to its synthetic rows' targets.
    correction = _LABEL_WEIGHT * (unit_gain - predicted)
    real_target = predicted + correction
    mean_target = np.average(real_target, weights=weight)
    sampling_weights = weight * (real_target / mean_target + _BASE_SAMPLING_WEIGHT)
    real_indices, expansion = _sample_distinct_rows(sampling_weights, 1500 + len(codes) // 4, rng)

    # Each synthetic row is a perturbation of a source row, along the line to a neighbour.
    importance = teacher.compute_feature_importance()
    top_features = np.sort(np.argsort(-importance, kind="stable")[:_MAX_FEATURES])
    synthetic_count = min(_MAX_SYNTHETIC_VALUES // len(top_features), _MAX_SYNTHETIC_ROWS)
    source_indices = _draw_systematic_sample(sampling_weights, synthetic_count, rng)
    source_indices = rng.permutation(source_indices)
    neighbour_indices = _find_neighbours(
        codes[:, top_features], importance[top_features], source_indices, rng
    )
    synthetic_rows = _generate_synthetic_rows(codes, source_indices, neighbour_indices, bins, rng)
    synthetic_target = teacher.predict(synthetic_rows, source_indices) + correction[source_indices]

    # The real and the synthetic rows are each a weighted sample of the whole table. Normalizing
    # both to a mean weight of 1 makes each contribute in proportion to its row count.
    real_weight = weight[real_indices] * expansion
    synthetic_weight = (weight / sampling_weights)[source_indices]
    pool_weight = np.concatenate([part / part.mean() for part in (real_weight, synthetic_weight)])
    pool_target = np.concatenate([real_target[real_indices], synthetic_target])
    pool_gain = pool_weight * np.maximum(pool_target - MIN_LIFT * mean_target, 0)
    pool_codes = np.vstack([codes[real_indices], synthetic_rows])
    # Rules match rows of similar value, and a bitset of adjacent rows is faster to scan.
    order = np.argsort(pool_gain / pool_weight, kind="stable")
    pool_bins = [bins[feature] for feature in top_features]
    return MassTable(
        pool_bins, pool_codes[order][:, top_features], pool_gain[order], pool_weight[order]
    )


def _bin_features(
    rows: Rows, row_indices: np.ndarray, y: np.ndarray
) -> tuple[list[FeatureBins], list[np.ndarray]]:
    """Fit bins on the rows at `row_indices`, whose labels are `y`.

    Returns the bins of each non-constant feature, and its codes of shape (len(row_indices), 1).
    """
    bins: list[FeatureBins] = []
    code_columns = []
    ranges_by_feature = build_special_value_ranges(rows)
    entity_support = build_entity_support(rows)
    for name in rows.X:
        # One column at a time: a copy of the sampled rows would double a wide table's memory.
        column = rows.X[name].take(row_indices)
        direction = rows.monotone.get(name, 0)
        for feature_bins in build_column_bins(column, y, direction, ranges_by_feature.get(name)):
            if entity_support and isinstance(feature_bins, CategoryBins):
                # Concentrated levels join the unlisted ones, so no budget is spent on them.
                excluded = set(entity_support.find_concentrated_levels(rows.X[name]))
                levels = tuple(level for level in feature_bins.levels if level not in excluded)
                feature_bins = CategoryBins(name, levels)
            codes = encode_rows([feature_bins], column.to_frame())
            if np.ptp(codes):
                bins.append(feature_bins)
                code_columns.append(codes)
    return bins, code_columns


def _draw_systematic_sample(
    weights: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return `count` ascending row indices, drawn with replacement in proportion to `weights`.

    The number of draws of each row differs from its expectation by less than 1.
    """
    expected_cumulative_draws = np.cumsum(weights) * (count / weights.sum())
    cumulative_draws = (expected_cumulative_draws + rng.random()).astype(np.intp)
    return np.repeat(np.arange(len(weights)), np.diff(cumulative_draws, prepend=0))


def _sample_distinct_rows(
    weights: np.ndarray, max_count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Sample at most `max_count` distinct rows in proportion to `weights`.

    Returns the row indices and their expansion factors (inverse inclusion probabilities).
    """
    if len(weights) <= max_count:
        return np.arange(len(weights)), np.ones(len(weights))
    order = rng.permutation(len(weights))
    draws = _draw_systematic_sample(weights[order], max_count, rng)
    row_indices = np.unique(order[draws])
    return row_indices, np.maximum(1, weights.sum() / (max_count * weights[row_indices]))


def _find_neighbours(
    codes: np.ndarray, importance: np.ndarray, source_indices: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return the index of an approximate nearest neighbour for each row in `source_indices`.

    `codes` has shape (rows, features), and `importance` weights the features in the distance.
    The nearest row in a random 1/k of the rows is about one of the k nearest overall, and far
    cheaper to find; k is `_NEIGHBOUR_COUNT`.
    """
    standardized = (codes - codes.mean(0)) / (codes.std(0) + 1e-6)
    # Integer coordinates make the distances exact, so every BLAS finds the same neighbour.
    coordinates = np.rint(standardized * np.sqrt(importance) * 1000)
    squared_norms = np.square(coordinates).sum(axis=1)
    candidate_count = int(np.clip(len(codes) // _NEIGHBOUR_COUNT, 2, 2000))
    neighbour_indices = np.empty_like(source_indices)
    for start in range(0, len(source_indices), _BLOCK_ROWS):
        block = source_indices[start : start + _BLOCK_ROWS]
        candidates = rng.choice(len(codes), candidate_count, replace=False)
        # Squared distances, without the source row's norm, which does not affect the argmin.
        distances = squared_norms[candidates] - 2 * coordinates[block] @ coordinates[candidates].T
        distances[block[:, None] == candidates] = np.inf
        neighbour_indices[start : start + _BLOCK_ROWS] = candidates[distances.argmin(axis=1)]
    return neighbour_indices


def _generate_synthetic_rows(
    codes: np.ndarray,
    source_indices: np.ndarray,
    neighbour_indices: np.ndarray,
    bins: Sequence[FeatureBins],
    rng: np.random.Generator,
) -> np.ndarray:
    """Return the codes of a synthetic row per source row: uint8, shape (sources, features).

    A numeric code moves by a uniform fraction in [-1, 1] of its difference from the neighbour's.
    It moves away as often as closer; otherwise the tails would shrink and alert rates would be
    underestimated. Any other code is replaced by the neighbour's with probability 0.3.
    """
    source, neighbour = codes[source_indices], codes[neighbour_indices]
    # A numeric feature and the indicators of its special codes are one column, with one step.
    names = [feature_bins.name for feature_bins in bins]
    first_feature_of_column = [names.index(name) for name in names]
    step = rng.uniform(-1, 1, source.shape)[:, first_feature_of_column]

    # The codes of real values are in 1 <= code < code_limit.
    is_numeric = np.array([isinstance(feature_bins, NumberBins) for feature_bins in bins])
    has_special_codes = [
        not isinstance(feature_bins, CategoryBins) and feature_bins.special_value_ranges is not None
        for feature_bins in bins
    ]
    code_limit = np.where(has_special_codes, SPECIAL_VALUE_CODE, CODE_COUNT)
    max_real_code = codes.max(axis=0, where=codes < code_limit, initial=1)
    are_both_present = np.minimum(source, neighbour) > 0
    are_both_real = are_both_present & (np.maximum(source, neighbour) < code_limit)

    difference = neighbour.astype(float) - source
    interpolated = np.rint(source + step * difference).clip(1, max_real_code)
    swapped = np.where(step < 0.4, source, neighbour)
    return np.where(is_numeric & are_both_real, interpolated, swapped).astype(np.uint8)
