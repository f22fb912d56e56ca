import multiprocessing
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cases import VANCOMYCIN, next_doses, one_compartment, vancomycin_patient
from scipy import stats

import pkpred as pk
from pkpred._kernels import kernels
from pkpred.engine import random


@pytest.mark.parametrize(
    ("counter", "key", "expected"),
    [  # Random123's known answers for Philox4x32-10
        ((0, 0, 0, 0), (0, 0), "6627e8d5e169c58dbc57ac4c9b00dbd8"),
        ((0xFFFFFFFF,) * 4, (0xFFFFFFFF,) * 2, "408f276d41c83b0ea20bc7c66d5451fd"),
        (
            (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344),
            (0xA4093822, 0x299F31D0),
            "d16cfe0994fdcceb5001e42024126ea1",
        ),
    ],
)
def test_philox_known_answers(counter, key, expected):
    words = kernels.philox_words(key[1] << 32 | key[0], counter[0], counter[2] << 32 | counter[1], counter[3])
    assert "{:016x}{:016x}".format(*words) == expected


def test_normals_are_box_muller_of_the_generator_whatever_the_vector_width():
    normals = random.normals(7, 3, 300)
    for draw, counter, half in ((0, 0, 0), (13, 13, 0), (32 + 5, 5, 1), (128 + 50, 32 + 18, 1)):
        word = kernels.philox_words(7, counter, 3, 0)[half]
        u, angle = ((word >> 24) + 0.5) / 2**40, 2 * np.pi * (word % 2**24 + 0.5) / 2**24
        pair = np.sqrt(-2 * np.log(u)) * np.array([np.cos(angle), np.sin(angle)])
        assert normals[[draw, draw + 64]] == pytest.approx(pair, abs=1e-7)


def test_normal_tails():
    normals = random.normals(1, np.arange(20), 1_000_000).ravel()
    edges = np.array([-np.inf, -4.5, -4, -3.5, -3, -2, -1, 0, 1, 2, 3, 3.5, 4, 4.5, np.inf])
    counts = np.diff([0, *(np.count_nonzero(normals < edge) for edge in edges[1:])])
    assert stats.chisquare(counts, len(normals) * np.diff(stats.norm.cdf(edges))).pvalue > 0.01


def test_streams_are_independent():
    keys = [
        random.key(seed, purpose, id) for seed in (0, 1) for purpose in ("fit", "residuals") for id in (1, 2)
    ]
    rows = random.normals(np.array(keys, np.uint64)[:, None], np.arange(4), 50_065).reshape(32, -1)
    rows = np.vstack([rows[:, :50_000], rows[:4, 1:50_001], rows[:4, 32:50_032], rows[:4, 64:50_064]])
    for values in (rows, rows**2):
        correlations = np.corrcoef(values)[np.triu_indices(len(rows), 1)] * np.sqrt(50_000)
        assert stats.kstest(correlations, "norm").pvalue > 0.01
        assert np.abs(correlations).max() < 4.5


@pytest.mark.parametrize("df", [1.2, 4, 300])
def test_student_scales(df):
    scales = np.empty(100_001)
    kernels.student_scales(5, np.full(len(scales), float(df)), scales)
    assert stats.kstest(df / scales**2, stats.chi2(df).cdf).pvalue > 0.01


def large_forecast(threads):
    draws = {"CL": np.exp(random.normals(1, 0, 30_001)), "LAG_central": random.uniforms(1, 1, 30_001)}
    posterior = pk.Posterior.from_draws(
        one_compartment(), {"TIME": [0], "AMT": [100], "II": [6], "ADDL": [20]}, draws
    )
    forecast = pk.forecast(posterior, np.linspace(0, 120, 60), seed=3, threads=threads)
    return forecast.latent.draws(), forecast.measured.draws(), forecast.measured.quantile(0.9).value


def test_a_seed_gives_the_same_draws_on_any_threads_and_after_a_fork():
    serial = large_forecast(1)
    results = [large_forecast(2), large_forecast(7.0)]
    if "fork" in multiprocessing.get_all_start_methods():
        with (
            warnings.catch_warnings(action="ignore", category=DeprecationWarning),
            multiprocessing.get_context("fork").Pool(1) as pool,
        ):
            results.append(pool.apply_async(large_forecast, (2,)).get(60))
    for result in results:
        assert all(map(np.array_equal, result, serial))


def test_calls_from_several_python_threads_at_once():
    model, records = pk.Model.from_dict(VANCOMYCIN), pk.read_records(vancomycin_patient())

    def work(seed):
        forecast = pk.forecast(pk.fit(model, records, seed=seed), [59.5, 71.5], next_doses(750), seed=seed)
        return forecast.measured.draws(), forecast.latent.quantile([0.1, 0.9]).value

    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(work, range(64)))
    for seed, result in enumerate(together):
        assert all(map(np.array_equal, result, work(seed)))


def test_a_measured_draw_does_not_depend_on_the_other_times():
    posterior = pk.Posterior.from_draws(
        one_compartment(), {"TIME": [0], "AMT": [100]}, {"CL": np.linspace(1, 2, 500)}
    )
    alone = pk.forecast(posterior, 7, seed=1).measured.draws()[:, 0]
    among = pk.forecast(posterior, [9, 7, 1, 7], seed="1").measured.draws()
    np.testing.assert_allclose(among[:, 1], alone, rtol=1e-13)
    assert abs(np.corrcoef((among[:, [1, 3]] - pk.forecast(posterior, 7).latent.draws()).T)[0, 1]) < 0.15


@pytest.mark.parametrize("seed", [-1, 1.5, "one", True, float("nan")])
def test_bad_seeds(seed):
    with pytest.raises(pk.PkpredError, match="seed is"):
        pk.Forecast.from_latent([1.0], {"additive": 1}, seed=seed)
