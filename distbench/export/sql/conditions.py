"""Conditions and rules as SQL predicates. NULL means false, so none may be put under a NOT."""

from collections.abc import Mapping
from dataclasses import dataclass

from distbench.export.sql.dialects import SqlDialect
from distbench.model.conditions import Compare, Condition, IsMissing, OneOf, Rule


@dataclass(frozen=True)
class ConditionRenderer:
    """Renders conditions and rules in the dialect `sql`."""

    sql: SqlDialect
    columns: Mapping[str, str]  # the SQL name of each feature

    def render_rule(self, rule: Rule) -> str:
        return " AND ".join(map(self.render_condition, rule.conditions)) or "TRUE"

    def render_condition(self, condition: Condition) -> str:
        column = self.columns[condition.feature]
        if isinstance(condition, Compare):
            comparison = f"{column} {condition.op} {self.sql.format_threshold(condition.value)}"
        elif isinstance(condition, OneOf) and condition.values:
            comparison = self._render_level_list(column, condition)
        elif isinstance(condition, OneOf) and condition.inside != condition.missing:
            return "FALSE" if condition.inside else "TRUE"
        else:
            assert isinstance(condition, IsMissing | OneOf)  # `RuleModel` rejects an Interval
            return f"{column} IS {'' if condition.missing else 'NOT '}NULL"
        return f"({comparison} OR {column} IS NULL)" if condition.missing else comparison

    def _render_level_list(self, column: str, condition: OneOf) -> str:
        if len(condition.values) == 1:
            operator = "=" if condition.inside else "<>"
            return f"{column} {operator} {self.sql.quote_string(condition.values[0])}"
        operator = "IN" if condition.inside else "NOT IN"
        return f"{column} {operator} {self.sql.quote_string_list(condition.values)}"
