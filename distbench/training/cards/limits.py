"""User-set limits of a card. It has no heavy imports, because config validation uses it."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import BeforeValidator, Field

from distbench.core.errors import InputError
from distbench.data.roles.column_keys import resolve_column_keys

if TYPE_CHECKING:
    import pandas as pd

MIN_BIN_ROWS = 30
MIN_BIN_SHARE = 0.005
LineLimit = Annotated[int, Field(ge=2, le=200)]  # the base is a line
BinShare = Annotated[float, Field(ge=0, lt=0.5)]


def _parse_direction(value: object) -> object:
    """Map "increasing" to 1 and "decreasing" to -1. Other values are left for pydantic to check."""
    return {"increasing": 1, "decreasing": -1}.get(value, value) if type(value) is str else value


Direction = Annotated[Literal[-1, 1], BeforeValidator(_parse_direction)]


def resolve_directions[T](monotone: Mapping[str, T], X: pd.DataFrame) -> dict[str, T]:
    """Return `monotone` keyed by exact column names. Raises `InputError` unless all are numeric."""
    directions = resolve_column_keys(monotone, X.columns, "monotone")
    for name in directions:
        if X[name].dtype == "category":
            raise InputError(
                f"Column {name!r} is a category and has no order. Remove it from `monotone`."
            )
    return directions


def list_card_sizes(max_lines: int) -> tuple[int, ...]:
    """Return 25%, 50%, 75% and 100% of `max_lines` as distinct ascending sizes of at least 2."""
    return tuple(sorted({max(2, max_lines * quarters // 4) for quarters in range(1, 5)}))
