"""Rows that only make sense together: a pump's log, the actions on a bag, an order, and occasions."""

import pytest
from cases import typical
from numpy.testing import assert_allclose

import pkpred as pk
from pkpred import RecordsError

AT = "2026-01-13 "


def in_mg(records):
    return records.in_units(time="h", amount="mg", concentration="mg/L")


@pytest.mark.parametrize("stop", [",Stopped", "80,Paused", "80,Held", ",Held", ",Completed", "0,Stopped"])
def test_a_status_stops_a_pump(read, stop):
    records = read(f"TIME,Rate,Status / 0,80,Started / 6,{stop} / 12,80,Restarted / 13,0,Stopped")
    assert records.amount.tolist() == [480, 0, 80, 0]


def test_statuses_that_leave_a_pump_in_doubt(read, settle):
    text = "TIME,Rate,Status / 0,80,Started / 6,{}"
    assert settle(text.format("80,Completed"), "began earlier").amount.tolist() == [480, 0]
    for row in (",Restarted", ",Off"):
        with pytest.raises(RecordsError, match=r"row 3: STATUS .*needs its rate"):
            read(text.format(row))
    assert read(text.format("40,Scheduled / 8,0,Stopped")).amount.sum() == 640
    assert read("TIME,Dose,Rate,Status / 0,,80,Started / 1,500,,Held / 2,,,Stopped").amount.sum() == 160


def test_a_running_pump_is_shown_as_a_rate(read):
    text = repr(read(f"Time,Rate (mg/h) / {AT}08:00,80 / {AT}18:00,60"))
    assert "60/h" in text
    assert "e+" not in text
    assert "Rate (mg/h) as a pump's log" in text


def test_actions_on_one_bag(read, settle):
    text = "TIME,Action,Dose,DUR / 0,New Bag,1000,1 / 0.3,Rate Change,1000,1 / 1.1,Completed,1000,1"
    assert settle(text, "row 3: .*began earlier").amount.sum() == 1000
    assert read("TIME,Status,Dose / 0,Completed,1 / 12,Completed,1").amount.sum() == 2


def test_void_rows(read):
    text = (
        "TIME,Dose,DV,SCR,Result Status / 0,1000,,1,Auth (Verified) / 0.1,1000,,,In Error / 2,,55,9,In Error"
    )
    assert len(read(text)) == 1


def test_rates_that_are_volumes(read, settle):
    epic = f"PAT_MRN_ID,TAKEN_TIME,SIG,DOSE_UNIT,INFUSION_RATE,INF_RATE_UNIT / 7,{AT}08:20,1000,mg,250,mL/hr"
    for options in ({}, {"columns": {"AMT": "SIG"}}):
        with pytest.raises(RecordsError, match=r"SIG is 1000|mL/hr"):
            in_mg(read(epic, **options))
    with pytest.raises(RecordsError, match="volume per time"):
        read("TIME,Dose (mg),Volume (mL),Rate / 0,1000,250,125")
    with pytest.raises(RecordsError, match=r"the row is a level.*the unit of RATE"):
        read("TIME,Rate,Concentration (mg/mL) / 0,16,5 / 24,12,5")
    assert in_mg(read("TIME,Dose (mg),Rate (mL/h),Duration (h) / 0,1000,250,1")).duration == 1
    with pytest.raises(RecordsError, match="mL/h"):
        in_mg(read("TIME,Dose (mg),Rate (mL/h),Duration (h) / 0,1000,250,"))


def test_a_dose_that_is_a_rate(settle):
    text = f"Time,Dose,Dose unit,Action / {AT}08:00,80,mg/hr,New Bag / {AT}10:00,60,mg/hr,Rate Change"
    assert settle(text, "a pump's rate", then=in_mg).amount[0] == 160


def test_a_bolus_in_a_pumps_log(read):
    with pytest.raises(RecordsError, match="give each bolus a DUR"):
        read("TIME,Dose,Rate / 0,1500,750 / 2,,80")
    assert read("TIME,Dose,Rate,DUR / 0,1500,,2 / 2,,80, / 3,,0,").amount.tolist() == [1500, 80, 0]


@pytest.mark.parametrize("end", ["2020-01-07T08:00", "2020-01-07"])
def test_an_order_with_an_end_is_not_an_infusion(read, end):
    with pytest.raises(RecordsError, match="the row is an order") as refusal:
        read(f"EXSTDTC,EXENDTC,EXDOSE,EXDOSFRQ / 2020-01-01T08:00,{end},100,QD")
    assert not refusal.value.hints


def test_doses_that_share_their_orders_end(settle):
    text = f"TIME,AMT,Stop / {AT}08:00,1000,2026-01-20 08:00 / {AT}20:00,1000,2026-01-20 08:00"
    assert not settle(text, "row 3: .*the same end").duration.any()


@pytest.mark.parametrize(
    "tables",
    [
        ("ID,TIME,AMT,OCC / 1,0,100,1 / 1,0,200,2", "ID,TIME,DV,Period / 1,6,2.2,1 / 1,6,4.5,2"),
        ("ID,TIME,AMT,DV,OCC / 1,0,200,,2 / 1,6,,4.5,2", "ID,TIME,AMT,DV,OCC / 1,0,100,,1 / 1,6,,2.2,1"),
        ("ID,TIME,AMT,DV,EVID / 1,0,100,,1 / 1,6,,2.2,0 / 1,0,200,,4 / 1,6,,4.5,0", "ID,TIME,AMT / 2,0,1"),
    ],
)
def test_periods_across_tables(read, tables):
    records = read(*tables)
    for each in (records, pk.read_records(records.to_frame())):
        assert_allclose(typical(each), [2.2344, 4.4688], atol=1e-4)


@pytest.mark.parametrize(
    "tables",
    [
        ("ID,TIME,AMT,DV / 1,0,100, / 1,6,,2.2", "ID,TIME,AMT,DV / 1,0,200, / 1,6,,4.5"),
        ("ID,TIME,AMT,DV / 1,0,100, / 1,6,,2.2", "ID,TIME,AMT,DV / 1,1,200, / 1,7,,4.5"),
        ("ID,TIME,AMT,OCC / 1,0,100,1 / 1,0,200,2", "ID,TIME,DV / 1,6,2.2"),
        ("ID,TIME,AMT,EVID / 1,0,100,1 / 1,12,100,1 / 1,0,200,4", "ID,TIME,DV / 1,6,2.2"),
    ],
)
def test_periods_that_tables_leave_open(read, tables):
    with pytest.raises(RecordsError, match="the clock starts again"):
        read(*tables)


def test_a_sample_above_the_reset_of_its_occasion(read):
    records = read(
        "TIME,AMT,DV,EVID,OCC / 0,100,.,1,1 / 6,.,2.2,0,1 / 0,.,0.01,0,2 / 0,200,.,4,2 / 6,.,4.5,0,2"
    )
    assert_allclose(typical(records), [2.2344, 0, 4.4688], atol=1e-4)


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 1, 3)])
def test_occasions_that_overlap(settle, order):
    rows = ["0,100,.,1", "6,.,2.2,1", "0.5,200,.,2", "6.5,.,4.5,2"]
    text = " / ".join(["TIME,AMT,DV,OCC", *(rows[i] for i in order)])
    assert not settle(text, "new occasion.*EVID 4").period.any()
