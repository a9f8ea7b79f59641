import pandas as pd
import pytest

from distbench.core.errors import InputError
from distbench.data.roles.labels import read_labels


@pytest.mark.parametrize(
    ("values", "positive", "expected_positive", "y"),
    [
        ([1, 1, 0], (), "1", "110"),
        (["'1'", "1.0", "'-1'"], (), "1", "110"),
        (["Yes", " YES", "no"], (), "yes", "110"),
        ([True, True, False], (), "true", "110"),
        (["Y", "N"], (), "Y", "10"),
        ([1, 2, 1], (), "2", "010"),
        (["good", "Bad", "GOOD", "good "], (), "Bad", "0100"),
        ([1.0, 0.0, 0.0], ("0",), "0", "011"),
        (["yes", "no", "no"], (False,), "no", "011"),
        (["a", "b", "c", "a"], ("B",), "b", "0100"),
        (["a", "b", "c", "a"], ("b", "c"), "b or c", "0110"),
    ],
)
def test_positive_label_is_inferred_or_matched(values, positive, expected_positive, y):
    labels = read_labels("y", pd.Series(values), positive)
    assert (labels.positive, "".join(str(int(value)) for value in labels.y)) == (
        expected_positive,
        y,
    )


@pytest.mark.parametrize(
    ("values", "positive", "message"),
    [
        (["a", "b", "c"], (), "3 labels.*Set `positive`"),
        (["a", "b"], (), "equally common"),
        (["a", "A"], (), "holds only"),
        (["a", "b", "b"], ("c",), "never holds 'c'.*'b' .2., 'a' .1."),
        (["a", "b"], ("a", "b"), "Every label"),
        ([0, 1] * 10 + [10], (1,), "'10', in its last row.*totals"),
    ],
)
def test_ambiguous_labels_are_rejected(values, positive, message):
    with pytest.raises(InputError, match=message):
        read_labels("y", pd.Series(values), positive)


def test_note_reports_other_labels_as_negative():
    (note,) = read_labels("y", pd.Series(["a", "b", "c", "a"]), ["b"]).notes
    assert "3 labels" in note and "All but 'b'" in note


def test_majority_positive_label_opens_a_decision_unless_configured():
    mostly_positive = pd.Series([1] * 92 + [0] * 8)
    (decision,) = read_labels("y", mostly_positive, ()).open_decisions
    assert "92% of the rows" in decision.finding and "inverted" in decision.finding
    assert [resolution.to_flag() for resolution in decision.resolutions] == [
        "--positive 0",
        "--positive 1",
    ]
    assert read_labels("y", mostly_positive, [1]).open_decisions == []
    assert read_labels("y", 1 - mostly_positive, ()).open_decisions == []
