"""Presents a run's manifest in the report: data, config, commit and versions."""

import json

from distbench.report.formatting import format_count
from distbench.report.render.blocks import Block, BulletList, CodeBlock, Details, Section, Table
from distbench.tracking.manifest import Manifest


def describe_commit(manifest: Manifest) -> str:
    """Return the abbreviated Git commit of `manifest`, noting uncommitted changes."""
    git = manifest["git"]
    return (git["sha"] or "unknown")[:10] + (" with changes" if git["dirty"] else "")


def format_byline(manifest: Manifest) -> str:
    """Return the run's name, study, dataset and seed counts, and date on one line."""
    counts = (
        format_count(len(manifest["datasets"]), "dataset"),
        format_count(len(manifest["seeds"]), "seed"),
    )
    parts = [manifest.get("name"), f"{manifest['study']} study", *counts, manifest["created"][:10]]
    return " · ".join(filter(None, parts))


def build_warning_blocks(manifest: Manifest) -> list[Block]:
    """Return the warnings and dataset notes of `manifest`, collapsed if there are over four."""
    notes = [
        f"{name}: {note}"
        for name, metadata in manifest["datasets"].items()
        for note in metadata.get("notes", ())
    ]
    lines = list(dict.fromkeys([*manifest["warnings"], *notes]))
    if not lines:
        return []
    title = f"{format_count(len(lines), 'note')} on the data"
    return [Details(title, [BulletList(lines)], open=len(lines) <= 4)]


def build_manifest_section(manifest: Manifest) -> Section:
    """Return the Manifest section: the run's identity, its datasets and `manifest` as JSON."""
    dataset_rows = [
        [
            name,
            f"{metadata['rows']:,}",
            f"{metadata['positives']:,}",
            f"{metadata['positives'] / metadata['rows']:.2%}",
            metadata["sha256"][:16],
        ]
        for name, metadata in manifest["datasets"].items()
    ]
    commit, seeds = describe_commit(manifest), ", ".join(map(str, manifest["seeds"]))
    description = (
        f"Run {manifest['run_id']} of {manifest['created']}, at commit {commit}, with seeds "
        f"{seeds}. To check it, run: distbench reproduce manifest.json"
    )
    # `artifacts` includes the hash of this page, so the page cannot contain it.
    displayed_manifest = {key: value for key, value in manifest.items() if key != "artifacts"}
    manifest_json = CodeBlock(json.dumps(displayed_manifest, indent=1, ensure_ascii=False))
    table = Table(
        ["Dataset", "Rows", "Positives", "Base rate", "SHA-256 begins"], "lrrrr", dataset_rows
    )
    return Section(
        "Manifest", [description, table, Details("Config, versions and hardware", [manifest_json])]
    )
