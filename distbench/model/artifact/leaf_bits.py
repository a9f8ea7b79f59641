"""Sums the trees for one row with a few big-integer operations. Standard library only.

Each leaf of each tree is one bit. An input's bin makes some leaves unreachable, so the AND over all
inputs keeps one bit per tree. In Python this is several times faster than one lookup per table.
"""

from collections.abc import Sequence
from functools import reduce
from operator import and_, getitem

from distbench.model.artifact.axes import BinAxis
from distbench.model.artifact.tables import BinSplit


class LeafBitsetScorer:
    """Scores single rows with the trees `roots`, whose splits refer to `axes`."""

    def __init__(self, roots: Sequence[BinSplit | int], axes: Sequence[BinAxis]) -> None:
        leaves: list[int] = []
        unreachable_leaves = [[0] * axis.size for axis in axes]

        def collect_leaves(node: BinSplit | int) -> int:
            """Append the leaves under `node` to `leaves`, and return their bitset."""
            if not isinstance(node, BinSplit):
                leaves.append(node)
                return 1 << (len(leaves) - 1)
            left, right = collect_leaves(node.left), collect_leaves(node.right)
            bins = zip(unreachable_leaves[node.axis], node.goes_left, strict=True)
            unreachable_leaves[node.axis] = [
                bits | (right if passed else left) for bits, passed in bins
            ]
            return left | right

        self._all_leaves = sum(map(collect_leaves, roots))
        self._reachable_leaves = [
            [self._all_leaves ^ bits for bits in bins] for bins in unreachable_leaves
        ]
        # Leaf values are summed by bit plane: plane i is the set of leaves whose value, minus
        # `min_leaf`, has bit i set.
        min_leaf = min(leaves, default=0)
        self._offset = min_leaf * len(roots)
        bit_count = (max(leaves, default=0) - min_leaf).bit_length()
        self._bit_planes: list[tuple[int, int]] = []
        for bit_index in range(bit_count):
            bits = [((leaf - min_leaf) >> bit_index) & 1 for leaf in reversed(leaves)]
            self._bit_planes.append((bit_index, int("".join(map(str, bits)), 2)))

    def score(self, bins: Sequence[int]) -> int:
        """Return the score of a row, given its bin index on each axis in `bins`."""
        reached = reduce(
            and_, map(getitem, self._reachable_leaves, bins, strict=True), self._all_leaves
        )
        total = self._offset
        for bit_index, plane in self._bit_planes:
            total += (reached & plane).bit_count() << bit_index
        return total
