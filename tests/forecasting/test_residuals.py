import numpy as np
import pytest
from cases import one_compartment, random_effects
from scipy import stats

import pkpred as pk

nan = np.nan
TIMES = np.array([7.0, 1.0, 3.5, 20.0])
DECAY = np.exp(-np.abs(TIMES[:, None] - TIMES) / 6)


@pytest.mark.parametrize(
    "correlation",
    [{"correlation": 0.8}, {"correlation": [[1, 0.8], [0.8, 1]]}, {"correlation_time": -1 / np.log(0.8)}],
)
@pytest.mark.parametrize("tails", [{}, {"df": 3}])
def test_both_of_two_correlated_samples_above_their_latent_value(correlation, tails):
    forecast = pk.Forecast.from_latent(
        np.full((100_000, 2), 5.0), {"additive": 1, **correlation, **tails}, seed=1, times=[3, 4]
    )
    both = forecast.measured.prob(above=5, joint="all")
    assert both.value == pytest.approx(0.3976, abs=3 * both.mcse) and both.mcse < 0.002
    assert stats.kstest(forecast.measured.draws()[:, 1], stats.t(tails.get("df", 1e9), 5).cdf).pvalue > 0.001


def test_decay_over_irregular_times_that_differs_by_draw():
    error = {"log": 0.3, "correlation_time": np.tile([6, 1e-3], 40_000)}
    residuals = (
        np.log(pk.Forecast.from_latent(np.ones((80_000, 4)), error, seed=1, times=TIMES).measured.draws())
        / 0.3
    )
    np.testing.assert_allclose(np.cov(residuals[::2].T), DECAY, atol=0.025)
    np.testing.assert_allclose(np.cov(residuals[1::2].T), np.eye(4), atol=0.025)


@pytest.mark.parametrize("df", [None, 6])
@pytest.mark.parametrize("kind", ["correlation_time", "correlation"])
def test_future_residuals_follow_on_from_those_of_the_levels(kind, df):
    times = np.array([2.0, 5.0, *TIMES])
    matrix = np.exp(-np.abs(times[:, None] - times) / 6)
    error = {"additive": 2, "df": df, kind: 6 if kind == "correlation_time" else matrix}
    records = {"TIME": [0, 2, 5], "AMT": [100, 0, 0], "DV": [nan, 13, 8.5]}
    measured = pk.forecast(pk.fit(one_compartment(CL=0, error=error), records), TIMES, seed=1).measured
    past, gain = np.array([1.5, -0.75]), matrix[2:, :2] @ np.linalg.inv(matrix[:2, :2])
    covariance = 4 * (matrix[2:, 2:] - gain @ matrix[:2, 2:])
    if df:
        covariance *= (df + past @ np.linalg.solve(matrix[:2, :2], past)) / df
    assert measured.mean().value == pytest.approx(10 + 2 * gain @ past)
    assert measured.sd().value == pytest.approx(np.sqrt(np.diag(covariance)))
    np.testing.assert_allclose(np.cov(measured.draws(100_000).T), covariance, atol=0.07)


@pytest.mark.slow
@pytest.mark.parametrize("df", [None, 5])
def test_censored_levels_with_correlated_residuals(df):
    times = np.array([2.0, 4.0, 5.0, 7.0])
    error = {"additive": 1, "correlation_time": 6, "df": df}
    model = one_compartment(CL=0, V="10 * exp(eta)", error=error, tables=random_effects(eta=0.01))
    records = {"TIME": [0, *times[:3]], "AMT": [100, 0, 0, 0], "DV": [nan, 9, 9.5, 10], "CENS": [0, 1, 0, -1]}
    generator = np.random.default_rng(1)
    eta = 0.1 * generator.standard_normal(3_000_000)
    joint = stats.multivariate_t(
        shape=np.exp(-np.abs(times[:, None] - times) / 6), df=df or np.inf, seed=generator
    )
    y = 10 * np.exp(-eta)[:, None] + joint.rvs(len(eta))
    kept = (y[:, 0] < 9) & (np.abs(y[:, 1] - 9.5) < 0.08) & (y[:, 2] > 10)
    posterior = pk.fit(model, records, seed=1)
    measured = pk.forecast(posterior, 7).measured
    assert posterior.summary()["mean"]["eta"] == pytest.approx(eta[kept].mean(), abs=0.004)
    assert [float(measured.mean()), float(measured.sd())] == pytest.approx(
        [y[kept, 3].mean(), y[kept, 3].std()], abs=0.04
    )
    assert posterior.quality.log_evidence == pytest.approx(np.log(kept.mean() / 0.16), abs=0.06)
