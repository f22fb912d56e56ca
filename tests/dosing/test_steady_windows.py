"""Steady states that are scaled from one size or run in only briefly, against whole walks and against scipy."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st
from scipy.integrate import solve_ivp

import pkpred as pk
from pkpred.dosing import steady_windows
from pkpred.dosing.expected import EXPOSURE_COLUMNS
from pkpred.engine import forgetting, simulation
from pkpred.forecasting.scenario import Scenario
from pkpred.model.dose_scaling import padded_doses
from pkpred.model.equations import build_equations

# Half-lives from an hour to a month, so that each length of run-in is some draw's.
DRAWS = {"a": np.linspace(-5, 1.5, 19), "b": np.cos(np.arange(19.0))}
SHAPE = "3 * log(2 * tad + 1e-5) - 2 * tad - 1.1"
INPUTS = {
    "padded": f"exp(log(dose + 1e-5) + {SHAPE})",
    "padded by occasion": f"exp({SHAPE} + log(WT * exp(b + j) * dose + 1e-9))",
    "much padded": f"exp(log(dose + 0.01) + {SHAPE})",
    "plain": f"dose * exp({SHAPE}) if dose > 0 else 0",
    "saturable": f"dose / (1 + dose / 200) * exp({SHAPE})",
    "transit": "transit(3, 2 * exp(j))",
    "none": "0",
}
RECORDS = {"TIME": [0, 10], "AMT": [100, 0], "EVID": [1, 2], "WT": 1.2}


def model_of(feed, every=None, **parameters):
    spec = {
        "covariates": {"WT": {}},
        "random": {"names": ["a", "b"], "omega": [1, 1]},
        "parameters": {"K": "0.15 * exp(a + k)", "KA": "exp(b)"} | parameters,
        "states": {"gut": 0, "central": 0},
        "equations": {"gut": f"({feed}) - KA * gut", "central": "KA * gut - K * central"},
        "concentration": "central / 30",
        "error": {"additive": 1},
    }
    if "dose" in feed:
        spec["parameters"]["F_gut"] = 0
    if every:
        spec["occasion"] = {"names": ["j", "k"], "omega": [0.2, 0.2], "every": every}
    else:
        spec["parameters"] = {"j": 0, "k": 0} | spec["parameters"]
    return pk.Model.from_dict(spec)


def figures(posterior, regimens, target):
    comparison = pk.compare(posterior, regimens, target, seed=1)
    return comparison.table[["mean", "p_within", *EXPOSURE_COLUMNS]].to_numpy()


@pytest.fixture(autouse=True)
def few_draws_and_every_run_shortened(monkeypatch):
    monkeypatch.setattr("pkpred.forecasting.scenario._REPEATED", 1)
    monkeypatch.setattr(simulation, "_WORTH_SHORTENING", 0)


@pytest.mark.slow
@settings(max_examples=10)
@given(
    st.sampled_from(list(INPUTS)),
    st.sampled_from([None, "dose", 30.0, 96.0]),
    st.sampled_from(["trough > 2", "AUC24 > 90", "latent after 3 > 4"]),
    st.sampled_from([8, 13]),
)
def test_advice_is_that_of_a_whole_walk_at_each_size(name, occasions, target, every):
    posterior = pk.Posterior.from_draws(model_of(INPUTS[name], occasions), RECORDS, DRAWS)
    regimens = [pk.Regimen(amount, start=24, every=every) for amount in (3, 400)]
    advice = figures(posterior, regimens, target)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(steady_windows, "scales_with_doses", lambda _: False)
        patch.setattr(forgetting, "_FEWEST_DOSES", np.inf)
        assert advice == pytest.approx(figures(posterior, regimens, target), rel=1e-6)


@pytest.mark.parametrize(
    "dosing", [{}, {"LAG_gut": "90 * exp(b)", "F_gut": "exp(j)"}], ids=["at once", "late"]
)
@pytest.mark.parametrize("occasions", ["dose", 48.0])
def test_each_draw_forgets_only_what_cannot_matter(occasions, dosing, monkeypatch):
    posterior = pk.Posterior.from_draws(model_of("0", occasions, **dosing), RECORDS, DRAWS)
    regimen = pk.Regimen(100, start=24, every=12, duration=5, steady_state=True)
    lengths = set()
    shortened = forgetting._DoseRun.shortened
    monkeypatch.setattr(forgetting._DoseRun, "shortened", lambda *run: lengths.add(run[1]) or shortened(*run))

    def levels():
        return pk.forecast(posterior, [1500, 1503, 1700], regimen, seed=1).latent.draws(200)

    short = levels()
    assert len(lengths) > (not dosing)
    monkeypatch.setattr(forgetting, "_FEWEST_DOSES", np.inf)
    assert short == pytest.approx(levels(), rel=1e-11)


@pytest.mark.parametrize("amount", [0.01, 300])
def test_a_padded_dose_against_scipy(amount):
    posterior = pk.Posterior.from_draws(model_of(INPUTS["padded"]), RECORDS, {"a": [1.0], "b": [0.0]})
    rate = 0.15 * np.e

    def slopes(time, amounts):
        feed = (amount + 1e-5) * np.exp(3 * np.log(2 * time + 1e-5) - 2 * time - 1.1)
        return feed - amounts[0], amounts[0] - rate * amounts[1]

    amounts = np.zeros(2)
    for _ in range(4):
        amounts = solve_ivp(slopes, (0, 24), amounts, "DOP853", rtol=1e-10, atol=1e-16).y[:, -1]
    comparison = pk.compare(posterior, [pk.Regimen(amount, start=24, every=24)], "latent at end > 1")
    assert comparison.table["mean"][0] == pytest.approx(amounts[1] / 30, rel=1e-6)


@pytest.mark.parametrize(
    ("feed", "parameters"),
    [
        (INPUTS["saturable"], {}),
        ("dose * exp(-tad) + 0.1", {}),
        ("(dose + tad) * exp(-tad)", {}),
        ("exp(2 * log(dose + 1e-5) - tad)", {}),
        ("exp(-log(dose + 1e-5) - tad)", {}),
        ("dose * exp(-tad) if dose > 50 else 0", {}),
        ("dose * exp(-tad / dose)", {}),
        ("dose * exp(-tad) * (1 - central)", {}),
        ("dose * exp(-tad)", {"LAG_central": "dose / 100"}),
    ],
)
def test_what_does_not_scale_with_the_dose(feed, parameters):
    assert padded_doses(build_equations(model_of(feed, **parameters), (), interpolated=False), 0) is None


@pytest.mark.parametrize("name", ["padded", "padded by occasion", "plain"])
def test_one_steady_state_for_each_interval_serves_the_aim_and_the_table(name, monkeypatch):
    posterior = pk.Posterior.from_draws(model_of(INPUTS[name], "dose"), RECORDS, DRAWS)
    walks = []
    simulate = Scenario.simulate
    monkeypatch.setattr(
        Scenario, "simulate", lambda *given, **more: walks.append(1) or simulate(*given, **more)
    )
    regimens = [pk.Regimen(amount, start=24, every=every) for amount in (100, 200, 500) for every in (12, 24)]
    figures(posterior, regimens, "trough > 2")
    assert len(walks) == 2


@pytest.mark.slow
def test_a_subject_has_the_same_advice_beside_one_whose_doses_do_not_scale():
    model = model_of(INPUTS["padded by occasion"], 48.0)
    records = pd.DataFrame({"ID": [1, 2], "TIME": 0, "AMT": 100, "EVID": 1, "WT": [1, 1e-9]})
    options = {"amounts": 200, "intervals": 24, "start": 24, "hold": 0, "seed": 1}

    def advice(rows):
        return pk.recommend_many(model, rows, "trough > 1", **options)[["mean", "peak"]].to_numpy()

    assert advice(records) == pytest.approx(
        np.vstack([advice(records[:1]), advice(records[1:])]), rel=1e-12, abs=0
    )
