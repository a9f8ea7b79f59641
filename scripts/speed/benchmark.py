"""Times distbench beside its peers, and writes docs/results/speed.json.

It needs the `peers` and `test` extras, Linux and an idle machine.
"""

import argparse
import json
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from jobs import JOBS, BenchmarkContext
from measure import create_temporary_directory, warm_up

from distbench.engine.environment import describe_hardware, get_software_versions
from distbench.tracking.files import write_json
from distbench.tracking.manifest import read_git_state

RESULTS = Path(__file__).parents[2] / "docs/results/speed.json"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a directory with mammography.parquet")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--out", type=Path, default=RESULTS, help="other jobs in it are kept")
    parser.add_argument("--most-rows", type=int, help="limit generated tables, to test the script")
    options = parser.parse_args()
    if options.most_rows and options.out == RESULTS:
        parser.error("--most-rows needs an --out of its own")

    machine = {
        "hardware": {key: value for key, value in describe_hardware().items() if key != "hostname"},
        "versions": get_software_versions() | {"compileml": version("compileml")},
    }
    jobs = json.loads(options.out.read_text())["jobs"] if options.out.exists() else {}
    data, failed_jobs = (options.data / "mammography.parquet").resolve(), []
    warm_up()
    with create_temporary_directory() as scratch:
        bench = BenchmarkContext(data, scratch, options.repeats, options.most_rows)
        for name in options.jobs:
            provenance = {
                "date": f"{datetime.now(UTC):%Y-%m-%d}",
                "commit": read_git_state()["sha"],
            }
            try:
                # Use a new process, so that no job inherits another's imports and settings.
                with ProcessPoolExecutor(1) as process:
                    result = process.submit(_run_job, name, bench).result()
            except Exception:  # continue with the other jobs
                traceback.print_exc()
                failed_jobs.append(name)
                continue
            failed_jobs += result.get("failed", [])
            jobs[name] = provenance | machine | result
            write_json(options.out, {"format_version": 3, "jobs": jobs})
            print(name, json.dumps(result), flush=True)
    if failed_jobs:
        print(f"Failed: {'; '.join(failed_jobs)}", file=sys.stderr)
    return int(bool(failed_jobs))


def _run_job(name: str, bench: BenchmarkContext) -> dict[str, Any]:
    return JOBS[name](bench)


if __name__ == "__main__":
    sys.exit(main())
