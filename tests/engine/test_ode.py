import numpy as np
import pandas as pd
import pytest
from cases import latent_at, one_compartment, random_effects
from oracle import solve
from scipy import stats

import pkpred as pk

nan = np.nan
TIMES = [0.3, 2, 11.9, 13, 30, 47, 80]
FOUR_DOSES = {"TIME": [0], "AMT": [150], "II": [12], "ADDL": [3]}
BOLUSES = [(12 * k, 0, 150) for k in range(4)]
SATURABLE = {"structure": {"compartments": 1, "absorption": True}, "error": {"proportional": 0.1}}


@pytest.mark.parametrize("rtol", [1e-4, 1e-6, 1e-9])
@pytest.mark.parametrize("clearance", [False, True])
def test_every_draw_of_a_saturable_model_meets_the_tolerance(rtol, clearance):
    typical = {"VMAX": 20, "KM": 5, "V": 50, "KA": 1, **({"CL": 2} if clearance else {})}
    generator = np.random.default_rng(1)
    draws = {name: value * np.exp(0.4 * generator.standard_normal(11)) for name, value in typical.items()}
    model = pk.Model.from_dict({**SATURABLE, "solver": {"rtol": rtol}})
    found = pk.forecast(pk.Posterior.from_draws(model, FOUR_DOSES, draws), TIMES).latent.draws()
    for i, row in enumerate(found):
        p = {"CL": 0} | {name: values[i] for name, values in draws.items()}

        def rates(t, x, p=p):
            c = x[1] / p["V"]
            return [-p["KA"] * x[0], p["KA"] * x[0] - p["CL"] * c - p["VMAX"] * c / (p["KM"] + c)]

        np.testing.assert_allclose(row, solve(rates, [0, 0], BOLUSES, TIMES)[:, 1] / p["V"], rtol=rtol)


def test_a_value_depends_neither_on_other_times_nor_on_other_draws():
    model = pk.Model.from_dict({**SATURABLE, "parameters": {"KM": 5, "V": 50, "KA": 1, "VMAX": 1}})
    many = pk.Posterior.from_draws(model, FOUR_DOSES, {"VMAX": [20, 3, 90], "LAG_depot": [0.5, 0, 3]})
    one = pk.Posterior.from_draws(model, FOUR_DOSES, {"VMAX": [20], "LAG_depot": [0.5]})
    together = pk.forecast(many, [17.25, *np.arange(100)]).latent.draws()[0, 0]
    assert together == pytest.approx(pk.forecast(one, 17.25).latent.draws()[0, 0], rel=1e-14)


def test_sorting_each_subjects_draws_by_effort_changes_no_value(monkeypatch):
    model = pk.Model.from_dict(
        {
            **SATURABLE,
            "random": {"names": ["eta"], "omega": [0.5]},
            "parameters": {"KM": 5, "V": 50, "KA": "exp(eta)", "VMAX": 30},
            "error": {"proportional": 0.1},
        }
    )
    records = {"ID": [1, 2, 3], "TIME": [0] * 3, "AMT": [100, 200, 50], "II": [12] * 3, "ADDL": [9, 1, 12]}
    by_effort = pk.forecast_many(model, records, [5, 130], seed=1)
    monkeypatch.setattr("pkpred.engine.simulation._WORTH_SORTING", np.inf)
    pd.testing.assert_frame_equal(by_effort, pk.forecast_many(model, records, [5, 130], seed=1), rtol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("kon", [0.1, 1e3, 1e6])
def test_stiff_target_mediated_disposition(kon):
    model = pk.Model.from_dict(
        {
            "parameters": {"KON": kon, "binding": "KON * drug * target - 0.05 * KON * bound"},
            "states": {"drug": 0, "target": "2 / 0.25", "bound": 0},
            "equations": {
                "drug": "-0.02 * drug - binding",
                "target": "2 - 0.25 * target - binding",
                "bound": "binding - 0.8 * bound",
            },
            "outputs": {"free": {"value": "drug"}, "target": {"value": "target"}},
        }
    )

    def rates(t, x):
        binding = kon * x[0] * x[1] - 0.05 * kon * x[2]
        return [-0.02 * x[0] - binding, 2 - 0.25 * x[1] - binding, binding - 0.8 * x[2]]

    times = [0.3, 11.9, 13, 60]
    expected = solve(rates, [0, 8, 0], [(0, 0, 30), (12, 0, 30)], times, "Radau")
    posterior = pk.fit(model, {"TIME": [0, 12], "AMT": [30, 30]})
    for state, output in enumerate(["free", "target"]):
        np.testing.assert_allclose(
            pk.forecast(posterior, times, output=output).latent.mean().value,
            expected[:, state],
            rtol=1e-6,
            atol=1e-14,
        )


def test_stiff_equations_that_depend_on_the_time():
    model = pk.Model.from_dict(
        {"states": {"x": 2}, "equations": {"x": "-1e7 * (x - 2 - sin(t)) + cos(t)"}, "concentration": "x"}
    )
    assert latent_at(model, {"TIME": [0], "AMT": [0]}, TIMES) == pytest.approx(2 + np.sin(TIMES), rel=1e-6)


def test_a_short_pulse_is_not_stepped_over():
    spec = {"states": {"x": 0}, "equations": {"x": "5 * (500 < t <= 500.01)"}, "concentration": "x"}
    assert latent_at(pk.Model.from_dict(spec), {"TIME": [0], "AMT": [0]}, 2000) == pytest.approx(
        0.05, rel=1e-9
    )


def test_a_built_in_structure_with_a_response_and_a_dose_into_it():
    tables = {"states": {"response": 10}, "equations": {"response": "2 * (1 - C / (3 + C)) - 0.2 * response"}}
    model = one_compartment(tables={**tables, "concentration": "response"}, CL="1 + t / 50")

    def rates(t, x):
        return [-(1 + t / 50) * x[0] / 10, 2 * (1 - x[0] / (30 + x[0])) - 0.2 * x[1]]

    expected = solve(rates, [0, 10], [(1, 0, 100), (20, 1, 4)], TIMES)[:, 1]
    assert latent_at(
        model, {"TIME": [1, 20], "AMT": [100, 4], "CMT": [1, "response"]}, TIMES
    ) == pytest.approx(expected, rel=1e-6)


def saturable(**more):
    return pk.Model.from_dict({**SATURABLE, "parameters": {"VMAX": 20, "KM": 5, "V": 50, "KA": 1, **more}})


@pytest.mark.parametrize("amount", [100, 230])
def test_a_nonlinear_steady_state_is_the_limit_of_many_doses(amount):
    model, dose = saturable(LAG_depot=1.5), {"TIME": [0], "AMT": [amount], "II": [12]}
    limit = latent_at(model, {**dose, "ADDL": [12_000]}, 144_000 + np.array([0, 1, 5]))
    assert latent_at(model, {**dose, "SS": [1]}, [0, 1, 5]) == pytest.approx(limit, rel=1e-5)


def test_a_constant_infusion_near_saturation():
    records = {"TIME": [0], "AMT": [0], "RATE": [19.5], "SS": [1], "EVID": [1], "CMT": [2]}
    assert latent_at(saturable(), records, 0) == pytest.approx(5 * 19.5 / 0.5, rel=1e-6)


def test_no_steady_state_gives_the_share_of_draws():
    records = {"TIME": [0], "AMT": [240], "II": [12], "SS": [1]}
    with pytest.raises(
        pk.SolverError, match=r"draw 2 \(VMAX = 19.9\).*no steady state.*VMAX.*2 of 5 draws \(40%\)"
    ):
        pk.forecast(pk.Posterior.from_draws(saturable(), records, {"VMAX": [30, 19.9, 21, 3, 50]}), 1)


def test_a_failed_solve_names_the_draw_and_its_parameters():
    spec = {"parameters": {"K": 0}, "states": {"x": 0}, "equations": {"x": "K * x**2"}, "concentration": "x"}
    posterior = pk.Posterior.from_draws(
        pk.Model.from_dict(spec), {"TIME": [0], "AMT": [1]}, {"K": [-1, 0.01, 0.5]}
    )
    with pytest.raises(
        pk.SolverError, match=r"draw 3 \(K = 0.5\): the equations could not be solved past 2 h"
    ):
        pk.forecast(posterior, 10)


def test_steady_states_of_a_nonlinear_model_do_not_add():
    with pytest.raises(pk.RecordsError, match="row 1: SS is 2"):
        latent_at(saturable(), {"TIME": [0], "AMT": [100], "II": [12], "SS": [2]}, 1)


def test_each_output_has_its_own_levels_and_error():
    outputs = {
        "parent": {"value": "C", "error": {"additive": 0.5}},
        "metabolite": {"value": "made / 5", "unit": "umol/L", "error": {"log": 0.1}},
    }
    spec = {"structure": {"compartments": 1}, "parameters": {"CL": "exp(eta)", "V": 10}, "outputs": outputs}
    model = pk.Model.from_dict(
        {**spec, **random_effects(eta=0.25), "states": {"made": 0}, "equations": {"made": "CL * C"}}
    )
    records = {
        "TIME": [0, 5, 5],
        "AMT": [100, 0, 0],
        "DV": [nan, 5, 11],
        "DVID": [nan, "parent", "Metabolite"],
    }
    eta = np.linspace(-3, 3, 2001)
    left = np.exp(-np.exp(eta) / 2)
    weights = (
        stats.norm.pdf(eta, 0, 0.5)
        * stats.norm.pdf(5, 10 * left, 0.5)
        * stats.norm.pdf(np.log(11 / (20 * (1 - left))), 0, 0.1)
    )
    posterior = pk.fit(model, records, seed=1)
    assert posterior.summary()["mean"]["eta"] == pytest.approx(np.average(eta, weights=weights), abs=1e-3)
    forecast = pk.forecast(posterior, 5, output="metabolite")
    assert forecast.measured.mean().value == pytest.approx(
        np.average(20 * (1 - left), weights=weights) * np.exp(0.005), rel=1e-3
    )
    assert set(forecast.summary().unit) == {"umol/L"}
    assert forecast.findings == ()
    with pytest.raises(pk.ModelError, match="choose output= from parent, metabolite"):
        pk.forecast(posterior, 5)
    with pytest.raises(pk.RecordsError, match="row 2: DVID is empty"):
        pk.fit(model, {**records, "DVID": [nan, nan, 2]})


def test_the_transit_example_is_a_gamma_input():
    found = pk.predict(
        pk.load_model("examples/transit"), {"TIME": [0, *TIMES], "AMT": [100] + [0] * 7}
    ).latent[1:]
    k, times = 5 / 60, np.array(TIMES)
    exact = (
        100
        / 60
        * np.exp(-k * times)
        * (1.5 / (1.5 - k)) ** 3
        * stats.gamma.cdf(times, 3, scale=1 / (1.5 - k))
    )
    np.testing.assert_allclose(found, exact, rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "output", "initial", "scale", "rates"),
    [
        (
            "metabolite",
            "metabolite",
            0,
            40,
            lambda t, x: [-1.2 * x[0], 1.2 * x[0] - 8 / 70 * x[1], 4.8 / 70 * x[1] - 3 / 40 * x[2]],
        ),
        (
            "turnover",
            "effect",
            100,
            1,
            lambda t, x: [-x[0], x[0] - 0.15 / 8 * x[1], 5 * 9.6 / (9.6 + x[1]) - 0.05 * x[2]],
        ),
    ],
)
def test_the_examples_with_two_outputs(name, output, initial, scale, rates):
    model = pk.load_model(f"examples/{name}")
    typical = pk.Posterior.from_draws(model, FOUR_DOSES, dict.fromkeys(model.random.names, 0))
    found = pk.forecast(typical, TIMES, output=output).latent.mean().value
    np.testing.assert_allclose(found, solve(rates, [0, 0, initial], BOLUSES, TIMES)[:, 2] / scale, rtol=1e-6)


ONE_DOSE, STEADY = {"TIME": [0], "AMT": [100]}, {"TIME": [0], "AMT": [100], "II": [12], "SS": [1]}


def beside_a_dose(initial, rate, value="u"):
    """A state u beside a dosed one, x, that decays at 1/h."""
    spec = {"states": {"x": 0, "u": initial}, "equations": {"x": "-x", "u": rate}, "concentration": value}
    return pk.Model.from_dict({**spec, "solver": {"method": "ode"}})


@pytest.mark.parametrize(
    ("pulse", "area"),
    [
        ("t - 48 * floor(t / 48) > 44", 20),
        ("0 < t - 100 < 0.5", 0.5),
        ("4 < t / 24 < 4.1", 2.4),
        ("abs(t - 100) < 0.5", 1),
        ("sin(2 * pi * t / 24) > 0.999", 240 * np.arccos(0.999) / np.pi),
        ("(t - 100)**2 < 0.01", 0.2),
        ("exp(-(t - 100)**2 * 25)", np.pi**0.5 / 5),
    ],
)
def test_no_pulse_in_time_is_stepped_over(pulse, area):
    assert latent_at(beside_a_dose(0, pulse), ONE_DOSE, 240) == pytest.approx(
        area, rel=1e-4 if "sin" in pulse else 1e-6
    )


@pytest.mark.parametrize("method", ["auto", "ode"])
@pytest.mark.parametrize(
    ("output", "above"), [("1 + cos(2 * pi * t / 24)", 32), ("2 * (t - 24 * floor(t / 24) > 12)", 48)]
)
def test_exposure_of_an_output_that_follows_the_clock(method, output, above):
    model = one_compartment(
        CL=1e-3, tables={"concentration": f"1e-12 * C + {output}", "solver": {"method": method}}
    )
    found = pk.exposure(pk.fit(model, ONE_DOSE), 0, 96)
    measures = [float(each.mean()) for each in (found.auc, found.peak, found.trough, found.time_above(1.5))]
    assert measures == pytest.approx([96, 2, 0, above], abs=1e-4)


def test_a_steady_state_is_the_one_that_dosing_reaches():
    model = beside_a_dose(1, "0.02 * u * (1 - u / 1000) - 1e-3 * x * u")
    limit = latent_at(model, {**ONE_DOSE, "II": [12], "ADDL": [400]}, 4800)
    assert latent_at(model, STEADY, 0) == pytest.approx(limit, rel=1e-5) and limit > 500
    with pytest.raises(pk.SolverError, match="no steady state"):
        latent_at(beside_a_dose(10, "0.02 * u - 1e-3 * x * u"), STEADY, 0)


def test_a_conserved_total_stays_at_steady_state():
    equations = {"x": "-0.1 * x", "r": "0.001 * b - 1e-5 * x * r", "b": "1e-5 * x * r - 0.001 * b"}
    model = pk.Model.from_dict(
        {"states": {"x": 0, "r": 10, "b": 0}, "equations": equations, "concentration": "r + b"}
    )
    assert latent_at(model, STEADY, 0) == pytest.approx(10, rel=1e-5)


def test_a_fractional_power_outlives_the_washout():
    model = beside_a_dose(100, "10 * (1 - x**0.7 / (1 + x**0.7)) - 0.1 * u", "u + sqrt(x)")
    assert latent_at(model, ONE_DOSE, [500, 5000]) == pytest.approx(100, rel=1e-6)


def test_states_on_different_scales():
    assert latent_at(beside_a_dose(1e6, "(-1 if t < 40 else 1) * u"), ONE_DOSE, 80) == pytest.approx(
        1e6, rel=1e-5
    )
    assert latent_at(beside_a_dose(1e-9, "1e-12 - 9 * u"), {"TIME": [0], "AMT": [1e9]}, 0.5) == pytest.approx(
        1e-12 / 9 + (1e-9 - 1e-12 / 9) * np.exp(-4.5), rel=1e-6, abs=0
    )


@pytest.mark.parametrize("method", ["auto", "ode"])
@pytest.mark.parametrize("length", [5, 12])
def test_an_infusion_into_an_empty_chain(length, method):
    equations = {f"x{i}": f"x{i - 1} - x{i}" if i else "-x0" for i in range(length)}
    model = pk.Model.from_dict(
        {
            "states": dict.fromkeys(equations, 0),
            "equations": equations,
            "concentration": f"x{length - 1}",
            "solver": {"method": method},
        }
    )
    exact = 100 * (stats.gamma.cdf(9, length) - stats.gamma.cdf(8, length))
    assert latent_at(model, {**ONE_DOSE, "DUR": [1]}, 9) == pytest.approx(exact, rel=1e-6)


@pytest.mark.parametrize(
    ("rate", "exact"), [("max(t - 5, 0)", 8), ("t**3.5", 9**4.5 / 4.5), ("max(t - 5, 0)**0.5", 16 / 3)]
)
def test_an_input_that_starts_from_nothing(rate, exact):
    assert latent_at(beside_a_dose(0, rate), {"TIME": [0], "AMT": [0]}, 9) == pytest.approx(exact, rel=1e-6)


def test_a_steady_state_needs_equations_that_repeat_with_the_interval():
    model = one_compartment(CL="0.5 * (1 + 0.8 * sin(2 * pi * t / 24))")
    limit = latent_at(model, {**ONE_DOSE, "II": [24], "ADDL": [50]}, 1200)
    assert latent_at(model, {**STEADY, "II": [24]}, 0) == pytest.approx(limit, rel=1e-6)
    with pytest.raises(pk.SolverError, match="do not repeat with the dosing interval"):
        latent_at(model, STEADY, 0)


@pytest.mark.parametrize(
    "prior", [{"support": {"names": ["K"], "points": [-1, 0.5]}}, random_effects(K=0.01)]
)
def test_a_failed_solve_in_a_fit_is_an_error(prior):
    spec = {
        "states": {"x": 0},
        "equations": {"x": "K * x**2"},
        "concentration": "x",
        "error": {"additive": 1},
    }
    with pytest.raises(pk.SolverError, match=r"\(K = .*could not be solved"):
        pk.fit(
            pk.Model.from_dict({**spec, **prior}), {"TIME": [0, 10], "AMT": [1, 0], "DV": [nan, 1]}, seed=1
        )


@pytest.mark.parametrize("stiff", [False, True])
@pytest.mark.parametrize(
    ("pulse", "area"),
    [
        ("1 if 10 < C < 11 else 0", np.log(1.1)),
        ("10 <= C <= 10.001", np.log(1.0001)),
        ("abs(C - 10.5) < 0.5", np.log(1.1)),
        ("(C - 10.5)**2 < 0.01", np.log(10.6 / 10.4)),
        ("max(0, (C - 10) * (11 - C))", 10.5 - 110 * np.log(1.1)),
        ("floor(C) == 10", np.log(1.1)),
        ("max(0, 0.1 - abs(C - 10))", 10.1 * np.log(1.01) + 9.9 * np.log(0.99)),
    ],
)
def test_a_narrow_switch_on_a_state_is_located_in_every_draw(pulse, area, stiff):
    equations = {"x": pulse, **({"fast": "1e5 * (C - fast)"} if stiff else {})}
    tables = {"states": dict.fromkeys(equations, 0), "equations": equations, "concentration": "x"}
    clearance = 4 * np.exp(0.3 * np.random.default_rng(1).standard_normal(200))
    model = one_compartment(V=50, tables=tables)
    posterior = pk.Posterior.from_draws(model, {"TIME": [0], "AMT": [1000]}, {"CL": clearance})
    found = pk.forecast(posterior, 100).latent.draws()[:, 0]
    assert found == pytest.approx(area * 50 / clearance, rel=2e-5, abs=2e-7)  # of switches near 8 h


def test_a_switch_that_acts_on_its_own_state():
    spec = {"states": {"x": 0}, "equations": {"x": "-8 if x > 20 else -0.1 * x"}, "concentration": "x"}
    assert latent_at(pk.Model.from_dict(spec), ONE_DOSE, [5, 20]) == pytest.approx([60, 20 / np.e], rel=1e-6)
    emptying = pk.Model.from_dict({**spec, "equations": {"x": "-8 * (x > 0)"}})
    assert latent_at(emptying, ONE_DOSE, [5, 20]) == pytest.approx([60, 0], abs=1e-6)


@pytest.mark.parametrize("excess", ["max(0, r - 10)", "(r - 10 if r > 10 else 0)"])
def test_a_state_may_come_to_rest_on_a_threshold(excess):
    equations = {"g": "-g", "r": "100 * (10 - r) + g", "x": f"{excess} - 0.01 * x"}
    spec = {"states": {"g": 0, "r": 10, "x": 0}, "equations": equations, "concentration": "x"}
    found = latent_at(pk.Model.from_dict(spec), ONE_DOSE, [48, 20_000])
    assert found == pytest.approx([100 * np.exp(-0.48) / (0.99 * 99.99), 0], abs=2e-5)


def test_a_switch_that_never_rests_is_an_error():
    spec = {"states": {"x": 0}, "equations": {"x": "5 * (x < 50) - 0.05 * x"}, "concentration": "x"}
    with pytest.raises(pk.SolverError, match="switch back and forth"):
        latent_at(pk.Model.from_dict(spec), ONE_DOSE, 48)


def accumulating():
    return pk.Model.from_dict(
        {
            "structure": {"compartments": 1},
            **random_effects(eta=0.01),
            "parameters": {"CL": "2 * exp(eta)", "V": 30},
            "states": {"auc": 0, "moment": 0},
            "equations": {"auc": "C", "moment": "auc"},
            "outputs": {"level": {"value": "C", "error": {"additive": 0.3}}, "total": {"value": "auc"}},
        }
    )


def test_a_steady_state_ignores_states_that_the_output_does_not_rest_on():
    posterior = pk.Posterior.from_draws(accumulating(), STEADY, {"eta": [0]})
    assert pk.forecast(posterior, 6, output="level").latent.mean().value == pytest.approx(4.0576, abs=5e-5)
    with pytest.raises(pk.SolverError, match="the state auc does not settle"):
        pk.forecast(posterior, 6, output="total")


def test_advice_beside_a_state_that_only_accumulates():
    posterior = pk.fit(accumulating(), ONE_DOSE, seed=1)
    advice = pk.recommend(
        posterior, "AUC24 in 80-120", amounts=[100, 200, 300], intervals=24, start=24, output="level"
    )
    assert advice.regimen.amount == 200
    assert advice.probability.value == pytest.approx(0.953, abs=0.005)


@pytest.mark.parametrize("method", ["auto", "ode"])
@pytest.mark.parametrize("name", ["KA", "CL"])
def test_no_steady_state_names_its_true_cause(method, name):
    parameters = {"CL": 2, "V": 30, "Q": 3, "VP": 40, "Q2": 1, "VP2": 90, "KA": 1, name: 0}
    spec = {"structure": {"compartments": 3, "absorption": True}, "solver": {"method": method}}
    posterior = pk.fit(pk.Model.from_dict({**spec, "parameters": parameters}), STEADY)
    with pytest.raises(pk.SolverError, match=f"no steady state at 0 h: {name} is 0"):
        pk.exposure(posterior, 0, 12).auc.mean()
