"""The status of a fold result in a study."""

from typing import Literal

type Status = Literal["ok", "failed", "timeout", "unavailable", "excluded", "below_floor"]

FAILURE_STATUSES = ("failed", "timeout")  # attempted, but produced no result
