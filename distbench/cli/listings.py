"""The `datasets` and `learners` commands."""

from argparse import Namespace
from pathlib import Path

from distbench.cli.terminal import show_table
from distbench.core.errors import InputError
from distbench.data import registry
from distbench.learners import catalog


def handle_datasets(arguments: Namespace) -> None:
    """Print the datasets of the registry."""
    rows = []
    for entry in registry.list_entries():
        positive_rate = entry.positive_count / entry.row_count
        origin = f"OpenML {entry.openml_id}" if entry.openml_id else "generated"
        rows.append(
            (entry.name, f"{entry.row_count:,}", f"{positive_rate:.1%}", origin, entry.description)
        )
    show_table(["dataset", "rows", "positive", "from", "what it is"], rows)


def handle_learners(arguments: Namespace) -> int:
    """Print the built-in learners, or check those in --check. Return the exit code."""
    if "check" in arguments:
        return _check_learners(arguments.check)
    rows = [
        (row["name"], "yes" if row["default"] else "no", row["summary"], row["missing"] or "yes")
        for row in catalog.describe_learners()
    ]
    show_table(["learner", "default", "what it is", "available"], rows)
    return 0


def _check_learners(names: list[str]) -> int:
    """Run the conformance suite on the learners `names`. Return 1 if a check fails, or else 0."""
    from distbench.config import parse_config
    from distbench.learners.conformance import check

    config = parse_config({"datasets": [Path("any.csv")], "learners": names})
    rows = []
    for spec in config.learner_specs:
        if reason := catalog.find_unavailability_reason(spec):
            raise InputError(reason)
        rows += [(spec.label, *outcome) for outcome in check(catalog.build_learner(spec))]
    table_rows = [(label, name, error or "passed") for label, name, error in rows]
    show_table(["learner", "check", "result"], table_rows)
    return int(any(error for *_, error in rows))
