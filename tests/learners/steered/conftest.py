import numpy as np
import pytest

from distbench.learners.coverage import BitsetSummer, pack_bits
from distbench.learners.steered.shortlist import Shortlist
from distbench.model.conditions import Compare, Rule


@pytest.fixture
def make_pool():
    def build_pool(masks, y, weight=None):
        weight = np.ones(len(y)) if weight is None else weight
        rules = tuple(Rule((Compare(f"r{i}", ">", 0.0),)) for i in range(len(masks)))
        return Shortlist(
            rules,
            pack_bits(np.asarray(masks, dtype=bool)),
            BitsetSummer(weight),
            BitsetSummer(weight * y),
        )

    return build_pool
