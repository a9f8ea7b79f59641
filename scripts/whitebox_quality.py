"""Measures the whitebox study's quality. It needs the `peers` extra.

    python scripts/whitebox_quality.py                     retention on the reference data
    python scripts/whitebox_quality.py DATA [NAME ...]     Report Gini against CompileML

DATA holds NAME.parquet files and an index.csv with the columns name, target, positive and drop.
Both tools get the same stratified partitions and the same ceiling search. CompileML takes no
missing values or categories, so it gets medians, missing flags and one-hot columns.
"""

import argparse
import hashlib
import json
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from indexed import load_tables

from distbench.data.dataset import Dataset
from distbench.data.synthetic import reference_data
from distbench.learners import encoding
from distbench.studies.whitebox.partitions import Partitions, make_partitions
from distbench.studies.whitebox.selected import compile_selected
from distbench.training.boosting.search import search_hyperparameters

REFERENCE_CEILING = {"n_estimators": 300, "max_depth": 4, "learning_rate": 0.05}


def measure_distbench(X: pd.DataFrame, y: np.ndarray, **settings: Any) -> dict[str, Any]:
    """Return the selected configuration and the Report metrics of `compile_selected`."""
    result = compile_selected(X, y, allow_below_floor=True, **settings)
    metrics = result.report()
    metric_names = ("gini", "ceiling_gini", "floor_gini", "retention_pct", "floor_ratio_pct")
    configuration = result.selected
    shape = {
        "alpha": configuration.alpha,
        "trees": configuration.trees,
        "depth": configuration.depth,
    }
    return shape | {name: metrics[name] for name in metric_names}


def measure_compileml(dataset: Dataset, partitions: Partitions, seed: int) -> dict[str, float]:
    """Return the Gini of CompileML's artifact and floor on the same `partitions`."""
    import compileml
    from lightgbm import LGBMClassifier

    def fit_searched_ceiling(X: np.ndarray, y: np.ndarray) -> LGBMClassifier:
        search_result = search_hyperparameters(pd.DataFrame(X), y.astype(bool), None, None, seed)
        return LGBMClassifier(n_estimators=search_result.rounds, **search_result.params).fit(X, y)

    report = compileml.compile_selected(
        encoding.numbers(dataset.rows(partitions.fit)).matrix(dataset.X),
        dataset.y.astype(int),
        ceiling=fit_searched_ceiling,
        partitions=partitions.parts,
        allow_below_floor=True,
        duplicate_threshold=1.0,
        seed=seed,
    ).report()
    return {"peer_gini": report["artifact"]["gini"], "peer_floor_gini": report["floor"]["gini"]}


def measure_reference_data(seeds: list[int]) -> Iterator[dict[str, Any]]:
    for seed in seeds:
        X, y = reference_data(seed=seed)
        yield {"table": "reference", "seed": seed} | measure_distbench(
            X, y, ceiling=REFERENCE_CEILING, seed=seed
        )


def compare_with_compileml(options: argparse.Namespace) -> Iterator[dict[str, Any]]:
    for name, loaded in load_tables(options.data, options.names, options.max_rows):
        data = loaded.dataset
        for seed in options.seeds or [0]:
            partitions = make_partitions(data.y, seed=seed)
            identity = [
                loaded.sha256,
                list(data.X),
                data.row.tolist(),
                partitions.to_provenance(),
                seed,
            ]
            key = hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:16]
            cache_path = options.keep and options.keep / f"{name}-{key}.json"
            peer_metrics = (
                json.loads(cache_path.read_text()) if cache_path and cache_path.exists() else None
            )
            peer_metrics = peer_metrics or measure_compileml(data, partitions, seed)
            if cache_path:
                cache_path.parent.mkdir(parents=True, exist_ok=True)
                cache_path.write_text(json.dumps(peer_metrics))
            metrics = measure_distbench(data.X, data.y, partitions=partitions, seed=seed)
            yield {"table": name, "seed": seed, "rows": len(data)} | metrics | peer_metrics


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("names", nargs="*", help="tables to run; by default all in the index")
    parser.add_argument("--seeds", type=int, nargs="+")
    parser.add_argument("--max-rows", type=int, default=20_000)
    parser.add_argument("--keep", type=Path, help="a cache directory for CompileML metrics")
    parser.add_argument("--out", type=Path, help="a CSV file for the metrics")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    rows = (
        compare_with_compileml(options)
        if options.data
        else measure_reference_data(options.seeds or list(range(5)))
    )
    table = pd.DataFrame(rows)
    if options.out:
        table.round(5).to_csv(options.out, index=False)
    print(table.round(4).to_string(index=False))
    means = table.mean(numeric_only=True)
    print(f"\nMean retention: {means['retention_pct']:.2f}%")
    print(f"Mean floor ratio: {means['floor_ratio_pct']:.2f}%")
    if options.data:
        gain = 100 * (means["gini"] / means["peer_gini"] - 1)
        print(f"Mean Gini: {means['gini']:.4f}, CompileML {means['peer_gini']:.4f} ({gain:+.2f}%)")
        print(f"Floors: {means['floor_gini']:.4f}, CompileML {means['peer_floor_gini']:.4f}")


if __name__ == "__main__":
    main()
