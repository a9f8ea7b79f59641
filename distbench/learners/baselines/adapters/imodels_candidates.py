"""Counts and limits the candidate rules that an imodels estimator extracts from its trees."""

from typing import Any

import numpy as np

from distbench.core.optional_imports import patch_attributes
from distbench.learners.steered.matching import mine_until_count


def fit_and_count_candidates(
    estimator: Any,
    values: np.ndarray,
    y: np.ndarray,
    candidate_count: int | None,
    ensemble: Any,
    max_leaves: int,
) -> int:
    """Fit `estimator` in place, and return the number of distinct candidate rules.

    If `candidate_count` is set, only the first that many distinct rules are kept, and
    `ensemble.n_estimators` is adjusted to yield them. `max_leaves` bounds the leaves per tree.
    """
    from imodels.util import convert
    from imodels.util.rule import Rule

    extract_rules, tree_to_rules = estimator._extract_rules, convert.tree_to_rules
    distinct_rules: set[Any] = set()

    def read_limited_rules(*args: Any, **kwargs: Any) -> list[Any]:
        kept_leaves = []
        for leaf in tree_to_rules(*args, **kwargs):
            if len(distinct_rules) != candidate_count:
                # For RuleFit, `leaf` is a (rule text, leaf value) pair.
                distinct_rules.add(Rule(leaf if isinstance(leaf, str) else leaf[0]))
                kept_leaves.append(leaf)
        return kept_leaves

    def extract_enough_rules(*arrays: np.ndarray) -> Any:
        def mine_rules(tree_count: int) -> Any:
            distinct_rules.clear()
            ensemble.n_estimators = tree_count
            return extract_rules(*arrays)

        if not candidate_count:
            return extract_rules(*arrays)
        return mine_until_count(
            mine_rules, lambda _: len(distinct_rules), candidate_count, max_leaves
        )

    estimator._extract_rules = extract_enough_rules
    with patch_attributes(convert, tree_to_rules=read_limited_rules):
        estimator.fit(values, y)
    return len(distinct_rules)
