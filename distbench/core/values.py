"""Parses numbers, flags, category levels and column names, for both training and scoring.

Each function depends on one value only, never on its column, so a file gets the same scores whether
it is read at once, in chunks or row by row. This module uses only the standard library.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from math import isfinite, nan
from typing import Any

from distbench.core.errors import InputError

MISSING_TOKENS = ("", "?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null")
# In a numeric column these tokens mean a missing value. In a text column they may be levels.
NUMERIC_MISSING_TOKENS = frozenset(
    {mark.lower() for mark in MISSING_TOKENS}
    | {"-", "--", "–", "\u2014", ".", "n.a.", "<na>", "none", "nil", "missing", "unknown", "\\n"}
    | {"(null)", "(blank)", "#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!"}
)
CASE_INSENSITIVE_LEVELS = ("yes", "no", "true", "false")
FLAG_PAIRS = (("false", "true"), ("f", "t"), ("no", "yes"), ("n", "y"), ("0", "1"))
FLAG_VALUES = {word: float(side) for pair in FLAG_PAIRS for side, word in enumerate(pair)}
PADDING = " \t\u00a0"
ZERO_FRACTION_PATTERN = r"^(-?[0-9]+)\.0+$"

_SPACES = " \u00a0\u202f"
_THOUSANDS_SEPARATORS = {".": f",'\u2019{_SPACES}", ",": f".'\u2019{_SPACES}"}
_CURRENCY = re.compile(f"[{_SPACES}]*[$€£¥₹][{_SPACES}]*")
_MAX_FORMATTED_LENGTH = 100
# R writes the code 100000 as 1e+05. Without the exponent's sign, it may be an alphanumeric code.
_NUMERIC_CODE = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]\d\d)?", re.ASCII)


@dataclass(frozen=True)
class ValueFormat:
    """The text format of one column in the training data. Model files store the fields by name."""

    decimal: str | None = "."  # None if undetermined; "1.234" is then rejected
    percent: bool = False  # 12% was read as 0.12
    flag: tuple[str, ...] = ()  # the tokens for false and true, if the column is a flag
    missing: tuple[str, ...] = ()  # additional missing tokens, in lower case
    twins: tuple[str, ...] = ()  # ambiguous levels; see `find_ambiguous_levels`
    exact_name: bool = False  # another column's name differed only in case or spacing
    special: tuple[float, ...] = ()  # special codes, in ascending order


@dataclass(frozen=True)
class SourceMetadata:
    """What a model records about its training data, so that new data is parsed in the same way."""

    value_formats: Mapping[str, ValueFormat] = field(default_factory=dict)
    # Dataset config keys: `target`, `positive`, the other roles and the configured read options.
    keys: Mapping[str, Any] = field(default_factory=dict)
    negative: str | None = None  # the target's other label, if it had only two
    width: int | None = None  # the column count, if the file had no header

    @property
    def special_codes(self) -> dict[str, tuple[float, ...]]:
        """The special codes by column name, for the columns that have any."""
        return {
            name: value_format.special
            for name, value_format in self.value_formats.items()
            if value_format.special
        }


def to_level(value: Any, keep_na: bool = False) -> str | None:
    """Return the category level of `value`, or None if it is missing.

    With `keep_na`, the text "NA" is a level and not a missing value.
    """
    if not isinstance(value, str):
        if value is None or type(value).__name__ in ("NAType", "NaTType"):
            return None
        value = value.item() if hasattr(value, "item") else value
        # Some Parquet writers store text as binary.
        value = value.decode(errors="replace") if isinstance(value, bytes) else value
        # pandas converts a column of integer codes to floats if one value is missing.
        if isinstance(value, float) and value.is_integer():
            return str(int(value))
    text = (
        normalize_level(f"{value:f}") if isinstance(value, Decimal) else str(value).strip(PADDING)
    )
    if text in MISSING_TOKENS and not (keep_na and text == "NA"):
        return None
    return text.lower() if text.lower() in CASE_INSENSITIVE_LEVELS else text


def format_exact_number(value: float, percent: bool = False) -> str:
    """Return the shortest text that parses to exactly `value`, as a percentage if `percent`."""
    text = repr(float(value)).removesuffix(".0")
    return f"{Decimal(text).scaleb(2):f}%" if percent and isfinite(value) else text


def normalize_level(text: str) -> str:
    """Return a key that ignores the case, Unicode form and numeric format of `text`.

    For example, "0742", "742" and "742.0" have the same key.
    """
    key = (
        text.lower() if text.isascii() else _normalize_unicode(_normalize_unicode(text).casefold())
    )
    if not _NUMERIC_CODE.fullmatch(key):
        return key
    digits = f"{Decimal(key):f}"
    digits = digits.rstrip("0").removesuffix(".") if "." in digits else digits
    return "0" if digits == "-0" else digits


def to_equivalence_key(text: str) -> str | float:
    """Return `normalize_level(text)`, except that flag words map to 0.0 or 1.0 ("y" and "true")."""
    return FLAG_VALUES.get(key := normalize_level(text), key)


def find_ambiguous_levels(levels: Iterable[str]) -> tuple[str, ...]:
    """Return, sorted, the `levels` that share an equivalence key with another level or are "NA"."""
    keys = {text: to_equivalence_key(text) for text in levels}
    counts = Counter(keys.values())
    return tuple(sorted(text for text, key in keys.items() if counts[key] > 1 or text == "NA"))


def parse_number(text: str, decimal: str = ".") -> float | None:
    """Parse `text`, such as "1,234.50", "$5", "12%" or "(7)". Return None if it is not a number.

    `decimal` is the decimal mark, "." or ",".
    """
    if decimal == "." and text.isascii() and "_" not in text and "," not in text:
        try:  # `contextlib.suppress` would cost more than the parsing
            return float(text)
        except ValueError:
            pass
    if len(text) > _MAX_FORMATTED_LENGTH:
        return None
    stripped = _CURRENCY.sub("", text.strip(PADDING)).replace("−", "-")
    if stripped.startswith("(") and stripped.endswith(")"):
        stripped = f"-{stripped[1:-1]}"
    elif stripped.endswith("-"):
        stripped = f"-{stripped[:-1]}"
    pattern, translation = _NUMBER_GRAMMARS[decimal]
    if not (match := pattern.fullmatch(stripped)):
        return None
    # The exponent avoids a rounded division, so "23.3%" equals the float 0.233 exactly.
    return float(match["number"].translate(translation) + ("e-2" if match["percent"] else ""))


def to_number(name: str, value: Any, value_format: ValueFormat = ValueFormat()) -> float:
    """Convert `value` of the column `name` to a float, which is NaN for a missing value.

    Raises InputError if `value` is not a number under `value_format`, or if its decimal mark is
    ambiguous.
    """
    if not isinstance(value, str):
        try:
            return float(value)
        except TypeError, ValueError, OverflowError:
            if to_level(value) is None:
                return nan
            raise make_not_a_number_error(name, value) from None
    if value_format.decimal is None:
        candidates = {parse_number(value, mark) for mark in ".,"} - {None}
        if len(candidates) > 1:
            raise make_ambiguous_decimal_error(name, value)
        parsed = candidates.pop() if candidates else None
    else:
        parsed = parse_number(value, value_format.decimal)
    if parsed is not None:
        return parsed
    token = value.strip(PADDING).lower()
    if token in NUMERIC_MISSING_TOKENS or token in value_format.missing:
        return nan
    raise make_not_a_number_error(name, value)


def make_not_a_number_error(name: str, value: Any) -> InputError:
    """Return the error for the non-numeric `value` in the numeric column `name`."""
    advice, config_key = "Correct it, or list it under `missing`.", "missing"
    if isinstance(value, str) and any(parse_number(value, mark) is not None for mark in ".,"):
        advice = "That has the other decimal mark. Use one mark throughout, or set `decimal`."
        config_key = "decimal"
    return InputError(
        f"Column {name!r} must hold numbers, but holds {value!r:.80}. {advice}",
        config_keys=[config_key],
    )


def make_ambiguous_decimal_error(name: str, text: str) -> InputError:
    """Return the error for `text` in column `name` that parses differently under "." and ","."""
    return InputError(
        f"In column {name!r}, {text!r} could have a decimal mark or a thousands "
        'separator. Set `decimal` to "." or ",".',
        config_keys=["decimal"],
    )


def normalize_column_name(name: str) -> str:
    """Return a key that ignores the case, spacing and Unicode form of `name`."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def match_column_names(requested_name: str, names: Iterable[str]) -> list[str]:
    """Return `requested_name` if it is in `names`, or else the `names` that normalize like it."""
    names, key = list(names), normalize_column_name(requested_name)
    return (
        [requested_name]
        if requested_name in names
        else [name for name in names if normalize_column_name(name) == key]
    )


def _normalize_unicode(text: str) -> str:
    return unicodedata.normalize("NFKC", text)


def _compile_number_grammar(decimal: str) -> tuple[re.Pattern[str], dict[int, int | None]]:
    """Return the number pattern for the mark `decimal`, and a translation to `float` syntax."""
    separator, mark = f"[{_THOUSANDS_SEPARATORS[decimal]}]", f"[{decimal}]"
    # The last alternative is Indian digit grouping: 12,34,567.
    integer_part = (
        rf"\d+|[1-9]\d{{0,2}}(?:{separator}\d{{3}})+|[1-9]\d?(?:{separator}\d\d)+{separator}\d{{3}}"
    )
    digits = rf"(?:{integer_part})(?:{mark}\d*)?|{mark}\d+"
    pattern = (
        rf"(?P<number>[+-]?(?:(?:{digits})(?:e[+-]?\d+$)?|(?:inf|infinity|nan)$))"
        rf"(?P<percent>[{_SPACES}]?%)?"
    )
    translation = str.maketrans(decimal, ".", _THOUSANDS_SEPARATORS[decimal])
    return re.compile(pattern, re.ASCII | re.IGNORECASE), translation


_NUMBER_GRAMMARS = {mark: _compile_number_grammar(mark) for mark in ".,"}
