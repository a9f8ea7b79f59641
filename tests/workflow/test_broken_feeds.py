"""`score`, `score_batch` and `evaluate` reject the same corrupt files, and accept valid ones."""

import json
import os
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import distbench
from distbench.core.errors import InputError
from distbench.data.load import load
from distbench.data.source import Source
from distbench.model.batch_validation.block_counts import BLOCK_ROW_COUNT, MIN_ROWS, BlockCounter
from distbench.model.batch_validation.validator import BatchValidator
from distbench.model.conditions import Compare, OneOf, Rule
from distbench.model.rule_model import RuleModel
from distbench.model.scorers import RuleSet
from distbench.workflow.scoring import score_chunks

ROW_COUNT = 20_000


def make_claims(row_count=ROW_COUNT, seed=1):
    """`amount` is complete; `balance` is signed, heavy-tailed, often blank and larger in yen."""
    rng = np.random.default_rng(seed)
    currency = rng.choice(["EUR", "USD", "JPY"], row_count, p=[0.6, 0.37, 0.03])
    balance = rng.standard_t(1, row_count) * np.where(currency == "JPY", 1000, 1)
    balance[rng.random(row_count) < 0.2] = np.nan
    amount = rng.lognormal(5, 1, row_count).round(2)
    fraud = rng.random(row_count) < np.where(amount > 600, 0.6, 0.02)
    columns = {"amount": amount, "balance": balance, "currency": currency, "fraud": fraud}
    return pd.DataFrame(columns)


@pytest.fixture
def model(working_directory):
    dataset = load(Source(frame=make_claims(3000, seed=0), target="fraud")).dataset
    conditions = (
        Compare("amount", ">", 600),
        Compare("balance", ">", 9),
        OneOf("currency", ("JPY",)),
    )
    rules = RuleModel(RuleSet((Rule(conditions),)), 1.0)
    fitted = rules.with_training_profile(dataset.X, dataset.case_weights, dataset.origin)
    Path("model.json").write_text(json.dumps(fitted.document))
    return distbench.load_model("model.json")


@pytest.mark.parametrize(
    ("column", "rows", "corrupt", "expected"),
    [
        ("amount", slice(1, None), lambda values: np.nan, "blank in 19,999 of 20,000"),
        ("amount", slice(9000, 9499), lambda values: np.nan, "starts at row 9,000"),
        ("amount", slice(0, None, 3), lambda values: np.nan, "blank in 6,667 of"),
        ("balance", slice(10_000, None), lambda values: np.nan, "blank in"),
        ("amount", slice(100, None), lambda values: values * 1000, "another scale"),
        ("amount", slice(18_500, None), lambda values: values * 100, "starts at row 18,500"),
        ("amount", slice(0, 3999), lambda values: values / 100, "another scale"),
        ("balance", slice(10_000, None), lambda values: values * 1000, "another scale"),
        ("currency", slice(10_000, None), lambda values: values.str[0], "never seen"),
        ("currency", slice(19_000, None), lambda values: None, "blank in 1,000 of"),
    ],
)
def test_partly_corrupt_input_is_rejected(run_cli, model, column, rows, corrupt, expected):
    frame = make_claims()
    frame.loc[rows, column] = corrupt(frame.loc[rows, column])
    frame.to_parquet("new.parquet")
    output = run_cli("score", "model.json", "new.parquet", code=2)
    assert f"Column {column!r}" in output and expected in output and "row,score" not in output
    with pytest.raises(InputError, match=expected):
        distbench.score_batch(model, frame)
    evaluation = distbench.evaluate(model, "new.parquet")
    assert not evaluation.passed and expected in evaluation.metadata["faults"][0]


def test_rejected_batch_writes_no_output(run_cli, model):
    make_claims(300).assign(amount=np.nan).to_csv("new.csv", index=False)
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)) as reader:
        for output_path in ("scores.csv", "scores.parquet", "pipe"):
            run_cli("score", "model.json", "new.csv", "--out", output_path, code=2)
        assert reader.read() == ""
    assert sorted(os.listdir()) == ["model.json", "new.csv", "pipe"]


@pytest.mark.parametrize("sort_key", ["fraud", "amount", "balance", "currency"])
@pytest.mark.parametrize("inflation", [0.7, 1.0, 1.5])
def test_sorted_and_drifted_batch_is_scored(model, sort_key, inflation):
    frame = make_claims()
    frame[["amount", "balance"]] *= inflation
    if inflation != 1:
        frame.loc[::12, "currency"] = "CHF"
        frame.loc[::10, "balance"] = np.nan
    with warnings.catch_warnings(action="error" if inflation == 1 else "ignore"):
        assert len(distbench.score_batch(model, frame.sort_values(sort_key))) == ROW_COUNT


def test_verdict_does_not_depend_on_chunk_size(model):
    frame = make_claims(3456)
    frame.loc[1234:, "amount"] *= 1000
    frame.loc[2345:, "currency"] = None
    verdicts = []
    for chunk_size in (37, 100, 1001, len(frame)):
        validator = BatchValidator(model.contract)
        for start in range(0, len(frame), chunk_size):
            validator.add_rows(model.read_columns(frame[start : start + chunk_size]))
        verdicts.append(validator.finalize_messages(allow_unusual=True))
    assert len(verdicts[0]) == 2 and all(verdict == verdicts[0] for verdict in verdicts)


@pytest.mark.parametrize("seed", range(20))
def test_block_counts_equal_brute_force(seed):
    rng = np.random.default_rng(seed)
    row_count = int(rng.integers(1, 1500))
    draws = rng.random(row_count) * rng.random(15).repeat(100)[:row_count]
    masks = np.array([draws < bound for bound in (0.6, 0.3, 0.2)])
    counter = BlockCounter(0.5)
    for chunk in np.split(masks, np.sort(rng.integers(0, row_count, 6)), axis=1):
        counter.add_masks(*chunk)
    blocks = np.split(masks, range(BLOCK_ROW_COUNT, row_count, BLOCK_ROW_COUNT), axis=1)
    anomalous = [
        index
        for index, block in enumerate(blocks)
        if block[2].sum() >= max(MIN_ROWS, block[0].sum() / 2)
    ]
    summary = counter.summarize_blocks()
    totals = [summary.value_count, summary.outlier_count, summary.extreme_count]
    assert totals == masks.sum(axis=1).tolist()
    assert (summary.block_count, summary.anomalous_block_count) == (len(blocks), len(anomalous))
    assert summary.first_anomalous_block == min(anomalous, default=None)


def test_rejection_memory_does_not_grow_with_row_count(model):
    def measure_peak_bytes(row_count):
        columns = {"amount": np.full(row_count, np.nan), "balance": 1.0, "currency": "EUR"}
        pd.DataFrame(columns).to_parquet("new.parquet", row_group_size=50_000)
        tracemalloc.start()
        try:
            with pytest.raises(InputError, match=f"blank in all {row_count:,} rows"):
                for _ in score_chunks(model, Path("new.parquet")):
                    pass
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert measure_peak_bytes(2_000_000) < 2 * measure_peak_bytes(400_000)


def test_all_blank_input_of_sql_rules_is_rejected(run_cli):
    Path("rules.sql").write_text("amount > 600")
    frame = make_claims(500)
    frame.assign(amount=np.nan).to_csv("blank.csv", index=False)
    assert "'amount' is blank in all 500 rows" in run_cli("score", "rules.sql", "blank.csv", code=2)
    assert not distbench.evaluate("rules.sql", "blank.csv", budget="5%").passed
    frame.assign(amount=frame["amount"][:5]).to_csv("sparse.csv", index=False)
    run_cli("score", "rules.sql", "sparse.csv")


def test_format_1_model_only_warns_of_a_blank_input():
    model = RuleModel(RuleSet((Rule((Compare("amount", ">", 600),)),)), 1.0)
    with pytest.warns(UserWarning, match="blank in all 500 rows"):
        distbench.score_batch(model, pd.DataFrame({"amount": [np.nan] * 500}))


def test_third_positional_argument_of_score_batch_is_reasons(model):
    assert "reasons" in distbench.score_batch(model, make_claims(50), True)
