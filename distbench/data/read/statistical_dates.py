"""Converts the numbers that SAS, Stata and SPSS store for dates, by the column's format family.

pyreadstat's own conversion knows only a fixed list of formats, and misreads some of the others.
Formats of a time of day or a duration are not date formats: their values stay numbers.
"""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from distbench.core.errors import InputError


class DateEncoding(NamedTuple):
    """A date stored as a count of `unit` since `origin`."""

    unit: str  # a key of _MICROSECONDS or _MONTHS, or "week"
    origin: str = "1960-01-01"
    has_time: bool = False
    has_leap_seconds: bool = False


_MICROSECONDS = {"millisecond": 10**3, "second": 10**6, "day": 86_400 * 10**6}
_MONTHS = {"month": 1, "quarter": 3, "half_year": 6, "year": 12}
_STATA_WEEKS_PER_YEAR = 52
_SPSS_ORIGIN = "1582-10-14"
# The months that directly follow a leap second.
_LEAP_MONTHS = np.array(
    sorted(
        [f"{year}-01" for year in (*range(1973, 1981), 1988, 1990, 1991, 1996, 1999, 2006, 2009)]
        + [f"{year}-07" for year in (1972, 1981, 1982, 1983, 1985, 1992, 1993, 1994, 1997, 2012)]
        + ["2015-07", "2017-01"]
    ),
    "datetime64[us]",
)

_WIDTH = r"\d*\.?\d*"
_SAS_DATETIME = (
    r"DATETIME|DATEAMPM|MDYAMPM|DT(DATE|MONYY|WKDATX|YEAR|YYQC|WEEKV)|([BE]|IS)8601(D[NTXZ]|LX)"
    r"|NLDATM[A-Z]*|[A-Z]{3}DFDT"
)
_SAS_DATE = (
    r"DATE|DAY|DOWNAME|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|YYMON|MONYY|MONTH|MONNAME"
    r"|JULDAY|JULIAN|PDJUL[GI]|QTRR?|YEAR|WEEKDAY|(WEEK|WORD)DAT[EX]|(YY)?WEEK[UVW]|([BE]|IS)8601DA"
    r"|NLDATE[A-Z]*|[A-Z]{3}DF(DD|DE|DN|DWN|MN|MY|WDX|WKX)|MINGUO|NENGO|HDATE|HEBDATE"
)
_FORMAT_FAMILIES = {
    "SAS": {
        f"(?i)({_SAS_DATETIME}){_WIDTH}": DateEncoding("second", has_time=True),
        f"(?i)({_SAS_DATE}){_WIDTH}": DateEncoding("day"),
    },
    "Stata": {
        "%-?tc.*": DateEncoding("millisecond", has_time=True),
        "%-?tC.*": DateEncoding("millisecond", has_time=True, has_leap_seconds=True),
        "%-?t?d.*": DateEncoding("day"),
        "%-?tw.*": DateEncoding("week"),
        "%-?tm.*": DateEncoding("month"),
        "%-?tq.*": DateEncoding("quarter"),
        "%-?th.*": DateEncoding("half_year"),
        "%-?ty.*": DateEncoding("year", "0000-01-01"),
    },
    "SPSS": {
        f"(DATETIME|YMDHMS){_WIDTH}": DateEncoding("second", _SPSS_ORIGIN, has_time=True),
        f"([AEJS]?DATE|QYR|MOYR|WKYR){_WIDTH}": DateEncoding("second", _SPSS_ORIGIN),
    },
}


def find_date_encoding(program: str, display_format: str | None) -> DateEncoding | None:
    """Return how `program` (SAS, Stata or SPSS) stores dates of `display_format`, or None."""
    for pattern, encoding in _FORMAT_FAMILIES[program].items():
        if re.fullmatch(pattern, display_format or ""):
            return encoding
    return None


def decode_dates(name: str, column: pa.ChunkedArray, encoding: DateEncoding) -> pa.Array:
    """Convert stored counts to timestamps or dates. A week or longer becomes its first day.

    Raises InputError, naming the column `name`, for a date outside the years 1 to 9999.
    """
    counts = column.cast(pa.float64()).to_numpy()
    is_missing = np.isnan(counts)
    # The bound is past the year 9999 in each unit, and keeps the arithmetic within int64.
    bound = 10**18 / _MICROSECONDS.get(encoding.unit, _MICROSECONDS["day"])
    dates = _to_datetime64(np.where(is_missing, 0, counts).clip(-bound, bound), encoding)
    is_valid = (dates >= np.datetime64("0001-01-01")) & (dates < np.datetime64("10000-01-01"))
    if (invalid_counts := counts[~is_valid & ~is_missing]).size:
        raise InputError(
            f"Column {name!r} has a date format that counts in {encoding.unit}s, but "
            f"{invalid_counts[0]:.15g} is outside the years 1 to 9999. Correct its format."
        )
    return pa.array(dates if encoding.has_time else dates.astype("datetime64[D]"), mask=is_missing)


def _to_datetime64(counts: np.ndarray, encoding: DateEncoding) -> np.ndarray:
    whole_counts = np.floor(counts).astype(np.int64)
    if encoding.unit == "week":
        year_counts, week_indices = np.divmod(whole_counts, _STATA_WEEKS_PER_YEAR)
        years = np.datetime64(encoding.origin, "Y") + year_counts.astype("timedelta64[Y]")
        return years.astype("datetime64[D]") + (7 * week_indices).astype("timedelta64[D]")
    if encoding.unit in _MONTHS:
        month_counts = (whole_counts * _MONTHS[encoding.unit]).astype("timedelta64[M]")
        return (np.datetime64(encoding.origin, "M") + month_counts).astype("datetime64[D]")
    # The fraction is scaled separately: a float cannot hold the microseconds since 1582 exactly.
    scale = _MICROSECONDS[encoding.unit]
    offsets = whole_counts * scale + np.rint((counts - whole_counts) * scale).astype(np.int64)
    dates = np.datetime64(encoding.origin, "us") + offsets.astype("timedelta64[us]")
    if encoding.has_leap_seconds:
        leap_starts = _LEAP_MONTHS + np.arange(len(_LEAP_MONTHS)).astype("timedelta64[s]")
        dates -= np.searchsorted(leap_starts, dates, side="right").astype("timedelta64[s]")
    return dates
