"""Folds integer trees into lookup tables, one per input and per pair. Standard library only.

The tables are centred on the training rows: `base` is the mean score, an input's table holds its
main effect, and a pair's table holds only the interaction. Each rounded amount that is added to one
table is subtracted from another, so the sum equals that of the trees exactly.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from operator import add

from distbench.core.errors import InputError
from distbench.model.artifact.axes import BinAxis, build_axes
from distbench.model.artifact.schema import MILLION, Node

MAX_TABLE_ENTRIES = 20_000_000


@dataclass(frozen=True)
class BinSplit:
    """A split on the bins of one axis. `mean` is its subtree's mean leaf on the training rows."""

    axis: int
    goes_left: list[bool]
    left_ppm: int
    left: BinSplit | int
    right: BinSplit | int
    mean: int


@dataclass(frozen=True, eq=False)
class LookupTables:
    """A score is `base`, plus one entry per table, plus each deep tree's leaf minus its mean."""

    axes: list[BinAxis]
    roots: list[BinSplit | int]  # all the trees, over those axes
    base: int
    main_effects: list[list[int]]  # per axis, the points of each bin
    pairs: list[tuple[int, int, list[list[int]]]]  # two axes, and points[first bin][second bin]
    deep_trees: list[BinSplit]  # trees deeper than 2, which do not fold


# The mask of the bins of a pair's first axis that pass a split, and the rows of points for the bins
# that fail and that pass.
type _Term = tuple[list[bool], tuple[list[int], list[int]]]


def get_mean(node: BinSplit | int) -> int:
    """Return the mean leaf value under `node`, or the value of a leaf."""
    return node.mean if isinstance(node, BinSplit) else node


def _to_bin_trees(trees: Sequence[Node], axes: Sequence[BinAxis]) -> list[BinSplit | int]:
    """Return `trees` with each split expressed as a mask over the bins of `axes`."""
    axis_indices = {axis.name: index for index, axis in enumerate(axes)}

    def convert_node(node: Node) -> BinSplit | int:
        if not isinstance(node, dict):
            return node
        left, right, share = (
            convert_node(node["left"]),
            convert_node(node["right"]),
            node["left_ppm"],
        )
        average = get_mean(right) + _scale_by_ppm(get_mean(left) - get_mean(right), share)
        axis = axis_indices[node["input"]]
        return BinSplit(axis, axes[axis].compute_left_mask(node), share, left, right, average)

    return [convert_node(tree) for tree in trees]


def build_lookup_tables(trees: Sequence[Node], precision: str) -> LookupTables:
    """Return the lookup tables of `trees`, for inputs of `precision` "float64" or "float32".

    Raises InputError if the pair tables would exceed MAX_TABLE_ENTRIES.
    """
    axes = build_axes(trees, precision)
    roots = _to_bin_trees(trees, axes)
    main_effects = [[0] * axis.size for axis in axes]
    terms: dict[tuple[int, int], list[_Term]] = defaultdict(list)
    deep_trees = []
    for root in roots:
        if isinstance(root, BinSplit) and _compute_depth(root) > 2:
            deep_trees.append(root)
        elif isinstance(root, BinSplit):
            _fold_tree(root, main_effects, terms)
    if sum(axes[first].size * axes[second].size for first, second in terms) > MAX_TABLE_ENTRIES:
        raise InputError(
            f"The trees fold into more than {MAX_TABLE_ENTRIES:,} table entries. Use fewer trees."
        )
    pairs = [(*pair, _build_pair_table(terms[pair])) for pair in sorted(terms)]
    return LookupTables(axes, roots, sum(map(get_mean, roots)), main_effects, pairs, deep_trees)


def _fold_tree(
    root: BinSplit, main_effects: list[list[int]], terms: Mapping[tuple[int, int], list[_Term]]
) -> None:
    """Add the tree `root`, of depth at most 2, to `main_effects` and to the pair `terms`."""

    def add_main_effect(axis: int, points: list[int]) -> None:
        main_effects[axis] = list(map(add, main_effects[axis], points, strict=True))

    add_main_effect(
        root.axis,
        _select_by_mask(
            root.goes_left, get_mean(root.left) - root.mean, get_mean(root.right) - root.mean
        ),
    )
    goes_right = [not left for left in root.goes_left]
    for child, reaches, share in (
        (root.left, root.goes_left, root.left_ppm),
        (root.right, goes_right, MILLION - root.left_ppm),
    ):
        if not isinstance(child, BinSplit):
            continue
        left, right = get_mean(child.left) - child.mean, get_mean(child.right) - child.mean
        if child.axis == root.axis:
            leaves = _select_by_mask(child.goes_left, left, right)
            add_main_effect(
                root.axis, [leaf * reached for leaf, reached in zip(leaves, reaches, strict=True)]
            )
            continue
        main_left, main_right = _scale_by_ppm(left, share), _scale_by_ppm(right, share)
        add_main_effect(child.axis, _select_by_mask(child.goes_left, main_left, main_right))
        left, right = left - main_left, right - main_right
        if root.axis < child.axis:
            rows = (
                _select_by_mask(child.goes_left, -main_left, -main_right),
                _select_by_mask(child.goes_left, left, right),
            )
            terms[root.axis, child.axis].append((reaches, rows))
        else:
            rows = (
                _select_by_mask(reaches, right, -main_right),
                _select_by_mask(reaches, left, -main_left),
            )
            terms[child.axis, root.axis].append((child.goes_left, rows))


def _build_pair_table(terms: Sequence[_Term]) -> list[list[int]]:
    """Return the sum of `terms` as points[first axis's bin][second axis's bin]."""
    # Bins that pass the same splits share one row.
    signatures = list(zip(*(passes for passes, _ in terms), strict=True))
    rows = {}
    for signature in set(signatures):
        selected_rows = (
            options[passed] for passed, (_, options) in zip(signature, terms, strict=True)
        )
        rows[signature] = list(map(sum, zip(*selected_rows, strict=True)))
    return [rows[signature] for signature in signatures]


def _select_by_mask(mask: list[bool], if_true: int, if_false: int) -> list[int]:
    return [if_true if passed else if_false for passed in mask]


def _scale_by_ppm(points: int, ppm: int) -> int:
    """Return `points * ppm / MILLION`, rounded half up."""
    return (points * ppm + MILLION // 2) // MILLION


def _compute_depth(node: BinSplit | int) -> int:
    if not isinstance(node, BinSplit):
        return 0
    return 1 + max(_compute_depth(node.left), _compute_depth(node.right))
