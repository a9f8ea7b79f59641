"""Assigns rows at random to parts with equal base rates, keeping each entity in one part."""

from collections.abc import Sequence

import numpy as np

# An entity above this share of the total could unbalance a part, so it is assigned individually.
_LARGE_ENTITY_SHARE = 1 / 200


def assign_parts(
    y: np.ndarray, group: np.ndarray | None, shares: Sequence[float], rng: np.random.Generator
) -> np.ndarray:
    """Return each row's part index, for parts with the relative sizes `shares`, stratified by `y`.

    Rows with the same `group` code get the same part.
    """
    y = np.asarray(y, dtype=bool)
    share = np.asarray(shares, dtype=float) / sum(shares)
    return _assign_rows(y, share, rng) if group is None else _assign_entities(y, group, share, rng)


def _assign_rows(y: np.ndarray, share: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    # The parts are interleaved in proportion to their shares, so any contiguous slice of the
    # sequence is proportional too: first the positives' slice, then the negatives'. Equal shares
    # give StratifiedKFold's sizes.
    sort_keys = [
        (np.arange(int(len(y) * part_share) + 2) + 0.5) / part_share for part_share in share
    ]
    part_by_key = np.repeat(np.arange(len(share)), [len(part_keys) for part_keys in sort_keys])
    order = np.concatenate([rng.permutation(np.flatnonzero(class_mask)) for class_mask in (y, ~y)])
    part = np.empty(len(y), dtype=np.intp)
    part_sequence = part_by_key[np.argsort(np.concatenate(sort_keys), kind="stable")]
    part[order] = part_sequence[: len(y)]
    return part


def _assign_entities(
    y: np.ndarray, group: np.ndarray, share: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    entity = np.unique(group, return_inverse=True)[1]
    row_counts, positive_counts = np.bincount(entity), np.bincount(entity, weights=y)
    part = np.empty(len(row_counts), dtype=np.intp)
    # Positives are rare, so they are balanced first. Entities without any then balance the sizes.
    has_positive = positive_counts > 0
    part[has_positive] = _pack_entities(
        positive_counts[has_positive], np.zeros(len(share)), share, rng
    )
    part_sizes = np.bincount(
        part[has_positive], weights=row_counts[has_positive], minlength=len(share)
    )
    part[~has_positive] = _pack_entities(
        row_counts[~has_positive], part_sizes.astype(float), share, rng
    )
    return part[entity]


def _pack_entities(
    entity_sizes: np.ndarray, part_sizes: np.ndarray, share: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return a part index per entity, so that the part totals are about proportional to `share`.

    `part_sizes` holds the totals so far, and is modified.
    """
    total = entity_sizes.sum() + part_sizes.sum()
    part = np.empty(len(entity_sizes), dtype=np.intp)
    is_large = entity_sizes > total * _LARGE_ENTITY_SHARE
    large_indices = np.flatnonzero(is_large)
    # Descending size with jitter: an exact order would give every seed the same parts.
    jittered_sizes = entity_sizes[large_indices] * rng.uniform(0.5, 1.5, len(large_indices))
    for index in large_indices[np.argsort(-jittered_sizes)]:
        part[index] = np.argmin(part_sizes / share)
        part_sizes[part[index]] += entity_sizes[index]
    small_indices = rng.permutation(np.flatnonzero(~is_large))
    if len(small_indices):
        cumulative_capacity = np.cumsum(np.maximum(share * total - part_sizes, 0))
        small_sizes = entity_sizes[small_indices]
        midpoints = np.cumsum(small_sizes) - small_sizes / 2
        part_boundaries = cumulative_capacity / cumulative_capacity[-1]
        part[small_indices] = np.searchsorted(part_boundaries, midpoints / small_sizes.sum())
    return part
