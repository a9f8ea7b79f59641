"""The jobs of the speed benchmark. Each returns JSON values, with one timing per repeat."""

import json
import subprocess
import sys
import time
import timeit
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import peers
from commands import time_commands
from functions import time_functions
from measure import DISTBENCH, create_temporary_directory, measure_cold_run, measure_command
from peers import CEILING
from threadpoolctl import threadpool_limits

import distbench
from distbench.data.load import load
from distbench.data.source import Source
from distbench.data.splits import outer_folds
from distbench.learners.catalog import LearnerSpec, build_learner
from distbench.studies.rules.config import RulesSettings
from distbench.studies.rules.fold import fit_choices
from distbench.studies.rules.plan import make_fold

PEER = (sys.executable, peers.__file__)
SIZES = (5_000, 200_000)  # row counts of a small and a large table
COMPARED_LEARNERS = [
    *("steered_rules", "rulefit", "skope_rules", "figs", "ripper", "decision_tree", "gbm_ceiling")
]


@dataclass(frozen=True)
class BenchmarkContext:
    """The input files and options that all jobs share."""

    mammography: Path
    scratch: Path
    repeats: int
    max_rows: int | None = None

    def limit_rows(self, rows: int) -> int:
        return min(rows, self.max_rows or rows)

    def get_table(self, rows: int, columns: int = 23) -> Path:
        """Return the path of a reference table of that size, generating it on first use."""
        rows = self.limit_rows(rows)
        path = self.scratch / f"reference-{rows}-{columns}.parquet"
        if not path.exists():
            X, y = distbench.reference_data(rows, columns)
            X.assign(y=y).to_parquet(path)
        return path

    def build_run_command(
        self, data: Path, target: str = "y", **config_fields: Any
    ) -> tuple[object, ...]:
        """Write a config for `data` with `config_fields`, and return the command that runs it."""
        path = self.scratch / "config.yaml"
        path.write_text(
            json.dumps({"datasets": [{"path": str(data), "target": target}], **config_fields})
        )
        return (*DISTBENCH, "run", path)

    def time_command_pairs(
        self, command: tuple[object, ...], peer: tuple[object, ...]
    ) -> dict[str, Any]:
        """Time `command` and `peer` alternately, `repeats` times each."""
        pairs = [(measure_cold_run(*command), measure_cold_run(*peer)) for _ in range(self.repeats)]
        return {
            "ours": [measurement["seconds"] for measurement, _ in pairs],
            "peer": [peer_measurement["seconds"] for _, peer_measurement in pairs],
            "busy": [measurement["busy"] for measurement, _ in pairs],
        }


def time_whitebox_study(context: BenchmarkContext, rows: int) -> dict[str, Any]:
    data = context.get_table(rows)
    command = context.build_run_command(data, study="whitebox", ceiling=CEILING)
    return context.time_command_pairs(command, (*PEER, "whitebox", data))


def time_card_study(context: BenchmarkContext, rows: int) -> dict[str, Any]:
    """Time the card study. The peer is distbench's own whitebox study with trees."""
    data = context.get_table(rows)
    trees = context.build_run_command(data, study="whitebox", ceiling=CEILING)
    return context.time_command_pairs((*trees, "--max-lines", 40), trees)


def time_rules_study(context: BenchmarkContext) -> dict[str, Any]:
    plan = {"seeds": list(peers.SEEDS), "folds": peers.FOLDS, "budgets": peers.BUDGETS}
    command = context.build_run_command(
        context.mammography, "class", learners=COMPARED_LEARNERS, **plan
    )
    return context.time_command_pairs(command, (*PEER, "rules", context.mammography))


def time_cached_rerun(context: BenchmarkContext) -> dict[str, Any]:
    """Time a fully cached rerun of the default learners. The peer is the first run."""
    # Warm up: Numba compiles once per installation, which would inflate only the first run.
    measure_cold_run(
        *context.build_run_command(
            context.mammography, "class", seeds=[0], folds=2, max_rows=3_000, mlflow=False
        )
    )
    command = context.build_run_command(context.mammography, "class", seeds=list(range(14)))
    first_runs, rerun_seconds = [], []
    for _ in range(context.repeats):
        with create_temporary_directory() as directory:
            first_runs.append(measure_command(*command, cwd=directory))
            rerun_seconds.append(measure_command(*command, cwd=directory)["seconds"])
    return {
        "ours": rerun_seconds,
        "peer": [run["seconds"] for run in first_runs],
        "busy": [run["busy"] for run in first_runs],
    }


def time_scoring(context: BenchmarkContext) -> dict[str, Any]:
    """Time batch and single-row scoring. Each tool selects its artifact on the same 40,000 rows."""
    from compileml import batch, runtime

    warnings.simplefilter("ignore")
    X, y = distbench.reference_data()
    artifact = distbench.compile_selected(X, y, ceiling=CEILING).artifact
    peer_artifact = peers.compile_with_compileml(X.to_numpy(), y).artifact
    frame = distbench.reference_data(200_000, seed=1)[0]
    array = frame.to_numpy().copy(order="C")
    records, lists = frame.head(2000).to_dict("records"), array[:2000].tolist()

    def time_pair(
        function: Callable[[], Any], peer: Callable[[], Any], call_count: int = 1
    ) -> dict[str, Any]:
        pairs = [
            [timeit.timeit(job, number=3) / 3 / call_count for job in (function, peer)]
            for _ in range(context.repeats)
        ]
        return {"ours": [pair[0] for pair in pairs], "peer": [pair[1] for pair in pairs]}

    def time_decisions(explain: bool) -> dict[str, Any]:
        return time_pair(
            lambda: [distbench.decide(artifact, row, explain) for row in records],
            lambda: [runtime.decide(peer_artifact, row, explain=explain) for row in lists],
            len(records),
        )

    return {
        "score_batch": time_pair(
            lambda: distbench.score_batch(artifact, frame),
            lambda: batch.score_batch(peer_artifact, array),
        ),
        "decide": time_decisions(False),
        "decide_reasons": time_decisions(True),
    }


def measure_growth(context: BenchmarkContext, study: str) -> dict[str, Any]:
    """Measure time and memory by table size. The smallest size gives the fixed memory overhead."""
    config_fields: dict[str, Any] = {"study": study, "seeds": [0]}
    if study == "rules":
        config_fields["learners"] = ["frontier", "steered_rules", "gbm_ceiling"]
    else:
        config_fields["ceiling"] = CEILING
    sizes = []
    for rows, columns in [(10_000, 30), (200_000, 30), (2_000_000, 30), (200_000, 300)]:
        command = context.build_run_command(context.get_table(rows, columns), **config_fields)
        runs = [measure_cold_run(*command, memory=True) for _ in range(context.repeats)]
        size = {"rows": rows, "columns": columns, "table_mb": rows * columns * 8 / 1e6}
        sizes.append(size | {key: [run[key] for run in runs] for key in runs[0]})
    return {"sizes": sizes}


def time_frontier(context: BenchmarkContext) -> dict[str, Any]:
    def time_fold(name: str, data: Path, target: str, fold: int = 0) -> float:
        dataset, settings = load(Source(path=data, target=target)).dataset, RulesSettings()
        split = make_fold(dataset, outer_folds(dataset, settings.folds, 0)[fold % 3], settings)
        guard = split.make_guard(dataset)
        learner, start = build_learner(LearnerSpec.model_validate(name)), time.process_time()
        with threadpool_limits(1):
            list(fit_choices(guard, learner, fold, split))
        return time.process_time() - start

    sides = {"ours": "frontier", "peer": "iguanas"}
    # Discard the first round, which includes the imports.
    rounds = [
        {side: time_fold(name, context.mammography, "class", fold) for side, name in sides.items()}
        for fold in range(1 + context.repeats)
    ][1:]
    by_rows = {
        rows: time_fold("frontier", context.get_table(rows), "y") for rows in (100_000, 1_000_000)
    }
    return {side: [result[side] for result in rounds] for side in sides} | {"by_rows": by_rows}


def measure_scale(context: BenchmarkContext) -> dict[str, Any]:
    script = Path(__file__).parents[1] / "scale.py"
    result = json.loads(subprocess.run([sys.executable, script], stdout=subprocess.PIPE).stdout)
    return {key: value for key, value in result.items() if key != "hardware"}


JOBS: dict[str, Callable[[BenchmarkContext], dict[str, Any]]] = {
    "whitebox_40k": lambda context: time_whitebox_study(context, 40_000),
    "whitebox_400k": lambda context: time_whitebox_study(context, 400_000),
    "cards_40k": lambda context: time_card_study(context, 40_000),
    "cards_400k": lambda context: time_card_study(context, 400_000),
    "rules": time_rules_study,
    "scoring": time_scoring,
    "frontier": time_frontier,
    "rerun": time_cached_rerun,
    "growth_whitebox": lambda context: measure_growth(context, "whitebox"),
    "growth_rules": lambda context: measure_growth(context, "rules"),
    "commands": lambda context: time_commands(context.get_table, context.limit_rows),
    "functions": lambda context: time_functions(tuple(map(context.limit_rows, SIZES))),
    "scale": measure_scale,
}
