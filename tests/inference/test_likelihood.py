import numpy as np
import pytest
from cases import one_compartment
from scipy import stats

import pkpred as pk
from pkpred._kernels import kernels

nan = np.nan
TIMES, LEVELS = np.array([1.0, 2.5, 9.0]), np.array([9.9, 6.1, 4.4])
LATENT = 10 * np.exp(-TIMES / 10)
DECAY = np.exp(-np.abs(TIMES[:, None] - TIMES) / 4)
SHAPE = DECAY * np.outer(0.2 * LATENT, 0.2 * LATENT)


def log_likelihood(error, censor=(0, 0, 0)):
    records = {"TIME": [0, *TIMES], "AMT": [100, 0, 0, 0], "DV": [nan, *LEVELS], "CENS": [0, *censor]}
    return pk.fit(one_compartment(error=error), records).quality.log_evidence


@pytest.mark.parametrize(
    ("error", "exact"),
    [
        ({"additive": 0.5, "proportional": 0.1}, stats.norm(LATENT, np.hypot(0.5, 0.1 * LATENT))),
        ({"additive": 0.5, "proportional": 0.1, "combine": "sd"}, stats.norm(LATENT, 0.5 + 0.1 * LATENT)),
        ({"proportional": 0.3, "power": 0.6}, stats.norm(LATENT, 0.3 * LATENT**0.6)),
        ({"polynomial": [0.2, 0.1, 0.01]}, stats.norm(LATENT, 0.2 + 0.1 * LATENT + 0.01 * LATENT**2)),
        ({"log": 0.2}, stats.lognorm(0.2, scale=LATENT)),
        ({"additive": 0.01}, stats.norm(LATENT, 0.01)),
        ({"additive": 0.5, "df": 3.5}, stats.t(3.5, LATENT, 0.5)),
        ({"additive": "0.2 + t / 10"}, stats.norm(LATENT, 0.2 + TIMES / 10)),
    ],
)
def test_each_error_model_with_and_without_censoring(error, exact):
    assert log_likelihood(error) == pytest.approx(exact.logpdf(LEVELS).sum(), rel=1e-11)
    censored = exact.logpdf(LEVELS)[0] + exact.logcdf(LEVELS)[1] + exact.logsf(LEVELS)[2]
    assert log_likelihood(error, (0, 1, -1)) == pytest.approx(censored, rel=1e-11)


@pytest.mark.parametrize("correlation", [{"correlation_time": 4}, {"correlation": DECAY}])
def test_correlated_residuals(correlation):
    error = {"proportional": 0.2, **correlation}
    assert log_likelihood(error) == pytest.approx(stats.multivariate_normal(LATENT, SHAPE).logpdf(LEVELS))
    assert log_likelihood({**error, "df": 4}) == pytest.approx(
        stats.multivariate_t(LATENT, SHAPE, 4).logpdf(LEVELS)
    )


def test_a_level_typed_as_below_a_limit():
    posterior = pk.fit(
        one_compartment(CL=0, error={"additive": 1}), {"TIME": [0, 1], "AMT": [30, 0], "DV": [None, "<2"]}
    )
    assert posterior.quality.log_evidence == pytest.approx(-1.8410, abs=5e-5)
    assert pk.forecast(posterior, 2).summary().p_below_limit[1] == pytest.approx(stats.norm.cdf(-1))


def test_a_level_of_zero_under_log_error():
    with pytest.raises(pk.RecordsError, match="subject 1, row 2: DV is 0; under log error"):
        pk.fit(
            one_compartment(error={"log": 0.1}),
            {"TIME": [0, 1], "AMT": [100, 0], "DV": [nan, 0], "EVID": [1, 0]},
        )


@pytest.mark.parametrize("k", [-0.3, 0.2, 0.9])
@pytest.mark.parametrize("draws", [1000, 40_000])
def test_pareto_k_finds_the_shape_of_a_tail(k, draws):
    found = [kernels.pareto_k(stats.genpareto(k).rvs(draws, random_state=seed)) for seed in range(40)]
    assert np.mean(found) == pytest.approx(k, abs=0.1)
