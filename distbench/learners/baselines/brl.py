"""Bayesian rule lists (Letham et al., 2015): the model of imodels, sampled by `brl_chain`."""

from collections import Counter
from dataclasses import dataclass
from itertools import combinations
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field

from distbench.data.dataset import Rows
from distbench.learners import encoding
from distbench.learners.baselines.adapters.imodels_import import import_imodels
from distbench.learners.baselines.adapters.imodels_speedups import draw_initial_list
from distbench.learners.coverage import pack_bits
from distbench.learners.isolation import isolate_library_fit
from distbench.learners.protocol import SearchSpace
from distbench.metrics.rule_quality import laplace
from distbench.model.scorers import RuleList

_MAX_RULE_WIDTH = 2  # a rule's width is its number of conditions
_WIDTH_PRIOR = 1


@dataclass(frozen=True)
class Brl:
    """A list of frequent patterns, sampled from its posterior by Metropolis-Hastings."""

    bins: Annotated[int, Field(ge=2, le=256)] = 16
    max_tests: Annotated[int, Field(ge=1, le=500)] = 50  # kept by chi-square
    min_support: Annotated[float, Field(gt=0, le=0.5)] = 0.005
    list_length_prior: Annotated[int, Field(ge=1)] = 3
    n_chains: Annotated[int, Field(ge=1)] = 3
    max_iter: Annotated[int, Field(ge=10, le=10_000_000)] = 50_000

    search_space: ClassVar[SearchSpace] = {
        "list_length_prior": (1, 3, 6, 12),
        "bins": (8, 16, 32),
        "max_tests": (25, 50, 100),
    }

    def estimator(self, seed: int) -> Any:
        """Return the unmodified imodels estimator with these settings, for `encode_items`."""
        return import_imodels().BayesianRuleListClassifier(
            listlengthprior=self.list_length_prior,
            listwidthprior=_WIDTH_PRIOR,
            maxcardinality=_MAX_RULE_WIDTH,
            minsupport=self.min_support,
            n_chains=self.n_chains,
            max_iter=self.max_iter,
            random_state=seed,
        )

    def encode_items(self, rows: Rows) -> encoding.Encoding:
        """Encode the top `max_tests` conditions by chi-square, each followed by its negation."""
        encoded = encoding.flags(rows, self.bins)
        flags = encoded.matrix(rows.X, bool)
        support = flags.mean(axis=0)
        chi_square = (flags[rows.y].mean(axis=0) - support) ** 2 / (support * (1 - support))
        features = [column.feature for column in encoded.columns]
        # Discount each further threshold of a feature: it adds less information than the first, and
        # must not displace other features.
        rank_in_feature: Counter[str] = Counter()
        for index in np.argsort(-chi_square, kind="stable"):
            rank_in_feature[features[index]] += 1
            chi_square[index] /= rank_in_feature[features[index]]
        kept_indices = np.sort(np.argsort(-chi_square, kind="stable")[: self.max_tests])
        conditions = tuple(
            encoded.decode_flag(index, value) for index in kept_indices for value in (True, False)
        )
        return encoding.Encoding(conditions, encoded.nullable_features)

    def generate(self, rows: Rows, seed: int) -> RuleList:
        encoded = self.encode_items(rows)
        flags = encoded.matrix(rows.X, bool)
        patterns, coverage = mine_frequent_patterns(flags, self.min_support)
        order = tuple(range(1, len(patterns)))
        if len(order) > 1:
            with isolate_library_fit(seed):
                order = self._sample_rule_list(patterns, coverage, rows.y)
        rules, scores, uncovered = [], [], np.ones(len(rows), dtype=bool)
        weight = encoding.compute_count_weights(rows)
        for pattern in [patterns[pattern_index] for pattern_index in [*order, 0]]:
            mask = uncovered & flags[:, pattern].all(axis=1)
            uncovered &= ~mask
            rules.append(encoded.build_rule(encoded.decode_flag(item, True) for item in pattern))
            scores.append(float(laplace(weight[mask & rows.y].sum(), weight[mask].sum())))
        return RuleList(tuple(rules[:-1]), tuple(scores[:-1]), scores[-1])

    def select(self, generated: RuleList, rows: Rows, budget: float) -> RuleList:
        return generated

    def _sample_rule_list(
        self, patterns: list[tuple[int, ...]], coverage: np.ndarray, y: np.ndarray
    ) -> tuple[int, ...]:
        """Run `n_chains` chains, and return the point estimate as indices into `patterns`."""
        from distbench.learners.baselines import brl_chain

        widths = np.array([len(pattern) for pattern in patterns])
        priors = self.list_length_prior, _WIDTH_PRIOR
        posterior = brl_chain.build_posterior(coverage, y, widths, *priors, _MAX_RULE_WIDTH)
        visit_counts: Counter[tuple[int, ...]] = Counter()
        log_densities: dict[tuple[int, ...], float] = {}
        for _ in range(self.n_chains):
            initial_order = draw_initial_list(widths.tolist(), *priors, _MAX_RULE_WIDTH)
            states = brl_chain.run_chain(posterior, initial_order, self.max_iter)
            for order, step_count, log_density in states:
                visit_counts[order] += step_count
                log_densities[order] = log_density
        return _select_point_estimate(visit_counts, log_densities, widths.tolist())


def mine_frequent_patterns(
    flags: np.ndarray, min_support: float
) -> tuple[list[tuple[int, ...]], np.ndarray]:
    """Return the frequent patterns of the boolean matrix `flags`, and their row bitsets.

    A pattern is a tuple of up to two column indices that are all true in at least `min_support`
    of the rows. The empty pattern comes first.
    """
    item_count = flags.shape[1]
    bits = pack_bits(np.vstack([flags.T, np.ones(len(flags), dtype=bool)]))
    patterns, coverage = [], []
    for width in range(_MAX_RULE_WIDTH + 1):
        for pattern in combinations(range(item_count), width):
            # Pad a short pattern with the last bitset, which contains every row.
            first, second = (*pattern, item_count, item_count)[:2]
            pattern_bits = bits[first] & bits[second]
            if np.bitwise_count(pattern_bits).sum() >= min_support * len(flags):
                patterns.append(pattern)
                coverage.append(pattern_bits)
    return patterns, np.array(coverage)


def _select_point_estimate(
    visit_counts: Counter[tuple[int, ...]],
    log_densities: dict[tuple[int, ...], float],
    widths: list[int],
) -> tuple[int, ...]:
    """Return the visited list of highest density among those of about the mean length and width.

    If there is no such list, all visited lists are considered.
    """
    condition_counts = {
        order: sum(widths[pattern_index] for pattern_index in order) for order in visit_counts
    }
    total_rule_count = sum(len(order) * step_count for order, step_count in visit_counts.items())
    mean_length = total_rule_count / visit_counts.total()
    total_condition_count = sum(
        condition_counts[order] * step_count for order, step_count in visit_counts.items()
    )
    mean_width = total_condition_count / max(total_rule_count, 1)
    typical_orders = [
        order
        for order in visit_counts
        if order
        and abs(len(order) - mean_length) < 1
        and np.floor(mean_width) <= condition_counts[order] / len(order) <= np.ceil(mean_width)
    ]
    return max(typical_orders or visit_counts, key=log_densities.__getitem__)
