"""Runs the eleven artifact checks. A check that lacks its input is skipped, never passed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from distbench.compiler.checks import file_checks, row_checks
from distbench.compiler.checks.file_checks import CheckOutcome
from distbench.compiler.checks.row_checks import ValidationSample
from distbench.compiler.extraction import extract_trees
from distbench.core.errors import InputError
from distbench.data.arguments import to_entity_codes, to_labels, to_weights
from distbench.evaluation.checks import describe_gini_shortfall
from distbench.evaluation.reference import read_scorecard_reference
from distbench.model.artifact.runtime import Artifact


@dataclass(frozen=True)
class ArtifactCheck:
    """The result of one validation check.

    Attributes
    ----------
    number : int
        From 1 to 11.
    name : str
        What the check verifies.
    status : {"passed", "failed", "skipped"}
        "skipped" if the check lacked its input.
    advisory : bool
        Whether a failure is reported without blocking the artifact.
    detail : str
        The measured values, or the cause of the failure or skip.
    """

    number: int
    name: str
    status: Literal["passed", "failed", "skipped"]
    advisory: bool
    detail: str

    @property
    def is_blocking(self) -> bool:
        """Whether the check is not advisory and either failed, or was required and skipped."""
        if self.advisory:
            return False
        return self.status == "failed" or (self.status == "skipped" and self.number >= 10)


def _check_outcomes(artifact: Artifact, sample: ValidationSample) -> CheckOutcome:
    """Check that outcome rates rise by band and that the Gini is near its recorded value.

    The rates alone can still rise after most of the discriminatory power is lost.
    """
    is_rising, detail = row_checks.check_rates_rise(artifact, sample)
    if sample.y is None:
        return is_rising, detail
    risk = artifact.direction * sample.score
    shortfall = describe_gini_shortfall(
        read_scorecard_reference(artifact), sample.y, risk, sample.weight
    )
    return (False, f"{detail} {shortfall}") if shortfall else (is_rising, detail)


_STRUCTURE_CHECK = "hash and structure"
_ROW_CHECKS: dict[str, Callable[[Artifact, ValidationSample], CheckOutcome]] = {
    "attribution adds up": row_checks.check_attribution,
    "agreement with the float model": row_checks.check_float_agreement,
    "every band gets volume": row_checks.check_band_volume,
    "outcome rates rise by band": _check_outcomes,
    "band edges are stable": row_checks.check_edge_stability,
    "reasons are stable": row_checks.check_reason_stability,
}
_FILE_CHECKS: dict[str, Callable[[Artifact], CheckOutcome]] = {
    "every feature has a reason text": file_checks.check_reason_texts,
    "monotone directions hold": file_checks.check_monotone,
    "beats the floor": file_checks.check_floor,
    "selection hygiene": file_checks.check_selection_hygiene,
}


def validate(
    document: Any,
    X: Any = None,
    y: Any = None,
    *,
    weight: Any = None,
    group: Any = None,
    float_model: Any = None,
    require_floor: bool = False,
    require_selection_hygiene: bool = False,
) -> list[ArtifactCheck]:
    """Run the eleven validation checks on an artifact.

    Parameters
    ----------
    document : dict or Artifact
        The artifact, or its parsed JSON. A malformed document fails check 1.
    X : DataFrame or array of shape (n_rows, n_features), optional
        Rows to score. Checks 2 to 7 are skipped without them.
    y : array of shape (n_rows,), optional
        Binary labels. Check 5 is skipped without them.
    weight : array of shape (n_rows,), optional
        Positive row weights.
    group : array of shape (n_rows,), optional
        Entity identifiers. The rows of one entity are not treated as independent.
    float_model : Trees, LightGBM booster or GradientBoostingClassifier, optional
        The reference for check 3. By default, the float leaves in the artifact's provenance.
    require_floor : bool
        Whether check 10, that the model outperforms the floor, is required rather than advisory.
    require_selection_hygiene : bool
        Whether check 11, that the selection used no leaked rows, is required rather than advisory.

    Returns
    -------
    list of ArtifactCheck
        One result per check, in order.

    Raises
    ------
    InputError
        If the rows are invalid, or `y`, `weight`, `group` or `float_model` is given without `X`.
    """
    row_arguments = {"y": y, "weight": weight, "group": group, "float_model": float_model}
    for name, value in row_arguments.items():
        if value is not None and X is None:
            raise InputError(f"`{name}` has no effect without the rows `X`.")
    try:
        artifact = Artifact.from_document(getattr(document, "document", document))
    except InputError as error:
        outcomes: list[CheckOutcome] = [(False, str(error))]
        outcomes += [(None, "The file failed check 1.")] * (len(_ROW_CHECKS) + len(_FILE_CHECKS))
    else:
        outcomes = [(True, f"The content matches the hash {artifact.hash[:12]}.")]
        if X is None or len(X) == 0:
            outcomes += [(None, "It needs rows of data.")] * len(_ROW_CHECKS)
        else:
            sample = _build_sample(artifact, X, y, weight, group, float_model)
            outcomes += [check(artifact, sample) for check in _ROW_CHECKS.values()]
        outcomes += [check(artifact) for check in _FILE_CHECKS.values()]
    advisory = {10: not require_floor, 11: not require_selection_hygiene}
    names = [_STRUCTURE_CHECK, *_ROW_CHECKS, *_FILE_CHECKS]
    return [
        ArtifactCheck(
            number,
            names[number - 1],
            "skipped" if passed is None else "passed" if passed else "failed",
            advisory.get(number, False),
            detail,
        )
        for number, (passed, detail) in enumerate(outcomes, 1)
    ]


def _build_sample(
    artifact: Artifact, X: Any, y: Any, weight: Any, group: Any, model: Any
) -> ValidationSample:
    columns = artifact.read_columns(X)
    frame, scored = columns.to_typed_frame(), artifact.score(columns)
    labels = None if y is None else to_labels(y, len(frame))
    weights, entities = to_weights(weight, len(frame)), to_entity_codes(group, len(frame))
    float_model = None
    if model is not None:
        float_model = extract_trees(model, X=X if hasattr(X, "columns") else columns.frame)
    scores, bands = scored["score"].to_numpy(), scored["band"].to_numpy() - 1
    return ValidationSample(frame, scores, bands, labels, weights, entities, float_model)
