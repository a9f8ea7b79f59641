"""The `ship` command, which refits a learner and saves its model."""

from argparse import Namespace
from collections.abc import Iterator, Mapping
from typing import Any

from distbench.cli.flags import get_provided_flags


def handle_ship(arguments: Namespace) -> None:
    """Refit and save the model, and print its expected metrics, its rules and the saved paths."""
    from distbench.cli.terminal import print_text, show_table
    from distbench.model.rule_model import MAX_READABLE_CONDITIONS
    from distbench.model.scorers import RuleSet, count_conditions
    from distbench.tracking.mlflow.runs import format_param
    from distbench.workflow import ship

    engine_keys = ["workers", "address", "serial", "cache", "cache_dir"]
    engine_options = get_provided_flags(arguments, engine_keys)
    shipped = ship.ship(
        arguments.run,
        arguments.learner,
        arguments.budget,
        arguments.dataset,
        arguments.out,
        arguments.data,
        "force" in arguments,
        **engine_options,
    )
    model, metadata = shipped.model, shipped.model.metadata
    condition_count, extends_live_rules = count_conditions(model), "live_rules" in metadata
    print_text(f"{metadata['learner']} at {metadata['budget']}, {condition_count} conditions.")
    if settings := metadata["settings"]:
        assignments = (f"{name}={format_param(value)}" for name, value in settings.items())
        print_text(f"Settings: {', '.join(assignments)}.")
    print(*_describe_expected_metrics(metadata), "", sep="\n")
    if model.threshold is None:
        print("No threshold suits its score on the select rows, so it raises no alert.\n")
    elif not isinstance(model.model, RuleSet) and condition_count <= MAX_READABLE_CONDITIONS:
        print_text(f"{model.text()}\n\nA score of {model.threshold!r} or more is an alert.\n")
    if len(shipped.rules):
        rows = f"{metadata['dataset']['rows']:,} rows that it was fitted on"
        print(f"On the {rows}{', beyond the live alerts' * extends_live_rules}:")
        table_rows = [
            (rule, f"{alerts:,.0f}", f"{precision:.1%}", f"{unique_positives:,.0f}")
            for rule, alerts, precision, unique_positives in shipped.rules.itertuples(index=False)
        ]
        show_table(["rule", "alerts", "precision", "only it catches"], table_rows)
    for note in shipped.notes:
        print_text(f"\nNote: {note}")
    print_text(f"\nSaved {shipped.path}")
    for kind, path in shipped.rule_files.items():
        print_text(
            f"Saved {path}: {'the new rules' if kind == 'new' else 'the live and the new rules'}"
        )
    print(f"Hash {model.hash}")


def _describe_expected_metrics(metadata: Mapping[str, Any]) -> Iterator[str]:
    """Yield the lines that summarize the cross-validated metrics in a model's `metadata`."""
    from distbench.metrics.formatting import format_exact_percent

    metrics = metadata["cross_validated"]
    live_rules_suffix = ", beyond the live rules" if "live_rules" in metadata else ""
    recall, recall_in_budget = (f"{metrics[key]:.1%}" for key in ("recall", "recall_in_budget"))
    yield (
        f"Expect, from {metrics['folds']} test folds{live_rules_suffix}: "
        f"alert rate {metrics['alert_rate']:.2%}, recall in budget {recall_in_budget}, "
        f"precision {metrics.get('precision', 0):.1%}."
    )
    if recall != recall_in_budget:
        yield f"Counting the alerts over budget too, recall is {recall}."
    if "amount_recall_in_budget" in metrics:
        yield f"Value in budget is {metrics['amount_recall_in_budget']:.1%} of the positives'."
    if "alerts_a_day" in metrics:
        yield (
            f"That is {metrics['alerts_a_day']:,.1f} alerts a day; "
            f"the busiest day had {metrics['busiest_day_alerts']:,.0f}."
        )
    if live_rules_suffix:
        yield (
            f"With the live rules: alert rate {metrics['combined_alert_rate']:.2%}, "
            f"recall {metrics['combined_recall']:.1%}, up from {metrics['live_recall']:.1%}."
        )
    for suffix, unit in (("a_day", "A day"), ("per_1000", "Per 1,000 cases")):
        if f"net_saving_{suffix}" in metrics:
            value, cost, net = (
                metrics[f"{name}_{suffix}"] for name in ("value_caught", "cost", "net_saving")
            )
            yield f"{unit}: value caught {value:,.2f}, cost {cost:,.2f}, net saving {net:,.2f}."
    if "confidence" in metadata:
        confidence = format_exact_percent(metadata["confidence"])
        yield (
            f"It keeps to the budget with {confidence} confidence. "
            "Without that margin, recall in budget would be "
            f"{metrics['recall_without_confidence']:.1%}, not {recall_in_budget}."
        )
