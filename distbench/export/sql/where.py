"""Exports a rule model's alerts as a WHERE condition, which `model.rule_parser` can parse."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, repeat

import pandas as pd

from distbench.core.errors import InputError
from distbench.export.sql.conditions import ConditionRenderer
from distbench.export.sql.dialects import get_dialect
from distbench.export.sql.query import HEADING
from distbench.model.columns import Columns
from distbench.model.conditions import Compare, Condition, IsMissing, Rule
from distbench.model.inputs import InputSpec
from distbench.model.protocol import SavedModel
from distbench.model.rule_model import RULE_NAMES, RuleModel
from distbench.model.scorers import RuleList, RuleSet, Split, Trees


def to_where(model: SavedModel, dialect: str | None = None) -> str:
    """Return a condition, one rule per line, that is true where `model` raises an alert.

    It assumes typed, clean columns. Raises InputError if `model` is an artifact or is additive.
    """
    if not isinstance(model, RuleModel):
        raise InputError("A whitebox artifact gives a score and no alert. Export it as a query.")
    sql, inputs = get_dialect(dialect), model.contract.inputs
    conditions = _TypedConditionRenderer(
        sql, {name: sql.quote_identifier_if_needed(name) for name in inputs}, inputs
    )
    rules = list(_render_alert_rules(model, conditions))
    names = chain(model.metadata.get(RULE_NAMES, ()), repeat(None))
    lines = []
    for number, (rule, name) in enumerate(zip(rules, names, strict=False)):
        if name:
            # A control character could start a terminal escape sequence, or end the comment.
            printable = "".join(char if char.isprintable() else " " for char in name)
            lines.append(f"-- {' '.join(printable.split())}")
        # Bracket only conjunctions: Spark parses `WHERE (flag)` as a table alias's column list.
        text = f"({rule})" if " AND " in rule else rule
        lines.append(f"OR {text}" if number else text)
    # The blank line prevents the heading from being parsed as the first rule's name.
    return "\n".join([f"{HEADING}{model.hash}", "", *(lines or ["FALSE"]), ""])


@dataclass(frozen=True)
class _TypedConditionRenderer(ConditionRenderer):
    """Renders a comparison on a strict flag as a test of a boolean column."""

    inputs: Mapping[str, InputSpec]

    def render_condition(self, condition: Condition) -> str:
        if not (isinstance(condition, Compare) and self.inputs[condition.feature].is_strict_flag):
            return super().render_condition(condition)
        flag_values = Columns(pd.DataFrame({condition.feature: [0.0, 1.0]}))
        passes_false, passes_true = condition.mask(flag_values)
        column = self.columns[condition.feature]
        if passes_false != passes_true:
            comparison = column if passes_true else f"NOT {column}"
            return f"({comparison} OR {column} IS NULL)" if condition.missing else comparison
        if passes_true == condition.missing:
            return "TRUE" if passes_true else "FALSE"
        return super().render_condition(IsMissing(condition.feature, condition.missing))


def _render_alert_rules(model: RuleModel, conditions: ConditionRenderer) -> Iterator[str]:
    """Yield predicates whose disjunction is true where `model` raises an alert."""
    if (threshold := model.threshold) is None:
        return
    match model.model:
        case RuleSet(rules):
            if threshold <= 0:
                yield "TRUE"
            elif threshold <= 1:
                yield from map(conditions.render_rule, rules)
        case RuleList(rules, scores, default):
            exclusions: list[str] = []  # the negation of each earlier rule below the threshold
            for rule, score in zip([*rules, Rule(())], [*scores, default], strict=True):
                if score >= threshold:
                    predicates = map(conditions.render_condition, rule.conditions)
                    yield " AND ".join([*predicates, *exclusions]) or "TRUE"
                else:
                    negations = [condition.negated() for condition in rule.conditions]
                    disjunction = " OR ".join(map(conditions.render_condition, negations))
                    is_compound = len(negations) > 1
                    exclusions.append(f"({disjunction})" if is_compound else disjunction or "FALSE")
        case Trees((tree,)):
            yield from map(conditions.render_rule, _iter_alert_paths(tree, threshold, ()))
        case _:
            raise InputError(
                "This model sums scores, so its alerts cannot be listed as rules. "
                "Export it as a query."
            )


def _iter_alert_paths(
    node: Split | float, threshold: float, path: tuple[Condition, ...]
) -> Iterator[Rule]:
    """Yield the rule of each leaf under `node` whose value is at least `threshold`."""
    if isinstance(node, Split):
        yield from _iter_alert_paths(node.yes, threshold, (*path, node.condition))
        yield from _iter_alert_paths(node.no, threshold, (*path, node.condition.negated()))
    elif node >= threshold:
        yield Rule.from_path(path)
