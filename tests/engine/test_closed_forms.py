import numpy as np
import pytest
from cases import latent_at, one_compartment
from hypothesis import given, settings, strategies as st
from oracle import dose_response, expm, rate_matrix, steady_response

import pkpred as pk


def log_uniform(low, high):
    return st.floats(np.log(low), np.log(high)).map(np.exp)


@st.composite
def kinetics(draw, compartments, oral):
    p = {"CL": draw(log_uniform(0.3, 30)), "V": draw(log_uniform(5, 100))}
    gap = draw(st.sampled_from([0, 1e-14, -1e-11, 1e-8, -1e-5, 1e-2]))
    tied = draw(st.booleans())
    for q, vp in (("Q", "VP"), ("Q2", "VP2"))[: compartments - 1]:
        p[q] = draw(log_uniform(1e-7, 1e-3) if tied and draw(st.booleans()) else log_uniform(0.1, 50))
        p[vp] = p[q] * p["V"] / p["CL"] * (1 + gap) if tied else draw(log_uniform(5, 300))
    if oral:
        rates = [rate for rate in -np.linalg.eigvals(rate_matrix(p)).real if rate > 1e-3]
        near = rates and draw(st.booleans())
        p["KA"] = draw(st.sampled_from(rates)) * (1 + gap) if near else draw(log_uniform(0.05, 10))
    for state in ("depot", "central")[not oral :]:
        p[f"F_{state}"] = draw(st.floats(0.2, 1.2))
        p[f"LAG_{state}"] = draw(st.sampled_from([0.0, 0.37, 2.9, 15.13]))
        p[f"DUR_{state}"], p[f"RATE_{state}"] = draw(log_uniform(0.1, 30)), draw(log_uniform(4, 400))
    return p


@st.composite
def problems(draw):
    compartments, oral = draw(st.integers(1, 3)), draw(st.booleans())
    dose = st.fixed_dictionaries(
        {
            "TIME": st.integers(0, 48),
            "AMT": st.floats(10, 200),
            "RATE": st.sampled_from([0, 0, 7.0, 100.0, -1, -2]),
            "CMT": st.sampled_from(["depot", "central"][not oral :]),
            "II": st.sampled_from([6, 12, 24]),
            "ADDL": st.integers(1, 4),
            "SS": st.sampled_from([0, 0, 1, 2]),
        }
    )
    doses = sorted(
        draw(st.lists(dose, min_size=1, max_size=3, unique_by=lambda d: d["TIME"])), key=lambda d: d["TIME"]
    )
    times = np.array(draw(st.lists(st.integers(0, 900), min_size=1, max_size=5))) / 10 + 0.013
    return (
        compartments,
        oral,
        draw(st.lists(kinetics(compartments, oral), min_size=1, max_size=3)),
        doses,
        times,
    )


def superposed(p, doses, time):
    matrix, amounts = rate_matrix(p), np.zeros(4)
    for dose in doses:
        if dose["TIME"] > time:
            break
        name, state = dose["CMT"], ["depot", "central"].index(dose["CMT"])
        amount, since = dose["AMT"] * p[f"F_{name}"], time - dose["TIME"] - p[f"LAG_{name}"]
        rate = p[f"RATE_{name}"] if dose["RATE"] == -1 else dose["RATE"]
        duration = p[f"DUR_{name}"] if rate == -2 else amount / rate if rate else 0
        amounts *= dose["SS"] != 1
        if dose["SS"]:
            amounts += steady_response(matrix, state, amount, duration, since + dose["II"], dose["II"])
        for k in range(dose["ADDL"] + 1):
            amounts += dose_response(matrix, state, amount, duration, since - k * dose["II"])
    return amounts[1] / p["V"]


def check(problem, solver, rtol, floor):
    compartments, oral, draws, doses, times = problem
    model = pk.Model.from_dict(
        {"structure": {"compartments": compartments, "absorption": oral}, "solver": solver}
    )
    records = pk.read_records({name: [dose[name] for dose in doses] for name in doses[0]}, overlap="add")
    posterior = pk.Posterior.from_draws(model, records, {name: [p[name] for p in draws] for name in draws[0]})
    expected = [[superposed(p, doses, time) for time in times] for p in draws]
    np.testing.assert_allclose(pk.forecast(posterior, times).latent.draws(), expected, rtol=rtol, atol=floor)


@pytest.mark.slow
@settings(max_examples=250)
@given(problems())
def test_closed_forms_match_the_matrix_exponential(problem):
    check(problem, {}, 1e-9, 1e-13)


@pytest.mark.slow
@settings(max_examples=100)
@given(problems())
def test_the_integrator_matches_the_matrix_exponential(problem):
    check(problem, {"method": "ode"}, 1e-6, 1e-9)


@pytest.mark.parametrize("gap", [0, *(sign * 10.0**-k for k in range(2, 15) for sign in (1, -1))])
def test_absorption_as_fast_as_elimination(gap):
    ka = 0.1 + gap
    exact = 10 * ka * np.exp(-1) * (-np.expm1(-(ka - 0.1) * 10) / (ka - 0.1) if gap else 10)
    found = latent_at(one_compartment(oral=True, KA=ka), {"TIME": [0], "AMT": [100]}, 10)
    assert found == pytest.approx(exact, rel=1e-13)
    assert abs(gap) > 1e-6 or found == pytest.approx(3.6788, abs=5e-5)


@pytest.mark.parametrize("compartments", [1, 2, 3])
def test_a_change_of_covariates_keeps_the_amounts(compartments):
    base = dict(
        list({"CL": 3, "V": 20, "Q": 5, "VP": 50, "Q2": 0.7, "VP2": 90}.items())[: 2 * compartments], KA=0.8
    )
    powers = {"CL": 0.75, "V": 1, "Q": 0.5, "VP": -0.3, "Q2": 2, "VP2": 1.5, "KA": -1}
    model = pk.Model.from_dict(
        {
            "structure": {"compartments": compartments, "absorption": True},
            "covariates": {"X": {}},
            "parameters": {name: f"{value} * X**{powers[name]}" for name, value in base.items()},
        }
    )
    changed = {name: value * 1.7 ** powers[name] for name, value in base.items()}
    amounts = expm(rate_matrix(changed) * 9) @ dose_response(rate_matrix(base), 0, 100, 0, 3)
    found = latent_at(model, {"TIME": [0, 3], "AMT": [100, 0], "X": [1, 1.7]}, 12)
    assert found == pytest.approx(amounts[1] / changed["V"], rel=1e-12)


def test_no_clearance_and_no_flow_are_limits_not_errors():
    model = pk.Model.from_dict(
        {
            "structure": {"compartments": 3},
            "parameters": {"CL": 0, "V": 10, "Q": 0, "VP": 5, "Q2": 0, "VP2": 5},
        }
    )
    assert latent_at(model, {"TIME": [0], "AMT": [100], "RATE": [10]}, [5, 500]) == pytest.approx(
        [5, 10], rel=1e-13
    )
    with pytest.raises(pk.SolverError, match="no steady state"):
        latent_at(model, {"TIME": [0], "AMT": [100], "II": [12], "SS": [1]}, 5)


def test_a_very_slow_terminal_phase_keeps_its_digits():
    p = {"CL": 1e-6, "V": 1.0, "Q": 1e4, "VP": 1e3}
    model = pk.Model.from_dict({"structure": {"compartments": 2}, "parameters": p})
    early, late = latent_at(model, {"TIME": [0], "AMT": [1]}, [1e8, 1e9])
    trace, determinant = 1e-6 + 1e4 + 10, 1e-6 * 10
    slow = 2 * determinant / (trace + np.sqrt(trace**2 - 4 * determinant))
    assert np.log(early / late) / 9e8 == pytest.approx(slow, rel=1e-12)
