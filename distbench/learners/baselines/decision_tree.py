"""CART, pruned by cost-complexity to a given number of conditions."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from distbench.data.dataset import Rows
from distbench.learners import encoding
from distbench.learners.protocol import SearchSpace
from distbench.model.scorers import Trees

DEFAULT_CONDITIONS = 15


@dataclass(frozen=True)
class UnprunedTree:
    """A fitted scikit-learn `Tree`, with its splits grouped by pruning step, last pruned first."""

    tree: Any
    encoded: encoding.Encoding
    pruning_groups: list[list[int]]


@dataclass(frozen=True)
class DecisionTree:
    """The largest tree on the `ccp_alpha` path with at most `conditions` splits.

    If `conditions` is None, the study sets it to the size of the `steered_rules` model.
    """

    conditions: Annotated[int, Field(ge=0)] | None = None
    criterion: Literal["entropy", "gini"] = "entropy"
    max_depth: Annotated[int, Field(ge=1, le=100)] = 20
    min_samples_leaf: Annotated[int, Field(ge=1)] = 5

    search_space: ClassVar[SearchSpace] = {
        "conditions": (4, None, 12, 24, 48),
        "criterion": ("entropy", "gini"),
        "min_samples_leaf": (50, 20, 5),
    }
    size_setting: ClassVar[str] = "conditions"
    select_only_settings: ClassVar[tuple[str, ...]] = ("conditions",)

    def generate(self, rows: Rows, seed: int) -> UnprunedTree | None:
        from sklearn.tree import DecisionTreeClassifier

        encoded = encoding.numbers(rows)
        if not encoded.columns:
            return None
        classifier = DecisionTreeClassifier(
            criterion=self.criterion,
            max_depth=self.max_depth,
            min_samples_leaf=self.min_samples_leaf,
            random_state=seed,
        )
        tree = classifier.fit(encoded.matrix(rows.X), rows.y, sample_weight=rows.weight).tree_
        return UnprunedTree(tree, encoded, _compute_pruning_groups(tree))

    def select(self, generated: UnprunedTree | None, rows: Rows, budget: float) -> Trees:
        if generated is None:
            return Trees((0.0,))
        max_splits = DEFAULT_CONDITIONS if self.conditions is None else max(1, self.conditions)
        kept_nodes: set[int] = set()
        for group in generated.pruning_groups:
            if len(kept_nodes) + len(group) > max_splits:
                # If the smallest tree on the path is too large, keep its top splits instead of
                # returning a single leaf.
                kept_nodes = kept_nodes or set(group[:max_splits])
                break
            kept_nodes.update(group)
        tree = generated.tree
        positive_rates = tree.value[:, 0, -1]
        root = encoding.convert_sklearn_tree(tree, generated.encoded, positive_rates, kept_nodes)
        return Trees((root,))


def _compute_pruning_groups(tree: Any) -> list[list[int]]:
    """Return the groups of split nodes that are pruned at the same `ccp_alpha`, largest first.

    This gives the whole pruning path from one fit, whereas scikit-learn refits for each size.
    """
    risk = tree.impurity * tree.weighted_n_node_samples / tree.weighted_n_node_samples[0]
    left, right = tree.children_left, tree.children_right

    def collect_groups(node: int) -> list[tuple[float, list[int]]]:
        """Return (alpha, nodes) for each group in the subtree of `node`, by ascending alpha."""
        if left[node] < 0:
            return []
        groups = sorted(
            collect_groups(left[node]) + collect_groups(right[node]), key=lambda entry: entry[0]
        )
        risk_reduction = risk[node] - risk[left[node]] - risk[right[node]]
        nodes = [int(node)]
        # A split cannot be pruned before its descendants, so it absorbs each descendant group whose
        # alpha is at least its own.
        while groups and groups[-1][0] >= risk_reduction / len(nodes):
            alpha, child_nodes = groups.pop()
            risk_reduction += alpha * len(child_nodes)
            nodes += child_nodes
        return [*groups, (risk_reduction / len(nodes), nodes)]

    return [nodes for alpha, nodes in reversed(collect_groups(0)) if alpha > 1e-14]
