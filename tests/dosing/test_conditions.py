"""Uncertain doses, sampling times and covariates, against enumeration and quadrature."""

from itertools import product

import numpy as np
import pytest
from cases import one_compartment, random_effects
from scipy import stats

import pkpred as pk

BOLUS = {"TIME": [0], "AMT": [100]}
PLAN = pk.Regimen(100, start=12, every=12, count=3)
ETA = np.linspace(-2.5, 2.5, 2001)
PRIOR = stats.norm.pdf(ETA, scale=0.3) / stats.norm.pdf(ETA, scale=0.3).sum()


def varying(**options):
    return one_compartment(CL="exp(eta)", tables=random_effects(eta=0.09), **options)


def remains(elapsed):
    """Of a 100 mg bolus, for each of ETA."""
    return 10 * np.exp(-np.exp(ETA) / 10 * elapsed)


def enumerated(missed):
    """The level at 40 h and its probability, (patterns of doses taken, ETA)."""
    taken = np.array(list(product((0, 1), repeat=3)))
    levels = remains(40) + taken @ np.array([remains(28), remains(16), remains(4)])
    return levels, np.where(taken, 1 - missed, missed).prod(axis=1)[:, None] * PRIOR


def assert_near(estimate, expected, most_error):
    assert abs(float(estimate) - expected) < 4.5 * np.ravel(estimate.mcse)[0] + 1e-4 < most_error


def test_missed_doses_match_enumeration():
    posterior = pk.fit(varying(), BOLUS, seed=1, draws=32768)
    found = pk.forecast(posterior, 40, PLAN, seed=2, adherence=pk.Adherence(missed=0.3))
    levels, weights = enumerated(0.3)
    assert_near(found.latent.mean(), (weights * levels).sum(), 0.2)
    assert_near(found.latent.prob(below=4), weights[levels < 4].sum(), 0.02)
    assert_near(found.measured.prob(above=8), (weights * stats.norm.sf(8, levels, 0.5)).sum(), 0.02)
    compared = pk.compare(posterior, [PLAN], "latent at 40 < 4", seed=2, adherence=pk.Adherence(missed=0.3))
    assert float(compared.probability) == pytest.approx(float(found.latent.prob(below=4)))


def test_dosing_is_its_own_part_of_the_variance():
    posterior = pk.fit(varying(), BOLUS, seed=1, draws=32768)
    row = (
        pk.forecast(posterior, 40, PLAN, seed=2, adherence=pk.Adherence(missed=0.3))
        .diagnostics()
        .table.iloc[0]
    )
    levels, weights = enumerated(0.3)
    given_eta = (weights * levels).sum(axis=0) / PRIOR
    assert row["var_dosing"] == pytest.approx((weights * (levels - given_eta) ** 2).sum(), rel=0.04)
    assert row["var_parameter"] == pytest.approx(PRIOR @ (given_eta - PRIOR @ given_eta) ** 2, abs=0.35)
    assert row["var_residual"] == pytest.approx(0.25)


def test_late_and_mis_sized_doses():
    posterior, dose = pk.fit(one_compartment(), BOLUS), pk.Regimen(100, start=12)
    late = pk.forecast(posterior, 20, dose, seed=1, adherence=pk.Adherence(late=0.5, delay=(0, 4)))
    before, own = 10 * np.exp(-2), 10 * np.exp(-0.8)
    assert_near(late.latent.mean(), before + own * (0.5 + 0.5 * np.expm1(0.4) / 0.4), 0.1)
    sized = pk.forecast(posterior, 20, dose, seed=1, adherence=pk.Adherence(size_sd=0.2))
    assert_near(sized.latent.sd(), own * np.sqrt(np.expm1(0.04)), 0.1)


def test_a_doubtful_dose_has_its_posterior_probability():
    records = {"TIME": [0, 12, 20], "AMT": [100, 100, 0], "PTAKEN": [1, 0.7, np.nan], "DV": [None, None, 3.2]}
    posterior = pk.fit(varying(), records, seed=1)
    joint = np.array(
        [p * PRIOR * stats.norm.pdf(3.2, remains(20) + k * remains(8), 0.5) for k, p in enumerate((0.3, 0.7))]
    )
    joint /= joint.sum()
    assert 0.2 < joint[1].sum() < 0.9
    assert posterior.summary().loc["taken[row 2]", "mean"] == pytest.approx(joint[1].sum(), abs=0.01)
    later = np.array([remains(30), remains(30) + remains(18)])
    assert_near(pk.forecast(posterior, 30, seed=1).latent.mean(), (joint * later).sum(), 0.05)


def test_an_uncertain_sampling_time_gives_a_lognormal_level():
    found = pk.forecast(pk.fit(one_compartment(), BOLUS), 10, seed=1, time_sd=2)
    exact = stats.lognorm(0.2, scale=10 / np.e)
    assert_near(found.latent.mean(), exact.mean(), 0.1)
    assert_near(found.latent.sd(), exact.std(), 0.1)
    row = found.diagnostics().table.iloc[0]
    assert row["var_timing"] == pytest.approx(exact.var(), rel=0.1)
    assert row["var_parameter"] < 0.1 * exact.var()


@pytest.mark.parametrize(("carry", "cleared"), [("forward", 1.0), ("backward", 2.0), ("linear", 1.5)])
def test_a_supposed_covariate_changes_only_the_future(carry, cleared):
    model = one_compartment(CL="GFR", tables={"covariates": {"GFR": {}}, "covariate_carry": carry})
    posterior = pk.fit(model, {"TIME": [0, 10], "AMT": [100, 0], "GFR": [1, 2]})
    found = pk.forecast(posterior, [10, 15, 20], covariates={"TIME": 15, "GFR": 0.5}).latent.mean().value
    assert found == pytest.approx(10 * np.exp(-cleared - np.array([0, 1, 1.25])), rel=1e-7)
    regimens = [pk.Regimen(amount, start=12, every=12) for amount in (100, 200)]
    for supposed, clearance in ((None, 2), ({"GFR": 0.5}, 0.5), ({"TIME": 40, "GFR": 4}, 4)):
        compared = pk.compare(posterior, regimens, "AUC12 in 1-2", covariates=supposed)
        assert compared.table["mean"].to_numpy() == pytest.approx(np.array([100, 200]) / clearance, rel=1e-6)
