"""Finds the alternative values of one input that would lower a row's risk. Standard library only.

The result for a row is a bit mask of `LOWER`, `HIGHER` and `UNORDERED`. Bounds on the risk
difference between two bins determine most results for all rows at once. The remaining bins are
evaluated per row, in the same way by `decide`, the batch scorer and SQL.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from itertools import pairwise
from operator import or_, sub

from distbench.model.artifact.axes import BinAxis
from distbench.model.artifact.tables import BinSplit, LookupTables
from distbench.model.inputs import InputSpec

# The kind of value that lowers the risk: a lower or a higher real value, or any value whose order
# is undefined or does not affect the reason's text.
LOWER, HIGHER, UNORDERED = 1, 2, 4
SIDES = LOWER | HIGHER

type Bounds = tuple[int, int]  # minimum and maximum


@dataclass(frozen=True)
class BinAlternatives:
    """The bins that can have a lower risk than one bin of an input."""

    certain_mask: int  # the kinds of value that lower the risk of every row in the bin
    # The bins that lower the risk of some rows, each with its kind, by ascending main effect.
    conditional_bins: dict[int, int]

    def can_have_sides(self, side_mask: int) -> bool:
        """Return whether a row's `mask & SIDES` can equal `side_mask`."""
        possible_mask = reduce(or_, self.conditional_bins.values(), self.certain_mask)
        return not (side_mask & ~possible_mask or self.certain_mask & SIDES & ~side_mask)


class _Interaction:
    """A pair table or deep tree, as a function of one input's bin.

    `representatives` maps each bin to the first bin that scores alike. `compute_bounds(source,
    target)` bounds the score difference between two bins, over all values of the other inputs.
    """

    def __init__(
        self, representatives: Sequence[int], compute_bounds: Callable[[int, int], Bounds]
    ) -> None:
        self._representatives, self._compute_bounds = representatives, compute_bounds
        self._bounds_by_source: dict[int, list[Bounds]] = {}

    def get_bounds(self, source: int) -> list[Bounds]:
        """Return the bounds of a move from bin `source` to each bin."""
        source = self._representatives[source]
        if source not in self._bounds_by_source:
            bounds = {
                target: self._compute_bounds(source, target)
                for target in set(self._representatives)
            }
            self._bounds_by_source[source] = [bounds[target] for target in self._representatives]
        return self._bounds_by_source[source]


class Counterfactuals:
    """The part of the score that depends on one input, and the values that the input can take.

    Parameters
    ----------
    tables : the artifact's lookup tables.
    axis_index : the input's index in `tables.axes`.
    spec : the input's specification in the contract.
    direction : 1 if a higher score is riskier, else -1.
    allows_missing : whether the artifact scores missing values.
    """

    def __init__(
        self,
        tables: LookupTables,
        axis_index: int,
        spec: InputSpec,
        direction: int,
        allows_missing: bool,
    ) -> None:
        axis = tables.axes[axis_index]
        self.axis_index, self.direction = axis_index, direction
        self.main_effects = tables.main_effects[axis_index]
        # By the other axis of each pair: points[this input's bin][the other input's bin].
        self.pair_tables: dict[int, list[tuple[int, ...]]] = {}
        for first, second, points in tables.pairs:
            if first == axis_index:
                self.pair_tables[second] = list(map(tuple, points))
            elif second == axis_index:
                self.pair_tables[first] = list(zip(*points, strict=True))
        pruned_trees = (_prune_tree(tree, axis_index) for tree in tables.deep_trees)
        self.deep_trees = [tree for tree in pruned_trees if isinstance(tree, BinSplit)]
        # For each deep tree and bin: the first bin that all of the tree's splits treat alike.
        self.deep_representatives = [
            _find_representatives(zip(*_walk_tests(tree, axis_index), strict=True))
            for tree in self.deep_trees
        ]
        self._real_bins = _list_real_bins(axis, spec) if axis.numeric else []
        unordered_bins = list(_list_unordered_bins(axis, spec, allows_missing))
        self.candidate_bins = sorted(
            [*self._real_bins, *unordered_bins],
            key=lambda index: direction * self.main_effects[index],
        )

    @cached_property
    def monotone_direction(self) -> int:
        """1 if the risk provably never falls as the real value rises, -1 if it never rises, else 0.

        The proof is exact for lookup tables, and conservative for deep trees.
        """
        steps = [self._compute_bounds(low)[high] for low, high in pairwise(self._real_bins)]
        if all(minimum >= 0 for minimum, _ in steps):
            return 1
        return -1 if all(maximum <= 0 for _, maximum in steps) else 0

    def find_alternatives(self, source: int, distinguish_sides: bool) -> BinAlternatives:
        """Return the bins that can have a lower risk than bin `source`.

        With `distinguish_sides` false, every kind is `UNORDERED`, which leaves fewer to evaluate.
        """
        bounds, certain_mask, possible_bins = self._compute_bounds(source), 0, {}
        ordered_bins = set(self._real_bins if distinguish_sides else ())
        for target in self.candidate_bins:
            minimum, maximum = bounds[target]
            side = LOWER if target < source else HIGHER
            kind = side if target in ordered_bins else UNORDERED
            if maximum < 0:
                certain_mask |= kind
            elif minimum < 0:
                possible_bins[target] = kind
        return BinAlternatives(
            certain_mask,
            {
                bin_index: kind
                for bin_index, kind in possible_bins.items()
                if is_undecided(kind, certain_mask)
            },
        )

    def _compute_bounds(self, source: int) -> list[Bounds]:
        """Return the bounds of the risk difference of a move from bin `source` to each bin."""
        differences = [points - self.main_effects[source] for points in self.main_effects]
        terms = [interaction.get_bounds(source) for interaction in self._interactions]
        bounds = []
        for difference, *target_terms in zip(differences, *terms, strict=True):
            minimum, maximum = map(sum, zip((difference, difference), *target_terms, strict=True))
            bounds.append((minimum, maximum) if self.direction > 0 else (-maximum, -minimum))
        return bounds

    @cached_property
    def _interactions(self) -> list[_Interaction]:
        interactions = [
            _Interaction(_find_representatives(table), partial(_compute_pair_bounds, table))
            for table in self.pair_tables.values()
        ]
        for tree, representatives in zip(self.deep_trees, self.deep_representatives, strict=True):
            compute_bounds = partial(_compute_tree_bounds, tree, self.axis_index)
            interactions.append(_Interaction(representatives, compute_bounds))
        return interactions


def is_undecided(kind: int, mask: int) -> bool:
    """Return whether adding `kind` to `mask` can change a reason's presence or text."""
    return not mask if kind == UNORDERED else not mask & kind


def _list_real_bins(axis: BinAxis, spec: InputSpec) -> list[int]:
    """Return one non-empty bin for each span of real values, in ascending order."""
    if spec.is_strict_flag:
        return sorted({bisect_left(axis.edges, value) for value in (0, 1)})
    edges = (-math.inf, *axis.edges, math.inf)
    non_empty_bins = (
        [bin_index for bin_index in bins if edges[bin_index] < edges[bin_index + 1]]
        for *_, bins in axis.spans
    )
    return [bins[0] for bins in non_empty_bins if bins]


def _list_unordered_bins(axis: BinAxis, spec: InputSpec, allows_missing: bool) -> Iterator[int]:
    """Yield the bins of codes and levels, and those of other and missing if training had any."""
    profile = spec.profile
    yield from axis.codes
    yield from range(len(axis.groups))
    if not axis.numeric and (
        profile is None or profile.other or profile.levels.keys() - axis.get_level_bins().keys()
    ):
        yield axis.other_bin
    if allows_missing and (profile is None or profile.missing):
        yield axis.missing_bin


def _compute_pair_bounds(table: Sequence[Sequence[int]], source: int, target: int) -> Bounds:
    differences = list(map(sub, table[target], table[source], strict=True))
    return min(differences), max(differences)


def _compute_tree_bounds(node: BinSplit | int, axis_index: int, source: int, target: int) -> Bounds:
    if not isinstance(node, BinSplit):
        return 0, 0
    if node.axis != axis_index:
        left = _compute_tree_bounds(node.left, axis_index, source, target)
        right = _compute_tree_bounds(node.right, axis_index, source, target)
        return min(left[0], right[0]), max(left[1], right[1])
    if node.goes_left[source] == node.goes_left[target]:
        child = node.left if node.goes_left[source] else node.right
        return _compute_tree_bounds(child, axis_index, source, target)
    before, after = (list(_walk_leaves(node, axis_index, index)) for index in (source, target))
    return min(after) - max(before), max(after) - min(before)


def _prune_tree(node: BinSplit | int, axis_index: int) -> BinSplit | int:
    """Return the tree with 0 for each subtree whose leaf does not depend on the axis."""
    if not isinstance(node, BinSplit):
        return 0
    if node.axis == axis_index:
        return node
    left, right = _prune_tree(node.left, axis_index), _prune_tree(node.right, axis_index)
    if left == right == 0:
        return 0
    return BinSplit(node.axis, node.goes_left, node.left_ppm, left, right, 0)


def _find_representatives(signatures: Iterable[Hashable]) -> list[int]:
    """Return, for each signature, the index of its first occurrence."""
    first_indices: dict[Hashable, int] = {}
    return [
        first_indices.setdefault(signature, index) for index, signature in enumerate(signatures)
    ]


def _walk_tests(node: BinSplit | int, axis_index: int) -> Iterator[list[bool]]:
    """Yield `goes_left` of each split on the axis."""
    if isinstance(node, BinSplit):
        if node.axis == axis_index:
            yield node.goes_left
        yield from _walk_tests(node.left, axis_index)
        yield from _walk_tests(node.right, axis_index)


def _walk_leaves(node: BinSplit | int, axis_index: int, bin_index: int) -> Iterator[int]:
    """Yield the leaves that a row with `bin_index` on the axis can reach."""
    if not isinstance(node, BinSplit):
        yield node
        return
    for child, is_left in ((node.left, True), (node.right, False)):
        if node.axis != axis_index or node.goes_left[bin_index] == is_left:
            yield from _walk_leaves(child, axis_index, bin_index)
