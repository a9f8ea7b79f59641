"""Skope-rules, by imodels."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field

from distbench.data.dataset import Rows
from distbench.learners import encoding
from distbench.learners.baselines.adapters.imodels_import import import_imodels
from distbench.learners.baselines.adapters.imodels_rules import to_rule
from distbench.learners.baselines.adapters.imodels_speedups import fit_skope
from distbench.learners.isolation import isolate_library_fit
from distbench.learners.protocol import Choice, SearchSpace
from distbench.learners.steered.matching import CandidateRules
from distbench.model.conditions import Rule
from distbench.model.scorers import WeightedRules


@dataclass(frozen=True)
class SkopeRules:
    """Rules from the leaves of bagged trees, filtered and weighted by out-of-bag precision."""

    n_estimators: Annotated[int, Field(ge=1)] = 20
    max_depth: Annotated[int, Field(ge=1)] = 3
    precision_min: Annotated[float, Field(gt=0, le=1)] | None = None  # None: from base rate
    recall_min: Annotated[float, Field(ge=0, le=1)] = 0.01
    candidate_rules: CandidateRules = None  # overrides `n_estimators`

    search_space: ClassVar[SearchSpace] = {
        "n_estimators": (2, 10, 20, 40),
        "max_depth": (2, 3, 4, 5),
        "recall_min": (0.1, 0.03, 0.01),
    }

    def estimator(self, seed: int, base_rate: float) -> Any:
        """Return the unmodified imodels estimator with these settings.

        `base_rate`, the share of positives, determines the default of `precision_min`.
        """
        # The library's default of 0.5 leaves no rule for a rare outcome. This default is the
        # precision at twice the base odds.
        min_precision = self.precision_min or 2 * base_rate / (1 + base_rate)
        return import_imodels().SkopeRulesClassifier(
            n_estimators=self.n_estimators,
            max_depth=self.max_depth,
            precision_min=min_precision,
            recall_min=self.recall_min,
            random_state=seed,
        )

    def generate(self, rows: Rows, seed: int) -> Choice:
        encoded = encoding.numbers(rows)
        if not encoded.columns:
            return Choice(WeightedRules((), ()), {"candidate_rules": 0})
        values = encoded.matrix(rows.X)
        fitted = self.estimator(seed, float(np.average(rows.y, weights=rows.weight)))
        with isolate_library_fit(seed):
            candidate_count = fit_skope(fitted, values, rows, self.candidate_rules)
        return Choice(to_model(fitted, encoded), {"candidate_rules": candidate_count})

    def select(self, generated: Choice, rows: Rows, budget: float) -> Choice:
        return generated


def to_model(fitted: Any, encoded: encoding.Encoding) -> WeightedRules:
    """Convert a fitted `SkopeRulesClassifier` to rules whose weights sum to 1."""
    votes: dict[Rule, float] = {}
    for library_rule in fitted.rules_without_feature_names_:
        rule = to_rule(library_rule.rule, encoded)
        votes[rule] = votes.get(rule, 0.0) + library_rule.args[0]
    total = sum(votes.values())
    return WeightedRules(tuple(votes), tuple(vote / total for vote in votes.values()))
