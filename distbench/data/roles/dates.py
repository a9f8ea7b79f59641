"""Parses date columns, detecting their format and rejecting ambiguous ones."""

import re
from datetime import datetime

import numpy as np
import pandas as pd

from distbench.core.errors import InputError
from distbench.core.values import to_level

_UNITS = {"days": "D", "hours": "h", "minutes": "m", "seconds": "s", "milliseconds": "ms"}
_COUNT_FORMAT = re.compile(rf"({'|'.join(_UNITS)})(?: since (.+))?")
# The range of plausible day counts since 1960 (SAS, Stata), 1970 or 1900.
DAY_COUNT_RANGE = (3650, 60_000)
# The last three ranges each run from about 1980 to 2065.
_NUMBER_RANGES = {
    "%Y%m": (1900_01, 2100_12),
    "%Y%m%d": (1900_01_01, 2100_12_31),
    "spreadsheet": (29_000, 60_000),
    "seconds": (3e8, 3e9),
    "milliseconds": (3e11, 3e12),
}
_CLOCK = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[AP]M)?"
_ZONE = r" ?(?:Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)"
_TIME = rf"(?i)^(.*?)(?:(?:T|,? +|:)({_CLOCK})(?:{_ZONE})?)?$"
_WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +"
_SHORT_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_MONTH = f"{_SHORT_MONTH}[a-z]*"
_YEAR = r"(?:\d\d){1,2}"
_DAY_PATTERNS = (
    r"(?:1[89]|2\d)\d\d[-/.]\d\d?[-/.]\d\d?",
    rf"[0-3]?\d[-/.] ?[0-3]?\d[-/.] ?{_YEAR}",
    r"(?:19|20)\d\d[-/](?:0\d|1[012])",
    rf"(?:\d\d?\w*[-/. ]*)?{_MONTH}[-/. ]*(?:\d\d?\w*,? )?{_YEAR}",
    rf"\d\d?[-/ ]{_SHORT_MONTH}",
)
_DATE_PATTERN = re.compile(
    rf"(?i)(?:{_WEEKDAY})?(?:{'|'.join(_DAY_PATTERNS)})(?:(?:T|,? +|:){_CLOCK}.*)?"
)
_ISO_DATE = r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?)?"
# For each time zone directive: the pattern of its values, and UTC in the same notation.
_ZONE_DIRECTIVES = {
    "%z": (r"Z|[+-]\d\d(?::?\d\d){0,2}", "+0000"),
    "%Z": (r"[A-Za-z][A-Za-z_/]*", "UTC"),
}
# Tried on dates whose separators have become single spaces.
_FORMATS = (
    *("%Y %m %d", "%m %d %Y", "%d %m %Y", "%m %d %y", "%d %m %y", "%y %m %d", "%Y %m", "%m %Y"),
    *("%d %b %Y", "%d %b %y", "%b %d %Y", "%b %d %y", "%Y %b %d", "%d%b%Y", "%b %Y", "%b %y"),
    *("%d%b%y", "%y %b %d", "%y %b", "%Y %b"),
)


class AmbiguousDateError(InputError):
    """Raised when a column's values fit several date formats that give different dates."""


def are_dates(values: list[str]) -> bool:
    """Return whether over 80% of `values` match a date pattern.

    The tolerance prevents a value such as "pending" from making a date column categorical.
    """
    return sum(bool(_DATE_PATTERN.fullmatch(value)) for value in values) > 0.8 * len(values)


def find_numeric_date_format(numbers: pd.Series) -> str | None:
    """Return the numeric date format whose range contains all of `numbers`, or None."""
    low, high = numbers.min(), numbers.max()
    return next(
        (
            date_format
            for date_format, (lower, upper) in _NUMBER_RANGES.items()
            if lower <= low and high <= upper
        ),
        None,
    )


def add_default_origin(date_format: str | None) -> str | None:
    """Return `date_format` with an explicit origin for "days", so later data cannot reject it."""
    return "days since 1970-01-01" if date_format == "days" else date_format


def to_dates(name: str, column: pd.Series, date_format: str | None) -> np.ndarray:
    """Parse `column` as datetime64, with `date_format` or else a detected format.

    Time zones are dropped, so each row keeps its local date. Raises InputError, naming the column
    `name`, for a missing or invalid date, and AmbiguousDateError if several formats fit.
    """
    if pd.api.types.is_datetime64_any_dtype(column):
        dates = column.dt.tz_localize(None).to_numpy("datetime64[us]")
    else:
        codes, text = _encode_as_text(column)
        parsed = _parse_dates(name, text.dropna(), date_format) if text.notna().any() else text[:0]
        dates = parsed.astype("datetime64[us]").reindex(range(len(text) + 1)).to_numpy()[codes]
    if (missing_indices := np.flatnonzero(np.isnat(dates))).size:
        raise InputError(
            f"Column {name!r} has no date in {len(missing_indices):,} of its rows, first in "
            f"data row {column.index[missing_indices[0]] + 1}. Fill in or remove those rows."
        )
    return dates


def detect_date_format(name: str, column: pd.Series) -> str | None:
    """Return the `date_format` with which `to_dates` parses `column` as it does without one.

    Returns None if no format is needed: for a datetime dtype, ISO 8601 text or an empty column.
    Raises InputError, naming the column `name`, if the format is ambiguous.
    """
    if pd.api.types.is_datetime64_any_dtype(column):
        return None
    text = _encode_as_text(column)[1].dropna()
    date_format = _detect_format(name, text)
    if date_format not in _FORMATS:
        return date_format
    # The column's own separator is preferred: it rejects a later file in another convention.
    literal_format = _apply_separator(date_format, text.iloc[0])
    is_equivalent = _parse_with_format(text, literal_format).equals(
        _parse_with_format(text, date_format)
    )
    return literal_format if is_equivalent else date_format


def _encode_as_text(column: pd.Series) -> tuple[np.ndarray, pd.Series]:
    codes, unique_values = pd.factorize(column)
    return codes, pd.Series([to_level(value) for value in unique_values.tolist()], dtype="str")


def _detect_format(name: str, text: pd.Series) -> str | None:
    if _is_iso(text):
        return None
    if text.str.fullmatch(r"-?\d+(\.\d+)?").all():
        return _detect_number_format(name, text)
    return _detect_text_format(name, text)


def _is_iso(text: pd.Series) -> bool:
    return bool(text.str.fullmatch(_ISO_DATE).all())


def _parse_dates(name: str, text: pd.Series, date_format: str | None) -> pd.Series:
    if date_format == "days":
        _raise_if_calendar_days(name, text)
    effective_format = _detect_format(name, text) if date_format is None else date_format
    if effective_format is None:
        dates = pd.to_datetime(text, format="ISO8601", errors="coerce")
    elif count_match := _COUNT_FORMAT.fullmatch(effective_format):
        dates = _parse_counts(text, _UNITS[count_match[1]], count_match[2] or "1970-01-01")
    else:
        dates = _parse_with_format(text, effective_format)
    if date_format and dates.isna().all() and _is_iso(text):
        # A model's stored format does not prevent reading a later file in ISO 8601.
        return _parse_dates(name, text, None)
    if dates.isna().any():
        raise InputError(
            f"Column {name!r} holds {text[dates.isna()].iloc[0]!r}, which is not a date "
            f"{f'in the form {date_format!r}' if date_format else 'like the others'}. "
            "Correct it, or set `date_format`, such as '%d/%m/%Y'.",
            config_keys=["date_format"],
        )
    return dates


def _raise_if_calendar_days(name: str, text: pd.Series) -> None:
    """Reject day counts in DAY_COUNT_RANGE: a wrong origin gives valid dates decades off."""
    if pd.to_numeric(text, errors="coerce").between(*DAY_COUNT_RANGE).all():
        raise InputError(
            f"Column {name!r} holds numbers such as {text.iloc[0]}, which look like days since an "
            "origin. Set `date_format` to 'days since 1960-01-01' (SAS, Stata), 'days since "
            "1970-01-01' (R, Unix) or 'days since 1899-12-30' (spreadsheets).",
            config_keys=["date_format"],
        )


def _parse_counts(text: pd.Series, unit: str, origin: str) -> pd.Series:
    """Parse `text` as counts of `unit` since the ISO date `origin`. Invalid values become NaT."""
    try:
        origin_date = datetime.fromisoformat(origin).replace(tzinfo=None)
    except ValueError:
        raise InputError(
            f"In `date_format`, {origin!r} is not a date. Write it as in 'days since 1960-01-01'.",
            config_keys=["date_format"],
        ) from None
    since_1970 = pd.to_datetime(pd.to_numeric(text, errors="coerce"), unit=unit, errors="coerce")
    if unit == "D":
        since_1970 = since_1970.dt.round("s")  # a fraction of a day is inexact as a float
    return since_1970.dt.as_unit("us") + (origin_date - datetime(1970, 1, 1))


def _parse_with_format(text: pd.Series, date_format: str) -> pd.Series:
    """Parse `text` with the `strptime` format `date_format`. Invalid values become NaT."""
    # A format without a time of day also accepts values that have one.
    day, time = (
        (text, pd.Timedelta(0)) if re.search("%[HI]", date_format) else _split_day_and_time(text)
    )
    if date_format in _FORMATS:
        codes, distinct_days = pd.factorize(day.fillna(""))
        day = pd.Series(_normalize_days(distinct_days)[codes], index=day.index)
    elif date_format in ("%Y", "%Y%m", "%Y%m%d"):
        day = day.str.removesuffix(".0")
    day = _replace_zones_with_utc(day, date_format)
    try:
        dates = pd.to_datetime(day, format=date_format, errors="coerce", utc=True)
    except (ValueError, re.error) as error:
        raise InputError(
            f"`date_format` {date_format!r} is not valid: {error}.", config_keys=["date_format"]
        ) from None
    return dates.dt.tz_localize(None) + time


def _replace_zones_with_utc(text: pd.Series, date_format: str) -> pd.Series:
    """Replace each value's time zone, so that parsing to UTC keeps its local date and time."""
    for directive, (zone_pattern, utc) in _ZONE_DIRECTIVES.items():
        if directive in date_format:
            suffix = re.sub("%.", r"[\\w/:+-]+", re.escape(date_format.partition(directive)[2]))
            text = text.str.replace(f"(?:{zone_pattern})({suffix})$", rf"{utc}\1", regex=True)
    return text


def _split_day_and_time(text: pd.Series) -> tuple[pd.Series, pd.Series]:
    match_groups = text.str.extract(_TIME)
    clock = "1970-01-01 " + match_groups[1].fillna("00:00")
    return match_groups[0], pd.to_datetime(clock, format="mixed", errors="coerce") - pd.Timestamp(0)


def _detect_number_format(name: str, text: pd.Series) -> str:
    numbers = text.astype(float)
    date_format = "%Y" if numbers.between(1900, 2100).all() else find_numeric_date_format(numbers)
    if date_format is None:
        _raise_if_calendar_days(name, text)
        raise InputError(
            f"Column {name!r} holds numbers such as {text.iloc[0]}, not dates. "
            f"Set `date_format` to their unit: {', '.join(_UNITS)}.",
            config_keys=["date_format"],
        )
    return "days since 1899-12-30" if date_format == "spreadsheet" else date_format


def _normalize_days(days: pd.Index) -> pd.Index:
    """Drop weekdays and ordinal suffixes, abbreviate months, and separate fields by one space."""
    return (
        days.str.replace(f"(?i)^{_WEEKDAY}", "", regex=True)
        .str.replace(r"(?i)(\d)(st|nd|rd|th)\b", r"\1", regex=True)
        .str.replace(r"([A-Za-z]{3})[A-Za-z]+", r"\1", regex=True)
        .str.replace(r"[-/., ]+", " ", regex=True)
    )


def _detect_text_format(name: str, text: pd.Series) -> str:
    """Return the entry of _FORMATS that parses the most values, unless another also fits all."""
    raw_days = pd.Index(text.str.extract(_TIME)[0].fillna("").unique())
    normalized_days = _normalize_days(raw_days)
    # By convention, dates separated by dots have the day first.
    excluded_formats = {"%m %d %Y", "%m %d %y"} if "." in raw_days[0] else set()
    dates_by_format = {
        date_format: pd.to_datetime(normalized_days, format=date_format, errors="coerce")
        for date_format in _FORMATS
        if date_format not in excluded_formats
    }
    best_format = max(
        dates_by_format, key=lambda date_format: dates_by_format[date_format].notna().sum()
    )
    best_dates = dates_by_format[best_format]
    if best_format in ("%y %b", "%b %y") and _can_be_days_of_month(best_dates.dropna()):
        suggested_format = _apply_separator(best_format, raw_days[0])
        raise AmbiguousDateError(
            f"In column {name!r}, the number in {raw_days[0]!r} could be a year or a day. If it is "
            f"the year, set `date_format` to {suggested_format!r}. If not, save the dates with "
            "their year.",
            config_keys=["date_format"],
        )
    # A two-digit year commonly comes first only in all-numeric dates with hyphens.
    uncommon_formats = {"%y %b %d"} if "-" in raw_days[0] else {"%y %b %d", "%y %m %d"}
    for date_format, dates in dates_by_format.items():
        if date_format in uncommon_formats and _is_year_first_implausible(dates, best_dates):
            continue
        if dates.notna().all() and (is_different := dates != best_dates).any():
            example = raw_days[is_different][0]
            best_date, other_date = best_dates[is_different][0], dates[is_different][0]
            raise AmbiguousDateError(
                f"In column {name!r}, {example!r} could be {best_date:%d %B %Y} or "
                f"{other_date:%d %B %Y}. Set `date_format` to "
                f"{_apply_separator(best_format, example)!r} or "
                f"{_apply_separator(date_format, example)!r}.",
                config_keys=["date_format"],
            )
    return best_format


def _apply_separator(date_format: str, example: str) -> str:
    """Return `date_format` with its spaces replaced by the first separator in `example`."""
    return date_format.replace(
        " ", next((character for character in example if not character.isalnum()), " ")
    )


def _is_year_first_implausible(year_first: pd.DatetimeIndex, best_dates: pd.DatetimeIndex) -> bool:
    """Return whether `year_first` spans at least as long as `best_dates` and is not monthly.

    Days misread as years scatter the dates, unless they are the first or last of each month.
    """
    is_monthly = year_first.is_month_start.all() or year_first.is_month_end.all()
    spans = [dates.max() - dates.min() for dates in (year_first, best_dates)]
    return not is_monthly and spans[0] >= spans[1]


def _can_be_days_of_month(months: pd.DatetimeIndex) -> bool:
    """Return whether the two-digit years of `months` could be days of the month instead.

    Real years are few and consecutive, and cover several months.
    """
    years = months.year.unique()
    if len(years) < 2 or years.min() < 2001 or years.max() > 2031:
        return False
    return len(years) > 15 or years.max() - years.min() >= len(years) or months.month.nunique() < 3
