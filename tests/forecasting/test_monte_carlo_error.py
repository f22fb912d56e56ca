import numpy as np
import pytest
from cases import VANCOMYCIN, next_doses, vancomycin_patient
from scipy import signal, stats

import pkpred as pk

DRAWS, SEEDS = 4000, 500


def independent(generator):
    return generator.standard_normal(DRAWS), {}


def weighted(generator):
    x = 0.5 + 1.5 * generator.standard_normal(DRAWS)
    return x, {"weights": stats.norm.pdf(x) / stats.norm.pdf(x, 0.5, 1.5)}


def autoregression(generator, chains, rho):
    noise = generator.standard_normal((chains, 200 + DRAWS // chains))
    return signal.lfilter([np.sqrt(1 - rho**2)], [1, -rho], noise)[:, 200:]


def unlabelled_chain(generator):
    return autoregression(generator, 1, 0.8)[0], {}


def interleaved_chains(generator):
    return autoregression(generator, 4, 0.9).T.ravel(), {"chains": np.tile([1, 2, 3, 4], DRAWS // 4)}


def estimates(forecast, threshold):
    found = [
        (d.mean(), d.sd(), d.quantile(0.9), d.prob(above=threshold))
        for d in (forecast.latent, forecast.measured)
    ]
    return [(estimate.value[0], estimate.mcse[0]) for group in found for estimate in group]


def coverage(sampler):
    """How often two Monte Carlo errors cover the truth, for each of eight summaries."""
    truth = [
        x for d in (stats.norm(5, 1), stats.norm(5, 1.25)) for x in (d.mean(), d.std(), d.ppf(0.9), d.sf(6))
    ]
    runs = [sampler(np.random.default_rng(seed)) for seed in range(SEEDS)]
    found = np.array(
        [estimates(pk.Forecast.from_latent(5 + x, {"additive": 0.75}, **more), 6) for x, more in runs]
    )
    return (np.abs(found[..., 0] - truth) <= 2 * found[..., 1]).mean(axis=0)


SAMPLERS = [independent, weighted, unlabelled_chain, interleaved_chains]


@pytest.mark.slow
@pytest.mark.parametrize("sampler", SAMPLERS)
def test_two_errors_cover_the_truth(sampler):
    covered = coverage(sampler)
    assert covered.min() >= 0.90 and covered.max() <= 0.99, covered


def coverage_of_fits():
    """As `coverage`, with the mean over all seeds for the truth."""
    model, records = pk.Model.from_dict(VANCOMYCIN), pk.read_records(vancomycin_patient())
    found = np.array(
        [
            estimates(pk.forecast(pk.fit(model, records, seed=seed), 71.5, next_doses(750)), 20)
            for seed in range(SEEDS)
        ]
    )
    return (np.abs(found[..., 0] - found[..., 0].mean(axis=0)) <= 2 * found[..., 1]).mean(axis=0)


def test_two_errors_cover_the_truth_for_a_fit():
    covered = coverage_of_fits()
    assert covered.min() >= 0.90 and covered.max() <= 0.99, covered


def test_the_ess_of_a_chain_allows_for_autocorrelation():
    chain = np.exp(0.1 * autoregression(np.random.default_rng(1), 4, 0.8))
    model = pk.Model.from_dict({"structure": {"compartments": 1}, "parameters": {"V": 10}})
    posterior = pk.Posterior.from_draws(
        model, {"TIME": [0], "AMT": [1]}, {"CL": chain.ravel(), ".chain": np.repeat(range(4), 1000)}
    )
    assert posterior.ess == pytest.approx(DRAWS * 0.2 / 1.8, rel=0.3)
