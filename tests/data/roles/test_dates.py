import re

import numpy as np
import pandas as pd
import pytest

from distbench.core.errors import InputError
from distbench.data.roles.dates import are_dates, to_dates

DAYS = pd.Series(pd.to_datetime(["2024-01-02", "2023-12-31", "2024-01-02", "2024-09-15"]))
TIMES = DAYS + pd.Timedelta("13:05:09")


@pytest.mark.parametrize(
    "date_format",
    [
        "%Y-%m-%d",
        "%Y/%m/%d",
        "%d/%m/%Y",
        "%m/%d/%Y",
        "%m/%d/%y",
        "%d.%m.%Y",
        "%d-%b-%Y",
        "%d%b%Y",
        "%B %d, %Y",
        "%A, %d %B %Y",
    ],
)
@pytest.mark.parametrize("time_format", ["", " %H:%M:%S", " %I:%M:%S %p", "T%H:%M:%S+02:00"])
def test_text_date_formats_are_detected(date_format, time_format):
    expected = TIMES if time_format else DAYS
    text = expected.dt.strftime(date_format + time_format)
    np.testing.assert_array_equal(to_dates("d", text, None), expected)
    assert are_dates(text.tolist())


@pytest.mark.parametrize(
    "column",
    [
        DAYS.dt.date,
        DAYS.dt.tz_localize("Asia/Tokyo"),
        DAYS.dt.strftime("%Y%m%d").astype(int),
        (DAYS - pd.Timestamp("1899-12-30")).dt.days,
        (DAYS - pd.Timestamp(0)).dt.total_seconds(),
    ],
)
def test_typed_and_numeric_dates_are_converted(column):
    np.testing.assert_array_equal(to_dates("d", column, None), DAYS)


@pytest.mark.parametrize("date_format", ["%b-%Y", "%b-%y", "%Y-%m", "%Y%m"])
def test_month_formats_are_detected(date_format):
    np.testing.assert_array_equal(
        to_dates("d", DAYS.dt.strftime(date_format), None), DAYS.to_numpy().astype("datetime64[M]")
    )


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["01/02/2024", "01/03/2024"], "Set `date_format` to '%m/%d/%Y' or '%d/%m/%Y'"),
        (["24-01-05", "23-02-11"], "could be"),
        (["13/02/2024", "14/02/2024", "02/13/2024"], "holds '02/13/2024'"),
        (["2024-02-30", "2024-01-01"], "holds '2024-02-30'"),
        (["2024-01-01", "?"], "no date in 1 of its rows, first in data row 2"),
        ([None, None], "no date in 2"),
        (["soon", "later"], "holds 'soon'"),
        ([1, 2, 743], "their unit"),
    ],
)
def test_ambiguous_or_invalid_dates_are_rejected(values, message):
    with pytest.raises(InputError, match=f"'filed'.*{re.escape(message)}"):
        to_dates("filed", pd.Series(values), None)


def test_date_format_resolves_ambiguity():
    dates = to_dates("d", pd.Series(["01/02/2024 10:30", "01/03/2024"]), "%d/%m/%Y")
    assert dates.astype("datetime64[m]").astype(str).tolist() == [
        "2024-02-01T10:30",
        "2024-03-01T00:00",
    ]
    assert np.diff(to_dates("d", pd.Series([1, 49]), "hours")) == np.timedelta64(2, "D")


@pytest.mark.parametrize("values", [["May", "June"], ["1.2.3"], ["10-20"], ["7590-VHVEG"], []])
def test_other_text_is_not_detected_as_dates(values):
    assert not are_dates(values)


TWO_YEARS = pd.Series(pd.date_range("2023-01-01", "2024-12-31"))
MONTH_STARTS = pd.Series(pd.date_range("2005-01-01", "2024-12-01", freq="MS"))


@pytest.mark.parametrize("date_format", ["%y/%m/%d", "%y.%m.%d", "%y-%m-%d", "%y-%b-%d"])
@pytest.mark.parametrize("days", [TWO_YEARS, MONTH_STARTS])
def test_leading_two_digit_year_is_ambiguous(date_format, days):
    text = days.dt.strftime(date_format)
    with pytest.raises(InputError, match=f"could be .* or .*{re.escape(repr(date_format))}"):
        to_dates("d", text, None)
    np.testing.assert_array_equal(to_dates("d", text, date_format), days)


@pytest.mark.parametrize("date_format", ["%d/%m/%y", "%m/%d/%y", "%d.%m.%y", "%d-%b-%y", "%d%b%y"])
def test_trailing_two_digit_year_needs_no_format(date_format):
    np.testing.assert_array_equal(
        to_dates("d", TWO_YEARS.dt.strftime(date_format), None), TWO_YEARS
    )


@pytest.mark.parametrize("date_format", ["%y-%b", "%b-%y"])
def test_number_with_month_is_a_year_only_if_it_cannot_be_a_day(date_format):
    months = TWO_YEARS.to_numpy().astype("datetime64[M]")
    np.testing.assert_array_equal(to_dates("d", TWO_YEARS.dt.strftime(date_format), None), months)
    with pytest.raises(InputError, match="could be a year or a day"):
        to_dates("d", TWO_YEARS.dt.strftime(date_format.replace("y", "d")), None)


def test_day_count_requires_origin():
    sas_days = (DAYS - pd.Timestamp("1960-01-01")).dt.days
    with pytest.raises(InputError, match="'days since 1960-01-01'"):
        to_dates("d", sas_days, None)
    np.testing.assert_array_equal(to_dates("d", sas_days, "days since 1960-01-01"), DAYS)
    with pytest.raises(InputError, match="'then' is not a date"):
        to_dates("d", sas_days, "days since then")


def test_spreadsheet_and_sas_dates_are_not_features(load_text):
    days = (TWO_YEARS - pd.Timestamp("1960-01-01")).dt.days // 7 * 7
    columns = {
        "issue_d": TWO_YEARS.dt.strftime("%y-%b"),
        "ApprovalDate": days,
        "paid_to_date": days,
        "status": np.where(days % 2, "1-Declined", "2-Married"),
        "y": days % 5 == 0,
    }
    X = load_text(pd.DataFrame(columns).to_csv(index=False), target="y").dataset.X
    assert list(X) == ["paid_to_date", "status"]
