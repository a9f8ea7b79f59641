import ast

import pytest

from distbench.core.errors import InputError
from distbench.core.values import to_level
from distbench.model.artifact.runtime import decide
from distbench.model.artifact.scorecard import BASE


def find_bin_label(value, labels):
    """Return the element of `labels` whose printed interval or level set contains `value`."""
    if to_level(value) is None:
        return "missing"
    for label in labels:
        if label.startswith("("):
            low, high = map(float, label[1:-1].split(", "))
            if low < value <= high or value == low == float("-inf"):
                return label
        elif label.startswith("{") and to_level(value) in ast.literal_eval(label):
            return label
    return "other"


@pytest.mark.parametrize("seed", range(6))
def test_the_printed_lines_add_up_to_the_score(seed, make_artifact, make_rows):
    artifact = make_artifact(seed)
    blocks = {
        pair: {(line.bin, line.bin_2): line.points for line in block.itertuples()}
        for pair, block in artifact.to_scorecard().groupby(["feature", "feature_2"])
    }
    base = blocks.pop((BASE, ""))["", ""]
    for row in make_rows(seed, 60).to_dict("records"):
        total = base
        for (first, second), points in blocks.items():
            row_labels, column_labels = zip(*points, strict=True)
            total += points[
                find_bin_label(row[first], row_labels),
                second and find_bin_label(row[second], column_labels),
            ]
        assert total == decide(artifact, row)["score"]


def test_deep_trees_have_no_scorecard(make_artifact):
    with pytest.raises(InputError, match="deeper than 2"):
        make_artifact(1, depth=3).to_scorecard()
