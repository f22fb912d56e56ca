"""The integrator meets rtol in the output of any nonlinear model, down to a millionth of the peak."""

import numpy as np
import pytest
from cases import latent_at
from hypothesis import given, settings, strategies as st
from oracle import solve
from scipy import integrate, optimize

import pkpred as pk

MODELS = {
    "transit to a saturable compartment": {
        "a": "-2 * p * a",
        "b": "2 * p * (a - b)",
        "c": "2 * p * (b - c)",
        "x": "2 * p * c - 30 * q * x / (40 * r + x)",
    },
    "absorption that limits the tail": {"a": "-0.1 * p * a", "x": "0.1 * p * a - 300 * q * x / (40 * r + x)"},
    "a deep compartment": {
        "x": "0.05 * p * a - 0.01 * r * x - 90 * q * x / (40 + x)",
        "a": "0.01 * r * x - 0.05 * p * a",
    },
    "a metabolite": {"a": "-20 * p * a / (30 * r + a)", "x": "20 * p * a / (30 * r + a) - 0.3 * q * x"},
    "second-order elimination": {"x": "-0.01 * p * q * r * x**2"},
    "a depot in other units, and a fast one": {
        "a": "-8 * p * a",
        "x": "0.1 * p * a - 0.3 * q * x / (3 * r + x)",
    },
    "growth that feeds a sink": {"a": "0.005 * p * a", "x": "0.1 * a - q * x - 0.05 * r * x**2"},
    "stiff binding": {
        "x": "-0.2 * p * x - 300 * q * (x * (a + 5) - 0.1 * b)",
        "a": "-0.3 * a - 300 * q * (x * (a + 5) - 0.1 * b)",
        "b": "300 * q * (x * (a + 5) - 0.1 * b) - 0.1 * r * b",
    },
    "stiff exchange": {"x": "1e4 * p * (a - x)", "a": "1e4 * p * (x - a) - 30 * q * a / (40 * r + a)"},
}
ONE_DOSE = {"TIME": [0], "AMT": [100]}
FACTOR = st.floats(-1, 1).map(np.exp)


def model_of(equations, parameters, **solver):
    spec = {"states": dict.fromkeys(equations, 0), "equations": equations, "concentration": "x"}
    return pk.Model.from_dict({**spec, "parameters": parameters, "solver": solver})


def by_scipy(equations, parameters, times):
    """The state x after ONE_DOSE."""
    code = compile(", ".join(equations.values()), "equations", "eval")
    return integrate.solve_ivp(
        lambda t, y: eval(code, parameters | dict(zip(equations, y, strict=True))),
        (0, times[-1]),
        100 * np.eye(len(equations))[0],
        "LSODA",
        times,
        rtol=1e-12,
        atol=1e-18,
    ).y[list(equations).index("x")]


@pytest.mark.parametrize("name", MODELS)
@settings(max_examples=4)
@given(st.fixed_dictionaries(dict.fromkeys("pqr", FACTOR)), st.sampled_from([1e-4, 1e-6, 1e-7]))
def test_the_tolerance_is_met_down_the_tail(name, parameters, rtol):
    equations, times = MODELS[name], np.geomspace(0.2, 600, 120)
    expected = by_scipy(equations, parameters, times)
    posterior = pk.fit(model_of(equations, parameters, rtol=rtol), ONE_DOSE)
    found, seen = pk.forecast(posterior, times).latent.draws()[0], expected > 1e-6 * expected.max()
    np.testing.assert_allclose(found[seen], expected[seen], rtol=rtol)


@pytest.mark.parametrize("absorbed", ["p * a", "transit(3, 2 / p)"])
def test_each_draw_keeps_its_own_steady_state_among_easier_and_harder_ones(absorbed):
    equations = {"a": "-p * a", "x": f"{absorbed} - q * x / (200 + x)"}
    model, dose = model_of(equations, {"p": 1, "q": 20}), {"TIME": [0], "AMT": [100], "II": [12]}
    dose["CMT"] = ["x" if "transit" in absorbed else "a"]
    generator = np.random.default_rng(1)
    draws = {"p": generator.uniform(0.3, 2, 37), "q": 13 + generator.lognormal(2, 2, 37)}
    draws[f"LAG_{dose['CMT'][0]}"] = generator.uniform(0, 3, 37)
    steady = pk.forecast(pk.Posterior.from_draws(model, dose | {"SS": [1]}, draws), [1, 7])
    model = model_of(equations, {"p": 1, "q": 20}, rtol=1e-8)
    limit = pk.forecast(pk.Posterior.from_draws(model, dose | {"ADDL": [140]}, draws), [1681, 1687])
    np.testing.assert_allclose(steady.latent.draws(), limit.latent.draws(), rtol=1e-5)


@pytest.mark.parametrize("name", ["a deep compartment", "a metabolite", "stiff exchange"])
def test_the_worst_of_many_draws_meets_the_tolerance(name):
    """The draws are found against a tighter solve of our own, and then held against SciPy's."""
    equations, times = MODELS[name], np.geomspace(0.2, 100, 150)
    draws = dict(zip("pqr", np.exp(np.random.default_rng(0).uniform(-1, 1, (3, 1000))), strict=True))
    found, tight = (
        pk.forecast(pk.Posterior.from_draws(model, ONE_DOSE, draws), times).latent.draws()
        for model in (model_of(equations, dict.fromkeys("pqr", 1), rtol=rtol) for rtol in (1e-6, 1e-9))
    )
    seen = tight > 1e-6 * tight.max(axis=1, keepdims=True)
    worst = (seen * np.abs(found - tight) / np.maximum(tight, 1e-20)).max(axis=1).argmax()
    expected = by_scipy(equations, {name: values[worst] for name, values in draws.items()}, times)
    np.testing.assert_allclose(found[worst, seen[worst]], expected[seen[worst]], rtol=1e-6)


def test_a_stiff_model_is_solved_at_a_very_tight_tolerance():
    equations, parameters, times = (
        MODELS["stiff binding"],
        {"p": 2.3, "q": 2, "r": 1.3},
        np.array([5, 20, 600]),
    )
    found = latent_at(model_of(equations, parameters, rtol=1e-11), ONE_DOSE, times)
    np.testing.assert_allclose(found[:2], by_scipy(equations, parameters, times)[:2], rtol=1e-9)


def test_a_stiff_model_whose_rows_must_be_exchanged():
    """The second state is in units so small that the first pivot is never the diagonal's."""
    equations = {"x": "1e4 * (a / 1e6 - x)", "a": "1e10 * (x - a / 1e6) - 30 * a / (40 + a / 1e6)"}
    times = np.array([0.5, 3, 9])
    expected = by_scipy(MODELS["stiff exchange"], dict.fromkeys("pqr", 1), times)
    np.testing.assert_allclose(latent_at(model_of(equations, {}), ONE_DOSE, times), expected, rtol=1e-6)


@pytest.mark.parametrize("through_gut", [False, True])
def test_errors_in_a_transit_do_not_add_up_near_saturation(through_gut):
    """The same input by a chain of compartments keeps its mass exactly, and so does not drift."""
    rest = (
        {"g": "{} - g", "x": "g - 8.5 * x / (200 + x)"} if through_gut else {"x": "{} - 8.5 * x / (200 + x)"}
    )
    chain = {"c0": "-2 * c0", **{f"c{i}": f"2 * (c{i - 1} - c{i})" for i in (1, 2, 3)}}
    records = {**ONE_DOSE, "II": [12], "ADDL": [999]}
    found, expected = (
        latent_at(
            model_of(lead | {k: v.format(inflow) for k, v in rest.items()}, {}, rtol=rtol), records, 11_999
        )
        for lead, inflow, rtol in (({}, "transit(3, 2)", 1e-6), (chain, "2 * c3", 1e-9))
    )
    assert found == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("rate", [0.002, 0.5, 40])
@pytest.mark.parametrize("duration", [0, 3])
def test_a_steady_state_behind_a_slow_or_a_fast_depot_meets_the_tolerance(rate, duration):
    """The fixed point of SciPy's interval, beside a baseline that dwarfs the dose."""
    equations = {"a": f"-{rate} * a", "x": f"500 + {rate} * a - 1000 * x / (1e4 + x)"}

    def interval(state):
        def rates(t, y, inflow):
            return [inflow - rate * y[0], 500 + rate * y[0] - 1000 * y[1] / (1e4 + y[1])]

        if duration:
            state = solve(lambda t, y: rates(t, y, 100 / duration), state, [], [duration])[0]
        boluses = [] if duration else [(0, 0, 100)]
        return solve(lambda t, y: rates(t, y, 0), state, boluses, [12 - duration])[0]

    expected = optimize.fsolve(lambda y: interval(y) - y, [100, 1e4], xtol=1e-10)[1]
    records = {**ONE_DOSE, "II": [12], "SS": [1], "DUR": [duration]}
    assert latent_at(model_of(equations, {}), records, 12) == pytest.approx(expected, rel=1e-6)
