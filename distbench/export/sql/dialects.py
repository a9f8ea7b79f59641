"""The differences between SQL engines. sqlglot quotes identifiers and strings, and names the types.

Queries are assembled as strings: a syntax tree of thousands of conditions would take a hundred
times as long to build and print.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache

import sqlglot
from sqlglot import exp
from sqlglot.generator import Generator

from distbench.core.errors import InputError, make_unknown_name_error


@dataclass(frozen=True)
class SqlDialect:
    """The syntax of one engine. Fields that contain `{}` are templates for `str.format`."""

    grammar: str  # the dialect's name in sqlglot
    is_text: str  # whether a column holds text
    # Whether the lower-case text {0} is a numeric code such as 007; {1} is whether the column has a
    # non-text type.
    is_code: str
    quotient: str  # integer division of non-negative operands
    error: str = "CAST({} AS FLOAT)"  # a numeric expression that raises an error with this text
    nan_to_null: str = "NULLIF({}, CAST('NaN' AS FLOAT))"  # a double, with NULL for NaN
    is_numeric_text: str | None = None  # for engines whose CAST accepts other text too
    code_point: str = "UNICODE({})"  # of the first character
    exclude_keyword: str | None = None  # the keyword that removes columns from `*`, if any
    double_literal: str | None = None  # for engines in which an exponent does not make a double
    optimization_fence: str = ""  # prevents a subquery from being inlined at each reference
    supports_sqlite: bool = False
    order_clause: str = ""

    @cached_property
    def _generator(self) -> Generator:
        return sqlglot.Dialect.get_or_raise(self.grammar).generator()

    @cached_property
    def _types(self) -> dict[str, str]:
        names = ("double", "text", "bigint")
        return {name: self._generator.sql(exp.DataType.build(name)) for name in names}

    def render_cast(self, value: str, type_name: str) -> str:
        return f"CAST({value} AS {self._types[type_name]})"

    def quote_identifier(self, name: str) -> str:
        if self.grammar == "spark" and "${" in name:
            raise InputError(f"Spark would parse the name {name!r} as a variable. Rename it.")
        return self._generator.sql(exp.Identifier(this=_require_quotable(name), quoted=True))

    def quote_identifier_if_needed(self, name: str) -> str:
        """Quote `name` only if required: SQLite reads an unknown quoted name as a string."""
        is_plain = re.fullmatch(r"[a-z_][a-z0-9_]*", name) and name not in _get_reserved_words()
        return name if is_plain else self.quote_identifier(name)

    # Every input quotes the same missing tokens. The cache cannot leak, because dialects are module
    # constants.
    @lru_cache(maxsize=256)  # noqa: B019
    def quote_string(self, text: str) -> str:
        quoted = self._generator.sql(exp.Literal.string(_require_quotable(text)))
        # Spark substitutes ${variables} even inside string literals.
        return quoted.replace("${", r"\u0024{") if self.grammar == "spark" else quoted

    def quote_string_list(self, texts: Iterable[str]) -> str:
        return f"({', '.join(map(self.quote_string, texts))})"

    def render_trim(self, text: str, characters: str, side: str = "") -> str:
        """Return SQL that strips `characters` from `text`: on `side` "L" or "R", else both."""
        if self.grammar == "spark":
            ends = {"": "BOTH", "L": "LEADING", "R": "TRAILING"}[side]
            return f"TRIM({ends} {self.quote_string(characters)} FROM {text})"
        name = "BTRIM" if self.grammar == "postgres" and not side else f"{side}TRIM"
        return f"{name}({text}, {self.quote_string(characters)})"

    def format_threshold(self, value: float) -> str:
        """Return a literal that equals `value` exactly when it is compared with a double."""
        shortest = repr(float(value))
        return shortest.removesuffix(".0") if len(shortest) <= 12 else self._format_exact(value)

    def format_double(self, value: float) -> str:
        """Return a literal of `value` that is a double, not a decimal, in arithmetic too."""
        return (
            self.double_literal.format(float(value))
            if self.double_literal
            else self._format_exact(value)
        )

    def _format_exact(self, value: float) -> str:
        shortest = repr(float(value))
        # SQLite can parse a long shortest representation to an adjacent double; extra digits
        # prevent that.
        if self.supports_sqlite and len(shortest) > 12:
            return f"{value:.17e}"
        return shortest if "e" in shortest or self.double_literal else f"{shortest}e0"


# `/` is integer division in some engines only, so the remainder is subtracted first.
_EXACT_QUOTIENT = "CAST(({0} - {0} % {1}) / {1} AS BIGINT)"
_DIGITS = "[-+]?([0-9]+[.]?[0-9]*|[.][0-9]+)"
_CODE = f"'^{_DIGITS}(e[-+][0-9][0-9])?$'"
_NUMBER = f"'^({_DIGITS}(e[-+]?[0-9]+)?|[-+]?inf(inity)?)$'"
_SQLITE = SqlDialect(
    "sqlite",
    is_text="TYPEOF({}) IN ('text', 'blob')",
    # SQLite has no regular expressions.
    is_code=(
        "{0} GLOB '*[0-9]*' AND SUBSTR({0}, 2, 1) NOT IN ('+', '-') "
        "AND TRIM(LTRIM({0}, '+-'), '0123456789') IN ('', '.') OR {0} GLOB '[0-9]*e+[0-9][0-9]'"
    ),
    quotient="{} / {}",
    # SQLite has no function that raises an error, but reports an invalid JSON path verbatim.
    error="JSON_EXTRACT('0', {})",
    nan_to_null="{}",
    is_numeric_text="CAST({0} AS REAL) = {0}",
    optimization_fence=" LIMIT 1 OFFSET 0",
    supports_sqlite=True,
)
_SQLITE_AND_DUCKDB = replace(
    _SQLITE,
    grammar="duckdb",
    is_text="TYPEOF({}) IN ('text', 'blob', 'VARCHAR')",
    quotient=_EXACT_QUOTIENT,
    error="CAST({0} || (JSON_EXTRACT('0', {0}) IS NULL) AS DOUBLE)",
    nan_to_null="NULLIF({}, NULLIF(CAST('NaN' AS DOUBLE), 0))",  # SQLite casts that text to 0
    is_numeric_text="INSTR({0}, '_') = 0 AND CAST({0} AS DOUBLE) = {0}",
    # DuckDB executes a correlated subquery as a join, which reorders the rows.
    order_clause="\n  ORDER BY ROW_NUMBER() OVER ()",
)
DIALECTS = {
    "sqlite": _SQLITE,
    "duckdb": SqlDialect(
        "duckdb",
        is_text="TYPEOF({}) = 'VARCHAR'",
        is_code=f"REGEXP_MATCHES({{}}, {_CODE})",
        quotient="{} // {}",
        error="CAST(ERROR({}) AS DOUBLE)",
        is_numeric_text=f"REGEXP_MATCHES({{}}, {_NUMBER})",  # it casts 1_000 to 1000
        exclude_keyword="EXCLUDE",
    ),
    "postgres": SqlDialect(
        "postgres",
        is_text="PG_TYPEOF({})::TEXT IN ('text', 'character varying', 'character')",
        is_code=f"{{}} ~ {_CODE}",
        quotient="{} / {}",
        is_numeric_text=f"{{}} ~ {_NUMBER}",  # it casts 0x10 to 16
        code_point="ASCII({})",
        double_literal="{!r}::FLOAT",
        optimization_fence=" OFFSET 0",
    ),
    "spark": SqlDialect(
        "spark",
        is_text="TYPEOF({}) RLIKE '^(string|varchar|char)'",
        # Spark formats ten million as 1.0E7.
        is_code=f"{{0}} RLIKE {_CODE} OR {{1}} AND {{0}} RLIKE '^{_DIGITS}e-?[0-9]+$'",
        quotient="{} DIV {}",
        error="CAST(RAISE_ERROR({}) AS DOUBLE)",
        # Spark casts 5d to 5, and without ANSI mode casts invalid text to NULL.
        is_numeric_text=f"{{}} RLIKE {_NUMBER}",
        code_point="ASCII({})",
        exclude_keyword="EXCEPT",
    ),
    "bigquery": SqlDialect(
        "bigquery",
        is_text="TYPEOF({}) = 'STRING'",
        is_code=f"REGEXP_CONTAINS({{}}, {_CODE})",
        quotient="DIV({}, {})",
        error="CAST({} AS FLOAT64)",
        nan_to_null="IF(IS_NAN({0}), NULL, {0})",
        exclude_keyword="EXCEPT",
    ),
    "snowflake": SqlDialect(
        "snowflake",
        is_text="TYPEOF(TO_VARIANT({})) = 'VARCHAR'",
        is_code=f"REGEXP_LIKE({{}}, {_CODE})",
        quotient=_EXACT_QUOTIENT,
        exclude_keyword="EXCLUDE",
        double_literal="{!r}::FLOAT",
    ),
}


def get_dialect(name: str | None) -> SqlDialect:
    """Return the dialect `name`; for None, the subset that SQLite and DuckDB share."""
    if name is None:
        return _SQLITE_AND_DUCKDB
    if name not in DIALECTS:
        raise make_unknown_name_error("dialect", str(name), DIALECTS)
    return DIALECTS[name]


def _require_quotable(text: str) -> str:
    if "\0" in text:
        raise InputError(f"{text!r} holds a NUL character, which SQL cannot quote.")
    return text


@cache
def _get_reserved_words() -> set[str]:
    # sqlglot lacks PostgreSQL's reserved words, so Redshift's are used instead.
    grammars = map(sqlglot.Dialect.get_or_raise, [*DIALECTS, "redshift", "mysql"])
    word_lists = (
        [*grammar.tokenizer_class.KEYWORDS, *grammar.generator_class.RESERVED_KEYWORDS]
        for grammar in grammars
    )
    return {word.lower() for words in word_lists for word in words} | {"transaction", "nothing"}
