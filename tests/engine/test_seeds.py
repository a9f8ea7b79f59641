import numpy as np

from distbench.engine.seeds import derive_seed


def test_derived_seed_is_stable():
    assert derive_seed(0, "figs", 2) == derive_seed(np.int64(0), "figs", 2) == 251134439


def test_different_parts_give_different_seeds_in_range():
    parts = [(1, 2), (2, 1), (12,), ("1", 2), ("1, 2",), (-1, 2), (2**70,), ()]
    seeds = {derive_seed(*part) for part in parts} | {derive_seed(7, fold) for fold in range(1000)}
    assert len(seeds) == len(parts) + 1000
    assert all(0 <= seed < 2**31 for seed in seeds)
