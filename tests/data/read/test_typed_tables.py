from datetime import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest

from distbench.core.errors import InputError
from distbench.data.load import load
from distbench.data.read.files import hash_file, read_batches
from distbench.data.source import Source

ROLES = {"target": "fraud", "date": "filed", "group": "customer"}


def assert_file_equals_frame(path, frame):
    actual, expected = (
        load(Source(**location, **ROLES)).dataset for location in ({"path": path}, {"frame": frame})
    )
    pd.testing.assert_frame_equal(actual.X, expected.X, check_like=True)
    for role in ("y", "date", "group"):
        np.testing.assert_array_equal(getattr(actual, role), getattr(expected, role))
    batches = [batch.record_batch for batch in read_batches(path, batch_size=50)]
    assert max(map(len, batches)) == 50
    assert pa.Table.from_batches(batches)["claim_id"].to_pylist() == frame.claim_id.tolist()


@pytest.fixture
def spark_directory(claims, tmp_path):
    """Return a partitioned Parquet directory as Spark writes it, and its rows in file order."""
    directory, parts = tmp_path / "claims.parquet", []
    for (city, new), rows in claims.groupby([claims.city.str.replace(" ", "%20"), "new"]):
        (partition_directory := directory / f"city={city}" / f"new={new}").mkdir(parents=True)
        for number, part in enumerate((rows[:5], rows[5:])):
            part.drop(columns=["city", "new"]).to_parquet(
                partition_directory / f"part-{number}.snappy.parquet"
            )
            (partition_directory / f".part-{number}.snappy.parquet.crc").write_text("crc")
            parts.append(part)
    (directory / "_SUCCESS").touch()
    return directory, pd.concat(parts)


def test_parquet_directory_is_read_with_partition_columns(spark_directory):
    assert_file_equals_frame(*spark_directory)


def test_directory_digest_depends_only_on_rows_and_partitions(spark_directory):
    directory, _ = spark_directory
    original_digest, part = hash_file(directory), min(directory.rglob("part-1*"))
    (directory / "_SUCCESS").unlink()
    part = part.rename(part.with_name("part-1-rewritten.parquet"))
    assert hash_file(directory) == original_digest
    part.parent.rename(part.parent.with_name("new=never"))
    assert hash_file(directory) != original_digest


def test_parts_may_store_a_column_in_types_of_different_width(tmp_path):
    for name, x in {"a": [None, None], "b": [1, 2], "c": [0.5, 1.5]}.items():
        pq.write_table(pa.table({"x": x, "y": [0, 1]}), tmp_path / name)
    x = load(Source(path=tmp_path, target="y")).dataset.X["x"]
    np.testing.assert_array_equal(x, [np.nan, np.nan, 1, 2, 0.5, 1.5])


@pytest.mark.parametrize(
    ("name", "table", "message"),
    [
        ("b.parquet", {"x": ["one"], "y": [0]}, "not one table.*x"),
        ("b.parquet", {"x": [1], "y": [0], "z": [2]}, "only some have the column 'z'"),
        ("b.csv", None, "b.csv is not Parquet"),
        ("_delta_log/0.json", None, "Delta table"),
    ],
)
def test_inconsistent_directory_is_rejected(tmp_path, name, table, message):
    pq.write_table(pa.table({"x": [1, 2], "y": [0, 1]}), tmp_path / "a.parquet")
    (other_path := tmp_path / name).parent.mkdir(exist_ok=True)
    pq.write_table(pa.table(table), other_path) if table else other_path.write_text("x,y\n")
    with pytest.raises(InputError, match=message):
        load(Source(path=tmp_path, target="y"))


WRITERS = {
    "t.sas7bdat": pyreadstat.write_sas7bdat,
    "t.xpt": pyreadstat.write_xport,
    "t.dta": lambda frame, path: frame.to_stata(path, write_index=False, version=118),
    "t.sav": pyreadstat.write_sav,
}


@pytest.mark.parametrize("name", WRITERS)
def test_statistical_file_round_trips(claims, tmp_path, name):
    WRITERS[name](claims, path := tmp_path / name)
    assert_file_equals_frame(path, claims)
    path.write_text("x,fraud\n1,0\n")
    with pytest.raises(InputError, match=f"{name}: It cannot be read"):
        load(Source(path=path, target="fraud"))


def test_a_column_that_starts_empty_has_one_type_in_all_batches(tmp_path):
    closed = pd.Series([None] * 3 + [datetime(2024, 1, 2).date()] * 3)
    pyreadstat.write_dta(pd.DataFrame({"closed": closed, "x": 1.0}), path := tmp_path / "t.dta")
    table = pa.Table.from_batches(batch.record_batch for batch in read_batches(path, batch_size=3))
    assert str(table["closed"][5].as_py()).startswith("2024-01-02")


def test_distant_dates_and_long_ids_are_exact(tmp_path):
    table = pa.table(
        {
            "until": [datetime(9999, 12, 31), datetime(2020, 1, 1)],
            "claim": pa.array([Decimal(10**30 + 1), Decimal(10**30 + 2)], pa.decimal128(38)),
            "card": pa.array([2**63 + 1, None], pa.uint64()),
        }
    )
    pq.write_table(table, path := tmp_path / "t.parquet", use_deprecated_int96_timestamps=True)
    for source_path in (path, tmp_path):
        (batch,) = read_batches(source_path)
        assert batch.record_batch.to_pylist() == table.to_pylist()


@pytest.mark.parametrize("arrow_type", [pa.decimal128(38), pa.uint64()])
def test_long_ids_stay_different_entities(tmp_path, arrow_type):
    card = pa.array([2**63 + 1, 2**63 + 2, None, 2**63 + 1], pa.uint64()).cast(arrow_type)
    table = pa.table({"card": card, "x": [1, 2, 2, 3], "y": [0, 1, 0, 0]})
    pq.write_table(table, path := tmp_path / "t.parquet")
    assert load(Source(path=path, target="y", group="card")).dataset.group.tolist() == [0, 1, 2, 0]
