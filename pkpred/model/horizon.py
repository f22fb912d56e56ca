"""How far a step may reach without passing over something that expressions do with the time.

A step ends where a condition switches. Between switches, no operation may see its operand change by so much that it
stops being like a polynomial of low degree. The whole expression is then like one too, and cannot hide a pulse between
the solver's nodes. An operand that is linear in the time gives its distance at once. Any other is also bounded over a
trial span, which `look_ahead` in the kernels shortens until it passes.
"""

import math
from collections.abc import Iterable
from functools import partial, reduce
from typing import NamedTuple

from pkpred import limits
from pkpred.model.calculus import rate_of
from pkpred.model.graph import COVARIATE_TIME, TRIAL_SPAN, Graph, Node, Source, ordered
from pkpred.model.ranges import Ranges

_MOST_OPERATIONS = 100 * limits.OPERATIONS  # they do not count towards the model's own limit
_FAINT_EXPONENT = 30  # beyond this an exponential is as good as zero, or swamps all else
_FAINT_DEVIATE = 8  # and so for the tails of the normal distribution
_LEAST_EXPONENT = -200  # of a power, which unlike an exponential is often far from 1 where it matters
_ROUNDING = 1e-15


class Strides(NamedTuple):
    """By how much the operand of each kind of operation may change in one step."""

    angle: float
    exponent: float
    deviate: float
    log_size: float  # of what is divided by, or has its root or logarithm taken


_OF_A_STEP = Strides(angle=math.pi / 8, exponent=2, deviate=1, log_size=1)
_OF_A_PANEL = Strides(angle=math.pi / 2, exponent=16, deviate=4, log_size=3)


def horizon(graph: Graph, roots: Iterable[Node], time: Node, *, for_panels: bool = False) -> Node | None:
    """Return how far ahead of ``time`` a step may reach, or None if nothing in ``roots`` can be passed over.

    The distance holds only within the trial span, if it reads that. The panels of src/solvers/feeds.pxi have more
    nodes than a step, and watch the operands of `exp` for themselves.
    """
    nodes = [node for node in ordered(roots) if node.dynamic and node.operands]
    if not any(node.sources & (Source.TIME | Source.LAST_DOSE) for node in nodes):
        return None
    lookout = _Lookout(graph, time, _OF_A_PANEL if for_panels else _OF_A_STEP)
    for node in nodes:
        if not (for_panels and node.operation == "exp"):
            lookout.watch(node)
    return lookout.nearest()


class _Lookout:
    """Gathers the distance that each operation allows."""

    def __init__(self, graph: Graph, time: Node, strides: Strides) -> None:
        self._graph = Graph(_MOST_OPERATIONS)
        self._apply = apply = self._graph.apply
        self._strides = strides
        self._distances: dict[Node, None] = {}
        tad = graph.leaf("tad", Source.LAST_DOSE)
        covariate_time = graph.leaf(COVARIATE_TIME, Source.TIME)
        self._rates = {
            time: self._graph.constant(1),
            tad: apply("less", 0, apply("max", graph.leaf("dose", Source.LAST_DOSE), tad)),
            covariate_time: apply("equal", covariate_time, time),
        }
        span = graph.leaf(TRIAL_SPAN, Source.TIME)
        ends = {
            clock: apply("add", clock, apply("multiply", rate, span)) for clock, rate in self._rates.items()
        }
        self._ranges = Ranges(self._graph, ends)

    def nearest(self) -> Node | None:
        """Return the least of the distances so far."""
        return reduce(partial(self._apply, "min"), self._distances) if self._distances else None

    def watch(self, node: Node) -> None:
        """Add the distances that one operation allows."""
        apply = self._apply
        first = node.operands[0]
        last = node.operands[-1]
        match node.operation:
            case "less" | "less_equal" | "min" | "max":
                self._stop_at_crossing(first, last)
            case "abs":
                self._stop_at_crossing(first, self._graph.constant(0))
            case "floor":
                self._stop_at_crossing(first, node)
                self._stop_at_crossing(first, apply("add", node, 1))
            case "sin" | "cos":
                self._limit_change(first, self._strides.angle, math.inf)
            case "exp" if self._is_gamma_like(first):
                self._limit_rate(first, self._strides.exponent, _FAINT_EXPONENT)
            case "exp":
                self._limit_change(first, self._strides.exponent, _FAINT_EXPONENT)
            case "normal_cdf":
                self._limit_change(first, self._strides.deviate, _FAINT_DEVIATE)
            case "power" if self._moves(last):
                exponent = apply("multiply", last, apply("log", first))
                self._limit_change(exponent, self._strides.exponent, _FAINT_EXPONENT)
            case "power" if not last.sources & Source.STATE:
                self._limit_power(first, last)
            case "divide" | "saturate":
                for factor in self._factors(last):
                    self._limit_ratio(factor, self._graph.constant(0.5 if self._is_straight(factor) else 1))
            case "log" | "sqrt":
                for factor in self._factors(first):
                    if not self._is_straight(factor):  # or else it is steep only at an end of the step
                        self._limit_ratio(factor, self._graph.constant(1))

    def _moves(self, node: Node) -> bool:
        """Say whether a node follows the time between switches, and reads no amount."""
        return not node.sources & (Source.STATE | Source.TRANSIT) and self._ranges.moves(node)

    def _is_straight(self, node: Node) -> bool:
        """Say whether a node's present rate holds until the next switch."""
        return not self._ranges.moves(self._rate(node))

    def _is_gamma_like(self, exponent: Node) -> bool:
        """Say whether an exponent is a straight line plus a multiple of the logarithm of one.

        If such an exponent has a top, it lies below its tangents, so its present rate cannot make it seem too faint.
        """
        if not self._moves(exponent):
            return False
        nodes = ordered([exponent], self._is_straight)
        curves = [node for node in nodes if not self._is_straight(node) and not self._is_weighted_sum(node)]
        return len(curves) == 1 and curves[0].operation == "log" and self._is_straight(curves[0].operands[0])

    def _is_weighted_sum(self, node: Node) -> bool:
        """Say whether a node only adds its operands up, with weights that hold still."""
        if node.operation in ("multiply", "multiply_add"):
            return not all(map(self._moves, node.operands[:2]))
        return node.operation in ("add", "subtract")

    def _rate(self, root: Node) -> Node:
        """Return the expression for a node's rate of change with the time."""
        zero = self._graph.constant(0)
        for node in ordered([root], lambda node: node in self._rates or not self._ranges.moves(node)):
            if node not in self._rates:
                slopes = [self._rates.get(operand, zero) for operand in node.operands]
                self._rates[node] = rate_of(self._graph, node, slopes) if self._ranges.moves(node) else zero
        return self._rates[root]

    def _factors(self, product: Node) -> list[Node]:
        """Return the moving factors of an expression, less those that have no scale or that another rule covers."""
        factors: dict[Node, None] = {}
        pending = [product]
        seen = set()
        while pending:
            node = pending.pop()
            if node in seen or not node.dynamic:
                continue
            seen.add(node)
            if node.operation in ("multiply", "divide"):
                pending += node.operands
            elif node.operation in ("power", "sqrt", "abs"):
                pending.append(node.operands[0])
            elif node.operation not in ("leaf", "exp") and self._moves(node) and not _is_logistic(node):
                factors[node] = None
        return list(factors)

    def _stop_after_change(self, change: Node | float, rate: Node) -> None:
        """Stop where a steady rate has made a change. One that lies behind, or is not a number, sets no limit."""
        apply = self._apply
        distance = apply("otherwise", apply("divide", change, rate), 0)
        self._distances[apply("choose", apply("less", 0, distance), distance, math.inf)] = None

    def _limit_unless(self, passes: Node, operand: Node, distance: Node | float = 0) -> None:
        """Allow only ``distance`` unless the span passes, or the operand is no number, as in a branch not taken."""
        apply = self._apply
        is_void = apply("otherwise", apply("less", operand, operand), 1)
        is_free = apply("max", is_void, apply("otherwise", passes, 0))
        self._distances[apply("choose", is_free, math.inf, distance)] = None

    def _stop_at_crossing(self, first: Node, second: Node) -> None:
        """Stop where two values cross. A curved gap is closed in on at the fastest rate that it can have."""
        apply = self._apply
        gap = apply("subtract", first, second)
        if not self._moves(gap):
            return
        rate = self._rate(gap)
        if self._is_straight(gap):
            self._stop_after_change(apply("multiply", -1, gap), rate)
            return
        slowest, fastest = self._ranges.of(rate)
        closing = apply("choose", apply("less", gap, 0), fastest, apply("multiply", -1, slowest))
        width = apply("choose", gap, apply("abs", gap), _ROUNDING)
        distance = apply("otherwise", apply("divide", width, apply("max", closing, 1e-300)), 0)
        stay_apart = apply("equal", self._ranges.spans_zero(self._ranges.of(gap)), 0)
        coincide = apply("min", self._is_rounding(gap, first), self._is_rounding(rate, self._rate(first)))
        self._limit_unless(apply("max", stay_apart, apply("otherwise", coincide, 0)), gap, distance)

    def _is_rounding(self, difference: Node, value: Node) -> Node:
        """Return the condition that a difference is lost in the rounding of a value."""
        apply = self._apply
        return apply(
            "less_equal", apply("abs", difference), apply("multiply", _ROUNDING, apply("abs", value))
        )

    def _limit_rate(self, operand: Node, stride: float, faint: float) -> None:
        """Let an operand change, at its present rate, by a stride, or freely while its size is above ``faint``."""
        if self._moves(operand):
            apply = self._apply
            change = apply("max", stride, apply("subtract", apply("abs", operand), faint))
            self._stop_after_change(change if faint < math.inf else stride, apply("abs", self._rate(operand)))

    def _limit_change(self, operand: Node, stride: float, faint: float) -> None:
        """Limit an operand by its present rate, and also by its range if it is curved."""
        self._limit_rate(operand, stride, faint)
        if not self._moves(operand) or self._is_straight(operand):
            return
        apply = self._apply
        low, high = (apply("min", apply("max", end, -faint), faint) for end in self._ranges.of(operand))
        # Twice, since the range of a curved operand is seldom tight.
        self._limit_unless(apply("less_equal", apply("subtract", high, low), 2 * stride), operand)

    def _limit_power(self, base: Node, exponent: Node) -> None:
        """Hold a base the more tightly the higher its power. A power of a straight line may grow freely."""
        apply = self._apply
        steepness = apply("divide", apply("abs", exponent), 8)
        least = apply("exp", apply("divide", _LEAST_EXPONENT, apply("abs", exponent)))
        for factor in self._factors(base):
            if not self._is_straight(factor):
                self._limit_ratio(factor, apply("max", steepness, 1), least)
            elif self._moves(base) and self._is_straight(base):
                growth = apply("multiply", exponent, apply("multiply", base, self._rate(base)))
                self._limit_ratio(base, apply("choose", apply("less", 0, growth), 0, steepness), least)
            else:
                self._limit_ratio(factor, steepness)

    def _limit_ratio(self, operand: Node, steepness: Node, least: Node | float = 0) -> None:
        """Let the logarithm of an operand's size change by its stride over ``steepness``, or freely below ``least``."""
        apply = self._apply
        low, high = self._ranges.size(operand)
        ratio = apply("exp", apply("divide", self._strides.log_size, steepness))
        allowed = apply("multiply", ratio, apply("max", low, apply("max", least, 1e-300)))
        self._limit_unless(apply("less_equal", high, allowed), operand)


def _is_logistic(node: Node) -> bool:
    """Say whether a node is 1 + exp(x), which turns where the rule for exponents already looks."""
    return node.operation == "add" and {x.constant or x.operation for x in node.operands} == {1, "exp"}
