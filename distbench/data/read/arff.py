"""Reads Weka's ARFF format.

scipy.io.arff rejects string attributes, liac-arff rejects dates, and neither reads in batches.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from pathlib import Path

from distbench.core.errors import InputError
from distbench.data.read.layout import TableLayout, raise_if_duplicate_names, raise_if_too_wide
from distbench.data.read.streams import detect_encoding, open_lines
from distbench.data.read.text_tables import TextTable, iter_row_chunks
from distbench.data.source import ReadOptions

_QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_ATTRIBUTE = re.compile(rf"(?i)@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.*)")
# A comment, a value, a brace, or a quote that is never closed.
_TOKEN = re.compile(rf"""%.*|{_QUOTED}|[^\s,'"{{}}][^\s,{{}}]*|[{{}}'"]""")
# Between commas, some programs leave a value with spaces unquoted.
_COMMA_SEPARATED_TOKEN = re.compile(
    rf"""%.*|{_QUOTED}|[^\s,'"{{}}](?:[^\s,{{}}]| +[^\s,%{{}}])*|[{{}}'"]"""
)
_SPECIAL_CHARACTER = re.compile(r"""['"%{]""")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
_JAVA_FIELDS = {
    "yyyy": "%Y",
    "yy": "%y",
    "MMMM": "%B",
    "MMM": "%b",
    "MM": "%m",
    "M": "%m",
    "dd": "%d",
    "d": "%d",
    "EEEE": "%A",
    "EEE": "%a",
    "HH": "%H",
    "H": "%H",
    "hh": "%I",
    "h": "%I",
    "mm": "%M",
    "ss": "%S",
    "SSS": "%f",
    "a": "%p",
    "Z": "%z",
    "XXX": "%z",
    "%": "%%",
}


@dataclass(frozen=True)
class _ArffAttribute:
    name: str
    is_numeric: bool
    sparse_default: str | None  # the value of an entry omitted from a sparse row, if defined
    date_format: str | None = None


def open_arff(path: Path, options: ReadOptions) -> TextTable:
    """Parse the ARFF header at `path`, and return a table that reads its rows lazily."""
    encoding = options.encoding or detect_encoding(path)
    attributes, header_line_count = [], 0
    with open_lines(path, encoding) as lines:
        for line in map(str.strip, lines):
            header_line_count += 1
            if line.lower().startswith("@data"):
                break
            if match := _ATTRIBUTE.match(line):
                attributes.append(
                    _parse_attribute(_strip_quotes(match[1]), _tokenize_line(match[2]))
                )
        else:
            raise InputError("The file has no @data line. If it is a CSV, name it .csv.")
    names = [attribute.name for attribute in attributes]
    if not names:
        raise InputError("The file has no @attribute line. Declare each column above @data.")
    raise_if_too_wide(len(names))
    raise_if_duplicate_names(names)
    date_columns = [
        (index, attribute.date_format)
        for index, attribute in enumerate(attributes)
        if attribute.date_format
    ]

    def iter_rows() -> Iterator[list[str]]:
        with open_lines(path, encoding) as lines:
            for line in map(str.strip, islice(lines, header_line_count, None)):
                row = _parse_row(line, attributes)
                for index, date_format in date_columns if len(row) == len(names) else ():
                    row[index] = _to_iso_date(names[index], row[index], date_format)
                yield row

    text_columns = frozenset(attribute.name for attribute in attributes if not attribute.is_numeric)
    return TextTable(
        TableLayout(names, header_line_count),
        lambda: iter_row_chunks(iter_rows(), names),
        declared_text_columns=text_columns,
    )


def _parse_attribute(name: str, type_tokens: list[str]) -> _ArffAttribute:
    match [word.lower() for word in type_tokens[:1]] + [
        _strip_quotes(word) for word in type_tokens[1:]
    ]:
        case ["numeric" | "real" | "integer", *_]:
            return _ArffAttribute(name, True, "0")
        case ["{", first_level, *_]:
            return _ArffAttribute(name, False, first_level)
        case ["date", *format_tokens] if format_tokens:
            return _ArffAttribute(
                name, False, None, _to_strptime_format(name, " ".join(format_tokens))
            )
        case ["string" | "date", *_]:
            return _ArffAttribute(name, False, None)
    raise InputError(
        f"The attribute {name!r} has the type {' '.join(type_tokens)!r}, which is not supported. "
        "Save the table with numeric, nominal, string and date attributes."
    )


def _to_strptime_format(name: str, java_format: str) -> str:
    """Translate the Java date pattern `java_format` of the attribute `name` for `strptime`."""

    def translate_field(match: re.Match[str]) -> str:
        if match[1] is None and match[0] not in _JAVA_FIELDS:
            raise InputError(
                f"The date format of {name!r} has the field {match[0]!r}, which is not supported. "
                "Write its dates as yyyy-MM-dd."
            )
        return _JAVA_FIELDS[match[0]] if match[1] is None else match[1].replace("%", "%%")

    date_format = re.sub(r"'([^']*)'|([A-Za-z])\2*|%", translate_field, java_format)
    directives = [directive for directive in re.findall("%.", date_format) if directive != "%%"]
    if len(set(directives)) < len(directives):
        raise InputError(
            f"The date format {java_format!r} of {name!r} repeats a field. "
            "Write its dates as yyyy-MM-dd."
        )
    return date_format


def _to_iso_date(name: str, value: str, date_format: str) -> str:
    try:
        return (
            value
            if value == "?"
            else str(datetime.strptime(value, date_format).replace(tzinfo=None))
        )
    except ValueError:
        raise InputError(
            f"Column {name!r} holds {value!r}, which is not a date in its declared format."
        ) from None


def _parse_row(line: str, attributes: list[_ArffAttribute]) -> list[str]:
    """Return the unquoted values of a dense or sparse data line; none for a comment."""
    if not _SPECIAL_CHARACTER.search(line):
        return [value.strip() for value in line.split(",")] if "," in line else line.split()
    tokens = _tokenize_line(
        line, _COMMA_SEPARATED_TOKEN if "," in line and line[0] != "{" else _TOKEN
    )
    if "{" in tokens[1:]:
        raise InputError(
            f"The row that starts {line[:60]!r} has a weight in braces. "
            "Save the weights as an attribute, and name that as `weight`.",
            config_keys=["weight"],
        )
    values = [_strip_quotes(token) for token in tokens]
    return _expand_sparse_row(values[1:-1], attributes, line) if tokens[:1] == ["{"] else values


def _expand_sparse_row(pairs: list[str], attributes: list[_ArffAttribute], line: str) -> list[str]:
    """Return the dense row for `pairs`, which alternates attribute indices and values."""
    row = [attribute.sparse_default for attribute in attributes]
    try:
        for index, value in zip(pairs[::2], pairs[1::2], strict=True):
            row[int(index)] = value
    except ValueError, IndexError:
        raise InputError(
            f"The sparse row that starts {line[:60]!r} is not pairs of a position and a value."
        ) from None
    if None in row:
        raise InputError(
            f"The sparse row that starts {line[:60]!r} leaves out "
            f"{attributes[row.index(None)].name!r}, which has no default. Save it as dense ARFF."
        )
    return [value or "" for value in row]


def _tokenize_line(line: str, pattern: re.Pattern[str] = _TOKEN) -> list[str]:
    tokens = [token for token in pattern.findall(line) if token[0] != "%"]
    if "'" in tokens or '"' in tokens:
        raise InputError(f"A quote in {line[:60]!r} is not closed. Close or remove it.")
    return tokens


def _strip_quotes(token: str) -> str:
    if token[0] not in "'\"":
        return token.replace("\\'", "'")
    if "\\" not in token:
        return token[1:-1]
    return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), token[1:-1])
