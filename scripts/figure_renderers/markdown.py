"""Formats Markdown tables and durations, and fills the placeholders of a page."""

import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

ROOT = Path(__file__).parents[2]
RESULTS = ROOT / "docs/results"


def format_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def format_duration(seconds: float) -> str:
    units = (1, "s"), (1e-3, "ms"), (1e-6, "µs")
    scale, unit = next((scale, unit) for scale, unit in units if seconds >= scale / 10)
    return f"{seconds / scale:.3g} {unit}" if seconds < 1000 else f"{seconds:,.0f} s"


def fill_placeholder(text: str, name: str, content: str) -> str:
    """Return `text` with `content` in the placeholder `name`; exit unless there is exactly one."""
    opening = f"<!-- figure: {name} -->\n"
    placeholder = re.compile(
        rf"{re.escape(opening)}(?:(?!<!-- figure).)*?<!-- /figure -->", re.DOTALL
    )
    if text.count(opening) != 1 or not placeholder.search(text):
        count = len(placeholder.findall(text))
        sys.exit(f"The figure {name!r} needs exactly one placeholder, and has {count}.")
    return placeholder.sub(lambda _: f"{opening}{content}\n<!-- /figure -->", text)
