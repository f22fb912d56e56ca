import datetime as dt
import io
from unittest import mock

import numpy as np
import openpyxl
import pandas as pd
import pytest
from cases import VANCOMYCIN, next_doses, vancomycin_patient
from hypothesis import given, settings, strategies as st
from numpy.testing import assert_array_equal

import pkpred as pk
from pkpred.errors import PkpredError, RecordsError
from pkpred.reading import read_records
from pkpred.records import Records
from pkpred.tables import read_table

CLEAN = """\
ID,TIME,AMT,DUR,DV,WT,SCR
1,0,2000,2,,80,1.0
1,12,1000,1,,80,
1,15,,,24,80,
1,24,1000,1,,80,1.3
1,36,1000,1,,80,
1,47.5,,,17,80,1.6
"""
HEADER, *ROWS = CLEAN.splitlines()
FRAME = pd.read_csv(io.StringIO(CLEAN))
STAMPS = pd.Timestamp("2026-01-30 08:00") + pd.to_timedelta(FRAME.TIME, unit="h")
BODY = CLEAN.partition("\n")[2]
SAVED = {
    "semicolons and decimal commas": FRAME.to_csv(sep=";", decimal=",", index=False),
    "quoted decimal commas": FRAME.to_csv(decimal=",", index=False),
    "tabs": FRAME.to_csv(sep="\t", index=False, na_rep="NA"),
    "blanks": FRAME.to_string(index=False, na_rep="."),
    "blanks under a # header": "# " + FRAME.to_string(index=False, na_rep="."),
    "blanks under a C header": "C a note\nC " + FRAME.to_string(index=False, na_rep="."),
    "Excel's CSV": "\ufeffsep=,\r\n" + CLEAN.replace("\n", ",,\r\n") + ",,,,,,,,\r\n",
    "old line ends": CLEAN.replace("\n", "\r"),
    "lower case and spaces": CLEAN.lower().replace(",", " , "),
    "all quoted": FRAME.to_csv(index=False, quoting=1),
    "with an index": FRAME.to_csv(),
    "short rows": "\n".join(line.rstrip(",") for line in CLEAN.splitlines()),
    "titles": 'Dose, time and "level\nPatient,Smith,Date,today\nWard,7\n\n' + CLEAN,
    "comments": f"# ID TIME AMT DV as usual\n#{HEADER}\n# time, dose\n{BODY}#1,50,9,,,,\n",
    "C column": f"C,note\nC,{HEADER}\n" + "".join(f".,{row}\n" for row in ROWS) + "C,1,50,9,1,,80,\n",
    "empty rows": CLEAN.replace("\n", "\n\n,,,,,,\n"),
    "header repeated": "\n".join([HEADER, *ROWS[:2], HEADER, *ROWS[2:]]),
    "rows out of order": "\n".join([HEADER, *ROWS[::-1]]),
    "thousands": CLEAN.replace("2000", '"2,000"').replace("1000", "1 000"),
    "other names": "Subject,Time (h),Dose [mg],Duration,Conc (ug/mL),wt,SCr\n" + BODY,
    "row of units": f"{HEADER}\n,h,mg,h,mg/L,kg,mg/dL\n{BODY}",
    "ISO clock times": FRAME.assign(TIME=STAMPS).to_csv(index=False),
    "date and time": FRAME.assign(
        TIME=STAMPS.dt.strftime("%I:%M %p"), Date=STAMPS.dt.strftime("%d/%m/%Y")
    ).to_csv(),
}


def save(folder, text, name="patient.csv"):
    (folder / name).write_bytes(text.encode())
    return folder / name


def assert_is_the_patient(records):
    records = records.in_units(time="h", amount="mg", concentration="mg/L")
    assert records.ids == (1,)
    assert_array_equal(records.evid, [1, 1, 0, 1, 1, 0])
    found = [
        records.time,
        records.amount,
        records.duration,
        records.level,
        *map(records.numbers, ["WT", "SCR"]),
    ]
    assert_array_equal(found, FRAME.fillna({"AMT": 0, "DUR": 0}).to_numpy().T[1:])


@pytest.mark.parametrize("way", SAVED)
def test_every_way_of_saving_gives_the_same_records(tmp_path, way):
    assert_is_the_patient(read_records(save(tmp_path, SAVED[way])))


@pytest.mark.parametrize("way", SAVED)
def test_every_way_of_saving_gives_the_same_forecast(tmp_path, way):
    spec = {**VANCOMYCIN, "covariates": {"WT": {"unit": "kg"}, "SCR": {"unit": "mg/dL"}}}
    model = pk.Model.from_dict({**spec, "parameters": {"AGE": 65, **spec["parameters"]}})
    saved, clean = (
        pk.forecast(pk.fit(model, records, seed=1), 71.5, next_doses(750), seed=1)
        for records in (save(tmp_path, SAVED[way]), vancomycin_patient())
    )
    assert_array_equal(saved.measured.draws(), clean.measured.draws())
    assert saved.latent.mean().value == pytest.approx(19.46, abs=0.1)  # by grid integration


@pytest.mark.parametrize("way", SAVED)
def test_a_long_file_is_read_as_a_short_one_is(tmp_path, monkeypatch, way):
    path = save(tmp_path, SAVED[way])
    short = read_records(path).to_plain()
    monkeypatch.setattr("pkpred.tables.text._MANY_LINES", 0)
    assert read_records(path).to_plain() == short


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append([None if pd.isna(cell) else cell for cell in row])
    book.save(path)
    return path


def test_workbooks(tmp_path):
    plain = [list(FRAME.columns), *FRAME.to_numpy().tolist()]
    assert_is_the_patient(read_records(workbook(tmp_path / "a.xlsx", notes=[["Dose history"]], data=plain)))
    stamped = FRAME.assign(TIME=STAMPS.dt.time, DATE=STAMPS.dt.date, SCR=["1,0", None, None, 1.3, ".", "1,6"])
    stamped["DUR"] = [dt.time(2), dt.time(1), None, dt.time(1), dt.time(1), None]
    titled = [[], [None, "Vancomycin"], [], *([None, *row] for row in [stamped.columns, *stamped.to_numpy()])]
    both = workbook(tmp_path / "b.xlsx", first=plain, second=titled)
    with pytest.raises(RecordsError, match="sheets first, second"):
        read_records(both)
    with pytest.raises(RecordsError, match="did you mean 'second'"):
        read_records(both, sheet="secnd")
    for sheet in ("second", 3):
        assert_is_the_patient(read_records(both, sheet=sheet))
    assert read_records(both, sheet="second").row[0] == 5
    with pytest.raises(RecordsError, match="cannot be read as a workbook"):
        read_records(save(tmp_path, CLEAN, "c.xlsx"))


@pytest.mark.parametrize("error", ["#DIV/0!", "#N/A", "#REF!", "#VALUE!", "#NAME?"])
@pytest.mark.parametrize(("column", "row"), [(0, 1), (1, 3), (2, 2), (4, 3)])
def test_a_formula_error_is_never_an_empty_cell(tmp_path, error, column, row):
    rows = [list(FRAME.columns), *FRAME.to_numpy().tolist()]
    rows[row][column] = error
    with pytest.raises(RecordsError, match=f"row {row + 1}: {rows[0][column]} is '{error[:4]}"):
        read_records(workbook(tmp_path / "a.xlsx", data=rows))
    with pytest.raises(RecordsError, match=f"row {row + 1}: {rows[0][column]} is '{error[:4]}"):
        read_records(save(tmp_path, pd.DataFrame(rows).to_csv(index=False, header=False)))


def test_a_formula_error_in_an_unused_column_does_no_harm(tmp_path):
    rows = [[*FRAME.columns, "BMI"], *([*row, "#DIV/0!"] for row in FRAME.to_numpy().tolist())]
    assert_is_the_patient(read_records(workbook(tmp_path / "a.xlsx", data=rows)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (BODY, "no header"),
        (HEADER, "no rows"),
        ('Title\n\nTIME,AMT,NOTE\n0,5,"two\nlines"\n\n1,-5,\n', "row 7: AMT is -5"),
        ("TIME,AMT,DV\n0,100,\n1,,2,5\n", "row 3 has 4 cells"),
        ("TIME AMT DV\n0 100 .\n1 2.5\n", "row 3 has 2 cells"),
        ('TIME,AMT,NOTE\n0,100,"open\n12,100,\n', "row 2: a quotation mark"),
        ("TIME;AMT\n0;1,250\n", "could be 1250 or 1.25"),
        ("TIME;AMT\n0;1.000\n", "could be 1000 or 1;"),
        ('TIME,AMT\n0,"1,000"\n', "could be 1000 or 1;"),
        ("TIME,AMT\n0,1 00\n", "must be a number"),
    ],
)
@pytest.mark.parametrize("long", [0, 500])
def test_damaged_files_name_the_cause(tmp_path, monkeypatch, text, message, long):
    monkeypatch.setattr("pkpred.tables.text._MANY_LINES", long)
    with pytest.raises(RecordsError, match=message):
        read_records(save(tmp_path, text))


def test_the_decimal_mark_is_proved_or_stated(tmp_path):
    assert read_records(save(tmp_path, "TIME;AMT\n0,5;1.250\n")).amount == 1250
    assert read_records(save(tmp_path, "TIME;AMT\n0.5;1.250\n")).amount == 1.25
    assert read_records(save(tmp_path, "TIME;AMT\n0;1,250\n"), decimal=",").amount == 1.25


def test_encodings_and_missing_files(tmp_path):
    path = tmp_path / "patient.csv"
    with pytest.raises(RecordsError, match=r"cannot read .*patient\.csv"):
        read_records(path)
    for encoding in ("cp1252", "utf-16"):
        path.write_text("ID,TIME,AMT\nZoë,0,5\n", encoding=encoding)
        assert read_records(path).ids == ("Zoë",)
    path.write_text("ID,TIME,AMT\nЖиль,0,5\n", encoding="cp1251")
    assert read_records(path, encoding="cp1251").ids == ("Жиль",)
    path.write_bytes(bytes(range(256)))
    with pytest.raises(RecordsError, match=r"not text.*encoding="):
        read_records(path)


@pytest.mark.parametrize(
    ("name", "layout", "columns"),
    [
        ("pheno/pheno.dta", {"sep": r"\s+"}, {}),
        ("pheno/records.csv", {}, {}),
        ("nonmem_2cpt_bolus/402.csv", {"skiprows": 1}, {}),
        ("nonmem_2cpt_bolus/402.tab", {"skiprows": 1, "sep": r"\s+"}, {}),
        ("nonmem_infusion_methods/501.csv", {"skiprows": 1}, {}),
        ("nonmem_m3/ad3tr4.csv", {"skiprows": 1}, {"DV": "LOGC"}),
        ("theophylline_monolix/theophylline_data.txt", {"sep": "\t"}, {"DV": "CONC"}),
        ("warfarin/warfarin_PKS.csv", {}, {}),
        ("mapbayr_001/records.csv", {}, {}),
        ("nonmem_bayes_chains/records.csv", {}, {}),
        ("nonmem_dosing/records.csv", {}, {"DV": "CP"}),
        ("nonmem_time_varying/records.csv", {}, {"DV": "CP"}),
        ("three_cpt_mrgsolve/records.csv", {}, {"DV": "CP"}),
        *((f"monolix_conditional/run{n:03}/records.csv", {}, {}) for n in (1, 3, 101, 201, 207, 405, 513)),
    ],
)
def test_reference_files_load_as_they_are(reference, name, layout, columns):
    records = read_records(reference / name, columns=columns)
    raw = pd.read_csv(reference / name, na_values=".", **layout)
    raw = raw.rename(columns=str.upper).rename(columns={header: key for key, header in columns.items()})
    assert sorted(records.position) == list(range(len(raw)))
    raw = raw.iloc[records.position]
    assert_array_equal(np.repeat(records.ids, np.diff(records.offsets)), raw.ID)
    fields = {
        "TIME": "time",
        "AMT": "amount",
        "RATE": "rate",
        "II": "interval",
        "ADDL": "addl",
        "SS": "steady",
    }
    for column in fields.keys() & set(raw):
        assert_array_equal(getattr(records, fields[column]), raw[column].fillna(0))
    evid = raw.get("EVID", raw.AMT > 0)
    assert_array_equal(records.evid, evid)
    assert_array_equal(records.level, raw.DV.where((evid == 0) & (raw.get("MDV", 0) != 1)))
    for column in records.others.keys() - {"C"}:
        assert_array_equal(records.others[column], raw[column].to_numpy())


def test_tables_of_other_programs(reference):
    path = reference / "cmdstan_csv/logistic_output_1.csv"
    expected = pd.read_csv(path, comment="#", dtype=str).astype(float)  # exactly, in any pandas
    assert_array_equal(read_table(path).numbers("beta.1"), expected["beta.1"])
    assert -1e9 in read_table(reference / "pheno/pheno_real.ext").numbers("ITERATION")


def check_result_or_error(source):
    try:
        records = read_records(source).in_units(time="h", amount="mg", concentration="mg/L")
    except PkpredError as error:
        return str(error)
    assert np.isfinite([records.time, records.amount, records.rate, records.duration, records.interval]).all()
    assert (records.amount >= 0).all()
    assert not np.isinf(records.level).any()
    assert Records.from_plain(records.to_plain()).to_plain() == records.to_plain()
    assert repr(records).startswith("Records")
    return records.to_plain()


PIECES = st.sampled_from(
    [*',;\t "\n#C.-<:/0e()\x00', "1e999", "1e308", "99999", "DATE", "TIME", "II", " g", "PM", "²"]
)


@pytest.mark.slow
@settings(max_examples=400)
@given(
    st.sampled_from(list(SAVED.values())),
    st.lists(st.tuples(st.integers(0, 400), st.integers(0, 6), PIECES | st.text(max_size=3)), max_size=4),
)
def test_damaged_text_gives_records_or_an_error(tmp_path, text, edits):
    for position, length, piece in edits:
        position %= len(text)
        text = text[:position] + piece + text[position + length :]
    path = save(tmp_path, text)
    short = check_result_or_error(path)
    with mock.patch("pkpred.tables.text._MANY_LINES", 0):
        assert check_result_or_error(path) == short


CELLS = st.one_of(
    st.integers(0, 3),
    st.floats(),
    st.integers(),
    st.none(),
    st.booleans(),
    st.datetimes(),
    st.dates(),
    st.times(),
    st.timedeltas(),
    st.sampled_from(
        ["2025-03-29 20:00", "8:00", "1/2", "<2", "1 g", "1e308 kg", "1,000", "2025-03-29T20:00Z", "mg"]
    ),
    st.lists(PIECES, max_size=5).map("".join),
)
NAMES = ["ID", "TIME", "AMT", "DATE", "EVID", "RATE", "DUR", "II", "ADDL", "SS", "CMT", "DV", "UNIT", "WT"]


@settings(max_examples=400)
@given(st.dictionaries(st.sampled_from(NAMES), st.lists(CELLS, min_size=2, max_size=2), max_size=3))
def test_any_cells_give_records_or_an_error(columns):
    check_result_or_error({"TIME": [0, 1], "AMT": [1, 0], **columns})


@settings(max_examples=60)
@given(st.integers(0, 10_000), st.binary(max_size=4), st.integers(0, 50))
def test_a_damaged_workbook_gives_records_or_an_error(tmp_path, position, piece, length):
    path = workbook(tmp_path / "a.xlsx", data=[list(FRAME.columns), *FRAME.to_numpy().tolist()])
    data = path.read_bytes()
    position %= len(data)
    path.write_bytes(data[:position] + piece + data[position + length :])
    check_result_or_error(path)
