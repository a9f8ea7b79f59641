"""Sizes an ensemble by its number of candidate rules, so that rule miners can be compared."""

import math
from collections.abc import Callable
from typing import Annotated

from pydantic import Field

type CandidateRules = Annotated[int, Field(ge=1, le=20_000)] | None

# Trees repeat rules, so the first attempt fits extra trees. A small table runs out of distinct
# rules, so the tree count is capped.
_OVERSAMPLING_FACTOR, _MAX_TREE_FACTOR = 1.25, 20


def mine_until_count[T](
    mine_rules: Callable[[int], T],
    count_rules: Callable[[T], int],
    target_count: int,
    max_rules_per_tree: int,
) -> T:
    """Call `mine_rules(tree_count)` with a growing `tree_count`, and return its last result.

    Stops when `count_rules(result)` reaches `target_count` or stops rising, or at
    `_MAX_TREE_FACTOR` times the minimum tree count that `max_rules_per_tree` implies.
    """
    min_trees = math.ceil(target_count / max_rules_per_tree)
    max_trees = _MAX_TREE_FACTOR * min_trees
    tree_count, previous_rule_count = math.ceil(_OVERSAMPLING_FACTOR * min_trees), 0
    while True:
        result = mine_rules(tree_count)
        rule_count = count_rules(result)
        if not previous_rule_count < rule_count < target_count or tree_count >= max_trees:
            return result
        growth = max(2, _OVERSAMPLING_FACTOR * target_count / rule_count)
        tree_count = min(max_trees, math.ceil(tree_count * growth))
        previous_rule_count = rule_count
