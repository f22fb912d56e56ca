import numpy as np
import pytest
from cases import VANCOMYCIN, next_doses, one_compartment, random_effects, vancomycin_patient
from scipy import stats

import pkpred as pk
from pkpred._kernels import kernels
from pkpred.inference import samplers

nan = np.nan
MODEL = pk.Model.from_dict(VANCOMYCIN)
ONE_LEVEL = {"TIME": [0, 10], "AMT": [100, 0], "DV": [nan, 3]}


def codes(posterior):
    return [finding.code for finding in posterior.findings]


@pytest.mark.parametrize(
    ("amount", "mean", "latent", "measured", "above"),
    [
        (500, 16.50, (10.0, 24.2), (6.4, 28.4), 0.280),
        (750, 19.46, (12.6, 27.6), (8.5, 32.3), 0.440),
        (1000, 22.43, (15.1, 31.2), (10.5, 36.4), 0.595),
    ],
)
def test_vancomycin_with_a_rising_creatinine(amount, mean, latent, measured, above):
    posterior = pk.fit(MODEL, vancomycin_patient(), seed=1)
    forecast = pk.forecast(posterior, 71.5, next_doses(amount), seed=1)
    assert float(forecast.latent.mean()) == pytest.approx(mean, abs=0.04)
    assert [float(end) for end in forecast.latent.interval(0.9)] == pytest.approx(latent, abs=0.3)
    assert [float(end) for end in forecast.measured.interval(0.9)] == pytest.approx(measured, abs=0.12)
    assert float(forecast.measured.prob(above=20)) == pytest.approx(above, abs=0.005)
    assert forecast.findings == () and posterior.quality.pareto_k < 0.7 and posterior.ess > 1000


def linear_gaussian(omega, sd=0.5):
    """The level is 10 + the sum of the effects, so that the posterior is normal."""
    names = [f"eta{i}" for i in range(len(omega))]
    tables = {"random": {"names": names, "omega": omega}, "concentration": " + ".join(["C", *names])}
    return one_compartment(CL=0, error={"additive": sd}, tables=tables), names


@pytest.mark.parametrize("omega", [[[1, 0.6], [0.6, 2]], [[1, 2], [2, 4]], [[1, 0], [0, 0]], np.eye(40) / 20])
@pytest.mark.parametrize("method", ["full", "normal"])
def test_correlated_singular_and_large_matrices_give_the_conjugate_posterior(omega, method):
    model, names = linear_gaussian(omega)
    posterior = pk.fit(model, {**ONE_LEVEL, "DV": [nan, 12]}, seed=1, method=method)
    shared, total = np.sum(omega, axis=0), np.sum(omega) + 0.25
    summary = posterior.summary().loc[names]
    assert summary["mean"].to_numpy() == pytest.approx(2 * shared / total, abs=0.04)
    assert summary["sd"].to_numpy() == pytest.approx(np.sqrt(np.diag(omega) - shared**2 / total), rel=0.06)
    assert summary["shrinkage"].iloc[0] == pytest.approx(1 - shared[0] ** 2 / total / omega[0][0], rel=0.1)
    assert posterior.quality.log_evidence == pytest.approx(stats.norm.logpdf(2, 0, total**0.5), abs=0.04)
    assert posterior.quality.approximate == (method == "normal")
    assert pk.find_mode(model, {**ONE_LEVEL, "DV": [nan, 12]}).loc[1].to_numpy() == pytest.approx(
        2 * shared / total, abs=1e-5
    )


def test_with_no_levels_it_is_the_prior_and_says_so():
    posterior = pk.fit(
        one_compartment(V="10 * exp(eta)", CL=0, tables=random_effects(eta=0.09)),
        {"TIME": [0], "AMT": [100]},
        seed=1,
    )
    forecast = pk.forecast(posterior, 5)
    assert float(forecast.latent.quantile(0.9)) == pytest.approx(
        stats.lognorm.ppf(0.9, 0.3, scale=10), rel=0.005
    )
    assert codes(posterior) == ["prior"] and repr(forecast).startswith("Prior forecast")


def test_a_level_near_an_uncertain_lag():
    tables = random_effects(eta_lag=0.25, eta_ka=0.25)
    model = one_compartment(
        oral=True, LAG_depot="exp(eta_lag)", KA="exp(eta_ka)", error={"proportional": 0.2}, tables=tables
    )
    lag, ka = np.meshgrid(np.linspace(-4, np.log(0.7999), 600), np.linspace(-3, 4, 600))
    since, rate = 0.8 - np.exp(lag), np.exp(ka)
    latent = 10 * rate / (rate - 0.1) * (np.exp(-0.1 * since) - np.exp(-rate * since))
    weights = (
        stats.norm.pdf(4, latent, 0.2 * latent) * stats.norm.pdf(lag, 0, 0.5) * stats.norm.pdf(ka, 0, 0.5)
    )
    posterior = pk.fit(model, {"TIME": [0, 0.8], "AMT": [100, 0], "DV": [nan, 4]}, seed=1)
    assert posterior.weighted_draws(parameters=True)[0].LAG_depot.max() < 0.8
    assert posterior.summary()["mean"]["eta_lag"] == pytest.approx(np.average(lag, weights=weights), abs=0.01)


@pytest.mark.parametrize("level", [1.0, 3.0])
def test_a_ridge_that_curves_beside_an_idle_effect_needs_no_more_draws(level):
    tables = random_effects(lag=0.16, ka=0.4, idle=1)
    parameters = {"LAG_depot": "0.7 * exp(lag)", "KA": "exp(ka + 1e-9 * idle)"}
    model = one_compartment(
        oral=True, error={"additive": 0.1, "proportional": 0.15}, tables=tables, **parameters
    )
    lag, ka = np.meshgrid(np.linspace(-2, 2, 800), np.linspace(-3.5, 3.5, 800))
    since, rate = (1 - 0.7 * np.exp(lag)).clip(min=0), np.exp(ka)
    latent = 10 * rate / (rate - 0.1) * (np.exp(-0.1 * since) - np.exp(-rate * since))
    weights = stats.norm.pdf(level, latent, np.hypot(0.1, 0.15 * latent))
    weights *= stats.norm.pdf(lag, 0, 0.4) * stats.norm.pdf(ka, 0, 0.4**0.5)
    posterior = pk.fit(model, {"TIME": [0, 1], "AMT": [100, 0], "DV": [nan, level]}, seed=1)
    assert posterior.quality.method == "importance"
    expected = [np.average(effect, weights=weights) for effect in (lag, ka)]
    assert list(posterior.summary()["mean"][["lag", "ka"]]) == pytest.approx(expected, abs=0.015)


def test_an_uncertain_residual_sd():
    levels, eta = np.array([9.0, 12.5, 7.0, 10.2]), np.linspace(-4, 4, 2001)
    weights = stats.norm.pdf(eta, 0, 0.7) * stats.norm.pdf(levels[:, None], 10, np.exp(eta)).prod(axis=0)
    model = one_compartment(CL=0, error={"additive": "exp(eta)"}, tables=random_effects(eta=0.49))
    posterior = pk.fit(model, {"TIME": range(5), "AMT": [100, 0, 0, 0, 0], "DV": [nan, *levels]}, seed=1)
    expected = np.average(stats.norm.sf(14, 10, np.exp(eta)), weights=weights)
    assert float(pk.forecast(posterior, 9).measured.prob(above=14)) == pytest.approx(expected, abs=3e-4)


@pytest.mark.parametrize(("every", "columns"), [("dose", {}), (24, {}), ("OCC", {"OCC": [7, nan]})])
def test_a_future_occasion_adds_its_variance(every, columns):
    tables = {**random_effects(eta=0.09), "occasion": {"names": ["kappa"], "omega": [0.04], "every": every}}
    model = one_compartment(CL="exp(eta + kappa)", error={"log": 0.01}, tables=tables)
    posterior = pk.fit(model, {**ONE_LEVEL, **columns}, seed=1, draws=40_000)
    latent = pk.forecast(posterior, [11, 12, 25, 26], pk.Regimen(100, start=24), seed=1).latent.draws()
    now, later = np.log(10 * np.log(latent[:, ::2] / latent[:, 1::2])).T
    assert now.var() < 2e-4
    assert later.var() == pytest.approx(posterior.summary()["sd"]["eta"] ** 2 + 0.04, abs=0.002)
    assert posterior.summary()["sd"]["eta"] ** 2 == pytest.approx(0.09 * 0.04 / 0.13, rel=0.02)
    modes = pk.find_mode(model, {**ONE_LEVEL, **columns})
    assert list(modes) == ["eta", "kappa[1]"]
    assert pk.predict(model, {**ONE_LEVEL, **columns}, modes).latent[1] == pytest.approx(3, rel=1e-3)


SUPPORT = {"support": {"names": ["CL", "V"], "points": [[1, 10], [2, 10], [1, 20]], "weights": [2, 1, 1]}}


def test_support_points_give_an_exact_posterior():
    model = pk.Model.from_dict({"structure": {"compartments": 1}, "error": {"additive": 1}, **SUPPORT})
    latent = np.array([10 * np.exp(-1), 10 * np.exp(-2), 5 * np.exp(-0.5)])
    joint = [0.5, 0.25, 0.25] * stats.norm.pdf(3, latent)
    posterior = pk.fit(model, ONE_LEVEL)
    found = pk.forecast(posterior, 10).measured.prob(above=4)
    assert (
        found.value == pytest.approx(np.average(stats.norm.sf(4, latent), weights=joint)) and found.mcse == 0
    )
    assert posterior.quality.log_evidence == pytest.approx(np.log(joint.sum())) and codes(posterior) == []


def test_a_few_support_points_give_many_draws():
    model = pk.Model.from_dict({"structure": {"compartments": 1}, "error": {"additive": 1}, **SUPPORT})
    latent = pk.forecast(pk.fit(model, ONE_LEVEL), 10, seed=1).latent
    assert latent.draws().mean(axis=0) == pytest.approx(latent.mean().value, abs=1e-3)


def test_a_thin_curved_ridge_is_one_mode():
    tables = random_effects(a=0.09, b=0.04)
    model = one_compartment(CL="4 * exp(a)", V="50 * exp(b)", error={"additive": 0.003}, tables=tables)
    assert pk.fit(model, {"TIME": [0, 11], "AMT": [1000, 0], "DV": [nan, 8]}, seed=1).quality.modes == 1


def test_support_points_beside_normal_effects():
    spec = {"structure": {"compartments": 1}, "error": {"additive": 1}, "concentration": "C + eta"}
    posterior = pk.fit(pk.Model.from_dict({**spec, **SUPPORT, **random_effects(eta=0.44)}), ONE_LEVEL, seed=1)
    joint = [0.5, 0.25, 0.25] * stats.norm.pdf(3, [10 * np.exp(-1), 10 * np.exp(-2), 5 * np.exp(-0.5)], 1.2)
    assert posterior.summary()["mean"]["CL"] == pytest.approx(np.average([1, 2, 1], weights=joint), abs=0.01)


def test_impossible_parameters_are_ruled_out_and_reported():
    posterior = pk.fit(
        one_compartment(CL="1 + eta", error={"additive": 50}, tables=random_effects(eta=1)), ONE_LEVEL, seed=1
    )
    assert posterior.summary()["mean"]["CL"] == pytest.approx(stats.truncnorm.mean(-1, np.inf, 1), abs=0.01)
    assert codes(posterior) == ["truncated_prior"]
    with pytest.raises(pk.ModelError, match="CL is -"):
        pk.fit(one_compartment(CL="-exp(eta)", tables=random_effects(eta=1)), ONE_LEVEL)


def test_a_posterior_that_fails_its_checks_is_an_error_with_the_best_attempt(monkeypatch):
    monkeypatch.setattr(samplers, "LEAST_ESS", 1e9)
    with pytest.raises(pk.FitError, match="subject 1: no posterior passed") as raised:
        pk.fit(MODEL, vancomycin_patient(), seed=1)
    assert "failed_checks" in [note.code for note in raised.value.best.findings]
    assert float(
        pk.forecast(raised.value.best, 71.5, next_doses(500)).measured.prob(above=20)
    ) == pytest.approx(0.28, abs=0.01)


def test_the_last_resort_is_right_too(monkeypatch):
    monkeypatch.setattr(kernels, "SUITED_DIMENSIONS", [(0, 0)] * 3 + [(0, np.inf)])
    posterior = pk.fit(MODEL, vancomycin_patient(), seed=1)
    assert posterior.quality.method == "smc"
    assert float(pk.forecast(posterior, 71.5, next_doses(500)).measured.prob(above=20)) == pytest.approx(
        0.28, abs=0.01
    )


def test_a_typing_slip_is_named():
    finding = pk.fit(MODEL, vancomycin_patient(24, 170), seed=1).findings[0]
    assert (
        finding.code == "implausible_level" and "row 6" in finding.message and "was it 17?" in finding.message
    )


def test_doses_in_grams_are_named():
    patient = vancomycin_patient()
    (finding,) = pk.fit(MODEL, {**patient, "AMT": np.array(patient["AMT"]) / 1000}, seed=1).findings
    assert finding.code == "implausible_level" and "g for mg" in finding.message


@pytest.mark.parametrize("error", [{"additive": 0.5}, {"proportional": 0.1}, {"log": 0.1}])
def test_a_level_before_any_dose_is_named(error):
    model = one_compartment(CL="exp(eta)", error=error, tables=random_effects(eta=0.1))
    posterior = pk.fit(model, {"TIME": [-2, 0, 10], "AMT": [0, 100, 0], "DV": [6, nan, 3]}, seed=1)
    assert codes(posterior) == ["unexplained_level"] and "row 1" in posterior.findings[0].message
    assert posterior.summary()["mean"]["eta"] == pytest.approx(
        pk.fit(model, ONE_LEVEL).summary()["mean"]["eta"], abs=0.003
    )


def test_leave_one_out_matches_the_conjugate_answer():
    model, _ = linear_gaussian([1.0])
    records = {"TIME": [0, 1, 2], "AMT": [100, 0, 0], "DV": [nan, 11, 9.5]}
    table = pk.fit(model, records, seed=1).check_levels()
    assert table.expected.tolist() == pytest.approx([9.6, 10.8], abs=0.01)
    assert table.p_below.tolist() == pytest.approx(
        stats.norm.cdf([11, 9.5], [9.6, 10.8], 0.45**0.5), abs=5e-4
    )


def test_a_patient_far_out_in_the_prior():
    records = {"TIME": range(9), "AMT": [100, *[0] * 8], "DV": [nan, *[14.0] * 8]}
    assert codes(pk.fit(linear_gaussian([1.0])[0], records, seed=1)) == ["far_from_prior"]
