"""Measures from summed curves, against each candidate walked by itself and against a dense calculation."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st
from scipy.integrate import simpson
from scipy.linalg import expm

import pkpred as pk
from pkpred._kernels import kernels
from pkpred.dosing import sums, superposition, windows
from pkpred.dosing.curves import trace
from pkpred.dosing.expected import EXPOSURE_COLUMNS
from pkpred.dosing.scoring import score
from pkpred.forecasting.scenario import Scenario

COUNT = 259  # the last vector of draws is not full
DRAWS = dict(zip("abc", np.random.default_rng(1).normal(0, 0.5, (3, COUNT)), strict=True))
AMOUNTS = [40, 150, 300, 900]
FLOWS = {"gut": "-KA * gut", "central": "KA * gut - CL / V * central"}
BODIES = {
    "infused": {"structure": {"compartments": 2}, "parameters": {"Q": "9 * exp(c)", "VP": 60}},
    "oral": {
        "structure": {"compartments": 2, "absorption": True},
        "parameters": {"KA": "exp(c)", "Q": 5, "VP": 60, "LAG_depot": 0.41},
    },
    "own lags": {
        "structure": {"compartments": 1, "absorption": True},
        "parameters": {"KA": 1, "LAG_depot": "exp(c)", "F_depot": 0.6, "F_central": 0.9},
    },
    "metabolite": {
        "states": {"gut": 0, "central": 0, "m": 0},
        "equations": FLOWS | {"m": "CL / V * central - 0.3 * m"},
        "parameters": {"KA": "exp(c)", "C": "m / 10"},
    },
    "transit": {
        "states": {"gut": 0, "central": 0},
        "equations": FLOWS | {"gut": "transit(3.5, 1.5 * exp(c)) - KA * gut"},
        "parameters": {"KA": 1.2, "C": "central / V"},
    },
}
OUTPUTS = ["C", "C", "C * (1 + 4 / (3 + C))", "12 * exp(-C / 6)", "4 * C * exp(-C / 5)", "min(C, 9)"]
CHANGES = [
    {},
    {"occasion": {"names": ["k"], "omega": [0.1], "every": "dose"}},
    {"occasion": {"names": ["k"], "omega": [0.1], "every": 24}},
    {"occasion": {"names": ["k"], "omega": [0.1], "every": "OCC"}},
    {"drift": {"names": ["k"], "size": 0.2}},
]
MEASURES = [
    "AUC24 in 90-200",
    "average in 3-8",
    "latent after 3 in 3-8",
    "measured at end in 3-8",
    "peak in 5-9",
    "trough in 2-6",
    "free 0.5 trough/MIC {1, 2} > 1",
    "time above 5 > 50%",
    "time below 4 < 30%",
    "time within 3-7 > 40%",
]
RECORDS = {"TIME": [3, 10, 20], "AMT": [200, 400, 0], "EVID": [1, 1, 2], "WT": [1, 1, 1.3], "OCC": [1, 2, 2]}


@pytest.fixture(autouse=True)
def curves_for_few_amounts_and_draws(monkeypatch):
    monkeypatch.setattr(superposition, "FEWEST_DRAWS", 256)
    monkeypatch.setattr(windows, "FEWEST_DRAWS", 256)
    monkeypatch.setattr(superposition, "_break_even", lambda *_: 2)


def posterior_of(body, output="C", change=None, records=RECORDS, draws=DRAWS):
    spec = BODIES[body] | (change or {})
    clearance = f"4 * WT * exp(a{' + k' * bool(change)})"
    spec["parameters"] = {"CL": clearance, "V": "30 * exp(b)"} | spec["parameters"]
    spec |= {"covariates": {"WT": {}}, "concentration": output, "error": {"additive": 1}}
    spec["random"] = {"names": list("abc"), "omega": [0.25] * 3}
    return pk.Posterior.from_draws(pk.Model.from_dict(spec), records, draws)


def assert_same_as_walked(comparison):
    """Hold the scores against those of each candidate alone, with no curves at all."""
    candidates = comparison.candidates
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(windows, "FEWEST_DRAWS", np.inf)
        plans = map(candidates.plan, range(len(comparison)))
        alone = [score(comparison.scenario, [candidates.instead([plan])]) for plan in plans]
    scores = comparison.choice.scores
    assert scores.mean == pytest.approx(np.hstack([each.mean for each in alone]), rel=1e-6, abs=1e-7)
    assert scores.p == pytest.approx(np.hstack([each.p for each in alone]), abs=1e-6)


@pytest.mark.slow
@settings(max_examples=30)
@given(
    st.sampled_from(list(BODIES)),
    st.sampled_from(OUTPUTS),
    st.sampled_from(CHANGES),
    st.lists(st.sampled_from(MEASURES), min_size=2, max_size=2),
    st.sampled_from(["steady state", (22, 40), (31.3, 55), (48, 72)]),
    st.sampled_from([8, 24, (8, 16)]),
    st.sampled_from([0, 2.5]),
    st.booleans(),
)
def test_every_measure_is_that_of_the_candidate_alone(
    body, output, change, measures, window, every, duration, is_loaded
):
    route = {"duration": duration} if duration and body != "transit" else {}
    lead = [pk.Regimen(500, start=24, **route)] * is_loaded
    plans = [[*lead, pk.Regimen(x, start=24 + 6 * is_loaded, every=every, **route)] for x in AMOUNTS]
    target = f"{measures[0]}, P({measures[1]}) >= 0.1"
    assert_same_as_walked(
        pk.compare(posterior_of(body, output, change), plans, target, window=window, seed=1)
    )


@pytest.mark.parametrize("measure", ["AUC in 300-900", "peak in 5-9"])
@pytest.mark.parametrize("output", ["C", "C * (1 + 4 / (3 + C))"])
def test_a_whole_course(output, measure):
    regimens = [pk.Regimen(amount, start=24, every=12, count=3) for amount in AMOUNTS]
    assert_same_as_walked(pk.compare(posterior_of("oral", output), regimens, f"{measure} over the course"))


@pytest.mark.parametrize("adherence", [{"missed": 0.3}, {"missed": 0.1, "delay": 1}], ids=str)
def test_doses_that_may_be_missed_or_late(adherence):
    regimens = [pk.Regimen(amount, start=24, every=12) for amount in AMOUNTS]
    options = {"window": (30, 60), "adherence": pk.Adherence(**adherence), "seed": 1}
    assert_same_as_walked(
        pk.compare(posterior_of("oral", change=CHANGES[1]), regimens, "trough > 3", **options)
    )


@pytest.mark.parametrize("change", CHANGES, ids=str)
@pytest.mark.parametrize("body", ["infused", "own lags", "metabolite"])
def test_areas_at_steady_state_over_intervals_and_routes(body, change):
    regimens = [
        pk.Regimen(100, start=24, every=8),
        pk.Regimen([300, 0, 150], start=24, every=[10, 14]),
        pk.Regimen(300, start=24, every=24),
        pk.Regimen(300, start=50, every=24),
        pk.Regimen(300, start=24, every=12, rate=40),
        pk.Regimen(200, start=24, every=12, duration=1),
        pk.Regimen(200, start=24, every=12, compartment="central"),
        pk.Regimen.continuous(15, start=24),
        [pk.Regimen(200, start=24, every=24), pk.Regimen(100, start=36, every=24)],
    ]
    target = "AUC24 in 60-120, P(average/MIC {1, 2} > 3) <= 0.9"
    assert_same_as_walked(pk.compare(posterior_of(body, change=change), regimens, target, seed=1))


def dense_metabolite(draw, amount, every, times):
    """Return its level after the recorded doses and the regimen, from the matrix exponential of each dose."""
    ka, k = np.exp(DRAWS["c"][draw]), 4 * np.exp(DRAWS["a"][draw] - DRAWS["b"][draw]) / 30
    rates = np.array([[-ka, 0, 0], [ka, -k, 0], [0, k, -0.3]])
    doses = [(3, 200), (10, 400), *((time, amount) for time in np.arange(24, times[-1], every))]
    step = expm(rates * (times[1] - times[0]))
    levels = np.zeros(len(times))
    for time, dose in doses:
        first = np.searchsorted(times, time)
        states = dose * expm(rates * (times[first] - time))[:, :1]
        leap = step
        while states.shape[1] < len(times):
            states, leap = np.hstack([states, leap @ states]), leap @ leap
        levels[first:] += states[2, : len(times) - first] / 10
    return levels


@pytest.mark.slow
@settings(max_examples=8)
@given(st.sampled_from([6, 8, 24]), st.floats(20, 50), st.floats(2, 30), st.floats(2, 9), st.booleans())
def test_each_draw_against_a_dense_calculation(every, first, length, level, saturates):
    posterior = posterior_of(
        "metabolite", "10 * C / (5 + C)" if saturates else "C", records=RECORDS | {"WT": 1}
    )
    regimens = [pk.Regimen(amount, start=24, every=every) for amount in AMOUNTS]
    target = f"time above {level!r} > 50%, P(AUC > 1) > 0.1"
    comparison = pk.compare(posterior, regimens, target, window=(first, 24 + length + max(first - 24, 0)))
    scenario, (aim, *_) = comparison.scenario, comparison.criteria
    targets = [criterion.target for criterion in comparison.criteria]
    adder = superposition.Superposition(scenario, scenario.branches[0], [aim.span], targets)
    ((_, windowed),) = adder.summed(comparison.candidates.families, traces=True)
    exposures = windowed.window(level)
    times = np.linspace(*aim.span, 2**15 + 1)
    for member, draw in enumerate([DRAWS["c"].argmax(), DRAWS["b"].argmin(), 0, COUNT - 1]):
        values = dense_metabolite(draw, AMOUNTS[member], every, times)
        values = 10 * values / (5 + values) if saturates else values
        highs, lows = np.maximum(values[1:], values[:-1]), np.minimum(values[1:], values[:-1])
        above = ((highs - level) / (highs - lows)).clip(0, 1).sum() * (times[1] - times[0])
        expected = [simpson(values, x=times), values.max(), values.min(), above]
        assert exposures[member, :, draw] == pytest.approx(expected, rel=1e-6, abs=1e-6)


@pytest.mark.parametrize("change", CHANGES, ids=str)
@pytest.mark.parametrize("measure", ["AUC24 > 90", "trough > 3", "measured at end > 3", "time above 5 > 50%"])
def test_more_amounts_take_no_more_walks(measure, change, monkeypatch):
    posterior, walks = posterior_of("oral", "C * (1 + 4 / (3 + C))", change), []
    simulate = Scenario.simulate
    monkeypatch.setattr(Scenario, "simulate", lambda *a, **k: walks.append(1) or simulate(*a, **k))
    regimens = [pk.Regimen(amount, start=24, every=12) for amount in range(50, 1001, 50)]
    pk.compare(posterior, regimens, measure, window=(48, 72), seed=1)
    assert len(walks) < 8


def test_intervals_share_the_curve_of_one_dose(monkeypatch):
    windows_traced = []
    monkeypatch.setattr(sums, "trace", lambda *a, **k: windows_traced.append(1) or trace(*a, **k))
    options = {"start": 24, "amounts": AMOUNTS, "intervals": [6, 8, 12, 24], "hold": 0}
    advice = pk.recommend(posterior_of("transit"), "trough in 2-6 over 20-50 from start", **options)
    assert len(windows_traced) == 2
    assert_same_as_walked(advice)


@pytest.mark.parametrize(
    "to_come", [{"TIME": 40, "WT": 2}, {"TIME": 24, "WT": 2}, {"TIME": 60, "WT": 2}], ids=str
)
def test_a_covariate_that_changes_among_the_doses(to_come):
    options = {"start": 24, "amounts": AMOUNTS[:2], "intervals": [8, 12], "hold": 1, "covariates": to_come}
    assert_same_as_walked(pk.recommend(posterior_of("metabolite"), "trough > 2 over 30-60", **options))


def test_the_table_of_advice_walks_no_integrated_steady_state_again(monkeypatch):
    spec = posterior_of("infused").model.to_dict() | {"solver": {"method": "ode"}}
    spec["parameters"] |= {"VMAX": 20, "KM": 4}
    posterior = pk.Posterior.from_draws(spec, RECORDS, DRAWS)
    regimens = [pk.Regimen(amount, start=24, every=12) for amount in AMOUNTS[:2]]
    comparison = pk.compare(posterior, regimens, "average in 3-8")
    expected = pk.compare(posterior, regimens, "latent at end > 1").table.peak
    monkeypatch.setattr(windows.WindowedBranch, "_walk_with_levels", None)
    assert list(comparison.table.peak) == list(expected)


@pytest.mark.parametrize("when", ["at steady state", "over 30-60", "over the course"])
def test_the_table_s_exposures_are_those_of_each_regimen_alone(when):
    posterior = posterior_of("oral", "C * (1 + 4 / (3 + C))")
    regimens = [pk.Regimen(x, start=24, every=every, count=4) for x, every in [(300, 12), (50, 8), (100, 12)]]
    table = pk.compare(posterior, regimens, f"peak > 9 {when}").table[EXPOSURE_COLUMNS]
    for regimen, row in zip(regimens, table.to_numpy(), strict=True):
        alone = pk.compare(posterior, [regimen], f"peak > 9 {when}").table[EXPOSURE_COLUMNS]
        assert row == pytest.approx(alone.to_numpy()[0], rel=1e-6, nan_ok=True)


@pytest.mark.parametrize(
    ("output", "target"),
    [
        ("C", "time within 3-7 > 40% over 0-24 from start"),
        ("C", "AUC24 in 90-200"),
        ("C * (1 + 4 / (3 + C))", "AUC24 in 90-200, P(latent at end > 9) <= 0.9"),
    ],
)
def test_a_subject_has_the_same_advice_in_a_batch(output, target):
    model = posterior_of("oral", output).model
    tables = [pd.DataFrame(RECORDS).assign(ID=number, WT=weight) for number, weight in [(1, 0.6), (2, 1.5)]]
    options = {"start": 24, "amounts": AMOUNTS, "intervals": [8, 12], "draws": 256, "seed": 1}
    together = pk.recommend_many(model, pd.concat(tables), target, **options)
    alone = pd.concat([pk.recommend_many(model, table, target, **options) for table in tables])
    pd.testing.assert_frame_equal(together, alone.reset_index(drop=True), rtol=1e-12, check_categorical=False)


def test_each_draw_s_own_lag_is_left_to_the_walk(monkeypatch):
    monkeypatch.setattr(kernels, "sweep", None)
    regimens = [pk.Regimen(amount, start=24, every=12) for amount in AMOUNTS]
    assert_same_as_walked(pk.compare(posterior_of("own lags"), regimens, "trough > 3", window=(30, 60)))


def test_draws_without_a_steady_state_are_left_to_the_walk():
    posterior = posterior_of("infused", draws={"CL": np.arange(COUNT) / 50} | DRAWS)
    regimens = [pk.Regimen(amount, start=24, every=12) for amount in AMOUNTS]
    assert_same_as_walked(comparison := pk.compare(posterior, regimens, "time above 5 > 50%"))
    assert comparison.choice.scores.unbounded == pytest.approx(1 / COUNT)


@pytest.mark.parametrize("window", ["over 0-24", "at steady state"])
@pytest.mark.parametrize("body", ["infused", "own lags"])
def test_attainment_over_mics_and_amounts_is_that_of_each_alone(body, window):
    regimens = {f"{amount}": pk.Regimen(amount, start=0, every=8, duration=2) for amount in (200, 150, 400)}
    options = {"patients": 1024, "seed": 1, "batch_size": 1024}
    simulate = partial(pk.simulate, posterior_of(body).model, {"covariates": {"WT": 1}}, **options)
    target = f"free 0.7 time above MIC >= 60% {window}, P(peak > 9) <= 0.5"
    table = simulate(regimens).attainment(target, mic=[1, 2, 3.5, 6]).table.set_index(["regimen", "mic"])
    for name, mic in zip([*regimens, "150"], [2, 3.5, 6, 1], strict=True):
        alone = simulate({name: regimens[name]}).attainment(target, mic=mic).table.iloc[0]
        for column in ("probability", "p_constraint1"):
            assert table.loc[(name, mic), column] == alone[column]


def test_doses_that_take_over_a_modelled_rate_do_not_scale():
    """At 50 mg/h a larger dose runs for longer, so its peak is less than in proportion."""
    model = {
        "structure": {"compartments": 1},
        "parameters": {"CL": 5, "V": 20, "RATE_central": 50},
        "error": {"additive": 1},
    }
    posterior = pk.fit(model, {"TIME": [0], "AMT": [100], "RATE": [-1]})
    amounts = np.array([100, 200, 400])
    table = pk.compare(posterior, [pk.Regimen(x, start=12, every=12) for x in amounts], "peak > 7").table
    peaks = 10 * np.expm1(-0.25 * amounts / 50) / np.expm1(-0.25 * 12)
    np.testing.assert_allclose(table["mean"], peaks, rtol=1e-9)


def test_a_brief_pulse_after_a_long_lag_is_in_every_repeat(monkeypatch):
    parameters = {"KA": "200 * exp(c)", "C": "gut + m / 1e9", "LAG_gut": 30.7}
    monkeypatch.setitem(BODIES, "pulses", BODIES["metabolite"] | {"parameters": parameters})
    regimens = [pk.Regimen(amount, start=24, every=24) for amount in AMOUNTS]
    assert_same_as_walked(pk.compare(posterior_of("pulses"), regimens, "peak in 100-400", window=(72, 96)))
