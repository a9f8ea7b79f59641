"""The query structure for both model kinds: parse the inputs, compute the score, add outputs."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import batched

from distbench.core.errors import InputError
from distbench.export.sql.dialects import SqlDialect

HEADING = "-- distbench model "
SCORE_COLUMN = "distbench_score"
LINE_BREAK = "\n      "  # within one column's expression
# Engines limit the depth of an expression, and each `+` adds one. Smaller steps would nest more
# subqueries than SQLite before 3.46 parses.
_TERMS_PER_STEP = 250
_TERMS_PER_BRACKET = 50

type Step = Mapping[str, str]  # expressions by column name, which may use earlier steps


def join_terms(terms: Iterable[str], operator: str) -> str:
    """Join `terms` by the associative `operator`, with brackets to limit the nesting depth."""
    separator = f"{LINE_BREAK}{operator} "
    parts = [separator.join(part) for part in batched(terms, _TERMS_PER_BRACKET, strict=False)]
    return parts[0] if len(parts) == 1 else separator.join(f"({part})" for part in parts)


class QueryBuilder:
    """Collects intermediate columns after the input `steps`, and renders the whole query."""

    def __init__(self, sql: SqlDialect, steps: Sequence[Step]) -> None:
        self._sql, self._steps = sql, [step for step in steps if step]
        self._input_steps = list(self._steps)
        self._extra_outputs: dict[str, tuple[list[Step], str]] = {}

    def add_output(self, name: str, steps: Sequence[Step], value: str) -> None:
        """Add the output column `name`, whose expression `value` may use the inputs and `steps`."""
        self._extra_outputs[name] = [step for step in steps if step], value

    def build_sum(self, terms: Sequence[str]) -> str:
        """Return the sum of `terms` from left to right, so that floats round as they do in Python.

        A long sum adds steps for its partial sums.
        """
        first, *rest = terms
        while len(rest) > _TERMS_PER_STEP:
            name = f"distbench_sum_{len(self._steps) + 1}"
            self._steps.append({name: f"{LINE_BREAK}+ ".join([first, *rest[:_TERMS_PER_STEP]])})
            first, rest = name, rest[_TERMS_PER_STEP:]
        return f"{LINE_BREAK}+ ".join([first, *rest])

    def render_query(self, table: str, model_hash: str, score: str, outputs: Sequence[Step]) -> str:
        """Return a query of the `outputs` in reverse, then `score`, then the columns of `table`.

        The outputs come first because SQLite and DuckDB resolve a duplicate name to its first
        column, and a table that was scored before has columns of the same names.
        """
        if not all(parts := table.split(".")):
            raise InputError(
                f"{table!r} is not a valid table name. Write it as `table` or `schema.table`."
            )
        source = ".".join(map(self._sql.quote_identifier, parts))
        if self._sql.exclude_keyword:
            selects = self._build_flat_steps(score)
        else:
            selects = [self._build_nested_step(score)]
        selects += [(step, "") for step in outputs]
        tables = []
        for number, (step, exclusion) in enumerate(selects, 1):
            columns = f"{_render_columns(step)},\n    source.*{exclusion}"
            select = f"  SELECT\n{columns}\n  FROM {source} AS source"
            source = f"step{number}_{model_hash[:8]}"  # cannot shadow the user's table
            if number == 1 and not self._sql.exclude_keyword:
                # Without MATERIALIZED, the score is recomputed for each reference to it.
                tables.append(f"{source} AS MATERIALIZED (\n{select}{self._sql.order_clause}\n)")
            elif number < len(selects):
                tables.append(f"{source} AS (\n{select}\n)")
        return f"{HEADING}{model_hash}\nWITH {', '.join(tables)}\n{select};\n"

    def _build_flat_steps(self, score: str) -> list[tuple[Step, str]]:
        """Return `(columns, exclusion clause)` per step, for engines that can exclude from `*`."""
        steps = self._steps + [
            step for output_steps, _ in self._extra_outputs.values() for step in output_steps
        ]
        intermediate_names = ", ".join(name for step in steps for name in step)
        exclusion = (
            f" {self._sql.exclude_keyword} ({intermediate_names})" if intermediate_names else ""
        )
        extra_outputs = {name: value for name, (_, value) in self._extra_outputs.items()}
        return [*((step, "") for step in steps), ({SCORE_COLUMN: score} | extra_outputs, exclusion)]

    def _build_nested_step(self, score: str) -> tuple[Step, str]:
        """Return one step with the intermediate columns in subqueries, for the other engines."""
        extra_outputs = {
            name: self._render_subquery(self._input_steps + output_steps, value)
            for name, (output_steps, value) in self._extra_outputs.items()
        }
        return {SCORE_COLUMN: self._render_subquery(self._steps, score)} | extra_outputs, ""

    def _render_subquery(self, steps: Sequence[Step], value: str) -> str:
        inner = ""
        for step in steps:
            columns = _render_columns(step) + (", step.*" if inner else "")
            inner = f"\n  FROM (SELECT\n{columns}{inner}{self._sql.optimization_fence}\n  ) AS step"
        return f"(SELECT {value}{inner})"


def _render_columns(step: Step) -> str:
    return ",\n".join(f"    {value} AS {name}" for name, value in step.items())
