"""Baselines that are evaluated without training: incumbent columns and saved model files."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from distbench.core.errors import InputError
from distbench.data.dataset import Dataset, FixedBaseline, Rows
from distbench.learners.protocol import Choice
from distbench.model.batch_validation.validator import BatchValidator
from distbench.model.columns import Columns
from distbench.model.inputs import InputSpec
from distbench.model.model_file import load_model
from distbench.model.protocol import SavedModel
from distbench.model.rule_model import RuleModel
from distbench.studies.rules.incumbent import IncumbentLearner
from distbench.studies.rules.scoring import describe_model


@dataclass(frozen=True)
class FixedScoreLearner:
    """A learner that is also its own opaque model, and returns the `score` column unchanged."""

    threshold: float | None = None  # if None, the threshold is set on the select rows
    metadata: dict[str, Any] = field(default_factory=dict)

    def generate(self, rows: Rows, seed: int) -> None:
        return None

    def select(self, generated: None, rows: Rows, budget: float) -> Choice:
        return Choice(self, self.metadata)

    def score(self, frame: pd.DataFrame) -> np.ndarray:
        return frame["score"].to_numpy()


def get_incumbent_names(dataset: Dataset) -> list[str]:
    """Return the learner name of each incumbent column of `dataset`."""
    is_single = len(dataset.incumbents) == 1
    return ["incumbent" if is_single else f"incumbent {column}" for column in dataset.incumbents]


def build_score_views(
    dataset: Dataset,
) -> dict[str, tuple[Dataset, FixedScoreLearner | IncumbentLearner]]:
    """Return, by baseline name, `dataset` with that score as its only feature, and its learner."""

    def build_view(scores: np.ndarray) -> Dataset:
        return replace(dataset, X=pd.DataFrame({"score": scores}, dtype=float), fixed_baselines={})

    views: dict[str, tuple[Dataset, FixedScoreLearner | IncumbentLearner]] = {}
    for name, baseline in dataset.fixed_baselines.items():
        learner = FixedScoreLearner(baseline.threshold, dict(baseline.metadata))
        views[name] = build_view(baseline.score), learner
    for name, scores in zip(get_incumbent_names(dataset), dataset.incumbents.values(), strict=True):
        views[name] = build_view(scores), IncumbentLearner()
    return views


def load_fixed_baseline(
    path: Path, dataset: Dataset, table: pd.DataFrame, sha256: str, notes: list[str]
) -> FixedBaseline:
    """Load the model at `path` and score the rows of `dataset` with it.

    `table` has all source columns of those rows, and `sha256` is the hash of the source. Validation
    warnings are appended to `notes`.
    """
    model, columns = load_model_and_columns(path, dataset, table, notes)
    # `ship` writes the data hash into each file, where it survives manual edits.
    metadata: dict[str, Any] = {"fixed": True, "saw_rows": sha256.encode() in path.read_bytes()}
    outputs = model.score(columns)
    if not isinstance(model, RuleModel):
        return FixedBaseline(outputs["probability"].to_numpy(), None, metadata)
    metadata |= describe_model(model.model, model.contract.value_formats)
    threshold = np.inf if model.threshold is None else model.threshold
    return FixedBaseline(outputs["score"].to_numpy(), threshold, metadata)


def load_model_and_columns(
    path: Path, dataset: Dataset, table: pd.DataFrame, notes: list[str]
) -> tuple[SavedModel, Columns]:
    """Return the model at `path`, and `table` parsed as `distbench score` would parse it.

    Validation warnings are appended to `notes`. Raises `InputError` if the model reads the target
    or a column that is absent or unparsable.
    """
    model = load_model(path)
    try:
        input_columns = [
            model.contract.resolve_column(name, table.columns) for name in model.inputs
        ]
    except InputError as error:
        if path.suffix.lower() == ".sql":
            from distbench.model.rule_parser.parser import read_rules

            # Given the column names, the parser reports the line of the unknown column.
            read_rules(path, {name: InputSpec(name, "number") for name in table.columns})
        raise InputError(f"{path}: {error}") from None
    if (target := dataset.origin.keys.get("target")) in input_columns:
        raise InputError(f"{path} reads the target {target!r}, which no new case would have.")
    columns, validator = model.read_columns(table), BatchValidator(model.contract)
    try:
        columns.to_typed_frame()  # parse now, so that the error for an invalid value names the file
        validator.add_rows(columns)
        notes += (
            f"{path.name}: {note}" for note in validator.finalize_messages(allow_unusual=True)
        )
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return model, columns
