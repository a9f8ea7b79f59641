import numpy as np
import pandas as pd
import pytest

from distbench.data.load import load
from distbench.data.roles.special import detect_special_codes
from distbench.data.source import Source

MONTHS = np.arange(600.0) % 40


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        (np.r_[MONTHS, [-9, -8, -7] * 9, np.nan], (-9, -8, -7)),
        (np.r_[MONTHS, [-1] * 200], (-1,)),
        (np.r_[MONTHS, [96] * 2, [98] * 9, [-999] * 5], (-999, 96, 98)),
        (np.r_[MONTHS, [-1, -2] * 200], ()),
        (np.r_[MONTHS, [-1] * 6], ()),
        (np.arange(1000.0) % 100, ()),
        (np.r_[MONTHS, 999], ()),
        (MONTHS - 9, ()),
        (np.full(5, np.nan), ()),
    ],
)
def test_special_codes_are_detected(values, codes):
    assert detect_special_codes(values) == codes


@pytest.mark.parametrize(
    ("configured", "expected_codes", "has_note"),
    [
        (None, {"a": (-8,)}, True),
        ([], {}, False),
        ([0], {"a": (0,), "b": (0,)}, False),
        ({"B": [7]}, {"a": (-8,), "b": (7,)}, True),
    ],
)
def test_configured_codes_replace_detected_codes(configured, expected_codes, has_note):
    frame = pd.DataFrame({"a": np.where(MONTHS == 3, -8, MONTHS), "b": MONTHS[::-1]})
    loaded = load(Source(frame=frame.assign(y=MONTHS > 35), target="y", special=configured))
    assert loaded.dataset.origin.special_codes == expected_codes
    assert any("-8 in a" in note for note in loaded.notes) == has_note
