"""Rows and cells that contradict themselves, or mean something else than they seem to."""

import datetime as dt

import numpy as np
import openpyxl
import pytest
from cases import mean_eta, model_a, typical
from numpy.testing import assert_allclose, assert_array_equal

import pkpred as pk
from pkpred import RecordsError

NA = np.nan


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 1, 3)])
def test_the_clock_restarts_with_an_occasion(read, order):
    rows = ["0,100,.,1", "6,.,2.2,1", "0,200,.,2", "6,.,4.5,2"]
    records = read(" / ".join(["TIME,AMT,DV,OCC", *(rows[i] for i in order)]))
    assert_allclose(typical(records), [2.2344, 4.4688], atol=1e-4)
    assert_array_equal(typical(pk.read_records(records.to_frame())), typical(records))


def test_an_occasion_may_begin_with_a_level_or_go_on(read):
    records = read("TIME,AMT,DV,Occasion / 0,100,.,1 / 6,.,2.2,1 / -1,.,0.1,2 / 0,200,.,2 / 6,.,4.5,2")
    assert_allclose(typical(records), [2.2344, 0, 4.4688], atol=1e-4)
    assert not read("TIME,AMT,DV,OCC / 0,100,.,1 / 24,100,.,2 / 6,.,2,1 / 30,.,2,2").period.any()


@pytest.mark.parametrize(
    "text",
    [
        "TIME,AMT,DV / 0,100,. / 6,.,2.2 / 0,200,. / 6,.,4.5",
        "TIME,AMT,DV / 0,.,0.1 / 1,100,. / 6,.,2.2 / 0,.,0.2 / 2,200,. / 6,.,4.5",
        "TIME,AMT,DV,Arm / 0,100,.,a / 6,.,2.2,a / 1,200,.,b / 7,.,4.5,b",
        "ID,TIME,AMT,DV / 1,0,100,. / 1,6,.,2.2 / 2,0,100,. / 2,6,.,2.2 / 1,0,100,. / 1,6,.,2.2",
        "ID,TIME,AMT,DV / 1,0,100,. / 1,6,.,2.2 / 2,0,100,. / 2,6,.,2.2 / 1,1,50,. / 1,7,.,2.2",
    ],
)
def test_a_restart_that_nothing_explains(read, text):
    with pytest.raises(RecordsError, match=r"row \d: the clock starts again.*row 2.*EVID 4"):
        read(text)


def test_doses_may_come_before_levels(read):
    records = read("ID,TIME,AMT,DV / 1,0,100,. / 1,12,100,. / 2,0,100,. / 1,6,.,2.2 / 1,18,.,3 / 2,6,.,2")
    assert_array_equal(records.time, [0, 6, 12, 18, 0, 6])


def test_ids_that_differ_in_case_or_form(read):
    with pytest.raises(RecordsError, match=r"row 3: ID is 'p01'.*P01"):
        read("ID,TIME,AMT / P01,0,100 / p01,12,100")
    assert read("ID,TIME,AMT / Zo\u00eb,0,100 / Zoe\u0308,12,100").ids == ("Zo\u00eb",)


def test_rows_that_stand_twice(read):
    for text in ("0,100 / 0,100 / 12,100", "0,100 / 12,100 / 0,100 / 12,100"):
        with pytest.raises(RecordsError, match="the same dose stands in row 2"):
            read(f"TIME,AMT / {text}")
    assert read("TIME,AMT,CMT / 0,100,1 / 0,100,2").is_dose.all()
    with pytest.raises(RecordsError, match="the same level stands in row 3"):
        read("TIME,AMT,DV / 0,100,. / 2,.,3 / 6,.,2 / 2,.,3 / 6,.,2")
    assert read("TIME,AMT,DV / 0,100,. / 2,.,3 / 2,.,3").is_level.sum() == 2


def test_an_empty_duration_among_infusions(read):
    text = "TIME,AMT,{} / 0,100,1 / 12,100,1 / 24,100,{}"
    with pytest.raises(RecordsError, match="row 4: DUR is empty; other doses are infusions"):
        read(text.format("DUR", ""))
    assert read(text.format("DUR", 0)).duration.tolist() == [1, 1, 0]
    assert read(text.format("DUR", ""), fill={"DUR": 2}).duration.tolist() == [1, 1, 2]
    assert read(text.format("RATE", "")).rate.tolist() == [1, 1, 0]
    assert read("TIME,AMT,DUR,CMT / 0,100,1,2 / 12,100,,1").is_dose.all()


def test_levels_that_do_not_count(read):
    assert read("TIME,AMT,DV,MDV / 0,100,.,1 / 6,.,2,100").is_level.sum() == 0
    assert mean_eta(read("TIME,AMT,DV / 0,100,. / 6,.,2 / 12,.,-99")) == pytest.approx(0.137, abs=3e-3)
    assert read("TIME,AMT,DV,Exclude / 0,100,.,. / 6,.,2,0 / 12,.,9,1").is_level.sum() == 1


def test_zero_as_a_filler(read):
    text = "TIME,AMT,DV,SCR / 0,100,0,1 / 3,0,0,1.4 / 6,0,2.2,."
    with pytest.raises(RecordsError, match=r"row 3: DV is 0; on the dose rows.*codes="):
        read(text)
    assert_array_equal(read(text, codes={"DV": {0: None}}).level, [NA, NA, 2.2])
    assert read("TIME,AMT,DV / -1,0,0 / 0,100,0 / 6,0,2.2").level[0] == 0


@pytest.mark.parametrize("filler", [".", "0"])
def test_a_level_on_a_dose_row(read, filler):
    text = f"TIME,EVID,AMT,DV,MDV / 0,1,100,{filler},1 / 12,1,100,25,{{}}"
    with pytest.raises(RecordsError, match="row 3: DV is 25; the row is also a dose"):
        read(text.format(0))
    assert not read(text.format(1)).is_level.any()


def test_a_hash_that_begins_a_full_row(read):
    for text in ("Note,TIME,AMT / first,0,1000 / #2 dose,12,1000", "ID,TIME,AMT / 2,0,1000 / #1,0,1000"):
        with pytest.raises(RecordsError, match=r"row 3: .*'#.*comment="):
            read(text)
        assert (len(read(text, comment="")), len(read(text, comment="#"))) == (2, 1)
    assert read("ID,TIME,AMT / #1,0,1000 / #2,0,1000").ids == ("#1", "#2")
    assert len(read("ID,TIME,AMT / 1,0,1000 / #1,6,1000 / # held at 6, 12, 18 / # a remark")) == 1


def test_minutes_after_a_point(read):
    text = "DATE,TIME,AMT / 2026-01-13,08.30,100 / 2026-01-13,20.45,100 / 2026-01-14,07.50,100"
    with pytest.raises(RecordsError, match=r"row 2: TIME is 08.30; .*hh.mm"):
        read(text)
    assert_allclose(read(text, units={"TIME": "hh.mm"}).time, [0, 12.25, 23 + 1 / 3])
    assert_allclose(read(text, units={"TIME": "h"}).time, [0, 12.15, 23.2])
    assert_allclose(read(text.replace("20.45", "20.75")).time, [0, 12.45, 23.2])


@pytest.mark.parametrize("form", ["2026-01-{}", "{}/01/2026"])
def test_a_date_alone_among_clock_times(read, form):
    text = f"TIME,AMT / {form.format(13)} 08:00,100 / {form.format(14)},100"
    with pytest.raises(RecordsError, match=r"row 3: .*needs a time of day"):
        read(text)
    assert read(text, fill={"TIME": "09:00"}).time[1] == 25


@pytest.mark.parametrize(
    ("eve", "zone"), [("2025-03-29", "Europe/Paris"), ("2025-11-01", "America/New_York")]
)
def test_a_clock_change_with_no_zone(read, eve, zone):
    night = dt.date.fromisoformat(eve) + dt.timedelta(1)
    text = f"TIME,AMT,DV / {eve} 20:00,100,. / {night} 08:00,.,1.5"
    (finding,) = pk.fit(model_a(), read(text), seed=1).findings
    assert finding.code == "clock_change"
    assert str(night) in finding.message
    assert f'timezone="{zone}"' in finding.message
    assert not read(text, timezone=zone).findings
    assert not read(f"TIME,AMT,DV / {night} 08:00,100,. / {night} 20:00,.,1.5").findings


@pytest.fixture
def sheet(tmp_path):
    book = openpyxl.Workbook()
    book.active.path_to = lambda: book.save(tmp_path / "a.xlsx") or tmp_path / "a.xlsx"
    for row in (["TIME", "AMT", "DV", "WT"], [0, 100, None, 70], [12, 100], [24, 100], [30, None, 3]):
        book.active.append(row)
    return book.active


def test_a_formula_with_no_saved_value(sheet):
    sheet["B3"] = "=15*D2"
    with pytest.raises(RecordsError, match=r"row 3: AMT .*no saved value"):
        pk.read_records(sheet.path_to())


def test_merged_cells(sheet):
    sheet.merge_cells("B2:B4")
    assert pk.read_records(sheet.path_to()).amount.tolist() == [100, 100, 100, 0]


def test_a_blank_in_the_far_corner(sheet):
    sheet["XFD1048576"] = " "
    with pytest.raises(pk.LimitError, match="cell XFD1048576"):
        pk.read_records(sheet.path_to())


def test_midnight_and_a_date_alone_in_a_workbook(sheet):
    for row, hours in zip(range(2, 6), (8, 16, 24, 30), strict=True):
        sheet.cell(row, 1, dt.datetime(2026, 1, 13) + dt.timedelta(hours=hours))
    assert pk.read_records(sheet.path_to()).time.tolist() == [0, 8, 16, 22]
    sheet["A4"].number_format = "yyyy-mm-dd"
    with pytest.raises(RecordsError, match=r"row 4: .*needs a time of day"):
        pk.read_records(sheet.path_to())


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_excels_encodings(tmp_path, encoding):
    (tmp_path / "a.csv").write_text("TIME\tAMT\tDV (µg/mL)\r\n0\t100\t\r\n6\t\t2\r\n", encoding)
    spec = 'description = "µ"\n[structure]\ncompartments = 1\n[parameters]\nCL = 2\nV = 30\n'
    (tmp_path / "a.toml").write_text(spec, encoding)
    model = pk.load_model(tmp_path / "a.toml")
    assert model.about["description"] == "µ"
    assert typical(tmp_path / "a.csv", model) == pytest.approx(2.2344, abs=1e-4)


def test_other_programs_codes(read):
    classic = read("TIME,EVID,AMT / 0,101,100 / 5,10201,20 / 6,10201,20 / 7,10201,-20 / 9,10201,-20")
    assert_array_equal([classic.amount, classic.rate], [[100, 40, 60, 0, 0], [0, 20, 20, 0, 0]])
    assert classic.compartment[:3].tolist() == [1, 2, 2]
    assert read("TIME,EVID,AMT,RATE / 0,10101,100,50").amount == 100
    with pytest.raises(RecordsError, match="minus that rate"):
        read("TIME,EVID,AMT / 0,10101,20")
    assert read("TIME,EVID,AMT / 0,1,0 / 1,4,0 / 2,1,5").evid.tolist() == [2, 3, 1]
    assert read("TIME,AMT,SS,II / 0,100,1,12 / 12,100,99,0").steady.tolist() == [1, 0]
    assert typical(read("TIME,DOSE,ADDL,II,OUT / 0,100,-1,6,. / 3,.,.,.,8")) == pytest.approx(
        8.2780, abs=1e-4
    )


def test_a_pumps_log(read):
    records = read("TIME,RATE,DV / 0,10,. / 4,.,1 / 6,20,. / 8,0,. / 9,.,2 / 10,5,. / 1000,.,2.5")
    stated = read(
        "TIME,AMT,DUR,DV / 0,60,6,. / 4,.,.,1 / 6,40,2,. / 9,.,.,2 / 10,10000,2000,. / 1000,.,.,2.5"
    )
    assert_allclose(typical(records), typical(stated), rtol=1e-12)
    dated = read(
        "Time,Rate (mg/min),Level / 2026-01-13 08:00,2,. / 2026-01-13 08:30,0,. / 2026-01-13 09:00,.,2"
    )
    assert (dated.amount[0], dated.duration[0], dated.units["AMT"]) == (60, 0.5, "mg")
    with pytest.raises(RecordsError, match="row 3: RATE is 0"):
        read("TIME,RATE,DV / 0,10,. / 4,0,1")
    with pytest.raises(RecordsError, match="row 3: AMT is empty"):
        read("TIME,AMT,RATE / 0,100,50 / 12,.,50")
