"""A constant of an imported model that is named after the dose."""

import math

import pytest

import pkpred as pk

SOURCE = """$PARAM CL=4, V=50, DOSE=1000
$CMT CENT
$MAIN F_CENT = 1000 / (1000 + DOSE);
$ODE dxdt_CENT = -CL / V * CENT;
$TABLE double CP = CENT / V;
$CAPTURE CP
"""


def test_it_follows_the_regimen_or_is_refused(tmp_path):
    (path := tmp_path / "saturating.cpp").write_text(SOURCE)
    posterior = pk.fit(path, {"TIME": [0], "AMT": [1000], "DOSE": [1000]})
    forecast = pk.forecast(posterior, 1001, pk.Regimen(250, start=1000))
    assert forecast.latent.mean().value == pytest.approx(250 * 0.8 / 50 * math.exp(-0.08))
    with pytest.raises(pk.RecordsError, match="DOSE describes the dose"):
        pk.forecast(pk.fit(path, {"TIME": [0], "AMT": [500], "DOSE": [7]}), 30, pk.Regimen(250, start=24))
