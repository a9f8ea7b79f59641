"""Ships every interpretable learner on every table, and checks each model's alert rate.

The observed rate must be within a factor of 2 of the cross-validated one. DATA has Parquet tables
and an index.csv with their `name`, `target`, `positive` and the columns to `drop`, separated by
semicolons. The script needs the `iguanas` extra.
"""

import argparse
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from indexed import list_non_features
from threadpoolctl import threadpool_limits

import distbench
from distbench.data.load import load
from distbench.data.source import Source
from distbench.learners.catalog import ALL_LEARNERS

BUDGETS = ("1%", "5%")
INTERPRETABLE_LEARNERS = [name for name in ALL_LEARNERS if name not in ("gbm_ceiling", "ebm")]


def ship_all_learners(
    data: Path, max_rows: int | None, learners: list[str], entry: dict
) -> list[dict]:
    """Return one record per learner and budget for the table of the index row `entry`."""
    warnings.simplefilter("ignore")
    full_path = data / f"{entry['name']}.parquet"
    roles = {"target": entry["target"], "positive": entry["positive"]}
    roles["drop"] = list_non_features(entry)
    sampled_rows = load(Source(path=full_path, **roles), max_rows).dataset.row
    table = pd.read_parquet(full_path).take(sampled_rows)
    records = []
    with TemporaryDirectory() as directory, threadpool_limits(1):
        table.to_parquet(path := Path(directory, full_path.name), index=False)
        config = {"datasets": [{"path": path, **roles}], "learners": learners, "budgets": BUDGETS}
        run_options = {
            "out": Path(directory, "run"),
            "serial": True,
            "mlflow": False,
            "cache": False,
        }
        run = distbench.run(config, seeds=[0], min_positives=1, **run_options)
        for learner in learners:
            for budget in BUDGETS:
                row = {"table": entry["name"], "learner": learner, "budget": budget}
                try:
                    model = distbench.ship(run, learner, budget).model
                except (distbench.InputError, distbench.RunError) as error:
                    records.append(row | {"refused": str(error)})
                    continue
                expected_rate = model.metadata["cross_validated"]["alert_rate"]
                observed_rate = distbench.score_batch(model, table)["alert"].mean()
                rates = {"stated": expected_rate, "raised": observed_rate}
                records.append(row | rates | {"fits": model.metadata["fits"]})
    print(entry["name"], sum("refused" in row for row in records), "refused", flush=True)
    return records


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--rows", type=int, help="sample about this many rows per table")
    parser.add_argument("--learners", nargs="+", default=INTERPRETABLE_LEARNERS)
    parser.add_argument("--out", type=Path, help="a CSV file with one row per model")
    options = parser.parse_args()
    entries = pd.read_csv(options.data / "index.csv", dtype=str, keep_default_na=False)
    ship_table = partial(ship_all_learners, options.data, options.rows, options.learners)
    with ProcessPoolExecutor() as pool:
        tables = pool.map(ship_table, entries.to_dict("records"))
        records = pd.DataFrame([row for rows in tables for row in rows])
    if options.out:
        records.to_csv(options.out, index=False)
    shipped = records.dropna(subset="raised")
    is_miscalibrated = ~shipped["raised"].between(shipped["stated"] / 2, shipped["stated"] * 2)
    rejected_count = len(records) - len(shipped)
    refit_count = (shipped["fits"] > 1).sum()
    print(
        f"Of {len(records)} models, {rejected_count} were rejected, {refit_count} took more than "
        f"one fit, and {is_miscalibrated.sum()} raise under half or over twice the expected alerts."
    )
    sys.exit(bool(is_miscalibrated.any() or rejected_count >= 0.05 * len(records)))


if __name__ == "__main__":
    main()
