"""`InputSpec.parse_value` in SQL. A value parses as in Python, or the query raises an error."""

import re
import string
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from distbench.core.values import (
    CASE_INSENSITIVE_LEVELS,
    FLAG_VALUES,
    MISSING_TOKENS,
    NUMERIC_MISSING_TOKENS,
    PADDING,
    normalize_level,
)
from distbench.export.sql.dialects import SqlDialect
from distbench.export.sql.query import LINE_BREAK, Step
from distbench.model.inputs import InputSpec

_SIGNED_NAN = "-nan"  # DuckDB's 0/0
_OTHER_WIDTH = range(0xFF01, 0xFFA0)  # full-width ASCII and half-width katakana
_CURRENCIES = "$€£¥₹ "
_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_NUMERIC_KEY = re.compile(r"-?\d+(\.\d+)?", re.ASCII)


def build_input_steps(
    sql: SqlDialect, inputs: Mapping[str, InputSpec], model_levels: Mapping[str, Collection[str]]
) -> tuple[dict[str, str], list[Step]]:
    """Return the SQL name of each parsed input, and the steps that compute those columns.

    `model_levels` has the levels that the model lists, by input. No others need to be normalized.
    """
    names: dict[str, str] = {}
    text_step: dict[str, str] = {}
    numeric_step: dict[str, str] = {}
    value_step: dict[str, str] = {}
    for number, (name, spec) in enumerate(inputs.items(), 1):
        slug = re.sub(r"[^a-z0-9]+", "_", name.lower())[:40]
        names[name] = f"in{number}_{slug}"
        source_column = f"source.{sql.quote_identifier(name)}"
        source = _SourceValue(sql, spec, source_column, f"distbench_text_{number}")
        text_step[source.text] = _render_text(source)
        numeric_column = f"distbench_number_{number}"
        if spec.kind == "category":
            levels = sorted(set(model_levels.get(name, ())))
            numeric_expression, value = _render_category(source, levels, numeric_column)
        elif spec.is_strict_flag:
            numeric_expression, value = None, _render_flag(source)
        else:
            numeric_expression, value = _render_number(source, numeric_column)
        if numeric_expression:
            numeric_step[numeric_column] = numeric_expression
        value_step[names[name]] = value
    return names, [text_step, numeric_step, value_step]


@dataclass(frozen=True)
class _SourceValue:
    """SQL expressions on the raw source `column` of the input `spec`."""

    sql: SqlDialect
    spec: InputSpec
    column: str
    text: str  # the column as trimmed text; in lower case, unless it is a category

    @property
    def is_text(self) -> str:
        return self.sql.is_text.format(self.column)

    @property
    def is_non_text(self) -> str:
        """A predicate that the column has a numeric or boolean type."""
        return f"NOT ({self.is_text})"

    def render_null_or_in(self, words: Collection[str]) -> str:
        """Return a predicate that the text is NULL or one of `words`."""
        return f"{self.text} IS NULL OR {self.text} IN {self.sql.quote_string_list(sorted(words))}"

    def render_error(self, problem: str) -> str:
        """Return an expression that raises an error with the column, `problem` and value."""
        start = self.sql.quote_string(f"Column {self.spec.name!r} {problem}: ")
        return self.sql.error.format(f"{start} || {self.text}")


def _render_text(source: _SourceValue) -> str:
    """Return the expression of the column `source.text`."""
    text = source.sql.render_trim(source.sql.render_cast(source.column, "text"), PADDING)
    if source.spec.kind == "category":
        return text
    if source.spec.kind == "flag":
        return f"LOWER({text})"
    # Formatting a number as text is slow, and only a flag needs it.
    return f"CASE WHEN {source.is_text} THEN LOWER({text}) END"


def _render_case(cases: list[tuple[str, str]], otherwise: str) -> str:
    whens = "".join(f"{LINE_BREAK}WHEN {test} THEN {value}" for test, value in cases)
    return f"CASE{whens}{LINE_BREAK}ELSE {otherwise} END"


def _build_missing_case(source: _SourceValue) -> tuple[str, str]:
    tokens = {*NUMERIC_MISSING_TOKENS, _SIGNED_NAN, *source.spec.spelling.missing}
    return source.render_null_or_in(tokens), "NULL"


def _iter_flag_cases(source: _SourceValue) -> Iterator[tuple[str, str]]:
    for flag_value in (1, 0):
        words = source.sql.quote_string_list(
            word for word, value in FLAG_VALUES.items() if value == flag_value
        )
        yield f"{source.text} IN {words}", str(flag_value)


def _render_flag(source: _SourceValue) -> str:
    """Return the expression of a strict flag as 1, 0 or NULL."""
    trimmed = source.sql.render_trim(source.text, "0", "R")
    fractions = [(f"{trimmed} = '{flag_value}.'", flag_value) for flag_value in "10"]
    cases = [*_iter_flag_cases(source), *fractions, _build_missing_case(source)]
    return _render_case(cases, source.render_error("must hold yes or no, but holds"))


def _render_number(source: _SourceValue, digits: str) -> tuple[str, str]:
    """Return the expression of the intermediate column `digits`, and that of the parsed number."""
    sql, null_case = source.sql, (f"{digits} IS NULL", "NULL")
    if source.spec.kind == "flag":
        # The column may be boolean, which PostgreSQL can cast to text but not to a double.
        cases = [
            *_iter_flag_cases(source),
            null_case,
            (source.is_non_text, sql.render_cast(source.text, "double")),
        ]
    else:
        cases = [
            (source.is_non_text, sql.nan_to_null.format(sql.render_cast(source.column, "double"))),
            null_case,
        ]
    value = sql.render_cast(digits, "double")
    if sql.is_numeric_text:
        cases.append((sql.is_numeric_text.format(digits), value))
        value = source.render_error("must hold plain numbers, but holds")
    digits_expression = _render_case([_build_missing_case(source)], _render_digits(source))
    return digits_expression, _render_case(cases, value)


def _render_digits(source: _SourceValue) -> str:
    """Return the text without currency, percent and thousands signs.

    Ambiguous text is made non-numeric, so that the query raises an error.
    """
    text, decimal_mark = source.text, source.spec.spelling.decimal
    digits = f"REPLACE({source.sql.render_trim(text, _CURRENCIES)}, '%', 'e-2')"
    if decimal_mark is None:
        return f"CASE WHEN {text} LIKE '%.___%' THEN {text} || ' (unclear mark)' ELSE {digits} END"
    thousands_separator = "," if decimal_mark == "." else "."
    is_grouped = (
        f"{text} || '{decimal_mark}' LIKE '%{thousands_separator}___{decimal_mark}%' "
        f"AND {text} NOT LIKE '%{decimal_mark}%{thousands_separator}%' AND {text} NOT LIKE '0%'"
    )
    replacement = f"CASE WHEN {is_grouped} THEN '' ELSE '?' END"
    digits = f"REPLACE({digits}, '{thousands_separator}',{LINE_BREAK}  {replacement})"
    return digits if decimal_mark == "." else f"REPLACE({digits}, ',', '.')"


def _render_category(
    source: _SourceValue, model_levels: list[str], code: str
) -> tuple[str | None, str]:
    """Return the expressions of the numeric column `code` (None if unused) and of the level."""
    sql, spec = source.sql, source.spec
    missing_tokens = {*MISSING_TOKENS, _SIGNED_NAN} - spec.levels.keys()
    iter_cases = _iter_profiled_level_cases if spec.profile else _iter_exact_level_cases
    level_cases = [*iter_cases(source, model_levels, code), *_iter_other_width_cases(source)]
    value = _render_case(
        [(source.render_null_or_in(missing_tokens), "NULL"), *level_cases], source.text
    )
    if code not in value:
        return None, value
    is_code = sql.is_code.format(f"LOWER({source.text})", source.is_non_text)
    number = sql.render_cast(source.text, "double")
    return f"CASE WHEN {is_code}{LINE_BREAK}THEN {number} END", value


def _has_other_width(text: str) -> bool:
    return any(ord(character) in _OTHER_WIDTH for character in text)


def _iter_other_width_cases(source: _SourceValue) -> Iterator[tuple[str, str]]:
    """Yield a case that rejects full-width text, which Python normalizes but few engines can."""
    sql, profile = source.sql, source.spec.profile
    if not profile or profile.other or any(map(_has_other_width, profile.levels)):
        return
    first_code_point = sql.code_point.format(source.text)
    error = source.render_error("needs characters of normal width, but holds")
    yield (
        f"{first_code_point} BETWEEN {_OTHER_WIDTH[0]} AND {_OTHER_WIDTH[-1]}",
        sql.render_cast(error, "text"),
    )


def _iter_profiled_level_cases(
    source: _SourceValue, model_levels: list[str], code: str
) -> Iterator[tuple[str, str]]:
    """Yield `(predicate, level)` cases that match values to `model_levels` by the profile."""
    sql, model_level_set = source.sql, set(model_levels)
    for key, levels in source.spec.levels_by_key.items():
        if model_level_set.isdisjoint(levels):
            continue
        if len(levels) == 1:
            yield _render_key_match(source, key, levels[0], code), sql.quote_string(levels[0])
            continue
        if _NUMERIC_KEY.fullmatch(key) or key in ("true", "false"):
            yield (
                f"{source.is_non_text} AND {_render_key_match(source, key, key, code)}",
                _render_needs_text_error(source),
            )
        yield f"{source.text} IN {sql.quote_string_list(levels)}", source.text
        for integer_level in (level for level in levels if re.fullmatch(r"-?[0-9]+", level)):
            yield (
                f"{sql.render_trim(source.text, '0', 'R')} = '{integer_level}.'",
                sql.quote_string(integer_level),
            )


def _iter_exact_level_cases(
    source: _SourceValue, model_levels: list[str], code: str
) -> Iterator[tuple[str, str]]:
    """Yield `(predicate, level)` cases for an input without a profile, whose text must be exact."""
    sql = source.sql
    for level in model_levels:
        key = normalize_level(level)
        if level in CASE_INSENSITIVE_LEVELS or _NUMERIC_KEY.fullmatch(key):
            key_match = _render_key_match(source, key, level, code)
            if level in CASE_INSENSITIVE_LEVELS:
                yield key_match, sql.quote_string(level)
            elif level == key:
                yield f"{source.is_non_text} AND {key_match}", sql.quote_string(level)
            else:  # the import converted 007 to 7
                yield f"{source.is_non_text} AND {key_match}", _render_needs_text_error(source)
        if key in FLAG_VALUES and key.isalpha():
            word, digit = ("true", 1) if FLAG_VALUES[key] else ("false", 0)
            if level != word:  # the import converted yes and no to booleans
                yield (
                    f"{source.is_non_text} AND {source.text} = '{word}'",
                    _render_needs_text_error(source),
                )
            elif sql.supports_sqlite:  # which stores booleans as integers
                yield (
                    f"TYPEOF({source.column}) = 'integer' AND {source.text} = '{digit}'",
                    f"'{word}'",
                )


def _render_needs_text_error(source: _SourceValue) -> str:
    return source.sql.render_cast(
        source.render_error("must be loaded as text, to tell what is meant by"), "text"
    )


def _render_key_match(source: _SourceValue, key: str, level: str, code: str) -> str:
    """Return a predicate that the value's normalized level key equals `key`."""
    sql = source.sql
    if not _NUMERIC_KEY.fullmatch(key):
        return f"LOWER({source.text}) IN {sql.quote_string_list(_list_lowercase_forms(key, level))}"
    if len(key) <= 16 and abs(float(key)) < 2**53:
        return f"{code} = {sql.format_threshold(float(key))}"
    # The code is too long for a double, so it is compared as text.
    trimmed = sql.render_trim(source.text, "+0", "L")
    stem = key.lstrip("0") + ("" if "." in key else ".")
    return f"({trimmed} = '{key}' OR {sql.render_trim(trimmed, '0', 'R')} = '{stem}')"


def _list_lowercase_forms(key: str, level: str) -> list[str]:
    """Return the possible results of LOWER on the case and Unicode variants of `level`.

    SQLite lowercases only A to Z, and does not compose accents.
    """
    words = {key, level} if normalize_level(level) == key else {key}
    cases = {
        change(word)
        for word in words
        for change in (str, str.lower, str.upper, str.title, str.capitalize)
    }
    forms = {unicodedata.normalize(form, text) for text in cases for form in ("NFC", "NFD")}
    return sorted({text.translate(_ASCII_LOWER) for text in forms if normalize_level(text) == key})
