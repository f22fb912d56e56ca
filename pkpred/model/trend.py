"""Proves that an expression only rises, or only falls, with the one amount that it reads."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from pkpred.model.graph import Node, ordered


class Trend(NamedTuple):
    """Bounds on d log f / d log amount, for each draw. Unless f is ``positive`` (or 0), only their signs hold."""

    low: Any
    high: Any
    positive: bool

    def times(self, factor: Any, positive: bool) -> "Trend":
        """Return the trend with its bounds multiplied by a factor, as when f is raised to that power."""
        with np.errstate(invalid="ignore"):
            ends = [np.where(factor == 0, 0, end * factor) for end in (self.low, self.high)]
        return Trend(np.minimum(*ends), np.maximum(*ends), positive)

    def at_any_pace(self, positive: bool) -> "Trend":
        """Return the trend of a rising function of f, which keeps the direction but may have any steepness."""
        return Trend(np.where(self.low < 0, -math.inf, 0), np.where(self.high > 0, math.inf, 0), positive)


_UNKNOWN = Trend(-math.inf, math.inf, False)


def fixed_parts(value: Node) -> list[Node]:
    """Return the largest parts of an expression that read no state."""
    return [node for node in ordered([value], lambda node: not node.dynamic) if not node.dynamic]


def direction(value: Node, fixed: Mapping[Node, np.ndarray]) -> int:
    """Return 1 if an expression rises with the amount in every draw, -1 if it falls, and 0 if neither can be shown.

    ``fixed`` has the values of its `fixed_parts`.
    """
    trends = {node: Trend(0, 0, bool((values >= 0).all())) for node, values in fixed.items()}
    for node in ordered([value], fixed.__contains__):
        if node not in fixed:
            operands = [trends[operand] for operand in node.operands]
            trends[node] = _trend(node.operation, operands, [fixed.get(x) for x in node.operands])
    if np.all(trends[value].low >= 0):
        return 1
    return -1 if np.all(trends[value].high <= 0) else 0


def _trend(operation: str, trends: list[Trend], values: list[Any]) -> Trend:
    """Return the trend of an operation's result, from the trends of its operands.

    ``values`` has the values of the operands that are fixed, and None for the others.
    """
    if operation == "leaf":
        return Trend(1, 1, True)
    first = trends[0]
    match operation:
        case "max" if first.positive and values[1] is not None and not values[1].any():
            return first
        case "add" | "min" | "max":
            return _between(first, trends[1])
        case "subtract":
            return _between(first, trends[1].times(-1, False))
        case "multiply":
            return _product(trends, values)
        case "multiply_add":
            return _between(_product(trends, values), trends[2])
        case "divide" if trends[1].positive:
            return _product([first, trends[1].times(-1, True)], [values[0], None])
        case "saturate" if first.positive and trends[1].positive:
            return _product([first, _between(*trends).times(-1, True)], [None, None])
        case "power" if first.positive and values[1] is not None:
            return first.times(values[1], True)
        case "sqrt" | "abs" if first.positive:
            return first.times(0.5 if operation == "sqrt" else 1, True)
        case "exp" | "normal_cdf" | "log":
            return first.at_any_pace(operation != "log")
    return _UNKNOWN


def _between(first: Trend, second: Trend) -> Trend:
    """Return the trend that spans two others, as that of their sum, minimum or maximum does."""
    low, high = np.minimum(first.low, second.low), np.maximum(first.high, second.high)
    return Trend(low, high, first.positive and second.positive)


def _product(trends: list[Trend], values: list[Any]) -> Trend:
    """Return the trend of the product of the first two operands."""
    first, second = trends[:2]
    if first.positive and second.positive:
        return Trend(first.low + second.low, first.high + second.high, True)
    for factor, other in ((values[0], second), (values[1], first)):
        if factor is not None:
            return other.times(np.sign(factor), False)
    return _UNKNOWN
