import numpy as np
import pytest
from cases import one_compartment, random_effects
from scipy import optimize, stats

import pkpred as pk

BOLUS = {"TIME": [0], "AMT": [100]}
ETA = np.linspace(-2, 2, 801)
PRIOR = stats.norm.pdf(ETA, scale=0.3) / stats.norm.pdf(ETA, scale=0.3).sum()
MODEL = one_compartment(CL="exp(eta)", tables=random_effects(eta=0.09))


def level(time):
    return 10 * np.exp(-np.exp(ETA) / 10 * time)


@pytest.fixture(scope="module")
def prior():
    return pk.fit(MODEL, BOLUS, seed=1)


def test_a_latent_level_falls_when_the_slow_quantile_does(prior):
    found = pk.time_below(prior, 2, probability=0.9)
    assert found.time == pytest.approx(10 * np.log(5) * np.exp(0.3 * stats.norm.ppf(0.9)), rel=3e-3)
    assert "latent level is below 2 mg/L" in repr(found)


def test_a_measured_level_matches_quadrature(prior):
    exact = optimize.brentq(lambda time: PRIOR @ stats.norm.cdf(2, level(time), 0.5) - 0.9, 1, 100)
    assert pk.time_below(prior, 2, kind="measured").time == pytest.approx(exact, rel=2e-3)
    never = pk.time_below(prior, 0.2, kind="measured")  # the assay alone reads above 0.2 a third of the time
    assert never.time is None
    assert "is not below" in never.statement


def test_the_error_of_the_time_is_that_of_a_quantile():
    eta = np.random.default_rng(1).normal(0, 0.3, 4000)
    found = pk.time_below(pk.Posterior.from_draws(MODEL, BOLUS, {"eta": eta}), 2)
    exact = stats.lognorm(0.3, scale=10 * np.log(5))
    assert found.mcse == pytest.approx(np.sqrt(0.09 / 4000) / exact.pdf(exact.ppf(0.9)), rel=0.25)


def test_a_level_that_has_yet_to_rise_has_not_fallen():
    posterior = pk.fit(one_compartment(oral=True, LAG_depot=2), BOLUS)
    exact = 2 + optimize.brentq(lambda t: 100 / 9 * (np.exp(-0.1 * t) - np.exp(-t)) - 1, 5, 99)
    assert pk.time_below(posterior, 1).time == pytest.approx(exact, rel=1e-6)
    assert pk.time_below(posterior, 50).time == 0


def test_the_search_starts_at_the_last_dose_that_is_given():
    posterior = pk.fit(one_compartment(), BOLUS | {"II": [60], "ADDL": [3]})
    wait = 10 * np.log(10 / -np.expm1(-6))
    assert pk.time_below(posterior, 1).time == pytest.approx(180 + wait, rel=1e-5)
    assert pk.time_below(posterior, 1, pk.Regimen(0, start=120)).time == pytest.approx(60 + wait, rel=1e-5)
    with pytest.raises(pk.PkpredError, match="never end"):
        pk.time_below(posterior, 1, pk.Regimen(5, start=120, every=12))


def exact_reduction(time):
    auc, results = 100 / np.exp(ETA), np.linspace(-4, 14, 1801)[:, None]
    joint = PRIOR * stats.norm.pdf(results, level(time), 0.5) * 0.01
    centred = auc - PRIOR @ auc
    return ((joint @ centred) ** 2 / np.maximum(joint.sum(axis=1), 1e-300)).sum() / (PRIOR @ centred**2)


def test_the_best_sampling_time_matches_quadrature(prior):
    times, doses = [1, 5, 11, 30, 60], pk.Regimen(100, start=100, every=24)
    found = pk.best_sampling_time(prior, times, "AUC24 in 80-120", doses, seed=1)
    assert list(found.table["reduction"]) == pytest.approx(
        [exact_reduction(time) for time in times], abs=0.006
    )
    assert found.time == 11
    assert found.sd == pytest.approx(stats.lognorm(0.3, scale=100).std(), rel=0.01)
    same = pk.best_sampling_time(pk.average([prior, prior], [1, 3]), times, "AUC24 in 80-120", doses, seed=1)
    assert same.reduction == pytest.approx(found.reduction, abs=1e-5)


def test_the_error_of_a_reduction_matches_the_spread_between_samples():
    rng, rows = np.random.default_rng(1), []
    for _ in range(40):
        posterior = pk.Posterior.from_draws(MODEL, BOLUS, {"eta": rng.normal(0, 0.3, 500)})
        rows.append(pk.best_sampling_time(posterior, 5, "AUC in 80-120 over 0-500").table.iloc[0])
    spread = np.std([row["reduction"] for row in rows])
    assert np.mean([row["reduction_mcse"] for row in rows]) == pytest.approx(spread, rel=0.35)


def test_a_level_below_the_limit_of_quantification_tells_little():
    gains = []
    for limit in (0, 1):
        model = one_compartment(
            CL="exp(eta)", tables=random_effects(eta=0.09), error={"log": 0.1, "limit": limit}
        )
        gains.append(pk.best_sampling_time(pk.fit(model, BOLUS, seed=1), [10, 60], "AUC > 1 over 0-500").time)
    assert gains == [60, 10]
