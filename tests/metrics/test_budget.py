import pytest

from distbench.metrics.budget import Budget


@pytest.mark.parametrize(
    ("value", "budget"),
    [(0.01, 0.01), ("1%", 0.01), (" 0.7 %", 0.007), ("50/day", 50), ("1 per day", 1), (1e-5, 1e-5)],
)
def test_parse_accepts_shares_percentages_and_daily_counts(value, budget):
    assert Budget.parse(value) == budget
    assert Budget.parse(Budget(budget).text) == budget


@pytest.mark.parametrize("value", [0, 1, 5, "100%", "-1%", "0.5/day", "lots", True, "nan"])
def test_parse_rejects_invalid_budgets(value):
    with pytest.raises(ValueError, match="is not a valid budget"):
        Budget.parse(value)
