"""The score, probability and band of an artifact, as SQL."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

from distbench.export.sql.bins import BinRenderer
from distbench.export.sql.conditions import ConditionRenderer
from distbench.export.sql.dialects import SqlDialect, get_dialect
from distbench.export.sql.query import LINE_BREAK, SCORE_COLUMN, QueryBuilder
from distbench.export.sql.reasons import REASON_KEY_COLUMN, build_reason_columns, build_reason_key
from distbench.export.sql.values import build_input_steps
from distbench.model.artifact.runtime import Artifact
from distbench.model.artifact.schema import MILLION
from distbench.model.artifact.tables import BinSplit

_PPM = "distbench_probability_ppm"


def render_artifact_query(
    artifact: Artifact, table: str, dialect: str | None = None, reasons: bool = False
) -> str:
    """Return a query that scores `table` with `artifact`. See `to_sql` for the parameters."""
    sql, axes = get_dialect(dialect), artifact.tables.axes
    levels = {axis.name: [text for group in axis.groups for text in group] for axis in axes}
    columns, steps = build_input_steps(sql, artifact.contract.inputs, levels)
    query, bins = QueryBuilder(sql, steps), BinRenderer(ConditionRenderer(sql, columns), axes)
    trees = (_render_tree(bins, tree) for tree in artifact.tables.roots)
    required_columns = columns.values() if artifact.document["missing"] == "reject" else ()
    null_cases = "".join(f"{LINE_BREAK}WHEN {name} IS NULL THEN NULL" for name in required_columns)

    def apply_missing_policy(value: str) -> str:
        return f"CASE{null_cases}{LINE_BREAK}ELSE {value} END" if null_cases else value

    score = apply_missing_policy(query.build_sum([sql.render_cast("0", "bigint"), *trees]))
    ppm = {_PPM: _render_probability(sql, artifact.document["calibration"], artifact.direction)}
    final_columns = {
        "distbench_band": _render_band(artifact.document["bands"]["edges"], artifact.direction),
        "distbench_probability": f"{sql.render_cast(_PPM, 'double')} / {MILLION}",
    }
    if reasons:
        key_steps, key = build_reason_key(artifact, sql, bins)
        query.add_output(REASON_KEY_COLUMN, key_steps, apply_missing_policy(key))
        final_columns |= build_reason_columns(artifact, sql)
    return query.render_query(table, artifact.hash, score, [ppm, final_columns])


def _render_tree(bins: BinRenderer, node: BinSplit | int) -> str:
    cases = ""
    while isinstance(node, BinSplit):
        predicate = bins.render_membership(node.axis, node.goes_left)
        cases += f" WHEN {predicate} THEN {_render_tree(bins, node.left)}"
        node = node.right
    return f"CASE{cases} ELSE {node} END" if cases else str(node)


def _render_safer_comparison(direction: int) -> str:
    """Return the start of a predicate that the score is safer than the operand that follows."""
    return f"{SCORE_COLUMN} {'<' if direction > 0 else '>'}"


def _render_probability(sql: SqlDialect, table: Mapping[str, Any], direction: int) -> str:
    """Return the expression of the probability in ppm, by the calibration `table`."""
    knots = list(zip(table["scores"], table["ppm"], strict=True))
    is_safer_than = _render_safer_comparison(direction)
    cases = [f"WHEN {is_safer_than} {knots[0][0]} THEN {knots[0][1]}"]
    for (start, low), (end, high) in pairwise(knots):
        value = str(low)
        if table["mode"] == "interpolated" and high > low:
            if direction > 0:
                offset = f"{SCORE_COLUMN} {'+' if start < 0 else '-'} {abs(start)}"
            else:
                offset = f"{start} - {SCORE_COLUMN}"
            numerator = f"({offset}) * {high - low}"
            value += f" + {sql.quotient.format(numerator, abs(end - start))}"
        cases.append(f"WHEN {is_safer_than} {end} THEN {value}")
    cases.append(f"WHEN {SCORE_COLUMN} IS NOT NULL THEN {knots[-1][1]} END")
    return LINE_BREAK.join(["CASE", *cases])


def _render_band(edges: list[int], direction: int) -> str:
    """Return the expression of the band, where `edges` are ordered by ascending risk."""
    is_safer_than = _render_safer_comparison(direction)
    cases = [f"WHEN {is_safer_than} {edge} THEN {band}" for band, edge in enumerate(edges, 1)]
    cases.append(f"WHEN {SCORE_COLUMN} IS NOT NULL THEN {len(edges) + 1} END")
    return LINE_BREAK.join(["CASE", *cases])
