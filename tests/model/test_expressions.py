import numpy as np
import pytest
from cases import one_compartment
from hypothesis import given, settings, strategies as st
from scipy import special

import pkpred as pk
from pkpred.engine.tape import Formula
from pkpred.model.expressions import Reader
from pkpred.model.graph import Graph, Source


def evaluate(text, x, source=Source.DRAW):
    graph = Graph()
    node = Reader(graph, lambda name: graph.leaf(name, source), "test").read(text)
    return Formula.of([node])({"x": x}, len(x))[0]


WIDE = np.concatenate([np.linspace(-700, 700, 1001), np.linspace(-2, 2, 1000)])
POSITIVE = np.concatenate([np.geomspace(1e-310, 1e300, 1001), np.linspace(0.5, 2, 1000)])
NEAR = np.linspace(-20, 20, 1001)


@pytest.mark.parametrize("source", [Source.DRAW, Source.STATE])
@pytest.mark.parametrize(
    ("text", "x", "expected", "rtol", "atol"),
    [
        ("exp(x)", WIDE, np.exp, 1e-15, 0),
        ("log(x)", POSITIVE, np.log, 1e-15, 0),
        ("log10(x)", POSITIVE, np.log10, 1e-15, 0),
        ("sqrt(x)", POSITIVE, np.sqrt, 0, 0),
        ("x**0.75", POSITIVE, lambda x: x**0.75, 2e-13, 0),
        ("x**3 - x**-5 + x**0", WIDE[1001:], lambda x: x**3 - x**-5.0 + 1, 1e-12, 0),
        ("sin(x) + 2 * cos(x)", NEAR, lambda x: np.sin(x) + 2 * np.cos(x), 0, 2e-14),
        ("tan(x / 20)", NEAR, lambda x: np.tan(x / 20), 1e-14, 0),
        ("tanh(x) + expit(x)", NEAR, lambda x: np.tanh(x) + special.expit(x), 0, 1e-15),
        ("logit(expit(x / 4))", NEAR, lambda x: x / 4, 0, 1e-13),
        ("normal_cdf(x)", np.linspace(-37, 9, 2001), special.ndtr, 1e-12, 0),
        ("floor(x) + abs(x)", WIDE, lambda x: np.floor(x) + np.abs(x), 0, 0),
        ("min(x, 3, 5) + max(-x, 1)", NEAR, lambda x: np.minimum(x, 3) + np.maximum(-x, 1), 0, 0),
        ("1 if -1 < x <= 2 and not x == 0 or x >= 7 else x != 4", NEAR, lambda x: x != 4, 0, 0),
        (
            "(-1 < x <= 2 and x != 0) + 2 * (x > 7 or not x)",
            NEAR,
            lambda x: ((x > -1) & (x <= 2) & (x != 0)) + 2 * ((x > 7) | (x == 0)),
            0,
            0,
        ),
        (
            "log(x) if x > 0 else -1",
            NEAR,
            lambda x: np.where(x > 0, np.log(np.abs(x) + (x == 0)), -1),
            1e-15,
            0,
        ),
        ("3 - 2 * (x / 4) * 5 - (x - x * x)", NEAR, lambda x: 3 - 3.5 * x + x * x, 0, 1e-12),
    ],
)
def test_functions_match_numpy(text, x, expected, rtol, atol, source):
    np.testing.assert_allclose(evaluate(text, x, source), expected(x), rtol=rtol, atol=atol)


def test_special_values():
    x = np.array([-np.inf, -1, 0, np.inf, np.nan, 1000, -1000])
    with np.errstate(all="ignore"):
        for text, expected in (
            ("exp(x)", np.exp(x)),
            ("log(x)", np.log(x)),
            ("x**1.5", np.where(x < 0, np.nan, x**1.5)),
        ):
            np.testing.assert_allclose(evaluate(text, x), expected, rtol=1e-14)


@pytest.mark.parametrize(
    "text", ["min(log(x), 1)", "max(1, log(x))", "2 if log(x) > 0 else 3", "log(x) < 0 or 1"]
)
def test_a_failed_calculation_cannot_hide(text):
    assert np.isnan(evaluate(text, np.array([-1.0]))).all()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("__import__('os').system('true')", "Call is not allowed"),
        ("pi.real", "Attribute is not allowed"),
        ("[1][0]", "Subscript is not allowed"),
        ("lambda: 1", "Lambda is not allowed"),
        ("'1'", "Constant is not allowed"),
        ("1e999", "Constant is not allowed"),
        ("2 ^ 3", r"write \*\* for a power"),
        ("1 +", "cannot read"),
        ("1 # kg\n + 2", "# cannot stand"),
        ("exq(1)", "unknown function 'exq'; did you mean 'exp'"),
        ("exp(1, 2)", "exp takes one value"),
        ("max(1)", "max takes two or more"),
        ("1 in 2", "compare with"),
        ("WTT", "unknown name 'WTT'.*did you mean 'WT'"),
        ("V / 10", "V is used before it is defined"),
        ("cockcroft_gault(60, WT, 1, 0)", "name each argument"),
        ("ideal_weight(height_cm=WT, female=0)", "height_cm takes cm, but WT is declared in kg"),
        ("-" * 200 + "1", "depth of nesting"),
        ("1+" * 3000 + "1", "characters"),
    ],
)
def test_what_is_not_an_expression(text, message):
    with pytest.raises(pk.PkpredError, match=message):
        one_compartment(CL=text, tables={"covariates": {"WT": {"unit": "kg"}}})


def test_a_huge_power_is_not_computed():
    with pytest.raises(pk.ModelError, match="CL is inf"):
        pk.predict(one_compartment(CL="9**9**9**9"), {"TIME": [0], "AMT": [1]})


@settings(max_examples=400)
@given(
    st.lists(
        st.sampled_from(
            [*"+-*/()<,.=[:'0\\\x00é", "**", "t", "C", "V", "2", " if ", " else ", "exp", "min", " not "]
        ),
        max_size=12,
    )
)
def test_any_text_gives_a_result_or_a_clear_error(pieces):
    try:
        latent = pk.predict(
            one_compartment(tables={"concentration": "".join(pieces)}), {"TIME": [1], "AMT": [1]}
        ).latent
    except pk.PkpredError as error:
        assert "concentration" in str(error)
    else:
        assert np.isfinite(latent).all()
