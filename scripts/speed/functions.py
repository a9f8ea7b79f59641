"""Times the public functions in one process, and CompileML's equivalents where they exist."""

import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from measure import create_temporary_directory
from peers import CEILING

import distbench
from distbench.model.rule_model import RuleModel
from distbench.tracking.files import write_json

Call = Callable[[], Any]
TREES = 160
GRID = {"alpha": (0.5, 1.0), "trees": (20, 40, 80, TREES), "depth": (1, 2)}
_MIN_SECONDS = 0.3


def time_functions(sizes: tuple[int, ...]) -> dict[str, Any]:
    """Return, per function, the seconds of distbench (`ours`) and the `peer` at each of `sizes`."""
    warnings.simplefilter("ignore")
    timings: dict[str, dict[str, list[float]]] = {}
    with create_temporary_directory() as directory:
        # A warm-up round excludes imports and compilation from the timings.
        for _, *calls in _iterate_calls(1_000, directory / "model.json"):
            for call in calls:
                call()
        for row_count in sizes:
            for name, *calls in _iterate_calls(row_count, directory / "model.json"):
                for side, call in zip(("ours", "peer"), calls, strict=False):
                    timings.setdefault(name, {}).setdefault(side, []).append(_time_call(call))
    return {"rows": sizes, "seconds": timings}


def _time_call(call: Call) -> float:
    """Return the mean seconds of `call`, repeated for at least `_MIN_SECONDS`."""
    call_count, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < _MIN_SECONDS:
        call()
        call_count += 1
    return elapsed / call_count


def _iterate_calls(
    row_count: int, file: Path
) -> Iterator[tuple[str, Call] | tuple[str, Call, Call]]:
    """Yield (name, distbench call) or (name, distbench call, CompileML call) per function."""
    from compileml import artifact, bands, compile, export, tune, validate

    X, y = distbench.reference_data(row_count, seed=7)
    array, names, rng = X.to_numpy(), list(X), np.random.default_rng(0)
    yield "`make_partitions`", lambda: distbench.make_partitions(y)

    def train_trees() -> Any:
        return distbench.train_whitebox(X, y, trees=TREES)

    def train_peer_trees() -> Any:
        return compile.train_whitebox(array, y, n_estimators=TREES, backend="hist")[0]

    yield "`train_whitebox`", train_trees, train_peer_trees
    trees, booster = train_trees(), train_peer_trees()

    def compile_peer_artifact() -> Any:
        latent = booster.predict(array).clip(0, 1)
        layout = names, np.median(array, axis=0), bands.quantile_bands(latent)
        return artifact.build_artifact(booster, *layout, calibration_latent=latent, calibration_y=y)

    yield "`compile_trees`", lambda: distbench.compile_trees(trees, X, y), compile_peer_artifact
    model, peer_artifact = distbench.compile_trees(trees, X, y), compile_peer_artifact()
    yield (
        "`validate`",
        lambda: distbench.validate(model, X, y),
        lambda: validate.validate_artifact(peer_artifact, array, y, model=booster),
    )
    yield (
        "`to_sql`",
        lambda: distbench.to_sql(model, "cases"),
        lambda: export.export_sql(peer_artifact),
    )
    write_json(file, model.document)
    yield "`load_model`", lambda: distbench.load_model(file)

    partitions = distbench.make_partitions(y)
    soft_targets = distbench.score_batch(model, X)["probability"].to_numpy()
    fit, select = partitions.fit, partitions.select
    fit_and_select = [(X.iloc[part], y[part]) for part in (fit, select)]
    axes = {f"{axis}_grid": values for axis, values in GRID.items()}
    held_out = {
        "X_val": array[select],
        "y_val": y[select],
        "teacher_latent_val": soft_targets[select],
    }
    # CompileML uses its faster backend only with a monotone constraint. Column x0 is increasing.
    yield (
        "`sweep_whitebox`, 16 configurations",
        lambda: distbench.sweep_whitebox(
            *fit_and_select, grid=GRID, soft_targets=soft_targets[fit]
        ),
        lambda: tune.sweep_whitebox(
            array[fit], soft_targets[fit], y[fit], **axes, **held_out, monotone_constraints={0: 1}
        ),
    )
    scores = {
        distbench.Configuration(1, n, 1): soft_targets + rng.normal(0, 0.1, row_count)
        for n in range(1, 41)
    }
    yield "`choose`, 40 configurations", lambda: distbench.choose(scores, y)
    yield "`compile_selected`", lambda: distbench.compile_selected(X, y, ceiling=CEILING)

    classifier, row = distbench.FrontierClassifier(), X.iloc[0].to_dict()
    yield "`FrontierClassifier.fit`", lambda: classifier.fit(X, y)
    yield "`FrontierClassifier.predict`", lambda: classifier.predict(X)
    rules = RuleModel(classifier.rules_, 1.0)
    yield "`score_batch`, rules", lambda: distbench.score_batch(rules, X)
    yield "`decide`, rules, with reasons", lambda: distbench.decide(rules, row, explain=True)
