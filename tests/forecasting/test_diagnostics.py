import pickle

import numpy as np
import pytest
from cases import VANCOMYCIN, next_doses, one_compartment, random_effects, vancomycin_patient

import pkpred as pk
from pkpred.forecasting.noise import Noise

nan = np.nan
BOLUS = {"TIME": [0], "AMT": [100]}
NORMALS = np.random.default_rng(1).standard_normal(4000)
PROPORTIONAL = {"proportional": 0.1}


def codes(forecast, **options):
    return {finding.code for finding in forecast.diagnostics(**options).findings}


def from_draws(records=BOLUS, draws=None, **model):
    return pk.Posterior.from_draws(
        one_compartment(error=PROPORTIONAL, **model), records, draws or {"V": 10 + NORMALS}
    )


@pytest.mark.parametrize(("carry", "area"), [("forward", 10), ("backward", 20), ("linear", 15)])
def test_the_plug_in_averages_parameters_on_their_own_scale(carry, area):
    tables = {**random_effects(eta=1), "covariates": {"X": {}}, "covariate_carry": carry}
    posterior = from_draws(
        {"TIME": [0, 10], "AMT": [100, 0], "X": [1, 2]},
        {"eta": 0.5 * NORMALS},
        CL="X * exp(eta)",
        tables=tables,
    )
    row, clearance = pk.forecast(posterior, 10).diagnostics().table.iloc[0], np.exp(0.5 * NORMALS)
    latent = 10 * np.exp(-clearance * area / 10)
    assert row.plug_in == pytest.approx(10 * np.exp(-clearance.mean() * area / 10))
    assert [row.gap, row.mcse] == pytest.approx([latent.mean() - row.plug_in, latent.std(ddof=1) / 4000**0.5])


def test_the_variance_split_under_log_error():
    latent = 5 * np.exp(0.3 * NORMALS)
    row = pk.Forecast.from_latent(latent, {"log": 0.4}).diagnostics().table.iloc[0]
    assert row.measured_mean == pytest.approx(latent.mean() * np.exp(0.08))
    assert row.var_parameter == pytest.approx(latent.var() * np.exp(0.16))
    assert row.var_residual == pytest.approx((latent**2).mean() * np.exp(0.16) * np.expm1(0.16))


def test_residuals_that_disagree_with_the_error_model(monkeypatch):
    sample = Noise.sample
    monkeypatch.setattr(
        Noise, "sample", lambda self, centre, *rest: 1.15 * sample(self, centre, *rest) - 0.15 * centre
    )
    assert codes(pk.Forecast.from_latent(10 + NORMALS, PROPORTIONAL, seed=1)) == {"residuals"}


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (10 + NORMALS + 5 * (np.arange(4000) % 2), {"multimodal"}),
        (10 + NORMALS + 8 * (np.arange(4000) % 8 == 0), {"multimodal"}),
        (np.exp(2 * NORMALS), {"tail"}),
        (np.append(10 + NORMALS, 1e4), {"tail"}),
        (np.exp(0.8 * NORMALS), set()),
        (np.random.default_rng(1).uniform(1, 2, 4000), set()),
        (np.outer(10 + NORMALS, [1, 0.98, 0.96, 0.3, 0.29, 0.28]), {"jump"}),
        (10 + NORMALS[:100], {"precision"}),
    ],
)
def test_shapes(values, expected):
    assert codes(pk.Forecast.from_latent(values, PROPORTIONAL, seed=1)) == expected


def test_two_modes_listed_one_after_the_other():
    assert "multimodal" in codes(
        pk.Forecast.from_latent(10 + NORMALS + 9 * (np.arange(4000) < 2000), PROPORTIONAL)
    )


def test_an_error_model_with_no_variance_says_so():
    forecast = pk.Forecast.from_latent(10 + NORMALS, {"log": 0.1, "df": 4}, seed=1)
    assert codes(forecast) == {"tail"} and not forecast.summary().isna().any(axis=None)


def test_only_unexplained_jumps_are_findings():
    times = np.arange(0.25, 30, 0.5)
    assert codes(pk.forecast(from_draws(tables={"concentration": "C * (3 if t > 7 else 1)"}), times)) == {
        "jump"
    }
    records = {"TIME": [0, 7, 12], "AMT": [100, 0, 100], "X": [1, 3, nan]}
    explained = from_draws(
        records, {"CL": 1 + NORMALS / 10}, V="10 * X", LAG_central=0.1, tables={"covariates": {"X": {}}}
    )
    assert codes(pk.forecast(explained, times)) == set()


def test_the_draws_needed_for_a_precision():
    forecast = pk.Forecast.from_latent(10 + NORMALS, PROPORTIONAL)
    assert forecast.diagnostics(precision=1e-4).table.draws_needed[0] == pytest.approx(1e6, rel=0.03)
    assert codes(forecast, precision=1e-4) == {"precision"} and codes(forecast, precision=0.01) == set()


def test_a_bound_parameter_that_should_have_followed_a_covariate():
    records = {"TIME": [0, 5], "AMT": [100, 0], "WT": [70, 50]}
    posterior = from_draws(records, V="WT / 7", tables={"covariates": {"WT": {}}})
    assert codes(pk.forecast(posterior, 9)) == {"fixed_parameter"}


def test_findings_about_inputs():
    assert codes(pk.forecast(from_draws({"TIME": [24], "AMT": [100]}), [3, 30])) == {"no_dose"}
    assert codes(pk.forecast(from_draws(tables={"units": {"concentration": "ug/L"}}), 3)) == {"units"}
    studied = {"covariates": {"WT": {"studied": [40, 120]}}}
    assert codes(pk.forecast(from_draws({**BOLUS, "WT": [3]}, CL="WT / 70", tables=studied), 3)) == {
        "covariate_range"
    }
    assert codes(pk.forecast(from_draws(draws={"V": 10 + NORMALS, "ID": np.full(4000, 7)}), 3)) == {
        "other_patient"
    }
    assert codes(pk.forecast(from_draws({"TIME": [0, 1], "AMT": [100, 0], "DV": [nan, 2]}), 3)) == {
        "other_patient"
    }
    bags = {"TIME": [0, 3], "AMT": [100, 100], "DUR": [24, 24]}
    assert codes(pk.forecast(from_draws(bags), 9)) == {"overlap"}


def false_alarms(patients):
    """The codes of the findings on each of some patients who follow the model."""
    omega = random_effects(eta_cl=0.09, eta_v=0.04)
    model = one_compartment(
        CL="4 * exp(eta_cl)", V="50 * exp(eta_v)", error={"additive": 0.5, "proportional": 0.15}, tables=omega
    )
    records = {
        "TIME": [0, 14, 35.5],
        "AMT": [1000, 0, 0],
        "DUR": [1, 0, 0],
        "II": [12, 0, 0],
        "ADDL": [6, 0, 0],
    }
    levels = pk.forecast(pk.fit(model, records, seed=1), [14, 35.5], seed=1).measured.draws(patients)
    posteriors = (
        pk.fit(model, {**records, "DV": [nan, *pair]}, seed=seed) for seed, pair in enumerate(levels)
    )
    return [codes(pk.forecast(posterior, np.linspace(48, 84, 19), seed=1)) for posterior in posteriors]


@pytest.mark.slow
def test_healthy_forecasts_rarely_raise_a_finding():
    assert sum(map(bool, false_alarms(200))) <= 4


def test_the_display_states_the_conditions_and_keeps_text_as_text():
    model = pk.Model.from_dict({**VANCOMYCIN, "name": "<script>"})
    forecast = pk.forecast(pk.fit(model, vancomycin_patient(), seed=1), 71.5, next_doses(750), seed=12)
    for text in (
        "latent",
        "measured",
        "750 mg over 1 h every 12 h",
        "carried forward",
        "additive 3.4",
        "mg/L",
        "12",
        pk.__version__,
    ):
        assert text in repr(forecast) and text in forecast._repr_html_()
    assert "<script>" not in forecast._repr_html_()
    assert repr(pickle.loads(pickle.dumps(forecast))) == repr(forecast)


def test_a_model_with_no_error_has_only_latent_values():
    forecast = pk.forecast(
        pk.fit(
            pk.Model.from_dict({"structure": {"compartments": 1}, "parameters": {"CL": 1, "V": 10}}), BOLUS
        ),
        10,
    )
    assert forecast.summary().kind.tolist() == ["latent"] and "3.679" in repr(forecast)
    with pytest.raises(pk.ModelError, match="no error model"):
        forecast.measured.mean()
