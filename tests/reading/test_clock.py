import datetime as dt

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pkpred.errors import RecordsError
from pkpred.reading import read_records

SPRING = ["2025-03-29 20:00", "2025-03-30 08:00"]


def read(times, dates=None, name="DATE", **options):
    return read_records(
        {"TIME": times, "AMT": 100, **({name: dates} if dates is not None else {})}, **options
    )


@pytest.mark.parametrize(
    "times",
    [
        SPRING,
        ["2025-03-29T20:00:00.000", "2025-03-30T08:00:00"],
        ["20250329T200000", "20250330T0800"],
        ["2025/3/29 20:00", "2025/3/30 8:00"],
        ["29.03.2025 20:00", "30.03.2025, 08:00"],
        ["3/29/25 8:00 PM", "3/30/25 8 a.m."],
        ["29-Mar-25 20:00", "30MAR2025:08:00:00"],
        ["Saturday, March 29th, 2025 at 8pm", "Sun 30 March 2025 08h00"],
        [dt.datetime(2025, 3, 29, 20), pd.Timestamp("2025-03-30 08:00")],
        np.array(SPRING, dtype="datetime64[m]"),
        pd.Series(pd.to_datetime(SPRING)),
    ],
)
def test_spellings_and_the_clock_change(times):
    assert_array_equal(read(times).time, [0, 12])
    paris = read(times, timezone="Europe/Paris")
    assert_array_equal(paris.time, [0, 11])
    assert [t.isoformat() for t in paris.clock_times(paris.time)] == [
        "2025-03-29T20:00:00+01:00",
        "2025-03-30T08:00:00+02:00",
    ]


def test_times_that_carry_their_zone():
    aware = pd.Series(pd.DatetimeIndex(SPRING, tz="Europe/Paris"))
    for times in (aware, aware.tolist()):
        assert_array_equal(read(times).elapsed(["2025-03-30 09:00", "2025-03-30T09:00Z", 5]), [12, 14, 5])
    offsets = read(["2025-03-29T20:00+01:00", "2025-03-30 08:00:00 +0200"])
    assert_array_equal(offsets.time, [0, 11])
    assert offsets.clock_times(12)[0].isoformat() == "2025-03-30T09:00:00+02:00"
    with pytest.raises(RecordsError, match="needs an offset"):
        offsets.elapsed("2025-03-30 09:00")


def test_the_hour_that_comes_twice_can_be_told_apart():
    records = read(
        ["2025-10-26 01:30", "2025-10-26 02:30+02:00", "2025-10-26 02:30+01:00"], timezone="Europe/Paris"
    )
    assert_array_equal(records.time, [0, 1, 2])


@pytest.mark.parametrize(
    ("name", "dates", "options"),
    [
        ("DATE", ["10-1-86", "10-1-86", "10-2-86"], {"date_order": "mdy"}),
        ("Date (mm/dd/yy)", ["10/01/86", "10/01/86", "10/02/86"], {}),
        ("DATE=DROP", ["10-1-86", "10-1-86", "10-2-86"], {}),
        ("DAT1", ["1-10-86", "1-10-86", "2-10-86"], {}),
        ("DAT2", ["86/10/1", "86/10/1", "86/10/2"], {}),
        ("DAT3", ["1986.1.10", "1986.1.10", "1986.2.10"], {}),
        ("DAT1", ["31/1", "31/1", "1/2"], {}),
        ("DATE", [-1, -1, 0], {}),
        ("DATE", [19861001, 19861001, 19861002], {}),
        ("date", ["30/09/1986", "30/09/1986", "01/10/1986"], {}),
        ("date", [dt.date(1986, 10, 1), dt.date(1986, 10, 1), dt.date(1986, 10, 2)], {}),
    ],
)
def test_nonmem_documented_example(name, dates, options):
    for times in (["9:15", "14:40", "8:30"], [9.25, 14 + 2 / 3, 8.5], [9.25, "14:40", dt.time(8, 30)]):
        records = read(times, dates, name, **options)
        assert_allclose(records.time, [0, 5 + 25 / 60, 23.25], rtol=1e-9)
        assert not records.others


def test_times_without_dates_start_at_zero_for_each_subject():
    table = {
        "ID": [1, 1, 2, 2],
        "TIME": ["8:00", "32:30", 14.75, "15:00"],
        "AMT": 1,
        "DUR": ["0:30", 1, ".", 0],
    }
    records = read_records(table)
    assert_array_equal([records.time, records.duration], [[0, 24.5, 0, 0.25], [0.5, 1, 0, 0]])
    assert records.clock_times([1]) is None
    assert records.in_units(time="min", amount="mg", concentration="mg/L").time[1] == 1470
    assert_array_equal(read(pd.to_timedelta([30, 90], unit="min")).time, [0.5, 1.5])


@pytest.mark.parametrize(
    ("times", "dates", "options", "message"),
    [
        (["03/04/2026 08:00"], None, {}, 'row 1: .*"dmy" for 3 April 2026 or .*"mdy" for 4 March 2026'),
        (["8:00"], ["03/04/2026"], {}, "DATE is '03/04/2026'; the date is ambiguous"),
        (["8:00"], ["29/03/25"], {}, "ambiguous"),
        (["8:00"] * 2, ["13/04/2026", "04/14/2026"], {}, "row 2: .*in the order dmy"),
        (["8:00"], ["13/04/2026"], {"date_order": "mdy"}, "no such date in the order mdy"),
        (["2025-02-30 08:00"], None, {}, "no such date"),
        (["2025-02-03 08:61"], None, {}, "no such time"),
        (["0025-02-03 08:00"], None, {}, "the year must"),
        (["2025-03-30 02:30"], None, {"timezone": "Europe/Paris"}, "skipped"),
        (["2025-10-26 02:30"], None, {"timezone": "Europe/Paris"}, r"came twice.*\+0200"),
        (["2025-03-29 20:00Z", SPRING[1]], None, {}, "row 2: .*other rows have an offset"),
        ([SPRING[0], "12"], None, {}, "row 2: .*other rows have a date"),
        (["29/03/2025 20:00", "30/03/2025"], None, {}, "row 2: .*needs a time of day"),
        ([SPRING[0], None], None, {}, "row 2: TIME is empty"),
        (["20:00", "08:00"], None, {}, "row 2: .*add the date"),
        (["8:00", "9:00"], None, {"timezone": "UTC"}, "needs full dates"),
        (["8:00"] * 2, ["31/12", "1/1"], {}, "add the year"),
        (["8:00"] * 2, ["28/2", "1/3"], {}, "need a year"),
        (["8:00"] * 2, ["2025-03-29", ""], {}, "row 2: DATE is empty"),
        ([0, 36], ["2025-03-29", "2025-03-30"], {}, "may be elapsed time"),
        ([0, 12], ["2025-03-29", "2025-03-30"], {}, "may be elapsed time"),
        ([0.8333, 0.3333], ["2025-03-29", "2025-03-30"], {}, "fraction of a day"),
        ([45745.8333, 45746.3333], None, {}, "spreadsheet's number"),
    ],
)
def test_nothing_is_guessed(times, dates, options, message):
    with pytest.raises(RecordsError, match=message):
        read(times, dates, **options)


def test_a_date_column_can_be_set_aside():
    records = read([0, 36], ["2025-03-29", "2025-03-30"], columns={"DATE": None})
    assert_array_equal(read_records(records.to_frame()).time, [0, 36])


def test_further_times_follow_the_records():
    records = read(["30/03/2026 08:00", "31/03/2026 08:20"])
    assert records.elapsed("03/04/2026 08:00") == 96
    days = records.in_units(time="d", amount="mg", concentration="mg/L")
    assert days.elapsed(np.datetime64("2026-03-31T08:20")) == days.time[1] == pytest.approx(1 + 1 / 72)
    assert days.elapsed([dt.timedelta(hours=12), "2", "6 h"]).tolist() == [0.5, 2, 0.25]
    assert days.in_units(time="d", amount="mg", concentration="mg/L") is days


@pytest.mark.parametrize(
    ("dated", "times", "message"),
    [
        (False, [1, np.nan], "finite"),
        (False, [[1, 2]], "flat list"),
        (False, SPRING, "no dates"),
        (True, "03/04/2026 08:00", "ambiguous"),
        (True, "08:00", "full date"),
        (True, "2025-03-30 08:00Z", "records have none"),
        (True, [None], "needs a time"),
    ],
)
def test_bad_further_times(dated, times, message):
    with pytest.raises(RecordsError, match=message):
        read(SPRING if dated else [0, 12]).elapsed(times)
