"""FIGS, fast interpretable greedy-tree sums (Tan et al., 2022), by imodels."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

from pydantic import Field

from distbench.data.dataset import Rows
from distbench.learners import encoding
from distbench.learners.baselines.adapters.imodels_import import import_imodels
from distbench.learners.baselines.adapters.imodels_speedups import fit_figs
from distbench.learners.isolation import isolate_library_fit
from distbench.learners.protocol import SearchSpace
from distbench.model.scorers import Split, Trees


@dataclass(frozen=True)
class Figs:
    """A sum of trees that are grown jointly, one split at a time, on each other's residuals."""

    max_rules: Annotated[int, Field(ge=1, le=500)] = 12  # total splits over all trees
    max_trees: Annotated[int, Field(ge=1)] | None = None

    search_space: ClassVar[SearchSpace] = {
        "max_rules": (4, 8, 12, 20, 32),
        "max_trees": (1, 3, None),
    }
    size_setting: ClassVar[str] = "max_rules"

    def estimator(self) -> Any:
        """Return the unmodified imodels estimator, which draws from NumPy's global generator."""
        return import_imodels().FIGSClassifier(**vars(self))

    def generate(self, rows: Rows, seed: int) -> Trees:
        encoded = encoding.numbers(rows)
        if not encoded.columns:
            return Trees((0.0,))
        fitted = self.estimator()
        with isolate_library_fit(seed):
            fit_figs(fitted, encoded.matrix(rows.X), rows)
        return to_model(fitted, encoded)

    def select(self, generated: Trees, rows: Rows, budget: float) -> Trees:
        return generated


def to_model(fitted: Any, encoded: encoding.Encoding) -> Trees:
    """Convert a `FIGSClassifier` that was fitted on `encoded` to trees over the raw columns."""

    def convert_node(node: Any) -> Split | float:
        if node.left is None:
            return float(node.value[-1])
        condition = encoded.at_most(node.feature, node.threshold)
        return encoding.split(condition, convert_node(node.left), convert_node(node.right))

    return Trees(tuple(map(convert_node, fitted.trees_)))
