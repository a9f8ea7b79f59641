import pytest

from distbench.metrics.formatting import format_distinct, format_exact_percent, format_percent


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ((0.58446, 0.58452), ("0.58446", "0.58452")),
        ((0.5, 0.6), ("0.5000", "0.6000")),
        ((0.1 + 0.2, 0.3), ("0.3000", "0.3000")),
        ((-1e-6, 0.0), ("-0.000001", "0.000000")),
    ],
)
def test_compared_values_get_enough_decimals_to_differ(values, expected):
    assert format_distinct(*values, 4) == expected


def test_only_zero_and_one_are_formatted_as_0_and_100_percent():
    actual = [format_percent(share, 0) for share in (0, 0.001, 0.25, 0.999, 1)]
    assert actual == ["0%", "0.1%", "25%", "99.9%", "100%"]
    assert [format_exact_percent(share) for share in (0.9, 0.999)] == ["90%", "99.9%"]
