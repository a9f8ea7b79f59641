"""RuleFit (Friedman and Popescu, 2008), by imodels."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field

from distbench.data.dataset import Rows
from distbench.learners import encoding
from distbench.learners.baselines.adapters.imodels_import import import_imodels
from distbench.learners.baselines.adapters.imodels_rules import to_rule
from distbench.learners.baselines.adapters.imodels_speedups import fit_rulefit
from distbench.learners.isolation import isolate_library_fit
from distbench.learners.protocol import Choice, SearchSpace
from distbench.learners.steered.matching import CandidateRules
from distbench.model.conditions import Rule
from distbench.model.scorers import Linear, WeightedRules


@dataclass(frozen=True)
class RuleFit:
    """An L1 logistic model over the leaves of boosted trees and the columns themselves."""

    max_rules: Annotated[int, Field(ge=1)] = 30  # rules and linear terms together
    n_estimators: Annotated[int, Field(ge=1)] = 60
    tree_size: Annotated[int, Field(ge=2)] = 6  # leaves
    include_linear: bool = True
    candidate_rules: CandidateRules = None  # overrides `n_estimators`

    search_space: ClassVar[SearchSpace] = {
        "max_rules": (4, 12, 30, 60),
        "tree_size": (3, 4, 6, 10),
        "include_linear": (False, True),
    }

    def estimator(self, seed: int) -> Any:
        """Return the unmodified imodels estimator with these settings."""
        from sklearn.ensemble import GradientBoostingClassifier

        # The library's default booster uses squared loss, and samples so few rows per tree that
        # they contain very few positives of a rare outcome.
        booster = GradientBoostingClassifier(
            n_estimators=self.n_estimators,
            max_leaf_nodes=self.tree_size,
            max_depth=None,
            subsample=0.5,
            max_features=0.5,
            random_state=seed,
        )
        return import_imodels().RuleFitClassifier(
            max_rules=self.max_rules,
            include_linear=self.include_linear,
            tree_generator=booster,
            exp_rand_tree_size=False,
            cv=False,
            random_state=seed,
        )

    def generate(self, rows: Rows, seed: int) -> Choice:
        encoded = encoding.numbers(rows)
        if not encoded.columns:
            return Choice(WeightedRules((), ()), {"candidate_rules": 0})
        values = encoded.matrix(rows.X)
        shift = compute_offsets(values)
        values -= shift
        fitted = self.estimator(seed)
        with isolate_library_fit(seed):
            candidate_count = fit_rulefit(fitted, values, rows.y, self.candidate_rules)
        return Choice(to_model(fitted, encoded, shift), {"candidate_rules": candidate_count})

    def select(self, generated: Choice, rows: Rows, budget: float) -> Choice:
        return generated


def compute_offsets(values: np.ndarray) -> np.ndarray:
    """Return the offset to subtract per column: its median if that exceeds its spread, else 0.

    imodels divides by the spread without centring, and its solver converges slowly on the
    resulting large values.
    """
    low, median, high = np.quantile(values, [0.025, 0.5, 0.975], axis=0, method="lower")
    return np.where(np.abs(median) > high - low, median, 0.0)


def to_model(fitted: Any, encoded: encoding.Encoding, shift: np.ndarray) -> WeightedRules:
    """Convert a fitted `RuleFitClassifier` to weighted rules over the raw columns.

    `shift` is the offset that was subtracted from each column of `encoded` before the fit.
    """
    intercept = float(fitted.intercept[0])
    weights: dict[Rule, float] = {}
    linear_terms = []

    def add_weight(rule: Rule, weight: float) -> None:
        weights[rule] = weights.get(rule, 0.0) + float(weight)

    for rule in fitted.rules_without_feature_names_:
        add_weight(to_rule(rule.rule, encoded, shift), rule.args[0])
    for index in np.flatnonzero(fitted.coef[: len(shift)] if fitted.include_linear else []):
        column = encoded.columns[index]
        slope = float(fitted.coef[index] * fitted.friedscale.scale_multipliers[index])
        low, high = (fitted.winsorizer.winsor_lims[:, index] + shift[index]).tolist()
        intercept -= slope * float(shift[index])
        if isinstance(column, encoding.NumericColumn):
            slope /= column.unit
            intercept -= slope * column.shift
            low, high = (limit * column.unit + column.shift for limit in (low, high))
            linear_terms.append(Linear(column.feature, slope, low, high, column.fill))
        else:
            intercept += slope * low
            add_weight(encoded.build_rule([column]), slope * (high - low))
    intercept += weights.pop(Rule(()), 0.0)
    rules = sorted(filter(weights.get, weights), key=lambda rule: -abs(weights[rule]))
    return WeightedRules(
        tuple(rules), tuple(weights[rule] for rule in rules), intercept, tuple(linear_terms)
    )
