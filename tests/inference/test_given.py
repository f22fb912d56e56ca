import numpy as np
import pandas as pd
import pytest
from cases import one_compartment, random_effects

import pkpred as pk

BOLUS = {"TIME": [0], "AMT": [100]}
MODEL = one_compartment(CL="exp(a)", V="10 * exp(b)", tables=random_effects(a=0.1, b=0.2))


def test_rows_stay_joint_and_any_name_can_be_bound():
    draws = pd.DataFrame({"a": [0, np.log(2)], "V": [10, 40], "F_central": [1, 0.5], "draw": [1, 2]})
    posterior = pk.Posterior.from_draws(MODEL, BOLUS, draws, weights=[3, 1])
    assert pk.forecast(posterior, 10).latent.weighted_draws()[0].ravel() == pytest.approx(
        [10 / np.e, 1.25 * np.exp(-0.5)]
    )
    assert posterior.summary().loc["CL", ["mean", "sd", "q5", "q95"]].tolist() == pytest.approx(
        [1.25, 0.75**0.5 / 2, 1, 2]
    )
    assert posterior.ess == pytest.approx(1.6)
    assert posterior.draws(400).V.value_counts().to_dict() == {10: 300, 40: 100}


def test_the_posterior_keeps_its_own_copy():
    values = np.zeros(3)
    posterior = pk.Posterior.from_draws(MODEL, BOLUS, {"a": values, "b": 0, ".log_weight": [0, -np.inf, 0]})
    values += 1
    assert posterior.summary()["mean"]["CL"] == 1 and posterior.ess == 2


@pytest.mark.parametrize(
    ("draws", "message"),
    [
        ({"a": [0, np.nan], "b": [0, 0]}, "draws: a is nan at position 2"),
        ({"CL": [1, -2], "V": [1, 1]}, r"draw 2 \(CL = -2, V = 1\): CL is -2"),
        ({"a": [0], "b": [0], "additive": [-1]}, "additive is -1"),
        ({"a": [0], "b": [0], "Cl": [1]}, "no name 'Cl'.*did you mean 'CL'"),
        ({"a": [0, 1]}, "no column for the random effect b"),
        ({"a": [0, 1], "b": [0, 1, 2]}, "each column must have 3 values"),
        ({"a": ["x"], "b": [0]}, "draws: a is"),
        ({"a": [], "b": []}, "no rows"),
        ({"a": [0, 1], "b": [0, 1], "ID": [1, 2]}, "of 2 subjects"),
        (np.ones((3, 2)), "DataFrame or a dict"),
    ],
)
def test_bad_draws(draws, message):
    with pytest.raises(pk.PkpredError, match=message):
        pk.forecast(pk.Posterior.from_draws(MODEL, BOLUS, draws), 1)


def test_a_posterior_is_of_one_subject():
    with pytest.raises(pk.RecordsError, match=r"records.subject\(4\)"):
        pk.Posterior.from_draws(MODEL, {"ID": [4, 5], "TIME": [0, 0], "AMT": [1, 1]}, {"a": [0], "b": [0]})


@pytest.mark.parametrize("cov", [[[0.04, -0.03], [-0.03, 0.09]], [[0.04, 0.06], [0.06, 0.09]]])
def test_a_normal_approximation(cov):
    labelled = pd.DataFrame(cov, ["a", "b"], ["a", "b"])
    posterior = pk.Posterior.from_normal(MODEL, BOLUS, {"b": -1, "a": 2}, labelled, draws=1e5, seed=1.0)
    draws = posterior.draws()[["a", "b"]]
    assert draws.mean().tolist() == pytest.approx([2, -1], abs=0.004)
    np.testing.assert_allclose(draws.cov(), cov, atol=0.0015)
    assert posterior.quality.approximate and "normal approximation" in repr(posterior)


@pytest.mark.parametrize(
    ("mean", "cov", "message"),
    [
        ([0, 0], [[1, 2], [2, 1]], "cov is not positive semi-definite"),
        ([0], [1, 1], "one for each"),
        ([0, 0], np.eye(3), "2 by 2"),
    ],
)
def test_a_bad_normal_approximation(mean, cov, message):
    with pytest.raises(pk.PkpredError, match=message):
        pk.Posterior.from_normal(MODEL, BOLUS, mean, cov)
