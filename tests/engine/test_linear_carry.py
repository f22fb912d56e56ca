"""Linear equations whose rates follow interpolated covariates, which are stepped by Taylor's series."""

import itertools

import numpy as np
import pytest
from cases import latent_at
from hypothesis import given, settings, strategies as st
from scipy import integrate

import pkpred as pk

# How clearance follows the weight, in the model's words and in Python; and the weights at which it switches.
SHAPES = {
    "(WT / 70)**0.75": (lambda wt: (wt / 70) ** 0.75, ()),
    "exp((70 - WT) / 9)": (lambda wt: np.exp((70 - wt) / 9), ()),
    "min(4900 / WT, 80) / 70": (lambda wt: min(4900 / wt, 80) / 70, (61.25,)),
    "2 if WT**2 < 4900 else 1": (lambda wt: 2 if wt < 70 else 1, (70,)),
    "30 if 66 < WT < 66.01 else 1": (lambda wt: 30 if 66 < wt < 66.01 else 1, (66, 66.01)),
}
ROWS = np.array([0.0, 9, 31, 40])
ONE_DOSE = {"TIME": [0, 10], "AMT": [100, 0], "WT": [70, 140]}


def two_compartments(shape="WT / 70", **tables):
    parameters = {"A": 2, "B": 30, "CL": f"A * ({shape})", "V": "B * WT / 70", "Q": 3, "VP": 40, "KA": 1.2}
    spec = {"structure": {"compartments": 2, "absorption": True}, "covariates": {"WT": {}}}
    return pk.Model.from_dict({**spec, "covariate_carry": "linear", "parameters": parameters, **tables})


def integrated(shape, weights, a, b, lag, times):
    """The level, and its area from time 0, after 100 into the depot at 0 and 50 an hour from 9 to 12."""
    factor, switches = SHAPES[shape]

    def slopes(t, x, start, end):
        weight = np.interp(np.clip(t, start + 1e-12, end - 1e-12), ROWS, weights)
        level = x[1] / (b * weight / 70)
        exchange = 3 * (level - x[2] / 40)
        inflow = 1.2 * x[0] + 50 * (9 <= start < 12)
        return [-1.2 * x[0], inflow - a * factor(weight) * level - exchange, exchange, level]

    crossings = [
        ROWS[i] + (ROWS[i + 1] - ROWS[i]) * (switch - low) / (high - low)
        for switch in switches
        for i, (low, high) in enumerate(itertools.pairwise(weights))
        if min(low, high) < switch < max(low, high)
    ]
    ends = np.unique([lag, 12, *ROWS, *crossings, *times])
    state, found = np.array([100.0, 0, 0, 0]), {}
    for span in itertools.pairwise(ends[ends >= lag]):
        state = integrate.solve_ivp(slopes, span, state, "DOP853", rtol=1e-13, atol=1e-15, args=span).y[:, -1]
        found[span[1]] = state[1] / (b * np.interp(span[1], ROWS, weights) / 70), state[3]
    return np.array([found[time] for time in times]).T


@pytest.mark.slow
@settings(max_examples=25, deadline=None)
@given(st.sampled_from(list(SHAPES)), st.integers(0, 9999))
def test_levels_and_areas_match_an_independent_integration(shape, seed):
    generator = np.random.default_rng(seed)
    weights, times = generator.uniform(50, 90, 4), np.sort(generator.uniform(2, 60, 5))
    weights[generator.integers(1, 4)] = weights[1]
    draws = {"A": generator.uniform(1, 6, 2), "B": generator.uniform(5, 60, 2), "LAG_depot": [0, 1.7]}
    records = {"TIME": ROWS, "AMT": [100, 150, 0, 0], "DUR": [0, 3, 0, 0], "CMT": [1, 2, 2, 2], "WT": weights}
    posterior = pk.Posterior.from_draws(two_compartments(shape), records, draws)
    levels, areas = np.swapaxes(
        [integrated(shape, weights, *own, times) for own in zip(*draws.values(), strict=True)], 0, 1
    )
    np.testing.assert_allclose(pk.forecast(posterior, times).latent.draws(), levels, rtol=1e-10)
    found = pk.exposure(posterior, times[1], times[4]).auc.draws()
    np.testing.assert_allclose(found.ravel(), areas[:, 4] - areas[:, 1], rtol=1e-8)


def test_the_method_is_named_and_can_be_turned_off():
    assert "method: Taylor series" in repr(two_compartments())
    assert "method: numerical integration" in repr(two_compartments(solver={"method": "ode"}))
    assert "method: numerical integration" in repr(two_compartments("WT / 70 * exp(-t / 100)"))


def test_a_draw_has_the_same_values_beside_stiff_ones_as_alone():
    volumes, times = np.geomspace(1e-5, 100, 37), np.linspace(0.5, 30, 12)

    def levels(model, own):
        return pk.forecast(pk.Posterior.from_draws(model, ONE_DOSE, {"B": own}), times).latent.draws()

    model = two_compartments("min(4900 / WT, 60) / 70")
    together = levels(model, volumes)
    np.testing.assert_array_equal(together, np.vstack([levels(model, [volume]) for volume in volumes]))
    stepped = two_compartments("min(4900 / WT, 60) / 70", solver={"method": "ode", "rtol": 1e-10})
    np.testing.assert_allclose(together, levels(stepped, volumes), rtol=2e-9)


@pytest.mark.parametrize("start", [0, 1e5])
def test_a_long_washout_keeps_its_relative_accuracy(start):
    spec = {"structure": {"compartments": 1}, "covariates": {"WT": {}}, "covariate_carry": "linear"}
    model = pk.Model.from_dict({**spec, "parameters": {"CL": "1400 / WT", "V": 20}})
    records = {"TIME": [start, start + 100], "AMT": [100, 0], "WT": [70, 140]}
    assert latent_at(model, records, start + 100) == pytest.approx(5 * 2.0**-100, rel=1e-9, abs=0)


def test_a_steady_state_holds_the_covariates_and_then_lets_them_move():
    spec = {"structure": {"compartments": 1}, "covariates": {"WT": {}}, "covariate_carry": "linear"}
    model = pk.Model.from_dict({**spec, "parameters": {"CL": "min(WT, 105) / 35", "V": 20}})
    records = {"TIME": [0, 10], "AMT": [100, 0], "II": [12, 0], "SS": [1, 0], "WT": [70, 140]}
    assert latent_at(model, records, 10) == pytest.approx(5 * np.exp(-1.375) / -np.expm1(-1.2), rel=1e-9)


def test_slopes_before_a_steady_state_leave_it_exact():
    future = pk.Regimen(100, start=20, every=12, steady_state=True)
    level = {**ONE_DOSE, "WT": [140, 140]}
    assert latent_at(two_compartments(), ONE_DOSE, 25, future) == latent_at(
        two_compartments(), level, 25, future
    )


def test_a_rate_that_stops_being_a_number_is_an_error():
    with pytest.raises(pk.SolverError, match="could not be solved past 5"):
        latent_at(two_compartments("sqrt(105 - WT) if WT < 120 else 1"), ONE_DOSE, 10)


def test_a_flag_takes_no_value_between_its_own():
    flag = {"covariates": {"WT": {}, "ON": {"values": [0, 1]}}}
    records = {"TIME": [0, 4, 10], "AMT": [100, 0, 0], "WT": [70, None, 70], "ON": [1, None, 0]}
    stepped = latent_at(two_compartments("1 + ON", **flag, covariate_carry="forward"), records, [3, 7, 12])
    for shape in ("1 + ON", "2 if ON == 1 else 1", "1 if ON == 0 else 2"):
        assert latent_at(two_compartments(shape, **flag), records, [3, 7, 12]) == pytest.approx(
            stepped, rel=1e-8
        )


@pytest.mark.parametrize(
    ("time", "message"), [(50, "CL is -2 at 24 h.*WT 20"), (21, "CL is -0.75 at 21 h.*WT 26.25")]
)
def test_an_impossible_clearance_is_refused_whatever_times_are_asked_for(time, message):
    records = {"TIME": [0, 24, 48], "AMT": [100, 0, 0], "WT": [70, 20, 70]}
    with pytest.raises(pk.ModelError, match=message):
        latent_at(two_compartments("(WT - 30) / 10"), records, [time])
