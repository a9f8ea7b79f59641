"""The score and the alert of a rule model, as SQL."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from distbench.export.sql.conditions import ConditionRenderer
from distbench.export.sql.dialects import SqlDialect, get_dialect
from distbench.export.sql.query import LINE_BREAK, SCORE_COLUMN, QueryBuilder, join_terms
from distbench.export.sql.values import build_input_steps
from distbench.model.conditions import OneOf
from distbench.model.rule_model import REASON_SEPARATOR, RuleModel
from distbench.model.scorers import (
    Linear,
    Model,
    PooledRules,
    RuleList,
    RuleSet,
    Split,
    Trees,
    WeightedRules,
    iter_terms,
)


def render_rule_query(
    model: RuleModel, table: str, dialect: str | None = None, reasons: bool = False
) -> str:
    """Return a query that scores `table` with `model`. See `to_sql` for the parameters."""
    sql = get_dialect(dialect)
    levels = defaultdict[str, set[str]](set)
    for term in iter_terms(model.model):
        if isinstance(term, OneOf):
            levels[term.feature].update(term.values)
    columns, steps = build_input_steps(sql, model.contract.inputs, levels)
    query, conditions = QueryBuilder(sql, steps), ConditionRenderer(sql, columns)
    score = _ScoreRenderer(sql, conditions, query).render_score(model.model)
    alert = "0"
    if model.threshold is not None:
        threshold = sql.format_threshold(model.threshold)
        alert = f"CASE WHEN {SCORE_COLUMN} >= {threshold} THEN 1 ELSE 0 END"
    if reasons:
        query.add_output("distbench_reasons", [], _render_reasons(model, conditions))
    return query.render_query(table, model.hash, score, [{"distbench_alert": alert}])


def _render_reasons(model: RuleModel, conditions: ConditionRenderer) -> str:
    """Return the expression of `RuleModel.compute_reasons`."""
    sql, texts = conditions.sql, model.list_reason_texts()
    if not texts:
        return sql.render_cast("NULL", "text")
    if isinstance(model.model, RuleList):
        cases = (
            f"{LINE_BREAK}WHEN {conditions.render_rule(rule)} THEN {sql.quote_string(text)}"
            for rule, text in texts
        )
        return f"CASE{''.join(cases)} END"
    reason_cases = (
        f"CASE WHEN {conditions.render_rule(rule)} "
        f"THEN {sql.quote_string(REASON_SEPARATOR + text)} ELSE '' END"
        for rule, text in texts
    )
    return f"NULLIF(SUBSTR({join_terms(reason_cases, '||')}, {len(REASON_SEPARATOR) + 1}), '')"


@dataclass(frozen=True)
class _ScoreRenderer:
    """Renders the score expression of each model type, adding partial sums to `query`."""

    sql: SqlDialect
    conditions: ConditionRenderer
    query: QueryBuilder

    def render_score(self, model: Model) -> str:
        double, render_rule = self.sql.format_double, self.conditions.render_rule
        match model:
            case RuleSet(rules):
                return self._render_first_match(((render_rule(rule), 1.0) for rule in rules), 0.0)
            case RuleList(rules, scores, default):
                return self._render_first_match(
                    zip(map(render_rule, rules), scores, strict=True), default
                )
            case WeightedRules(rules, weights, intercept, linear):
                rule_terms = (
                    f"CASE WHEN {render_rule(rule)} THEN {double(weight)} ELSE 0 END"
                    for rule, weight in zip(rules, weights, strict=True)
                )
                return self.query.build_sum(
                    [double(intercept), *rule_terms, *map(self._render_linear_term, linear)]
                )
            case PooledRules(rules, positives, totals, default):
                numerator, denominator = (
                    self.render_score(WeightedRules(rules, counts))
                    for counts in (positives, totals)
                )
                precision = f"({numerator}){LINE_BREAK}/ NULLIF({denominator}, 0)"
                return f"COALESCE({precision}, {double(default)})"
            case Trees(trees):
                return self.query.build_sum([double(0), *map(self._render_tree, trees)])

    def _render_first_match(
        self, scored_conditions: Iterable[tuple[str, float]], default: float
    ) -> str:
        cases = "".join(
            f"{LINE_BREAK}WHEN {condition} THEN {self.sql.format_double(score)}"
            for condition, score in scored_conditions
        )
        otherwise = self.sql.format_double(default)
        return f"CASE{cases}{LINE_BREAK}ELSE {otherwise} END" if cases else otherwise

    def _render_tree(self, node: Split | float) -> str:
        return self._render_subtree(node)[0]

    def _render_subtree(self, node: Split | float) -> tuple[str, int]:
        """Return the expression of `node`, and its nesting depth in CASE expressions."""
        if not isinstance(node, Split):
            return self.sql.format_double(node), 0
        condition = node.condition
        then_sql, then_depth = self._render_subtree(node.yes)
        else_sql, else_depth = self._render_subtree(node.no)
        # The deeper subtree continues this CASE, which keeps the nesting within parser limits.
        if then_depth > else_depth:
            condition = condition.negated()
            then_sql, else_sql = else_sql, then_sql
            then_depth, else_depth = else_depth, then_depth
        rest = else_sql.removeprefix("CASE ") if else_depth else f"ELSE {else_sql} END"
        text = f"CASE WHEN {self.conditions.render_condition(condition)} THEN {then_sql} {rest}"
        return text, max(then_depth + 1, else_depth)

    def _render_linear_term(self, term: Linear) -> str:
        column = self.conditions.columns[term.feature]
        low, high, fill, weight = map(
            self.sql.format_double, (term.low, term.high, term.fill, term.weight)
        )
        return (
            f"{weight} * CASE WHEN {column} IS NULL THEN {fill} "
            f"WHEN {column} < {low} THEN {low} WHEN {column} > {high} THEN {high} ELSE {column} END"
        )
