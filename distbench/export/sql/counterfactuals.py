"""Whether another value of an input would lower a row's risk, as SQL."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched, compress
from math import ceil, isqrt

from distbench.export.sql.dialects import SqlDialect
from distbench.export.sql.lookups import build_lookup
from distbench.export.sql.query import Step, join_terms
from distbench.model.artifact.counterfactuals import HIGHER, LOWER, SIDES, UNORDERED
from distbench.model.artifact.reasons import InputReasons
from distbench.model.artifact.tables import BinSplit

# The dialects share no bitwise OR, so one integer holds a count of improving bins for each kind.
_RADIX = 1_000_000
_COUNT_UNITS = {0: 0, LOWER: 1, UNORDERED: _RADIX, HIGHER: _RADIX**2}
_MAX_SHARED_COLUMNS = 300  # over all inputs: PostgreSQL allows 1,664 columns in a query


@dataclass(frozen=True)
class ImprovementSql:
    """The SQL of one input. Both steps are empty if its bin alone decides the outcome."""

    risk_columns: Step  # the part of the risk that depends on the input, and shared partial sums
    count_column: Step  # the counts of improving bins; it reads `risk_columns`
    condition: str  # whether any other value lowers the risk
    side_mask: str  # `mask & SIDES`


def build_improvement_sql(
    reasons: InputReasons, sql: SqlDialect, bin_columns: Sequence[str]
) -> ImprovementSql:
    """Return the SQL for the input of `reasons`. `bin_columns` names each axis's bin index."""
    axis_index = reasons.counterfactuals.axis_index
    alternatives = [reason.alternatives for reason in reasons.list_bin_reasons()]
    bin_column, masks = (
        bin_columns[axis_index],
        [bin_alternatives.certain_mask for bin_alternatives in alternatives],
    )
    targets = sorted(
        {
            target
            for bin_alternatives in alternatives
            for target in bin_alternatives.conditional_bins
        }
    )
    if not targets:
        condition = f"{build_lookup(bin_column, [min(mask, 1) for mask in masks])} = 1"
        return ImprovementSql(
            {}, {}, condition, build_lookup(bin_column, [mask & SIDES for mask in masks])
        )

    risk_name, count_name = f"distbench_input_risk_{axis_index}", f"distbench_better_{axis_index}"
    sources = [
        index
        for index, bin_alternatives in enumerate(alternatives)
        if bin_alternatives.conditional_bins
    ]
    current_terms, target_terms = _build_terms(reasons, bin_columns, sources, targets)
    block_count = min(isqrt(len(targets)), _MAX_SHARED_COLUMNS // len(bin_columns))
    shared_columns, target_terms = _extract_shared_terms(sql, risk_name, target_terms, block_count)
    certain_counts = [
        sum(unit for kind, unit in _COUNT_UNITS.items() if kind & mask) for mask in masks
    ]
    terms = [sql.render_cast(build_lookup(bin_column, certain_counts), "bigint")]
    for target, risk_terms in zip(targets, target_terms, strict=True):
        units = [
            _COUNT_UNITS[bin_alternatives.conditional_bins.get(target, 0)]
            for bin_alternatives in alternatives
        ]
        terms.append(
            f"CASE WHEN {_build_sum(sql, risk_terms)} < {risk_name} "
            f"THEN {build_lookup(bin_column, units)} ELSE 0 END"
        )
    quotient = sql.quotient.format(count_name, _RADIX)  # BigQuery has no `%` operator
    return ImprovementSql(
        {risk_name: _build_sum(sql, current_terms)} | shared_columns,
        {count_name: join_terms(terms, "+")},
        f"{count_name} > 0",
        f"CASE WHEN {count_name} > {_RADIX} * ({quotient}) THEN {LOWER} ELSE 0 END + "
        f"CASE WHEN {count_name} >= {_COUNT_UNITS[HIGHER]} THEN {HIGHER} ELSE 0 END",
    )


def _build_terms(
    reasons: InputReasons,
    bin_columns: Sequence[str],
    sources: Sequence[int],
    targets: Sequence[int],
) -> tuple[list[str], list[list[str]]]:
    """Return the terms of the input's part of the risk: in the row's bin, and in each of `targets`.

    The first is valid for the bins in `sources`. From each pair table, the most frequent row among
    `targets` is subtracted on both sides, which removes most terms.
    """
    counterfactuals = reasons.counterfactuals
    sign, axis_index = counterfactuals.direction, counterfactuals.axis_index
    main_effects = [sign * points for points in counterfactuals.main_effects]
    bin_indices = range(len(main_effects))

    def build_source_lookup(values: Sequence[int | str]) -> str:
        return build_lookup(
            bin_columns[axis_index],
            [values[index] if index in sources else "0" for index in bin_indices],
        )

    def build_tree(node: BinSplit | int, bin_index: int | None) -> str:
        if not isinstance(node, BinSplit):
            return str(sign * node)
        if node.axis == axis_index and bin_index is not None:
            return build_tree(node.left if node.goes_left[bin_index] else node.right, bin_index)
        left, right = build_tree(node.left, bin_index), build_tree(node.right, bin_index)
        return build_lookup(
            bin_columns[node.axis], [left if is_left else right for is_left in node.goes_left]
        )

    current_terms = [build_source_lookup(main_effects)]
    target_terms = {target: [str(main_effects[target])] for target in targets}
    for other_axis, table in counterfactuals.pair_tables.items():
        ((baseline, _),) = Counter(table[target] for target in targets).most_common(1)
        lookups = {
            row: build_lookup(
                bin_columns[other_axis],
                [sign * (points - base) for points, base in zip(row, baseline, strict=True)],
            )
            for row in set(table)
        }
        current_terms.append(build_source_lookup([lookups[row] for row in table]))
        for target in targets:
            target_terms[target].append(lookups[table[target]])
    for tree, representatives in zip(
        counterfactuals.deep_trees, counterfactuals.deep_representatives, strict=True
    ):
        current_terms.append(build_tree(tree, None))
        expressions = {index: build_tree(tree, index) for index in set(representatives)}
        for target in targets:
            target_terms[target].append(expressions[representatives[target]])
    return current_terms, list(target_terms.values())


def _extract_shared_terms(
    sql: SqlDialect, prefix: str, target_terms: list[list[str]], block_count: int
) -> tuple[dict[str, str], list[list[str]]]:
    """Move the terms that are equal within a block of adjacent targets into one column.

    Returns the new columns, whose names start with `prefix`, and each target's remaining terms.
    """
    if not block_count:
        return {}, target_terms
    columns: dict[str, str] = {}
    remaining_terms: list[list[str]] = []
    for block in batched(target_terms, ceil(len(target_terms) / block_count), strict=False):
        varies = [len(set(terms)) > 1 for terms in zip(*block, strict=True)]
        shared = [
            term
            for term, is_varying in zip(block[0], varies, strict=True)
            if not is_varying and term != "0"
        ]
        if len(block) == 1 or not shared:
            remaining_terms += block
            continue
        name = f"{prefix}_{len(columns)}"
        columns[name] = _build_sum(sql, shared)
        remaining_terms += [[name, *compress(terms, varies)] for terms in block]
    return columns, remaining_terms


def _build_sum(sql: SqlDialect, terms: Sequence[str]) -> str:
    first, *others = terms
    return join_terms(
        [sql.render_cast(first, "bigint"), *(term for term in others if term != "0")], "+"
    )
