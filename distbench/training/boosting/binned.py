"""A binned LightGBM dataset that is built once and shared by all fits on the same rows."""

from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np

from distbench.data.dataset import Rows
from distbench.training.boosting import inputs
from distbench.training.boosting.inputs import DETERMINISTIC_PARAMS, Levels

# Without the pre-filter, the bins do not depend on a fit's `min_data_in_leaf`.
BINNING_PARAMS = {**DETERMINISTIC_PARAMS, "feature_pre_filter": False}
_BINNING_SAMPLE_VALUES = 5_000_000
# On smaller tables, threads gain little, and are much slower when cores are shared.
_MIN_VALUES_FOR_THREADS = 1_000_000


@dataclass(frozen=True, eq=False)
class BinnedDataset:
    """The bytes of a `lightgbm.Dataset` binary file, without labels.

    A `lightgbm.Dataset` itself cannot be pickled.
    """

    content: np.ndarray
    levels: Levels
    threads: int  # for fits on these bins; 0 is OpenMP's default. It affects no tree.
    row_indices: np.ndarray | None = None

    def select_rows(self, row_indices: np.ndarray) -> Self:
        """Return the same bins, restricted to the ascending `row_indices`."""
        return replace(self, row_indices=row_indices)

    def to_lightgbm_dataset(self, rows: Rows, target: np.ndarray) -> Any:
        """Return the `lightgbm.Dataset` with `target` as its label and the weights of `rows`.

        `rows` must be the rows that were binned, after any `select_rows`.
        """
        from lightgbm import Dataset

        with TemporaryDirectory() as directory:
            self.content.tofile(path := Path(directory, "bins"))
            data = Dataset(path, params=_build_binning_params(self.levels)).construct()
        if self.row_indices is not None:
            data = data.subset(self.row_indices.tolist()).construct()
        return data.set_label(target).set_weight(normalize_weights(rows))


def bin_rows(rows: Rows, allow_threads: bool = False) -> BinnedDataset:
    """Bin `rows.X`. With `allow_threads`, a large table uses every core.

    Leave `allow_threads` false inside a study's task, which has one core.
    """
    levels = inputs.get_category_levels(rows.X)
    threads = 0 if allow_threads and rows.X.size >= _MIN_VALUES_FOR_THREADS else 1
    params = {**_build_binning_params(levels), "num_threads": threads}
    with TemporaryDirectory() as directory:
        inputs.build_lightgbm_dataset(rows.X, params).save_binary(path := Path(directory, "bins"))
        return BinnedDataset(np.fromfile(path, np.uint8), levels, threads)


def _build_binning_params(levels: Levels) -> dict[str, Any]:
    # LightGBM copies the rows from which it finds the bin edges, by default up to 200,000.
    sample_size = min(200_000, max(20_000, _BINNING_SAMPLE_VALUES // len(levels)))
    return {**BINNING_PARAMS, "bin_construct_sample_cnt": sample_size}


def normalize_weights(rows: Rows) -> np.ndarray | None:
    """Return `rows.weight` scaled to a mean of 1, or None if all weights are equal.

    LightGBM's penalties are in units of weight, so the scale would otherwise affect the fit.
    """
    return rows.weight / rows.weight.mean() if np.ptp(rows.weight) else None
