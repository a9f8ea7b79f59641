"""Refits a model's threshold or calibration on new rows, leaving its scores unchanged."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from distbench.evaluation.decisions import MEASURED_KEY, build_measured_record
from distbench.evaluation.metric_sums import (
    CASES,
    LABELLED,
    POSITIVE,
    SQUARES,
    SUMS_SHAPE,
    KeyedSums,
)
from distbench.metrics.operating_point import find_threshold
from distbench.model.artifact.batch import calibrate_scores
from distbench.model.artifact.runtime import Artifact
from distbench.model.artifact.schema import MILLION, to_risk_scale
from distbench.model.canonical import compute_document_hash
from distbench.model.protocol import SavedModel
from distbench.model.rule_model import RuleModel

_MAX_SHIFT = 15.0  # in log-odds; beyond the range of a table in parts per million


def recompute_threshold(
    model: RuleModel,
    scores: KeyedSums,
    rate: float,
    daily: Mapping[str, float],
    parent: dict[str, Any],
) -> RuleModel | None:
    """Return `model` with a threshold that flags at most `rate` of `scores`, or None if none does.

    The original model's metrics are dropped. `daily` is empty, or holds the `cases` per day and the
    `span` of one date in days. `parent` is recorded as the provenance.
    """
    distinct_scores, sums = scores.get_sorted()
    new_threshold = find_threshold(distinct_scores, rate, sums[..., 0].sum(axis=1))
    if new_threshold is None:
        return None
    counts = np.zeros(SUMS_SHAPE)
    is_flagged = distinct_scores >= new_threshold
    is_passed = distinct_scores < new_threshold
    counts[..., [CASES, SQUARES]] = [sums[is_passed].sum(axis=0), sums[is_flagged].sum(axis=0)]
    measured = build_measured_record(counts, scores)
    if daily:
        measured["alerts_a_day"] = round(measured["alert_rate"]["value"] * daily["cases"], 6)
        measured["days_a_date"] = daily["span"]
    metadata = {key: value for key, value in model.metadata.items() if key != "cross_validated"}
    metadata |= {MEASURED_KEY: measured, "parent": parent | {"threshold": model.threshold}}
    return replace(model, threshold=new_threshold, metadata=metadata)


def recompute_calibration(
    artifact: SavedModel, scores: KeyedSums, parent: dict[str, Any]
) -> Artifact:
    """Return `artifact` with its log-odds shifted to match the positive rate in `scores`.

    `parent` is recorded as the provenance.
    """
    from scipy.optimize import brentq
    from scipy.special import expit, logit

    document = artifact.document
    table = document["calibration"]
    distinct_scores, sums = scores.get_sorted()
    labelled_cases = sums[:, LABELLED, 0].sum(axis=1)
    observed_positives = sums[:, POSITIVE, 0].sum()
    log_odds = logit(np.clip(table["ppm"], 1, MILLION - 1) / MILLION)

    def shift_table(shift: float) -> dict[str, Any]:
        ppm = (MILLION * expit(log_odds + shift)).round().clip(1, MILLION - 1)
        return table | {"ppm": ppm.astype(int).tolist()}

    def compute_excess_positives(shift: float) -> float:
        by_risk = to_risk_scale(shift_table(shift), "scores", artifact.direction)
        expected_positives = labelled_cases @ calibrate_scores(by_risk, distinct_scores) / MILLION
        return expected_positives - observed_positives

    shift = round(brentq(compute_excess_positives, -_MAX_SHIFT, _MAX_SHIFT, xtol=1e-6), 5)
    provenance = document["provenance"] | {"parent": parent | {"shift": shift}}
    if "report" in provenance:  # only the Brier score depends on the probabilities
        provenance["report"] = provenance["report"] | {"brier": None}
    body = document | {"calibration": shift_table(shift), "provenance": provenance}
    if points := document.get("points"):  # the base score now corresponds to different odds
        body["points"] = points | {"odds": float(f"{points['odds'] * np.exp(-shift):.6g}")}
    return Artifact.from_document(body | {"hash": compute_document_hash(body)})
