"""Measures the false alarm rate of `evaluate` on unchanged data, and its cost beside `score`.

python scripts/evaluation_quality.py alarms|speed DIRECTORY

The two models and the large files are cached in DIRECTORY.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
from pyarrow import csv

import distbench

SAMPLE_COUNT = 200
ROLES = {"target": "y", "date": "at", "amount": "amount", "protected": ["region"]}


def generate_table(row_count: int, seed: int) -> pd.DataFrame:
    """Return the reference data, downsampled to 3% positives, with 500 cases per day."""
    X, y = distbench.reference_data(2 * row_count, 8, seed)
    rng = np.random.default_rng([seed, 1])
    thinned = X.round(3).assign(y=y)[(y == 0) | (rng.random(len(y)) < 0.07)][:row_count]
    seconds = np.arange(row_count) * 86_400 // 500
    return thinned.assign(
        at=np.datetime64("2026-01-01") + seconds.astype("m8[s]"),
        amount=rng.lognormal(4, 1, row_count).round(2),
        region=pd.Categorical.from_codes(
            rng.integers(3, size=row_count), ["north", "south", "west"]
        ),
    )


def build_models(directory: Path) -> list[Path]:
    """Return the paths of a rule set and a scorecard in `directory`, fitting them if missing."""
    rules, card = directory / "rules.json", directory / "scorecard.json"
    generate_table(20_000, 0).to_parquet(data := directory / "training.parquet")
    common = {"datasets": [{"path": data, **ROLES}], "seeds": [0]}
    common |= {"serial": True, "mlflow": False, "cache": False}
    if not rules.exists():
        study = {"learners": ["frontier"], "budgets": ["10/day"], "out": directory / "rules"}
        distbench.ship(distbench.run(common | study), "frontier", "10/day", out=rules)
    if not card.exists():
        study = {"study": "whitebox", "min_select_events": 0, "allow_below_floor": True}
        run = distbench.run(common | study | {"out": directory / "scorecard"})
        next(run.path.glob("models/*whitebox*.json")).copy(card)
    return [rules, card]


def measure_false_alarms(directory: Path) -> None:
    loaded = {path.stem: distbench.load_model(path) for path in build_models(directory)}
    for row_count in (1_000, 100_000):
        failure_counts = dict.fromkeys(loaded, 0)
        for seed in range(1, SAMPLE_COUNT + 1):
            sample = generate_table(row_count, seed)
            for name, model in loaded.items():
                failure_counts[name] += not distbench.evaluate(model, sample).passed
        print(
            f"{row_count:,} rows, false alarms in {SAMPLE_COUNT} samples: {failure_counts}",
            flush=True,
        )


def measure_speed(directory: Path) -> None:
    for row_count in (1_000_000, 2_000_000):
        if not (data := directory / f"{row_count}.csv").exists():
            csv.write_csv(
                pa.Table.from_pandas(generate_table(row_count, 1), preserve_index=False), data
            )
        for model in build_models(directory):
            for command, *flags in (
                ("score", "--out", directory / "scores.csv"),
                ("evaluate", "--out", directory / "evaluation", "--no-mlflow"),
                ("evaluate", "--out", directory / "evaluation"),
            ):
                cost = _measure_command([command, model, data, *flags], directory)
                print(
                    f"{row_count:,} rows, {model.stem}, {command} {' '.join(flags[2:])}: {cost}",
                    flush=True,
                )


def _measure_command(arguments: list[object], directory: Path) -> str:
    """Run distbench with `arguments`, and return its time, peak memory and exit code as text.

    CPU time includes MLflow's subprocess. Peak memory is that of the main process only.
    """
    start, cpu_before, peak_bytes = time.perf_counter(), os.times(), 0
    command = [sys.executable, "-m", "distbench", *map(str, arguments)]
    process = psutil.Popen(command, cwd=directory, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        peak_bytes = max(peak_bytes, process.memory_info().rss)
        time.sleep(0.02)
    cpu_seconds = sum(os.times()[2:4]) - sum(cpu_before[2:4])
    wall_seconds = time.perf_counter() - start
    timing = f"{wall_seconds:.1f} s, {cpu_seconds:.1f} CPU s"
    return f"{timing}, {peak_bytes / 1e6:.0f} MB, exit code {process.returncode}"


if __name__ == "__main__":
    (work_directory := Path(sys.argv[2]).resolve()).mkdir(parents=True, exist_ok=True)
    {"alarms": measure_false_alarms, "speed": measure_speed}[sys.argv[1]](work_directory)
