"""Renders tables as Markdown."""

import re
from collections.abc import Sequence

from distbench.report.formatting import to_single_line
from distbench.report.render.blocks import Table, TableCell

# An underscore between letters, common in learner names, needs no escape.
_SPECIAL_CHARACTERS = re.compile(r"[\\`*\[\]<>|$&~#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")


def render_tables(tables: Sequence[Table]) -> str:
    """Return `tables` as GitHub-flavoured Markdown, with their titles and notes."""
    parts = []
    for table in tables:
        delimiter_row = ["---:" if alignment == "r" else ":---" for alignment in table.align]
        header, *body = ([*map(_render_cell, row)] for row in [table.header, *table.rows])
        grid = "\n".join(f"| {' | '.join(row)} |" for row in [header, delimiter_row, *body])
        title = f"### {_escape_text(table.title)}" if table.title else ""
        parts += [title, grid, _escape_text(table.note)]
    return "\n\n".join(filter(None, parts)) + "\n"


def _render_cell(cell: TableCell | str) -> str:
    is_best = isinstance(cell, TableCell) and cell.tone == "best"
    return f"**{_escape_text(cell)}**" if is_best else _escape_text(cell)


def _escape_text(text: object) -> str:
    return _SPECIAL_CHARACTERS.sub(r"\\\g<0>", to_single_line(text))
