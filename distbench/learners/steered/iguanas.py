"""The `iguanas` learner: runs PayPal's Iguanas package and parses its rule strings."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from distbench.data.dataset import Rows
from distbench.learners.encoding import Encoding, NumericColumn, numbers
from distbench.learners.protocol import Choice
from distbench.learners.steered.matching import mine_until_count
from distbench.learners.steered.steering import (
    SteeringSettings,
    compute_class_weights,
    compute_steering_values,
)
from distbench.metrics.operating_point import compute_alert_capacity
from distbench.model.conditions import Compare, Condition, Rule
from distbench.model.scorers import RuleSet

_CONDITION_PATTERN = re.compile(r'\(X\["x(\d+)"\] ([<>]=?) ([^)]+)\)')


@dataclass(frozen=True, eq=False)
class IguanasCandidates:
    """Candidate rules as Iguanas expression strings, with thresholds in the columns' units."""

    encoding: Encoding
    rules: tuple[str, ...]
    trees_fitted: int
    # Caches the shortlist by select rows, since it does not depend on the budget.
    shortlists: dict[Rows, Any] = field(default_factory=dict)

    def to_polars_frame(self, X: pd.DataFrame) -> Any:
        """Return `X` as the unscaled Polars frame that the rule strings are evaluated on."""
        unscaled_columns = tuple(
            replace(column, low=-np.inf, high=np.inf, shift=0.0, unit=1.0)
            if isinstance(column, NumericColumn)
            else column
            for column in self.encoding.columns
        )
        return _to_polars(replace(self.encoding, columns=unscaled_columns).matrix(X))

    def parse_rule(self, text: str) -> Rule:
        """Return the `Rule` for the Iguanas conjunction `text`."""
        path: list[Condition] = []
        for column_index, op, value in _CONDITION_PATTERN.findall(text):
            column, threshold = self.encoding.columns[int(column_index)], float(value)
            if isinstance(column, NumericColumn):
                # A missing value was imputed with `column.fill`.
                matches_missing = (column.fill < threshold) == (op[0] == "<")
                path.append(Compare(column.feature, op, threshold, matches_missing))
            else:
                path.append(column if op == ">=" else column.negated())
        return self.encoding.build_rule(path)


@dataclass(frozen=True)
class Iguanas(SteeringSettings):
    """The Iguanas package: weight-steered XGBoost paths, filtered and combined under the budget."""

    def generate(self, rows: Rows, seed: int) -> IguanasCandidates:
        """Return the candidate rules of the package's grid search on `rows`."""
        import polars as pl
        from iguanas.rule_generation import rule_grid_search_sequential

        encoding = numbers(rows)
        if not encoding.columns:
            return IguanasCandidates(encoding, (), 0)
        X, y = _to_polars(encoding.matrix(rows.X)), pl.Series(rows.y.astype(int))
        scales, schedules = (
            compute_class_weights(rows, self.class_weights),
            self._build_schedules(rows),
        )
        model_count, classifier_type = len(scales) * schedules.shape[1], _build_caching_classifier()

        def run_grid_search(tree_count: int) -> IguanasCandidates:
            booster = classifier_type(
                n_estimators=tree_count,
                max_depth=self.depth,
                learning_rate=self.learning_rate,
                tree_method="hist",
                random_state=seed,
                n_jobs=1,
                verbosity=0,
            )
            rule_table = rule_grid_search_sequential(booster, X, y, scales, schedules)
            # The package returns its rules in an order that changes from run to run.
            by_tree = rule_table.sort("tree", "rule")["rule"] if rule_table.height else ()
            rules = _normalize_thresholds(by_tree, encoding)[: self.candidate_rules]
            return IguanasCandidates(encoding, tuple(sorted(rules)), model_count * tree_count)

        if not self.candidate_rules:
            return run_grid_search(self.trees)
        return mine_until_count(
            run_grid_search,
            lambda generated: len(generated.rules),
            self.candidate_rules,
            model_count,
        )

    def select(self, generated: IguanasCandidates, rows: Rows, budget: float) -> Choice:
        """Filter the candidates on `rows`, and combine them into an OR within `budget`."""
        import polars as pl
        from iguanas.rule_combination import combine_rules_budgeted

        metadata = {"trees_fitted": generated.trees_fitted, "candidate_rules": len(generated.rules)}
        if not generated.rules:
            return Choice(RuleSet(()), metadata)
        if rows not in generated.shortlists:
            generated.shortlists[rows] = self._build_shortlist(generated, rows)
        rule_masks = generated.shortlists[rows]
        if not rule_masks.width:
            return Choice(RuleSet(()), metadata)
        combined = combine_rules_budgeted(
            rule_masks,
            pl.Series(rows.y),
            max_alert_rate=min(1.0, compute_alert_capacity(budget, 1.0)),
            max_rules=self.max_rules,
            weights=pl.Series(rows.weight),
        )
        # If no rule fits, the most precise one is used, and the results report its overshoot.
        expression = (combined if combined.width else rule_masks).columns[0]
        return Choice(RuleSet(tuple(map(generated.parse_rule, expression.split(" | ")))), metadata)

    def _build_schedules(self, rows: Rows) -> pd.DataFrame:
        """Return one weight column per schedule: uniform, rising powers, log, falling powers."""
        import polars as pl
        from iguanas.weight_transformations import generate_weights

        values = compute_steering_values(rows)
        if values is None:
            schedules = pd.DataFrame({"Baseline": np.ones(len(rows))})
        else:
            count = max(1, (self.schedules - 1) // 2)
            powers = np.arange(1, count + 1) / count
            schedules = generate_weights(pl.Series("x", values), powers).to_pandas()
        weights = schedules.iloc[:, : self.schedules].mul(rows.weight, axis=0)
        # XGBoost's minimum leaf size is a sum of weights, so tiny weights would prevent any split.
        return weights / weights.mean()

    def _build_shortlist(self, generated: IguanasCandidates, rows: Rows) -> Any:
        """Return a Polars frame with a boolean column per shortlisted rule, most precise first."""
        import polars as pl
        from iguanas.rule_evaluation import apply_and_filter_by_performance
        from iguanas.rule_selection import filter_correlated_rules

        frame = generated.to_polars_frame(rows.X).with_columns(weight=pl.Series(rows.weight))
        # If no rule meets the minimums, drop them, as the authors' benchmark does.
        for precision, recall in ((self.min_precision, self.min_recall), (0, 0)):
            rule_masks, quality = apply_and_filter_by_performance(
                frame,
                pl.Series(rows.y),
                list(generated.rules),
                weight_column="weight",
                metric_thresholds=[
                    {"name": "TP", "operator": ">", "value": 0},
                    {"name": "precision_weight", "operator": ">=", "value": precision},
                    {"name": "recall_weight", "operator": ">=", "value": recall},
                ],
                ranking_metric="wracc_weight",
            )
            if quality.height:
                break
        else:
            return rule_masks
        ranked = (
            quality.sort("wracc_weight", "rule", descending=[True, False])
            .head(self.shortlist)
            .sort("precision_weight", descending=True, maintain_order=True)
        )
        importance = dict(ranked.select("rule", "precision_weight").rows())
        uncorrelated_rules = filter_correlated_rules(
            rule_masks[list(importance)], importance, self.max_correlation
        )
        return rule_masks[uncorrelated_rules]


def _build_caching_classifier() -> type:
    """Return an `XGBClassifier` subclass for one table that caches its bins by sample weight.

    Binning takes most of a fit's time, and does not depend on the class weight.
    """
    import xgboost

    matrix_by_weights: dict[bytes, Any] = {}

    class CachingXgbClassifier(xgboost.XGBClassifier):
        def fit(self, X: Any, y: Any, *, sample_weight: Any = None, **_: Any) -> Any:
            if (key := sample_weight.tobytes()) not in matrix_by_weights:
                matrix_by_weights[key] = xgboost.QuantileDMatrix(
                    X, y, weight=sample_weight, nthread=1
                )
            params, rounds = self.get_xgb_params(), self.get_num_boosting_rounds()
            self.load_model(xgboost.train(params, matrix_by_weights[key], rounds).save_raw())
            return self

    return CachingXgbClassifier


def _normalize_thresholds(rules: Iterable[str], encoding: Encoding) -> list[str]:
    """Return the distinct `rules`, with each threshold between two training values.

    XGBoost puts a threshold on the upper of the two values.
    """

    @cache
    def rewrite_condition(column_index: str, op: str, value: str) -> str:
        if isinstance(column := encoding.columns[int(column_index)], NumericColumn):
            inclusive_bound = math.nextafter(float(value), -math.inf)
            below = column.decode_threshold(inclusive_bound, float32=False)
            op, value = (below if op == "<" else below.negated()).op, repr(below.value)
        return f'(X["x{column_index}"] {op} {value})'

    rewritten = (
        _CONDITION_PATTERN.sub(lambda match: rewrite_condition(*match.groups()), rule)
        for rule in rules
    )
    return list(dict.fromkeys(rewritten))


def _to_polars(matrix: np.ndarray) -> Any:
    """Return `matrix` with placeholder column names: Iguanas evaluates rule strings as Python."""
    import polars as pl

    return pl.from_numpy(matrix, schema=[f"x{j}" for j in range(matrix.shape[1])], orient="row")
