"""Simplifies a conjunction of conditions on one feature."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from distbench.model.conditions import Condition, IsMissing, OneOf, Rule


def merge_conditions(conditions: Sequence[Condition]) -> Iterator[Condition]:
    """Yield the fewest conditions equivalent to the conjunction of `conditions` on one feature."""
    missing = all(condition.missing for condition in conditions)
    value_conditions = [
        replace(condition, missing=missing)
        for condition in conditions
        if not isinstance(condition, IsMissing)
    ]
    missing_conditions = [
        condition for condition in dict.fromkeys(conditions) if isinstance(condition, IsMissing)
    ]
    if not value_conditions or any(condition.missing for condition in missing_conditions):
        yield from missing_conditions
        # With `IsMissing`, a condition that rejects missing values makes the rule unsatisfiable, so
        # it must be kept.
        if not missing:
            yield from value_conditions
    elif set_conditions := [
        condition for condition in value_conditions if isinstance(condition, OneOf)
    ]:
        allowed = [set(condition.values) for condition in set_conditions if condition.inside]
        excluded = {
            value
            for condition in set_conditions
            if not condition.inside
            for value in condition.values
        }
        values = set.intersection(*allowed) - excluded if allowed else excluded
        yield OneOf(set_conditions[0].feature, tuple(sorted(values)), bool(allowed), missing)
    else:
        yield from Rule.from_path(value_conditions).conditions
