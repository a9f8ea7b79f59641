"""The explainable boosting machine of interpret-core."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import numpy as np
import pandas as pd
from pydantic import Field

from distbench.data.dataset import Rows
from distbench.data.splits import make_inner_folds
from distbench.learners import encoding
from distbench.learners.isolation import isolate_library_fit
from distbench.learners.protocol import SearchSpace
from distbench.model.columns import Columns
from distbench.model.conditions import Compare, IsMissing, OneOf
from distbench.model.scorers import Split, Trees

# Per feature: a condition for each level that gets its own score, or None for a numeric feature.
type FeatureLevels = dict[str, list[OneOf] | None]
_OTHER_LEVEL = "other"
_MAX_MAGNITUDE = 1e30


@dataclass(frozen=True)
class Ebm:
    """A sum of one step function per feature and per chosen pair, each written as a tree."""

    interactions: Annotated[int, Field(ge=0)] | Annotated[str, Field(pattern=r"^\d+x$")] = "3x"
    outer_bags: Annotated[int, Field(ge=2)] = 14
    learning_rate: Annotated[float, Field(gt=0)] = 0.015
    max_rounds: Annotated[int, Field(ge=1)] = 50_000
    max_bins: Annotated[int, Field(ge=4)] = 1024
    max_interaction_bins: Annotated[int, Field(ge=4)] = 64

    search_space: ClassVar[SearchSpace] = {
        "interactions": (0, 10, "3x"),
        "max_bins": (32, 256, 1024),
    }

    def fit(self, rows: Rows, seed: int) -> tuple[Any, FeatureLevels]:
        """Return the fitted library model, and the `feature_levels` that `encode_frame` needs."""
        from interpret.glassbox import ExplainableBoostingClassifier

        feature_levels: FeatureLevels = {
            name: encoding.build_level_conditions(rows, name)
            if column.dtype == "category"
            else None
            for name, column in rows.X.items()
        }
        feature_types = [
            "continuous" if levels is None else "nominal" for levels in feature_levels.values()
        ]
        model = ExplainableBoostingClassifier(
            feature_types=feature_types, n_jobs=1, random_state=seed, **vars(self)
        )
        bags = None
        if rows.group is not None:
            folds = make_inner_folds(rows.y, rows.group, max(self.outer_bags, 6), seed)
            bags = np.ones((len(rows), self.outer_bags), dtype=np.int8)
            for bag in range(self.outer_bags):
                _, validation_rows = folds[bag % len(folds)]
                bags[validation_rows, bag] = -1
        with isolate_library_fit(seed):
            model.fit(
                encode_frame(rows.X, feature_levels),
                rows.y.astype(int),
                encoding.compute_count_weights(rows),
                bags,
            )
        return model, feature_levels

    def generate(self, rows: Rows, seed: int) -> Trees:
        trees = to_trees(*self.fit(rows, seed))
        return encoding.map_conditions(trees, encoding.make_threshold_adjuster(rows.X))

    def select(self, generated: Trees, rows: Rows, budget: float) -> Trees:
        return generated


def encode_frame(frame: pd.DataFrame, feature_levels: FeatureLevels) -> pd.DataFrame:
    """Return `frame` with the column names x0, x1, ... and each level replaced by its index.

    Rare and unseen levels are pooled into one.
    """
    columns, encoded_columns = Columns(frame), {}
    for index, (name, levels) in enumerate(feature_levels.items()):
        if levels is None:
            values = columns.get_numbers(name).clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE)
        else:
            values = np.full(len(frame), _OTHER_LEVEL, dtype=object)
            values[IsMissing(name, numeric=False).mask(columns)] = None
            for level_index, level in enumerate(levels):
                values[level.mask(columns)] = str(level_index)
        encoded_columns[f"x{index}"] = values
    return pd.DataFrame(encoded_columns)


def to_trees(model: Any, feature_levels: FeatureLevels) -> Trees:
    """Convert the fitted `model` to one tree per term. Their sum is the model's log-odds."""
    features = list(feature_levels.items())

    def convert_term(
        scores: np.ndarray, feature_indices: Sequence[int], term_order: int
    ) -> Split | float:
        if not feature_indices:
            return float(scores)
        name, levels = features[feature_indices[0]]
        resolutions = model.bins_[feature_indices[0]]
        bins = resolutions[min(term_order, len(resolutions)) - 1]
        # The first bin holds missing values, and the last holds levels unseen in training.
        branches = [convert_term(part, feature_indices[1:], term_order) for part in scores]
        if levels is None:
            node = _build_step_tree(name, bins.tolist(), branches[1:-1])
        else:
            node = branches[bins.get(_OTHER_LEVEL, -1)]
            for level_index, level in reversed(list(enumerate(levels))):
                node = _build_split(level, branches[bins[str(level_index)]], node)
        return _build_split(IsMissing(name, numeric=levels is None), branches[0], node)

    terms = zip(model.term_scores_, model.term_features_, strict=True)
    term_trees = [convert_term(scores, indices, len(indices)) for scores, indices in terms]
    return Trees((float(model.intercept_[0]), *term_trees))


def _build_step_tree(
    name: str, cut_points: list[float], branches: list[Split | float]
) -> Split | float:
    """Return a balanced tree on feature `name`, split only where adjacent `branches` differ."""
    change_indices = [
        index for index in range(len(cut_points)) if branches[index] != branches[index + 1]
    ]

    def build_subtree(first_branch: int, cut_indices: list[int]) -> Split | float:
        if not cut_indices:
            return branches[first_branch]
        middle = len(cut_indices) // 2
        below = build_subtree(first_branch, cut_indices[:middle])
        above = build_subtree(cut_indices[middle] + 1, cut_indices[middle + 1 :])
        return Split(Compare(name, "<", cut_points[cut_indices[middle]]), below, above)

    return build_subtree(0, change_indices)


def _build_split(
    condition: OneOf | IsMissing, yes: Split | float, no: Split | float
) -> Split | float:
    """Return a split on `condition`, or just the branch if both branches are equal."""
    return no if yes == no else Split(condition, yes, no)
