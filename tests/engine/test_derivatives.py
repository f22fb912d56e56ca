"""What the integrator runs in place of the equations as written: fused instructions, and their Jacobian."""

import numpy as np
import pytest
from scipy import special

from pkpred.engine.fusion import fused
from pkpred.engine.tape import Formula
from pkpred.model.calculus import jacobian
from pkpred.model.expressions import Reader
from pkpred.model.graph import Graph, Source

EXPRESSIONS = [
    "k",
    "x",
    "k * (x - y)",
    "(x - y) * x + k",
    "k * x * y - y",
    "k * x - 3 * y",
    "x * y - k",
    "k * x / (2 + x / k)",
    "x / (y + k) - x * y / (x + y)",
    "x / (k + abs(x)) + x / (y + abs(x))",
    "x**k + k**y + x**y + y**3",
    "sqrt(x) * log(y) + exp(-x * y)",
    "sin(x) * cos(k * y) + abs(x - y)",
    "min(x, y) + 2 * max(x, k) + floor(x)",
    "(x * x if x < y else k * y) + normal_cdf(x - y)",
]
FUNCTIONS = {**vars(np), "min": min, "max": max, "normal_cdf": special.ndtr}
POINTS = dict(zip("xyk", np.random.default_rng(1).uniform(0.3, 3, (3, 40)), strict=True))


def read(text):
    graph = Graph()
    named = {name: graph.leaf(name, Source.DRAW if name == "k" else Source.STATE) for name in POINTS}
    return graph, named, Reader(graph, named.__getitem__, "test").read(text)


def by_python(text, points):
    rows = zip(*points.values(), strict=True)
    return np.array([eval(text, FUNCTIONS | dict(zip(points, row, strict=True))) for row in rows])


@pytest.mark.parametrize("text", EXPRESSIONS)
def test_fused_instructions_give_the_same_values(text):
    graph, _, root = read(text)
    assert Formula.of(fused(graph, [root]))(POINTS, 40)[0] == pytest.approx(
        by_python(text, POINTS), rel=1e-12
    )


@pytest.mark.parametrize("text", EXPRESSIONS)
@pytest.mark.parametrize("state", "xy")
def test_the_jacobian_matches_differences(text, state):
    graph, named, root = read(text)
    slope = jacobian(graph, [root])[0].get(named[state], graph.constant(0))
    below, above = (by_python(text, POINTS | {state: POINTS[state] + step}) for step in (-1e-6, 1e-6))
    assert Formula.of([slope])(POINTS, 40)[0] == pytest.approx((above - below) / 2e-6, rel=1e-6, abs=1e-7)


def test_a_root_of_an_empty_state_does_not_spoil_the_rest_of_its_slope():
    graph, named, root = read("sqrt(x) + x**0.7 - 5 * x")
    assert Formula.of([jacobian(graph, [root])[0][named["x"]]])({"x": [0, -1e-20]}, 2)[0].tolist() == [-5, -5]
