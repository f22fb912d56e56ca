"""Records on the way to a forecast: clock times, and rxode2's event tables."""

import numpy as np
import pandas as pd
import pytest
from cases import latent_at, one_compartment
from numpy.testing import assert_allclose

import pkpred as pk


@pytest.fixture
def night():
    return pk.read_records({"TIME": "2025-03-29 20:00", "AMT": 100}, timezone="Europe/Paris")


def test_a_night_with_a_clock_change_has_eleven_hours(night):
    assert latent_at(one_compartment(), night, "2025-03-30 08:00") == pytest.approx(3.3287, abs=5e-5)


@pytest.mark.parametrize("form", [str, pd.Timestamp, np.datetime64])
def test_regimens_and_times_on_the_clock_give_results_on_the_clock(night, form):
    times = ["2025-03-30 09:00", "2025-03-30 21:30"]
    plan = pk.Regimen(50, start=form("2025-03-30 08:00"), every=12)
    forecast = pk.forecast(pk.fit(one_compartment(), night), [form(time) for time in times], plan)
    assert forecast.times.tolist() == [12, 24.5]
    expected = [10 * np.exp(-1.2) + 5 * np.exp(-0.1), np.dot([10, 5, 5], np.exp([-2.45, -1.35, -0.15]))]
    assert_allclose(forecast.latent.mean().value, expected, rtol=1e-12)
    clock = list(pd.DatetimeIndex(times, tz="Europe/Paris"))
    assert list(forecast.clock_times) == clock
    assert list(forecast.summary().query("kind == 'latent'").clock) == clock
    assert list(forecast.diagnostics().table.clock) == clock


# Written by write.csv from rxode2 5.0.1's et(), with cp from its rxSolve at tolerances of 1e-12.
RXODE2 = """\
"","id","time","cmt","amt","rate","ii","addl","evid","ss","dur","cp"
"1",1,0,"(default)",100,0,12,1,1,1,0,NA
"2",1,2.5,"(obs)",NA,NA,NA,NA,0,NA,NA,3.3252487301
"3",1,6,"central",50,10,0,0,1,0,0,NA
"4",1,13,"(obs)",NA,NA,NA,NA,0,NA,NA,4.0818535563
"5",1,20,"(obs)",NA,0,0,0,3,0,0,NA
"6",1,24,"central",50,0,0,0,1,0,3,NA
"7",1,31,"(obs)",NA,NA,NA,NA,0,NA,NA,0.53581344342
"8",1,50,"(obs)",NA,NA,NA,NA,0,NA,NA,0.1610248771
"9",2,0,"(default)",100,0,12,1,1,1,0,NA
"10",2,2.5,"(obs)",NA,NA,NA,NA,0,NA,NA,3.3252487301
"11",2,7,"(obs)",NA,0,0,0,2,0,0,NA
"12",2,13,"(obs)",NA,NA,NA,NA,0,NA,NA,3.4426576584
"13",2,20,"central",70,0,8,2,4,0,4,NA
"14",2,31,"(obs)",NA,NA,NA,NA,0,NA,NA,1.9930552256
"15",2,50,"(obs)",NA,NA,NA,NA,0,NA,NA,0.85825323536
"""


def test_an_rxode2_event_table_gives_rxode2s_predictions(tmp_path):
    parameters = {"KA": 1.1, "CL": 3, "V": 20, "Q": 4, "VP": 35, "F_depot": 0.8, "F_central": 0.9}
    structure = {"compartments": 2, "absorption": True}
    (tmp_path / "events.csv").write_text(RXODE2)
    table = pk.predict(
        pk.Model.from_dict({"structure": structure, "parameters": parameters}), tmp_path / "events.csv"
    )
    levels = table.query("EVID == 0")
    assert len(levels) == 8
    assert_allclose(levels.latent, levels.CP, rtol=1e-9)
