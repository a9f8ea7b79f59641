"""The format-independent blocks of a report. Text is unescaped: each renderer escapes it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from distbench.report.render.canvas import Svg

type Tone = Literal["", "best", "muted", "good", "warn", "bad"]


@dataclass(frozen=True)
class TableCell:
    """A table cell. `text` must be complete without `tone` and `bar`, which some formats drop."""

    text: str
    tone: Tone = ""
    bar: float | None = None  # from 0 to 1, drawn behind the text
    is_signed_bar: bool = False  # the bar is from -1 to 1, and starts in the middle

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Table:
    """A table with an optional `title` above it and `note` below it."""

    header: Sequence[str]
    align: str  # "l" or "r" for each column
    rows: Sequence[Sequence[TableCell | str]]
    title: str = ""
    note: str = ""
    has_rotated_header: bool = False  # for long headers over narrow columns
    is_print_sheet: bool = False  # compact, and printed on its own page


@dataclass(frozen=True)
class Figure:
    """A chart, shown in the page and also written to its own file."""

    name: str  # the file name, without extension
    svg: Svg
    caption: str = ""


@dataclass(frozen=True)
class CodeBlock:
    text: str


@dataclass(frozen=True)
class BulletList:
    items: Sequence[str]


@dataclass(frozen=True)
class Details:
    """A collapsible group of blocks, collapsed unless `open`."""

    summary: str
    blocks: Sequence[Block]
    open: bool = False


@dataclass(frozen=True)
class Tabs:
    """Panes shown one at a time. All `Tabs` with the same `label` switch together."""

    label: str
    panes: Mapping[str, Sequence[Block]]
    default_pane: str = ""

    @property
    def blocks(self) -> list[Block]:
        return [block for pane in self.panes.values() for block in pane]


@dataclass(frozen=True)
class Section:
    """A titled group of blocks, omitted from the page if `blocks` is empty."""

    title: str
    blocks: Sequence[Block]


# A string is a paragraph.
Block = str | Table | Figure | CodeBlock | BulletList | Details | Tabs | Section


@dataclass(frozen=True)
class ReportSummary:
    """The findings and headline tables that open the HTML report and the terminal output."""

    question: str
    sentences: Sequence[str]
    headline_tables: Sequence[Table]
    main_table_title: str = ""  # the table that `sentences` describe
    # The `sentences` that the terminal may drop to fit the screen, starting with the last.
    optional_sentences: Sequence[str] = ()


def iter_figures(blocks: Sequence[Block]) -> Iterator[Figure]:
    """Yield every figure in `blocks`, recursively."""
    for block in blocks:
        if isinstance(block, Figure):
            yield block
        elif isinstance(block, Details | Tabs | Section):
            yield from iter_figures(block.blocks)
