import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from scipy import stats

import pkpred as pk

from_latent = pk.Forecast.from_latent
GRID = stats.norm.ppf((np.arange(20_001) + 0.5) / 20_001)


def test_two_draws_carry_no_simulation_noise():
    found = {
        float(from_latent([4.8675, 4.5735], {"additive": 0.5}, seed=seed).measured.prob(above=4.5))
        for seed in (1, 2)
    }
    assert list(found) == [pytest.approx(0.6636, abs=5e-5)]


def test_normal_latent_values_with_additive_error():
    forecast = from_latent(5 + 0.6 * GRID, {"additive": 0.4})
    assert float(forecast.measured.sd()) == pytest.approx(0.7211, abs=1e-4)
    assert float(forecast.measured.prob(above=5.5)) == pytest.approx(0.244, abs=1e-4)
    split = forecast.diagnostics().table.loc[0, ["var_parameter", "var_residual"]].tolist()
    assert split == pytest.approx([0.36, 0.16], abs=1e-4)
    assert float(from_latent(5 + 0.3 * GRID, {"additive": 0.4}).measured.sd()) == pytest.approx(0.5, abs=1e-4)


def test_log_normal_latent_values_with_log_error():
    measured = from_latent(7 * np.exp(0.12 * GRID), {"log": 0.16}, seed=1).measured
    exact = stats.lognorm(0.2, scale=7)
    assert measured.quantile([0.001, 0.5, 0.9]).value.ravel() == pytest.approx(
        exact.ppf([0.001, 0.5, 0.9]), rel=1e-4
    )
    assert [float(measured.mean()), float(measured.sd())] == pytest.approx(
        [exact.mean(), exact.std()], rel=1e-4
    )
    assert float(measured.prob(above=6)) == pytest.approx(0.780, abs=5e-4)
    assert np.log(measured.draws()).std() == pytest.approx(0.2, abs=0.004)
    assert [float(measured.prob(below=0)), float(measured.prob(above=-1))] == [0, 1]


def test_equal_latent_values():
    forecast = from_latent(np.full(1000, 8.0), {"additive": 1})
    assert (float(forecast.latent.sd()), float(forecast.latent.quantile(0.1))) == (0, 8)
    assert [float(end) for end in forecast.measured.interval(0.95)] == pytest.approx(
        stats.norm(8).interval(0.95), abs=1e-9
    )


@pytest.mark.parametrize(
    ("error", "exact"),
    [
        ({"additive": 0.7}, stats.norm(4, 0.7)),
        ({"proportional": 0.2}, stats.norm(4, 0.8)),
        ({"additive": 0.6, "proportional": 0.2}, stats.norm(4, 1)),
        ({"additive": 0.6, "proportional": 0.2, "combine": "sd"}, stats.norm(4, 1.4)),
        ({"proportional": 0.3, "power": 0.5}, stats.norm(4, 0.6)),
        ({"additive": 0.8, "proportional": 0.3, "power": 0.5}, stats.norm(4, 1)),
        ({"polynomial": [0.1, 0.2, -0.01, 0.001]}, stats.norm(4, 0.804)),
        ({"log": 0.5}, stats.lognorm(0.5, scale=4)),
        ({"additive": 0.7, "df": 2.5}, stats.t(2.5, 4, 0.7)),
        ({"proportional": 0.1, "df": 4000}, stats.t(4000, 4, 0.4)),
    ],
)
def test_each_error_model_alone_and_in_a_model(error, exact):
    model = pk.Model.from_dict({"structure": {"compartments": 1}, "parameters": {"CL": 0}, "error": error})
    posterior = pk.Posterior.from_draws(model, {"TIME": [0], "AMT": [4]}, {"V": np.ones(20_001)})
    levels = [1e-6, 0.05, 0.5, 0.6, 0.999]
    for measured in (
        from_latent(np.full(20_001, 4.0), error, seed=2).measured,
        pk.forecast(posterior, 1, seed=2).measured,
    ):
        assert stats.kstest(measured.draws()[:, 0], exact.cdf).pvalue > 0.001
        assert measured.quantile(levels).value.ravel() == pytest.approx(exact.ppf(levels), rel=1e-7)
        assert [float(measured.mean()), float(measured.sd())] == pytest.approx([exact.mean(), exact.std()])
        assert float(measured.prob(above=12)) == pytest.approx(exact.sf(12), rel=1e-9, abs=0)
        assert float(measured.prob(3, 4.5)) == pytest.approx(exact.cdf(4.5) - exact.cdf(3), rel=1e-10)
        assert measured.density([3, 5])[0] == pytest.approx(exact.pdf([3, 5]), rel=1e-10)


def test_error_terms_that_differ_by_draw():
    sds, dfs = np.tile([0.2, 3.0], 10_000), np.tile([30, 3.0], 10_000)
    model = pk.Model.from_dict(
        {"structure": {"compartments": 1}, "parameters": {"CL": 0, "V": 1}, "error": {"additive": 1}}
    )
    posterior = pk.Posterior.from_draws(model, {"TIME": [0], "AMT": [4]}, {"additive": sds, "df": dfs})
    for forecast in (
        pk.forecast(posterior, 1, seed=1),
        from_latent(np.full(20_000, 4), {"additive": sds, "df": dfs}, seed=1),
    ):
        assert float(forecast.measured.prob(above=4.3)) == pytest.approx(stats.t.sf(0.3 / sds, dfs).mean())
        assert (
            stats.kstest(stats.t.cdf((forecast.measured.draws()[:, 0] - 4) / sds, dfs), "uniform").pvalue
            > 0.001
        )


@settings(max_examples=300)
@given(
    st.lists(st.tuples(st.floats(1e-6, 1e4), st.floats(1e-3, 1)), min_size=1, max_size=20),
    st.sampled_from(
        [
            {"additive": 1e-3},
            {"additive": 5},
            {"proportional": 0.3},
            {"log": 0.05},
            {"log": 2},
            {"log": 0.3, "df": 3},
            {"additive": 1, "df": 1.1},
        ]
    ),
    st.floats(1e-4, 1 - 1e-4),
)
def test_measured_quantiles_and_probabilities_agree(draws, error, level):
    values, weights = zip(*draws, strict=True)
    measured = from_latent(values, error, weights).measured
    quantile = measured.quantile(level)
    assert float(measured.prob(below=quantile.value)) == pytest.approx(level, abs=2e-8)
    assert np.isfinite(quantile.mcse).all()


@settings(max_examples=200)
@given(st.integers(0, 10_000), st.integers(1, 3000), st.sampled_from([0.01, 1, 8]), st.floats(0.001, 0.999))
def test_latent_summaries_match_numpy(seed, count, spread, level):
    generator = np.random.default_rng(seed)
    values = np.exp(spread * generator.standard_normal(count)).round(3) - 1
    weights = generator.exponential(size=count) * (np.arange(count) % 5 != 1)
    weighted, even = (
        from_latent(values, {"additive": 1}, weights).latent,
        from_latent(values, {"additive": 1}).latent,
    )
    assert float(weighted.quantile(level)) == np.quantile(
        values, level, weights=weights, method="inverted_cdf"
    )
    assert float(even.quantile(0.5)) == np.median(values)
    assert float(weighted.mean()) == pytest.approx(np.average(values, weights=weights), rel=1e-9, abs=1e-9)
    assert float(even.sd()) == pytest.approx(values.std(), rel=1e-12, abs=1e-12)
    assert float(weighted.prob(0, 1)) == pytest.approx(
        np.average((values >= 0) & (values <= 1), weights=weights)
    )


def test_no_drug_and_no_error_is_a_point_mass():
    measured = from_latent([[0, 0], [0, 10]], {"proportional": 0.1}).measured
    assert measured.quantile([0.25, 0.75]).value.ravel() == pytest.approx([0, 0, 0, 10])
    assert measured.prob(below=0).value == pytest.approx([0, 0])


def test_negative_values_are_reported_and_not_clipped():
    forecast = from_latent(np.ones(10_000), {"additive": 2}, seed=1)
    assert forecast.diagnostics().table.p_negative[0] == pytest.approx(0.3085, abs=5e-5)
    assert [finding.code for finding in forecast.findings] == ["negative"]
    assert float(forecast.measured.prob(below=0, simulated=True)) == pytest.approx(
        (forecast.measured.draws() < 0).mean()
    )
    assert (forecast.measured.draws() < 0).mean() == pytest.approx(0.3085, abs=0.015)


def test_a_single_draw_at_a_single_time_has_a_residual():
    residuals = [
        from_latent([5.0], {"additive": 0.5}, seed=seed).measured.draws()[0, 0] - 5 for seed in range(1000)
    ]
    assert stats.kstest(residuals, stats.norm(0, 0.5).cdf).pvalue > 0.01


def test_joint_events():
    forecast = from_latent([[1, 4], [3, 3], [0, 1]], {"additive": 1})
    chances = stats.norm.sf(2, [[1, 4], [3, 3], [0, 1]])
    assert forecast.measured.prob(above=2, joint="all").value == pytest.approx(chances.prod(axis=1).mean())
    assert forecast.measured.prob(above=2, joint="any").value == pytest.approx(
        1 - (1 - chances).prod(axis=1).mean()
    )
    assert forecast.latent.prob(above=[0.5, 3.5], joint="all").value == pytest.approx(1 / 3)


def test_a_rare_event_says_so_and_is_never_certain():
    forecast = from_latent(5 + GRID[::20], {"additive": 0.01})
    for estimate in (
        forecast.latent.prob(above=99),
        forecast.measured.prob(below=99),
        forecast.latent.prob(above=99, joint="any"),
    ):
        assert np.all(estimate.sparse) and np.all(estimate.mcse > 5e-4)
    assert "rests on few draws" in repr(forecast.latent.prob(above=7.7))
    assert set(forecast.summary(above=7.7).note) == {"p_above rests on few draws"}
    assert not forecast.latent.prob(above=6).sparse


def test_draws_are_resampled_by_weight_and_stay_paired():
    forecast = from_latent(
        np.repeat([[1, 2], [10, 20]], 2000, axis=0), {"additive": 0.01}, np.repeat([3, 1], 2000), seed=1
    )
    latent, measured = forecast.latent.draws(), forecast.measured.draws()
    assert latent.shape == (4000, 2) and (latent[:, 0] == 1).mean() == pytest.approx(0.75, abs=1e-3)
    assert np.abs(measured - latent).max() < 0.06 and len(np.unique(measured)) == 8000
    values, weights = forecast.latent.weighted_draws()
    assert weights @ values == pytest.approx([3.25, 6.5])
    assert not values.flags.writeable


def test_the_summary_is_tidy():
    table = from_latent(
        np.outer(5 + GRID, [1, 2]), {"additive": 1, "limit": 3}, times=[4, 8], unit="ug/L"
    ).summary(above=6, below=4)
    assert table[["time", "kind", "unit"]].to_numpy().tolist() == [
        [t, k, "ug/L"] for t in (4, 8) for k in ("latent", "measured")
    ]
    assert (table.p_below + table.p_within + table.p_above).tolist() == pytest.approx([1] * 4)
    assert table.q95[3] == pytest.approx(stats.norm.ppf(0.95, 10, 5**0.5), abs=1e-3)
    assert table.p_below_limit[1] == pytest.approx(stats.norm.cdf(3, 5, 2**0.5), abs=1e-4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, np.nan], {"additive": 1}), "values is nan at position 2"),
        (([], {"additive": 1}), "shape"),
        (([1, 2], {}), "give additive"),
        (([1, 2], {"additive": [1, -1]}), "additive is -1 for draw 2"),
        (([1, -2], {"log": 1}), "draw 2 is -2"),
        (([1, 20], {"polynomial": [1, -0.1]}), "SD is -1 for draw 2"),
        (([1, 2], {"additive": 1}, [1, -1]), "weights: number 2 is -1"),
        (([1, 2], {"additive": 1}, [0, 0]), "all are zero"),
        (([1, 2], {"additive": 1}, [1]), "there are 1, but 2 are needed"),
        (([[1, 2]], {"additive": 1, "correlation_time": 3}), "needs times"),
        (([[1, 2]], {"additive": 1, "correlation": np.eye(3)}), "has 3 rows"),
    ],
)
def test_bad_latent_input(arguments, message):
    with pytest.raises(pk.PkpredError, match=message):
        from_latent(*arguments)


@pytest.mark.parametrize(
    "ask",
    [
        lambda d: d.prob(),
        lambda d: d.prob(3, 2),
        lambda d: d.prob(above=np.nan),
        lambda d: d.prob([1, 2]),
        lambda d: d.prob(1, joint="both"),
        lambda d: d.quantile(50),
        lambda d: d.interval(90),
    ],
)
def test_bad_questions(ask):
    with pytest.raises(pk.PkpredError):
        ask(from_latent([1, 2], {"additive": 1}).measured)
