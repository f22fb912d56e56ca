"""Columns that compete for a meaning, seem to have one, or only have its name."""

import ast
import re
from pathlib import Path

import numpy as np
import pytest
from cases import model_a, typical
from numpy.testing import assert_array_equal

import pkpred as pk
from pkpred import RecordsError

AT = "2026-01-13 "
DOSES = f"MRN,Given at,Dose (mg) / 7,{AT}08:00,1000"
LABS = f"MRN,Collected,Test,Result,Unit / 7,{AT}06:00,Creatinine,1,mg/dL"
TROUGH = f" / 7,{AT}19:30,Vancomycin trough,15,mg/L"


def levels(records):
    return records.level[records.is_level].tolist()


def in_mg(records):
    return records.in_units(time="h", amount="mg", concentration="mg/L")


@pytest.mark.parametrize(
    ("text", "role", "header"),
    [
        ("CSN,TIME,DOSE / 7,0,100 / 8,1,150", "ID", "CSN"),
        ("Name,TIME,DOSE / Ann Lee,0,100 / Bo Ek,1,150", "ID", "Name"),
        ("RAT,TIME,AMT,DV / 1,0,100,. / 2,0,200,. / 1,6,.,2 / 2,6,.,4", "ID", "RAT"),
        ("TIME,AMT,DV,FLAG / 0,100,.,. / 12,.,1.6,1 / 12,.,0.7,2", "DVID", "FLAG"),
        ("TIME,AMT,DV,Tinfusion / 0,100,.,2 / 1,.,3,.", "DUR", "Tinfusion"),
        ("TIME,AMT,DV,D1 / 0,100,.,2 / 1,.,3,0", "DUR", "D1"),
        ("TIME,AMT,DV,IRATE / 0,100,.,50 / 1,.,3,.", "RATE", "IRATE"),
        ("TIME,Rate,Bolus / 0,,1500 / 2,80,", "AMT", "Bolus"),
        ("TIME,Rate (mg/h),Extra (mg) / 0,,1500 / 2,80,", "AMT", "Extra (mg)"),
        ("TIME,Dose,Held / 0,100,N / 12,100,Y", "STATUS", "Held"),
        ("TIME,Dose,Reason not given / 0,100, / 12,100,No IV access", "STATUS", "Reason not given"),
        ("TIME,Dose,Comment / 0,100, / 12,100,Held", "STATUS", "Comment"),
        ("TIME,Dose,DV,State / 0,100,.,Final / 12,.,55,In Error", "STATUS", "State"),
        ("TIME,Rate,Event / 0,80,Start / 6,,Paused", "STATUS", "Event"),
        ("TIME,Dose,Unit of measure / 0,1,g", "AMT_UNIT", "Unit of measure"),
        ("TIME,Rate,Unit / 0,2,g/h", "RATE_UNIT", "Unit"),
    ],
)
def test_an_unread_column_that_seems_to_have_a_meaning(settle, text, role, header):
    read_so = settle(text, re.escape(f'columns={{"{role}": "{header}"}}')).account
    assert any(column.role for column in read_so.columns if column.header == header)
    unread = settle(text, "if not", -1).account
    assert not any(column.role for column in unread.columns if column.header == header)


@pytest.mark.parametrize(
    "text",
    [
        "TIME,AMT,DV,Notes / 0,1000,,vanc load / 12,1000,,started meropenem / 23,,25,",
        "TIME,AMT,DV,Comedication / 0,1000,,meropenem / 12,1000,,cefepime / 23,,25,",
        "TIME,AMT,DV,Operator / 0,1000,,JS / 12,1000,,JS / 23,,25,AB",
        "TIME,AMT,DV,Stop / 0,1000,,no / 12,1000,,no / 23,,25,yes",
        "TIME,AMT,DV,Action / 0,1000,,continue / 12,1000,,reduce dose / 23,,25,",
        "TIME,AMT,DV,Input / 0,1000,,2500 / 12,1000,,2100 / 23,,25,",
        "TIME,AMT,DV,Route / 0,1000,,PICC / 12,1000,,IV / 23,,25,",
        "TIME,AMT,DV,Drug / 0,1000,,Vancomycin / 12,1000,,Vancocin / 23,,25,",
        "TIME,AMT,DV,Drug / 0,1000,,Th\u00e9o / 12,1000,,The\u0301o / 23,,25,",
        "TIME,AMT,DV,Heart rate,Order ID / 0,1000,,80,1 / 12,1000,,90,2 / 23,,25,,",
        "TIME,AMT,DV,DOSE,TAFD / 0,1000,,3,5 / 12,1000,,3,17 / 23,,25,3,28",
        "TIME,DOSE,OUT,AGE / 0,1000,-99,60 / 12,1000,-99,-99 / 23,,25,0",
        "ID,TIME,AMT,DV / 7,0,1000, / 7,12,1000, / 7,23,,25 / Total,,2000, / End of report",
        "Note,TIME,AMT,DV / ,0,1000, / ,12,1000, / total level,23,,25",
    ],
)
def test_harmless_columns_and_rows(read, text):
    records = read(text)
    assert_array_equal([records.time, records.amount], [[0, 12, 23], [1000, 1000, 0]])
    assert levels(records) == [25]


@pytest.mark.parametrize(
    ("text", "field", "value"),
    [
        ("Time,Dose,Dose given / 0,1000,500", "amount", 500),
        (f"Time,Administered time,Dose / {AT}08:00,{AT}08:00,1 / {AT}20:00,{AT}22:30,1", "time", 14.5),
        (f"Time,Collected,Dose,Level / {AT}08:00,{AT}08:00,1, / {AT}20:00,{AT}19:00,,2", "time", 11),
    ],
)
def test_two_names_for_one_meaning_that_disagree(settle, text, field, value):
    assert getattr(settle(text, "several could be it", 1), field)[-1] == value


def test_columns_that_are_read_as_one(read, settle):
    text = "TIME,AMT,Vanc trough,Vanc peak / 0,1000,, / 2,,,30 / 11,,15,"
    assert levels(read(text, columns={"DV": ["Vanc trough", "Vanc peak"]})) == [30, 15]
    assert levels(settle(text, "read them as one")) == [30, 15]
    assert levels(settle(text, "may be a level too", columns={"DV": "Vanc trough"})) == [30, 15]
    with pytest.raises(RecordsError, match="they differ here"):
        read(text.replace(",,,30", ",,9,30"), columns={"DV": ["Vanc trough", "Vanc peak"]})


@pytest.mark.parametrize("names", [["Aa", "A1"], ["Dose1", "Dose2"]])
def test_a_second_column_of_doses_is_never_dropped(read, names):
    for columns in (names[0], names):
        with pytest.raises(RecordsError, match="in one column and a CMT"):
            read("Time,{},{},CObs / 0,100,, / 12,,50, / 13,,,3".format(*names), columns={"AMT": columns})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Time,A1,CObs / 0,100, / 1,,3", 3.1184),
        ("Time,A1,A1_Rate,CObs / 0,100,100, / 1,,,3", 3.2247),
        ("Time,Aa,CObs / 0,100, / 1,,3", 1.2653),
        ("TIME,DUR,DOSE,OUT / 0,1,100,. / 1,.,.,3", 3.2247),
    ],
)
def test_the_route_that_a_dialect_implies(read, text, expected):
    assert typical(read(text), model_a(KA=0.5)) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("name", ["CMT", "DVID", "FLAG"])
def test_choosing_levels_leaves_out_no_dose(read, name):
    records = read(f"TIME,AMT,DV,{name} / 0,100,.,1 / 1,50,.,4 / 12,.,1.6,2 / 13,.,0.7,3", keep={name: 2})
    assert (records.amount.sum(), levels(records)) == (150, [1.6])


def test_choosing_subjects_or_a_drug_leaves_out_doses(read):
    arms = read("ID,TIME,AMT,DV,ARM / 1,0,.,1,a / 2,0,100,.,b / 2,1,.,2,b", keep={"ARM": "a"})
    assert arms.ids == (1,)
    assert arms.describe()["rows left out"] == "1 with a dose of another ARM, 1 of another ARM"
    drugs = read(
        "TIME,AMT,Drug / 0,1,Vancomycin / 1,2,Vancocin / 2,4,Gentamicin", keep={"Drug": "Vancomycin"}
    )
    assert drugs.amount.sum() == 3
    assert "(gentamicin)" in drugs.describe()["rows left out"]


def test_cdisc_units_and_censored_results(read):
    ex = "USUBJID,EXSTDTC,EXDOSE,EXDOSU / 1,2020-01-01T08:00,1,g / 1,2020-01-01T20:00,500,mg"
    pc = (
        "USUBJID,PCDTC,PCSTRESC,PCSTRESN,PCSTRESU,PCLLOQ / 1,2020-01-01T21:00,2000,2000,ng/mL,10 / "
        "1,2020-01-03T10:00,<BLQ,,ng/mL,10"
    )
    records = read(ex, pc)
    assert (records.units["DV"], levels(records), records.censor[-1]) == ("ng/mL", [2000, 10], 1)
    assert in_mg(read(ex)).amount.tolist() == [1000, 500]
    assert read("TIME,AMT,LIDV,EVENTU / 0,100,,mg / 2,,2000,ng/mL").units == {"AMT": "mg", "DV": "ng/mL"}


def test_levels_that_may_be_predictions(read):
    text = "TIME,AMT,CP,EVID,MDV / 0,100,0,1,1 / 4,0,2.4,0,0"
    records = pk.Records.from_plain(read(text).to_plain())
    with pytest.raises(RecordsError, match=r'row 3: CP is 2.4; .*columns=\{"DV": "CP"\}'):
        pk.fit(model_a(), records)
    assert pk.fit(model_a(V="30 + CP", covariates={"CP": {}}), records).records.numbers("CP")[1] == 2.4
    for header in ("CP", None):
        assert levels(pk.fit(model_a(), read(text, columns={"DV": header})).records) == [2.4] * bool(header)


def test_the_level_of_another_drug(read, settle):
    labs = LABS + TROUGH.replace("Vancomycin", "Gentamicin")
    vancomycin = model_a(name="vancomycin/goti2018")
    doses = f"MRN,Given at,Dose,Drug / 7,{AT}08:00,1000,Vancomycin"
    assert not levels(settle([doses, labs], "level of another drug"))
    assert levels(read(doses, labs + TROUGH.replace(",15,", ",9,"))) == [9]
    with pytest.raises(RecordsError, match="another drug than that of vancomycin/goti2018"):
        pk.fit(vancomycin, read(DOSES, labs))
    assert levels(pk.fit(vancomycin, read(DOSES, LABS + TROUGH)).records) == [15]
    with pytest.raises(RecordsError, match="Drug is 'Gentamicin', but the model is vancomycin/goti2018"):
        pk.fit(vancomycin, read(doses.replace("Vancomycin", "Gentamicin")))


def test_other_spellings_of_a_test(read, settle):
    more = f' / 7,{AT}10:00,Vanco Pk,35,mg/L / 7,{AT}14:00,"Vancomycin, Random Lvl",25,mg/L'
    records = read(DOSES, LABS + TROUGH + more + f" / 7,{AT}21:00,Creatinine POC,3,mg/dL")
    assert (levels(records), records.numbers("SCR")[-1]) == ([35, 25, 15], 3)
    assert '"VANCOMYCIN, RANDOM LVL" as DV' in records.describe(["SCR"])["columns read"]
    tables = [DOSES, LABS + TROUGH + f" / 7,{AT}21:00,Vancomycin stat,12,mg/L"]
    assert [levels(settle(tables, "a level too", choice)) for choice in (0, 1)] == [[15, 12], [15]]

    def highest(records):
        return np.nanmax(
            pk.fit(model_a(V="30 * SCR", covariates={"SCR": {}}), records).records.numbers("SCR")
        )

    tables = [DOSES, LABS + TROUGH + f" / 7,{AT}21:00,Creatinine enzymatic,3,mg/dL"]
    assert [settle(tables, "may be a second name", choice, highest) for choice in (0, 1)] == [3, 1]


def test_another_specimen_or_analyte(settle):
    labs = "TIME,Test,Specimen,Result / 1,Vancomycin,Serum,15 / 2,Creatinine,Serum,1 / 3,Creatinine,Urine,25"
    assert np.nanmax(settle(["TIME,AMT / 0,100", labs], "Specimen is 'Urine'").numbers("SCR")) == 1
    records = settle("TIME,AMT,DV,TYPE / 0,100,.,dose / 1,.,2,parent / 2,.,1,metabolite", "something else")
    assert (records.amount[0], levels(records)) == (100, [2])


def test_an_unusual_test_needs_no_time_of_day(read):
    records = read(DOSES, LABS + TROUGH + " / 7,2026-01-13,Blood culture,No growth,")
    assert levels(records) == [15]
    with pytest.raises(RecordsError, match="needs a time of day"):
        records.numbers("Blood culture")


@pytest.mark.parametrize(
    ("text", "message", "expected"),
    [
        ("TIME,AMT,DV / 0,100,. / 2,.,25.1 (H)", "if it means 25.1", [25.1]),
        ("TIME,AMT,DV,BLQ / 0,100,.,0.1 / 2,.,3,0.1", "BLQ is 0.1", [3]),
        ("TIME,AMT,DV,LIMIT / 0,100,.,0.1 / 2,.,<0.1,0.1", "LIMIT is 0.1", [0.1]),
        ("TIME,AMT,DV,CENS,LLOQ / 0,100,.,0,1.5 / 12,.,0.75,1,1.5", "LLOQ is higher", [1.5]),
        ("TIME,AMT,DV,EXCLUDE / 0,100,., / 1,.,2,Include / 2,.,9,haemolysed", "yes or no", [2]),
        ("TIME,AMT,DV,UNIT / 0,100,.,tablets / 4,.,2,tablets", "holds no units", [2]),
        ("TIME,AMT,DV,EVID,CMT / 0,100,.,201,1 / 4,.,2,0,2", "another compartment", [2]),
        ("TIME,AMT,DV,CMT,UNIT / 0,100,.,1,mg / 4,.,2,2,mg/L / 5,.,7,3,score", "its own unit", [2]),
    ],
)
def test_the_first_hint_settles_it(settle, text, message, expected):
    assert levels(settle(text, message, then=in_mg)) == expected


def test_a_unit_that_is_none(read):
    with pytest.raises(RecordsError, match=r"row 2: .*cannot convert dose to mg.*codes="):
        read("TIME,amount,amountuom / 0,1,dose / 12,1000,mg")


def test_a_level_on_a_reset(read):
    with pytest.raises(RecordsError, match="row 3: DV is 2; the row is also a reset"):
        read("TIME,AMT,DV,RESET / 0,100,.,0 / 4,.,2,1 / 6,.,2,0")


@pytest.mark.parametrize(
    "text",
    [
        "TIME,AMT,II,ADDL,SS,DV / 0,100,12,0,0,. / 14,.,0,0,0,2.2",
        "TIME,AMT,DV,BLQ,LLOQ,MDV / 0,100,.,0,1.5,1 / 6,.,2.2,0,1.5,0 / 12,.,.,1,1.5,1",
        "TIME,Rate,DV,Status / 0,8,,Started / 6,8,,Held / 7,,2.2, / 12,8,,Restarted",
    ],
)
def test_a_frame_reads_back(read, text):
    records = read(text)
    again = pk.read_records(records.to_frame())
    assert (levels(again), again.amount.tolist()) == ([2.2], records.amount.tolist())


def test_the_account_of_levels_and_ages(read):
    text = "TIME,AMT,DV,EVID,MDV / 0,100,0,1,1 / 1,0,0,0,1 / 2,0,See comment,0,0"
    left_out = read(text, codes={"DV": {"See comment": None}}).describe()["rows left out"]
    assert left_out == "1 with DV coded as empty, 1 with a level marked not to count"
    lines = read(DOSES, "MRN,DOB,GA / 7,2026-01-03 14:20,28+3").describe(["PMA"])
    assert "GA as PMA" in lines["columns read"]
    assert lines["unused columns"] == "none"


def test_files_of_other_kinds(read, tmp_path):
    with pytest.raises(RecordsError, match="is a SAS file"):
        pk.read_records(tmp_path / "a.xpt")
    with pytest.raises(RecordsError, match="no header"):
        read("1,31,0,3,Dosing,3 mg,3 mg / 2,31,1,0,PK level,3 mg,3 mg / 3,31,2,0,PK level,3 mg,Below LLOQ")
    assert read("TIME,AMT / 2200-05-01 08:00,1 / 2200-05-01 20:00,1", timezone="UTC").time[1] == 12
    odd = "\u5145\u6c1b\u80a4\u54ce\u5145"
    text = (
        f"MRN,Given at,Drug,Dose (mg),Note / 701,{AT}08:00,Vancomycin,1500,{odd} / 702,{AT}09:00,,1250,{odd}"
    )
    assert read(text).others["NOTE"][0] == odd


def test_no_message_spells_an_option_as_text():
    for package in ("records", "tables"):
        for path in (Path(pk.__file__).parent / package).glob("*.py"):
            tree = ast.parse(path.read_text("utf-8"))
            docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
            for node in set(ast.walk(tree)) - docstrings:
                if isinstance(node, ast.Constant) and isinstance(node.value, str):
                    options = "columns|units|keep|codes|fill|covariates|shared_rows|date_order|timezone|decimal|sheet"
                    assert not re.search(rf"\b({options}|comment|encoding)=", node.value), path.name


def test_hints_pass_through_tables_and_cells(settle):
    assert levels(settle(["TIME,AMT / 0,1", 'TIME,DV / 1,"1,250"'], "table1.csv: .*decimal", 1)) == [1.25]
    tables = ["TIME,AMT / 03/04/2026 08:00,1", "TIME,DV / 04/04/2026 08:00,2"]
    assert settle(tables, "ambiguous").time[1] == 24
