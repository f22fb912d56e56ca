"""Each draw's probability below many points, against SciPy's distributions."""

import numpy as np
import pytest
from scipy import stats

import pkpred as pk
from pkpred.forecasting.distribution import chances_below

POINTS = np.array([-1, 0.5, 4, 10, 30])


@pytest.mark.parametrize(
    ("error", "distribution"),
    [
        ({"proportional": 0.2}, lambda latent: stats.norm(latent, 0.2 * latent)),
        ({"proportional": 0.2, "df": 4}, lambda latent: stats.t(4, latent, 0.2 * latent)),
        ({"log": 0.3}, lambda latent: stats.lognorm(0.3, scale=latent)),
    ],
)
def test_draws_that_fill_no_whole_block_have_their_own_chances(error, distribution):
    model = pk.Model.from_dict(pk.load_model("vancomycin/buelga2005").to_dict() | {"error": error})
    records = {"TIME": [1], "AMT": [1000], "DUR": [1], "WT": [70], "AGE": [60], "SCR": [1], "FEMALE": [0]}
    generator = np.random.default_rng(1)
    draws = {name: 0.3 * generator.standard_normal(203) for name in model.random.names}
    forecast = pk.forecast(pk.Posterior.from_draws(model, records, draws), [1, 8], seed=1)
    before_the_dose, later = np.empty((2, len(POINTS), 203))

    chances_below(forecast.measured, 0, POINTS, before_the_dose)
    chances_below(forecast.measured, 1, POINTS, later)

    assert (before_the_dose == (POINTS > 0)[:, None]).all()
    latent = forecast.latent.draws()[:, 1]
    np.testing.assert_allclose(later, distribution(latent).cdf(POINTS[:, None]), atol=1e-10)
