"""The interface that rule models and whitebox artifacts share. Standard library only."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, Protocol, runtime_checkable

from distbench.model.inputs import Contract

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd

    from distbench.model.columns import Columns

type ModelKind = Literal["rules", "scorecard"]


@runtime_checkable
class SavedModel(Protocol):
    """The content of a model file: a `RuleModel` or an `Artifact`."""

    @property
    def kind(self) -> ModelKind:
        """The model family: "rules" for a rule model, "scorecard" for a whitebox artifact."""

    @property
    def document(self) -> dict[str, Any]:
        """The JSON document of the model file."""

    @property
    def hash(self) -> str:
        """The SHA-256 of `document`, excluding its `hash` key."""

    @property
    def inputs(self) -> dict[str, str]:
        """The type of each input column, "numeric" or "categorical", by name."""

    @property
    def contract(self) -> Contract:
        """The value format and training profile of each input column."""

    @property
    def direction(self) -> int:
        """1 if a higher score is riskier, and -1 if it is safer."""

    @property
    def has_alerts(self) -> bool:
        """Whether the outputs include `alert`. Otherwise they include `probability` and `band`."""

    @property
    def is_fold_model(self) -> bool:
        """Whether the model was fitted on one cross-validation fold rather than by `ship`."""

    @property
    def uses_live_rules(self) -> bool:
        """Whether the model was fitted to complement the rules that are in production."""

    def read_columns(self, frame: pd.DataFrame) -> Columns:
        """Return a view of `frame` that parses its values according to `contract`."""

    def score(self, frame: pd.DataFrame | Columns) -> pd.DataFrame:
        """Return the outputs for each row of `frame`, on its index, without batch validation."""

    def decide(self, row: Mapping[str, Any], explain: bool = False) -> dict[str, Any]:
        """Return the outputs for one `row`, and with `explain` also its `reasons`."""

    def compute_reasons(self, frame: pd.DataFrame | Columns) -> pd.DataFrame:
        """Return the reasons of `decide` for each row of `frame`, on its index."""

    def compute_rule_masks(self, columns: Columns) -> dict[str, np.ndarray]:
        """Return, by rule text, the mask of the rows of `columns` that the rule contributes to.

        The result is empty if the model has no rules, or too many conditions to list them.
        """

    def to_scorecard(self) -> pd.DataFrame:
        """Return the points table. Raises InputError if the model has no such form."""
