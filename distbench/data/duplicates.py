"""Detects duplicate rows, and assigns duplicated positives to one entity."""

from dataclasses import replace

import numpy as np
import pandas as pd

from distbench.data.dataset import Dataset

_MIN_DUPLICATE_RATE_RATIO = 3
_MAX_P_VALUE = 1e-3
_MIN_DISTINCT_POSITIVES = 10


def encode_rows(X: pd.DataFrame) -> np.ndarray:
    """Return an integer code from 0 for each row of `X`. Equal rows get the same code."""
    digest = np.zeros(len(X), dtype=np.uint64)
    for _, column in X.items():
        # Adding 0.0 normalizes -0.0 to 0.0.
        values = column.cat.codes if column.dtype == "category" else column + 0.0
        digest = digest * np.uint64(1_000_003) ^ pd.util.hash_array(values.to_numpy())
    return pd.factorize(digest)[0]


def group_duplicate_positives(dataset: Dataset, notes: list[str]) -> Dataset:
    """Merge equal positives into one entity if they are duplicated far more than negatives.

    Such duplicates come from over-sampling or a one-to-many join, and would put the same case in
    the training and test sets. Duplicates in both classes are a property of the population.
    Returns `dataset` with the new `group`, and appends a note to `notes` if it changed.
    """
    positive_indices = np.flatnonzero(dataset.y)
    positive_codes = encode_rows(dataset.X.take(positive_indices))
    positive_counts = np.bincount(positive_codes)
    if positive_counts.max(initial=0) < 2:
        return dataset
    row_codes = encode_rows(dataset.X)
    negative_counts = np.bincount(row_codes[~dataset.y], minlength=row_codes.max() + 1)
    first_indices = positive_indices[np.unique(positive_codes, return_index=True)[1]]
    # A row that also occurs among the negatives is a common value, such as a blank form, so it is
    # counted once.
    occurs_in_negatives = negative_counts[row_codes[first_indices]] > 0
    adjusted_counts = np.where(occurs_in_negatives, 1, positive_counts)
    if not _has_excess_duplicates(adjusted_counts, negative_counts):
        return dataset
    group = np.arange(len(dataset)) if dataset.group is None else dataset.group
    merged_group = _merge_entities(group, positive_indices, first_indices[positive_codes])
    if merged_group.max() + 1 == len(pd.unique(group)):
        return dataset
    notes.append(
        f"The {len(positive_indices):,} positives are only {len(positive_counts):,} different "
        "rows, and negatives repeat far less. Equal positives are kept in one part. If they are "
        "copies, from over-sampling or a join, remove them: they still raise the base rate and "
        "precision."
    )
    return replace(dataset, group=merged_group, is_group_inferred=dataset.group is None)


def _has_excess_duplicates(positive_counts: np.ndarray, negative_counts: np.ndarray) -> bool:
    """Return whether positives are duplicated significantly more than negatives.

    `positive_counts` and `negative_counts` hold the occurrences of each distinct row in the class.
    """
    from scipy.special import bdtrc

    negative_counts = negative_counts[negative_counts > 0]
    duplicated_count = int((positive_counts > 1).sum())
    baseline_rate = ((negative_counts > 1).sum() + 1) / (len(negative_counts) + 1)
    has_many_duplicated_cases = (
        duplicated_count >= max(3, _MIN_DUPLICATE_RATE_RATIO * baseline_rate * len(positive_counts))
        and bdtrc(duplicated_count - 1, len(positive_counts), baseline_rate) < _MAX_P_VALUE
    )
    # A join can also duplicate only one or two cases, but many times each.
    surplus, baseline_surplus = (
        1 - len(counts) / max(counts.sum(), 1) for counts in (positive_counts, negative_counts)
    )
    has_enough_cases = len(positive_counts) >= _MIN_DISTINCT_POSITIVES
    has_many_surplus_rows = has_enough_cases and surplus > max(0.2, 10 * baseline_surplus)
    return bool(has_many_duplicated_cases or has_many_surplus_rows)


def _merge_entities(
    group: np.ndarray, row_indices: np.ndarray, duplicate_indices: np.ndarray
) -> np.ndarray:
    """Return `group` recoded from 0, with `row_indices[i]` and `duplicate_indices[i]` merged."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    entity = pd.factorize(group)[0]
    entity_count = entity.max() + 1
    endpoints = entity[row_indices], entity[duplicate_indices]
    graph = coo_array((np.ones(len(row_indices)), endpoints), (entity_count, entity_count))
    _, component_by_entity = connected_components(graph, directed=False)
    return component_by_entity.astype(np.intp)[entity]
