import csv
import io
import os
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, strategies as st

from distbench.core.errors import RunError
from distbench.tracking.files import format_csv, replace_atomically, write_atomic

FORMULA_VALUES = [
    "=cmd()",
    "+1+1",
    "-2+3",
    "-2-3",
    "-A1",
    "@a",
    " =1",
    "\tx",
    "-cmd|' /C calc'!A0",
    "+f(\n1)",
]
PLAIN_VALUES = [
    "-Nx3abc",
    "-Nx3-a_b",
    "-1.5",
    "-1,5",
    "-1e-5",
    "+4420",
    "-5%",
    "-",
    "NA",
    "a\rb",
    "a=1",
]


def parse_csv(text):
    return list(csv.reader(io.StringIO(text, newline="")))


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_full_disk_raises_and_preserves_the_old_file(tmp_path):
    write_atomic(tmp_path / "file", "old")
    with (
        pytest.raises(RunError, match="No space left"),
        replace_atomically(tmp_path / "file") as temporary_path,
    ):
        temporary_path.write_text("half")
        Path("/dev/full").write_text("new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_atomic_write_follows_symlink_and_preserves_mode(tmp_path):
    (target := tmp_path / "live").write_text("old")
    target.chmod(0o640)
    (link := tmp_path / "link").symlink_to("live")
    with replace_atomically(link) as temporary_path:
        temporary_path.write_text("new")
        assert temporary_path.stat().st_mode & 0o077 == 0
    assert (link.is_symlink(), target.read_text(), target.stat().st_mode & 0o777) == (
        True,
        "new",
        0o640,
    )


def test_atomic_write_supports_pipes(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        write_atomic(pipe, "through")
        assert (reader.read(), pipe.is_fifo()) == ("through", True)


@pytest.mark.parametrize("dtype", ["str", "object", "category"])
def test_only_spreadsheet_formulas_are_escaped(dtype):
    frame = pd.DataFrame(
        {"=h": pd.Series([*FORMULA_VALUES, *PLAIN_VALUES, None], dtype=dtype), "n": -1}
    )
    expected = [*(f"'{value}" for value in FORMULA_VALUES), *PLAIN_VALUES, ""]
    assert parse_csv(format_csv(frame)) == [["'=h", "n"], *([value, "-1"] for value in expected)]


def test_every_type_is_written_as_pandas_writes_it():
    frame = pd.DataFrame(
        {
            "float": [1.0, -0.0, np.nan],
            "float32": np.float32([0.1, np.inf, 2]),
            "id": np.uint64([2**64 - 1, 0, 1]),
            "gaps": pd.array([2**62 + 1, None, 1], "Int64"),
            "decimal": pd.array([Decimal(10**30), None, 1], pd.ArrowDtype(pa.decimal128(38, 0))),
            "flag": [True, False, True],
            "mixed": [True, None, "x"],
            "day": pd.to_datetime(["2024-01-31", None, "2024-02-01"]),
            "nothing": None,
            'a "b", c': ["", 'x"y', "é\n"],
        }
    )
    for part in (frame, frame[:0], frame[["gaps"]], pd.concat([frame, frame])[1:]):
        assert format_csv(part) == part.to_csv(index=False, lineterminator="\r\n")


def test_binary_ids_are_written_in_hex():
    ids = pd.array([b"\xff\x01", None], pd.ArrowDtype(pa.binary()))
    assert parse_csv(format_csv(pd.DataFrame({"id": ids}))) == [["id"], ["ff01"], [""]]


@given(st.lists(st.tuples(st.floats(allow_nan=False), st.text('a", \r\né').map("x".__add__))))
def test_csv_values_round_trip(rows):
    text = format_csv(pd.DataFrame(rows, columns=["x", "y"]), header=False)
    assert [(float(number), word) for number, word in parse_csv(text)] == rows
