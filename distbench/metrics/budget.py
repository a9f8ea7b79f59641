"""The alert budget: how many alerts can be reviewed."""

import re
from typing import Self

_BUDGET_PATTERN = re.compile(r"(\d*\.?\d+(?:e-?\d+)?)\s*(%|/\s*day|per day)?")


class Budget(float):
    """An alert budget: a share of cases if below 1, otherwise a number of alerts per day.

    The float value is what the `budget` column of a result table stores.
    """

    @classmethod
    def parse(cls, value: object) -> Self:
        """Parse `value`, such as `0.01`, `"1%"` or `"50/day"`. Raise ValueError if invalid."""
        if isinstance(value, cls):
            return value
        if match := _BUDGET_PATTERN.fullmatch(str(value).strip().lower()):
            number, unit = float(match[1]), match[2] or ""
            # Dividing by 100 would turn 0.7% into 0.006999999999999999.
            budget = cls(f"{number / 100:.12g}" if unit == "%" else number)
            if budget > 0 and budget.is_per_day == ("day" in unit):
                return budget
        raise ValueError(
            f"{value!r} is not a valid budget. Give a share between 0 and 1 (0.05 or 5%), "
            "or 1 or more alerts per day (50/day)."
        )

    @property
    def is_per_day(self) -> bool:
        return self >= 1

    @property
    def text(self) -> str:
        """The form that `parse` accepts: "5%" or "50/day"."""
        return f"{self:.12g}/day" if self.is_per_day else f"{self * 100:.12g}%"

    @property
    def display_text(self) -> str:
        """The form for report sentences: "5%" or "50 a day"."""
        return self.text.replace("/", " a ")

    @property
    def metric_suffix(self) -> str:
        """The form for metric names: "5pct" or "50_a_day"."""
        return self.text.replace("/", "_a_").replace("%", "pct")
