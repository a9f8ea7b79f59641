"""The `validate` operation: runs the eleven checks on an artifact file and optional data."""

from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from distbench.compiler.checks.validate import ArtifactCheck, validate
from distbench.core.errors import InputError
from distbench.core.values import match_column_names, to_level
from distbench.data.read.column_names import find_target
from distbench.data.roles.assign import to_dataset
from distbench.data.source import Source
from distbench.model.artifact.runtime import Artifact
from distbench.model.inputs import Contract
from distbench.model.json_file import read_json
from distbench.model.rule_model import FORMAT as RULE_FORMAT
from distbench.workflow.batch_reading import read_by_contract


def validate_file(
    model: Path,
    source: Source | None,
    *,
    require_floor: bool = False,
    require_selection_hygiene: bool = False,
) -> list[ArtifactCheck]:
    """Return the checks of the artifact file `model`, using the rows of `source` if given.

    The keywords are those of `validate`. Raises InputError if `model` is a rule model.
    """
    document = read_json(model, "model file")
    if document.get("format") == RULE_FORMAT:
        raise InputError(f"{model} is a rule model, which has no checks. Use `distbench evaluate`.")
    options: dict[str, Any] = {
        "require_floor": require_floor,
        "require_selection_hygiene": require_selection_hygiene,
    }
    checks = validate(document, **options)
    if source is None or source.path is None or checks[0].status == "failed":
        return checks
    contract = Artifact.from_document(document).contract
    chunks = list(read_by_contract(contract, source.path, source, []))
    frame = pd.concat(chunk.columns.to_typed_frame() for chunk in chunks)
    raw_frame = pd.concat(chunk.frame for chunk in chunks)
    raw_table = pa.Table.from_pandas(raw_frame, preserve_index=False)
    if source.target is None:
        source = _apply_recorded_roles(source, contract, raw_table)
    if source.target is None:
        return validate(document, frame, **options)
    labelled_frame = raw_table.to_pandas(ignore_metadata=True, integer_object_nulls=True)
    for name, column in frame.items():
        labelled_frame[contract.resolve_column(str(name), labelled_frame)] = column
    recorded_target = contract.keys.get("target")
    if source.positive is None and find_target(source, list(labelled_frame)) == recorded_target:
        source = source.model_copy(update={"positive": tuple(contract.keys["positive"])})
    dataset = to_dataset(labelled_frame, source)
    options |= {"weight": dataset.weight, "group": dataset.group}
    return validate(document, frame.take(dataset.row), dataset.y, **options)


def _apply_recorded_roles(source: Source, contract: Contract, table: pa.Table) -> Source:
    """Return `source` with the model's target, weight and group, where `table` has those columns.

    It is unchanged if `table` has fewer than two labels, which check 5 needs. Rows without a label
    are dropped, as new rows may have no outcome yet.
    """
    columns = {
        role: names[0]
        for role in ("target", "weight", "group")
        if (name := contract.keys.get(role))
        and (names := match_column_names(name, table.column_names))
    }
    if "target" not in columns:
        return source
    labels = set(map(to_level, table[columns["target"]].unique().to_pylist())) - {None}
    if len(labels) < 2:
        return source
    roles: dict[str, Any] = {
        role: name for role, name in columns.items() if getattr(source, role) is None
    }
    if source.positive is None:
        roles["positive"] = tuple(contract.keys["positive"])
    return source.model_copy(update=roles | {"drop_unlabelled": True})
