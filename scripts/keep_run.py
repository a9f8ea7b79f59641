"""Copies a rules run's manifest, means, statistical tests and figures into docs/results."""

import argparse
import shutil
from pathlib import Path

from distbench import RunFolder
from distbench.tracking.files import format_csv, write_atomic, write_json

RESULTS = Path(__file__).parents[1] / "docs/results"
MEAN_COLUMNS = ["recall_in_budget", "recall", "alert_rate", "conditions", "generalisation_gap"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=RunFolder)
    parser.add_argument("name", help="the directory under docs/results, which is replaced")
    parser.add_argument("--figures", nargs="+", default=[], metavar="PATTERN")
    options = parser.parse_args()
    run, output_directory = options.run, RESULTS / options.name
    manifest, results = run.manifest(), run.results
    if (results["status"] != "ok").any():
        parser.error("every fold result of a published run must be ok")

    # `distbench reproduce --data DIR` finds the files by name.
    for source in manifest["config"]["datasets"]:
        if "path" in source:
            source["path"] = Path(source["path"]).name
    for learner in manifest["config"]["learners"]:
        learner["name"] = Path(learner["name"]).name
    for node in manifest["nodes"]:
        del node["hostname"]
    shutil.rmtree(output_directory, ignore_errors=True)
    write_json(output_directory / "manifest.json", manifest)
    means = results.groupby(["budget", "dataset", "learner"], as_index=False)[MEAN_COLUMNS].mean()
    write_atomic(output_directory / "means.csv", format_csv(means.round(5)))
    test_tables = [f"{name}.csv" for name in ("ranks", "friedman", "pairs", "differences")]
    for pattern in [*test_tables, *(f"figures/{pattern}.svg" for pattern in options.figures)]:
        for file in run.path.glob(pattern):
            shutil.copy(file, output_directory)


if __name__ == "__main__":
    main()
