"""Times each command, and the same work through Python, on a small and a large input.

No run uses MLflow or the task cache. Python's times leave out the imports.
"""

import json
import traceback
from collections.abc import Callable, Iterator
from contextlib import chdir
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from time import perf_counter
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.csv
from measure import DISTBENCH, create_temporary_directory, measure_command

import distbench
from distbench.report.page import write_report

SMALL_ROW_COUNT, FIT_ROW_COUNT, SCORE_ROW_COUNT = 5_000, 50_000, 1_000_000
LEARNER, BUDGET = "steered_rules", "5%"
RULES = {"learners": [LEARNER], "folds": 2, "budgets": [BUDGET]}
TUNED = RULES | {"learners": ["decision_tree"], "tune": 4}

type TableFactory = Callable[[int], Path]


@dataclass(frozen=True)
class Step:
    """A command to time, with the equivalent `python` call if there is one."""

    name: str
    rows: int | None
    arguments: tuple[object, ...]
    python: Callable[[], Any] | None = None
    # Returns the command's expected exit code, given the result of `python`.
    get_exit_code: Callable[[Any], int] = lambda _: 0


def time_commands(get_table: TableFactory, limit_rows: Callable[[int], int]) -> dict[str, Any]:
    """Return, per step, the `rows` and the seconds of `command` and `python` at each size."""
    steps: dict[str, dict[str, list[Any]]] = {}
    failed_steps = []
    with create_temporary_directory() as directory, chdir(directory):
        _preload_imports(get_table(limit_rows(SMALL_ROW_COUNT)))
    for fit_row_count, score_row_count in (
        map(limit_rows, pair)
        for pair in ((SMALL_ROW_COUNT, SMALL_ROW_COUNT), (FIT_ROW_COUNT, SCORE_ROW_COUNT))
    ):
        with create_temporary_directory() as directory, chdir(directory):
            for step in _iterate_steps(get_table, fit_row_count, score_row_count):
                try:
                    timings = _time_step(step)
                except Exception:  # continue with the other steps
                    traceback.print_exc()
                    failed_steps.append(step.name)
                    continue
                print(step.name, timings, flush=True)
                for key, value in timings.items():
                    steps.setdefault(step.name, {}).setdefault(key, []).append(value)
    return {"steps": steps} | ({"failed": failed_steps} if failed_steps else {})


def _time_step(step: Step) -> dict[str, Any]:
    timings, result = {"rows": step.rows}, None
    if step.python:
        start, result = perf_counter(), step.python()
        timings["python"] = perf_counter() - start
    measurement = measure_command(
        *DISTBENCH, *step.arguments, cwd=Path.cwd(), expected_exit_code=step.get_exit_code(result)
    )
    return timings | {"command": measurement["seconds"]}


def _preload_imports(data: Path) -> None:
    """Run a small job of each type on `data`, to trigger the lazy imports before any timing."""
    import ray  # noqa: F401

    rules = distbench.run(_write_config("rules", data, RULES), serial=True, max_rows=1_000)
    small = {"ceiling": {"n_estimators": 5}, "grid": {"alpha": 1, "trees": 5, "depth": 2}}
    distbench.run(_write_config("whitebox", data, {"study": "whitebox", **small}), serial=True)
    model = distbench.load_model(next((rules.path / "models").glob("*.json")))
    distbench.to_sql(model, "cases")
    distbench.evaluate(model, data, out="evaluation", mlflow=False)


def _iterate_steps(
    get_table: TableFactory, fit_row_count: int, score_row_count: int
) -> Iterator[Step]:
    """Yield the steps in execution order. A step may read files that earlier commands wrote."""
    data = get_table(fit_row_count)
    Path("bad.yaml").write_text("datasets: [toy_fraud]\nbudget: [1%]")
    yield Step("`--help`", None, ("--help",))
    yield Step("A config error", None, ("run", "bad.yaml"), get_exit_code=lambda _: 2)
    for name, (file, rows) in _write_all_formats(pd.read_parquet(data)).items():
        plan = ("run", "--datasets", file, "--target", "y", "--dry-run")
        yield Step(f"Read {name} and plan", rows, plan)

    for name, output_name, config_fields in (
        ("`run`, `steered_rules`, 2 folds", "rules", RULES),
        ("`run` with `tune: 4`, `decision_tree`, 2 folds", "tuned", TUNED),
        ("`run --study whitebox`", "whitebox", {"study": "whitebox"}),
    ):
        config = _write_config(output_name, data, config_fields)
        yield Step(
            name,
            fit_row_count,
            ("run", config, "--out", output_name),
            partial(distbench.run, config),
        )
    yield Step(
        "`reproduce` of the first",
        fit_row_count,
        ("reproduce", "rules/manifest.json", "--no-mlflow"),
        lambda: distbench.reproduce("rules/manifest.json", mlflow=False),
    )
    yield Step(
        "`report`",
        fit_row_count,
        ("report", "rules"),
        lambda: write_report([distbench.RunFolder(Path("rules"))], Path("report")),
    )
    yield Step(
        "`ship`",
        fit_row_count,
        ("ship", "rules", "--learner", LEARNER, "--budget", BUDGET, "--out", "rules.json"),
        lambda: distbench.ship("rules", LEARNER, BUDGET, out="same.json"),
    )
    yield from _iterate_model_steps(fit_row_count, get_table(score_row_count), score_row_count)


def _iterate_model_steps(fit_row_count: int, data: Path, score_row_count: int) -> Iterator[Step]:
    """Yield the steps that score, export, evaluate and validate the fitted models."""
    artifact = next(Path().glob("whitebox/models/*whitebox*.json"), Path("no-artifact.json"))
    models = {"rules": Path("rules.json"), "whitebox": artifact}
    files = {"CSV to CSV": _write_csv(pd.read_parquet(data), "new.csv"), "Parquet": data}
    for (kind, model), reasons, (format_name, file) in product(
        models.items(), (False, True), files.items()
    ):
        flags = ["--reasons"] * reasons
        yield Step(
            f"`{' '.join(['score', *flags])}`, {kind}, {format_name}",
            score_row_count,
            ("score", model, file, *flags, "--out", f"{kind}-{reasons}{file.suffix}"),
            partial(_score_file, model, file, reasons),
        )
    for kind, model in models.items():
        yield Step(
            f"`export`, {kind}", fit_row_count, ("export", model), partial(_export_sql, model)
        )
        yield Step(
            f"`evaluate`, {kind}",
            score_row_count,
            ("evaluate", model, data, "--no-mlflow"),
            partial(distbench.evaluate, model, data, out=f"evaluation-{kind}", mlflow=False),
            lambda evaluation: int(not evaluation.passed),
        )
    yield Step(
        "`validate`",
        score_row_count,
        ("validate", models["whitebox"], data, "--target", "y"),
        partial(_validate_artifact, models["whitebox"], data),
        lambda checks: int(any(check.blocks for check in checks)),
    )


def _write_config(name: str, data: Path, config_fields: dict[str, Any]) -> Path:
    path, datasets = Path(f"{name}.yaml"), [{"path": str(data), "target": "y"}]
    common = {"datasets": datasets, "seeds": [0], "cache": False, "mlflow": False}
    path.write_text(json.dumps(common | config_fields))
    return path


def _score_file(path: Path, data: Path, reasons: bool) -> None:
    model = distbench.load_model(path)
    if data.suffix == ".csv":
        frame = pd.read_csv(data, usecols=list(model.inputs), engine="pyarrow")
        _write_csv(distbench.score_batch(model, frame, reasons=reasons), "scores.csv")
    else:
        frame = pd.read_parquet(data, columns=list(model.inputs))
        distbench.score_batch(model, frame, reasons=reasons).to_parquet("scores.parquet")


def _export_sql(path: Path) -> str:
    return distbench.to_sql(distbench.load_model(path), "cases")


def _validate_artifact(path: Path, data: Path) -> Any:
    X = pd.read_parquet(data)
    y = X.pop("y").to_numpy()
    return distbench.validate(distbench.load_model(path).document, X, y)


def _write_csv(frame: pd.DataFrame, name: str) -> Path:
    pa.csv.write_csv(pa.Table.from_pandas(frame, preserve_index=False), name)
    return Path(name)


def _write_all_formats(frame: pd.DataFrame) -> dict[str, tuple[Path, int]]:
    """Write `frame` in each input format, and return (path, row count) by format name."""
    parquet, arff, sheet = (Path(f"table.{suffix}") for suffix in ("parquet", "arff", "xlsx"))
    frame.to_parquet(parquet)
    csv = _write_csv(frame, "table.csv")
    attributes = "".join(f"@attribute {name} numeric\n" for name in frame)
    body = csv.read_text().partition("\n")[2]
    arff.write_text(f"@relation reference\n{attributes}@data\n{body}")
    sheet_row_count = len(frame) // 5
    frame.head(sheet_row_count).to_excel(sheet, index=False)
    full_size_files = {"Parquet": parquet, "CSV": csv, "ARFF": arff}
    formats = {name: (file, len(frame)) for name, file in full_size_files.items()}
    return formats | {"xlsx": (sheet, sheet_row_count)}
