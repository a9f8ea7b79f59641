"""Fits imodels estimators with their slow functions replaced by faster equivalents."""

from collections import Counter
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from distbench.core.optional_imports import patch_attributes
from distbench.data.dataset import Rows
from distbench.learners.baselines.adapters.imodels_candidates import fit_and_count_candidates
from distbench.learners.baselines.adapters.imodels_figs import (
    SplitGainCalculator,
    fit_promising_stumps,
)
from distbench.learners.baselines.adapters.imodels_import import import_imodels
from distbench.learners.baselines.adapters.imodels_rules import compute_rule_mask

_MAX_STRIDE = 14
_TERM_GROWTH_PER_STEP = 1.07  # typical ratio of term counts between adjacent penalties


def fit_rulefit(
    estimator: Any, values: np.ndarray, y: np.ndarray, candidate_count: int | None
) -> int:
    """Fit a RuleFit `estimator` in place, and return the number of candidate rules."""
    estimator._score_rules = partial(_fit_sparse_linear_model, estimator)
    booster = estimator.tree_generator
    return fit_and_count_candidates(
        estimator, values, y, candidate_count, booster, booster.max_leaf_nodes
    )


def fit_skope(estimator: Any, values: np.ndarray, rows: Rows, candidate_count: int | None) -> int:
    """Fit a Skope-rules `estimator` in place, and return the number of candidate rules."""
    # The library treats `sample_weight` as a severity, and equal weights make its target constant.
    # So weights are applied only when the rules are scored.
    estimator._score_rules = lambda X, y, rules_by_tree: _score_rules_out_of_bag(
        estimator, rules_by_tree, values, rows
    )
    max_leaves = min(2**estimator.max_depth, len(rows))
    # Convert once: otherwise each tree makes its own float32 copy.
    return fit_and_count_candidates(
        estimator, values.astype(np.float32), rows.y, candidate_count, estimator, max_leaves
    )


def fit_figs(estimator: Any, values: np.ndarray, rows: Rows) -> None:
    """Fit a FIGS `estimator` in place on the encoded `values` of `rows`."""
    estimator._predict_tree = _predict_tree
    estimator._fit_candidate_stumps = partial(
        fit_promising_stumps, estimator, SplitGainCalculator(values)
    )
    estimator.fit(values, rows.y.astype(int), sample_weight=rows.weight)


def draw_initial_list(
    widths: list[int], length_prior: int, width_prior: int, max_width: int
) -> list[int]:
    """Draw a rule list from the prior as the library does, without counting each rule's rows."""
    import_imodels()
    from imodels.rule_list.bayesian_rule_list import brl_util

    with patch_attributes(brl_util, compute_rule_usage=lambda *_: None):
        # With that patch, the library ignores the labels and reads only the length of its first
        # argument.
        return brl_util.initialize_d(
            widths, None, length_prior, width_prior, widths, max_width, Counter(widths)
        )[0]


def _fit_sparse_linear_model(fitted: Any, X: np.ndarray, y: np.ndarray, rules: list[str]) -> Any:
    """Fit RuleFit's linear model as the library does, but on a sparse design matrix."""
    from imodels.util.score import score_linear
    from scipy import sparse

    rule_masks = np.array([compute_rule_mask(rule, X) for rule in rules])
    terms = [sparse.csc_array(rule_masks.T, dtype=float)]
    if fitted.include_linear:
        fitted.winsorizer.train(X)
        trimmed = X.clip(*fitted.winsorizer.winsor_lims)
        fitted.winsorizer.trim = lambda _: trimmed
        fitted.friedscale.train(X)
        terms.insert(0, sparse.csc_array(fitted.friedscale.scale(X)))
    matrix = sparse.hstack(terms, format="csc").tocsr()
    alphas = np.logspace(-4, 4, 100)[::-1]
    fixed_arguments = {"prediction_task": "classification", "random_state": fitted.random_state}

    @cache
    def fit_step(step: int) -> Any:
        return score_linear(matrix, y, rules, alpha=alphas[step], max_rules=None, **fixed_arguments)

    def compute_term_ratio(step: int) -> float:
        coefficients = fit_step(step)[1]
        term_count = (np.abs(coefficients) > 1e-6 / y.mean()).sum()
        return term_count / fitted.max_rules

    return fit_step(find_last_step_within_limit(compute_term_ratio, len(alphas) - 2))


def find_last_step_within_limit(compute_term_ratio: Callable[[int], float], last_step: int) -> int:
    """Return the step before `compute_term_ratio` first exceeds 1, or `last_step` if none does.

    The library fits every step. This skips `stride` steps at once if the ratio after them is at
    most 1 − (stride + 1) / 20.
    """
    step, term_ratio = 0, 0.0
    while step < last_step:
        for stride in range(min(_MAX_STRIDE, last_step - step), 1, -1):
            limit = 1 - (stride + 1) / 20
            # Each evaluation is a model fit, so skip a stride that is predicted to exceed `limit`.
            if term_ratio * _TERM_GROWTH_PER_STEP**stride <= limit:
                if (ratio_after_stride := compute_term_ratio(step + stride)) <= limit:
                    break
                term_ratio = max(term_ratio, ratio_after_stride / _TERM_GROWTH_PER_STEP**stride)
        else:
            stride = 1
        if (term_ratio := compute_term_ratio(step + stride)) > 1:
            break
        step += stride
    return step


def _score_rules_out_of_bag(
    fitted: Any, rules_by_tree: list[list[str]], values: np.ndarray, rows: Rows
) -> list[Any]:
    """Return the rules with their weighted out-of-bag precision and recall.

    Unlike the library's, their order does not depend on the hash seed.
    """
    from imodels.util.rule import Rule

    scored_rules = []
    for texts, in_bag in zip(rules_by_tree, fitted.estimators_samples_, strict=True):
        out_of_bag = np.ones(len(rows), dtype=bool)
        out_of_bag[in_bag] = False
        oob_values, weight = values[out_of_bag], rows.weight[out_of_bag]
        positive_weight = (rows.weight * rows.y)[out_of_bag]
        for text in texts:
            mask = compute_rule_mask(text, oob_values)
            if mask.sum() > 1 and (true_positive_weight := float(positive_weight[mask].sum())):
                precision = true_positive_weight / float(weight[mask].sum())
                recall = true_positive_weight / float(positive_weight.sum())
                scored_rules.append(Rule(text, args=(precision, recall)))
    return scored_rules


def _predict_tree(node: Any, X: np.ndarray) -> np.ndarray:
    """Return the output of the tree at `node` for all rows of `X`; the library loops over rows."""
    if node.left is None:
        return np.broadcast_to(node.value, (len(X), len(node.value)))
    goes_left = X[:, [node.feature]] <= node.threshold
    return np.where(goes_left, _predict_tree(node.left, X), _predict_tree(node.right, X))
