"""Evaluates the artifact, the ceiling and the floor on the Report partition."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from distbench.compiler.checks.validate import ArtifactCheck, validate
from distbench.compiler.document import add_document_hash, round_metric
from distbench.data.dataset import Dataset, Rows
from distbench.data.splits import RowSplit, count_repeated_rows
from distbench.engine.seeds import derive_seed
from distbench.evaluation.decisions import compute_decisions
from distbench.evaluation.groups import build_group_table
from distbench.metrics.bootstrap import (
    bootstrap_smoothed_gini,
    compute_percentile_interval,
    compute_ratio_interval,
)
from distbench.metrics.discrimination import compute_brier_score, compute_gini, compute_ks
from distbench.metrics.incumbent import fit_risk_transform
from distbench.model.artifact.cutoffs import build_band_table, build_cutoff_table
from distbench.model.artifact.runtime import Artifact
from distbench.studies.whitebox.fitting.ceiling import CeilingPredictor
from distbench.studies.whitebox.partitions import BEFORE_REPORT, SelectionDesign
from distbench.studies.whitebox.steps import get_score_column, make_guard

BOOTSTRAP_DRAWS = 500


@dataclass(frozen=True, eq=False)
class ReportEvaluation:
    """The results on Report. `document` is the artifact with `metrics` in its provenance."""

    metrics: dict[str, Any]
    document: dict[str, Any] = field(repr=False)
    bands: pd.DataFrame = field(repr=False)
    cutoffs: pd.DataFrame = field(repr=False)
    checks: list[ArtifactCheck] = field(repr=False)
    scorecard: pd.DataFrame | None = field(repr=False)
    floor: dict[str, Any] | None = field(repr=False)  # the floor's document, with its metrics
    incumbents: pd.DataFrame = field(repr=False)
    groups: pd.DataFrame = field(repr=False)  # metrics by protected group


def evaluate_on_report(
    dataset: Dataset,
    design: SelectionDesign,
    document: dict[str, Any] | None,
    ceiling: CeilingPredictor | str,
    floor: dict[str, Any] | float,
) -> ReportEvaluation | None:
    """Evaluate the artifact `document` on Report. Return None if `document` is None.

    `ceiling` is a fitted model or the name of a column of predictions. `floor` is an artifact
    document or a champion model's Gini.
    """
    if document is None:
        return None
    rows = make_guard(dataset, design).rows("report")
    artifact = Artifact.from_document(document)
    scored = _score_as_risk(artifact, rows)
    probabilities = (
        get_score_column(dataset, design, ceiling, "report")
        if isinstance(ceiling, str)
        else ceiling.predict_probabilities(rows.X)
    )
    references: dict[str, pd.DataFrame | float] = {
        "ceiling": pd.DataFrame({"score": probabilities, "probability": probabilities})
    }
    if isinstance(floor, float):
        references["floor"], floor_lines = floor, None
    else:
        floor_artifact = Artifact.from_document(floor)
        references["floor"] = _score_as_risk(floor_artifact, rows)
        floor_lines = floor_artifact.line_count
    seed = derive_seed(design.seed, "intervals")
    metrics: dict[str, Any] = {
        name: round_metric(value)
        for name, value in _compute_report_metrics(rows, scored, references, seed).items()
    }
    incumbent_risks = {
        name: _compute_incumbent_risk(dataset, design, name)
        for name in dataset.incumbents
        if name != ceiling
    }
    incumbents = _build_incumbent_table(rows, scored["score"].to_numpy(), incumbent_risks, seed)
    if incumbent_risks:
        best = incumbents.loc[incumbents["gini"].idxmax()]
        metrics |= {"incumbent": best["incumbent"], "incumbent_gini": round_metric(best["gini"])}
    scorecard_table = None if artifact.tables.deep_trees else artifact.to_scorecard()
    metrics |= {"lines": artifact.line_count, "floor_lines": floor_lines}
    metrics |= count_partition_rows(dataset, design, with_report=True)
    metrics["repeated_rows"] = count_repeated_rows(dataset, [RowSplit(design.partitions.parts)])[0]
    document = _add_report_metrics(document, {"draws": BOOTSTRAP_DRAWS, **metrics})
    floor_metrics = {name: metrics[f"floor_{name}"] for name in ("gini", "ks", "brier", "lines")}
    band_outcomes = _build_band_outcomes(rows, scored, len(document["bands"]["edges"]) + 1)
    artifact_scores = artifact.direction * scored["score"].to_numpy()
    return ReportEvaluation(
        metrics={**metrics, "artifact_hash": document["hash"]},
        document=document,
        bands=build_band_table(artifact).merge(band_outcomes),
        cutoffs=build_cutoff_table(artifact, artifact_scores, rows.y, rows.weight),
        checks=validate(document, rows.X, rows.y, weight=rows.weight, group=rows.group),
        scorecard=scorecard_table,
        floor=None if isinstance(floor, float) else _add_report_metrics(floor, floor_metrics),
        incumbents=incumbents,
        groups=_build_group_table(dataset, design, artifact, rows),
    )


def _score_as_risk(artifact: Artifact, rows: Rows) -> pd.DataFrame:
    """Return the batch scores of `rows`, with `score` negated if higher means safer."""
    scored = artifact.score(rows.X)
    return scored.assign(score=artifact.direction * scored["score"])


def _add_report_metrics(document: dict[str, Any], metrics: Mapping[str, Any]) -> dict[str, Any]:
    """Return `document` rehashed, with `metrics` and one more Report read in its provenance."""
    provenance = document["provenance"]
    report_record = {"reads": provenance["report"]["reads"] + 1, **metrics}
    return add_document_hash({**document, "provenance": {**provenance, "report": report_record}})


def count_partition_rows(
    dataset: Dataset, design: SelectionDesign, with_report: bool
) -> dict[str, int]:
    """Return each partition's row and event counts; Report's events only if `with_report`."""
    counts = {}
    for name, index in design.partitions.parts.items():
        counts[f"{name}_rows"] = len(index)
        if with_report or name != "report":
            counts[f"{name}_events"] = int(dataset.y[index].sum())
    return counts


def _compute_report_metrics(
    rows: Rows, scored: pd.DataFrame, references: Mapping[str, pd.DataFrame | float], seed: int
) -> dict[str, float | None]:
    """Return the metrics of the artifact and of `references`, with paired bootstrap intervals.

    A reference is a frame of scores and probabilities, or a Gini alone.
    """
    y, weight, score = rows.y, rows.weight, scored["score"].to_numpy()
    frames = {name: frame for name, frame in references.items() if isinstance(frame, pd.DataFrame)}
    reference_scores = {name: frame["score"].to_numpy() for name, frame in frames.items()}
    model_draws, *other_draws = bootstrap_smoothed_gini(
        y, [score, *reference_scores.values()], weight, rows.group, draws=BOOTSTRAP_DRAWS, seed=seed
    )
    reference_draws = dict(zip(reference_scores, other_draws, strict=True))
    model_gini = compute_gini(y, score, weight)
    low, high = compute_percentile_interval(model_draws)
    metrics: dict[str, float | None] = {
        "gini": model_gini,
        "gini_low": low,
        "gini_high": high,
        "ks": compute_ks(y, score, weight),
        "brier": compute_brier_score(y, scored["probability"].to_numpy(), weight),
        "band_gini": compute_gini(y, scored["band"].to_numpy(), weight),
    }
    for name, ratio in (("ceiling", "retention_pct"), ("floor", "floor_ratio_pct")):
        reference, ks, brier = references[name], None, None
        if isinstance(reference, pd.DataFrame):
            reference_gini = compute_gini(y, reference_scores[name], weight)
            ks = compute_ks(y, reference_scores[name], weight)
            brier = compute_brier_score(y, reference["probability"].to_numpy(), weight)
        else:
            reference_gini = float(reference)
        metrics |= {f"{name}_gini": reference_gini, f"{name}_ks": ks, f"{name}_brier": brier}
        metrics[ratio] = 100 * model_gini / reference_gini if reference_gini > 0 else None
        metrics[f"{ratio}_low"], metrics[f"{ratio}_high"] = compute_ratio_interval(
            model_draws, reference_draws.get(name, reference_gini)
        )
    return metrics


def _compute_incumbent_risk(
    dataset: Dataset, design: SelectionDesign, column: str
) -> tuple[np.ndarray, bool]:
    """Return the risk of incumbent `column` on Report, and whether its higher scores are safer.

    The direction and the rank of missing scores are fitted on Fit ∪ Select.
    """
    rows = make_guard(dataset.drop_features(), design).rows(*BEFORE_REPORT)
    training_scores = get_score_column(dataset, design, column, *BEFORE_REPORT).astype(float)
    transform = fit_risk_transform(training_scores, rows.y, rows.weight)
    report_scores = get_score_column(dataset, design, column, "report").astype(float)
    return transform.to_risk(report_scores), transform.higher_is_safer


def _build_incumbent_table(
    rows: Rows, score: np.ndarray, incumbent_risks: Mapping[str, tuple[np.ndarray, bool]], seed: int
) -> pd.DataFrame:
    """Return each incumbent's metrics, and the artifact's Gini minus the incumbent's as `lead`."""
    if not incumbent_risks:
        return pd.DataFrame()
    y, weight, scores = rows.y, rows.weight, [risk for risk, _ in incumbent_risks.values()]
    model_draws, *reference_draws = bootstrap_smoothed_gini(
        y, [score, *scores], weight, rows.group, draws=BOOTSTRAP_DRAWS, seed=seed
    )
    table_rows = []
    for (name, (incumbent_risk, higher_is_safer)), draws in zip(
        incumbent_risks.items(), reference_draws, strict=True
    ):
        incumbent_gini = compute_gini(y, incumbent_risk, weight)
        lead = (
            compute_gini(y, score, weight) - incumbent_gini,
            *compute_percentile_interval(model_draws - draws),
        )
        table_rows.append(
            (
                name,
                higher_is_safer,
                incumbent_gini,
                *compute_percentile_interval(draws),
                compute_ks(y, incumbent_risk, weight),
                *lead,
            )
        )
    metric_names = ["gini", "gini_low", "gini_high", "ks", "lead", "lead_low", "lead_high"]
    return pd.DataFrame(table_rows, columns=["incumbent", "higher_is_safer", *metric_names])


def _build_group_table(
    dataset: Dataset, design: SelectionDesign, artifact: Artifact, rows: Rows
) -> pd.DataFrame:
    if not dataset.protected:
        return pd.DataFrame()
    artifact_decisions = compute_decisions(artifact, artifact.read_columns(rows.X))
    return build_group_table(
        dataset,
        design.partitions.report,
        artifact_decisions.flagged,
        artifact_decisions.probability,
    )


def _build_band_outcomes(rows: Rows, scored: pd.DataFrame, band_count: int) -> pd.DataFrame:
    """Return the row count, event count, and predicted and observed rate of each band."""

    def sum_by_band(values: Any) -> np.ndarray:
        return np.bincount(scored["band"] - 1, values, band_count)

    band_weights = sum_by_band(rows.weight)
    with np.errstate(invalid="ignore"):
        return pd.DataFrame(
            {
                "band": np.arange(1, band_count + 1),
                "rows": sum_by_band(None),
                "events": sum_by_band(rows.y).astype(int),
                "predicted": sum_by_band(rows.weight * scored["probability"]) / band_weights,
                "observed": sum_by_band(rows.weight * rows.y) / band_weights,
            }
        )
