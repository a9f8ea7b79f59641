import numpy as np
import pytest

from distbench.learners.coverage import (
    BitsetSummer,
    compute_coverage,
    count_rows,
    pack_bits,
    unpack_bits,
)
from distbench.model.columns import Columns
from distbench.model.conditions import Compare, IsMissing, OneOf, Rule


@pytest.mark.parametrize("size", [1, 63, 64, 65, 300])
@pytest.mark.parametrize("levels", [1, 2, 5, 1000])
def test_sums_over_bitsets_equal_sums_over_masks(size, levels):
    rng = np.random.default_rng([size, levels])
    masks = np.vstack([rng.random((5, size)) < 0.4, np.ones(size), np.zeros(size)]).astype(bool)
    values = np.sort(rng.integers(levels, size=size)) / 3
    bits = pack_bits(masks)
    assert (unpack_bits(bits, size) == masks).all()
    assert (count_rows(bits) == masks.sum(axis=1)).all()
    assert BitsetSummer(values)(bits) == pytest.approx(masks @ values)


def test_coverage_matches_rule_masks_and_evaluates_shared_condition_once(make_claims, monkeypatch):
    X = make_claims(0, size=130).X
    shared = Compare("a", ">", 0.0)
    rules = [
        Rule((shared, OneOf("shop", ("s01",), False))),
        Rule((IsMissing("age"), shared)),
        Rule(()),
    ]
    expected = pack_bits(np.array([rule.mask(Columns(X)) for rule in rules]))
    calls, mask = [], Compare.mask
    monkeypatch.setattr(Compare, "mask", lambda *args: calls.append(args) or mask(*args))
    assert (compute_coverage(rules, X) == expected).all()
    assert len(calls) == 1
