import arviz
import numpy as np
import pytest
from cases import one_compartment
from numpy.testing import assert_allclose, assert_array_equal

import pkpred as pk

DOSE = {"TIME": 0, "AMT": 100}


@pytest.fixture
def chains():
    values = np.random.default_rng(1).lognormal(0, 0.2, 600)
    return {"chain": np.tile([1, 2, 3], 200), "CL": values, "V": 10 * values}


def test_chains_go_out_and_come_back_through_a_file(chains, tmp_path):
    data = pk.to_arviz(pk.Posterior.from_draws(one_compartment(), DOSE, chains))
    assert_array_equal(data.posterior["CL"], chains["CL"].reshape(200, 3).T)
    assert arviz.summary(data).at["CL", "r_hat"] == pytest.approx(1, abs=0.02)
    data.to_netcdf(str(tmp_path / "draws.nc"))
    for source in (data, data.posterior, tmp_path / "draws.nc"):
        draws = pk.from_arviz(source)
        assert_array_equal(draws.chain, np.repeat([0, 1, 2], 200))
        assert_array_equal(draws.CL, chains["CL"].reshape(200, 3).T.ravel())
        assert_array_equal(draws.V, 10 * draws.CL)


def test_elements_are_named_by_coordinates_whatever_the_order_of_dimensions():
    import xarray

    values = np.arange(24.0).reshape(2, 3, 2, 2)
    coords = {"chain": [0, 1], "draw": [0, 1, 2], "id": [7, 12], "effect": ["cl", "v"]}
    data = xarray.Dataset({"eta": (list(coords), values)}, coords).transpose("id", "draw", "effect", "chain")
    draws = pk.from_arviz(data, columns={"eta_cl": "eta[12, cl]"})
    assert list(draws) == ["chain", "draw", "eta_cl"]
    assert_array_equal(draws.eta_cl, values[:, :, 1, 0].ravel())


def test_weights_are_resampled_and_rows_stay_joint():
    clearance = np.linspace(1, 2, 4000)
    weights = clearance**8
    posterior = pk.Posterior.from_draws(
        one_compartment(), DOSE, {"CL": clearance, "V": clearance * 10}, weights
    )
    draws = pk.to_arviz(posterior).posterior
    assert float(draws["CL"].mean()) == pytest.approx(np.average(clearance, weights=weights), abs=1e-3)
    assert_array_equal(draws["V"], 10 * draws["CL"])
    data = pk.to_arviz(pk.forecast(posterior, [1, 5], seed=1))
    latent, measured = data.posterior["latent"], data.posterior_predictive["measured"]
    expected = np.average(10 / clearance, weights=weights) * np.exp(-0.5)
    assert float(latent.sel(time=5).mean()) == pytest.approx(expected, abs=2e-3)
    assert_allclose((measured - latent).std(["chain", "draw"]), 0.5, rtol=0.05)


def test_other_things_are_refused(chains, tmp_path):
    data = pk.to_arviz(pk.Posterior.from_draws(one_compartment(), DOSE, chains))
    (tmp_path / "text.nc").write_text("no netCDF")
    for call, message in (
        (lambda: pk.from_arviz(data, group="prior"), "no group 'prior'"),
        (lambda: pk.from_arviz(data, columns=["cl"]), "did you mean 'CL'"),
        (lambda: pk.from_arviz(tmp_path / "text.nc"), "cannot read"),
        (lambda: pk.from_arviz(3), "must be ArviZ data"),
        (lambda: pk.to_arviz(chains), "a Posterior or a Forecast"),
    ):
        with pytest.raises(pk.PkpredError, match=message):
            call()
