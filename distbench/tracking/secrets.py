"""Detects secrets in settings by key name or value pattern, and redacts them from text."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import quote, quote_plus, unquote

if TYPE_CHECKING:
    import pandas as pd

REDACTED = "<redacted>"

# Both are matched against a name's words, in lower case and joined by spaces.
_SECRET_NAME = re.compile(
    r"pass ?(w|phrase|code)|secret|credential|authori[sz]ation|cookie|webhook|(token|pwd)\b"
    r"|(api|access|account|private|licen[cs]e|ssh)key"
    r"|\b((db)?pass|pw|pin|key|o?auth|authentication|creds?|bearer|jwt|pat|sas|sig|signature)\b"
)
_HARMLESS_NAME = re.compile(
    r"^(n|num|max|min) "
    # A key in the sense of a table or a mapping.
    r"|\b(group(ing|by)?|by|sort(ing)?|order(ing)?|join|merge|lookup|index|primary|foreign|unique"
    r"|natural|surrogate|composite|partition|shard|bucketing|cache|row|id|unknown|split(ting)?|fold"
    r"|strat(a|um|ify|ification)|sampl(e|ing)|segment|cohort|entity|dedup|column|feature|target"
    r"|label|weight|score|metric|rank(ing)?|date|time|period) key$"
    r"| (env|var|file|path|col|columns?|features?|type|method|mode|count|limit|size|length|rate"
    r"|error|exception)$"
)
# The group `hidden` is replaced, and `value` is the part that may also appear on its own.
_SECRET_PATTERNS = [
    re.compile(pattern)
    for pattern in (
        r"(?s)(?P<hidden>-----BEGIN [A-Z ]*PRIVATE KEY-----(?P<value>.+?)(-----END.*?KEY-----|$))",
        # A password may hold a slash, an @ or a space. After http, digits and a slash are a port.
        r"(?!https?://[^\s/:]*:\d+[/\s])\b\w+://"
        r"(?P<hidden>[^\s/:]*:(?P<value>[^\s,]+|[^@/\n]{1,64}))@",
        r"://(?P<hidden>(?P<value>[^\s/:]+))@",
        r"(^|thin:)\w+[:/](?P<hidden>(?P<value>[^\s/]+))@",  # MySQL's and Oracle's, with no scheme
        r"(?i)\b(authorization|cookie): *(?P<hidden>(\w+ )?(?P<value>[^\r\n'\"]+))",
        r"\b([Bb]earer|Basic(?= \w*[a-z][A-Z\d])) (?P<hidden>(?P<value>[\w.~+/=-]{6,}))",
    )
]
_ASSIGNED_NAME = re.compile(r"(?<![\w-])(?:([\w-]+)['\"]? ?(?:=|:(?!//)) ?|(--[\w-]+) )")
_ASSIGNED_VALUE = re.compile(
    r"'((?:\\.|[^'])+)'|\"((?:\\.|[^\"])+)\"|\{([^}]+)\}|([^;&='\"\n]+)(?=;)|([^\s;&'\"]+)"
)
_MIN_SECRET_LENGTH = 3
_MIN_SUBSTRING_MATCH_LENGTH = 8  # a shorter secret is redacted only as a whole word


def redact_secrets(value: Any) -> Any:
    """Return a copy of `value`, a string or nested settings, with detected secrets redacted."""
    return _redact_value(value, False, [])


@dataclass(frozen=True)
class SecretRedactor:
    """Redacts known secret values, in each encoding in which a message may contain them."""

    secret_strings: tuple[str, ...]

    @classmethod
    def from_settings(cls, settings: Any, public: Iterable[str] = ()) -> Self:
        """Return a redactor for the secrets in `settings`.

        `public` lists the names of datasets, columns and learners, which are never redacted.
        """
        values: list[str] = []
        _redact_value(settings, False, values)
        names = "\n".join(public)
        encodings = {
            secret
            for value in values
            for secret in _iter_encodings(value)
            if len(secret) >= _MIN_SECRET_LENGTH
        }
        non_public = (
            secret for secret in encodings if not re.search(_make_search_pattern(secret), names)
        )
        return cls(tuple(sorted(non_public, key=lambda secret: (-len(secret), secret))))

    def redact_text(self, text: str) -> str:
        """Return `text` with each known secret replaced by `REDACTED`."""
        for secret in self.secret_strings:
            text = re.sub(_make_search_pattern(secret), REDACTED, text)
        return text

    def redact_message(self, text: str) -> str:
        """Redact known secrets, a truncated one at the end, and secret patterns from `text`."""
        text = self.redact_text(text)
        if text.endswith("..."):
            prefixes = (
                secret[:length]
                for secret in self.secret_strings
                for length in range(_MIN_SECRET_LENGTH, len(secret))
            )
            truncated = text.removesuffix("...")
            if longest_prefix := max(filter(truncated.endswith, prefixes), key=len, default=""):
                text = f"{truncated.removesuffix(longest_prefix)}{REDACTED}..."
        return str(redact_secrets(text))

    def redact_traceback(self, text: str) -> str:
        """Redact the traceback `text`.

        Indented lines are source code, such as `key=len`, so they lose only known secrets.
        """
        lines = self.redact_text(text).splitlines(keepends=True)
        return "".join(line if line.startswith("  ") else redact_secrets(line) for line in lines)

    def redact_table(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return a copy of `table` with known secrets redacted from its text columns.

        Only `error` is also searched by pattern, since a rule such as `pin = 0` would match.
        """
        table = table.copy(deep=False)
        for name, column in table.items():
            if column.dtype.kind == "O" and (self.secret_strings or name == "error"):
                redact = self.redact_message if name == "error" else self.redact_text
                texts = (value for value in column.unique() if isinstance(value, str))
                redacted = {text: redact(text) for text in texts}
                replacements = {old: new for old, new in redacted.items() if new != old}
                if replacements:
                    table[name] = column.astype(object).replace(replacements).astype("str")
        return table


def _is_secret_name(name: object) -> bool:
    words = " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", str(name))).lower()
    return bool(_SECRET_NAME.search(words)) and not _HARMLESS_NAME.search(words)


def _redact_value(value: Any, has_secret_name: bool, secret_values: list[str]) -> Any:
    """Return `value` redacted recursively, and append the removed secrets to `secret_values`.

    `has_secret_name` says that an enclosing key or a preceding label marks `value` as secret.
    """
    match value:
        case Mapping():
            return {
                key: _redact_value(inner, has_secret_name or _is_secret_name(key), secret_values)
                for key, inner in value.items()
            }
        case list() | tuple():
            return [
                _redact_value(inner, has_secret_name or _is_secret_label(previous), secret_values)
                for previous, inner in zip([None, *value], value, strict=False)
            ]
        # A boolean or a small count, as in `two_pass: true`, is not a secret.
        case str() | int() if (
            has_secret_name and value and not (isinstance(value, int) and value < 100)
        ):
            secret_values.append(str(value))
            _redact_string(str(value), secret_values)
            return REDACTED
        case str():
            return _redact_string(value, secret_values)
    return value


def _is_secret_label(entry: object) -> bool:
    """Return whether the list `entry` marks the next as secret, as in `[--password, x]`."""
    is_label = isinstance(entry, str) and re.fullmatch(
        r"(?i)[\w-]*-\w+|authorization|cookie", entry
    )
    return bool(is_label) and _is_secret_name(entry)


def _redact_string(text: str, secret_values: list[str]) -> str:
    """Redact the secret patterns in `text`, and append the removed secrets to `secret_values`."""
    spans = list(_find_secret_assignments(text))
    for pattern in _SECRET_PATTERNS:
        spans += [(*match.span("hidden"), match["value"]) for match in pattern.finditer(text)]
    pieces, position = [], 0
    for start, end, value in sorted(spans):
        secret_values.append(value)
        if start >= position:
            pieces += [text[position:start], REDACTED]
        position = max(position, end)
    return "".join([*pieces, text[position:]])


def _find_secret_assignments(text: str) -> Iterator[tuple[int, int, str]]:
    """Yield (start, end, value) for each assignment of a secret in `text`.

    Examples are `password=x`, `"token": "x"`, `Pwd={x};` and `--api-key x`.
    """
    for name in _ASSIGNED_NAME.finditer(text):
        if _is_secret_name(name[1] or name[2]) and (
            value := _ASSIGNED_VALUE.match(text, name.end())
        ):
            group = value.lastindex or 0
            yield *value.span(group), value[group]


def _iter_encodings(value: str) -> Iterator[str]:
    """Yield `value` in its plain, escaped, URL-encoded and whitespace-normalized forms."""
    for plain in (value, unquote(value), *value.splitlines()):
        yield from (plain, " ".join(plain.split()), repr(plain)[1:-1], json.dumps(plain)[1:-1])
        yield from (quote(plain, safe=""), quote_plus(plain))


def _make_search_pattern(secret: str) -> str:
    escaped = re.escape(secret)
    return escaped if len(secret) >= _MIN_SUBSTRING_MATCH_LENGTH else rf"(?<!\w){escaped}(?!\w)"
