"""Checks 2 to 7, which need rows of data."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd

from distbench.compiler.calibration import compute_shares_below, find_nearest_indices
from distbench.compiler.checks.file_checks import CheckOutcome
from distbench.compiler.document import DECIMALS
from distbench.compiler.nodes import restore_float_trees
from distbench.metrics.bootstrap import iter_resample_counts
from distbench.metrics.formatting import format_distinct
from distbench.model.artifact.runtime import Artifact, decide
from distbench.model.artifact.schema import MILLION, iter_splits
from distbench.model.scorers import Trees

MAX_EXPLAINED_ROWS = 300
MAX_FLOAT_ROWS = 10_000
FALSE_ALARM_RATE = 0.01  # probability that check 5 fails although the true rates rise
MIN_EDGE_ROWS = 500
EDGE_DRAWS = 30
MAX_EDGE_SHIFT = 0.05  # as a share of the rows
PERTURBATION_SHARE = 0.01
MIN_REASON_OVERLAP = 0.8


@dataclass(frozen=True, eq=False)
class ValidationSample:
    """The rows that the checks run on, with the artifact's score and band for each."""

    X: pd.DataFrame
    score: np.ndarray
    band: np.ndarray  # zero-based
    y: np.ndarray | None
    weight: np.ndarray
    group: np.ndarray | None
    float_model: Trees | None

    def sample_indices(self, max_count: int) -> np.ndarray:
        """Return up to `max_count` evenly spaced row indices."""
        return np.linspace(0, len(self.X) - 1, min(max_count, len(self.X))).astype(int)


def check_attribution(artifact: Artifact, sample: ValidationSample) -> CheckOutcome:
    """Check that the baseline plus the attributions equals the score."""
    indices = sample.sample_indices(MAX_EXPLAINED_ROWS)
    decisions = _explain_rows(artifact, sample.X.iloc[indices])
    totals = [
        decision["baseline"] + sum(decision["attribution"].values()) for decision in decisions
    ]
    if mismatch_count := int((sample.score[indices] != totals).sum()):
        count_text = f"{mismatch_count} of {len(indices)}"
        return False, f"Baseline plus attribution is not the score in {count_text} rows."
    return True, f"Baseline plus attribution is the score in all {len(indices)} rows tried."


def check_float_agreement(artifact: Artifact, sample: ValidationSample) -> CheckOutcome:
    """Check that the integer scores match the float model within the rounding error bound."""
    document = artifact.document
    model = sample.float_model
    if model is None:
        leaves = document["provenance"].get("float_leaves")
        if leaves is None:
            return None, "It needs the float model, and the provenance has no float leaves."
        count = len(document["trees"]) + sum(1 for _ in iter_splits(document["trees"]))
        if not isinstance(leaves, list) or [type(leaf) for leaf in leaves] != [float] * count:
            return False, f"The provenance does not hold a float for each of the {count} leaves."
        model = restore_float_trees(document["trees"], leaves, document["precision"])
    indices = sample.sample_indices(MAX_FLOAT_ROWS)
    X = sample.X.iloc[indices]
    if document["precision"] == "float32":
        numeric_inputs = _get_numeric_inputs(artifact, X)
        with np.errstate(over="ignore"):
            rounded = {name: values.astype(np.float32) for name, values in numeric_inputs.items()}
        X = _replace_columns(X, rounded)
    scale = document["scale"]
    # With `points`, the leaves were negated and calibrated before they were rounded.
    match document["provenance"].get("float_line", [scale, 0]):
        case [int(factor) | float(factor), int(start)]:
            error = np.abs(sample.score[indices] - start - factor * model.score(X)).max() / scale
        case _:
            return False, "The provenance's `float_line` is not a factor and a start."
    bound = len(document["trees"]) * (0.5 + abs(factor) * 10.0**-DECIMALS) / scale
    detail = (
        f"Log-odds differ by up to {error:.4f} in {len(indices):,} rows; the bound is {bound:.4f}."
    )
    return bool(error <= bound), detail


def check_band_volume(artifact: Artifact, sample: ValidationSample) -> CheckOutcome:
    """Check that every band contains at least one row."""
    count = len(artifact.document["bands"]["edges"]) + 1
    shares = np.bincount(sample.band, sample.weight, count) / sample.weight.sum()
    if len(empty := np.flatnonzero(shares == 0) + 1):
        return False, f"No row falls in band {', '.join(map(str, empty))}."
    return True, f"The smallest of {count} bands holds {shares.min():.1%} of the rows."


def check_rates_rise(artifact: Artifact, sample: ValidationSample) -> CheckOutcome:
    """Check that the outcome rate rises by band, with no statistically significant decrease."""
    if sample.y is None:
        return None, "It needs the outcome of each row."
    bands, band = np.unique(sample.band, return_inverse=True)
    if len(bands) < 2 or sample.y.all() or not sample.y.any():
        return None, "It needs rows in two bands, and both outcomes."
    weight = np.bincount(band, sample.weight)
    rate = np.bincount(band, sample.weight * sample.y) / weight
    low, high = np.triu_indices(len(bands), 1)
    pooled = (rate[low] * weight[low] + rate[high] * weight[high]) / (weight[low] + weight[high])
    # The variance of a band's rate under the null hypothesis that it equals `pooled`. Weights often
    # differ by class, so each class uses its own mean weight. The rows of one entity in a band
    # count as one row with their total weight.
    effective_weight = sample.weight
    if sample.group is not None:
        cluster = pd.factorize((sample.group * len(bands) + band) * 2 + sample.y)[0]
        effective_weight = np.bincount(cluster, sample.weight)[cluster]
    negative_weight, positive_weight = (
        np.average(effective_weight[mask], weights=sample.weight[mask])
        for mask in (~sample.y, sample.y)
    )
    variance = pooled * (1 - pooled) * ((1 - pooled) * positive_weight + pooled * negative_weight)
    standard_error = np.sqrt(variance * (1 / weight[low] + 1 / weight[high]))
    # A continuity correction of half an event, since small counts are far from normal.
    continuity_correction = positive_weight / 2 * (1 / weight[low] + 1 / weight[high])
    # A Bonferroni correction over all pairs of bands. The quantile is negative.
    quantile = NormalDist().inv_cdf(FALSE_ALARM_RATE / len(low))
    excess = rate[low] - rate[high] - continuity_correction + quantile * standard_error
    first, second = (low[excess.argmax()], high[excess.argmax()]) if excess.max() > 0 else (0, -1)
    is_rising = bool(rate[second] > rate[first])
    detail = (
        f"The rate is {rate[first]:.2%} in band {bands[first] + 1} "
        f"and {rate[second]:.2%} in band {bands[second] + 1}"
    )
    return is_rising, detail + (", and no dip is beyond chance." if is_rising else ".")


def check_edge_stability(artifact: Artifact, sample: ValidationSample) -> CheckOutcome:
    """Check how far the band edges move when recomputed on bootstrap resamples of the rows."""
    bands = artifact.bands
    if not bands["edges"]:
        return None, "The artifact has one band."
    if len(sample.score) < MIN_EDGE_ROWS:
        return None, f"It needs {MIN_EDGE_ROWS} rows: in fewer, chance alone moves the edges."
    distinct, ranks = np.unique(artifact.direction * sample.score, return_inverse=True)
    weight_shares = compute_shares_below(ranks, sample.weight)
    edge_shares = weight_shares[np.searchsorted(distinct, bands["edges"])]
    training_shares = np.array(bands["below_ppm"]) / MILLION
    shifts = []
    for block in iter_resample_counts(len(ranks), sample.group, EDGE_DRAWS, seed=0):
        for counts in block.T:
            resampled_shares = compute_shares_below(ranks, sample.weight * counts)
            edge_indices = find_nearest_indices(resampled_shares, training_shares)
            shifts.append(np.abs(weight_shares[edge_indices] - edge_shares))
    max_shift = np.mean(shifts, axis=0).max()
    shift_text, _ = format_distinct(max_shift, MAX_EDGE_SHIFT, 1, "%")
    detail = f"Edges move past up to {shift_text} of the rows; the limit is {MAX_EDGE_SHIFT:.0%}."
    return bool(max_shift <= MAX_EDGE_SHIFT), detail


def check_reason_stability(artifact: Artifact, sample: ValidationSample) -> CheckOutcome:
    """Check that the reasons mostly persist when the numeric inputs are perturbed.

    Each value other than a special code moves by `PERTURBATION_SHARE` of the smaller of its
    magnitude and its column's interdecile range.
    """
    X = sample.X.iloc[sample.sample_indices(MAX_EXPLAINED_ROWS)]
    rng, perturbed = np.random.default_rng(0), {}
    for name, values in _get_numeric_inputs(artifact, X).items():
        is_regular = ~np.isin(values, artifact.contract.inputs[name].spelling.special)
        finite = values[np.isfinite(values) & is_regular]
        spread = np.ptp(np.quantile(finite, [0.1, 0.9])) if len(finite) else 0.0
        step = PERTURBATION_SHARE * np.minimum(np.abs(values), spread) * is_regular
        perturbed[name] = values + step * rng.choice([-1, 1], len(values))
    before = _list_reason_features(artifact, X)
    after = _list_reason_features(artifact, _replace_columns(X, perturbed))
    overlaps = [
        len(a & b) / max(len(a), len(b)) for a, b in zip(before, after, strict=True) if a or b
    ]
    if not perturbed or not overlaps:
        return None, "It needs a numeric feature, and rows that have reasons."
    share_text, _ = format_distinct(float(np.mean(overlaps)), MIN_REASON_OVERLAP, 1, "%")
    detail = f"{share_text} of the reasons stay; the limit is {MIN_REASON_OVERLAP:.0%}."
    return bool(np.mean(overlaps) >= MIN_REASON_OVERLAP), detail


def _list_reason_features(artifact: Artifact, X: pd.DataFrame) -> list[set[str]]:
    """Return, for each row of `X`, the features of its reasons."""
    decisions = _explain_rows(artifact, X)
    return [{reason["feature"] for reason in decision["reasons"]} for decision in decisions]


def _get_numeric_inputs(artifact: Artifact, X: pd.DataFrame) -> dict[str, np.ndarray]:
    """Return the inputs of kind "number". Booleans can be neither rounded nor perturbed."""
    inputs = artifact.contract.inputs.values()
    return {spec.name: X[spec.name].to_numpy() for spec in inputs if spec.kind == "number"}


def _replace_columns(X: pd.DataFrame, columns: dict[str, np.ndarray]) -> pd.DataFrame:
    result = X.copy(deep=False)
    for name, values in columns.items():
        result[name] = values
    return result


def _explain_rows(artifact: Artifact, X: pd.DataFrame) -> list[dict[str, Any]]:
    rows = X[list(artifact.inputs)].to_dict("records") or [{}] * len(X)
    return [decide(artifact, row, explain=True) for row in rows]
