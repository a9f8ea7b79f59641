"""Synthetic run directories, in the format that the studies write."""

import json
from itertools import count, product
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from distbench.tracking.run_directory import RunFolder, write_tables

KEY_COLUMNS = ["dataset", "learner", "seed", "fold", "budget"]


def make_rules_results(
    learner_profiles, datasets=("claims",), seeds=3, folds=3, budgets=(0.05,), noise=0.02
):
    """Return a results table. `learner_profiles` maps a learner to (recall at 5%, conditions)."""
    rng = np.random.default_rng(0)
    dataset_factors = {
        name: 1.0 if len(datasets) == 1 else rng.uniform(0.6, 1) for name in datasets
    }
    rows = []
    for keys in product(datasets, learner_profiles, range(seeds), range(folds), budgets):
        dataset, learner, _, _, budget = keys
        base_recall, conditions = learner_profiles[learner]
        recall = np.clip(
            base_recall * dataset_factors[dataset] * (budget / 0.05) ** 0.2 + rng.normal(0, noise),
            0,
            1,
        )
        rate = budget * rng.uniform(0.85, 0.99)
        rows.append(
            dict(zip(KEY_COLUMNS, keys, strict=True))
            | dict(status="ok", error=None, alert_rate=rate, within_budget=True, recall=recall)  # noqa: C408
            | {"recall_in_budget": recall, "budget_rate": budget, "precision": recall * 0.01 / rate}
            | {"select_recall": recall + 0.03, "generalisation_gap": 0.03, "seconds": 0.5}
            | {"conditions": conditions, "train_rows": 2000, "test_rows": 1000}
            | {"model_text": "x > 1 AND y <= 2\nOR z > 3" if conditions else ""}
        )
    return pd.DataFrame(rows)


def set_status(results, query, status, error="ValueError: no"):
    """Return `results` with the rows matching `query` set to `status`, without their metrics."""
    is_selected = results.eval(query)
    replaced = results.loc[is_selected, KEY_COLUMNS].assign(status=status, error=error)
    return pd.concat([results[~is_selected], replaced]).sort_index()


def make_whitebox_tables(datasets=("loans",), seeds=1):
    rng = np.random.default_rng(0)
    tables = {name: [] for name in ("results", "selection_curve", "bands", "checks", "scorecard")}
    for dataset, seed in product(datasets, range(seeds)):
        key = {"dataset": dataset, "seed": seed}
        gini = rng.uniform(0.58, 0.6)
        result = {"status": "ok", "error": None, "alpha": 1.0, "trees": 40, "depth": 2}
        for prefix, value in {"": gini, "ceiling_": 0.6, "floor_": 0.55}.items():
            result |= {f"{prefix}gini": value, f"{prefix}ks": 0.7 * value, f"{prefix}brier": 0.1}
        for ratio, value in {
            "retention_pct": gini / 0.006,
            "floor_ratio_pct": gini / 0.0055,
        }.items():
            result |= {ratio: value, f"{ratio}_low": value - 1, f"{ratio}_high": value + 1}
        for part, rows in {"fit": 6000, "select": 2000, "report": 2000}.items():
            result |= {f"{part}_rows": rows, f"{part}_events": rows // 5}
        tables["results"].append(key | result | {"artifact_hash": "ab" * 32})
        for alpha, trees, depth in product((0, 0.25, 0.5, 0.75, 1), (20, 40, 80, 160), (1, 2)):
            gap = 0.08 / trees / depth + 0.02 * (depth == 1)
            tables["selection_curve"].append(
                key
                | {"alpha": alpha, "trees": trees, "depth": depth, "monotone": False}
                | {"select_gini": 0.6 - gap, "gap_to_best": gap, "gap_se": 0.0015}
                | {"tied": gap <= 0.0015, "selected": (alpha, trees, depth) == (1, 40, 2)}
            )
        for band in range(1, 11):
            rates = {"predicted": band**2 / 150, "observed": band**2 / 160}
            tables["bands"].append(key | {"band": band, "rows": 200, "events": band**2} | rates)
        for number in range(1, 12):
            status = {7: "failed", 9: "skipped"}.get(number, "passed")
            check = {"number": number, "name": f"check {number}", "status": status}
            tables["checks"].append(key | check | {"advisory": number > 9, "detail": "seen"})
        for feature, side in product(("age", "debt"), (-1, 1)):
            card_line = {
                "feature": feature,
                "bin": "<= 3" if side < 0 else "> 3",
                "points": 40 * side,
            }
            tables["scorecard"].append(key | card_line | {"feature_2": None, "bin_2": None})
    return {name: pd.DataFrame(rows) for name, rows in tables.items()}


def write_run(path, study, tables, sha256="0" * 64):
    path.mkdir(parents=True, exist_ok=True)
    results = tables["results"]
    units = results[
        [key for key in ("dataset", "seed", "fold") if key in results]
    ].drop_duplicates()
    splits = units.merge(pd.DataFrame({"row": [0, 1], "part": ["select", "test"]}), how="cross")
    write_tables(path, {"splits": splits} | tables)
    metadata = {"sha256": sha256, "rows": 3000, "positives": 90, "columns": [], "notes": []}
    manifest = {
        "format_version": 1,
        "plan_id": "synthetic",
        "run_id": path.name,
        "created": "2026-01-01T00:00:00+00:00",
        "study": study,
        "config": {"study": study},
        "seeds": sorted(set(results["seed"].tolist())),
        "git": {"sha": "c" * 40, "dirty": False},
        "versions": {"distbench": "0.1.0"},
        "nodes": [],
        "datasets": dict.fromkeys(results["dataset"], metadata),
        "artifacts": {},
        "warnings": [],
        "seconds": 12.0,
    }
    (path / "manifest.json").write_text(json.dumps(manifest))
    return RunFolder(path)


@pytest.fixture
def synthetic(tmp_path):
    """Return factories for result tables and run directories."""
    numbers = count()

    def make_run(study="rules", sha256="0" * 64, **tables):
        return write_run(tmp_path / f"run{next(numbers)}", study, tables, sha256)

    return SimpleNamespace(
        make_results=make_rules_results,
        set_status=set_status,
        make_whitebox_tables=make_whitebox_tables,
        make_run=make_run,
    )
