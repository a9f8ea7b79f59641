"""Prints the summary of a run, or a comparison of runs, to the terminal."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import rich.table
from rich import box
from rich.console import Console, Group, RenderableType
from rich.text import Text

from distbench.core.status import FAILURE_STATUSES
from distbench.report import pairing
from distbench.report.failures import build_debug_hints, describe_missing_results
from distbench.report.formatting import format_count, format_list, replace_control_characters
from distbench.report.render.blocks import Table, TableCell
from distbench.report.view import View, load_view
from distbench.tracking.run_directory import RunFolder

_MAX_WIDTH, _SCREEN_HEIGHT = 100, 24
_MIN_TABLE_ROWS = 5
_MAX_INLINE_WARNING_LINES = 5  # longer warnings are printed above the summary
_MAX_WARNINGS = 12
_MAX_CHANGE_ROWS = 30
_STYLES = {"best": "bold", "muted": "dim", "warn": "yellow", "bad": "red"}


def print_summary(run_directory: RunFolder, console: Console) -> None:
    """Print the findings, one table, warnings, the report's path and a suggested next command.

    To fit 24 lines, optional sentences are dropped first, and then table rows.
    """
    view, width = load_view(run_directory), min(console.width, _MAX_WIDTH)
    summary = view.build_summary()

    def measure_height(*items: RenderableType) -> int:
        return len(console.render_lines(Group(*items), console.options.update(width=width)))

    warning_lines = _build_warning_lines(view)
    if measure_height(*warning_lines) > _MAX_INLINE_WARNING_LINES:
        console.print(Group("", *warning_lines), width=width)
        warning_lines = [_to_warning_text(_summarise_warning_counts(view))]
    datasets = view.manifest["datasets"].values()
    if note_count := sum(len(metadata.get("notes", ())) for metadata in datasets):
        notes = format_count(note_count, "note")
        warning_lines.append(_to_warning_text(f"The report also has {notes} on the data."))
    path = _format_path_argument(run_directory.path)
    footer = [_to_rich_text(f"Report: {path}/report.html")]
    if arguments := view.suggest_next_command(path):
        footer.append(_to_rich_text(f"Next: distbench {shlex.join(arguments)}"))
    available_height = _SCREEN_HEIGHT - measure_height(*footer)

    def build_screen(sentences: list[str], table: Table | None) -> Group:
        table_parts = ["", *_render_table(table, width)] if table else []
        return Group("", _to_rich_text(" ".join(sentences)), *table_parts, *warning_lines, "")

    def is_too_tall(sentences: list[str], table: Table | None) -> bool:
        return measure_height(build_screen(sentences, table)) > available_height

    sentences, table = list(summary.sentences), view.select_terminal_table(summary)
    for sentence in reversed(summary.optional_sentences):
        if is_too_tall(sentences, table):
            sentences.remove(sentence)
    if table:
        full_table, row_count = table, len(table.rows)
        while is_too_tall(sentences, table) and row_count > _MIN_TABLE_ROWS:
            row_count = min(row_count - 1, _SCREEN_HEIGHT)
            table = _truncate_table(full_table, row_count)
    console.print(build_screen(sentences, table), width=width)
    for line in footer:
        console.print(line, soft_wrap=True)  # no hard line breaks, so that it can be pasted


def print_comparison(run_directories: Sequence[RunFolder], console: Console) -> None:
    """Print the settings and results that differ between `run_directories`."""
    runs, width = pairing.label_runs(run_directories), min(console.width, _MAX_WIDTH)
    summary = pairing.compare_runs(runs)
    tables = [pairing.build_settings_table(runs)]
    for table in summary.headline_tables:
        if rows := [row for row in table.rows if _get_tone(row[0]) != "muted"]:
            tables.append(_truncate_table(replace(table, rows=rows), _MAX_CHANGE_ROWS))
    for table in tables:
        console.print(Group(*_render_table(table, width), ""), width=width)
    console.print(_to_rich_text(" ".join(summary.sentences)), width=width)


def _build_warning_lines(view: View) -> list[Text]:
    """Return the missing results and warnings of the run, truncated to _MAX_WARNINGS."""
    results = view.collect_planned_results()
    lines = [*describe_missing_results(results), *view.manifest["warnings"]]
    if len(lines) > _MAX_WARNINGS:
        lines[_MAX_WARNINGS:] = [f"And {len(lines) - _MAX_WARNINGS} more: see report.html."]
    return [_to_warning_text(line) for line in [*lines, *build_debug_hints(results)]]


def _to_warning_text(line: str) -> Text:
    return _to_rich_text(TableCell(line, "warn"))


def _summarise_warning_counts(view: View) -> str:
    """Return one sentence that counts the run's failures, missing results and warnings."""
    status = view.collect_planned_results()["status"]
    failure_count = int(status.isin(FAILURE_STATUSES).sum())
    counts = {
        "failure": failure_count,
        "other missing result": int(status.ne("ok").sum()) - failure_count,
        "warning": len(view.manifest["warnings"]),
    }
    phrases = [format_count(count, noun) for noun, count in counts.items() if count]
    return f"See above for {format_list(phrases)}."


def _format_path_argument(path: Path) -> str:
    """Return `path`, relative to the working directory if inside it, never starting with "-"."""
    if path.is_relative_to(Path.cwd()):
        path = path.relative_to(Path.cwd())
    return f"./{path}" if str(path).startswith("-") else str(path)


def _truncate_table(table: Table, max_rows: int) -> Table:
    """Return the first `max_rows` rows of `table`, with a note that counts the omitted rows."""
    if len(table.rows) <= max_rows:
        return table
    truncation_note = f"The report has {format_count(len(table.rows) - max_rows, 'more row')}."
    return replace(
        table, rows=table.rows[:max_rows], note=f"{truncation_note} {table.note}".strip()
    )


def _get_tone(cell: TableCell | str) -> str:
    return cell.tone if isinstance(cell, TableCell) else ""


def _to_rich_text(cell: TableCell | str) -> Text:
    # Rich reads markup and emoji codes in a string, but not in a Text.
    return Text(replace_control_characters(cell), _STYLES.get(_get_tone(cell), ""))


def _render_table(table: Table, width: int) -> list[RenderableType]:
    """Return the title, body and note of `table` as Rich renderables."""
    title = [_to_rich_text(TableCell(table.title, "best"))] if table.title else []
    note = [_to_rich_text(TableCell(table.note, "muted"))] if table.note else []
    return [*title, _to_rich_table(table, width), *note]


def _to_rich_table(table: Table, width: int) -> rich.table.Table:
    """Convert `table` to a Rich table that fits `width` characters."""

    def can_fit(column_widths: list[int]) -> bool:
        return sum(column_widths) + 2 * (len(column_widths) - 1) <= width

    columns = list(zip(table.header, *table.rows, strict=True))
    column_widths = [_measure_max_length(column) for column in columns]
    # If the table is too wide, wrap headers first, then names, and numbers last.
    if not can_fit(column_widths):
        column_widths = [
            _measure_max_length([*str(header).split(), *body]) for header, *body in columns
        ]
    left_padding = 1 if can_fit(column_widths) else 0
    rich_table = rich.table.Table(
        box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, left_padding)
    )
    for name, alignment, column_width in zip(table.header, table.align, column_widths, strict=True):
        header = _to_rich_text(name)
        if alignment == "l":
            rich_table.add_column(header, overflow="fold")
        else:
            rich_table.add_column(header, justify="right", width=column_width, overflow="fold")
    for row in table.rows:
        rich_table.add_row(*map(_to_rich_text, row))
    return rich_table


def _measure_max_length(cells: Sequence[TableCell | str]) -> int:
    return max(len(str(cell)) for cell in cells)
