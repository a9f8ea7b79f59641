"""Writes the results of all datasets as a run directory."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
import pandas as pd

from distbench.core.status import FAILURE_STATUSES
from distbench.engine import environment
from distbench.report.page import write_report
from distbench.studies.results import DatasetResults
from distbench.tracking.files import write_json
from distbench.tracking.manifest import (
    FORMAT_VERSION,
    MANIFEST_FILE_NAME,
    Manifest,
    compute_column_hashes,
    compute_file_hashes,
    read_git_state,
)
from distbench.tracking.run_directory import (
    ROW_TABLES,
    RunFolder,
    make_model_stem,
    publish_run,
    write_models,
    write_tables,
)
from distbench.tracking.secrets import SecretRedactor, redact_secrets
from distbench.workflow.planning import RunPlan


def write_run(
    output_directory: Path,
    plan: RunPlan,
    dataset_results: Mapping[str, DatasetResults],
    nodes: list[dict[str, Any]],
    late_modules: list[str],
    seconds: float,
    run_id: str | None = None,
) -> RunFolder:
    """Publish the tables, models, report and manifest of a run, with secrets redacted.

    Returns the run, which is in another directory if `output_directory` holds a different run.
    """
    # Datasets finish in any order; the tables follow the config.
    dataset_results = {name: dataset_results[name] for name in plan.datasets}
    config = plan.config.to_recorded_config()
    secrets = create_redactor(plan)
    tables = {
        name: secrets.redact_table(table)
        for name, table in concatenate_tables(dataset_results).items()
    }
    if plan.config.learner_specs:
        # A plug-in's settings are the only keys that can hold a credential.
        config["learners"] = redact_secrets(config["learners"])
    tables |= plan.config.compute_statistics(tables["results"])
    models = {
        make_model_stem(name, key): document
        for name, results in dataset_results.items()
        for key, document in results.models.items()
    }
    status_tables = [tables[name] for name in plan.config.status_tables if name in tables]
    manifest: Manifest = {
        "format_version": FORMAT_VERSION,
        "run_id": run_id or uuid4().hex,
        "name": plan.config.run_name,
        "plan_id": plan.id,
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "seconds": round(seconds, 2),
        "study": plan.config.study,
        "config": config,
        "seeds": list(plan.config.seeds),
        "git": read_git_state(),
        "code_sha256": environment.compute_code_digest(),
        "versions": environment.get_software_versions(),
        "plugins": plan.plugins,
        "learners": {label: redact_secrets(settings) for label, settings in plan.settings.items()},
        "late_modules": late_modules,
        "nodes": nodes,
        "datasets": plan.datasets,
        "warnings": [
            f"{name}: {secrets.redact_text(warning)}"
            for name, results in dataset_results.items()
            for warning in results.warnings
        ],
        "failed_cells": sum(
            int(table["status"].isin(FAILURE_STATUSES).sum()) for table in status_tables
        ),
        "tables": {name: compute_column_hashes(table) for name, table in tables.items()},
        "artifacts": {},
    }

    def write_files(staging_directory: Path) -> None:
        write_tables(staging_directory, tables)
        write_models(staging_directory, models)
        path = staging_directory / MANIFEST_FILE_NAME
        # The report displays the manifest, and the final manifest includes the report's hash.
        write_json(path, manifest | {"artifacts": compute_file_hashes(staging_directory)})
        write_report([RunFolder(staging_directory)], staging_directory)
        path.unlink()
        write_json(path, manifest | {"artifacts": compute_file_hashes(staging_directory)})

    return publish_run(output_directory, plan.id, write_files)


def create_redactor(plan: RunPlan) -> SecretRedactor:
    """Return a redactor of the learners' secrets that keeps dataset, column and learner names."""
    learners = plan.config.to_recorded_config().get("learners", [])
    columns = [
        column["name"] for metadata in plan.datasets.values() for column in metadata["columns"]
    ]
    public = [*plan.datasets, *columns, *(spec["label"] for spec in learners)]
    return SecretRedactor.from_settings([learners, list(plan.settings.values())], public)


def concatenate_tables(dataset_results: Mapping[str, DatasetResults]) -> dict[str, pd.DataFrame]:
    """Concatenate each table over all datasets, with a leading `dataset` column."""
    pieces_by_table = defaultdict(list)
    for dataset_index, (dataset, results) in enumerate(dataset_results.items()):
        for name, table in results.tables.items():
            if len(table.columns):
                label: Any = dataset
                if name in ROW_TABLES:
                    codes = np.full(len(table), dataset_index, dtype=np.int16)
                    label = pd.Categorical.from_codes(codes, list(dataset_results))
                pieces_by_table[name].append(table.assign(dataset=label)[["dataset", *table]])
    tables = {}
    for name, pieces in pieces_by_table.items():
        non_empty_pieces = [piece for piece in pieces if len(piece)]
        tables[name] = pd.concat(non_empty_pieces or pieces[:1], ignore_index=True)
    return tables
