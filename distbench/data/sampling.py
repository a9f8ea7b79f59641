"""Samples a dataset down to about `max_rows`, preserving its base rate."""

from dataclasses import replace

import numpy as np

from distbench.data.dataset import Dataset
from distbench.data.stratified_assignment import assign_parts

MIN_POSITIVES = 200
_MIN_SAMPLED_ENTITIES = 200


def sample_dataset(dataset: Dataset, max_rows: int) -> Dataset:
    """Return a stratified sample of about `max_rows` rows, or `dataset` if all are needed.

    The sample keeps at least MIN_POSITIVES rows of the minority class. Its seed is fixed, so a
    run's seeds vary the splits and not the data.
    """
    y, group = dataset.y, dataset.group
    # If positives are the majority, the minimum applies to the negatives.
    is_minority = y if 2 * y.sum() <= len(y) else ~y
    share = max(max_rows / len(y), MIN_POSITIVES / max(is_minority.sum(), 1))
    # Sample by entity, unless too few entities would remain to split them.
    if group is not None and share * len(np.unique(group)) < _MIN_SAMPLED_ENTITIES:
        group = None
    while share < 1:
        is_sampled = assign_parts(y, group, [share, 1 - share], np.random.default_rng(0)) == 0
        if is_minority[is_sampled].sum() >= MIN_POSITIVES:
            return _take_rows(dataset, np.flatnonzero(is_sampled))
        share *= 1.01
    return dataset


def _take_rows(dataset: Dataset, index: np.ndarray) -> Dataset:
    rows = dataset.rows(index)
    weight = None if dataset.weight is None else rows.weight
    if dataset.date is not None:
        # Alerts per day are counted in cases, so the weights are scaled by the sampling ratio.
        weight = rows.weight * (len(dataset) / len(index))
    return replace(
        dataset,
        X=rows.X,
        y=rows.y,
        row=dataset.row[index],
        weight=weight,
        amount=rows.amount,
        date=None if dataset.date is None else dataset.date[index],
        group=None if rows.group is None else np.unique(rows.group, return_inverse=True)[1],
        incumbents={name: score[index] for name, score in dataset.incumbents.items()},
        live_rule_alerts={name: alerts[index] for name, alerts in dataset.live_rule_alerts.items()},
        fixed_baselines={
            name: replace(baseline, score=baseline.score[index])
            for name, baseline in dataset.fixed_baselines.items()
        },
        protected={
            name: column.take(index).reset_index(drop=True)
            for name, column in dataset.protected.items()
        },
    )
