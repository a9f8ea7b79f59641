"""RIPPER (Cohen, 1995), by wittgenstein."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field

from distbench.data.dataset import Rows
from distbench.learners import encoding
from distbench.learners.baselines.adapters.wittgenstein_speedups import fit_ripper
from distbench.learners.isolation import isolate_library_fit
from distbench.learners.protocol import SearchSpace
from distbench.metrics.rule_quality import laplace
from distbench.model.columns import Columns
from distbench.model.scorers import PooledRules


@dataclass(frozen=True)
class Ripper:
    """Rules grown and pruned one by one. A row's score is the mean precision of its rules."""

    bins: Annotated[int, Field(ge=2, le=256)] = 16
    k: Annotated[int, Field(ge=0)] = 2  # optimisation passes
    prune_size: Annotated[float, Field(gt=0, lt=1)] = 0.33
    dl_allowance: Annotated[int, Field(ge=0)] = 64
    max_rules: Annotated[int, Field(ge=1)] | None = None

    search_space: ClassVar[SearchSpace] = {
        "max_rules": (3, 8, None),
        "bins": (8, 16, 32),
        "prune_size": (0.5, 0.33, 0.2),
        "k": (1, 2),
    }

    def estimator(self, seed: int) -> Any:
        """Return the unmodified wittgenstein estimator with these settings, for 0/1 columns."""
        from wittgenstein import RIPPER

        settings = {key: value for key, value in vars(self).items() if key != "bins"}
        return RIPPER(**settings, n_discretize_bins=None, random_state=int(seed))

    def generate(self, rows: Rows, seed: int) -> PooledRules:
        # Use one-sided thresholds: the library's closed deciles are too coarse to isolate a tail.
        encoded = encoding.flags(rows, self.bins)
        if not encoded.columns:
            return PooledRules((), (), (), 0.0)
        flags = encoded.matrix(rows.X, bool)
        fitted = self.estimator(seed)
        with isolate_library_fit(seed):
            fit_ripper(fitted, flags, rows.y)
        rules = tuple(
            encoded.build_rule(encoded.decode_flag(cond.feature, cond.val) for cond in rule.conds)
            for rule in fitted.ruleset_.rules
        )
        columns, weight = Columns(rows.X), encoding.compute_count_weights(rows)
        masks = [rule.mask(columns) for rule in rules]

        def compute_precision(mask: np.ndarray) -> float:
            return float(laplace(weight[mask & rows.y].sum(), weight[mask].sum()))

        uncovered = ~np.any([np.zeros(len(rows), dtype=bool), *masks], axis=0)
        return PooledRules(
            rules,
            tuple(map(compute_precision, masks)),
            (1.0,) * len(rules),
            compute_precision(uncovered),
        )

    def select(self, generated: PooledRules, rows: Rows, budget: float) -> PooledRules:
        return generated
