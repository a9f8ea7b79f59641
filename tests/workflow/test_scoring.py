"""A model scores a file in another value format identically, or raises InputError."""

import csv
import json
import warnings
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import distbench
from distbench.compiler.document import build_artifact_document
from distbench.compiler.nodes import quantize_trees
from distbench.compiler.recipe import Recipe
from distbench.core.errors import InputError
from distbench.data.load import load
from distbench.data.source import ReadOptions, Source
from distbench.model.conditions import Compare, IsMissing, OneOf, Rule
from distbench.model.rule_model import RuleModel
from distbench.model.scorers import RuleSet, Split, Trees
from distbench.workflow.scoring import score_chunks, write_scores

pytestmark = pytest.mark.usefixtures("working_directory")

ROW_COUNT = 300
rng = np.random.default_rng(0)
IS_POSITIVE = rng.random(ROW_COUNT) < 0.15
NOISE = rng.normal(size=ROW_COUNT).round(2)
AMOUNTS = np.where(
    IS_POSITIVE, rng.integers(240_000, 250_000, ROW_COUNT), rng.integers(1000, 239_000, ROW_COUNT)
)


def make_column(positive_value, *negative_values):
    return [
        positive_value if is_positive else negative_values[index % len(negative_values)]
        for index, is_positive in enumerate(IS_POSITIVE)
    ]


def format_german(value, decimals=0):
    return f"{value:,.{decimals}f}".translate(str.maketrans(",.", ".,"))


def write_table(name, values, label=False, **csv_options):
    frame = pd.DataFrame({"c": values, "z": NOISE} | ({"y": IS_POSITIVE * 1} if label else {}))
    frame.to_parquet(name) if name.endswith("parquet") else frame.to_csv(
        name, index=False, **csv_options
    )
    return Path(name)


def build_models(path, condition, **keys):
    """Return a rule model and an artifact that flag `condition`, after saving and loading them."""
    data = load(Source(path=path, **{"target": "y"} | keys)).dataset
    rules = RuleModel(RuleSet((Rule((condition,)),)), 1.0).with_training_profile(
        data.X, data.case_weights, data.origin
    )
    trees, rows = Trees((Split(condition, 0.001, 0.0),)), data.rows(np.arange(len(data)))
    Path("r.json").write_text(json.dumps(rules.document))
    Path("a.json").write_text(
        json.dumps(build_artifact_document(quantize_trees(trees.trees), trees, rows, Recipe(), {}))
    )
    return distbench.load_model("r.json"), distbench.load_model("a.json")


def compute_flags(model, path, **keys):
    return (pd.concat(score_chunks(model, path, ReadOptions(**keys)))["score"] == 1).tolist()


def assert_all_scoring_paths_flag_positives(model, path):
    assert compute_flags(model, path) == IS_POSITIVE.tolist()
    if path.suffix == ".parquet":
        frames = [pd.read_parquet(path), pd.read_parquet(path, dtype_backend="pyarrow")]
    else:
        frames = [pd.read_csv(path), pd.read_csv(path, dtype="str", keep_default_na=False)]
    for frame in frames:
        with warnings.catch_warnings(action="error"):
            assert (
                distbench.score_batch(model, frame)["score"] == 1
            ).tolist() == IS_POSITIVE.tolist()
        rows = frame[:40].to_dict("records")
        assert [distbench.decide(model, row)["score"] == 1 for row in rows] == IS_POSITIVE[
            :40
        ].tolist()


FLAG_CONDITION, CODE_CONDITION = Compare("c", ">", 0.5), OneOf("c", ("7",))
CATEGORICAL_KEYS = {"categorical": "c"}
# Per case: the condition that selects the positives, the dataset keys, and the column in several
# value formats. Each format is used for training and for scoring.
FORMAT_CASES = {
    "flag": (
        FLAG_CONDITION,
        {},
        [make_column(*w) for w in ((True, False), "tf", "YN", ("Yes", "NO"), (1, 0))],
    ),
    "code": (
        CODE_CONDITION,
        CATEGORICAL_KEYS,
        [
            make_column(7, 3, 12),
            make_column(7.0, 3.0, 12.0),
            make_column(*map(Decimal, ("7.00", "3.00", "12.00"))),
        ],
    ),
    "money": (
        Compare("c", ">", 239_500),
        {},
        [AMOUNTS, [f"${size:,}" for size in AMOUNTS], [f"{size:,.2f}" for size in AMOUNTS]],
    ),
    "percent": (Compare("c", ">", 0.2395), {}, [AMOUNTS / 1e6, [f"{s / 1e4}%" for s in AMOUNTS]]),
    "gap": (IsMissing("c"), {}, [np.where(IS_POSITIVE, np.nan, NOISE)]),
}
EXTRA_FORMATS = {
    "gap": [np.where(IS_POSITIVE, mark, NOISE.astype(str)) for mark in (".", "#DIV/0!", "NaN")]
}


@pytest.mark.parametrize("kind", FORMAT_CASES)
def test_scores_do_not_depend_on_value_format(kind):
    condition, keys, formats = FORMAT_CASES[kind]
    formats = formats + EXTRA_FORMATS.get(kind, [])
    for index, trained in enumerate(formats):
        for model in build_models(write_table("train.csv", trained, label=True), condition, **keys):
            for suffix, step in (("csv", 0), ("csv", 1), ("parquet", 2)):
                scored = formats[(index + step) % len(formats)]
                assert_all_scoring_paths_flag_positives(model, write_table(f"new.{suffix}", scored))


@pytest.mark.parametrize(
    ("trained", "scored"),
    [
        (("0742", "5411", "0780"), ("0742", "5411", "0780")),
        (("0742", "5411", "0780"), (742, 5411, 780)),
        (("York", "Bath"), ("YORK", "BATH")),
        (("York", "YORK", "Bath"), ("York", "YORK", "bath")),
        (("Zürich", "Köln"), ("ZU\u0308RICH", "Ko\u0308ln")),
        (("≥65", "18-64", "€™"), ("≥65", "18-64", "€™")),
        (("yes", "no", "maybe"), (True, False)),
    ],
)
def test_levels_match_across_formats(trained, scored):
    for model in build_models(
        write_table("train.csv", make_column(*trained), label=True), OneOf("c", trained[:1])
    ):
        for suffix in ("csv", "parquet"):
            assert_all_scoring_paths_flag_positives(
                model, write_table(f"new.{suffix}", make_column(*scored))
            )


def test_column_names_match_case_insensitively():
    for model in build_models(write_table("train.csv", IS_POSITIVE, label=True), FLAG_CONDITION):
        assert_all_scoring_paths_flag_positives(
            model, write_table("new.csv", IS_POSITIVE, header=["C", "Z"])
        )


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_na_among_country_codes_is_namibia(suffix):
    path = write_table(f"train.{suffix}", make_column("NA", "ZA", "BW", None), label=True)
    for model in build_models(path, OneOf("c", ("NA",))):
        assert compute_flags(model, path) == IS_POSITIVE.tolist()
        assert distbench.decide(model, {"c": "NA"})["score"] == 1
        with pytest.raises(InputError, match="never the code 'NA'"):
            distbench.score_batch(
                model, pd.read_csv(write_table("new.csv", make_column("NA", "ZA", None)))
            )


@pytest.mark.parametrize("others", [("York", "Bath", None), ("TX", "OH"), ("Y", "N", None)])
def test_na_outside_country_codes_is_missing(others):
    X = load(
        Source(path=write_table("a.csv", make_column("NA", *others), label=True), target="y")
    ).dataset.X
    assert X["c"][IS_POSITIVE].isna().all()


def test_training_decimal_mark_is_reused():
    km = [format_german(size) for size in AMOUNTS]
    paid = [format_german(size / 100, 2) for size in AMOUNTS]
    pd.DataFrame({"c": km, "paid": paid, "y": IS_POSITIVE}).to_csv("train.csv", index=False)
    for model in build_models("train.csv", Compare("c", ">", 239_500), drop="paid"):
        assert compute_flags(model, write_table("new.csv", km)) == IS_POSITIVE.tolist()
        assert [
            distbench.decide(model, {"c": value})["score"] for value in km
        ] == IS_POSITIVE.tolist()
        with pytest.raises(InputError, match="'c' is on another scale"):
            distbench.score_batch(model, pd.read_csv("new.csv"))
        with pytest.raises(InputError, match="`decimal`"):
            compute_flags(model, write_table("new.csv", [*km[1:], "3.50"]))
        assert (
            compute_flags(model, write_table("new.csv", [f"{s}.25" for s in AMOUNTS]))
            == IS_POSITIVE.tolist()
        )
    with pytest.raises(InputError, match="mixes decimal"):
        load(
            Source(
                path=write_table("a.csv", [*km[1:], "3.50"], label=True), target="y", decimal=","
            )
        )


@pytest.mark.parametrize(("trained", "scored"), [("%", ""), ("", "%")])
def test_percent_sign_mismatch_is_rejected(trained, scored):
    path = write_table("train.csv", [f"{size / 1e4}{trained}" for size in AMOUNTS], label=True)
    model, _ = build_models(path, Compare("c", ">", 0.2))
    with pytest.raises(InputError, match="'c' is on another scale"):
        compute_flags(model, write_table("new.csv", [f"{size / 1e4}{scored}" for size in AMOUNTS]))


def test_recorded_read_options_are_reused_with_fallback():
    values = np.where(IS_POSITIVE, "tbd", NOISE.astype(str))
    keys = {"delimiter": "~", "encoding": "cp1250", "missing": "tbd"}
    for model in build_models(
        write_table("train.csv", values, label=True, sep="~"), IsMissing("c"), **keys
    ):
        assert model.contract.keys["target"] == "y" and model.contract.keys["positive"] == ["1"]
        assert compute_flags(model, write_table("new.csv", values, sep="~")) == IS_POSITIVE.tolist()
        assert compute_flags(model, write_table("new.csv", values)) == IS_POSITIVE.tolist()


@pytest.mark.parametrize(
    ("trained", "scored", "is_rejected"),
    [
        ("yczz", "yczz", False),
        ("yczz", "_czz", False),
        ("zczy", "zcz", False),
        ("yczz", "czz", True),
        ("yczz", "czzz", True),
        ("zczy", "zzczy", True),
    ],
)
def test_shifted_columns_without_header_are_rejected(trained, scored, is_rejected):
    columns = {"y": IS_POSITIVE * 1, "c": AMOUNTS, "z": NOISE, "_": [""] * ROW_COUNT}
    for name, order in (("train.csv", trained), ("new.csv", scored)):
        pd.DataFrame(dict(enumerate(map(columns.get, order)))).to_csv(
            name, index=False, header=False
        )
    condition, target = Compare("column_2", ">", 239_500), trained.index("y") + 1
    for model in build_models("train.csv", condition, header=False, target=target):
        if is_rejected:
            with pytest.raises(InputError, match="may have shifted"):
                compute_flags(model, Path("new.csv"))
        else:
            assert compute_flags(model, Path("new.csv")) == IS_POSITIVE.tolist()


@pytest.mark.parametrize(
    ("trained", "condition", "new_value", "message"),
    [
        (AMOUNTS, Compare("c", ">", 239_500), None, "'c' is blank in all 300 rows"),
        (IS_POSITIVE, FLAG_CONDITION, None, "'c' is blank in all 300 rows"),
        (make_column("web", "shop"), OneOf("c", ("web",)), None, "'c' is blank in all 300 rows"),
        (make_column("web", "shop"), OneOf("c", ("web",)), "W", "'c' holds only values .* 'W'"),
    ],
)
def test_corrupt_column_is_rejected_unless_allowed(trained, condition, new_value, message, run_cli):
    path = write_table("new.csv", [new_value] * ROW_COUNT)
    for model in build_models(write_table("train.csv", trained, label=True), condition):
        with pytest.raises(InputError, match=message):
            distbench.score_batch(model, pd.read_csv(path))
        with pytest.warns(UserWarning, match=message):
            assert (
                len(distbench.score_batch(model, pd.read_csv(path), allow_unusual=True))
                == ROW_COUNT
            )
        with warnings.catch_warnings(action="ignore"):
            assert len(distbench.score_batch(model, pd.read_csv(path)[:3])) == 3
    output = run_cli("score", "r.json", path, code=2)
    assert "--allow-unusual" in output and "row,score" not in output
    assert "Note: Column 'c'" in run_cli("score", "r.json", path, "--allow-unusual")


def test_sparse_or_high_cardinality_input_is_accepted():
    rare = [1.5, 2.5, *[None] * (ROW_COUNT - 2)]
    model, _ = build_models(write_table("train.csv", rare, label=True), Compare("c", ">", 2))
    assert not any(compute_flags(model, write_table("new.csv", [None] * ROW_COUNT)))
    names = [f"shop {index}" for index in range(ROW_COUNT)]
    model, _ = build_models(
        write_table("train.csv", names, label=True), OneOf("c", ("shop 1",)), keep="c"
    )
    with warnings.catch_warnings(action="error"):
        distbench.score_batch(model, pd.DataFrame({"c": [f"new {name}" for name in names]}))


def test_unseen_values_are_counted_across_chunks():
    model, _ = build_models(
        write_table("train.csv", make_column("web", "shop"), label=True), OneOf("c", ("web",))
    )
    pd.DataFrame({"c": ["shop"] * 100_000 + ["web", "app", "app"]}).to_parquet("long.parquet")
    notes = []
    scores = pd.concat(score_chunks(model, Path("long.parquet"), notes=notes))
    assert scores["row"].tolist() == list(range(100_003)) and scores["alert"].sum() == 1
    (note,) = notes
    assert "in 2 of 100,003 rows" in note and "'app'" in note


def test_copied_ids_round_trip(run_cli):
    build_models(write_table("train.csv", IS_POSITIVE, label=True), FLAG_CONDITION)
    ids = {
        "wide": pa.array([Decimal(10**37 + 1), None, Decimal(7)], pa.decimal128(38, 0)),
        "unsigned": pa.array([2**64 - 1, None, 7], pa.uint64()),
        "text": pa.array(["-Nx3abc", "NA", " 007"]),
        "single": pa.array([0.1, None, 7], pa.float32()),
        "c": pa.array(["1.0", "no", "T"]),
    }
    pq.write_table(pa.table(ids), "new.parquet")
    run_cli("score", "r.json", "new.parquet", "--copy", *ids, "--out", "out.parquet")
    assert pq.read_table("out.parquet", columns=list(ids)).to_pydict() == pa.table(ids).to_pydict()
    run_cli("score", "r.json", "new.parquet", "--copy", *ids, "--out", "once.csv")
    run_cli("score", "r.json", "once.csv", "--copy", *ids, "--out", "twice.csv")
    for path in ("once.csv", "twice.csv"):
        with Path(path).open(newline="") as file:
            rows = list(csv.DictReader(file))
        for name, values in ids.items():
            written = ["" if value is None else str(value) for value in values.to_pylist()]
            written = ["0.1", "", "7.0"] if name == "single" else written
            assert [row[name] for row in rows] == written


def test_profile_covers_only_training_rows(run_cli):
    write_table("train.csv", make_column("t", "f"), label=True)
    keys = ["--budgets", "20%", "--seeds", 0, "--serial", "--no-mlflow", "--out", "run"]
    keys += ["--keep", "c"]
    run_cli("run", "--datasets", "train.csv", "--target", "y", "--learners", "decision_tree", *keys)
    run = distbench.RunFolder("run")
    (path,) = run.path.glob("models/*.json")
    training_rows = run.table("splits").query("fold == 0 and part != 'test'")["row"]
    profile = distbench.load_model(path).contract.inputs["c"].profile
    assert (profile.rows, profile.quantiles[0]) == (
        len(training_rows),
        (0, pytest.approx(1 - IS_POSITIVE[training_rows].mean())),
    )
    assert "one fold's model" in run_cli("export", path)

    shipped = distbench.ship(run, "decision_tree", "20%")
    assert shipped.rules["rule"].tolist() == ["c"]
    assert shipped.model.contract.inputs["c"].profile.rows == ROW_COUNT
    assert run.results["model_text"].str.match(r"IF (NOT )?c\b(?! [<>])").all()
    assert (
        compute_flags(shipped.model, write_table("new.csv", IS_POSITIVE * 1))
        == IS_POSITIVE.tolist()
    )


def test_validate_uses_recorded_value_format(run_cli):
    build_models(write_table("train.csv", make_column("Y", "N"), label=True), FLAG_CONDITION)
    write_table("new.csv", make_column("true", "false"), label=True, header=["C", "Z", "Y"])
    assert "in all 300 rows" in run_cli("validate", "a.json", "new.csv", "--target", "y")


def test_long_csv_keeps_row_order_and_raises_late_parse_error():
    model = RuleModel(RuleSet((Rule((Compare("c", ">", 60_000.5),)),)), 1.0)
    padding, path = "x" * 100, Path("long.csv")
    path.write_text("c,z\n" + "".join(f"{row},{padding}\n" for row in range(120_000)))
    write_scores(score_chunks(model, path, copy=["c"]), Path("scores.csv"))
    scores = pd.read_csv("scores.csv")
    assert scores["row"].tolist() == scores["c"].tolist() == list(range(120_000))
    assert scores["alert"].tolist() == (scores["c"] > 60_000).tolist()
    with path.open("a") as file:
        file.write("1,2,3\n" + "4,x\n" * 50)
    with pytest.raises(InputError, match="has 3 values"):
        write_scores(score_chunks(model, path), Path("none.csv"))
    assert not Path("none.csv").exists()


def test_fold_model_warns_in_python_api():
    model = RuleModel(RuleSet((Rule((Compare("c", ">", 0),)),)), 1.0, {"fold": 0})
    with pytest.warns(UserWarning, match="one fold's model"):
        distbench.score_batch(model, pd.DataFrame({"c": [1.0]}))
    with pytest.warns(UserWarning, match="one fold's model"):
        distbench.to_sql(model, "cases")
