"""Law 1: one history has one forecast, however it is written."""

import numpy as np
import pytest
from hypothesis import given, strategies as st
from laws import generators
from laws.histories import histories, weighed, writers, written
from numpy.testing import assert_allclose

import pkpred as pk


def forecast_of(model, history, writing, source):
    """Return the latent means and a quantile of the measured level, in the past and under a further regimen."""
    posterior = pk.fit(model, pk.read_records(source, **writing.options), seed=1)
    times = [writing.time(hours) for hours in (1.75, history.end - 1, history.end + 3, history.end + 23)]
    plan = pk.Regimen(100, start=writing.time(history.end), every=12, compartment="central")
    forecast = pk.forecast(posterior, times, plan, seed=1)
    return np.append(forecast.latent.mean().value, forecast.measured.quantile(0.9).value)


@pytest.mark.slow
@generators.sampled
@given(generators.models(saturable=True, drifting=True), st.data(), writers)
def test_every_writing_gives_the_same_forecast(tmp_path_factory, spec, data, rng):
    model = weighed(spec)
    history = data.draw(histories(spec))
    forecasts = []
    for separator in (None, None, None, ",", "\t", ";"):
        writing = written(rng, history)
        source = (
            writing.files(tmp_path_factory.mktemp("law"), separator) if separator else list(writing.tables)
        )
        forecasts.append(forecast_of(model, history, writing, source))
    assert_allclose(forecasts[1:], [forecasts[0]] * 5, rtol=1e-4, atol=1e-8)
