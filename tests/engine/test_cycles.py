"""A cycle gives the numbers of its doses written out one by one, and its steady state those of a long run."""

from dataclasses import replace
from itertools import accumulate, cycle, islice

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings, strategies as st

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
few = settings(max_examples=30, phases=[Phase.generate])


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
