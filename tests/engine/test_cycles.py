"""A cycle gives the numbers of its doses written out one by one, and its steady state those of a long run."""

from dataclasses import replace
from itertools import accumulate, cycle, islice

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st

import pkpred as pk
from pkpred import Regimen

LINEAR = {"CL": "WT / 70 * exp(eta)", "V": 12}
KINDS = {
    "one compartment": {"parameters": LINEAR},
    "lagged, two compartments": {
        "structure": {"compartments": 2, "absorption": True},
        "parameters": {**LINEAR, "Q": 2, "VP": 10, "KA": 0.7, "LAG_depot": 9, "F_depot": 0.8},
    },
    "saturable": {"parameters": {"VMAX": "60 * exp(eta)", "KM": 20, "V": "WT"}},
    "saturable, oral": {
        "structure": {"compartments": 1, "absorption": True},
        "parameters": {"VMAX": "60 * exp(eta)", "KM": 10, "V": "WT / 2", "KA": 0.5},
    },
    "F falls with the dose": {
        "structure": {"compartments": 1, "absorption": True},
        "parameters": {**LINEAR, "KA": 1, "F_depot": "100 / (100 + dose)"},
    },
}
amounts = st.lists(st.sampled_from([0, 50, 100, 150]), min_size=1, max_size=3).filter(any)
intervals = st.lists(st.sampled_from([6, 10, 12, 24.5]), min_size=1, max_size=3)
kinds = st.sampled_from(list(KINDS))
durations = st.sampled_from([None, 1, 8])
few = settings(max_examples=30)


def model_of(spec):
    base = {
        "structure": {"compartments": 1},
        "covariates": {"WT": {}},
        "random": {"names": ["eta"], "omega": [0.04]},
        "error": {"additive": 0.5},
        "units": {"time": "h", "amount": "mg", "concentration": "mg/L"},
    }
    return pk.Model.from_dict(base | spec)


def posterior_of(spec, etas=(-0.3, 0, 0.4)):
    records = pd.DataFrame({"TIME": [0], "AMT": [100], "WT": [70]})
    return pk.Posterior.from_draws(model_of(spec), records, {"eta": list(etas)})


def written_out(amounts, intervals, count, start, **options):
    times = accumulate(cycle(intervals), initial=start)
    doses = islice(zip(cycle(amounts), times, strict=False), count)
    return [Regimen(amount, start=time, **options) for amount, time in doses if amount]


def latent(posterior, times, doses, **options):
    return pk.forecast(posterior, times, doses, seed=1, **options).latent.weighted_draws()[0]


def exposures(posterior, start, end, doses, **options):
    return pk.exposure(posterior, start, end, doses, seed=1, **options).summary()["mean"].to_numpy()


@few
@given(
    kinds, amounts, intervals, durations, st.sampled_from([None, 1, 2, 5]), st.sampled_from([None, 41, 60])
)
def test_a_cycle_is_its_doses_written_out(kind, amounts, intervals, duration, count, held):
    posterior = posterior_of(KINDS[kind])
    plan = [Regimen(amounts, start=12, every=intervals, count=count, duration=duration)]
    doses = written_out(amounts, intervals, count or 30, 12, duration=duration)
    if held:
        plan.append(Regimen(0, start=held))
        doses = [*(dose for dose in doses if dose.start < held), Regimen(0, start=held)]
    doses = doses or [Regimen(0, start=12)]
    times = np.arange(12, 150, 6.5)
    np.testing.assert_allclose(latent(posterior, times, plan), latent(posterior, times, doses), 2e-5, 1e-7)
    np.testing.assert_allclose(
        exposures(posterior, 20, 99, plan), exposures(posterior, 20, 99, doses), 2e-5, 1e-7
    )


@few
@given(kinds, amounts, intervals, durations, st.sampled_from([None, 1]))
def test_a_steady_state_is_the_end_of_a_long_run(kind, amounts, intervals, duration, count):
    posterior = posterior_of(KINDS[kind])
    steady = Regimen(amounts, start=12, every=intervals, duration=duration, count=count, steady_state=True)
    cycles = int(2500 / steady.period)
    doses = count and count + cycles * len(steady.cycle[0])
    run = Regimen(amounts, start=12, every=intervals, duration=duration, count=doses)
    times = np.arange(12, 100, 5.5)
    later = cycles * steady.period
    np.testing.assert_allclose(
        latent(posterior, times, steady), latent(posterior, times + later, run), 1e-4, 1e-5
    )
    np.testing.assert_allclose(
        exposures(posterior, 12, 80, steady), exposures(posterior, 12 + later, 80 + later, run), 1e-4, 1e-5
    )


@few
@given(
    kinds, amounts, intervals, st.sampled_from(["AUC24", "trough", "peak", "latent at end", "latent after 2"])
)
def test_a_target_at_steady_state_is_judged_over_the_whole_cycle(kind, amounts, intervals, measure):
    posterior = posterior_of(KINDS[kind])
    regimens = [Regimen([size * x for x in amounts], start=12, every=intervals) for size in (1, 0.7)]
    means = pk.compare(posterior, regimens, f"{measure} in 1-2", seed=1).table["mean"]
    for regimen, mean in zip(regimens, means, strict=True):
        start = 12 + int(2500 / regimen.period) * regimen.period
        dosed = np.array([x.start for x in written_out(*regimen.cycle, len(regimen.cycle[0]), start)])
        _, average, peak, trough = exposures(posterior, start, start + regimen.period, regimen)
        expected = {
            "AUC24": 24 * average,
            "trough": trough,
            "peak": peak,
            "latent at end": latent(posterior, dosed, regimen).min(axis=1).mean(),
            "latent after 2": latent(posterior, dosed + 2, regimen).max(axis=1).mean(),
        }
        assert mean == pytest.approx(expected[measure], rel=1e-4, abs=1e-5)


DIALYSED = [
    {"parameters": {"CL": "(0.02 + 4 * HD) * exp(eta)", "V": 14}},
    {"parameters": {"CL": "4 * HD * exp(eta)", "V": 14, "VMAX": 2, "KM": 5}},
    {"parameters": {"CL": "4 * HD * exp(eta)", "V": 14}},
]


@pytest.mark.slow
@few
@given(
    st.sampled_from(DIALYSED),
    amounts,
    st.sampled_from([12, 24, 48, [48, 48, 72]]),
    st.sampled_from([48, [48, 48, 72]]),
    st.sampled_from([13, 49, 200]),
)
def test_doses_and_sessions_settle_in_their_common_cycle(spec, amounts, every, between, first):
    records = pd.DataFrame({"TIME": [0], "AMT": [100], "HD": [0]})
    posterior = pk.Posterior.from_draws(
        model_of(spec | {"covariates": {"HD": {}}}), records, {"eta": [-1, 0.4]}
    )
    supposed = {"covariates": {"HD": {"start": first, "every": between, "duration": 4}}}
    regimen = Regimen(amounts, start=12, every=every)
    common = np.lcm(int(regimen.period), np.sum(between))
    start = 12 + common * (1 + 6000 // common)
    _, average, peak, trough = exposures(posterior, start, start + common, regimen, **supposed)
    for measure, expected in {"AUC24": 24 * average, "peak": peak, "trough": trough}.items():
        table = pk.compare(posterior, [regimen], f"{measure} in 1-2", seed=1, **supposed).table
        assert table["mean"][0] == pytest.approx(expected, rel=1e-4)
    steady = replace(regimen, steady_state=True)
    np.testing.assert_allclose(
        latent(posterior, [12, 12.5], steady, **supposed),
        latent(posterior, [start, start + 0.5], regimen, **supposed),
        1e-4,
    )


@pytest.mark.parametrize("kind", ["one compartment", "saturable"])
def test_morning_and_evening_regimens_at_steady_state_are_one_cycle(kind):
    posterior = posterior_of(KINDS[kind])
    pair = [Regimen(x, start=start, every=24, steady_state=True) for x, start in ((150, 12), (50, 22))]
    whole = Regimen([150, 50], start=12, every=[10, 14], steady_state=True)
    times = [6, 12, 15, 22, 30, 70]
    np.testing.assert_allclose(latent(posterior, times, pair), latent(posterior, times, whole), 1e-6)
    extra = Regimen(40, start=14, duration=20)
    np.testing.assert_allclose(
        latent(posterior, times, [*pair, extra]), latent(posterior, times, [whole, extra]), 1e-6
    )
    assert latent(posterior, [6], whole) == pytest.approx(latent(posterior, [6], None), rel=1e-5)


def test_a_level_follows_the_doses_of_the_regimen_that_starts_last():
    posterior = posterior_of(KINDS["one compartment"], [0])
    pair = [Regimen(150, start=12, every=24), Regimen(50, start=24, every=24)]
    whole = Regimen([150, 50], start=12, every=12)
    fade = np.exp(-1)
    before_evening, before_morning = np.array([150 + 50 * fade, 50 + 150 * fade]) / 12 * fade / (1 - fade**2)

    def judged(doses, target):
        return pk.compare(posterior, [doses], target, seed=1).table["mean"][0]

    assert judged(pair, "latent at end in 1-9") == pytest.approx(before_evening)
    assert judged(whole, "latent at end in 1-9") == pytest.approx(before_morning)
    assert judged(whole, "latent at end > 1") == pytest.approx(before_morning)
    assert judged(whole, "latent at end < 9") == pytest.approx(before_evening)
    assert judged(whole, "measured at end < 9") == pytest.approx(before_evening)
    assert judged(whole, "latent after 6 > 1") == pytest.approx(before_morning / fade**0.5)
    assert judged(whole, "latent after 6 in 1-9") == pytest.approx(before_evening / fade**0.5)
    # The levels are 5.97 and 3.73, so only the higher one breaks this constraint.
    limited = pk.compare(posterior, [whole], "AUC24 in 100-300, P(latent at end > 5) <= 0.1", seed=1)
    assert not limited.table["allowed"][0]


def test_unequal_doses_of_a_saturable_drug_have_no_steady_state_just_where_they_exceed_vmax():
    capacities = np.array([9, 9.99, 10.2, 11, 14])  # the doses bring 10 mg/h
    posterior = posterior_of({"parameters": {"VMAX": "eta", "KM": 4, "V": 50}}, capacities)
    regimen = Regimen([160, 80], start=12, every=12)
    row = pk.compare(posterior, [regimen], "trough in 5-20", seed=1).table.iloc[0]
    assert (row["p_no_steady_state"], row["p_above"], row["p_within"]) == pytest.approx((0.4, 0.8, 0.2))
    with pytest.raises(pk.SolverError, match=r"no steady state at 12 h: the input exceeds.*2 of 5 draws"):
        latent(posterior, [20], replace(regimen, steady_state=True))
    # At 10.2 mg/h the level is near 200 mg/L, and takes years to get there.
    slow = posterior_of({"parameters": {"VMAX": "eta", "KM": 4, "V": 50}}, capacities[2:])
    steady = latent(slow, [20], replace(regimen, steady_state=True))
    np.testing.assert_allclose(steady, latent(slow, [20 + 24 * 30_000], regimen), 2e-4)


def test_sessions_that_cannot_keep_up_leave_no_steady_state():
    records = pd.DataFrame({"TIME": [0], "AMT": [100], "HD": [0]})
    model = model_of({"covariates": {"HD": {}}, "parameters": {"VMAX": "0.01 + eta * HD", "KM": 4, "V": 14}})
    posterior = pk.Posterior.from_draws(model, records, {"eta": [20, 40]})
    sessions = {"HD": {"start": 13, "every": 48, "duration": 4}}
    found = pk.compare(
        posterior, [Regimen(100, start=12, every=48)], "peak < 50", covariates=sessions, seed=1
    )
    assert found.table["p_no_steady_state"][0] == 0.5


def test_an_infusion_and_a_cycle_settle_together_in_a_saturable_model():
    posterior = posterior_of(KINDS["saturable, oral"])
    plan = [Regimen([100, 50], start=12, every=12), Regimen.continuous(5, start=30, compartment="central")]
    trough = pk.compare(posterior, [plan], "trough in 1-2", seed=1).table["mean"][0]
    assert trough == pytest.approx(exposures(posterior, 2400, 2424, plan)[3], rel=1e-4)


def test_a_cycle_is_one_occasion_where_a_column_names_them():
    spec = {
        "parameters": {"CL": "exp(eta + kappa)", "V": 12},
        "occasion": {"names": ["kappa"], "omega": [0.2], "every": "OCC"},
    }
    posterior = pk.fit(model_of(spec), pd.DataFrame({"TIME": [0], "AMT": [100], "OCC": [1]}), seed=1)
    for steady in (False, True):
        equal, nearly = (
            Regimen(x, start=12, every=12, steady_state=steady) for x in (100, [100, 100 + 1e-7])
        )
        np.testing.assert_allclose(
            latent(posterior, [20, 60], nearly), latent(posterior, [20, 60], equal), 1e-8
        )


def test_adherence_and_expressions_act_on_each_dose_of_a_cycle():
    posterior = posterior_of(KINDS["one compartment"])
    lapses = {"adherence": pk.Adherence(missed=0.3, delay=(0, 2))}
    by_weight = Regimen(["2 * WT", 0, "0.7 * WT"], start=12, every=8, round_to=25)
    doses = written_out([150, 0, 50], [8], 12, 12)
    np.testing.assert_allclose(
        latent(posterior, [30, 90], by_weight, **lapses), latent(posterior, [30, 90], doses, **lapses), 1e-10
    )


def test_the_curve_at_the_mean_parameters_has_the_cycles_steady_state():
    steady = Regimen([150, 50], start=12, every=12, steady_state=True)
    forecast = pk.forecast(posterior_of(KINDS["saturable"], [0.1]), [12, 30], steady, seed=1)
    np.testing.assert_allclose(
        forecast.diagnostics().table["plug_in"], forecast.latent.weighted_draws()[0][0], 1e-6
    )


def test_steady_states_of_cycles_that_are_refused():
    posterior = posterior_of(KINDS["one compartment"])
    steady = Regimen([150, 50], start=12, every=12, steady_state=True)
    with pytest.raises(pk.PkpredError, match="the window opens before the cycle is at steady state"):
        pk.exposure(posterior, 6, 30, steady)
    with pytest.raises(pk.PkpredError, match="only one cycle of a plan"):
        pk.forecast(posterior, [30], [steady, replace(steady, start=60)])
    with pytest.raises(pk.PkpredError, match="a covariate changes within the first cycle"):
        pk.forecast(posterior, [30], steady, covariates={"TIME": [20], "WT": [50]})
    with pytest.raises(pk.PkpredError, match="changes with the time t"):
        pk.forecast(posterior_of({"parameters": {"CL": "exp(eta) * (1 + t / 99)", "V": 12}}), [30], steady)
