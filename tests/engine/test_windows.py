"""Exposure of any output over any window, against dense grids."""

import numpy as np
import pytest
from cases import one_compartment
from hypothesis import given, settings, strategies as st
from oracle import rate_matrix
from scipy import special

import pkpred as pk

METHODS = ["auto", "ode"]
# Each is read both by pkpred and by Python; A is a concentration that the curve reaches, and G a steepness.
OUTPUTS = [
    "C",
    "100 * C**G / (A**G + C**G)",
    "100 - 80 * C**G / (A**G + C**G)",
    "C * exp(-C / A)",
    "exp(-G * (C / A - 1)**2)",
    "sqrt(C) + A * sin(t / 3)",
    "1 + (C > A) * (C < 1.05 * A)",
]


def measures(model, records, start, end, threshold):
    found = pk.exposure(pk.fit(model, records), start, end)
    return [float(each.mean()) for each in (found.auc, found.peak, found.trough, found.time_above(threshold))]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("end", [12, 672, 1e5])
def test_a_steep_output_over_a_long_window(method, end):
    tables = {"concentration": "100 * C**4 / (5**4 + C**4)", "solver": {"method": method}}
    model = one_compartment(oral=True, CL=40, V=50, KA=2, tables=tables)
    _, peak, _, above = measures(model, {"TIME": [0], "AMT": [1000]}, 0, end, 50)
    assert (peak, above) == pytest.approx((95.696, 2.133), abs=6e-4)


def test_a_slow_depot_keeps_its_digits():
    model = one_compartment(oral=True, KA=0)
    records = {"TIME": [0, 0], "AMT": [100, 100], "DUR": [4, 0], "CMT": [1, 2]}
    assert measures(model, records, 0, 7, 1)[0] == pytest.approx(100 * (1 - np.exp(-0.7)))


def dense_curve(parameters, doses, start, end):
    """Times in a window, crowded after each dose, and the concentrations there by eigenvectors."""
    rates, vectors = np.linalg.eig(rate_matrix(parameters)[:3, :3])
    shares = vectors[1] * np.linalg.inv(vectors)[:, 0] / parameters["V"]
    after = np.geomspace(1e-5, end, 30_000)
    times = np.unique(np.concatenate([np.linspace(start, end, 30_000), *(time + after for time, _ in doses)]))
    times = times[(start <= times) & (times <= end)]
    curve = sum(
        amount * np.exp(np.maximum(times - time, 0)[:, None] * rates) @ shares for time, amount in doses
    )
    return times, np.maximum(curve.real, 0)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.sampled_from(OUTPUTS), st.sampled_from(METHODS), st.integers(0, 2**31))
def test_random_outputs_over_random_windows(output, method, seed):
    random = np.random.default_rng(seed)
    typical = {"CL": 10, "V": 30, "Q": 8, "VP": 60, "KA": 2}
    parameters = {name: value * np.exp(random.standard_normal()) for name, value in typical.items()}
    doses = [(time, random.uniform(100, 1000)) for time in (0, *np.sort(random.uniform(0, 48, 2)))]
    start = random.choice([0, random.uniform(0, 40)])
    end = start + np.exp(random.uniform(0, 7))
    times, curve = dense_curve(parameters, doses, start, end)
    shape = {"A": curve.min() + random.uniform(0.1, 0.99) * np.ptp(curve), "G": random.uniform(1, 30)}
    values = eval(output, {"C": curve, "t": times, "exp": np.exp, "sqrt": np.sqrt, "sin": np.sin, **shape})
    threshold = values.min() + random.uniform(0.1, 0.9) * np.ptp(values)
    model = pk.Model.from_dict(
        {
            "structure": {"compartments": 2, "absorption": True},
            "parameters": parameters | shape,
            "concentration": output,
            "solver": {"method": method},
        }
    )
    records = {"TIME": [time for time, _ in doses], "AMT": [amount for _, amount in doses]}
    area, peak, trough, above = measures(model, records, start, end, threshold)
    over = 1.0 * (values > threshold)
    unsure = np.diff(times)[np.diff(over) != 0].sum()  # the grid's own error at the crossings
    assert above == pytest.approx(np.trapezoid(over, times), abs=unsure + 1e-5 * above)
    assert area == pytest.approx(np.trapezoid(values, times), rel=2e-5, abs=unsure * (">" in output))
    assert (peak, trough) == pytest.approx((values.max(), values.min()), abs=5e-5 * np.abs(values).max())


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("condition", ["C > A", "A < C < 9"])
def test_a_condition_that_holds_only_at_the_very_peak(method, condition):
    """With KA equal to CL / V the curve is 10 x exp(-x), whose crossings are Lambert's function."""
    level = 0.9999 / np.e
    tables = {"concentration": condition, "solver": {"method": method, "rtol": 1e-9}}
    model = one_compartment(oral=True, KA=0.1, A=10 * level, tables=tables)
    width = 10 * (special.lambertw(-level) - special.lambertw(-level, -1)).real
    found = measures(model, {"TIME": [0], "AMT": [100]}, 0, 333, 0.5)
    assert found == pytest.approx([width, 1, 0, width], rel=1e-4)
