"""Writes report.html, its figures and its headline tables from run directories."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from distbench.core.errors import InputError
from distbench.report import pairing, provenance
from distbench.report.failures import build_debug_hints, describe_missing_results
from distbench.report.formatting import replace_control_characters
from distbench.report.render import latex, markdown
from distbench.report.render.blocks import (
    Block,
    BulletList,
    Details,
    Figure,
    ReportSummary,
    Section,
    iter_figures,
)
from distbench.report.view import load_view
from distbench.tracking.files import write_atomic
from distbench.tracking.run_directory import RunFolder

PAPER_DIRECTORY = "paper"


@dataclass(frozen=True)
class ReportPage:
    """The content of report.html. The field names are the variables of the page template."""

    byline: str
    summary: ReportSummary
    opening: Sequence[Block]  # shown below the summary
    sections: Sequence[Section]
    figures: Sequence[Figure]


def write_report(
    run_directories: list[RunFolder], output_directory: Path, paper: bool = False
) -> None:
    """Write report.html, figures/*.svg, headline.md and headline.tex to `output_directory`.

    Several `run_directories` are each compared with the first. With `paper`, LaTeX tables and
    PDF figures are written to PAPER_DIRECTORY.
    """
    page = (
        _build_run_page(run_directories[0])
        if len(run_directories) == 1
        else _build_comparison_page(run_directories)
    )
    for figure in page.figures:
        write_atomic(output_directory / "figures" / f"{figure.name}.svg", figure.svg + "\n")
    write_atomic(
        output_directory / "headline.md", markdown.render_tables(page.summary.headline_tables)
    )
    write_atomic(
        output_directory / "headline.tex", latex.render_tables(page.summary.headline_tables)
    )
    write_atomic(output_directory / "report.html", render_html(page))
    if paper:
        _write_paper_files(run_directories, page.figures, output_directory / PAPER_DIRECTORY)


def _write_paper_files(
    run_directories: list[RunFolder], figures: Sequence[Figure], output_directory: Path
) -> None:
    """Write each run's LaTeX tables, a preview document, and `figures` as PDF."""
    tables = []
    for run in pairing.label_runs(run_directories):
        prefix = f"{run.label}-" if len(run_directories) > 1 else ""
        for table in load_view(run.directory).build_paper_tables():
            tables.append(replace(table, name=prefix + table.name))
    if not tables:
        raise InputError("--paper needs at least one result, and these runs have none.")
    for table in tables:
        write_atomic(output_directory / f"{table.name}.tex", latex.render_paper_table(table))
    write_atomic(
        output_directory / "preview.tex", latex.render_document([table.name for table in tables])
    )
    for figure in figures:
        write_atomic(output_directory / f"{figure.name}.pdf", figure.svg.to_pdf())


def _build_run_page(run_directory: RunFolder) -> ReportPage:
    """Return the page of one run."""
    view = load_view(run_directory)
    summary = view.build_summary()
    sections = view.build_sections()
    results = view.collect_planned_results()

    opening: list[Block] = []
    if summary.headline_tables:
        opening += [*view.build_headline_blocks(summary), view.definitions]
    if missing_results := describe_missing_results(results):
        explanation: list[Block] = [BulletList(missing_results), *build_debug_hints(results)]
        opening.append(Details("What gave no result, and why", explanation, open=True))
    opening += provenance.build_warning_blocks(view.manifest)

    sections.append(Section("Limits", [BulletList(view.limitations)]))
    sections.append(provenance.build_manifest_section(view.manifest))
    sections = [section for section in sections if section.blocks]
    byline = provenance.format_byline(view.manifest)
    return ReportPage(byline, summary, opening, sections, list(iter_figures(sections)))


def _build_comparison_page(run_directories: list[RunFolder]) -> ReportPage:
    """Return a page that compares the runs, followed by each run's sections, collapsed."""
    runs = pairing.label_runs(run_directories)
    summary = pairing.compare_runs(runs)
    sections, figures = [], []
    for run in runs:
        page = _build_run_page(run.directory)
        overview = [page.byline, " ".join(page.summary.sentences), *page.opening]
        collapsed_sections = [Details(section.title, section.blocks) for section in page.sections]
        sections.append(Section(f"Run {run.label}", [*overview, *collapsed_sections]))
        figures += [replace(figure, name=f"{run.label}-{figure.name}") for figure in page.figures]
    opening = [*summary.headline_tables, pairing.build_settings_table(runs)]
    return ReportPage(f"comparison of {len(runs)} runs", summary, opening, sections, figures)


def render_html(page: ReportPage) -> str:
    """Render `page` as a self-contained HTML document."""
    environment = Environment(
        loader=PackageLoader("distbench.report.render"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        finalize=lambda value: (
            value if isinstance(value, Markup) else replace_control_characters(value)
        ),
    )
    environment.filters["kind"] = lambda block: type(block).__name__
    return environment.get_template("page.html").render(vars(page))
