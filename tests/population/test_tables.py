"""A table of patients means the same to `simulate`, to a population and to a trial."""

import numpy as np
import pandas as pd
import pytest

import pkpred as pk

MODEL = {
    "structure": {"compartments": 1},
    "covariates": {"WT": {"unit": "kg"}},
    "parameters": {"CL": "WT / 14", "V": 50},
}
DOSES = pk.Regimen(100, start=0, every=12)
DRAWN = 400


def as_they_are(table):
    return pk.simulate(MODEL, table, DOSES, seed=1).patients()


def resampled(table):
    return pk.simulate(MODEL, {"table": table}, DOSES, patients=DRAWN, seed=1).patients()


def virtual(table):
    return pk.virtual_patients({"table": table}, DRAWN, seed=1, model=MODEL)


def in_a_trial(table):
    study = {"model": MODEL, "target": "AUC24 > 1", "start": {"amount": 100, "every": 12}}
    study |= {"patients": DRAWN, "population": {"table": table}, "arms": {"usual": {"rule": "fixed"}}}
    return pk.run_study(study).table()


WAYS = pytest.mark.parametrize("patients", [as_they_are, resampled, virtual, in_a_trial])
NINE_ROWS_AND_ONE = [f"1,{12 * dose},100,50" for dose in range(9)] + ["2,0,100,100"]


@WAYS
@pytest.mark.parametrize(
    "lines",
    [
        ["Patient,Time,Dose,WT", *NINE_ROWS_AND_ONE],
        ["ID,TIME,AMT,WT", *NINE_ROWS_AND_ONE],
        [
            "MRN,Given at,Amount (mg),WT",
            *(f"7,2026-03-0{day} 08:00,100,50" for day in (1, 2, 3)),
            "8,2026-03-01 08:00,100,100",
        ],
        ["Patient,Dose,WT", "a,100,50", "b,200,100"],
        ["ID,Date,WT", "1,2026-03-01,50", "2,2026-04-01,100"],
        ["Our ward", "", "Subject;WT;Exclude", "1;50;no", "2;999;yes", "", "3;100;no"],
        ["Gastrectomy,ID,WT", "Partial,1,50", "Total,2,100"],
        ["Build,WT", "average,50", "slim,100"],
        ["ID,WT", "TOTAL-01,50", "TOTAL-02,100"],
        ["ID,Day,Dose,WT", "1,1,100,50", "2,2,200,100"],
        ["Dose (mg),Dose (mg/kg),WT", "100,2,50", "300,3,100"],
    ],
    ids=lambda lines: lines[0],
)
def test_each_patient_counts_once(tmp_path, patients, lines):
    (tmp_path / "patients.csv").write_text("\n".join(lines))
    weights = patients(tmp_path / "patients.csv")["WT"]
    assert set(weights) == {50, 100}
    assert weights.mean() == pytest.approx(75, abs=4 * 25 / np.sqrt(DRAWN))


@WAYS
@pytest.mark.parametrize(
    ("table", "message"),
    [
        (
            {"ID": [1, 2, "Total"], "WT": [70, 80, 150]},
            "subject Total, row 3: remove rows that are not patients",
        ),
        ({"WT": [70, 80, 75, 7], "Name": ["a", "b", "Mean:", "SD"]}, "row 4: Name is 'SD'"),
        ({"ID": ["Mean ± SD", 1, 2], "WT": [75, 70, 80]}, "row 1: remove rows that are not patients"),
        ({"ID": [1, 2, "Total"], "TIME": 0, "AMT": [1, 1, 2], "WT": [70, 80, 150]}, "not patients"),
        ({"Ward": ["A", "Total", "B", "Total"], "WT": [50, 50, 90, 90]}, "or if it is one, add a column ID"),
        ({"ID": [1, 2, 3], "MRN": [7, 7, 8], "WT": 50}, "MRN repeats.* rename, remove or mend the column"),
        ({"Patient": [1, 1, 2], "WT": [50, 50, 100]}, "subject 1, row 2: this ID has a row already"),
        ({"ID": [1, 1], "Time": [0, 12], "WT": [50, 60]}, "with longitudinal = true"),
        ({"Time": [0, 12], "WT": [50, 60]}, "may be the visits of one patient; add a column ID"),
    ],
)
def test_rows_that_may_not_be_patients_are_refused(patients, table, message):
    with pytest.raises(pk.PkpredError, match=message):
        patients(pd.DataFrame(table))


def test_a_population_does_not_read_doses_that_cannot_matter():
    table = {"ID": [1, 2], "Start date": ["2026-03-01", "2026-04-01"], "Dose": [5, 10], "WT": [50, 100]}
    assert set(virtual(table)[["DOSE", "WT"]].itertuples(index=False, name=None)) == {(5, 50), (10, 100)}


def test_visits_go_by_any_of_the_usual_headers():
    table = {"Patient": ["a", "a"], "Date": ["2026-03-02", "2026-03-01"], "WT": [140, 70]}
    study = {"model": MODEL, "target": "AUC24 > 1", "start": {"amount": 100, "every": 12}, "reviews": [24]}
    study |= {"patients": 1, "population": {"table": table, "longitudinal": True}}
    rows = pk.run_study(study | {"arms": {"usual": {"rule": "fixed"}}}).table()
    assert rows["observed"].tolist() == pytest.approx([200 / 5, 200 / 10])


@pytest.mark.parametrize("patients", [resampled, virtual, in_a_trial])
def test_a_population_does_not_guess_whose_doses_have_no_id(patients):
    with pytest.raises(pk.PkpredError, match="may be of one patient or of several; add a column ID"):
        patients({"Date": ["2026-03-01 08:00", "2026-04-01 09:00"], "Dose": [5, 10], "WT": [50, 100]})
    assert set(patients({"TIME": [0, 12], "AMT": 100, "WT": [50, 51]})["WT"]) == {50}


def test_a_population_may_be_on_several_drugs():
    table = {
        "Patient": [1, 1, 2],
        "Time": [0, 12, 0],
        "Dose": 5,
        "Drug": ["a", "a", "b"],
        "WT": [50, 50, 100],
    }
    assert set(virtual(table)["WT"]) == {50, 100}


def test_several_tables_are_joined_only_as_dose_records():
    weights = pd.DataFrame({"ID": [1, 2], "WT": [50, 100]})
    assert set(virtual([pd.DataFrame({"ID": [1, 2], "Time": 0, "Dose": 5}), weights])["WT"]) == {50, 100}
    with pytest.raises(pk.PkpredError, match=r"several tables and no dose records \(table 1, table 2\)"):
        virtual([weights, weights])
