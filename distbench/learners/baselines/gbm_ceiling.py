"""The black-box ceiling: LightGBM, tuned over a small fixed set of candidates."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from distbench.data.dataset import Rows
from distbench.learners.encoding import (
    compute_count_weights,
    make_threshold_adjuster,
    map_conditions,
)
from distbench.learners.protocol import Choice
from distbench.model.scorers import Trees
from distbench.training.boosting.inputs import build_lightgbm_dataset, get_category_levels
from distbench.training.boosting.reader import to_trees
from distbench.training.boosting.search import search_hyperparameters

if TYPE_CHECKING:
    from lightgbm import Booster


@dataclass(frozen=True)
class GbmCeiling:
    """The mean log-odds of the best blend of LightGBM candidates on the generate rows."""

    def fit_boosters(self, rows: Rows, seed: int) -> list[Booster]:
        """Search the candidates on `rows`, and return the fitted boosters of the best blend."""
        import lightgbm

        weight = compute_count_weights(rows)
        search_result = search_hyperparameters(rows.X, rows.y, weight, rows.group, seed, rows.date)
        # With dates, the search's booster has not seen the latest period, so it is refitted.
        if search_result.booster is not None and rows.date is None:
            return [search_result.booster]
        data = build_lightgbm_dataset(rows.X, search_result.params, label=rows.y, weight=weight)
        return [
            lightgbm.train(dict(params), data, rounds, keep_training_booster=True)
            for params, rounds in search_result.blend
        ]

    def generate(self, rows: Rows, seed: int) -> Choice:
        boosters, levels = self.fit_boosters(rows, seed), get_category_levels(rows.X)
        models = [
            to_trees(booster, list(rows.X), levels, 1 / len(boosters)) for booster in boosters
        ]
        trees = tuple(tree for model in models for tree in model.trees)
        adjusted = map_conditions(Trees(trees), make_threshold_adjuster(rows.X))
        return Choice(adjusted, {"trees_fitted": len(trees)})

    def select(self, generated: Choice, rows: Rows, budget: float) -> Choice:
        return generated
