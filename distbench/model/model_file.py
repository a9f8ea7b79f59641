"""Loads and scores model files of either kind. A file is JSON, so loading executes no code.

Loading a whitebox artifact and calling `decide` on it need only the standard library.
"""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from distbench.core.errors import InputError
from distbench.core.staging import open_local_copy
from distbench.core.storage import to_path
from distbench.model.artifact import schema
from distbench.model.artifact.runtime import Artifact
from distbench.model.json_file import read_json
from distbench.model.protocol import SavedModel

if TYPE_CHECKING:
    import pandas as pd


def load_model(path: str | Path) -> SavedModel:
    """Load a model file, verifying its hash and structure.

    Parameters
    ----------
    path : str or pathlib.Path
        The path or URI of a JSON model file, or of a `.sql` file with rules as one SQL condition.

    Returns
    -------
    SavedModel
        A rule model or a whitebox artifact.

    Raises
    ------
    InputError
        If the file is unreadable, malformed, modified since it was saved, or of an unsupported
        format version.
    RunError
        If the object store fails.
    """
    path = to_path(path, "The model path")
    if path.suffix.lower() == ".sql":
        from distbench.model.rule_parser.parser import read_rules

        with open_local_copy(path) as local_path:
            return read_rules(local_path)
    document = read_json(path, "model file")
    if document.get("format") == schema.FORMAT:
        return Artifact.from_document(document)
    from distbench.model.rule_model import FORMAT, RuleModel

    if document.get("format") != FORMAT:
        raise InputError(f"{path} is not a distbench model file.")
    return RuleModel.from_document(document)


def score_batch(
    model: SavedModel, frame: pd.DataFrame, reasons: bool = False, allow_unusual: bool = False
) -> pd.DataFrame:
    """Score each row of a table, and validate the batch against the training profile.

    Parameters
    ----------
    model : SavedModel or RuleSet
        A rule model or whitebox artifact, as `load_model` returns it.
    frame : pandas.DataFrame
        The rows. Columns are matched by name, and only those in `model.inputs` are needed. An
        artifact also accepts an array with the training columns in their original order.
    reasons : bool, default False
        Whether to add the reason columns.
    allow_unusual : bool, default False
        Whether a failed batch validation is a warning instead of an error.

    Returns
    -------
    pandas.DataFrame
        On the index of `frame`: `score` and `alert` for a rule model; `score`, `probability_ppm`,
        `probability` and `band` for an artifact.

    Raises
    ------
    InputError
        If `model` is not a model, an input column is absent, or a value cannot be parsed. Also,
        without `allow_unusual`, if an input is blank, rescaled or recoded beyond what its training
        profile explains.
    """
    from distbench.model.batch_validation.validator import BatchValidator

    model = to_saved_model(model)
    columns, validator = model.read_columns(frame), BatchValidator(model.contract)
    scores = model.score(columns)
    validator.add_rows(columns, is_whole_batch=True)
    for message in [*validator.finalize_messages(allow_unusual), *list_fold_warnings(model)]:
        warnings.warn(message, stacklevel=2)
    return scores.assign(**model.compute_reasons(columns)) if reasons else scores


def decide(model: SavedModel, row: Mapping[str, Any], explain: bool = False) -> dict[str, Any]:
    """Score one row.

    Parameters
    ----------
    model : SavedModel or RuleSet
        A rule model or whitebox artifact, as `load_model` returns it.
    row : Mapping
        The values by column name, with None for a missing value. An artifact also accepts a
        sequence in the order of the training columns.
    explain : bool, default False
        Whether to add `reasons`, and for an artifact also `baseline` and `attribution`.

    Returns
    -------
    dict
        The outputs of `score_batch` for this row.

    Raises
    ------
    InputError
        If `model` is not a model, an input is absent from `row`, or a value cannot be parsed.
    """
    return to_saved_model(model).decide(row, explain)


def list_fold_warnings(model: SavedModel) -> list[str]:
    """Return a warning if `model` was fitted on one cross-validation fold, else nothing."""
    if not model.is_fold_model:
        return []
    return ["This is one fold's model. `distbench.ship` makes the one to use."]


def to_saved_model(model: Any) -> SavedModel:
    """Return `model`, wrapping a bare `RuleSet`. Raises InputError for any other type."""
    if hasattr(model, "contract"):  # `isinstance` on the protocol is too slow for `decide`
        return model
    from distbench.model.rule_model import RuleModel
    from distbench.model.scorers import RuleSet

    if isinstance(model, RuleSet):
        return RuleModel(model, 1.0)
    raise InputError(f"Pass a model from `load_model` or `ship`, not a {type(model).__name__}.")
