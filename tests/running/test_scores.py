import numpy as np
import pandas as pd
import pytest
from cases import one_compartment, random_effects
from scipy import integrate, stats

import pkpred as pk
from pkpred.forecasting.distribution import Distribution
from pkpred.forecasting.noise import Noise
from pkpred.inference.weighting import Weighting
from pkpred.running.scores import score_latent, score_measured

nan = np.nan


def measured_scores(latent, error, seen, censor=0):
    measured = pk.Forecast.from_latent(np.array(latent, float), error).measured
    found = score_measured(measured, np.array([seen], float), np.array([censor]), np.array([0.25]))
    return {name: values[0] for name, values in found.items()}


@pytest.mark.parametrize("seen", [-20, 3, 5.2, 9, 60])
def test_a_normal_mixture_has_its_closed_forms(seen):
    centres, sd = np.array([4, 5, 5.5, 8]), 1.2

    def mean_distance(mean, sd):
        return stats.foldnorm.mean(np.abs(mean) / sd, scale=sd).mean()

    crps = mean_distance(centres - seen, sd) - mean_distance(centres[:, None] - centres, sd * 2**0.5) / 2
    found = measured_scores(centres, {"additive": sd}, seen)
    assert found["crps"] == pytest.approx(crps, rel=1e-3)
    assert found["pit"] == pytest.approx(stats.norm.cdf(seen, centres, sd).mean(), abs=1e-7)
    if 0 < seen < 10:
        assert found["log_score"] == pytest.approx(np.log(stats.norm.pdf(seen, centres, sd).mean()), rel=1e-6)


def test_crps_of_a_skewed_forecast():
    cdf = stats.lognorm(0.6, scale=7).cdf
    crps = (
        integrate.quad(lambda x: cdf(x) ** 2, 0, 12)[0]
        + integrate.quad(lambda x: (1 - cdf(x)) ** 2, 12, np.inf)[0]
    )
    assert measured_scores([7, 7], {"log": 0.6}, 12)["crps"] == pytest.approx(crps, rel=1e-3)


def test_censored_levels_are_scored_by_their_probability():
    below, above = (measured_scores([3, 3], {"additive": 1}, 2, censor) for censor in (1, -1))
    p = stats.norm.cdf(-1)
    assert (below["log_score"], below["pit"]) == pytest.approx((-1.8410, p / 4), abs=1e-4)
    assert (above["log_score"], above["pit"]) == pytest.approx((np.log(1 - p), p + (1 - p) / 4), abs=1e-4)
    assert np.isnan(below["crps"])


def test_latent_scores_against_the_double_sum():
    rng = np.random.default_rng(1)
    values, weights, true = rng.integers(0, 9, (1, 50)) * 1.0, rng.dirichlet(np.ones(50), 1), 4.0
    x, w = values[0], weights[0]
    found = score_latent(values, weights, np.array([true]), np.array([0.5]))
    assert found["crps"][0] == pytest.approx(w @ abs(x - true) - w @ abs(x[:, None] - x) @ w / 2)
    assert found["pit"][0] == pytest.approx(w[x < true].sum() + w[x == true].sum() / 2)
    assert found["mean"][0] == pytest.approx(w @ x)


def outcomes(subjects=200, seed=1):
    """One to four rows for each subject, which share much of their error."""
    rng = np.random.default_rng(seed)
    ids = np.arange(subjects).repeat(rng.integers(1, 5, subjects))
    error = rng.normal(0.3, 1, subjects)[ids] + rng.normal(0, 0.3, len(ids))
    side = np.sign(error) * (abs(error) > 1)
    columns = {
        "ID": ids,
        "row": range(len(ids)),
        "observed": 10 - error,
        "mean": 10.0,
        "pit": stats.norm.cdf(-error),
    }
    return pd.DataFrame(columns).assign(
        side=side, attained=side == 0, p_target=0.6, crps=abs(error), log_score=-(error**2)
    )


FORMULAS = {
    "attainment": lambda t: t["attained"].mean(),
    "below_target": lambda t: (t["side"] == -1).mean(),
    "above_target": lambda t: (t["side"] == 1).mean(),
    "brier": lambda t: np.where(t["attained"], 0.16, 0.36).mean(),
    "coverage_90": lambda t: (abs(t["observed"] - 10) < 1.6448536).mean(),
    "pit_mean": lambda t: t["pit"].mean(),
    "crps": lambda t: t["crps"].mean(),
    "log_score": lambda t: t["log_score"].mean(),
    "bias": lambda t: 10 - t["observed"].mean(),
    "rmse": lambda t: ((10 - t["observed"]) ** 2).mean() ** 0.5,
}


def jackknife(statistic, table):
    left = np.array([statistic(table[table["ID"] != id]) for id in table["ID"].unique()])
    return np.sqrt((len(left) - 1) * left.var())


@pytest.mark.parametrize("name", FORMULAS)
def test_scores_and_errors_against_the_jackknife_over_subjects(name):
    table = outcomes()
    found = pk.score(table).set_index("score").loc[name]
    assert found["value"] == pytest.approx(FORMULAS[name](table))
    assert found["mcse"] == pytest.approx(jackknife(FORMULAS[name], table), rel=0.02)


@pytest.mark.parametrize("name", ["crps", "rmse"])
def test_differences_are_paired(name):
    first = outcomes().assign(arm="a")
    second = first.assign(arm="b", observed=first["observed"] + 0.2, crps=first["crps"] ** 0.8)[::-1]
    table = pd.concat([first, second])

    def difference(t):
        return FORMULAS[name](t[t["arm"] == "b"]) - FORMULAS[name](t[t["arm"] == "a"])

    found = pk.score_differences(table).set_index("score").loc[name]
    assert (found["arm"], found["reference"]) == ("b", "a")
    assert found["value"] == pytest.approx(difference(table))
    assert found["mcse"] == pytest.approx(jackknife(difference, table), rel=0.03)


def test_failures_stand_in_every_denominator():
    table = outcomes(20).assign(failure="")
    failed = table["ID"] < 3
    table.loc[failed, ["mean", "pit", "crps", "log_score", "p_target"]] = nan
    table.loc[failed, "failure"] = "no fit"
    scores = pk.score(table).set_index("score")
    assert scores[["rows", "subjects", "failed"]].drop_duplicates().to_numpy().tolist() == [
        [len(table), 20, 3]
    ]
    assert (scores["scored"]["attainment"], scores["scored"]["crps"]) == (len(table), (~failed).sum())
    assert set(pk.calibration(table)["failed"]) == {3}
    nothing = pk.score(table.loc[failed, ["ID", "pit", "failure"]])
    assert nothing[["score", "scored", "failed"]].to_numpy().tolist() == [["none", 0, 3]]


def test_calibration():
    table = pd.DataFrame({"ID": range(5), "pit": [0.01, 0.2, 0.5, 0.7, 0.93]})
    assert list(pk.calibration(table, levels=[0.1, 0.5, 0.9])["observed"]) == [0.2, 0.4, 0.8]
    with pytest.raises(pk.PkpredError, match="no column 'arm'"):
        pk.score(table, "arm")


def pheno(clearance="0.00469555", name="pheno"):
    return pk.Model.from_dict(
        {
            "name": name,
            "structure": {"compartments": 1},
            "covariates": {"WGT": {}, "APGR": {}},
            **random_effects(eta_cl=0.0293508, eta_v=0.027906),
            "parameters": {
                "CL": f"{clearance} * WGT * exp(eta_cl)",
                "V": "0.984258 * WGT * (1 + 0.15892 * (APGR < 5)) * exp(eta_v)",
            },
            "error": {"proportional": 0.013241**0.5},
        }
    )


def test_phenobarbital_prefers_the_fitted_model(reference):
    records = pk.read_records(reference / "pheno" / "records.csv")
    results = pk.evaluate([pheno(), pheno("0.009", "double")], records, seed=1)
    table = results.table().query("model == 'pheno'")
    assert (len(table), table["ID"].nunique(), len(results.failures())) == (155, 59, 0)
    # The sequential log scores add up to the marginal likelihood, which NONMEM approximates.
    assert -2 * table["log_score"].sum() - 155 * np.log(2 * np.pi) == pytest.approx(586.276, abs=1.5)
    assert 0.83 < results.scores().set_index(["model", "score"])["value"]["pheno", "coverage_90"] < 0.97
    worse = results.differences().set_index("score").loc["log_score"]
    assert worse["value"] < -3 * worse["mcse"]
    assert "pheno" in repr(results)


def test_a_level_is_forecast_from_earlier_times_only(tmp_path):
    model = one_compartment(tables=random_effects(eta=0.1), CL="exp(eta)")
    records = pd.DataFrame(
        {
            "ID": [1] * 6 + [2],
            "TIME": [0, 6, 6, 12, 12, 12, 0],
            "AMT": [100, 0, 0, 0, 100, 0, 100],
            "DV": [nan, 5, 6, 3.5, nan, 13, nan],
        }
    )
    table = pk.evaluate(model, records, seed=2, folder=tmp_path, batch_size=1).table()
    assert table.equals(pk.evaluate(model, records, seed=2).table())
    assert list(table["earlier"]) == [0, 0, 2, 2]
    prior, later = (
        pk.forecast(pk.fit(model, records[:rows], 2), [t]).measured for rows, t in ((1, 6), (3, 12))
    )
    assert table["pit"][1] == pytest.approx(prior.prob(below=6).value[0], abs=1e-12)
    assert table["log_score"][2] == pytest.approx(np.log(later.density([3.5])[0, 0]), abs=1e-12)
    assert table["mean"][3] == pytest.approx(later.mean().value[0] + 10)


def test_evaluation_records_a_subjects_failure():
    model = one_compartment(tables={**random_effects(eta=0.1), "covariates": {"X": {}}}, CL="X * exp(eta)")
    records = {
        "ID": [1, 1, 2, 2],
        "TIME": [0, 6] * 2,
        "AMT": [100, 0] * 2,
        "DV": [nan, 5] * 2,
        "X": [1, 1, nan, nan],
    }
    results = pk.evaluate(model, records, seed=1)
    assert list(results.failures()["ID"]) == [2]
    assert set(results.scores()["failed"]) == {1}


@pytest.mark.parametrize(
    "error",
    [{"additive": 0.05}, {"proportional": 0.2}, {"additive": 1, "df": 3}, {"log": 0.3}, {"log": 0.02}],
)
@pytest.mark.parametrize("zeros", [0, 200])
def test_crps_of_many_draws_against_their_own_distribution_function(error, zeros):
    latent = np.append(np.random.default_rng(1).lognormal(2, 0.8, 1000), np.full(zeros, 1e-12))
    forecast = pk.Forecast.from_latent(latent, error).measured
    edges = np.append(np.linspace(-12, 9, 211), np.geomspace(9, 400, 300)[1:])
    middles = (edges[1:] + edges[:-1]) / 2
    gaps = np.array([forecast.prob(below=x).value[0] for x in middles.tolist()]) - (middles > 9)
    assert measured_scores(latent, error, 9)["crps"] == pytest.approx(gaps**2 @ np.diff(edges), rel=5e-3)


def test_crps_where_draws_with_one_centre_differ_in_their_residuals():
    sds, centre = np.array([[1.0, 3.0]]), np.full((1, 2), 5.0)
    noise = Noise(sds, None, None, np.zeros((1, 1)), np.zeros(1, np.uint64))
    measured = Distribution("measured", "", centre, Weighting.independent(np.full(2, 0.5)), noise=noise)
    expected = (2 / np.pi) ** 0.5 * (sds.mean() - np.hypot(sds, sds.T).mean() / 2)
    found = score_measured(measured, np.array([5.0]), np.zeros(1), np.zeros(1))
    assert found["crps"][0] == pytest.approx(expected, rel=2e-3)


def test_relative_scores_leave_out_censored_levels_and_zeros():
    table = pd.DataFrame(
        {
            "ID": range(6),
            "observed": [10, 20, 4, 5, 0, 2],
            "mean": [12, 15, 6, 5, 1, 9],
            "censored": [0] * 5 + [1],
        }
    )
    found, errors = pk.score(table).set_index("score"), np.array([0.2, -0.25, 0.5, 0])
    names = ["relative_bias", "relative_rmse", "within_20", "within_30"]
    assert list(found["value"][names]) == pytest.approx([errors.mean(), (errors**2).mean() ** 0.5, 0.5, 0.75])
    assert set(found["scored"][names]) == {4}


def test_the_mode_and_an_average_as_entries():
    models = {
        name: one_compartment(
            error={"log": 0.3}, tables=random_effects(eta=0.2), V=f"{volume} * exp(eta)", CL=1e-9
        )
        for name, volume in (("small", 10), ("large", 20))
    }
    records = pd.DataFrame({"ID": 1, "TIME": [0, 1, 2], "AMT": [100, 0, 0], "DV": [None, 8, 7]})
    table = pk.evaluate(models, records, seed=1, mode=True, average=True).table()
    first, second = (table[table["earlier"] == n].set_index("model") for n in (0, 1))
    assert list(first.index) == ["small", "large", "small (mode)", "large (mode)", "average"]
    assert first["mean"]["small (mode)"] == pytest.approx(10)
    assert second["mean"]["large (mode)"] == pytest.approx(5 * 1.6 ** (0.2 / 0.29), rel=1e-4)
    weights = stats.norm.pdf(np.log(8), np.log([10, 5]), 0.29**0.5)
    densities = np.exp(second["log_score"][["small", "large"]])
    assert np.exp(second["log_score"]["average"]) == pytest.approx(
        weights @ densities / weights.sum(), rel=0.01
    )
    with pytest.raises(pk.PkpredError, match="two models or more"):
        pk.evaluate(models["small"], records, average=True)
    with pytest.raises(pk.PkpredError, match="has no mode"):
        pk.evaluate(models, records, mode=True, drift="auto")
