import numpy as np
import pandas as pd
import pytest

from distbench.core.errors import InputError
from distbench.data.load import load
from distbench.data.roles.dates import detect_date_format, to_dates
from distbench.data.source import Source

DATES = pd.date_range("2024-01-01 22:00", periods=60, freq="11D").as_unit("us")


@pytest.mark.parametrize(
    ("date_format", "zones"),
    [
        ("%Y-%m-%d %H:%M:%S%z", ["-05:00", "+09:30", "Z"]),
        ("%H:%M %d-%m-%Y%z", ["-0500", "+0100"]),
        ("%a %b %d %H:%M:%S %z %Y", ["-0500", "+0100"]),
        ("%Y%m%dT%H%M%z", ["-0500", "+0100"]),
        ("%d/%m/%Y %H:%M %Z", ["EST", "America/New_York"]),
    ],
)
def test_time_zone_in_date_format_keeps_the_local_time(tmp_path, date_format, zones):
    filed = [
        date.strftime(date_format.replace("%z", zone).replace("%Z", zone))
        for date, zone in zip(DATES, zones * len(DATES), strict=False)
    ]
    frame = pd.DataFrame({"filed": filed, "x": [1, 2, 3] * 20, "y": [0, 1] * 30})
    frame.to_csv(path := tmp_path / "t.csv", index=False)
    dataset = load(Source(path=path, target="y", date="filed", date_format=date_format)).dataset
    np.testing.assert_array_equal(dataset.date, DATES)


@pytest.mark.parametrize(
    ("column", "expected_format"),
    [
        (DATES, None),
        (DATES.strftime("%Y-%m-%d"), None),
        (DATES.strftime("%d/%m/%Y"), "%d/%m/%Y"),
        (DATES.strftime("%m/%d/%Y %I:%M %p"), "%m/%d/%Y"),
        (DATES.strftime("%A, %B %d, %Y"), "%b %d %Y"),
        (DATES.strftime("%d%b%Y:%H:%M:%S"), "%d%b%Y"),
        (DATES.strftime("%Y%m%d.0"), "%Y%m%d"),
        (DATES.as_unit("s").astype("int64"), "seconds"),
        ((DATES - pd.Timestamp("1899-12-30")) / pd.Timedelta(days=1), "days since 1899-12-30"),
    ],
)
def test_detected_format_parses_any_subset_like_the_whole_column(column, expected_format):
    column = pd.Series(column)
    assert detect_date_format("filed", column) == expected_format
    dates = to_dates("filed", column, None)
    np.testing.assert_array_equal(dates.astype("datetime64[D]"), DATES.normalize())
    np.testing.assert_array_equal(to_dates("filed", column[:2], expected_format), dates[:2])


def test_stored_format_accepts_iso_dates_and_rejects_another_convention():
    assert to_dates("filed", pd.Series(["2024-02-01"]), "%m/%d/%Y")[0] == np.datetime64(
        "2024-02-01"
    )
    with pytest.raises(InputError, match="not a date in the form"):
        to_dates("filed", pd.Series(["01.02.2024"]), "%m/%d/%Y")
