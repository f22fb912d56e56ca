"""Whether forecasts hold for patients simulated without pkpred, and for real ones."""

import numpy as np
import pandas as pd
import pytest
import reference_models as models
from cases import one_compartment, random_effects
from scipy import stats

import pkpred as pk

nan = np.nan
LEVELS = np.array([0.5, 0.9, 0.95])
TIMES = np.array([2.0, 11.5, 47.5])
ERRORS = {
    "combined": {"additive": 0.5, "proportional": 0.15},
    "log": {"log": 0.25},
    "Student t": {"proportional": 0.12, "additive": 0.3, "df": 4},
    "correlated": {"log": 0.3, "correlation_time": 40},
    "censored": {"additive": 0.5, "proportional": 0.15},
}


def simulated_patients(name, count):
    """Levels (patients, 3) after 1000 mg every 12 h."""
    generator, error = np.random.default_rng(list(ERRORS).index(name)), ERRORS[name]
    clearance, volume = ([[5], [40]] * np.exp([[0.4], [0.3]] * generator.standard_normal((2, count))))[
        ..., None
    ]
    latent = sum(
        1000 / volume * np.exp(-clearance / volume * (TIMES - dose)) * (dose < TIMES)
        for dose in (0, 12, 24, 36)
    )
    e = (
        generator.standard_t(error["df"], latent.shape)
        if "df" in error
        else generator.standard_normal(latent.shape)
    )
    e = (
        e
        @ np.linalg.cholesky(np.exp(-np.abs(TIMES[:, None] - TIMES) / error.get("correlation_time", 1e-9))).T
    )
    if "log" in error:
        return latent * np.exp(error["log"] * e)
    return latent + np.hypot(error["additive"], error["proportional"] * latent) * e


def posterior_by(method, model, records, seed):
    if method == "plug-in":
        return pk.Posterior.from_draws(model, records, pk.find_mode(model, records))
    return pk.fit(model, records, seed=seed, method=method)


def covered(below):
    return (np.abs(np.array(below)[:, None] - 0.5) <= LEVELS / 2).mean(axis=0)


def coverage(name, method="full", count=2000):
    """How often the 50, 90 and 95% intervals hold the third level, forecast from the first two."""
    tables = random_effects(eta_cl=0.16, eta_v=0.09)
    model = one_compartment(CL="5 * exp(eta_cl)", V="40 * exp(eta_v)", error=ERRORS[name], tables=tables)
    limit, below = 6 if name == "censored" else -np.inf, []
    for seed, (*past, future) in enumerate(simulated_patients(name, count)):
        records = {"TIME": [0, *TIMES[:2]], "AMT": [1000, 0, 0], "II": [12, 0, 0], "ADDL": [3, 0, 0]}
        records |= {
            "DV": [nan, *np.maximum(past, limit)],
            "CENS": [0, *(int(level < limit) for level in past)],
        }
        below.append(
            float(
                pk.forecast(posterior_by(method, model, records, seed), TIMES[2]).measured.prob(below=future)
            )
        )
    return covered(below)


@pytest.mark.slow
@pytest.mark.parametrize("name", ERRORS)
def test_intervals_cover_at_their_nominal_rate(name):
    # Three standard errors, since fifteen rates are compared in all.
    assert (np.abs(coverage(name) - LEVELS) < 3 * np.sqrt(LEVELS * (1 - LEVELS) / 2000)).all()


@pytest.mark.slow
def test_the_plug_in_does_not():
    assert coverage("combined", "plug-in", 500)[1] < 0.85


def pheno_last_levels(reference, method="full"):
    """Coverage, and the bias and RMSE of the measured mean, for each infant's last level."""
    table, below, errors = pd.read_csv(reference / "pheno/records.csv", na_values="."), [], []
    for _, rows in table.groupby("ID"):
        last = rows.loc[rows.DV.last_valid_index()]
        posterior = posterior_by(method, models.PHENO, rows.loc[: last.name - 1], 1)
        measured = pk.forecast(posterior, last.TIME).measured
        below.append(float(measured.prob(below=last.DV)))
        errors.append(float(measured.mean()) - last.DV)
    return covered(below), np.mean(errors), np.sqrt(np.mean(np.square(errors)))


def test_the_last_level_of_each_real_infant(reference):
    rates, bias, rmse = pheno_last_levels(reference)
    assert (np.abs(rates - LEVELS) < 3 * np.sqrt(LEVELS * (1 - LEVELS) / 59)).all()
    assert abs(bias) < 3 * rmse / 59**0.5


# Twelve random effects: three for the subject, and three on each of three occasions.
SDS = np.array([0.3, 0.3, 0.5, *[0.2, 0.25, 0.4] * 3])
SAMPLED = np.array([1, 3, 11, 13, 16, 23.5, 25, 28])
MEASURED = np.array([3.1, 6.9, 4.0, 9.8, 11.5, 5.2, 7.0, 12.6])


def twelve_effect_latent(eta, times):
    """(chains, times) in NumPy alone. CL, F and KA hold from each dose to the next."""
    volume, depot, central, out = 50 * np.exp(eta[1]), 0, 0, np.empty((eta.shape[1], len(times)))
    for occasion in range(3):
        cl, f, ka = np.exp(eta[3 + 3 * occasion :][:3])
        k, ka, depot = 4 * np.exp(eta[0]) * cl / volume, 0.8 * np.exp(eta[2]) * ka, depot + 500 * f

        def amount(t, central=central, depot=depot, k=k, ka=ka):
            return central * np.exp(-k * t) + depot * ka / (ka - k) * (np.exp(-k * t) - np.exp(-ka * t))

        for i in np.flatnonzero(times // 12 == occasion):
            out[:, i] = amount(times[i] % 12) / volume
        depot, central = depot * np.exp(-12 * ka), amount(12)
    return out


def twelve_effect_errors(seeds=20):
    """The worst error of P(measured > 6 at 35.5 h) against 4 million steps of Metropolis."""
    generator = np.random.default_rng(1)

    def log_density(z):
        latent = twelve_effect_latent(SDS[:, None] * z, SAMPLED)
        sd = np.hypot(0.2, 0.1 * latent)
        return -(np.log(sd) + 0.5 * ((MEASURED - latent) / sd) ** 2).sum(axis=1) - 0.5 * (z * z).sum(axis=0)

    z, chances = 0.3 * generator.standard_normal((12, 2000)), []
    height = log_density(z)
    for step in range(2000):
        if step < 600 and step % 50 == 0:
            factor = 0.6 * np.linalg.cholesky(np.cov(z))
        trial = z + factor @ generator.standard_normal(z.shape)
        proposed = log_density(trial)
        passed = -generator.exponential(size=2000) < proposed - height
        z[:, passed], height[passed] = trial[:, passed], proposed[passed]
        if step >= 800 and step % 10 == 0:
            latent = twelve_effect_latent(SDS[:, None] * z, np.array([35.5]))
            chances.append(stats.norm.sf(6, latent, np.hypot(0.2, 0.1 * latent)).mean())
    tables = random_effects(a=0.09, b=0.09, c=0.25) | {
        "occasion": {"names": ["d", "e", "f"], "omega": SDS[3:6] ** 2, "every": "dose"}
    }
    parameters = {"CL": "4 * exp(a + d)", "V": "50 * exp(b)", "KA": "0.8 * exp(c + f)", "F_depot": "exp(e)"}
    model = one_compartment(
        oral=True, error={"additive": 0.2, "proportional": 0.1}, tables=tables, **parameters
    )
    records = pk.read_records(
        {"TIME": [0, 12, 24, *SAMPLED], "AMT": [500] * 3 + [0] * 8, "DV": [nan] * 3 + [*MEASURED]}
    )
    found = [
        float(pk.forecast(pk.fit(model, records, seed=seed), 35.5).measured.prob(above=6))
        for seed in range(seeds)
    ]
    assert 0.2 < np.mean(chances) < 0.9
    return np.abs(np.array(found) - np.mean(chances)).max()


@pytest.mark.slow
def test_twelve_random_effects_against_a_long_mcmc_run():
    assert twelve_effect_errors() < 0.025
