"""Parses trees from LightGBM's model text, because `dump_model` takes longer than a small fit."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from distbench.model.conditions import Compare, Condition, IsMissing, OneOf
from distbench.model.scorers import Split, Trees
from distbench.training.boosting.inputs import MISSING_ONLY_THRESHOLD, ZERO_THRESHOLD, Levels

if TYPE_CHECKING:
    from lightgbm import Booster

# A split as LightGBM writes it: column, decision type, and threshold or the codes that go left.
type RawSplit = tuple[int, int, float | tuple[int, ...]]
# From the root down: each split, and whether the path takes its left branch.
type TreePath = tuple[tuple[RawSplit, bool], ...]

_FIELD_PATTERN = re.compile(
    r"\n(split_feature|threshold|decision_type|left_child|right_child|leaf_value"
    r"|cat_boundaries|cat_threshold|is_linear)=(.*)"
)
# The bits of a decision type.
_CATEGORICAL, _DEFAULT_LEFT, _ZERO_IS_MISSING, _HAS_MISSING = 1, 2, 4, 8


@dataclass(frozen=True)
class LightGbmTree:
    """One tree's fields from the model text, parsed on demand.

    As in LightGBM, a node is identified by its split index, or by `~leaf_index` if it is a leaf.
    """

    fields: dict[str, list[str]]

    @property
    def root(self) -> int:
        return 0 if self.fields["left_child"] else ~0

    @property
    def is_convertible(self) -> bool:
        """Whether `to_trees` can represent it: constant leaves, and zero not treated as missing."""
        is_zero_missing = any(
            int(decision_type) & _ZERO_IS_MISSING for decision_type in self.fields["decision_type"]
        )
        return not is_zero_missing and self.fields.get("is_linear") != ["1"]

    def parse_leaf_values(self) -> list[float]:
        return list(map(float, self.fields["leaf_value"]))

    def parse_children(self, split: int) -> tuple[int, int]:
        """Return the left and right child nodes of `split`."""
        return int(self.fields["left_child"][split]), int(self.fields["right_child"][split])

    def parse_split(self, split: int) -> RawSplit:
        """Return the split with index `split`."""
        column = int(self.fields["split_feature"][split])
        decision_type = int(self.fields["decision_type"][split])
        threshold = float(self.fields["threshold"][split])
        if not decision_type & _CATEGORICAL:
            return column, decision_type, threshold
        # A categorical split's threshold is the index of a bitset of 32-bit words.
        bitset_index = int(threshold)
        start, stop = map(int, self.fields["cat_boundaries"][bitset_index : bitset_index + 2])
        codes = []
        for word_index, word in enumerate(map(int, self.fields["cat_threshold"][start:stop])):
            codes += [
                32 * word_index + bit for bit in range(word.bit_length()) if (word >> bit) & 1
            ]
        return column, decision_type, tuple(codes)

    def trace_path(self, node: int) -> TreePath:
        """Return the path from the root to `node`."""
        left, right = self.fields["left_child"], self.fields["right_child"]
        steps = []
        while node != self.root:
            goes_left = str(node) in left
            node = (left if goes_left else right).index(str(node))
            steps.append((self.parse_split(node), goes_left))
        return tuple(reversed(steps))

    def iter_paths(self) -> Iterator[TreePath]:
        """Yield the path to every node except the root."""
        for split in range(len(self.fields["left_child"])):
            yield from map(self.trace_path, self.parse_children(split))


def parse_trees(booster: Booster | str) -> list[LightGbmTree]:
    """Return the trees of `booster`, which may also be given as its model text."""
    model = booster if isinstance(booster, str) else booster.model_to_string()
    # What follows the trees lists the features, one of which may be called `threshold`.
    texts = model.partition("\nend of trees\n")[0].split("\nTree=")[1:]
    return [
        LightGbmTree({key: items.split() for key, items in _FIELD_PATTERN.findall(text)})
        for text in texts
    ]


def to_trees(
    booster: Booster | str, names: Sequence[str], levels: Levels, scale: float = 1
) -> Trees:
    """Return `Trees` whose score is the raw score of `booster` × `scale`.

    `names` and `levels` describe the booster's columns. `Split.yes` is LightGBM's left child.
    """

    def convert_node(tree: LightGbmTree, node: int) -> Split | float:
        if node < 0:
            return float(tree.fields["leaf_value"][~node]) * scale
        left, right = (convert_node(tree, child) for child in tree.parse_children(node))
        return Split(to_left_condition(tree.parse_split(node), names, levels), left, right)

    return Trees(tuple(convert_node(tree, tree.root) for tree in parse_trees(booster)))


def to_left_condition(split: RawSplit, names: Sequence[str], levels: Levels) -> Condition:
    """Return the condition under which `split` sends a row to its left child."""
    column, decision_type, value = split
    name = names[column]
    if isinstance(value, tuple):
        return OneOf(name, tuple((levels[column] or ())[code] for code in value))
    if value >= MISSING_ONLY_THRESHOLD:
        return IsMissing(name, missing=False)
    # In a column that had no missing value, LightGBM reads one as 0.
    missing = bool(decision_type & _DEFAULT_LEFT) if decision_type & _HAS_MISSING else value >= 0
    if abs(value) == ZERO_THRESHOLD:
        return Compare(name, "<=" if value > 0 else "<", 0.0, missing)
    return Compare(name, "<=", max(value, -MISSING_ONLY_THRESHOLD), missing)
