import re

import numpy as np
import pyarrow as pa
import pytest

from distbench.core.errors import InputError
from distbench.data.read import text_tables
from distbench.data.read.files import read_batches

HEADER = "filed,city,amount,age,fraud\n"


def make_csv_rows(row_count):
    return "".join(
        f"2024-01-{i % 28 + 1:02},{'AB'[i % 2]}town,{i % 50}.5,{20 + i % 9},{i % 3 // 2}\n"
        for i in range(row_count)
    )


def read_csv_text(tmp_path, text):
    (path := tmp_path / "t.csv").write_text(text)
    notes = []
    return pa.Table.from_batches(
        batch.record_batch for batch in read_batches(path, notes=notes)
    ), notes


@pytest.mark.parametrize("row_count", [4, 600, 9000])
@pytest.mark.parametrize(
    "footer",
    [
        "\n\nTotal funded under code 1: 1234500\nTotal funded under code 2: 0\n",
        "Total funded under code 1: 1234500,,,,\nTotal funded under code 2: 0,,,,\n",
        "Funded: 1,234,500\n",
        "\n(600 rows affected)\n\nCompletion time: 2024-12-26T09:00:00\n",
        "600 rows selected.\n",
        "```\n",
        "Total,,15000,,200\n",
        ",Grand Total,15000,,\nAverage,,25,24,0.33\n" + ",,,,\n" * 50,
        "Source: claims system\nEND OF REPORT",
    ],
)
def test_footer_is_excluded_with_a_note(tmp_path, monkeypatch, footer, row_count):
    monkeypatch.setattr(text_tables, "_BLOCK_BYTES", 1)
    table, (note,) = read_csv_text(tmp_path, HEADER + make_csv_rows(row_count) + footer)
    assert (
        table.equals(read_csv_text(tmp_path, HEADER + make_csv_rows(row_count))[0])
        and len(table) == row_count
    )
    assert "left out" in note


@pytest.mark.parametrize("total", ["Total,{}", ",{}"])
@pytest.mark.parametrize("row_count", [30, 20_000])
def test_total_row_is_detected_by_its_sum(tmp_path, monkeypatch, total, row_count):
    monkeypatch.setattr(text_tables, "_BLOCK_BYTES", 1)
    data = "city,amount\n" + "".join(f"Bath,{i}\n" for i in range(row_count))
    assert len(read_csv_text(tmp_path, data + total.format(sum(range(row_count))))[0]) == row_count


def test_sqlcmd_and_psql_output_is_read(load_text):
    body = make_csv_rows(600)
    sqlcmd = f"{HEADER}-----,----,------,---,-----\n{body}\n(600 rows affected)\n"
    psql = f" {HEADER}-------+------+--------+-----+-------\n{body}(600 rows)\n\n"
    expected = load_text(HEADER + body, target="fraud").dataset
    for text in (sqlcmd, psql.replace(",", " | ")):
        loaded = load_text(text, target="fraud")
        assert loaded.dataset.X.equals(expected.X) and "(600 rows" in loaded.notes[0]
        np.testing.assert_array_equal(loaded.dataset.y, expected.y)


@pytest.mark.parametrize(
    "last_row", ["Total,900,3", "Total loss,900,3", "Storm damage,,", "Mean Street,12,1", ",5000,"]
)
def test_atypical_last_row_is_not_a_footer(tmp_path, last_row):
    data = "loss,amount,age\n" + "".join(f"Part loss,{i + 5},{i % 7}\n" for i in range(30))
    table, notes = read_csv_text(tmp_path, data + last_row)
    assert (len(table), notes) == (31, [])


@pytest.mark.parametrize("row_count", [3, 9000])
@pytest.mark.parametrize(
    "ragged_row", ["Subtotal: 12", "2024-01-05,Bath", "2024-01-05,Bath,1,2,0,9"]
)
def test_ragged_row_within_data_is_rejected(tmp_path, monkeypatch, ragged_row, row_count):
    monkeypatch.setattr(text_tables, "_BLOCK_BYTES", 1)
    with pytest.raises(InputError, match=re.escape(f"starts {ragged_row!r} has")):
        read_csv_text(
            tmp_path,
            f"{HEADER}{make_csv_rows(40)}{ragged_row}\n{make_csv_rows(row_count)}(9 rows)\n",
        )


def test_last_row_with_one_missing_value_is_data(tmp_path):
    assert len(read_csv_text(tmp_path, "city,amount\n" + "Bath,1\n" * 30 + "New York,\n")[0]) == 31
