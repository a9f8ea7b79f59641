import bz2
import csv
import gzip
import io
import lzma
import re
import zipfile
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from distbench.core.errors import InputError
from distbench.data.load import load
from distbench.data.read import files, text_tables
from distbench.data.read.files import read_batches
from distbench.data.source import ReadOptions, Source
from distbench.model.profiling import profile_inputs
from distbench.workflow.batch_reading import read_by_contract

ROLES = {"target": "fraud", "date": "filed", "group": "customer"}


def to_csv_text(frame, **options):
    return frame.to_csv(index=False, lineterminator="\n", **options)


def to_xlsx_bytes(*frames, **options):
    buffer = io.BytesIO()
    with pd.ExcelWriter(buffer) as workbook:
        for number, frame in enumerate(frames):
            frame.to_excel(workbook, sheet_name=f"s{number}", index=False, **options)
    return buffer.getvalue()


def to_zip_bytes(frame):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("claims.csv", to_csv_text(frame))
    return buffer.getvalue()


def to_arff_text(frame):
    lines = ["% A comment, with @data in it", "@RELATION claims"]
    for name, column in frame.items():
        lines.append(f"@attribute '{name}' {'real' if column.dtype.kind in 'if' else 'string'}")
    quoting_options = {"quotechar": "'", "escapechar": "\\", "doublequote": False}
    return "\n".join(
        [
            *lines,
            "@DATA",
            "% another",
            to_csv_text(frame, header=False, na_rep="?", **quoting_options),
        ]
    )


def add_thousands_separators(frame, separators):
    table = str.maketrans(",.", separators)
    return frame.assign(
        paid=[f"{value:,.2f}".translate(table) for value in frame.paid],
        balance=[f"{value:,}".translate(table) for value in frame.balance],
    )


def to_mixed_case(column):
    return [(value, value.upper(), value.title())[i % 3] for i, value in enumerate(column)]


SERIALIZERS = {
    "plain.csv": to_csv_text,
    "tabs.tsv": lambda f: to_csv_text(f, sep="\t"),
    "pipes.txt": lambda f: to_csv_text(f, sep="|"),
    "spaces.data": lambda f: to_csv_text(f, sep=" ", na_rep="?"),
    "decimal-commas.csv": lambda f: to_csv_text(f, sep=";", decimal=","),
    "quoted-decimal-commas.csv": lambda f: to_csv_text(f, decimal=","),
    "thousands.csv": lambda f: to_csv_text(add_thousands_separators(f, ",.")),
    "thousands-points.csv": lambda f: to_csv_text(
        add_thousands_separators(f, ".,"), sep=";", decimal=","
    ),
    "thousands-spaces.csv": lambda f: to_csv_text(
        add_thousands_separators(f, "\u00a0,"), sep=";", decimal=","
    ),
    "money.csv": lambda f: to_csv_text(f.assign(paid=[f"${value:,.2f}" for value in f.paid])),
    "all-quoted.csv": lambda f: to_csv_text(f, quoting=csv.QUOTE_ALL),
    "bom.csv": lambda f: to_csv_text(f).encode("utf-8-sig"),
    "windows.csv": lambda f: to_csv_text(f).replace("\n", "\r\n").encode("cp1252"),
    "unicode-text.txt": lambda f: to_csv_text(f, sep="\t").replace("\n", "\r\n").encode("utf-16"),
    "old-mac.csv": lambda f: to_csv_text(f).replace("\n", "\r"),
    "title.csv": lambda f: "Claims, first half\n\nExported:,2024-11-02\n" + to_csv_text(f),
    "padded-title.csv": lambda f: "Claims" + "," * 9 + "\n" + "," * 9 + "\n" + to_csv_text(f),
    "two-headers.csv": lambda f: ",".join(f"X{i}" for i in range(10)) + "\n" + to_csv_text(f),
    "sep-line.csv": lambda f: "sep=;\n" + to_csv_text(f, sep=";"),
    "empty-rows.csv": lambda f: (
        to_csv_text(f).replace("\nC005", "\n\n,,,,,,,,,\n  \nC005") + "\n\n"
    ),
    "trailing-commas.csv": lambda f: to_csv_text(f).replace("\n", ",\n"),
    "question-marks.csv": lambda f: to_csv_text(f, na_rep="?"),
    "blank-cells.csv": lambda f: to_csv_text(f, na_rep=" "),
    "sheet-errors.csv": lambda f: to_csv_text(f, na_rep="#DIV/0!"),
    "stray-spaces.csv": lambda f: to_csv_text(f, sep=";").replace(";", " ; "),
    "space-then-quote.csv": lambda f: to_csv_text(f, sep="|", quoting=csv.QUOTE_ALL).replace(
        "|", ", "
    ),
    "mixed-case.csv": lambda f: to_csv_text(
        f.assign(fraud=to_mixed_case(f.fraud), new=to_mixed_case(f.new))
    ),
    "day-first.csv": lambda f: to_csv_text(f, date_format="%d/%m/%Y"),
    "packed.csv.gz": lambda f: gzip.compress(to_csv_text(f).encode()),
    "packed.tsv.bz2": lambda f: bz2.compress(to_csv_text(f, sep="\t").encode()),
    "packed.csv.xz": lambda f: lzma.compress(to_csv_text(f).encode()),
    "packed.csv.zst": lambda f: pa.compress(to_csv_text(f).encode(), "zstd", asbytes=True),
    "packed.zip": to_zip_bytes,
    "plain.parquet": lambda f: f.to_parquet(),
    "plain.arff": to_arff_text,
    "plain.XLSX": to_xlsx_bytes,
    "offset.xlsx": lambda f: to_xlsx_bytes(f, startrow=3, startcol=2),
    "cover-page.xlsx": lambda f: to_xlsx_bytes(pd.DataFrame({"About": ["Claims"]}), f),
}


@pytest.mark.parametrize("name", SERIALIZERS)
def test_file_format_round_trips(name, claims, load_text, tmp_path):
    expected = load(Source(frame=claims, **ROLES))
    actual = load_text(SERIALIZERS[name](claims), name, **ROLES)
    assert actual.summary == expected.summary
    pd.testing.assert_frame_equal(actual.dataset.X, expected.dataset.X, check_exact=True)
    for role in ("y", "row", "date", "group"):
        np.testing.assert_array_equal(
            getattr(actual.dataset, role), getattr(expected.dataset, role)
        )

    data = expected.dataset
    levels_by_name = {
        name: None if column.dtype == float else () for name, column in data.X.items()
    }
    contract = profile_inputs(levels_by_name, data.X, data.case_weights, data.origin)
    # For a model trained on decimal points, 17.662 is ambiguous without `decimal`.
    options = ReadOptions(decimal="," if name == "thousands-points.csv" else None)
    chunks = read_by_contract(contract, tmp_path / name, options, [])
    scored = pd.concat(chunk.columns.to_typed_frame() for chunk in chunks)
    pd.testing.assert_frame_equal(scored, data.X, check_exact=True)


@pytest.mark.parametrize("target", ["last", -1, 10, "column_10"])
def test_target_is_a_position_without_header(claims, load_text, target):
    loaded = load_text(to_csv_text(claims, header=False), header=False, target=target)
    np.testing.assert_array_equal(loaded.dataset.y, claims.fraud == "yes")
    np.testing.assert_array_equal(loaded.dataset.X["column_4"], claims.paid)


def test_sparse_first_row_is_data_without_header(load_text):
    rows = "1,,,,,0\n" + "".join(f"{i % 3},2,3,4,{i % 5},{i % 2}\n" for i in range(30))
    assert len(load_text(rows, header=False, target="last").dataset) == 31


def test_columns_may_be_named_by_numbers(load_text):
    rows = "0,1,label\n" + "".join(f"{i / 7},{i % 4},{i % 3 == 0}\n" for i in range(30))
    assert list(load_text(rows, target="label").dataset.X) == ["0", "1"]


def test_range_index_column_names_are_a_header(load_text):
    rows = "0,1,2\n" + "".join(f"{i / 7},{i % 4},{i % 2}\n" for i in range(30))
    assert len(load_text(rows, target="2").dataset) == 30


def test_unnamed_index_column_does_not_shift_columns(claims, load_text):
    loaded = load_text(claims.to_csv(index_label=False), target="fraud")
    np.testing.assert_array_equal(loaded.dataset.X["paid"], claims.paid)
    assert "unnamed_1" not in loaded.dataset.X


INVALID_FILES = [
    ("t.csv", lambda f: to_csv_text(f, header=False), {}, "header: false"),
    ("t.csv", lambda f: to_csv_text(f, header=False), {"header": False}, "1 for the first column"),
    ("t.csv", lambda f: to_csv_text(f).replace("balance", "paid"), {}, "4, 5 are all named 'paid'"),
    ("t.csv", lambda f: to_csv_text(f) + "C9,2024", {}, "'C9,2024' has 2 values, not 10"),
    ("t.csv", lambda f: to_csv_text(f.astype({"paid": str}).replace(str(f.paid[7]), "about 5")), {},
     "'paid' holds numbers, but also 'about 5'"),
    ("t.csv", lambda f: to_csv_text(f, sep=";").replace(str(f.paid[7]), "7,25"), {},
     "'paid' mixes"),
    ("t.csv", lambda f: to_csv_text(add_thousands_separators(f, ".,")[["balance", "fraud"]],
                                    sep=";"), {}, "`decimal`"),
    ("t.csv", lambda f: to_csv_text(f[["fraud", "paid", "new"]]).replace(",no\n", ',"no\n', 1), {},
     "quote before 'no' is not closed"),
    ("t.csv", lambda f: to_csv_text(f).encode("cp1252"), {"encoding": "utf-8"}, "`encoding`"),
    ("t.csv", lambda f: to_csv_text(f[:0]), {}, "no data rows"),
    ("t.csv", lambda f: "", {}, "no rows"),
    ("t.csv", to_csv_text, {"skip_rows": 500}, "no rows below `skip_rows`"),
    ("t.csv.gz", lambda f: gzip.compress(to_csv_text(f).encode())[:300], {}, "cannot be read"),
    ("t.parquet", to_csv_text, {}, "cannot be read"),
    ("t.xlsx", to_csv_text, {}, "not a readable spreadsheet"),
    ("t.xlsx", lambda f: to_xlsx_bytes(f, f), {}, "`sheet` to one of 's0', 's1'"),
    ("t.xlsx", to_xlsx_bytes, {"sheet": "s7"}, "nearest is 's0'"),
    ("t.json", lambda f: f.to_json(date_format="iso"), {}, "Parquet or CSV"),
    ("t.csv", lambda f: ("1," * 10_000 + "1\n") * 2, {}, "limit is 10,000"),
]  # fmt: skip


@pytest.mark.parametrize(
    ("name", "serialize", "keys", "message"), INVALID_FILES, ids=[r[3] for r in INVALID_FILES]
)
def test_invalid_file_is_rejected_with_cause(claims, load_text, name, serialize, keys, message):
    with pytest.raises(InputError, match=re.escape(message)) as raised:
        load_text(serialize(claims), name, target="fraud", **keys)
    assert name in str(raised.value)


def test_read_options_resolve_ambiguous_files(claims, load_text):
    thousands = to_csv_text(add_thousands_separators(claims, ".,")[["balance", "fraud"]], sep=";")
    X = load_text(thousands, target="fraud", decimal=",").dataset.X
    np.testing.assert_array_equal(X["balance"], claims.balance)
    X = load_text(to_csv_text(claims, na_rep="tbd"), target="fraud", missing="TBD").dataset.X
    np.testing.assert_array_equal(X["share"], claims.share)
    assert (
        len(
            load_text(
                to_xlsx_bytes(claims, claims[:90]), "t.xlsx", target="fraud", sheet="s1"
            ).dataset
        )
        == 90
    )
    cyrillic = to_csv_text(claims.assign(city=["Омск", "Тула"] * 60)).encode("cp1251")
    assert load_text(cyrillic, target="fraud", encoding="cp1251").dataset.X["city"][0] == "Омск"
    colons = "a:b:c\n" + to_csv_text(claims[["paid", "fraud"]], sep=":")
    assert len(load_text(colons, target="fraud", delimiter=":", skip_rows=1).dataset) == 120
    assert (
        len(load_text("a;b\n" * 900 + to_csv_text(claims), target="fraud", skip_rows=900).dataset)
        == 120
    )


@pytest.mark.parametrize("limit", ["MAX_VALUE_COUNT", "MAX_FILE_BYTES"])
@pytest.mark.parametrize("name", ["plain.csv", "plain.parquet"])
def test_file_over_limit_is_rejected(claims, load_text, monkeypatch, limit, name):
    monkeypatch.setattr(files, limit, 1000)
    with pytest.raises(InputError, match="limit is 1,000"):
        load_text(SERIALIZERS[name](claims), name, target="fraud")


@pytest.fixture
def multi_block_content(monkeypatch):
    """Return a multi-block CSV whose last row alone shows that `code` is text, in cp1252."""
    monkeypatch.setattr(text_tables, "_BLOCK_BYTES", 1)
    rows = "".join(f"{i % 7 + 1};{i % 13};a;{i % 5 == 0}\n" for i in range(20_000))
    return f"code;x;word;y\n{rows}007;2,5;é;True\n".encode("cp1252")


def test_type_and_encoding_detection_uses_last_rows(multi_block_content, load_text):
    X = load_text(multi_block_content, target="y").dataset.X
    assert X.iloc[[0, -1]].to_numpy().tolist() == [["1", 0.0, "a"], ["007", 2.5, "é"]]


def test_batches_contain_every_row_unconverted(multi_block_content, tmp_path):
    (path := tmp_path / "t.csv").write_bytes(multi_block_content)
    batches = [batch.record_batch for batch in read_batches(path, batch_size=3000)]
    assert (max(map(len, batches)), sum(map(len, batches))) == (3000, 20_001)
    assert batches[-1].to_pylist()[-1] == {"code": "007", "x": "2,5", "word": "é", "y": "True"}


@pytest.mark.parametrize("name", ["plain.csv", "plain.parquet"])
def test_empty_file_yields_one_batch_with_schema(claims, tmp_path, name):
    content = SERIALIZERS[name](claims[:0])
    (path := tmp_path / name).write_bytes(
        content if isinstance(content, bytes) else content.encode()
    )
    (batch,) = read_batches(path)
    assert (len(batch.record_batch), batch.record_batch.schema.names) == (0, list(claims))


def test_parquet_keeps_text_as_categories_and_long_ids_and_decimals_exact(tmp_path):
    table = {
        "zip": ["10", "20", "10", "30"],
        "card": [2**60, 2**60 + 1, None, 2**60],
        "paid": [Decimal(value) for value in ("0.07", "1.15", "8.95", "0.57")],
        "tags": [[1], [2], [], [3]],
        "y": [0, 1, 0, 0],
    }
    pq.write_table(pa.table(table), path := tmp_path / "t.parquet")
    dataset = load(Source(path=path, target="y", group="card")).dataset
    assert dataset.X.to_dict("list") == {"zip": table["zip"], "paid": [0.07, 1.15, 8.95, 0.57]}
    assert dataset.group.tolist() == [0, 1, 2, 0]
