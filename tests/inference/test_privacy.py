"""A stored posterior has ages that are as round as its model allows, and notes that keep their places."""

import pickle

import numpy as np
import pandas as pd
import pytest
from cases import one_compartment, random_effects

import pkpred as pk

START = pd.Timestamp("2026-03-04 08:00")


def records(born, weight=80, **columns):
    times = START + pd.to_timedelta([0, 11, 60], "h")
    doses = {"TIME": times, "AMT": [15 * weight, 0, 0], "DUR": [1, 0, 0], "DV": [None, 9, None]}
    return {**doses, "DOB": born, "WT": weight, "SCR": 0.8, "FEMALE": 0, "DIAL": 0, **columns}


def by_age(effect, name="AGE", unit="y"):
    tables = {"covariates": {name: {"unit": unit, "advances": True}}, **random_effects(eta=0.1)}
    return one_compartment(tables=tables, CL=f"({effect}) * exp(eta)", V=60)


@pytest.fixture(params=["saved", "pickled"])
def stored(request, tmp_path):
    def reopen(posterior):
        if request.param == "pickled":
            return pickle.loads(pickle.dumps(posterior))
        pk.save(posterior, tmp_path / "saved")
        return pk.load(tmp_path / "saved")

    return reopen


def mean(posterior):
    return pk.forecast(posterior, [12, 24], seed=1).latent.mean().value


@pytest.mark.parametrize(
    "model", ["vancomycin/goti2018", "vancomycin/colin2019", by_age("2 + log(AGE / 65)")]
)
def test_a_month_of_birthdays_is_stored_as_one_age(stored, model):
    for born in ("1961-05-02", "1961-05-20", "1961-06-01"):
        posterior = pk.fit(model, records(born, GA=40), seed=1)
        opened = stored(posterior)
        assert opened.records.numbers("AGE")[0] == pytest.approx(64.8, abs=1e-12)
        assert mean(opened) == pytest.approx(mean(posterior), rel=2e-3)
        np.testing.assert_array_equal(mean(stored(opened)), mean(opened))


def test_an_age_that_the_user_worked_out_is_rounded_and_one_that_was_typed_is_not(stored):
    for given, kept in ((64.7912, 64.8), (64.25, 64.25)):
        table = records("", AGE=given)
        del table["DOB"]
        opened = stored(pk.fit("vancomycin/goti2018", table, seed=1))
        assert opened.records.numbers("AGE")[0] == pytest.approx(kept, abs=1e-12)


def test_an_age_is_not_rounded_across_a_threshold(stored):
    posterior = pk.fit(by_age("3 - (AGE >= 65)"), records("1961-03-20"), seed=1)
    opened = stored(posterior)
    assert opened.records.numbers("AGE")[0] == pytest.approx(64.95, abs=1e-12)
    assert mean(opened) == pytest.approx(mean(posterior), rel=1e-12)


@pytest.mark.parametrize(
    "model", ["vancomycin/colin2019", "vancomycin/frymoyer2014", by_age("PNA", "PNA", "d")]
)
def test_a_newborn_keeps_the_age_that_its_model_needs(stored, model):
    posterior = pk.fit(model, records("2026-02-27", 3, GA=38), seed=1)
    np.testing.assert_array_equal(mean(stored(posterior)), mean(posterior))


def test_a_postnatal_age_that_no_longer_matters_is_rounded(stored):
    posterior = pk.fit(by_age("PNA / (PNA + 5)", "PNA", "d"), records("2025-01-10", 9), seed=1)
    assert stored(posterior).records.numbers("PNA")[0] == pytest.approx(1.1 * 365.25)


def test_a_report_shows_the_stored_age(tmp_path):
    posterior = pk.fit("vancomycin/goti2018", records("2009-05-20", NAME="Ada Quill"), seed=1)
    pk.write_report(tmp_path / "report.html", pk.forecast(posterior, 24, seed=1))
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "AGE 16.8 y" in page
    assert "AGE is 16.8 y" in page
    assert "AGE 16.7" not in page
    assert "Quill" not in page


def test_notes_keep_their_places(stored):
    table = {"ID": "a", "TIME": [0, 1, 5], "AMT": [0, 100, 0], "DV": [3, None, 6]}
    model = one_compartment(tables={**random_effects(eta=0.1), "error": {"proportional": 0.1}}, CL="exp(eta)")
    (note,) = (x for x in stored(pk.fit(model, table, seed=1)).findings if x.code == "unexplained_level")
    assert note.place[:2] == ("a", 1)


def test_pickled_results_never_read_another_folder(tmp_path, monkeypatch):
    def run(dose):
        return pk.simulate(one_compartment(), {}, pk.Regimen(dose, start=0), [1], patients=2, folder="rows")

    monkeypatch.chdir(tmp_path)
    content, latent = pickle.dumps(run(100)), run(100).table()["latent"]
    monkeypatch.chdir(tmp_path.parent)
    assert pickle.loads(content).table()["latent"].equals(latent)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rows").rename(tmp_path / "moved")
    run(200)
    with pytest.raises(pk.PkpredError, match="now holds the results of a different study"):
        pickle.loads(content).table()
