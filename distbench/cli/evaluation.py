"""The `evaluate` command, which measures a model on new rows."""

from argparse import Namespace
from contextlib import suppress
from pathlib import Path

from distbench.cli.flags import get_provided_flags
from distbench.cli.terminal import print_text, show_table
from distbench.core.errors import InputError
from distbench.evaluation.settings import EVALUATION_KEYS
from distbench.report.evaluation.headline import build_headline_table
from distbench.tracking.evaluation import EVALUATION_STUDY
from distbench.tracking.run_directory import make_run_directory_path
from distbench.workflow.evaluation import Evaluation, evaluate


def handle_evaluate(arguments: Namespace) -> int:
    """Evaluate the model and print the verdict. Return 1 if the evaluation failed, or else 0."""
    keys = get_provided_flags(arguments, [*EVALUATION_KEYS, "mlflow"])
    keys["limits"] = dict(map(_parse_limit, keys.get("limits", ())))
    output_directory = arguments.out or make_run_directory_path(Path("runs"), EVALUATION_STUDY)
    evaluation = evaluate(
        arguments.model, arguments.data, against=arguments.against, out=output_directory, **keys
    )
    # A closed pipe, on which rich raises SystemExit, must not change the verdict's exit code.
    with suppress(BrokenPipeError, SystemExit):
        _print_evaluation(evaluation, output_directory)
    return int(not evaluation.passed)


def _print_evaluation(evaluation: Evaluation, output_directory: Path) -> None:
    table = build_headline_table(evaluation.metadata, evaluation.tables)
    show_table(table.header, table.rows)
    print_text(f"{table.note}\n\n" + "\n".join(evaluation.metadata["verdict"]) + "\n")
    for label, lines in (
        ("Note", evaluation.metadata["notes"]),
        ("Left out", evaluation.metadata["left_out"]),
    ):
        for line in lines:
            print_text(f"{label}: {line}")
    print_text(f"Report: {output_directory / 'report.html'}")


def _parse_limit(text: str) -> tuple[str, str]:
    """Split the --limits entry `text`, NAME=VALUE, into the limit's name and its value."""
    name, _, value = text.partition("=")
    if not value:
        raise InputError(f"{text!r} is not a limit. Use NAME=VALUE, such as alert_rise=0.5.")
    return name.replace("-", "_"), value
