"""Dates in SAS, Stata and SPSS files, through the loader and through `score`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from distbench.core.errors import InputError
from distbench.data.load import load
from distbench.data.read.files import read_table
from distbench.data.source import Source

WRITERS = {
    "dta": pyreadstat.write_dta,
    "xpt": pyreadstat.write_xport,
    "sas7bdat": pyreadstat.write_sas7bdat,
    "sav": pyreadstat.write_sav,
}
DAY, INSTANT = pd.Timestamp("2024-05-17"), pd.Timestamp("2024-05-17 23:59:50")
DAYS = (DAY - pd.Timestamp("1960-01-01")).days
SECONDS = (INSTANT - pd.Timestamp("1960-01-01")).total_seconds()
SPSS_SECONDS = (DAY - pd.Timestamp("1582-10-14")).total_seconds()


def write_counts(suffix, display_format, counts):
    indices = np.arange(len(counts))
    frame = pd.DataFrame({"filed": np.array(counts, float), "x": indices % 3, "y": indices % 2})
    WRITERS[suffix](frame, path := Path(f"t.{suffix}"), variable_format={"filed": display_format})
    return path


@pytest.mark.parametrize(
    ("suffix", "display_format", "count", "expected"),
    [
        ("dta", "%tcnn/dd/ccYY_hh:MM", SECONDS * 1000, INSTANT),
        ("dta", "%tC", (SECONDS + 27) * 1000, INSTANT),
        ("dta", "%-tdDD/NN/CCYY", DAYS, DAY),
        ("dta", "%dD_m_Y", -1, "1959-12-31"),
        ("dta", "%tw", 64 * 52 + 51, "2024-12-23"),
        ("dta", "%tm", 64 * 12 + 4, "2024-05-01"),
        ("dta", "%tq", -1, "1959-10-01"),
        ("dta", "%th", 64 * 2 + 1, "2024-07-01"),
        ("dta", "%ty", 2024, "2024-01-01"),
        ("xpt", "MONYY7.", DAYS, DAY),
        ("xpt", "DTDATE9.", SECONDS, INSTANT),
        ("sas7bdat", "YYMMDDN8.", DAYS, DAY),
        ("sas7bdat", "E8601DA10.", DAYS, DAY),
        ("sas7bdat", "E8601DN10.", SECONDS, INSTANT),
        ("sas7bdat", "DATETIME22.3", SECONDS + 0.125, "2024-05-17 23:59:50.125"),
        ("sav", "MOYR8", SPSS_SECONDS, DAY),
        ("sav", "YMDHMS19", SPSS_SECONDS + 86_390, INSTANT),
    ],
)
def test_date_is_decoded_by_format_family(run_cli, suffix, display_format, count, expected):
    path = write_counts(suffix, display_format, [count] * 6)
    dataset = load(Source(path=path, target="y", date="filed")).dataset
    assert pd.Timestamp(dataset.date[0]) == pd.Timestamp(expected)

    write_counts(suffix, display_format, [np.nan, count])
    Path("rules.sql").write_text("x > 0")
    run_cli("score", "rules.sql", path, "--copy", "filed", "--out", "scores.csv")
    copied = pd.to_datetime(pd.read_csv("scores.csv")["filed"])
    assert pd.isna(copied[0]) and copied[1] == pd.Timestamp(expected)


@pytest.mark.parametrize(
    ("suffix", "display_format"),
    [("dta", "%9.0g"), ("xpt", "DOLLAR12.2"), ("xpt", "TIME8."), ("sav", "DTIME11")],
)
def test_other_formats_stay_numbers(working_directory, suffix, display_format):
    path = write_counts(suffix, display_format, [3600, 100_000])
    assert read_table(path, Source(path=path))["filed"].tolist() == [3600, 100_000]


@pytest.mark.parametrize("display_format", ["%td", "%tw", "%ty", "%tc"])
def test_date_out_of_range_is_rejected(working_directory, display_format):
    path = write_counts("dta", display_format, [2000, 1e30])
    with pytest.raises(InputError, match=r"'filed'.*1e\+30 is outside the years"):
        read_table(path, Source(path=path))
