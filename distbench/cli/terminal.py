"""Terminal output with rich. User-supplied names and values are never interpreted as markup."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from distbench.engine.graph import Outcome, Task
from distbench.workflow.progress import ProgressListener

if TYPE_CHECKING:
    from distbench.data.load import LoadedDataset
    from distbench.tracking.run_directory import RunFolder

_PIPED_WIDTH = 120
_SECONDS_BETWEEN_LINES = 10


class _PlainConsole(Console):
    """A console that removes control characters, so user data cannot inject escape sequences."""

    def render_str(self, text: str, **options: Any) -> Text:
        from distbench.report.formatting import replace_control_characters  # loads pandas

        return super().render_str(replace_control_characters(text), **options)


def print_text(text: str) -> None:
    """Print `text`, which may contain user data, without control characters or line wrapping."""
    make_console().print(text, soft_wrap=True)


def make_console(stderr: bool = False) -> Console:
    """Return a console without markup for stdout or `stderr`, with a fixed width when piped."""
    console = _PlainConsole(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = _PIPED_WIDTH
    return console


def show_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*map(str, row))
    make_console().print(table)


class TerminalListener(ProgressListener):
    """Prints the dataset summaries, warnings and progress of a run."""

    def __init__(self) -> None:
        self._stdout, self._stderr = make_console(), make_console(stderr=True)

    def on_dataset_loaded(self, loaded: LoadedDataset) -> None:
        """Print the dataset's size, column roles and notes, before any fit."""
        dataset_summary = loaded.summary
        rows, positives = dataset_summary["rows"], dataset_summary["positives"]
        sample = (
            f" of {dataset_summary['source_rows']:,}"
            if rows < dataset_summary["source_rows"]
            else ""
        )
        self._stdout.print(
            f"{loaded.name}: {rows:,} rows{sample}, {positives:,} positives "
            f"({positives / rows:.2%}), positive label {dataset_summary['positive']!r}",
            style="bold",
        )
        names_by_role: dict[str, list[str]] = {}
        for column in dataset_summary["columns"]:
            reason_suffix = f"; {column['reason']}" if column.get("reason") else ""
            names_by_role.setdefault(
                f"{column['role']} ({column['type']}{reason_suffix})", []
            ).append(column["name"])
        for kind, names in names_by_role.items():
            self._stdout.print(f"  {kind}: {', '.join(names)}", soft_wrap=True)
        super().on_dataset_loaded(loaded)

    def on_note(self, message: str) -> None:
        self._stderr.print(message, soft_wrap=True)

    def on_warning(self, message: str) -> None:
        self._stderr.print(f"warning: {message}", style="yellow", soft_wrap=True)

    @contextmanager
    def track_tasks(self, task_count: int) -> Iterator[Callable[[Task, Outcome], None]]:
        counts: Counter[str] = Counter()
        last_print_time = time.monotonic()
        columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
        bar = Progress(
            *columns,
            TextColumn("{task.description}", markup=False),
            console=self._stderr,
            refresh_per_second=2,
            transient=True,
            disable=not self._stderr.is_terminal,
            redirect_stdout=False,  # a debugger needs it
        )
        row = bar.add_task("tasks", total=task_count)

        def format_counts() -> str:
            return ", ".join(f"{count} {state}" for state, count in sorted(counts.items()))

        def on_outcome(task: Task, outcome: Outcome) -> None:
            nonlocal last_print_time
            counts["cached" if outcome.cached else outcome.status] += 1
            bar.update(row, advance=1, description=format_counts())
            if bar.disable and time.monotonic() - last_print_time > _SECONDS_BETWEEN_LINES:
                last_print_time = time.monotonic()
                self._stderr.print(f"{counts.total()} of {task_count} tasks: {format_counts()}")

        with bar:
            yield on_outcome
        self._stderr.print(f"{task_count} tasks: {format_counts() or 'nothing to run'}")

    def print_task_preview(self, tasks: Iterable[tuple[str, Task, bool]]) -> None:
        """Print each of `tasks`, given as (dataset name, task, is cached), and the totals."""
        cached_flags = []
        for dataset, task, cached in tasks:
            print_text(f"{'cached' if cached else 'to run'}  {dataset}: {task.name}")
            cached_flags.append(cached)
        print(f"{len(cached_flags)} tasks, {sum(cached_flags)} cached")

    def print_run_summary(self, run_directory: RunFolder) -> int:
        """Print the summary of `run_directory`. Return the exit code: 1 if a fit failed, else 0."""
        from distbench.report.terminal import print_summary

        print_summary(run_directory, self._stdout)
        return int(run_directory.manifest()["failed_cells"] > 0)
