"""On long records `evaluate` carries a posterior on from level to level, and still gives each level's own forecast."""

import numpy as np
import pandas as pd
import pytest
from cases import model_a
from hypothesis import given, settings, strategies as st
from scipy import stats

import pkpred as pk
from pkpred.many import evaluation
from pkpred.running.batches import Fitting

TIMES = np.arange(1.0, 31)


@pytest.fixture
def served(monkeypatch):
    """Collect how many levels each fit serves besides its own."""
    counts = []
    carried_on = evaluation.carried_on

    def watched(*given):
        source = carried_on(*given)
        counts.append(len(source.times) - 1 if source else 0)
        return source

    monkeypatch.setattr(evaluation, "carried_on", watched)
    return counts


def curves(etas):
    """Return model_a's values (etas, times) after 300 mg."""
    return 10 * np.exp(-2 * np.exp(etas)[:, None] / 30 * TIMES)


def table_of(levels, **columns):
    return pd.DataFrame({"TIME": [0, *TIMES], "AMT": [300] + [0] * 30, "DV": [np.nan, *levels], **columns})


@pytest.mark.slow
@settings(max_examples=10)
@given(
    eta=st.floats(-1, 1),
    df=st.sampled_from([None, 4]),
    limit=st.sampled_from([-9, 2]),
    outlier=st.sampled_from([0, 1.2]),
    seed=st.integers(0, 99),
)
def test_each_forecast_is_that_of_a_dense_grid(served, eta, df, limit, outlier, seed):
    served.clear()
    residual = stats.t(df, scale=0.3) if df else stats.norm(scale=0.3)
    levels = curves(np.array([eta]))[0] + residual.rvs(30, random_state=seed) + outlier * (TIMES == 12)
    censored = levels < limit
    levels = np.where(censored, limit, levels)
    model = model_a(error={"additive": 0.3} | ({"df": df} if df else {}))
    rows = pk.evaluate(model, table_of(levels, CENS=[0, *censored.astype(int)]), seed=1).table()
    assert sum(served) >= 12

    etas = np.linspace(-3, 3, 6001)
    gaps = levels - curves(etas)
    chances = np.where(censored, residual.cdf(gaps), residual.pdf(gaps))
    weights = stats.norm.pdf(etas, scale=0.5)[:, None] * np.cumprod(
        np.insert(chances, 0, 1, 1)[:, :-1], axis=1
    )
    weights /= weights.sum(axis=0)
    np.testing.assert_array_equal(rows.earlier, np.arange(30))
    np.testing.assert_allclose(rows["mean"], (weights * curves(etas)).sum(axis=0), atol=0.003)
    np.testing.assert_allclose(rows.log_score, np.log((weights * chances).sum(axis=0)), atol=0.02)


@pytest.mark.parametrize("carry", ["forward", "backward", "linear"])
def test_no_later_row_bears_on_a_forecast(carry):
    model = model_a(V="30 * WT / 70", covariates={"WT": {}}, covariate_carry=carry)
    levels = curves(np.zeros(1))[0] + np.random.default_rng(1).normal(0, 0.3, 30)

    def means(last_weight):
        weights = [70] + [np.nan] * 29 + [last_weight]
        return pk.evaluate(model, table_of(levels, WT=weights), seed=1).table()["mean"].to_numpy()

    lighter, heavier = means(60), means(140)
    np.testing.assert_allclose(lighter[:-1], heavier[:-1], atol=0.002)
    assert abs(lighter[-1] - heavier[-1]) > 0.1


def test_a_level_that_no_draw_comes_near_gets_a_new_fit(served):
    """Every draw predicts nothing at 9 h, so that level leaves the weights even; but it shows a short lag."""
    lag = {"LAG_central": "40 * exp(lag)", "CL": 2, "random": {"names": ["lag"], "omega": [0.09]}}
    levels = np.where(TIMES > 8.5, 10 * np.exp(-(TIMES - 8.5) / 15), 0)
    rows = pk.evaluate(model_a(**lag), table_of(levels), seed=1).table()
    assert served[0] == 3  # the levels at 7, 8 and 9 h
    assert not (rows["mean"][10:] < 1).any()


def test_a_subject_gets_the_same_forecasts_among_others():
    generator = np.random.default_rng(1)
    tables = [
        table_of(curves(np.array([eta]))[0] + generator.normal(0, 0.3, 30)).assign(ID=id)
        for id, eta in enumerate(np.linspace(-0.5, 0.5, 3))
    ]
    together = pk.evaluate(model_a(), pd.concat(tables), seed=1).table().query("ID == 1")
    alone = pk.evaluate(model_a(), tables[1], seed=1).table()
    np.testing.assert_allclose(together[["mean", "pit", "crps"]], alone[["mean", "pit", "crps"]], rtol=1e-9)


OCCASIONS = {"names": ["kappa"], "omega": [0.002], "every": 11}


@pytest.mark.parametrize(
    "models",
    [
        [model_a(error={"additive": 0.3, "correlation_time": 2})],
        [model_a(error={"additive": 0.3, "correlation": 0.4, "df": 5})],
        [model_a(error={"additive": 0.3, "correlation_time": 2}, V="30 * exp(kappa)", occasion=OCCASIONS)],
        [model_a(error={"additive": 0.3}), model_a(error={"additive": 0.36}, V=31)],
    ],
)
def test_correlated_residuals_and_averages_get_the_forecasts_of_a_fit_for_each_level(
    served, models, monkeypatch
):
    table = table_of(curves(np.zeros(1))[0] + np.random.default_rng(2).normal(0, 0.3, 30))[:20]
    fitting = Fitting.of(models, 1, None)
    records = pk.read_records(table)
    rows = np.flatnonzero(records.is_level)
    carried = evaluation._forecast_levels(fitting, None, records, rows)
    assert sum(served) >= 5
    monkeypatch.setattr(evaluation, "_FEWEST_CARRIED_ON", 99)
    refitted = evaluation._forecast_levels(fitting, None, records, rows)
    np.testing.assert_allclose(carried["mean"], refitted["mean"], atol=0.01)
    np.testing.assert_allclose(carried["log_score"], refitted["log_score"], atol=0.03)
