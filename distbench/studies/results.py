"""The data types exchanged between a workflow and a study."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, get_type_hints

import pandas as pd

from distbench.core.status import Status
from distbench.data.load import LoadedDataset
from distbench.data.source import Source
from distbench.engine.graph import Graph
from distbench.model.rule_model import RuleModel

_DTYPES: dict[Any, str] = {str: "str", Status: "str", float: "float64", int: "int64"}
_DTYPES |= {float | None: "float64", int | None: "Int64", bool | None: "boolean"}


@dataclass(frozen=True)
class DatasetResults:
    """The tables, model documents and warnings that a study produced for one dataset."""

    tables: dict[str, pd.DataFrame]  # the run adds the `dataset` column
    models: dict[str, dict[str, Any]] = field(default_factory=dict)  # keyed by file name suffix
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class RefitRequest:
    """Identifies the model to refit from a completed run, and gives access to the run's data."""

    dataset: str | None
    learner: str
    budget: float | str
    results: pd.DataFrame
    row_counts: Mapping[str, int]  # number of rows that the run used, by dataset name
    # loads all rows, after verifying the data's hash
    load_dataset: Callable[[Source], LoadedDataset]
    run_graph: Callable[[Graph[Any]], Any]  # runs the tasks in parallel, using the cache


@dataclass(frozen=True)
class RefitResult:
    """A model refitted on all rows of a dataset, with the tables and files that accompany it."""

    dataset: str
    key: str  # suffix of the model's file name
    model: RuleModel
    rules: pd.DataFrame  # per-rule statistics, computed on the training rows
    rule_texts: Mapping[str, str] = field(default_factory=dict)  # SQL, keyed by file name suffix
    notes: list[str] = field(default_factory=list)


def get_column_dtypes(row_type: type) -> dict[str, str]:
    """Return the pandas dtype of each field of the TypedDict `row_type`."""
    return {name: _DTYPES[hint] for name, hint in get_type_hints(row_type).items()}
