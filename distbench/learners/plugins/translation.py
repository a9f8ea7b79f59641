"""Translates a fitted scikit-learn or imodels classifier into a distbench model."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from distbench.learners import encoding
from distbench.learners.baselines import figs, rulefit, skope_rules
from distbench.learners.encoding import Encoding, NumericColumn
from distbench.model.conditions import Rule
from distbench.model.scorers import Linear, Model, RuleList, Trees, WeightedRules

# Above these limits, translated trees score much more slowly than the library's, or are nested too
# deeply for a model file.
MAX_SPLITS = 50_000
MAX_DEPTH = 100

_SCORING_METHODS = ("predict", "predict_proba", "decision_function", "transform")
# Meta-estimators that forward rows unchanged, with the attribute that holds the inner classifier.
_WRAPPERS = {
    "BaseSearchCV": "best_estimator_",
    "BaseThresholdClassifier": "estimator_",
    "DecisionTreeCCPClassifier": "estimator_",
    "FIGSCV": "figs",
    "HSTree": "estimator_",
    "TaoTree": "model",
}


def translate_estimator(
    estimator: Any, encoded: Encoding, X: pd.DataFrame, score: Callable[[pd.DataFrame], np.ndarray]
) -> Model | None:
    """Return `estimator`, fitted on `encoded`, as a model over the raw columns.

    The result is None if the estimator is unsupported, or if the translation does not reproduce
    `score(X)`, the estimator's own scores.
    """
    *preprocessors, classifier = list_steps(estimator)
    if not all(map(_uses_library_scoring, [*preprocessors, classifier])):
        return None
    shift, unit = np.zeros(len(encoded.columns)), np.ones(len(encoded.columns))
    for step in preprocessors:
        if (scaling := _get_step_scaling(step)) is None:
            return None
        shift, unit = shift + unit * scaling[0], unit * scaling[1]
    # The encoding imputes the median even in a column without missing training values, so the
    # conditions must handle missing values in every column.
    encoded = replace(encoded, nullable_features=frozenset(X))
    if np.size(getattr(classifier, "coef_", ())) == len(unit) and hasattr(classifier, "intercept_"):
        slopes = np.ravel(classifier.coef_) / unit
        intercept = np.ravel(classifier.intercept_)[0] - slopes @ shift
        model: Model | None = _translate_linear_model(slopes, intercept, encoded)
    else:
        model = _translate_rule_based_model(classifier, _rescale_encoding(encoded, shift, unit))
    return model if model is not None and _are_scores_equivalent(model.score(X), score(X)) else None


def list_steps(estimator: Any) -> list[Any]:
    """Return `estimator` and its nested steps, from the outermost wrapper to the classifier."""
    class_names = _get_library_class_names(estimator)
    if "Pipeline" in class_names:
        inner_steps = [step for _, step in estimator.steps if step not in (None, "passthrough")]
    else:
        inner_steps = [
            getattr(estimator, _WRAPPERS[class_name])
            for class_name in class_names & _WRAPPERS.keys()
        ]
    return [estimator, *(step for part in inner_steps for step in list_steps(part))]


def count_splits(estimator: Any) -> int | None:
    """Return the number of splits of a scikit-learn tree or tree ensemble, else None."""
    all_steps = list_steps(estimator)
    trees = _list_trees(all_steps[-1]) if all(map(_uses_library_scoring, all_steps)) else []
    return sum(tree.n_leaves - 1 for tree in trees) if trees else None


def _get_library_class_names(estimator: Any) -> set[str]:
    """Return the names of the scikit-learn and imodels classes in the MRO of `estimator`.

    Comparing names instead of using `isinstance` avoids the slow import of imodels.
    """
    return {
        base_class.__name__
        for base_class in type(estimator).__mro__
        if _is_library_code(base_class)
    }


def _is_library_code(code: Any) -> bool:
    """Return whether the class or function `code` is defined in scikit-learn or imodels."""
    return str(getattr(code, "__module__", "")).partition(".")[0] in ("sklearn", "imodels")


def _uses_library_scoring(estimator: Any) -> bool:
    """Return whether no scoring method of `estimator` is overridden by user code.

    An override may affect only unseen rows, which a comparison on training rows cannot detect.
    """
    methods = (getattr(estimator, name) for name in _SCORING_METHODS if hasattr(estimator, name))
    return all(map(_is_library_code, methods))


def _are_scores_equivalent(translated_scores: np.ndarray, library_scores: np.ndarray) -> bool:
    """Return whether the scores are equal, directly or through a library's logistic link."""
    from scipy.special import expit

    curves = (
        translated_scores,
        expit(translated_scores),
        expit(2 * translated_scores),
        expit(2 * translated_scores - 1),
    )
    return any(np.allclose(curve, library_scores, rtol=1e-7, atol=1e-9) for curve in curves)


def _get_step_scaling(step: Any) -> tuple[Any, Any] | None:
    """Return (shift, unit) if `step` computes (value − shift) ÷ unit, else None."""
    class_names = _get_library_class_names(step)
    if getattr(step, "clip", False):
        return None
    if "StandardScaler" in class_names:
        return step.mean_ if step.with_mean else 0, step.scale_ if step.with_std else 1
    if "RobustScaler" in class_names:
        return step.center_ if step.with_centering else 0, step.scale_ if step.with_scaling else 1
    if "MinMaxScaler" in class_names:
        return -step.min_ / step.scale_, 1 / step.scale_
    if "MaxAbsScaler" in class_names:
        return 0, step.scale_
    # An imputer of NaN has no effect, since the encoded matrix has no NaN.
    is_no_op = "SimpleImputer" in class_names and pd.isna(step.missing_values)
    return (0, 1) if is_no_op or class_names & {"Pipeline", *_WRAPPERS} else None


def _rescale_encoding(encoded: Encoding, shift: np.ndarray, unit: np.ndarray) -> Encoding:
    """Return `encoded` with the per-column `shift` and `unit` applied to its numeric columns.

    A 0/1 column is unchanged: a split separates its two values however they are scaled.
    """
    columns = (
        replace(column, shift=column.shift + column.unit * step_shift, unit=column.unit * step_unit)
        if isinstance(column, NumericColumn)
        else column
        for column, step_shift, step_unit in zip(
            encoded.columns, shift.tolist(), unit.tolist(), strict=True
        )
    )
    return replace(encoded, columns=tuple(columns))


def _translate_linear_model(
    slopes: np.ndarray, intercept: float, encoded: Encoding
) -> WeightedRules:
    """Return the linear model with `slopes` on the encoded columns, in the raw columns' units."""
    weights, linear = {}, []
    for index in np.flatnonzero(slopes):
        column, slope = encoded.columns[index], float(slopes[index])
        if isinstance(column, NumericColumn):
            slope /= column.unit
            intercept -= slope * column.shift
            linear.append(Linear(column.feature, slope, column.low, column.high, column.fill))
        else:
            weights[Rule((column,))] = slope
    return WeightedRules(tuple(weights), tuple(weights.values()), float(intercept), tuple(linear))


def _translate_rule_based_model(estimator: Any, encoded: Encoding) -> Model | None:
    """Translate a model of trees or rules. Return None if it is unsupported or too large."""
    class_names = _get_library_class_names(estimator)
    if trees := _list_trees(estimator):
        split_count = sum(tree.n_leaves - 1 for tree in trees)
        depth = max(tree.max_depth for tree in trees)
        if split_count > MAX_SPLITS or depth > MAX_DEPTH:
            return None
        return _translate_trees(estimator, trees, encoded)
    if "FIGSClassifier" in class_names:
        return figs.to_model(estimator, encoded)
    if "RuleFitClassifier" in class_names and (
        estimator.lin_standardise or not estimator.include_linear
    ):
        return rulefit.to_model(estimator, encoded, np.zeros(len(encoded.columns)))
    if "SkopeRulesClassifier" in class_names and "FPSkopeClassifier" not in class_names:
        return skope_rules.to_model(estimator, encoded)
    if class_names & {"GreedyRuleListClassifier", "FastFrugalTreeClassifier"}:
        return _translate_threshold_list(
            estimator.rules_, encoded, strict="GreedyRuleListClassifier" in class_names
        )
    if "BayesianRuleListClassifier" in class_names:
        return _translate_bayesian_rule_list(estimator, encoded)
    return None


def _list_trees(estimator: Any) -> list[Any]:
    """Return the `Tree` objects of a tree, forest or boosted model, or `[]` for any other model."""
    class_names = _get_library_class_names(estimator)
    if "GradientBoostingClassifier" in class_names and estimator.init in (None, "zero"):
        members = [stage[0] for stage in estimator.estimators_]
    elif class_names & {"ForestClassifier", "AdaBoostClassifier"}:
        members = estimator.estimators_
    else:
        members = [estimator]
    are_plain_trees = all(
        "BaseDecisionTree" in _get_library_class_names(member) and _uses_library_scoring(member)
        for member in members
    )
    return [member.tree_ for member in members] if are_plain_trees else []


def _translate_trees(estimator: Any, trees: list[Any], encoded: Encoding) -> Trees:
    """Return `trees` as a sum that equals the probability or decision function of `estimator`."""
    class_names = _get_library_class_names(estimator)
    intercept: list[float] = []
    if "GradientBoostingClassifier" in class_names:
        values = [estimator.learning_rate * tree.value[:, 0, 0] for tree in trees]
        # The prior is a private attribute, so recover it as any row's score minus the tree sum.
        row = np.zeros((1, len(encoded.columns)), np.float32)
        tree_sum = sum(value[tree.apply(row)] for tree, value in zip(trees, values, strict=True))
        intercept.append(float((estimator.decision_function(row) - tree_sum)[0]))
    elif "AdaBoostClassifier" in class_names:
        votes = 2 * estimator.estimator_weights_ / estimator.estimator_weights_.sum()
        values = [
            np.where(tree.value[:, 0].argmax(axis=1), vote, -vote)
            for tree, vote in zip(trees, votes, strict=False)  # boosting can stop early
        ]
    else:
        values = [tree.value[:, 0, -1] / len(trees) for tree in trees]
    converted_trees = (
        encoding.convert_sklearn_tree(tree, encoded, node_values)
        for tree, node_values in zip(trees, values, strict=True)
    )
    return Trees((*intercept, *converted_trees))


def _translate_threshold_list(
    nodes: list[dict[str, Any]], encoded: Encoding, strict: bool
) -> RuleList:
    """Translate an imodels list of one-condition rules.

    If `strict` is true, a value equal to a cutoff counts as above it.
    """
    rules = []
    for node in nodes[:-1]:
        threshold = math.nextafter(node["cutoff"], -math.inf) if strict else node["cutoff"]
        at_most_condition = encoded.at_most(node["index_col"], threshold)
        rules.append(Rule((at_most_condition if node["flip"] else at_most_condition.negated(),)))
    scores = tuple(float(node["val_right"]) for node in nodes[:-1])
    return RuleList(tuple(rules), scores, float(nodes[-1]["val"]))


def _translate_bayesian_rule_list(estimator: Any, encoded: Encoding) -> RuleList:
    """Translate the point estimate `d_star` of a fitted `BayesianRuleListClassifier`."""
    find_column_index = list(estimator.feature_placeholders).index
    rules = []
    for itemset_index in estimator.d_star[:-1]:
        column_indices = sorted(map(find_column_index, estimator.itemsets[itemset_index]))
        conditions = [encoded.decode_flag(index, True) for index in column_indices]
        rules.append(encoded.build_rule(conditions))
    *scores, default = map(float, estimator.theta)
    return RuleList(tuple(rules), tuple(scores), default)
