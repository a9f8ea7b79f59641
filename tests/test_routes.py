"""Every scoring path gives the same outputs, for any value format and file type of the table.

Rejecting a table would be safe too, but each format here is common and must be parsed.
"""

from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from unicodedata import normalize

import numpy as np
import pandas as pd
import pytest

import distbench
from tests.databases import extract_outputs

ROWS, SCORED_ROWS, FILES_PER_MODEL = 1500, 120, 3
TRAINING = [(0, "train.parquet"), (1, "train.csv"), (2, "train.parquet"), (4, "train.parquet")]
SMALL_WHITEBOX_CONFIG = {
    "ceiling": {"n_estimators": 30},
    "grid": {"alpha": [1], "trees": [30], "depth": [2]},
    "allow_below_floor": True,
}
TOWNS = ["York", "Zürich", "Hull", "Leeds", "Bath", "Ely", "Ripon", "Wells", "Derby", "Truro"]


def make_flag_formatter(no, yes):
    return lambda value: yes if value else no


# The formats of each column: a function of the true value, and the missing token.
VALUE_FORMATS = {
    "amount": [
        (float, None),
        ("${:,.2f}".format, ""),
        ("{:.2f}".format, "."),
        (lambda value: Decimal(f"{value:.2f}"), None),
        (np.float32, None),
        (" {:,.2f} ".format, "NULL"),
    ],
    "share": [(float, None), ("{:.1%}".format, "n/a"), (np.float32, None), ("{:.3e}".format, "?")],
    "new device": [
        (bool, None),
        (int, None),
        (float, None),
        *(
            (make_flag_formatter(*pair), "")
            for pair in ("ft", "NY", ("no", "yes"), ("FALSE", "TRUE"))
        ),
    ],
    "branch": [
        (int, None),
        (float, None),
        ("{:04}".format, ""),
        ("{}.0".format, ""),
        (lambda value: Decimal(f"{value}.00"), None),
    ],
    "town": [
        (str, None),
        (str.upper, ""),
        (lambda town: normalize("NFD", town.lower()), "?"),
        (" {}\xa0".format, None),
    ],
}


def draw_true_values(rng):
    """Return true values and labels. Any one column can make a row positive."""
    truth = pd.DataFrame(
        {
            "amount": rng.integers(1, 200, ROWS) * 10.37,
            "share": rng.integers(1, 100, ROWS) * 3 / 1000,
            "new device": rng.random(ROWS) < 0.08,
            "branch": rng.choice([7, 742, 15, 16, 23, 42, 108, 311, 900, 1000], ROWS),
            "town": rng.choice(TOWNS, ROWS),
        }
    ).round(3)
    truth = truth.astype(object).mask(rng.random(truth.shape) < 0.03)
    risks = [truth["amount"] > 1900, truth["share"] > 0.27, truth["new device"] == 1]
    risks += [truth["branch"] == rng.choice([7, 742]), truth["town"] == rng.choice(TOWNS[:2])]
    return truth, np.any(risks, axis=0)


def write_formatted(truth, format_index, path, **extra_columns):
    """Write `truth` to `path`. Successive values of `format_index` cycle through VALUE_FORMATS."""
    columns = {}
    for name, options in VALUE_FORMATS.items():
        formatter, missing_token = options[format_index % len(options)]
        values = [missing_token if pd.isna(value) else formatter(value) for value in truth[name]]
        columns[name] = pd.Series(values, dtype="float32" if formatter is np.float32 else object)
    frame = pd.DataFrame(columns | extra_columns)
    (frame.to_csv if path.suffix == ".csv" else frame.to_parquet)(path, index=False)
    return path


@dataclass
class RouteCase:
    path: Path
    model: object
    expected: list[dict]  # the outputs for the rows in the training format
    files: list[Path]  # the same rows in other value formats and file types


def score_file(model, data):
    from distbench.cli.main import main

    output_path = data.with_name(f"{data.stem}-scores.parquet")
    assert main(["score", str(model), str(data), "--out", str(output_path)]) == 0
    return pd.read_parquet(output_path).drop(columns="row")


@pytest.fixture(scope="module", params=range(len(TRAINING)))
def case(request, tmp_path_factory):
    seed, directory = request.param, tmp_path_factory.mktemp("routes")
    rng, suffixes = np.random.default_rng(seed), ["csv", "parquet"]
    truth, positive = draw_true_values(rng)
    format_index, name = TRAINING[seed]
    train = write_formatted(truth, format_index, directory / name, y=positive.astype(int))
    dataset = {"path": str(train), "target": "y", "categorical": ["branch"]}
    config, path = {"datasets": [dataset], "seeds": [0]}, directory / "model.json"
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        if seed == 3:
            distbench.run(
                config | {"study": "whitebox"} | SMALL_WHITEBOX_CONFIG, serial=True, mlflow=False
            )
            (path,) = Path(directory).glob("**/models/*whitebox*.json")
        else:
            config |= {"learners": ["decision_tree"], "budgets": ["45%"]}
            run = distbench.run(config, serial=True, mlflow=False)
            distbench.ship(run, "decision_tree", "45%", out=path)
    model, expected = distbench.load_model(path), score_file(path, train)
    kinds = [model.contract.inputs[name].kind for name in VALUE_FORMATS]
    assert kinds == ["number", "number", "flag", "category", "category"]
    assert np.corrcoef(expected["score"], positive)[0, 1] > 0.8
    format_indices = range(FILES_PER_MODEL * seed + 1, FILES_PER_MODEL * (seed + 1) + 1)
    names = {
        format_index: directory / f"next{format_index}.{rng.choice(suffixes)}"
        for format_index in format_indices
    }
    files = [
        write_formatted(truth[:SCORED_ROWS], format_index, name)
        for format_index, name in names.items()
    ]
    return RouteCase(path, model, expected[:SCORED_ROWS].to_dict("records"), files)


def read_table(path, **options):
    return pd.read_csv(path, **options) if path.suffix == ".csv" else pd.read_parquet(path)


def test_cli_score_batch_and_decide_agree(case):
    for path in case.files:
        assert score_file(case.path, path).to_dict("records") == case.expected
        for frame in read_table(path), read_table(path, dtype=str, keep_default_na=False):
            assert distbench.score_batch(case.model, frame).to_dict("records") == case.expected
            decisions = [distbench.decide(case.model, row) for row in frame.to_dict("records")]
            assert decisions == case.expected


def test_sql_matches_on_typed_and_text_tables(case, database, duck):
    for path in case.files:
        loaded = duck.sql(f"FROM '{path}'")
        types = dict(zip(loaded.columns, map(str, loaded.types), strict=True))
        frame = pd.DataFrame(loaded.fetchall(), columns=loaded.columns, dtype=object)
        if database.engine == "duckdb":
            database.execute(f"CREATE OR REPLACE TABLE {database.table} AS FROM '{path}'")
        else:
            portable = {"VARCHAR": "TEXT", "DOUBLE": "DOUBLE PRECISION", "FLOAT": "REAL"}
            database.load(frame, {name: portable.get(kind, kind) for name, kind in types.items()})
        assert extract_outputs(database.score(case.model), list(case.expected[0])) == case.expected
        if path.suffix == ".csv":
            database.load(read_table(path, dtype=object, keep_default_na=False))
            assert (
                extract_outputs(database.score(case.model), list(case.expected[0])) == case.expected
            )
