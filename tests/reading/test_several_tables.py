import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import pkpred as pk
from pkpred import RecordsError
from pkpred.cli import main

NA = np.nan
DOSES = (
    "MRN,Given at,Drug,Dose (mg),Infusion time (min),Status / 7,13/01/2026 08:00,Vancomycin,2000,120,Given / "
    "7,13/01/2026 09:00,Meropenem,1000,30,Given / 7,13/01/2026 20:00,Vancomycin,1000,60,Given / "
    "7,14/01/2026 08:00,Vancomycin,1000,60,Held"
)
LABS = (
    "MRN,Collected,Test,Result,Units / 7,13/01/2026 08:00,Creatinine,88.4,umol/L / "
    "7,13/01/2026 23:00,Vancomycin peak,24,mg/L / 7,14/01/2026 07:30,Serum creatinine,1.3,mg/dL / "
    "7,14/01/2026 07:30,Vancomycin trough,<10,mg/L / 7,14/01/2026 07:30,Meropenem,4,mg/L / "
    "7,14/01/2026 07:30,CRP,pending,mg/L / 9,14/01/2026 07:30,Creatinine,70,umol/L"
)
PEOPLE = "MRN,Name,Date of birth,Gender,Weight (lb) / 7,A B,13/01/1961,Male,176.37 / 9,C D,01/01/1990,F,120"
OPTIONS = {"keep": {"Drug": "Vancomycin"}, "fill": {"DIAL": 0}}
CLEAN = {
    "TIME": [0, 12, 15, 23.5],
    "AMT": [2000, 1000, 0, 0],
    "DUR": [2, 1, 0, 0],
    "DV": [NA, NA, 24, "<10"],
    "SCR": [1, NA, NA, 1.3],
    **{"AGE": 65, "WT": 80, "FEMALE": 0, "DIAL": 0},
}


def mean_at(records, time):
    return (
        pk.forecast(pk.fit(pk.load_model("vancomycin/goti2018"), records, seed=1), time, seed=1)
        .latent.mean()
        .value
    )


def test_a_wards_tables(read):
    records = read(DOSES, LABS, PEOPLE, **OPTIONS)
    assert records.ids == (7,)
    assert_allclose(mean_at(records, "2026-01-14 14:00"), mean_at(CLEAN, 30), rtol=3e-3)
    assert records.place(np.argmax(records.level == 24)) == "subject 7, row 3 of table1.csv"
    left_out = records.describe()["rows left out"]
    assert left_out == (
        "2 of subjects with no dose or level, 1 with a dose of another Drug (meropenem), 1 with a dose not given"
    )
    assert pk.Records.from_plain(records.to_plain()).describe() == records.describe()


def test_the_sheets_of_a_workbook_and_the_command_line(read, tmp_path, capsys):
    expected, book = read(DOSES, LABS, PEOPLE, **OPTIONS), openpyxl.Workbook()
    book.active.append(["About this export"])
    for name, text in {"doses": DOSES, "labs": LABS, "people": PEOPLE}.items():
        sheet = book.create_sheet(name)
        for line in text.split(" / "):
            sheet.append(line.split(","))
    book.save(tmp_path / "ward.xlsx")
    records = pk.read_records(tmp_path / "ward.xlsx", **OPTIONS)
    pd.testing.assert_frame_equal(records.to_frame(), expected.to_frame())
    assert records.describe()["unused sheets"] == "Sheet"
    files = [str(tmp_path / f"table{i}.csv") for i in range(3)]
    assert (
        main(["check", *files, "-m", "vancomycin/goti2018", "--keep", "Drug=Vancomycin", "--fill", "DIAL=0"])
        == 0
    )
    printed = capsys.readouterr().out
    for text in (
        "Given at as TIME",
        "Gender as FEMALE",
        "Date of birth as DOB and AGE",
        "1 with a dose not given",
        "Name",
    ):
        assert text in printed


def test_what_is_stored_of_several_tables(read, tmp_path):
    posterior = pk.fit(pk.load_model("vancomycin/goti2018"), read(DOSES, LABS, PEOPLE, **OPTIONS), seed=1)
    pk.save(posterior, tmp_path / "a.pkpred")
    for private in (b"A B", b"1961", b"table0.csv", b"CRP", b"meropenem"):
        assert private not in (tmp_path / "a.pkpred").read_bytes()
    assert_allclose(pk.load(tmp_path / "a.pkpred").summary(), posterior.summary(), 1e-4)  # the age is rounded


def test_a_level_at_the_time_of_a_dose_is_a_trough(read):
    assert read("TIME,AMT / 0,100 / 12,100", "TIME,DV / 12,2").evid.tolist() == [1, 0, 1]


def test_values_with_and_without_times(read):
    records = read("ID,TIME,AMT / 1,0,100 / 2,0,100", "ID,TIME,WT / 1,24,72", "ID,Weight / 1,70 / 2,50")
    assert_array_equal(records.numbers("WT"), [70, 72, 50])


def test_an_infants_ages(read):
    records = read("Time,Dose / 2026-01-15 00:00,10 / 2026-01-22 00:00,10", "DOB,GA / 2026-01-01,28+3")
    assert_allclose(records.numbers("PMA"), [30 + 3 / 7, 31 + 3 / 7])
    assert_allclose(records.numbers("PNA", unit="d"), [14, 21])
    old = read("Time,Dose,DOB / 15/01/2026 00:00,10,15/01/60")
    assert old.numbers("AGE") == pytest.approx(66, abs=0.01)
    with pytest.raises(RecordsError, match=r"date of birth .*ambiguous"):
        read("Time,Dose,DOB / 2026-01-15 00:00,10,03/04/1960").numbers("AGE")


def test_one_tables_dates_settle_anothers_if_they_then_fit(read):
    doses = "Time,Dose / 02/03/2026 08:00,100 / 13/03/2026 08:00,100"
    assert read(doses, "Time,Level / 04/03/2026 08:00,2").time.tolist() == [0, 48, 264]
    with pytest.raises(RecordsError, match=r"table1.csv: .*ambiguous"):
        read(doses, "Time,Level / 03/05/2026 08:00,2")


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        (("ID,TIME,AMT / 007,0,1", "ID,TIME,DV / 7,1,2"), "spell them alike"),
        (("ID,TIME,AMT / 1,0,1", "MRN,TIME,DV / 4711,1,2"), "shares no subject"),
        (("ID,TIME,AMT / 1,0,1 / 2,0,1", "TIME,DV / 1,2"), "table1.csv has no ID column"),
        (("TIME,AMT,DV / 0,1,. / 1,.,2", "TIME,AMT,DV / 5,1,. / 6,.,2"), "different subjects"),
        (
            ("TIME,AMT / 0,1", "TIME,AMT / 0,1"),
            "row 2 of table1.csv: the same dose stands in row 2 of table0.csv",
        ),
        (("TIME,AMT / 0,1", "TIME,DV / 2026-01-13 08:00,2"), "elapsed times, but"),
        (("TIME,AMT / 2026-01-13 08:00Z,1", "TIME,DV / 2026-01-13 09:00,2"), "timezone="),
        (("TIME,AMT / 2026-01-13 08:00,1", "TIME,DV / 2026-01-14,2"), "table1.csv: .*needs a time of day"),
        (("TIME,AMT / 20:00,1", "TIME,DV / 08:00,2"), "no full dates"),
        (("TIME (min),AMT / 30,1", "TIME,DV / 1,2"), "TIME has no unit here"),
        (("TIME,AMT / 0,1", "Hour,DV / 1,2"), "table1.csv: .*no TIME column"),
        (("TIME,AMT / 0,1", "TIME,Test,Result / 1,XYZ,2 / 1,Creatinine,1"), r'columns=\{"DV": "XYZ"\}'),
        (("TIME,AMT / 0,1", "TIME,Test,Result / 1,Vancomycin,2 / 1,Gentamicin level,1"), "several drugs"),
        (("TIME,AMT / 0,1", "TIME,DV / 1,oops"), "table1.csv: subject 1, row 2: DV is 'oops'"),
    ],
)
def test_tables_that_do_not_join(read, tables, message):
    with pytest.raises(RecordsError, match=message):
        read(*tables)


NAMES = {
    "ID": ["ID", "MRN", "Patient number", "subject", "Who"],
    "TIME": ["TIME", "Date/Time", "time", "When", "Moment"],
    "AMT": ["AMT", "Dose", "Amount (mg)", "dose_mg", "Given mg"],
    "DUR": ["DUR", "TINF", "Infusion time (h)", "Duration", "Ran for (h)"],
    "DV": ["DV", "Y", "OUT", "Result", "Conc (mg/L)", "Vancomycin level", "Reading"],
    "SCR": ["SCR", "Creatinine", "creat (mg/dL)", "Kidney"],
    "WT": ["WT", "Weight (kg)", "body_weight", "Mass"],
    "SEX": ["SEX", "Gender"],
}


@st.composite
def wards(draw):
    """A clean table of two patients on different days, and the same as a ward might keep it."""
    rows = []
    for id, sex, begin in ((11, "M", 0), (12, "F", draw(st.sampled_from([0, 5, 200])))):
        facts = {"ID": id, "SEX": sex, "WT": draw(st.integers(50, 99)), "AGE": 60, "DIAL": 0}
        doses = draw(st.integers(1, 3))
        rows += [facts | {"TIME": begin + 12 * k, "AMT": 1000 - 250 * k, "DUR": 1} for k in range(doses)]
        rows += [facts | {"TIME": begin + t, "DV": draw(st.integers(8, 25))} for t in (3, 12 * doses - 1)]
        rows += [facts | {"TIME": begin + t, "SCR": draw(st.sampled_from([0.8, 1.4]))} for t in (-1, 7)]
    clean = pd.DataFrame(rows).sort_values(["ID", "TIME"], ignore_index=True)
    clean["TIME"] = pd.Timestamp("2026-01-13 08:00") + pd.to_timedelta(clean.TIME, "h")
    kept = clean.assign(Note="see chart")
    if draw(st.booleans()):
        held = kept[kept.AMT > 0].assign(TIME=lambda f: f.TIME + pd.Timedelta(hours=6), Status="Held")
        kept = pd.concat([kept.assign(Status=np.where(kept.AMT > 0, "Given", None)), held], ignore_index=True)
    if draw(st.booleans()):
        kept["TIME"] = kept.TIME.dt.strftime(draw(st.sampled_from(["%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M %p"])))
    tables, plain = [kept], True
    if draw(st.booleans()):
        people = ["SEX", "WT", "AGE", "DIAL"]
        labs = kept.loc[kept.AMT.isna(), ["ID", "TIME", "DV", "SCR"]]
        if draw(st.booleans()):
            labs = labs.rename(
                columns={
                    "DV": draw(st.sampled_from(["Vancomycin", "VANC trough", "Assay 7"])),
                    "SCR": "Creatinine",
                }
            )
            labs = labs.melt(["ID", "TIME"], var_name="Test", value_name="Value").dropna()
        doses = kept[kept.AMT > 0].drop(columns=[*people, "DV", "SCR"])
        tables = [doses, labs, kept[["ID", *people]].drop_duplicates()]
    for i, table in enumerate(tables):
        rows, columns = draw(st.permutations(range(len(table)))), draw(st.permutations(list(table)))
        if draw(st.booleans()):
            table, plain = table.iloc[rows], False
        odd = draw(st.sampled_from([None, None, *NAMES]))  # at most one name that no dialect has
        names = {
            name: own[-1] if name == odd else draw(st.sampled_from(own[:-1])) for name, own in NAMES.items()
        }
        plain &= odd is None and "Assay 7" not in table.to_numpy().ravel().tolist()
        tables[i] = table[list(columns)].rename(columns=names)
    return clean, draw(st.permutations(tables)), plain


@pytest.mark.slow
@settings(max_examples=100)
@given(wards())
def test_a_rearranged_record_gives_the_same_forecast_or_an_error(ward):
    def forecasts(source):
        records = pk.read_records(source)
        return {own.ids[0]: mean_at(own, 40.0) for own in records.subjects()}

    clean, tables, plain = ward
    try:
        found = forecasts(list(tables))
    except pk.PkpredError:
        assert not plain  # the usual words, in the usual order, must be read
        return
    expected = forecasts(clean)
    assert found.keys() == expected.keys()
    for id in expected:
        assert_allclose(found[id], expected[id], rtol=1e-6)
