"""Renders tables as LaTeX that pdfLaTeX, XeLaTeX and LuaLaTeX compile for any input text."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched, groupby
from math import ceil

from distbench.report.formatting import to_single_line
from distbench.report.render.blocks import Table, TableCell

_FILE_HEADER = r"% Written by distbench. Needs \usepackage{booktabs,graphicx}."
_MAX_UNROTATED_COLUMNS = (
    5  # With more columns, the headers and the spreads do not fit side by side.
)
_MAX_ROWS_PER_FLOAT = 20
_MAX_NAME_LENGTH = 32
_TEXT_COMMANDS = {
    "\\~^<>|": "textbackslash textasciitilde textasciicircum textless textgreater textbar",
    "…£€°§": "dots pounds texteuro textdegree S",
    "ßæÆœŒøØłŁ\N{LATIN SMALL LETTER DOTLESS I}": "ss ae AE oe OE o O l L i",
    "\u2018\u2019“”–—": "lq rq textquotedblleft textquotedblright textendash textemdash",
}
_MATH_COMMANDS = {
    "→×±≤≥∘↑↓†αβλ": "to times pm le ge circ uparrow downarrow dagger alpha beta lambda"
}
_ESCAPES = (
    {character: "\\" + character for character in "&%$#_{}"}
    # After the \\ that ends a row, a bare [ or * would be read as its argument.
    | {character: "{" + character + "}" for character in "[]*"}
    | {'"': r"\texttt{\char34}", "`": r"\`{}"}
    | {
        character: template % name
        for template, table in ((r"\%s{}", _TEXT_COMMANDS), (r"$\%s$", _MATH_COMMANDS))
        for characters, names in table.items()
        for character, name in zip(characters, names.split(), strict=True)
    }
)
# The combining accents that every font encoding has.
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~=u.\"rHvc",
        strict=True,
    )
)


@dataclass(frozen=True)
class PaperEntry:
    """A cell of a `PaperTable`: a value, its spread, and superscript markers."""

    text: str
    spread: str = ""
    markers: str = ""
    bold: bool = False


type PaperRow = tuple[str, Sequence[PaperEntry]]


@dataclass(frozen=True)
class PaperTable:
    """A table of datasets × models for a paper. Text is unescaped."""

    name: str  # the file stem and the LaTeX label
    caption: str
    columns: Sequence[str]
    rows: Sequence[PaperRow]
    totals: Sequence[PaperRow] = ()


def escape_text(text: object) -> str:
    """Return `text` on one line, escaped so that LaTeX prints it literally."""
    composed = unicodedata.normalize("NFC", to_single_line(text))
    parts = []
    for is_unsupported, characters in groupby(
        composed, lambda character: _encode_character(character) is None
    ):
        if is_unsupported:
            # pdfLaTeX fails on a character without a font, so it prints the code points.
            word = "".join(characters)
            codes = " ".join(f"U+{ord(character):04X}" for character in word)
            parts.append(rf"\ifdefined\Umathcode{{{word}}}\else{{\tiny {codes}}}\fi{{}}")
        else:
            # TeX would join two hyphens to a dash, and two apostrophes to a quotation mark.
            segments = re.split("(?<=-)(?=-)|(?<=')(?=')", "".join(characters))
            parts.append(
                "{}".join(
                    "".join(_encode_character(character) or "" for character in segment)
                    for segment in segments
                )
            )
    return "".join(parts)


def _encode_character(character: str) -> str | None:
    """Return the LaTeX source for `character`, or None if pdfLaTeX cannot typeset it."""
    if character in _ESCAPES or character.isascii():
        return _ESCAPES.get(character, character)
    letter, *accents = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and letter.isalpha() and len(accents) == 1 and accents[0] in _ACCENTS:
        base_letter = r"\i" if letter == "i" else letter
        return rf"\{_ACCENTS[accents[0]]}{{{base_letter}}}"
    return None


def render_tables(tables: Sequence[Table]) -> str:
    """Return `tables` as LaTeX floats."""
    lines = [_FILE_HEADER]
    for table in tables:
        header, *body = (
            _join_cells(*map(_render_cell, row)) for row in [table.header, *table.rows]
        )
        caption = ". ".join(filter(None, [table.title, table.note]))
        lines += _render_float(caption, "", table.align, [header, r"\midrule", *body])
    return "\n".join(lines)


def render_paper_table(table: PaperTable) -> str:
    """Return `table` as LaTeX, split into floats of at most _MAX_ROWS_PER_FLOAT rows.

    In a wide table, headers are rotated and each spread is set below its mean.
    """
    is_wide = len(table.columns) > _MAX_UNROTATED_COLUMNS
    column_names = [escape_text(name) for name in _truncate_names(table.columns)]
    if is_wide:
        column_names = [rf"\rotatebox{{90}}{{{name}}}" for name in column_names]
    header = _join_cells("Dataset", *column_names)
    align = "l" + "c" * len(table.columns)
    row_names, entries = zip(*table.rows, strict=True)
    rows = list(zip(_truncate_names(row_names), entries, strict=True))
    float_count = ceil(len(rows) / _MAX_ROWS_PER_FLOAT)
    rows_per_float = ceil(len(rows) / float_count)

    lines = [_FILE_HEADER]
    for number, float_rows in enumerate(batched(rows, rows_per_float, strict=False), 1):
        body = [header, r"\midrule", *(_render_paper_row(row, is_wide) for row in float_rows)]
        if number == float_count and table.totals:
            body += [r"\midrule", *(_render_paper_row(row, is_wide) for row in table.totals)]
        caption, label = table.caption, f"distbench:{table.name}"
        if number > 1:
            caption = f"{caption.partition('. ')[0]}, continued."
            label += f"-{number}"
        lines += _render_float(caption, label, align, body)
    return "\n".join(lines)


def render_document(names: Sequence[str]) -> str:
    """Return a LaTeX document that inputs `<name>.tex` for each of `names`."""
    inputs = [rf"\input{{{name}.tex}}\clearpage" for name in names]
    preamble = [_FILE_HEADER, r"\documentclass{article}", r"\usepackage{booktabs,graphicx}"]
    return "\n".join([*preamble, r"\begin{document}", *inputs, r"\end{document}", ""])


def _truncate_names(names: Sequence[str]) -> Sequence[str]:
    """Elide the middle of long `names`, which would shrink the table, if they stay distinct."""
    half = _MAX_NAME_LENGTH // 2
    shortened = [
        f"{name[: half - 1]}…{name[-half:]}" if len(name) > _MAX_NAME_LENGTH else name
        for name in names
    ]
    return [
        short if shortened.count(short) == 1 else name
        for short, name in zip(shortened, names, strict=True)
    ]


def _render_cell(cell: TableCell | str) -> str:
    is_best = isinstance(cell, TableCell) and cell.tone == "best"
    return rf"\textbf{{{escape_text(cell)}}}" if is_best else escape_text(cell)


def _join_cells(*cells: str) -> str:
    return " & ".join(cells) + r" \\"


def _render_paper_row(row: PaperRow, stacked: bool) -> str:
    """Return `row` as LaTeX. With `stacked`, the spreads are on a second line."""
    name, entries = row
    means = [_render_cell(TableCell(entry.text, "best" if entry.bold else "")) for entry in entries]
    spreads = [
        entry.spread and rf"{{\scriptsize {escape_text(entry.spread)}}}" for entry in entries
    ]
    # Markers have zero width, so that the digits of a column stay aligned.
    markers = [
        entry.markers and rf"\rlap{{\textsuperscript{{{escape_text(entry.markers)}}}}}"
        for entry in entries
    ]
    if not stacked:
        cells = zip(means, spreads, markers, strict=True)
        return _join_cells(escape_text(name), *(r"\,".join(filter(None, cell)) for cell in cells))
    mean_row = _join_cells(escape_text(name), *map(str.__add__, means, markers, strict=True))
    return f"{mean_row}[-2pt]\n{_join_cells('', *spreads)}[1pt]" if any(spreads) else mean_row


def _render_float(caption: str, label: str, align: str, body: Sequence[str]) -> list[str]:
    """Return the lines of a table float that is scaled down, never up, to fit the page."""
    label_command = rf"\label{{{label}}}" if label else ""
    return [
        r"\begin{table*}",
        r"\centering\small\setlength{\tabcolsep}{5pt}",
        rf"\caption{{{escape_text(caption)}}}{label_command}\smallskip",
        r"\resizebox*{!}{\ifdim\totalheight>0.7\textheight 0.7\textheight\else\totalheight\fi}{%",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{align}}}",
        *(r"\toprule", *body, r"\bottomrule"),
        r"\end{tabular}}}",
        r"\end{table*}",
        "",
    ]
