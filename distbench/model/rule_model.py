"""A model of the rules study with its alert threshold, and its file format."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import Field, TypeAdapter

from distbench.core.errors import InputError
from distbench.core.values import SourceMetadata
from distbench.model.canonical import compute_document_hash
from distbench.model.columns import Columns, RowColumns
from distbench.model.conditions import Interval, IsMissing, OneOf, Rule
from distbench.model.inputs import Contract
from distbench.model.profiling import profile_inputs
from distbench.model.protocol import ModelKind
from distbench.model.scorers import Model, count_conditions, iter_rule_masks, iter_terms, list_rules

FORMAT = "distbench-rules"
FORMAT_VERSION = 3
# A larger model is not human-readable: a run records its hash but not its text.
MAX_READABLE_CONDITIONS = 1000
REASON_SEPARATOR = " | "
RULE_NAMES = "rule_names"  # the key in `metadata` of each rule's name, or None


@dataclass(frozen=True)
class RuleModel:
    """A scorer with its alert threshold, input contract and metadata. Implements `SavedModel`.

    A row raises an alert if its score is at least `threshold`; with None, no row does. `metadata`
    is stored under the key `about`.
    """

    model: Model
    threshold: float | None
    metadata: Mapping[str, Any] = field(default_factory=dict)
    training_contract: Contract | None = None  # None in format version 1
    format_version: int = FORMAT_VERSION  # a loaded model keeps the version of its file

    @property
    def inputs(self) -> dict[str, str]:
        """The type of each input column, "numeric" or "categorical", sorted by name."""
        types = {}
        for term in iter_terms(self.model):
            match term:
                case Interval():
                    raise InputError(
                        f"A rule model cannot contain the Interval on {term.feature!r}. "
                        "Use two Compare conditions."
                    )
                case OneOf() | IsMissing(numeric=False):
                    types[term.feature] = "categorical"
                case _:
                    types[term.feature] = "numeric"
        return dict(sorted(types.items()))

    @property
    def direction(self) -> int:
        return 1

    @property
    def kind(self) -> ModelKind:
        return "rules"

    @property
    def has_alerts(self) -> bool:
        return True

    @property
    def is_fold_model(self) -> bool:
        return "fold" in self.metadata

    @property
    def uses_live_rules(self) -> bool:
        return "live_rules" in self.metadata

    @cached_property
    def contract(self) -> Contract:
        return self.training_contract or Contract.from_types(self.inputs)

    def with_training_profile(
        self, X: pd.DataFrame, weight: np.ndarray, origin: SourceMetadata
    ) -> RuleModel:
        """Return a copy whose contract profiles the rows `X` with case weights `weight`."""
        listed_levels = defaultdict[str, set[str]](set)
        for term in iter_terms(self.model):
            if isinstance(term, OneOf):
                listed_levels[term.feature].update(term.values)
        model_levels = {
            name: None if input_type == "numeric" else listed_levels[name]
            for name, input_type in self.inputs.items()
        }
        contract = profile_inputs(model_levels, X, weight, origin)
        return replace(self, training_contract=contract, format_version=FORMAT_VERSION)

    def text(self) -> str:
        """Return the rules as text, with flags and percentages in the training table's format."""
        return self.model.text(self.contract.value_formats)

    def read_columns(self, frame: pd.DataFrame | Columns) -> Columns:
        return Columns.from_table(frame, self.contract)

    def score(self, frame: pd.DataFrame | Columns) -> pd.DataFrame:
        columns = self.read_columns(frame)
        return pd.DataFrame(self._compute_outputs(columns), index=columns.index)

    def decide(self, row: Mapping[str, Any], explain: bool = False) -> dict[str, Any]:
        """Return the `score` and `alert` of `row`; with `explain`, the fired rules as `reasons`."""
        columns = RowColumns(row, self.contract)
        decision = {name: values.item() for name, values in self._compute_outputs(columns).items()}
        if explain:
            rule_masks = iter_rule_masks(self.model, columns)
            decision["reasons"] = [
                rule.text(self.contract.value_formats) for rule, mask in rule_masks if mask[0]
            ]
        return decision

    def compute_reasons(self, frame: pd.DataFrame | Columns) -> pd.DataFrame:
        """Return the column `reasons`: the fired rules of each row, joined; missing if none."""
        columns, texts = self.read_columns(frame), self.list_reason_texts()
        row_texts = np.full(columns.size, "", dtype=object)
        for (_, text), (_, mask) in zip(texts, iter_rule_masks(self.model, columns), strict=True):
            row_texts[mask] += REASON_SEPARATOR + text
        reasons = pd.Series(row_texts, columns.index, "str").str.removeprefix(REASON_SEPARATOR)
        return reasons.mask(reasons == "").to_frame("reasons")

    def compute_rule_masks(self, columns: Columns) -> dict[str, np.ndarray]:
        """Return each rule's row mask by its text; nothing above MAX_READABLE_CONDITIONS."""
        if count_conditions(self.model) > MAX_READABLE_CONDITIONS:
            return {}
        value_formats = self.contract.value_formats
        rule_masks = iter_rule_masks(self.model, columns)
        return {rule.text(value_formats): mask for rule, mask in rule_masks}

    def list_reason_texts(self) -> list[tuple[Rule, str]]:
        """Return each rule with its text. Raises InputError above MAX_READABLE_CONDITIONS."""
        if (size := count_conditions(self.model)) > MAX_READABLE_CONDITIONS:
            raise InputError(
                f"This model has {size:,} conditions, and reasons are listed for up to "
                f"{MAX_READABLE_CONDITIONS:,}. Score it without them."
            )
        return [(rule, rule.text(self.contract.value_formats)) for rule in list_rules(self.model)]

    def to_scorecard(self) -> pd.DataFrame:
        raise InputError("Only a whitebox artifact has a scorecard; a rule model exports as SQL.")

    def _compute_outputs(self, columns: Columns) -> dict[str, np.ndarray]:
        scores = self.model.score(columns)
        alerts = np.zeros(len(scores), bool) if self.threshold is None else scores >= self.threshold
        return {"score": scores, "alert": alerts.view(np.int8)}

    @property
    def document(self) -> dict[str, Any]:
        body = {
            "format": FORMAT,
            "format_version": self.format_version if self.training_contract else 1,
            "about": dict(self.metadata),
            "threshold": self.threshold,
            "model": _get_model_adapter().dump_python(self.model, mode="json"),
        }
        if self.training_contract:
            body["contract"] = self.training_contract.to_json()
        return body | {"hash": compute_document_hash(body)}

    @property
    def hash(self) -> str:
        return self.document["hash"]

    @classmethod
    def from_document(cls, document: Mapping[str, Any]) -> RuleModel:
        """Return the model in `document`. Raises InputError if its hash or structure is invalid."""
        if (version := document.get("format_version")) not in (1, 2, FORMAT_VERSION):
            raise InputError(f"This distbench cannot read model format {version}. Upgrade it.")
        try:
            if document["hash"] != compute_document_hash(document):
                raise ValueError("its hash does not match, so it was changed after it was saved")
            threshold = None if document["threshold"] is None else float(document["threshold"])
            _validate_metadata(document["about"])
            scorer = _get_model_adapter().validate_python(document["model"])
            loaded = cls(scorer, threshold, document["about"])
            if version != 1:
                contract = Contract.from_json(document["contract"], loaded.inputs)
                loaded = replace(loaded, training_contract=contract, format_version=version)
            # Scoring one row of missing values detects parallel lists of unequal length.
            loaded.score(pd.DataFrame(np.nan, index=[0], columns=list(loaded.inputs)))
        except (KeyError, OverflowError, TypeError, ValueError) as error:
            raise InputError(f"The model file is damaged: {error}.") from None
        return loaded


def _validate_metadata(metadata: Any) -> None:
    """Raise TypeError if `metadata`, or a key of it that commands read, has the wrong JSON type."""
    if not isinstance(metadata, Mapping):
        raise TypeError("`about` must be an object")
    for key in ("cross_validated", "dataset", "measured"):
        if not isinstance(metadata.get(key, {}), Mapping):
            raise TypeError(f"`about.{key}` must be an object")
    names = metadata.get(RULE_NAMES, [])
    if not isinstance(names, list) or not all(isinstance(name, str | None) for name in names):
        raise TypeError("`about.rule_names` must be a list of strings and nulls")


def compute_model_hash(model: Model) -> str:
    """Return the SHA-256 of the scorer `model` alone, excluding threshold and metadata."""
    return hashlib.sha256(_get_model_adapter().dump_json(model)).hexdigest()


@cache
def _get_model_adapter() -> TypeAdapter[Model]:
    return TypeAdapter(Annotated[Model, Field(discriminator="kind")])
