"""Compares runs on the datasets and seeds for which their data and splits are identical."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from string import ascii_uppercase
from typing import Any

import pandas as pd

from distbench.core.errors import InputError
from distbench.report.formatting import MISSING_TEXT, format_list
from distbench.report.provenance import describe_commit
from distbench.report.render.blocks import ReportSummary, Table
from distbench.report.view import PairedResults, load_view
from distbench.tracking.manifest import Manifest, get_learner_settings
from distbench.tracking.mlflow.runs import build_dataset_key, format_param
from distbench.tracking.mlflow.split_hashes import read_split_hashes
from distbench.tracking.run_directory import RunFolder

QUESTION = "What changed between these runs?"
_HASH_DIGITS = 12


@dataclass(frozen=True, eq=False)
class LabelledRun:
    """A run directory and its label in a comparison: "A", "B" and so on."""

    label: str
    directory: RunFolder

    @cached_property
    def manifest(self) -> Manifest:
        return self.directory.manifest()

    @cached_property
    def results(self) -> pd.DataFrame:
        return self.directory.table("results")

    @cached_property
    def split_hashes(self) -> dict[tuple[str, int], str]:
        """A hash of the assignment of rows to folds and splits, by dataset and seed."""
        return read_split_hashes(self.directory)


def label_runs(run_directories: Sequence[RunFolder]) -> list[LabelledRun]:
    """Label `run_directories` from A to Z. Raise InputError if there are more than 26."""
    if len(run_directories) > len(ascii_uppercase):
        raise InputError(
            f"A report compares at most {len(ascii_uppercase)} runs, but {len(run_directories)} "
            "were given."
        )
    return [LabelledRun(*item) for item in zip(ascii_uppercase, run_directories, strict=False)]


def match_datasets(base: LabelledRun, other: LabelledRun) -> tuple[list[PairedResults], list[str]]:
    """Return the paired results of `base` and `other`, and why each other dataset is unpaired."""
    base_datasets, other_datasets = base.manifest["datasets"], other.manifest["datasets"]
    if base.manifest["study"] != other.manifest["study"]:
        return [], ["they are different studies"]
    matches, reasons, paired_names = [], [], set()
    for name, metadata in base_datasets.items():
        candidates = [
            other_name
            for other_name in other_datasets
            if build_dataset_key(other_datasets[other_name]) == build_dataset_key(metadata)
        ]
        if not candidates:
            reasons.append(
                f"{name} "
                + ("has other data" if name in other_datasets else f"is only in {base.label}")
            )
            continue
        other_name = name if name in candidates else candidates[0]
        paired_names.add(other_name)
        seeds = [
            seed
            for (dataset, seed), digest in base.split_hashes.items()
            if dataset == name and other.split_hashes.get((other_name, seed)) == digest
        ]
        if seeds:
            paired_results = (
                _select_results(base, name, seeds),
                _select_results(other, other_name, seeds),
            )
            matches.append(PairedResults(name, *paired_results, base.manifest["config"]))
        else:
            reasons.append(f"{name} has no equal splits")
    reasons += [
        f"{name} is only in {other.label}"
        for name in other_datasets
        if name not in {*paired_names, *base_datasets}
    ]
    return matches, reasons


def _select_results(run: LabelledRun, dataset: str, seeds: list[int]) -> pd.DataFrame:
    return run.results[(run.results["dataset"] == dataset) & run.results["seed"].isin(seeds)]


def compare_runs(runs: list[LabelledRun]) -> ReportSummary:
    """Return a summary that compares each of `runs[1:]` with `runs[0]`."""
    base = runs[0]
    sentences, tables = [], []
    for other in runs[1:]:
        matches, reasons = match_datasets(base, other)
        labels = f"{base.label} and {other.label}"
        if not matches:
            sentences.append(
                f"{labels} cannot be paired: {format_list(reasons)}. Each is shown on its own."
            )
            continue
        view = load_view(base.directory)
        finding, table = view.describe_changes(matches, base.label, other.label)
        datasets = format_list(match.dataset for match in matches)
        sentences.append(f"{labels} have the same data and splits on {datasets}. {finding}")
        if reasons:
            sentences.append(f"Not paired: {format_list(reasons)}.")
        if table.rows:
            tables.append(table)
    return ReportSummary(QUESTION, sentences, tables)


def build_settings_table(runs: list[LabelledRun]) -> Table:
    """Return a table of the directory names of `runs`, and of every setting that differs."""
    manifests = [run.manifest for run in runs]
    # An older manifest has no learner defaults, and each default would show as a difference.
    if not all("learners" in manifest for manifest in manifests):
        manifests = [manifest | {"learners": {}} for manifest in manifests]
    settings_by_run = [_flatten_manifest(manifest) for manifest in manifests]
    rows = [["directory", *(run.directory.path.resolve().name for run in runs)]]
    for key in dict.fromkeys(key for settings in settings_by_run for key in settings):
        # Compare a dataset's or learner's settings only among the runs that include it.
        subject = key[:-1]
        comparable = [
            settings for settings in settings_by_run if not subject or subject in settings
        ]
        if len({settings.get(key) for settings in comparable}) > 1:
            values = [settings.get(key, MISSING_TEXT) for settings in settings_by_run]
            rows.append([" ".join(key), *values])
    header = ["", *(run.label for run in runs)]
    return Table(header, "l" * len(header), rows, "How the runs differ")


def _flatten_manifest(manifest: Manifest) -> dict[tuple[str, ...], str]:
    """Return the settings in `manifest` as text, keyed by (setting,) or (subject, setting)."""
    config = dict(manifest["config"])
    sources, learners = config.pop("datasets", []), config.pop("learners", [])
    entries: dict[tuple[str, ...], Any] = {("name",): manifest.get("name")}
    entries |= {(key,): value for key, value in config.items()}

    def add_entries(subject: str, value_text: str, details: Mapping[str, Any]) -> None:
        entries[subject,] = value_text
        entries.update({(subject, key): value for key, value in details.items()})

    source_by_dataset = dict(zip(manifest["datasets"], sources, strict=False))
    for name, metadata in manifest["datasets"].items():
        dataset_summary = {key: metadata.get(key) for key in ("rows", "positives")}
        dataset_summary |= {
            "sha256": metadata["sha256"][:_HASH_DIGITS],
            "live rules": metadata.get("live_rules"),
        }
        columns = {
            f"column {column['name']}": f"{column['role']}, {column.get('type')}"
            for column in metadata["columns"]
        }
        add_entries(
            f"dataset {name}",
            "present",
            source_by_dataset.get(name, {}) | dataset_summary | columns,
        )
    settings_by_learner = get_learner_settings(manifest)
    for spec in learners:
        plugin_hash = manifest.get("plugins", {}).get(spec["label"])
        add_entries(
            f"learner {spec['label']}",
            spec["name"],
            settings_by_learner[spec["label"]]
            | {"sha256": plugin_hash and plugin_hash[:_HASH_DIGITS]},
        )
    entries |= {
        ("commit",): describe_commit(manifest),
        ("code",): manifest.get("code_sha256", "")[:_HASH_DIGITS],
    }
    entries |= {(f"version of {name}",): version for name, version in manifest["versions"].items()}
    return {
        key: format_param(value) for key, value in entries.items() if value not in (None, {}, [])
    }
