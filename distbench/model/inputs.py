"""The input contract of a model: how each column is parsed. Standard library only.

The contract is recorded in training and stored in the model file. All scoring paths parse values
as `InputSpec.parse_value` does, and the exported SQL is generated from the same contract.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from numbers import Number
from typing import Any, Literal, Self

from distbench.core.errors import InputError, make_unknown_name_error
from distbench.core.values import (
    FLAG_PAIRS,
    FLAG_VALUES,
    PADDING,
    ZERO_FRACTION_PATTERN,
    SourceMetadata,
    ValueFormat,
    match_column_names,
    normalize_level,
    to_level,
    to_number,
)

type InputKind = Literal["number", "flag", "category"]


@dataclass(frozen=True)
class Profile:
    """The distribution of one input in training. Shares are weighted fractions of all `rows`."""

    rows: int
    missing: float
    # The share of each recorded level; `other` is the total share of the remaining levels.
    levels: Mapping[str, float] = field(default_factory=dict)
    other: float = 0.0
    # (value, share of rows at or below it), by ascending value.
    quantiles: tuple[tuple[float, float], ...] = ()
    # (special code, share). Rows with a special code are excluded from all quantiles.
    special_shares: tuple[tuple[float, float], ...] = ()
    # Further points like `quantiles`, which resolve the tails and large ties.
    tail_quantiles: tuple[tuple[float, float], ...] = ()


@dataclass(frozen=True)
class InputSpec:
    """The name, kind, value format (`spelling`) and training profile of one input column.

    Without a `profile`, levels are matched exactly.
    """

    name: str
    kind: InputKind
    spelling: ValueFormat = field(default_factory=ValueFormat)
    profile: Profile | None = None

    def parse_value(self, raw_value: Any) -> float | str | None:
        """Return `raw_value` as a level (None if missing), or as a number (NaN if missing)."""
        if self.kind == "category":
            return self.parse_level(raw_value)
        return self.parse_number(raw_value)

    def parse_number(self, raw_value: Any) -> float:
        """Return `raw_value` as a float: NaN if missing, and 1 or 0 for a flag.

        Raises InputError if it cannot be parsed.
        """
        if self.kind != "flag":
            return to_number(self.name, raw_value, self.spelling)
        if isinstance(raw_value, str) and (word := raw_value.strip(PADDING).lower()) in FLAG_VALUES:
            return FLAG_VALUES[word]
        try:
            value = to_number(self.name, raw_value, self.spelling)
            if not self.is_strict_flag or value in (0, 1) or value != value:
                return value
        except InputError:
            pass
        raise InputError(
            f"Column {self.name!r} is a flag, but holds {raw_value!r:.80}, which is neither yes "
            "nor no. Correct it, or list it under `missing`.",
            config_keys=["missing"],
        )

    def parse_level(self, raw_value: Any) -> str | None:
        """Return the training level that `raw_value` matches, else its text; None if missing.

        Raises InputError if `raw_value` is a number that matches several training levels.
        """
        text = to_level(raw_value, keep_na="NA" in self.levels)
        if text is None or self.profile is None:
            return text
        if isinstance(raw_value, Number):
            candidates = self.levels_by_key.get(normalize_level(text), ())
            if len(candidates) > 1:
                raise InputError(
                    f"In training, column {self.name!r} held both {candidates[0]!r} and "
                    f"{candidates[1]!r}, and the number {text} matches both. Read the column as "
                    "text."
                )
        if text in self.levels:
            return text
        if "." in text and (text := re.sub(ZERO_FRACTION_PATTERN, r"\1", text)) in self.levels:
            return text
        candidates = self.levels_by_key.get(normalize_level(text), ())
        return candidates[0] if len(candidates) == 1 else text

    @cached_property
    def is_strict_flag(self) -> bool:
        """Whether only booleans are accepted. A 0/1 column may be a count, so it is not strict."""
        return self.kind == "flag" and self.spelling.flag != ("0", "1")

    @cached_property
    def levels(self) -> Mapping[str, float]:
        """The share of each level in the profile; empty without a profile."""
        return self.profile.levels if self.profile else {}

    @cached_property
    def levels_by_key(self) -> dict[str, tuple[str, ...]]:
        """The training levels that each normalized level key matches."""
        levels_by_key: dict[str, tuple[str, ...]] = {}
        for text in self.levels:
            key = normalize_level(text)
            levels_by_key[key] = (*levels_by_key.get(key, ()), text)
        # A file reader converts yes and no to booleans if a batch has no third level, so all flag
        # words are mapped. This excludes the F of {F, M}, and the 1 of the codes {0, 1, 2}.
        flag_words = levels_by_key.keys() & FLAG_VALUES.keys()
        is_flag_pair = any(flag_words == set(pair) for pair in FLAG_PAIRS[:-1])
        levels_by_flag_value = {FLAG_VALUES[word]: levels_by_key[word] for word in flag_words}
        if is_flag_pair or len(levels_by_flag_value) == len(levels_by_key):
            levels_by_key |= {
                word: levels_by_flag_value[flag_value]
                for word, flag_value in FLAG_VALUES.items()
                if flag_value in levels_by_flag_value
            }
        return levels_by_key


@dataclass(frozen=True)
class Contract:
    """A model's input specifications by name, and metadata of its training table."""

    inputs: Mapping[str, InputSpec]
    # `keys`, `negative` and `width` are copied from the training table's metadata.
    keys: Mapping[str, Any] = field(default_factory=dict)
    negative: str | None = None
    width: int | None = None
    is_assumed: bool = False  # true for a model file of format 1; not serialized

    @classmethod
    def from_types(cls, types: Mapping[str, str]) -> Self:
        """Return a contract without profiles from `types`: "numeric" or "categorical" by name."""
        kinds: dict[str, InputKind] = {"numeric": "number", "categorical": "category"}
        inputs = {name: InputSpec(name, kinds[kind]) for name, kind in types.items()}
        return cls(inputs, is_assumed=True)

    @classmethod
    def from_inputs(cls, inputs: Iterable[InputSpec], origin: SourceMetadata) -> Self:
        """Return the contract of `inputs`, with the table metadata in `origin`."""
        return cls({spec.name: spec for spec in inputs}, origin.keys, origin.negative, origin.width)

    @property
    def types(self) -> dict[str, str]:
        """The type of each input: "numeric", which includes flags, or "categorical"."""
        return {
            name: "categorical" if spec.kind == "category" else "numeric"
            for name, spec in self.inputs.items()
        }

    @cached_property
    def value_formats(self) -> dict[str, ValueFormat]:
        """The value format of each input."""
        return {name: spec.spelling for name, spec in self.inputs.items()}

    def resolve_column(self, name: str, names: Iterable[str]) -> str:
        """Return the element of `names` that denotes input `name`, ignoring case and spacing.

        Raises InputError if there is no unambiguous match.
        """
        names = list(names)
        matches = match_column_names(name, names)
        requires_exact_name = name in self.inputs and self.inputs[name].spelling.exact_name
        # An inexact match must not be the column of another input.
        allows_inexact = not requires_exact_name and self.inputs.keys().isdisjoint(matches)
        if len(matches) != 1 or not (matches == [name] or allows_inexact):
            raise make_unknown_name_error("column", name, names)
        return matches[0]

    def to_json(self) -> dict[str, Any]:
        """Return the `contract` object of a model file."""
        serialized = asdict(self) | {"inputs": list(map(_serialize_input, self.inputs.values()))}
        del serialized["is_assumed"]
        return _to_json_types(serialized)

    @classmethod
    def from_json(cls, serialized: Any, types: Mapping[str, str]) -> Self:
        """Return the contract in `serialized`, the `contract` object of a model file.

        Raises InputError if it is malformed, or if its input types differ from `types`.
        """
        try:
            inputs = {entry["name"]: _deserialize_input(**entry) for entry in serialized["inputs"]}
            fields = serialized | {"inputs": inputs, "keys": dict(serialized["keys"])}
            contract = cls(**fields, is_assumed=False)
            if not isinstance(contract.width, int | None):
                raise TypeError("`width` must be an integer")
            if contract.types != types:
                raise ValueError("its `inputs` differ from the columns that the model uses")
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"The model file's `contract` is malformed: {error}.") from None
        return contract


def _serialize_input(spec: InputSpec) -> dict[str, Any]:
    """Return `spec` as a dict, omitting the format fields that have their default value."""
    defaults = asdict(ValueFormat())
    overrides = {
        key: value for key, value in asdict(spec.spelling).items() if value != defaults[key]
    }
    entry = asdict(spec) | {"spelling": overrides}
    # Format 2 lacks these keys, and its files must keep their hash.
    for key in ("special_shares", "tail_quantiles"):
        if entry["profile"] and not entry["profile"][key]:
            del entry["profile"][key]
    return entry


def _to_json_types(value: Any) -> Any:
    """Return `value` with lists for tuples, so that it equals its own JSON round trip."""
    if isinstance(value, Mapping):
        return {key: _to_json_types(item) for key, item in value.items()}
    return list(map(_to_json_types, value)) if isinstance(value, list | tuple) else value


def _deserialize_input(
    name: str, kind: InputKind, spelling: dict[str, Any], profile: Any
) -> InputSpec:
    tuple_fields: dict[str, Any] = {
        key: tuple(map(float, value)) if key == "special" else _require_strings(value)
        for key, value in spelling.items()
        if isinstance(value, list)
    }
    value_format = ValueFormat(**spelling | tuple_fields)
    _require_strings([*value_format.flag, *value_format.missing, *value_format.twins])
    if kind not in ("number", "flag", "category") or value_format.decimal not in (".", ",", None):
        raise ValueError(f"{name!r} has an unknown kind or decimal mark")
    training_profile = None if profile is None else _deserialize_profile(**profile)
    return InputSpec(name, kind, value_format, training_profile)


def _deserialize_profile(
    rows: int,
    missing: float,
    levels: Any,
    other: float,
    quantiles: Any,
    special_shares: Any = (),
    tail_quantiles: Any = (),
) -> Profile:
    point_lists = [
        tuple((float(value), share) for value, share in points)
        for points in (quantiles, special_shares, tail_quantiles)
    ]
    point_shares = [share for points in point_lists for _, share in points]
    shares = [missing, other, *levels.values(), *point_shares]
    if type(rows) is not int or rows < 1 or not all(0 <= share <= 1 for share in shares):
        raise ValueError("a profile needs `rows` of at least 1, and shares from 0 to 1")
    return Profile(rows, missing, dict(levels), other, *point_lists)


def _require_strings(values: Any) -> tuple[str, ...]:
    if not all(isinstance(value, str) for value in values):
        raise TypeError(f"{values!r:.80} is not a list of strings")
    return tuple(values)
