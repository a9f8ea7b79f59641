"""The band table and the cut-off table of an artifact."""

import numpy as np
import pandas as pd

from distbench.model.artifact.runtime import Artifact

MAX_CUTOFFS = 1_000


def build_band_table(artifact: Artifact) -> pd.DataFrame:
    """Return each `band` with its inclusive range `score_from` to `score_to`; NA is an open end."""
    edges = artifact.document["bands"]["edges"]
    safest, riskiest = [None, *edges], [*(edge - artifact.direction for edge in edges), None]
    low, high = (safest, riskiest)[:: artifact.direction]
    ends = pd.DataFrame({"score_from": low, "score_to": high}, dtype="Int64")
    return ends.assign(band=range(1, len(ends) + 1))[["band", *ends]]


def build_cutoff_table(
    artifact: Artifact, score: np.ndarray, y: np.ndarray, weight: np.ndarray
) -> pd.DataFrame:
    """Return the effect of approving each distinct `score` and all safer ones, safest first.

    `y` is 1 for a bad, and `weight` is each row's weight. `approval_rate` is a share of all rows,
    `bad_rate` of the approved rows, and `bads_avoided` of all bads. At most `MAX_CUTOFFS` scores
    are listed, evenly spaced by rank.
    """
    risks, risk_indices = np.unique(artifact.direction * np.asarray(score), return_inverse=True)
    approved, bads = (
        np.bincount(risk_indices, row_weight).cumsum() for row_weight in (weight, weight * y)
    )
    table = pd.DataFrame(
        {
            "score": artifact.direction * risks,
            "approval_rate": approved / approved[-1],
            "bad_rate": bads / approved,
            "bads_avoided": 1 - bads / bads[-1] if bads[-1] else np.nan,
        }
    )
    selected_indices = (
        np.linspace(0, len(table) - 1, min(len(table), MAX_CUTOFFS)).round().astype(int)
    )
    return table.iloc[selected_indices].reset_index(drop=True)
