"""Exports a model of either kind as a scoring query."""

import warnings

from distbench.export.sql.artifact import render_artifact_query
from distbench.export.sql.rules import render_rule_query
from distbench.model.artifact.runtime import Artifact
from distbench.model.model_file import list_fold_warnings, to_saved_model
from distbench.model.protocol import SavedModel
from distbench.model.rule_model import RuleModel


def to_sql(model: SavedModel, table: str, dialect: str | None = None, reasons: bool = False) -> str:
    """Return a SQL query that computes the outputs of `score_batch`.

    Parameters
    ----------
    model : SavedModel or RuleSet
        A rule model or whitebox artifact, as `load_model` returns it.
    table : str
        The table to score, as `table` or `schema.table`.
    dialect : str, optional
        "sqlite", "duckdb", "postgres", "spark", "bigquery" or "snowflake". By default the query
        runs in both SQLite and DuckDB.
    reasons : bool, default False
        Whether to add the reason columns.

    Returns
    -------
    str
        A query that selects the outputs, prefixed with `distbench_`, then the columns of `table`.

    Raises
    ------
    InputError
        If `model` is not a model, `dialect` is unknown, a name cannot be quoted, or `reasons` is
        set for a rule model with more than 1,000 conditions.
    """
    model = to_saved_model(model)
    for message in list_fold_warnings(model):
        warnings.warn(message, stacklevel=2)
    return render_model_query(model, table, dialect, reasons)


def render_model_query(
    model: SavedModel, table: str, dialect: str | None = None, reasons: bool = False
) -> str:
    """Return the query of `to_sql`, without its warning about a fold's model."""
    if isinstance(model, RuleModel):
        return render_rule_query(model, table, dialect, reasons)
    assert isinstance(model, Artifact)
    return render_artifact_query(model, table, dialect, reasons)
