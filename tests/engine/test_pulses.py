"""No solver passes over a narrow pulse in time, whatever shapes it. The reference is solve_ivp with small steps."""

import os
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from scipy import integrate, special

import pkpred as pk

FUNCTIONS = {
    **{name: getattr(np, name) for name in ("exp", "log", "sqrt", "sin", "cos", "tanh", "abs")},
    "normal_cdf": special.ndtr,
    "max": max,
    "min": min,
}
# Each is about W wide and lies at the time M. U stands for the distance from there, in widths.
SHAPES = [
    "1 / (1 + abs(U))**4",
    "1 / (1 + U**4)",
    "1 / (1 + U**2)**3",
    "(1 + U**2)**-2.5",
    "exp(-3 * log(1 + U**2))",
    "2**(-U**2)",
    "max(0, 1 - abs(U))",
    "max(0, 1 - U**2)**1.5",
    "tanh(U + 1) - tanh(U - 1)",
    "normal_cdf(U + 1) - normal_cdf(U - 1)",
    "normal_cdf(1 - U**2)",
    "1 / (exp(min(U, 300)) + exp(min(-U, 300)))",
    "sqrt((U - 1)**2 + 0.01) + sqrt((U + 1)**2 + 0.01) - 2 * sqrt(U**2 + 0.01)",
    "1 / (1 + (M / t)**(M / W)) / (1 + (t / (M + W))**(M / W))",
    "exp(-(t / (M + W))**(M / W)) - exp(-(t / M)**(M / W))",
    "sin(t / M * 1.5708)**2 * abs(sin(t / M * 1.5708))**((M / W)**2) * (t < 2 * M)",
    "M**3 < t**3 < (M + W)**3",
    "(t / M)**3 * exp(3 - 3 * t / M) > 1 - (W / M)**2",
    "(sqrt(M / 2 - t) > 1e3 if t < M / 2 else 0) + (M < t < M + W)",
]
END = 100.0


def with_pulse(shape):
    return shape.replace("U", "((t - M) / W)")


def reference(shape, middle, width, rate):
    """Return the amount at END, from steps that are short near the pulse and lengthen away from it."""
    code = compile(with_pulse(shape), "shape", "eval")

    def slope(time, amount):
        pulse = eval(code, FUNCTIONS, {"t": np.float64(time), "M": middle, "W": width})
        return rate(float(pulse) / width, amount)

    offsets = width * np.array([0, 1, 3, 10, 30, 100, 1000])
    edges = np.unique(np.clip([0, *(middle - offsets), *(middle + offsets), END], 1e-300, END))
    amount = [10.0]
    with np.errstate(all="ignore"):
        for span in pairwise(edges):
            steps = {"max_step": (span[1] - span[0]) / 3, "rtol": 1e-11, "atol": 1e-12}
            amount = integrate.solve_ivp(slope, span, amount, method="DOP853", **steps).y[:, -1]
    return amount[0]


def amount_at_end(equation, middle, width, method="auto"):
    model = {
        "parameters": {"M": middle, "W": width},
        "states": {"x": 10},
        "equations": {"x": with_pulse(equation)},
        "concentration": "x",
        "solver": {"method": method},
    }
    return pk.predict(model, {"TIME": [0, END], "EVID": [2, 2]}).latent.iloc[-1]


@pytest.mark.parametrize("shape", SHAPES)
@settings(max_examples=int(os.environ.get("PKPRED_EXAMPLES", 1)))
@given(st.floats(0, 1), st.floats(0, 1))
def test_a_pulse_in_an_input_is_delivered(shape, lateness, breadth):
    middle = 37.3 + 50 * lateness if lateness < 0.5 else 0.7 * lateness
    width = middle * 1e-4 * 100**breadth
    expected = reference(shape, middle, width, lambda pulse, x: 1 + pulse - 0.01 * x)
    for method in ("auto", "ode"):
        amount = amount_at_end(f"1 + ({shape}) / W - 0.01 * x", middle, width, method)
        assert amount == pytest.approx(expected, rel=1e-6), method


def test_a_corner_between_values_that_coincide_does_not_hold_the_steps_back():
    amount = amount_at_end("max(M * t * exp(-t / 9), W * t * exp(-t / 9))", 0.3, 0.3)
    assert amount == pytest.approx(10 + 0.3 * 81 * special.gammainc(2, END / 9), rel=1e-6)


def test_a_pulse_in_a_rate_is_not_passed_over():
    expected = reference("1 / (1 + U**4)", 61.7, 1e-3, lambda pulse, x: -pulse * x)
    assert amount_at_end("-x / W / (1 + U**4)", 61.7, 1e-3) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("method", ["auto", "ode"])
def test_a_pulse_just_after_a_dose_is_delivered(method):
    model = {
        "states": {"store": 0, "x": 1},
        "equations": {"store": "0", "x": "dose * 4e5 * exp(-5 * log(1 + 1e5 * tad))"},
        "concentration": "x",
        "solver": {"method": method},
    }
    rows = {"TIME": [0, 24], "AMT": [1, 0], "EVID": [1, 2]}
    assert pk.predict(model, rows).latent.iloc[-1] == pytest.approx(2, rel=1e-6)


@pytest.mark.parametrize("shape", ["U**2 < 1", "X**2 > 12", "1 / (1 + U**4)", "exp(-U**2)"])
@pytest.mark.parametrize(
    ("equation", "rate"),
    [
        ("1 + PULSE - 0.01 * x", lambda pulse, x: 1 + pulse - 0.01 * x),
        ("-(0.01 + 0.1 * PULSE) * x", lambda pulse, x: -(0.01 + 0.1 * pulse) * x),
    ],
    ids=["input", "rate"],
)
def test_a_pulse_or_a_switch_in_an_interpolated_covariate_is_met(shape, equation, rate):
    """The covariate rises from 0 to 6 in 30 h, and passes the pulse in about a minute."""
    shape = shape.replace("U", "((X - 3.46) / 0.002)")
    model = {
        "covariate_carry": "linear",
        "covariates": {"X": {}},
        "states": {"x": 10},
        "equations": {"x": equation.replace("PULSE", f"({shape})")},
        "concentration": "x",
    }

    def slope(time, amount):
        return rate(eval(shape, FUNCTIONS, {"X": time / 5}), amount)

    expected = [10.0]
    for span in pairwise([0, 17.2, 17.29, 17.31, 5 * 12**0.5, 17.4, 30]):
        expected = integrate.solve_ivp(slope, span, expected, rtol=1e-11, atol=1e-13).y[:, -1]
    latent = pk.predict(model, {"TIME": [0, 30], "AMT": 0, "EVID": 2, "X": [0, 6]})["latent"]
    assert latent.iloc[-1] == pytest.approx(expected[0], rel=1e-6)
