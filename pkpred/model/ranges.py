"""Interval arithmetic on the graph: the least and the most that an expression can be while the clocks run on."""

import math
from collections.abc import Mapping
from functools import partial, reduce
from typing import NamedTuple

from pkpred.model.graph import Graph, Node, ordered

_STEPWISE = ("less", "less_equal", "equal", "floor")


class Range(NamedTuple):
    """Expressions for the two bounds of a value. They are one node if the value holds still."""

    low: Node
    high: Node


class Ranges:
    """The ranges of expressions while each leaf of ``ends`` rises to its value there.

    Conditions and floors keep their first values, so a range holds only until one of those switches.
    """

    def __init__(self, graph: Graph, ends: Mapping[Node, Node]) -> None:
        self._graph = graph
        self._ranges = {leaf: Range(leaf, end) for leaf, end in ends.items()}

    def of(self, root: Node) -> Range:
        """Return bounds on an expression. They are wider than need be where it reads a clock twice."""
        for node in ordered([root], lambda node: node in self._ranges or not node.dynamic):
            if node not in self._ranges:
                self._ranges[node] = self._bound(node) if node.dynamic else Range(node, node)
        return self._ranges[root]

    def moves(self, node: Node) -> bool:
        """Say whether an expression changes between switches."""
        low, high = self.of(node)
        return low is not high

    def size(self, node: Node) -> Range:
        """Return bounds on the absolute value of an expression."""
        apply = self._graph.apply
        low, high = self.of(node)
        least = apply("max", apply("max", low, apply("multiply", -1, high)), 0)
        return Range(least, apply("max", high, apply("multiply", -1, low)))

    def spans_zero(self, bounds: Range) -> Node:
        """Return the condition that a range has values of both signs."""
        apply = self._graph.apply
        return apply("min", apply("less", bounds.low, 0), apply("less", 0, bounds.high))

    def _bound(self, node: Node) -> Range:
        """Return the range of one operation, whose operands' ranges are known."""
        apply = self._graph.apply
        operation = node.operation
        operands = [self._ranges[operand] for operand in node.operands]
        moving = operands[1:] if operation == "choose" else operands
        if operation in _STEPWISE or all(low is high for low, high in moving):
            return Range(node, node)
        first = operands[0]
        last = operands[-1]
        match operation:
            case "add" | "min" | "max" | "exp" | "normal_cdf":
                return self._bound_rising(operation, *operands)
            case "log" | "sqrt":
                return self._bound_rising(operation, Range(*(apply("max", end, 0) for end in first)))
            case "subtract":
                return self._bound_rising(operation, first, Range(last.high, last.low))
            case "choose":
                return self._bound_rising(operation, Range(node.operands[0], node.operands[0]), *moving)
            case "multiply":
                return self._bound_product(first, last)
            case "multiply_add":
                return self._bound_rising("add", self._bound_product(*operands[:2]), last)
            case "divide":
                return self._bound_product(first, self._bound_reciprocal(last))
            case "abs":
                return self.size(node.operands[0])
            case "power" if last.low is last.high:
                return self._bound_power(first, last.low)
            case "power":
                log_base = self.of(apply("log", node.operands[0]))
                return self._bound_rising("exp", self._bound_product(last, log_base))
            case "sin" | "cos":
                return self._bound_wave(operation, first)
        raise NotImplementedError(f"there is no rule for the range of {operation}")

    def _bound_rising(self, operation: str, *operands: Range) -> Range:
        """Bound an operation that never falls as its operands rise."""
        return Range(*(self._graph.apply(operation, *ends) for ends in zip(*operands, strict=True)))

    def _hull(self, values: list[Node]) -> Range:
        """Return the range from the least to the greatest of some values."""
        distinct = list(dict.fromkeys(values))
        return Range(*(reduce(partial(self._graph.apply, extreme), distinct) for extreme in ("min", "max")))

    def _bound_product(self, first: Range, second: Range) -> Range:
        """Bound a product by those of the ends of its factors' ranges."""
        corners = [self._graph.apply("multiply", a, b) for a in first for b in second]
        if first.low is first.high and first.low.constant is not None:
            return Range(*corners[:2]) if first.low.constant >= 0 else Range(corners[1], corners[0])
        return self._hull(corners)

    def _bound_reciprocal(self, divisor: Range) -> Range:
        """Bound one over a divisor. There is no bound if the divisor changes sign."""
        apply = self._graph.apply
        low, high = self._hull([apply("divide", 1, end) for end in divisor])
        if low is high:
            return Range(low, high)
        has_pole = self.spans_zero(divisor)
        return Range(apply("choose", has_pole, -math.inf, low), apply("choose", has_pole, math.inf, high))

    def _bound_power(self, base: Range, exponent: Node) -> Range:
        """Bound a fixed power. A fractional one is taken only where its base is not negative."""
        apply = self._graph.apply
        at_zero = apply("power", 0, exponent)
        ends = [apply("otherwise", apply("power", end, exponent), at_zero) for end in base]
        return self._hull([*ends, apply("choose", self.spans_zero(base), at_zero, ends[0])])

    def _bound_wave(self, operation: str, angle: Range) -> Range:
        """Bound a sine or a cosine, which leaves its chord by at most an eighth of the squared width."""
        apply = self._graph.apply
        low, high = self._hull([apply(operation, end) for end in angle])
        bulge = apply("multiply", 0.125, apply("power", apply("subtract", angle.high, angle.low), 2))
        return Range(
            apply("max", apply("subtract", low, bulge), -1), apply("min", apply("add", high, bulge), 1)
        )
