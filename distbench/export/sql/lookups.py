"""Lookup tables as SQL `CASE` expressions."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import groupby

from distbench.export.sql.query import join_terms


def build_lookup(index_column: str, values: Sequence[int | str]) -> str:
    """Return SQL for `values[index_column]`.

    It tests ranges of indices, because DuckDB plans a join for each long `IN` list.
    """
    range_tests, last_index = [], len(values) - 1
    for value, run in groupby(range(len(values)), values.__getitem__):
        indices = list(run)
        low, high = indices[0], indices[-1]
        if low == high:
            test = f"= {low}"
        elif low == 0:
            test = f"<= {high}"
        else:
            test = f">= {low}" if high == last_index else f"BETWEEN {low} AND {high}"
        range_tests.append((value, f"{index_column} {test}"))
    tests = {
        value: join_terms(value_tests, "OR")
        for value, value_tests in group_by_key(range_tests).items()
    }
    *others, default = sorted(tests, key=lambda value: len(tests[value]))
    cases = "".join(f" WHEN {tests[value]} THEN {value}" for value in others)
    return f"CASE{cases} ELSE {default} END" if cases else str(default)


def group_by_key[K: Hashable](pairs: Iterable[tuple[K, str]]) -> dict[K, list[str]]:
    """Return the members of each key, from `(key, member)` pairs."""
    groups = defaultdict(list)
    for key, member in pairs:
        groups[key].append(member)
    return groups
