import re

import numpy as np
import pytest

from distbench.core.errors import InputError
from distbench.data.read.files import read_batches

ATTRIBUTES = "@attribute s string\n@attribute 'the n' numeric % a count\n@attribute y {a,b}"


def read_arff_rows(tmp_path, body, attributes=ATTRIBUTES):
    (path := tmp_path / "t.arff").write_text(f"@relation r\n{attributes}\n@data\n{body}\n")
    return [
        list(row.values()) for batch in read_batches(path) for row in batch.record_batch.to_pylist()
    ]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (r"'x\ny',1,a", ["x\ny", "1", "a"]),
        (r"'50\% t\tu \\ \'',1,a", ["50% t\tu \\ '", "1", "a"]),
        ("\"l'eau d'or, d'ici\",1,'b'", ["l'eau d'or, d'ici", "1", "b"]),
        ("x,1,a % first, or not", ["x", "1", "a"]),
        ("'x % y' ,1 ,a", ["x % y", "1", "a"]),
        ("'x y'\t1 b", ["x y", "1", "b"]),
        ("New York,?,'a'", ["New York", "?", "a"]),
        ("{0 'y z',1 2,2 b}", ["y z", "2", "b"]),
        ("{0 y}", ["y", "0", "a"]),
    ],
)
def test_row_is_parsed_per_arff_specification(tmp_path, line, expected):
    assert read_arff_rows(tmp_path, f"'w',0,b\n% a comment\n\n{line}") == [
        ["w", "0", "b"],
        expected,
    ]


@pytest.mark.parametrize(
    ("date_format", "value"),
    [
        ('"MM.dd.yyyy"', "01.02.2020"),
        ("yy/MM/dd", "20/01/02"),
        ("\"dd MMM yyyy 'at' HH:mm\"", "'02 Jan 2020 at 00:00'"),
        ("", "2020-01-02T00:00:00"),
    ],
)
def test_dates_follow_their_declared_format(load_text, date_format, value):
    header = f"@attribute d date {date_format}\n@attribute n real\n@attribute y {{0,1}}\n@data\n"
    loaded = load_text(f"{header}{value},1,0\n{value},2,1\n", "t.arff", target="y", date="d")
    assert (loaded.dataset.date == np.datetime64("2020-01-02")).all()


@pytest.mark.parametrize(
    ("body", "attributes", "message"),
    [
        ("x,1,a,{5}", ATTRIBUTES, "a weight in braces"),
        ("'x,1,a", ATTRIBUTES, "is not closed"),
        ("{1 2}", ATTRIBUTES, "leaves out 's'"),
        ("{7 2}", ATTRIBUTES, "not pairs of a position and a value"),
        ("x,1", ATTRIBUTES, "has 2 values, not 3"),
        ("x", "@attribute bag relational", "the type 'relational'"),
        ("2020-31", "@attribute d date yyyy-ww", "the field 'ww'"),
        ("2020-31", "@attribute d date yyyy-MM", "'2020-31', which is not a date"),
        ("x", "", "no @attribute line"),
    ],
)
def test_unsupported_content_is_rejected_with_cause(tmp_path, body, attributes, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read_arff_rows(tmp_path, body, attributes)
