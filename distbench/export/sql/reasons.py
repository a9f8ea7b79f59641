"""An artifact's reasons as SQL: each input's points, their ranks, and the top reasons' texts."""

from collections.abc import Iterator, Sequence
from itertools import accumulate

from distbench.export.sql.bins import BinRenderer
from distbench.export.sql.counterfactuals import build_improvement_sql
from distbench.export.sql.dialects import SqlDialect
from distbench.export.sql.lookups import build_lookup, group_by_key
from distbench.export.sql.query import LINE_BREAK, Step, join_terms
from distbench.model.artifact.reasons import MAX_REASONS, TEXT_COUNT
from distbench.model.artifact.runtime import Artifact
from distbench.model.artifact.tables import BinSplit, get_mean

# One column encodes all reasons, because some engines compute them in a scalar subquery. For each
# reason it has the text index and then the points, both padded by adding a power of ten.
REASON_KEY_COLUMN = "distbench_reason_key"
_BIN_DIGITS, _POINT_DIGITS = 8, 13


def build_reason_key(
    artifact: Artifact, sql: SqlDialect, bins: BinRenderer
) -> tuple[list[Step], str]:
    """Return the intermediate steps, and the expression of `REASON_KEY_COLUMN`."""
    axes = range(len(artifact.tables.axes))
    bin_columns = {f"distbench_bin_{axis}": bins.render_bin_index(axis) for axis in axes}
    improvements = [
        build_improvement_sql(reasons, sql, list(bin_columns)) for reasons in artifact.input_reasons
    ]
    input_risks: dict[str, str] = {}
    counts: dict[str, str] = {}
    risks: dict[str, str] = {}
    attribution_terms = _build_attribution_terms(artifact, bins, list(bin_columns))
    for axis, improvement, terms in zip(axes, improvements, attribution_terms, strict=True):
        input_risks |= improvement.risk_columns
        counts |= improvement.count_column
        attribution = join_terms([sql.render_cast("0", "bigint"), *terms], "+")
        risk = f"CASE WHEN {improvement.condition} THEN {attribution} ELSE 0 END"
        risks[f"distbench_risk_{axis}"] = risk
    text_indices = [
        f"{10**_BIN_DIGITS + TEXT_COUNT * offset} + {TEXT_COUNT} * {bin_column} + "
        f"{improvement.side_mask}"
        for offset, bin_column, improvement in zip(
            _compute_bin_offsets(artifact), bin_columns, improvements, strict=True
        )
    ]
    ranks = {f"distbench_rank_{axis}": _render_rank(list(risks), axis) for axis in axes}
    slots = []
    for rank in range(1, MAX_REASONS + 1):
        cases = "".join(
            f"{LINE_BREAK}WHEN {rank_column} = {rank} AND {risk} > 0 THEN "
            f"{sql.render_cast(text_index, 'text')} || "
            f"{sql.render_cast(f'{10**_POINT_DIGITS} + {risk}', 'text')}"
            for text_index, risk, rank_column in zip(text_indices, risks, ranks, strict=True)
        )
        slots.append(f"CASE{cases}{LINE_BREAK}ELSE '' END" if cases else "''")
    return [bin_columns, input_risks, counts, risks, ranks], join_terms(slots, "||")


def _render_rank(risk_columns: Sequence[str], axis: int) -> str:
    """Return the rank, from 1, of `risk_columns[axis]`. In a tie, the earlier axis ranks first."""
    terms = []
    for other_axis, other_column in enumerate(risk_columns):
        op = ">=" if other_axis <= axis else ">"
        terms.append(f"CASE WHEN {other_column} {op} {risk_columns[axis]} THEN 1 ELSE 0 END")
    return join_terms(terms, "+")


def build_reason_columns(artifact: Artifact, sql: SqlDialect) -> Step:
    """Return the columns of `score --reasons`, decoded from `REASON_KEY_COLUMN`."""
    fields_by_index = _collect_reason_fields(artifact)
    sign = "-" if artifact.direction < 0 else ""
    columns = {}
    for slot in range(MAX_REASONS):
        name = f"distbench_reason_{slot + 1}"
        start = 1 + slot * (_BIN_DIGITS + _POINT_DIGITS + 2)
        text_index = f"SUBSTR({REASON_KEY_COLUMN}, {start}, {_BIN_DIGITS + 1})"
        for field_index, suffix in enumerate(("", "_feature", "_bin")):
            pairs = [(fields[field_index], index) for index, fields in fields_by_index.items()]
            cases = "".join(
                f"{LINE_BREAK}WHEN {text_index} IN {sql.quote_string_list(indices)} "
                f"THEN {sql.quote_string(text)}"
                for text, indices in group_by_key(pairs).items()
            )
            null = sql.render_cast("NULL", "text")
            columns[name + suffix] = f"CASE{cases} END" if cases else null
        points_start = start + _BIN_DIGITS + 2
        digits = f"NULLIF(SUBSTR({REASON_KEY_COLUMN}, {points_start}, {_POINT_DIGITS}), '')"
        columns[f"{name}_points"] = sign + sql.render_cast(digits, "bigint")
    return columns


def _collect_reason_fields(artifact: Artifact) -> dict[str, tuple[str, str, str]]:
    """Return `(text, feature, bin label)` for each padded text index that a row can have."""
    fields_by_index = {}
    offsets, axes = _compute_bin_offsets(artifact), artifact.tables.axes
    for offset, axis, reasons in zip(offsets, axes, artifact.input_reasons, strict=True):
        for bin_index, reason in enumerate(reasons.list_bin_reasons(), offset):
            for side_mask, text in enumerate(reason.texts):
                if reason.alternatives.can_have_sides(side_mask):
                    text_index = 10**_BIN_DIGITS + TEXT_COUNT * bin_index + side_mask
                    fields_by_index[str(text_index)] = text, axis.name, reason.label
    return fields_by_index


def _compute_bin_offsets(artifact: Artifact) -> list[int]:
    """Return the index of each axis's first bin, when the bins of all axes are concatenated."""
    return [0, *accumulate(axis.size for axis in artifact.tables.axes)][:-1]


def _build_attribution_terms(
    artifact: Artifact, bins: BinRenderer, bin_columns: Sequence[str]
) -> list[list[str]]:
    """Return, for each axis, terms that sum to its attribution on the risk scale."""
    tables, sign = artifact.tables, artifact.direction
    terms = [
        [build_lookup(bin_column, [sign * points for points in main_effects])]
        for bin_column, main_effects in zip(bin_columns, tables.main_effects, strict=True)
    ]
    for first, second, table in tables.pairs:
        for axis, rounding in ((first, 0), (second, 1)):
            rows = ([sign * ((joint + rounding) // 2) for joint in row] for row in table)
            row_lookups = [build_lookup(bin_columns[second], row_points) for row_points in rows]
            terms[axis].append(build_lookup(bin_columns[first], row_lookups))

    def render_path_attribution(node: BinSplit | int, axis: int, accumulated: int) -> str:
        if not isinstance(node, BinSplit):
            return str(sign * accumulated)
        branches = []
        for child in (node.left, node.right):
            gain = get_mean(child) - node.mean if node.axis == axis else 0
            branches.append(render_path_attribution(child, axis, accumulated + gain))
        left, right = branches
        predicate = bins.render_membership(node.axis, node.goes_left)
        return left if left == right else f"CASE WHEN {predicate} THEN {left} ELSE {right} END"

    for tree in tables.deep_trees:
        for axis in sorted(set(_iter_split_axes(tree))):
            terms[axis].append(render_path_attribution(tree, axis, 0))
    return terms


def _iter_split_axes(node: BinSplit | int) -> Iterator[int]:
    if isinstance(node, BinSplit):
        yield from (node.axis, *_iter_split_axes(node.left), *_iter_split_axes(node.right))
