import pytest

from distbench.core.errors import InputError
from distbench.data.read import streams, text_tables
from distbench.data.read.files import read_batches


def read_csv_column(tmp_path, content, name):
    (path := tmp_path / "t.csv").write_bytes(content)
    return [value for batch in read_batches(path) for value in batch.record_batch[name].to_pylist()]


@pytest.mark.parametrize("row_count", [3, 40, 3000])
@pytest.mark.parametrize(
    ("encoding", "word"),
    [
        *(("utf-8", word) for word in ("≥65", "€5", "Acme™", "Zürich", "東京")),
        *(("cp1252", word) for word in ("€5", "Acme™", "Zürich")),
        *((encoding, "≥65") for encoding in ("utf-8-sig", "utf-16", "utf-16-le")),
    ],
)
def test_single_non_ascii_value_is_decoded(tmp_path, encoding, word, row_count):
    values = ["18-34"] * row_count + [word]
    text = "age,amount\n" + "".join(f"{value},{i}.25\n" for i, value in enumerate(values))
    assert read_csv_column(tmp_path, text.encode(encoding), "age") == values


def test_text_after_encoding_sample_must_be_utf8(tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "_ENCODING_SAMPLE_BYTES", 1000)
    text = "city,amount\n" + "Bath,1\n" * 2000 + "Zürich,2\n"
    assert read_csv_column(tmp_path, text.encode(), "city")[-1] == "Zürich"
    with pytest.raises(InputError, match="Set `encoding`, such as cp1252"):
        read_csv_column(tmp_path, text.encode("cp1252"), "city")


def test_text_values_are_not_converted(tmp_path):
    ids = ["NA", "null", "-Nx3abc", "007", "202401150000000001", ""]
    assert (
        read_csv_column(tmp_path, "".join(f"{i},x\n" for i in ["id", *ids]).encode(), "id") == ids
    )


def test_long_value_is_read_up_to_block_size(tmp_path, monkeypatch):
    text = f'x,remark\n1,"{"z" * 200_000}"\n' + "2,w\n" * 500
    assert len(read_csv_column(tmp_path, text.encode(), "remark")[0]) == 200_000
    monkeypatch.setattr(text_tables, "_BLOCK_BYTES", 1)
    with pytest.raises(InputError, match="A row is longer than"):
        read_csv_column(tmp_path, text.encode(), "remark")


@pytest.mark.parametrize(
    ("second_row", "is_data"),
    [(",-,-", False), (",EUR,years", False), (",NA,NA", True), ("Hull,-,-", True), (",-,7", True)],
)
def test_units_row_is_excluded(tmp_path, second_row, is_data):
    (path := tmp_path / "t.csv").write_text(f"city,paid,age\n{second_row}\n" + "Bath,1.5,30\n" * 30)
    notes = []
    (batch,) = read_batches(path, notes=notes)
    assert batch.record_batch.schema.names == ["city", "paid", "age"]
    assert (len(batch.record_batch), len(notes)) == ((31, 0) if is_data else (30, 1))
