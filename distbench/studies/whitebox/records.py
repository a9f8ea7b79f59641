"""The schemas of a `results` row and of an artifact's provenance."""

from typing import Any, Literal, NotRequired, TypedDict

from distbench.core.status import Status


class WhiteboxResultRow(TypedDict, total=False):
    """The columns of `results`, which are present even if no seed succeeded."""

    seed: int
    status: Status
    error: str
    alpha: float
    trees: int | None
    depth: int | None
    max_lines: int | None
    pairs: bool | None
    monotone: bool | None
    lines: int | None
    floor_lines: int | None
    gini: float
    ceiling_gini: float
    floor_gini: float
    incumbent: str
    incumbent_gini: float
    retention_pct: float
    retention_pct_low: float
    retention_pct_high: float
    floor_ratio_pct: float
    floor_ratio_pct_low: float
    floor_ratio_pct_high: float
    gini_low: float
    gini_high: float
    band_gini: float
    select_gini: float
    select_floor_gini: float
    ks: float
    brier: float
    ceiling_ks: float
    ceiling_brier: float
    floor_ks: float
    floor_brier: float
    repeated_rows: int | None
    left_out: int | None
    fit_rows: int | None
    fit_events: int | None
    select_rows: int | None
    select_events: int | None
    report_rows: int | None
    report_events: int | None
    split: str
    selection: str
    artifact_hash: str
    model: str
    floor_model: str
    seconds: float


class FloorGate(TypedDict):
    """The comparison of the selected configuration with the floor, on held-out rows."""

    kind: Literal["champion", "woe"]
    select_gini: float | None
    passed: bool
    allow_below_floor: bool
    too_many_lines: NotRequired[int]  # line count of a better floor that exceeds `max_lines`


class SoftTargetRecord(TypedDict, total=False):
    """Whether soft targets were used, and how they were computed."""

    used: bool
    cross_fitted: bool | Literal["asserted"]
    fits: int


class Provenance(TypedDict, total=False):
    """How an artifact was produced. Outside the study, only some of the keys are recorded."""

    seed: int
    parts: dict[str, Any]
    ceiling: dict[str, Any]
    soft_targets: SoftTargetRecord
    selection: dict[str, Any]
    floor: FloorGate
    report: dict[str, Any]
