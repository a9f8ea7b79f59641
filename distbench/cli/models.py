"""The `score`, `export` and `validate` commands, which read a model file."""

import re
import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from distbench.cli.flags import get_provided_flags
from distbench.core.errors import InputError
from distbench.model.model_file import load_model
from distbench.model.protocol import SavedModel
from distbench.tracking.files import format_csv
from distbench.tracking.outputs import OutputChecksums, check_output_path

_TERMINAL_CONTROL = re.compile("[\x1b\x80-\x9f]")  # ESC and the C1 codes start escape sequences


def handle_score(arguments: Namespace) -> None:
    """Score the data file in chunks, and write the scores to --out or standard output."""
    from distbench.core.settings import validate_settings
    from distbench.data.source import ReadOptions
    from distbench.workflow.scoring import (
        SCORE_CHECKSUMS,
        score_chunks,
        spool_output,
        write_csv,
        write_scores,
    )

    inputs = [arguments.data, arguments.model]
    check_output_path(arguments.out, inputs, SCORE_CHECKSUMS.is_unedited, "force" in arguments)
    options = validate_settings(
        ReadOptions, get_provided_flags(arguments, ReadOptions.model_fields)
    )
    notes: list[str] = []
    model = load_model(arguments.model)
    flags = get_provided_flags(arguments, ["allow_unusual", "reasons"])
    chunks = score_chunks(model, arguments.data, options, arguments.copy, notes=notes, **flags)
    if arguments.out:
        write_scores(chunks, arguments.out)
    else:
        with spool_output(sys.stdout.buffer) as spool:
            write_csv(chunks, spool)
    _print_notes(model, arguments.model, notes)


def handle_export(arguments: Namespace) -> None:
    """Write the model in --format to --out or standard output."""
    model = load_model(arguments.model)
    if arguments.format == "sql":
        from distbench.export.sql.model_query import render_model_query

        text = render_model_query(model, arguments.table, arguments.dialect, "reasons" in arguments)
    elif "reasons" in arguments:
        raise InputError("--reasons adds columns to a query, so it needs --format sql.")
    elif arguments.format == "where":
        from distbench.export.sql.where import to_where

        text = to_where(model, arguments.dialect)
    else:
        text = format_csv(model.to_scorecard())
    if arguments.out:
        _write_export(arguments, text.encode())
    elif sys.stdout.isatty() and _TERMINAL_CONTROL.search(text):
        # Replacing the character would change which column or level the SQL refers to.
        raise InputError(
            "A column name or level of this model contains a control character, which would "
            "alter the terminal. Write the export to a file with --out."
        )
    else:
        sys.stdout.buffer.write(text.encode())
    _print_notes(model, arguments.model)


def _write_export(arguments: Namespace, content: bytes) -> None:
    checksums = OutputChecksums("export")

    def is_replaceable(path: Path) -> bool:
        is_identical = path.stat().st_size == len(content) and path.read_bytes() == content
        return is_identical or checksums.is_unedited(path)

    check_output_path(arguments.out, [arguments.model], is_replaceable, "force" in arguments)
    checksums.write_output(arguments.out, content)


def handle_validate(arguments: Namespace) -> int:
    """Print the checks of a whitebox artifact. Return 1 if a blocking check fails, or else 0."""
    from distbench.cli.terminal import show_table
    from distbench.core.settings import validate_settings
    from distbench.data.source import Source
    from distbench.workflow.validation import validate_file

    source = None
    if arguments.data:
        source = validate_settings(
            Source, get_provided_flags(arguments, Source.model_fields) | {"path": arguments.data}
        )
    required = get_provided_flags(arguments, ["require_floor", "require_selection_hygiene"])
    checks = validate_file(arguments.model, source, **required)
    rows = [
        (
            check.number,
            check.name,
            check.status + (" (advisory)" if check.advisory else ""),
            check.detail,
        )
        for check in checks
    ]
    show_table(["", "check", "result", "detail"], rows)
    return int(any(check.is_blocking for check in checks))


def _print_notes(model: SavedModel, path: Path, notes: Sequence[str] = ()) -> None:
    """Print `notes` to stderr, and a note if the `model` at `path` was fitted on one fold.

    Standard output is flushed first, so that a failed write prints only its error.
    """
    sys.stdout.flush()
    if model.is_fold_model:
        notes = [*notes, f"{path.name} is one fold's model. `distbench ship` makes the one to use."]
    for note in notes:
        print(f"Note: {note}", file=sys.stderr)
