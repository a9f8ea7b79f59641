import hashlib
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from distbench.core.errors import InputError
from distbench.data import registry
from distbench.data.load import load
from distbench.data.source import Source


def make_frame(positive_count, row_count=20_000, entity_count=5000):
    rng = np.random.default_rng(0)
    columns = {
        "x": rng.normal(size=row_count),
        "who": rng.integers(0, entity_count, row_count),
        "when": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 100, row_count), "D"),
        "live": rng.random(row_count),
        "y": rng.permutation(row_count) < positive_count,
    }
    return pd.DataFrame(columns)


@pytest.mark.parametrize(
    ("positive_count", "expected_rows", "expected_positives"),
    [(4000, 2000, 400), (800, 5000, 200), (150, 20_000, 150), (19_200, 5000, 4800)],
)
def test_max_rows_preserves_base_rate_and_minimum_positives(
    positive_count, expected_rows, expected_positives
):
    frame = make_frame(positive_count)
    source = Source(frame=frame, target="y", incumbent="live")
    loaded = load(source, max_rows=2000)
    dataset = loaded.dataset
    assert [loaded.summary[key] for key in ("rows", "positives", "source_rows")] == [
        expected_rows,
        expected_positives,
        20_000,
    ]
    assert f"{expected_rows:,}" in loaded.notes[-1]
    sampled_rows = frame.iloc[dataset.row]
    np.testing.assert_array_equal(
        [dataset.X.x, dataset.y, dataset.incumbents["live"]],
        [sampled_rows.x, sampled_rows.y, sampled_rows.live],
    )
    np.testing.assert_array_equal(load(source, max_rows=2000).dataset.row, dataset.row)


def test_sampling_is_by_entity_unless_entities_are_few():
    frame = make_frame(800)
    dataset = load(Source(frame=frame, target="y", group="who"), max_rows=2000).dataset
    assert frame.who.isin(frame.who[dataset.row]).sum() == len(dataset)
    assert dataset.y.sum() >= 200 and dataset.y.mean() == pytest.approx(0.04, rel=0.02)

    few_entities = load(
        Source(frame=make_frame(800, entity_count=8), target="y", group="who"), max_rows=2000
    )
    assert (len(few_entities.dataset), len(set(few_entities.dataset.group))) == (5000, 8)


def test_dated_sample_weights_sum_to_source_row_count():
    dataset = load(Source(frame=make_frame(4000), target="y", date="when"), max_rows=2000).dataset
    assert (len(dataset), dataset.weight.sum()) == (2000, 20_000)


def test_file_digest_is_sha256_of_bytes(claims, load_text):
    content = claims.to_csv(index=False).encode()
    assert load_text(content, target="fraud").sha256 == hashlib.sha256(content).hexdigest()


def test_frame_digest_depends_on_values_not_dtypes(claims):
    def compute_digest(frame):
        return load(Source(frame=frame, target="fraud")).sha256

    converted = claims.astype({"balance": float, "city": "category"}).set_index(claims.index + 5)
    assert compute_digest(converted) == compute_digest(claims)
    changed_digests = {
        compute_digest(claims.assign(**{name: claims[name].to_numpy()[::-1]})) for name in claims
    }
    assert len(changed_digests - {compute_digest(claims)}) == claims.shape[1]


def test_summary_is_json_without_data_values(claims):
    loaded = load(Source(frame=claims, target="fraud", group="customer"))
    serialized = json.dumps([loaded.summary, loaded.notes], ensure_ascii=False)
    assert not any(str(claims[name][0]) in serialized for name in ("claim_id", "paid", "city"))


def test_missing_file_error_names_the_file(tmp_path):
    with pytest.raises(InputError, match=r"gone\.csv does not exist"):
        load(Source(path=tmp_path / "gone.csv", target="y"))


@pytest.mark.parametrize("name", registry.SMOKE_DATASETS)
def test_smoke_datasets_are_imbalanced_and_match_registry(name):
    loaded = load(name)
    assert loaded.notes == []
    assert 40 <= loaded.summary["positives"] < 0.1 * loaded.summary["rows"]
    assert loaded.sha256 == load(name).sha256


def test_toy_fraud_has_categories_and_missing_values():
    X = load("toy_fraud").dataset.X
    assert X.select_dtypes("category").isna().any(axis=None)
    assert X.select_dtypes(float).isna().any(axis=None)


def test_source_does_not_import_pandas_nor_load_scikit_learn():
    script = """
import sys, distbench.data.source
assert not {"numpy", "pandas"} & set(sys.modules)
import distbench.data.load, distbench.data.splits
distbench.data.splits.outer_folds(distbench.data.load.load("toy_fraud").dataset, 3, 0)
assert not {"sklearn", "scipy"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=240)


@pytest.mark.parametrize(
    ("role", "original_column"),
    [("target", "a"), ("target", "last"), ("group", "A"), ("weight", "a"), ("date", "a")],
)
def test_column_with_overridden_role_is_not_a_feature(role, original_column):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({name: 2020 + (rng.random(300) < 0.2) for name in "xyba"})
    source = Source(**{"frame": frame, "target": "y", role: original_column})
    assert "a" not in load(source.apply_overrides({role: "b"})).dataset.X
    assert "a" in load(source.apply_overrides({role: "b", "keep": ["a"]})).dataset.X


def test_overriding_target_resets_positive_and_allows_missing_column():
    frame = pd.DataFrame({"x": np.linspace(0, 1, 100), "fraud": [0] * 90 + [1] * 10})
    source = Source(frame=frame, target="good", positive=0)
    assert load(source.apply_overrides({"target": "fraud"})).dataset.y.sum() == 10
    assert source.apply_overrides({"target": "Good"}).positive == 0


def test_registry_target_is_not_a_feature_when_overridden():
    assert "fraud" not in load(Source(name="toy_fraud", target="new_device")).dataset.X
