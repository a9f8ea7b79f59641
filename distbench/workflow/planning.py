"""Builds the task graphs of a config. All input is loaded and validated here, before Ray starts."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, cast

from distbench.core.errors import InputError, RunError
from distbench.data.dataset import Dataset
from distbench.data.load import LoadedDataset
from distbench.data.periods import describe_training_rows
from distbench.data.read.files import hash_file
from distbench.data.roles.decisions import OpenDecision, raise_if_undecided
from distbench.data.source import Source
from distbench.engine import environment
from distbench.engine.graph import Graph
from distbench.learners import catalog
from distbench.model.model_file import load_model
from distbench.studies.results import DatasetResults
from distbench.studies.study import Study
from distbench.tracking.manifest import DatasetMetadata
from distbench.tracking.secrets import SecretRedactor, redact_secrets

NamedGraph = Graph[tuple[str, DatasetResults]]

# Datasets beyond this total size are released after validation and reloaded when they run.
_MAX_RETAINED_BYTES = 256 * 2**20
_WITHOUT_PATHS = {"path": None, "live_rules": None}


@dataclass(frozen=True)
class RunPlan:
    """A validated config with the metadata and the task graph of each dataset."""

    config: Study
    datasets: dict[str, DatasetMetadata]
    plugins: dict[str, str]  # SHA-256 of each plug-in with its local modules, by learner
    settings: dict[str, dict[str, Any]]  # by learner, including defaults and secrets
    task_count: int
    _builders: list[tuple[str, Callable[[], NamedGraph]]]

    def iter_graphs(self) -> Iterator[tuple[str, NamedGraph]]:
        """Yield each dataset's name and graph, the most costly first. This consumes the graphs."""
        while self._builders:
            # No local variable holds the builder, which would keep its dataset in memory.
            yield self._builders[-1][0], self._builders.pop()[1]()

    @cached_property
    def id(self) -> str:
        """A hash that is equal for runs that must give equal results, whatever their paths."""
        keys = self.config.to_recorded_config()
        keys["datasets"] = [source | _WITHOUT_PATHS for source in keys["datasets"]]
        if "learners" in keys:
            keys["learners"] = [dict(recorded) for recorded in keys["learners"]]
            for recorded, spec in zip(keys["learners"], self.config.learner_specs, strict=True):
                if spec.file:
                    recorded["name"] = spec.with_file(Path("plug-in.py")).name
            # The id is published, so hashing a password would allow offline guessing.
            keys["learners"] = redact_secrets(keys["learners"])
        dataset_hashes = {
            name: get_dataset_identity(metadata) for name, metadata in self.datasets.items()
        }
        code_hashes = [self.plugins, self.config.code_hashes, environment.compute_code_digest()]
        hashed_content = [keys, dataset_hashes, *code_hashes, environment.get_software_versions()]
        return hashlib.sha256(json.dumps(hashed_content, sort_keys=True).encode()).hexdigest()[:16]


def make_plan(
    config: Study,
    on_loaded: Callable[[LoadedDataset], None] = lambda loaded: None,
    allow_open_decisions: bool = False,
) -> RunPlan:
    """Load and validate each dataset of `config`, pass it to `on_loaded`, and build its graph.

    Raises one `InputError` with the open decisions of all datasets. With `allow_open_decisions`,
    which is for rerunning a stored config, they become notes instead.
    """
    plugins, settings = _validate_learners(config)
    datasets = {}
    builders: list[tuple[float, str, Callable[[], NamedGraph]]] = []
    task_count = total_bytes = 0
    open_decisions: dict[str, list[OpenDecision]] = {}
    for source in config.datasets:
        loaded = config.load_dataset(source, config.max_rows)
        loaded.notes.extend(_describe_training_periods(config, loaded.dataset))
        if allow_open_decisions:
            loaded.notes.extend(decision.finding for decision in loaded.open_decisions)
        elif loaded.open_decisions and loaded.dataset.y.sum() >= config.min_positives:
            open_decisions[source.dataset_name] = loaded.open_decisions
        on_loaded(loaded)
        if open_decisions:
            continue
        graph = _build_graph(config, loaded)
        metadata = {"sha256": loaded.sha256, **loaded.summary, "notes": loaded.notes}
        datasets[source.dataset_name] = cast(DatasetMetadata, metadata)
        task_count += len(graph.tasks)
        total_bytes += loaded.dataset.X.size * 8
        should_retain = total_bytes <= _MAX_RETAINED_BYTES or len(config.datasets) == 1
        build = (
            partial(_get_retained_graph, graph)
            if should_retain
            else partial(_reload_graph, config, source, metadata)
        )
        cost = sum(task.cost for task in graph.tasks)
        builders.append((cost, source.dataset_name, build))
        del loaded, graph
    raise_if_undecided(open_decisions)
    builders.sort(key=lambda builder: builder[0])
    named_builders = [(name, build) for _, name, build in builders]
    return RunPlan(config, datasets, plugins, settings, task_count, named_builders)


def get_dataset_identity(metadata: Mapping[str, Any]) -> tuple[str, str | None]:
    """Return the SHA-256 of a dataset's content and the identifier of its live rules, if any."""
    return metadata["sha256"], metadata.get("live_rules")


def _describe_training_periods(config: Study, dataset: Dataset) -> Iterator[str]:
    """Yield the note, if any, on how many rows the splits of a dated `dataset` train on."""
    # A dataset that cannot be split is rejected or excluded later, by `_build_graph`.
    with suppress(InputError):
        splits = [] if dataset.date is None else config.make_splits(dataset)
        if note := describe_training_rows(dataset, splits, config.gap_days):
            yield note


def _validate_learners(config: Study) -> tuple[dict[str, str], dict[str, dict[str, Any]]]:
    """Return the learners' fingerprints and settings by label, validating them without data."""
    try:
        fingerprints = {
            spec.label: compute_fingerprint(spec)
            for spec in config.learner_specs
            if not catalog.find_missing_package(spec)
        }
        settings = config.resolve_learner_settings()
    except InputError as error:
        # A plug-in's error message may quote its settings, including secrets.
        redactor = SecretRedactor.from_settings(config.to_recorded_config().get("learners"))
        redacted_message = redactor.redact_text(str(error))
        if redacted_message != str(error):
            raise InputError(redacted_message) from None
        raise
    return {label: sha256 for label, sha256 in fingerprints.items() if sha256}, settings


def compute_fingerprint(spec: catalog.LearnerSpec) -> str | None:
    """Return the SHA-256 of a plug-in and the local modules that it imports.

    For a single file or a fixed baseline, this is the SHA-256 of the file. Returns None for a
    built-in learner, an installed class and a Python object.
    """
    if spec.is_fixed_baseline and spec.file:
        load_model(spec.file)
        return hash_file(spec.file)
    code = getattr(catalog.build_learner(spec), "code", None)
    return code.sha256 if code else None


def _get_retained_graph(graph: NamedGraph) -> NamedGraph:
    return graph


def _reload_graph(
    config: Study, source: Source, expected_metadata: Mapping[str, Any]
) -> NamedGraph:
    """Reload `source` and build its graph. Raises RunError if it changed since validation."""
    loaded = config.load_dataset(source, config.max_rows)
    metadata = loaded.summary | {"sha256": loaded.sha256}
    if get_dataset_identity(metadata) != get_dataset_identity(expected_metadata):
        raise RunError(
            f"The dataset {source.dataset_name!r} changed during the run. Start it again."
        )
    return _build_graph(config, loaded)


def _build_graph(config: Study, loaded: LoadedDataset) -> NamedGraph:
    """Return the graph of one dataset; it has no tasks if there are fewer than `min_positives`."""
    name, dataset = loaded.name, loaded.dataset
    if (positive_count := int(dataset.y.sum())) < config.min_positives:
        reason = f"{positive_count} positives are too few: min_positives is {config.min_positives}."
        return Graph([], lambda outcomes: (name, config.build_excluded_results(reason)))
    try:
        if config.gap_days and dataset.date is None:
            raise InputError("`gap_days` needs a `date` column.", config_keys=["gap_days", "date"])
        graph = config.build_graph(dataset)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    return Graph(graph.tasks, lambda outcomes: (name, graph.finish(outcomes)))
