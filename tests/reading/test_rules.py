import json
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st
from numpy.testing import assert_array_equal

from pkpred.errors import LimitError, RecordsError
from pkpred.reading import as_records, read_records
from pkpred.records import Records

NA = np.nan
MODEL_UNITS = {"time": "h", "amount": "mg", "concentration": "mg/L"}


def content(records):
    return {**records.to_plain(), "account": None}


def test_events_are_inferred_without_evid():
    records = read_records(
        {"time": [0, 1, 2, 3, 4], "amt": [100, 0, NA, 0, 0], "dv": [0, 0, 5, 6, NA], "mdv": [1, 0, 0, 1, 0]}
    )
    assert records.ids == (1,)
    assert_array_equal(records.evid, [1, 0, 0, 2, 0])
    assert_array_equal(records.level, [NA, 0, 5, NA, NA])


def test_rows_are_grouped_and_sorted_with_ties_in_file_order():
    records = read_records({"ID": [7, 3, 7, 7, 3], "TIME": [12, 5, 12, 0, 1], "AMT": [0, 0, 50, 100, 10]})
    assert records.ids == (7, 3)
    assert_array_equal(records.offsets, [0, 3, 5])
    assert_array_equal(records.position, [3, 0, 2, 4, 1])
    assert_array_equal(records.amount, [100, 0, 50, 10, 0])
    assert records.place(3) == "subject 3, row 5"


@given(st.lists(st.tuples(st.integers(1, 3), st.integers(0, 6), st.sampled_from([0, 0, 1, 3])), min_size=1))
def test_order_and_periods_match_a_row_by_row_walk(rows):
    runs, broken = {}, False
    for i, (subject, time, evid) in enumerate(rows):
        own = runs.setdefault(subject, [])
        if evid == 3 or not own:
            period = own[-1]["period"] + (time < max(own[-1]["rows"])[0]) if own else 0
            own.append({"period": period, "floor": time if evid == 3 else -1, "rows": []})
        broken |= time < own[-1]["floor"]
        own[-1]["rows"].append((time, i))
    frame = pd.DataFrame(rows, columns=["ID", "TIME", "EVID"]).assign(
        AMT=lambda f: (5 + f.index) * (f.EVID == 1)
    )
    if broken:
        with pytest.raises(RecordsError, match="earlier than the reset"):
            read_records(frame)
        return
    try:
        records = read_records(frame)
    except RecordsError as error:  # only where two doses share a time, and the order is not the file's
        assert "the clock starts again" in str(error)
        assert frame.query("EVID == 1").duplicated(["ID", "TIME"]).any()
        return
    expected = [(i, run["period"]) for own in runs.values() for run in own for _, i in sorted(run["rows"])]
    assert list(zip(records.position, records.period, strict=True)) == expected
    assert content(read_records(records.to_frame())) == content(records)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"AMT": -500}, "AMT is -500; a dose must be positive"),
        ({"EVID": 1}, "AMT is empty; a dose must have"),
        ({"DUR": 1}, "AMT is empty; a dose must have"),
        ({"AMT": "lots"}, "AMT is 'lots'; it must be a number"),
        ({"AMT": np.inf}, "AMT is 'inf'; it must be finite"),
        ({"AMT": "<5"}, "AMT is '<5'; only a level"),
        ({"AMT": 5, "EVID": 0}, "AMT is 5; only a row with EVID 1 or 4"),
        ({"AMT": 5, "DV": 3.5}, "DV is 3.5; the row is also a dose"),
        ({"TIME": NA}, "TIME is empty"),
        ({"EVID": 5, "AMT": 5}, "EVID is 5; .*replace"),
        ({"EVID": 40101, "AMT": 5}, "EVID is 40101; .*replace"),
        ({"AMT": 5, "RATE": -3}, "RATE is -3"),
        ({"AMT": 5, "DUR": -0.5}, "DUR is -0.5"),
        ({"AMT": 100, "RATE": 50, "DUR": 1}, "DUR is 1; it does not agree"),
        ({"AMT": 100, "RATE": -2, "DUR": 1}, "DUR is 1; RATE leaves"),
        ({"AMT": 5, "ADDL": 2}, "II is missing; a dose with ADDL"),
        ({"AMT": 5, "ADDL": 1.5, "II": 12}, "ADDL is 1.5"),
        ({"AMT": 5, "ADDL": -2, "II": 12}, "ADDL is -2"),
        ({"AMT": 5, "II": -12}, "II is -12"),
        ({"AMT": 5, "SS": 1, "II": 0}, "II is 0; a dose with SS"),
        ({"AMT": 5, "SS": 4, "II": 12}, "SS is 4"),
        ({"AMT": 0, "SS": 1, "DUR": 4}, "DUR is 4; a constant infusion"),
        ({"AMT": 0, "SS": 1, "RATE": -2}, "RATE is -2; a constant infusion"),
        ({"AMT": 0, "SS": 1, "RATE": 5, "II": 12}, "AMT is 0"),
        ({"AMT": 0, "SS": 1, "RATE": 5, "ADDL": 1}, "ADDL is 1"),
        ({"EVID": 2, "CMT": -2}, "CMT is -2; switching"),
        ({"EVID": 2, "CMT": "-depot"}, "CMT is '-depot'; switching"),
        ({"AMT": 5, "CMT": 1.5}, "CMT is 1.5"),
        ({"DV": "haemolysed"}, "DV is 'haemolysed'"),
        ({"DV": "BLQ"}, "DV is 'BLQ'; .*write the limit"),
        ({"DV": NA, "CENS": 1}, "DV is empty; a censored level"),
        ({"DV": "<2", "CENS": -1}, "CENS is -1; the sign"),
        ({"DV": 2, "MDV": 2}, "MDV is 2"),
        ({"AMT": 5, "PTAKEN": 80}, "PTAKEN is 80"),
        ({"AMT": 5, "PTAKEN": 0.5, "ADDL": 1, "II": 12}, "PTAKEN is 0.5; an uncertain dose"),
    ],
)
def test_a_broken_row_is_named_with_its_column_and_value(row, message):
    frame = pd.DataFrame([{"ID": 4, "TIME": 0, "AMT": 100}, {"ID": 12, "TIME": 1, **row}])
    with pytest.raises(RecordsError, match=f"^subject 12, row 2: {message}"):
        read_records(frame)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (42, {}, "must be a path"),
        ({"HOURS": [0], "AMT": [1]}, {}, "no TIME column .*'HOURS'"),
        ({"TIME": [0], "DV": [1]}, {}, "no AMT column"),
        ({"TIME": [], "AMT": []}, {}, "no rows"),
        ({"TIME": [0, 1, 2], "AMT": [1, 0]}, {}, "AMT has 2 values"),
        ({"TIME": [[0, 1]], "AMT": [1]}, {}, "one value for each row"),
        ({"ID": [1, None], "TIME": [0, 1], "AMT": 1}, {}, "row 2: ID is empty"),
        ({"TIME": 0, "amt": 1, "AMT": 2}, {}, "several could be it"),
        ({"TIME": 0, "AMT": 0, "Conc": 1, "Level": 2}, {}, "several could be it"),
        ({"TIME": 0, "AMT": 1, "CP": 0}, {"columns": {"CP": "DV"}}, "pkpred's name first"),
        ({"TIME": 0, "AMT": 1, "WEIGHT": 1}, {"columns": {"WT": "WIEGHT"}}, "did you mean 'WEIGHT'"),
        ({"TIME": 0, "AMT": 1}, {"units": {"DV": "mg/L"}}, "units names DV"),
        ({"TIME": 0, "AMT": 1}, {"timezone": "Paris"}, "unknown time zone"),
        ({"TIME": 0, "AMT (g)": 1}, {"units": {"AMT": "mg"}}, "header says that AMT is in g"),
        ({"TIME": 0, "AMT": 1}, {"date_order": "uk"}, "choose from dmy"),
    ],
)
def test_broken_tables_and_options(source, options, message):
    with pytest.raises(RecordsError, match=message):
        read_records(source, **options)


@pytest.mark.parametrize("addl", [[1e15, 0], [600_000, 600_000]])
def test_too_many_doses_are_refused_per_subject(addl):
    with pytest.raises(LimitError, match="subject 1, row 1"):
        read_records({"TIME": [0, 1], "AMT": 1, "II": 1, "ADDL": addl})
    assert len(read_records({"ID": [1, 2], "TIME": 0, "AMT": 1, "II": 1, "ADDL": 600_000})) == 2


def test_censored_levels():
    levels = ["<2", "> 50", "≤ 0,5", "3", "BLQ", "4"]
    records = read_records(
        {"TIME": range(6), "AMT": 0, "DV": levels, "CENS": [0, 0, 1, 1, 0, 0], "LLOQ": 0.1}
    )
    assert_array_equal(records.level, [2, 50, 0.5, 3, 0.1, 4])
    assert_array_equal(records.censor, [1, -1, 1, 1, 1, 0])


def test_an_rxode2_event_table():
    table = pd.DataFrame(
        {
            "id": 1,
            "low": [NA, 1, NA, NA, NA],
            "time": [0, 1.4, 5, 6, 7],
            "high": [NA, 2, NA, NA, NA],
            "cmt": pd.Categorical(["(default)", "(obs)", "Depot", "(default)", "2"]),
            "amt": [100, NA, 50, NA, 0],
            "rate": [0, NA, 0, NA, 5],
            "ii": [12, NA, 0, NA, 0],
            "addl": pd.array([2, None, 0, None, 0], dtype="Int32"),
            "evid": [1, 0, 4, 3, 1],
            "ss": pd.array([0, None, 0, None, 1], dtype="Int32"),
            "dur": [1, NA, -2, NA, 0],
        }
    )
    records = read_records(table)
    assert records.compartment.tolist() == ["", "", "depot", "", 2]
    assert_array_equal([records.rate, records.duration], [[0, 0, -2, 0, 5], [1, 0, 0, 0, 0]])
    assert_array_equal([records.addl, records.steady], [[2, 0, 0, 0, 0], [0, 0, 0, 0, 1]])


def test_an_mrgsolve_event_table():
    table = {"ID": 1.0, "time": [0, 24], "amt": 100, "rate": [50, 0], "tinf": [2, 4], "cmt": 1, "evid": 1}
    records = read_records({**table, "ss": [3, 0], "ii": 12})
    assert_array_equal([records.rate, records.duration, records.steady], [[50, 0], [0, 4], [1, 0]])


@pytest.mark.parametrize(
    ("cells", "ids"),
    [
        ([2.0, 1.0], (2, 1)),
        (["2", " 2.0"], (2,)),
        (["007", "7"], ("007", "7")),
        (["1.1", "1.10"], ("1.1", "1.10")),
        (["1E5", 3], ("1E5", "3")),
        (["12345678901234567890", "12345678901234567891"], (12345678901234567890, 12345678901234567891)),
    ],
)
def test_ids_lose_nothing(cells, ids):
    records = read_records({"ID": cells, "TIME": [0, 1], "AMT": 1})
    assert records.ids == ids
    assert records.subject(str(ids[-1])).ids == ids[-1:]


def test_an_id_in_the_index_is_not_lost():
    frame = pd.DataFrame({"ID": [1, 2], "TIME": 0, "AMT": 5}).set_index("ID")
    assert read_records(frame).ids == (1, 2)


@pytest.fixture
def study():
    return read_records(
        {
            "ID": ["<script>", "b", "<script>", "b"],
            "TIME": ["2025-03-30 08:00", "2025-06-01 09:00", "2025-03-29 20:00", "2025-06-01 10:20"],
            "AMT": [NA, 50, 100, NA],
            "CMT": [NA, "depot", 2, NA],
            "PTAKEN": [NA, 0.5, NA, NA],
            "DV (mg/L)": ["<2", ".", ".", 1 / 3],
            "Wt": ["176 lb", ".", "170 lb", "150 lb"],
            "SCR": [1.1, "pending", None, 0.9],
            "Sex": ["M", "female", "M", None],
            "DIAL": ["yes", False, "No", None],
        },
        timezone="Europe/Paris",
    )


def test_covariates(study):
    assert_array_equal(study.numbers("wt"), [170, 176, NA, 150])
    assert study.numbers("WT", unit="kg")[0] == pytest.approx(77.1107029)
    assert_array_equal(study.numbers("FEMALE"), [0, 0, 1, NA])
    assert_array_equal(study.numbers("DIAL"), [0, 1, 0, NA])
    assert_array_equal(study.subject("<script>").numbers("SCR"), [NA, 1.1])
    with pytest.raises(RecordsError, match="subject b, row 2: SCR is 'pending'"):
        study.numbers("SCR")
    with pytest.raises(RecordsError, match="no column AGE"):
        study.numbers("AGE")
    with pytest.raises(RecordsError, match="SEX is 1; codes differ"):
        read_records({"TIME": 0, "AMT": 1, "SEX": 1}).numbers("MALE")
    with pytest.raises(RecordsError, match="row 2: WT is 'inf'; it must be finite"):
        read_records({"TIME": [0, 1], "AMT": 1, "WT": [1, np.inf]}).numbers("WT")


def test_slices_keep_their_own_clock(study):
    for second in (
        study.subject("b"),
        study.select(1, 5),
        study.keep(study.row % 2 == 0),
        [*study.subjects()][1],
    ):
        assert second.ids == ("b",)
        assert_array_equal(second.offsets, [0, 2])
        assert second.elapsed("2025-06-01 12:00") == 3
    assert len(study.subject("b").keep(np.zeros(2, bool)).ids) == 1
    with pytest.raises(RecordsError, match="no subject 9"):
        study.subject(9)


def test_round_trips(study):
    plain = study.to_plain()
    restored = Records.from_plain(json.loads(json.dumps(plain, allow_nan=False)))
    assert content(read_records(study.to_frame())) == content(study)
    for copy in (restored, pickle.loads(pickle.dumps(study))):
        assert copy.to_plain() == plain
        assert_array_equal(copy.level, study.level, strict=True)
    assert as_records(study) is study
    for damage in ({"version": 2}, {"time": [0.0]}, {"ids": []}, {"evid": ["x"] * 4}):
        with pytest.raises(RecordsError, match="stored records"):
            Records.from_plain({**plain, **damage})


def test_display(study):
    assert repr(study).startswith("Records: 2 subjects, 4 rows, 2 doses, 2 levels")
    assert "<script>" not in study._repr_html_()
    assert "&lt;script&gt;" in study._repr_html_()


def test_stated_units_are_converted_once():
    table = {"TIME (min)": [0, 720], "AMT [g]": [1, 0], "DUR (min)": [30, 0], "RATE (g/h)": [2, 0]}
    records = read_records({**table, "DV": [NA, 1700]}, units={"dv": "ng/mL"}).in_units(**MODEL_UNITS)
    assert_array_equal(
        [records.time, records.amount, records.rate, records.duration, records.level],
        [[0, 12], [1000, 0], [2000, 0], [0, 0], [NA, 1.7]],
    )
    assert records.in_units(**MODEL_UNITS) is records


@pytest.mark.parametrize(
    "levels", [{"DV (ug/L)": [NA, 17]}, {"DV": [NA, "17 ug/L"]}, {"DV": [NA, 17], "Unit": ["mg", "ug/L"]},
               {"Conc": [NA, 17], "conc_unit": "ug/L"}, {"DV": [NA, 17], "UNIT": "ug/L"}],
)  # fmt: skip
def test_a_level_in_another_unit_needs_the_option(levels):
    table = {"TIME": [0, 1], "AMT": [100, 0], **levels}
    with pytest.raises(RecordsError, match=r"levels are in ug/L but the model's are in mg/L.*units="):
        read_records(table).in_units(**MODEL_UNITS)
    assert read_records(table, units={"DV": "ug/L"}).in_units(**MODEL_UNITS).level[1] == 0.017
    assert read_records(table).in_units(**{**MODEL_UNITS, "concentration": "ng/mL"}).level[1] == 17


def test_a_header_that_says_level_and_a_unit_needs_no_option(read):
    records = read("Time,Dose (mg),Level (ng/mL) / 0,100, / 1,,17")
    assert records.units["DV"] == "ng/mL"
    assert records.in_units(**{**MODEL_UNITS, "concentration": "ug/L"}).level[1] == 17


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"TIME (min)": [0, 60], "AMT": 1, "DUR": 30}, "DUR could be in either"),
        ({"TIME": [0, 1], "AMT (g)": 1, "RATE": 2}, "RATE could be in either"),
        ({"TIME": [0, 1], "AMT (mg/kg)": 1}, "AMT is in mg/kg"),
        ({"TIME": [0, 1], "AMT": ["1 g", "500 mg"], "DV": NA, "RATE": 2}, "RATE could be in either"),
        ({"TIME": [0, 1, 2], "AMT": ["1 g", "500 mg", "750"]}, "row 3: AMT is 750; it has no unit"),
        ({"TIME": [0, 1], "AMT": 0, "DV (umol/L)": 1}, "molar mass"),
        ({"TIME": [0, 1], "AMT": 0, "DV": ["1 mg/L", "900 ug/L"]}, "row 2: DV is '900 ug/L'"),
        ({"TIME": [0, 1], "AMT": 100, "RATE": 100, "DUR (min)": 30}, "does not agree"),
    ],
)
def test_unsettled_units_are_refused(table, message):
    with pytest.raises(RecordsError, match=message):
        read_records(table).in_units(**MODEL_UNITS)
