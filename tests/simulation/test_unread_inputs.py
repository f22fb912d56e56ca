"""Columns and doses that other programs would use for one patient are refused, with a remedy that works."""

import pandas as pd
import pytest

import pkpred as pk

MODEL = {
    "structure": {"compartments": 1},
    "covariates": {"WT": {}},
    "random": {"names": ["eta_cl", "ETA2"], "omega": [0.1, 0.1]},
    "occasion": {"names": ["kappa"], "omega": [0.02], "every": 24},
    "parameters": {"tcl": 5, "CL": "tcl * WT / 70 * exp(eta_cl + kappa)", "V": "50 * exp(ETA2)"},
    "error": {"additive": 0.1},
}
RECORDS = pd.DataFrame(
    {"ID": [1, 1, 2, 2], "TIME": [0, 10] * 2, "AMT": [100, 0] * 2, "DV": [None, 1] * 2, "WT": 70}
)
PEOPLE = pd.DataFrame({"ID": [1, 2], "WT": [60, 90]})
SMALL, LARGE = pk.Regimen(100, start=0), pk.Regimen(900, start=0)
BOUND = ["eta_cl", "eta.cl", "ETA(2)", "kappa[1]", "tcl", "CL", "V (L)"]


@pytest.mark.parametrize("column", BOUND)
@pytest.mark.parametrize(
    "run",
    [
        lambda records: pk.simulate(MODEL, records, seed=1).table(),
        lambda records: pk.vpc(MODEL, records, seed=1, replicates=20).table,
        lambda records: pk.npde(MODEL, records, seed=1, replicates=20),
    ],
)
def test_records_with_a_column_that_names_an_effect_or_a_parameter(run, column):
    records = RECORDS.assign(**{column: 10})
    with pytest.raises(pk.RecordsError, match="draws or computes its own") as refusal:
        run(records)
    (remedy,) = refusal.value.hints
    assert run(pk.read_records(records, **{remedy.argument: remedy.value})).equals(run(RECORDS))


@pytest.mark.parametrize("column", BOUND)
@pytest.mark.parametrize(
    "run",
    [
        lambda people: pk.simulate(MODEL, people, SMALL),
        lambda people: pk.simulate(MODEL, people, SMALL, patients=5),
        lambda people: pk.virtual_patients({"table": people}, 5, model=MODEL),
    ],
)
def test_patients_with_such_a_column(run, column):
    with pytest.raises(pk.RecordsError, match=r"draws or computes its own.*leave such columns out"):
        run(PEOPLE.assign(**{column: 10}))


def test_such_a_column_is_used_once_it_is_a_covariate():
    model = {**MODEL, "covariates": {"WT": {}, "tcl": {}}, "parameters": {"CL": "tcl", "V": 50}}
    latent = pk.simulate(model, RECORDS.assign(tcl=10)).table()["latent"]
    assert latent.tolist() == pytest.approx([0.27067] * 2, rel=1e-4)


@pytest.mark.parametrize(
    ("subjects", "doses", "patients"),
    [
        (RECORDS, {1: SMALL, 2: LARGE}, None),
        (RECORDS, {"2": LARGE}, None),
        (PEOPLE, {1.0: SMALL, 2.0: LARGE}, None),
        (PEOPLE.assign(ID=["a", "b"]), {"a": SMALL, "b": LARGE}, None),
        (PEOPLE, pd.DataFrame({"ID": [2], "TIME": 0, "AMT": 900}), None),
        ({"WT": [60, 90]}, {1: SMALL, 2: LARGE}, None),
        ({"WT": 70}, {1: SMALL, 2: LARGE}, 2),
    ],
)
def test_doses_by_id_are_not_given_to_everybody(subjects, doses, patients):
    with pytest.raises(pk.PkpredError, match="is a patient's ID, but every patient gets all the doses"):
        pk.simulate(MODEL, subjects, doses, patients=patients)


def test_numbers_may_name_the_regimens_of_patients_who_have_no_ids():
    exposures = pk.simulate(MODEL, {"WT": 70}, {100: SMALL, 900: LARGE}, patients=1000).exposure(0, 24)
    assert exposures["regimen"].value_counts().to_dict() == {"100": 1000, "900": 1000}


def test_a_study_with_such_a_column_unless_something_reads_it():
    study = {"patients": 2, "model": MODEL, "target": "AUC24 > 1", "arms": {"only": {"rule": "fixed"}}}
    study["start"] = {"amount": 100, "every": 12}
    for population in ({"table": PEOPLE.assign(**{"eta.cl": 0})}, {"covariates": {"WT": 70, "tcl": 10}}):
        with pytest.raises(pk.RecordsError, match="draws or computes its own"):
            pk.Study.from_dict({**study, "population": population})
    kept = pk.run_study({**study, "population": {"table": PEOPLE.assign(CL=3), "keep": "CL"}})
    assert set(kept.table()["CL"]) == {3}


def test_a_prediction_and_a_fit_say_that_they_ignore_such_a_column():
    records = RECORDS[:2].assign(**{"eta.cl": 1})
    with pytest.warns(UserWarning, match="eta_cl are not used"):
        pk.predict(MODEL, records)
    assert "has its own eta_cl" in pk.fit(MODEL, records, seed=1).conditions["unused columns"]
