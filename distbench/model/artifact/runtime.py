"""Loads an artifact and scores one row, using only the standard library."""

import json
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from operator import call, itemgetter
from typing import TYPE_CHECKING, Any, Self

from distbench.core.errors import InputError
from distbench.model.artifact import schema
from distbench.model.artifact.counterfactuals import SIDES, BinAlternatives, is_undecided
from distbench.model.artifact.leaf_bits import LeafBitsetScorer
from distbench.model.artifact.reasons import MAX_REASONS, InputReasons, compute_attribution
from distbench.model.artifact.schema import MILLION, make_missing_value_error
from distbench.model.artifact.tables import LookupTables, build_lookup_tables
from distbench.model.inputs import Contract
from distbench.model.protocol import ModelKind

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd

    from distbench.model.columns import Columns


@dataclass(frozen=True, eq=False)
class Artifact:
    """A validated artifact document with its lookup tables. Implements `SavedModel`.

    Create one with `Artifact.from_document` or `distbench.load_model`.
    """

    document: dict[str, Any] = field(repr=False)
    tables: LookupTables = field(repr=False)
    contract: Contract = field(repr=False)
    _binner: _RowBinner = field(repr=False)

    @classmethod
    def from_document(cls, document: dict[str, Any]) -> Self:
        """Validate an artifact document, and prepare it for scoring.

        Parameters
        ----------
        document : dict
            The parsed JSON of an artifact file.

        Returns
        -------
        Artifact

        Raises
        ------
        InputError
            If the hash, the structure or the format version is invalid.
        """
        schema.validate_document(document)
        # Copy the document, so that the caller's later edits cannot make it differ from `tables`.
        document = json.loads(json.dumps(document))
        tables = build_lookup_tables(document["trees"], document["precision"])
        contract = schema.read_contract(document)
        return cls(document, tables, contract, _RowBinner(document, tables, contract))

    @property
    def kind(self) -> ModelKind:
        return "scorecard"

    @property
    def has_alerts(self) -> bool:
        return False

    @property
    def is_fold_model(self) -> bool:
        return False

    @property
    def uses_live_rules(self) -> bool:
        return False

    @property
    def hash(self) -> str:
        return self.document["hash"]

    @property
    def inputs(self) -> dict[str, str]:
        """The type of each input column, "numeric" or "categorical", by name."""
        return {entry["name"]: entry["type"] for entry in self.document["inputs"]}

    @cached_property
    def direction(self) -> int:
        """1 if a higher score is riskier; -1 if it is safer, as when the document has `points`."""
        return schema.get_direction(self.document)

    @cached_property
    def calibration(self) -> dict[str, Any]:
        """The calibration table on the risk scale, `direction * score`, in ascending order."""
        return schema.to_risk_scale(self.document["calibration"], "scores", self.direction)

    @cached_property
    def bands(self) -> dict[str, Any]:
        """The band table on the risk scale, `direction * score`, in ascending order."""
        return schema.to_risk_scale(self.document["bands"], "edges", self.direction)

    @cached_property
    def input_reasons(self) -> list[InputReasons]:
        """The reason texts and counterfactuals of each axis."""
        return [
            InputReasons(self.document, self.tables, index, self.contract.inputs[axis.name])
            for index, axis in enumerate(self.tables.axes)
        ]

    @property
    def line_count(self) -> int | None:
        """The number of scorecard rows, including the base; None if there are deep trees."""
        return None if self.tables.deep_trees else len(self.to_scorecard())

    def decide(self, row: Any, explain: bool = False) -> dict[str, Any]:
        """Score one row.

        Parameters
        ----------
        row : Mapping or sequence
            The values by column name, or in the order of the training columns.
        explain : bool, default False
            Whether to add `baseline` and `attribution`, which sum exactly to the score, and
            `reasons`: the inputs that add most to the risk and for which another value would
            improve the score, each with the row's bin.

        Returns
        -------
        dict
            `score`, `probability_ppm`, `probability` and `band`.

        Raises
        ------
        InputError
            If an input is absent, cannot be parsed, or is missing under `missing: reject`.
        """
        bins = self._binner.compute_bins(row)
        score = self._leaf_scorer.score(bins)
        risk = self.direction * score
        ppm = calibrate_score(self.calibration, risk)
        decision: dict[str, Any] = {
            "score": score,
            "probability_ppm": ppm,
            "probability": ppm / MILLION,
            "band": bisect_right(self.bands["edges"], risk) + 1,
        }
        return decision | self._explain_score(bins, risk) if explain else decision

    def _explain_score(self, bins: list[int], risk: int) -> dict[str, Any]:
        """Return the `baseline`, `attribution` and `reasons` of the row with `bins` and `risk`."""
        axis_points, names = compute_attribution(self.tables, bins), self._axis_names
        order = sorted(
            range(len(axis_points)), key=axis_points.__getitem__, reverse=self.direction > 0
        )
        reasons: list[dict[str, Any]] = []
        for axis in order:
            if len(reasons) == MAX_REASONS or self.direction * (points := axis_points[axis]) <= 0:
                break
            reason = self.input_reasons[axis].get_bin_reason(bins[axis])
            if mask := self._compute_improvement_mask(bins, risk, axis, reason.alternatives):
                text = reason.texts[mask & SIDES]
                reasons.append(
                    {"feature": names[axis], "bin": reason.label, "points": points, "text": text}
                )
        return {
            "baseline": self.document["baseline"],
            "attribution": dict(zip(names, axis_points, strict=True)),
            "reasons": reasons,
        }

    def _compute_improvement_mask(
        self, bins: list[int], risk: int, axis: int, alternatives: BinAlternatives
    ) -> int:
        """Return the kinds of value of `axis` that lower the `risk` of the row in `bins`."""
        mask, changed_bins = alternatives.certain_mask, bins.copy()
        for bin_index, kind in alternatives.conditional_bins.items():
            if is_undecided(kind, mask):
                changed_bins[axis] = bin_index
                if self.direction * self._leaf_scorer.score(changed_bins) < risk:
                    mask |= kind
        return mask

    # The batch modules are imported on use, so that `decide` needs neither NumPy nor pandas.
    def read_columns(self, frame: pd.DataFrame | np.ndarray | Columns) -> Columns:
        """Return a view of `frame`. An array must have the training columns in their order."""
        from distbench.model.artifact.batch import read_columns

        return read_columns(frame, self.contract, self.document["columns"])

    def score(self, frame: pd.DataFrame | np.ndarray | Columns) -> pd.DataFrame:
        """Score each row, without the batch validation of `score_batch`.

        Parameters
        ----------
        frame : pandas.DataFrame, numpy.ndarray or Columns
            The rows. An array must have the training columns in their order.

        Returns
        -------
        pandas.DataFrame
            `score`, `probability_ppm`, `probability` and `band`, on the index of `frame`.

        Raises
        ------
        InputError
            If an input is absent, cannot be parsed, or is missing under `missing: reject`.
        """
        from distbench.model.artifact.batch import build_output_table, compute_points

        columns = self.read_columns(frame)
        scores = compute_points(self.tables, columns, self.document["missing"] == "reject")
        return build_output_table(
            scores, self.direction, self.calibration, self.bands, columns.index
        )

    def compute_reasons(self, frame: pd.DataFrame | np.ndarray | Columns) -> pd.DataFrame:
        """Return up to four reasons for each row's score.

        Parameters
        ----------
        frame : pandas.DataFrame, numpy.ndarray or Columns
            The rows. An array must have the training columns in their order.

        Returns
        -------
        pandas.DataFrame
            `reason_N`, `reason_N_feature`, `reason_N_bin` and `reason_N_points` for N from 1 to 4.

        Raises
        ------
        InputError
            If an input is absent or cannot be parsed.
        """
        from distbench.model.artifact.batch import compute_bins
        from distbench.model.artifact.batch_reasons import compute_reasons

        columns = self.read_columns(frame)
        bins = compute_bins(self.tables.axes, columns)
        return compute_reasons(self.tables, self.input_reasons, self.direction, bins, columns.index)

    def compute_rule_masks(self, columns: Columns) -> dict[str, np.ndarray]:
        """Return no masks, because an artifact has no rules."""
        return {}

    def to_scorecard(self) -> pd.DataFrame:
        """Return the points table. A row's score is the sum of the lines that it matches.

        Returns
        -------
        pandas.DataFrame
            The columns `feature`, `bin`, `feature_2`, `bin_2` and `points`. A card also has `rows`,
            `bad_rate`, `woe` and `iv`.

        Raises
        ------
        InputError
            If a tree is deeper than 2.
        """
        from distbench.model.artifact.scorecard import build_scorecard

        return build_scorecard(self.document, self.tables, self.contract)

    @cached_property
    def _axis_names(self) -> list[str]:
        return [axis.name for axis in self.tables.axes]

    @cached_property
    def _leaf_scorer(self) -> LeafBitsetScorer:
        return LeafBitsetScorer(self.tables.roots, self.tables.axes)

    def __repr__(self) -> str:
        tree_count, input_count = len(self.document["trees"]), len(self.inputs)
        unit = "lines" if "card" in self.document else "trees"
        return f"<Artifact {self.hash[:12]}: {tree_count} {unit} on {input_count} inputs>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Artifact.from_document, (self.document,)


decide = Artifact.decide


def calibrate_score(table: Mapping[str, Any], score: int) -> int:
    """Return the probability in ppm of `score`, by the calibration `table`."""
    scores, ppm = table["scores"], table["ppm"]
    upper_index = bisect_right(scores, score)
    if upper_index == 0:
        return ppm[0]
    low, start = ppm[upper_index - 1], scores[upper_index - 1]
    if upper_index == len(scores) or table["mode"] == "step":
        return low
    return low + (ppm[upper_index] - low) * (score - start) // (scores[upper_index] - start)


class _RowBinner:
    """Maps a row to one bin index per axis, with a fast path for complete rows of plain numbers."""

    def __init__(
        self, document: Mapping[str, Any], tables: LookupTables, contract: Contract
    ) -> None:
        self._axes, self._columns = tables.axes, document["columns"]
        self._rejects_missing = document["missing"] == "reject"
        self._edges = [axis.edges for axis in tables.axes if axis.numeric]
        self._contract = contract
        inputs = [contract.inputs[axis.name] for axis in tables.axes]
        self._number_parsers = [spec.parse_number for spec in inputs[: len(self._edges)]]
        # Strict flags are always parsed, because the fast path would accept a value such as 2.
        self._flag_parsers = [
            (index, spec.parse_number) for index, spec in enumerate(inputs) if spec.is_strict_flag
        ]
        self._level_lookups = [
            (
                dict.fromkeys(spec.levels, axis.other_bin) | axis.get_level_bins(),
                axis.other_bin,
                spec.parse_level,
            )
            for axis, spec in zip(tables.axes, inputs, strict=True)
            if not axis.numeric
        ]
        self._get_by_name = _make_item_getter([axis.name for axis in tables.axes])
        self._get_by_position = _make_item_getter(
            [self._columns.index(axis.name) for axis in tables.axes]
        )

    def compute_bins(self, row: Any) -> list[int]:
        """Return the bin index of `row` on each axis."""
        try:
            values = self._get_by_name(row) if type(row) is dict else self._get_non_dict_values(row)
        except KeyError:
            values = self._get_values_by_normalized_name(row)
        numeric_count = len(self._edges)
        if self._flag_parsers:
            values = list(values)
            for index, parse in self._flag_parsers:
                values[index] = parse(values[index])
        numeric_values = values[:numeric_count] if self._level_lookups else values
        try:
            # `float` would accept text that the other scoring paths reject, such as 1_000.
            numbers = list(map(float.from_number, numeric_values))
        except TypeError, ValueError, OverflowError:
            numbers = list(map(call, self._number_parsers, numeric_values, strict=True))
        bins = list(map(bisect_left, self._edges, numbers, strict=True))
        if (total := sum(numbers)) != total:  # the sum is NaN if any value is missing
            for index, value in enumerate(numbers):
                if value != value:
                    bins[index] = self._axes[index].missing_bin
        if self._level_lookups:
            for (level_bins, other_bin, parse_level), value in zip(
                self._level_lookups, values[numeric_count:], strict=True
            ):
                bin_index = level_bins.get(value) if type(value) is str else None
                bins.append(
                    level_bins.get(parse_level(value), other_bin)
                    if bin_index is None
                    else bin_index
                )
        if self._rejects_missing:
            for axis, bin_index in zip(self._axes, bins, strict=True):
                if bin_index == axis.missing_bin:
                    raise make_missing_value_error(axis.name)
        return bins

    def _get_values_by_normalized_name(self, row: Any) -> list[Any]:
        """Return the input values of `row`, matching names regardless of case and spacing."""
        keys = {str(key): key for key in row.keys()}  # noqa: SIM118 (a Series iterates over values)
        values = []
        for axis in self._axes:
            try:
                values.append(row[keys[self._contract.resolve_column(axis.name, keys)]])
            except InputError:
                raise InputError(
                    f"The row has no {axis.name!r}. Give None for a missing value."
                ) from None
        return values

    def _get_non_dict_values(self, row: Any) -> Sequence[Any]:
        if hasattr(row, "keys"):
            return self._get_by_name(row)
        with suppress(TypeError):
            if len(row) == len(self._columns) and not isinstance(row, str):
                return self._get_by_position(row.tolist() if hasattr(row, "tolist") else row)
        raise InputError(
            f"A row must map column names to values, or list {len(self._columns)} values in the "
            "order of the training columns."
        )


def _make_item_getter(keys: Sequence[Any]) -> Callable[[Any], Sequence[Any]]:
    # itemgetter returns a tuple only for two keys or more.
    return itemgetter(*keys) if len(keys) > 1 else lambda row: [row[key] for key in keys]
