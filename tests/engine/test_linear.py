"""Linear equations, which are solved exactly: by the closed forms or by the matrix exponential."""

import numpy as np
import pytest
from cases import latent_at
from hypothesis import given, settings, strategies as st
from oracle import dose_response, expm, steady_response
from scipy import integrate, stats

import pkpred as pk

ONE_DOSE, STEADY = {"TIME": [0], "AMT": [100]}, {"TIME": [0], "AMT": [100], "II": [12], "SS": [1]}


def written(equations, value, initial=None, **tables):
    states = dict.fromkeys(equations, 0) | (initial or {})
    return pk.Model.from_dict({"states": states, "equations": equations, "concentration": value, **tables})


@st.composite
def systems(draw):
    """Two draws of a rate matrix, as rates[draw, to, from] with each state's loss on the diagonal."""
    shape = draw(st.sampled_from(["chain", "cycle", "star", "web"]))
    n, generator = (
        draw(st.integers(1, 4 if shape == "star" else 8)),
        np.random.default_rng(draw(st.integers(0, 9999))),
    )
    links = np.eye(n, k=-1, dtype=bool)
    if shape == "cycle":
        links[0, -1] = True
    elif shape == "star":
        links[:] = False
        links[-1, :] = links[draw(st.integers(0, 1)) :, -1] = True
    elif shape == "web":
        links |= generator.random((n, n)) < 0.3
    np.fill_diagonal(links, (generator.random(n) < 0.3) & (shape != "star"))
    links[-1, -1] = True
    spread = draw(
        st.sampled_from([0, 1e-9, 1, 3.5])
    )  # equal rates, nearly equal ones, plain ones, stiff ones
    rates = links * np.exp(spread * generator.uniform(-0.7, 2, (2, n, n)))
    return rates[:, (order := generator.permutation(n))][:, :, order], int(np.argmax(order))


def matrix_of(rates):
    return rates - np.diag(rates.diagonal() + rates.sum(axis=0))


def posterior_of(rates, read, records, lags, value="{}", **tables):
    links = list(zip(*np.nonzero(rates[0]), strict=True))
    equations = {
        f"x{state}": "0"
        + "".join(f" + k{i}_{j} * x{j}" for i, j in links if i == state != j)
        + "".join(f" - k{i}_{j} * x{j}" for i, j in links if j == state)
        for state in range(rates.shape[1])
    }
    draws = {f"k{i}_{j}": rates[:, i, j] for i, j in links}
    model = written(equations, value.format(f"x{read}"), parameters=dict.fromkeys(draws, 1), **tables)
    return pk.Posterior.from_draws(model, records, draws | {f"LAG_{name}": lags for name in equations})


DOSE = st.fixed_dictionaries(
    {
        "TIME": st.integers(0, 30),
        "AMT": st.floats(10, 200),
        "DUR": st.sampled_from([0, 0, 0.7, 15]),
        "CMT": st.integers(0, 7),
        "II": st.sampled_from([6, 12]),
        "ADDL": st.integers(1, 2),
        "SS": st.sampled_from([0, 0, 1, 2]),
    }
)


def superposed(matrix, lag, doses, time):
    amounts = np.zeros(len(matrix))
    for dose in (dose for dose in doses if dose["TIME"] <= time):
        given, since = (matrix, dose["CMT"] - 1, dose["AMT"], dose["DUR"]), time - dose["TIME"] - lag
        amounts *= dose["SS"] != 1
        if dose["SS"]:
            amounts += steady_response(*given, since + dose["II"], dose["II"])
        amounts += sum(dose_response(*given, since - k * dose["II"]) for k in range(dose["ADDL"] + 1))
    return amounts


@pytest.mark.slow
@settings(max_examples=120)
@given(systems(), st.lists(DOSE, min_size=1, max_size=2, unique_by=lambda dose: dose["TIME"]))
def test_any_linear_system_matches_the_matrix_exponential(system, doses):
    (rates, read), lags, times = system, [0.0, 7.37], [0.513, 9.1, 31.013, 58.3]
    doses = [
        dose | {"CMT": 1 + dose["CMT"] % rates.shape[1]} for dose in sorted(doses, key=lambda d: d["TIME"])
    ]
    records = pk.read_records({name: [dose[name] for dose in doses] for name in doses[0]}, overlap="add")
    expected = [
        [superposed(matrix_of(own), lag, doses, time)[read] for time in times]
        for own, lag in zip(rates, lags, strict=True)
    ]
    found = pk.forecast(posterior_of(rates, read, records, lags), times).latent.draws()
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-13)


@settings(max_examples=25)
@given(systems(), st.sampled_from([0, 3]), st.booleans())
def test_exposure_matches_a_fine_grid(system, duration, saturating):
    (rates, read), value = system, "{0} / (1 + 0.01 * {0})" if saturating else "{}"
    posterior = posterior_of(rates, read, {**ONE_DOSE, "DUR": [duration]}, [0.0, 0.25], value)
    times = np.linspace(0.5, 20.5, 16_001)
    curves = pk.forecast(posterior, times).latent.draws()
    found, level = pk.exposure(posterior, 0.5, 20.5), 0.37 * curves.max()
    np.testing.assert_allclose(
        found.auc.draws().ravel(), integrate.simpson(curves, x=times), rtol=1e-5, atol=1e-12
    )
    np.testing.assert_allclose(found.peak.draws().ravel(), curves.max(axis=1), rtol=1e-5)
    np.testing.assert_allclose(found.trough.draws().ravel(), curves.min(axis=1), rtol=1e-5, atol=1e-100)
    np.testing.assert_allclose(
        found.time_above(level).draws().ravel(), 20 * (curves > level).mean(axis=1), atol=5e-3
    )


def test_a_long_chain_is_right_at_its_first_trace_and_far_down_its_tail():
    equations = {f"x{i}": f"2 * (x{i - 1} - x{i})" if i else "-2 * x0" for i in range(20)}
    times = np.array([0.01, 0.3, 10, 150])
    exact = 100 * stats.poisson.pmf(19, 2 * times)
    np.testing.assert_allclose(latent_at(written(equations, "x19"), ONE_DOSE, times), exact, rtol=1e-11)


def test_a_slow_rate_keeps_its_digits_beside_a_very_fast_one():
    model = written({"a": "-1e12 * a", "b": "1e12 * (a - b)", "c": "1e12 * b - 0.01 * c"}, "c")
    assert latent_at(model, ONE_DOSE, 300) == pytest.approx(100 * np.exp(-3), rel=1e-12)


def test_an_oscillation_that_never_dies_is_followed_through_a_long_window():
    model = written({"x": "-y", "y": "x"}, "x")
    found = pk.exposure(pk.fit(model, ONE_DOSE), 0, 400 * np.pi)
    measures = [float(each.mean()) for each in (found.auc, found.peak, found.trough, found.time_above(50))]
    assert measures == pytest.approx([0, 100, -100, 400 * np.pi / 3], abs=1e-6)


def test_production_and_a_baseline_reach_their_steady_state():
    model = written({"x": "-0.3 * x", "r": "2 + 0.01 * x - 0.1 * r"}, "r", {"r": 5})
    matrix = np.array([[-0.3, 0], [0.01, -0.1]])
    assert "matrix exponential" in repr(model)
    once = 20 - 15 * np.exp(-0.7) + dose_response(matrix, 0, 100, 0, 7)[1]
    assert latent_at(model, ONE_DOSE, 7) == pytest.approx(once, rel=1e-12)
    steady = 20 + steady_response(matrix, 0, 100, 0, 7, 12)[1]
    assert latent_at(model, STEADY, 7) == pytest.approx(steady, rel=1e-12)


def test_a_steady_state_keeps_a_conserved_total_and_refuses_growth():
    equations = {"x": "-x", "a": "b - 3 * a", "b": "3 * a - b"}
    assert latent_at(written(equations, "a + 0 * x", {"a": 8}), STEADY, 0) == pytest.approx(2, rel=1e-12)
    for rate in ("x", "x + 0.01 * u"):
        with pytest.raises(pk.SolverError, match="the state u does not settle"):
            latent_at(written({"x": "-x", "u": rate}, "u"), STEADY, 0)


PARAMETERS = {"CL": "2 * WT / 70", "V": "30 * WT / 70", "Q": 3, "VP": "WT", "Q2": 1, "VP2": 90, "KA": 1.1}
SHUFFLED = {
    "deep": "Q2 * (blood / V - deep / VP2)",
    "urine": "CL * blood / V",
    "blood": "KA * gut - (CL + Q + Q2) / V * blood + Q * fat / VP + deep * Q2 / VP2",
    "gut": "-gut * KA",
    "fat": "(blood / V - fat / VP) * Q",
}


def test_compartments_are_recognised_however_they_are_named_and_arranged():
    tables = {"parameters": PARAMETERS, "covariates": {"WT": {}}}
    model = written(SHUFFLED, "blood / V", **tables)
    assert "method: closed form of 3 compartments with a depot; no output needs urine" in repr(model)
    built_in = pk.Model.from_dict({"structure": {"compartments": 3, "absorption": True}, **tables})
    records = {"TIME": [0, 5, 9], "AMT": [100, 50, 70], "DUR": [0, 2, 3], "WT": [60, 90, 75]}
    records |= {"II": [12, 0, 0], "SS": [1, 0, 0]}
    found, expected = (
        pk.fit(each, records | {"CMT": names})
        for each, names in ((model, ["gut", "blood", "gut"]), (built_in, [1, 2, 1]))
    )
    for ask in (lambda p: pk.forecast(p, [1, 6, 11, 40]).latent, lambda p: pk.exposure(p, 2, 30).auc):
        np.testing.assert_allclose(ask(found).draws(), ask(expected).draws(), rtol=1e-12)


@pytest.mark.parametrize(("size", "method"), [("40", "closed form"), ("WT", "matrix exponential")])
def test_a_peripheral_concentration_counts_only_while_its_volume_holds_still(size, method):
    equations = {"a": "-0.1 * a - 3 * (a / 30 - c)", "c": f"3 / {size} * (a / 30 - c)"}
    model = written(equations, "a", covariates={"WT": {}})
    assert f"method: {method}" in repr(model)
    first, second = (
        expm(5 * np.array([[-0.2, 3], [0.1 / v, -3 / v]])) for v in (40, 80 if size == "WT" else 40)
    )
    found = latent_at(model, {"TIME": [0, 5], "AMT": [100, 0], "WT": [40, 80]}, 10)
    assert found == pytest.approx(100 * (second @ first)[0, 0], rel=1e-12)


def test_rates_that_no_compartments_have_are_still_solved():
    equations = {"a": "back * b - (loss + 0.2) * a", "b": "0.2 * a - back * b"}
    model = written(equations, "a", parameters={"loss": 0.1, "back": 0.1})
    assert "closed form of 2 compartments" in repr(model)
    for loss, back in ((-0.05, 0.1), (0.1, 0), (0, 0.1), (0.1, -0.02)):
        posterior = pk.Posterior.from_draws(model, ONE_DOSE, {"loss": [0.1, loss], "back": [0.1, back]})
        exact = 100 * expm(9 * np.array([[-loss - 0.2, back], [0.2, -back]]))[0, 0]
        assert pk.forecast(posterior, 9).latent.draws()[1, 0] == pytest.approx(exact, rel=1e-12)


def test_regular_times_are_right_across_a_change_of_spacing_rates_and_input():
    equations = {"a": "-K * a", "b": "K * (a - b)", "c": "K * b - 0.1 * c"}
    model = written(equations, "c", covariates={"K": {}})
    assert "matrix exponential" in repr(model)
    records = {"TIME": [0, 10, 20], "AMT": [100, 0, 50], "DUR": [0, 0, 10], "K": [1, 0.4, 0.4]}
    times = np.hstack([np.arange(1, 70) * 0.5, 35 + np.arange(20) * 0.7])
    state, exact = np.array([100, 0, 0, 1.0]), []
    for start, end in zip([0, *times], times, strict=False):
        k, rate = 1 if start < 10 else 0.4, 5 * (20 <= start < 30)
        matrix = np.array([[-k, 0, 0, rate], [k, -k, 0, 0], [0, k, -0.1, 0], [0, 0, 0, 0]])
        state = expm(matrix * (end - start)) @ state
        exact.append(state[2])
    assert latent_at(model, records, times) == pytest.approx(exact, rel=1e-12)


def test_a_state_that_no_output_needs_is_not_solved():
    model = written({"x": "-x**2 / 100", "bursts": "bursts**2"}, "x", {"bursts": 1})
    assert "method: numerical integration; no output needs bursts" in repr(model)
    assert latent_at(model, ONE_DOSE, 9) == pytest.approx(10, rel=1e-6)


def test_an_infinite_rate_is_an_error_for_its_own_draw():
    model = written({"a": "-a / T", "b": "a / T - b"}, "a + b", parameters={"T": 1})
    with pytest.raises(pk.SolverError, match=r"draw 2 \(T = 0\).*1 of 3 draws"):
        pk.forecast(pk.Posterior.from_draws(model, ONE_DOSE, {"T": [1, 0, 2]}), 1)


@pytest.mark.parametrize(("state", "tolerance"), [(1, 1e-13), (2, 1e-8)])
def test_linear_carry_is_exact_where_no_covariate_slopes(state, tolerance):
    spec = {"structure": {"compartments": 2}, "covariates": {"WT": {}}, "covariate_carry": "linear"}
    model = pk.Model.from_dict({**spec, "parameters": {"CL": "WT / 35", "V": 30, "Q": 3, "VP": 40}})
    records = {"TIME": [0, 5], "AMT": [100, 0], "CMT": [state, 1], "WT": [70, 70]}
    exact = 100 / 30 * expm(20 * np.array([[-5 / 30, 3 / 40], [3 / 30, -3 / 40]]))[0, state - 1]
    assert latent_at(model, records, 20) == pytest.approx(exact, rel=tolerance, abs=0)


def test_subjects_with_and_without_a_slope_side_by_side():
    spec = {"structure": {"compartments": 1}, "covariates": {"WT": {}}, "covariate_carry": "linear"}
    model = pk.Model.from_dict({**spec, "parameters": {"CL": "WT / 35", "V": 20}})
    records = {
        "ID": [1, 1, 2, 2, 3, 3],
        "TIME": [0, 10] * 3,
        "AMT": [100, 0] * 3,
        "WT": [70, 70, 70, 140, 35, 35],
    }
    assert list(pk.predict(model, records).latent[1::2]) == pytest.approx(
        5 * np.exp([-1, -1.5, -0.5]), rel=1e-8
    )
