"""Truncated, oversized and unusually typed files, through the loader and through `score`."""

import gzip
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest

from distbench.core.errors import InputError
from distbench.data.load import load
from distbench.data.read.files import read_batches, read_table
from distbench.data.read.streams import MAX_LINE_LENGTH
from distbench.data.source import Source

FRAME = pd.DataFrame(
    {"x": np.arange(300.0) % 7, "shop": ["north", "south"] * 150, "y": [0, 0, 1] * 100}
)
WRITERS = {
    "v5.xpt": partial(pyreadstat.write_xport, file_format_version=5),
    "v8.xpt": pyreadstat.write_xport,
    "t.sas7bdat": pyreadstat.write_sas7bdat,
    "t.dta": pyreadstat.write_dta,
    "t.sav": pyreadstat.write_sav,
    "t.zsav": partial(pyreadstat.write_sav, compress=True),
    "t.parquet": pd.DataFrame.to_parquet,
    **{f"t.csv.{suffix}": pd.DataFrame.to_csv for suffix in ("gz", "bz2", "xz", "zip")},
}


@pytest.fixture
def score(run_cli):
    Path("rules.sql").write_text("x > 3")
    return partial(run_cli, "score", "rules.sql", "--out", "scores.csv")


@pytest.mark.parametrize("name", WRITERS)
def test_truncated_file_is_rejected(score, name):
    WRITERS[name](FRAME, path := Path(name))
    assert len(read_table(path, Source(path=path))) == len(FRAME)
    content = path.read_bytes()
    for size in np.random.default_rng(0).integers(len(content) // 4, len(content) * 0.9, 4):
        path.write_bytes(content[:size])
        with pytest.raises(InputError, match=name):
            read_table(path, Source(path=path))
    assert name in score(path, code=2)
    assert not Path("scores.csv").exists()


@pytest.mark.parametrize("name", ["v5.xpt", "v8.xpt"])
def test_xpt_truncated_at_a_record_boundary_is_rejected(working_directory, name):
    # A row has 24 bytes, so every third record of 80 bytes ends with a row.
    WRITERS[name](FRAME.assign(shop=1.5, x=2.5, y=3.5), path := Path(name))
    content = path.read_bytes()
    for record_count in (1, 2, 3) if name == "v8.xpt" else (1, 2):
        path.write_bytes(content[: -80 * record_count])
        with pytest.raises(InputError, match="truncated"):
            list(read_batches(path))


@pytest.mark.parametrize("name", ["t.csv.gz", "t.arff.gz"])
def test_line_over_the_limit_is_rejected(score, name):
    Path(name).write_bytes(gzip.compress(b"a," * MAX_LINE_LENGTH, 1))
    assert "A line is longer than 4 MB" in score(name, code=2)


@pytest.mark.parametrize("date_format", ["yyyy-MM-dd dd", "yyyy-MM-M"])
def test_arff_date_format_with_repeated_field_is_rejected(score, date_format):
    header = f'@attribute x numeric\n@attribute filed date "{date_format}"\n'
    Path("t.arff").write_text(f'@relation r\n{header}@data\n1,"2024-01-02 02"\n')
    assert "repeats a field" in score("t.arff", code=2)


@pytest.mark.parametrize("path", [Path("parts"), Path("whole.parquet")])
def test_dictionaries_that_together_overflow_int8_are_read(score, path):
    frame = FRAME.assign(shop=[f"shop {index}" for index in range(len(FRAME))])
    Path("parts").mkdir()
    for start in range(0, len(frame), 100):
        frame[start : start + 100].astype({"shop": "category"}).to_parquet(
            f"parts/{start}", index=False
        )
    tables = [pq.read_table(part) for part in sorted(Path("parts").iterdir())]
    pq.write_table(pa.concat_tables(tables), "whole.parquet", row_group_size=100)
    score(path, "--copy", "shop")
    assert pd.read_csv("scores.csv")["shop"].tolist() == frame["shop"].tolist()
    assert read_table(path, Source(path=path))["shop"].tolist() == frame["shop"].tolist()


def test_partition_with_leading_zeros_is_a_category(score):
    frame = FRAME.assign(branch=["007", "012", "140", "140"] * 75, term=[6, 6, 12, 12, 12] * 60)
    frame.to_parquet("parts", partition_cols=["branch", "term"], index=False)
    features = load(Source(path="parts", target="y")).dataset.X
    assert list(features["branch"].cat.categories) == ["007", "012", "140"]
    assert set(features["term"]) == {6.0, 12.0}
    score("parts", "--copy", "branch")
    assert set(pd.read_csv("scores.csv", dtype=str)["branch"]) == {"007", "012", "140"}


@pytest.mark.parametrize("path", ["parts", "parts/t.parquet"])
def test_time_with_nanoseconds_is_read(score, path):
    times = pa.array(np.arange(len(FRAME)) * 1_000_001_007, pa.time64("ns"))
    Path("parts").mkdir()
    pq.write_table(pa.Table.from_pandas(FRAME).append_column("at", times), "parts/t.parquet")
    assert len(load(Source(path=path, target="y")).dataset) == len(FRAME)
    score(path, "--copy", "at")
    assert pd.read_csv("scores.csv")["at"][1] == "00:00:01.000001"
