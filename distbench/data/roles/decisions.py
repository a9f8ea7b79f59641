"""Suspected leaks that the user must resolve, and the error that lists them."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from distbench.core.errors import InputError


@dataclass(frozen=True)
class Resolution:
    """A dataset key and value that resolve an `OpenDecision`, and the condition for using them."""

    key: Literal["date", "group", "drop", "keep", "positive"]
    value: str
    condition: str

    def to_flag(self) -> str:
        separator = "=" if self.value.startswith("-") else " "
        return f"--{self.key}{separator}{shlex.quote(self.value)}"

    def to_keyword(self) -> str:
        value = [self.value] if self.key in ("drop", "keep") else self.value
        return f"{self.key}={value!r}"


@dataclass(frozen=True)
class OpenDecision:
    """A property of a table that may inflate a study's metrics, with its possible resolutions."""

    kind: Literal["label", "date", "entity", "leak"]
    column: str
    finding: str
    resolutions: tuple[Resolution, ...]


def raise_if_undecided(decisions_by_dataset: Mapping[str, Sequence[OpenDecision]]) -> None:
    """Raise one `InputError` that lists every open decision of a run with its flags."""
    lines = [
        line
        for name, decisions in decisions_by_dataset.items()
        for line in _format_decisions(decisions, Resolution.to_flag, f"{name}: ")
    ]
    if lines:
        footer = (
            "In a config or in Python, each flag is a key of its dataset, as in {drop: [a, b]}."
        )
        raise InputError("\n".join([_HEADER, *lines, footer]))


def raise_if_arguments_undecided(decisions: Sequence[OpenDecision]) -> None:
    """Raise one `InputError` that lists a table's open decisions with their keyword arguments."""
    if decisions:
        raise InputError("\n".join([_HEADER, *_format_decisions(decisions, Resolution.to_keyword)]))


_HEADER = "Stopped before any fit, because the results could be wrong. Settle each of these:"


def _format_decisions(
    decisions: Sequence[OpenDecision],
    format_resolution: Callable[[Resolution], str],
    prefix: str = "",
) -> list[str]:
    lines = []
    for decision in decisions:
        lines.append(f"- {prefix}{decision.finding}")
        lines += [
            f"    {format_resolution(resolution)}  if {resolution.condition}"
            for resolution in decision.resolutions
        ]
    return lines
