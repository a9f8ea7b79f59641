"""Defines the commands and their flags. An omitted flag does not override its config key."""

from argparse import SUPPRESS, ArgumentParser
from typing import Any

from distbench import __version__
from distbench.cli.cluster_arguments import add_jobs_arguments, add_submit_arguments
from distbench.cli.shared_arguments import (
    add_column_role_arguments,
    add_data_directory_argument,
    add_engine_arguments,
    add_execution_arguments,
    add_force_argument,
    add_read_arguments,
    parse_path,
    parse_run_reference,
)

_CACHE_DIRECTORY_HELP = "the task cache: a path or a URI (default: runs/.cache)"


def build_parser() -> ArgumentParser:
    """Return the parser of all commands.

    Each command sets `command` to its handler, as "module:function" in this package, and `parser`
    to its own parser.
    """
    root_parser = ArgumentParser(
        prog="distbench",
        description="Benchmarks interpretable models on tables with a rare outcome.",
        epilog="Exit codes: 0 success; 1 failure; 2 invalid input; 3 crash.",
    )
    root_parser.add_argument("--version", action="version", version=f"distbench {__version__}")
    commands = root_parser.add_subparsers(required=True, metavar="COMMAND")

    def add_command(name: str, handler: str, summary: str) -> ArgumentParser:
        command_parser = commands.add_parser(
            name, help=summary, description=summary, argument_default=SUPPRESS, allow_abbrev=False
        )
        command_parser.set_defaults(command=handler, parser=command_parser)
        return command_parser

    _add_run_arguments(add_command("run", "runs:handle_run", "Run a study."))

    submit_parser = add_command(
        "submit", "jobs:handle_submit", "Run on a cluster and fetch the results."
    )
    add_submit_arguments(submit_parser)
    _add_cache_arguments(submit_parser.add_argument)
    add_jobs_arguments(add_command("jobs", "jobs:handle_list", "Manage studies run as Ray jobs."))

    reproduce_parser = add_command(
        "reproduce", "runs:handle_reproduce", "Repeat a run; exit 1 if its results differ."
    )
    reproduce_parser.add_argument("manifest", type=parse_run_reference, metavar="MANIFEST.json")
    add_data_directory_argument(reproduce_parser)
    add_execution_arguments(reproduce_parser)

    add = add_force_argument(
        add_command("report", "records:handle_report", "Rebuild a run's report, or compare runs.")
    )
    add("runs", type=parse_run_reference, nargs="+", metavar="RUN_DIR")
    add(
        "--out",
        type=parse_path,
        metavar="DIR",
        help="default: the run directory, or a new directory for several runs",
    )
    add("--paper", action="store_true", help="add LaTeX tables and PDF figures, in paper/")

    add = add_command("log", "records:handle_log", "Record a finished run in MLflow.").add_argument
    add("run", type=parse_path, metavar="RUN_DIR")
    add("--mlflow-rows", action="store_true", help="also log the tables with one row per data row")

    add = add_command(
        "ui", "records:handle_ui", "Serve MLflow's comparison views on loopback."
    ).add_argument
    add("--port", type=int, default=5000)

    add_command("datasets", "listings:handle_datasets", "List the registry datasets.")
    add = add_command(
        "learners", "listings:handle_learners", "List the learners, or check one."
    ).add_argument
    add("--check", nargs="+", metavar="LEARNER", help="run the conformance suite on these")
    add = add_command(
        "clear-cache", "runs:handle_clear_cache", "Delete the task cache's entries."
    ).add_argument
    add("--cache-dir", type=parse_path, metavar="DIR", help=_CACHE_DIRECTORY_HELP)

    _add_ship_arguments(
        add_command("ship", "ship:handle_ship", "Refit a learner on all rows and save its model.")
    )
    _add_score_arguments(add_command("score", "models:handle_score", "Score a file of any length."))
    _add_export_arguments(
        add_command("export", "models:handle_export", "Write a model as SQL, or as a scorecard.")
    )
    _add_evaluate_arguments(
        add_command("evaluate", "evaluation:handle_evaluate", "Evaluate a model on new rows.")
    )
    _add_validate_arguments(
        add_command("validate", "models:handle_validate", "Run the checks on a whitebox artifact.")
    )
    return root_parser


def _add_cache_arguments(add: Any) -> None:
    add("--cache-dir", type=parse_path, metavar="DIR", help=_CACHE_DIRECTORY_HELP)
    add(
        "--no-cache", dest="cache", action="store_false", help="do not read or write the task cache"
    )


def _add_run_arguments(command: ArgumentParser) -> None:
    add = command.add_argument
    add("config", type=parse_path, nargs="?", default=None, metavar="CONFIG.yaml")
    add("--study", metavar="NAME", help="rules (the default) or whitebox")
    add_preset = command.add_mutually_exclusive_group().add_argument
    add_preset("--smoke", action="store_true", help="three small datasets that need no download")
    add_preset("--full", action="store_true", help="every dataset of the registry")
    add_preset("--datasets", nargs="+", metavar="NAME_OR_FILE")
    add("--seeds", nargs="+", type=int, metavar="N")
    add("--max-rows", type=int, metavar="N", help="downsample larger datasets to about N rows")
    add(
        "--min-positives",
        type=int,
        metavar="N",
        help="exclude datasets with fewer than N positives (default: 40)",
    )
    add("--gap-days", type=int, metavar="N", help="days between time splits, for delayed labels")
    add("--timeout", type=float, metavar="SECONDS", help="time limit of each fit (default: 3600)")
    add("--dry-run", action="store_true", help="list the tasks and how many are cached")

    add = command.add_argument_group("rules study").add_argument
    add("--learners", nargs="+", metavar="NAME_OR_FILE")
    add("--budgets", nargs="+", metavar="BUDGET", help="alert budgets, such as 0.01, 1%% or 50/day")
    add("--folds", type=int, metavar="N")
    add("--maximise", choices=["count", "amount"], help="maximise recall by count or by amount")
    add(
        "--review-cost",
        type=float,
        metavar="COST",
        help="cost of one alert, in the unit of --amount",
    )
    add(
        "--confidence",
        metavar="SHARE",
        help="confidence that the alert rate stays within budget, such as 90%%",
    )
    add("--tune", type=int, metavar="N", help="tuning trials for each learner")
    add("--max-conditions", type=int, metavar="N", help="maximum conditions in any learner's model")
    add("--candidate-rules", type=int, metavar="N", help="candidate rules for each rule miner")
    add("--ablations", action="store_true", help="add the four ablations of steered_rules")

    add = command.add_argument_group("whitebox study").add_argument
    add("--max-lines", type=int, metavar="N", help="fit a points card of at most N lines")
    add("--allow-below-floor", action="store_true", help="ship a model that loses to the floor")

    add = add_column_role_arguments(command)
    repeatable = {"nargs": "+", "action": "extend", "metavar": "COLUMN"}
    add("--drop", **repeatable, help="exclude these columns from the features")
    add("--keep", **repeatable, help="use these columns even if they look like ids or leaks")
    add("--categorical", nargs="+", metavar="COLUMN", help="numeric columns to treat as categories")
    add(
        "--special",
        nargs="+",
        type=float,
        metavar="N",
        help="special codes in numeric columns, such as -9",
    )
    add(
        "--protected",
        nargs="+",
        metavar="COLUMN",
        help="exclude these columns from the features, and report metrics by their groups",
    )
    add("--date", metavar="COLUMN", help="split by time: test on rows later than the training rows")
    add("--date-format", metavar="FORMAT", help="such as %%d/%%m/%%Y, or days since 1960-01-01")
    add("--labels-until", metavar="DATE", help="exclude later rows, whose labels are not yet known")
    add("--amount", metavar="COLUMN", help="the monetary value of a row, for recall by amount")
    add(
        "--incumbent",
        nargs="+",
        metavar="COLUMN",
        help="an existing score or flag to use as a baseline",
    )
    add(
        "--live-rules",
        metavar="SQL_OR_COLUMN",
        help="rules in production; search for rules to add to them",
    )
    add_read_arguments(command)
    add = add_execution_arguments(command)
    _add_cache_arguments(add)
    add(
        "--mirror",
        type=parse_path,
        metavar="DIR",
        help="search DIR for registry datasets before downloading",
    )


def _add_ship_arguments(command: ArgumentParser) -> None:
    add = add_force_argument(command)
    add("run", type=parse_run_reference, metavar="RUN_DIR")
    add("--learner", required=True)
    add("--budget", required=True, help="one of the run's budgets")
    add("--dataset", default=None, help="required if the run has several datasets")
    add(
        "--out",
        type=parse_path,
        default=None,
        metavar="MODEL.json",
        help="default: in RUN_DIR/models",
    )
    add_data_directory_argument(command)
    add_engine_arguments(
        add := command.add_argument_group("execution of tuning trials").add_argument
    )
    _add_cache_arguments(add)


def _add_score_arguments(command: ArgumentParser) -> None:
    add = add_force_argument(command)
    add("model", type=parse_path, metavar="MODEL.json")
    add("data", type=parse_path, metavar="FILE")
    add(
        "--out",
        type=parse_path,
        default=None,
        help="a .csv or .parquet file; default: standard output",
    )
    add(
        "--copy",
        nargs="+",
        default=(),
        metavar="COLUMN",
        help="input columns to copy to the output",
    )
    add("--reasons", action="store_true", help="add the reasons for each row's score")
    add(
        "--allow-unusual",
        action="store_true",
        help="score even if a column has unusually many missing or unseen values",
    )
    add_read_arguments(command)


def _add_export_arguments(command: ArgumentParser) -> None:
    add = add_force_argument(command)
    add("model", type=parse_path, metavar="MODEL.json")
    add(
        "--format",
        choices=["sql", "where", "scorecard"],
        default="sql",
        help="a query (default), a rule model's WHERE condition, or a whitebox scorecard",
    )
    add("--reasons", action="store_true", help="add the reasons to the query")
    add("--table", default="cases", help="the table that the query reads (default: cases)")
    add(
        "--dialect",
        default=None,
        help="sqlite, duckdb, postgres, spark, bigquery or snowflake "
        "(default: SQL for both sqlite and duckdb)",
    )
    add("--out", type=parse_path, default=None, metavar="FILE", help="default: standard output")


def _add_evaluate_arguments(command: ArgumentParser) -> None:
    add = command.add_argument
    add("model", type=parse_path, metavar="MODEL", help="a model file, or rules in a .sql file")
    add("data", type=parse_path, metavar="FILE", help="new rows, with or without labels")
    add(
        "--against",
        type=parse_path,
        default=None,
        metavar="MODEL",
        help="a second model to compare with",
    )
    add(
        "--out",
        type=parse_path,
        default=None,
        metavar="DIR",
        help="default: a new directory under runs/",
    )
    add("--no-mlflow", dest="mlflow", action="store_false", help="do not log to MLflow")
    add("--period", choices=["day", "week", "month", "quarter"], help="default: month")
    add("--budget", help="such as 1%% or 50/day (default: the model's)")
    add(
        "--review-cost",
        type=float,
        metavar="COST",
        help="cost of one alert, in the unit of --amount",
    )
    add(
        "--cutoff",
        type=float,
        metavar="PROBABILITY",
        help="the probability from which a scorecard declines",
    )
    add("--limits", nargs="+", metavar="NAME=VALUE", help="such as alert_rise=0.5 input_psi=off")
    add = command.add_argument_group("columns (default: as in training)").add_argument
    add(
        "--target",
        metavar="COLUMN",
        help="the label column; a missing value is a label not yet known",
    )
    add("--positive", nargs="+", metavar="LABEL", help="the target's positive label or labels")
    add("--date", metavar="COLUMN", help="for metrics by period, and alerts per day")
    add("--date-format", metavar="FORMAT", help="such as %%d/%%m/%%Y, or days since 1960-01-01")
    add("--labels-until", metavar="DATE", help="treat the labels of later rows as not yet known")
    add("--amount", metavar="COLUMN", help="the monetary value of a row")
    add(
        "--weight",
        metavar="COLUMN",
        help="sample weight: the number of cases that a row represents",
    )
    add(
        "--group", metavar="COLUMN", help="an entity, such as a customer, whose rows are correlated"
    )
    add(
        "--protected",
        nargs="+",
        metavar="COLUMN",
        help="report metrics by the groups of these columns",
    )
    add(
        "--categorical",
        nargs="+",
        metavar="COLUMN",
        help="protected numeric columns to treat as categories",
    )
    add_read_arguments(command)


def _add_validate_arguments(command: ArgumentParser) -> None:
    add = command.add_argument
    add("model", type=parse_path, metavar="MODEL.json")
    add(
        "data",
        type=parse_path,
        nargs="?",
        default=None,
        metavar="FILE",
        help="data for the checks that need rows",
    )
    add(
        "--require-floor",
        action="store_true",
        default=False,
        help="require check 10 (floor) to pass",
    )
    add(
        "--require-selection-hygiene",
        action="store_true",
        default=False,
        help="require check 11 (selection hygiene) to pass",
    )
    add_column_role_arguments(command)
    add_read_arguments(command)
