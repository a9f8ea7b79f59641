"""Flags and argument types that several commands share."""

from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction
from pathlib import Path
from typing import Any

from distbench.core.errors import InputError
from distbench.core.storage import to_path


def parse_path(text: str) -> Path:
    """Convert the argument `text`, a local path or a URI."""
    try:
        return to_path(text)
    except InputError as error:
        raise ArgumentTypeError(str(error)) from None


def parse_run_reference(text: str) -> Path:
    """Convert the argument `text`, the path or URI of a run, or `runs:/ID` for a run in MLflow."""
    return Path(text) if text.startswith("runs:/") else parse_path(text)


def add_column_role_arguments(command: ArgumentParser) -> Any:
    """Add the group of column role flags to `command`, and return the group's `add_argument`."""
    add = command.add_argument_group("columns").add_argument
    add("--target", metavar="COLUMN", help="the label column")
    add("--positive", nargs="+", metavar="LABEL", help="the target's positive label or labels")
    add("--drop-unlabelled", action="store_true", help="exclude rows without a label")
    add(
        "--group",
        metavar="COLUMN",
        help="an entity, such as a customer, whose rows stay in one split",
    )
    add(
        "--weight",
        metavar="COLUMN",
        help="sample weight: the number of cases that a row represents",
    )
    return add


def add_read_arguments(command: ArgumentParser) -> None:
    add = command.add_argument_group("file format (detected by default)").add_argument
    add("--header", action=BooleanOptionalAction, help="whether the first line has column names")
    add("--skip-rows", type=int, metavar="N", help="lines above the header")
    add("--sheet", metavar="NAME")
    add("--delimiter", metavar="CHARACTER")
    add("--decimal", choices=[".", ","])
    add("--encoding", metavar="NAME")
    add("--missing", nargs="+", metavar="TEXT", help="additional tokens for a missing value")


def add_execution_arguments(command: ArgumentParser) -> Any:
    """Add the group of execution flags to `command`, and return the group's `add_argument`."""
    add = command.add_argument_group("execution").add_argument
    add(
        "--out",
        type=parse_path,
        metavar="DIR",
        help="the run directory, a path or URI (default: a new one under runs/)",
    )
    add("--run-name", metavar="TEXT", help="the run's name in MLflow and the report")
    add_engine_arguments(add)
    add("--no-mlflow", dest="mlflow", action="store_false", help="do not log to MLflow")
    add(
        "--mlflow-rows",
        action="store_true",
        help="also log the tables with one row per data row to MLflow",
    )
    return add


def add_engine_arguments(add: Any) -> None:
    add("--workers", type=int, metavar="N", help="worker processes (default: one per core)")
    add("--address", metavar="RAY_ADDRESS", help="a running cluster: auto, or HOST:PORT")
    add("--serial", action="store_true", help="run the tasks in this process, for a debugger")


def add_force_argument(command: ArgumentParser) -> Any:
    """Add --force to `command`, and return the command's `add_argument`."""
    summary = "overwrite a file that was edited or was not written by this command"
    command.add_argument("--force", action="store_true", help=summary)
    return command.add_argument


def add_data_directory_argument(command: ArgumentParser) -> None:
    summary = "the directory to which the run's data and plug-in files have moved"
    command.add_argument("--data", type=parse_path, default=None, metavar="DIR", help=summary)
